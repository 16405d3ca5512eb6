"""Selects the method and the interval for each target."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mcx._core.rng import make_seed_sequence
from mcx.common.importance_sampling import SAMPLINGS
from mcx.common.intervals import (
    check_confidence,
    check_return_in_range,
    check_return_range,
)
from mcx.common.types import FloatArray, Seed
from mcx.common.validation import check_choice, check_gamma
from mcx.data.episodes import Episodes
from mcx.estimation import doubts, mixed_loggers
from mcx.estimation.cross_fitting import CrossFitFolds
from mcx.estimation.difference import MAX_ERROR_RATIO, TargetEstimate, include_value
from mcx.estimation.intervals import IntervalCalculator, PointEstimate
from mcx.estimation.logged_dataset import ROUNDING_TOLERANCE, LoggedDataset, encode_clusters
from mcx.estimation.point_estimators import PointEstimators
from mcx.estimation.result import LogEstimate
from mcx.estimation.support import has_barred_actions
from mcx.estimation.weight_diagnostics import WeightDiagnostics
from mcx.policies.strategies import as_strategy

METHODS = ("auto", *SAMPLINGS, "weighted_per_decision", "doubly_robust", "model")
INTERVALS = ("auto", "guaranteed")
_MODEL_METHODS = ("auto", "doubly_robust", "model")

_MAX_UNSUPPORTED_SHARE = 0.05  # of the target's episodes, for a weighted estimate under "auto"
_MAX_INEXACT_SHARE = 0.05  # of the steps, in a mixture of loggers
_MAX_EVEN_WEIGHT_RATIO = 3  # of the largest weight to a typical one
_MAX_MODEL_SCORE = 3  # standard errors of evidence against method="model"
_MAX_USABLE_INFLATION = 100  # of the variance, by degenerate weights
_MAX_VALUE_RATIO = 10  # of a model's value to any possible value


@dataclass
class EstimationOptions:
    """The validated keyword arguments of `estimate`."""

    return_range: tuple[float, float]
    gamma: float
    method: str
    interval: str
    confidence: float
    behaviour: Any
    seed: Seed

    def __post_init__(self) -> None:
        self.return_range = lowest, highest = check_return_range(self.return_range)
        self.gamma = check_gamma(self.gamma)
        check_choice("method", self.method, METHODS)
        check_choice("interval", self.interval, INTERVALS)
        self.confidence = check_confidence(self.confidence)
        self.seed_sequence = make_seed_sequence(self.seed)
        self.span = highest - lowest
        self.max_value = _MAX_VALUE_RATIO * (max(-lowest, highest) + self.span)

    def compute_returns(self, episodes: Episodes) -> FloatArray:
        """Return the discounted returns, checked against `return_range`."""
        returns = episodes.returns(self.gamma)
        for index in returns.argmin(), returns.argmax():
            check_return_in_range(returns[index], self.return_range, f"episode {index}")
        return returns


class Estimator:
    """Estimates any number of targets from one log.

    `probabilities`, if given, replaces the logged behaviour probability of each step.
    """

    def __init__(
        self,
        episodes: Episodes,
        options: EstimationOptions,
        probabilities: FloatArray | None = None,
    ) -> None:
        self._episodes, self._options, self._probabilities = episodes, options, probabilities
        self.intervals = IntervalCalculator(
            options.compute_returns(episodes),
            encode_clusters(episodes),
            options.return_range,
            options.confidence,
        )

    def estimate_logger(self) -> TargetEstimate:
        """Estimate the logger's value by the mean return, which needs no probabilities."""
        count, point = len(self._episodes), PointEstimate.from_samples(self.intervals.returns)
        weights = WeightDiagnostics(np.full(count, 1 / count), count, mean=1, mean_error=0)
        interval = self.intervals.compute_calibrated_interval(point, 0, weights.shares)
        reasons = list(doubts.describe_sample_size(weights, self.intervals.effective_clusters))
        ones = np.ones(count)
        result = self._build_result("ordinary", point.value, interval, weights, ones, reasons)
        return TargetEstimate(result, point, point, weights.shares, ones)

    def estimate_target(self, target: Any) -> TargetEstimate:
        """Estimate the value of a strategy, or of a named column of target probabilities.

        Several loggers are combined into their mixture if the log determines it. Otherwise the
        loggers that support the target are used, or failing that an approximate mixture.
        """
        if not isinstance(target, str):
            target = as_strategy(target)
            target.validate_labels(self._episodes.vocabulary.states, source="episodes")
        if self._episodes.loggers is None or self._dataset.is_estimated:
            return self._estimate_pooled(target)
        mixture, inexact_share = self._mixture
        if inexact_share > 0:
            self._dataset.resolve_target(target)  # so that errors give locations in the whole log
            parts = mixed_loggers.split_by_logger(self._dataset)
            supporting = [part for part in parts if self._is_supported(part, target)]
            if len(supporting) == len(parts):
                return self._estimate_pooled(target)
            indices = np.sort(np.concatenate(supporting)) if supporting else None
            if indices is not None and mixed_loggers.is_representative(self._dataset, indices):
                subset = Estimator(self._episodes[indices], self._options)
                return subset._estimate_pooled(target).embed(indices, len(self._episodes))
        return (mixture if inexact_share <= _MAX_INEXACT_SHARE else self)._estimate_pooled(target)

    @cached_property
    def _dataset(self) -> LoggedDataset:
        return LoggedDataset(self._episodes, self._options.behaviour, self._probabilities)

    @cached_property
    def _folds(self) -> CrossFitFolds:
        return CrossFitFolds(self._dataset, self._options.seed_sequence)

    @cached_property
    def _has_barred_actions(self) -> bool:
        return has_barred_actions(self._dataset)

    @cached_property
    def _mixture(self) -> tuple[Estimator, float]:
        """An estimator with the mixture's probabilities, and its share of inexact steps."""
        if (mixture := mixed_loggers.compute_mixture(self._dataset)) is None:
            return self, 1.0
        return Estimator(self._episodes, self._options, mixture[0]), mixture[1]

    def _is_supported(self, episode_indices: Any, target: Any) -> bool:
        """Return whether the selected episodes show no lack of support for `target`."""
        dataset = LoggedDataset(self._episodes[episode_indices], self._options.behaviour)
        estimators = PointEstimators(dataset, dataset.resolve_target(target), self._options.gamma)
        weights = estimators.summarize_weights("auto")
        return not (
            any(estimators.estimate_unsupported_shares())
            or (weights.mean_discrepancy > ROUNDING_TOLERANCE and not weights.is_degenerate)
            or (estimators.target.is_tabular and has_barred_actions(dataset))
        )

    def _estimate_pooled(self, target: Any) -> TargetEstimate:
        """Estimate `target` from all episodes, ignoring which logger produced them."""
        dataset, options = self._dataset, self._options
        estimators = PointEstimators(dataset, dataset.resolve_target(target), options.gamma)
        weights = estimators.summarize_weights(options.method)
        unsupported = estimators.estimate_unsupported_shares()
        impossible, rare = (share.value if share else 0.0 for share in unsupported)
        max_bias = self._bound_bias(weights, unsupported)
        method, point, model_free_point = self._estimate_points(estimators)
        centre = point
        if model_free_point and self._prefers_model_free(point, model_free_point, weights):
            method, centre = "weighted_per_decision", model_free_point
        interval = self.intervals.compute_calibrated_interval(centre, max_bias, weights.shares)
        deficit = self._estimate_deficit(estimators, weights)
        interval = self.intervals.widen_for_deficits(interval, centre, [(deficit, centre.value, 1)])

        reasons = list(doubts.describe_support(dataset, estimators.target, impossible, rare))
        if not reasons and estimators.target.is_tabular and self._has_barred_actions:
            reasons.append(doubts.BARRED_DOUBT)
        reasons += doubts.describe_sample_size(weights, self.intervals.effective_clusters)
        reasons = reasons or list(doubts.describe_mean_weight(weights))

        value = centre.value
        if options.method == "model":
            model = estimators.evaluate_model(self._folds)
            method, value = "model", model.start_value if model.converged else math.nan
            if not estimators.is_model_credible(self._folds, model, _MAX_MODEL_SCORE):
                reasons.append(doubts.MODEL_DOUBT)
        elif options.method == "auto":
            if impossible >= _MAX_UNSUPPORTED_SHARE:
                value = math.nan
            elif (model_value := self._try_model(estimators, weights, interval, rare)) is not None:
                method, value = "model", model_value
            value = float(np.clip(value, *options.return_range))
        if weights.effective_episodes == 0 and (
            method != "model" or impossible >= _MAX_UNSUPPORTED_SHARE
        ):
            value = math.nan
        episode_weights = estimators.compute_episode_weights()
        result = self._build_result(method, value, interval, weights, episode_weights, reasons)
        if options.method != "auto":  # a difference then uses the requested method
            point, model_free_point = centre, None
        return TargetEstimate(
            result, point, model_free_point, weights.shares, episode_weights, max_bias, deficit
        )

    def _estimate_points(
        self, estimators: PointEstimators
    ) -> tuple[str, PointEstimate, PointEstimate | None]:
        """Return the method and estimate for the interval, and any alternative without a model."""
        method, dataset = self._options.method, self._dataset
        if method in SAMPLINGS:
            return method, estimators.estimate_by_sampling(method), None
        model_free = None
        if method != "doubly_robust" or dataset.is_estimated:
            model_free = estimators.estimate_per_decision(dataset.rewards)
            # Probabilities estimated from all episodes would make the folds dependent.
            if method == "weighted_per_decision" or dataset.is_estimated:
                return "weighted_per_decision", model_free, model_free
        point = estimators.estimate_doubly_robust(self._folds, self._options.max_value)
        return "doubly_robust", point, model_free

    def _prefers_model_free(
        self, point: PointEstimate, model_free: PointEstimate, weights: WeightDiagnostics
    ) -> bool:
        """A model of few samples can add noise. Only even weights show that reliably."""
        is_even = weights.shares.max() * weights.effective_episodes <= _MAX_EVEN_WEIGHT_RATIO
        is_tabular = self._dataset.is_logger_tabular
        if weights.is_degenerate:
            return self._avoids_model(weights)
        if is_tabular and not is_even:
            return False
        error, model_free_error = map(self.intervals.compute_standard_error, (point, model_free))
        return model_free_error < (MAX_ERROR_RATIO if is_tabular else 1) * error

    def _avoids_model(self, weights: WeightDiagnostics) -> bool:
        """Varying probabilities may reveal a confounder. Only unusable weights justify the risk."""
        is_unusable = weights.is_degenerate and weights.variance_inflation >= _MAX_USABLE_INFLATION
        return not (self._dataset.is_logger_tabular or is_unusable)

    def _try_model(
        self,
        estimators: PointEstimators,
        weights: WeightDiagnostics,
        interval: tuple[float, float],
        rare_share: float,
    ) -> float | None:
        """Return the model's value if "auto" should report it, and otherwise None."""
        is_required = rare_share >= _MAX_UNSUPPORTED_SHARE or weights.effective_episodes == 0
        if not is_required and (self._avoids_model(weights) or not estimators.target.is_tabular):
            return None
        model = estimators.evaluate_model(self._folds)
        value = model.start_value
        if is_required:
            return value if model.converged and abs(value) <= self._options.max_value else None
        # The more variance that weighting adds, the more evidence is needed to reject the model.
        max_score = math.sqrt(3 * math.log(weights.variance_inflation))
        if interval[0] <= value <= interval[1]:
            return value if estimators.is_model_credible(self._folds, model, max_score) else None
        return None

    def _estimate_deficit(
        self, estimators: PointEstimators, weights: WeightDiagnostics
    ) -> PointEstimate | None:
        """Estimate 1 minus the mean weight, if the logger may have barred the target's actions.

        A logger that depends on more than the context may do so without any other trace. A target
        that does too is assumed to obey the same restrictions, unless the log shows some.
        """
        is_uncertain = estimators.target.is_tabular and self._probabilities is None
        if self._dataset.is_logger_tabular or not (is_uncertain or self._has_barred_actions):
            return None
        total = min(weights.mean, 1e100) * len(weights.shares)
        return PointEstimate.from_samples(1 - total * weights.shares)

    def _bound_bias(
        self, weights: WeightDiagnostics, unsupported: list[PointEstimate | None]
    ) -> float:
        """Bound the error from the part of the target's distribution that the log lacks."""
        options = self._options
        share = sum(
            min(point.value, 1) + self.intervals.compute_margin(point)
            for point in unsupported
            if point
        )
        share = max(share, weights.mean_discrepancy)
        has_model = options.method in _MODEL_METHODS and not self._dataset.is_estimated
        if weights.is_degenerate and not has_model:
            share = max(share, 1 - weights.mean)
        # A method imputes a return within the range there, or 0 if it is one of the samplings.
        imputed = [0] if options.method in SAMPLINGS else []
        return share * float(np.ptp([*options.return_range, *imputed]))

    def _build_result(
        self,
        method: str,
        value: float,
        calibrated_interval: tuple[float, float],
        weights: WeightDiagnostics,
        episode_weights: FloatArray,
        reasons: list[str],
    ) -> LogEstimate:
        options, count = self._options, len(self._episodes)
        within = None if options.interval == "guaranteed" else calibrated_interval
        low, high = self.intervals.compute_guaranteed_interval(episode_weights, within=within)
        return LogEstimate(
            value,
            *include_value(value, low, high, options.return_range),
            confidence=options.confidence,
            episodes=count,
            truncated_share=np.count_nonzero(~self._episodes.terminated) / count,
            method=method,
            interval=options.interval,
            effective_episodes=weights.effective_episodes,
            mean_weight=weights.mean,
            estimated_behaviour=isinstance(options.behaviour, str),
            doubts=tuple(reasons),
        )
