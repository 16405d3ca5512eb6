"""Random partitions of a log, for cross-fitting."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx.common.types import IndexArray

FOLD_COUNT = 5
LARGE_MODEL_FOLD_COUNT = 2

_MAX_SMALL_REGRESSION_STEPS = 30_000
_MAX_FITTED_STEPS = 200_000  # more hardly improve a regression


class Fold(NamedTuple):
    """The indices of the steps that fit a model, and of those that it predicts."""

    training: IndexArray
    held_out: IndexArray


def assign_folds(
    episode_count: int, clusters: IndexArray | None, fold_count: int, seed: np.random.SeedSequence
) -> NDArray[np.int64]:
    """Return a random fold index for each episode, equal within each cluster."""
    unit_count = episode_count if clusters is None else int(clusters.max()) + 1
    folds = np.random.default_rng(seed).permutation(unit_count) % fold_count
    return folds if clusters is None else folds[clusters]


def split_steps(
    lengths: IndexArray, clusters: IndexArray | None, seed: np.random.SeedSequence
) -> list[Fold]:
    """Return the folds of a regression. Each part has whole episodes."""
    step_count = int(lengths.sum())
    fold_count = FOLD_COUNT if step_count <= _MAX_SMALL_REGRESSION_STEPS else LARGE_MODEL_FOLD_COUNT
    folds = np.repeat(assign_folds(len(lengths), clusters, fold_count, seed), lengths)
    draws = np.repeat(np.random.default_rng(seed).random(len(lengths)), lengths)
    is_fitted = draws * step_count < LARGE_MODEL_FOLD_COUNT * _MAX_FITTED_STEPS
    return [
        Fold(np.flatnonzero((folds != fold) & is_fitted), np.flatnonzero(folds == fold))
        for fold in range(folds.max() + 1)
    ]
