"""The long-run reward per unit of duration, or gain (Puterman, Chapters 8, 9 and 11).

Termination restarts the chain, as does a state without a pair. The differential values have mean 0
over the start distribution, so termination has the value 0, as it does for the other objectives.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from mcx._core.planning import ValueIterator
from mcx.common.graph import find_recurrent_classes
from mcx.common.types import FloatArray, IndexArray
from mcx.mdp.policy_iteration import TIE_TOLERANCE, PolicyIterate, PolicyIteration
from mcx.mdp.sparse_mdp import Pairs, SparseMDP
lazy from mcx.mdp.linear_solver import (
    Matrix,
    approximate_linear_system,
    build_diagonal,
    solve_linear_system,
)

_GAIN_TOLERANCE = 1e-10  # relative
_MIN_EVALUATED_STATES = 1000  # with fewer, their mean change is a poor estimate of the gain
_MIN_RELATIVE_DURATION = 1e-12
_OCCUPANCY_GAMMA = 0.999
_OCCUPANCY_TOLERANCE = 0.1
_OCCUPANCY_RESTARTS = 2
_MAX_RECURRENCE_RATIO = 100  # of a reference state's recurrence time to that of a uniform chain


class GainIterate(NamedTuple):
    """A deterministic policy, with the gain and the differential value of each state."""

    pairs: Pairs
    gains: FloatArray
    values: FloatArray


def floor_durations(mdp: SparseMDP) -> SparseMDP:
    """Make every duration positive. A loop with no duration or reward gets the least gain."""
    is_available = mdp.pair_reward > -np.inf
    if mdp.duration is None or mdp.duration.all():
        return mdp
    is_timed = is_available & (mdp.duration > 0)
    if not is_timed.any():
        return replace(mdp, duration=None)
    lowest_rate = (mdp.pair_reward[is_timed] / mdp.duration[is_timed]).min()
    padding = _MIN_RELATIVE_DURATION * mdp.duration[is_timed].mean() * ~is_timed
    rewards = mdp.pair_reward + padding * (lowest_rate - (abs(lowest_rate) or 1))
    return replace(mdp, pair_reward=rewards, duration=mdp.duration + padding)


def charge_durations(mdp: SparseMDP, gain: float) -> SparseMDP:
    """Subtract `gain` times its duration from the reward of each pair."""
    return replace(mdp, pair_reward=mdp.pair_reward - gain * mdp.get_durations())


def iterate_relative_values(mdp: SparseMDP) -> tuple[GainIterate, bool]:
    """Run relative value iteration while it is fast. Also return whether the result is optimal."""
    for evaluates in (True, False) if mdp.state_count >= _MIN_EVALUATED_STATES else (False,):
        iterator = ValueIterator(mdp.rows, mdp.pair_reward, np.zeros(mdp.state_count))
        result = iterator.iterate_relative_values(mdp.start, _GAIN_TOLERANCE, evaluates)
        pairs, values, gain, is_optimal = result
        if is_optimal:
            break
    durations = mdp.get_durations()[mdp.pair_reward > -np.inf]
    is_optimal &= bool(np.ptp(durations) <= _GAIN_TOLERANCE * durations.max())
    return GainIterate(pairs, np.full(len(pairs), gain / durations.mean()), values), is_optimal


def iterate_policies(mdp: SparseMDP, pairs: Pairs) -> Iterator[GainIterate]:
    """Yield the iterates of multichain policy iteration from `pairs`. The last one is optimal."""
    previous_policies = set()
    previous_gains = previous_values = np.full(len(pairs), np.nan)
    while (key := hash(pairs.tobytes())) not in previous_policies:
        previous_policies.add(key)
        gains, values, magnitudes = evaluate_gains(mdp.apply_policy(mdp.mark_pairs(pairs)))
        yield GainIterate(pairs, gains, values)
        # Rounding errors could otherwise alternate between tied pairs for ever.
        is_stable = np.abs(values - previous_values) <= _GAIN_TOLERANCE * magnitudes
        if is_stable.all() and np.allclose(gains, previous_gains, _GAIN_TOLERANCE, 0):
            return
        previous_gains, previous_values = gains, values
        next_gains = mdp.rows.compute_expectations(gains) + mdp.termination * (mdp.start @ gains)
        next_gains[mdp.pair_reward == -np.inf] = -np.inf
        best_gains = next_gains[mdp.rows.find_best_pairs(next_gains)]
        min_gains = best_gains - _GAIN_TOLERANCE * np.abs(gains).max()
        action_values = mdp.pair_reward + compute_differential_continuations(mdp, gains, values)
        action_values[next_gains < min_gains[mdp.pair_state]] = -np.inf
        best_pairs, margins = mdp.rows.find_best_pairs(action_values), TIE_TOLERANCE * magnitudes
        is_improved = action_values[best_pairs] - margins > action_values[pairs]
        pairs = np.where(is_improved, best_pairs, pairs)
        if is_improved.any() and np.ptp(gains) == 0:
            # Sweeps carry the improvement further, for about the cost of an evaluation.
            charged = charge_durations(mdp, gains[0])
            iteration = PolicyIteration(charged, mdp.pair_reward > -np.inf, 1.0, -values)
            iterate = PolicyIterate(pairs, values, margins)
            pairs = iteration.improve_policy(iterate, 1 + isqrt(len(pairs)) // 2).pairs


def compute_differential_continuations(
    mdp: SparseMDP, gains: FloatArray, values: FloatArray
) -> FloatArray:
    """Return each pair's differential value less its reward."""
    return mdp.rows.compute_expectations(values) - gains[mdp.pair_state] * mdp.get_durations()


def evaluate_gains(process: SparseMDP) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return each state's gain, its differential value, and the size of that value's terms.

    Each recurrent class has a reference state. Its gain is the reward between two visits to that
    state, divided by their interval.

    Raises
    ------
    OverflowError
        If a state takes so long to reach a reference state that its value overflows.
    """
    endings, restarts = process.termination[:, None], process.start[None]
    blocks: Any = [[process.build_matrix(), endings], [restarts, None]]
    matrix: Matrix = sparse.block_array(blocks, format="csr")  # the last state restarts the chain
    rewards, durations = np.append(process.pair_reward, 0), np.append(process.get_durations(), 0)
    sources, targets = matrix.nonzero()
    classes = find_recurrent_classes(sources, targets, np.zeros(len(rewards), np.bool_))

    def sum_until_reference(amounts: FloatArray) -> FloatArray:
        is_reference = np.bincount(references, minlength=len(amounts)).astype(np.float64)
        cut_matrix = matrix @ build_diagonal(1 - is_reference)
        return solve_linear_system(cut_matrix, amounts, matrix @ is_reference).values

    def average_over_classes(totals: FloatArray) -> FloatArray:
        """Return the expected rate of `totals` in the class that each state ends in."""
        rates = np.zeros(len(totals))
        rates[references] = totals[references] / times[references]
        if np.ptp(rates[references]) == 0:
            return np.full(len(totals), rates[references[0]])
        return sum_until_reference(matrix @ rates)

    references = _find_frequent_states(matrix, classes, np.ones(len(rewards)))
    times, totals = sum_until_reference(np.c_[durations, rewards]).T
    if not times[references].max() <= _MAX_RECURRENCE_RATIO * durations.sum():
        # The chain spends its time far from a reference, whose sums would then cancel.
        references = _find_frequent_states(
            matrix, classes, np.fmin(times, np.finfo(float).max ** 0.5)
        )
        times, totals = sum_until_reference(np.c_[durations, rewards]).T
    with np.errstate(all="ignore"):
        gains = average_over_classes(totals)
        values, magnitudes = totals - gains * times, np.abs(totals) + np.abs(gains) * times
        if len(references) > 1:  # classes are comparable once each has the mean value 0
            values = sum_until_reference(rewards - gains * durations)
            values -= average_over_classes(sum_until_reference(values * durations))
    if not np.isfinite(values).all():
        raise OverflowError
    return gains[:-1], values[:-1] - values[-1], magnitudes[:-1] + magnitudes[-1]


def _find_frequent_states(
    matrix: Matrix, classes: NDArray[np.int32], occupancy: FloatArray
) -> IndexArray:
    """Return the most visited state of each recurrent class, starting from `occupancy`."""
    states = np.flatnonzero(classes >= 0)
    transposed = _OCCUPANCY_GAMMA * matrix[states][:, states].T.tocsr()
    limits = _OCCUPANCY_TOLERANCE, _OCCUPANCY_RESTARTS
    visits = approximate_linear_system(transposed, occupancy[states], *limits).values
    order = states[np.argsort(-np.abs(visits), kind="stable")]
    return order[np.unique(classes[order], return_index=True)[1]]
