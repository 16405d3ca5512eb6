"""Dynamic programming on a grid of states, with none of mcx's solvers."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

NEGLIGIBLE_PROBABILITY = 1e-11
NORMAL_TAIL_DEVIATIONS = 5.5
RELATIVE_TOLERANCE = 1e-7
WINDOW_STEPS = 120  # a multiple of the period of every periodic task
MAX_WINDOWS = 50

type Fields = tuple[Any, ...]  # an array or a scalar for each field of the state
type Outcome = tuple[Any, Fields, Any, Any]  # probability, next state, reward, terminated


@dataclass(frozen=True)
class GridModel:
    """A task's transition probabilities on the Cartesian product of `axes`.

    `list_outcomes(state, action)` and `is_legal(state, action)` receive columns, with a row for
    each grid state. The arrays of an outcome broadcast to [state, successor]. A next state is
    clipped to the grid, and interpolated linearly along each float axis.
    """

    axes: tuple[np.ndarray, ...]  # ascending; an integer axis has consecutive values
    start: tuple[Any, Fields]  # the probabilities and the fields of the first states
    list_outcomes: Callable[[Fields, np.ndarray], Iterable[Outcome]]
    is_legal: Callable[[Fields, np.ndarray], np.ndarray] | None = None

    @cached_property
    def columns(self) -> Fields:
        return tuple(field.reshape(-1, 1) for field in np.meshgrid(*self.axes, indexing="ij"))

    @property
    def state_count(self) -> int:
        return len(self.columns[0])

    def compute_mask(self, action_count: int) -> np.ndarray:
        """Return whether each action is legal, [state, action]."""
        if self.is_legal is None:
            return np.ones((self.state_count, action_count), bool)
        return self.is_legal(self.columns, np.arange(action_count))

    def _interpolate(self, probabilities: np.ndarray, state: Fields) -> sparse.csr_array:
        """Return [row, grid state], from the successors in each row of `probabilities`."""
        terms = [(probabilities, 0)]
        for axis, field in zip(self.axes, state, strict=True):
            terms = [
                (probability * weight, index * len(axis) + axis_index)
                for weight, axis_index in list_neighbours(axis, field)
                for probability, index in terms
            ]
        matrix = sparse.csr_array((len(probabilities), self.state_count))
        for term in terms:
            weights, indices = np.broadcast_arrays(*term)
            is_stored = weights > NEGLIGIBLE_PROBABILITY
            row_offsets = np.append(0, is_stored.sum(axis=1).cumsum()).astype(np.int32)
            entries = weights[is_stored], indices[is_stored].astype(np.int32), row_offsets
            matrix += sparse.csr_array(entries, shape=matrix.shape)
        return matrix

    def _build_chain(self, actions: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the non-terminal transitions and the mean rewards, for an action in each state."""
        chain = sparse.csr_array((self.state_count, self.state_count))
        rewards = np.zeros(self.state_count)
        for outcome in self.list_outcomes(self.columns, actions[:, None]):
            probabilities, next_state, reward, terminated = outcome
            probabilities = probabilities * np.ones((self.state_count, 1))
            rewards += (probabilities * reward).sum(axis=1)
            chain += self._interpolate(np.where(terminated, 0, probabilities), next_state)
        return chain, rewards

    def compute_value(self, actions: np.ndarray, objective: str, gamma: float) -> float:
        """Return the value of an action for each grid state, by propagating the distribution.

        An average reward is that of the first window that agrees with its predecessor.
        """
        chain, rewards = self._build_chain(actions)
        probabilities, state = self.start
        distribution = self._interpolate(np.atleast_2d(probabilities), state).toarray()[0]
        transposed = gamma * chain.T
        window_returns = [0.0]
        for _ in range(MAX_WINDOWS):
            window_return = 0.0
            for _ in range(WINDOW_STEPS):
                window_return += distribution @ rewards
                distribution = transposed @ distribution
                if distribution.sum() < NEGLIGIBLE_PROBABILITY:
                    return sum(window_returns) + window_return
            change = abs(window_return - window_returns[-1])
            window_returns.append(window_return)
            if objective == "average" and change < RELATIVE_TOLERANCE * abs(window_return):
                break
        return window_returns[-1] / WINDOW_STEPS if objective == "average" else sum(window_returns)

    def compute_best_actions(self, action_count: int, objective: str, gamma: float) -> np.ndarray:
        """Return an optimal action for each grid state, by value iteration."""
        constant_policies = (np.full(self.state_count, action) for action in range(action_count))
        chains, rewards = zip(*map(self._build_chain, constant_policies), strict=True)
        rewards = np.array(rewards)
        penalties = np.where(self.compute_mask(action_count).T, 0, -np.inf)
        values = np.zeros(self.state_count)
        previous = np.inf
        for sweep in itertools.count():
            action_values = rewards + np.array([chain @ (gamma * values) for chain in chains])
            values = (action_values + penalties).max(axis=0)
            if sweep % 10:
                continue
            # Undiscounted values of an unending task diverge, but their advantages converge.
            current = action_values - values if objective == "average" else values
            if np.abs(current - previous).max() <= RELATIVE_TOLERANCE * np.abs(current).max():
                break
            previous = current
        return (action_values + penalties).argmax(axis=0)

    def make_rule(self, actions: np.ndarray) -> Callable[[Fields], int]:
        """Return a function that Numba can compile: the action of the nearest grid state."""
        boundaries = np.concatenate([(axis[1:] + axis[:-1]) / 2 for axis in self.axes])
        offsets = np.cumsum([0, *(len(axis) - 1 for axis in self.axes)])
        table = actions.astype(np.int8)

        def look_up_action(state):
            index = 0
            for axis, field in enumerate(np.array(state)):
                edges = boundaries[offsets[axis] : offsets[axis + 1]]
                index = index * (len(edges) + 1) + np.searchsorted(edges, field)
            return int(table[index])

        return look_up_action


def list_neighbours(axis: np.ndarray, field: Any) -> list[tuple[Any, Any]]:
    """Return the (weight, index) pairs that interpolate `field` on `axis`."""
    if axis.dtype.kind == "i":
        return [(1.0, np.clip(field, axis[0], axis[-1]) - axis[0])]
    position = np.interp(field, axis, np.arange(len(axis)))
    nearest = np.rint(position).astype(int)
    if np.abs(position - nearest).max() < RELATIVE_TOLERANCE:
        return [(1.0, nearest)]
    lower = np.minimum(position.astype(int), len(axis) - 2)
    return [(lower + 1 - position, lower), (position - lower, lower + 1)]


def discretize_normal(axis: np.ndarray, mean: Any, deviation: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and the nodes of a normal variable, on the uniform `axis`.

    The weights follow the density, so the moments are accurate if the spacing is below `deviation`.
    """
    spacing = axis[1] - axis[0]
    radius = int(np.ceil(NORMAL_TAIL_DEVIATIONS * np.max(deviation) / spacing))
    indices = np.rint((mean - axis[0]) / spacing) + np.arange(-radius, radius + 1)
    nodes = axis[0] + spacing * indices
    densities = np.exp(-0.5 * ((nodes - mean) / deviation) ** 2)
    return densities / densities.sum(axis=-1, keepdims=True), nodes


def iterate_columns(*arrays: np.ndarray) -> Iterator[Fields]:
    """Yield the same column of each array, with shape [row, 1]."""
    return zip(*(array.T[:, :, None] for array in arrays), strict=True)
