"""What a log shows about one target: the input of method selection, intervals and doubts."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from mcx.common.importance_sampling import SAMPLINGS
from mcx.common.intervals import Range
from mcx.common.types import FloatArray
from mcx.estimation.balance import Imbalance, find_imbalance
from mcx.estimation.cross_fitting import CrossFitFolds
from mcx.estimation.fitted_values import ValueFitter, compute_residuals
from mcx.estimation.importance_weights import WeightSummary, apply_exponent
from mcx.estimation.intervals import IntervalCalculator, PointEstimate, WeightedTerm
from mcx.estimation.logged_dataset import ROUNDING_TOLERANCE, LoggedDataset
from mcx.estimation.model_values import ModelValues
from mcx.estimation.point_estimators import PointEstimators
from mcx.estimation.probability_checks import ProbabilityChecks
from mcx.estimation.support import Cause, find_unsupported_steps

_MAX_WEIGHT = 2.0**500  # so that sums of weights cannot overflow
_ROUNDING_SHARE = 1e-9
_IMBALANCE_MARGIN = 2


class LogAnalysis:
    """What all targets on one log share."""

    def __init__(self, dataset: LoggedDataset) -> None:
        self.dataset = dataset
        self.intervals = IntervalCalculator(dataset)
        self.checks = ProbabilityChecks(dataset)

    @cached_property
    def folds(self) -> CrossFitFolds:
        """The counts of the empirical MDP."""
        return CrossFitFolds(self.dataset, self.dataset.options.seed_sequence)

    @cached_property
    def fitter(self) -> ValueFitter:
        """The regression that replaces the counts."""
        return ValueFitter(self.dataset)


class LogDiagnostics:
    """The statistics of one target on one log. Each is computed once, on first use.

    `may_bar_actions` is false if the caller knows that the logger did not.
    """

    def __init__(self, analysis: LogAnalysis, target: Any, may_bar_actions: bool = True) -> None:
        self.dataset = analysis.dataset
        self.options = self.dataset.options
        self.target = self.dataset.resolve_target(target)
        self.intervals = analysis.intervals
        self.checks = analysis.checks
        self._analysis = analysis
        self._may_bar_actions = may_bar_actions
        self._estimators = PointEstimators(self.dataset, self.target)
        self._intervals: dict[str, Range] = {}

    @cached_property
    def weights(self) -> WeightSummary:
        """The weights, with late ratios discounted unless the method uses whole episodes."""
        is_whole = self.options.gamma == 1 or self.options.method in ("ordinary", "weighted")
        sampling = "weighted" if is_whole else "discounting_aware_weighted"
        return WeightSummary.from_weights(self._estimators.get_samples(sampling)[1])

    @cached_property
    def unsupported(self) -> dict[Cause, PointEstimate]:
        """By cause, the discounted probability that the target takes an unsupported action."""
        steps = find_unsupported_steps(self.dataset, self.target)
        return {cause: self._estimators.estimate_arrival_sum(steps[cause]) for cause in steps}

    @cached_property
    def imbalance(self) -> Imbalance | None:
        """A field by which logged probabilities are wrong, or both fitted models are."""
        dataset = self.dataset
        if not dataset.has_features:
            return None
        ratios = dataset.get_step_probabilities(self.target) / dataset.probabilities.clip(1e-50)
        if not dataset.is_fitted:
            found = find_imbalance(dataset, ratios - 1, ratios - 1)
            return found if found and found.covariance > ROUNDING_TOLERANCE**2 else None
        residuals = dataset.rewards - dataset.rewards.mean()
        if dataset.uses_regression:
            _, residuals = compute_residuals(dataset, self.target, self._fitted_values)
        return find_imbalance(dataset, ratios - 1, ratios * residuals / self.options.span)

    @cached_property
    def term(self) -> WeightedTerm:
        """The estimate by each candidate method, and what its interval must allow for."""
        points = {each: self._estimate_point(each) for each in self.dataset.candidate_methods}
        weights = apply_exponent(*self._estimators.get_samples("weighted")[1]).clip(0, _MAX_WEIGHT)
        shares = self.weights.shares
        is_exact = not (self.dataset.is_fitted or self.checks.contradiction or self.imbalance)
        allowances = self._bound_bias(), self._estimate_deficit()
        return WeightedTerm(points, shares, weights, *allowances, has_exact_weights=is_exact)

    @property
    def is_supported(self) -> bool:
        """Whether the log shows no lack of support for the target."""
        weights = self.weights
        return not (
            self.unsupported
            or (weights.mean_discrepancy > ROUNDING_TOLERANCE and not weights.is_degenerate)
            or (self.target.is_tabular and self.checks.has_unavailable_actions)
        )

    @property
    def model_value(self) -> float:
        """The target's value in the model, or NaN if the solver did not converge."""
        if self.dataset.uses_regression:
            return self._regression_points[0].value
        return self._model.start_value if self._model.has_converged else math.nan

    @cached_property
    def model_score(self) -> float:
        """The evidence against the model, in standard errors."""
        if self.dataset.uses_regression:
            direct, corrected = self._regression_points
            correction = corrected.add_scaled(direct, -1)
            error = self.intervals.compute_standard_error(correction).value
            return abs(correction.value) / (error + _ROUNDING_SHARE * self.options.span)
        return self._estimators.compute_model_score(self._analysis.folds, self._model)

    def get_unsupported_share(self, cause: Cause) -> float:
        """Return the share of the target's episodes that take an action unsupported for `cause`."""
        return self.unsupported[cause].value if cause in self.unsupported else 0.0

    def get_interval(self, method: str) -> Range:
        """Return the interval that is centred on the estimate by `method`."""
        if method not in self._intervals:
            self._intervals[method] = self.intervals.compute_interval([self.term], method)
        return self._intervals[method]

    @cached_property
    def _model(self) -> ModelValues:
        return self._estimators.evaluate_model(self._analysis.folds)

    @cached_property
    def _regression_points(self) -> tuple[PointEstimate, PointEstimate]:
        return self._estimators.estimate_by_regression(self._fitted_values)

    @cached_property
    def _fitted_values(self) -> FloatArray:
        return self._analysis.fitter.fit_values(self.target).action_values

    def _estimate_point(self, method: str) -> PointEstimate:
        if method == "doubly_robust" and self.dataset.uses_regression:
            return self._regression_points[1]
        if method == "doubly_robust":
            return self._estimators.estimate_doubly_robust(self._analysis.folds)
        if method == "weighted_per_decision":
            return self._estimators.estimate_per_decision(self.dataset.rewards)
        return self._estimators.estimate_by_sampling(method)

    def _estimate_deficit(self) -> PointEstimate | None:
        """Estimate 1 minus the mean weight, if the target's actions may have been unavailable."""
        if not (self._may_bar_actions and self.checks.may_bar_actions):
            return None
        weights = self.weights
        total = min(weights.mean, 1e100) * len(weights.shares)
        return PointEstimate.from_samples(1 - total * weights.shares)

    def _bound_bias(self) -> float:
        """Bound the error from the part of the target's distribution that the log lacks."""
        options, weights = self.options, self.weights
        share = sum(
            min(point.value, 1) + self.intervals.compute_margin(point)
            for point in self.unsupported.values()
        )
        share = max(share, weights.mean_discrepancy)
        if self.checks.contradiction:
            share = max(share, min(self.checks.contradiction.ratio - 1, 1))
        if self.imbalance:  # the covariance of the two models' errors estimates the bias
            share = max(share, min(_IMBALANCE_MARGIN * self.imbalance.covariance, 1))
        if weights.is_degenerate and "doubly_robust" not in self.dataset.candidate_methods:
            share = max(share, 1 - weights.mean)
        # A method imputes a return within the range there, or 0 if it is one of the samplings.
        imputed = [0] if options.method in SAMPLINGS else []
        return share * float(np.ptp([*options.return_range, *imputed]))
