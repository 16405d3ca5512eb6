"""The values of a policy, given as the process that `SparseMDP.apply_policy` returns."""

from dataclasses import replace

import numpy as np

from mcx.common.graph import find_recurrent_classes, has_cycle
from mcx.common.types import FloatArray
from mcx.common.validation import find_first
from mcx.mdp.backward_induction import run_backward_induction
from mcx.mdp.objectives import Discounted, FiniteHorizon
from mcx.mdp.sparse_mdp import SparseMDP
lazy from mcx.mdp.linear_solver import (
    Matrix,
    approximate_linear_system,
    build_diagonal,
    solve_linear_system,
)

_MAX_DENSE_STATES = 500
_MIN_DENSE_STEPS_PER_STATE = 10
_MIN_MERGED_BACKUPS = 10**7  # fewer do not repay the import of SciPy


class UnboundedReturnError(Exception):
    """Its argument is the index of a state whose return has no finite value."""


def evaluate_policy(
    process: SparseMDP, objective: Discounted | FiniteHorizon, tolerance: float | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the value of each state, and an estimate of its error, which is inf on failure.

    A `tolerance` bounds the time of a linear solve, as in `approximate_linear_system`.

    Raises
    ------
    UnboundedReturnError
        If there is no discount or time limit, and a state with a reward recurs for ever.
    """
    gamma, state_count = objective.gamma, process.state_count
    if isinstance(objective, FiniteHorizon):
        max_steps = objective.max_steps
        can_reach_limit = max_steps < state_count or has_cycle(*process.list_edges(), state_count)
        if can_reach_limit:
            is_long = max_steps > _MIN_DENSE_STEPS_PER_STATE * state_count
            if is_long and state_count <= _MAX_DENSE_STATES:
                return _evaluate_by_squaring(process, objective), np.zeros(state_count)
            return _evaluate_by_induction(process, objective), np.zeros(state_count)
    matrix, termination = _apply_discount(process, gamma)
    if gamma == 1:
        recurrent = find_recurrent_classes(*process.list_edges(), termination > 0) >= 0
        if (state := find_first(recurrent & (process.pair_reward != 0))) is not None:
            raise UnboundedReturnError(state)
        matrix, termination = build_diagonal(~recurrent) @ matrix, termination + recurrent
    if tolerance is None:
        return solve_linear_system(matrix, process.pair_reward, termination)
    return approximate_linear_system(matrix, process.pair_reward, tolerance)


def _apply_discount(process: SparseMDP, gamma: float) -> tuple[Matrix, FloatArray]:
    """Return the transition matrix and the termination probabilities, which include 1 - gamma."""
    return process.build_matrix(gamma), (1 - gamma) + gamma * process.termination


def _evaluate_by_induction(process: SparseMDP, objective: FiniteHorizon) -> FloatArray:
    if objective.max_steps * process.sweep_backup_count > _MIN_MERGED_BACKUPS:
        matrix = process.build_matrix()
        matrix.sum_duplicates()  # the actions of a stochastic policy share next states
        merged = SparseMDP.from_matrix(matrix, process.pair_reward)
        process = replace(merged, termination=process.termination)
    pairs, tolerance = process.state_offsets[:-1], float(np.finfo(float).eps)
    return run_backward_induction(process, objective, tolerance=tolerance, pairs=pairs)[0]


def _evaluate_by_squaring(process: SparseMDP, objective: FiniteHorizon) -> FloatArray:
    """Combine the blocks of 1, 2, 4, ... steps that add up to `objective.max_steps`."""
    matrix, termination = _apply_discount(process, objective.gamma)
    matrix, reward, values = matrix.toarray(), process.pair_reward, np.zeros(process.state_count)
    for bit in reversed(f"{objective.max_steps:b}"):
        if bit == "1":
            values = reward + matrix @ values
        reward, termination = reward + matrix @ reward, termination + matrix @ termination
        matrix = matrix @ matrix
        row_sums = matrix.sum(axis=1) + termination  # squaring would compound its rounding
        matrix, termination = matrix / row_sums[:, None], termination / row_sums
    return values
