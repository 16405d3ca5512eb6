import copy
import pickle
from collections import Counter, defaultdict

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcx
from mcx._core.blackjack import compute_reward, describe_hand, get_card
from mcx.envs import Blackjack
from mcx.mdp.sparse_mdp import TERMINATED

STICK, HIT = 0, 1
MIN_P_VALUE = 1e-4
STICK_ON_20 = mcx.Deterministic(lambda state: int(state[0] < 20))
CARD_PROBABILITIES = np.array([1] * 9 + [4]) / 13
VARIANTS = [
    {},
    {"start": (13, 2, True)},
    {"decks": 1},
    {"decks": 6, "count": True},
    {"decks": 2, "count": "deal", "penetration": 0.5},
]


def make_hand(*ranks):
    return sum(map(get_card, ranks))


def get_total(values):
    return sum(values) + 10 * (1 in values and sum(values) <= 11)


def compute_true_count(observed, decks):
    running = sum((2 <= value <= 6) - (value in (1, 10)) for value in observed)
    return max(-5, min(5, int(running * 52 / (52 * decks - len(observed)))))


def sample_steps(env, count, seed=0):
    """Yield (state, action, next state or None, reward) under uniformly random actions."""
    state, _ = env.reset(seed=seed)
    for action in np.random.default_rng(seed).integers(2, size=count).tolist():
        next_state, reward, terminated, _, _ = env.step(action)
        yield state, action, None if terminated else next_state, reward
        state = env.reset()[0] if terminated else next_state


def tabulate_mdp(model):
    labels = [model.observations[k] for k in model.observation_of]
    table = defaultdict(dict)
    for pair, (first, last) in enumerate(zip(model.offsets, model.offsets[1:], strict=False)):
        for k in range(first, last):
            next_state = None if model.next_state[k] == TERMINATED else labels[model.next_state[k]]
            table[labels[pair // 2], pair % 2][next_state, model.reward[k]] = model.probability[k]
    return table, dict(zip(labels, model.start, strict=True))


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ((1, 1), (12, True, False)),
        ((1, 10, 1), (12, False, False)),
        ((1, 13), (21, True, True)),
        ((1, 5, 5), (21, True, False)),
        ((11, 12), (20, False, False)),
        ((1,) * 21, (21, False, False)),
    ],
)
def test_hand_values(ranks, expected):
    assert describe_hand(make_hand(*ranks)) == expected


@pytest.mark.parametrize(
    ("player", "dealer", "reward"),
    [
        ((1, 10), (7, 7, 7), 1),
        ((1, 10), (10, 1), 0),
        ((7, 7, 7), (10, 1), 0),
        ((10, 10), (10, 1), -1),
        ((10, 2), (10, 6, 10), 1),
        ((10, 7), (1, 6), 0),
    ],
)
def test_payoffs(player, dealer, reward):
    assert compute_reward(make_hand(*player), make_hand(*dealer)) == reward


def test_mdp_has_210_states_of_builtin_types_that_are_all_initial():
    model = Blackjack().model
    assert len(set(model.observations)) == 210
    assert {tuple(map(type, state)) for state in model.observations} == {(int, int, bool, bool)}
    assert np.count_nonzero(model.exploring_start) == 210
    assert np.diff(model.offsets).max() <= 10
    assert Blackjack().model is model


def test_exact_values():
    env = Blackjack()
    optimal = mcx.solve(env)
    assert mcx.exact_value(env, optimal) == pytest.approx(-0.043113, abs=5e-7)
    assert mcx.exact_value(env, mcx.Uniform()) == pytest.approx(-0.389687, abs=5e-7)
    assert mcx.exact_value(env, STICK_ON_20) == pytest.approx(-0.350111, abs=5e-7)
    soft_13 = Blackjack(start=(13, 2, True))
    assert mcx.exact_value(soft_13, STICK_ON_20) == pytest.approx(-0.277204, abs=5e-7)
    for state, difference in [((12, 4, False, False), 0.00247), ((16, 10, False, False), 0.00647)]:
        assert abs(optimal.value(state, HIT) - optimal.value(state, STICK)) == pytest.approx(
            difference, abs=5e-6
        )


def test_step_frequencies_match_the_mdp():
    env = Blackjack()
    table, _ = tabulate_mdp(env.model)
    observed = defaultdict(Counter)
    for state, action, next_state, reward in sample_steps(env, 200_000):
        observed[state, action][next_state, reward] += 1
    assert observed.keys() == table.keys()
    statistic = degrees_of_freedom = 0
    for pair, probabilities in table.items():
        assert observed[pair].keys() <= probabilities.keys()
        expected = observed[pair].total() * np.array(list(probabilities.values()))
        statistic += np.sum(
            ([observed[pair][outcome] for outcome in probabilities] - expected) ** 2 / expected
        )
        degrees_of_freedom += len(probabilities) - 1
    assert stats.chi2.sf(statistic, degrees_of_freedom) > MIN_P_VALUE


def test_reset_frequencies_match_the_mdp():
    env = Blackjack()
    _, start = tabulate_mdp(env.model)
    env.reset(seed=1)
    observed = Counter(env.reset()[0] for _ in range(100_000))
    expected = [observed.total() * probability for probability in start.values()]
    assert stats.chisquare([observed[state] for state in start], expected).pvalue > MIN_P_VALUE


@pytest.mark.parametrize("parameters", [{}, {"decks": 1, "penetration": 0}, {"decks": 3}])
def test_upcard_frequencies_match_a_deck(parameters):
    env = Blackjack(**parameters)
    env.reset(seed=2)
    observed = np.bincount([env.reset()[0][1] for _ in range(40_000)])[1:]
    assert stats.chisquare(observed, observed.sum() * CARD_PROBABILITIES).pvalue > MIN_P_VALUE


def test_shuffle_is_uniform_at_every_position():
    env = Blackjack(decks=1, penetration=1)
    observed = np.zeros((36, 10))
    for seed in range(1500):
        env.reset(seed=seed)
        while len(env.shoe()[0]) < len(observed):
            env.reset()
        observed[np.arange(len(observed)), np.array(env.shoe()[0][: len(observed)]) - 1] += 1
    assert stats.chisquare(observed, 1500 * CARD_PROBABILITIES, axis=1).pvalue.min() > MIN_P_VALUE


def test_start_sets_the_initial_state():
    for state in Blackjack().model.observations[::7]:
        env = Blackjack(start=state)
        assert env.reset(seed=0)[0] == state
        assert tabulate_mdp(env.model)[1][state] == 1


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 8), st.floats(0, 1), st.sampled_from([True, "deal"]), st.integers(0, 2**32))
def test_games_follow_the_rules_from_the_dealt_cards(decks, penetration, count, seed):
    env = Blackjack(decks=decks, count=count, penetration=penetration)
    all_cards = sorted([*range(1, 10), 10, 10, 10, 10] * 4 * decks)
    cut = int(penetration * 52 * decks)
    rng = np.random.default_rng(seed)
    discards = []
    for game in range(150):
        state, _ = env.reset(seed=None if game else seed)
        dealt = env.shoe()[0]
        if (
            len(discards) >= cut
            or dealt[: len(discards)] != discards
            or len(dealt) <= len(discards)
        ):
            assert len(discards) >= min(cut, 52 * decks - 37), "shuffled before the cut"
            discards = []
        terminated = False
        while not terminated:
            upcard, *player = dealt[len(discards) :]
            total = get_total(player)
            expected_count = compute_true_count(dealt if count is True else discards, decks)
            assert state == (
                total,
                upcard,
                total > sum(player),
                sorted(player) == [1, 10],
                expected_count,
            )
            action = int(rng.random() < 0.6)
            state, reward, terminated, _, _ = env.step(action)
            dealt, undealt = env.shoe()
            assert sorted(dealt + undealt) == all_cards
        drawn = dealt[len(discards) + 1 + len(player) :]
        if action == HIT:
            assert sum(player + drawn) > 21
            assert reward == -1
        else:
            dealer_total = get_total([upcard, *drawn])
            assert get_total([upcard, *drawn[:-1]]) < 17 <= dealer_total
            wins_by_natural = sorted(player) == [1, 10] != sorted([upcard, *drawn])
            assert reward == (
                1 if wins_by_natural or dealer_total > 21 else np.sign(total - dealer_total)
            )
        discards = dealt


def test_many_decks_approach_the_infinite_deck():
    optimal = mcx.solve(Blackjack())
    one, many = (
        mcx.evaluate(Blackjack(decks=decks), optimal, episodes=10_000_000, seed=0)
        for decks in (1, 200)
    )
    margin = many.high - many.low
    assert many.value == pytest.approx(-0.043113, abs=margin)
    assert one.value > -0.043113 + margin  # a single deck is known to favour the player


@pytest.mark.parametrize("parameters", VARIANTS)
def test_it_is_a_gymnasium_environment(parameters):
    env = Blackjack(**parameters)
    check_env(env, skip_render_check=True)
    assert all(state in env.observation_space for state, *_ in sample_steps(env, 500))


@pytest.mark.parametrize("parameters", VARIANTS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_continues_the_same_games(parameters, clone):
    def play_games(env):
        return [(env.step(STICK), env.reset()) for _ in range(200)]

    env = Blackjack(**parameters)
    env.reset(seed=3)
    assert play_games(clone(env)) == play_games(env)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"start": (11, 2, True)}, "start"),
        ({"start": (13, 11, True)}, "start"),
        ({"start": (20, 2, True, True)}, "start"),
        ({"start": 13}, "start"),
        ({"start": (13, 2, True), "decks": 2}, "infinite deck"),
        ({"decks": 0}, "decks"),
        ({"decks": 1.5}, "decks"),
        ({"decks": 10**12}, "decks"),
        ({"count": True}, "decks"),
        ({"decks": 1, "count": "yes"}, "count"),
        ({"decks": 1, "penetration": float("nan")}, "penetration"),
    ],
)
def test_invalid_parameters_raise(parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Blackjack(**parameters)


def test_step_requires_reset_and_a_valid_action():
    env = Blackjack(decks=1)
    with pytest.raises(ResetNeeded):
        env.step(HIT)
    env.reset(seed=0)
    for action in (2, -1, 0.5, "hit", None, np.array([0, 1])):
        with pytest.raises(ValueError, match="action"):
            env.step(action)
    env.step(np.int8(STICK))
    with pytest.raises(ResetNeeded):
        env.step(HIT)
