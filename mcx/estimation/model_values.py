"""The values of a policy in the empirical MDP of a log."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mcx.common.types import FloatArray, IndexArray
from mcx.mdp.linear_solver import Matrix, approximate_linear_system
from mcx.mdp.objectives import Discounted
from mcx.mdp.policy_evaluation import evaluate_policy
from mcx.mdp.sparse_mdp import SparseMDP

# The counts may contain a closed cycle, which makes the system singular at gamma = 1.
_MAX_GAMMA = 1 - 1e-12
_OCCUPANCY_TOLERANCE = 1e-3


class StepSums(NamedTuple):
    """Sufficient statistics of a set of steps. They may be weighted."""

    visits: FloatArray  # [pair]
    rewards: FloatArray  # [pair]
    departures: FloatArray  # [pair]: the visits whose outcome was observed
    transitions: Matrix  # [pair, next state]; the remaining departures terminated


class LogStructure(NamedTuple):
    """What the models of all parts of a log share."""

    pair_states: IndexArray  # [pair]
    start: FloatArray  # [state]
    horizon: int | None  # the time limit, if any

    def sum_by_state(self, pair_values: FloatArray) -> FloatArray:
        """Sum `pair_values` over the pairs of each state."""
        return np.asarray(np.bincount(self.pair_states, pair_values, len(self.start)), np.float64)


class ModelValues:
    """Evaluates `policy`, the probability of each pair. The remainder belongs to unlogged actions.

    `action_values` is [time, pair] and `state_values` is [time, state]. Both have a single row if
    the log has no horizon.
    """

    def __init__(
        self, log: LogStructure, sums: StepSums, policy: FloatArray, gamma: float, tolerance: float
    ) -> None:
        self._log = log
        self._gamma = gamma
        self._transitions = sums.transitions
        self.visit_means = PooledMeans(log, sums.visits, policy)
        self._departure_means = means = PooledMeans(log, sums.departures, policy)
        pair_rewards = self.visit_means.compute_pair_means(sums.rewards)
        state_rewards = self.visit_means.compute_state_means(sums.rewards)
        values = errors = np.zeros(len(state_rewards))
        if not log.horizon:
            indices = log.pair_states.astype(np.int32), np.arange(len(policy), dtype=np.int32)
            mixing = sparse.csr_array((means.weights, indices), sums.transitions.shape[::-1])
            self._matrix = mixing @ sums.transitions
            process = SparseMDP.from_matrix(self._matrix, state_rewards)
            values, errors = evaluate_policy(process, Discounted(min(gamma, _MAX_GAMMA)), tolerance)
        self.has_converged = bool(np.isfinite(values).all() and np.isfinite(errors).all())

        # One pass over the transitions gives both tables. `evaluate_policy` gives only the states'.
        self.action_values = np.empty((log.horizon or 1, len(pair_rewards)))
        self.state_values = np.empty((log.horizon or 1, len(state_rewards)))
        for time in reversed(range(log.horizon or 1)):
            continuations = gamma * (sums.transitions @ values)
            self.action_values[time] = pair_rewards + means.compute_pair_means(continuations)
            values = state_rewards + means.compute_state_means(continuations)
            self.state_values[time] = values
        self.start_value = float(log.start @ values)
        self.max_absolute_value = float(np.abs(self.state_values).max())

    def compute_occupancy(self) -> FloatArray:
        """Return the discounted expected visit counts, in the shape of `state_values`."""
        log = self._log
        occupancy = np.tile(log.start, (len(self.state_values), 1))
        if not log.horizon:
            inflow = min(self._gamma, _MAX_GAMMA) * self._matrix.T.tocsr()
            occupancy[0], _ = approximate_linear_system(inflow, log.start, _OCCUPANCY_TOLERANCE)
        for time in range(1, len(occupancy)):
            outflow = self._departure_means.weights * occupancy[time - 1, log.pair_states]
            occupancy[time] = self._gamma * (outflow @ self._transitions)
        return occupancy


class PooledMeans:
    """Converts sums over the visits to each pair into means.

    An unvisited pair takes the mean of its state, and an unvisited state the overall mean.
    """

    def __init__(self, log: LogStructure, counts: FloatArray, policy: FloatArray) -> None:
        self._log = log
        state_counts = log.sum_by_state(counts)
        self._unvisited_pairs = np.flatnonzero(counts == 0)
        self._is_unvisited_state = state_counts == 0
        self._pair_scale, self._state_scale = _invert(counts), _invert(state_counts)
        self._total_count = counts.sum() or 1.0
        # [state]: the policy's probability of the unvisited actions
        self.unvisited_probability = np.maximum(1 - log.sum_by_state(policy * (counts > 0)), 0)
        pooled_weights = self.unvisited_probability * self._state_scale
        # [pair]: the weight of one visit in the mean of its state
        self.weights = policy * self._pair_scale + pooled_weights[log.pair_states]

    def compute_pair_means(self, sums: FloatArray) -> FloatArray:
        """Return the mean of each pair."""
        means = sums * self._pair_scale
        if self._unvisited_pairs.size:
            pooled = self._fill_unvisited(self._log.sum_by_state(sums) * self._state_scale, sums)
            means[self._unvisited_pairs] = pooled[self._log.pair_states[self._unvisited_pairs]]
        return means

    def compute_state_means(self, sums: FloatArray) -> FloatArray:
        """Return the policy's expectation of the pair means in each state."""
        return self._fill_unvisited(self._log.sum_by_state(sums * self.weights), sums)

    def _fill_unvisited(self, means: FloatArray, sums: FloatArray) -> FloatArray:
        return np.where(self._is_unvisited_state, sums.sum() / self._total_count, means)


def _invert(counts: FloatArray) -> FloatArray:
    return 1 / np.where(counts > 0, counts, np.inf)
