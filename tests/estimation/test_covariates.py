"""Logs whose states are too many for counts."""

import pickle
import re
import subprocess
import sys
from datetime import date, timedelta

import numpy as np
import pytest
from bandit_logs import contains_value, sample_actions
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.estimation.features import FeatureEncoder

linear_model = pytest.importorskip("sklearn.linear_model")
ensemble = pytest.importorskip("sklearn.ensemble")

PLANS = np.array(["basic", "plus", "pro"])
TREAT = mcx.Deterministic(lambda state: 1)


def sample_states(rng, count):
    """Return states of an age, a plan and an irrelevant number, and the best action in each."""
    ages, plans = rng.uniform(20, 70, count), rng.choice(PLANS, count)
    states = list(zip(ages.tolist(), plans.tolist(), rng.random(count).tolist(), strict=True))
    return states, np.where(plans == "pro", 2, ages > 40)


def make_log(states, actions, rewards, probabilities, **columns):
    lengths = np.ones(len(states), int)
    return mcx.Episodes.from_arrays(
        states, actions, 1.0 * rewards, lengths, probabilities, **columns
    )


def sample_log(count, seed=0, effect=0.4, **columns):
    rng = np.random.default_rng(seed)
    (states, best), actions = sample_states(rng, count), rng.integers(3, size=count)
    rewards = rng.random(count) < 0.2 + effect * (actions == best)
    return make_log(states, actions, rewards, np.full(count, 1 / 3), **columns)


def sample_confounded_log(count, slope, seed=0):
    """The first field raises the reward and the treatment's probability. Treating earns 0.6."""
    rng = np.random.default_rng(seed)
    states = rng.uniform(-1, 1, (count, 2))
    actions = 1 * (rng.logistic(size=count) < slope * states[:, 0])
    return make_log(
        states,
        actions,
        0.5 + 0.3 * states[:, 0] + 0.1 * actions + rng.uniform(-0.1, 0.1, count),
        None,
    )


def estimate_rate(log, target, **options):
    return mcx.estimate(log, target, return_range=(0, 1), **options)


def improve_rate(log, **options):
    return mcx.improve_policy(log, **{"return_range": (0, 1), "seed": 0} | options)


def measure_accuracy(strategy):
    states, best = sample_states(np.random.default_rng(99), 2000)
    return strategy.compute_probabilities(states, range(3))[np.arange(2000), best].mean()


def test_features_by_hand():
    states = [(1, "a", (True, None)), (3.5, "a", (False, 2)), (None, "b", (True, 4)), (None, "b")]
    encoder = FeatureEncoder(states, ["size", "kind", "pair"])
    # size, size is missing, kind a, kind b, and each of the pair with whether it is missing
    assert encoder.encode_states([*states, (10**400, "new")]).tolist() == [
        [1, 0, 1, 0, 1, 0, 3, 1],
        [3.5, 0, 1, 0, 0, 0, 2, 0],
        [2.25, 1, 0, 1, 1, 0, 4, 0],
        [2.25, 1, 0, 1, 1, 1, 3, 1],
        [1e30, 0, 0, 0, 1, 1, 3, 1],
    ]
    assert encoder.describe_split(0, 2) == ("size <= 2", "size > 2 or missing")
    assert encoder.describe_split(3, 0.5) == ("kind != 'b'", "kind == 'b'")
    assert encoder.describe_split(7, 0.5) == ("pair[1] is not missing", "pair[1] is missing")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (("30", "pro"), "age is a number in the log, got '30'"),
        ((30, 7), "plan is a category in the log, got 7"),
        ((30, "pro", 1), r"at most 2 fields in the log, got \(30, 'pro', 1\)"),
    ],
)
def test_a_state_unlike_the_logs_is_refused(state, message):
    with pytest.raises(ValueError, match=message):
        FeatureEncoder([(20, "pro"), (30, "pro")], ["age", "plan"]).encode_states([state])


def test_a_regression_narrows_the_interval():
    rng = np.random.default_rng(0)
    states, actions = rng.random((3000, 3)), rng.integers(2, size=3000)
    rewards = 0.8 * (states[:, 0] > 0.5) + 0.1 * actions + 0.1 * rng.random(3000)
    log = make_log(states, actions, rewards, np.full(3000, 0.5))
    automatic, weighted = (
        mcx.compare(log, {"treat": TREAT}, return_range=(0, 1), method=method).estimate_difference(
            "treat", "logging policy"
        )
        for method in ("auto", "weighted")
    )
    assert contains_value(automatic, 0.05) and automatic.reliable
    assert automatic.high - automatic.low < (weighted.high - weighted.low) / 3
    assert (
        estimate_rate(log, TREAT) == estimate_rate(log, TREAT) != estimate_rate(log, TREAT, seed=1)
    )
    assert "doubly_robust, by regression" in str(estimate_rate(log, TREAT))


@pytest.mark.parametrize("method", ["model", "doubly_robust"])
def test_an_exact_model_gives_the_mean_of_its_predictions(method):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(3, size=(200, 2)), rng.integers(2, size=200)
    log = make_log(states, actions, states[np.arange(200), actions] / 2, np.full(200, 0.5))
    result = estimate_rate(log, TREAT, model=linear_model.LinearRegression(), method=method)
    assert result.value == pytest.approx(states[:, 1].mean() / 2)


def test_a_model_never_predicts_a_cluster_that_it_saw():
    overlaps = []

    class RecordingModel:
        def fit(self, features, targets):
            self.users = set(features[:, 0])

        def predict(self, features):
            overlaps.append(self.users & set(features[:, 0]))
            return np.zeros(len(features))

    users, actions = np.repeat(np.arange(40), 10), np.arange(400) % 2
    log = make_log(
        np.c_[users, np.arange(400)], actions, actions, np.full(400, 0.5), clusters=users
    )
    assert estimate_rate(log, TREAT, model=RecordingModel()).value == pytest.approx(1)
    assert len(overlaps) == 10 and not any(overlaps)


def test_a_random_model_gives_one_result_for_one_seed():
    log, model = sample_log(400), ensemble.ExtraTreesRegressor(3)
    assert estimate_rate(log, TREAT, model=model) == estimate_rate(log, TREAT, model=model)
    assert not hasattr(model, "estimators_") and model.random_state is None


@pytest.mark.parametrize("behaviour", ["estimate", "logistic"])
def test_a_fitted_logger_removes_confounding(behaviour):
    log = sample_confounded_log(4000, 2)
    classifier = linear_model.LogisticRegression() if behaviour == "logistic" else behaviour
    result = estimate_rate(log, TREAT, behaviour=classifier)
    assert log.rewards[np.equal(log.actions, 1)].mean() > 0.65
    assert result.reliable and contains_value(result, 0.6) and result.high - result.low < 0.03
    assert "no hidden confounder" in " ".join(str(result).split())


def test_poor_overlap_is_reported():
    log = sample_confounded_log(4000, 20)
    result = estimate_rate(log, TREAT, behaviour=linear_model.LogisticRegression())
    assert "poor overlap" in result.doubts[0] and contains_value(result, 0.6)


@pytest.mark.parametrize("row_count", [6000, 16_000])
def test_a_confounder_with_many_categories_is_counted_or_named(row_count):
    rng = np.random.default_rng(0)
    stores, is_busy = rng.integers(600, size=row_count), rng.permutation(600) % 2
    actions = 1 * (rng.random(row_count) < 0.3 + 0.4 * is_busy[stores])
    rewards = rng.random(row_count) < 0.2 + 0.6 * is_busy[stores]
    log = make_log(stores[:, None], actions, rewards, None, state_names=["store"])
    result = estimate_rate(log, TREAT, behaviour="estimate")
    assert contains_value(result, rewards.mean())
    assert "across store" in result.doubts[0] if row_count == 6000 else not result.fitted_behaviour


def test_probabilities_that_are_wrong_within_a_segment():
    rng = np.random.default_rng(0)
    states = np.column_stack([rng.random(3000), rng.integers(2, size=3000)])
    actions = 1 * (rng.random(3000) < 0.2 + 0.6 * states[:, 1])
    rewards = rng.random(3000) < 0.2 + 0.6 * states[:, 1]
    result = estimate_rate(make_log(states, actions, rewards, np.full(3000, 0.5)), TREAT)
    assert "across state[1]" in result.doubts[0] and contains_value(result, 0.5)


@pytest.mark.parametrize("state_count", [1, 10**6])
def test_each_logger_gets_its_own_estimated_probabilities(state_count):
    rng, phases = np.random.default_rng(0), np.repeat([0, 1], 2000)
    actions = 1 * (rng.random(4000) < 0.1 + 0.4 * phases)
    states, rewards = rng.integers(state_count, size=(4000, 1)), 0.7 - 0.4 * phases + 0.1 * actions
    log = make_log(states, actions, rewards, None, loggers=phases)
    assert estimate_rate(log, TREAT, behaviour="estimate").value == pytest.approx(0.6, abs=0.03)
    arms = make_log(states, actions, 0.1 * actions, None, loggers=actions)
    assert estimate_rate(arms, TREAT, behaviour="estimate").value == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("convert", "expected"),
    [
        (lambda day: date(2025, 3, 1 + day), "if x <= 2025-03-10 1[12]:"),
        (lambda day: timedelta(day), "if x <= 9 days, 12:00"),
        (lambda day: 100_000 + day, r"if x <= 100009\.50:"),
        (lambda day: None if day == 27 else day, r"if x > 9\.5 or missing:"),
    ],
)
def test_a_split_prints_in_the_terms_of_its_field(convert, expected):
    rng = np.random.default_rng(0)
    days, actions = rng.integers(28, size=1000), rng.integers(2, size=1000)
    states = list(map(convert, days.tolist()))
    log = make_log(states, actions, actions == (days > 9), np.full(1000, 0.5), state_names=["x"])
    strategy = improve_rate(log, max_depth=1).strategy
    assert re.search(expected, str(strategy))
    assert (strategy.action(convert(3)), strategy.action((convert(20),))) == (0, 1)


def test_a_strategy_refuses_a_rolling_window_and_reordered_columns():
    log = sample_log(2100, state_names=["age", "plan", "noise"])
    strategy = improve_rate(log[:2000]).strategy
    with pytest.raises(ValueError, match="learnt the target"):
        estimate_rate(log[1500:], strategy)
    with pytest.raises(ValueError, match="needs the state columns"):
        estimate_rate(sample_log(100, 1, state_names=["noise", "plan", "age"]), strategy)


def test_an_action_that_no_row_logged_is_not_identified():
    result = estimate_rate(sample_log(1000), mcx.Deterministic(lambda state: 3 * (state[0] > 60)))
    assert np.isnan(result.value) and not result.reliable


def test_actions_absent_from_a_small_sample_are_supported():
    rng = np.random.default_rng(0)
    rewards = rng.random(600) < 0.3
    log = make_log(
        rng.random((600, 2)), rng.integers(400, size=600), rewards, np.full(600, 1 / 400)
    )
    result = estimate_rate(log, mcx.Uniform(400))
    assert result.reliable and result.value == pytest.approx(rewards.mean(), abs=0.01)


def sample_two_step_log(count, seed=0):
    """Action 1 costs 0.1 at first, and adds 0.5 later if the first field is positive."""
    rng = np.random.default_rng(seed)
    signs, (first, second) = rng.uniform(-1, 1, count), rng.integers(2, size=(2, count))
    states = np.column_stack([signs, 0 * first, 0 * first, signs, 1 + 0 * first, first]).reshape(
        -1, 3
    )
    rewards = np.column_stack(
        [0.1 * (1 - first), 0.5 * first * (signs > 0) + 0.2 * second + 0.1 * rng.random(count)]
    )
    actions = np.column_stack([first, second]).ravel()
    return mcx.Episodes.from_arrays(
        states, actions, rewards.ravel(), np.full(count, 2), np.full(2 * count, 0.5)
    )


@pytest.mark.parametrize("gamma", [1, 0.5])
def test_fitted_q_evaluation(gamma):
    result = estimate_rate(sample_two_step_log(2000), TREAT, gamma=gamma, method="model")
    assert result.value == pytest.approx(gamma * (0.25 + 0.2 + 0.05), abs=0.02)


def test_improvement_credits_a_later_reward():
    result = improve_rate(sample_two_step_log(3000))
    states = [(-0.5, 0, 0), (0.5, 0, 0), (-0.5, 1, 0), (0.5, 1, 1)]
    assert list(map(result.strategy.action, states)) == [0, 1, 1, 1]
    assert contains_value(result.gain, 0.5 * 0.1 + 0.5 * 0.5 + 0.2 - (0.05 + 0.125 + 0.1))


def test_improvement_on_episodes_too_long_to_weight():
    rng = np.random.default_rng(0)
    positions, actions = np.zeros((600, 12)), rng.integers(3, size=(600, 12))
    for step in range(1, 12):
        drift = 0.8 * positions[:, step - 1] + 0.5 * (actions[:, step - 1] - 1)
        positions[:, step] = drift + rng.normal(0, 0.3, 600)
    rewards = (np.abs(positions) < 0.5).ravel() / 12
    columns = actions.ravel(), rewards, np.full(600, 12), np.full(7200, 1 / 3)
    result = improve_rate(mcx.Episodes.from_arrays(positions.ravel(), *columns))
    assert (result.strategy.action(-0.8), result.strategy.action(0.8)) == (2, 0)
    assert not result.gain.reliable


def test_a_tree_prints_its_rules_and_acts_on_new_states():
    log = sample_log(6000, state_names=["age", "plan", "noise"])
    result = improve_rate(log, max_depth=2)
    rules = str(result.strategy).splitlines()
    assert rules[0] == "if plan != 'pro':" and rules[-2:] == ["if plan == 'pro':", "    take 2"]
    assert float(rules[1].removeprefix("    if age <= ")[:-1]) == pytest.approx(40, abs=1)
    assert rules[0] in str(result) and str(pickle.loads(pickle.dumps(result))) == str(result)
    assert measure_accuracy(result.strategy) > 0.98
    assert contains_value(result.gain, 0.4 * 2 / 3) and result.gain.episodes == 1200
    assert (result.reason, result.changed_states) == (None, 6000)
    assert result.strategy.action((None, "pro", 0.5)) == 2
    assert result.strategy.action((30, "a new plan", 0.5)) == 0
    assert result.strategy.to_frame().shape == (6000, 3)


def test_a_tree_on_one_category():
    plans, actions = np.repeat(PLANS, 300), np.arange(900) % 2
    log = make_log(plans, actions, actions == (plans == "plus"), np.full(900, 0.5))
    assert list(map(improve_rate(log, max_depth=1).strategy.action, PLANS)) == [0, 1, 0]


def test_the_default_generalises_with_one_result_for_one_seed():
    first, second = (improve_rate(sample_log(3000)) for _ in range(2))
    assert measure_accuracy(first.strategy) > 0.95
    assert first.gain == second.gain


def test_a_boundary_that_no_shallow_tree_has():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(3000, 8)), rng.integers(2, size=3000)
    log = make_log(states, actions, actions == (states.sum(axis=1) > 0), np.full(3000, 0.5))
    result = improve_rate(log)
    assert "regression" in str(result) and result.gain.value > 0.4


@pytest.mark.parametrize("state_count", [100, 20_000])
def test_irrelevant_states_do_not_hide_the_best_action(state_count):
    rng, rates = np.random.default_rng(0), np.array([0.1, 0.18, 0.13])
    states, actions = rng.integers(state_count, size=20_000), rng.integers(3, size=20_000)
    result = improve_rate(
        make_log(states, actions, rng.random(20_000) < rates[actions], np.full(20_000, 1 / 3))
    )
    assert result.strategy.compute_probabilities(range(state_count), range(3))[:, 1].mean() > 0.98


def test_a_randomised_logger_is_known_in_every_state():
    rng = np.random.default_rng(0)
    actions, probabilities = sample_actions(rng, np.tile([0.6, 0.3, 0.1], (1000, 1)))
    result = improve_rate(make_log(rng.random((1000, 2)), actions, 0 * actions, probabilities))
    assert "cross-validation" in result.reason and result.changed_states == 0
    assert result.strategy.compute_probabilities([(2.0, 2.0)], range(3))[0] == pytest.approx(
        [0.6, 0.3, 0.1]
    )


def test_a_good_logger_is_kept_and_never_guessed():
    rng = np.random.default_rng(0)
    states, best = np.arange(2000), rng.integers(5, size=2000)
    logger = 0.04 + 0.8 * np.eye(5)[best]
    actions, probabilities = sample_actions(rng, logger)
    log = make_log(states, actions, actions == best, probabilities)
    result = improve_rate(log)
    assert result.gain.low == result.gain.high == 0 and "defers to the logger" in str(result)
    assert result.strategy.probability(7, actions[7]) == pytest.approx(probabilities[7])
    assert result.strategy.to_frame().isna().sum(axis=1).unique().tolist() == [4]
    with pytest.raises(ValueError, match="defers to the logger in state 7"):
        result.strategy.compute_probabilities([7], range(5))
    known = improve_rate(log, behaviour=logger).strategy
    assert known.compute_probabilities(range(2000), range(5)) == pytest.approx(logger)


def test_masks_bind_a_tree():
    rng = np.random.default_rng(0)
    legal = np.array([[1, 1, 1], [1, 1, 0]], bool)[rng.integers(2, size=3000)]
    actions, probabilities = sample_actions(rng, legal / legal.sum(axis=1, keepdims=True))
    log = make_log(
        rng.random((3000, 2)),
        actions,
        rng.random(3000) < actions / 2,
        probabilities,
        action_masks=legal,
    )
    result = improve_rate(log)
    assert str(result.strategy) == "take the first legal action of [2, 1, 0]"
    assert contains_value(result.gain, (0.5 + 0.25) / 2)
    assert result.strategy.compute_probabilities(
        [(0, 0)], range(3), np.array([[1, 1, 0]], bool)
    ).tolist() == [[0, 1, 0]]


def test_no_departure_where_the_logger_had_no_choice():
    rng = np.random.default_rng(0)
    states = rng.random((4000, 2))
    is_forced = states[:, 0] > 0.7
    actions = rng.integers(2, size=4000) * ~is_forced
    log = make_log(
        states, actions, rng.random(4000) < 0.3 + 0.3 * actions, np.where(is_forced, 1, 0.5)
    )
    assert list(map(improve_rate(log).strategy.action, [(0.5, 0.5), (0.9, 0.5)])) == [1, 0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": "boosting"}, TypeError, "model must be .* regressor.* got 'boosting'"),
        ({"model": linear_model.Ridge}, TypeError, "model must be an instance"),
        ({"model": linear_model.LogisticRegression()}, TypeError, "model must be .* regressor"),
        ({"behaviour": linear_model.Ridge()}, TypeError, r"behaviour must be .* got Ridge\(\)"),
        ({"max_depth": -1}, ValueError, "max_depth"),
        ({"max_depth": 2.5}, TypeError, "max_depth"),
        ({"full_support": "yes"}, TypeError, "full_support"),
    ],
)
def test_invalid_arguments(options, error, message):
    with pytest.raises(error, match=message):
        improve_rate(sample_log(100), **options)


def test_few_states_never_import_scikit_learn():
    program = """
import sys, mcx
for count in 100, 1000, 20_000:
    log = mcx.play(mcx.envs.Blackjack(), mcx.Uniform(), episodes=count, seed=0)
    mcx.compare(log, {"stick": mcx.Deterministic(lambda state: 0)}, return_range=(-1, 1))
    mcx.improve_policy(log, return_range=(-1, 1), seed=0)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


FIELD = st.none() | st.sampled_from("ab") | st.integers(-2, 2) | st.floats(allow_nan=False)
STATE = st.lists(FIELD | st.tuples(FIELD), max_size=3).map(tuple) | FIELD
STEP = st.tuples(STATE, st.integers(0, 2), st.integers(-1, 1), st.floats(1e-200, 1))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.lists(STEP, min_size=1, max_size=3), min_size=1, max_size=6),
    st.sampled_from([1, 15]),
    st.booleans(),
    st.sampled_from([None, 1, 2]),
)
def test_any_log_gives_an_interval_in_range(episodes, repeats, fits_logger, cluster_count):
    log = mcx.Episodes(episodes * repeats)
    clusters = cluster_count and np.arange(len(log)) % cluster_count
    log = mcx.Episodes.from_arrays(
        log.states, log.actions, log.rewards, log.lengths, log.probabilities, clusters=clusters
    )
    classifier = ensemble.ExtraTreesClassifier(2) if fits_logger else None
    options = {"return_range": (-3, 3), "behaviour": classifier, "seed": 0}
    result = mcx.estimate(log, mcx.Uniform(3), model=ensemble.ExtraTreesRegressor(2), **options)
    assert -3 <= result.low <= result.high <= 3
    gain = mcx.improve_policy(log, max_depth=2, **options).gain
    assert -6 <= gain.low <= gain.high <= 6
