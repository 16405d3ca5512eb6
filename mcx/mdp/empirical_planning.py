"""Solve the empirical MDP of a table's transition counts, and store the values in the table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.planning import EmpiricalModel
from mcx._core.values import ValueTable
from mcx.common.limits import DEFAULT_MAX_STEPS
from mcx.common.types import FloatArray
from mcx.mdp.objectives import Discounted, FiniteHorizon, Objective

type Choices = NDArray[np.int32]  # the index of a pair for each state, or -1

DEFAULT_MAX_BACKUPS = 2.0**27  # pairs and outcomes read by the sweeps of one solve
VALUE_TOLERANCE = 1e-12
NEARLY_UNDISCOUNTED = 1 - 1e-7  # of equally good policies, it prefers the one that ends soonest
MIN_INDUCTION_STEPS = 64
MAX_INDUCTION_STEPS = 2048  # or twice the state count; longer horizons are extrapolated
MAX_HISTORY_VALUES = 2**24
RELEASE_STANDARD_ERRORS = 3.0
MAX_RELEASE_ROUNDS = 16


def get_horizon(model: EmpiricalModel, objective: FiniteHorizon) -> int:
    return objective.max_steps or model.horizon or DEFAULT_MAX_STEPS


class Solution(NamedTuple):
    """A policy, with its action values at the discount `gamma`."""

    gamma: float
    choices: Choices
    action_values: FloatArray
    variances: FloatArray  # of the one-step target of each pair
    has_diverged: bool = False  # whether gamma is 1 and the values did not converge


def update_values(
    table: ValueTable, objective: Objective, max_work: float = DEFAULT_MAX_BACKUPS
) -> tuple[float, float]:
    """Replace the values of the counted pairs. Return their discount, and the work that it took.

    A state whose greedy action predates the counts keeps it until another is significantly better.
    """
    model = EmpiricalModel(table)
    if not model.pair_count:
        return objective.gamma, 0.0
    is_incumbent = np.array(model.is_allowed, bool)
    np.asarray(model.is_allowed).fill(True)
    solution = solve_model(model, objective, max_work)
    if np.any(model.has_incumbent):
        for round_index in range(MAX_RELEASE_ROUNDS):
            if not _release_incumbents(model, is_incumbent, solution) and round_index:
                break
            solution = solve_model(model, objective, max_work / 4)
    model.write_values(solution.action_values, solution.choices, solution.gamma < 1)
    return solution.gamma, model.work


def solve_model(model: EmpiricalModel, objective: Objective, max_work: float) -> Solution:
    """Return the best policy found for `objective` with one action per state."""
    if isinstance(objective, Discounted):
        return solve_discounted(model, objective.gamma, max_work)
    horizon = get_horizon(model, objective)
    step_count = count_induction_steps(model, horizon, max_work / 2)
    if step_count < min(horizon, MIN_INDUCTION_STEPS):  # scoring candidates would cost too much
        return solve_discounted(model, 1 if model.has_termination else 1 - 1 / horizon, max_work)
    fits = step_count == horizon and horizon * model.state_count <= MAX_HISTORY_VALUES
    history = np.empty((horizon + 1 if fits else 0, model.state_count))
    scores = model.run_backward_induction(None, step_count, history)
    optimum, tolerance = extrapolate_score(scores, step_count, horizon), 1e-9 * np.abs(scores).max()
    work_limit, best, best_score = model.work + 2 * max_work, None, -np.inf
    for candidate in _generate_candidates(model, horizon, history[: len(scores)], max_work):
        scores = model.run_backward_induction(candidate.choices, step_count, None)
        score = extrapolate_score(scores, step_count, horizon)
        is_tie = best and score >= best_score - tolerance
        if not best or score > best_score + tolerance or (is_tie and best.has_diverged):
            best, best_score = candidate, score
        if (best_score >= optimum - tolerance and not best.has_diverged) or model.work > work_limit:
            break
    assert best is not None
    if best.gamma == 1:
        return best
    # The candidate was solved only as far as its policy needed.
    values = np.where(best.choices < 0, best.action_values.min(), best.action_values[best.choices])
    model.solve(best.gamma, values, best.choices, False, VALUE_TOLERANCE, max_work / 2)
    return Solution(best.gamma, best.choices, *model.compute_action_values(best.gamma, values))


def count_induction_steps(model: EmpiricalModel, horizon: int, max_work: float) -> int:
    """Return how many steps of backward induction to run before extrapolating to `horizon`."""
    affordable = int(max_work / (model.pair_count + model.outcome_count))
    return max(1, min(horizon, affordable, max(MAX_INDUCTION_STEPS, 2 * model.state_count)))


def extrapolate_score(scores: FloatArray, step_count: int, horizon: int) -> float:
    """Extend the result of `step_count` steps of induction at the rate of its last quarter."""
    if len(scores) <= step_count:
        return float(scores[-1])
    span = max(1, step_count // 4)
    return float(scores[-1] + (horizon - step_count) * (scores[-1] - scores[-1 - span]) / span)


def solve_discounted(model: EmpiricalModel, gamma: float, max_work: float) -> Solution:
    """Return the optimal policy for `gamma` with no time limit."""
    rewards = np.asarray(model.rewards)
    if gamma <= NEARLY_UNDISCOUNTED:
        values = np.full(model.state_count, 0 if model.has_termination else 1 / (1 - gamma))
        values = values * rewards.mean()
        choices, converged = model.solve(gamma, values, None, True, VALUE_TOLERANCE, max_work)
    else:
        # A loop with zero reward would sustain any overestimate, so start from an underestimate.
        is_mixed = rewards.min() < 0 < rewards.max() and not rewards.all()
        values = np.full(model.state_count, is_mixed * rewards.min() * model.state_count**0.5)
        sweep_work = model.pair_count + model.outcome_count
        max_work = min(max_work / 2, sweep_work * (4 * MAX_INDUCTION_STEPS + model.state_count))
        choices, converged = model.solve(NEARLY_UNDISCOUNTED, values, None, True, 1e-11, max_work)
        if model.has_unknown_state:
            values[choices < 0] = min(values[choices >= 0].min(initial=0), 0)
        for improves in (False, True) if converged else ():
            choices, converged = model.solve(
                gamma, values, choices, improves, VALUE_TOLERANCE, max_work / 2
            )
    has_diverged = gamma == 1 and not converged
    return Solution(gamma, choices, *model.compute_action_values(gamma, values), has_diverged)


def _generate_candidates(
    model: EmpiricalModel, horizon: int, history: FloatArray, max_work: float
) -> Iterator[Solution]:
    """Yield policies that may be best within `horizon` steps, the most often best first."""
    if model.has_termination:
        yield solve_discounted(model, 1.0, max_work / 2)
    for effective_horizon in 100, 1000, 20, 5, 2:
        if effective_horizon <= 10 * horizon:
            sweep_count = MIN_INDUCTION_STEPS + min(horizon, 5 * effective_horizon)
            work = min(max_work / 2, sweep_count * (model.pair_count + model.outcome_count))
            yield solve_discounted(model, 1 - 1 / effective_horizon, work)
        if effective_horizon == 100 and len(history):
            action_values = model.average_action_values(history, horizon)
            variances = model.compute_action_values(1, history[-1])[1]
            yield Solution(1.0, model.find_choices(action_values), action_values, variances)


def _release_incumbents(
    model: EmpiricalModel, is_incumbent: NDArray[np.bool_], solution: Solution
) -> bool:
    """Allow every action where one beats the incumbent. Return whether any state changed."""
    counts, values = np.asarray(model.counts), solution.action_values
    errors = np.sqrt(solution.variances / counts) + np.ptp(values) / (counts + 1)
    pair_state = np.repeat(np.arange(model.state_count), np.diff(model.get_offsets()[0]))
    incumbent_values, incumbent_errors = np.full((2, model.state_count), np.inf)
    incumbent_values[pair_state[is_incumbent]] = values[is_incumbent]
    incumbent_errors[pair_state[is_incumbent]] = errors[is_incumbent]
    margins = RELEASE_STANDARD_ERRORS * np.hypot(errors, incumbent_errors[pair_state])
    has_incumbent = np.asarray(model.has_incumbent)
    released = pair_state[values - incumbent_values[pair_state] > margins]
    has_changed = bool(has_incumbent[released].any())
    has_incumbent[released] = False
    np.asarray(model.is_allowed)[:] = is_incumbent | (has_incumbent[pair_state] == 0)
    return has_changed
