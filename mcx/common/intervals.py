"""Confidence intervals for a mean return, shared by `evaluate` and `estimate`."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

lazy from scipy.special import stdtrit

from mcx.common.limits import MAX_REWARD
from mcx.common.validation import check_fraction

type Range = tuple[float, float]

# Padding as a fraction of the range, so that rounding cannot exclude a true value at a bound.
_ROUNDING_TOLERANCE = 1e-9


def check_confidence(confidence: Any) -> float:
    """Return `confidence` as a float strictly between 0 and 1."""
    if isinstance(confidence, Real) and not 0 < float(confidence) < 1:
        raise ValueError(f"confidence must lie strictly between 0 and 1, got {confidence!r}")
    return check_fraction("confidence", confidence)


def check_return_range(return_range: Any) -> Range:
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


def check_return_in_range(value: float, return_range: Range, location: str) -> None:
    """Raise ValueError, naming `location`, if `value` is outside the range beyond rounding."""
    lowest, highest = return_range
    tolerance = 1e-6 * (highest - lowest) + 1e-12 * max(-lowest, highest)
    if not lowest - tolerance <= value <= highest + tolerance:
        raise ValueError(
            f"{location} has the return {value:.15g}, which is outside return_range={return_range}"
        )


class StandardError(NamedTuple):
    """The standard error of a mean. `is_resolved` is False if the sample is too short for it."""

    value: float
    degrees_of_freedom: float
    is_resolved: bool = True

    def compute_margin(self, confidence: float) -> float:
        """Return the half-width of Student's interval, or infinity if it is undefined."""
        if math.isnan(self.value) or self.degrees_of_freedom <= 0:
            return math.inf
        return -self.value * float(stdtrit(self.degrees_of_freedom, (1 - confidence) / 2))


class Term(NamedTuple):
    """One mean return in a signed sum. A value has one term, and a difference has two."""

    sign: int
    value: float
    value_range: Range  # bounds on the true mean, which may be infinite
    outcome_range: Range  # bounds on a return that is too rare to be in the sample
    max_bias: float = 0.0  # a bound on the systematic error of `value`


def sum_ranges(signed_ranges: Iterable[tuple[int, Range]]) -> Range:
    """Return the range of a signed sum, given the sign and the range of each term."""
    low = high = 0.0
    for sign, (lowest, highest) in signed_ranges:
        low += lowest if sign > 0 else -highest
        high += highest if sign > 0 else -lowest
    return low, high


def intersect_ranges(first: Range, second: Range) -> Range:
    """Return the intersection. Its bounds are in decreasing order if it is empty."""
    return max(first[0], second[0]), min(first[1], second[1])


def compute_unseen_count(confidence: float) -> float:
    """Return the largest expected count of an outcome that plausibly never occurs: 3 at 95%."""
    return -math.log1p(-confidence)


def compute_interval(
    terms: Sequence[Term],
    error: StandardError,
    confidence: float,
    episode_share: float,
    min_margins: Range = (0.0, 0.0),
) -> Range:
    """Return Student's interval for the sum of `terms`, widened for rare outcomes and for bias.

    `error` is the standard error of the sum, and `episode_share` is the weight of one episode in
    it. By the rule of three, the sample may lack a few episodes at either end of the outcome range.
    Their shift is added to the margin in quadrature, and the result is at least `min_margins`.
    """
    lowest, highest = value_range = sum_ranges((term.sign, term.value_range) for term in terms)
    value = sum(term.sign * term.value for term in terms)
    margin = error.compute_margin(confidence)
    if not math.isfinite(value + margin):
        return value_range
    centre = min(max(value, lowest), highest)
    outcomes = sum_ranges((term.sign, term.outcome_range) for term in terms)
    unseen_share = compute_unseen_count(confidence) * episode_share
    padding = sum(term.max_bias for term in terms)
    if math.isfinite(highest - lowest):
        padding += _ROUNDING_TOLERANCE * (highest - lowest)
    below = max(math.hypot(margin, unseen_share * (centre - outcomes[0])), min_margins[0])
    above = max(math.hypot(margin, unseen_share * (outcomes[1] - centre)), min_margins[1])
    return intersect_ranges((centre - below - padding, centre + above + padding), value_range)
