"""Running fixed strategies: `play`, `evaluate` and `evaluate_many`."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np

from mcx._core.envs import TransitionSource
from mcx._core.episodes import annotate_error
from mcx._core.evaluation import MAX_STRATEGY_COUNT, EpisodeCollector
from mcx.common.comparison import Comparison
from mcx.common.estimate import Estimate
from mcx.common.intervals import Range, check_confidence, check_return_in_range, check_return_range
from mcx.common.limits import MAX_RECORDED_STEPS
from mcx.common.progress import Progress
from mcx.common.types import Seed
from mcx.common.validation import check_count
from mcx.data.action_masks import ActionMasks
from mcx.data.episodes import Episodes
from mcx.envs.adapter import EnvLike
from mcx.mdp.objectives import AverageReward, make_objective
from mcx.policies.strategies import Strategy, StrategyLike, as_strategy
from mcx.runners.backends.evaluators import Estimator, open_evaluator
from mcx.runners.backends.native import (
    create_sampler,
    create_source,
    create_thread_pool,
)
from mcx.runners.backends.parallel import open_collector
from mcx.runners.backends.sequential import create_strategy_runner, record_batches
from mcx.runners.backends.streams import play_streams, uses_records
from mcx.runners.return_intervals import ReturnEstimator
from mcx.runners.sampling_config import SamplingConfig, open_sampling_config


def play(
    env: EnvLike,
    strategy: StrategyLike,
    *,
    episodes: int,
    seed: Seed = None,
    max_steps: int | None = None,
    threads: int | None = None,
    n_jobs: int | None = None,
    independent_episodes: bool = False,
    progress: bool | None = None,
) -> Episodes:
    """Sample episodes from `env` under a fixed strategy.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory. An environment that mcx
        creates from an id or a factory is closed afterwards.
    strategy : StrategyLike
        Selects the actions.
    episodes : int
        Number of episodes to sample.
    seed : int or numpy.random.SeedSequence, optional
        Fixes the result, for any number of threads or workers.
    max_steps : int, optional
        Truncation length, applied if it is lower than the time limit of `env`.
    threads : int, optional
        Number of threads for a table or a compiled simulator. The default is one per core.
    n_jobs : int, optional
        Number of joblib workers for any other environment; -1 means one per core.
    independent_episodes : bool, default False
        Declares that no episode depends on an earlier one. With `n_jobs`, and in `evaluate_many`,
        each reset() then gets a seed, and the workers' copies are used without a replay check.
    progress : bool, optional
        Whether to show a progress bar. By default it appears after a second on a terminal.

    Returns
    -------
    Episodes
        The steps, each with the probability of its action and its action mask.

    Raises
    ------
    ValueError
        If the episodes exceed 100,000,000 steps in total, or `strategy` does not fit `env`.
    """
    episodes = check_count("episodes", episodes, maximum=MAX_RECORDED_STEPS)
    strategy = as_strategy(strategy)
    with (
        open_sampling_config(
            env, max_steps, seed, threads, n_jobs, independent_episodes, [strategy]
        ) as config,
        Progress(episodes, progress) as bar,
    ):
        if uses_records(config.adapter, [strategy]):
            return _join_batches(play_streams(config, strategy, episodes), bar)
        if source := create_source(config.adapter):
            return _play_native(config, source, strategy, episodes, bar)
        return _play_stepped(config, strategy, episodes, bar)


def evaluate(
    env: EnvLike,
    strategy: StrategyLike,
    *,
    episodes: int | None = None,
    total_steps: int | None = None,
    objective: Literal["total", "average"] = "total",
    gamma: float | None = None,
    seed: Seed = None,
    confidence: float = 0.95,
    return_range: Range | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
    n_jobs: int | None = None,
    independent_episodes: bool = False,
    progress: bool | None = None,
) -> Estimate:
    """Estimate the mean return of a fixed strategy within the time limit, or its average reward.

    The interval is Student's, widened for outcomes that the sample may have missed and for
    dependence between episodes or steps.

    Parameters
    ----------
    env, strategy, episodes, seed, max_steps, threads, n_jobs, independent_episodes, progress
        As in `play`.
    total_steps : int
        Replaces `episodes` if `objective` is "average": the number of steps.
    objective : {"total", "average"}
        The mean return of an episode, or the long-run reward per unit of duration. For the latter,
        the end of an episode restarts the chain, and the start-up transient is discarded.
    gamma : float, optional
        Discount factor of the "total" objective, from 0 to 1. The default is 1.
    confidence : float
        Confidence level of the interval.
    return_range : tuple of float, optional
        Bounds on the discounted return of any episode. A table supplies its own. Without bounds,
        the interval cannot allow for an outcome beyond those that were sampled.

    Returns
    -------
    Estimate
        If all returns are equal and there are no bounds, its interval is infinite.

    Raises
    ------
    ValueError
        If an argument contradicts `objective`, a return is outside `return_range`, a duration is
        invalid or all are 0, or `strategy` does not fit `env`.
    """
    strategies = {"strategy": as_strategy(strategy)}
    with open_sampling_config(
        env, max_steps, seed, threads, n_jobs, independent_episodes, strategies.values()
    ) as config:
        estimator = _sample_returns(
            config,
            strategies,
            episodes,
            total_steps,
            objective,
            gamma,
            confidence,
            return_range,
            progress,
        )
    return estimator.estimate_mean(0)


def evaluate_many(
    env: EnvLike,
    strategies: Mapping[str, StrategyLike],
    *,
    episodes: int | None = None,
    total_steps: int | None = None,
    objective: Literal["total", "average"] = "total",
    gamma: float | None = None,
    seed: Seed = None,
    confidence: float = 0.95,
    return_range: Range | None = None,
    max_steps: int | None = None,
    threads: int | None = None,
    n_jobs: int | None = None,
    independent_episodes: bool = False,
    progress: bool | None = None,
) -> Comparison[Estimate]:
    """Evaluate several strategies on common random numbers.

    Episode or step i of every strategy uses the same random numbers in the environment, so the
    differences between similar strategies have far less variance than those of separate calls.

    Parameters
    ----------
    strategies : mapping of str to StrategyLike
        From 1 to 1,000 strategies, by name.
    episodes, total_steps : int
        Number of episodes, or of steps if `objective` is "average", for each strategy.
    objective, gamma, confidence, return_range
        As in `evaluate`.
    env, seed, max_steps, threads, n_jobs, independent_episodes, progress
        As in `play`.

    Returns
    -------
    Comparison
        An `Estimate` for each name. Its `estimate_difference` uses the paired returns.

    Raises
    ------
    TypeError
        If `strategies` is not a mapping, or a value is not a strategy.
    ValueError
        If `strategies` is empty, or as in `evaluate`.
    """
    if not isinstance(strategies, Mapping):
        raise TypeError(f"strategies must map names to strategies, got {strategies!r:.200}")
    check_count("the number of strategies", len(strategies), maximum=MAX_STRATEGY_COUNT)
    resolved = {}
    for name, strategy in strategies.items():
        try:
            resolved[f"strategies[{name!r}]"] = as_strategy(strategy)
        except (TypeError, ValueError) as error:
            raise annotate_error(error, f"strategies[{name!r}]") from None
    with open_sampling_config(
        env, max_steps, seed, threads, n_jobs, independent_episodes, resolved.values()
    ) as config:
        estimator = _sample_returns(
            config,
            resolved,
            episodes,
            total_steps,
            objective,
            gamma,
            confidence,
            return_range,
            progress,
        )
    indices = {name: index for index, name in enumerate(strategies)}
    estimates = {name: estimator.estimate_mean(index) for name, index in indices.items()}
    return Comparison(estimates, partial(_estimate_difference, estimator, indices))


def _estimate_difference(
    estimator: Estimator, indices: dict[str, int], name: str, baseline_name: str
) -> Estimate:
    return estimator.estimate_mean(indices[name], indices[baseline_name])


def _sample_returns(
    config: SamplingConfig,
    strategies: dict[str, Strategy],
    episodes: int | None,
    total_steps: int | None,
    objective_name: str,
    gamma: float | None,
    confidence: float,
    return_range: Range | None,
    progress: bool | None,
) -> Estimator:
    """The keys of `strategies` are names for error messages."""
    objective = make_objective(gamma, config.time_limit, objective=objective_name)
    if isinstance(objective, AverageReward):
        unit, excluded = "steps", {"episodes": episodes, "return_range": return_range}
        round_count = _check_budget(objective_name, "total_steps", total_steps, excluded)
    else:
        unit, excluded = "episodes", {"total_steps": total_steps}
        round_count = _check_budget(objective_name, "episodes", episodes, excluded)
    confidence = check_confidence(confidence)
    return_range = None if return_range is None else check_return_range(return_range)
    with (
        Progress(round_count, progress, unit) as bar,
        open_evaluator(
            config, list(strategies.values()), objective, round_count, bar.update
        ) as evaluator,
    ):
        while evaluator.round_count < round_count:
            evaluator.advance(round_count)
        estimator = evaluator.create_estimator(confidence, return_range)
    for index, name in enumerate(strategies):
        if not isinstance(estimator, ReturnEstimator):
            if math.isnan(estimator.estimate_mean(index).value):
                raise ValueError(
                    f"objective='average' is undefined for {name}: every step after the warm-up "
                    "had duration=0"
                )
        elif return_range is not None:
            for extreme in estimator.get_observed_range(index):
                check_return_in_range(extreme, return_range, f"an episode of {name}")
    return estimator


def _check_budget(
    objective: str, name: str, count: int | None, excluded: Mapping[str, object]
) -> int:
    """Return `count`, the argument `name` that `objective` needs. `excluded` must all be None."""
    for other_name, value in excluded.items():
        if value is not None:
            raise ValueError(
                f"{other_name}={value!r} does not apply to objective={objective!r}: "
                "objective='total' takes episodes, and objective='average' takes total_steps"
            )
    if count is None:
        raise ValueError(f"objective={objective!r} needs {name}, got {name}=None")
    return check_count(name, count)


def _play_native(
    config: SamplingConfig,
    source: TransitionSource,
    strategy: Strategy,
    episodes: int,
    bar: Progress,
) -> Episodes:
    sampler = create_sampler(strategy, config.adapter, source, config.max_steps)
    with create_thread_pool(config.threads) as thread_pool:
        collector = EpisodeCollector(sampler, config.max_steps, config.seed, thread_pool)
        while collector.totals["episodes"] < episodes:
            collector.advance(episodes)
            bar.update(collector.totals["episodes"])
            _check_step_count(collector.totals["steps"])
    pairs, rewards, lengths, final_states = collector.pop_columns()
    space = source.space
    states = pairs // len(space.actions)
    masks = final_actions = None
    if not space.masks.all():
        masks = ActionMasks(space.actions, space.masks, states)
    if masks is not None and (final_states >= 0).any():
        final_masks = ActionMasks(space.actions, space.masks, np.maximum(final_states, 0))
        sets = np.array([*final_masks.list_distinct_sets(), None])
        final_actions = sets[np.where(final_states < 0, -1, final_masks.indices)]
    probabilities = np.asarray(sampler.probabilities)[pairs]
    if sampler.schedule is not None:
        ages = np.arange(len(pairs)) - (lengths.cumsum() - lengths).repeat(lengths)
        probabilities[sampler.find_scheduled_steps(states, ages)] = 1
    return Episodes.from_codes(
        space.states,
        space.actions,
        states,
        pairs - states * len(space.actions),
        rewards,
        lengths,
        probabilities,
        final_states < 0,
        final_states,
        action_masks=masks,
        final_legal_actions=final_actions,
    )


def _play_stepped(
    config: SamplingConfig, strategy: Strategy, episodes: int, bar: Progress
) -> Episodes:
    adapter = config.adapter
    runner = create_strategy_runner(
        adapter, strategy, config.max_steps, config.seed, is_frozen=True
    )
    with open_collector(config) as collector:
        stream = (
            collector.play(strategy, episodes) if collector else record_batches(runner, episodes)
        )
        first = next(stream)
        strategy.validate_labels(first.vocabulary.states, adapter.actions, is_sample=True)
        return _join_batches(chain([first], stream), bar)


def _join_batches(stream: Iterable[Episodes], bar: Progress) -> Episodes:
    batches = []
    episode_count = step_count = 0
    for batch in stream:
        batches.append(batch)
        episode_count += len(batch)
        step_count += batch.steps
        bar.update(episode_count)
        _check_step_count(step_count)
    return Episodes.concatenate(batches)


def _check_step_count(step_count: int) -> None:
    if step_count > MAX_RECORDED_STEPS:
        raise ValueError(
            f"play stores at most {MAX_RECORDED_STEPS:,} steps, but has sampled {step_count:,}: "
            "lower episodes or max_steps, or use evaluate or train, which store none"
        )
