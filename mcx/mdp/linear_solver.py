"""Solve values = reward + matrix @ values for a sparse matrix whose powers tend to 0.

No single exact method suits every graph. State elimination suits chains and trees, LU suits grids,
and only iteration suits well-connected graphs, whose factors would be dense.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mcx._core.planning import OutcomeTable
from mcx.common.graph import expand_offsets
from mcx.common.types import BoolArray, FloatArray

type Matrix = Any  # a scipy.sparse.csr_array

MAX_RELATIVE_ERROR = 1e-9
MAX_RELATIVE_RESIDUAL = 1e-14
_MAX_DENSE_STATES = 100
_MAX_FILL_IN_STATES = 1000  # up to this size, LU is fast whatever the graph
_GMRES_RESTART = 30
_GMRES_ENTRY_BUDGET = 3e8  # matrix entries that GMRES may read, with a minimum of three restarts
_SWEEP_OVERHEAD_ENTRIES = 50_000


class Solution(NamedTuple):
    """The values and an estimate of the absolute error of each, which is inf on failure."""

    values: FloatArray
    errors: FloatArray

    @property
    def converged(self) -> bool:
        """Whether the values are finite and have the requested accuracy."""
        return bool(np.isfinite(self.values).all() and np.isfinite(self.errors).all())


def solve_linear_system(
    matrix: Matrix,
    reward: FloatArray,
    *,
    termination: FloatArray | None = None,
    tolerance: float | None = None,
    order: NDArray[np.int64] | None = None,
) -> Solution:
    """Solve values = reward + matrix @ values, exactly or in bounded time.

    Parameters
    ----------
    matrix : scipy sparse array
        Non-negative and square, with spectral radius below 1.
    reward : ndarray
        The constant term.
    termination : ndarray, optional
        Exact mode: 1 minus each row sum, if the caller has it without cancellation.
    tolerance : float, optional
        Selects the time-bounded mode, which stops at this relative residual or after a number of
        operations that is linear in the size of `matrix`.
    order : ndarray, optional
        Time-bounded mode: the order of the Gauss-Seidel sweeps. One sweep suffices if each row
        depends only on earlier rows.

    Returns
    -------
    Solution
        It has not `converged` if the values overflow or the operation budget runs out.
    """
    matrix = matrix.tocsr()
    if tolerance is not None:
        order = np.arange(len(reward), dtype=np.int64) if order is None else order
        return _solve_by_gmres(matrix, reward, order, tolerance)
    termination = 1 - matrix.sum(axis=1) if termination is None else termination
    with np.errstate(all="ignore"):
        return _solve_by_elimination(matrix, termination, reward)


def build_diagonal(entries: NDArray[Any]) -> Matrix:
    """Return the sparse diagonal matrix of `entries`."""
    return sparse.diags_array(entries, format="csr", dtype=np.float64)


def _solve_by_elimination(matrix: Matrix, termination: FloatArray, reward: FloatArray) -> Solution:
    # Elimination never subtracts probabilities, so it stays accurate for episodes so long that
    # the other methods fail. It is then forced to continue to the last state, whatever the fill-in.
    eliminated = []
    solution, forced = None, False
    while solution is None:
        matrix = matrix - build_diagonal(matrix.diagonal())
        exit_probability = matrix.sum(axis=1) + termination
        matrix.data /= exit_probability.repeat(np.diff(matrix.indptr))
        termination, reward = termination / exit_probability, reward / exit_probability
        if not matrix.nnz:
            solution = Solution(reward, np.zeros(len(reward)))
            break
        chosen = _find_independent_states(matrix, forced)
        is_small = len(reward) <= _MAX_FILL_IN_STATES
        if not forced and (is_small or chosen.sum() < len(reward) ** 0.5 / 10):
            solution, forced = _solve_by_structure(matrix, termination, reward), True
            continue
        outgoing, kept_rows = matrix[chosen][:, ~chosen], matrix[~chosen]
        incoming = kept_rows[:, chosen]
        eliminated.append((chosen, outgoing, reward[chosen]))
        matrix = kept_rows[:, ~chosen] + incoming @ outgoing
        termination = termination[~chosen] + incoming @ termination[chosen]
        reward = reward[~chosen] + incoming @ reward[chosen]
    for chosen, outgoing, reward in reversed(eliminated):
        values, errors = np.empty((2, len(chosen)))
        values[~chosen], errors[~chosen] = solution
        values[chosen] = reward + outgoing @ solution.values
        errors[chosen] = outgoing @ solution.errors
        solution = Solution(values, errors)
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
) -> Solution | None:
    """Solve by LU or BiCGSTAB, as suits the graph. Return None if the result is inaccurate."""
    component_count, components = csgraph.connected_components(matrix, connection="strong")
    # Components are numbered in reverse topological order, so this order is block triangular.
    order = np.argsort(components, kind="stable")
    system = matrix[order][:, order], termination[order], reward[order]
    if component_count == len(reward):
        solution = _solve_by_lu(*system, "NATURAL")
    elif len(reward) <= _MAX_FILL_IN_STATES or _compute_bandwidth(matrix) <= 4 * len(reward) ** 0.5:
        solution = _solve_by_lu(*system, "MMD_AT_PLUS_A")
    else:
        # Of SuperLU's orderings, only COLAMD handles a state that all others reach.
        solution = _solve_by_bicgstab(*system) or _solve_by_lu(*system, "COLAMD")
    inverse = np.argsort(order)
    return solution and Solution(solution.values[inverse], solution.errors[inverse])


def _compute_bandwidth(matrix: Matrix) -> int:
    position = np.argsort(csgraph.reverse_cuthill_mckee(matrix))
    return int(np.abs(position[expand_offsets(matrix.indptr)] - position[matrix.indices]).max())


def _solve_by_lu(
    matrix: Matrix, termination: FloatArray, reward: FloatArray, ordering: Any
) -> Solution | None:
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
    return Solution(values, errors * np.abs(values))


def _solve_by_bicgstab(
    matrix: Matrix, termination: FloatArray, reward: FloatArray
) -> Solution | None:
    """Run BiCGSTAB with symmetric Gauss-Seidel sweeps, restarted while the residual falls."""
    states, sources = np.arange(len(reward), dtype=np.int64), expand_offsets(matrix.indptr)
    system = build_diagonal(np.ones(len(reward))) - matrix
    order, table = np.concatenate([states, states[::-1]]), _wrap_matrix(matrix)
    sweep_from_zero = partial(_sweep_from, np.zeros(len(reward)), table, order)
    sweep = linalg.LinearOperator(matrix.shape, sweep_from_zero, dtype=np.float64)
    values, last_norm, last_change = np.zeros(len(reward)), np.inf, 0.0
    while True:
        # Differences of values preserve the small terms when episodes are long.
        differences = matrix.data * (values[matrix.indices] - values[sources])
        residual = reward - termination * values + np.bincount(sources, differences, len(values))
        norm, scale = np.abs(residual).max(), np.abs(values).max()
        error = MAX_RELATIVE_RESIDUAL * scale
        # Each change is smaller than the previous one by about the same factor.
        if norm == 0 or (norm <= error and last_change <= MAX_RELATIVE_RESIDUAL**0.5 * scale):
            return Solution(values, np.full(len(values), error))
        step, _ = linalg.bicgstab(system, residual / norm, rtol=1e-8, maxiter=300, M=sweep)
        change = norm * np.abs(step).max()
        if not (norm < last_norm / 2 or change < last_change / 2):
            return None
        values, last_norm, last_change = values + norm * step, norm, change


def _solve_by_gmres(
    matrix: Matrix, reward: FloatArray, order: NDArray[np.int64], tolerance: float
) -> Solution:
    state_count, failed = len(reward), 0
    if state_count <= _MAX_DENSE_STATES:
        values = np.linalg.solve(np.eye(state_count) - matrix.toarray(), reward)
    else:
        table, zeros = _wrap_matrix(matrix), np.zeros(state_count)

        def apply_system(values: Any) -> Any:
            return values - _sweep_from(values, table, order, zeros)

        scale = float(np.abs(reward).max()) or 1.0  # GMRES squares its inputs
        first = _sweep_from(zeros, table, order, reward / scale)
        system = linalg.LinearOperator(matrix.shape, apply_system, dtype=np.float64)
        sweep_cost = matrix.nnz + _GMRES_RESTART * state_count + _SWEEP_OVERHEAD_ENTRIES
        restart_count = max(3, int(_GMRES_ENTRY_BUDGET / (_GMRES_RESTART * sweep_cost)))
        values, failed = linalg.gmres(
            system, first, first, rtol=tolerance, restart=_GMRES_RESTART, maxiter=restart_count
        )
        values *= scale
    error = np.inf if failed else tolerance * np.abs(values).max()
    return Solution(np.asarray(values, np.float64), np.full(state_count, error))


def _wrap_matrix(matrix: Matrix) -> OutcomeTable:
    columns = matrix.indices.astype(np.int32, copy=False)
    return OutcomeTable(matrix.indptr.astype(np.int64), columns, matrix.data, 1)


def _sweep_from(
    initial: Any, table: OutcomeTable, order: NDArray[np.int64], reward: Any
) -> FloatArray:
    values = np.array(initial, np.float64).ravel()
    table.sweep_states(order, reward.ravel(), values)
    return values
