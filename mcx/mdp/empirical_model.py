"""The maximum-likelihood MDP of the transition counts in a value table."""

from dataclasses import replace

import numpy as np

from mcx._core.planning import export_model
from mcx._core.values import ValueTable
from mcx.common.graph import compute_offsets
from mcx.common.limits import DEFAULT_MAX_STEPS
from mcx.common.types import FloatArray
from mcx.mdp.objectives import FiniteHorizon, Objective
from mcx.mdp.sparse_mdp import TERMINATED, SparseMDP

_LEGAL, _INCUMBENT = 1, 2  # the flags of a pair, as in docs/checkpoints.md


class EmpiricalModel:
    """A copy of the counts. `mdp` has a state for each row of the table, and a pair for each cell.

    An untried pair is unavailable, unless it is an incumbent or the best of a state with no counts.
    It then terminates, with its value in the table as the reward.
    """

    def __init__(self, table: ValueTable) -> None:
        state_offsets, self.cells, self.table_values, counts = export_model(table)
        transitions, flags, self._max_lengths = counts
        start_count = np.count_nonzero(transitions["pair"] < 0)
        starts, self.outcomes = transitions[:start_count], transitions[start_count:]
        self.outcome_pair = self.outcomes["pair"].astype(np.intp)
        self.counts = self.sum_by_pair(self.outcomes["count"])
        self.is_tried = self.counts > 0
        self.is_legal = (flags & _LEGAL) > 0
        self.is_incumbent = ((flags & _INCUMBENT) > 0) & (self.table_values > -np.inf)

        start = np.bincount(starts["next_state"], starts["count"], len(state_offsets) - 1)
        mdp = SparseMDP(
            state_offsets,
            compute_offsets(self.outcome_pair, len(self.cells)),
            self.outcomes["next_state"].copy(),
            self.outcomes["count"] / self.counts[self.outcome_pair],
            self.table_values,
            np.ones(len(self.cells)),
            start / max(start.sum(), 1),
        )
        self.greedy_pairs = mdp.rows.find_best_pairs(self.table_values)
        is_uncounted = (mdp.count_by_state(self.is_tried) == 0)[mdp.pair_state]
        keeps_value = self.is_incumbent | (is_uncounted & mdp.mark_pairs(self.greedy_pairs))
        self._untried_rewards = np.where(keeps_value, self.table_values, -np.inf)
        self.mdp = self.reweight_outcomes(mdp, mdp.probability)

    def reweight_outcomes(self, mdp: SparseMDP, probability: FloatArray) -> SparseMDP:
        """Return `mdp` with `probability`, and the rewards and termination that follow from it."""
        reward = self.sum_by_pair(probability * self.outcomes["reward"])
        termination = self.sum_by_pair(probability * (mdp.next_state == TERMINATED))
        return replace(
            mdp,
            probability=probability,
            pair_reward=np.where(self.is_tried, reward, self._untried_rewards),
            termination=np.where(self.is_tried, termination, self._untried_rewards > -np.inf),
        )

    def infer_horizon(self, objective: Objective) -> Objective:
        """Replace a `max_steps` of 0 by the longest episode's length, if that was truncated."""
        if not isinstance(objective, FiniteHorizon) or objective.max_steps:
            return objective
        terminated, truncated = self._max_lengths
        is_limit = truncated >= max(terminated, 1)
        return replace(objective, max_steps=truncated if is_limit else DEFAULT_MAX_STEPS)

    def compute_variances(self, values: FloatArray | None = None) -> FloatArray:
        """Return the variance of reward + values[next_state], or of the reward given next_state."""
        squares = self.outcomes["squared_error"]
        if values is not None:
            targets = self.outcomes["reward"] + np.append(values, 0)[self.mdp.next_state]
            targets -= self.sum_by_pair(self.mdp.probability * targets)[self.outcome_pair]
            with np.errstate(over="ignore"):
                squares = squares + self.outcomes["count"] * targets**2
        return self.sum_by_pair(squares) / np.maximum(self.counts, 1)

    def sum_by_pair(self, outcome_values: FloatArray) -> FloatArray:
        """Sum `outcome_values` over the outcomes of each pair."""
        sums = np.bincount(self.outcome_pair, outcome_values, len(self.cells))
        return np.asarray(sums, np.float64)
