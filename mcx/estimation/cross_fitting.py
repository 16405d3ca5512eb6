"""Empirical MDPs of a log, whole and without each cross-fitting fold."""

from functools import reduce
from operator import add

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from mcx._core.estimation import LoggedSteps
from mcx.common.types import FloatArray, IndexArray
from mcx.estimation.folds import FOLD_COUNT, LARGE_MODEL_FOLD_COUNT, assign_folds
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.estimation.model_values import LogStructure, ModelValues, StepSums

# This many episodes of the maximum length indicate a time limit that the log does not flag.
_MIN_EPISODES_AT_LIMIT = 10
_MAX_SMALL_MODEL_SIZE = 500_000  # transitions, or an equally costly value table
_VALUES_PER_TRANSITION = 4  # of equal cost
# A time limit is modelled if its values and backups are within these limits.
_MAX_HORIZON_VALUES = 2e7
_MAX_HORIZON_BACKUPS = 2e8
_HORIZON_BACKUPS_PER_STEP = 32
_TIME_STEP_OVERHEAD_BACKUPS = 20_000


class LoggedTransitions:
    """The steps of a dataset as transitions between its contexts, with any time limit."""

    def __init__(self, dataset: LoggedDataset) -> None:
        self._dataset, lengths = dataset, dataset.episodes.lengths
        pair_states, state_count = dataset.pair_contexts, dataset.context_count
        self.steps = LoggedSteps(
            lengths, dataset.pairs, dataset.rewards, dataset.step_weights, pair_states, state_count
        )
        self.start_states = pair_states[dataset.pairs[dataset.start_indices]]
        self.max_transition_count = min(len(dataset.pairs), len(pair_states) * state_count)

        self.horizon: int | None = None
        self.is_truncation_modelled = True
        if self.steps.has_state_at_two_times():  # otherwise the state determines the time step
            self._detect_horizon()
        start = np.bincount(self.start_states, minlength=state_count) / len(lengths)
        self.structure = LogStructure(pair_states, start, self.horizon)

    def count_transitions(self, episode_indices: IndexArray) -> StepSums:
        """Count the transitions of the episodes at `episode_indices`."""
        dataset = self._dataset
        shape = pair_count, state_count = len(dataset.pair_contexts), dataset.context_count
        visits, reward_sums, keys, key_weights = self.steps.count_transitions(episode_indices)
        # A step at the horizon is no departure: counting only those that terminated is biased.
        at_horizon = dataset.episodes.lengths[episode_indices] == (self.horizon or 0)
        last_steps = dataset.start_indices[episode_indices[at_horizon]] + (self.horizon or 0) - 1
        counts: NDArray[np.number]
        if dataset.step_weights is None:
            keys, counts = np.unique(keys, return_counts=True)
            last_weights = None
        else:
            keys, inverse = np.unique(keys, return_inverse=True)
            counts, last_weights = (
                np.bincount(inverse, key_weights),
                dataset.step_weights[last_steps],
            )
        departures = visits - np.bincount(dataset.pairs[last_steps], last_weights, pair_count)
        departures[departures < 1e-9 * visits] = 0  # rounding error of weighted counts
        index_type = np.int32 if len(keys) < 2**31 else np.int64
        offsets = np.searchsorted(keys, np.arange(pair_count + 1) * state_count).astype(index_type)
        arrays = counts.astype(np.float64), (keys % state_count).astype(index_type), offsets
        return StepSums(visits, reward_sums, departures, csr_array(arrays, shape))

    def compute_residuals(self, model: ModelValues, gamma: float) -> FloatArray:
        """Return the Bellman residual r + gamma * V(s') - Q(s, a) of every step."""
        residuals = np.empty(len(self._dataset.pairs))
        values = model.action_values, model.state_values
        self.steps.write_residuals(np.arange(len(self.start_states)), *values, gamma, residuals)
        return residuals

    def _detect_horizon(self) -> None:
        """Set `horizon`. Without it, the model would treat truncation as random termination."""
        dataset, episodes = self._dataset, self._dataset.episodes
        max_length, truncated = int(episodes.lengths.max()), ~episodes.terminated
        is_longest = episodes.lengths == max_length
        if truncated[is_longest].any() or is_longest.sum() >= _MIN_EPISODES_AT_LIMIT:
            # Each time step costs a row of values and a pass over the transitions.
            value_count = max_length * (len(dataset.pair_contexts) + dataset.context_count)
            backup_count = max_length * (self.max_transition_count + _TIME_STEP_OVERHEAD_BACKUPS)
            is_affordable = (
                value_count <= _MAX_HORIZON_VALUES + episodes.steps
                and backup_count
                <= _MAX_HORIZON_BACKUPS + _HORIZON_BACKUPS_PER_STEP * episodes.steps
            )
            self.is_truncation_modelled = is_affordable
            self.horizon = max_length if is_affordable else None
        self.is_truncation_modelled &= not (truncated & ~is_longest).any()


class CrossFitFolds:
    """A random partition of a dataset's episodes, with the transition counts of each part."""

    def __init__(self, dataset: LoggedDataset, seed: np.random.SeedSequence) -> None:
        self.transitions = LoggedTransitions(dataset)
        table_size = len(dataset.pair_contexts) * (self.transitions.horizon or 0)
        model_size = max(
            self.transitions.max_transition_count, table_size // _VALUES_PER_TRANSITION
        )
        fold_count = LARGE_MODEL_FOLD_COUNT if model_size > _MAX_SMALL_MODEL_SIZE else FOLD_COUNT
        self.episode_folds = assign_folds(len(dataset.episodes), dataset.clusters, fold_count, seed)
        self.folds = [np.flatnonzero(self.episode_folds == fold) for fold in range(fold_count)]
        self._counts = [self.transitions.count_transitions(fold) for fold in self.folds]

    def sum_folds(self, excluded_fold: int | None = None) -> StepSums:
        """Return the statistics of every fold except `excluded_fold`."""
        parts = [counts for fold, counts in enumerate(self._counts) if fold != excluded_fold]
        return StepSums._make(reduce(add, terms) for terms in zip(*parts, strict=True))
