"""Conversion of user-supplied columns to validated arrays."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcx._core.episodes import annotate_error, encode_labels, validate_number, validate_probability
from mcx.common.labels import normalize_label
from mcx.common.limits import MAX_EPISODE_STEPS, MAX_REWARD
from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels
from mcx.common.validation import find_first

type LocationFormatter = Callable[[int], str]  # row index -> its location in an error message
type Column = NDArray[Any] | list[Any]


def as_column(name: str, values: Any) -> Column:
    """Return an array if `values` has a dtype, else a list: NumPy would make [1, "a"] all text."""
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise ValueError(f"{name} has masked entries, first at index {np.argmax(values.mask)}")
    if hasattr(values, "__array__") and (array := np.asarray(values)).ndim:
        return array if array.flags.aligned else array.copy()
    if isinstance(values, str | bytes | np.ndarray) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a sequence, not {values!r}")
    return list(values)


def encode_label_column(
    name: str, column: Column, locate: LocationFormatter
) -> tuple[Labels, IndexArray]:
    """Return labels and each row's index into them. A row that is an array becomes a flat tuple."""
    if isinstance(column, np.ndarray):
        if column.ndim == 1 and column.size and column.dtype.kind in "iu":
            # One pass gives a bound below twice the maximum, which is negative if any entry is.
            bound = int(np.bitwise_or.reduce(column))
            if 0 <= bound < 4 * column.size + 1024:
                return range(bound + 1), column
        is_flat = column.ndim == 1
        fields = column if is_flat else column.reshape(len(column), math.prod(column.shape[1:])).T
        cells = list(fields) if column.dtype.kind in "mM" else fields.tolist()
        column = cells if is_flat else list(zip(*cells, strict=True))

    def describe(row: int) -> str:
        return f"{locate(row)}: the {name}"

    try:
        return encode_labels(column, describe)
    except TypeError:  # some cell is unhashable
        cells = [normalize_label(x) if isinstance(x, np.ndarray) else x for x in column]
        return encode_labels(cells, describe)


def parse_rewards(values: Any, locate: LocationFormatter) -> FloatArray:
    """Return `values` as finite float64 rewards."""
    return _parse_numbers("rewards", values, locate, validate_number, -MAX_REWARD, MAX_REWARD)


def parse_probabilities(
    values: Any, locate: LocationFormatter, name: str = "probability", may_be_zero: bool = False
) -> FloatArray:
    """Return `values` as float64 probabilities, clipping those that rounding has put above 1."""
    validate = partial(validate_probability, name=name, may_be_zero=may_be_zero)
    minimum = 0 if may_be_zero else np.nextafter(0, 1)
    return _parse_numbers("probabilities", values, locate, validate, minimum, 1)


def _parse_numbers(
    name: str,
    values: Any,
    locate: LocationFormatter,
    validate: Callable[[Any], float],
    minimum: float,
    maximum: float,
) -> FloatArray:
    column = as_column(name, values)
    if isinstance(column, np.ndarray) and column.ndim != 1:
        raise ValueError(f"{name} must be flat, not of shape {column.shape}")
    rows: Iterable[Any]
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        numbers = np.require(column, np.float64, ["C", "A"])
        if not numbers.size or (minimum <= numbers.min() and numbers.max() <= maximum):
            return numbers
        numbers, rows = numbers.copy(), np.flatnonzero(~(minimum <= numbers) | (numbers > maximum))
    else:
        column = column.tolist() if isinstance(column, np.ndarray) else column
        numbers, rows = np.empty(len(column)), range(len(column))
    for row in rows:
        try:
            numbers[row] = validate(column[row])
        except (TypeError, ValueError) as error:
            raise annotate_error(error, locate(int(row))) from None
    return numbers


def parse_lengths(values: Any) -> NDArray[np.int64]:
    """Return a copy of `values` as episode lengths."""
    lengths = np.asarray(as_column("lengths", values))
    if lengths.ndim != 1 or (lengths.size and lengths.dtype.kind not in "iu"):
        raise TypeError(
            "lengths must be a flat sequence of whole numbers, "
            f"got {lengths.dtype} of shape {lengths.shape}"
        )
    if (episode := find_first((lengths < 1) | (lengths > MAX_EPISODE_STEPS))) is not None:
        raise ValueError(
            f"episode {episode}: lengths must lie between 1 and {MAX_EPISODE_STEPS:,}, "
            f"not {lengths[episode]}"
        )
    return lengths.astype(np.int64)


def locate_row(lengths: ArrayLike, row: int) -> str:
    ends = np.cumsum(parse_lengths(lengths))
    episode = int(np.searchsorted(ends, row, side="right"))
    return f"episode {episode}, step {row - (ends[episode - 1] if episode else 0)} (row {row})"


def check_column_sizes(unit: str, expected: int, **columns: Any) -> None:
    for name, column in columns.items():
        if column is not None and len(column) != expected:
            raise ValueError(
                f"the lengths add up to {expected} {unit}s, but {name} has {len(column)} entries"
            )


def parse_terminated(values: ArrayLike) -> BoolArray:
    flags = np.asarray(values)
    if flags.ndim != 1 or not (flags.dtype == bool or np.isin(flags, (0, 1)).all()):
        raise TypeError(f"terminated must hold True or False for each episode, got {values!r:.80}")
    return flags.astype(bool)
