"""Exact values for an environment that has a transition table."""

from mcx.common.validation import check_count, check_gamma
from mcx.envs.adapter import EnvAdapter, EnvLike, resolve_env
from mcx.mdp.exact_values import compute_expected_return, compute_optimal_values
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.objectives import Discounted, FiniteHorizon
from mcx.policies.policy import Policy
from mcx.policies.strategies import StrategyLike, as_strategy
from mcx.policies.tabulation import tabulate_strategy


def solve(env: EnvLike, gamma: float = 1.0) -> Policy:
    """Compute the optimal action values of `env`, ignoring its time limit.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory. It must have a table.
    gamma : float, default 1.0
        Discount factor, from 0 to 1.

    Returns
    -------
    Policy
        The value of each legal action. Each state has one strictly best action. Among actions
        whose values agree to about 12 digits it is the one with the fewest expected steps to
        termination, and the others are lowered by a rounding error.

    Raises
    ------
    ValueError
        If `env` has no table, `gamma` is out of range, or no finite optimum exists.
    """
    gamma = check_gamma(gamma)
    model = _get_model(resolve_env(env))
    values = compute_optimal_values(model, Discounted(gamma))
    return Policy.from_table(model.observations, model.actions, values, model.legal)


def exact_value(
    env: EnvLike, strategy: StrategyLike, gamma: float = 1.0, *, max_steps: int | None = None
) -> float:
    """Compute the expected return of `strategy` within the time limit of `env`.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory. It must have a table. Pass
        `env.unwrapped` to remove the time limit.
    strategy : StrategyLike
        The strategy to evaluate.
    gamma : float, default 1.0
        Discount factor, from 0 to 1.
    max_steps : int, optional
        Truncation length, applied if lower than the time limit of `env`.

    Returns
    -------
    float
        The mean return from the start distribution, to which `evaluate` converges.

    Raises
    ------
    ValueError
        If `env` has no table, an argument is out of range, the strategy takes an action that a
        reachable state lacks, or the value is not finite.
    """
    gamma = check_gamma(gamma)
    adapter = resolve_env(env)
    step_limit = adapter.max_steps
    if max_steps is not None:
        max_steps = check_count("max_steps", max_steps)
        step_limit = min(max_steps, step_limit or max_steps)
    model = _get_model(adapter)
    probabilities = tabulate_strategy(as_strategy(strategy), model)
    objective = Discounted(gamma) if step_limit is None else FiniteHorizon(step_limit, gamma)
    return compute_expected_return(model, probabilities, objective)


def _get_model(adapter: EnvAdapter) -> FiniteMDP:
    if adapter.model is None:
        raise ValueError(
            f"an exact answer needs a table, and env={adapter.env} has none that is known to match "
            "step(). TabularEnv, mcx's other finite environments and Gymnasium's toy-text ones "
            "have one, unless modified or under a wrapper other than TimeLimit. mcx.evaluate needs "
            "no table"
        )
    return adapter.model
