"""The exact values of a `FiniteMDP`, by observation and from its start distribution."""

from typing import NoReturn

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import linalg

from mcx.common.limits import MAX_REWARD
from mcx.common.types import FloatArray, IndexArray
from mcx.common.validation import find_first
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.objectives import Discounted, Objective
from mcx.mdp.policy_evaluation import UnboundedReturnError, evaluate_policy
from mcx.mdp.reachability import build_reachable_process
from mcx.mdp.solver import solve_mdp
from mcx.mdp.sparse_mdp import Pairs

_REGULARIZATION = 1e-12


def compute_optimal_values(model: FiniteMDP, objective: Discounted) -> FloatArray:
    """Return finite optimal values [observation, action], with one strict maximum in each row."""
    model = model.restrict_pairs(model.legal[model.observation_of].ravel())
    try:
        solution = solve_mdp(model, objective)
    except UnboundedReturnError as error:
        _raise_infinite_value_error(model, error.args[0], "can collect reward for ever")
    except OverflowError:
        _raise_overflow_error(objective.gamma)
    if (state := find_first(np.isinf(solution.values) & (model.start > 0))) is not None:
        _raise_infinite_value_error(model, state, "risks an endless loop under every policy")

    values = (model.pair_reward + solution.continuations).reshape(model.state_count, -1)
    if len(model.observations) < model.state_count:
        values, actions = _solve_over_observations(model, values, solution.pairs, objective)
    else:
        order = np.argsort(model.observation_of, kind="stable")
        values, actions = values.take(order, axis=0), solution.pairs[order] % len(model.actions)
    # A Policy holds finite values, so -inf becomes a value below all others.
    if (infinite := np.isinf(values)).any():
        values[infinite] = min(-MAX_REWARD, 2 * values[~infinite].min())
    best_pairs = np.arange(len(values)), actions
    best_values = values[best_pairs]
    np.minimum(values, np.nextafter(best_values, -np.inf)[:, None], out=values)
    values[best_pairs] = best_values
    return values


def compute_expected_return(
    model: FiniteMDP, probabilities: FloatArray, objective: Objective
) -> float:
    """Return the mean return under `probabilities[observation, action]`."""
    process, pairs = build_reachable_process(model, probabilities[model.observation_of].ravel())
    try:
        values, _ = evaluate_policy(process, objective)
    except UnboundedReturnError as error:
        state = np.unique(model.pair_state[pairs])[error.args[0]]
        reason = "recurs for ever with a reward under this strategy"
        _raise_infinite_value_error(model, state, reason, "max_steps or ")
    if not np.isfinite(values).all():
        _raise_overflow_error(objective.gamma)
    return float(process.start @ values)


def _solve_over_observations(
    model: FiniteMDP, values: FloatArray, pairs: Pairs, objective: Discounted
) -> tuple[FloatArray, IndexArray]:
    """Run policy iteration over observations, weighting each state by its expected visits.

    It starts from the fully observed optimum. One greedy step cannot improve the result, which
    with hidden states does not in general prove it optimal.
    """
    state_count, gamma = model.state_count, objective.gamma
    indices = model.observation_of, np.arange(state_count)
    membership = sparse.csr_array((np.ones(state_count), indices))
    process = model.apply_policy(model.mark_pairs(pairs))
    previous_policies = set()
    while True:
        # Regularisation gives unvisited states some weight, and endless loops a finite one.
        matrix = process.build_matrix(min(gamma, 1 - _REGULARIZATION))
        system = (sparse.eye_array(state_count) - matrix.T).tocsc()
        visits = linalg.spsolve(system, model.start + _REGULARIZATION / state_count)
        averages = (membership @ (values * visits[:, None])) / (membership @ visits)[:, None]
        greedy = averages.argmax(axis=1)
        if greedy.tobytes() in previous_policies:
            return averages, greedy
        previous_policies.add(greedy.tobytes())

        pairs = model.state_offsets[:-1] + greedy[model.observation_of]
        process = model.apply_policy(model.mark_pairs(pairs))
        try:
            state_values, _ = evaluate_policy(process, objective)
        except UnboundedReturnError as error:
            reason = "recurs for ever with a reward once states are hidden"
            _raise_infinite_value_error(model, error.args[0], reason)
        updated = model.pair_reward + model.compute_continuations(state_values, gamma)
        values = np.where(np.isinf(values), values, updated.reshape(values.shape))


def _raise_infinite_value_error(
    model: FiniteMDP, state: int, reason: str, alternative: str = ""
) -> NoReturn:
    label = model.observations[model.observation_of[state]]
    raise ValueError(
        f"no finite value exists at gamma=1, because state {label!r} {reason}: "
        f"pass {alternative}a gamma below 1"
    ) from None


def _raise_overflow_error(gamma: float) -> NoReturn:
    raise ValueError(
        f"at gamma={gamma}, episodes last so long that their values overflow: pass a smaller gamma"
    ) from None
