"""Confidence intervals for importance-weighted estimates of a bounded return."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcx.common.intervals import (
    Range,
    StandardError,
    Term,
    compute_interval,
    compute_unseen_count,
    intersect_ranges,
    sum_ranges,
)
from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.betting import compute_lower_bound
from mcx.estimation.importance_weights import MIN_EFFECTIVE_EPISODES
from mcx.estimation.logged_dataset import LoggedDataset, average_by_group, sum_by_cluster

_MARGIN_FACTOR = 1.07  # for skewed weights and a noisy standard error; set by experiment
_ROUNDING_SHARE = 1e-14  # of the return range


class PointEstimate(NamedTuple):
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


class WeightedTerm(NamedTuple):
    """A target's estimate and importance weights, as a term of a sum. The first is positive."""

    points: dict[str, PointEstimate]  # by method: the candidates for the centre of an interval
    shares: FloatArray  # [episode]: the normalised weights
    weights: FloatArray  # [episode]: the product of all its ratios
    max_bias: float = 0.0
    deficit: PointEstimate | None = None  # 1 minus the mean weight, if support is uncertain
    sign: int = 1
    has_exact_weights: bool = True

    def embed(self, indices: IndexArray, episode_count: int) -> WeightedTerm:
        """Express a term from the episodes at `indices` in terms of all episodes."""

        def scatter(values: FloatArray) -> FloatArray:
            return np.asarray(np.bincount(indices, values, episode_count), np.float64)

        def scatter_point(point: PointEstimate) -> PointEstimate:
            return PointEstimate(point.value, scatter(point.influence))

        return self._replace(
            points={method: scatter_point(point) for method, point in self.points.items()},
            shares=scatter(self.shares),
            weights=scatter(self.weights) * (episode_count / len(indices)),
            deficit=self.deficit and scatter_point(self.deficit),
        )


def sum_points(terms: Sequence[WeightedTerm], method: str) -> PointEstimate:
    """Return the signed sum of the estimates of `terms` by `method`."""
    point = terms[0].points[method]
    for term in terms[1:]:
        point = point.add_scaled(term.points[method], term.sign)
    return point


class IntervalCalculator:
    """Computes intervals from one set of episodes, whose clusters are independent."""

    def __init__(self, dataset: LoggedDataset) -> None:
        self.returns = returns = dataset.returns
        self.options = dataset.options
        self.candidate_methods = dataset.candidate_methods
        self._actions = None  # of one-step episodes, if those with one action count as alike
        if self.options.full_support and dataset.episodes.steps == len(returns):
            is_varying = dataset.has_many_states or not dataset.is_logger_tabular
            self._actions = dataset.step_actions if is_varying else None
        self._clusters = clusters = dataset.clusters
        self._sizes = None if clusters is None else np.bincount(clusters).astype(np.float64)
        self.effective_clusters = math.inf
        if self._sizes is not None:
            self.effective_clusters = len(returns) ** 2 / float(np.square(self._sizes).sum())

    def compute_standard_error(self, point: PointEstimate) -> StandardError:
        """Return the jackknife standard error, leaving out one cluster at a time."""
        count = len(self.returns)
        error = float(np.abs(point.influence).max())
        if 0 < error < math.inf:  # the influence is scaled so that its squares cannot overflow
            influence = sum_by_cluster(point.influence / error, self._clusters)
            if self._sizes is not None:
                influence *= (count - 1) / np.maximum(count - self._sizes, 1)
            error *= _MARGIN_FACTOR * float(np.std(influence)) * math.sqrt(len(influence) - 1)
        return StandardError(math.inf if math.isnan(error) else error, self.effective_clusters - 1)

    def compute_margin(self, point: PointEstimate) -> float:
        """Return the half-width of the normal interval, or of Student's with clusters."""
        return self.compute_standard_error(point).compute_margin(self.options.confidence)

    def compute_interval(self, terms: Sequence[WeightedTerm], method: str) -> Range:
        """Return the betting interval, within the calibrated one unless it must be guaranteed."""
        within = value_range = sum_ranges((term.sign, self.options.return_range) for term in terms)
        if self.options.interval != "guaranteed":
            within = intersect_ranges(self._compute_calibrated_interval(terms, method), value_range)
        if not all(term.has_exact_weights for term in terms):  # on which betting relies
            return within
        low, high = self._compute_betting_interval(terms, value_range, within)
        if low > high:  # the betting interval is disjoint from `within`
            low, high = self._compute_betting_interval(terms, value_range, value_range)
            # Its own bounds cross if the logged probabilities are wrong.
            if low > high or (low, high) == value_range:
                return within
        return low, high

    def reconcile(
        self, terms: Sequence[WeightedTerm], value: float, interval: Range
    ) -> tuple[float, float, float]:
        """Return the value and the interval to report. The value of a named method is kept."""
        low, high = interval
        if math.isnan(value):
            return value, low, high
        if self.options.method == "auto":
            return min(max(value, low), high), low, high
        value_range = sum_ranges((term.sign, self.options.return_range) for term in terms)
        return value, *intersect_ranges((min(low, value), max(high, value)), value_range)

    def _compute_calibrated_interval(self, terms: Sequence[WeightedTerm], method: str) -> Range:
        """Return the interval of `compute_interval`, extended for the deficits of `terms`."""
        lowest, highest = bounds = self.options.return_range
        if not all(term.shares.any() for term in terms):
            return sum_ranges((term.sign, bounds) for term in terms)
        point = sum_points(terms, method)
        shares = sum((term.sign * term.shares for term in terms[1:]), terms[0].shares)
        if self._actions is not None:
            shares = average_by_group(shares, self._actions)

        # The few episodes with a rarely logged action may have equal returns at random, so the
        # interval covers the shift that three episodes would cause by ending at a bound.
        shifts = shares * (self.returns - lowest), shares * (self.returns - highest)
        unseen_count = compute_unseen_count(self.options.confidence)
        below = unseen_count * _pop_mean_of_largest(np.maximum(*shifts))
        above = unseen_count * _pop_mean_of_largest(-np.minimum(*shifts))
        low, high = compute_interval(
            [Term(t.sign, t.points[method].value, bounds, bounds, t.max_bias) for t in terms],
            self.compute_standard_error(point),
            self.options.confidence,
            self._compute_episode_share(np.abs(shares), point),
            min_margins=(float(below), float(above)),
        )

        # The episodes behind a deficit may have either bound as their return.
        for bound in bounds if any(term.deficit for term in terms) else ():
            extreme = point
            for term in terms:
                if term.deficit:
                    shift = term.sign * (bound - term.points[method].value)
                    extreme = extreme.add_scaled(term.deficit, shift)
            margin = self.compute_margin(extreme)
            if math.isfinite(extreme.value + margin):
                low, high = min(low, extreme.value - margin), max(high, extreme.value + margin)
        return low, high

    def _compute_episode_share(self, shares: FloatArray, point: PointEstimate) -> float:
        """Return the share of an episode that the log lacks: between typical and the largest.

        With clusters it stands for as many episodes as they multiply the variance of `point`.
        """
        total, largest = float(shares.sum()), float(shares.max())
        typical = total and float(np.dot(shares, shares)) / total
        if total < MIN_EFFECTIVE_EPISODES * typical * (1 - 1e-9):
            typical = largest
        share = max(math.sqrt(typical * largest), 1 / len(shares))
        if self._clusters is None:
            return share
        inflation = math.inf  # equal outcomes show nothing of their dependence
        if (
            _ROUNDING_SHARE * self.options.span
            < (scale := np.abs(point.influence).max())
            < math.inf
        ):
            influence = point.influence / scale
            inflation = np.sum(sum_by_cluster(influence, self._clusters) ** 2) / np.sum(
                influence**2
            )
        return max(share, min(share * inflation, total / self.effective_clusters))

    def _compute_betting_interval(
        self, terms: Sequence[WeightedTerm], value_range: Range, within: Range
    ) -> Range:
        """Narrow `within` by bounds that hold at any sample size, even without support."""
        lowest, highest = self.options.return_range
        scores = np.clip((self.returns - lowest) / (highest - lowest), 0, 1)
        span = value_range[1] - value_range[0]
        risk = (1 - self.options.confidence) / 2
        interval = list(within)
        for side, sign in enumerate((1, -1)):
            # The mean of `samples` is the distance from this end of the range, divided by `span`.
            parts = [each.weights * (scores if each.sign == sign else 1 - scores) for each in terms]
            samples = sum_by_cluster(sum(parts[1:], parts[0]) / len(terms), self._clusters)
            floor = sign * (within[side] - value_range[side]) / span
            if (distance := compute_lower_bound(samples, self._sizes, risk, floor)) > floor:
                interval[side] = value_range[side] + sign * span * distance
        return interval[0], interval[1]


def _pop_mean_of_largest(values: FloatArray) -> float:
    """Return the mean of the three largest `values`, and set them to 0."""
    total = 0.0
    for _ in range(3):  # faster than a partition
        index = values.argmax()
        total, values[index] = total + values[index], 0
    return total / 3
