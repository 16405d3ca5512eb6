"""Logs that mix several logging policies."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from mcx._core.estimation import compute_mixture_probabilities
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.logged_dataset import EQUALITY_TOLERANCE, ROUNDING_TOLERANCE, LoggedDataset

_MAX_MIXTURE_SIZE = 32  # loggers; the mixture costs their square at each step
_MIN_GROUP_SIZE = 100  # smaller contexts or loggers are pooled
_MAX_LOGGER_GROUPS = 100
_ASSIGNMENT_SIGNIFICANCE = 1e-4


def compute_mixture(dataset: LoggedDataset) -> tuple[FloatArray, float] | None:
    """Treat the loggers as one mixture policy (the balance heuristic of Veach and Guibas 1995).

    Return its probability at each step, and the fraction of steps that needed a probability which
    the log does not determine. Return None unless every logger depends on the context alone.
    """
    logger_codes, loggers = np.unique(np.asarray(dataset.episodes.loggers), return_inverse=True)
    logger_count = len(logger_codes)
    if logger_count > _MAX_MIXTURE_SIZE:
        return None
    table = np.full((len(dataset.pair_contexts), logger_count), np.nan)
    table[dataset.pairs, loggers] = dataset.probabilities
    if not np.allclose(table[dataset.pairs, loggers], dataset.probabilities, EQUALITY_TOLERANCE, 0):
        return None
    for column in table.T:
        sums = dataset.sum_by_context(np.nan_to_num(column))[dataset.pair_contexts]
        if sums.max() > 1 + ROUNDING_TOLERANCE:
            return None
        column[np.isnan(column) & (sums >= 1 - STRATEGY_SUM_TOLERANCE)] = 0

    # The choice of logger may depend on the context and on the previous step's logger.
    visits = dataset.context_visits
    pair_groups = _group_by_size(visits, _MIN_GROUP_SIZE)[dataset.pair_contexts]
    previous = np.roll(loggers, 1)
    previous[dataset.start_indices] = logger_count
    counts = np.zeros((pair_groups.max() + 1, logger_count + 1, logger_count))
    np.add.at(counts, (pair_groups[dataset.pairs], previous, loggers), 1)
    counts += np.eye(logger_count + 1, logger_count) * ~counts.any(axis=2, keepdims=True)
    counts /= np.maximum(counts.sum(axis=2, keepdims=True), 1)
    probabilities, inexact_count = compute_mixture_probabilities(
        dataset.episodes.lengths, dataset.pairs, loggers, pair_groups, table, counts
    )
    return np.minimum(probabilities, 1), inexact_count / len(probabilities)


def split_by_logger(dataset: LoggedDataset) -> list[NDArray[np.intp]]:
    """Return the episode indices of each logger, by first step, pooling the small loggers."""
    loggers = np.asarray(dataset.episodes.loggers)[dataset.start_indices]
    min_size = max(_MIN_GROUP_SIZE, len(loggers) // _MAX_LOGGER_GROUPS)
    groups = _group_by_size(np.bincount(loggers), min_size)[loggers]
    return [np.flatnonzero(groups == group) for group in np.unique(groups)]


def is_representative(dataset: LoggedDataset, episode_indices: IndexArray) -> bool:
    """Test by chi-square whether the selection is independent of the start context."""
    contexts = dataset.pair_contexts[dataset.pairs[dataset.start_indices]]
    share = len(episode_indices) / len(contexts)
    if share == 1:
        return True
    groups = _group_by_size(np.bincount(contexts), 5 / min(share, 1 - share))[contexts]
    sizes = np.bincount(groups)
    deviations = np.bincount(groups[episode_indices], minlength=len(sizes)) - share * sizes
    statistic = np.sum(deviations**2 / np.maximum(sizes * share * (1 - share), 1))
    if dataset.clusters is not None:  # whole clusters may be assigned to one logger
        statistic *= len(contexts) / np.sum(np.bincount(dataset.clusters) ** 2.0)
    return bool(chdtrc(max(len(sizes) - 1, 1), statistic) > _ASSIGNMENT_SIGNIFICANCE)


def _group_by_size(sizes: NDArray[np.number], min_size: float) -> IndexArray:
    """Give each entry of at least `min_size` its own group, and all other entries group 0."""
    is_large = sizes >= min_size
    return np.cumsum(is_large) * is_large
