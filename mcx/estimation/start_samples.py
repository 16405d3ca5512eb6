"""The importance-weighted return and the weight of each logged episode."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core import estimation as core
from mcx.common.importance_sampling import get_importance_coefficients
from mcx.common.types import FloatArray
from mcx.data.episodes import Episodes


class ScaledArray(NamedTuple):
    """The numbers ``mantissa * 2 ** exponent``, which no product of ratios can overflow."""

    mantissa: FloatArray
    exponent: NDArray[np.int64]

    def normalize(self) -> tuple[FloatArray, int]:
        """Return values of magnitude at most 1, and the exponent that they share."""
        mantissa, exponent = self
        if not mantissa.any():
            return mantissa, 0
        if exponent.min() == exponent.max():
            shift = max(int(np.frexp(max(mantissa.max(), -mantissa.min()))[1]), -1000)
            return mantissa * 2.0**-shift, int(exponent[0]) + shift
        max_exponent = int((np.frexp(mantissa)[1] + exponent)[mantissa != 0].max())
        return apply_exponent(mantissa, exponent - max_exponent), max_exponent


def apply_exponent(values: FloatArray | float, exponent: NDArray[np.int64] | int) -> FloatArray:
    """Return ``values * 2 ** exponent``, overflowing to infinity without a warning."""
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(values, np.clip(exponent, -4000, 4000).astype(np.int32)))


def compute_start_samples(
    episodes: Episodes, target: FloatArray, is_tabular: bool, gamma: float, sampling: str
) -> tuple[ScaledArray, ScaledArray]:
    """Return each episode's weighted return and weight, treating truncation as termination.

    `target` is indexed by pair if `is_tabular`, and otherwise by step.
    """
    store, coefficients = episodes._store, get_importance_coefficients(sampling, gamma)
    target = target if is_tabular else target[store.compute_batch_order()]
    mantissas, exponents = core.compute_start_samples(
        store, target, not is_tabular, gamma, coefficients
    )
    return ScaledArray(mantissas[0], exponents[0]), ScaledArray(mantissas[1], exponents[1])
