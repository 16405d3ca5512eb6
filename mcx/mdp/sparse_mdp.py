"""A finite MDP in compressed rows, and the properties that follow from its graph alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from mcx._core.planning import OutcomeTable
from mcx.common.graph import expand_offsets, find_reachable, propagate_levels
from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.mdp.finite_mdp import FiniteMDP
lazy from mcx.mdp.markov_reward_process import MarkovRewardProcess

STOP = -1  # an action index: the episode ends in this state


@dataclass(frozen=True)
class SparseMDP:
    """The arrays that the solvers read. Pair state * action_count + action is one row."""

    offsets: NDArray[np.int64]  # [pair + 1]
    next_state: NDArray[np.int32]  # [outcome]; negative if the outcome terminates
    probability: FloatArray  # [outcome]
    reward: FloatArray  # [state, action]: the expected reward
    termination: FloatArray  # [state, action]: the probability of terminating

    @classmethod
    def from_model(cls, model: FiniteMDP) -> Self:
        """Wrap the outcome arrays of `model`, without copying them."""
        rows, action_count = (
            (model.offsets, model.next_state, model.probability),
            len(model.actions),
        )
        sums = OutcomeTable(*rows, action_count).summarize_pairs(model.reward)
        reward, magnitude, termination = sums.reshape(3, -1, action_count)
        return cls(*rows, _round_cancelled_sums(reward, magnitude), termination)

    @cached_property
    def table(self) -> OutcomeTable:
        """The compiled view of the outcomes."""
        return OutcomeTable(self.offsets, self.next_state, self.probability, self.reward.shape[1])

    @cached_property
    def states(self) -> NDArray[np.int64]:
        """The state indices."""
        return np.arange(len(self.reward), dtype=np.int64)

    def compute_expectations(self, values: FloatArray) -> FloatArray:
        """Return E[values[next_state]] as [state, action], where termination has value 0."""
        return self.table.compute_expectations(values).reshape(self.reward.shape)

    def build_process(
        self, actions: IndexArray, stop_values: FloatArray | float = 0.0
    ) -> MarkovRewardProcess:
        """Build the process of one action for each state. STOP terminates with `stop_values`."""
        pairs = self.states * self.reward.shape[1] + np.maximum(actions, 0)
        process = MarkovRewardProcess(
            self._matrix[pairs], self.termination.take(pairs), self.reward.take(pairs)
        )
        return process.stop_at(actions == STOP, stop_values)

    def build_mixed_process(self, probabilities: FloatArray) -> MarkovRewardProcess:
        """Build the process of a policy with `probabilities[state, action]`."""
        pairs = np.flatnonzero(probabilities)
        mixing = sparse.csr_array(
            (probabilities.take(pairs), (pairs // self.reward.shape[1], pairs)),
            shape=self._matrix.shape[::-1],
        )
        rewards = probabilities * self.reward
        return MarkovRewardProcess(
            mixing @ self._matrix,
            (probabilities * self.termination).sum(axis=1),
            _round_cancelled_sums(rewards.sum(axis=1), np.abs(rewards).sum(axis=1)),
        )

    def find_reachable_states(self, allowed: BoolArray, roots: BoolArray) -> BoolArray:
        """Return the mask of the states that the `allowed` pairs reach from `roots`."""
        sources = self._expand_pairs(allowed, self.states[:, None])
        return find_reachable(sources, self.next_state, roots)

    def find_closed_pairs(self, allowed: BoolArray) -> BoolArray:
        """Return the largest subset of `allowed` that never leads to a state with no pair in it."""
        pair_counts = np.count_nonzero(allowed, axis=1)
        if pair_counts.all() or not pair_counts.any():
            return allowed
        # The nodes are the states, then the pairs. A pair is removed with any of its next states,
        # and a state with the last of its pairs.
        nodes = len(allowed) + np.arange(allowed.size).reshape(allowed.shape)
        levels = propagate_levels(
            np.concatenate([self.next_state, nodes[allowed]], dtype=np.int32),
            np.concatenate([self._expand_pairs(allowed, nodes), self.states.repeat(pair_counts)]),
            np.concatenate([pair_counts, np.ones(allowed.size, np.int64)]),
        )
        return allowed & (levels[nodes] < 0)

    def find_shortest_paths(
        self, allowed: BoolArray, targets: BoolArray | None = None
    ) -> tuple[IndexArray, FloatArray]:
        """Return an action that can bring each state closer to `targets`, and each distance.

        The default target is termination. The action is STOP at a target and where none can be
        reached. Among several actions, it is the one with the least expected distance.
        """
        closer = allowed & (self.termination > 0) & (targets is None)
        roots = closer.any(axis=1) if targets is None else targets
        if not roots.any():
            return np.full_like(self.states, STOP), np.zeros(len(roots))
        sources = self._expand_pairs(allowed, self.states[:, None])
        levels = propagate_levels(self.next_state, sources, ~roots)
        unreachable = levels.max() + 1
        levels[levels < 0] = unreachable
        next_levels = self.table.compute_minima(levels).reshape(allowed.shape)
        closer |= allowed & (next_levels < levels[:, None])

        distances = np.asarray(levels + 1, np.float64)
        expected = self.compute_expectations(distances)
        if targets is not None:
            expected += self.termination * (unreachable + 1)
        actions = np.where(closer, expected, np.inf).argmin(axis=1)
        return np.where(closer[self.states, actions], actions, STOP), distances

    def find_proper_policy(
        self, allowed: BoolArray, stoppable: BoolArray | None = None
    ) -> tuple[IndexArray, BoolArray, FloatArray]:
        """Find actions that surely terminate or reach a `stoppable` state, wherever any can.

        Returns the actions, the subset of `allowed` that preserves this property, and the distances
        to the end. The `stoppable` states must have closed pairs among themselves.
        """
        mdp = self
        if stoppable is not None and stoppable.any():
            termination = np.where(stoppable[:, None], 1.0, self.termination)
            mdp = replace(self, termination=termination)
        while True:
            actions, distances = mdp.find_shortest_paths(allowed)
            trapped = actions == STOP
            if not allowed[trapped].any():
                break
            allowed = self.find_closed_pairs(allowed & ~trapped[:, None])
        if stoppable is not None:
            actions[stoppable] = STOP
        return actions, allowed, distances

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        """The transition probabilities [pair, next state]."""
        kept = self.next_state >= 0
        entries = (
            self.probability[kept],
            (expand_offsets(self.offsets)[kept], self.next_state[kept]),
        )
        return sparse.csr_array(entries, shape=(self.reward.size, len(self.reward)))

    def _expand_pairs(self, allowed: BoolArray, labels: IndexArray) -> NDArray[np.int32]:
        """Return `labels[state, action]` for each outcome, or -1 if its pair is not allowed."""
        pair_labels = np.where(allowed, labels.astype(np.int32), np.int32(-1))
        return pair_labels.repeat(np.diff(self.offsets))


def _round_cancelled_sums(sums: FloatArray, magnitudes: FloatArray) -> FloatArray:
    """Set to 0 each sum that is only rounding error, so that a repeated fair bet has value 0."""
    return np.where(np.abs(sums) <= 4 * np.finfo(np.float64).eps * magnitudes, 0.0, sums)
