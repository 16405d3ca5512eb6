"""Both modes of the linear solver, against a dense solve."""

import numpy as np
import pytest
from scipy import sparse

from mcx.mdp.linear_solver import approximate_linear_system, solve_linear_system


@pytest.mark.parametrize("tolerance", [None, 1e-12])
@pytest.mark.parametrize("state_count", [1, 50, 1200])
def test_solution_matches_dense_solve(state_count, tolerance):
    rng = np.random.default_rng(0)
    matrix = (rng.random((state_count, state_count)) < 8 / state_count) + np.eye(state_count)
    matrix *= 0.999 / matrix.sum(axis=1, keepdims=True)
    reward = rng.normal(size=state_count)
    if tolerance is None:
        solution = solve_linear_system(
            sparse.csr_array(matrix), reward, np.full(state_count, 0.001)
        )
    else:
        solution = approximate_linear_system(sparse.csr_array(matrix), reward, tolerance)
    values, errors = solution
    assert errors.max() < 1e-6
    assert values == pytest.approx(np.linalg.solve(np.eye(state_count) - matrix, reward))


@pytest.mark.parametrize("state_count", [1, 50, 2000])
def test_columns_match_dense_solve(state_count):
    rng = np.random.default_rng(0)
    matrix = (rng.random((state_count, state_count)) < 8 / state_count) + np.eye(state_count)
    matrix *= 0.9 / matrix.sum(axis=1, keepdims=True)
    rewards = rng.normal(size=(state_count, 2)) * [1, 1e-9]
    values, _ = solve_linear_system(sparse.csr_array(matrix), rewards, np.full(state_count, 0.1))
    expected = np.linalg.solve(np.eye(state_count) - matrix, rewards)
    np.testing.assert_allclose(values, expected, rtol=1e-6)


def test_overflow_gives_infinite_values():
    matrix, termination = sparse.eye_array(1), np.array([1e-300])
    assert solve_linear_system(matrix, np.array([1e100]), termination).values == [np.inf]
