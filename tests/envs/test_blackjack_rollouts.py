"""The engine on the Blackjack games: published figures, and lockstep against the simulator."""

from dataclasses import replace

import numpy as np
import pytest
from casino_solver import CasinoSolution
from scipy import stats

import mcx
from mcx.envs import Blackjack, CasinoBlackjack

MIN_P_VALUE = 1e-4
STICK_ON_17 = mcx.Deterministic(lambda state: int(state[0] < 17))


def get_standard_error(estimate):
    return (estimate.high - estimate.low) / 2 / stats.norm.ppf(0.975)


def disable_lockstep(env):
    env.simulator = replace(env.simulator, rollout_type=None)
    return env


def choose_longest_round(state):
    """Split every pair, double soft hands, and otherwise hit below 19."""
    total, _, usable_ace, pair, can_double, *_ = state
    return 3 if pair else 2 if usable_ace and can_double else int(total < 19)


def assert_same_distribution(first, second):
    """Compare two arrays of non-negative integer labels by a chi-squared test."""
    size = max(first.max(), second.max()) + 1
    table = np.array([np.bincount(labels, minlength=size) for labels in (first, second)])
    assert stats.chi2_contingency(table[:, table.sum(axis=0) >= 20]).pvalue > MIN_P_VALUE


@pytest.mark.parametrize(
    ("rules", "edge"),
    [
        ({}, 0.427),
        ({"penetration": 0, "hit_soft_17": True, "late_surrender": True}, 0.529847),
        ({"penetration": 0, "hit_soft_17": True, "blackjack_payout": 1.2}, 1.977838),
    ],
)
def test_published_house_edges(rules, edge):
    env = CasinoBlackjack(**rules)
    estimate = mcx.evaluate(env, env.get_basic_strategy(), episodes=20_000_000, seed=0)
    assert -estimate.value == pytest.approx(edge / 100, abs=3 * get_standard_error(estimate))
    if not rules:
        assert get_standard_error(estimate) * 20_000_000**0.5 == pytest.approx(1.154, abs=0.002)


def test_optimal_play_without_peek_has_the_exact_value():
    rules = {"peek": False, "late_surrender": True, "double_after_split": False, "max_hands": 3}
    solution = CasinoSolution(**rules)
    strategy = mcx.Deterministic(solution.choose_action)
    estimate = mcx.evaluate(CasinoBlackjack(None, **rules), strategy, episodes=20_000_000, seed=0)
    assert estimate.value == pytest.approx(solution.value, abs=3 * get_standard_error(estimate))


@pytest.mark.parametrize(
    "rules", [{"decks": 1, "penetration": 1}, {"decks": 2, "peek": False, "max_hands": 6}]
)
def test_casino_lockstep_matches_the_simulator(rules):
    strategy = mcx.Deterministic(choose_longest_round)
    lockstep, sequential = (
        mcx.evaluate(env, strategy, episodes=3_000_000, seed=0)
        for env in (CasinoBlackjack(**rules), disable_lockstep(CasinoBlackjack(**rules)))
    )
    error = get_standard_error(sequential)
    assert lockstep.value == pytest.approx(sequential.value, abs=5 * error)
    assert get_standard_error(lockstep) == pytest.approx(error, rel=0.005)


@pytest.mark.parametrize("shoe", [{"decks": 1}, {"decks": 1, "penetration": 0}, {"decks": 16}])
def test_blackjack_lockstep_matches_the_simulator(shoe):
    def sample_step_labels(env, seed):
        played = mcx.play(env, behaviour, episodes=200_000, seed=seed)
        is_last = np.zeros(played.steps, int)
        is_last[np.cumsum(played.lengths) - 1] = 1
        states = np.array(played.states) @ [40, 1, 10, 10]
        return ((states * 2 + played.actions) * 2 + is_last) * 3 + played.rewards.astype(int) + 1

    def behaviour(state, action):
        hit_probability = (21 - state[0]) / 9
        return hit_probability if action else 1 - hit_probability

    assert_same_distribution(
        sample_step_labels(Blackjack(**shoe), 0),
        sample_step_labels(disable_lockstep(Blackjack(**shoe)), 1),
    )


@pytest.mark.parametrize(
    "rules",
    [{"decks": 1, "penetration": 1}, {"decks": None, "peek": False, "late_surrender": True}],
)
def test_casino_steps_in_lockstep_match_the_simulator(rules):
    """A run switches to lockstep within its first four million rounds."""

    def sample_steps(env, episodes):
        """Return a hash of (state, action, reward, terminated) for the last 400,000 steps."""
        played = mcx.play(env, mcx.Uniform(), episodes=episodes, seed=episodes)[-400_000:]
        is_last = np.zeros(played.steps, bool)
        is_last[np.cumsum(played.lengths) - 1] = True
        rewards = (played.rewards + 32).tolist()  # because hash(-1) == hash(-2)
        steps = zip(played.states, played.actions, rewards, is_last.tolist(), strict=True)
        return list(map(hash, steps))[-400_000:]

    steps = [
        sample_steps(CasinoBlackjack(max_hands=3, **rules), 4_400_000),
        sample_steps(disable_lockstep(CasinoBlackjack(max_hands=3, **rules)), 400_000),
    ]
    assert_same_distribution(*np.unique(steps, return_inverse=True)[1])


def test_short_runs_are_not_biased_toward_short_games():
    """Each run is about one deal of the lanes, and most lanes end their shoe at different rows."""
    env = Blackjack(decks=1, penetration=0.1)
    short = [mcx.play(env, STICK_ON_17, episodes=50, seed=seed).lengths for seed in range(1000)]
    long = mcx.play(disable_lockstep(env), STICK_ON_17, episodes=500_000, seed=0).lengths
    assert_same_distribution(np.concatenate(short), long)


def test_a_random_or_truncated_strategy_is_not_built_into_the_automaton():
    env = CasinoBlackjack(max_hands=2)
    reference = disable_lockstep(CasinoBlackjack(max_hands=2))
    for strategy, limit in [(mcx.Uniform(), None), (env.get_basic_strategy(), 1)]:
        first, second = (
            mcx.evaluate(game, strategy, episodes=300_000, seed=0, max_steps=limit)
            for game in (env, reference)
        )
        assert first.value == pytest.approx(second.value, abs=6 * get_standard_error(second))
        assert first.truncated_share == pytest.approx(second.truncated_share, abs=0.01)


def test_results_do_not_depend_on_the_thread_count():
    def run(threads):
        casino, arguments = CasinoBlackjack(), {"episodes": 500_000, "seed": 0, "threads": threads}
        policy = mcx.train(Blackjack(decks=6), mcx.MonteCarlo(), **arguments).policy
        estimate = mcx.evaluate(casino, casino.get_basic_strategy(), **arguments)
        return estimate, [policy.actions(state) for state in policy.states()]

    assert run(1) == run(3)


def test_the_default_learner_values_a_split_correctly():
    """The planned value of a split is right only if the states are Markov for the rewards."""

    env, solution = CasinoBlackjack(None, max_hands=2), CasinoSolution(max_hands=2)
    # One action per state, so that no maximum over noisy estimates biases the values.
    behaviour = mcx.Deterministic(lambda state: 3 if state[3] else solution.choose_action(state))
    policy = mcx.train(env, behaviour=behaviour, episodes=3_000_000, seed=0).policy
    for upcard in range(1, 11):
        state = (20, upcard, False, 10, True, False, 0, 0, 0)
        expected = solution.get_action_values(state)[3]
        assert policy.value(state, 3) == pytest.approx(expected, abs=0.03)
