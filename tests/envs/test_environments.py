"""The built-in tabular environments."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import mcx
from mcx.envs import FixedLength, InfiniteVariance, Racetrack, TabularEnv
from mcx.envs.racetrack.env import ACCELERATIONS

ENV_FACTORIES = {
    "infinite variance": InfiniteVariance,
    "fixed length": FixedLength,
    "racetrack": lambda: Racetrack("..F\n.#F\nSS#"),
    "arrays": lambda: TabularEnv.from_arrays(np.full((4, 2, 4), 0.25), np.eye(4, 2), 0, [3]),
    "labels": lambda: TabularEnv(
        {"a": {"x": [(0.5, "a", 1, False), (0.5, (1, 2), 0, True)]}, (1, 2): {}}, "a"
    ),
}


def apply_accelerations(track, *accelerations):
    env = Racetrack(track, noise=0)
    env.reset(seed=0)
    state, _, terminated, _, _ = [env.step(ACCELERATIONS.index(a)) for a in accelerations][-1]
    return state, terminated


@pytest.mark.parametrize("name", ENV_FACTORIES)
def test_check_env(name):
    check_env(ENV_FACTORIES[name](), skip_render_check=True)


@pytest.mark.parametrize("name", ENV_FACTORIES)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_copy_samples_the_same_steps(name, clone):
    def sample_steps(env):
        return [(env.step(env.action_space.sample()), env.reset()) for _ in range(20)]

    env = ENV_FACTORIES[name]()
    env.reset(seed=1)
    env.action_space.seed(1)
    assert sample_steps(clone(env)) == sample_steps(env)


@pytest.mark.parametrize("name", ENV_FACTORIES)
def test_step_rejects_invalid_calls(name):
    env = ENV_FACTORIES[name]()
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    for action in (-1, 9, 0.5, None, [0]):
        with pytest.raises(ValueError, match="has no action"):
            env.step(action)


def test_infinite_variance():
    assert mcx.exact_value(InfiniteVariance(), np.array([[1.0, 0.0]])) == pytest.approx(1)
    assert mcx.exact_value(InfiniteVariance(), mcx.Uniform()) == pytest.approx(0.05 / 0.55)


def test_fixed_length():
    env = FixedLength(3)
    assert env.reset()[0] == 0
    assert [env.step(a)[:3] for a in (0, 1, 0)] == [(1, 1, False), (2, 0, False), (3, 1, True)]
    target = np.tile([0.9, 0.1], (20, 1))
    assert mcx.exact_value(FixedLength(), target, 0.5) == pytest.approx(1.799998, abs=1e-6)
    assert mcx.exact_value(FixedLength(100_000), mcx.Uniform(), max_steps=100_000) == 50_000


@pytest.mark.parametrize("steps", [0, -1, 2.5, "3", 10**12])
def test_invalid_length_raises(steps):
    with pytest.raises((ValueError, TypeError), match="steps"):
        FixedLength(steps)


def test_speeds_stay_between_one_and_four():
    road = "S" + "." * 30 + "F"
    assert apply_accelerations(road, *[(0, 1)] * 6) == ((0, 1 + 2 + 3 + 4 + 4 + 4, 0, 4), False)
    assert apply_accelerations(road, (0, 1), (0, -1)) == ((0, 2, 0, 1), False)
    assert apply_accelerations(road, (-1, -1)) == ((0, 0, 0, 0), False)


def test_first_wall_or_finish_on_the_path_decides():
    assert apply_accelerations("S.F#", (0, 1), (0, 1)) == ((0, 2, 0, 2), True)
    assert apply_accelerations(["F###", "S.#F"], (0, 1), (0, 1)) == ((1, 0, 0, 0), False)
    assert apply_accelerations("S.F", (1, 0)) == ((0, 0, 0, 0), False)


def test_car_passes_a_corner_but_not_a_diagonal_wall():
    assert apply_accelerations(["#F", "S."], (1, 1)) == ((0, 1, 1, 1), True)
    for track in (["#F", "S#"], "S....#F", ["#..F", ".#..", "..#.", "S..#"], "FS"):
        with pytest.raises(ValueError, match="no path"):
            Racetrack(track)


def test_noise_cancels_the_acceleration():
    assert mcx.solve(Racetrack("SF", noise=0.2)).best_value((0, 0, 0, 0)) == pytest.approx(-1 / 0.8)


def test_line_endings_and_indentation_do_not_matter():
    assert Racetrack("\r\n   .F \r\n\tS#\r\n").grid == (".F", "S#")


@pytest.mark.parametrize(
    ("track", "message"),
    [
        ("oval", "one of .*bend"),
        ("..F\nS x", "row 1, column 1"),
        ("..F\nS.", "row 1 .* 2 cells"),
        ("..F", "no start"),
        ("S..", "no finish"),
        ("", "no start"),
        (3, "track must be"),
    ],
)
def test_invalid_map_raises(track, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Racetrack(track)


@pytest.mark.parametrize("name", ["bend", "sweep"])
def test_sampled_lengths_match_exact_value_on_named_tracks(name):
    env = Racetrack(name)
    policy = mcx.solve(env)
    env.reset(seed=0)
    lengths = []
    for _ in range(500):
        (state, _), terminated, steps = env.reset(), False, 0
        while not terminated:
            state, _, terminated, _, _ = env.step(policy.best_action(state))
            steps += 1
        assert env.grid[state[0]][state[1]] == "F"
        lengths.append(steps)
    error = np.std(lengths) / len(lengths) ** 0.5
    assert -np.mean(lengths) == pytest.approx(mcx.exact_value(env, policy), abs=4 * error)
