"""Modified policy iteration with Gauss-Seidel sweeps: the solver's method for short horizons."""

import math

import numpy as np

from mcx._core.planning import PolicySweeper
from mcx.common.types import FloatArray, IndexArray
from mcx.mdp.sparse_mdp import STOP, SparseMDP

# The error is at most the residual times the horizon, so longer horizons need a linear solver.
MAX_HORIZON = 10_000
EVALUATION_SWEEPS = 8  # per improvement sweep
_FIXED_COST_OUTCOMES = 1_500_000  # the overhead of policy iteration, as a sweep size


def iterate_values(
    mdp: SparseMDP,
    sweeper: PolicySweeper,
    rewards: FloatArray,
    max_distance: float,
    actions: IndexArray,
    gamma: float,
    tolerance: float,
) -> FloatArray | None:
    """Improve `actions` in place, and return the optimal values if they are found.

    The Bellman equation must have one solution: gamma < 1, or all `rewards` are negative and
    `actions` surely terminate. The result is None if the horizon exceeds MAX_HORIZON, or if the
    relative residual is above `tolerance` after about as much work as policy iteration needs.
    """
    state_count = len(actions)
    # The cost of exact evaluation grows with the width of the graph, and is low on a chain.
    width = min(math.isqrt(state_count), int(4 * state_count / max_distance))
    round_count = width + _FIXED_COST_OUTCOMES // (len(mdp.next_state) + 10_000)
    values, margins = np.zeros(state_count), np.zeros(state_count)
    min_cost = -float(rewards.max())
    # Sweeps from a lower bound keep the policy directed at termination.
    if gamma < 1:
        values += rewards[mdp.states, actions][actions != STOP].min(initial=0) / (1 - gamma)
    else:
        sweeper.improve_policy(actions, values, np.full(state_count, np.inf), tolerance)
        for _ in range(round_count // 2):
            if _evaluate_policy(sweeper, values) < min_cost / 2:
                break

    for _ in range(round_count):
        if sweeper.improve_policy(actions, values, margins, tolerance):
            is_discounted = (1 - gamma) * MAX_HORIZON >= 1
            is_short = min_cost > 0 and -values.min() <= MAX_HORIZON * min_cost
            return values if is_discounted or is_short else None
        _evaluate_policy(sweeper, values)
    return None


def _evaluate_policy(sweeper: PolicySweeper, values: FloatArray) -> float:
    """Run evaluation sweeps on `values`, and return the largest change per sweep at their end.

    On a well-connected graph one eigenvector soon dominates the error, and successive changes
    form a geometric series. Its remainder is then added at once (Aitken extrapolation).
    """
    sweeper.evaluate_policy(values, EVALUATION_SWEEPS - 4)
    changes = []
    for _ in range(2):
        previous = values.copy()
        sweeper.evaluate_policy(values, 2)
        changes.append(np.subtract(values, previous, out=previous))
    first, second = changes
    ratio, magnitudes = second.sum() / first.sum(), np.abs(second)
    if 0 < ratio < 1 and np.abs(second - ratio * first).sum() < 2 * (1 - ratio) * magnitudes.sum():
        values += ratio / (1 - ratio) * second
        sweeper.evaluate_policy(values, 2)  # damps the other eigenvectors, which that amplified
    return float(magnitudes.max()) / 2
