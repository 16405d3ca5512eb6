"""Confidence intervals for importance-weighted estimates of a bounded return."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcx.common.intervals import compute_bounded_interval, compute_margin, compute_unseen_count
from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.betting import compute_lower_bound
from mcx.estimation.weight_diagnostics import MIN_EFFECTIVE_EPISODES

_MARGIN_FACTOR = 1.07  # for skewed weights and a noisy standard error; set by experiment


@dataclass(frozen=True)
class PointEstimate:
    """An estimate, and its decrease when each episode is left out (the jackknife)."""

    value: float
    influence: FloatArray

    @classmethod
    def from_samples(cls, samples: FloatArray) -> PointEstimate:
        """Return the mean of one sample per episode."""
        mean = float(samples.mean())
        return cls(mean, (samples - mean) / max(len(samples) - 1, 1))

    def add_scaled(self, other: PointEstimate, factor: float) -> PointEstimate:
        """Return this estimate plus `factor` times an estimate from the same episodes."""
        with np.errstate(invalid="ignore", over="ignore"):
            influence = self.influence + factor * other.influence
        return PointEstimate(self.value + factor * other.value, influence)


def sum_by_cluster(values: NDArray[Any], clusters: IndexArray | None) -> FloatArray:
    """Sum per-episode `values` within each cluster. Without clusters, return them as they are."""
    return values if clusters is None else np.asarray(np.bincount(clusters, values), np.float64)


class IntervalCalculator:
    """Computes intervals from one set of episodes, whose clusters are independent.

    Each method takes importance weights for a target and, for the interval of a difference, also
    for a baseline.
    """

    def __init__(
        self,
        returns: FloatArray,
        clusters: IndexArray | None,
        return_range: tuple[float, float],
        confidence: float,
    ) -> None:
        self.returns, self.return_range, self.confidence = returns, return_range, confidence
        self.span = return_range[1] - return_range[0]
        self._clusters = clusters
        self._sizes = None if clusters is None else np.bincount(clusters).astype(np.float64)
        self.effective_clusters = math.inf
        if self._sizes is not None:
            self.effective_clusters = len(returns) ** 2 / float(np.square(self._sizes).sum())

    def compute_standard_error(self, point: PointEstimate) -> float:
        """Return the jackknife standard error, leaving out one cluster at a time."""
        influence, count = point.influence, len(self.returns)
        scale = float(np.abs(influence).max())
        if not 0 < scale < math.inf:
            return 0.0 if scale == 0 else math.inf
        influence = sum_by_cluster(influence / scale, self._clusters)
        if self._sizes is not None:
            influence *= (count - 1) / np.maximum(count - self._sizes, 1)
        return scale * float(np.std(influence)) * math.sqrt(len(influence) - 1)

    def compute_margin(self, point: PointEstimate) -> float:
        """Return the half-width of the normal interval, or of Student's with clusters."""
        error = _MARGIN_FACTOR * self.compute_standard_error(point)
        return compute_margin(error, self.confidence, self.effective_clusters - 1)

    def compute_calibrated_interval(
        self,
        point: PointEstimate,
        max_bias: float,
        shares: FloatArray,
        baseline_shares: FloatArray | None = None,
    ) -> tuple[float, float]:
        """Return the normal interval, widened by `max_bias` and for outcomes that were not logged.

        `shares` are normalised weights. The rule of three is applied with a share between a
        typical one and the largest.
        """
        lowest, highest = self.return_range
        value_range = self._get_value_range(baseline_shares is not None)
        if not shares.any() or (baseline_shares is not None and not baseline_shares.any()):
            return value_range
        if baseline_shares is not None:
            shares = shares - baseline_shares
        magnitudes = np.abs(shares)
        total, largest = float(magnitudes.sum()), float(magnitudes.max())
        typical = total and float(np.dot(magnitudes, magnitudes)) / total
        if total < MIN_EFFECTIVE_EPISODES * typical * (1 - 1e-9):
            typical = largest
        unseen_count = compute_unseen_count(self.confidence)
        unseen_share = max(
            math.sqrt(typical * largest), 1 / len(shares), total / self.effective_clusters
        )

        # The few episodes with a rarely logged action may have equal returns at random, so the
        # interval covers the shift that three episodes would cause by ending at a bound.
        shifts = shares * (self.returns - lowest), shares * (self.returns - highest)
        below, above = (
            unseen_count * _pop_mean_of_largest(shift)
            for shift in (np.maximum(*shifts), -np.minimum(*shifts))
        )
        return compute_bounded_interval(
            point.value,
            self.compute_margin(point),
            value_range,
            unseen_count * unseen_share,
            min_margins=(below, above),
            max_bias=max_bias,
        )

    def widen_for_deficits(
        self,
        interval: tuple[float, float],
        point: PointEstimate,
        deficits: Iterable[tuple[PointEstimate | None, float, float]],
    ) -> tuple[float, float]:
        """Widen the `interval` of `point` for weight that the logger may not have supported.

        Each deficit is an estimate of 1 minus a target's mean weight, or None, with that target's
        value and its sign in `point`. The missing episodes may have either bound as their return.
        """
        low, high = interval
        terms = [(deficit, value, sign) for deficit, value, sign in deficits if deficit]
        for bound in self.return_range if terms else ():
            extreme = point
            for deficit, value, sign in terms:
                extreme = extreme.add_scaled(deficit, sign * (bound - value))
            margin = self.compute_margin(extreme)
            if math.isfinite(extreme.value + margin):
                low, high = min(low, extreme.value - margin), max(high, extreme.value + margin)
        return low, high

    def compute_guaranteed_interval(
        self,
        weights: FloatArray,
        baseline_weights: FloatArray | None = None,
        within: tuple[float, float] | None = None,
    ) -> tuple[float, float]:
        """Return the betting interval, or its intersection with `within` if there is one.

        It is valid at any sample size, even if the target takes actions that the logger cannot.
        """
        scores = np.clip((self.returns - self.return_range[0]) / self.span, 0, 1)
        samples = weights * scores, weights * (1 - scores)
        if baseline_weights is not None:  # for values in [0, 1], (a - b + 1) / 2 is also in [0, 1]
            samples = (
                (samples[0] + baseline_weights * (1 - scores)) / 2,
                (samples[1] + baseline_weights * scores) / 2,
            )
        lowest, highest = value_range = self._get_value_range(baseline_weights is not None)
        within = within and (max(within[0], lowest), min(within[1], highest))
        low, high = within or value_range
        span, risk = highest - lowest, (1 - self.confidence) / 2
        floors = (low - lowest) / span, (highest - high) / span
        below, above = (
            compute_lower_bound(sum_by_cluster(values, self._clusters), self._sizes, risk, floor)
            for values, floor in zip(samples, floors, strict=True)
        )
        if below > floors[0]:
            low = lowest + span * below
        if above > floors[1]:
            high = highest - span * above
        if low <= high:
            return low, high
        if within is None:  # the bounds cross if the logged probabilities are wrong
            return value_range
        guaranteed = self.compute_guaranteed_interval(weights, baseline_weights)
        return within if guaranteed == value_range else guaranteed

    def _get_value_range(self, is_difference: bool) -> tuple[float, float]:
        return (-self.span, self.span) if is_difference else self.return_range


def _pop_mean_of_largest(values: FloatArray) -> float:
    """Return the mean of the three largest `values`, and set them to 0."""
    total = 0.0
    for _ in range(3):  # faster than a partition
        index = values.argmax()
        total, values[index] = total + values[index], 0
    return total / 3
