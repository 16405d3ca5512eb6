"""Whether the importance weights balance each field of the states."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.logged_dataset import LoggedDataset

_SIGNIFICANCE = 1e-4


class Imbalance(NamedTuple):
    """A field whose values differ in their mean weight."""

    name: str
    covariance: float  # of the group means of the two columns


def find_imbalance(
    dataset: LoggedDataset, first: FloatArray, second: FloatArray
) -> Imbalance | None:
    """Return the field by which the means of two columns of steps covary most, if significantly.

    Both columns should have mean 0 in any set of states.
    """
    found = []
    for name, codes in dataset.state_groupings:
        groups = codes[dataset.step_states]
        covariance, p_value = _test_groups(groups, dataset.step_clusters, first, second)
        if p_value * len(dataset.state_groupings) < _SIGNIFICANCE:
            found.append(Imbalance(name, abs(covariance)))
    return max(found, key=lambda imbalance: imbalance.covariance, default=None)


def _test_groups(
    groups: IndexArray, units: IndexArray, first: FloatArray, second: FloatArray
) -> tuple[float, float]:
    """Return the covariance and its p-value, from products of independent units in one group."""
    keys, cells = np.unique(groups * np.int64(len(units)) + units, return_inverse=True)
    groups, first, second = (
        keys // len(units),
        np.bincount(cells, first),
        np.bincount(cells, second),
    )
    scales = 1 / np.maximum(np.bincount(groups[cells]) - 1, 1)
    products = np.bincount(groups, first * second)
    covariance = scales @ (np.bincount(groups, first) * np.bincount(groups, second) - products)
    variances = np.bincount(groups, first**2) * np.bincount(groups, second**2) + products**2
    variances = scales**2 * variances.clip(0)
    if not variances.any():
        return 0.0, 1.0
    # With few groups the statistic is skewed, like a chi-square.
    degrees = np.sqrt(variances).sum() ** 2 / variances.sum()
    score = abs(covariance) / np.sqrt(variances.sum())
    return covariance / len(units), float(chdtrc(degrees, degrees + score * np.sqrt(2 * degrees)))
