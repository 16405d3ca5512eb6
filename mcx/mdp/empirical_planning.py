"""Solve the empirical MDP of a table's transition counts, and store the values in the table."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcx._core.planning import write_values
from mcx._core.values import ValueTable
from mcx.common.types import FloatArray
from mcx.mdp.action_schedule import ActionSchedule
from mcx.mdp.empirical_model import EmpiricalModel
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, Objective
from mcx.mdp.policy_iteration import has_positive_loop
from mcx.mdp.solver import NEARLY_UNDISCOUNTED, Solution, solve_mdp
from mcx.mdp.sparse_mdp import NO_PAIR, SparseMDP

type MaskCounts = Mapping[tuple[Hashable, tuple[Hashable, ...]], int]  # by state and legal actions

DEFAULT_MAX_BACKUPS = 2.0**27
CAUTIOUS_STANDARD_ERRORS = 2.0
MIN_LOOP_COUNT = 100  # of each pair of a loop whose positive reward counts as established
MAX_RANKING_ROUNDS = 16


class Plan(NamedTuple):
    gamma: float  # of the values
    gain: float  # of an AverageReward
    schedule: ActionSchedule | None
    has_unbounded_values: bool  # so the values are those of a finite horizon


def update_values(
    table: ValueTable,
    objective: Objective,
    max_backups: float,
    mask_counts: MaskCounts,
    state_values: FloatArray | None = None,
) -> Plan:
    """Replace the values of the counted pairs.

    Given rough `state_values`, the plan is cautious: each reward is lowered by a multiple of the
    pair's standard error, so that no pair is favoured for its sampling noise.
    """
    model = EmpiricalModel(table)
    if not model.is_tried.any():
        return Plan(objective.gamma, 0.0, None, False)
    mdp, inferred = model.mdp, model.infer_horizon(objective)
    if state_values is not None:
        mdp = _subtract_errors(model, state_values)
    solution = solve_mdp(mdp, inferred, max_backups)
    has_unbounded_values = False
    if solution.has_diverged:
        has_unbounded_values = has_positive_loop(mdp.restrict_pairs(model.counts >= MIN_LOOP_COUNT))
        solution = solve_mdp(mdp, model.infer_horizon(FiniteHorizon(0)), max_backups)
    schedule = None
    if solution.pairs.ndim == 2:
        assert isinstance(objective, FiniteHorizon)
        schedule = _build_schedule(model, solution, objective.max_steps)
        solution = solution._replace(pairs=solution.pairs[0])
    elif mask_counts and not isinstance(objective, AverageReward):
        solution = _average_over_masks(model, mask_counts, solution, max_backups)

    # A value that would outrank the chosen pair's is lowered. Only a discount makes a tie harmless.
    values = np.where(model.is_tried, mdp.pair_reward + solution.continuations, model.table_values)
    best_values = values[solution.pairs[mdp.pair_state]]
    is_lowered = (values > best_values) | ((values == best_values) & (solution.gamma == 1))
    is_lowered &= ~mdp.mark_pairs(solution.pairs) & (solution.pairs != NO_PAIR)[mdp.pair_state]
    values[is_lowered] = np.nextafter(best_values[is_lowered], -np.inf)
    write_values(table, model.cells, values)
    return Plan(solution.gamma, solution.gain, schedule, has_unbounded_values)


def _subtract_errors(model: EmpiricalModel, values: FloatArray) -> SparseMDP:
    """One step of the mean variance is added to each sample, which may have a single outcome."""
    squares = model.compute_variances(values) * model.counts
    errors = np.sqrt(squares + squares.sum() / model.counts.sum()) / np.maximum(model.counts, 1)
    return replace(model.mdp, pair_reward=model.mdp.pair_reward - CAUTIOUS_STANDARD_ERRORS * errors)


def _build_schedule(model: EmpiricalModel, solution: Solution, horizon: int) -> ActionSchedule:
    """The last step is repeated up to `horizon`, if the episodes have ended sooner."""
    vocabulary = model.vocabulary
    times = np.minimum(np.arange(horizon or len(solution.pairs)), len(solution.pairs) - 1)
    return ActionSchedule.from_pairs(
        vocabulary.states,
        vocabulary.actions,
        vocabulary.pair_action[model.cells],
        solution.pairs[times],
        solution.values[times],
    )


def _average_over_masks(
    model: EmpiricalModel, mask_counts: MaskCounts, solution: Solution, max_backups: float
) -> Solution:
    """Run policy iteration on rankings of the actions. A visit takes the best legal one."""
    mdp = model.mdp
    states = model.find_states(state for state, _ in mask_counts)
    masks = np.arange(len(states)).repeat([len(actions) for _, actions in mask_counts])
    actions = model.find_actions(action for _, actions in mask_counts for action in actions)
    pairs = model.find_pairs(states[masks], actions)
    is_tried = np.append(model.is_tried, False)[pairs]
    masks, pairs = masks[is_tried], pairs[is_tried]
    tried_counts = mdp.count_by_state(model.is_tried)
    if (np.bincount(masks, minlength=len(states)) == tried_counts[states]).all():
        return solution
    visits = np.array(list(mask_counts.values()), np.float64)
    state_visits = np.bincount(mdp.pair_state, model.counts, mdp.state_count)
    unmasked_visits = (state_visits - np.bincount(states, visits, mdp.state_count)).clip(0)

    def evaluate_ranking(action_values: FloatArray, gamma: float) -> Solution:
        best_pairs = mdp.rows.find_best_pairs(action_values)
        order = np.lexsort([-action_values[pairs], masks])
        firsts = order[np.unique(masks[order], return_index=True)[1]]
        shares = np.bincount(pairs[firsts], visits[masks[firsts]], len(action_values))
        shares += (
            mdp.mark_pairs(best_pairs) * (unmasked_visits + (state_visits == 0))[mdp.pair_state]
        )
        shares /= np.maximum(state_visits, 1)[mdp.pair_state]
        process = mdp.apply_policy(shares).restrict_pairs(best_pairs != NO_PAIR)
        values = solve_mdp(process, Discounted(gamma), max_backups / MAX_RANKING_ROUNDS).values
        continuations = mdp.compute_continuations(values, gamma)
        best_pairs = mdp.rows.find_best_pairs(mdp.pair_reward + continuations)
        return Solution(gamma, best_pairs, values, continuations)

    # Without a discount, a loop with no reward would tie with the best action.
    gamma = min(solution.gamma, NEARLY_UNDISCOUNTED)
    ranking = mdp.pair_reward + solution.continuations
    for _ in range(MAX_RANKING_ROUNDS):
        previous, ranking = (
            ranking,
            mdp.pair_reward + evaluate_ranking(ranking, gamma).continuations,
        )
        if np.array_equal(previous, ranking):
            break
    return evaluate_ranking(ranking, solution.gamma)._replace(
        pairs=mdp.rows.find_best_pairs(ranking)
    )
