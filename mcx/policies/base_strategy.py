"""The interface that every strategy implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, ClassVar, Protocol, final

import numpy as np

from mcx._core.episodes import PairVocabulary
from mcx.common.labels import describe_label_types, have_compatible_types
from mcx.common.types import BoolArray, FloatArray, Labels
from mcx.policies.policy import Policy

type Mask = BoolArray | None
type RowFunction = Callable[[Hashable, bytes | None], list[float]]  # of a state and its mask

MAX_CACHED_PROBABILITIES = 2**20  # bounds the working memory of one evaluation of a strategy


class Lookup(Protocol):
    """The probability of one action. `mask` has a 0 or 1 for each action."""

    def __call__(self, state: Any, action: Any, mask: bytes | None = None, /) -> float: ...


class Strategy(ABC):
    """A way of choosing actions. A subclass implements `compute_probabilities`.

    Attributes
    ----------
    policy : Policy or None
        The policy whose current values the probabilities depend on, if any.
    uses_masks : bool
        False if the probabilities are taken as the user wrote them, whatever the mask.
    may_be_partial : bool
        True if the strategy may be undefined in the states that it never reaches.
    """

    policy: Policy | None = None
    uses_masks: ClassVar[bool] = True
    may_be_partial: ClassVar[bool] = False
    _actions: Labels | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        # The lookups and the engine would ignore the overrides of a concrete strategy's subclass.
        if getattr(cls, "__final__", False):
            raise TypeError(
                f"{cls.__name__} cannot subclass a built-in strategy; write a function "
                "(state, action) -> probability, which may call the strategy's probability method"
            )
        super().__init_subclass__(**keywords)

    @property
    def actions(self) -> Labels | None:
        """All actions, if the strategy defines them."""
        return self._actions if self.policy is None else self.policy.declared_actions

    @abstractmethod
    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        """Compute the probability of each action in each state.

        Parameters
        ----------
        states : sequence
            The states, which may repeat.
        actions : sequence
            All actions of the environment.
        mask : ndarray of bool, shape (len(states), len(actions)), optional
            True where the action is legal. By default every action is.

        Returns
        -------
        ndarray, shape (len(states), len(actions))
            Each row sums to 1.

        Raises
        ------
        ValueError
            If the strategy is undefined in one of `states`.
        """

    def validate_labels(
        self,
        states: Labels,
        actions: Labels | None = None,
        *,
        source: str = "environment",
        is_sample: bool = False,
    ) -> None:
        """Raise ValueError if the strategy was made for other labels, such as "7" for 7.

        Parameters
        ----------
        states : sequence
            The states in which the strategy will be used.
        actions : sequence, optional
            All actions of the environment.
        source : str
            The origin of `states`, for the error message.
        is_sample : bool
            If true, all of `states` may be new to the strategy, and only their types are checked.
        """
        if self.policy is None:
            return
        if actions is not None:
            self.policy._check_actions(actions)
        if not states or any(map(self.policy.actions, states)):
            return
        if is_sample and have_compatible_types(states, self.policy._labels()[0]):
            return
        if known_states := self.policy.states():
            raise ValueError(
                f"the policy knows none of the states of the {source}, such as {states[0]!r} "
                f"({describe_label_types(states)}); its states are like {known_states[0]!r} "
                f"({describe_label_types(known_states)})"
            )

    @final
    def probability(self, state: Hashable, action: Hashable) -> float:
        """Return the probability of `action` in `state`, when every action is legal."""
        return self._make_lookup(self.actions)(state, action)

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        """Return a scalar form of `compute_probabilities`, which may cache its results."""
        columns = self._require_actions(actions)
        return make_row_lookup(partial(compute_row, self, columns), columns)

    def _require_actions(self, actions: Labels | None) -> tuple[Hashable, ...]:
        if actions is None:
            raise ValueError(
                f"{type(self).__name__} needs to know all the actions: declare them with "
                "Policy(actions=...) or Uniform(actions)"
            )
        return tuple(actions)

    def _gather_probabilities(self, pairs: PairVocabulary) -> FloatArray | None:
        """Return the probability of each pair, or None if there is no vectorised way."""
        return None


@final
class CachedStrategy(Strategy):
    """Evaluates `strategy` once for each state and mask. Every call must pass these `actions`."""

    _actions: Labels

    def __init__(self, strategy: Strategy, actions: Labels) -> None:
        self.strategy = strategy
        self._actions = tuple(actions)
        self._rows: dict[Hashable, list[float]] = {}

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        masks = [None] * len(states) if mask is None else [row.tobytes() for row in mask]
        rows = list(map(self._get_row, states, masks, strict=True))
        return np.array(rows, np.float64).reshape(len(states), len(actions))

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        return make_row_lookup(self._get_row, self._actions)

    def _get_row(self, state: Hashable, mask: bytes | None) -> list[float]:
        key = state, mask if mask and 0 in mask and self.strategy.uses_masks else None
        if key not in self._rows:
            self._rows[key] = compute_row(self.strategy, self._actions, state, mask)
        return self._rows[key]


def compute_row(
    strategy: Strategy, actions: Labels, state: Hashable, mask: bytes | None
) -> list[float]:
    """Return `strategy.compute_probabilities` for one state."""
    legal = None if mask is None else np.frombuffer(mask, bool)[None]
    return list(map(float, strategy.compute_probabilities([state], actions, legal)[0].tolist()))


def make_row_lookup(row_function: RowFunction, actions: Labels) -> Lookup:
    """Return a lookup that caches the probabilities of `actions` for each state and mask."""
    column_of = {action: column for column, action in enumerate(actions)}
    rows: dict[Hashable, list[float]] = {}

    def lookup(state: Hashable, action: Hashable, mask: bytes | None = None) -> float:
        if (row := rows.get((state, mask))) is None:
            if len(rows) * len(actions) > MAX_CACHED_PROBABILITIES:
                rows.clear()
            row = rows[state, mask] = row_function(state, mask)
        return row[column_of[action]] if action in column_of else 0.0

    return lookup


def make_missing_state_error(container: str, state: Hashable, keys: Iterable[Any]) -> ValueError:
    return ValueError(
        f"the {container} has no action for state {state!r} ({describe_label_types([state])}); "
        f"its states have type {describe_label_types(keys)}"
    )


def make_sum_error(state: Hashable, total: float) -> ValueError:
    return ValueError(f"the strategy's probabilities in state {state!r} sum to {total:g}, not 1")
