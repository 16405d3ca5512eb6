"""Policy iteration on the empirical MDP that departs from the logger only on evidence."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mcx.common.types import BoolArray, FloatArray
from mcx.estimation.cross_fitting import LoggedTransitions
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.estimation.model_values import ModelValues
from mcx.estimation.options import EstimationOptions
from mcx.estimation.shrinkage import Observations, Posterior, compute_posterior

_MAX_ITERATIONS = 20
_MIN_RELATIVE_IMPROVEMENT = 0.01  # of the predicted gain, to iterate again
_SOLVER_TOLERANCE = 1e-6
_ESCAPE_SHARE = 0.1
_MIN_VISITS = 3  # of an action that gains probability
# The errors of separate contexts average out, so each needs only this fraction of the whole
# policy's required score.
_CONTEXT_SCORE_RATIO = 0.15
MAX_LOSS = 0.005  # as a fraction of the return range; a larger loss must be improbable
# Prior sample sizes, with which a variance is pooled with that of the enclosing level.
_CONTEXT_PRIOR_COUNT = 10
_PAIR_PRIOR_COUNT = 30
# Estimated variances, and pairs that repeat in an episode, raise a sum of squares by a few percent.
_NULL_TOLERANCE = 0.05
_MIN_VARIANCE = 1e-18  # in units of the squared return range


class _Iterate(NamedTuple):
    policy: FloatArray
    gain: float  # predicted
    gain_error: float


class SafePlanner:
    """Improves `logger`, a probability for each pair, using the `is_training` episodes.

    As in SPIBB (Laroche et al. 2019), an action keeps the logger's probability unless the data
    supports a better one. Here the support is a posterior comparison, not a count threshold.
    """

    def __init__(
        self,
        dataset: LoggedDataset,
        is_training: BoolArray,
        logger: FloatArray,
        options: EstimationOptions,
    ) -> None:
        self._dataset, self._logger, self._options = dataset, logger, options
        self._span = options.span
        self._min_score = max(float(ndtri(options.confidence)), 0)
        self._transitions, self._episodes = LoggedTransitions(dataset), np.flatnonzero(is_training)
        self._sums = self._transitions.count_transitions(self._episodes)
        self._pairs = dataset.pairs.astype(np.intp)  # the index type that NumPy does not convert
        self._visits = self._sample_sizes = self._sums.visits
        if dataset.step_weights is not None:
            is_included = np.repeat(is_training, dataset.episodes.lengths)
            squares = self._sum_by_pair(dataset.step_weights * is_included)
            self._sample_sizes = self._visits**2 / np.maximum(squares, 1e-300)
        self._mean_scale = 1 / np.where(self._visits > 0, self._visits, np.inf)
        self._degrees = np.maximum(self._sample_sizes - 1, 0)

    def plan(self) -> FloatArray | None:
        """Return the improved probability of each pair, or None if no gain is significant."""
        contexts = self._dataset.pair_contexts
        policy, adjustments = self._logger, np.zeros(len(contexts))
        if (model := self._evaluate_policy(policy, adjustments)) is None:
            return None
        # With a time limit, a stationary policy is chosen by action values averaged over time.
        occupancy = np.maximum(model.compute_occupancy(), 1e-200)
        time_weights = (occupancy / occupancy.sum(axis=0)).take(contexts, axis=1)
        pair_occupancy = occupancy.sum(axis=0)[contexts]
        best = _Iterate(policy, 0, 0)
        for iteration in range(_MAX_ITERATIONS):
            action_values = model.action_values - adjustments
            values = np.einsum("tp,tp->p", action_values, time_weights) / self._span
            posterior = self._compute_posterior(policy, values, action_values, model.state_values)
            if iteration == 0 and posterior.log_bayes_factor < 0:
                return None
            # The performance difference lemma, with the logger's occupancy and `policy`'s values.
            change = pair_occupancy * (policy - self._logger)
            gain = float(change @ posterior.means)
            if iteration and gain <= best.gain:
                break
            best = _Iterate(policy, gain, math.sqrt(change**2 @ posterior.variances))
            policy = self._improve_policy(posterior)
            improvement = (pair_occupancy * (policy - best.policy)) @ posterior.means
            if improvement <= _MIN_RELATIVE_IMPROVEMENT * gain:
                break
            # Earlier states see the shrunk values, so that overestimates do not attract them.
            adjustments = (posterior.means - values) * self._span * (self._visits > 0)
            if (model := self._evaluate_policy(policy, adjustments)) is None:
                # The counts may have a closed cycle, from which the logger's actions lead out.
                policy = policy + _ESCAPE_SHARE * (self._logger - policy)
                if (model := self._evaluate_policy(policy, adjustments)) is None:
                    break
        is_safe = best.gain - self._min_score * best.gain_error > -MAX_LOSS
        return best.policy if best.gain > 0 and is_safe else None

    def _evaluate_policy(self, policy: FloatArray, adjustments: FloatArray) -> ModelValues | None:
        """Evaluate `policy` with `adjustments` added to the rewards. Return None on divergence."""
        sums = self._sums._replace(rewards=self._sums.rewards + self._visits * adjustments)
        structure = self._transitions.structure
        model = ModelValues(structure, sums, policy, self._options.gamma, _SOLVER_TOLERANCE)
        is_bounded = self._options.gamma < 1 or model.max_absolute_value <= self._options.max_value
        return model if model.has_converged and is_bounded else None

    def _compute_posterior(
        self,
        policy: FloatArray,
        values: FloatArray,
        action_values: FloatArray,
        state_values: FloatArray,
    ) -> Posterior:
        """Shrink the model's `values` of the pairs. Results are in units of the return range."""
        dataset, gamma, steps = self._dataset, self._options.gamma, self._transitions.steps
        residuals = np.zeros(len(dataset.pairs))
        steps.write_residuals(self._episodes, action_values, state_values, gamma, residuals)
        residuals /= self._span
        squares = self._sum_by_pair(residuals**2) * self._mean_scale * self._sample_sizes
        noise = self._pool_variances(squares)
        # A sample variance is less precise for heavy tails. It would also discount each pair that
        # differs from the others, since one rare outcome moves both the mean and the variance.
        kurtosis = np.sum(self._sum_by_pair(residuals**4) / noise**2) / self._visits.sum()
        prior_count = _PAIR_PRIOR_COUNT * max(kurtosis, 1)
        pair_noise = (squares + prior_count * noise) / (self._degrees + prior_count)
        corrections, correction_variances = self._estimate_model_bias(policy, residuals)
        sizes = self._sample_sizes
        scale = np.sqrt(noise)
        means, variances, log_bayes_factor = compute_posterior(
            Observations(
                dataset.pair_contexts,
                dataset.pair_actions,
                (values + corrections) / scale,
                noise * sizes / (pair_noise + correction_variances * sizes),
                np.log(np.maximum(self._logger, 1e-12)),
            )
        )
        return Posterior(means * scale, variances * noise, log_bayes_factor)

    def _estimate_model_bias(
        self, policy: FloatArray, residuals: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the posterior mean and variance of each value's error from hidden state.

        If states are Markov, the residuals that follow a pair have mean 0. Their Retrace sums
        (Munos et al. 2016) are added to the values as far as they vary beyond sampling noise.
        """
        dataset, sizes = self._dataset, self._sample_sizes
        traces = (self._options.gamma * policy)[self._pairs]
        traces /= np.maximum(dataset.probabilities, 1e-300)
        np.minimum(traces, self._options.gamma, out=traces)
        sums = self._transitions.steps.accumulate_residuals(residuals, traces)
        means = self._sum_by_pair(sums) * self._mean_scale
        variances = self._sum_by_pair(np.square(sums, out=sums)) * self._mean_scale - means**2
        noise = self._pool_variances(sizes * np.maximum(variances, 0))
        context_sizes = np.maximum(dataset.sum_by_context(sizes), 1e-300)
        means -= (dataset.sum_by_context(sizes * means) / context_sizes)[dataset.pair_contexts]

        # A one-way analysis of variance, less one standard deviation of its null distribution.
        degrees = np.maximum(dataset.sum_by_context(sizes > 0) - 1, 0).sum()
        null_limit = (1 + _NULL_TOLERANCE) * degrees + math.sqrt(2 * degrees)
        excess = max(sizes @ (means**2 / noise) - null_limit, 0)
        total_size = np.sum(context_sizes - dataset.sum_by_context(sizes**2) / context_sizes)
        relative_variance = excess / max(total_size, 1)
        prior_share = 1 / (1 + relative_variance * sizes)
        return (1 - prior_share) * means, relative_variance * noise * prior_share

    def _improve_policy(self, posterior: Posterior) -> FloatArray:
        """Move to each context's best action the probability of those that are probably worse."""
        dataset, (means, variances, _) = self._dataset, posterior
        contexts = dataset.pair_contexts
        scores = np.where((self._sample_sizes >= _MIN_VISITS) & (self._logger > 0), means, -np.inf)
        max_scores = np.full(dataset.context_count, -np.inf)
        np.maximum.at(max_scores, contexts, scores)
        best_pairs, maximizers = np.zeros(len(max_scores), np.intp), scores == max_scores[contexts]
        best_pairs[contexts[maximizers]] = np.flatnonzero(maximizers)
        errors = np.sqrt(variances + variances[best_pairs][contexts])
        is_worse = max_scores[contexts] - means > _CONTEXT_SCORE_RATIO * self._min_score * errors
        moved = dataset.sum_by_context(self._logger * is_worse)
        policy = self._logger * ~is_worse + np.bincount(best_pairs, moved, len(contexts))
        return np.asarray(np.minimum(policy, 1))

    def _pool_variances(self, squares: FloatArray) -> FloatArray:
        """Return the variance in each pair's context, given sums of squared deviations by pair."""
        dataset = self._dataset
        overall = max(squares.sum() / max(self._degrees.sum(), 1), _MIN_VARIANCE)
        sums = dataset.sum_by_context(squares) + _CONTEXT_PRIOR_COUNT * overall
        variances = sums / (dataset.sum_by_context(self._degrees) + _CONTEXT_PRIOR_COUNT)
        return np.asarray(variances[dataset.pair_contexts])

    def _sum_by_pair(self, values: FloatArray) -> FloatArray:
        """Sum per-step `values` by pair, with the step weights."""
        weights = self._dataset.step_weights
        values = values if weights is None else values * weights
        return np.asarray(np.bincount(self._pairs, values), np.float64)
