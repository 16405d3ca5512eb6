"""Labels of observations and actions, and the errors for unsupported spaces."""

import textwrap

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.common.labels import normalize_label
from mcx.envs.spaces import get_action_labels, make_action_decoder, make_observation_encoder

SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.Discrete(100, start=27, dtype=np.int8),
    spaces.MultiDiscrete([100, 3], start=[-100, 124], dtype=np.int8),
    spaces.MultiDiscrete([[2, 3], [1, 2]]),
    spaces.MultiBinary([2, 2]),
    spaces.Box(250, 255, (2,), np.uint8),
    spaces.Box(-2, 2, (), np.int64),
    spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=4)]),
    spaces.Tuple([spaces.MultiBinary(2), spaces.Tuple([spaces.Discrete(2)])]),
    spaces.Dict([("b", spaces.Discrete(2)), ("a", spaces.MultiDiscrete([2, 2]))]),
]


class MissionSpace(gym.Space):
    """A user-defined space, like that of MiniGrid's mission strings."""


class OneStepEnv(gym.Env):
    """Returns `observation`, and then terminates with a reward equal to the action."""

    def __init__(self, space, observation=None, action_space=None):
        self.observation_space, self.observation = space, observation
        self.action_space = spaces.Discrete(2) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, float(np.sum(action)), True, False, {}


def is_plain(label):
    return all(map(is_plain, label)) if type(label) is tuple else type(label) in (int, str)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_encoder_inverts_decoder(space):
    labels = get_action_labels(space)
    encode, decode = make_observation_encoder(space), make_action_decoder(space)
    assert len(set(labels)) == len(labels)
    for label in labels:
        assert decode(label) in space
        assert encode(decode(label)) == label
    space.seed(0)
    for _ in range(50):
        sample = space.sample()
        assert is_plain(encode(sample))
        assert encode(sample) in labels
        assert encode(sample) == normalize_label(sample)


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        *[
            (spaces.Discrete(3), value)
            for value in (0.5, 3, -1, np.int64(3), np.nan, np.inf, "1", None, np.eye(3)[1], (0, 1))
        ],
        *[
            (spaces.MultiDiscrete([2, 3]), value)
            for value in ([2, 0], [0, 0.5], [0], [0, 0, 0], [0, np.nan], ["0", "1"], [0, [1]], None)
        ],
        (spaces.MultiBinary(2), np.array([0, 2])),
        (spaces.Box(0, 9, (2,), np.uint8), np.array([0, 10], np.uint8)),
        (SPACES[7], (0, 3)),
        (SPACES[7], (0, 4, 0)),
        (SPACES[7], 0),
        (SPACES[-1], {"b": 0}),
        (SPACES[-1], {"b": 0, "a": [0, 0], "c": 1}),
        (SPACES[-1], {"b": 0.5, "a": [0, 0]}),
        (spaces.Text(5), 7),
    ],
)
def test_observation_outside_space_is_refused(space, observation):
    with pytest.raises(ValueError, match="is not in the observation space") as caught:
        mcx.play(OneStepEnv(space, observation), mcx.Uniform(), episodes=1)
    assert repr(observation) in str(caught.value)
    assert repr(space) in str(caught.value)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.integers(-3, 4), min_size=2, max_size=2), st.sampled_from([int, float]))
def test_encoder_accepts_exactly_the_elements(values, dtype):
    space = spaces.MultiDiscrete([3, 4], start=[-1, 0])
    encode = make_observation_encoder(space)
    if np.array(values) in space:
        label = encode(np.array(values, dtype))
        assert is_plain(label)
        assert label == tuple(values)
    else:
        with pytest.raises(ValueError, match="not in the observation space"):
            encode(np.array(values, dtype))


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (spaces.MultiDiscrete([2, 2]), [0, 1]),
        (spaces.MultiBinary([2, 2]), [[0, 1], [1, 1]]),
        (SPACES[-1], frozendict(b=1, a=[0, 1])),
        (
            spaces.Dict(image=spaces.Box(0, 255, (2, 2, 3), np.uint8), mission=MissionSpace()),
            {"mission": "get to the goal", "image": np.ones((2, 2, 3), np.uint8)},
        ),
    ],
)
def test_policy_is_read_with_raw_observation(space, observation):
    policy = mcx.train(OneStepEnv(space, observation), episodes=100, seed=0).policy
    assert policy.best_action(observation) == 1
    assert policy.best_value(observation) == pytest.approx(1)


@pytest.mark.parametrize("observation", [object(), (1, object()), bytearray(1)])
def test_custom_observation_must_hash_by_value(observation):
    with pytest.raises(ValueError, match="not hashable by value"):
        make_observation_encoder(MissionSpace())(observation)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "message"),
    [
        (spaces.Sequence(spaces.Discrete(2)), None, "TransformObservation"),
        (spaces.Box(0, 1, (84, 84)), None, "TransformObservation"),
        (spaces.Dict(x=spaces.Box(0, 1), y=MissionSpace()), None, "contains Box.*TransformObs"),
        (spaces.Discrete(1), spaces.Tuple([spaces.Box(0, 1)]), "TransformAction"),
        (spaces.Discrete(1), spaces.Text(3), "TransformAction"),
        (spaces.Discrete(1), spaces.MultiBinary(64), "more than"),
        (spaces.Discrete(1), spaces.Box(-(2**63), 2**63 - 1, (1,), np.int64), "more than"),
    ],
)
def test_unsupported_space_is_refused(observation_space, action_space, message):
    with pytest.raises(ValueError, match=message):
        mcx.train(OneStepEnv(observation_space, None, action_space), episodes=1)


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gym.make("CartPole-v1"),
        lambda: gym.make("MountainCar-v0"),
        lambda: OneStepEnv(spaces.Box(10, np.inf, (2, 2)), np.full((2, 2), 99, np.float32)),
        lambda: OneStepEnv(
            spaces.Dict(x=spaces.Box(-np.inf, np.inf), y=spaces.Discrete(2)),
            {"x": np.float32([9]), "y": 1},
        ),
        lambda: OneStepEnv(spaces.Discrete(1), 0, spaces.Box(0, 1)),
        lambda: OneStepEnv(spaces.Discrete(1), 0, spaces.Box(-np.inf, np.inf, (2,))),
    ],
)
def test_recipe_in_error_runs(make_env):
    namespace = {"env": make_env()}
    with pytest.raises(ValueError, match="is continuous") as caught:
        mcx.train(namespace["env"], episodes=1)
    exec(textwrap.dedent(str(caught.value).partition("Discretize it:")[2]), namespace)
    assert mcx.train(namespace["env"], episodes=3, seed=0).episodes == 3
