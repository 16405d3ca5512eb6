"""Labels: the hashable, plain-Python forms of states and actions."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

_SCALAR_TYPES = frozenset([int, str, float, bool, type(None)])
_DESCRIBED_LABEL_COUNT = 1000


def normalize_label(value: Any, *, flatten_lists: bool = True) -> Any:
    """Return the label of an observation, an action or a cell of a log.

    Parameters
    ----------
    value : object
        A NumPy scalar becomes a Python scalar, an array a flat tuple, a list a tuple, a set a
        frozenset, and a mapping a tuple of (key, label) pairs sorted by key.
    flatten_lists : bool, default True
        Whether equally long nested lists of numbers are flattened, as an array is. Pass False for
        formats such as JSON, in which a list may stand for a tuple.

    Returns
    -------
    Hashable
        The label. A value of any other type is returned unchanged.

    Examples
    --------
    >>> normalize_label({"lives": 3, "grid": np.eye(2, dtype=int)})
    (('grid', (1, 0, 0, 1)), ('lives', 3))
    """
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, np.number | np.bool_ | np.str_) and not isinstance(value, np.timedelta64):
        return value.item()
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "mM":  # tolist() would turn nanosecond times into integers
            return tuple(value.flat) if value.ndim else value[()]
        if value.ndim and value.dtype != object:
            return tuple(value.ravel().tolist())
        return normalize_label(
            value.ravel().tolist() if value.ndim else value.item(), flatten_lists=flatten_lists
        )
    if isinstance(value, Mapping):
        value = tuple([(key, value[key]) for key in sorted(value, key=str)])
    if not isinstance(value, list | tuple):
        return frozenset(value) if isinstance(value, set) else value
    parts = tuple([normalize_label(part, flatten_lists=flatten_lists) for part in value])
    if flatten_lists and isinstance(value, list) and _is_nested_array(value, parts):
        return tuple([number for part in parts for number in part])
    return parts


def _is_nested_array(rows: list[Any], labels: tuple[Any, ...]) -> bool:
    return (
        all(isinstance(row, list | np.ndarray) and len(row) == len(rows[0]) for row in rows)
        and all(isinstance(number, int | float) for label in labels for number in label)
    )  # fmt: skip


def have_compatible_types(first: Iterable[Hashable], second: Iterable[Hashable]) -> bool:
    """Return whether the types allow a label of `first` to equal a label of `second`.

    They do not for "7" and 7, for (0,) and 0, or for pairs and triples.
    """
    return not set(map(_get_structure, first)).isdisjoint(map(_get_structure, second))


def _get_structure(label: Hashable) -> Hashable:
    if isinstance(label, tuple):
        return tuple(map(_get_structure, label))
    return str if isinstance(label, str) else object


def describe_label_types(labels: Iterable[Hashable]) -> str:
    """Return the types of the first 1,000 labels, such as "int | tuple[int, str]"."""
    names = sorted(set(map(_describe_type, islice(labels, _DESCRIBED_LABEL_COUNT))))
    return " | ".join(names if len(names) <= 4 else [*names[:4], "..."])


def _describe_type(label: Hashable) -> str:
    if not isinstance(label, tuple) or not label:
        return type(label).__name__
    if len(label) > 6:
        return f"tuple[{len(label)} x {describe_label_types(label)}]"
    return f"tuple[{', '.join(map(_describe_type, label))}]"
