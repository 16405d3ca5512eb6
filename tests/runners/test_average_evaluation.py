"""`evaluate` and `evaluate_many` with objective="average"."""

import math
import pickle
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.envs import Simulator, TabularEnv

CAPACITY = 200
SERVICE_RATES = 0.53, 0.54
SPEEDS = {"slow": mcx.Deterministic(lambda _: 0), "fast": mcx.Deterministic(lambda _: 1)}


class ScriptedEnv(gymnasium.Env):
    """Step t, counted from the last reset, has the (reward, duration) of `script(t)`."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, script):
        self.script, self.reset_count, self.step_count = script, 0, 0

    def reset(self, *, seed=None, options=None):
        self.time, self.reset_count = -1, self.reset_count + 1
        return 0, {}

    def step(self, action):
        self.time, self.step_count = self.time + 1, self.step_count + 1
        reward, duration = self.script(self.time)
        return 0, reward, False, False, {"duration": duration}


def evaluate_average(env, total_steps, seed=0, **options):
    return mcx.evaluate(
        env, mcx.Uniform(), total_steps=total_steps, objective="average", seed=seed, **options
    )


def make_chain(*rows, start=(1.0,)):
    """Return a table with one action. Row s lists (probability, next state, reward, terminated)."""
    starts = [*start, *[0.0] * (len(rows) - len(start))]
    return TabularEnv({state: {0: row} for state, row in enumerate(rows)}, starts)


@cache
def make_queue(kind):
    """Each step is a departure, at the rate of the action, or else an arrival."""
    if kind == "table":
        table = {
            n: {
                action: [
                    (rate, max(n - 1, 0), -n, False),
                    (1 - rate, min(n + 1, CAPACITY), -n, False),
                ]
                for action, rate in enumerate(SERVICE_RATES)
            }
            for n in range(CAPACITY + 1)
        }
        return TabularEnv(table, [1.0] + [0.0] * CAPACITY)
    if kind == "stepped":
        return gymnasium.Wrapper(make_queue("simulator"))

    def step(n, action, rng):
        change = -1 if rng.random() < SERVICE_RATES[action] else 1
        if action:
            rng.random()  # the actions draw different amounts
        return min(max(n + change, 0), CAPACITY), -1.0 * n, False

    return Simulator(lambda rng: 0, step, states=CAPACITY + 1, actions=2)


def compute_queue_value(rate):
    weights = ((1 - rate) / rate) ** np.arange(CAPACITY + 1)
    return -np.average(np.arange(CAPACITY + 1), weights=weights)


@pytest.mark.parametrize("kind", ["table", "simulator"])
@pytest.mark.parametrize("total_steps", [1_000, 10_000, 100_000])
def test_interval_covers_a_slow_queue(kind, total_steps):
    options = {"total_steps": total_steps, "objective": "average"}
    results = [
        mcx.evaluate(make_queue(kind), SPEEDS["slow"], seed=k, **options) for k in range(200)
    ]
    value = compute_queue_value(SERVICE_RATES[0])
    assert np.mean([result.low <= value <= result.high for result in results]) >= 0.9
    reliable_share = np.mean([result.reliable for result in results])
    assert reliable_share > 0.8 if total_steps == 100_000 else reliable_share < 0.15


@pytest.mark.parametrize("kind", ["table", "simulator", "stepped"])
def test_differences_are_paired(kind):
    strategies = SPEEDS | {"copy": SPEEDS["slow"]}
    result = mcx.evaluate_many(
        make_queue(kind), strategies, total_steps=60_000, objective="average", seed=0
    )
    result = pickle.loads(pickle.dumps(result))
    difference = result.estimate_difference("fast", "slow")
    slow_value, fast_value = map(compute_queue_value, SERVICE_RATES)
    assert difference.low < fast_value - slow_value < difference.high
    assert difference.high - difference.low < result["slow"].high - result["slow"].low
    assert difference.value == pytest.approx(result["fast"].value - result["slow"].value)
    assert result.estimate_difference("copy", "slow").value == 0
    assert "60,000" in str(result)


@pytest.mark.parametrize("kind", ["table", "simulator", "stepped"])
def test_result_depends_on_the_seed_alone(kind):
    env = make_queue(kind)
    result = evaluate_average(env, 5_000, threads=1)
    assert result == evaluate_average(env, 5_000, threads=4, n_jobs=2)
    assert result != evaluate_average(env, 5_000, seed=1)


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
def test_termination_and_truncation_restart_the_chain(wrap):
    env = make_chain([(1.0, 1, 9, False)], [(1.0, 2, 3, False)], [(1.0, 0, 0, True)])
    for limited, options, value, length in [
        (env, {}, 4, 3),
        (env, {"max_steps": 2}, 6, 2),
        (TimeLimit(env, 1), {}, 9, 1),
    ]:
        result = evaluate_average(wrap(limited), 6_000, **options)
        assert result.value == pytest.approx(value, abs=0.01)
        assert result.low <= value <= result.high
        assert (result.episodes, result.steps) == (6_000 // length, 6_000)


def test_chain_is_not_restarted_at_the_default_truncation_length():
    env = ScriptedEnv(lambda t: (t % 2, 1))
    evaluate_average(env, 150_000)
    assert (env.reset_count, env.step_count) == (1, 150_000)
    assert evaluate_average(make_queue("table"), 300_000).episodes == 0


@pytest.mark.parametrize("length", [1, 500, 4_000])
def test_transient_is_discarded(length):
    result = evaluate_average(ScriptedEnv(lambda t: (100 if t < length else 1, 1)), 10_000)
    assert result.value == pytest.approx(1)
    assert length <= result.warmup_steps <= 5_000
    assert result.reliable


def test_drift_has_no_finite_interval():
    result = evaluate_average(ScriptedEnv(lambda t: (t, 1)), 10_000)
    assert (result.low, result.high) == (-math.inf, math.inf)
    assert "raise total_steps" in result.doubts[0]


@given(st.integers(2, 1_000), st.integers(1, 5_000), st.sampled_from([0, 1, 50]))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_interval_covers_a_periodic_chain(period, extra_steps, duration):
    half = period // 2
    env = ScriptedEnv(lambda t: (3, duration) if t % period < half else (1, 1))
    result = evaluate_average(env, 2 * period + extra_steps)
    assert result.low <= (2 * half + period) / (half * duration + period - half) <= result.high


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
def test_reward_is_per_unit_of_time(wrap):
    def step(state, action, rng):
        return 0, 1.0, False, 1_000.0 if rng.random() < 0.001 else 1.0

    result = evaluate_average(wrap(Simulator(lambda rng: 0, step, states=1, actions=1)), 100_000)
    assert result.low < 1 / 1.999 < result.high < result.low + 0.3


def test_multichain_table_has_a_doubt():
    env = make_chain([(1.0, 0, 2, False)], [(1.0, 1, 1, False)], start=(0.5, 0.5))
    result = evaluate_average(env, 10_000)
    assert (result.low, result.high, result.reliable) == (1, 2, False)
    assert evaluate_average(env, 10_000, max_steps=5).value == pytest.approx(1.5, abs=0.05)


def test_unfinished_transient_of_a_table_has_a_doubt():
    for probability, is_reliable in (1e-9, False), (0.1, True):
        first_row = [(1 - probability, 0, 0, False), (probability, 1, 0, False)]
        result = evaluate_average(make_chain(first_row, [(1.0, 1, 1, False)]), 10_000)
        assert result.reliable == is_reliable
        assert result.low <= 1 <= result.high


@pytest.mark.parametrize("total_steps", [1, 2, 20, 10_000])
def test_constant_rewards_have_no_finite_interval(total_steps):
    result = evaluate_average(ScriptedEnv(lambda t: (3, 2)), total_steps)
    assert (result.value, result.low, result.high) == (1.5, -math.inf, math.inf)


@pytest.mark.parametrize("duration", [-1, math.nan, math.inf])
def test_invalid_duration_matters_only_to_the_average(duration):
    env = ScriptedEnv(lambda t: (1, duration if t == 3 else 1))
    with pytest.raises(ValueError, match=rf"episode 0, step 3.*duration.*{duration}"):
        evaluate_average(env, 10)
    assert mcx.evaluate(env, mcx.Uniform(), episodes=1, max_steps=10).value == 10


def test_total_duration_must_be_positive():
    with pytest.raises(ValueError, match="duration=0"):
        evaluate_average(ScriptedEnv(lambda t: (1, 0)), 100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "average"}, "total_steps=None"),
        ({"objective": "average", "episodes": 5}, "episodes=5 .*objective='average'"),
        ({"objective": "average", "total_steps": 0}, "total_steps must"),
        ({"objective": "average", "total_steps": 5, "gamma": 1.0}, "gamma=1.0"),
        ({"objective": "average", "total_steps": 5, "return_range": (0, 1)}, "return_range="),
        ({"objective": "mean", "episodes": 5}, "objective.*'mean'"),
        ({"total_steps": 5}, "total_steps=5 .*objective='total'"),
        ({}, "episodes=None"),
    ],
)
def test_contradictory_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        mcx.evaluate(make_queue("table"), mcx.Uniform(), **options)


@pytest.mark.parametrize("env", [make_chain([(1.0, 0, 2, False)]), ScriptedEnv(lambda t: (2, 1))])
def test_unending_episodes_name_the_average_objective(env):
    (note,) = mcx.evaluate(env, mcx.Uniform(), episodes=1).notes
    assert "per step of 2;" in note
    assert 'objective="average"' in note
    for limited, options in (
        (env, {"max_steps": 100_000}),
        (gymnasium.Wrapper(TimeLimit(env, 5)), {}),
    ):
        assert "average" not in str(mcx.evaluate(limited, mcx.Uniform(), episodes=1, **options))


@pytest.mark.parametrize("total_steps", [1_000, 33_333, 1_000_001])
def test_rounding_is_not_taken_for_a_drift(total_steps):
    result = evaluate_average(
        make_chain([(1.0, 1, 1e6, False)], [(1.0, 1, 0.1, False)]), total_steps
    )
    assert result.reliable
    assert result.low <= 0.1 <= result.value <= 0.1 + 1e-12
