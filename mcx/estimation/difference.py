"""Paired estimates of the difference between two targets' values."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mcx.common.estimate import Estimate
from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.intervals import IntervalCalculator, PointEstimate
from mcx.estimation.result import LogEstimate
from mcx.estimation.weight_diagnostics import MIN_EFFECTIVE_EPISODES

# Weighted per-decision replaces the doubly robust estimate below this ratio of their errors.
MAX_ERROR_RATIO = 0.8


@dataclass(frozen=True)
class TargetEstimate:
    """A target's result, with the per-episode terms that a paired interval needs."""

    result: LogEstimate
    point: PointEstimate  # by the requested method; doubly robust for "auto" and "model"
    model_free_point: PointEstimate | None  # weighted per-decision, if it may replace `point`
    shares: FloatArray
    weights: FloatArray
    max_bias: float = 0.0
    deficit: PointEstimate | None = None  # 1 minus the mean weight, if support is uncertain

    def embed(self, indices: IndexArray, episode_count: int) -> TargetEstimate:
        """Express an estimate from the episodes at `indices` in terms of all episodes."""

        def scatter(values: FloatArray) -> FloatArray:
            return np.asarray(np.bincount(indices, values, episode_count), np.float64)

        def scatter_point(point: PointEstimate) -> PointEstimate:
            return PointEstimate(point.value, scatter(point.influence))

        return replace(
            self,
            result=replace(self.result, excluded_episodes=episode_count - len(indices)),
            point=scatter_point(self.point),
            model_free_point=self.model_free_point and scatter_point(self.model_free_point),
            deficit=self.deficit and scatter_point(self.deficit),
            shares=scatter(self.shares),
            weights=scatter(self.weights) * (episode_count / len(indices)),
        )


@dataclass(frozen=True)
class PairedEstimates:
    """Estimates of several targets from the same episodes."""

    estimates: dict[str, TargetEstimate]
    intervals: IntervalCalculator

    def estimate_difference(self, name: str, baseline_name: str) -> Estimate:
        """Estimate the value of the target `name` minus the value of `baseline_name`."""
        target, baseline = self.estimates[name], self.estimates[baseline_name]
        results = {name: target.result, baseline_name: baseline.result}
        value, low, high = (0.0,) * 3 if target is baseline else self._subtract(target, baseline)
        return Estimate(
            value,
            low,
            high,
            self.intervals.confidence,
            len(self.intervals.returns),
            max(result.truncated_share for result in results.values()),
            doubts=tuple(
                f"for {key}, {doubt}" for key, result in results.items() for doubt in result.doubts
            ),
        )

    def _subtract(
        self, target: TargetEstimate, baseline: TargetEstimate
    ) -> tuple[float, float, float]:
        intervals, results = self.intervals, (target.result, baseline.result)
        value = target.result.value - baseline.result.value
        point = target.point.add_scaled(baseline.point, -1)
        effective_episodes = min(result.effective_episodes for result in results)
        is_auto = target.model_free_point and baseline.model_free_point
        if target.model_free_point and baseline.model_free_point:
            # Without a model, episodes in which the two targets agree cancel exactly.
            model_free = target.model_free_point.add_scaled(baseline.model_free_point, -1)
            max_error = MAX_ERROR_RATIO * intervals.compute_standard_error(point)
            if (
                effective_episodes >= MIN_EFFECTIVE_EPISODES
                and intervals.compute_standard_error(model_free) < max_error
            ):
                point = model_free
        low, high = intervals.compute_calibrated_interval(
            point, target.max_bias + baseline.max_bias, target.shares, baseline.shares
        )
        deficits = (
            (target.deficit, target.point.value, 1),
            (baseline.deficit, baseline.point.value, -1),
        )
        low, high = intervals.widen_for_deficits((low, high), point, deficits)
        if is_auto and not math.isnan(value):
            # Values from different methods share little noise, so their difference is imprecise.
            is_paired = len({result.method for result in results}) == 1 and low <= value <= high
            if not (is_paired or effective_episodes < MIN_EFFECTIVE_EPISODES):
                value = point.value
        within = None if target.result.interval == "guaranteed" else (low, high)
        low, high = intervals.compute_guaranteed_interval(target.weights, baseline.weights, within)
        return value, *include_value(value, low, high, (-intervals.span, intervals.span))


def include_value(
    value: float, low: float, high: float, value_range: tuple[float, float]
) -> tuple[float, float]:
    """Extend the interval to `value`, within `value_range`, unless `value` is NaN."""
    if math.isnan(value):
        return low, high
    value = min(max(value, value_range[0]), value_range[1])
    return min(low, value), max(high, value)
