"""Convert between a `Snapshot` and the sections of a checkpoint. See docs/checkpoints.md."""

import os
import struct
from collections.abc import Callable, Iterator
from itertools import compress
from math import isnan, nan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import PairVocabulary
from mcx._core.planning import TRANSITION_DTYPE
from mcx._core.values import RETURN_STATS_DTYPE
from mcx.common.validation import check_count, check_gamma
from mcx.mdp.objectives import Discounted, FiniteHorizon, make_objective
from mcx.policies.checkpoint.container import Section, read_sections, write_sections
from mcx.policies.checkpoint.label_codec import can_store, pack_labels, unpack_labels
from mcx.policies.snapshot import Counts, Snapshot

INDEX_DTYPE = np.dtype(np.int32)
COUNTS_HEADER = struct.Struct("<qqqd8x")  # two episode lengths, horizon, gamma, a reserved field
NO_OBJECTIVE = -1  # as the horizon


def write_checkpoint(path: str | os.PathLike[str], snapshot: Snapshot) -> None:
    write_sections(path, _pack_snapshot(_drop_unlearnt(snapshot)))


def read_checkpoint[Result](
    path: str | os.PathLike[str], restore: Callable[[Snapshot], Result]
) -> Result:
    """Return `restore(snapshot)`. Any error that it raises is reported as a damaged file."""
    failure = f"cannot load {os.fspath(path)}"
    try:
        version, sections = read_sections(path)
    except ValueError as error:
        raise ValueError(f"{failure}: {error}") from None
    try:
        return restore(_unpack_snapshot(version, sections))
    except StopIteration:
        raise ValueError(f"{failure}: it is damaged: a section is missing") from None
    except (ValueError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(f"{failure}: it is damaged: {error}") from error


def _drop_unlearnt(snapshot: Snapshot) -> Snapshot:
    """Drop the labels without evidence, which a failed update may have added with any type."""
    actions, vocabulary, cells, state_cells, counts = snapshot
    # The extra last element takes index -1: the start pair, or the terminal state.
    keep_pair = np.append(cells["status"] != 0, False)
    keep_state = np.zeros(len(vocabulary.states) + 1, bool)
    if counts is not None:
        keep_pair[counts.transitions["pair"]] = keep_state[counts.transitions["next_state"]] = True
    keep_pair, keep_state = keep_pair[:-1], keep_state[:-1]
    keep_action = np.zeros(len(vocabulary.actions), bool)
    pair_state, pair_action = vocabulary.pair_state[keep_pair], vocabulary.pair_action[keep_pair]
    keep_state[pair_state] = keep_action[pair_action] = True
    keep_state[: len(state_cells)] |= state_cells["status"] != 0
    for code in np.flatnonzero(~keep_action):  # the order of the actions breaks ties
        keep_action[code] = actions is not None or can_store(vocabulary.actions[code])
    if keep_pair.all() and keep_state.all() and keep_action.all():
        return snapshot

    def renumber(indices: NDArray[Any], keep: NDArray[np.bool_]) -> NDArray[Any]:
        return np.asarray(np.append(np.cumsum(keep) - 1, -1)[indices])

    vocabulary = PairVocabulary(
        tuple(compress(vocabulary.states, keep_state.tobytes())),
        tuple(compress(vocabulary.actions, keep_action.tobytes())),
        renumber(pair_state, keep_state),
        renumber(pair_action, keep_action),
    )
    if counts is not None:
        for field, keep in ("pair", keep_pair), ("next_state", keep_state):
            counts.transitions[field] = renumber(counts.transitions[field], keep)
        counts = counts._replace(pair_flags=counts.pair_flags[keep_pair])
    state_cells = state_cells.compress(keep_state[: len(state_cells)])
    return Snapshot(actions, vocabulary, cells.compress(keep_pair), state_cells, counts)


def _pack_snapshot(snapshot: Snapshot) -> Iterator[Section]:
    def pack_array(array: NDArray[Any]) -> NDArray[Any]:
        return array.astype(array.dtype.newbyteorder("<"), copy=False)

    actions, vocabulary, cells, state_cells, counts = snapshot
    yield bytes([actions is not None])
    yield from pack_labels(vocabulary.states)
    yield from pack_labels(vocabulary.actions)
    yield from map(pack_array, (vocabulary.pair_state, vocabulary.pair_action, cells, state_cells))
    if counts is None:
        yield b""
        return
    match counts.objective:
        case Discounted(gamma):
            yield COUNTS_HEADER.pack(*counts.max_lengths, 0, gamma)
        case FiniteHorizon(max_steps):
            yield COUNTS_HEADER.pack(*counts.max_lengths, max_steps, nan)
        case None:
            yield COUNTS_HEADER.pack(*counts.max_lengths, NO_OBJECTIVE, nan)
    yield from map(pack_array, (counts.transitions, counts.pair_flags))


def _unpack_snapshot(version: int, sections: Iterator[memoryview]) -> Snapshot:
    def unpack_array(dtype: np.dtype[Any]) -> NDArray[Any]:
        return np.require(np.frombuffer(next(sections), dtype.newbyteorder("<")), dtype)

    (is_declared,) = next(sections)
    states, actions = unpack_labels(sections), unpack_labels(sections)
    pair_state, pair_action = unpack_array(INDEX_DTYPE), unpack_array(INDEX_DTYPE)
    vocabulary = PairVocabulary(states, actions, pair_state, pair_action)
    cells, state_cells = unpack_array(RETURN_STATS_DTYPE), unpack_array(RETURN_STATS_DTYPE)
    counts = None
    if version >= 2 and (header := next(sections)):
        *max_lengths, horizon, gamma = COUNTS_HEADER.unpack(header)
        objective = None
        if check_count("the horizon", horizon, NO_OBJECTIVE) != NO_OBJECTIVE:
            objective = make_objective(None if isnan(gamma) else check_gamma(gamma), horizon)
        transitions, flags = unpack_array(TRANSITION_DTYPE), unpack_array(np.dtype(np.uint8))
        counts = Counts(transitions, flags, max_lengths, objective)
    if next(sections, None) is not None:
        raise ValueError("there are too many sections")
    pairs = np.sort(vocabulary.pair_state.astype(np.int64) * len(actions) + vocabulary.pair_action)
    if np.any(pairs[1:] == pairs[:-1]) or any(len(set(x)) < len(x) for x in (states, actions)):
        raise ValueError("a state, an action or a pair occurs twice")
    return Snapshot(actions if is_declared else None, vocabulary, cells, state_cells, counts)
