"""Every runner on a simulator that declares 10**12 tuple states and visits few of them."""

import os
import subprocess
import sys

import gymnasium as gym
import pytest

import mcx
from mcx.envs import Simulator

pytest.importorskip("numba")

STRIDE = 333_333  # spreads the reachable states over the declared range


def reset(rng):
    return 0, 0


def step(state, action, rng):
    """Up to three stages. Stopping pays the stage, and each step forward succeeds half the time."""
    stage = state[0] // STRIDE
    if action == 0:
        return state, (0.0, 1.0, 8.0, 4.0)[stage], True
    return (state[0] + STRIDE, 999_999), 0.0, rng.random() < 0.5


def is_legal(state, action):
    return action == 0 or state[0] < 3 * STRIDE


STATES = [(0, 0), *[(stage * STRIDE, 999_999) for stage in (1, 2, 3)]]
OPTIMAL_ACTIONS = dict(zip(STATES, ["go", "go", "stop", "stop"], strict=True))
OPTIMAL = mcx.Deterministic(OPTIMAL_ACTIONS.__getitem__)
OPTIMAL_VALUE = 8 / 4
UNIFORM_VALUE = 1 / 8 + 8 / 32 + 4 / 64  # each stage is reached with 1/4 of the last's probability


@pytest.fixture(scope="module")
def env():
    return Simulator(reset, step, states=(10**6, 10**6), actions=["stop", "go"], is_legal=is_legal)


@pytest.mark.parametrize("learner", [None, mcx.MonteCarlo, mcx.OffPolicyMonteCarlo, mcx.Retrace])
def test_control_finds_optimum_on_any_number_of_threads(env, learner):
    one, two = (
        mcx.train(env, learner and learner(), episodes=100_000, seed=0, threads=threads)
        for threads in (1, 2)
    )
    assert one.native
    assert one.policy.to_dict() == OPTIMAL_ACTIONS
    assert list(one.policy.actions(STATES[-1])) == ["stop"]
    for state in STATES:
        assert one.policy.actions(state) == two.policy.actions(state)


def test_prediction_finds_values(env):
    options = {"episodes": 100_000, "behaviour": mcx.Uniform(), "seed": 0}
    on_policy = mcx.train(env, mcx.MonteCarloPrediction(), **options).policy
    assert on_policy.state_value((0, 0)) == pytest.approx(UNIFORM_VALUE, rel=0.05)
    off_policy = mcx.train(env, mcx.OffPolicyPrediction(1.0, OPTIMAL), **options).policy
    assert off_policy.state_value((0, 0)) == pytest.approx(OPTIMAL_VALUE, rel=0.1)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper], ids=["native", "step"])
def test_play_records_labels_and_masks(env, wrap):
    episodes = mcx.play(wrap(env), mcx.Uniform(), episodes=2000, seed=0)
    steps = set(zip(episodes.states, episodes.actions, episodes.probabilities, strict=True))
    expected = {(state, action, 0.5) for state in STATES[:3] for action in ("stop", "go")}
    assert steps == expected | {(STATES[3], "stop", 1.0)}


def test_evaluate_and_evaluate_many(env):
    strategies = {"optimal": OPTIMAL, "uniform": mcx.Uniform()}
    comparison = mcx.evaluate_many(env, strategies, episodes=100_000, seed=0)
    for name, expected in [("optimal", OPTIMAL_VALUE), ("uniform", UNIFORM_VALUE)]:
        one, two = (
            mcx.evaluate(env, strategies[name], episodes=100_000, seed=0, threads=threads)
            for threads in (1, 2)
        )
        assert one == two
        for score in (one, comparison[name]):
            assert score.value == pytest.approx(expected, abs=score.high - score.low)


def test_wrapped_simulator_runs_in_worker_processes(env):
    pytest.importorskip("joblib")
    score = mcx.evaluate(gym.Wrapper(env), mcx.Uniform(), episodes=5000, seed=0, n_jobs=2)
    assert score.value == pytest.approx(UNIFORM_VALUE, abs=score.high - score.low)


def test_training_resumes_from_saved_policy(env, tmp_path):
    first = mcx.train(env, mcx.MonteCarlo(), episodes=20_000, seed=0).policy
    first.save(tmp_path / "policy.mcx")
    loaded = mcx.Policy.load(tmp_path / "policy.mcx")
    resumed = [
        mcx.train(env, mcx.MonteCarlo(), policy=policy, episodes=20_000, seed=1).policy
        for policy in (first, loaded)
    ]
    assert resumed[0].to_dict() == OPTIMAL_ACTIONS
    assert resumed[0].actions((0, 0)) == resumed[1].actions((0, 0))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.skipif("libasan" in os.getenv("LD_PRELOAD", ""), reason="measures the sanitizer")
@pytest.mark.parametrize(
    "learner",
    [
        "mcx.MonteCarlo()",
        pytest.param(
            "None",
            marks=pytest.mark.xfail(reason="the default's transition counts take it to 170 MB"),
        ),
    ],
)
def test_memory_follows_visited_states(learner):
    script = f"""
import mcx

def print_peak_kilobytes():
    print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))

def reset(rng):
    return 10 * rng.integers(100_000), 7

def step(state, action, rng):
    return ((state[0] + 10 * action + 10) % 10**6, 7), rng.random(), rng.random() < 0.2

env = mcx.envs.Simulator(reset, step, states=(10**6, 10**6), actions=4)
mcx.train(env, {learner}, episodes=100, seed=0)
print_peak_kilobytes()
assert len(mcx.train(env, {learner}, episodes=400_000, seed=0).policy.to_dict()) > 99_000
print_peak_kilobytes()
"""
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    # Of the budget of 300 MB, 200 go to Python and Numba. Their share varies with the page cache.
    before, after = map(int, child.stdout.split())
    assert (after - before) * 1024 < 100e6
