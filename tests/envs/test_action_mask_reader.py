"""The forms and sources of an environment's action masks."""

from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.envs import FixedLength
from mcx.envs.action_mask_reader import ActionMaskReader

TWO_BY_TWO, TWO_BY_THREE = spaces.MultiDiscrete([2, 2]), spaces.MultiDiscrete([2, 3])


class MaskInInfo(gym.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, mask):
        self.action_space, self.mask = action_space, mask

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": self.mask}

    def step(self, action):
        return 0, 0.0, True, False, {}


class MaskInObservation(MaskInInfo):
    def __init__(self, action_space, mask):
        super().__init__(action_space, mask)
        self.observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, mask.shape, mask.dtype))

    def reset(self, *, seed=None, options=None):
        return {"action_mask": self.mask}, {}


class MaskInMethod(MaskInInfo):
    def reset(self, *, seed=None, options=None):
        return 0, {}

    def action_masks(self):
        return self.mask


def make_flags(*values):
    return np.array(values, np.int8)


def get_played_actions(env):
    return set(mcx.play(env, mcx.Uniform(), episodes=100, seed=0).actions)


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.Discrete(3), np.array([1, 0, 1]), {0, 2}),
        (spaces.Discrete(3, start=5), [True, False, True], {5, 7}),
        (spaces.Discrete(3), make_flags(2, 0, -1), {0, 2}),
        (spaces.Discrete(4), np.eye(2), {0, 3}),
        (TWO_BY_TWO, (make_flags(1, 0), make_flags(1, 1)), {(0, 0), (0, 1)}),
        (TWO_BY_TWO, [make_flags(1, 0), make_flags(1, 1)], {(0, 0), (0, 1)}),
        (TWO_BY_TWO, [[0, 1], None], {(1, 0), (1, 1)}),
        (TWO_BY_TWO, make_flags(0, 1, 1, 0).reshape(-1, 1), {(0, 1), (1, 0)}),
        (TWO_BY_TWO, make_flags(1, 1, 1, 1), {(0, 0), (0, 1), (1, 0), (1, 1)}),
        (TWO_BY_THREE, make_flags(0, 1, 1, 0, 1), {(1, 0), (1, 2)}),
        (TWO_BY_THREE, make_flags(0, 1, 0, 1, 0, 0), {(0, 1), (1, 0)}),
        (TWO_BY_THREE, [[0, 1, 0], [1, 0, 0]], {(0, 1), (1, 0)}),
        (spaces.MultiDiscrete([3, 3]), np.array([[1, 0, 0], [0, 1, 1]]), {(0, 1), (0, 2)}),
        (spaces.MultiDiscrete([[2, 2]]), (([0, 1], [1, 0]),), {(1, 0)}),
        (spaces.MultiBinary(2), make_flags(2, 1), {(0, 1), (1, 1)}),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (None, make_flags(1, 0)), {(0, 0), (1, 0)}),
        (spaces.Dict(a=spaces.Discrete(2)), {"a": make_flags(0, 1)}, {(("a", 1),)}),
    ],
)
def test_mask_forms(space, mask, expected):
    assert get_played_actions(MaskInInfo(space, mask)) == expected


@pytest.mark.parametrize(
    ("space", "mask", "message"),
    [
        (TWO_BY_TWO, make_flags(1, 0, 1, 1), "ambiguous"),
        (TWO_BY_TWO, [1, 0, 1, 1], "ambiguous"),
        (TWO_BY_TWO, np.array([[1, 0], [1, 1]]), "ambiguous"),
        (TWO_BY_THREE, ([1, 0], [1, 1]), "each of the 6 actions"),
        (TWO_BY_THREE, ([0, 0], None), "one or more"),
        (spaces.Discrete(3), make_flags(1, 1), "each of the 3 actions"),
        (spaces.Discrete(3), make_flags(0, 0, 0), "one or more"),
        (spaces.Discrete(3), [0, 1, 2], "0 or 1"),
        (spaces.Discrete(2), [0, -np.inf], "0 or 1"),
        (spaces.Discrete(2), [1, np.nan], "0 or 1"),
        (spaces.Discrete(2), {0, 1}, "0 or 1"),
        (spaces.MultiBinary(2), make_flags(3, 1), "0 or 1"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": [1, 1]}, "one mask per subspace"),
    ],
)
def test_invalid_mask_is_refused(space, mask, message):
    with pytest.raises(ValueError, match=message):
        get_played_actions(MaskInInfo(space, mask))


@pytest.mark.parametrize("dtype", [np.int8, np.float32, bool])
def test_mask_in_observation(dtype):
    env = MaskInObservation(spaces.Discrete(3), np.array([0, 1, 1], dtype))
    assert get_played_actions(env) == {1, 2}


@pytest.mark.parametrize("space", [TWO_BY_TWO, spaces.MultiBinary(2)])
def test_mask_method_is_concatenated(space):
    env = gym.wrappers.TimeLimit(MaskInMethod(space, [True, False, True, True]), 5)
    assert get_played_actions(env) == {(0, 0), (0, 1)}


def test_mask_method_added_to_native_env():
    class Restricted(FixedLength):
        def action_masks(self):
            return [False, True]

    assert get_played_actions(Restricted(2)) == {1}


def test_mask_that_changes_in_place_is_read_again():
    parts = [make_flags(1, 0), [0, 1]]
    reader = ActionMaskReader(MaskInMethod(TWO_BY_TWO, parts))
    assert reader.read(0, {}) == bytes([0, 1, 0, 0])
    parts[0][:] = 0, 1
    assert reader.read(0, {}) == bytes([0, 0, 0, 1])
    parts[1][0] = 1
    assert reader.read(0, {}) == bytes([0, 0, 1, 1])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(st.lists(st.booleans(), min_size=1, max_size=4).filter(any), min_size=1, max_size=3)
)
def test_joint_action_is_legal_if_each_part_is(parts):
    space = spaces.MultiDiscrete([len(part) for part in parts])
    expected = bytes(map(all, product(*parts)))
    reader = ActionMaskReader(MaskInMethod(space, np.concatenate(parts)))
    assert reader.read(0, {"action_mask": parts}) == reader.read(0, {}) == expected
