"""Read a transition table from dense or sparse arrays."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
lazy from scipy import sparse

from mcx.common.graph import expand_offsets
from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.common.validation import find_first
from mcx.mdp.finite_mdp import TransitionTable

_TRANSPOSE_ADVICE = "If its axes are [A, S, S], pass np.transpose(transitions, (1, 0, 2))"


def read_arrays(transitions: Any, rewards: Any, start: Any, terminal: Any) -> TransitionTable:
    """Return the normalised table of the arguments of `TabularEnv.from_arrays`."""
    transitions = _read_numbers(transitions, "transitions")
    state_count, action_count = _get_table_size(transitions)
    is_terminal = _read_terminal(terminal, state_count)
    if state_count == action_count and not _is_sparse(transitions):
        _warn_if_transposed(transitions, is_terminal)
    pair, next_state, probability = _list_nonzero_entries(transitions, state_count)

    rewards = _read_numbers(rewards, "rewards")
    shapes = (state_count, action_count), (state_count, action_count, state_count)
    _validate_shape(rewards, "rewards", *shapes, (state_count * action_count, state_count))
    if rewards.shape == shapes[0]:
        rewards = rewards.toarray() if _is_sparse(rewards) else rewards
        reward, forbidden = rewards.take(pair), (rewards == -np.inf).ravel()
    else:
        reward = _get_entries(rewards.reshape(-1, state_count), pair, next_state)
        forbidden = np.bincount(pair[reward == -np.inf], minlength=state_count * action_count) > 0

    excluded = forbidden | is_terminal.repeat(action_count)
    kept = ~excluded[pair] if excluded.any() else slice(None)
    pair = pair[kept]
    if forbidden.any():
        # A state with no outcomes is terminal, with value 0, which a reward of -inf contradicts.
        has_action = np.bincount(pair // action_count, minlength=state_count) > 0
        is_dead_end = forbidden.reshape(shapes[0]).any(axis=1) & ~has_action & ~is_terminal
        if (state := find_first(is_dead_end)) is not None:
            raise ValueError(
                f"rewards of -inf leave state {state} with no legal action: "
                "list it in terminal if the episode ends there"
            )
    return TransitionTable(
        states=range(state_count),
        actions=range(action_count),
        start=read_start(start, range(state_count)),
        pair=pair.astype(np.int64, copy=False),
        probability=probability[kept].astype(np.float64, copy=False),
        next_state=next_state[kept].astype(np.int32, copy=False),
        reward=reward[kept].astype(np.float64, copy=False),
        terminated=np.zeros(len(pair), np.bool_),
    ).normalize_outcomes()


def read_start(start: Any, states: Sequence[Hashable]) -> FloatArray:
    """Return the start probability of each of the `states`, from any form of `start`."""
    if isinstance(start, np.generic | np.ndarray) and start.ndim == 0:
        start = start.item()
    if isinstance(start, Mapping):
        indices = {state: index for index, state in enumerate(states)}
        probabilities = np.zeros(len(states))
        for state, probability in start.items():
            if state not in indices:
                raise ValueError(f"start names {state!r}, which is not a state of the table")
            if not isinstance(probability, Real):
                raise TypeError(f"start, state {state!r}: {probability!r} is not a probability")
            probabilities[indices[state]] = probability
        return probabilities
    if not isinstance(start, list | np.ndarray):
        with suppress(ValueError):
            return np.eye(1, len(states), states.index(start)).ravel()
    if not isinstance(start, list | tuple | np.ndarray) or len(start) != len(states):
        raise ValueError(
            "start must be a state of the table, a mapping of states to probabilities, or a "
            f"probability for each of the {len(states)} states, not {start!r:.200}"
        )
    probabilities = _read_numbers(start, "start")
    _validate_shape(probabilities, "start", (len(states),))
    return np.asarray(probabilities, np.float64)


def _get_table_size(transitions: Any) -> tuple[int, int]:
    """Return the numbers of states and of actions."""
    advice = ""
    match transitions.shape:
        case (rows, action_count, state_count) if rows == state_count and rows * action_count:
            return state_count, action_count
        case (rows, state_count) if _is_sparse(transitions) and rows * state_count:
            if rows % state_count == 0:
                return state_count, rows // state_count
        case (_, rows, state_count) if rows == state_count:
            advice = f". {_TRANSPOSE_ADVICE}"
    raise ValueError(
        "transitions must have the shape [S, A, S], or [S * A, S] if sparse, "
        f"not {list(transitions.shape)}{advice}"
    )


def _warn_if_transposed(transitions: FloatArray, is_terminal: BoolArray) -> None:
    """With S == A both axis orders are valid, and only absorbing states can indicate which."""
    states = np.arange(len(transitions))
    absorbing_if_transposed = (transitions[:, states, states] == 1).all(axis=0)
    leaves = (transitions != 0).any(axis=1) & (states[:, None] != states)
    state = find_first(is_terminal & absorbing_if_transposed & leaves.any(axis=1))
    if state is not None:
        warnings.warn(
            f"transitions of shape {list(transitions.shape)} is read as [S, A, S], but terminal "
            f"state {state} is absorbing only with the first two axes swapped. {_TRANSPOSE_ADVICE}",
            stacklevel=4,
        )


def _read_terminal(terminal: Any, state_count: int) -> BoolArray:
    if terminal is None or isinstance(terminal, set | frozenset):
        terminal = list(terminal or ())
    states = np.array(terminal, ndmin=1)
    if states.dtype == np.bool_:
        _validate_shape(states, "terminal, as a mask,", (state_count,))
        return states
    if states.ndim > 1 or (states.size and states.dtype.kind not in "iu"):
        raise TypeError(
            f"terminal must list integer states or hold a bool for each, not {terminal!r:.200}"
        )
    if (index := find_first((states < 0) | (states >= state_count))) is not None:
        raise ValueError(f"terminal state {states[index]} is outside the {state_count} states")
    counts = np.bincount(states.astype(np.int64), minlength=state_count)
    if (state := find_first(counts > 1)) is not None:
        raise ValueError(f"terminal lists state {state} twice; a mask must have the dtype bool")
    return counts > 0


def _is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def _list_nonzero_entries(
    transitions: Any, state_count: int
) -> tuple[IndexArray, IndexArray, FloatArray]:
    """Return the pair, next state and probability of each outcome, sorted by pair."""
    rows = transitions.reshape(-1, state_count)
    if not _is_sparse(rows):
        pair, next_state = rows.nonzero()
        return pair, next_state, rows[pair, next_state]
    rows = rows.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return expand_offsets(rows.indptr), rows.indices, rows.data


def _get_entries(matrix: Any, rows: IndexArray, columns: IndexArray) -> FloatArray:
    if not len(rows):
        return np.zeros(0)
    entries = (matrix.tocsr() if _is_sparse(matrix) else matrix)[rows, columns]
    return np.asarray(entries, np.float64).ravel()


def _read_numbers(values: Any, name: str) -> Any:
    """Return `values` as a dense or sparse array of real numbers."""
    is_list = isinstance(values, list | tuple) or getattr(values, "dtype", None) == np.object_
    if is_list and np.iterable(values) and any(map(_is_sparse, values)):
        values = _interleave_actions(values, name)
    if _is_sparse(values):
        if values.dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
        return values
    with suppress(ValueError):  # ragged lists
        if (numbers := np.asarray(values)).dtype.kind in "biuf":
            return numbers.astype(np.float64, copy=False)
    for index, value in np.ndenumerate(np.array(values, object)):
        if not isinstance(value, Real):
            axes = zip(["state", "action", "next state"], index, strict=False)
            location = ", ".join(f"{axis} {position}" for axis, position in axes)
            raise ValueError(
                f"{name} must be a rectangular array of numbers, but has {value!r:.200} at "
                f"{location or 'the top level'}"
            )
    return np.array(values, np.float64)


def _interleave_actions(matrices: Any, name: str) -> Any:
    """Return one [S, S] matrix for each action as a single sparse matrix [S * A, S]."""
    state_count = next(filter(_is_sparse, matrices)).shape[-1]
    matrices = [_read_numbers(matrix, f"{name}[{index}]") for index, matrix in enumerate(matrices)]
    for action, matrix in enumerate(matrices):
        _validate_shape(matrix, f"{name}[{action}]", (state_count, state_count))
    stacked = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(matrices), -1).T.ravel()]


def _validate_shape(values: Any, name: str, *shapes: tuple[int, ...]) -> None:
    if values.shape not in shapes:
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"{name} must have the shape {expected}, not {list(values.shape)}")
