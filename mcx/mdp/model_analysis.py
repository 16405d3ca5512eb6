"""Properties of a `FiniteMDP` that the runners check before they sample from it."""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from mcx.common.graph import expand_offsets
from mcx.common.types import BoolArray, FloatArray
from mcx.mdp.backward_induction import run_backward_induction
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.objectives import FiniteHorizon
from mcx.mdp.reachability import build_reachable_process, find_closed_pairs, find_reachable_states
from mcx.mdp.sparse_mdp import TERMINATED, SparseMDP

# Limits on the exact recursion in compute_return_range. Later steps are extrapolated.
_MAX_RANGE_STEPS = 256
_MAX_RANGE_OUTCOMES = 4_000_000
_MAX_SQUARABLE_RETURN = 1e150
_MOMENT_TOLERANCE = 1e-13

# The last arguments and result of compute_return_range for each model.
_range_cache: WeakKeyDictionary[FiniteMDP, tuple[object, tuple[float, float]]] = WeakKeyDictionary()


def can_terminate(model: FiniteMDP, support: BoolArray | None = None) -> bool:
    """Return whether an episode from the start distribution can terminate.

    `support[observation, action]` restricts the actions; the default is `model.legal`.
    """
    return bool(model.termination[_find_supported_pairs(model, support)].any())


def has_zero_reward_loop(model: FiniteMDP) -> bool:
    """Return whether a policy can reach a loop that never terminates and has expected reward 0."""
    pairs = _find_supported_pairs(model, None) & (model.pair_reward == 0) & (model.termination == 0)
    return bool(find_closed_pairs(model, pairs).any())


def compute_return_range(
    model: FiniteMDP, gamma: float, max_steps: int, support: BoolArray | None = None
) -> tuple[float, float]:
    """Return bounds on the discounted return of any episode of at most `max_steps` steps.

    `support[observation, action]` restricts the actions; the default is `model.legal`. The bounds
    always hold, up to rounding. They are attained unless both the table and its episodes are long.
    """
    key = gamma, max_steps, None if support is None else np.packbits(support).tobytes()
    cached = _range_cache.get(model)
    if cached is None or cached[0] != key:
        pairs = _find_supported_pairs(model, support)
        negated_low, high = (
            _compute_max_return(model, rewards, pairs, gamma, max_steps)
            for rewards in (-model.reward, model.reward)
        )
        _range_cache[model] = cached = key, (0.0 - negated_low, high)
    return cached[1]


def compute_mean_square(
    model: FiniteMDP,
    probabilities: FloatArray,
    objective: FiniteHorizon,
    centre: float,
    max_backups: float,
) -> float:
    """Return E[(G - centre)^2] for the return G under `probabilities[observation, action]`.

    It is infinite if it takes more than `max_backups`, or if the squares could overflow.
    """
    process, pairs = build_reachable_process(model, probabilities[model.observation_of].ravel())
    rewards = model.reward[model.list_outcomes(pairs)]
    if np.abs(rewards).max() * objective.max_steps > _MAX_SQUARABLE_RETURN:
        return math.inf
    step_count = int(min(objective.max_steps, max_backups / len(rewards)))
    moments = _build_moment_process(process, rewards, objective.gamma)
    values, has_converged = run_backward_induction(
        moments, FiniteHorizon(step_count), tolerance=_MOMENT_TOLERANCE
    )
    if step_count < objective.max_steps and not has_converged:
        return math.inf
    first, second = values.reshape(2, -1) @ process.start
    return float(second - 2 * centre * first + centre**2)


def _build_moment_process(process: SparseMDP, rewards: FloatArray, gamma: float) -> SparseMDP:
    """Return a process whose values are V = E[G] for each state, then M = E[G^2] for each state.

    Its weights are the terms of V = E[r + gamma V'] and M = E[r^2 + 2 gamma r V' + gamma^2 M'].
    """
    count, targets, probability = process.state_count, process.next_state, process.probability
    second_targets = np.where(targets == TERMINATED, targets, targets + count)
    second_weights = np.c_[2 * gamma * rewards * probability, gamma**2 * probability]
    squares = np.bincount(expand_offsets(process.offsets), probability * rewards**2, count)
    return SparseMDP(
        np.arange(2 * count + 1, dtype=np.int64),
        np.append(process.offsets[:-1], len(targets) + 2 * process.offsets),
        np.append(targets, np.c_[targets, second_targets]),
        np.append(gamma * probability, second_weights),
        np.append(process.pair_reward, squares),
        np.ones(2 * count),  # the weights need not sum to 1, as if each row could terminate
        np.tile(process.start, 2),
    )


def _find_supported_pairs(model: FiniteMDP, support: BoolArray | None) -> BoolArray:
    allowed = (model.legal if support is None else support)[model.observation_of].ravel()
    return allowed & find_reachable_states(model, allowed)[model.pair_state]


def _compute_max_return(
    mdp: SparseMDP, rewards: FloatArray, pairs: BoolArray, gamma: float, max_steps: int
) -> float:
    def sum_discounts(step_count: int) -> float:
        return step_count if gamma == 1 else (1 - math.pow(gamma, step_count)) / (1 - gamma)

    step_count = min(max_steps, _MAX_RANGE_STEPS, 2 + _MAX_RANGE_OUTCOMES // len(rewards))
    mdp = replace(mdp, pair_reward=np.where(pairs, 0, -np.inf))
    earlier_steps, last_step = FiniteHorizon(step_count - 1, gamma), FiniteHorizon(1, gamma)
    previous, _ = run_backward_induction(mdp, earlier_steps, outcome_rewards=rewards)
    returns, _ = run_backward_induction(mdp, last_step, previous, outcome_rewards=rewards)
    # Each further step adds at most gamma times the largest increment of the step before it.
    increment = gamma * (returns - previous).max(initial=0)
    bound = returns[mdp.start > 0].max() + increment * sum_discounts(max_steps - step_count)

    # A second bound, which is tighter if the reward comes at the end of a long episode.
    possible, terminates = mdp.expand_to_outcomes(pairs), mdp.next_state == TERMINATED
    step_reward = rewards[possible & ~terminates].max(initial=0)
    final_reward = rewards[possible & terminates].max(initial=0)
    return float(min(bound, step_reward * sum_discounts(max_steps) + final_reward))
