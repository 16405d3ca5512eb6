"""The published total-dependent basic strategy for 4 to 8 decks, with peek and DAS."""

from collections.abc import Container, Sequence

STAND, HIT, DOUBLE, SPLIT, SURRENDER = ACTIONS = (0, 1, 2, 3, 4)

# Each chart maps a hand to the dealer's upcards (1 for an ace) against which the action applies.
# A hand is ("hard", total), ("soft", total) or ("pair", card value).
type Chart = dict[tuple[str, int], Container[int]]

_ALL = range(1, 11)
_SURRENDER: Chart = {("hard", 15): {10}, ("hard", 16): {9, 10, 1}, ("pair", 8): ()}
_SURRENDER_H17: Chart = _SURRENDER | {("hard", 15): {10, 1}, ("hard", 17): {1}, ("pair", 8): {1}}
_SPLIT: Chart = {
    **{("pair", card): _ALL for card in (1, 8)},
    **{("pair", card): range(2, 8) for card in (2, 3, 7)},
    ("pair", 4): {5, 6},
    ("pair", 6): range(2, 7),
    ("pair", 9): {2, 3, 4, 5, 6, 8, 9},
}
_DOUBLE: Chart = {
    ("hard", 9): range(3, 7),
    ("hard", 10): range(2, 10),
    ("hard", 11): range(2, 11),
    **{("soft", total): range(5, 7) for total in (13, 14)},
    **{("soft", total): range(4, 7) for total in (15, 16)},
    **{("soft", total): range(3, 7) for total in (17, 18)},
}
_DOUBLE_H17: Chart = _DOUBLE | {("hard", 11): _ALL, ("soft", 18): range(2, 7), ("soft", 19): {6}}
_STAND: Chart = {
    ("hard", 12): range(4, 7),
    **{("hard", total): range(2, 7) for total in range(13, 17)},
    **{("hard", total): _ALL for total in range(17, 22)},
    ("soft", 18): range(2, 9),
    **{("soft", total): _ALL for total in range(19, 22)},
}


def choose_basic_action(hit_soft_17: bool, state: Sequence[int]) -> int:
    """Return the first legal action whose chart lists `state`, or HIT if there is none."""
    total, dealer, usable_ace, pair, can_double, can_surrender = state[:6]
    hand, pair_hand = ("soft" if usable_ace else "hard", total), ("pair", pair)
    if can_surrender:
        chart = _SURRENDER_H17 if hit_soft_17 else _SURRENDER
        if dealer in chart.get(pair_hand, chart.get(hand, ())):
            return SURRENDER
    if pair and dealer in _SPLIT.get(pair_hand, ()):
        return SPLIT
    if can_double and dealer in (_DOUBLE_H17 if hit_soft_17 else _DOUBLE).get(hand, ()):
        return DOUBLE
    return STAND if dealer in _STAND.get(hand, ()) else HIT
