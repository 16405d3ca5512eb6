"""The exact values of a `FiniteMDP`, by observation and from its start distribution."""

from typing import NoReturn

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import linalg

from mcx.common.graph import find_reachable
from mcx.common.limits import MAX_REWARD
from mcx.common.types import FloatArray, IndexArray
from mcx.common.validation import find_first
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.policy_iteration import UnboundedReturnError, solve_mdp
from mcx.mdp.sparse_mdp import SparseMDP
lazy from mcx.mdp.markov_reward_process import MarkovRewardProcess

_REGULARIZATION = 1e-12


def compute_optimal_values(model: FiniteMDP, gamma: float) -> FloatArray:
    """Return finite optimal values [observation, action], with one strict maximum in each row."""
    mdp = SparseMDP.from_model(model)
    try:
        values, actions = solve_mdp(mdp, model.legal.take(model.observation_of, axis=0), gamma)
    except UnboundedReturnError as error:
        _raise_infinite_value_error(model, error.args[0], "can collect reward for ever")
    except OverflowError:
        _raise_overflow_error(gamma)
    if (state := find_first(np.isinf(values[mdp.states, actions]) & (model.start > 0))) is not None:
        _raise_infinite_value_error(model, state, "risks an endless loop under every policy")

    if len(model.observations) < len(model.start):
        values, actions = _solve_over_observations(model, mdp, values, actions, gamma)
    else:
        order = np.argsort(model.observation_of, kind="stable")
        values, actions = values.take(order, axis=0), actions[order]
    # A Policy holds finite values, so -inf becomes a value below all others.
    if (infinite := np.isinf(values)).any():
        values[infinite] = min(-MAX_REWARD, 2 * values[~infinite].min())
    best_pairs = np.arange(len(values)), actions
    best_values = values[best_pairs]
    np.minimum(values, np.nextafter(best_values, -np.inf)[:, None], out=values)
    values[best_pairs] = best_values
    return values


def compute_expected_return(
    model: FiniteMDP, probabilities: FloatArray, gamma: float, max_steps: int | None
) -> float:
    """Return the mean return under `probabilities[observation, action]` within `max_steps`."""
    process = SparseMDP.from_model(model).build_mixed_process(probabilities[model.observation_of])
    process = process.apply_discount(gamma)
    reachable = find_reachable(*process.get_edges(), model.start > 0)
    process, start = process.select_states(reachable), model.start[reachable]
    if max_steps is not None and not (max_steps >= len(start) and process.is_acyclic()):
        return process.compute_truncated_return(start, max_steps)
    states = np.flatnonzero(reachable)
    values = _solve_process(model, process, states, "under this strategy", "max_steps or ")
    if not np.isfinite(values).all():
        _raise_overflow_error(gamma)
    return float(start @ values)


def _solve_process(
    model: FiniteMDP,
    process: MarkovRewardProcess,
    states: IndexArray,
    condition: str,
    alternative: str = "",
) -> FloatArray:
    """Return the values of a process on `states`, where a zero-reward loop has value 0."""
    recurrent = process.find_recurrent_classes() >= 0
    if (index := find_first(recurrent & (process.reward != 0))) is not None:
        reason = f"recurs for ever with a reward {condition}"
        _raise_infinite_value_error(model, states[index], reason, alternative)
    return process.stop_at(recurrent).solve_values().values


def _solve_over_observations(
    model: FiniteMDP, mdp: SparseMDP, values: FloatArray, actions: IndexArray, gamma: float
) -> tuple[FloatArray, IndexArray]:
    """Run policy iteration over observations, weighting each state by its expected visits.

    It starts from the fully observed optimum. One greedy step cannot improve the result, which
    with hidden states does not in general prove it optimal.
    """
    state_count = len(model.start)
    membership = sparse.csr_array((np.ones(state_count), (model.observation_of, mdp.states)))
    previous_policies = set()
    while True:
        # Regularisation gives unvisited states some weight, and endless loops a finite one.
        matrix = mdp.build_process(actions).matrix * min(gamma, 1 - _REGULARIZATION)
        system = (sparse.eye_array(state_count) - matrix.T).tocsc()
        visits = linalg.spsolve(system, model.start + _REGULARIZATION / state_count)
        averages = (membership @ (values * visits[:, None])) / (membership @ visits)[:, None]
        greedy = averages.argmax(axis=1)
        if greedy.tobytes() in previous_policies:
            return averages, greedy
        previous_policies.add(greedy.tobytes())

        actions = greedy[model.observation_of]
        process = mdp.build_process(actions).apply_discount(gamma)
        state_values = _solve_process(model, process, mdp.states, "once states are hidden")
        updated = mdp.reward + gamma * mdp.compute_expectations(state_values)
        values = np.where(np.isinf(values), values, updated)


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
