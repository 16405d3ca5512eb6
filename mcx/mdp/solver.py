"""The best stationary policy of a `SparseMDP`, for any objective."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

import numpy as np

from mcx._core.planning import EVALUATION_SWEEPS, PolicySweeper
from mcx.common.graph import expand_offsets
from mcx.common.types import FloatArray
from mcx.mdp.backward_induction import (
    MAX_INDUCTION_STEPS,
    compute_value_history,
    compute_value_trend,
    count_induction_steps,
)
from mcx.mdp.objectives import Discounted, FiniteHorizon, Objective
from mcx.mdp.policy_iteration import TIE_TOLERANCE, solve_exactly
from mcx.mdp.sparse_mdp import NO_PAIR, Pairs, SparseMDP

NEARLY_UNDISCOUNTED = 1 - 1e-7  # of equally good policies, it prefers the one that ends soonest
_MAX_UNDISCOUNTED_SWEEPS = 4 * MAX_INDUCTION_STEPS  # plus one for each state
_MIN_SWEEPS = 64  # of a candidate, and of the backward induction that scores it
_EFFECTIVE_HORIZONS = 100, 1000, 20, 2  # 1 / (1 - gamma) of the candidates, the likeliest first
_MAX_HORIZON_RATIO = 10  # of a candidate's effective horizon to the time limit
_SWEEPS_PER_EFFECTIVE_STEP = 5
_MAX_HISTORY_VALUES = 2**24
_SCORE_TOLERANCE = 1e-9  # relative
_MIN_OCCUPANCY = 1e-30  # gives a state that is never reached its values at time 0


class Solution(NamedTuple):
    """A deterministic policy, with its values at the discount `gamma`."""

    gamma: float
    pairs: Pairs
    values: FloatArray  # [state]
    continuations: FloatArray  # [pair]: the action value less the reward
    has_diverged: bool = False  # whether gamma is 1 and the values did not converge


def solve_mdp(mdp: SparseMDP, objective: Objective, max_backups: float = inf) -> Solution:
    """Return the best stationary policy for `objective` that about `max_backups` can find.

    Without that limit, a `Discounted` objective has the guarantees and the errors of
    `solve_exactly`. With it, every MDP gets finite values. For a `FiniteHorizon`, the policy is the
    best of several candidates.
    """
    match objective:
        case FiniteHorizon():
            return _select_candidate(mdp, objective, max_backups)
        case Discounted(gamma) if max_backups == inf:
            return Solution(gamma, *solve_exactly(mdp, gamma))
        case Discounted(gamma):
            return _solve_by_sweeps(mdp, gamma, max_backups)


def iterate_values(
    mdp: SparseMDP,
    gamma: float,
    values: FloatArray,
    pairs: Pairs | None,
    max_backups: float,
    max_change: float = 0.0,
) -> tuple[Solution, bool]:
    """Run modified policy iteration from `values` and `pairs`. Also return whether it converged.

    That is when no value changes by more than `max_change`, or than a rounding error.
    """
    order, margins = np.arange(mdp.state_count, dtype=np.int64), np.zeros(mdp.state_count)
    sweeper = PolicySweeper(mdp.rows, mdp.pair_reward, mdp.termination, gamma, order, True)
    pairs = mdp.rows.find_best_pairs(mdp.pair_reward) if pairs is None else pairs.copy()
    values = values.copy()
    max_change = max(max_change, TIE_TOLERANCE * np.abs(values).max(), np.finfo(float).tiny)
    evaluation_sweeps = EVALUATION_SWEEPS * min(1, mdp.state_count / len(mdp.pair_reward))
    while True:
        has_converged = sweeper.improve_policy(pairs, values, margins, TIE_TOLERANCE, max_change)
        if has_converged or max_backups <= 0:
            continuations = mdp.compute_continuations(values, gamma)
            return Solution(gamma, pairs, values, continuations), has_converged
        # Extrapolation can overestimate, and a loop with zero reward would sustain that.
        sweeper.evaluate_policy(values, gamma < NEARLY_UNDISCOUNTED)
        max_backups -= mdp.sweep_backup_count * (1 + evaluation_sweeps)


def _solve_by_sweeps(mdp: SparseMDP, gamma: float, max_backups: float) -> Solution:
    rewards, values = mdp.pair_reward[mdp.pair_reward > -np.inf], np.zeros(mdp.state_count)
    if gamma < NEARLY_UNDISCOUNTED:
        values += 0 if mdp.termination.any() else rewards.mean() / (1 - gamma)
        return iterate_values(mdp, gamma, values, None, max_backups)[0]
    if rewards.min() < 0 < rewards.max() and not rewards.all():
        values += rewards.min() * mdp.state_count**0.5  # no overestimate for a loop to sustain
    max_sweeps = _MAX_UNDISCOUNTED_SWEEPS + mdp.state_count
    max_backups = min(max_backups / 2, max_sweeps * mdp.sweep_backup_count)
    solution, has_converged = iterate_values(mdp, NEARLY_UNDISCOUNTED, values, None, max_backups)
    pairs, is_known = solution.pairs, solution.pairs != NO_PAIR
    values = np.where(is_known, solution.values, solution.values[is_known].min(initial=0))
    # The policy is evaluated first, so that the change of gamma does not break its ties.
    for stage in (mdp.restrict_pairs(mdp.mark_pairs(pairs)), mdp) if has_converged else ():
        solution, has_converged = iterate_values(stage, gamma, values, pairs, max_backups / 2)
        pairs, values = solution.pairs, solution.values
    continuations = mdp.compute_continuations(values, gamma)
    return Solution(gamma, pairs, values, continuations, gamma == 1 and not has_converged)


def _select_candidate(mdp: SparseMDP, objective: FiniteHorizon, max_backups: float) -> Solution:
    max_steps = objective.max_steps
    step_count = count_induction_steps(mdp, max_steps, max_backups / 2)
    if step_count < min(max_steps, _MIN_SWEEPS):  # scoring candidates would cost too much
        gamma = objective.gamma * (1 if mdp.termination.any() else 1 - 1 / max_steps)
        return _solve_by_sweeps(mdp, gamma, max_backups)

    def compute_score(pairs: Pairs | None) -> float:
        values, slope = compute_value_trend(mdp, FiniteHorizon(step_count, objective.gamma), pairs)
        return float(mdp.start @ values) + slope * (max_steps - step_count)

    optimum = compute_score(None)
    tolerance = _SCORE_TOLERANCE * abs(optimum)
    best, best_score = None, -inf
    for candidate in _generate_candidates(mdp, objective, step_count, max_backups / 2):
        score = compute_score(candidate.pairs)
        if best is None or score > best_score + (-tolerance if best.has_diverged else tolerance):
            best, best_score = candidate, score
        if best_score >= optimum - tolerance and not best.has_diverged:
            break
    assert best is not None
    if best.gamma == objective.gamma:
        return best
    # The candidate was solved only as far as its policy needed.
    policy = mdp.restrict_pairs(mdp.mark_pairs(best.pairs))
    return iterate_values(policy, best.gamma, best.values, best.pairs, max_backups / 2)[0]


def _generate_candidates(
    mdp: SparseMDP, objective: FiniteHorizon, step_count: int, max_backups: float
) -> Iterator[Solution]:
    """Yield policies that may be best within the time limit, the most often best first."""
    max_steps = objective.max_steps
    if mdp.termination.any():
        yield _solve_by_sweeps(mdp, objective.gamma, max_backups)
    can_average = step_count == max_steps <= _MAX_HISTORY_VALUES / mdp.state_count
    for index, horizon in enumerate(_EFFECTIVE_HORIZONS):
        if horizon <= _MAX_HORIZON_RATIO * max_steps:
            sweep_count = _MIN_SWEEPS + min(max_steps, _SWEEPS_PER_EFFECTIVE_STEP * horizon)
            budget = min(max_backups, sweep_count * mdp.sweep_backup_count)
            yield _solve_by_sweeps(mdp, objective.gamma * (1 - 1 / horizon), budget)
        if index == 0 and can_average:
            yield _average_over_time(mdp, objective)


def _average_over_time(mdp: SparseMDP, objective: FiniteHorizon) -> Solution:
    """Average each pair's optimal values over time, weighted by its state's optimal occupancy."""
    outcome_pair, outcome_bin = expand_offsets(mdp.offsets), mdp.next_state.astype(np.intp) + 1
    totals, weights = np.zeros((2, len(mdp.pair_reward)))
    occupancy, min_weight = mdp.start, _MIN_OCCUPANCY
    for next_values in compute_value_history(mdp, objective)[1:]:
        continuations = mdp.compute_continuations(next_values, objective.gamma)
        pair_occupancy = occupancy[mdp.pair_state] + min_weight
        totals += pair_occupancy * continuations
        weights += pair_occupancy
        pairs = mdp.rows.find_best_pairs(mdp.pair_reward + continuations)
        flows = (pair_occupancy * mdp.mark_pairs(pairs))[outcome_pair] * mdp.probability
        occupancy, min_weight = np.bincount(outcome_bin, flows, mdp.state_count + 1)[1:], 0
    continuations = totals / weights
    action_values = mdp.pair_reward + continuations
    pairs = mdp.rows.find_best_pairs(action_values)
    values = action_values[pairs]
    values[pairs == NO_PAIR] = values[pairs != NO_PAIR].min()
    return Solution(objective.gamma, pairs, values, continuations)
