"""Confidence intervals for the results of `evaluate` and `evaluate_many`."""

import math
from dataclasses import dataclass, field, replace

from mcx.common.estimate import Estimate
from mcx.common.intervals import compute_bounded_interval, compute_margin, compute_unseen_count
from mcx.runners.return_summary import ReturnSummary, StandardError, is_squarable

type Range = tuple[float, float]

_UNBOUNDED = -math.inf, math.inf
# A range is loose if it exceeds the observed range by this factor, and if a missed outcome at its
# bound shifts the mean by this many standard errors, which widens a 95% interval by about 5%.
_LOOSE_RANGE_RATIO = 1.5
_LOOSE_SHIFT = 0.65

_EQUAL_RETURNS_DOUBT = (
    "all returns were equal, so the size of a rarer outcome is unknown; pass return_range= to "
    "bound the interval."
)
_SHORT_RUN_DOUBT = (
    "the returns are correlated over a large part of the run, so the interval may be too narrow; "
    "use more episodes."
)


@dataclass
class ReturnEstimator:
    """Student intervals, widened for outcomes that are too rare to be represented in the sample.

    Attributes
    ----------
    summary : ReturnSummary
        The sampled returns.
    confidence : float
        The confidence level.
    return_range : tuple of float or None
        Bounds on any return. Without them, a missed outcome is assumed to be as extreme as the
        observed ones.
    mean_squares : dict
        By strategy index, a table's exact mean squared deviation from the sample mean, or infinity
        if it is too costly. It limits the effect of missed outcomes better than a loose range.
    reward_range : tuple of float
        Bounds on a table's rewards, and 0. In place of an infinite mean square, a missed outcome
        is assumed to exceed the observed ones by at most one reward.
    """

    summary: ReturnSummary
    confidence: float
    return_range: Range | None
    mean_squares: dict[int, float] = field(default_factory=dict)
    reward_range: Range = (0.0, 0.0)

    def restrict_range(self, bounds: Range) -> None:
        """Intersect `return_range` with `bounds`."""
        self.return_range = _intersect_ranges(self.return_range or bounds, bounds)

    def get_observed_range(self, index: int) -> Range:
        """Return the smallest and largest sampled return of a strategy."""
        return self.summary.minima.item(index), self.summary.maxima.item(index)

    def compute_max_deviation(self, index: int) -> float:
        """Return the largest distance from a strategy's mean to a bound of `return_range`."""
        mean = self.summary.means.item(index)
        return max(abs(bound - mean) for bound in self.return_range or _UNBOUNDED)

    def has_loose_range(self, index: int) -> bool:
        """Return whether an entry in `mean_squares` may narrow an interval appreciably."""
        lowest, highest = self.return_range or _UNBOUNDED
        (minimum, maximum), count = self.get_observed_range(index), self.summary.episode_count
        if count == 1 or highest - lowest <= _LOOSE_RANGE_RATIO * (maximum - minimum):
            return False
        if len(self.summary.means) > 1:  # a difference has a smaller standard error
            return True
        shift = compute_unseen_count(self.confidence) / count * self.compute_max_deviation(index)
        return shift > _LOOSE_SHIFT * math.sqrt(self.summary.compute_variance(index) / count)

    def estimate_mean(self, index: int, baseline: int | None = None) -> Estimate:
        """Estimate the mean return of strategy `index`, less that of `baseline` if it is given."""
        summary, count = self.summary, self.summary.episode_count
        indices = [index] if baseline is None else [index, baseline]
        truncated_share = max(summary.truncated_counts.item(each) for each in indices) / count
        if index == baseline:
            return Estimate(0.0, 0.0, 0.0, self.confidence, count, truncated_share)
        value = summary.means.item(index)
        value -= 0 if baseline is None else summary.means.item(baseline)
        error = summary.compute_standard_error(index, baseline)
        observed = _subtract_ranges(*map(self.get_observed_range, indices))
        doubts = () if error.is_resolved else (_SHORT_RUN_DOUBT,)
        if self.return_range is not None:
            bounds = _subtract_ranges(*[self.return_range] * len(indices))
            bounds = min(bounds[0], observed[0]), max(bounds[1], observed[1])  # against rounding
            margin = compute_margin(error.value, self.confidence, error.degrees_of_freedom)
            unseen_probability = compute_unseen_count(self.confidence) / count
            interval = compute_bounded_interval(value, margin, bounds, unseen_probability)
            if not self.mean_squares.keys().isdisjoint(indices):
                table_interval = self._compute_table_interval(value, error, observed, indices)
                interval = _intersect_ranges(interval, table_interval)
        elif observed[0] == observed[1]:
            interval, doubts = _UNBOUNDED, (_EQUAL_RETURNS_DOUBT,)
        else:
            interval = self._compute_interval(value, error, observed)
        return Estimate(value, *interval, self.confidence, count, truncated_share, doubts=doubts)

    def _compute_table_interval(
        self, value: float, error: StandardError, observed: Range, indices: list[int]
    ) -> Range:
        missing_variance = sum(
            max(self.mean_squares.get(index, 0) - self.summary.compute_variance(index), 0)
            for index in indices
        )
        max_reward = max(map(abs, self.reward_range))
        if not (math.isfinite(missing_variance) and is_squarable(max_reward)):
            low, high = _subtract_ranges(*[self.reward_range] * len(indices))
            return self._compute_interval(value, error, (observed[0] + low, observed[1] + high))
        missing_error = math.sqrt(missing_variance / self.summary.episode_count)
        error = replace(error, value=math.hypot(error.value, missing_error))
        # The two variances do not reveal a rare difference between ordinary returns.
        return self._compute_interval(value, error, observed if indices[1:] else (value, value))

    def _compute_interval(self, value: float, error: StandardError, outcomes: Range) -> Range:
        """Allow for a missed outcome at each end of `outcomes`, which does not bound the result."""
        margin = compute_margin(error.value, self.confidence, error.degrees_of_freedom)
        probability = compute_unseen_count(self.confidence) / self.summary.episode_count
        below, above = (math.hypot(margin, probability * (value - end)) for end in outcomes)
        return value - below, value + above


def _subtract_ranges(first: Range, second: Range = (0.0, 0.0)) -> Range:
    return first[0] - second[1], first[1] - second[0]


def _intersect_ranges(first: Range, second: Range) -> Range:
    return max(first[0], second[0]), min(first[1], second[1])
