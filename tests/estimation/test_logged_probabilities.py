"""Logs whose probabilities vary, are wrong, are small, or come from several loggers."""

import math

import numpy as np
import pytest
from bandit_logs import contains_value, make_bandit_log, sample_actions
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcx
from mcx.estimation.probability_checks import _may_omit_action

ARMS = {"treat": mcx.Deterministic(lambda state: 1), "control": mcx.Deterministic(lambda state: 0)}


def estimate_rate(log, target, **options):
    return mcx.estimate(log, target, return_range=(0, 1), **options)


def estimate_effect(log, **options):
    table = mcx.compare(log, ARMS, return_range=(0, 1), **options)
    return table.estimate_difference("treat", "control")


@pytest.mark.parametrize("interval", ["auto", "guaranteed"])
def test_a_ramp_under_a_falling_base_rate(interval):
    rng, week = np.random.default_rng(0), np.repeat([0, 1], 30_000)
    actions, probabilities = sample_actions(rng, np.array([[0.9, 0.1], [0.5, 0.5]])[week])
    rewards = rng.random(60_000) < 0.4 - 0.2 * week + 0.03 * actions
    result = estimate_effect(
        make_bandit_log(actions, rewards, probabilities, loggers=week), interval=interval
    )
    assert result.reliable and contains_value(result, 0.03)
    assert result.value == pytest.approx(0.03, abs=0.012)


@pytest.mark.parametrize("state_count", [1, 5000])
@pytest.mark.parametrize("shift", [0, 0.2])
def test_a_logger_stands_in_for_another_only_if_their_rewards_agree(state_count, shift):
    rng = np.random.default_rng(0)
    is_new = rng.random(10_000) < 0.3
    actions = is_new * rng.integers(2, size=10_000)
    rewards = rng.random(10_000) < 0.4 - shift * is_new + 0.1 * actions
    states, probabilities = rng.integers(state_count, size=10_000), np.where(is_new, 0.5, 1)
    log = make_bandit_log(actions, rewards, probabilities, states, loggers=is_new)
    result = estimate_rate(log, ARMS["treat"])
    assert contains_value(result, 0.5 - 0.3 * shift)
    assert result.reliable == (shift == 0) != math.isnan(result.value)
    assert ("assigned at random" if shift == 0 else "rewards for the same") in " ".join(
        str(result).split()
    )


@pytest.mark.parametrize("share", [0.04, 0.01])
def test_a_small_holdout_in_states_that_never_repeat(share):
    rng = np.random.default_rng(0)
    actions, probabilities = sample_actions(rng, np.tile([share, 1 - share], (40_000, 1)))
    rewards = rng.random(40_000) < 0.1 + 0.1 * actions
    result = estimate_rate(
        make_bandit_log(actions, rewards, probabilities, np.arange(40_000)), ARMS["control"]
    )
    assert result.reliable and result.high - result.low < 0.08
    assert result.value == pytest.approx(rewards[actions == 0].mean(), abs=0.002)


def test_a_model_outside_the_interval_is_not_selected():
    """Action 1 is too rare to appear in state 0, and other states never repeat."""
    rng = np.random.default_rng(0)
    states = np.where(rng.random(20_000) < 0.1, 0, np.arange(20_000))
    actions, probabilities = sample_actions(
        rng, np.where((states == 0)[:, None], [1 - 2e-5, 2e-5], [0.9, 0.1])
    )
    result = estimate_rate(make_bandit_log(actions, actions, probabilities, states), ARMS["treat"])
    assert result.method != "model" and 0.7 < result.low <= result.value <= result.high


@pytest.mark.parametrize("state_count", [1, 4, 10_000])
def test_probabilities_that_the_action_counts_contradict(state_count):
    rng = np.random.default_rng(0)
    states = rng.integers(state_count, size=4000)
    favourites = states % 4 if state_count == 4 else 0 * states  # with 4, the totals look uniform
    actions, _ = sample_actions(rng, 0.15 + 0.4 * np.eye(4)[favourites])
    log = make_bandit_log(actions, actions == favourites, 0.25, states)
    result = estimate_rate(log, mcx.Uniform(4))
    assert "probabilities contradict the action counts" in result.doubts[0]
    assert contains_value(result, 0.25)


def test_right_probabilities_are_not_doubted():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        users, states = np.repeat(np.arange(200), 20), rng.integers(30, size=4000)
        logger = rng.dirichlet(np.ones(4), 30)[states] * 0.8 + 0.05
        actions, probabilities = sample_actions(rng, logger)
        log = make_bandit_log(actions, np.zeros(4000), probabilities.round(3), states)
        assert estimate_rate(log, mcx.Uniform(4)).reliable
        by_user = make_bandit_log(
            rng.integers(4, size=200)[users], np.zeros(4000), 0.25, clusters=users
        )
        assert estimate_rate(by_user, mcx.Uniform(4)).reliable


@pytest.mark.parametrize("has_unique_states", [False, True])
def test_a_target_column_that_takes_barred_actions(has_unique_states):
    covered = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        is_barred, logger = rng.random(2000) < 0.04, rng.dirichlet([5, 5, 5], 2000)
        logger[is_barred, 2] = 0
        actions, probabilities = sample_actions(rng, logger / logger.sum(axis=1, keepdims=True))
        columns = {
            "candidate": 1.0 * (actions == np.where(is_barred, 2, logger[:, :2].argmax(axis=1)))
        }
        states = np.arange(2000) * has_unique_states
        log = make_bandit_log(
            actions, rng.random(2000) < 0.05, probabilities, states, target_probabilities=columns
        )
        covered.append(contains_value(estimate_rate(log, "candidate"), 0.04 + 0.96 * 0.05))
    assert np.mean(covered) >= 0.9


def test_full_support_gives_nearly_the_normal_interval():
    ratios, covered = [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        logger = 0.9 * rng.dirichlet(np.full(10, 0.7), 20_000) + 0.01
        actions, probabilities = sample_actions(rng, logger)
        rewards = rng.random(20_000) < 0.005 + 0.001 * actions
        log = make_bandit_log(actions, rewards, probabilities)
        result = estimate_rate(log, mcx.Uniform(10), full_support=True)
        terms = 0.1 / probabilities * (rewards - result.value)
        ratios.append((result.high - result.low) / (2 * 1.96 * stats.sem(terms)))
        covered.append(contains_value(result, 0.0095))
    assert np.median(ratios) < 1.5 and np.mean(covered) >= 0.9
    default = estimate_rate(log, mcx.Uniform(10))
    assert default.high > result.high
    assert "full_support=True" in str(default) and "full_support=True" in str(result)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sets(st.integers(1, 9), min_size=1, max_size=3), min_size=3, max_size=4))
def test_omission_against_all_sums(tenths):
    actions = np.repeat(range(len(tenths)), list(map(len, tenths)))
    probabilities = np.array([value / 10 for values in tenths for value in values])
    choices = [[0, *values] for values in tenths]
    rows = [
        [values[i] for values, i in zip(choices, indices, strict=True)]
        for indices in np.ndindex(*map(len, choices))
    ]
    assert _may_omit_action(actions, probabilities) == any(
        sum(row) == 10 and 0 in row for row in rows
    )


@pytest.mark.parametrize("user_count", [37, 100])
def test_a_clustered_interval_is_close_to_students(user_count):
    ratios, covered = [], []
    for seed in range(40):
        rng, users = np.random.default_rng(seed), np.repeat(np.arange(user_count), 150)
        actions, probabilities = sample_actions(rng, np.tile([0.4, 0.6], (len(users), 1)))
        rates = (
            rng.uniform(0.2, 0.6, user_count)[users]
            + rng.uniform(0, 0.2, user_count)[users] * actions
        )
        rewards = rng.random(len(users)) < rates
        result = estimate_effect(make_bandit_log(actions, rewards, probabilities, clusters=users))
        cells = 2 * users + actions
        effects = np.diff((np.bincount(cells, rewards) / np.bincount(cells)).reshape(-1, 2))
        ratios.append(
            (result.high - result.low)
            / (2 * stats.t.ppf(0.975, user_count - 1) * stats.sem(effects[:, 0]))
        )
        covered.append(contains_value(result, 0.1))
    assert np.median(ratios) < 1.4 and np.mean(covered) >= 0.9


def test_clusters_with_equal_outcomes_count_as_single_samples():
    users, actions = np.repeat(np.arange(40), 100), np.arange(4000) % 2
    result = estimate_rate(make_bandit_log(actions, 0 * users, 0.5, clusters=users), [[0.5, 0.5]])
    assert result.high > 2.5 / 40


def test_a_difference_keeps_the_models_precision():
    env = mcx.envs.TabularEnv(
        [
            [
                [(p, min(t + 1, 11), 1.0, t == 11), (1 - p, min(t + 1, 11), 0.0, t == 11)]
                for p in (0.6, 0.4)
            ]
            for t in range(12)
        ],
        start=0,
    )
    log = mcx.play(env, mcx.Uniform(), episodes=5000, seed=0)
    table = mcx.compare(log, {"new": np.tile([0.8, 0.2], (12, 1))}, return_range=(0, 12))
    assert table["new"].method == "model"
    difference = table.estimate_difference("new", "logging policy").value
    assert difference == table["new"].value - table["logging policy"].value
    assert difference == pytest.approx(12 * 0.06, abs=0.05)
