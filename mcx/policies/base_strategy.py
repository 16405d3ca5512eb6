"""The interface that every strategy implements."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, Protocol

import numpy as np

from mcx._core.episodes.pair_index import PairVocabulary
from mcx.common.labels import describe_label_types, have_compatible_types
from mcx.common.types import BoolArray, FloatArray, Labels
from mcx.policies.policy import Policy

type Actions = tuple[Hashable, ...]
type Mask = BoolArray | None

MAX_CACHED_PROBABILITIES = 2**20  # bounds the working memory of one evaluation of a strategy
_SHORTCUTS = (
    "uses_masks",
    "is_epsilon_greedy",
    "_make_lookup",
    "_compute_row",
    "_gather_probabilities",
)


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

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # An inherited shortcut is valid only for the compute_probabilities it was written for.
        for name in _SHORTCUTS:
            owner: Any = next(base for base in cls.__mro__ if name in vars(base))
            if getattr(owner, "compute_probabilities", None) is not cls.compute_probabilities:
                setattr(cls, name, vars(Strategy)[name])

    @property
    def actions(self) -> Labels | None:
        """All actions, if the strategy defines them."""
        return None

    @property
    def is_epsilon_greedy(self) -> bool:
        """Whether compiled epsilon-greedy on `policy` and `epsilon` gives the same choices."""
        return False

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

    def probability(self, state: Hashable, action: Hashable) -> float:
        """Return the probability of `action` in `state`, when every action is legal."""
        return self._make_lookup(self.actions)(state, action)

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        """Return a scalar form of `compute_probabilities`, which may cache its results."""
        if actions is None:
            raise ValueError(
                f"{type(self).__name__} needs to know all the actions: declare them with "
                "Policy(actions=...) or Uniform(actions)"
            )
        column_of = {action: column for column, action in enumerate(actions)}
        rows: dict[Hashable, list[float]] = {}
        actions = tuple(actions)

        def lookup(state: Hashable, action: Hashable, mask: bytes | None = None) -> float:
            if (row := rows.get((state, mask))) is None:
                if len(rows) * len(actions) > MAX_CACHED_PROBABILITIES:
                    rows.clear()
                row = rows[state, mask] = self._compute_row(state, actions, mask)
            return row[column_of[action]] if action in column_of else 0.0

        return lookup

    def _compute_row(self, state: Hashable, actions: Actions, mask: bytes | None) -> list[float]:
        """Return `compute_probabilities` for one state."""
        legal = None if mask is None else np.frombuffer(mask, bool)[None]
        return list(map(float, self.compute_probabilities([state], actions, legal)[0]))

    def _gather_probabilities(self, pairs: PairVocabulary) -> FloatArray | None:
        """Return the probability of each pair, or None if there is no vectorised way."""
        return None


class CachedStrategy(Strategy):
    """Evaluates `strategy` once for each state and mask, over all `actions` of an environment."""

    def __init__(self, strategy: Strategy, actions: Labels) -> None:
        self.strategy, self._actions = strategy, tuple(actions)
        self._rows: dict[Hashable, list[float]] = {}

    @property
    def actions(self) -> Labels:
        return self._actions

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        masks = [None] * len(states) if mask is None else [row.tobytes() for row in mask]
        columns = tuple(actions)
        rows = [self._compute_row(s, columns, m) for s, m in zip(states, masks, strict=True)]
        return np.array(rows, np.float64).reshape(len(states), len(actions))

    def _compute_row(self, state: Hashable, actions: Actions, mask: bytes | None) -> list[float]:
        if actions != self._actions:
            return self.strategy._compute_row(state, actions, mask)
        key = state, mask if mask and 0 in mask and self.strategy.uses_masks else None
        if key not in self._rows:
            self._rows[key] = self.strategy._compute_row(state, actions, mask)
        return self._rows[key]


def make_missing_state_error(container: str, state: Hashable, keys: Iterable[Any]) -> ValueError:
    return ValueError(
        f"the {container} has no action for state {state!r} ({describe_label_types([state])}); "
        f"its states have type {describe_label_types(keys)}"
    )


def make_sum_error(state: Hashable, total: float) -> ValueError:
    return ValueError(f"the strategy's probabilities in state {state!r} sum to {total:g}, not 1")
