"""Estimates targets from one log: diagnose, select the method, calculate the interval."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mcx.common.intervals import Range
from mcx.estimation import mixed_loggers
from mcx.estimation.diagnostics import LogAnalysis, LogDiagnostics
from mcx.estimation.difference import TargetEstimate
from mcx.estimation.doubts import describe_sample_size, list_doubts
from mcx.estimation.importance_weights import WeightSummary
from mcx.estimation.intervals import PointEstimate, WeightedTerm
from mcx.estimation.learnt_strategy import LearntStrategy
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.estimation.method_selection import select_method
from mcx.estimation.options import METHODS, MODEL_METHODS
from mcx.estimation.result import LogEstimate
from mcx.policies.strategies import as_strategy

_MAX_INEXACT_SHARE = 0.05  # of the steps, in a mixture of loggers


class Estimator:
    """Estimates any number of targets from `dataset`."""

    def __init__(self, dataset: LoggedDataset) -> None:
        self._dataset = dataset
        self._episodes = dataset.episodes
        self._options = dataset.options
        self._analysis = LogAnalysis(dataset)
        self.intervals = self._analysis.intervals

    def estimate_logger(self) -> TargetEstimate:
        """Estimate the logger's value by the mean return, which needs no probabilities."""
        count = len(self._episodes)
        point = PointEstimate.from_samples(self.intervals.returns)
        weights = WeightSummary(np.full(count, 1 / count), count, mean=1, mean_error=0)
        term = WeightedTerm(dict.fromkeys(METHODS, point), weights.shares, np.ones(count))
        interval = self.intervals.compute_interval([term], "ordinary")
        doubts = list(describe_sample_size(weights, self.intervals.effective_clusters))
        return self._build_estimate("ordinary", point.value, term, interval, weights, doubts)

    def estimate_target(self, target: Any) -> TargetEstimate:
        """Estimate the value of a strategy, or of a named column of target probabilities."""
        if not isinstance(target, str):
            target = as_strategy(target)
            target.validate_labels(self._episodes.vocabulary.states, source="episodes")
        if isinstance(target, LearntStrategy):
            target.check_episodes(self._episodes)
        if self._episodes.loggers is None:
            return self._estimate_pooled(target)
        if self._options.is_estimated:
            return self._estimate_from_estimated_loggers(target)
        return self._estimate_from_loggers(target)

    def _estimate_from_estimated_loggers(self, target: Any) -> TargetEstimate:
        """Estimate each logger's probabilities. Pool them for support, if their rewards agree."""
        is_supported = LogDiagnostics(self._analysis, target).is_supported
        if is_supported or not mixed_loggers.have_equal_rewards(self._dataset):
            return self._estimate_pooled(target)
        episodes = copy.copy(self._episodes)
        episodes.loggers = None
        result, term = Estimator(LoggedDataset(episodes, self._options))._estimate_pooled(target)
        return TargetEstimate(replace(result, mixes_loggers=True), term)

    def _estimate_from_loggers(self, target: Any) -> TargetEstimate:
        """Weight each step by its own probability, unless some logger lacks support.

        Other loggers then stand in for that one, if their rewards agree: all as a mixture if the
        log determines it, else those that support the target, else an approximate mixture.
        """
        dataset = self._dataset
        dataset.resolve_target(target)  # so that errors give locations in the whole log
        parts = mixed_loggers.split_by_logger(dataset)
        options = replace(self._options, method="auto")
        analyses = [LogAnalysis(LoggedDataset(self._episodes[part], options)) for part in parts]
        supporting = [
            part
            for part, analysis in zip(parts, analyses, strict=True)
            if LogDiagnostics(analysis, target).is_supported
        ]
        if len(supporting) == len(parts):
            may_bar_actions = any(analysis.checks.may_bar_actions for analysis in analyses)
            return self._estimate_pooled(target, may_bar_actions)
        if not mixed_loggers.have_equal_rewards(dataset):
            return self._estimate_pooled(target)
        mixture, inexact_share = self._mixture_estimator
        indices = np.sort(np.concatenate(supporting)) if supporting and inexact_share else None
        if indices is not None and mixed_loggers.is_representative(dataset, indices):
            subset = Estimator(LoggedDataset(self._episodes[indices], self._options))
            result, term = subset._estimate_pooled(target)
            result = replace(result, excluded_episodes=len(self._episodes) - len(indices))
            return TargetEstimate(result, term.embed(indices, len(self._episodes)))
        if inexact_share > _MAX_INEXACT_SHARE:
            return self._estimate_pooled(target)
        result, term = mixture._estimate_pooled(target)
        return TargetEstimate(replace(result, mixes_loggers=True), term)

    @cached_property
    def _mixture_estimator(self) -> tuple[Estimator, float]:
        """An estimator with the mixture's probabilities, and its share of inexact steps."""
        if (mixture := mixed_loggers.compute_mixture(self._dataset)) is None:
            return self, 1.0
        return Estimator(LoggedDataset(self._episodes, self._options, mixture[0])), mixture[1]

    def _estimate_pooled(self, target: Any, may_bar_actions: bool = True) -> TargetEstimate:
        """Estimate `target` from all episodes, ignoring which logger produced them."""
        diagnostics = LogDiagnostics(self._analysis, target, may_bar_actions)
        method, interval_method, is_identified = select_method(diagnostics)
        term = diagnostics.term
        value = diagnostics.model_value if method == "model" else term.points[method].value
        if not is_identified:
            value = math.nan
        interval = diagnostics.get_interval(interval_method)
        doubts = list_doubts(diagnostics)
        return self._build_estimate(method, value, term, interval, diagnostics.weights, doubts)

    def _build_estimate(
        self,
        method: str,
        value: float,
        term: WeightedTerm,
        interval: Range,
        weights: WeightSummary,
        doubts: list[str],
    ) -> TargetEstimate:
        options = self._options
        result = LogEstimate(
            *self.intervals.reconcile([term], value, interval),
            confidence=options.confidence,
            episodes=len(self._episodes),
            truncated_share=np.count_nonzero(~self._episodes.terminated) / len(self._episodes),
            method=method,
            interval=options.interval,
            effective_episodes=weights.effective_episodes,
            mean_weight=weights.mean,
            estimated_behaviour=options.is_estimated,
            fitted_behaviour=self._dataset.is_fitted,
            uses_regression=self._dataset.uses_regression and method in MODEL_METHODS,
            allows_barred_actions=bool(term.deficit)
            and not self._analysis.checks.has_unavailable_actions,
            full_support=options.full_support,
            doubts=tuple(doubts),
        )
        return TargetEstimate(result, term)
