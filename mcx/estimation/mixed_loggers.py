"""Logs that mix several logging policies."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import chdtrc

from mcx._core.estimation import compute_mixture_probabilities
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.logged_dataset import (
    EQUALITY_TOLERANCE,
    ROUNDING_TOLERANCE,
    LoggedDataset,
    average_by_group,
    combine_codes,
)

_MAX_MIXTURE_SIZE = 32  # loggers; the mixture costs their square at each step
_MIN_GROUP_SIZE = 100  # smaller contexts or loggers are pooled
_MAX_LOGGER_GROUPS = 100
_ASSIGNMENT_SIGNIFICANCE = 1e-4
_REWARD_SIGNIFICANCE = 0.01
_DIGITS = 9  # beyond which equal rewards differ by rounding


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
    groups = _group_loggers(dataset)[dataset.start_indices]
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


def have_equal_rewards(dataset: LoggedDataset) -> bool:
    """Test whether each logger has the others' mean reward for the pairs that they share.

    Rare contexts are pooled. A logger is skipped where it has several distributions, since it may
    then choose by something that affects the reward. Each action is tested, and all together.
    """
    loggers, actions = _group_loggers(dataset), dataset.step_actions
    contexts = _group_by_size(dataset.context_visits, _MIN_GROUP_SIZE)[dataset.pair_contexts]
    contexts = contexts[dataset.pairs]
    cells = combine_codes(contexts, loggers)
    cell_pairs = combine_codes(cells, actions)
    probabilities = dataset.probabilities
    means = average_by_group(probabilities, cell_pairs)
    is_varying = np.bincount(cells, abs(probabilities - means) > EQUALITY_TOLERANCE * means) > 0
    sums = np.bincount(cells, means / np.bincount(cell_pairs)[cell_pairs])
    steps = np.flatnonzero((~is_varying & (sums <= 1 + ROUNDING_TOLERANCE))[cells])

    pairs, rewards = combine_codes(contexts, actions)[steps], dataset.rewards[steps]
    rewards = ((rewards - average_by_group(rewards, pairs)) / dataset.options.span).round(_DIGITS)
    indices = dataset.step_clusters[steps], actions[steps]
    tested_loggers = np.unique(loggers[steps])
    for logger in tested_loggers:
        is_own = loggers[steps] == logger
        totals = csr_array(((is_own - average_by_group(is_own, pairs)) * rewards, indices))
        variances: FloatArray = totals.power(2).sum(axis=0)
        shifts: FloatArray = totals.sum(axis=1)
        scores = totals.sum(axis=0)[variances > 0] ** 2 / variances[variances > 0]
        p_value = min(
            chdtrc(max(len(scores), 1), scores.sum()),
            chdtrc(1, shifts.sum() ** 2 / (shifts @ shifts or 1)),
        )
        if p_value * (len(tested_loggers) - 1) < _REWARD_SIGNIFICANCE and len(scores):
            return False
    return True


def _group_loggers(dataset: LoggedDataset) -> IndexArray:
    """Return the logger of each step, with one code for all that start few episodes."""
    loggers = np.unique(np.asarray(dataset.episodes.loggers), return_inverse=True)[1]
    sizes = np.bincount(loggers[dataset.start_indices], minlength=loggers.max() + 1)
    min_size = max(_MIN_GROUP_SIZE, len(dataset.episodes) // _MAX_LOGGER_GROUPS)
    return _group_by_size(sizes, min_size)[loggers]


def _group_by_size(sizes: NDArray[np.number], min_size: float) -> IndexArray:
    """Give each entry of at least `min_size` its own group, and all other entries group 0."""
    is_large = sizes >= min_size
    return np.cumsum(is_large) * is_large
