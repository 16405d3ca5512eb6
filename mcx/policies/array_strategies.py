"""Strategies that are given as a table of probabilities."""

import operator
from collections.abc import Hashable
from typing import Any, final

import numpy as np

from mcx._core.episodes import PairVocabulary, validate_probability
from mcx.common.labels import describe_label_types
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.policies.base_strategy import (
    Lookup,
    Mask,
    Strategy,
    make_missing_state_error,
    make_sum_error,
)
from mcx.policies.policy import parse_actions


@final
class ArrayStrategy(Strategy):
    """A copy of probabilities [state, action], for integer states and actions from 0."""

    uses_masks = False

    def __init__(self, probabilities: Any) -> None:
        array = np.asarray(probabilities)
        if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(
                f"an array strategy holds probabilities [state, action], got {array.dtype} of "
                f"shape {array.shape}; for one action in each state, use Deterministic"
            )
        self._actions = range(array.shape[1])
        self.array = _parse_table(array, range(len(array)), self._actions)

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        if len(actions) != self.array.shape[1]:
            raise ValueError(f"the array has {self.array.shape[1]} actions, not {len(actions)}")
        rows, columns = self._find_indices(0, states), self._find_indices(1, actions)
        return np.asarray(self.array[np.ix_(rows, columns)])

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        get_item, (row_count, column_count) = self.array.item, self.array.shape

        def lookup(state: Any, action: Any, mask: bytes | None = None) -> float:
            is_integer = type(state) is type(action) is int
            if is_integer and 0 <= state < row_count and 0 <= action < column_count:
                return get_item(state, action)
            return get_item(self._find_index(0, state), self._find_index(1, action))

        return lookup

    def _gather_probabilities(self, pairs: PairVocabulary) -> FloatArray | None:
        try:
            rows = self._find_indices(0, pairs.states)
            columns = self._find_indices(1, pairs.actions)
        except ValueError:  # either a final state, or an error that the scalar path will locate
            return None
        return np.asarray(self.array[rows[pairs.pair_state], columns[pairs.pair_action]])

    def _find_index(self, axis: int, label: Any) -> int:
        if isinstance(label, float | np.floating | np.bool_) and float(label).is_integer():
            label = int(label)
        if hasattr(label, "__index__") and 0 <= label < self.array.shape[axis]:
            return operator.index(label)
        kind = ("state", "action")[axis]
        raise ValueError(
            f"an array of shape {self.array.shape} has no {kind} {label!r} "
            f"({describe_label_types([label])})"
        )

    def _find_indices(self, axis: int, labels: Labels) -> IndexArray:
        if set(map(type, labels)) == {int}:
            indices = np.array(labels)
            if indices.min() >= 0 and indices.max() < self.array.shape[axis]:
                return indices
        return np.array([self._find_index(axis, label) for label in labels], np.intp)


@final
class LabelledArrayStrategy(Strategy):
    """A copy of a DataFrame of probabilities, with states as its index and actions as columns."""

    uses_masks = False
    may_be_partial = True

    def __init__(self, frame: Any) -> None:
        states = frame.index.tolist()
        self._actions = parse_actions(frame.columns.tolist())
        if (row := find_first(frame.index.duplicated())) is not None:
            raise ValueError(f"the DataFrame's index has state {states[row]!r} more than once")
        self._row_of = {state: row for row, state in enumerate(states)}
        self._column_of = {action: column for column, action in enumerate(self._actions)}
        self._array = _parse_table(frame.to_numpy(float, na_value=np.nan), states, self._actions)

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        if not self._column_of.keys() <= set(actions):
            raise ValueError(
                f"the DataFrame's columns {list(self._column_of)} are not among the actions "
                f"{list(actions)}"
            )
        rows = self._array[[self._find_row(state) for state in states]]
        columns = np.array([self._column_of.get(action, -1) for action in actions])
        return np.where(columns >= 0, rows[:, columns], 0.0)

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        def lookup(state: Hashable, action: Hashable, mask: bytes | None = None) -> float:
            row, column = self._find_row(state), self._column_of.get(action)
            return 0.0 if column is None else self._array.item(row, column)

        return lookup

    def _find_row(self, state: Hashable) -> int:
        if state not in self._row_of:
            raise make_missing_state_error("DataFrame", state, self._row_of)
        return self._row_of[state]


def _parse_table(values: Any, states: Labels, actions: Labels) -> FloatArray:
    """Return a float64 copy of `values`, whose rows must be probability distributions."""
    table: FloatArray = values.astype(np.float64, order="C")
    for row, column in zip(*np.nonzero(~((table >= 0) & (table <= 1))), strict=True):
        name = f"probability of action {actions[column]!r} in state {states[row]!r}"
        table[row, column] = validate_probability(table[row, column], name, True)
    sums = table.sum(axis=1)
    if (invalid := find_first(abs(sums - 1) > STRATEGY_SUM_TOLERANCE)) is not None:
        raise make_sum_error(states[invalid], sums[invalid])
    return table
