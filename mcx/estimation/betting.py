"""A finite-sample lower confidence bound for the mean of non-negative samples.

If the mean is m, staking a fraction of one's wealth on sample / m is a fair bet. By Markov's
inequality the wealth, averaged over several fractions, reaches 1 / risk with probability at most
`risk`. Every m at which it does is rejected.
"""

import math

import numpy as np
from scipy.optimize import brentq

from mcx.common.types import FloatArray, IndexArray

_BET_FRACTIONS = np.append(2.0 ** -np.arange(1, 11), [0.75, 0.95])
_MANTISSA_BITS = 14
_MIN_MEAN = 1e-9


def compute_lower_bound(
    totals: FloatArray, sizes: FloatArray | None, risk: float, floor: float = 0.0
) -> float:
    """Return a lower bound in [`floor`, 1] on the mean sample.

    `totals` are independent sums of `sizes` samples each; None means one sample each.
    """
    threshold = math.log(len(_BET_FRACTIONS) / risk)
    stakes: FloatArray | float = 1.0
    if sizes is not None:
        totals, stakes = totals / sizes.max(), sizes / sizes.max()
    floor_gains = totals / max(floor, _MIN_MEAN) - stakes
    if _bound_log_wealth(floor_gains) <= threshold:
        return floor

    counts: IndexArray | int = 1
    if sizes is None:  # rounding down keeps the bound valid, and leaves few distinct values
        mantissas, exponents = np.frexp(np.where(totals < _MIN_MEAN, 0, totals))
        mantissas = np.floor(np.ldexp(mantissas, _MANTISSA_BITS))
        totals, counts = np.unique(
            np.ldexp(mantissas, exponents - _MANTISSA_BITS), return_counts=True
        )

    def compute_excess(log_mean: float) -> float:
        gains = totals / math.exp(log_mean) - stakes
        log_wealth = [np.sum(counts * np.log1p(bet * gains)) for bet in _BET_FRACTIONS]
        return float(np.logaddexp.reduce(log_wealth)) - threshold

    if compute_excess(math.log(max(floor, _MIN_MEAN))) <= 0:
        return floor
    if compute_excess(0) >= 0:
        return 1.0
    return max(math.exp(brentq(compute_excess, math.log(_MIN_MEAN), 0, xtol=1e-8)), floor)


def _bound_log_wealth(gains: FloatArray) -> float:
    """Bound the log of the summed wealth from above, without taking a logarithm per sample.

    For -1 < x <= c and c >= 0, log(1 + x) <= x - x ** 2 / (2 * (1 + c)).
    """
    if (max_gain := max(gains.max(), 0)) > 1e100:
        return math.inf
    curvature = np.dot(gains, gains) / (2 * (1 + _BET_FRACTIONS * max_gain))
    return float(np.logaddexp.reduce(_BET_FRACTIONS * (gains.sum() - _BET_FRACTIONS * curvature)))
