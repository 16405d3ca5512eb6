"""Confidence intervals for the results of `evaluate` and `evaluate_many`."""

import math
from dataclasses import dataclass, field

from mcx.common.estimate import Estimate, UnendingEstimate
from mcx.common.intervals import (
    Range,
    StandardError,
    Term,
    compute_interval,
    compute_unseen_count,
    intersect_ranges,
)
from mcx.runners.return_summary import ReturnSummary, is_squarable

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
    has_default_limit : bool
        Whether the returns are undiscounted, and only DEFAULT_MAX_STEPS truncates an episode.
    """

    summary: ReturnSummary
    confidence: float
    return_range: Range | None
    mean_squares: dict[int, float] = field(default_factory=dict)
    reward_range: Range = (0.0, 0.0)
    has_default_limit: bool = False

    def restrict_range(self, bounds: Range) -> None:
        """Intersect `return_range` with `bounds`."""
        self.return_range = intersect_ranges(self.return_range or bounds, bounds)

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

    def compute_standard_error(self, index: int, baseline: int | None = None) -> StandardError:
        """Return the standard error of `estimate_mean`, with no allowance for missed outcomes."""
        return self.summary.compute_standard_error(index, baseline)

    def estimate_mean(self, index: int, baseline: int | None = None) -> Estimate:
        """Estimate the mean return of strategy `index`, less that of `baseline` if it is given."""
        summary, count = self.summary, self.summary.episode_count
        signs = {index: 1} if baseline is None else {index: 1, baseline: -1}
        truncated_share = max(map(summary.truncated_counts.item, signs)) / count
        if index == baseline:
            return Estimate(0.0, 0.0, 0.0, self.confidence, count, truncated_share)
        terms = [self._create_term(*each) for each in signs.items()]
        value = sum(term.sign * term.value for term in terms)
        error = summary.compute_standard_error(index, baseline)
        doubts = () if error.is_resolved else (_SHORT_RUN_DOUBT,)
        interval = compute_interval(terms, error, self.confidence, 1 / count)
        if not self.mean_squares.keys().isdisjoint(signs):
            interval = intersect_ranges(interval, self._compute_table_interval(signs, error))
        elif self.return_range is None and all(len(set(term.outcome_range)) == 1 for term in terms):
            interval, doubts = _UNBOUNDED, (_EQUAL_RETURNS_DOUBT,)
        is_unending = self.has_default_limit and all(summary.truncated_counts[[*signs]] == count)
        result_type = UnendingEstimate if is_unending else Estimate
        return result_type(value, *interval, self.confidence, count, truncated_share, doubts=doubts)

    def _create_term(self, index: int, sign: int) -> Term:
        mean = self.summary.means.item(index)
        minimum, maximum = self.get_observed_range(index)
        if self.return_range is None:
            return Term(sign, mean, _UNBOUNDED, (minimum, maximum))
        # Rounding may put a sampled return outside `return_range`.
        bounds = min(self.return_range[0], minimum), max(self.return_range[1], maximum)
        return Term(sign, mean, bounds, bounds)

    def _compute_table_interval(self, signs: dict[int, int], error: StandardError) -> Range:
        """Bound the effect of missed outcomes by `mean_squares`, or else by `reward_range`."""
        summary, count = self.summary, self.summary.episode_count
        missing_variance = sum(
            max(self.mean_squares.get(index, 0) - summary.compute_variance(index), 0)
            for index in signs
        )
        lowest, highest = self.reward_range
        is_exact = math.isfinite(missing_variance) and is_squarable(max(-lowest, highest))
        if is_exact:
            lowest = highest = 0.0
            missing_error = math.sqrt(missing_variance / count)
            error = error._replace(value=math.hypot(error.value, missing_error))
        terms = []
        for index, sign in signs.items():
            mean = summary.means.item(index)
            # The two variances of a difference do not reveal a rare difference of ordinary returns.
            is_complete = is_exact and len(signs) == 1
            minimum, maximum = (mean, mean) if is_complete else self.get_observed_range(index)
            terms.append(Term(sign, mean, _UNBOUNDED, (minimum + lowest, maximum + highest)))
        return compute_interval(terms, error, self.confidence, 1 / count)
