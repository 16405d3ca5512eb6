"""Properties of a `FiniteMDP` that the runners check before they sample from it."""

import math
from weakref import WeakKeyDictionary

import numpy as np

from mcx.common.types import BoolArray, FloatArray
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.sparse_mdp import SparseMDP

# Limits on the exact recursion in compute_return_range. Later steps are extrapolated.
_MAX_RANGE_STEPS = 256
_MAX_RANGE_OUTCOMES = 4_000_000

# The last arguments and result of compute_return_range for each model.
_range_cache: WeakKeyDictionary[FiniteMDP, tuple[object, tuple[float, float]]] = WeakKeyDictionary()


def can_terminate(model: FiniteMDP, support: BoolArray | None = None) -> bool:
    """Return whether an episode from the start distribution can terminate.

    `support[observation, action]` restricts the actions; the default is `model.legal`.
    """
    mdp, pairs = _find_reachable_pairs(model, support)
    return bool(mdp.termination[pairs].any())


def has_zero_reward_loop(model: FiniteMDP) -> bool:
    """Return whether a policy can reach a loop that never terminates and has expected reward 0."""
    mdp, pairs = _find_reachable_pairs(model, None)
    return bool(mdp.find_closed_pairs(pairs & (mdp.reward == 0) & (mdp.termination == 0)).any())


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
        mdp, pairs = _find_reachable_pairs(model, support)
        negated_low, high = (
            _compute_max_return(mdp, rewards, pairs, model.start > 0, gamma, max_steps)
            for rewards in (-model.reward, model.reward)
        )
        _range_cache[model] = cached = key, (0.0 - negated_low, high)
    return cached[1]


def _find_reachable_pairs(
    model: FiniteMDP, support: BoolArray | None
) -> tuple[SparseMDP, BoolArray]:
    mdp = SparseMDP.from_model(model)
    allowed = (model.legal if support is None else support)[model.observation_of]
    return mdp, allowed & mdp.find_reachable_states(allowed, model.start > 0)[:, None]


def _compute_max_return(
    mdp: SparseMDP,
    rewards: FloatArray,
    pairs: BoolArray,
    starts: BoolArray,
    gamma: float,
    max_steps: int,
) -> float:
    def sum_discounts(step_count: int) -> float:
        return step_count if gamma == 1 else (1 - math.pow(gamma, step_count)) / (1 - gamma)

    step_count = min(max_steps, _MAX_RANGE_STEPS, 2 + _MAX_RANGE_OUTCOMES // len(rewards))
    previous = returns = np.zeros(len(starts))
    for _ in range(step_count):
        previous = returns
        returns = mdp.table.compute_max_returns(rewards, pairs.ravel(), previous, gamma)
        if (returns == previous).all():
            break
    # Each further step adds at most gamma times the largest increment of the step before it.
    increment = gamma * (returns - previous).max(initial=0)
    bound = returns[starts].max() + increment * sum_discounts(max_steps - step_count)

    # A second bound, which is tighter if the reward comes at the end of a long episode.
    possible, terminates = pairs.ravel().repeat(np.diff(mdp.offsets)), mdp.next_state < 0
    step_reward = rewards[possible & ~terminates].max(initial=0)
    final_reward = rewards[possible & terminates].max(initial=0)
    return float(min(bound, step_reward * sum_discounts(max_steps) + final_reward))
