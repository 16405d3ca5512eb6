"""Empirical Bayes shrinkage of estimated action values.

In units of a context's noise standard deviation, the prior of an action value is

    context mean + action effect + slope * log(logger probability) + Normal(0, variance).

The action effects, `slope` and `variance` are shared by all contexts and fitted to the estimates.
So the data decides how much actions differ, and how far to trust the logger's preferences.
"""

from typing import NamedTuple

import numpy as np

from mcx.common.types import FloatArray, IndexArray

_VARIANCES = np.geomspace(1e-3, 30, 11)
_MEDIAN_VARIANCE = 0.15  # of its log-normal prior
_LOG_VARIANCE_DEVIATION = 1.5
_LOG_VARIANCE_PRIOR = -0.5 * (np.log(_VARIANCES / _MEDIAN_VARIANCE) / _LOG_VARIANCE_DEVIATION) ** 2
_LOG_VARIANCE_PRIOR -= np.logaddexp.reduce(_LOG_VARIANCE_PRIOR)
_SLOPE_PRIOR_PRECISION = 1 / 0.3**2
_EFFECT_LOG_ODDS = 1.0  # against action effects
_MAX_FITTED_PAIRS = 20_000  # enough to determine two parameters


class Observations(NamedTuple):
    """Noisy values of state-action pairs, in units of their context's noise."""

    contexts: IndexArray
    actions: IndexArray
    values: FloatArray
    precisions: FloatArray  # the inverse variance of each value; 0 for an unvisited pair
    log_probabilities: FloatArray  # of the logger


class Posterior(NamedTuple):
    """The posterior of each pair's value."""

    means: FloatArray
    variances: FloatArray
    log_bayes_factor: float  # against the hypothesis that the actions of each context are equal


class _Regression:
    """Generalised least squares for the context means and the slope, at one prior variance."""

    def __init__(self, observations: Observations, variance: float) -> None:
        self._contexts, _, values, precisions, features = observations
        self.weights = precisions / (1 + variance * precisions)
        self._totals = np.bincount(self._contexts, self.weights)
        # The share of a pair's weight that compares it with other actions.
        self.contrast_shares = 1 - self.weights / np.maximum(self._totals, 1e-300)[self._contexts]
        self.context_means = self._average(values)
        self.values, self.features = values - self.context_means, features - self._average(features)
        self.slope_precision = self.weights @ self.features**2 + _SLOPE_PRIOR_PRECISION
        self.slope = self.weights @ (self.features * self.values) / self.slope_precision

    def compute_log_likelihood(self, has_slope: bool) -> float:
        """Return the restricted log likelihood, with the slope integrated out or fixed at 0."""
        total = np.log(self.weights[self.weights > 0]).sum() - self.weights @ self.values**2
        total -= np.log(self._totals[self._totals > 0]).sum()
        if has_slope:
            total += self.slope**2 * self.slope_precision
            total -= np.log(self.slope_precision / _SLOPE_PRIOR_PRECISION)
        return float(total / 2)

    def _average(self, values: FloatArray) -> FloatArray:
        sums = np.bincount(self._contexts, self.weights * values)
        return np.asarray((sums / np.maximum(self._totals, 1e-300))[self._contexts])


def compute_posterior(observations: Observations) -> Posterior:
    """Fit the prior to `observations`, and return the posterior at the fitted parameters."""
    variance, log_bayes_factor = _fit_variance(observations)
    fit = _Regression(observations, variance)
    effects, effect_variances, effect_evidence = _fit_action_effects(observations.actions, fit)
    if effect_evidence > 0:
        observations = observations._replace(values=observations.values - effects)
        variance, _ = _fit_variance(observations)
        fit = _Regression(observations, variance)
    prior_share = 1 - variance * fit.weights
    means = prior_share * fit.slope * fit.features + (1 - prior_share) * fit.values
    shared_variances = fit.features**2 / fit.slope_precision + effect_variances
    return Posterior(
        fit.context_means + effects + means,
        prior_share * variance + prior_share**2 * shared_variances,
        max(log_bayes_factor, log_bayes_factor + effect_evidence),
    )


def _fit_variance(observations: Observations) -> tuple[float, float]:
    """Return the prior variance, and the log Bayes factor against equal actions."""
    sample = observations
    if (stride := len(observations.values) // _MAX_FITTED_PAIRS) > 1:
        selected = np.flatnonzero(observations.contexts % stride == 0)
        sample = Observations._make(column[selected] for column in observations)
        sample = sample._replace(contexts=sample.contexts // stride)
    log_posterior = _LOG_VARIANCE_PRIOR + [
        _Regression(sample, variance).compute_log_likelihood(True) for variance in _VARIANCES
    ]
    log_evidence = float(np.logaddexp.reduce(log_posterior))
    weights = np.exp(log_posterior - log_posterior.max())
    variance = float(np.exp(np.average(np.log(_VARIANCES), weights=weights)))
    return variance, log_evidence - _Regression(sample, 0).compute_log_likelihood(False)


def _fit_action_effects(
    actions: IndexArray, fit: _Regression
) -> tuple[FloatArray, FloatArray, float]:
    """Return the posterior mean and variance of each pair's action effect, and their evidence.

    They are 0 unless the evidence favours them, as it does not where labels mean nothing in common.
    """
    precisions = np.bincount(actions, fit.weights * fit.contrast_shares)
    sums = np.bincount(actions, fit.weights * (fit.values - fit.slope * fit.features))
    # The effects have one degree of freedom less than the actions.
    freedom = 1 - 1 / max(len(sums), 2)
    variances = 1 / (precisions / freedom + 1 / _VARIANCES[:, None])  # [prior, action]
    log_posterior = (variances * sums**2 + freedom * np.log(variances / _VARIANCES[:, None])).sum(
        axis=1
    ) / 2
    evidence = (
        float(np.logaddexp.reduce(log_posterior)) - np.log(len(_VARIANCES)) - _EFFECT_LOG_ODDS
    )
    variances = variances[log_posterior.argmax()] * (evidence > 0)
    return (variances * sums)[actions], variances[actions], evidence
