import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
from casino_solver import DOUBLE, HIT, SPLIT, STAND, SURRENDER, CasinoSolution
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from mcx.envs import CasinoBlackjack

RULES = st.fixed_dictionaries(
    {
        "hit_soft_17": st.booleans(),
        "double_after_split": st.booleans(),
        "late_surrender": st.booleans(),
        "blackjack_payout": st.sampled_from([1.5, 1.2]),
        "peek": st.booleans(),
        "max_hands": st.sampled_from([1, 2, 4, 8]),
    }
)


def get_total(cards):
    return sum(cards) + 10 * (1 in cards and sum(cards) <= 11)


def is_natural(cards):
    return sorted(cards) == [1, 10]


def replay_round(cards, decide, rules):
    """Play a round by the written rules, dealing from the iterator `cards`. Return its payoff.

    `decide(state, legal_actions, seen_cards)` returns each action.
    """
    dealer = [next(cards)]
    if rules["peek"] and dealer[0] in (1, 10):
        dealer.append(next(cards))
    hands, bets = [[next(cards), next(cards)]], [1]
    if is_natural(hands[0]) or is_natural(dealer):
        decide((21, dealer[0], True, 0, False, False, 0, 0, 0), {STAND}, [dealer[0], *hands[0]])
        dealer += [] if len(dealer) == 2 else [next(cards)]
        return (
            -1 if not is_natural(hands[0]) else rules["blackjack_payout"] * (not is_natural(dealer))
        )
    action = None
    for index, hand in enumerate(hands):
        hand += [] if len(hand) == 2 else [next(cards)]
        while get_total(hand) < 21 and bets[index] == 1 and not (len(hands) > 1 and hand[0] == 1):
            is_split, has_two = len(hands) > 1, len(hand) == 2
            pair = hand[0] * (hand == hand[:1] * 2 and len(hands) < rules["max_hands"])
            options = {
                SPLIT: pair,
                DOUBLE: has_two and (not is_split or rules["double_after_split"]),
                SURRENDER: has_two and not is_split and rules["late_surrender"],
            }
            state = (get_total(hand), dealer[0], get_total(hand) > sum(hand), *options.values())
            action = decide(
                (*state, hand[0] * is_split, len(hands) - 1, len(hands) - 1 - index),
                {STAND, HIT, *filter(options.get, options)},
                sum(hands, dealer[:1]),
            )
            if action in (STAND, SURRENDER):
                break
            if action == SPLIT:
                hands.append([hand.pop()])
                bets.append(1)
            bets[index] += action == DOUBLE
            hand.append(next(cards))
    has_live_hand = action != SURRENDER and min(map(sum, hands)) <= 21
    while len(dealer) < 2 or (
        has_live_hand and get_total(dealer) < 17 + (rules["hit_soft_17"] and sum(dealer) == 7)
    ):
        dealer.append(next(cards))
    if is_natural(dealer):
        return -sum(bets)
    if action == SURRENDER:
        return -0.5
    dealer_total = get_total(dealer) if sum(dealer) <= 21 else 0
    return sum(
        bet * (np.sign(get_total(hand) - dealer_total) if sum(hand) <= 21 else -1)
        for hand, bet in zip(hands, bets, strict=True)
    )


def compute_true_count(seen, decks):
    running_count = sum((2 <= card <= 6) - (card in (1, 10)) for card in seen)
    return max(-5, min(5, int(running_count * 52 / (52 * decks - len(seen)))))


def play_round(env, rng):
    """Return (state, legal actions, action, reward) by step. A pair is usually split."""
    steps, terminated = [], False
    state, info = env.reset()
    while not terminated:
        legal = np.flatnonzero(info["action_mask"]).tolist()
        action = SPLIT if state[3] and rng.random() < 0.9 else legal[rng.integers(len(legal))]
        next_state, reward, terminated, _, info = env.step(action)
        steps.append((state, set(legal), action, reward))
        state = next_state
    return steps


def check_round(env, steps, discards, rules, decks, count):
    """Replay `steps` from the cards that left the shoe. Return the next round's discards."""
    dealt, undealt = env.shoe()
    assert sorted(dealt + undealt) == sorted([*range(1, 10), 10, 10, 10, 10] * 4 * decks)
    is_recycled = dealt[: len(discards)] != discards or len(dealt) <= len(discards)
    cards, remaining = iter(dealt[0 if is_recycled else len(discards) :]), iter(steps)

    def decide(expected_state, expected_legal, seen):
        state, legal, action, _ = next(remaining)
        assert (state[:9], legal) == (expected_state, expected_legal)
        assert state in env.observation_space
        if count == "deal":
            assert state[9] == compute_true_count(discards, decks)
        elif count and not is_recycled:
            assert state[9] == compute_true_count(discards + seen, decks)
        return action

    assert sum(step[3] for step in steps) == replay_round(cards, decide, rules)
    assert next(cards, None) is None
    assert next(remaining, None) is None
    if is_recycled:
        assert len(discards) + len(dealt) >= 52 * decks
    return [] if is_recycled else dealt


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    RULES,
    st.integers(1, 2),
    st.sampled_from([0, 0.3, 0.75, 1]),
    st.sampled_from([False, True, "deal"]),
    st.integers(0, 2**32),
)
def test_rounds_follow_the_rules_from_the_dealt_cards(rules, decks, penetration, count, seed):
    env = CasinoBlackjack(decks, penetration, count=count, **rules)
    rng, discards = np.random.default_rng(seed), []
    env.np_random = np.random.default_rng(seed + 1)
    for _ in range(250):
        discards = check_round(env, play_round(env, rng), discards, rules, decks, count)
        if len(discards) >= int(penetration * 52 * decks):
            discards = []


def test_rewards_before_the_last_step_do_not_depend_on_the_dealers_hidden_cards():
    env, rng, rewards = CasinoBlackjack(decks=None), np.random.default_rng(0), {}
    env.reset(seed=0)
    for _ in range(6000):
        steps = play_round(env, rng)
        for (state, _, action, reward), (next_state, *_) in pairwise(steps):
            if action == STAND and next_state[8] == state[8] - 1:
                assert rewards.setdefault(state[:2], reward) == reward
    assert len(rewards) > 50
    assert rewards[16, 10] == pytest.approx(-0.540430, abs=2e-6)


@pytest.mark.parametrize(
    ("rules", "edge", "tolerance"),
    [
        ({}, 0.511734, 5e-7),
        ({"hit_soft_17": True}, 0.731, 5e-4),
        ({"late_surrender": True}, 0.426, 5e-4),
        ({"hit_soft_17": True, "late_surrender": True}, 0.629, 5e-4),
        ({"peek": False}, 0.625264, 5e-7),
    ],
)
def test_reference_solver_gives_the_published_edges(rules, edge, tolerance):
    assert -100 * CasinoSolution(**rules).value == pytest.approx(edge, abs=tolerance)


def test_reference_solver_gives_the_published_action_values():
    values = CasinoSolution().get_action_values((16, 10, False, 8, True, False, 0, 0, 0))
    expected = {STAND: -0.540430, HIT: -0.539826, DOUBLE: -1.079653, SPLIT: -0.480686}
    assert values == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize("hit_soft_17", [False, True])
@pytest.mark.parametrize("late_surrender", [False, True])
def test_basic_strategy_is_optimal_for_the_infinite_deck_with_the_known_exceptions(
    hit_soft_17, late_surrender
):
    strategy = CasinoBlackjack(hit_soft_17=hit_soft_17).get_basic_strategy()
    solution = CasinoSolution(hit_soft_17=hit_soft_17, late_surrender=late_surrender)
    differences = {
        state[:3]
        for state in solution.first_states
        if strategy.probability(state, solution.choose_action(state)) != 1
    }
    assert differences == ({(13, 5, True)} if hit_soft_17 else {(13, 5, True), (15, 4, True)})


def test_one_seed_gives_the_same_rounds():
    first, second = CasinoBlackjack(), CasinoBlackjack()
    assert data_equivalence(first.reset(seed=5), second.reset(seed=5))
    assert first.shoe() == second.shoe()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_the_same_rounds(clone):
    def play_rounds(env):
        rng = np.random.default_rng(0)
        return [play_round(env, rng) for _ in range(100)]

    env = CasinoBlackjack(decks=2, count=True, late_surrender=True)
    env.reset(seed=3)
    assert play_rounds(clone(env)) == play_rounds(env)


def test_an_illegal_action_is_refused():
    env = CasinoBlackjack()
    env.reset(seed=0)
    with pytest.raises(ValueError, match="action 4 is not legal"):
        env.step(SURRENDER)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("decks", value) for value in (0, 1.5, "6", 10**6)],
        *[("penetration", value) for value in (-0.1, 1.1, float("nan"), None)],
        *[("blackjack_payout", value) for value in (0, -1, float("inf"), float("nan"), "3:2")],
        *[("max_hands", value) for value in (0, 9, 2.5, None)],
        *[(name, "yes") for name in ("hit_soft_17", "double_after_split", "late_surrender")],
        ("peek", 2),
        ("count", "live"),
    ],
)
def test_invalid_rules_raise_value_error(name, value):
    with pytest.raises(ValueError, match=name):
        CasinoBlackjack(**{name: value})
