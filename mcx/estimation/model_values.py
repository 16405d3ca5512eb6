"""The values of a policy in the empirical MDP of a log."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.mdp.backward_induction import compute_value_history
from mcx.mdp.linear_solver import Matrix, solve_linear_system
from mcx.mdp.objectives import Discounted, FiniteHorizon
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
    membership: Matrix  # [state, pair]: 1 for the pairs of each state
    start: FloatArray  # [state]
    horizon: int | None  # the time limit, if any


class ModelValues:
    """Evaluates `policy`, the probability of each pair. The remainder belongs to unlogged actions.

    `action_values` is [time, pair] and `state_values` is [time, state]. Both have a single row if
    the log has no horizon.
    """

    def __init__(
        self, log: LogStructure, sums: StepSums, policy: FloatArray, gamma: float, tolerance: float
    ) -> None:
        self._log = log
        self._gamma = gamma if log.horizon else min(gamma, _MAX_GAMMA)
        self.visit_means = PooledMeans(log, sums.visits, policy)
        departure_means = PooledMeans(log, sums.departures, policy)
        members = log.membership
        weights = departure_means.weights[members.indices]
        mixing = sparse.csr_array((weights, members.indices, members.indptr), members.shape)
        self._matrix = mixing @ sums.transitions

        rewards = self.visit_means.compute_state_means(sums.rewards)
        process = _build_process(self._matrix, rewards, sums, departure_means.is_unvisited_state)
        if log.horizon:
            history = compute_value_history(process, FiniteHorizon(log.horizon, gamma))
            self.has_converged = True
        else:
            values, errors = evaluate_policy(process, Discounted(self._gamma), tolerance)
            self.has_converged = bool(np.isfinite(values).all() and np.isfinite(errors).all())
            history = np.array([values, values])
        history = np.ascontiguousarray(history[:, : len(rewards)])
        self.state_values = history[:-1]
        action_values = sums.transitions @ (gamma * history[1:].T)
        departure_means.convert_to_means(action_values)
        action_values += self.visit_means.convert_to_means(sums.rewards[:, None].copy())
        self.action_values: FloatArray = action_values.T
        self.start_value = float(log.start @ history[0])
        self.max_absolute_value = float(np.abs(self.state_values).max())

    def compute_occupancy(self) -> FloatArray:
        """Return the discounted expected visit counts, in the shape of `state_values`."""
        start, transposed = self._log.start, self._gamma * self._matrix.T
        if not self._log.horizon:
            termination = 1 - transposed.sum(axis=1)
            return solve_linear_system(transposed, start, termination, _OCCUPANCY_TOLERANCE)[0][
                None
            ]
        occupancy = np.tile(start, (self._log.horizon, 1))
        for time in range(1, len(occupancy)):
            occupancy[time] = transposed @ occupancy[time - 1]
        return occupancy


def _build_process(
    matrix: Matrix, rewards: FloatArray, sums: StepSums, has_no_departure: BoolArray
) -> SparseMDP:
    """A state with no departure leads to an added state, which has the mean next value."""
    if has_no_departure.any():
        arrivals = sums.transitions.sum(axis=0) / (sums.departures.sum() or 1)
        matrix = sparse.hstack([matrix, sparse.csr_array(has_no_departure[:, None])])
        matrix = sparse.vstack([matrix, sparse.csr_array([arrivals @ matrix])])
        rewards = np.append(rewards, arrivals @ rewards)
    return SparseMDP.from_matrix(matrix, rewards)


class PooledMeans:
    """Converts sums over the visits to each pair into means.

    An unvisited pair takes the mean of its state, and an unvisited state the overall mean.
    """

    def __init__(self, log: LogStructure, counts: FloatArray, policy: FloatArray) -> None:
        self._log = log
        state_counts = log.membership @ counts
        self._unvisited_pairs = np.flatnonzero(counts == 0)
        self.is_unvisited_state = state_counts == 0
        self._pair_scale, self._state_scale = _invert(counts), _invert(state_counts)
        self._total_count = counts.sum() or 1.0
        # [state]: the policy's probability of the unvisited actions
        self.unvisited_probability = np.maximum(1 - log.membership @ (policy * (counts > 0)), 0)
        pooled_weights = self.unvisited_probability * self._state_scale
        # [pair]: the weight of one visit in the mean of its state
        self.weights = policy * self._pair_scale + pooled_weights[log.pair_states]

    def convert_to_means(self, sums: FloatArray) -> FloatArray:
        """Replace `sums[pair, column]` by the mean of each pair, and return it."""
        if self._unvisited_pairs.size:
            states = self._log.pair_states[self._unvisited_pairs]
            pooled = (self._log.membership[states] @ sums) * self._state_scale[states, None]
            if (is_unvisited := self.is_unvisited_state[states]).any():
                pooled[is_unvisited] = sums.sum(axis=0) / self._total_count
        sums *= self._pair_scale[:, None]
        if self._unvisited_pairs.size:
            sums[self._unvisited_pairs] = pooled
        return sums

    def compute_state_means(self, sums: FloatArray) -> FloatArray:
        """Return the policy's expectation of the pair means in each state."""
        means = self._log.membership @ (sums * self.weights)
        return np.where(self.is_unvisited_state, sums.sum() / self._total_count, means)


def _invert(counts: FloatArray) -> FloatArray:
    return 1 / np.where(counts > 0, counts, np.inf)
