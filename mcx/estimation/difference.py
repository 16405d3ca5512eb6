"""Paired estimates of the difference between two targets' values."""

import math
from typing import NamedTuple

from mcx.common.estimate import Estimate
from mcx.estimation.importance_weights import MIN_EFFECTIVE_EPISODES
from mcx.estimation.intervals import IntervalCalculator, WeightedTerm, sum_points
from mcx.estimation.method_selection import select_difference_method
from mcx.estimation.result import LogDifference, LogEstimate

_MODEL_AND_MEAN = {"model", "ordinary"}  # under "auto", the logger alone has the second
_MIN_EFFECTIVE_SHARE = 0.1


class TargetEstimate(NamedTuple):
    """A target's result, with the per-episode term that a paired interval needs."""

    result: LogEstimate
    term: WeightedTerm


def estimate_difference(
    intervals: IntervalCalculator,
    estimates: dict[str, TargetEstimate],
    name: str,
    baseline_name: str,
) -> Estimate:
    """Estimate the value of the target `name` minus the value of `baseline_name`."""
    (target, term), (baseline, baseline_term) = estimates[name], estimates[baseline_name]
    value = low = high = 0.0
    if name != baseline_name:
        terms = [term, baseline_term._replace(sign=-1)]
        effective_episodes = min(target.effective_episodes, baseline.effective_episodes)
        is_degenerate = effective_episodes < MIN_EFFECTIVE_EPISODES
        method = select_difference_method(intervals, terms, is_degenerate)
        low, high = intervals.compute_interval(terms, method)
        value = target.value - baseline.value
        # Weighted estimates by two methods share little noise, so their difference is imprecise.
        methods = {target.method, baseline.method}
        is_precise = len(methods) == 1 or methods == _MODEL_AND_MEAN
        has_uneven_weights = effective_episodes < _MIN_EFFECTIVE_SHARE * len(intervals.returns)
        if intervals.options.method == "auto" and not math.isnan(value):
            if is_degenerate or (is_precise and has_uneven_weights and "model" in methods):
                if not low <= value <= high:  # such weights cannot refute the rows
                    low, high = target.low - baseline.high, target.high - baseline.low
            elif not (is_precise and low <= value <= high):
                value = sum_points(terms, method).value
        value, low, high = intervals.reconcile(terms, value, (low, high))
    results = {name: target, baseline_name: baseline}
    doubts = (f"for {key}, {doubt}" for key, result in results.items() for doubt in result.doubts)
    notes = dict.fromkeys(note for result in results.values() for note in result.assumptions)
    return LogDifference(
        value,
        low,
        high,
        target.confidence,
        len(intervals.returns),
        max(target.truncated_share, baseline.truncated_share),
        tuple(notes),
        doubts=tuple(doubts),
    )
