"""The properties of a `SparseMDP` that follow from its graph alone. `allowed` is a pair mask."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from mcx.common.graph import find_reachable, propagate_levels
from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.mdp.sparse_mdp import NO_PAIR, TERMINATED, Pairs, SparseMDP


def find_reachable_states(mdp: SparseMDP, allowed: BoolArray) -> BoolArray:
    """Return the mask of the states that the `allowed` pairs reach from the start."""
    sources = _label_outcomes(mdp, allowed, mdp.pair_state)
    return find_reachable(sources, mdp.next_state, mdp.start > 0)


def build_reachable_process(mdp: SparseMDP, policy: FloatArray) -> tuple[SparseMDP, IndexArray]:
    """Return the process of `policy` on the states that it reaches, and the pairs that it takes."""
    is_reachable = find_reachable_states(mdp, policy > 0)
    policy = policy * is_reachable[mdp.pair_state]
    process = mdp.apply_policy(policy).select_states(np.flatnonzero(is_reachable))
    return process, np.flatnonzero(policy)


def find_closed_pairs(mdp: SparseMDP, allowed: BoolArray) -> BoolArray:
    """Return the largest subset of `allowed` that never leads to a state with no pair in it."""
    pair_counts = mdp.count_by_state(allowed)
    if pair_counts.all() or not pair_counts.any():
        return allowed
    # The nodes are the states, then the pairs. A pair is removed with any of its next states, and
    # a state with the last of its pairs.
    nodes = mdp.state_count + np.arange(len(allowed))
    levels = propagate_levels(
        np.concatenate([mdp.next_state, nodes[allowed]], dtype=np.int32),
        np.concatenate([_label_outcomes(mdp, allowed, nodes), mdp.pair_state[allowed]]),
        np.concatenate([pair_counts, np.ones(len(allowed), np.int64)]),
    )
    return allowed & (levels[mdp.state_count :] < 0)


def avoid_unknown_states(mdp: SparseMDP) -> SparseMDP:
    """Condition each pair on avoiding the dead ends: the states that surely lead to unknown ones.

    A pair that cannot is unavailable, unless its own state is a dead end. Over a long horizon, any
    value that an unknown state were given would outweigh the rewards of the known states.
    """
    is_available = mdp.pair_reward > -np.inf
    if mdp.count_by_state(is_available).all():
        return mdp
    sources = _label_outcomes(mdp, is_available, mdp.pair_state)
    outcome_counts = np.bincount(sources[sources >= 0], minlength=mdp.state_count)
    outcome_counts += mdp.count_by_state(is_available & (mdp.termination > 0))
    is_dead_end = propagate_levels(mdp.next_state, sources, outcome_counts) >= 0
    kept = mdp.rows.compute_expectations((~is_dead_end).astype(np.float64)) + mdp.termination
    is_conditioned = (kept > 0) & ~is_dead_end[mdp.pair_state]
    is_dropped = np.append(is_dead_end, False)[mdp.next_state]
    is_dropped &= mdp.expand_to_outcomes(is_conditioned)
    kept[~is_conditioned] = 1
    return replace(
        mdp.restrict_pairs(is_conditioned | is_dead_end[mdp.pair_state]),
        next_state=np.where(is_dropped, np.int32(TERMINATED), mdp.next_state),
        probability=mdp.probability * ~is_dropped / mdp.expand_to_outcomes(kept),
        termination=mdp.termination / kept,
    )


def find_shortest_paths(
    mdp: SparseMDP, allowed: BoolArray, targets: BoolArray | None = None
) -> tuple[Pairs, FloatArray]:
    """Return a pair that can bring each state closer to `targets`, and each distance.

    The default target is termination. There is no pair at a target, or where none can be reached.
    Among several pairs, it is the one with the least expected distance.
    """
    is_closer = allowed & (mdp.termination > 0) & (targets is None)
    roots = mdp.count_by_state(is_closer) > 0 if targets is None else targets
    if not roots.any():
        return np.full(mdp.state_count, NO_PAIR, np.int64), np.zeros(mdp.state_count)
    levels = propagate_levels(mdp.next_state, _label_outcomes(mdp, allowed, mdp.pair_state), ~roots)
    unreachable = levels.max() + 1
    levels[levels < 0] = unreachable
    is_closer |= allowed & mdp.rows.find_descending_pairs(levels)

    distances = np.asarray(levels + 1, np.float64)
    expected = mdp.rows.compute_expectations(distances)
    if targets is not None:
        expected += mdp.termination * (unreachable + 1)
    return mdp.rows.find_best_pairs(np.where(is_closer, -expected, -np.inf)), distances


def find_proper_policy(mdp: SparseMDP, allowed: BoolArray) -> tuple[Pairs, BoolArray, FloatArray]:
    """Find a policy that surely terminates from every state where any policy does.

    Return it, the subset of `allowed` that preserves this property, and the distances to the end.
    """
    while True:
        pairs, distances = find_shortest_paths(mdp, allowed)
        is_trapped = (pairs == NO_PAIR)[mdp.pair_state]
        if not (allowed & is_trapped).any():
            return pairs, allowed, distances
        allowed = find_closed_pairs(mdp, allowed & ~is_trapped)


def _label_outcomes(mdp: SparseMDP, allowed: BoolArray, labels: IndexArray) -> NDArray[np.int32]:
    """Return `labels[pair]` for each outcome, or -1 if its pair is not allowed."""
    return mdp.expand_to_outcomes(np.where(allowed, labels.astype(np.int32), np.int32(-1)))
