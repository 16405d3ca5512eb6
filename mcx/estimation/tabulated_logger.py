"""The logger as a table, and how much of it the log leaves open."""

import numpy as np

from mcx.common.types import BoolArray, FloatArray
from mcx.estimation.logged_dataset import EQUALITY_TOLERANCE, ROUNDING_TOLERANCE, LoggedDataset


class TabulatedLogger:
    """The logger of `dataset`. If it is not tabular, its average in the `is_training` episodes.

    Attributes
    ----------
    is_exact : bool
        Whether the logger is tabular.
    probabilities : ndarray
        The probability of each pair.
    fill_weights : ndarray
        The probability of each action, if it is the same in every state, as in a randomised trial.
        Otherwise they are equal.
    imputed_share : float
        The share of episodes that would change if unlogged probabilities were divided evenly.
    """

    def __init__(self, dataset: LoggedDataset, is_training: BoolArray) -> None:
        self._dataset = dataset
        self.is_exact = not dataset.options.is_estimated and dataset.is_logger_tabular
        self._unlogged_counts = self._count_unlogged()
        self.probabilities = self._tabulate(is_training)
        shares = self._find_action_shares() if self.is_exact else None
        self.fill_weights = np.ones(len(dataset.actions)) if shares is None else shares
        is_known = dataset.options.behaviour_strategy or shares is not None
        self.imputed_share = 0.0 if is_known else self._estimate_imputed_share()

    def _count_unlogged(self) -> FloatArray:
        """Return the number of legal actions that were never logged in each context."""
        dataset = self._dataset
        if dataset.legal is None:
            return len(dataset.actions) - dataset.sum_by_context(np.ones(len(dataset.pair_actions)))
        is_legal = dataset.legal[dataset.pair_contexts, dataset.pair_actions]
        return np.asarray(dataset.legal.sum(axis=1) - dataset.sum_by_context(is_legal))

    def _tabulate(self, is_training: BoolArray) -> FloatArray:
        dataset, contexts = self._dataset, self._dataset.pair_contexts
        if (behaviour := dataset.options.behaviour_strategy) is not None:
            return dataset.tabulate_strategy("behaviour", behaviour)
        if not self.is_exact:
            counts = np.bincount(dataset.pairs, np.repeat(is_training, dataset.episodes.lengths))
            totals = dataset.sum_by_context(counts)[contexts]
            sizes = dataset.sum_by_context(np.ones(len(contexts))) + self._unlogged_counts
            frequencies = counts / np.maximum(totals, 1)
            return np.asarray(np.where(totals > 0, frequencies, 1 / sizes[contexts]))
        probabilities = dataset.summary.min_probability
        sums = dataset.sum_by_context(probabilities)
        # Rounding can leave a remainder that no action could take, or a sum above 1.
        is_complete = (self._unlogged_counts == 0) | (sums > 1)
        return np.asarray(probabilities / np.where(is_complete, sums, 1)[contexts])

    def _find_action_shares(self) -> FloatArray | None:
        dataset, logged = self._dataset, self._dataset.summary.min_probability
        shares = np.zeros(len(dataset.actions))
        shares[dataset.pair_actions] = logged
        is_constant = np.allclose(shares[dataset.pair_actions], logged, EQUALITY_TOLERANCE, 0)
        is_complete = abs(shares.sum() - 1) <= ROUNDING_TOLERANCE
        return shares if is_constant and is_complete else None

    def _estimate_imputed_share(self) -> float:
        """As in Good-Turing estimation, each pair that was logged once stands for unlogged ones."""
        dataset = self._dataset
        pairs = np.flatnonzero((dataset.summary.visits == 1) & (self.probabilities > 0))
        contexts, logged = dataset.pair_contexts[pairs], self.probabilities[pairs]
        remainders = 1 - dataset.sum_by_context(self.probabilities)[contexts] + logged
        imputed = remainders / (self._unlogged_counts[contexts] + 1)
        return min(float(np.maximum(1 - imputed / logged, 0).sum()) / len(dataset.episodes), 1)
