"""The table of Gymnasium's Blackjack-v1, derived from Gymnasium's own hand functions.

A state is (hand, dealer's card). The player cannot distinguish a natural from a drawn soft 21, so
there are more states than observations.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import product
from typing import Any

from gymnasium.envs.toy_text import blackjack

from mcx.envs.blackjack.drawing import compute_final_hands
from mcx.mdp.finite_mdp import FiniteMDP, Outcome, build_model

type Hand = tuple[int, ...]
type State = tuple[Hand, int]

DEALER_STICKS_ON = 17

rules: Any = blackjack  # its functions have no annotations


@lru_cache(maxsize=8)
def build_blackjack_mdp(sab: bool, natural: bool, deck: tuple[int, ...]) -> FiniteMDP:
    """Build the table for BlackjackEnv's `sab` and `natural` arguments and its module's `deck`."""
    cards = {card: count / len(deck) for card, count in Counter(deck).items()}
    representatives: dict[object, Hand] = {}

    @cache
    def add_card(hand: Hand, card: int) -> Hand:
        """Return the representative of the hands equivalent to `hand` plus `card`."""
        hand = (*hand, card)
        key = rules.sum_hand(hand), rules.usable_ace(hand), rules.is_natural(hand)
        return representatives.setdefault(key, hand)

    @cache
    def compute_dealer_hands(upcard: int) -> dict[Hand, float]:
        return compute_final_hands(
            (upcard,), cards, add_card, lambda hand: rules.sum_hand(hand) < DEALER_STICKS_ON
        )

    @cache
    def compute_payoff(hand: Hand, dealer: Hand) -> float:
        reward: float = rules.cmp(rules.score(hand), rules.score(dealer))
        if sab and rules.is_natural(hand) and not rules.is_natural(dealer):
            return 1.0
        return 1.5 if not sab and natural and rules.is_natural(hand) and reward == 1 else reward

    def list_outcomes(state: State, hit: int) -> Iterator[Outcome]:
        hand, upcard = state
        final_rewards: defaultdict[float, float] = defaultdict(float)
        if hit:
            for card, probability in cards.items():
                if rules.is_bust(add_card(hand, card)):
                    final_rewards[-1.0] += probability
                else:
                    yield probability, (add_card(hand, card), upcard), 0.0, False
        else:
            for dealer, probability in compute_dealer_hands(upcard).items():
                final_rewards[compute_payoff(hand, dealer)] += probability
        for reward, probability in final_rewards.items():
            yield probability, state, reward, True

    start: defaultdict[State, float] = defaultdict(float)
    for first, second, upcard in product(cards, repeat=3):
        start[add_card((first,), second), upcard] += cards[first] * cards[second] * cards[upcard]
    return build_model(start, list_outcomes, range(2), _observe_state)


def _observe_state(state: State) -> tuple[int, int, int]:
    hand, upcard = state
    return rules.sum_hand(hand), upcard, rules.usable_ace(hand)
