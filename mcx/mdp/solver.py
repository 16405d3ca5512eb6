"""The best policy of a `SparseMDP`, and the value of its start distribution, for any objective."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle, islice
from math import inf, isclose, nan
from typing import NamedTuple

import numpy as np

from mcx._core.planning import EVALUATION_SWEEPS, PolicySweeper
from mcx.common.types import FloatArray
from mcx.mdp.action_schedule import check_schedule_size
from mcx.mdp.average_reward import (
    charge_durations,
    compute_differential_continuations,
    floor_durations,
    iterate_policies,
    iterate_relative_values,
)
from mcx.mdp.backward_induction import (
    MAX_INDUCTION_STEPS,
    MIN_INDUCTION_STEPS,
    compute_value_history,
    count_induction_steps,
    extrapolate_return,
    run_backward_induction,
)
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, Objective
from mcx.mdp.policy_evaluation import UnboundedReturnError, evaluate_policy
from mcx.mdp.policy_iteration import (
    MAX_SWEPT_HORIZON,
    TIE_TOLERANCE,
    PolicyIteration,
    has_positive_loop,
    solve_exactly,
)
from mcx.mdp.reachability import avoid_unknown_states
from mcx.mdp.sparse_mdp import NO_PAIR, Pairs, SparseMDP

NEARLY_UNDISCOUNTED = 1 - 1e-7  # of equally good policies, it prefers the one that ends soonest
_MAX_SWEEPS = 4 * MAX_INDUCTION_STEPS  # plus one for each state
_WARM_START = Discounted(0.99)  # whose policy starts exact policy iteration
_WARM_START_BACKUPS = 2**26
_SWEEPS_PER_LINEAR_SOLVE = 64
_EFFECTIVE_HORIZONS = 100, 1000, 20, 2  # 1 / (1 - gamma) of the candidates, the likeliest first
_MAX_HORIZON_RATIO = 10  # of a candidate's effective horizon to the time limit
_SWEEPS_PER_EFFECTIVE_STEP = 5
_MAX_BUDGET_OVERRUN = 4  # of a backward induction that then needs no extrapolation
_MAX_HISTORY_VALUES = 2**24
_SCORE_TOLERANCE = 1e-9  # relative
_SWEPT_VALUE_TOLERANCE = 1e-3  # relative; sweeps within a budget may not have converged
_MAX_SEARCH_BACKUPS = 2**28
_TRIAL_OVERHEAD = 50_000  # in backups
_MIN_OCCUPANCY = 1e-30  # gives a state that is never reached its values at time 0


class Solution(NamedTuple):
    """A deterministic policy, with its values at the discount `gamma`.

    For a time-dependent policy, `pairs` and `values` are by [time, state], and `continuations` are
    those of time 0. For an `AverageReward`, the values are differential.
    """

    gamma: float
    pairs: Pairs
    values: FloatArray  # [state]
    continuations: FloatArray  # [pair]: the action value less the reward
    has_diverged: bool = False  # for Discounted(1): a reachable loop has a positive mean reward
    gain: float = nan  # for an AverageReward: its value from the start distribution


def solve_mdp(mdp: SparseMDP, objective: Objective, max_backups: float = inf) -> Solution:
    """Return the best policy for `objective` that about `max_backups` can find.

    Without that limit, every state must have an available pair, and a `Discounted` objective has
    the guarantees and the errors of `solve_exactly`. With it, every MDP that has an available pair
    gets finite values. The limit is exceeded where the result would otherwise ignore the objective.
    A stationary policy under a time limit is the best of several candidates.
    """
    match objective:
        case FiniteHorizon(is_time_dependent=True):
            return _solve_by_induction(mdp, objective)
        case FiniteHorizon():
            return _select_candidate(mdp, objective, max_backups)._replace(has_diverged=False)
        case AverageReward(max_steps):
            mdp = floor_durations(mdp)
            solution = _maximize_gain(mdp, max_backups)
            return _truncate_gain(mdp, max_steps, solution, max_backups) if max_steps else solution
        case Discounted(gamma) if max_backups == inf:
            return Solution(gamma, *solve_exactly(mdp, gamma))
        case Discounted(gamma) if 0 < (1 - gamma) * MAX_SWEPT_HORIZON < 1:
            return _solve_long_horizon(mdp, gamma, max_backups)
        case Discounted(gamma):
            return _solve_by_sweeps(mdp, gamma, max_backups)


def compute_start_value(
    mdp: SparseMDP, objective: Objective, pairs: Pairs | None = None, max_backups: float = inf
) -> float:
    """Return the value of the policy `pairs` from the start, or by default the optimal value.

    `pairs` is by state, or by [time, state] for a `FiniteHorizon`. That objective's optimum is the
    one of time-dependent policies, and steps beyond about `max_backups` are extrapolated.
    """
    if isinstance(objective, FiniteHorizon):
        step_count = count_induction_steps(mdp, objective.max_steps, max_backups)
        if objective.is_time_dependent or (pairs is not None and pairs.ndim == 2):
            step_count = objective.max_steps
        return sum(extrapolate_return(mdp, objective, step_count, pairs))
    if pairs is not None and isinstance(objective, AverageReward) and objective.max_steps:
        return _compute_episode_rate(floor_durations(mdp), objective.max_steps, pairs, max_backups)
    if pairs is not None:
        is_taken = mdp.mark_pairs(pairs) & (mdp.pair_reward > -np.inf)
        if not is_taken.any():
            return 0.0
        mdp = mdp.apply_policy(is_taken).restrict_pairs(mdp.count_by_state(is_taken) > 0)
    solution = solve_mdp(mdp, objective, max_backups)
    if isinstance(objective, AverageReward):
        return solution.gain
    return inf if solution.has_diverged else float(mdp.start @ solution.values)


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


def _solve_by_induction(mdp: SparseMDP, objective: FiniteHorizon) -> Solution:
    check_schedule_size(objective.max_steps, mdp.state_count)
    values = np.zeros((objective.max_steps + 1, mdp.state_count))
    pairs = np.empty((objective.max_steps, mdp.state_count), np.int64)
    run_backward_induction(mdp, objective, history=values, pair_history=pairs)
    continuations = mdp.compute_continuations(values[1], objective.gamma)
    return Solution(objective.gamma, pairs, values[:-1], continuations)


def _solve_by_sweeps(mdp: SparseMDP, gamma: float, max_backups: float) -> Solution:
    rewards, values = mdp.pair_reward[mdp.pair_reward > -np.inf], np.zeros(mdp.state_count)
    if gamma < NEARLY_UNDISCOUNTED:
        values += 0 if mdp.can_terminate else rewards.mean() / (1 - gamma)
        return iterate_values(mdp, gamma, values, None, max_backups)[0]
    if rewards.min() < 0 < rewards.max() and not rewards.all():
        values += rewards.min() * mdp.state_count**0.5  # no overestimate for a loop to sustain
    max_backups = min(max_backups / 2, (_MAX_SWEEPS + mdp.state_count) * mdp.sweep_backup_count)
    solution, has_converged = iterate_values(mdp, NEARLY_UNDISCOUNTED, values, None, max_backups)
    pairs, values = solution.pairs, _lower_unknown_values(solution.pairs, solution.values)
    # The policy is evaluated first, so that the change of gamma does not break its ties.
    for stage in (mdp.restrict_pairs(mdp.mark_pairs(pairs)), mdp) if has_converged else ():
        solution, has_converged = iterate_values(stage, gamma, values, pairs, max_backups / 2)
        pairs, values = solution.pairs, solution.values
    has_diverged = gamma == 1 and not has_converged and has_positive_loop(mdp)
    return Solution(gamma, pairs, values, mdp.compute_continuations(values, gamma), has_diverged)


def _lower_unknown_values(pairs: Pairs, values: FloatArray) -> FloatArray:
    return np.where(pairs != NO_PAIR, values, values[pairs != NO_PAIR].min(initial=0))


def _solve_long_horizon(mdp: SparseMDP, gamma: float, max_backups: float) -> Solution:
    """Solve by exact policy iteration, since sweeps would need about 1 / (1 - gamma) steps."""
    mdp = avoid_unknown_states(mdp)
    iteration = PolicyIteration(mdp, mdp.pair_reward > -np.inf, gamma, np.zeros(mdp.state_count))
    iterate = iteration.run_exactly(solve_mdp(mdp, _WARM_START, max_backups).pairs)
    values = _lower_unknown_values(iterate.pairs, iterate.values)
    return Solution(gamma, iterate.pairs, values, mdp.compute_continuations(values, gamma))


def _maximize_gain(mdp: SparseMDP, max_backups: float) -> Solution:
    """Try sweeps, which suit a chain that mixes quickly, and otherwise exact policy iteration."""
    mdp = avoid_unknown_states(mdp)
    iterate, is_optimal = iterate_relative_values(mdp)
    if not is_optimal:
        charged = charge_durations(mdp, iterate.gains[0])
        warm_backups = max(_WARM_START_BACKUPS, _SWEEPS_PER_LINEAR_SOLVE * mdp.sweep_backup_count)
        pairs = solve_mdp(charged, _WARM_START, min(warm_backups, max_backups / 2)).pairs
        try:
            for iterate in iterate_policies(mdp, pairs):  # noqa: B007
                if max_backups < 0:
                    break
                max_backups -= _SWEEPS_PER_LINEAR_SOLVE * mdp.sweep_backup_count
        except OverflowError:
            if max_backups == inf:  # the warm start's horizon was too short for a distant reward
                pairs = solve_mdp(charged, Discounted(NEARLY_UNDISCOUNTED)).pairs
                iterate = deque(iterate_policies(mdp, pairs), maxlen=1).pop()
    values = _lower_unknown_values(iterate.pairs, iterate.values)
    continuations = compute_differential_continuations(mdp, iterate.gains, values)
    gain = float(mdp.start @ iterate.gains)
    return Solution(1.0, iterate.pairs, values, continuations, gain=gain)


def _compute_episode_rate(
    mdp: SparseMDP, max_steps: int, pairs: Pairs, max_backups: float
) -> float:
    """Return E[return] / E[duration] of an episode of at most `max_steps` steps."""
    timer = replace(mdp, pair_reward=np.where(mdp.pair_reward > -np.inf, mdp.get_durations(), -inf))
    total, duration = (
        compute_start_value(each, FiniteHorizon(max_steps), pairs, max_backups)
        for each in (mdp, timer)
    )
    return total / (duration or 1)


def _truncate_gain(mdp: SparseMDP, max_steps: int, best: Solution, max_backups: float) -> Solution:
    """Improve on `best` for episodes of at most `max_steps` steps, by Dinkelbach's method.

    A policy beats a gain if its return is positive after that gain is charged for its duration.
    """
    best = best._replace(gain=_compute_episode_rate(mdp, max_steps, best.pairs, max_backups))
    while True:
        charged = charge_durations(mdp, best.gain)
        candidate = solve_mdp(charged, FiniteHorizon(max_steps), max_backups)
        gain = _compute_episode_rate(mdp, max_steps, candidate.pairs, max_backups)
        if not gain > best.gain + _SCORE_TOLERANCE * abs(best.gain):
            return best
        continuations = candidate.continuations - best.gain * mdp.get_durations()
        best = candidate._replace(continuations=continuations, gain=gain)


def _select_candidate(mdp: SparseMDP, objective: FiniteHorizon, max_backups: float) -> Solution:
    max_steps = objective.max_steps
    step_count = count_induction_steps(mdp, max_steps, max_backups / 2)
    scored_steps = max_steps if max_steps <= MAX_INDUCTION_STEPS else step_count
    if scored_steps * mdp.sweep_backup_count <= _MAX_BUDGET_OVERRUN * max_backups:
        step_count = scored_steps
    partial_optimum, remainder = extrapolate_return(mdp, objective, step_count)
    optimum = partial_optimum + remainder
    # With no positive loop, an increase per step does not last until a distant limit.
    stall_value = optimum if scored_steps == max_steps else min(optimum, partial_optimum)
    tolerance = _SCORE_TOLERANCE * abs(optimum)
    value_tolerance = _SCORE_TOLERANCE if max_backups == inf else _SWEPT_VALUE_TOLERANCE
    best, best_score, scores = None, -inf, {}
    for candidate in _generate_candidates(mdp, objective, step_count, max_backups / 2):
        if (key := candidate.pairs.tobytes()) not in scores:
            scores[key] = sum(extrapolate_return(mdp, objective, scored_steps, candidate.pairs))
        score = scores[key]
        if best is None and candidate.gamma == objective.gamma and not candidate.has_diverged:
            # The limit is irrelevant if this policy ends in time, and no policy gains by stalling.
            value = mdp.start[mdp.start > 0] @ candidate.values[mdp.start > 0]
            if isclose(score, value, rel_tol=value_tolerance) and score >= stall_value - tolerance:
                return candidate
        if best is None or score > best_score + (-tolerance if best.has_diverged else tolerance):
            best, best_score = candidate, score
        is_optimal = step_count == max_steps and best_score >= optimum - tolerance
        if is_optimal and not best.has_diverged:
            break
    assert best is not None
    if max_backups == inf:
        pairs = best.pairs if is_optimal else _search_pairs(mdp, objective, best.pairs, step_count)
        return _evaluate_first_step(mdp, objective, pairs)
    if best.gamma == objective.gamma:
        return best
    # The candidate was solved only as far as its policy needed.
    policy = mdp.restrict_pairs(mdp.mark_pairs(best.pairs))
    max_backups = min(max_backups / 2, (_MAX_SWEEPS + mdp.state_count) * mdp.sweep_backup_count)
    return iterate_values(policy, best.gamma, best.values, best.pairs, max_backups)[0]


def _search_pairs(mdp: SparseMDP, objective: FiniteHorizon, pairs: Pairs, step_count: int) -> Pairs:
    """Change one pair at a time for as long as that raises the return, if the MDP is small."""
    options = np.flatnonzero(mdp.pair_reward > -np.inf)
    trial_count = _MAX_SEARCH_BACKUPS // (step_count * mdp.sweep_backup_count + _TRIAL_OVERHEAD)
    if trial_count < len(options):
        return pairs
    score, failure_count = sum(extrapolate_return(mdp, objective, step_count, pairs)), 0
    for pair in islice(cycle(options), trial_count):
        trial = pairs.copy()
        trial[mdp.pair_state[pair]] = pair
        trial_score = sum(extrapolate_return(mdp, objective, step_count, trial))
        if trial_score > score + _SCORE_TOLERANCE * abs(score):
            pairs, score, failure_count = trial, trial_score, 0
        elif (failure_count := failure_count + 1) == len(options):
            break
    return pairs


def _evaluate_first_step(mdp: SparseMDP, objective: FiniteHorizon, pairs: Pairs) -> Solution:
    """Return the policy `pairs`, with its values at time 0."""
    process = mdp.apply_policy(mdp.mark_pairs(pairs))
    next_values, _ = evaluate_policy(process, replace(objective, max_steps=objective.max_steps - 1))
    continuations = mdp.compute_continuations(next_values, objective.gamma)
    return Solution(objective.gamma, pairs, (mdp.pair_reward + continuations)[pairs], continuations)


def _generate_candidates(
    mdp: SparseMDP, objective: FiniteHorizon, step_count: int, max_backups: float
) -> Iterator[Solution]:
    """Yield policies that may be best within the time limit, the most often best first."""
    max_steps = objective.max_steps
    max_backups = max(max_backups, MIN_INDUCTION_STEPS * mdp.sweep_backup_count)
    if mdp.can_terminate:
        try:
            yield solve_mdp(mdp, Discounted(objective.gamma), max_backups)
        except UnboundedReturnError, OverflowError:
            sweep_count = MIN_INDUCTION_STEPS + _SWEEPS_PER_EFFECTIVE_STEP * step_count
            yield _solve_by_sweeps(mdp, objective.gamma, sweep_count * mdp.sweep_backup_count)
    can_average = step_count == max_steps <= _MAX_HISTORY_VALUES / mdp.state_count
    horizons = list(_EFFECTIVE_HORIZONS)
    if max_steps > MAX_INDUCTION_STEPS and step_count == MIN_INDUCTION_STEPS:
        horizons = []  # so few steps could not tell a myopic candidate from a good one
    if max_steps > max(_EFFECTIVE_HORIZONS):
        horizons.append(max_steps)
    for index, horizon in enumerate(horizons):
        if horizon <= _MAX_HORIZON_RATIO * max_steps:
            sweep_count = MIN_INDUCTION_STEPS + min(
                max_steps, _MAX_SWEEPS, _SWEEPS_PER_EFFECTIVE_STEP * horizon
            )
            budget = min(max_backups, sweep_count * mdp.sweep_backup_count)
            yield _solve_by_sweeps(mdp, objective.gamma * (1 - 1 / horizon), budget)
        if index == 0 and can_average:
            yield _average_over_time(mdp, objective)


def _average_over_time(mdp: SparseMDP, objective: FiniteHorizon) -> Solution:
    """Average each pair's optimal values over time, weighted by its state's optimal occupancy."""
    outcome_counts = np.diff(mdp.offsets)
    totals, weights = np.zeros((2, len(mdp.pair_reward)))
    occupancy, min_weight = mdp.start, _MIN_OCCUPANCY
    for next_values in compute_value_history(mdp, objective)[1:]:
        continuations = mdp.compute_continuations(next_values, objective.gamma)
        pair_occupancy = occupancy[mdp.pair_state] + min_weight
        totals += pair_occupancy * continuations
        weights += pair_occupancy
        pairs = mdp.rows.find_best_pairs(mdp.pair_reward + continuations)
        pairs = pairs[pairs != NO_PAIR]
        outcomes = mdp.list_outcomes(pairs)
        flows = pair_occupancy[pairs].repeat(outcome_counts[pairs]) * mdp.probability[outcomes]
        occupancy = np.bincount(mdp.next_state[outcomes] + 1, flows, mdp.state_count + 1)[1:]
        min_weight = 0
    continuations = totals / weights
    action_values = mdp.pair_reward + continuations
    pairs = mdp.rows.find_best_pairs(action_values)
    values = action_values[pairs]
    values[pairs == NO_PAIR] = values[pairs != NO_PAIR].min()
    return Solution(objective.gamma, pairs, values, continuations)
