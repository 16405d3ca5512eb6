"""Validation of scalar parameters. Each `check_*` function returns the value as a plain type."""

import operator
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np

from mcx.common.types import BoolArray


def check_fraction(name: str, value: Any) -> float:
    """Return `value` as a float in [0, 1]."""
    if type(value) is not float and not isinstance(value, Real):
        raise TypeError(f"{name} must be a number between 0 and 1, not {value!r}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")
    return float(value)


def check_gamma(value: Any) -> float:
    """Return the discount factor as a float in [0, 1]."""
    return check_fraction("gamma", value)


def check_count(name: str, value: Any, minimum: int = 1, maximum: int = 10**15) -> int:
    """Return `value` as an int in [minimum, maximum]. An integral float such as 1e6 is accepted."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    count = operator.index(value)
    if not minimum <= count <= maximum:
        raise ValueError(f"{name} must lie between {minimum} and {maximum:,}, not {count}")
    return count


def check_jobs(value: Any) -> int | None:
    """Return `n_jobs` as None or a nonzero int, in joblib's convention."""
    if value is not None and check_count("n_jobs", value, -1024, 1_000_000) == 0:
        raise ValueError("n_jobs must be a number of workers, or -1 for one per core, not 0")
    return None if value is None else int(value)


def check_choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return `value`, which must be one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def check_flag(name: str, value: Any) -> bool:
    """Return `value` as a bool. Only False, True, 0 and 1 are accepted."""
    if not isinstance(value, int | np.bool_) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def find_first(condition: BoolArray) -> int | None:
    """Return the flat index of the first true element of `condition`, or None if there is none."""
    return int(condition.argmax()) if condition.any() else None
