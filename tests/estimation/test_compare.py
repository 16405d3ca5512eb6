import math
import pickle

import numpy as np
import pytest
from bandit_logs import contains_value, make_bandit_log, sample_actions

import mcx

LOGGER = "logging policy"


def make_comparison(**options):
    actions = 1 * (np.arange(400) < 100)
    targets = {"uniform": [[0.5, 0.5]], "other": mcx.Deterministic({0: 2})}
    log = make_bandit_log(actions, actions, 0.5)
    return log, mcx.compare(log, targets, return_range=(0, 1), **options)


def test_comparison_is_a_read_only_mapping_of_estimates():
    log, table = make_comparison()
    assert list(table) == [LOGGER, "uniform", "other"]
    assert table[LOGGER].value == 0.25
    assert table["uniform"] == mcx.estimate(log, [[0.5, 0.5]], return_range=(0, 1))
    assert "other is not reliable" in str(table)
    restored = pickle.loads(pickle.dumps(table))
    assert str(restored) == str(table)
    assert restored.estimate_difference("uniform", LOGGER) == table.estimate_difference(
        "uniform", LOGGER
    )
    with pytest.raises(TypeError):
        table["uniform"] = None


def test_the_frame_keeps_doubts_notes_and_confidence():
    table = make_comparison(confidence=0.999, behaviour="estimate")[1]
    frame = table.to_frame()
    assert frame["reliable"].tolist() == [True, True, False]
    assert frame["confidence"].tolist() == [0.999] * 3
    assert frame.loc["other", "doubts"] == table["other"].doubts != ()
    assert frame.loc["uniform", "notes"] == table["uniform"].notes != ()
    assert "99.9%" in str(table) and "99.9%" in str(table.estimate_difference("uniform", LOGGER))


def test_special_cases_of_a_difference():
    table = make_comparison()[1]
    same = table.estimate_difference("uniform", "uniform")
    assert (same.value, same.low, same.high) == (0, 0, 0)
    unidentified = table.estimate_difference("other", LOGGER)
    assert math.isnan(unidentified.value) and "for other" in unidentified.doubts[0]
    with pytest.raises(KeyError, match=r"baseline_name .* got 'missing'"):
        table.estimate_difference("uniform", "missing")


@pytest.mark.parametrize("target_kind", ["table", "column"])
@pytest.mark.parametrize("baseline", [LOGGER, "old"])
def test_a_paired_interval_resolves_a_change_in_few_rows(target_kind, baseline):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(100, size=50_000), rng.integers(2, size=50_000)
    means = np.where(states < 3, 0.35 + 0.3 * actions, 0.2 + 0.6 * actions)
    old = np.full((100, 2), 0.5)
    new = np.where(np.arange(100)[:, None] < 3, [0, 1], old)
    columns = {"candidate": new[states, actions]}
    labels = states if target_kind == "table" else 0
    log = make_bandit_log(
        actions, rng.random(50_000) < means, 0.5, labels, target_probabilities=columns
    )
    targets = {"new": new if target_kind == "table" else "candidate", "old": old}
    table = mcx.compare(log, targets, return_range=(0, 1))
    difference = table.estimate_difference("new", baseline)
    assert table["new"].low < table[baseline].high
    assert 0 < difference.low < 0.03 * 0.15 < difference.high
    reverse = table.estimate_difference(baseline, "new")
    assert (-reverse.high, -reverse.value) == pytest.approx((difference.low, difference.value))


@pytest.mark.parametrize("interval", ["auto", "guaranteed"])
@pytest.mark.parametrize("rare_probability", [0.4, 0.005])
def test_coverage_of_a_difference(interval, rare_probability):
    logger = np.array([1 - rare_probability, rare_probability])
    change, mean_rewards = np.array([-0.1, 0.1]), np.array([0.02, 0.52])
    differences = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        actions, probabilities = sample_actions(rng, np.tile(logger, (500, 1)))
        log = make_bandit_log(actions, rng.random(500) < mean_rewards[actions], probabilities)
        table = mcx.compare(log, {"new": [logger + change]}, return_range=(0, 1), interval=interval)
        differences.append(table.estimate_difference("new", LOGGER))
    assert sum(contains_value(difference, 0.05) for difference in differences) >= 55

    # The exact variance of (ratio - 1) * reward, whose mean is the difference.
    variance = np.sum(change**2 / logger * mean_rewards) - 0.05**2
    normal_width = 2 * 1.96 * math.sqrt(variance / 500)
    max_width = max(difference.high - difference.low for difference in differences)
    assert max_width < (1.25 if interval == "auto" else 3.5) * normal_width


@pytest.mark.parametrize("method", ["weighted", "doubly_robust", "model"])
def test_a_named_method_gives_the_difference_of_its_values(method):
    log = mcx.play(mcx.envs.Blackjack(), mcx.Uniform(), episodes=3000, seed=0)
    targets = {str(k): mcx.Deterministic(lambda state, k=k: int(state[0] < k)) for k in (17, 20)}
    table = mcx.compare(log, targets, return_range=(-1, 1), method=method)
    difference = table.estimate_difference("17", "20")
    assert difference.value == table["17"].value - table["20"].value
    first, second = (mcx.exact_value(mcx.envs.Blackjack(), target) for target in targets.values())
    assert contains_value(difference, first - second)


def test_the_model_has_the_paired_interval_of_auto():
    rng = np.random.default_rng(0)
    states, actions = rng.integers(100, size=20_000), rng.integers(2, size=20_000)
    log = make_bandit_log(actions, rng.random(20_000) < 0.3 + 0.3 * actions, 0.5, states)
    targets = {"new": np.where(np.arange(100)[:, None] < 3, [0, 1], 0.5)}
    tables = (mcx.compare(log, targets, return_range=(0, 1), method=m) for m in ("auto", "model"))
    auto, model = (table.estimate_difference("new", LOGGER) for table in tables)
    assert (model.low, model.high) == (auto.low, auto.high)
    assert model.low < 0.03 * 0.15 < model.high < 0.01
