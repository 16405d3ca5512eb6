"""The off-policy estimators for one target on one dataset. Shared terms are computed once."""

import math
from functools import cached_property

import numpy as np

from mcx._core.estimation import PerDecisionWeights
from mcx.common.types import FloatArray
from mcx.estimation.cross_fitting import CrossFitFolds
from mcx.estimation.fitted_values import compute_residuals
from mcx.estimation.importance_weights import ScaledArray, apply_exponent, compute_start_samples
from mcx.estimation.intervals import PointEstimate
from mcx.estimation.logged_dataset import LoggedDataset, Target, sum_by_cluster
from mcx.estimation.model_values import ModelValues

_MAX_UNVISITED_SHARE = 0.05  # of the target's actions, in a credible model
_MODEL_TOLERANCE = 1e-10  # of the linear solver
_FOLD_TOLERANCE = 1e-4  # the doubly robust estimate is valid for any model
_RESIDUAL_TOLERANCE = 1e-8  # relative to the values; smaller residuals are rounding error

# Each ordinary sampling has the weighted returns of its weighted counterpart.
_WEIGHTED_SAMPLINGS = {
    "ordinary": "weighted",
    "discounting_aware_ordinary": "discounting_aware_weighted",
}


class PointEstimators:
    """Estimates the discounted value of `target` on `dataset`."""

    def __init__(self, dataset: LoggedDataset, target: Target) -> None:
        self.dataset = dataset
        self.target = target
        self._gamma = dataset.options.gamma
        self._samples: dict[str, tuple[ScaledArray, ScaledArray]] = {}

    def estimate_by_sampling(self, sampling: str) -> PointEstimate:
        """Return the estimate of one of the learners' importance samplings."""
        (returns, exponent), (weights, weight_exponent) = self.get_samples(sampling)
        if sampling in _WEIGHTED_SAMPLINGS.values():
            exponent -= weight_exponent
        else:
            weights = np.ones(len(returns))
        if (total := weights.sum()) == 0:
            return PointEstimate(math.nan, np.full(len(returns), math.nan))
        value = returns.sum() / total
        influence = (returns - value * weights) / np.maximum(total - weights, 1e-9 * total)
        return PointEstimate(
            float(apply_exponent(value, exponent)), apply_exponent(influence, exponent)
        )

    def estimate_per_decision(self, rewards: FloatArray) -> PointEstimate:
        """Return the weighted per-decision estimate of the discounted sum of `rewards`."""
        return PointEstimate(*self._step_weights.estimate_mean_return(rewards, self._gamma))

    def estimate_doubly_robust(self, folds: CrossFitFolds) -> PointEstimate:
        """Return the model's value plus the weighted per-decision estimate of its residuals.

        Each fold uses a model of the other folds, since in-sample residuals are biased toward 0.
        A model with a value above the options' `max_value` has a closed cycle, and is not used.
        """
        transitions = folds.transitions
        start_values, residuals = np.zeros(len(folds.episode_folds)), self.dataset.rewards.copy()
        for fold, episode_indices in enumerate(folds.folds):
            model = self.evaluate_model(folds, fold)
            if self._gamma < 1 or model.max_absolute_value <= self.dataset.options.max_value:
                values, action_values = model.state_values, model.action_values
                if not self.target.is_tabular:
                    # Action values would need the target's probabilities of the other actions.
                    action_values = values.take(self.dataset.pair_contexts, axis=1)
                start_values[episode_indices] = values[0, transitions.start_states[episode_indices]]
                transitions.steps.write_residuals(
                    episode_indices, action_values, values, self._gamma, residuals
                )
        correction = self.estimate_per_decision(residuals)
        return PointEstimate.from_samples(start_values).add_scaled(correction, 1)

    def estimate_by_regression(
        self, action_values: FloatArray
    ) -> tuple[PointEstimate, PointEstimate]:
        """Return the model's estimate and the doubly robust one, from values [step, action]."""
        state_values, residuals = compute_residuals(self.dataset, self.target, action_values)
        direct = PointEstimate.from_samples(state_values[self.dataset.start_indices])
        return direct, direct.add_scaled(self.estimate_per_decision(residuals), 1)

    def evaluate_model(self, folds: CrossFitFolds, excluded_fold: int | None = None) -> ModelValues:
        """Evaluate the target in the empirical MDP. A non-tabular one is averaged by context."""
        dataset, policy = self.dataset, self.target.probabilities
        if not self.target.is_tabular:
            is_included = np.repeat(folds.episode_folds != excluded_fold, dataset.episodes.lengths)
            ratios = is_included * policy / np.maximum(dataset.probabilities, 1e-100)
            policy = np.bincount(dataset.pairs, ratios)
            policy /= np.maximum(dataset.sum_by_context(policy), 1e-300)[dataset.pair_contexts]
        tolerance = _MODEL_TOLERANCE if excluded_fold is None else _FOLD_TOLERANCE
        sums = folds.sum_folds(excluded_fold)
        return ModelValues(folds.transitions.structure, sums, policy, self._gamma, tolerance)

    def compute_model_score(self, folds: CrossFitFolds, model: ModelValues) -> float:
        """Return the evidence for hidden state in standard errors, or infinity for no valid model.

        The model is biased only if its residuals depend on the importance ratios of the episode
        so far, so that is the dependence which is tested.
        """
        transitions = folds.transitions
        if not (
            self.target.is_tabular and model.has_converged and transitions.is_truncation_modelled
        ):
            return math.inf
        occupancy, means = model.compute_occupancy().sum(axis=0), model.visit_means
        if occupancy @ means.unvisited_probability > _MAX_UNVISITED_SHARE * occupancy.sum():
            return math.inf
        signal = self._log_ratios / 2
        np.tanh(signal, out=signal)  # (ratio - 1) / (ratio + 1), which is bounded
        pair_weights = means.weights * occupancy[self.dataset.pair_contexts]
        pair_weights /= max(model.max_absolute_value, 1e-200)
        residuals = transitions.compute_residuals(model, self._gamma)
        products = transitions.steps.compute_history_products(signal, residuals, pair_weights)
        totals = [sum_by_cluster(column, self.dataset.clusters) for column in products.T]
        scores = [abs(each.sum()) / (np.linalg.norm(each) + _RESIDUAL_TOLERANCE) for each in totals]
        return float(np.max(scores))

    def estimate_arrival_sum(self, values: FloatArray) -> PointEstimate:
        """Estimate the discounted sum of `values`, each earned before its step's action."""
        at_start = PointEstimate.from_samples(values[self.dataset.start_indices])
        # The weight of arriving at a step is the weight of the previous step.
        later = self.dataset.shift_values(values)
        return at_start.add_scaled(self.estimate_per_decision(later), self._gamma)

    def get_samples(self, sampling: str) -> tuple[ScaledArray, ScaledArray]:
        """Return each episode's weighted return and weight under `sampling`."""
        sampling = _WEIGHTED_SAMPLINGS.get(sampling, sampling)
        if sampling not in self._samples:
            samples = compute_start_samples(self.dataset, self.target, self._gamma, sampling)
            self._samples[sampling] = samples
        return self._samples[sampling]

    @cached_property
    def _log_ratios(self) -> FloatArray:
        with np.errstate(divide="ignore"):
            log_target = Target(np.log(self.target.probabilities), self.target.is_tabular)
        log_ratios = np.log(self.dataset.probabilities)
        return np.subtract(
            self.dataset.get_step_probabilities(log_target), log_ratios, out=log_ratios
        )

    @cached_property
    def _step_weights(self) -> PerDecisionWeights:
        return PerDecisionWeights(self.dataset.episodes.lengths, self._log_ratios)
