"""The shoe parameters, the count field and the Gymnasium spaces of both Blackjack games."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from gymnasium import spaces

from mcx._core.blackjack import BlackjackConstant, Counting, read_shoe
from mcx.common.limits import MAX_DECKS
from mcx.common.validation import check_count, check_fraction
from mcx.envs.simulator.base import CompiledEnv
from mcx.mdp.compiled_simulator import CompiledSimulator

type CountOption = bool | Literal["deal"]

UPCARDS = range(1, 11)
_TRUE_COUNTS = range(-BlackjackConstant.MAX_TRUE_COUNT, BlackjackConstant.MAX_TRUE_COUNT + 1)
_COUNTINGS = {False: Counting.NO_COUNT, True: Counting.LIVE_COUNT, "deal": Counting.COUNT_AT_DEAL}


class ShoeConfig(NamedTuple):
    """Validated shoe parameters. `decks` is 0 for the infinite deck."""

    decks: int
    penetration: float
    counting: Counting


def check_shoe(decks: int | None, penetration: float, count: CountOption) -> ShoeConfig:
    """Validate the shoe parameters of an environment."""
    penetration = check_fraction("penetration", penetration)
    if count not in tuple(_COUNTINGS):
        raise ValueError(f"count must be False, True or 'deal', got {count!r}")
    if decks is not None:
        return ShoeConfig(check_count("decks", decks, 1, MAX_DECKS), penetration, _COUNTINGS[count])
    if count:
        raise ValueError(f"count={count!r} needs a number of decks, got decks=None")
    return ShoeConfig(0, 1.0, Counting.NO_COUNT)


@dataclass(frozen=True)
class CountedStates(Sequence[tuple[int, ...]]):
    """Each of `states` with each true count appended, in the order of the state indices."""

    states: Sequence[tuple[int, ...]]

    def __len__(self) -> int:
        return len(_TRUE_COUNTS) * len(self.states)

    def __getitem__(self, index: int) -> tuple[int, ...]:  # type: ignore[override]
        count_index, state_index = divmod(index, len(self.states))
        return (*self.states[state_index], _TRUE_COUNTS[count_index])


class ShoeEnv(CompiledEnv):
    """A card game whose state fields lie in `field_ranges`, followed by the true count if any."""

    def __init__(
        self, simulator: CompiledSimulator, shoe: ShoeConfig, field_ranges: Sequence[range]
    ) -> None:
        super().__init__(simulator)
        self._decks = shoe.decks
        self._field_ranges = [*field_ranges, _TRUE_COUNTS] if shoe.counting else field_ranges

    # The spaces are lazy because they dominate construction time and the engine does not use them.
    @cached_property
    def observation_space(self) -> spaces.Space[Any]:  # type: ignore[override]
        return spaces.Tuple(spaces.Discrete(len(r), start=r.start) for r in self._field_ranges)

    @cached_property
    def action_space(self) -> spaces.Space[Any]:  # type: ignore[override]
        return spaces.Discrete(len(self._simulator.actions))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a round. With the infinite deck, it depends on the random generator alone."""
        if not self._decks:  # discard the cards that were drawn in advance
            self._memory = bytearray(self._simulator.initial_memory)
        return super().reset(seed=seed, options=options)

    def shoe(self) -> tuple[list[int], list[int]]:
        """List the cards of the shoe that `reset` and `step` deal from.

        Returns
        -------
        dealt : list of int
            Values of the cards dealt since the last shuffle, in order, face-down cards included.
        undealt : list of int
            Values of the other cards, sorted.

        Raises
        ------
        ValueError
            If the deck is infinite, or `reset` has not been called.
        """
        if not self._decks:
            raise ValueError("shoe() needs a number of decks, got decks=None")
        if not self._memory:
            raise ValueError("call reset() before shoe()")
        dealt, undealt = read_shoe(self._memory, self._decks)
        return dealt, sorted(undealt)
