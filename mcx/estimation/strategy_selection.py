"""The choice among strategies of different complexity, by cross-validation."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mcx.common.types import FloatArray
from mcx.estimation.fitted_values import ValueFitter, compute_residuals
from mcx.estimation.importance_weights import WeightSummary
from mcx.estimation.intervals import IntervalCalculator, PointEstimate
from mcx.estimation.logged_dataset import LoggedDataset, Target
from mcx.estimation.point_estimators import PointEstimators
from mcx.estimation.safe_planning import MAX_LOSS
from mcx.estimation.scoring_strategy import ModelAverage, ScoreTree
from mcx.estimation.support import find_possible_actions

DEFAULT_DEPTH = 3
_MIN_EFFECTIVE_EPISODES = 20  # of a candidate whose estimate is used
TIE_SCORE = 0.5  # in standard errors of a difference
SAFE = 1.0


class Candidate(NamedTuple):
    """A kind of strategy, and its cross-validated gain over the logger."""

    kind: int | str  # the depth of a tree, "model" or "table"
    gain: PointEstimate


class StrategySelector:
    """Scores candidates on the steps of `dataset` that did not fit them."""

    def __init__(self, dataset: LoggedDataset, max_depth: int | None) -> None:
        self._dataset, self._options = dataset, dataset.options
        self._intervals = IntervalCalculator(dataset)
        self._max_depth = max_depth
        self._models, self._values = ValueFitter(dataset).fit_values(None)
        self._greedy = dataset.build_greedy_target(self._values)
        if dataset.episodes.loggers is None:  # otherwise other loggers stand in for one
            is_barred = dataset.step_masks & ~find_possible_actions(dataset)
            self._values = np.where(is_barred, self._options.return_range[0], self._values)

        # Each action's doubly robust score. Its weight is capped, for the sake of the splits.
        _, residuals = compute_residuals(
            dataset, dataset.build_greedy_target(self._values), self._values
        )
        corrections = residuals / np.maximum(
            dataset.probabilities, 1 / math.sqrt(len(residuals)) / len(dataset.actions)
        )
        self._scores = (
            self._values + dataset.mark_logged() * corrections[:, None]
        ) / self._options.span

    def select_kind(self, planned: FloatArray | None) -> int | str | None:
        """Return the simplest kind that ties with the best, or None to keep the logger.

        `planned` has the tabular planner's cross-fitted probability of each step, if it departs.
        """
        candidates = [each for each in self._list_candidates(planned) if each.gain.value > 0]
        if not candidates:
            return None
        best = max(candidates, key=lambda candidate: candidate.gain.value)
        min_score = SAFE * max(float(ndtri(self._options.confidence)), 0)
        if self._bound_below(best.gain, min_score) < -MAX_LOSS * self._options.span:
            return None
        return next(
            kind
            for kind, gain in candidates
            if self._bound_below(best.gain.add_scaled(gain, -1), TIE_SCORE) <= 0
        )

    def fit_scorer(self, kind: int | str) -> ScoreTree | ModelAverage:
        """Return the scorer of a tree or of the model, from all steps."""
        if isinstance(kind, str):
            return ModelAverage(self._models)
        steps = np.unique(np.concatenate([fold.training for fold in self._dataset.folds]))
        return self._fit_tree(steps, max(kind, 1))._replace(depth=kind)

    def _list_candidates(self, planned: FloatArray | None):
        dataset = self._dataset
        max_depth = DEFAULT_DEPTH if self._max_depth is None else self._max_depth
        trees = [self._fit_tree(fold.training, max(max_depth, 1)) for fold in dataset.folds]
        for depth in range(max_depth + 1):
            scores = np.empty_like(self._scores)
            for tree, (_, steps) in zip(trees, dataset.folds, strict=True):
                scores[steps] = tree._replace(depth=depth).predict(dataset.features[steps])
            yield Candidate(depth, self._estimate_gain(dataset.build_greedy_target(scores)))
        if self._max_depth is None:
            yield Candidate("model", self._estimate_gain(self._greedy))
        if planned is not None:
            yield Candidate("table", self._estimate_gain(Target(planned, False)))

    def _fit_tree(self, steps, depth: int) -> ScoreTree:
        return ScoreTree.fit(
            self._dataset.features[steps], self._scores[steps], depth, self._options.model_seed
        )

    def _estimate_gain(self, target: Target) -> PointEstimate:
        """Return the gain, with the lowest return wherever the weights show a lack of support."""
        dataset = self._dataset
        estimators = PointEstimators(dataset, target)
        weights = WeightSummary.from_weights(
            estimators.get_samples("discounting_aware_weighted")[1]
        )
        _, (value, influence) = estimators.estimate_by_regression(self._values)
        if weights.effective_episodes < _MIN_EFFECTIVE_EPISODES:
            value = -math.inf
        return PointEstimate(value, influence).add_scaled(
            PointEstimate.from_samples(dataset.returns), -1
        )

    def _bound_below(self, point: PointEstimate, score: float) -> float:
        return point.value - score * self._intervals.compute_standard_error(point).value
