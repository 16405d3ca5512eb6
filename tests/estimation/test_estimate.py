import math
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from bandit_logs import contains_value, make_bandit_log
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx._core.estimation import PerDecisionWeights
from mcx.envs import Blackjack, FixedLength, InfiniteVariance
from mcx.estimation.options import METHODS


def make_constant(probability):
    return lambda state, action: probability


def make_bandit_episodes(counts, probability):
    """Return `counts[action]` one-step episodes per action, with the action as the reward."""
    return [[(0, action, action, probability)] for action, n in counts.items() for _ in range(n)]


@pytest.mark.parametrize(
    ("method", "value"),
    [
        ("ordinary", 15 / 2),
        ("weighted", 15 / 4),
        ("discounting_aware_ordinary", 13 / 2),
        ("discounting_aware_weighted", 13 / 3),
        ("per_decision", 6),
    ],
)
def test_the_five_samplings_by_hand(method, value):
    episodes = [[("x", 0, 1, 0.25), ("y", 0, 2, 0.5), ("z", 0, 8, 0.25)], [("x", 0, 3, 0.5)]]
    probabilities = {"x": 0.5, "y": 0.25, "z": 0.75}
    result = mcx.estimate(
        episodes, lambda s, a: probabilities[s], return_range=(0, 10), gamma=0.5, method=method
    )
    assert (result.value, result.method) == (pytest.approx(value), method)


@pytest.mark.parametrize(
    ("method", "value"), [("ordinary", 1.5), ("weighted", 1), ("weighted_per_decision", 17 / 15)]
)
def test_an_ended_episode_keeps_its_last_weight(method, value):
    episodes = [[("x", 0, 1, 0.25)], [("y", 0, 0, 1.0), ("z", 0, 1, 0.25)]]
    result = mcx.estimate(episodes, make_constant(0.5), return_range=(0, 1), method=method)
    assert result.value == pytest.approx(value)
    assert result.effective_episodes == pytest.approx(9 / 5)


def test_doubly_robust_with_a_zero_model_is_weighted_per_decision():
    # With one episode, the cross-fitted model has no data.
    episodes = [[("x", 0, 3, 0.25), ("y", 0, 2, 0.8), ("x", 0, 1, 0.25)]]
    robust, per_decision = (
        mcx.estimate(
            episodes, make_constant(0.5), return_range=(0, 9), gamma=0.5, method=method
        ).value
        for method in ("doubly_robust", "weighted_per_decision")
    )
    assert robust == per_decision == 4.25


def compute_reference_value(episodes, gamma):
    """Each episode is a list of (ratio, reward)."""
    value = 0.0
    for t in range(max(map(len, episodes))):
        weights = [math.prod(ratio for ratio, _ in steps[: t + 1]) for steps in episodes]
        rewards = [steps[t][1] if t < len(steps) else 0 for steps in episodes]
        value += gamma**t * np.average(rewards, weights=weights) if sum(weights) else 0
    return value


def run_per_decision_kernel(episodes, gamma):
    ratios, rewards = np.concatenate(episodes).T.astype(float)
    with np.errstate(divide="ignore"):
        weights = PerDecisionWeights(list(map(len, episodes)), np.log(ratios))
    return weights.estimate_mean_return(rewards.copy(), gamma)


STEP = st.tuples(st.sampled_from([0, 0.1, 1, 2, 50]), st.integers(-3, 3))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(STEP, min_size=1, max_size=5), min_size=1, max_size=5), st.floats(0, 1))
def test_weighted_per_decision_against_its_definition(episodes, gamma):
    value, _ = run_per_decision_kernel(episodes, gamma)
    assert value == pytest.approx(compute_reference_value(episodes, gamma), abs=1e-9)


def test_the_jackknife_renormalises_the_weights():
    rng = np.random.default_rng(0)
    episodes = [rng.uniform(0.5, 1.5, (rng.integers(1, 4), 2)) for _ in range(100)]
    value, influence = run_per_decision_kernel(episodes, 0.9)
    jackknife_values = [
        compute_reference_value(episodes[:i] + episodes[i + 1 :], 0.9) for i in range(100)
    ]
    assert influence == pytest.approx(value - np.array(jackknife_values), abs=5e-4)


@pytest.mark.parametrize("method", METHODS)
def test_blackjack_episodes_of_unequal_length(method):
    log = mcx.play(Blackjack(start=(13, 2, True)), mcx.Uniform(), episodes=40_000, seed=1)
    target = mcx.Deterministic(lambda state: int(state[0] < 20))
    result = mcx.estimate(log, target, return_range=(-1, 1), method=method)
    assert contains_value(result, -0.277204)
    assert result.reliable
    assert result.high - result.low < 0.15


@pytest.mark.parametrize("method", METHODS)
def test_long_episodes_with_the_target_as_logger(method):
    episodes = [[(t, t % 2, t % 2, 0.5) for t in range(2000)]] * 3
    result = mcx.estimate(episodes, make_constant(0.5), return_range=(0, 2000), method=method)
    assert result.value == pytest.approx(1000)


@pytest.mark.parametrize("method", ["auto", "weighted", "weighted_per_decision", "doubly_robust"])
@pytest.mark.parametrize("interval", ["auto", "guaranteed"])
@pytest.mark.parametrize("probability", [1.0, 0.25])
def test_weights_beyond_the_range_of_a_float(method, interval, probability):
    episodes = [[(t, 0, 1, 0.5) for t in range(length)] for length in (2000, 2000)]
    result = mcx.estimate(
        episodes,
        make_constant(probability),
        return_range=(0, 3000),
        method=method,
        interval=interval,
    )
    assert result.value == pytest.approx(2000)
    assert result.effective_episodes == pytest.approx(2)
    assert contains_value(result, 2000)
    assert not result.reliable


@pytest.mark.parametrize("interval", ["auto", "guaranteed"])
@pytest.mark.parametrize("method", METHODS)
def test_an_action_that_the_logger_never_could_take(method, interval):
    target = {2: 0.1, 3: 0.6, 0: 0.3}
    result = mcx.estimate(
        make_bandit_episodes({2: 5000, 3: 5000}, 0.5),
        lambda state, action: target[action],
        return_range=(0, 3),
        method=method,
        interval=interval,
    )
    assert contains_value(result, 2.0)  # if the missing action has the lowest reward
    assert contains_value(result, 2.9)  # if it has the highest
    assert result.low > 1.8
    assert not result.reliable
    assert "never logged" in " ".join(str(result).split())
    assert math.isnan(result.value) == (method == "auto")


@pytest.mark.parametrize("method", METHODS)
def test_a_target_with_disjoint_support_gets_only_bounds(method):
    target = mcx.Deterministic({0: 9})
    result = mcx.estimate(
        make_bandit_episodes({0: 50, 1: 50}, 0.5), target, return_range=(0, 3), method=method
    )
    assert math.isnan(result.value)
    assert (result.low, result.high, result.reliable) == (0, 3, False)
    assert "not identified" in str(result)


def test_an_unsupported_action_later_in_the_episode():
    episodes = [[("x", 0, 0, 0.5), ("y", 0, 1, 1.0)], [("x", 1, 1, 0.5)]] * 5000
    probabilities = {("x", 0): 0.2, ("x", 1): 0.8, ("y", 0): 0.9}
    result = mcx.estimate(episodes, lambda *pair: probabilities[pair], return_range=(0, 1))
    error = 0.2 * 0.8 * math.sqrt(2 / 5000)  # of the share that reaches y
    assert result.low == pytest.approx(1 - (0.2 + 1.96 * error) * 0.1, abs=1e-3)
    assert not result.reliable


def test_probabilities_in_percent_are_refused():
    with pytest.raises(ValueError, match="probabilit"):
        mcx.estimate(
            make_bandit_episodes({0: 5, 1: 5}, 50), make_constant(0.5), return_range=(0, 1)
        )


def test_wrong_probabilities_are_detected():
    result = mcx.estimate(
        make_bandit_episodes({0: 500, 1: 500}, 0.25), make_constant(0.5), return_range=(0, 1)
    )
    assert not result.reliable
    assert "mean importance weight is 2" in str(result)


def test_degenerate_weights_select_the_model():
    log = mcx.play(FixedLength(), mcx.Uniform(), episodes=1000, seed=0)
    result = mcx.estimate(log, np.tile([0.9, 0.1], (20, 1)), return_range=(0, 20))
    assert (result.value, result.method) == (pytest.approx(18), "model")
    assert not result.reliable
    assert "most of the weight" in str(result)


@pytest.mark.parametrize("interval", ["auto", "guaranteed"])
def test_a_reward_too_rare_to_have_been_logged(interval):
    result = mcx.estimate(
        make_bandit_episodes({0: 1000}, 1.0),
        make_constant(1),
        return_range=(0, 1),
        interval=interval,
    )
    assert result.value == result.low == 0
    assert 0.0029 < result.high < 0.01


@pytest.mark.parametrize(
    "options", [{}, {"interval": "guaranteed"}, {"method": "ordinary"}, {"method": "per_decision"}]
)
def test_coverage_with_infinite_variance(options):
    logs = (mcx.play(InfiniteVariance(), mcx.Uniform(), episodes=500, seed=s) for s in range(40))
    left = mcx.Deterministic({0: 0})
    results = [mcx.estimate(log, left, return_range=(0, 1), **options) for log in logs]
    assert sum(contains_value(result, 1) for result in results) >= 37


@pytest.mark.parametrize("flagged", [True, False])
def test_logs_truncated_by_a_time_limit(flagged):
    env, optimal = gym.make("FrozenLake-v1", max_episode_steps=30), mcx.solve("FrozenLake-v1", 0.99)
    log = mcx.play(env, mcx.EpsilonGreedy(optimal, 0.3), episodes=20_000, seed=0)
    if not flagged:
        log = mcx.read_episodes(log.to_frame(), truncated=False, final_state=False)
    target = mcx.EpsilonGreedy(optimal, 0.05)
    result = mcx.estimate(log, target, return_range=(0, 1))
    true_value = mcx.exact_value(env, target)
    assert contains_value(result, true_value)
    assert (result.value, result.method) == (pytest.approx(true_value, abs=0.015), "model")
    assert ("truncated" in str(result)) == flagged


def test_hidden_state_rejects_the_model():
    actions = np.random.default_rng(0).integers(2, size=(3000, 2))
    episodes = [[(0, a, 0, 0.5), (1, b, a, 0.5)] for a, b in actions.tolist()]
    target = np.tile([0.2, 0.8], (2, 1))
    result = mcx.estimate(episodes, target, return_range=(0, 1))
    assert (result.value, result.method) == (pytest.approx(0.8, abs=0.02), "doubly_robust")
    model = mcx.estimate(episodes, target, return_range=(0, 1), method="model")
    assert model.value == pytest.approx(0.5, abs=0.03)
    assert not model.reliable


def test_the_model_gives_an_unseen_pair_its_states_pooled_transitions():
    episodes = [[("x", 0, 1, 0.3), ("y", 0, 4, 1.0)], [("x", 1, 1, 0.3)], [("x", 1, 3, 0.3)]]
    probabilities = {("x", 0): 0.5, ("x", 1): 0.2, ("y", 0): 1.0}
    result = mcx.estimate(
        episodes, lambda *p: probabilities[p], return_range=(0, 9), method="model"
    )
    assert result.value == pytest.approx(0.5 * 5 + 0.2 * 2 + 0.3 * 3)


def test_a_non_terminating_target_has_no_value():
    episodes = [[(0, 0, -1, 0.5)] * (n % 4) + [(0, 1, -1, 0.5)] for n in range(8)]
    result = mcx.estimate(episodes, mcx.Deterministic({0: 0}), return_range=(-50, 0))
    assert math.isnan(result.value)
    assert (result.low, result.high) == (-50, 0)


def test_sources_of_behaviour_probabilities():
    def run_estimate(episodes, **options):
        return mcx.estimate(
            episodes, make_constant(0.5), return_range=(0, 1), method="weighted", **options
        )

    logged = make_bandit_episodes({0: 300, 1: 100}, 0.5)
    unlogged = [[step[:3] for step in steps] for steps in logged]
    skewed = np.array([[0.75, 0.25]])
    assert run_estimate(unlogged, behaviour=skewed).value == pytest.approx(0.5)
    assert run_estimate(logged, behaviour=skewed).value == pytest.approx(0.25)
    for episodes in unlogged, logged:
        result = run_estimate(episodes, behaviour="estimate")
        assert result.value == pytest.approx(0.5)
        assert "estimated from action counts" in str(result)
    with pytest.raises(ValueError, match="no probabilities"):
        run_estimate(unlogged)
    with pytest.raises(ValueError, match="behaviour"):
        run_estimate(unlogged, behaviour=np.array([[1.0, 0.0]]))


def test_functions_are_called_once_for_each_pair():
    calls = Counter()

    def make_strategy(role):
        return lambda *pair: calls.update([(role, pair)]) or 0.5

    episodes = [[(0, n % 2, 1), (1, n % 3 % 2, 0)] for n in range(50)]
    targets = {name: make_strategy(name) for name in "ab"}
    mcx.compare(episodes, targets, return_range=(0, 1), behaviour=make_strategy("logger"))
    assert (len(calls), set(calls.values())) == (12, {1})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"return_range": (0, 0.5)}, "episode 2 has the return 1"),
        ({"return_range": (1, 0)}, "return_range"),
        ({"return_range": (0, math.inf)}, "return_range"),
        ({"return_range": None}, "return_range"),
        ({"method": "best"}, "method"),
        ({"interval": "narrow"}, "interval"),
        ({"confidence": 95}, "confidence"),
        ({"confidence": 1}, "confidence"),
        ({"gamma": 2}, "gamma"),
        ({"behaviour": "guess"}, "behaviour"),
        ({"target": make_constant(0.9)}, "state 0 sum to 1.8"),
        ({"target": mcx.Policy.from_table(["0"], range(2), [[0, 1]])}, "none of the states"),
        ({"episodes": []}, "no episodes"),
    ],
)
def test_invalid_arguments(options, message):
    defaults = {
        "episodes": make_bandit_episodes({0: 2, 1: 2}, 0.5),
        "target": make_constant(0.5),
        "return_range": (0, 1),
    }
    with pytest.raises((TypeError, ValueError), match=message):
        mcx.estimate(**defaults | options)


LOGGED = st.tuples(st.integers(0, 2), st.integers(0, 1), st.integers(-1, 1), st.floats(1e-200, 1))
EPISODE = st.builds(mcx.Episode, st.lists(LOGGED, min_size=1, max_size=5), st.booleans())


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(EPISODE, min_size=1, max_size=6),
    st.sampled_from([0, 0.3, 1]),
    st.sampled_from([0, 0.5, 1]),
    st.sampled_from(METHODS),
    st.sampled_from(["auto", "guaranteed"]),
    st.sampled_from([None, "estimate"]),
)
def test_any_log_gives_an_interval_in_range(
    episodes, probability, gamma, method, interval, behaviour
):
    target = np.tile([probability, 1 - probability], (3, 1))
    options = {"gamma": gamma, "method": method, "interval": interval, "behaviour": behaviour}
    result = mcx.estimate(episodes, target, return_range=(-5, 5), **options)
    assert -5 <= result.low <= result.high <= 5
    assert math.isnan(result.value) or contains_value(result, np.clip(result.value, -5, 5))
    assert not result.reliable
    options["interval"] = "guaranteed"
    guaranteed = mcx.estimate(episodes, target, return_range=(-5, 5), **options)
    assert result.high - result.low <= guaranteed.high - guaranteed.low


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_results_scale_with_the_rewards(scale):
    frame = mcx.play(Blackjack(), mcx.Uniform(), episodes=3000, seed=0).to_frame()

    def estimate_bounds(unit):
        log = mcx.read_episodes(frame.assign(reward=frame["reward"] * unit))
        result = mcx.estimate(log, lambda s, a: 0.8 - 0.6 * a, return_range=(-unit, unit))
        return np.array([result.low, result.value, result.high]) / unit

    assert estimate_bounds(scale) == pytest.approx(estimate_bounds(1), abs=1e-4)


def sample_sparse_log(states, probability, seed):
    """Few episodes for each state. Always taking action 1 is worth 0.9."""
    rng = np.random.default_rng(seed)
    actions = 1 * (rng.random(5000) < probability)
    rewards = rng.random(5000) < np.where(actions, 0.9, 0.1)
    columns = rng.integers(states, size=5000), actions, rewards, np.ones(5000, int)
    return mcx.Episodes.from_arrays(*columns, np.where(actions, probability, 1 - probability))


@pytest.mark.parametrize(
    ("states", "probability", "behaviour"), [(1000, 0.5, "estimate"), (300, 0.1, None)]
)
def test_sparse_counts_keep_accuracy_and_coverage(states, probability, behaviour):
    target = mcx.Deterministic(lambda state: 1)
    results = [
        mcx.estimate(
            sample_sparse_log(states, probability, s),
            target,
            return_range=(0, 1),
            behaviour=behaviour,
        )
        for s in range(60)
    ]
    assert np.mean([r.low <= 0.9 <= r.high for r in results]) >= 0.93
    assert np.mean([(r.value - 0.9) ** 2 for r in results]) < 0.018**2


@pytest.mark.parametrize("share", [0.03, 0.3])
def test_forced_steps_for_some_users_are_unsupported(share):
    """Those users always get action 0. Action 1 has reward 0 for them, and 1 for the others."""
    covered_count = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        fixed = rng.random(5000) < share
        actions = np.where(fixed, 0, rng.integers(2, size=5000))
        log = make_bandit_log(actions, actions, np.where(fixed, 1, 0.5))
        result = mcx.estimate(log, [[0, 1]], return_range=(0, 1))
        assert not result.reliable
        covered_count += contains_value(result, 1 - share)
    assert covered_count >= 54


def test_forced_steps_that_match_the_target_are_supported():
    log = [[("gate", "open", 0, 1), ("hall", a, a, 0.5)] for a in (0, 1) * 200]
    target = mcx.Deterministic({"gate": "open", "hall": 1})
    result = mcx.estimate(log, target, return_range=(0, 1))
    assert result.reliable and result.value == pytest.approx(1)


@pytest.mark.parametrize(
    ("logged", "target_probability", "means"),
    [(0.005, 0.1, (0.02, 0.3)), (0.002, 0.03, (0.01, 0.6))],
)
def test_coverage_when_the_value_depends_on_a_rarely_logged_action(
    logged, target_probability, means
):
    covered_count = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        actions = (rng.random(1000) < logged).astype(int)
        rewards = rng.random(1000) < np.take(means, actions)
        log = make_bandit_log(actions, rewards, np.where(actions, logged, 1 - logged))
        result = mcx.estimate(
            log, [[1 - target_probability, target_probability]], return_range=(0, 1)
        )
        covered_count += contains_value(
            result, np.dot(means, [1 - target_probability, target_probability])
        )
    assert covered_count >= 180


def test_unsupported_target_doubt_names_the_state_and_its_logged_actions():
    log = [[(state, action, 1, 0.5)] for state in ("new", "warm") for action in ("email", "coupon")]
    target = mcx.Deterministic({"new": "email", "warm": "Coupon"})
    doubt = mcx.estimate(log * 50, target, return_range=(0, 1)).doubts[0]
    assert "in state 'warm' the logger took only ['email', 'coupon']" in doubt


def test_dataframe_as_episodes_error_names_read_episodes():
    frame = mcx.Episodes([[("s", "a", 1, 1.0)]]).to_frame()
    with pytest.raises(TypeError, match=r"episodes cannot be a DataFrame.*read_episodes"):
        mcx.estimate(frame, mcx.Uniform(["a"]), return_range=(0, 1))
