"""A simulator's states as rows of numbers."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from operator import call
from typing import Any, Self

import numpy as np

from mcx.common.types import FloatArray

FIELD_BYTES = 8  # every field is stored as a double
MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class StateLayout:
    """The fields of a state.

    Attributes
    ----------
    field_types : tuple
        int or float for each field.
    tuple_type : type or None
        tuple or a named tuple's class; None if a state is one number.
    shape : tuple of int or None
        The number of values of each field, if the states are declared.
    """

    field_types: tuple[type, ...]
    tuple_type: Any = tuple
    shape: tuple[int, ...] | None = None

    @classmethod
    def from_declaration(cls, states: int | tuple[int, ...]) -> Self:
        if isinstance(states, int):
            return cls((int,), None, (states,))
        return cls((int,) * len(states), tuple, states)

    def promote(self, field_types: tuple[type, ...]) -> Self:
        """Return the layout that also holds `field_types`, if they are equally many."""
        if len(field_types) != len(self.field_types):
            return self
        pairs = zip(self.field_types, field_types, strict=True)
        return replace(self, field_types=tuple(float if float in pair else int for pair in pairs))

    def to_label(self, fields: Iterable[float]) -> Hashable:
        """Return the state that has `fields`."""
        values = tuple(map(call, self.field_types, fields, strict=True))
        label: Hashable = self._make_tuple(values) if self.tuple_type else values[0]
        return label

    def to_labels(self, rows: FloatArray) -> list[Any]:
        """Return the state of each row."""
        columns: list[list[Any]] = [
            column.astype(np.int64 if field_type is int else np.float64).tolist()
            for column, field_type in zip(rows.T, self.field_types, strict=True)
        ]
        if self.tuple_type is None:
            return columns[0]
        return list(map(self._make_tuple, zip(*columns, strict=True)))

    @property
    def _make_tuple(self) -> Any:
        return getattr(self.tuple_type, "_make", tuple)


def count_doubles(byte_count: int) -> int:
    """Return the number of doubles that hold `byte_count` bytes."""
    return -(-byte_count // FIELD_BYTES)
