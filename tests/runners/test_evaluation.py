"""The intervals of `evaluate`, and the common random numbers of `evaluate_many`."""

import math
import pickle
import random

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcx
from mcx._core.evaluation import ReturnAccumulator
from mcx.runners.return_summary import ReturnSummary

ROLL, STOP = 0, 1
DICE_TARGET = 40


class RewardStream(gymnasium.Env):
    """Episodes of one step, whose reward is `draw(env, action)`."""

    observation_space, action_space = gymnasium.spaces.Discrete(1), gymnasium.spaces.Discrete(2)

    def __init__(self, draw):
        self.draw, self.memory = draw, 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.memory *= seed is None
        return 0, {}

    def step(self, action):
        return 0, self.draw(self, action), True, False, {}


def draw_autoregressive(env, action):
    env.memory = 0.99 * env.memory + env.np_random.normal()
    return env.memory


def make_lottery(*outcomes):
    """Return a one-step table. Each argument lists an action's (probability, reward) pairs."""
    actions = {a: [(p, 0, reward, True) for p, reward in row] for a, row in enumerate(outcomes)}
    return mcx.envs.TabularEnv({0: actions}, [1.0])


def make_dice_table():
    """A roll of 1 loses the total, any other is added to it, and stopping pays it."""
    table = {
        total: {
            ROLL: [(1 / 6, min(total + face, DICE_TARGET), 0, face == 1) for face in range(1, 7)],
            STOP: [(1.0, total, total, True)],
        }
        for total in range(DICE_TARGET + 1)
    }
    return mcx.envs.TabularEnv(table, [1.0] + [0.0] * DICE_TARGET)


def make_dice_simulator():
    pytest.importorskip("numba")

    def step(total, action, rng):
        if action == 1:
            return total, float(total), True
        face = 1 + int(6 * rng.random())
        return min(total + face, 40), 0.0, face == 1

    return mcx.envs.Simulator(lambda rng: 0, step, states=DICE_TARGET + 1, actions=2)


class PythonDice(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(DICE_TARGET + 1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, source):
        self.source, self.generator = source, random.Random(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.source == "replaced":
            self.generator = random.Random(seed)
        self.total = 0
        return 0, {}

    def step(self, action):
        if action == STOP:
            return self.total, self.total, True, False, {}
        generator = np.random if self.source == "global" else self.generator
        face = 1 + int(6 * generator.random())
        self.total = min(self.total + face, DICE_TARGET)
        return self.total, 0, face == 1, False, {}


def stop_at(threshold):
    return mcx.Deterministic(lambda total: int(total >= threshold))


def compute_coverage(estimates, true_value):
    return np.mean([estimate.low <= true_value <= estimate.high for estimate in estimates])


def get_width(estimate):
    return estimate.high - estimate.low


@pytest.mark.parametrize("probability", [0.0005, 0.002, 0.004])
def test_interval_covers_a_rare_outcome_of_a_table(probability):
    env = make_lottery([(1 - probability, 1), (probability, -5000)])
    estimates = [mcx.evaluate(env, mcx.Uniform(), episodes=1000, seed=k) for k in range(300)]
    assert compute_coverage(estimates, 1 - 5001 * probability) >= 0.93


def test_interval_covers_a_goal_that_is_seldom_reached():
    arguments = "FrozenLake8x8-v1", mcx.Uniform()
    estimates = [mcx.evaluate(*arguments, episodes=100, seed=k) for k in range(100)]
    assert compute_coverage(estimates, mcx.exact_value(*arguments)) >= 0.93


def test_equal_returns_need_a_return_range():
    env = RewardStream(lambda env, action: 1.0)
    unbounded = mcx.evaluate(env, mcx.Uniform(), episodes=1000)
    assert (unbounded.low, unbounded.high, unbounded.reliable) == (-math.inf, math.inf, False)
    assert "return_range" in repr(unbounded)
    bounded = mcx.evaluate(env, mcx.Uniform(), episodes=1000, return_range=(-4999, 1))
    assert (bounded.low, bounded.high) == pytest.approx((1 + 5 * math.log(0.05), 1), abs=1e-4)


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper], ids=["native", "step"])
def test_a_return_outside_return_range_is_named(wrap):
    env = wrap(make_lottery([(1, 0)], [(0.5, 0), (0.5, 7)]))
    strategies = {"safe": mcx.Uniform([0]), "risky": mcx.Uniform([1])}
    with pytest.raises(ValueError, match=r"return 7, .* return_range=\(0.0, 1.0\)"):
        mcx.evaluate(env, strategies["risky"], episodes=50, seed=0, return_range=(0, 1))
    with pytest.raises(ValueError, match=r"strategies\['risky'\] has the return 7"):
        mcx.evaluate_many(env, strategies, episodes=50, seed=0, return_range=(0, 1))


def test_a_loose_table_range_does_not_widen_the_interval():
    env = gymnasium.make("CliffWalking-v1")
    policy = mcx.solve(env, 0.99)
    exact = mcx.evaluate(env, policy, episodes=100)
    assert (exact.low, exact.value, exact.high) == pytest.approx((-13, -13, -13))
    noisy = mcx.EpsilonGreedy(policy, 0.1)
    returns = mcx.play(env, noisy, episodes=20_000, seed=0).returns()
    estimate = mcx.evaluate(env, noisy, episodes=1000, seed=0)
    assert get_width(estimate) == pytest.approx(2 * 1.96 * returns.std() / 1000**0.5, rel=0.2)


def test_a_table_too_costly_to_analyse_allows_for_one_extreme_reward(monkeypatch):
    monkeypatch.setattr("mcx.runners.backends.evaluators.MAX_SMALL_TABLE_OUTCOMES", 0)
    outcomes = [(1 - 1e-9, 0, 1, True), (1e-9, 0, -5000, False)]
    env = mcx.envs.TabularEnv({0: {0: outcomes}}, [1.0])
    estimate = mcx.evaluate(env, mcx.Uniform(), episodes=10, seed=0)
    assert estimate.low == pytest.approx(1 + 500 * math.log(0.05))


def test_blackjack_interval_is_close_to_students():
    estimate = mcx.evaluate(mcx.envs.Blackjack(), mcx.Uniform(), episodes=1000, seed=0)
    returns = mcx.play(mcx.envs.Blackjack(), mcx.Uniform(), episodes=1000, seed=0).returns()
    assert estimate.value == pytest.approx(returns.mean())
    assert 1 <= get_width(estimate) / (2 * stats.t.ppf(0.975, 999) * stats.sem(returns)) < 1.01


def test_interval_covers_with_dependent_episodes_through_step():
    env = RewardStream(draw_autoregressive)
    estimates = [mcx.evaluate(env, mcx.Uniform(), episodes=5000, seed=k) for k in range(40)]
    assert compute_coverage(estimates, 0) >= 0.85
    standard_error = 1 / (1 - 0.99) / math.sqrt(5000)  # of the mean of an AR(1) process
    assert np.median(list(map(get_width, estimates))) < 1.5 * 2 * 1.96 * standard_error


def test_interval_covers_with_simulator_memory():
    pytest.importorskip("numba")

    def step(state, action, rng, memory):
        memory[0] = 0.999 * memory[0] + rng.random() - 0.5
        return 0, memory[0], True

    env = mcx.envs.Simulator(lambda rng, memory: 0, step, states=1, actions=1, memory=np.zeros(1))
    estimates = [mcx.evaluate(env, mcx.Uniform(), episodes=100_000, seed=k) for k in range(100)]
    assert compute_coverage(estimates, 0) >= 0.9
    standard_error = math.sqrt(1 / 12) / (1 - 0.999) / math.sqrt(100_000)
    assert np.median(list(map(get_width, estimates))) < 1.5 * 2 * 1.96 * standard_error


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.lists(st.integers(1, 1500), min_size=1, max_size=3), min_size=1, max_size=3))
def test_summary_matches_numpy(stream_sizes):
    generator, accumulators, parts = np.random.default_rng(0), [], []
    for sizes in stream_sizes:
        accumulators.append(ReturnAccumulator(2, 1))
        for size in sizes:
            parts.append(generator.normal(1e6, 1, (2, size + 1)))
            accumulators[-1].add_returns(parts[-1], [0, 1])
    returns, summary = np.hstack(parts), ReturnSummary.from_accumulators(accumulators)
    assert summary.means == pytest.approx(returns.mean(axis=1), abs=1e-8)
    assert summary.compute_variance(0, 1) == pytest.approx(np.var(returns[0] - returns[1], ddof=1))
    assert summary.minima.tolist() == returns.min(axis=1).tolist()
    assert summary.maxima.tolist() == returns.max(axis=1).tolist()
    assert summary.truncated_counts.tolist() == [0, len(parts)]
    starts = summary.batch_sizes.cumsum() - summary.batch_sizes
    np.testing.assert_allclose(summary.batch_sums, np.add.reduceat(returns, starts, axis=1), 1e-12)


DICE_ENVS = {
    "table": make_dice_table,
    "simulator": make_dice_simulator,
    "wrapped table": lambda: gymnasium.Wrapper(make_dice_table()),
    "wrapped simulator": lambda: gymnasium.Wrapper(make_dice_simulator()),
    **{name: lambda name=name: PythonDice(name) for name in ("own", "global", "replaced")},
}


@pytest.mark.parametrize("create_env", DICE_ENVS.values(), ids=DICE_ENVS)
def test_paired_returns_have_a_fraction_of_the_variance(create_env):
    strategies = {"low": stop_at(15), "high": stop_at(16), "same": stop_at(15)}
    result = mcx.evaluate_many(create_env(), strategies, episodes=2000, seed=0, confidence=0.999)
    exact = {name: mcx.exact_value(make_dice_table(), each) for name, each in strategies.items()}
    assert all(result[name].low < exact[name] < result[name].high for name in strategies)
    assert result["same"] == result["low"]
    difference = result.estimate_difference("high", "low")
    assert difference.value == pytest.approx(result["high"].value - result["low"].value)
    assert difference.low < exact["high"] - exact["low"] < difference.high
    assert get_width(difference) ** 2 < (2 * get_width(result["low"]) ** 2) / 5


def test_paired_interval_covers_when_one_blackjack_cell_differs():
    env, baseline = mcx.envs.Blackjack(), mcx.Deterministic(lambda state: int(state[0] < 17))
    edited = mcx.Deterministic(lambda state: int(state[0] < 17 and state[:3] != (13, 5, False)))
    differences = [
        mcx.evaluate_many(env, {0: baseline, 1: edited}, episodes=500, seed=k).estimate_difference(
            1, 0
        )
        for k in range(200)
    ]
    true_difference = mcx.exact_value(env, edited) - mcx.exact_value(env, baseline)
    assert compute_coverage(differences, true_difference) >= 0.95


def test_outcomes_stay_coupled_when_the_actions_differ():
    first, second = [(0.2, 0), (0.3, 1), (0.5, 2)], [(0.19, 0), (0.3, 1), (0.51, 2)]
    strategies = {action: mcx.Uniform([action]) for action in range(2)}
    result = mcx.evaluate_many(make_lottery(first, second), strategies, episodes=100_000, seed=0)
    difference = result.estimate_difference(1, 0)  # 1 with probability 0.02, and otherwise 0
    assert get_width(difference) == pytest.approx(2 * 1.96 * (0.0196 / 100_000) ** 0.5, rel=0.05)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "Taxi-v4", "Blackjack-v1"])
def test_paired_table_matches_exact_values_and_truncation(env_id):
    policy, options = mcx.solve(env_id, 0.9), {"gamma": 0.9, "max_steps": 15}
    strategies = {"a": policy, "b": mcx.EpsilonGreedy(policy, 0.3), "c": mcx.Uniform()}
    result = mcx.evaluate_many(
        env_id, strategies, episodes=40_000, seed=0, confidence=0.9999, **options
    )
    for name, strategy in strategies.items():
        assert result[name].low <= mcx.exact_value(env_id, strategy, **options) <= result[name].high
        single = mcx.evaluate(env_id, strategy, episodes=40_000, seed=1, **options)
        assert result[name].truncated_share == pytest.approx(single.truncated_share, abs=0.02)


@pytest.mark.parametrize("decks", [None, 2])
def test_paired_results_do_not_depend_on_threads(decks):
    env = mcx.envs.Blackjack(decks=decks)
    strategies = {k: mcx.Deterministic(lambda state, k=k: int(state[0] < k)) for k in (16, 17)}
    one, two = (
        mcx.evaluate_many(env, strategies, episodes=300_000, seed=0, threads=k) for k in (1, 2)
    )
    assert dict(one) == dict(two)
    assert pickle.loads(pickle.dumps(one)).estimate_difference(16, 17) == two.estimate_difference(
        16, 17
    )
    assert one[16].value == pytest.approx(
        mcx.evaluate(env, strategies[16], episodes=300_000, seed=1).value, abs=0.01
    )


def test_each_strategy_keeps_its_own_state_between_episodes():
    def accumulate_actions(env, action):
        env.memory += action
        return env.memory

    strategies = {action: mcx.Uniform([action]) for action in (1, 0)}
    result = mcx.evaluate_many(RewardStream(accumulate_actions), strategies, episodes=99)
    assert (result[1].value, result[0].value) == (50, 0)


def test_stochastic_strategies_share_their_action_stream():
    env = RewardStream(lambda env, action: action + env.np_random.random())
    result = mcx.evaluate_many(env, {"a": mcx.Uniform(), "b": mcx.Uniform()}, episodes=200)
    assert result["a"] == result["b"]


def test_pairing_survives_a_generator_that_only_one_strategy_uses():
    def draw(env, action):
        return np.random.random() + (0 * random.random() if action else 0)

    strategies = {action: mcx.Uniform([action]) for action in range(2)}
    result = mcx.evaluate_many(RewardStream(draw), strategies, episodes=200, seed=0)
    assert result[0] == result[1]


def test_evaluate_many_does_not_reseed_the_global_generator():
    np.random.seed(1)
    expected = np.random.random()
    np.random.seed(1)
    mcx.evaluate_many(PythonDice("own"), {"a": stop_at(5), "b": stop_at(6)}, episodes=5)
    assert np.random.random() == expected


def test_invalid_strategies_and_names_are_named():
    env = make_dice_table()
    with pytest.raises(ValueError, match="strategies"):
        mcx.evaluate_many(env, {}, episodes=5)
    with pytest.raises(TypeError, match="strategies must map"):
        mcx.evaluate_many(env, [stop_at(5)], episodes=5)
    with pytest.raises(TypeError, match=r"strategies\['b'\]"):
        mcx.evaluate_many(env, {"a": stop_at(5), "b": "text"}, episodes=5)
    with pytest.raises(KeyError, match="'c'"):
        mcx.evaluate_many(env, {"a": stop_at(5)}, episodes=5).estimate_difference("a", "c")


def test_play_records_the_mask_of_each_step():
    class RandomlyMasked(RewardStream):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {"action_mask": [1, 0]} if self.np_random.random() < 0.5 else {}

    log = mcx.play(RandomlyMasked(lambda env, action: action), mcx.Uniform(), episodes=2000, seed=0)
    legal_counts = log.action_masks.table[log.action_masks.indices].sum(axis=1)
    assert set(legal_counts) == {1, 2} and (log.probabilities == 1 / legal_counts).all()
    assert log.returns().mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("scale", [1e-200, 1e-160, 1e160, 1e190])
@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper], ids=["native", "stepped"])
def test_interval_scales_with_rewards_whose_squares_are_not_representable(scale, wrap):
    table = {0: {0: [(0.5, 0, scale, True), (0.5, 0, -scale, True)]}}
    env = wrap(mcx.envs.TabularEnv(table, start=0))
    result = mcx.evaluate(env, mcx.Uniform(), episodes=2500, seed=0)
    assert (result.high - result.low) / scale == pytest.approx(2 * 1.96 / 50, rel=0.03)


def test_printed_interval_resolves_its_width_under_a_large_offset():
    estimate = mcx.Estimate(7e6 + 20.7, 7e6 + 20.55, 7e6 + 20.85, 0.95, 100, 0.0)
    assert str(estimate) == "7000020.7 (95% interval 7000020.55 to 7000020.85) from 100 episodes"
    table = {0: {0: [(0.5, 0, 1e9, True), (0.5, 0, 1e9 + 1, True)]}}
    env, strategies = mcx.envs.TabularEnv(table, start=0), {"uniform": mcx.Uniform()}
    comparison = mcx.evaluate_many(env, strategies, episodes=100, seed=0)
    printed = [float(cell) for cell in str(comparison).splitlines()[1].split()[1:4]]
    row = comparison["uniform"]
    assert printed == pytest.approx([row.value, row.low, row.high], abs=0.01)
