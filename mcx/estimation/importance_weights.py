"""The importance weight and the weighted return of each logged episode."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core import estimation as core
from mcx.common.importance_sampling import get_importance_coefficients
from mcx.common.types import FloatArray
from mcx.estimation.logged_dataset import LoggedDataset, Target

MIN_EFFECTIVE_EPISODES = 100  # below it, a standard error is unreliable


class ScaledArray(NamedTuple):
    """The numbers ``values * 2 ** exponent``, which no product of ratios can overflow."""

    values: FloatArray
    exponent: int


def apply_exponent(values: FloatArray | float, exponent: NDArray[np.int64] | int) -> FloatArray:
    """Return ``values * 2 ** exponent``, overflowing to infinity without a warning."""
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(values, np.clip(exponent, -4000, 4000).astype(np.int32)))


def compute_start_samples(
    dataset: LoggedDataset, target: Target, gamma: float, sampling: str
) -> tuple[ScaledArray, ScaledArray]:
    """Return each episode's weighted return and weight, treating truncation as termination."""
    store = dataset.store
    coefficients = get_importance_coefficients(sampling, gamma)
    probabilities, is_tabular, *_ = target
    if not is_tabular:
        probabilities = probabilities[store.compute_batch_order()]
    samples = core.compute_start_samples(store, probabilities, not is_tabular, gamma, coefficients)
    returns, weights = map(_share_exponent, *samples, strict=True)
    return returns, weights


def _share_exponent(mantissas: FloatArray, exponents: NDArray[np.int64]) -> ScaledArray:
    if not exponents.any():
        return ScaledArray(mantissas, 0)
    exponent = int(exponents.max(where=mantissas != 0, initial=exponents.min()))
    return ScaledArray(apply_exponent(mantissas, exponents - exponent), exponent)


@dataclass(frozen=True)
class WeightSummary:
    """The normalised weights, their effective sample size and their mean.

    The mean has expectation 1 if the probabilities are right and the logger supports the target.
    """

    shares: FloatArray  # [episode]; they sum to 1, or are all 0
    effective_episodes: float
    mean: float
    mean_error: float  # the standard error of `mean`

    @classmethod
    def from_weights(cls, weights: ScaledArray) -> WeightSummary:
        """Summarise one weight per episode."""
        values, exponent = weights
        total, count = float(values.sum()), len(values)
        if total == 0:
            return cls(values, 0.0, 0.0, 0.0)
        effective = total**2 / float(np.square(values).sum())
        mean = float(apply_exponent(total / count, exponent))
        relative_error = math.sqrt(max(1 / effective - 1 / count, 0))
        return cls(values / total, effective, mean, relative_error * min(mean, 1e300))

    @property
    def is_degenerate(self) -> bool:
        """Whether the effective sample size is below `MIN_EFFECTIVE_EPISODES`."""
        return round(self.effective_episodes, 6) < MIN_EFFECTIVE_EPISODES

    @property
    def variance_inflation(self) -> float:
        """The number of episodes per effective episode."""
        return max(len(self.shares) / max(self.effective_episodes, 1), 1)

    @property
    def mean_discrepancy(self) -> float:
        """The distance of `mean` from 1 beyond three standard errors, at most 1."""
        return min(max(abs(min(self.mean, 1e300) - 1) - 3 * self.mean_error, 0.0), 1.0)
