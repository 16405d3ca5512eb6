"""A finite MDP in compressed rows: the form of tables, transition counts and logs."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from mcx._core.planning import SparseRows
from mcx.common.graph import compute_offsets, expand_offsets
from mcx.common.types import BoolArray, FloatArray, IndexArray

type Pairs = NDArray[np.int64]  # a deterministic policy: a pair or NO_PAIR for each state

NO_PAIR = -1
TERMINATED = -1  # the next state of an outcome that terminates


@dataclass(frozen=True, eq=False)
class SparseMDP:
    """States, each with any number of pairs, each with any number of outcomes.

    A pair whose reward is -inf is unavailable. A state with no available pair is *unknown*, and has
    the lowest value of the other states. An MDP with one pair for each state is a *process*.
    """

    state_offsets: NDArray[np.int64]  # [state + 1]: the index of each state's first pair
    offsets: NDArray[np.int64]  # [pair + 1]: the index of each pair's first outcome
    next_state: NDArray[np.int32]  # [outcome]: a state, or TERMINATED
    probability: FloatArray  # [outcome]
    pair_reward: FloatArray  # [pair]: the expected reward
    termination: FloatArray  # [pair]: stored, because 1 - sum(row) would lose a small probability
    start: FloatArray  # [state]
    duration: FloatArray | None = field(default=None, kw_only=True)  # [pair]: expected; None is 1

    def __post_init__(self) -> None:
        # Models are cached and shared, so a write would change other environments.
        for attribute in vars(self).values():
            if isinstance(attribute, np.ndarray):
                attribute.flags.writeable = False

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # not the caches

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array, reward: FloatArray) -> Self:
        """Return the process with the probabilities `matrix[state, next state]`, and no start."""
        return cls(
            np.arange(len(reward) + 1, dtype=np.int64),
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.int32, copy=False),
            matrix.data,
            reward,
            1 - matrix @ np.ones(len(reward)),
            np.zeros(len(reward)),
        )

    @cached_property
    def rows(self) -> SparseRows:
        """The compiled view of the outcomes."""
        return SparseRows(self.state_offsets, self.offsets, self.next_state, self.probability)

    @cached_property
    def pair_state(self) -> NDArray[np.int64]:
        """The state of each pair."""
        return expand_offsets(self.state_offsets)

    @cached_property
    def can_terminate(self) -> bool:
        """Whether any pair may terminate."""
        return bool(self.termination.any())

    @property
    def state_count(self) -> int:
        return len(self.start)

    @property
    def sweep_backup_count(self) -> int:
        """The cost of one sweep, in backups: the pairs and outcomes that it reads."""
        return len(self.pair_reward) + len(self.next_state)

    def get_durations(self) -> FloatArray:
        """Return the expected duration of each pair."""
        if self.duration is None:
            return np.broadcast_to(1.0, len(self.pair_reward))
        return self.duration

    def count_by_state(self, pair_mask: BoolArray) -> NDArray[np.int64]:
        """Return the number of each state's pairs that are in `pair_mask`."""
        return np.bincount(self.pair_state[pair_mask], minlength=self.state_count)

    def expand_to_outcomes[Item: np.generic](self, pair_values: NDArray[Item]) -> NDArray[Item]:
        """Return the value of each outcome's pair."""
        return pair_values.repeat(np.diff(self.offsets))

    def mark_pairs(self, pairs: Pairs) -> BoolArray:
        """Return the mask of the pairs of a deterministic policy."""
        mask = np.zeros(len(self.pair_reward), np.bool_)
        mask[pairs[pairs != NO_PAIR]] = True
        return mask

    def list_edges(self) -> tuple[IndexArray, IndexArray]:
        """Return the state and the next state of each outcome."""
        return self.expand_to_outcomes(self.pair_state), self.next_state

    def list_outcomes(self, pairs: IndexArray) -> NDArray[np.int64]:
        """Return the indices of the outcomes of `pairs`, concatenated."""
        ends = self.offsets[pairs + 1]
        lengths = ends - self.offsets[pairs]
        shifts: NDArray[np.int64] = (ends - lengths.cumsum()).repeat(lengths)
        return shifts + np.arange(len(shifts))

    def compute_continuations(self, values: FloatArray, gamma: float) -> FloatArray:
        """Return E[gamma * values[next_state]] for each pair: its value less its reward."""
        return self.rows.compute_expectations(gamma * values)

    def restrict_pairs(self, allowed: BoolArray) -> Self:
        """Return the MDP in which only the `allowed` pairs remain available."""
        if allowed.all():
            return self  # with its cached properties
        return replace(self, pair_reward=np.where(allowed, self.pair_reward, -np.inf))

    def apply_policy(self, policy: FloatArray | BoolArray) -> SparseMDP:
        """Return the process in which each pair has the probability `policy[pair]`.

        A state in which all of them are 0 terminates with reward 0.
        """
        pairs = np.flatnonzero(policy)
        states, weights = self.pair_state[pairs], policy[pairs]
        lengths = self.offsets[pairs + 1] - self.offsets[pairs]
        outcomes = self.list_outcomes(pairs)
        first_pairs = compute_offsets(states, self.state_count)

        def average_pairs(values: FloatArray) -> FloatArray:
            return np.asarray(np.bincount(states, weights * values, self.state_count), np.float64)

        rewards = self.pair_reward[pairs]
        return SparseMDP(
            np.arange(self.state_count + 1, dtype=np.int64),
            np.append(0, lengths.cumsum())[first_pairs],
            self.next_state[outcomes],
            self.probability[outcomes] * weights.repeat(lengths),
            round_cancelled_sums(average_pairs(rewards), average_pairs(np.abs(rewards))),
            np.where(np.diff(first_pairs), average_pairs(self.termination[pairs]), 1.0),
            self.start,
            duration=average_pairs(self.get_durations()[pairs]),
        )

    def select_states(self, states: IndexArray) -> SparseMDP:
        """Return a process on `states` alone. No outcome may start or end at any other state."""
        indices = np.full(self.state_count + 1, TERMINATED, np.int32)
        indices[states] = np.arange(len(states))
        return SparseMDP(
            self.state_offsets[: len(states) + 1],
            np.append(self.offsets[states], self.offsets[-1]),
            indices[self.next_state],
            self.probability,
            self.pair_reward[states],
            self.termination[states],
            self.start[states],
            duration=self.get_durations()[states],
        )

    def build_matrix(self, gamma: float = 1.0) -> sparse.csr_array:
        """Return `gamma` times the transition probabilities [pair, next state]."""
        entries = gamma * self.probability * (self.next_state != TERMINATED)
        arrays = entries, np.maximum(self.next_state, 0), self.offsets.copy()
        matrix = sparse.csr_array(arrays, shape=(len(self.pair_reward), self.state_count))
        matrix.eliminate_zeros()
        return matrix


def round_cancelled_sums(sums: FloatArray, magnitudes: FloatArray) -> FloatArray:
    """Set to 0 each sum that is only rounding error, so that a repeated fair bet has value 0."""
    return np.where(np.abs(sums) <= 4 * np.finfo(np.float64).eps * magnitudes, 0.0, sums)
