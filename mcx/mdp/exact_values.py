"""The exact values of a `FiniteMDP`, by observation and from its start distribution."""

from dataclasses import replace
from math import inf
from typing import NoReturn

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import linalg

from mcx.common.limits import MAX_REWARD
from mcx.common.types import FloatArray, IndexArray
from mcx.common.validation import find_first
from mcx.mdp.action_schedule import NO_ACTION, ActionSchedule
from mcx.mdp.average_reward import evaluate_gains
from mcx.mdp.backward_induction import compute_survival
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, Objective
from mcx.mdp.policy_evaluation import UnboundedReturnError, evaluate_policy
from mcx.mdp.reachability import build_reachable_process
from mcx.mdp.solver import solve_mdp
from mcx.mdp.sparse_mdp import Pairs

_REGULARIZATION = 1e-12


def compute_optimal_policy(
    model: FiniteMDP, objective: Objective
) -> tuple[FloatArray, ActionSchedule | None]:
    """Return the values [observation, action], and the schedule of a time-dependent policy.

    The values are finite, with one strict maximum in each row. Under a time limit, they are those
    of step 0.
    """
    model = model.restrict_pairs(model.legal.take(model.observation_of, axis=0).ravel())
    has_hidden_states = len(model.observations) < model.state_count
    if has_hidden_states:
        objective = _remove_time_limit(model, objective)
    try:
        solution = solve_mdp(model, objective)
    except UnboundedReturnError as error:
        _raise_infinite_value_error(model, error.args[0], "can collect reward for ever")
    except OverflowError:
        _raise_overflow_error(objective)
    pairs, schedule = solution.pairs, None
    if pairs.ndim == 2:
        pair_action = np.tile(np.arange(len(model.actions)), model.state_count)
        labels = model.observations, model.actions
        schedule = ActionSchedule.from_pairs(*labels, pair_action, pairs, solution.values)
        pairs = pairs[0]
    elif (state := find_first(np.isinf(solution.values) & (model.start > 0))) is not None:
        _raise_infinite_value_error(model, state, "risks an endless loop under every policy")

    values = (model.pair_reward + solution.continuations).reshape(model.state_count, -1)
    if has_hidden_states:
        values, actions = _solve_over_observations(model, values, pairs, objective.gamma)
        pairs = np.arange(0, values.size, len(model.actions)) + actions
    # A Policy holds finite values, so -inf becomes a value below all others.
    if (infinite := np.isinf(values)).any():
        values[infinite] = min(-MAX_REWARD, 2 * values[~infinite].min())
    best_values = values.take(pairs)
    np.minimum(values, np.nextafter(best_values, -np.inf)[:, None], out=values)
    values.put(pairs, best_values)
    return values, schedule


def compute_expected_return(
    model: FiniteMDP, probabilities: FloatArray, objective: Objective
) -> float:
    """Return the value of `probabilities[observation, action]` from the start distribution."""
    process, pairs = build_reachable_process(model, probabilities[model.observation_of].ravel())
    try:
        match objective:
            case AverageReward(None):
                values, _, _ = evaluate_gains(process)
            case AverageReward(int(max_steps)):
                timer = replace(process, pair_reward=process.get_durations())
                values, _ = evaluate_policy(process, FiniteHorizon(max_steps))
                values /= process.start @ evaluate_policy(timer, FiniteHorizon(max_steps))[0]
            case Discounted() | FiniteHorizon():
                values, _ = evaluate_policy(process, objective)
    except UnboundedReturnError as error:
        state = np.unique(model.pair_state[pairs])[error.args[0]]
        _raise_infinite_value_error(
            model, state, "recurs for ever with a reward under this strategy"
        )
    except OverflowError:
        _raise_overflow_error(objective)
    if not np.isfinite(values).all():
        _raise_overflow_error(objective)
    return float(process.start @ values)


def compute_scheduled_return(
    model: FiniteMDP, schedule: ActionSchedule, probabilities: FloatArray, objective: Objective
) -> float:
    """Return the value of `schedule`. Where it has no legal action, `probabilities` apply."""
    max_steps = inf if isinstance(objective, Discounted) else objective.max_steps or inf
    index_of = {action: index for index, action in enumerate(model.actions)}
    action_map = np.array(
        [*(index_of.get(each, NO_ACTION) for each in schedule.actions), NO_ACTION]
    )
    found = [schedule.find_state(observation) for observation in model.observations]
    columns = np.array([-1 if index is None else index for index in found])[model.observation_of]
    legal, fallback = model.legal[model.observation_of], probabilities[model.observation_of]
    rewards = np.where(legal.ravel(), model.pair_reward, 0)
    predecessors, states = model.build_matrix().T, np.arange(model.state_count)
    occupancy, total, mean_length = model.start, 0.0, 0.0
    for t in range(int(min(max_steps, schedule.horizon))):
        actions = action_map[schedule.action_indices[t, columns]]
        is_scheduled = (columns >= 0) & (actions != NO_ACTION) & legal[states, actions]
        flows = fallback * (occupancy * ~is_scheduled)[:, None]
        flows[states, actions] += occupancy * is_scheduled
        total += objective.gamma**t * float(flows.ravel() @ rewards)
        mean_length += float(occupancy.sum())
        occupancy = predecessors @ flows.ravel()
    if max_steps > schedule.horizon and occupancy.any():
        raise ValueError(
            f"an episode can outlast the time-dependent policy, which has "
            f"horizon={schedule.horizon:,}: pass max_steps={schedule.horizon}"
        )
    return total / mean_length if isinstance(objective, AverageReward) else total


def _remove_time_limit(model: FiniteMDP, objective: Objective) -> Discounted:
    """Return the equivalent of `objective` that can be solved over observations, or raise."""
    match objective:
        case Discounted():
            return objective
        case FiniteHorizon(max_steps, gamma, is_time_dependent=False):
            survival = compute_survival(model, FiniteHorizon(min(max_steps, model.state_count)))
            if not model.start @ survival:
                return Discounted(gamma)
    raise ValueError(
        f"the table of env hides {model.state_count:,} states behind {len(model.observations):,} "
        "observations, so solve cannot use objective='average', time_dependent=True, or a time "
        "limit that an episode can reach: pass gamma alone, or use train"
    )


def _solve_over_observations(
    model: FiniteMDP, values: FloatArray, pairs: Pairs, gamma: float
) -> tuple[FloatArray, IndexArray]:
    """Run policy iteration over observations, weighting each state by its expected visits.

    It starts from the fully observed optimum. One greedy step cannot improve the result, which
    with hidden states does not in general prove it optimal.
    """
    state_count = model.state_count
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
            state_values, _ = evaluate_policy(process, Discounted(gamma))
        except UnboundedReturnError as error:
            reason = "recurs for ever with a reward once states are hidden"
            _raise_infinite_value_error(model, error.args[0], reason)
        updated = model.pair_reward + model.compute_continuations(state_values, gamma)
        values = np.where(np.isinf(values), values, updated.reshape(values.shape))


def _raise_infinite_value_error(model: FiniteMDP, state: int, reason: str) -> NoReturn:
    label = model.observations[model.observation_of[state]]
    raise ValueError(
        f"no finite value exists at gamma=1, because state {label!r} {reason}: "
        'pass objective="average", a gamma below 1, or max_steps'
    ) from None


def _raise_overflow_error(objective: Objective) -> NoReturn:
    raise ValueError(
        f"at gamma={objective.gamma}, episodes last so long that their values overflow: pass a "
        "smaller gamma, or max_steps"
    ) from None
