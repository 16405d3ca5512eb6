"""The rules that choose an estimator. They read diagnostics and calculate no estimate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from mcx.estimation.diagnostics import LogDiagnostics
from mcx.estimation.intervals import IntervalCalculator, WeightedTerm, sum_points

_MAX_UNSUPPORTED_SHARE = 0.05  # of the target's episodes, for a weighted estimate under "auto"
_MAX_EVEN_WEIGHT_RATIO = 3  # of the largest weight to a typical one
_MAX_USABLE_INFLATION = 100  # of the variance, by degenerate weights
# Weighted per-decision replaces the doubly robust estimate below this ratio of their errors.
_MAX_ERROR_RATIO = 0.8


class Selection(NamedTuple):
    """The estimators of one target."""

    value_method: str
    interval_method: str  # the estimate at the centre of the interval; never "model"
    is_identified: bool  # if it is False, the value is NaN


def select_method(diagnostics: LogDiagnostics) -> Selection:
    """Choose the estimators of a target's value and of its interval."""
    requested = diagnostics.options.method
    method = _select_interval_method(diagnostics)
    has_weight = diagnostics.weights.effective_episodes > 0
    is_possible = diagnostics.get_unsupported_share("impossible") < _MAX_UNSUPPORTED_SHARE
    if requested == "model":
        return Selection("model", method, is_possible or has_weight)
    if requested == "auto" and is_possible and _is_model_preferred(diagnostics, method):
        return Selection("model", method, True)
    return Selection(method, method, has_weight and (is_possible or requested != "auto"))


def select_difference_method(
    intervals: IntervalCalculator, terms: Sequence[WeightedTerm], is_degenerate: bool
) -> str:
    """Choose one estimator for both `terms`. Without a model, equal weights cancel exactly."""
    if len(candidates := intervals.candidate_methods) == 1:
        return candidates[0]
    return "doubly_robust" if is_degenerate else _compare_errors(intervals, terms, _MAX_ERROR_RATIO)


def _select_interval_method(diagnostics: LogDiagnostics) -> str:
    if len(candidates := diagnostics.dataset.candidate_methods) == 1:
        return candidates[0]
    weights = diagnostics.weights
    if diagnostics.dataset.uses_regression:  # which is regularised, and so adds little noise
        return _compare_errors(diagnostics.intervals, [diagnostics.term], _MAX_ERROR_RATIO)
    if weights.is_degenerate:
        return "weighted_per_decision" if _may_be_confounded(diagnostics) else "doubly_robust"
    # A model of few samples can add noise. Only even weights show that reliably.
    is_tabular = diagnostics.dataset.is_logger_tabular
    if is_tabular and weights.shares.max() * weights.effective_episodes > _MAX_EVEN_WEIGHT_RATIO:
        return "doubly_robust"
    max_ratio = _MAX_ERROR_RATIO if is_tabular else 1
    return _compare_errors(diagnostics.intervals, [diagnostics.term], max_ratio)


def _compare_errors(
    intervals: IntervalCalculator, terms: Sequence[WeightedTerm], max_ratio: float
) -> str:
    model_free_error, error = (
        intervals.compute_standard_error(sum_points(terms, method)).value
        for method in ("weighted_per_decision", "doubly_robust")
    )
    return "weighted_per_decision" if model_free_error < max_ratio * error else "doubly_robust"


def _is_model_preferred(diagnostics: LogDiagnostics, interval_method: str) -> bool:
    weights = diagnostics.weights
    if weights.effective_episodes == 0:  # weighting cannot give a value
        return abs(diagnostics.model_value) <= diagnostics.options.max_value
    is_rare = diagnostics.get_unsupported_share("rare") >= _MAX_UNSUPPORTED_SHARE
    may_be_biased = _may_be_confounded(diagnostics) or not diagnostics.target.is_tabular
    if diagnostics.dataset.uses_regression or (may_be_biased and not is_rare):
        return False
    low, high = diagnostics.get_interval(interval_method)
    if not low <= diagnostics.model_value <= high:
        return False
    # The more variance that weighting adds, the more evidence is needed to reject the model.
    return is_rare or diagnostics.model_score <= math.sqrt(3 * math.log(weights.variance_inflation))


def _may_be_confounded(diagnostics: LogDiagnostics) -> bool:
    """Varying probabilities may reveal a confounder. Only unusable weights justify the risk."""
    weights = diagnostics.weights
    is_unusable = weights.is_degenerate and weights.variance_inflation >= _MAX_USABLE_INFLATION
    return not (diagnostics.dataset.is_logger_tabular or is_unusable)
