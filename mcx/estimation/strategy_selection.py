"""The choice among strategies of different complexity, by cross-validation."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np
from scipy.special import ndtri

from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.fitted_values import ValueFitter, compute_residuals
from mcx.estimation.importance_weights import WeightSummary
from mcx.estimation.intervals import IntervalCalculator, PointEstimate
from mcx.estimation.logged_dataset import LoggedDataset, Target
from mcx.estimation.point_estimators import PointEstimators
from mcx.estimation.safe_planning import MAX_LOSS
from mcx.estimation.scoring_strategy import ModelAverage, ScoreTree
from mcx.estimation.support import find_possible_actions

type Kind = int | Literal["model", "table"]  # an integer is the depth of a tree; 0 is one action

_DEFAULT_DEPTH = 3
_MIN_EFFECTIVE_EPISODES = 20  # of a candidate whose estimate is used
# Ties, in standard errors of a difference. The best of several candidates beats the logger by luck.
_TIE_SCORE = 0.5
_LOGGER_TIE_SCORE = 1.0


class StrategySelector:
    """Scores each kind of strategy on the steps of `dataset` that did not fit it."""

    def __init__(self, dataset: LoggedDataset, max_depth: int | None) -> None:
        self._dataset, self._options = dataset, dataset.options
        self._intervals = IntervalCalculator(dataset)
        self._max_depth = max_depth
        self._models, values = ValueFitter(dataset).fit_values(None)
        self._greedy = dataset.build_greedy_target(values)
        # An action that the logger could not take gets the lowest return, unless another one could.
        self._is_pessimistic = dataset.episodes.loggers is None
        is_barred = self._is_pessimistic & dataset.step_masks & ~find_possible_actions(dataset)
        self._values = values = np.where(is_barred, self._options.return_range[0], values)

        # The doubly robust score of each action. The cap keeps one step from making a split.
        _, residuals = compute_residuals(dataset, dataset.build_greedy_target(values), values)
        min_probability = 1 / (len(dataset.actions) * math.sqrt(len(residuals)))
        corrections = residuals / np.maximum(dataset.probabilities, min_probability)
        self._scores = (values + dataset.mark_logged() * corrections[:, None]) / self._options.span

    def select_kind(self, planned: FloatArray | None) -> Kind | None:
        """Return the simplest kind that ties with the best, or None to keep the logger.

        `planned` has the tabular planner's cross-fitted probability of each step, if it departs.
        """
        is_bandit = len(self._scores) == len(self._dataset.episodes)
        can_weight = is_bandit or not self._summarize_weights(self._greedy).is_degenerate
        estimate_gain = self._estimate_gain if can_weight else self._sum_advantages
        gains = {kind: estimate_gain(target) for kind, target in self._list_targets(planned)}
        best = max(gains.values(), key=lambda gain: gain.value)
        safe_score = max(float(ndtri(self._options.confidence)), 0)
        is_safe = self._bound_below(best, safe_score) > -MAX_LOSS * self._options.span
        if not (is_safe and self._bound_below(best, _LOGGER_TIE_SCORE) > 0):
            return None
        shortfalls = {kind: best.add_scaled(gain, -1) for kind, gain in gains.items()}
        return next(kind for kind in gains if self._bound_below(shortfalls[kind], _TIE_SCORE) <= 0)

    def fit_scorer(self, kind: Kind) -> ScoreTree | ModelAverage:
        """Return the scorer of a tree or of the model, from all folds."""
        if isinstance(kind, str):
            return ModelAverage(self._models)
        steps = np.unique(np.concatenate([fold.training for fold in self._dataset.folds]))
        return self._fit_tree(steps, kind)

    def _list_targets(self, planned: FloatArray | None) -> Iterator[tuple[Kind, Target]]:
        """Yield the cross-fitted choices of each kind, from the simplest."""
        dataset = self._dataset
        max_depth = _DEFAULT_DEPTH if self._max_depth is None else self._max_depth
        trees = [self._fit_tree(fold.training, max_depth) for fold in dataset.folds]
        for depth in range(max_depth + 1):
            scores = np.empty_like(self._scores)
            for tree, (_, steps) in zip(trees, dataset.folds, strict=True):
                scores[steps] = tree._replace(depth=depth).predict(dataset.features[steps])
            yield depth, dataset.build_greedy_target(scores)
        if self._max_depth is None:
            yield "model", self._greedy
        if planned is not None:
            yield "table", Target(planned, False)

    def _fit_tree(self, steps: IndexArray, depth: int) -> ScoreTree:
        features, seed = self._dataset.features[steps], self._options.model_seed
        return ScoreTree.fit(features, self._scores[steps], depth, seed)

    def _estimate_gain(self, target: Target) -> PointEstimate:
        """Return the doubly robust value of `target` minus the mean return."""
        estimators, weights = (
            PointEstimators(self._dataset, target),
            self._summarize_weights(target),
        )
        _, (value, influence) = estimators.estimate_by_regression(self._values)
        if weights.effective_episodes < _MIN_EFFECTIVE_EPISODES:
            value = -math.inf
        elif self._is_pessimistic and weights.mean < 1:
            value -= weights.mean_discrepancy * (value - self._options.return_range[0])
        logger = PointEstimate.from_samples(self._dataset.returns)
        return PointEstimate(value, influence).add_scaled(logger, -1)

    def _sum_advantages(self, target: Target) -> PointEstimate:
        """Return the gain by the performance difference lemma, with the model's later values.

        It needs the weight of only one step, so it serves where that of whole episodes is useless.
        """
        dataset = self._dataset
        _, residuals = compute_residuals(dataset, self._greedy, self._values)
        ratios = dataset.get_step_probabilities(target) / np.maximum(dataset.probabilities, 1e-100)
        advantages = (ratios - 1) * residuals
        logged_values = dataset.select_logged(self._values)
        if target.table is None:
            advantages += (ratios - 1) * (logged_values - self._values.mean(axis=1))
        else:
            advantages += np.vecdot(target.table, self._values) - logged_values
        advantages *= self._options.gamma**dataset.step_times
        return PointEstimate.from_samples(np.add.reduceat(advantages, dataset.start_indices))

    def _summarize_weights(self, target: Target) -> WeightSummary:
        samples = PointEstimators(self._dataset, target).get_samples("discounting_aware_weighted")
        return WeightSummary.from_weights(samples[1])

    def _bound_below(self, point: PointEstimate, score: float) -> float:
        return point.value - score * self._intervals.compute_standard_error(point).value
