"""Logs with masks, clusters, several loggers, hidden logger inputs or target columns."""

import math
import tracemalloc

import numpy as np
import pytest
from bandit_logs import contains_value, make_bandit_log, sample_actions

import mcx
from mcx.data.action_masks import ActionMasks
from mcx.estimation.options import METHODS


def estimate_rate(log, target, **options):
    return mcx.estimate(log, target, return_range=(0, 1), **options)


def sample_masked_log(rng, count, action_count=2, logged=True):
    """Action 0 is always legal, and each other one half the time. Only action 1 has reward 1."""
    legal = np.c_[np.ones(count, bool), rng.random((count, action_count - 1)) < 0.5]
    actions, probabilities = sample_actions(rng, legal / legal.sum(axis=1, keepdims=True))
    return mcx.Episodes.from_arrays(
        actions * 0,
        actions,
        1.0 * (actions == 1),
        np.ones(count, int),
        probabilities if logged else None,
        action_masks=ActionMasks(range(action_count), legal),
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("behaviour", [None, mcx.Uniform(), "estimate"])
def test_each_step_uses_its_own_mask(method, behaviour):
    log = sample_masked_log(np.random.default_rng(0), 4000, logged=behaviour is None)
    greedy = mcx.Policy.from_table([0], range(2), [[0, 1]])
    for target, expected in (mcx.Uniform(), 0.25), (greedy, 0.5):
        result = estimate_rate(log, target, method=method, behaviour=behaviour)
        assert result.value == pytest.approx(expected, abs=0.03)
        assert result.reliable and contains_value(result, expected)


@pytest.mark.parametrize("action_count", [2, 16])
def test_a_target_that_takes_masked_actions_is_not_identified(action_count):
    log = sample_masked_log(np.random.default_rng(0), 2000, action_count)
    result = estimate_rate(log, mcx.Deterministic({0: 1}))
    assert math.isnan(result.value)
    assert contains_value(result, 0.5) and contains_value(result, 1)


@pytest.mark.parametrize(("state_count", "count"), [(1, 2000), (400, 2000), (20, 200)])
def test_an_unlogged_logger_input_does_not_confound_the_value(state_count, count):
    errors = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        hidden = rng.integers(2, size=count)
        actions, probabilities = sample_actions(rng, np.array([[0.8, 0.2], [0.2, 0.8]])[hidden])
        rewards = rng.random(count) < 0.35 + 0.3 * hidden
        log = make_bandit_log(
            actions, rewards, probabilities, rng.integers(state_count, size=count)
        )
        target = np.tile([0.1, 0.9], (state_count, 1))
        errors.append(
            [estimate_rate(log, target, method=m).value - 0.5 for m in ("auto", "weighted")]
        )
    auto, weighted = np.mean(np.square(errors), axis=0)
    assert auto <= 1.1 * weighted


@pytest.mark.parametrize("concentration", [1e9, 3])
def test_an_action_that_is_sometimes_unavailable(concentration):
    """It has reward 1 where it is unavailable, and 0.05 elsewhere."""
    results = []
    for seed in range(30):
        rng = np.random.default_rng(seed)
        logger = rng.dirichlet(np.full(3, concentration), 5000)
        logger[rng.random(5000) < 0.04, 2] = 0
        actions, probabilities = sample_actions(rng, logger / logger.sum(axis=1, keepdims=True))
        log = make_bandit_log(actions, rng.random(5000) < 0.05, probabilities)
        results.append(estimate_rate(log, [[0, 0, 1]]))
    assert np.mean([contains_value(result, 0.04 + 0.96 * 0.05) for result in results]) >= 0.9
    if concentration > 3:  # an otherwise constant logger makes those steps evident
        assert all("unavailable" in result.doubts[0] for result in results)


def test_a_logger_that_changes_over_time_supports_sparse_states():
    rng = np.random.default_rng(0)
    logger = np.repeat(rng.dirichlet(np.full(20, 2.0), 50), 100, axis=0)
    actions, probabilities = sample_actions(rng, logger)
    rewards, states = rng.random(5000) < actions / 38, rng.geometric(0.02, 5000)
    coarse, fine = (
        estimate_rate(make_bandit_log(actions, rewards, probabilities, labels), mcx.Uniform(20))
        for labels in (0, states)
    )
    assert fine.effective_episodes == pytest.approx(coarse.effective_episodes)
    assert fine.value == pytest.approx(0.25, abs=0.03)
    assert fine.reliable and contains_value(fine, 0.25)


def test_one_extreme_weight_does_not_widen_the_interval_to_the_range():
    rng = np.random.default_rng(0)
    probabilities = np.r_[5e-6, np.full(4999, 0.5)]
    actions = np.r_[2, rng.integers(2, size=4999)]
    log = make_bandit_log(actions, np.arange(5000) % 100 == 1, probabilities)
    default, guaranteed = (
        estimate_rate(log, [[0.5, 0.45, 0.05]], interval=kind) for kind in ("auto", "guaranteed")
    )
    assert guaranteed.low <= default.low <= default.high <= guaranteed.high < 0.1


@pytest.mark.parametrize("exploration", [0.02, 1e-3])
def test_rare_but_possible_actions_get_the_models_value(exploration):
    rng = np.random.default_rng(0)
    logger = exploration / 25 + (1 - exploration) * np.eye(25)[np.zeros(1000, int)]
    actions, probabilities = sample_actions(rng, logger)
    states = rng.integers(700, size=1000)
    log = make_bandit_log(actions, rng.random(1000) < 0.3, probabilities, states)
    result = estimate_rate(log, mcx.Deterministic(lambda state: 1 + state % 24))
    assert (result.value, result.method) == (pytest.approx(0.3, abs=0.05), "model")
    assert "too rarely" in result.doubts[0]


def test_rounded_probabilities_do_not_hide_a_missing_action():
    actions = np.arange(3000) % 3
    result = estimate_rate(make_bandit_log(actions, actions == 0, 0.33), mcx.Uniform(4))
    assert math.isnan(result.value)


def test_a_policy_target_needs_memory_proportional_to_the_rows():
    rng = np.random.default_rng(0)
    actions, states = rng.integers(2500, size=5000), np.arange(5000)
    log = make_bandit_log(actions, rng.random(5000), 1 / 2500, states)
    policy = mcx.Policy(actions=2500)
    mcx.MonteCarlo()(log[:50], policy)
    estimate_rate(log[:100], policy)  # loads the modules
    tracemalloc.start()
    try:
        estimate_rate(log, policy)
        assert tracemalloc.get_traced_memory()[1] < 10e6  # a dense table has 100 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("interval", ["auto", "guaranteed"])
def test_intervals_allow_for_dependence_within_clusters(interval):
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        users = np.repeat(np.arange(60), rng.integers(10, 60, 60))
        actions = rng.integers(2, size=len(users))
        rewards = rng.random(len(users)) < rng.random((60, 2))[users, actions]
        log = make_bandit_log(actions, rewards, 0.5, clusters=users)
        table = mcx.compare(log, {"new": [[0.1, 0.9]]}, return_range=(0, 1), interval=interval)
        difference = table.estimate_difference("new", "logging policy")
        covered.append(
            [*(contains_value(row, 0.5) for row in table.values()), contains_value(difference, 0)]
        )
        assert table["new"].high - table["new"].low < (0.25 if interval == "auto" else 0.6)
    assert (np.mean(covered, axis=0) >= 0.92).all()


def test_one_cluster_counts_as_one_sample():
    actions = np.arange(1000) % 2
    result = estimate_rate(make_bandit_log(actions, actions, 0.5, clusters=actions * 0), [[0, 1]])
    assert result.low < 0.01 and result.high == 1
    assert "clusters" in result.doubts[0]


@pytest.mark.parametrize(("state_count", "uses_feature"), [(4, False), (4, True), (5000, False)])
def test_a_fixed_policy_with_a_random_holdout(state_count, uses_feature):
    rng = np.random.default_rng(0)
    states, features = rng.integers(state_count, size=20_000), rng.integers(2, size=20_000)
    is_holdout = rng.random(20_000) < 0.2
    fixed = features if uses_feature else states % 2
    actions = np.where(is_holdout, rng.integers(3, size=20_000), fixed)
    rewards = rng.random(20_000) < np.where(actions == 1, 0.1 + 0.4 * features, 0.3)
    columns = actions, rewards, np.where(is_holdout, 1 / 3, 1), states
    target = np.tile([0.2, 0.6, 0.2], (state_count, 1))

    result = estimate_rate(make_bandit_log(*columns, loggers=is_holdout), target)
    assert result.value == pytest.approx(0.3, abs=0.03)
    assert result.reliable and contains_value(result, 0.3)
    is_mixture_known = state_count == 4 and not uses_feature
    assert result.excluded_episodes == (0 if is_mixture_known else np.sum(~is_holdout))
    undeclared = estimate_rate(make_bandit_log(*columns), target)
    assert math.isnan(undeclared.value) and "logger=" in str(undeclared)


def test_two_deterministic_loggers_support_their_mixture():
    loggers = 1 * (np.arange(1000) < 300)
    result = estimate_rate(make_bandit_log(loggers, loggers, 1.0, loggers=loggers), [[0.4, 0.6]])
    assert result.reliable and result.value == pytest.approx(0.6)


def test_a_holdout_in_only_some_states_does_not_stand_for_the_others():
    rng = np.random.default_rng(0)
    states, features = rng.integers(2, size=(2, 4000))
    actions = np.where(states, rng.integers(2, size=4000), features)
    log = make_bandit_log(actions, states, np.where(states, 0.5, 1), states, loggers=states)
    result = estimate_rate(log, mcx.Uniform(2))
    assert not result.reliable and contains_value(result, 0.5)


@pytest.mark.parametrize("switches_within_episode", [False, True])
def test_mixture_weights_are_exact_over_whole_episodes(switches_within_episode):
    """Each sequence of loggers and actions occurs in proportion to its probability."""
    logger_tables, rows = np.array([[1, 0], [0.5, 0.5]]), []
    for first, second, *actions in np.ndindex(2, 2, 2, 2):
        if switches_within_episode or first == second:
            probabilities = logger_tables[[first, second], actions]
            steps = [
                (0, actions[0], 0, probabilities[0], first),
                (1, actions[1], actions == [1, 1], probabilities[1], second),
            ]
            rows += steps * int(400 * probabilities.prod())
    states, actions, rewards, probabilities, loggers = map(np.array, zip(*rows, strict=True))
    lengths = np.full(len(rows) // 2, 2)
    log = mcx.Episodes.from_arrays(
        states, actions, rewards, lengths, probabilities, loggers=loggers
    )
    result = estimate_rate(log, [[0.3, 0.7]] * 2, method="ordinary")
    assert (result.value, result.mean_weight) == pytest.approx((0.49, 1))
    assert result.excluded_episodes == 0


@pytest.mark.parametrize("method", [method for method in METHODS if method != "model"])
def test_a_target_column_may_depend_on_features_outside_the_state(method):
    rng = np.random.default_rng(0)
    features, actions = rng.integers(2, size=(2, 9000))
    log = mcx.Episodes.from_arrays(
        np.arange(9000) % 3,
        actions,
        (actions == features) / 3,
        np.full(3000, 3),
        np.full(9000, 0.5),
        target_probabilities={"candidate": np.where(actions == features, 0.8, 0.2)},
    )
    result = estimate_rate(log, "candidate", method=method)
    assert result.value == pytest.approx(0.8, abs=0.05)
    assert result.reliable and contains_value(result, 0.8)
    assert not estimate_rate(log, "candidate", method="model").reliable


def test_a_target_column_that_depends_on_the_state_equals_its_table():
    rng = np.random.default_rng(0)
    states, actions = rng.integers(2, size=(2, 1000))
    table = np.array([[0.1, 0.9], [0.7, 0.3]])
    columns = {"candidate": table[states, actions]}
    log = make_bandit_log(actions, rng.random(1000), 0.5, states, target_probabilities=columns)
    assert estimate_rate(log, "candidate") == estimate_rate(log, table)
    pd = pytest.importorskip("pandas")
    assert estimate_rate(log, pd.DataFrame(table[:, ::-1], columns=[1, 0])) == estimate_rate(
        log, table
    )
    with pytest.raises(ValueError, match=r"target='other'.*\['candidate'\]"):
        estimate_rate(log, "other")


@pytest.mark.parametrize("behaviour", [None, "estimate"])
def test_masks_give_the_result_of_a_log_with_the_mask_in_its_state(behaviour):
    rng = np.random.default_rng(0)
    states = rng.integers(5, size=3000)
    legal = np.c_[np.ones(3000, bool), rng.random((3000, 2)) < 0.5]
    actions, probabilities = sample_actions(rng, legal / legal.sum(axis=1, keepdims=True))
    rewards = (rng.random(3000) < 0.1 * (states + actions)) / 3
    columns = actions, rewards, np.full(1000, 3), probabilities
    masked = mcx.Episodes.from_arrays(states, *columns, action_masks=legal)
    unmasked = mcx.Episodes.from_arrays(np.c_[states, legal], *columns)

    def get_probability(state, action):
        return state[1 + action] / sum(state[1:])

    result = estimate_rate(masked, mcx.Uniform(), behaviour=behaviour)
    expected = estimate_rate(unmasked, get_probability, behaviour=behaviour)
    assert (result.value, result.low, result.high) == pytest.approx(
        (expected.value, expected.low, expected.high)
    )


def test_a_sampling_method_fits_no_model(monkeypatch):
    def raise_error(*arguments):
        raise AssertionError("the log was split into folds")

    monkeypatch.setattr("mcx.estimation.diagnostics.CrossFitFolds", raise_error)
    actions = np.arange(1000) % 2
    log = make_bandit_log(actions, actions, 0.5)
    assert estimate_rate(log, [[0.2, 0.8]], method="weighted").value == pytest.approx(0.8)
    with pytest.raises(AssertionError, match="folds"):
        estimate_rate(log, [[0.2, 0.8]])
