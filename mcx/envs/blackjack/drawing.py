"""The distribution of the hand on which a fixed drawing rule, such as the dealer's, stops."""

from collections import defaultdict
from collections.abc import Callable, Mapping


def compute_final_hands[Hand, Card](
    hand: Hand,
    card_probabilities: Mapping[Card, float],
    add_card: Callable[[Hand, Card], Hand],
    must_draw: Callable[[Hand], bool],
) -> dict[Hand, float]:
    """Return the probability of each final hand, drawing with replacement from `hand`.

    `add_card` should return equal hands for equivalent ones, which keeps the result small.
    """
    final: defaultdict[Hand, float] = defaultdict(float)
    pending = {hand: 1.0}
    while pending:
        hands, pending = pending, defaultdict(float)
        for current, probability in hands.items():
            if must_draw(current):
                for card, card_probability in card_probabilities.items():
                    pending[add_card(current, card)] += probability * card_probability
            else:
                final[current] += probability
    return dict(final)
