"""States as rows of numbers, for regression."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import zip_longest
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels

_MAX_INDICATOR_COUNT = 256  # shared by the fields that have categories
_MIN_FIELD_INDICATORS = 8
_RANGE_COUNT = 16
_MAX_MAGNITUDE = 1e30  # trees compare float32 values


class Field(NamedTuple):
    """The columns of one field: its number, if it has numbers, and then an indicator a category."""

    name: str
    median: float | None  # which replaces a value that is no number
    categories: dict[
        Hashable, int
    ]  # the frequent ones, with their offsets; None is a missing value
    has_text: bool
    kinds: set[type]  # of its values


class FeatureEncoder:
    """Encodes states that are like `states`, whose fields may have `names`.

    Nested tuples are flattened, and a state that is shorter than others has missing fields. A rare
    or new category sets no indicator.
    """

    def __init__(self, states: Labels, names: Sequence[str] | None) -> None:
        self._shapes: dict[str, int] = {}  # the greatest length of each tuple, by its path
        self._names = names
        columns = dict(self._split_fields(states, "state", is_fitting=True))
        counts = {path: Counter(_list_categories(values)) for path, values in columns.items()}
        limit = _MAX_INDICATOR_COUNT // max(sum(map(bool, counts.values())), 1)
        limit = max(limit, _MIN_FIELD_INDICATORS)
        self.fields = []
        for path, values in columns.items():
            frequent = counts[path].most_common(limit)
            is_complete = len(counts[path]) <= limit
            categories = [label for label, count in frequent if count > 1 or is_complete]
            has_numbers = counts[path].total() < len(values)
            self.fields.append(
                Field(
                    self._name_field(path),
                    float(np.nanmedian(_convert_numbers(values))) if has_numbers else None,
                    {label: offset for offset, label in enumerate(categories)},
                    any(label is not None for label in counts[path]),
                    set(map(type, values)),
                )
            )

    def encode_states(self, states: Labels) -> FloatArray:
        """Return [state, column]. Raise ValueError if a state has another structure or type."""
        parts: list[FloatArray | BoolArray] = []
        for field, (_, values) in zip(
            self.fields, self._split_fields(states, "state"), strict=True
        ):
            numbers = _convert_numbers(values)
            rows = np.flatnonzero(np.isnan(numbers))
            labels = [
                None if _is_number(type(values[row])) else values[row] for row in rows.tolist()
            ]
            _check_types(field, numbers, labels)
            if field.median is not None:
                parts.append(np.nan_to_num(numbers, nan=field.median)[:, None])
            offsets = np.full((len(states), 1), -1)
            offsets[rows, 0] = [field.categories.get(label, -1) for label in labels]
            parts.append(offsets == np.arange(len(field.categories)))
        # scikit-learn refuses a matrix with no columns.
        matrix = np.hstack([np.empty((len(states), 0)), *parts])
        return matrix if matrix.shape[1] else np.zeros((len(states), 1))

    def list_groupings(self, states: Labels) -> Iterator[tuple[str, IndexArray]]:
        """Yield each field's name with a code for each state: by its value, and by its range."""
        for field, (_, values) in zip(
            self.fields, self._split_fields(states, "state"), strict=True
        ):
            keys = (
                np.array(list(map(str, values)), "T")
                if field.has_text
                else _convert_numbers(values)
            )
            distinct, ranks = np.unique(keys, return_inverse=True)
            yield field.name, ranks
            if len(distinct) > _RANGE_COUNT:
                yield field.name, ranks * _RANGE_COUNT // len(distinct)

    def describe_split(self, column: int, threshold: float) -> tuple[str, str]:
        """Return the conditions that `column` is at most `threshold`, and that it is above it."""
        for name, median, categories, _, kinds in self.fields:
            if median is not None and column == 0:
                text = _format_threshold(threshold, kinds)
                sides = [f"{name} <= {text}", f"{name} > {text}"]
                if categories:
                    sides[int(median > threshold)] += " or missing"
                return sides[0], sides[1]
            column -= median is not None
            if column < len(categories):
                if (label := list(categories)[column]) is None:
                    return f"{name} is not missing", f"{name} is missing"
                return f"{name} != {label!r}", f"{name} == {label!r}"
            column -= len(categories)
        raise IndexError("column is beyond the last field")

    def _split_fields(
        self, values: Sequence[Any], path: str, is_fitting: bool = False
    ) -> Iterator[tuple[str, Sequence[Any]]]:
        """Yield the path and the values of each field that is not a tuple."""
        has_tuples = any(issubclass(kind, tuple) for kind in set(map(type, values)))
        if not (has_tuples or path in self._shapes):
            yield path, values
            return
        rows = [value if isinstance(value, tuple) else (value,) for value in values]
        longest = max(rows, key=len, default=())
        if is_fitting:
            self._shapes[path] = len(longest)
        if path not in self._shapes and len(longest) == 1:  # a list of one column gives no tuples
            yield path, [row[0] if row else None for row in rows]
            return
        if len(longest) > (length := self._shapes.get(path, 0)) or path not in self._shapes:
            raise ValueError(f"{path} has at most {length} fields in the log, got {longest!r:.200}")
        for index, (_, *column) in enumerate(zip_longest(range(length), *rows)):
            yield from self._split_fields(column, f"{path}[{index}]", is_fitting)

    def _name_field(self, path: str) -> str:
        names = self._names or ()
        for index, name in enumerate(names):
            if path.startswith(prefix := "state" if len(names) == 1 else f"state[{index}]"):
                return name + path.removeprefix(prefix)
        return path


def _is_number(kind: type) -> bool:
    return (
        issubclass(kind, Real | Decimal | np.bool_ | date | timedelta) or kind.__name__ == "NAType"
    )


def _list_categories(values: Sequence[Any]) -> list[Hashable]:
    kinds = {kind for kind in set(map(type, values)) if not _is_number(kind)}
    return [value for value in values if type(value) in kinds] if kinds else []


def _convert_numbers(values: Sequence[Any]) -> FloatArray:
    """Return NaN for each value that is no number."""
    kinds = set(map(type, values))
    if kinds != {float}:
        kinds = set(filter(_is_number, kinds))
        values = [_convert_number(value) if type(value) in kinds else math.nan for value in values]
    return np.clip(np.array(values, np.float64), -_MAX_MAGNITUDE, _MAX_MAGNITUDE)


def _convert_number(value: Any) -> float:
    """Return a time or a duration in seconds, and NaN for the NA or NaT of pandas."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return math.nan
    if isinstance(value, date):
        time = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return float(max(min(value, _MAX_MAGNITUDE), -_MAX_MAGNITUDE))


def _format_threshold(threshold: float, kinds: set[type]) -> str:
    if any(issubclass(kind, date) for kind in kinds):
        return f"{datetime.fromtimestamp(threshold, UTC):%Y-%m-%d %H:%M}"
    if any(issubclass(kind, timedelta) for kind in kinds):
        return str(timedelta(seconds=round(threshold)))
    return f"{threshold:.6g}" if abs(threshold) < 1e4 else f"{threshold:.2f}"


def _check_types(field: Field, numbers: FloatArray, labels: list[Hashable]) -> None:
    """Raise ValueError for text in a field of numbers, such as "7" for 7, or the reverse."""
    if field.median is not None and not field.has_text:
        if (label := next((label for label in labels if label is not None), None)) is not None:
            raise ValueError(f"{field.name} is a number in the log, got {label!r:.200}")
    elif field.median is None and field.has_text and len(labels) < len(numbers):
        raise ValueError(f"{field.name} is a category in the log, got {np.nanmax(numbers):g}")
