"""Convert a `Snapshot` or a network to and from sections. See docs/checkpoints.md."""

import os
import struct
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from math import isnan
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mcx._core.episodes import PairVocabulary
from mcx._core.network import Network
from mcx._core.planning import TIMING_DTYPE, TRANSITION_DTYPE
from mcx._core.values import RETURN_STATS_DTYPE
from mcx.common.validation import check_count, check_gamma
from mcx.mdp.action_schedule import NO_ACTION, ActionSchedule, get_action_dtype
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, Objective
from mcx.policies.checkpoint.container import Section, read_sections, write_sections
from mcx.policies.checkpoint.label_codec import can_store, pack_labels, unpack_labels
from mcx.policies.network_policy import NetworkPolicy
from mcx.policies.snapshot import Counts, Snapshot

INDEX_DTYPE = np.dtype(np.int32)
COUNTS_HEADER = struct.Struct("<qqqdq")  # two episode lengths; an objective's horizon, gamma, kind
NO_OBJECTIVE, DISCOUNTED, FINITE_HORIZON, TIME_DEPENDENT, AVERAGE_REWARD = range(5)
NO_HORIZON = -1
NETWORK = 2  # the first section of a table is 0, or 1 if its actions are declared
KEPT_ACTION = 2  # a pair flag of format 2: the action is from a given policy, not from the counts


def write_checkpoint(path: str | os.PathLike[str], snapshot: Snapshot) -> None:
    write_sections(path, _pack_snapshot(_drop_unlearnt(snapshot)))


def write_network(path: str | os.PathLike[str], policy: NetworkPolicy) -> None:
    network = policy._network
    arrays: list[NDArray[Any]] = [np.array(network.sizes, np.int64)]
    arrays += network.offsets, network.scales, network.parameters
    flags = bytes([NETWORK]), bytes([policy.needs_mask])
    write_sections(path, [*flags, *pack_labels(policy.actions), *map(_pack_array, arrays)])


def read_checkpoint[Result](
    path: str | os.PathLike[str], restore: Callable[[Snapshot], Result]
) -> Result | NetworkPolicy:
    """Return a network, or `restore(snapshot)`, whose errors are reported as a damaged file."""
    failure = f"cannot load {os.fspath(path)}"
    try:
        version, sections = read_sections(path)
    except ValueError as error:
        raise ValueError(f"{failure}: {error}") from None
    try:
        (kind,) = next(sections)
        if version >= 3 and kind == NETWORK:
            return _unpack_network(sections)
        return restore(_unpack_snapshot(version, bool(kind), sections))
    except StopIteration:
        raise ValueError(f"{failure}: it is damaged: a section is missing") from None
    except (ValueError, TypeError, OverflowError, RecursionError, struct.error) as error:
        raise ValueError(f"{failure}: it is damaged: {error}") from error


def _drop_unlearnt(snapshot: Snapshot) -> Snapshot:
    """Drop the labels without evidence, which a failed update may have added with any type."""
    actions, vocabulary, cells, state_cells, counts, schedule = snapshot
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
        counts = counts._replace(
            pair_flags=counts.pair_flags[keep_pair], timings=counts.timings[keep_pair]
        )
    state_cells = state_cells.compress(keep_state[: len(state_cells)])
    return Snapshot(actions, vocabulary, cells.compress(keep_pair), state_cells, counts, schedule)


def _pack_array(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(array.dtype.newbyteorder("<"), copy=False).ravel()


def _unpack_array(sections: Iterator[memoryview], dtype: DTypeLike) -> NDArray[Any]:
    return np.require(np.frombuffer(next(sections), np.dtype(dtype).newbyteorder("<")), dtype)


def _pack_snapshot(snapshot: Snapshot) -> Iterator[Section]:
    actions, vocabulary, cells, state_cells, counts, schedule = snapshot
    yield bytes([actions is not None])
    yield from pack_labels(vocabulary.states)
    yield from pack_labels(vocabulary.actions)
    yield from map(_pack_array, (vocabulary.pair_state, vocabulary.pair_action, cells, state_cells))
    if counts is None:
        yield b""
    else:
        yield COUNTS_HEADER.pack(*counts.max_lengths, *_pack_objective(counts.objective))
        yield from map(_pack_array, (counts.transitions, counts.pair_flags, counts.timings))
        yield from pack_labels(list(counts.mask_counts))
        yield _pack_array(np.array(list(counts.mask_counts.values()), np.int64))
    if schedule is None:
        yield b""
    else:
        yield _pack_array(schedule.values)
        yield from pack_labels(schedule.states)
        yield from pack_labels(schedule.actions)
        yield _pack_array(schedule.action_indices)


def _unpack_snapshot(version: int, is_declared: bool, sections: Iterator[memoryview]) -> Snapshot:
    unpack_array = partial(_unpack_array, sections)
    states, actions = _unpack_distinct_labels(sections), _unpack_distinct_labels(sections)
    pair_state, pair_action = unpack_array(INDEX_DTYPE), unpack_array(INDEX_DTYPE)
    vocabulary = PairVocabulary(states, actions, pair_state, pair_action)
    cells, state_cells = unpack_array(RETURN_STATS_DTYPE), unpack_array(RETURN_STATS_DTYPE)
    counts = None
    if version >= 2 and (header := next(sections)):
        counts = _unpack_counts(version, header, sections)
    schedule = _unpack_schedule(sections, actions) if version >= 3 else None
    _check_exhausted(sections)
    pairs = np.sort(vocabulary.pair_state.astype(np.int64) * len(actions) + vocabulary.pair_action)
    if np.any(pairs[1:] == pairs[:-1]):
        raise ValueError("a pair occurs twice")
    declared_actions = actions if is_declared else None
    return Snapshot(declared_actions, vocabulary, cells, state_cells, counts, schedule)


def _unpack_network(sections: Iterator[memoryview]) -> NetworkPolicy:
    (needs_mask,) = next(sections)
    actions = _unpack_distinct_labels(sections)
    network = Network(_unpack_array(sections, np.int64).tolist())
    for array in network.offsets, network.scales, network.parameters:
        array[:] = _unpack_array(sections, array.dtype).reshape(array.shape)
        if not np.isfinite(array).all():
            raise ValueError("the network has a number that is not finite")
    _check_exhausted(sections)
    if len(actions) != network.sizes[-1] or network.scales.min() <= 0:
        raise ValueError("the network has the wrong number of actions, or a scale of 0 or less")
    return NetworkPolicy(network, actions, bool(needs_mask))


def _check_exhausted(sections: Iterator[memoryview]) -> None:
    if next(sections, None) is not None:
        raise ValueError("there are too many sections")


def _unpack_counts(version: int, header: memoryview, sections: Iterator[memoryview]) -> Counts:
    *max_lengths, horizon, gamma, kind = COUNTS_HEADER.unpack(header)
    transitions = _unpack_array(sections, TRANSITION_DTYPE)
    flags = _unpack_array(sections, np.uint8)
    if version == 2:
        kind = FINITE_HORIZON if isnan(gamma) else DISCOUNTED
        kind = NO_OBJECTIVE if horizon == NO_HORIZON or (flags & KEPT_ACTION).any() else kind
        objective = _unpack_objective(horizon, 1.0 if isnan(gamma) else gamma, kind)
        timings = np.zeros(len(flags), TIMING_DTYPE)
        return Counts(transitions, flags, timings, max_lengths, objective, {})
    timings = _unpack_array(sections, TIMING_DTYPE)
    masks = [(state, tuple(actions)) for state, actions in unpack_labels(sections)]
    mask_counts = dict(zip(masks, _unpack_array(sections, np.int64).tolist(), strict=True))
    objective = _unpack_objective(horizon, gamma, kind)
    return Counts(transitions, flags, timings, max_lengths, objective, mask_counts)


def _unpack_distinct_labels(sections: Iterator[memoryview]) -> list[Any]:
    labels = unpack_labels(sections)
    if len(set(labels)) < len(labels):
        raise ValueError("a state or an action occurs twice")
    return labels


def _pack_objective(objective: Objective | None) -> tuple[int, float, int]:
    """Return the horizon, gamma and kind of `objective`."""
    match objective:
        case Discounted(gamma):
            return NO_HORIZON, gamma, DISCOUNTED
        case FiniteHorizon(max_steps, gamma, is_time_dependent):
            return max_steps, gamma, TIME_DEPENDENT if is_time_dependent else FINITE_HORIZON
        case AverageReward(max_steps):
            return NO_HORIZON if max_steps is None else max_steps, 1.0, AVERAGE_REWARD
        case None:
            return NO_HORIZON, 1.0, NO_OBJECTIVE


def _unpack_objective(horizon: int, gamma: float, kind: int) -> Objective | None:
    check_count("the kind of objective", kind, NO_OBJECTIVE, AVERAGE_REWARD)
    has_horizon = kind in (FINITE_HORIZON, TIME_DEPENDENT)
    check_count("the horizon", horizon, 0 if has_horizon else NO_HORIZON)
    if has_horizon:
        return FiniteHorizon(horizon, check_gamma(gamma), kind == TIME_DEPENDENT)
    if kind == AVERAGE_REWARD:
        return AverageReward(None if horizon == NO_HORIZON else horizon)
    return Discounted(check_gamma(gamma)) if kind == DISCOUNTED else None


def _unpack_schedule(
    sections: Iterator[memoryview], policy_actions: list[Any]
) -> ActionSchedule | None:
    values = _unpack_array(sections, np.float64)
    if not len(values):
        return None
    states, actions = _unpack_distinct_labels(sections), _unpack_distinct_labels(sections)
    indices = _unpack_array(sections, get_action_dtype(len(actions)))
    values = values.reshape(-1, len(states))
    indices = indices.reshape(values.shape)
    if not NO_ACTION <= indices.min() <= int(indices.max()) < len(actions):
        raise ValueError(f"an action index of the schedule is not from -1 to {len(actions) - 1}")
    if not (np.isfinite(values).all() and set(actions) <= set(policy_actions)):
        raise ValueError("the schedule has a value that is not finite, or an unknown action")
    return ActionSchedule(states, actions, indices, values)
