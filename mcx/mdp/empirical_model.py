"""The maximum-likelihood MDP of the transition counts in a value table."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from math import log

import numpy as np

from mcx._core.episodes import PairVocabulary
from mcx._core.planning import export_model
from mcx._core.values import ValueTable
from mcx.common.graph import compute_offsets
from mcx.common.limits import DEFAULT_MAX_STEPS
from mcx.common.types import FloatArray, IndexArray
from mcx.mdp.objectives import Discounted, FiniteHorizon, Objective
from mcx.mdp.sparse_mdp import NO_PAIR, TERMINATED, Pairs, SparseMDP

UNKNOWN_INDEX = -1  # of a label that the table lacks

# Termination at the greatest length is a time limit if it is this unlikely to be a coincidence, and
# this many times as frequent as at the mean shorter length, or as at all of them for its pairs.
_MAX_COINCIDENCE = 1e-4
_MIN_TERMINATION_RATIO = 4


class EmpiricalModel:
    """A copy of the counts. `mdp` has a state for each row of the table, and a pair for each cell.

    With `keeps_values`, an untried pair that has a value in the table terminates with that reward.
    Other untried pairs are unavailable. If the clock terminates episodes, `mdp` omits those
    terminations, and `terminal_horizon` is their length; otherwise that is 0.
    """

    def __init__(self, table: ValueTable, keeps_values: bool = True) -> None:
        self.table = table
        state_offsets, self.cells, self.table_values, counts = export_model(table)
        transitions, flags, self.timings, self.max_lengths = counts
        start_count = np.count_nonzero(transitions["pair"] < 0)
        starts, self.outcomes = transitions[:start_count], transitions[start_count:]
        self.outcome_pair = self.outcomes["pair"].astype(np.intp)
        self.counts = self.sum_by_pair(self.outcomes["count"])
        self.is_legal = flags > 0
        self.is_tried = (self.counts > 0) & self.is_legal
        self._untried_rewards = np.where(
            (self.counts == 0) & keeps_values, self.table_values, -np.inf
        )

        start = np.bincount(starts["next_state"], starts["count"], len(state_offsets) - 1)
        extra_durations = self.timings["extra_duration"] / np.maximum(self.counts, 1)
        self.mdp = SparseMDP(
            state_offsets,
            compute_offsets(self.outcome_pair, len(self.cells)),
            self.outcomes["next_state"].copy(),
            self.outcomes["count"] / self.counts[self.outcome_pair],
            self.table_values,
            np.ones(len(self.cells)),
            start / max(start.sum(), 1),
            duration=np.maximum(1 + extra_durations, 0) if extra_durations.any() else None,
        )
        self.terminal_horizon = 0
        self._kept_shares: FloatArray | None = None  # by outcome
        self._omit_clock_terminations()
        self.mdp = self.reweight_outcomes(self.mdp.probability)

    def _omit_clock_terminations(self) -> None:
        mdp, length = self.mdp, self.max_lengths[0]
        final_counts = self.timings["final_count"] * (self.timings["final_length"] == length)
        final_count = final_counts.sum()
        if length < self.max_lengths[1] or not final_count:
            return
        is_terminal = mdp.next_state == TERMINATED
        pairs = self.outcome_pair[is_terminal]
        earlier_counts = self.outcomes["count"][is_terminal] - final_counts[pairs]
        usual_count = min(
            earlier_counts.sum() / max(length - 1, 1), earlier_counts[final_counts[pairs] > 0].sum()
        )
        if final_count <= _MIN_TERMINATION_RATIO * usual_count:
            return
        log_probabilities = np.log(mdp.probability[is_terminal])
        # Some episode has to be the longest, so one termination is no evidence.
        lowest = log_probabilities[final_counts[pairs] > 0].min(initial=0)
        if final_counts[pairs] @ log_probabilities - lowest > log(_MAX_COINCIDENCE):
            return
        self.terminal_horizon = length
        self._kept_shares = np.ones(len(is_terminal))
        self._kept_shares[is_terminal] -= final_counts[pairs] / self.outcomes["count"][is_terminal]
        is_unseen = (final_counts >= self.counts)[self.outcome_pair]  # it has no other outcome
        self._kept_shares[is_unseen] = 1
        next_state = np.where(is_unseen, mdp.pair_state[self.outcome_pair], mdp.next_state)
        self.mdp = replace(mdp, next_state=next_state.astype(np.int32))

    def reweight_outcomes(self, probability: FloatArray) -> SparseMDP:
        """Return the MDP in which the counted outcomes have `probability`."""
        reward = self.sum_by_pair(probability * self.outcomes["reward"])
        if self._kept_shares is not None:
            probability = probability * self._kept_shares
            probability /= self.sum_by_pair(probability)[self.outcome_pair]
        termination = self.sum_by_pair(probability * (self.mdp.next_state == TERMINATED))
        return replace(
            self.mdp,
            probability=probability,
            pair_reward=np.where(self.is_tried, reward, self._untried_rewards),
            termination=np.where(self.is_tried, termination, self._untried_rewards > -np.inf),
        )

    def infer_horizon(self, objective: Objective) -> Objective:
        """Return `objective` within the time limit that the lengths of the episodes show."""
        if isinstance(objective, FiniteHorizon):
            terminated, truncated = self.max_lengths
            limit = self.terminal_horizon or truncated * (truncated >= terminated)
            limits = filter(None, [limit, objective.max_steps])
            return replace(objective, max_steps=min(limits, default=DEFAULT_MAX_STEPS))
        if not self.terminal_horizon:
            return objective
        if isinstance(objective, Discounted):
            return FiniteHorizon(self.terminal_horizon, objective.gamma)
        return replace(objective, max_steps=self.terminal_horizon)

    def compute_variances(self, values: FloatArray | None = None) -> FloatArray:
        """Return the variance of reward + values[next_state], or of the reward given next_state."""
        squares = self.outcomes["squared_error"]
        if values is not None:
            targets = self.outcomes["reward"] + np.append(values, 0)[self.mdp.next_state]
            targets -= self.sum_by_pair(self.mdp.probability * targets)[self.outcome_pair]
            weights = self.mdp.probability * self.counts[self.outcome_pair]
            with np.errstate(over="ignore"):
                squares = squares + weights * targets**2
        return self.sum_by_pair(squares) / np.maximum(self.counts, 1)

    def sum_by_pair(self, outcome_values: FloatArray) -> FloatArray:
        """Sum `outcome_values` over the outcomes of each pair."""
        sums = np.bincount(self.outcome_pair, outcome_values, len(self.cells))
        return np.asarray(sums, np.float64)

    @cached_property
    def vocabulary(self) -> PairVocabulary:
        """The labels of the table, whose pairs are indexed by cell."""
        return self.table._export()[0]

    def find_states(self, labels: Iterable[Hashable]) -> IndexArray:
        """Return the index of each state, or UNKNOWN_INDEX."""
        return _find_labels(self.vocabulary.states, labels)

    def find_actions(self, labels: Iterable[Hashable]) -> IndexArray:
        """Return the index of each action, or UNKNOWN_INDEX."""
        return _find_labels(self.vocabulary.actions, labels)

    def find_pairs(self, states: IndexArray, actions: IndexArray) -> Pairs:
        """Return the pair of each state index and action index, or NO_PAIR."""
        width = np.int64(len(self.vocabulary.actions))
        keys = self.mdp.pair_state * width + self.vocabulary.pair_action[self.cells]
        queries = np.where((states < 0) | (actions < 0), -1, states * width + actions)
        pairs = keys.searchsorted(queries).clip(max=len(keys) - 1)
        return np.where(keys[pairs] == queries, pairs, NO_PAIR)


def _find_labels(known: Iterable[Hashable], labels: Iterable[Hashable]) -> IndexArray:
    indices = {label: index for index, label in enumerate(known)}
    return np.array([indices.get(label, UNKNOWN_INDEX) for label in labels], np.int64)
