"""Estimates targets from one log: diagnose, select the method, calculate the interval."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mcx.common.intervals import Range
from mcx.common.types import IndexArray
from mcx.estimation import mixed_loggers
from mcx.estimation.cross_fitting import CrossFitFolds
from mcx.estimation.diagnostics import LogDiagnostics
from mcx.estimation.difference import TargetEstimate
from mcx.estimation.doubts import describe_sample_size, list_doubts
from mcx.estimation.importance_weights import WeightSummary
from mcx.estimation.intervals import IntervalCalculator, PointEstimate, WeightedTerm
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.estimation.method_selection import select_method
from mcx.estimation.options import METHODS
from mcx.estimation.result import LogEstimate
from mcx.policies.strategies import as_strategy

_MAX_INEXACT_SHARE = 0.05  # of the steps, in a mixture of loggers


class Estimator:
    """Estimates any number of targets from `dataset`."""

    def __init__(self, dataset: LoggedDataset) -> None:
        self._dataset = dataset
        self._episodes = dataset.episodes
        self._options = dataset.options
        self.intervals = IntervalCalculator(dataset)

    def estimate_logger(self) -> TargetEstimate:
        """Estimate the logger's value by the mean return, which needs no probabilities."""
        count = len(self._episodes)
        point = PointEstimate.from_samples(self.intervals.returns)
        weights = WeightSummary(np.full(count, 1 / count), count, mean=1, mean_error=0)
        term = WeightedTerm(dict.fromkeys(METHODS, point), weights.shares, np.ones(count))
        interval = self.intervals.compute_calibrated_interval([term], "ordinary")
        doubts = list(describe_sample_size(weights, self.intervals.effective_clusters))
        return self._build_estimate("ordinary", point.value, term, interval, weights, doubts)

    def estimate_target(self, target: Any) -> TargetEstimate:
        """Estimate the value of a strategy, or of a named column of target probabilities.

        Several loggers are combined into their mixture if the log determines it. Otherwise the
        loggers that support the target are used, or failing that an approximate mixture.
        """
        if not isinstance(target, str):
            target = as_strategy(target)
            target.validate_labels(self._episodes.vocabulary.states, source="episodes")
        if self._episodes.loggers is None or self._options.is_estimated:
            return self._estimate_pooled(target)
        mixture, inexact_share = self._mixture_estimator
        if inexact_share > 0:
            self._dataset.resolve_target(target)  # so that errors give locations in the whole log
            parts = mixed_loggers.split_by_logger(self._dataset)
            supporting = [part for part in parts if self._is_supported(part, target)]
            if len(supporting) == len(parts):
                return self._estimate_pooled(target)
            indices = np.sort(np.concatenate(supporting)) if supporting else None
            if indices is not None and mixed_loggers.is_representative(self._dataset, indices):
                subset = Estimator(LoggedDataset(self._episodes[indices], self._options))
                result, term = subset._estimate_pooled(target)
                result = replace(result, excluded_episodes=len(self._episodes) - len(indices))
                return TargetEstimate(result, term.embed(indices, len(self._episodes)))
        return (mixture if inexact_share <= _MAX_INEXACT_SHARE else self)._estimate_pooled(target)

    @cached_property
    def _folds(self) -> CrossFitFolds:
        return CrossFitFolds(self._dataset, self._options.seed_sequence)

    @cached_property
    def _mixture_estimator(self) -> tuple[Estimator, float]:
        """An estimator with the mixture's probabilities, and its share of inexact steps."""
        if (mixture := mixed_loggers.compute_mixture(self._dataset)) is None:
            return self, 1.0
        return Estimator(LoggedDataset(self._episodes, self._options, mixture[0])), mixture[1]

    def _is_supported(self, episode_indices: IndexArray, target: Any) -> bool:
        options = replace(self._options, method="auto")
        subset = Estimator(LoggedDataset(self._episodes[episode_indices], options))
        return subset._diagnose_target(target).is_supported

    def _diagnose_target(self, target: Any) -> LogDiagnostics:
        return LogDiagnostics(self._dataset, target, self.intervals, lambda: self._folds)

    def _estimate_pooled(self, target: Any) -> TargetEstimate:
        """Estimate `target` from all episodes, ignoring which logger produced them."""
        diagnostics = self._diagnose_target(target)
        method, interval_method, is_identified = select_method(diagnostics)
        term = diagnostics.term
        value = diagnostics.model_value if method == "model" else term.points[method].value
        if not is_identified:
            value = math.nan
        elif self._options.method == "auto":
            value = float(np.clip(value, *self._options.return_range))
        interval = diagnostics.get_interval(interval_method)
        doubts = list_doubts(diagnostics)
        return self._build_estimate(method, value, term, interval, diagnostics.weights, doubts)

    def _build_estimate(
        self,
        method: str,
        value: float,
        term: WeightedTerm,
        calibrated_interval: Range,
        weights: WeightSummary,
        doubts: list[str],
    ) -> TargetEstimate:
        options = self._options
        result = LogEstimate(
            value,
            *self.intervals.finalize_interval([term], calibrated_interval, value),
            confidence=options.confidence,
            episodes=len(self._episodes),
            truncated_share=np.count_nonzero(~self._episodes.terminated) / len(self._episodes),
            method=method,
            interval=options.interval,
            effective_episodes=weights.effective_episodes,
            mean_weight=weights.mean,
            estimated_behaviour=options.is_estimated,
            doubts=tuple(doubts),
        )
        return TargetEstimate(result, term)
