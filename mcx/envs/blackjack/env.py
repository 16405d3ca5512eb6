"""Blackjack (Sutton and Barto, Example 5.1), from an infinite deck or a shoe."""

from collections.abc import Sequence
from functools import lru_cache, partial

from mcx._core.blackjack import (
    BlackjackConstant,
    BlackjackRollout,
    create_memory,
    get_addresses,
    get_card,
)
from mcx.envs.blackjack.base import (
    UPCARDS,
    CountedStates,
    CountOption,
    ShoeConfig,
    ShoeEnv,
    check_shoe,
)
from mcx.envs.blackjack.mdp import ACTIONS, State, build_infinite_deck_mdp, make_hand
from mcx.mdp.compiled_simulator import CompiledSimulator

_TOTALS = range(BlackjackConstant.PLAYER_DRAWS_TO, BlackjackConstant.BEST_TOTAL + 1)
# In the order of the simulator's state indices.
_STATES = tuple(
    (total, dealer, usable_ace, natural)
    for usable_ace, natural in [(False, False), (True, False), (True, True)]
    for total in ([21] if natural else _TOTALS)
    for dealer in UPCARDS
)


class Blackjack(ShoeEnv):
    """Blackjack as in Example 5.1 of Sutton and Barto.

    A state is ``(total, dealer, usable_ace, natural)``, with `dealer` 1 for an ace. Action 0 sticks
    and 1 hits. A win pays 1, a draw 0 and a loss -1.

    Parameters
    ----------
    start : sequence of int, optional
        ``(total, dealer, usable_ace)``, the initial state of every game. Infinite deck only.
    decks : int, optional
        Number of decks in the shoe, at most 10,000. None is the infinite deck.
    count : bool or "deal", default False
        Append the Hi-Lo true count, from -5 to 5, to the state. True counts every card seen so
        far. "deal" keeps the count from before the game's first card, when a bet is placed.
    penetration : float, default 0.75
        Fraction of the shoe that is dealt before a shuffle. 0 shuffles before every game.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid, `start` is given with `decks`, or `count` without `decks`.
    """

    def __init__(
        self,
        start: Sequence[int] | None = None,
        decks: int | None = None,
        *,
        count: CountOption = False,
        penetration: float = 0.75,
    ) -> None:
        initial_state = None if start is None else _check_start(start)
        shoe = check_shoe(decks, penetration, count)
        if shoe.decks and initial_state:
            raise ValueError(f"start={start!r} needs the infinite deck, got decks={decks}")
        simulator = _create_simulator(shoe, initial_state)
        super().__init__(simulator, shoe, [_TOTALS, UPCARDS, range(2), range(2)])
        self.model = None if shoe.decks else build_infinite_deck_mdp(initial_state)
        self.simulator = simulator if shoe.decks else None


def _check_start(start: Sequence[int]) -> State:
    fields = tuple(start) if hasattr(start, "__iter__") else ()
    state = (*fields, False) if len(fields) == 3 else fields
    if state not in _STATES:
        raise ValueError(
            "start must be (total from 12 to 21, dealer's card from 1 to 10, usable_ace), "
            f"or a natural such as (21, 5, True, True), got {start!r}"
        )
    return _STATES[_STATES.index(state)]


@lru_cache(maxsize=32)
def _create_simulator(shoe: ShoeConfig, start: State | None) -> CompiledSimulator:
    hand, upcard = (make_hand(start[0], *start[2:]), get_card(start[1])) if start else (0, 0)
    memory = create_memory(*shoe, hand, upcard)
    return CompiledSimulator(
        *get_addresses(),
        memory_bytes=len(memory),
        observations=tuple(CountedStates(_STATES)) if shoe.counting else _STATES,
        actions=ACTIONS,
        initial_memory=memory,
        enumerate_states=True,
        revisits=False,
        rollout_type=BlackjackRollout,
        rebuild=partial(_create_simulator, shoe, start),
    )
