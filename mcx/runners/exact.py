"""Exact values for an environment that has a transition table."""

from typing import Literal

from mcx.envs.adapter import EnvAdapter, EnvLike, resolve_env
from mcx.mdp.exact_values import (
    compute_expected_return,
    compute_optimal_policy,
    compute_scheduled_return,
)
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.objectives import Discounted, FiniteHorizon, make_objective
from mcx.policies.policy import Policy
from mcx.policies.strategies import StrategyLike, as_strategy, split_schedule
from mcx.policies.tabulation import tabulate_strategy


def solve(
    env: EnvLike,
    gamma: float | None = None,
    *,
    max_steps: int | None = None,
    time_dependent: bool = False,
    objective: Literal["total", "average"] = "total",
) -> Policy:
    """Compute the best policy of `env` from its table.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory. It must have a table.
    gamma : float, optional
        Discount factor, from 0 to 1. By default the policy maximises the undiscounted return
        within the time limit, which `evaluate` reports. With `gamma`, the time limit of `env` is
        ignored, unless `max_steps` or `time_dependent` is given.
    max_steps : int, optional
        Truncation length, applied if lower than the time limit of `env`.
    time_dependent : bool, default False
        Whether the action may depend on the step, which makes the policy optimal under the time
        limit. Where that limit matters, a stationary policy is the best that a search finds.
    objective : {"total", "average"}, default "total"
        With "average", the policy maximises the long-run reward per step, and its values are
        differential. Termination and truncation restart the chain.

    Returns
    -------
    Policy
        The value of each legal action; under a time limit, at step 0. Each state has one strictly
        best action, and the values of the others are lowered to a rounding error below it.

    Raises
    ------
    ValueError
        If `env` has no table, an argument is out of range or contradicts another, `time_dependent`
        has no horizon, or no finite optimum exists.
    """
    adapter = resolve_env(env)
    time_limit = adapter.resolve_time_limit(max_steps)
    goal = make_objective(gamma, time_limit, objective=objective, time_dependent=time_dependent)
    if isinstance(goal, Discounted) and time_limit and max_steps is not None:
        goal = FiniteHorizon(time_limit, goal.gamma)
    model = _get_model(adapter)
    values, schedule = compute_optimal_policy(model, goal)
    policy = Policy.from_table(model.observations, model.actions, values, model.legal)
    policy._schedule = schedule
    return policy


def exact_value(
    env: EnvLike,
    strategy: StrategyLike,
    gamma: float | None = None,
    *,
    max_steps: int | None = None,
    objective: Literal["total", "average"] = "total",
) -> float:
    """Compute the expected return of `strategy` within the time limit of `env`.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory. It must have a table. Pass
        `env.unwrapped` to remove the time limit.
    strategy : StrategyLike
        The strategy to evaluate, which may be a time-dependent policy.
    gamma : float, optional
        Discount factor, from 0 to 1. By default there is no discount.
    max_steps : int, optional
        Truncation length, applied if lower than the time limit of `env`.
    objective : {"total", "average"}, default "total"
        With "average", the result is the long-run reward per step. Termination and truncation
        restart the chain.

    Returns
    -------
    float
        The value from the start distribution, to which `evaluate` converges.

    Raises
    ------
    ValueError
        If `env` has no table, an argument is out of range or contradicts another, the strategy
        takes an action that a reachable state lacks, an episode can outlast its horizon, or
        the value is not finite.
    """
    adapter = resolve_env(env)
    time_limit = adapter.resolve_time_limit(max_steps)
    goal = make_objective(gamma, time_limit, objective=objective)
    if isinstance(goal, Discounted) and time_limit:
        goal = FiniteHorizon(time_limit, goal.gamma)
    model = _get_model(adapter)
    stationary_strategy, schedule = split_schedule(as_strategy(strategy))
    probabilities = tabulate_strategy(stationary_strategy, model)
    if schedule is not None:
        return compute_scheduled_return(model, schedule, probabilities, goal)
    return compute_expected_return(model, probabilities, goal)


def _get_model(adapter: EnvAdapter) -> FiniteMDP:
    if adapter.model is None:
        raise ValueError(
            f"an exact answer needs a table, and env={adapter.env} has none that is known to match "
            "step(). TabularEnv, mcx's other finite environments and Gymnasium's toy-text ones "
            "have one, unless modified or under a wrapper other than TimeLimit. mcx.evaluate needs "
            "no table"
        )
    return adapter.model
