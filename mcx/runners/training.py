"""`train`: sample episodes and learn from them."""

from collections.abc import Callable, Iterable
from math import inf
from numbers import Real

from mcx._core.envs import TransitionSource
from mcx._core.rng import make_seed_sequence
from mcx._core.training import count_unvisited_pairs
from mcx.common.intervals import Range, check_return_range
from mcx.common.types import Seed
from mcx.common.validation import check_count, check_flag, check_gamma, check_jobs
from mcx.envs.adapter import EnvAdapter, EnvLike
from mcx.learners.base import Learner
from mcx.learners.certainty_equivalence import CertaintyEquivalence
from mcx.learners.rollout_policy_iteration import RolloutPolicyIteration
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon, Objective, make_objective
from mcx.policies.network_policy import NetworkPolicy
from mcx.policies.policy import Policy
from mcx.policies.strategies import StrategyLike, as_strategy
from mcx.runners.backends.native import create_source
from mcx.runners.budget import UNLIMITED, Budget, build_checkpoints
from mcx.runners.certificate import Certificate
from mcx.runners.exploration import configure_exploration
from mcx.runners.measurement import Measurer
from mcx.runners.planned_training import PlannedTraining
from mcx.runners.rollout_training import RolloutTraining, resolve_network
from mcx.runners.run import Run
from mcx.runners.sampling_config import open_sampling_config
from mcx.runners.switching_training import SwitchingTraining, may_switch
from mcx.runners.training_config import Epsilon, TrainingConfig
from mcx.runners.training_driver import TrainingDriver, iterate_learning_phase


def train(
    env: EnvLike,
    learner: Learner | None = None,
    policy: Policy | NetworkPolicy | None = None,
    *,
    episodes: int | None = None,
    total_steps: int | None = None,
    tolerance: float | None = None,
    baseline: StrategyLike | None = None,
    gamma: float | None = None,
    objective: str = "total",
    time_dependent: bool = False,
    return_range: Range | None = None,
    epsilon: Epsilon | None = None,
    behaviour: StrategyLike | None = None,
    exploring_starts: bool = False,
    improve_every: int | None = None,
    max_steps: int | None = None,
    seed: Seed = None,
    threads: int | None = None,
    n_jobs: int | None = None,
    independent_episodes: bool = False,
    progress: bool | None = None,
    callback: Callable[[Run], object] | None = None,
    checkpoints: Iterable[int] | None = None,
) -> Run:
    """Sample episodes from `env` and learn from them.

    Give at least one of `episodes`, `total_steps` and `tolerance`. The first that is reached ends
    the run. The default learner spends part of the budget on measuring its policies.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory.
    learner : Learner, optional
        By default `CertaintyEquivalence(gamma)`; or `RolloutPolicyIteration`, for a `Simulator`
        without `states`, or one on which a network measures better than a sparse table.
    policy : Policy or NetworkPolicy, optional
        What to continue from, updated in place. By default a new policy. The default learners keep
        a network, or values from another source, until a policy measures better.
    episodes : int, optional
        The number of episodes.
    total_steps : int, optional
        The number of steps. The episode in progress is finished.
    tolerance : float, optional
        Stop once `Run.compute_regret_bound()` is at most this. Needs `CertaintyEquivalence`.
        `Run.has_met_tolerance` is False if the run ended for another reason.
    baseline : StrategyLike, optional
        A strategy to beat, by `Run.gain`. A new network begins by imitating it.
    gamma : float, optional
        Maximise the return with this discount and no time limit. By default the learner's own; the
        default learner then maximises the undiscounted return within the time limit. The rollouts
        of a network never pass the time limit, so it maximises the discounted return within it.
    objective : {"total", "average"}, default "total"
        With "average", the default learner maximises the long-run reward per step, or per unit of
        time if steps report a duration. `n_jobs` then has no effect.
    time_dependent : bool, default False
        Whether the default learner's policy may depend on the step. Needs a time limit.
    return_range : tuple of float, optional
        Bounds on any return, with which the regret bound allows for outcomes too rare to have been
        sampled. A table supplies its own.
    epsilon : float or callable, optional
        The probability of a uniformly random action, or a function of the fraction of the budget
        used. By default `CertaintyEquivalence` and `Retrace` direct their own exploration, and
        other learners use their `default_exploration`.
    behaviour : StrategyLike, optional
        A fixed strategy that selects the actions. By default the learner's, if it has one.
    exploring_starts : bool, default False
        Start each episode with a random state and action. Needs an environment with a table.
    improve_every : int, optional
        The episodes in a round, during which the policy is frozen. By default rounds adapt, and
        `Sarsa` and `QLearning` update after every step.
    max_steps : int, optional
        Truncation length, applied if lower than the time limit of `env`.
    seed : int or numpy.random.SeedSequence, optional
        One seed gives the same result on any number of threads.
    threads : int, optional
        Threads of the native engine. By default one per core.
    n_jobs : int, optional
        The number of joblib workers that call step(), or -1 for one per core.
    independent_episodes : bool, default False
        Declares that no episode depends on an earlier one, so that `n_jobs` needs no replay check.
    progress : bool, optional
        Whether to show a progress bar. By default, after one second in a terminal or notebook.
    callback : callable, optional
        `callback(run)` is called at each checkpoint, and ends the run by returning True.
    checkpoints : iterable of int, optional
        Episode counts for `callback` and `Run.history`. By default 100, evenly spaced.

    Returns
    -------
    Run
        The policy and the statistics of the run.

    Raises
    ------
    TypeError, ValueError
        Before any step, if an argument is invalid, there is no budget, or arguments contradict
        each other. Also if the values diverge with `gamma=1`.
    KeyboardInterrupt
        After Ctrl-C, with the run so far as its attribute `run`.
    """
    budget = _resolve_budget(episodes, total_steps, tolerance)
    is_default = learner is None
    baseline = None if baseline is None else as_strategy(baseline)
    learner, gamma = _resolve_learner(learner, gamma, tolerance)
    goal = make_objective(gamma, objective=objective, time_dependent=time_dependent)
    is_average = isinstance(goal, AverageReward)
    return_range = None if return_range is None else check_return_range(return_range)
    _check_planning_arguments(
        learner, episodes, behaviour, is_average, time_dependent, return_range, baseline
    )
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the run, got {callback!r}")
    if improve_every is not None:
        improve_every = check_count("improve_every", improve_every)
    n_jobs = check_jobs(n_jobs)
    exploring_starts = check_flag("exploring_starts", exploring_starts)
    checkpoint_rows = build_checkpoints(checkpoints, budget)
    if callable(epsilon) and min(budget) == UNLIMITED:
        raise ValueError(f"the schedule epsilon={epsilon!r} needs episodes or total_steps")
    options = {
        "tolerance": tolerance,
        "time_dependent": time_dependent or None,
        "return_range": return_range,
        "epsilon": epsilon,
        "behaviour": behaviour,
        "exploring_starts": exploring_starts or None,
        "improve_every": improve_every,
    }
    table_options = {name: value for name, value in options.items() if value is not None}

    with open_sampling_config(
        env, max_steps, seed, threads, None if is_average else n_jobs, independent_episodes
    ) as sampling:
        adapter = sampling.adapter
        time_limit = sampling.time_limit if is_average or time_dependent else sampling.max_steps
        goal = make_objective(gamma, time_limit, objective=objective, time_dependent=time_dependent)
        if is_default:
            learner = _choose_default_learner(adapter, policy, gamma)
        run = Run(policy, learner, True, goal.gamma, _objective=goal, _has_baseline=bool(baseline))
        source = None
        if isinstance(learner, RolloutPolicyIteration):
            run.policy = resolve_network(policy, adapter, learner, table_options)
            measurer = Measurer(run, sampling, make_seed_sequence(seed), baseline, None)
            phases = RolloutTraining(run.policy, measurer, goal).iterate_phases(budget)
        else:
            run.policy = _resolve_policy(policy, adapter, goal)
            source = _create_validated_source(adapter, learner, exploring_starts, goal)
            run.native = source is not None
            config = TrainingConfig(
                **vars(sampling),
                source=source,
                learner=learner,
                policy=run.policy,
                exploring_starts=exploring_starts,
                improve_every=improve_every,
            )
            config = configure_exploration(config, behaviour, epsilon, budget, goal)
            if learner.counts_transitions:
                counts = run.policy._take_snapshot().counts
                certificate = Certificate(
                    goal, config.max_steps, adapter.model, adapter.is_markov, return_range, counts
                )
                planned = PlannedTraining(run, config, budget, certificate, tolerance, baseline)
                is_free = is_default and policy is None and not table_options
                switches = is_free and may_switch(adapter, budget)
                phases = (SwitchingTraining(planned) if switches else planned).iterate_phases()
            else:
                phases = iterate_learning_phase(config, run, budget)
        driver = TrainingDriver(run, checkpoint_rows, callback, progress)
        try:
            driver.run_phases(phases)
        except KeyboardInterrupt as interrupt:
            run.stop_reason = "interrupt"
            vars(interrupt)["run"] = run
            raise
        finally:
            if source is not None and adapter.simulator is None and run.episodes:
                run.unvisited = count_unvisited_pairs(source, run.policy)
        if adapter.model is None and not time_dependent and isinstance(run.policy, Policy):
            learner.validate_run(run.episodes, run.truncated, driver.totals.reward)
    return run


def _create_validated_source(
    adapter: EnvAdapter, learner: Learner, exploring_starts: bool, objective: Objective
) -> TransitionSource | None:
    source = create_source(adapter) if learner.supports_native_engine else None
    if exploring_starts and (source is None or adapter.model is None):
        raise ValueError(
            "exploring_starts=True needs a built-in learner and an environment with a table (a "
            "TabularEnv, or a stock toy-text one with no wrappers); otherwise explore with epsilon="
        )
    if adapter.model is not None and isinstance(objective, Discounted):
        is_planned = learner.counts_transitions  # it may leave its gamma to train
        (CertaintyEquivalence(objective.gamma) if is_planned else learner).validate_mdp(
            adapter.model
        )
    return source


def _resolve_budget(
    episodes: int | None, total_steps: int | None, tolerance: float | None
) -> Budget:
    if episodes is None and total_steps is None and tolerance is None:
        raise ValueError("train needs a budget: episodes, total_steps and tolerance are all None")
    if tolerance is not None and (isinstance(tolerance, bool) or not isinstance(tolerance, Real)):
        raise TypeError(f"tolerance must be a number, got {tolerance!r}")
    if tolerance is not None and not 0 < tolerance < inf:
        raise ValueError(f"tolerance must be positive and finite, got {tolerance!r}")
    return Budget(
        UNLIMITED if episodes is None else check_count("episodes", episodes),
        UNLIMITED if total_steps is None else check_count("total_steps", total_steps),
    )


def _resolve_learner(
    learner: Learner | None, gamma: float | None, tolerance: float | None
) -> tuple[Learner, float | None]:
    """Return the learner, and the discount of the objective."""
    gamma = None if gamma is None else check_gamma(gamma)
    learner = CertaintyEquivalence(gamma) if learner is None else learner
    if not isinstance(learner, Learner):
        raise TypeError(f"learner must be an instance such as MonteCarlo(), got {learner!r}")
    if learner.gamma is not None and gamma not in (None, learner.gamma):
        raise ValueError(f"gamma={gamma} contradicts the learner's gamma={learner.gamma}")
    if tolerance is not None and not learner.counts_transitions:
        raise ValueError(
            f"tolerance={tolerance} needs the regret bound of CertaintyEquivalence, but learner is "
            f"{learner!r}"
        )
    return learner, learner.gamma if gamma is None else gamma


def _check_planning_arguments(
    learner: Learner,
    episodes: int | None,
    behaviour: StrategyLike | None,
    is_average: bool,
    time_dependent: bool,
    return_range: Range | None,
    baseline: object,
) -> None:
    arguments = {
        "objective='average'": is_average,
        "time_dependent=True": time_dependent,
        f"return_range={return_range}": return_range,
        "baseline=": baseline,
    }
    for argument in filter(arguments.get, arguments):
        if not (learner.counts_transitions or isinstance(learner, RolloutPolicyIteration)):
            raise ValueError(f"{argument} needs CertaintyEquivalence, but learner is {learner!r}")
    for name, value in {
        "episodes": episodes,
        "behaviour": behaviour,
        "return_range": return_range,
    }.items():
        if is_average and value is not None:
            raise ValueError(f"{name}={value!r:.80} is not supported with objective='average'")


def _choose_default_learner(adapter: EnvAdapter, policy: object, gamma: float | None) -> Learner:
    if isinstance(policy, NetworkPolicy):
        return RolloutPolicyIteration(policy.hidden_sizes, gamma)
    if adapter.simulator is None or adapter.simulator.has_declared_states:
        return CertaintyEquivalence(gamma)
    return RolloutPolicyIteration(gamma=gamma)


def _resolve_policy(policy: object, adapter: EnvAdapter, objective: Objective) -> Policy:
    if adapter.simulator is not None and not adapter.simulator.has_declared_states:
        raise ValueError(
            "a learner of tables needs a Simulator with states=; declare them, or omit the learner "
            "to learn a network"
        )
    if policy is None:
        return Policy(adapter.actions)
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be an mcx.Policy, got {type(policy).__name__}")
    if policy.declared_actions is not None:
        policy._check_actions(adapter.actions)
    if policy.horizon and objective != FiniteHorizon(policy.horizon, objective.gamma, True):
        raise ValueError(
            f"policy is time-dependent with horizon={policy.horizon}, so continuing it needs "
            "time_dependent=True and a time limit of that length"
        )
    return policy
