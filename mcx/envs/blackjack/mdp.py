"""The exact MDP of the infinite deck, derived from the simulator's rule functions."""

import operator
from collections import Counter, defaultdict
from functools import cache
from typing import Any

from mcx._core.blackjack import (
    BlackjackConstant,
    compute_reward,
    describe_hand,
    get_card,
    needs_card,
)
from mcx.envs.blackjack.base import UPCARDS
from mcx.envs.blackjack.drawing import compute_final_hands
from mcx.mdp.finite_mdp import FiniteMDP, build_model

type State = tuple[int, int, bool, bool]  # total, dealer, usable_ace, natural

STICK, HIT = ACTIONS = (0, 1)
_ACE = get_card(1)
_CARD_PROBABILITIES = {card: n / 13 for card, n in Counter(map(get_card, range(1, 14))).items()}


def make_hand(total: int, usable_ace: bool, natural: bool) -> int:
    """Return a hand with the given description and a `total` of at least 12."""
    if natural:
        return _ACE + get_card(10)
    if usable_ace:
        return _ACE * (total - 10)
    return get_card(10) + get_card(2) + _ACE * (total - 12)


@cache
def compute_drawn_hands(hand: int, target: int, hits_soft_target: bool = False) -> dict[int, float]:
    """Return the probability of each result of drawing from `hand` to `target`.

    One hand represents all hands with the same description.
    """
    final_hands = compute_final_hands(
        hand,
        _CARD_PROBABILITIES,
        operator.add,
        lambda current: needs_card(current, target, hits_soft_target),
    )
    probabilities: defaultdict[int, float] = defaultdict(float)
    representatives: dict[object, int] = {}
    for final_hand, probability in final_hands.items():
        representative = representatives.setdefault(describe_hand(final_hand), final_hand)
        probabilities[representative] += probability
    return dict(probabilities)


def _get_state(hand: int, dealer: int) -> State:
    total, usable_ace, natural = describe_hand(hand)
    return total, dealer, usable_ace, natural


def _list_outcomes(state: Any, action: object) -> list[tuple[float, State, float, bool]]:
    total, dealer, usable_ace, natural = state
    hand, upcard = make_hand(total, usable_ace, natural), get_card(dealer)
    probabilities: defaultdict[tuple[State, float, bool], float] = defaultdict(float)
    if action == STICK:
        dealer_hands = compute_drawn_hands(upcard, BlackjackConstant.DEALER_DRAWS_TO)
        for dealer_hand, probability in dealer_hands.items():
            probabilities[state, float(compute_reward(hand, dealer_hand)), True] += probability
    else:
        for card, probability in _CARD_PROBABILITIES.items():
            next_state = _get_state(hand + card, dealer)
            if next_state[0] > BlackjackConstant.BEST_TOTAL:
                probabilities[state, float(compute_reward(hand + card, upcard)), True] += (
                    probability
                )
            else:
                probabilities[next_state, 0.0, False] += probability
    return [(probability, *outcome) for outcome, probability in probabilities.items()]


@cache
def build_infinite_deck_mdp(start: State | None) -> FiniteMDP:
    """Return the MDP of games that begin in `start`, or with a deal if `start` is None."""
    if start is not None:
        return build_model({start: 1.0}, _list_outcomes, ACTIONS)
    deals = {
        _get_state(hand, dealer): probability * _CARD_PROBABILITIES[get_card(dealer)]
        for hand, probability in compute_drawn_hands(0, BlackjackConstant.PLAYER_DRAWS_TO).items()
        for dealer in UPCARDS
    }
    return build_model(dict(sorted(deals.items())), _list_outcomes, ACTIONS)
