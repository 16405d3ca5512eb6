"""Simulators without `states=`, through reset and step, `play`, `evaluate` and `evaluate_many`."""

import copy
import math
import pickle
import re
from functools import cache

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.wrappers import RecordEpisodeStatistics, TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st
from network_tasks import (
    DIVIDEND,
    JOB_DURATION,
    LAST_DAY,
    Firm,
    accept_above_half,
    compute_job_rate,
    compute_sale_value,
    make_firm,
    make_jobs,
    make_recall,
    make_sale,
    reset_sale,
    sell_above_half,
    sell_immediately,
    step_sale,
)

import mcx
from mcx.envs import Simulator

STRICT_CONFIDENCE = 0.9999

# The functions, and the states of an episode. Equal reprs also mean equal types.
STATE_KINDS = {
    "integer": (
        lambda rng: -2,
        lambda s, a, rng: (s * 1000, 1.0, s < -5000),
        [-2, -2000, -2 * 10**6],
    ),
    "one field": (
        lambda rng: (np.float32(0.5),),
        lambda s, a, rng: ((s[0] / 2,), 1.0, s[0] < 0.2),
        [(0.5,), (0.25,), (0.125,)],
    ),
    "bool and the largest integer": (
        lambda rng: (True, 2**53 - 1),
        lambda s, a, rng: ((not s[0], -s[1]), 1.0, s[1] < 0),
        [(1, 2**53 - 1), (0, 1 - 2**53)],
    ),
    "promotion through three fields": (
        lambda rng: (1, 2, 3, 0),
        lambda s, a, rng: ((s[1], s[2], s[2] / 2, s[3] + 1), 1.0, s[3] == 2),
        [(1.0, 2.0, 3.0, 0), (2.0, 3.0, 1.5, 1), (3.0, 1.5, 0.75, 2)],
    ),
}


@cache
def make_state_kind(name):
    return Simulator(*STATE_KINDS[name][:2], actions=1)


def list_states(env, action=0):
    states = [env.reset(seed=0)[0]]
    while not (result := env.step(action))[2]:
        states.append(result[0])
    return states


def assert_contains(estimate, expected, max_width):
    assert estimate.low <= expected <= estimate.high
    assert estimate.high - estimate.low < max_width


@pytest.mark.parametrize("name", STATE_KINDS)
def test_each_kind_of_state_keeps_its_values_and_types(name):
    env, expected = make_state_kind(name), STATE_KINDS[name][2]
    assert repr(list_states(env)) == repr(expected)
    assert repr(mcx.play(env, mcx.Uniform(), episodes=2).states) == repr(expected * 2)
    assert mcx.evaluate(env, mcx.Uniform(), episodes=3).value == len(expected)


@pytest.mark.filterwarnings("ignore:.*Casting input x")
@pytest.mark.parametrize("name", STATE_KINDS)
def test_the_observation_space_contains_the_states(name):
    assert all(map(make_state_kind(name).observation_space.contains, STATE_KINDS[name][2]))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.integers(0, 1), min_size=1, max_size=12))
def test_a_named_tuple_follows_the_python_function(actions):
    env = make_firm()
    assert repr(env.reset()[0]) == "Firm(clock=0, capital=0)"
    for clock, action in enumerate(actions):
        capital = sum(actions[:clock])
        state, reward, terminated, truncated, _ = env.step(action)
        assert (state.clock, state.capital) == (clock + 1, capital + action)
        assert reward == pytest.approx(1 - action + DIVIDEND * capital)
        assert not (terminated or truncated)


def test_step_reports_masks_and_accepts_named_actions():
    env = make_sale()
    state, info = env.reset(seed=1)
    for day in range(LAST_DAY):
        assert (state[0], info["action_mask"].tolist()) == (day, [1, 1])
        state, *_, info = env.step("wait")
    assert info["action_mask"].tolist() == [0, 1]
    with pytest.raises(ValueError, match=re.escape(f"'wait' is not legal in state {state}")):
        env.step("wait")
    assert env.step("sell")[:3] == (state, state[1], True)
    with pytest.raises(ResetNeeded):
        env.step("sell")


def test_step_reports_durations():
    env = make_jobs()
    payment, _ = env.reset(seed=0)
    _, reward, _, _, info = env.step(1)
    assert (type(payment), reward, info["duration"]) == (float, payment, JOB_DURATION)
    assert env.step(0)[4]["duration"] == 1


def test_a_seed_restores_the_memory_and_the_random_numbers():
    env = make_recall()

    def sample_steps(seed):
        steps = []
        for episode in range(30):
            env.reset(seed=None if episode else seed)
            steps += [env.step(1)[:2] for _ in range(3)]
        return steps

    assert sample_steps(3) == sample_steps(3) != sample_steps(4)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("make_env", [make_recall, make_firm])
def test_a_copy_continues_the_episode_independently(duplicate, make_env):
    env = make_env()
    env.reset(seed=5)
    env.step(1)
    other = duplicate(env)
    expected = [env.step(0), env.step(1), env.reset()]
    assert repr([other.step(0), other.step(1), other.reset()]) == repr(expected)


def test_play_records_the_rewards_masks_and_probabilities():
    episodes = mcx.play(make_sale(), mcx.Uniform(), episodes=3000, seed=0)
    days, prices = np.transpose(episodes.states)
    is_sale = np.array(episodes.actions) == "sell"
    assert len(episodes) == 3000 and episodes.terminated.all()
    assert days.tolist() == [day for length in episodes.lengths for day in range(length)]
    assert np.array_equal(np.flatnonzero(is_sale), episodes.lengths.cumsum() - 1)
    assert np.array_equal(episodes.rewards, prices * is_sale)
    assert np.array_equal(episodes.probabilities, np.where(days == LAST_DAY, 1, 0.5))
    assert episodes.action_masks.to_bytes() == [bytes([int(day < LAST_DAY), 1]) for day in days]
    assert len(set(prices)) == len(prices)
    assert is_sale[days < LAST_DAY].mean() == pytest.approx(0.5, abs=0.03)


def test_the_actions_are_independent_of_the_random_numbers_of_the_simulator():
    episodes = mcx.play(make_jobs(), mcx.Uniform(), episodes=10_000, max_steps=3, seed=0)
    columns = np.hstack([np.reshape(each, (-1, 3)) for each in (episodes.states, episodes.actions)])
    assert np.abs(np.corrcoef(columns.T) - np.eye(6)).max() < 0.04


def test_play_records_the_final_state_and_mask_of_a_truncated_episode():
    episodes = mcx.play(TimeLimit(make_sale(), LAST_DAY), mcx.Uniform(), episodes=300, seed=0)
    assert 0 < episodes.terminated.sum() < 300
    for index, episode in enumerate(episodes):
        assert episodes.terminated[index] == (episode[-1][1] == "sell")
        if not episodes.terminated[index]:
            assert episodes.vocabulary.states[episodes.final_codes[index]][0] == LAST_DAY
            assert episodes.final_legal_actions[index] == {"sell"}


def test_play_gives_equal_states_one_code():
    episodes = mcx.play(make_firm(), mcx.Uniform(), episodes=300, max_steps=3, seed=0)
    expected = [Firm(clock, capital) for clock in range(4) for capital in range(clock + 1)]
    assert sorted(episodes.vocabulary.states) == expected


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    episode_count=st.integers(1, 700),
    max_steps=st.integers(1, 6),
    gamma=st.floats(0, 1),
    seed=st.integers(0, 2**32),
)
def test_evaluate_is_the_mean_return_of_play(episode_count, max_steps, gamma, seed):
    arguments = {"episodes": episode_count, "max_steps": max_steps, "seed": seed}
    episodes = mcx.play(make_sale(), mcx.Uniform(), **arguments)
    estimate = mcx.evaluate(make_sale(), mcx.Uniform(), gamma=gamma, **arguments)
    assert estimate.episodes == len(episodes) == episode_count
    assert estimate.value == pytest.approx(episodes.returns(gamma).mean())
    assert estimate.truncated_share == pytest.approx(1 - episodes.terminated.mean())


@pytest.mark.parametrize("gamma", [0, 0.8, 1])
def test_the_discounted_value_matches_its_closed_form(gamma):
    estimate = mcx.evaluate(
        make_sale(),
        mcx.Deterministic(sell_above_half),
        episodes=100_000,
        gamma=gamma,
        confidence=STRICT_CONFIDENCE,
        seed=0,
    )
    assert_contains(estimate, compute_sale_value(0.5, gamma), 0.02)


@pytest.mark.parametrize("time_limit", [None, 7])
def test_the_average_reward_is_per_unit_of_duration(time_limit):
    comparison = mcx.evaluate_many(
        TimeLimit(make_jobs(), time_limit) if time_limit else make_jobs(),
        {"rule": mcx.Deterministic(accept_above_half), "uniform": mcx.Uniform()},
        total_steps=200_001,
        objective="average",
        confidence=STRICT_CONFIDENCE,
        seed=0,
    )
    uniform_rate = 0.25 / ((1 + JOB_DURATION) / 2)
    assert comparison["rule"].steps == 200_001
    assert_contains(comparison["rule"], compute_job_rate(0.5), 0.01)
    assert_contains(comparison["uniform"], uniform_rate, 0.01)
    difference = comparison.estimate_difference("rule", "uniform")
    assert_contains(difference, compute_job_rate(0.5) - uniform_rate, 0.01)


def test_the_average_reward_restarts_at_the_time_limit():
    estimate = mcx.evaluate(
        TimeLimit(make_firm(), 4), mcx.Uniform([1]), total_steps=4000, objective="average"
    )
    assert estimate.value == pytest.approx(DIVIDEND * 1.5, rel=0.01)


def test_the_total_reward_ignores_durations():
    estimate = mcx.evaluate(
        TimeLimit(make_jobs(), 10), mcx.Deterministic(accept_above_half), episodes=20_000, seed=0
    )
    assert estimate.value == pytest.approx(10 * 3 / 8, abs=0.04)
    assert estimate.truncated_share == 1


def test_evaluate_many_uses_common_random_numbers():
    strategies = {
        "threshold": mcx.Deterministic(sell_above_half),
        "compiled": mcx.Deterministic(sell_immediately),
        "python": mcx.Uniform(["sell"]),
    }
    comparison = mcx.evaluate_many(
        make_sale(), strategies, episodes=5000, confidence=STRICT_CONFIDENCE, seed=0
    )
    assert comparison.estimate_difference("compiled", "python").value == 0
    difference = comparison.estimate_difference("threshold", "compiled")
    assert_contains(difference, compute_sale_value(0.5) - 0.5, 0.04)


def test_memory_persists_between_the_episodes_of_a_stream():
    episodes = mcx.play(make_recall(), mcx.Uniform(), episodes=1000, seed=0)
    is_correct = np.equal(episodes.actions[::3], [cue > 0.5 for _, cue in episodes.states[::3]])
    regimes = episodes.returns() - is_correct
    assert set(regimes) == {-1, 1}
    assert 25 < np.count_nonzero(np.diff(regimes)) < 80


@pytest.mark.parametrize(
    ("make_env", "arguments", "expected"),
    [
        (make_sale, {"episodes": 300}, 0.5),
        (make_jobs, {"total_steps": 3000, "objective": "average"}, 0.125),
        (make_jobs, {"total_steps": 70_000, "objective": "average"}, 0.125),
        (make_recall, {"episodes": 1500}, 0.5),
        (make_recall, {"episodes": 8000}, 0.5),
        (make_recall, {"total_steps": 70_000, "objective": "average"}, 0.5 / 3),
    ],
)
def test_the_interval_covers_the_known_value(make_env, arguments, expected):
    estimates = [
        mcx.evaluate(make_env(), mcx.Uniform(), seed=seed, threads=1, **arguments)
        for seed in range(100)
    ]
    assert sum(each.low <= expected <= each.high for each in estimates) >= 88
    deviation = np.std([each.value for each in estimates])
    assert np.median([each.high - each.low for each in estimates]) < 8 * deviation


@pytest.mark.parametrize("make_env", [make_sale, make_recall])
def test_sampling_does_not_depend_on_threads(make_env):
    def sample(threads):
        arguments = {"env": make_env(), "strategy": mcx.Uniform(), "seed": 2, "threads": threads}
        return (
            mcx.play(episodes=2000, **arguments).states,
            mcx.evaluate(episodes=70_000, **arguments),
            mcx.evaluate(total_steps=2**21, objective="average", **arguments),
        )

    assert sample(1) == sample(3)


def test_a_wrapper_that_forces_step_gets_the_error_of_a_continuous_space():
    with pytest.raises((TypeError, ValueError), match="Simulator"):
        mcx.evaluate(RecordEpisodeStatistics(make_sale()), mcx.Uniform(), episodes=10)


def test_exact_answers_are_refused():
    with pytest.raises(ValueError, match="needs a table"):
        mcx.solve(make_sale())
    with pytest.raises(ValueError, match="needs a table"):
        mcx.exact_value(make_sale(), mcx.Uniform())


@pytest.mark.parametrize(
    "reset",
    [lambda rng: "a", lambda rng: (), lambda rng: ((0, 1), 2), lambda rng: (1j,), lambda rng: None],
)
def test_reset_must_return_numbers(reset):
    with pytest.raises(TypeError, match="reset must return the state as a tuple of integers and"):
        Simulator(reset, step_sale, actions=2)


@pytest.mark.parametrize(
    "step", [lambda s, a, rng: ((0, "a"), 0.0, False), lambda s, a, rng: (s, 0.0, math.pi)]
)
def test_step_must_return_a_state_a_reward_and_a_flag(step):
    with pytest.raises(TypeError, match=r"step must return \(next_state, reward"):
        Simulator(reset_sale, step, actions=2)


def test_c_functions_need_declared_states():
    with pytest.raises(TypeError, match="need states="):
        Simulator(1 << 20, 1 << 20, actions=2)
