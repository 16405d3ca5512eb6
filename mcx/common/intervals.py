"""Confidence intervals for a mean return, shared by `evaluate` and `estimate`."""

import math
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit

from mcx.common.limits import MAX_REWARD
from mcx.common.validation import check_fraction

# Padding as a fraction of the range, so that rounding cannot exclude a true value at a bound.
_ROUNDING_TOLERANCE = 1e-9


def check_confidence(confidence: Any) -> float:
    """Return `confidence` as a float strictly between 0 and 1."""
    if isinstance(confidence, Real) and not 0 < float(confidence) < 1:
        raise ValueError(f"confidence must lie strictly between 0 and 1, got {confidence!r}")
    return check_fraction("confidence", confidence)


def check_return_range(return_range: Any) -> tuple[float, float]:
    """Return `return_range` as two finite floats in increasing order."""
    try:
        lowest, highest = map(float, return_range)
    except TypeError, ValueError:
        raise TypeError(f"return_range must be (lowest, highest), got {return_range!r}") from None
    if not -MAX_REWARD <= lowest < highest <= MAX_REWARD:
        raise ValueError(
            f"return_range must be two finite numbers in increasing order, got {return_range!r}"
        )
    return lowest, highest


def check_return_in_range(value: float, return_range: tuple[float, float], location: str) -> None:
    """Raise ValueError, naming `location`, if `value` is outside the range beyond rounding."""
    lowest, highest = return_range
    tolerance = 1e-6 * (highest - lowest) + 1e-12 * max(-lowest, highest)
    if not lowest - tolerance <= value <= highest + tolerance:
        raise ValueError(
            f"{location} has the return {value:.15g}, which is outside return_range={return_range}"
        )


def compute_margin(
    standard_error: float, confidence: float, degrees_of_freedom: float = math.inf
) -> float:
    """Return the half-width of Student's interval, or infinity if it is undefined."""
    if math.isnan(standard_error) or degrees_of_freedom <= 0:
        return math.inf
    return -standard_error * float(stdtrit(degrees_of_freedom, (1 - confidence) / 2))


def compute_unseen_count(confidence: float) -> float:
    """Return the largest expected count of an outcome that plausibly never occurs: 3 at 95%."""
    return -math.log1p(-confidence)


def compute_bounded_interval(
    value: float,
    margin: float,
    value_range: tuple[float, float],
    unseen_probability: float,
    *,
    min_margins: tuple[float, float] = (0.0, 0.0),
    max_bias: float = 0.0,
) -> tuple[float, float]:
    """Widen ``value +- margin`` to allow for a rare outcome at either bound of `value_range`.

    Parameters
    ----------
    value, margin : float
        The point estimate and the half-width of its normal or Student interval.
    value_range : tuple of float
        Finite bounds on any one outcome. The interval is clipped to them.
    unseen_probability : float
        The probability of an outcome that the sample may have missed. By the rule of three it is
        ``compute_unseen_count(confidence) / n`` for n equally weighted episodes. The shift that
        such an outcome would cause is added to `margin` in quadrature.
    min_margins : tuple of float
        Lower bounds on the resulting margins below and above `value`.
    max_bias : float
        A bound on the systematic error, added to both margins.

    Returns
    -------
    low, high : float
    """
    lowest, highest = value_range
    if not math.isfinite(value + margin):
        return value_range
    centre = min(max(value, lowest), highest)
    shifts = unseen_probability * np.array([centre - lowest, highest - centre])
    below, above = np.maximum(np.hypot(margin, shifts), min_margins).tolist()
    padding = max_bias + _ROUNDING_TOLERANCE * (highest - lowest)
    return max(centre - below - padding, lowest), min(centre + above + padding, highest)
