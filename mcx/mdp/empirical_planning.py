"""Solve the empirical MDP of a table's transition counts, and store the values in the table."""

import numpy as np

from mcx._core.planning import write_values
from mcx._core.values import ValueTable
from mcx.common.types import BoolArray
from mcx.mdp.empirical_model import EmpiricalModel
from mcx.mdp.objectives import Objective
from mcx.mdp.solver import Solution, solve_mdp

DEFAULT_MAX_BACKUPS = 2.0**27
RELEASE_STANDARD_ERRORS = 3.0
MAX_RELEASE_ROUNDS = 16
RELEASE_BUDGET_SHARE = 0.25  # of max_backups, for each round


def update_values(table: ValueTable, objective: Objective, max_backups: float) -> float:
    """Replace the values of the counted pairs, and return their discount.

    A state whose greedy action predates the counts keeps it until another is significantly better.
    """
    model = EmpiricalModel(table)
    if not model.is_tried.any():
        return objective.gamma
    mdp, objective, is_incumbent = model.mdp, model.infer_horizon(objective), model.is_incumbent
    solution = solve_mdp(mdp, objective, max_backups)
    has_incumbent = np.zeros_like(is_incumbent)  # by pair
    for round_index in range(MAX_RELEASE_ROUNDS if is_incumbent.any() else 0):
        is_released = _find_released_pairs(model, is_incumbent, solution)
        if round_index and not is_released.any():
            break
        is_incumbent = is_incumbent & ~is_released
        has_incumbent = (mdp.count_by_state(is_incumbent) > 0)[mdp.pair_state]
        restricted = mdp.restrict_pairs(is_incumbent | ~has_incumbent)
        solution = solve_mdp(restricted, objective, RELEASE_BUDGET_SHARE * max_backups)

    # A value that would outrank the chosen pair's is lowered. Only a discount makes a tie harmless.
    values = np.where(model.is_tried, mdp.pair_reward + solution.continuations, model.table_values)
    best_values = values[solution.pairs[mdp.pair_state]]
    is_lowered = (values > best_values) | (has_incumbent | (solution.gamma == 1))
    is_lowered &= (values >= best_values) & ~mdp.mark_pairs(solution.pairs)
    values[is_lowered] = np.nextafter(best_values[is_lowered], -np.inf)
    write_values(table, model.cells, values, is_incumbent)
    return solution.gamma


def _find_released_pairs(
    model: EmpiricalModel, is_incumbent: BoolArray, solution: Solution
) -> BoolArray:
    """Return the tried incumbents that another pair of their state beats significantly."""
    mdp, counts = model.mdp, model.counts
    values = np.where(model.is_tried, mdp.pair_reward + solution.continuations, np.nan)
    variances = model.compute_variances(solution.gamma * solution.values)
    errors = np.sqrt(variances / np.maximum(counts, 1))
    errors += np.ptp(values[model.is_tried]) / (counts + 1)
    incumbents = mdp.rows.find_best_pairs(np.where(is_incumbent, 0, -np.inf))[mdp.pair_state]
    margins = RELEASE_STANDARD_ERRORS * np.hypot(errors, errors[incumbents])
    is_beaten = mdp.count_by_state(values - values[incumbents] > margins) > 0
    return is_incumbent & is_beaten[mdp.pair_state]
