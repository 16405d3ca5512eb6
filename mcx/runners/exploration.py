"""The choice of what selects the actions of a training run."""

from dataclasses import replace

from mcx._core.planning import Agent, Explorer
from mcx.common.limits import DEFAULT_MAX_STEPS
from mcx.learners.base import Learner
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, Objective
from mcx.policies.policy import Policy
from mcx.policies.strategies import (
    EpsilonGreedy,
    Greedy,
    Strategy,
    StrategyLike,
    as_strategy,
    check_stationary,
)
from mcx.runners.budget import Budget
from mcx.runners.training_config import Epsilon, TrainingConfig, sample_schedule

# The explorer's planning that each step pays for.
NATIVE_BACKUPS_PER_STEP = 3
STEPPED_BACKUPS_PER_STEP = 64

AVERAGE_REWARD_GAMMA = 0.99  # of exploration alone; the plan has no discount


def configure_exploration(
    config: TrainingConfig,
    behaviour: StrategyLike | None,
    epsilon: Epsilon | None,
    budget: Budget,
    objective: Objective,
) -> TrainingConfig:
    """Return `config` with the behaviour, epsilons, agent and explorer for these arguments."""
    learner, policy = config.learner, config.policy
    strategy, epsilon = _resolve_behaviour(learner, policy, behaviour, epsilon)
    uses_workers = config.source is None and config.n_jobs is not None
    is_directed = learner.uses_directed_exploration and strategy is None and epsilon is None
    is_directed &= learner.counts_transitions or not (config.exploring_starts or uses_workers)
    if epsilon is None:
        # A fixed target must be covered at every step, not only the first.
        starts_suffice = config.exploring_starts and learner.target_strategy is None
        is_greedy = strategy or starts_suffice or (is_directed and learner.counts_transitions)
        epsilon = 0.0 if is_greedy else type(learner).default_exploration
    epsilons = sample_schedule(epsilon, budget)
    if learner.target_strategy is not None and strategy is None and 0 in epsilons:
        raise ValueError(f"epsilon must stay above 0 to cover the target, got {epsilon!r}")

    agent: Agent | None = None
    explorer = None
    is_planned = learner.counts_transitions or is_directed
    if is_planned or config.validates_counts:
        # Coverage with a frozen policy needs a time limit to end.
        uses_coverage = is_directed and not (uses_workers and config.max_steps >= DEFAULT_MAX_STEPS)
        explorer = _create_explorer(config, objective, uses_coverage)
    if strategy is None and is_planned:
        agent = explorer
    elif strategy is None and not uses_workers and config.improve_every in (None, 1):
        agent = learner.create_agent(policy) if learner.supports_native_engine else None
    return replace(config, behaviour=strategy, epsilons=epsilons, agent=agent, explorer=explorer)


def _create_explorer(config: TrainingConfig, objective: Objective, uses_coverage: bool) -> Explorer:
    counts_transitions, is_markov = config.learner.counts_transitions, config.adapter.is_markov
    gamma = objective.gamma
    if not isinstance(objective, Discounted):
        gamma = min(gamma, 1 - 1 / (2 * config.max_steps + 2))
    is_average = isinstance(objective, AverageReward)
    explorer = Explorer(
        config.policy if counts_transitions else Policy(),
        min(gamma, AVERAGE_REWARD_GAMMA) if is_average else gamma,
        uses_coverage,
        STEPPED_BACKUPS_PER_STEP if config.source is None else NATIVE_BACKUPS_PER_STEP,
        adapts_gamma=isinstance(objective, FiniteHorizon) and objective.gamma == 1,
        tests_markov=counts_transitions and not is_markov,
    )
    if is_average:  # such a chain often has no bound on its states, and little between its actions
        explorer.may_focus = True
        explorer.stratifies = is_markov
        explorer.reads_durations = config.source is None or config.source.has_durations
    return explorer


def _resolve_behaviour(
    learner: Learner, policy: Policy, behaviour: StrategyLike | None, epsilon: Epsilon | None
) -> tuple[Strategy | None, Epsilon | None]:
    """Return a fixed strategy, or None and the epsilon with which to follow `policy`."""
    strategy = learner.behaviour_strategy if behaviour is None else as_strategy(behaviour)
    if strategy is None:
        return None, epsilon
    if epsilon is not None:
        raise ValueError(f"epsilon={epsilon!r} would have no effect with behaviour={strategy!r}")
    if strategy.policy is not None:
        check_stationary(strategy.policy)
    if strategy.policy is policy and type(strategy) is Greedy:
        return None, 0.0
    if strategy.policy is policy and isinstance(strategy, EpsilonGreedy):
        return None, strategy.epsilon
    return strategy, None
