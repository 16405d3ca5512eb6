"""Solve values = reward + matrix @ values for a sparse matrix whose powers tend to 0.

No single exact method suits every graph. State elimination suits chains and trees, LU suits grids,
and only iteration suits well-connected graphs, whose factors would be dense.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mcx._core.planning import PolicySweeper
from mcx.common.graph import expand_offsets
from mcx.common.types import BoolArray, FloatArray
from mcx.mdp.sparse_mdp import SparseMDP

type Matrix = Any  # a scipy.sparse.csr_array

MAX_RELATIVE_ERROR = 1e-9
MAX_RELATIVE_RESIDUAL = 1e-14
_MAX_DENSE_STATES = 100
_MIN_ELIMINATED_SHARE = 0.02  # of the states in one round, whose cost is linear in all of them
_MAX_BANDWIDTH_RATIO = 4  # of a graph whose LU factors are sparse, to sqrt(state count)
_MAX_FILL_IN_STATES = 1000  # up to this size, LU is fast whatever the graph
_SUBSPACE_SIZE = 10  # of each restart of GCROT, which also keeps as many earlier directions
_KRYLOV_ENTRY_BUDGET = 3e8  # matrix entries that GCROT may read with a tolerance
_MIN_RESTARTS = 9
_REFINEMENT_TOLERANCE = 1e-8
_REFINEMENT_ITERATIONS = 300
_SWEEP_OVERHEAD_ENTRIES = 50_000


class LinearSolution(NamedTuple):
    """The values and an estimate of the absolute error of each."""

    values: FloatArray
    errors: FloatArray


def solve_linear_system(
    matrix: Matrix, reward: FloatArray, termination: FloatArray
) -> LinearSolution:
    """Solve exactly, for `reward[state]` or for each column of `reward[state, column]`.

    `termination` is 1 minus each row sum, computed without cancellation.
    """
    with np.errstate(all="ignore"):
        solution = _solve_by_elimination(matrix.tocsr(), termination, np.c_[reward])
    return LinearSolution(*(each.reshape(reward.shape) for each in solution))


def approximate_linear_system(
    matrix: Matrix, reward: FloatArray, tolerance: float, restart_count: int | None = None
) -> LinearSolution:
    """Solve to the relative residual `tolerance`, in time linear in the size of `matrix`.

    The errors are inf if that time, or `restart_count`, does not suffice.
    """
    state_count, has_failed = len(reward), False
    if state_count <= _MAX_DENSE_STATES:
        values = np.linalg.solve(np.eye(state_count) - matrix.toarray(), reward)
    else:
        sweep_cost = matrix.nnz + 2 * _SUBSPACE_SIZE * state_count + _SWEEP_OVERHEAD_ENTRIES
        affordable_count = int(_KRYLOV_ENTRY_BUDGET / (_SUBSPACE_SIZE * sweep_cost))
        restart_count = restart_count or max(_MIN_RESTARTS, affordable_count)
        method = partial(linalg.gcrotmk, rtol=tolerance, m=_SUBSPACE_SIZE, maxiter=restart_count)
        values, has_failed = _run_krylov(matrix, reward, method)
    error = np.inf if has_failed else tolerance * np.abs(values).max()
    return LinearSolution(values, np.full(state_count, error))


def build_diagonal(entries: NDArray[Any]) -> Matrix:
    """Return the sparse diagonal matrix of `entries`."""
    return sparse.diags_array(entries, format="csr", dtype=np.float64)


def _solve_by_elimination(
    matrix: Matrix, termination: FloatArray, reward: FloatArray
) -> LinearSolution:
    # Elimination never subtracts probabilities, so it stays accurate for episodes so long that
    # the other methods fail. It is then forced to continue to the last state, whatever the fill-in.
    eliminated = []
    solution, forced = None, False
    while solution is None:
        matrix = matrix - build_diagonal(matrix.diagonal())
        exit_probability = matrix.sum(axis=1) + termination
        matrix.data /= exit_probability.repeat(np.diff(matrix.indptr))
        termination, reward = termination / exit_probability, reward / exit_probability[:, None]
        if not matrix.nnz:
            solution = LinearSolution(reward, np.zeros_like(reward))
            break
        chosen = _find_independent_states(matrix, forced)
        is_small = len(reward) <= _MAX_FILL_IN_STATES
        if not forced and (is_small or chosen.sum() < _MIN_ELIMINATED_SHARE * len(reward)):
            solution, forced = _solve_by_structure(matrix, termination, reward), True
            continue
        outgoing, kept_rows = matrix[chosen][:, ~chosen], matrix[~chosen]
        incoming = kept_rows[:, chosen]
        eliminated.append((chosen, outgoing, reward[chosen]))
        matrix = kept_rows[:, ~chosen] + incoming @ outgoing
        termination = termination[~chosen] + incoming @ termination[chosen]
        reward = reward[~chosen] + incoming @ reward[chosen]
    for chosen, outgoing, reward in reversed(eliminated):
        values, errors = np.empty((2, len(chosen), reward.shape[1]))
        values[~chosen], errors[~chosen] = solution
        values[chosen] = reward + outgoing @ solution.values
        errors[chosen] = outgoing @ solution.errors
        solution = LinearSolution(values, errors)
    return solution


def _find_independent_states(matrix: Matrix, forced: bool) -> BoolArray:
    """Return mutually non-adjacent states whose elimination, unless `forced`, adds no entries."""
    state_count = matrix.shape[0]
    out_degree = np.diff(matrix.indptr)
    in_degree = np.bincount(matrix.indices, minlength=state_count)
    fill_in = in_degree * out_degree - in_degree - out_degree
    # Ties are broken by a fixed permutation. By index, a chain would lose one state per round.
    rank = fill_in + np.random.default_rng(0).permutation(state_count) / state_count
    sources, targets = expand_offsets(matrix.indptr), matrix.indices
    chosen: BoolArray = forced | (fill_in <= 0)
    chosen[np.where(rank[sources] > rank[targets], sources, targets)] = False
    return chosen


def _solve_by_structure(
    matrix: Matrix, termination: FloatArray, reward: FloatArray
) -> LinearSolution | None:
    """Solve by LU or BiCGSTAB, as suits the graph. Return None if the result is inaccurate."""
    component_count, order = _sort_states(matrix)
    system = matrix[order][:, order], termination[order], reward[order]
    if component_count == len(reward):
        solution = _solve_by_lu(*system, "NATURAL")
    elif len(reward) <= _MAX_FILL_IN_STATES or _is_banded(matrix):
        solution = _solve_by_lu(*system, "MMD_AT_PLUS_A")
    else:
        # Of SuperLU's orderings, only COLAMD handles a state that all others reach.
        solution = _solve_by_refinement(*system) or _solve_by_lu(*system, "COLAMD")
    inverse = np.argsort(order)
    return solution and LinearSolution(solution.values[inverse], solution.errors[inverse])


def _is_banded(matrix: Matrix) -> bool:
    position = np.argsort(csgraph.reverse_cuthill_mckee(matrix))
    bandwidth = np.abs(position[expand_offsets(matrix.indptr)] - position[matrix.indices]).max()
    return bool(bandwidth <= _MAX_BANDWIDTH_RATIO * len(position) ** 0.5)


def _solve_by_lu(
    matrix: Matrix, termination: FloatArray, reward: FloatArray, ordering: Any
) -> LinearSolution | None:
    system = (build_diagonal(np.ones(len(reward))) - matrix).tocsc()
    options = {"SymmetricMode": ordering != "COLAMD"}
    try:
        # The system is diagonally dominant, so it needs no pivoting.
        factors = linalg.splu(system, ordering, 0, relax=1, panel_size=4, options=options)
    except RuntimeError:  # singular in double precision
        return None
    # Every episode terminates, so the computed probability of that measures the error.
    errors = np.abs(factors.solve(termination) - 1)
    if not errors.max() <= MAX_RELATIVE_ERROR:
        return None
    values = factors.solve(reward)
    return LinearSolution(values, errors[:, None] * np.abs(values))


def _solve_by_refinement(
    matrix: Matrix, termination: FloatArray, reward: FloatArray
) -> LinearSolution | None:
    """Correct each column's values for as long as its residual falls."""
    values, errors = np.empty((2, *reward.shape))
    for column in range(reward.shape[1]):
        if (solution := _refine_column(matrix, termination, reward[:, column])) is None:
            return None
        values[:, column], errors[:, column] = solution
    return LinearSolution(values, errors)


def _refine_column(
    matrix: Matrix, termination: FloatArray, reward: FloatArray
) -> LinearSolution | None:
    # GCROT diverges on a nearly singular system, whose recycled directions lose their accuracy.
    method = partial(linalg.bicgstab, rtol=_REFINEMENT_TOLERANCE, maxiter=_REFINEMENT_ITERATIONS)
    sources = expand_offsets(matrix.indptr)
    values, last_norm, last_change = np.zeros(len(reward)), np.inf, 0.0
    while True:
        # Differences of values preserve the small terms when episodes are long.
        differences = matrix.data * (values[matrix.indices] - values[sources])
        residual = reward - termination * values + np.bincount(sources, differences, len(values))
        norm, scale = np.abs(residual).max(), np.abs(values).max()
        error = MAX_RELATIVE_RESIDUAL * scale
        # Each change is smaller than the previous one by about the same factor.
        if norm == 0 or (norm <= error and last_change <= MAX_RELATIVE_RESIDUAL**0.5 * scale):
            return LinearSolution(values, np.full(len(values), error))
        step, _ = _run_krylov(matrix, residual, method)
        change = np.abs(step).max()
        if not (norm < last_norm / 2 or change < last_change / 2):
            return None
        values, last_norm, last_change = values + step, norm, change


def _run_krylov(
    matrix: Matrix, reward: FloatArray, method: Callable[..., tuple[Any, int]]
) -> tuple[FloatArray, bool]:
    """Return the values, and whether `method` failed. Gauss-Seidel is the preconditioner."""
    ones = np.ones(len(reward))
    process = SparseMDP.from_matrix(matrix, ones)
    _, order = _sort_states(matrix)
    sweeper = PolicySweeper(process.rows, ones, process.termination, 1, order, True)
    system = linalg.LinearOperator(
        matrix.shape, lambda x: sweeper.precondition(x - matrix @ x), dtype=np.float64
    )
    scale = float(np.abs(reward).max()) or 1.0  # the method squares its inputs
    first = sweeper.precondition(reward / scale)
    values, status = method(system, first, first)
    return np.asarray(values * scale, np.float64), status != 0


def _sort_states(matrix: Matrix) -> tuple[int, NDArray[np.int64]]:
    """Return the number of strong components, and an order that makes `matrix` block triangular."""
    component_count, components = csgraph.connected_components(matrix, connection="strong")
    return component_count, np.argsort(components, kind="stable")  # they are in topological order
