"""Resumable sampling of the returns of fixed strategies, on each backend."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

import numpy as np

from mcx._core.engine import ActionSampler
from mcx._core.evaluation import (
    MAX_BATCH_COUNT,
    PairedEvaluator,
    ReturnAccumulator,
    ReturnEvaluator,
)
from mcx.common.intervals import Range
from mcx.common.limits import DEFAULT_MAX_STEPS
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.model_analysis import compute_mean_square, compute_return_range
from mcx.mdp.objectives import AverageReward, FiniteHorizon, Objective
from mcx.policies.strategies import Strategy
from mcx.runners.backends.native import create_sampler, create_source, create_thread_pool
from mcx.runners.backends.parallel import open_collector
from mcx.runners.backends.stepped_returns import (
    ProgressFunction,
    SteppedScheduler,
    ignore_progress,
)
from mcx.runners.backends.streams import (
    StreamScheduler,
    StreamTrajectory,
    create_samplers,
    uses_records,
)
from mcx.runners.backends.trajectories import TrajectoryEvaluator, open_trajectories
from mcx.runners.budget import UNLIMITED, Totals
from mcx.runners.return_intervals import ReturnEstimator
from mcx.runners.return_rates import RateEstimator
from mcx.runners.return_summary import ReturnSummary
from mcx.runners.sampling_config import SamplingConfig

type Estimator = ReturnEstimator | RateEstimator

# The exact variance of a table may take a tenth as many updates as there were steps. A small table
# gets more, and also an exact range of returns.
MAX_SMALL_TABLE_OUTCOMES = 200_000
SMALL_TABLE_UPDATES = 5_000_000

DEFAULT_EXPECTED_ROUNDS = 2**15


@contextmanager
def open_evaluator(
    config: SamplingConfig,
    strategies: list[Strategy],
    objective: Objective,
    round_count: int | None = None,
    report_progress: ProgressFunction = ignore_progress,
    *,
    expected_count: int = DEFAULT_EXPECTED_ROUNDS,
) -> Iterator[Evaluator | TrajectoryEvaluator]:
    """Yield an evaluator, whose `advance` passes the finished rounds to `report_progress`.

    A round is one episode of each strategy, or one step if `objective` is `AverageReward`. If the
    final `round_count` is given, the totals may be incomplete, and strategies may run on copies of
    the environment. Otherwise they take turns on the environment itself, and
    `expected_count` is the approximate number of rounds.
    """
    adapter, gamma, is_final = config.adapter, objective.gamma, round_count is not None
    batch_size = math.ceil((round_count or 1) / MAX_BATCH_COUNT)  # for dependent episodes
    step_budget = UNLIMITED if round_count is None else round_count * len(strategies)
    if uses_records(adapter, strategies):
        with create_thread_pool(config.threads) as thread_pool:
            streams = create_samplers(
                config, strategies, objective, thread_pool, round_count or expected_count
            )
            if isinstance(objective, AverageReward):
                paths = list(map(StreamTrajectory, streams))
                yield TrajectoryEvaluator(
                    config, objective, paths, [], report_progress, step_budget
                )
            else:
                episodes = StreamScheduler(streams, 0 if adapter.is_markov else batch_size)
                yield Evaluator(config, gamma, len(strategies), episodes, (), report_progress)
        return
    samplers = []
    if source := create_source(adapter):
        # With a source of its own, a strategy is asked only about the states that it visits.
        sources = [source, *(create_source(adapter) or source for _ in strategies[1:])]
        samplers = [
            create_sampler(strategy, adapter, own_source, config.max_steps)
            for strategy, own_source in zip(strategies, sources, strict=True)
        ]
    if isinstance(objective, AverageReward):
        with open_trajectories(config, strategies, samplers, objective, is_final) as trajectories:
            yield TrajectoryEvaluator(
                config, objective, trajectories, samplers, report_progress, step_budget
            )
        return
    if source is None:
        with open_collector(config) as collector:
            accumulator = ReturnAccumulator(len(strategies), batch_size)
            stepped = SteppedScheduler(
                config, strategies, gamma, collector, accumulator, report_progress, is_final
            )
            with closing(stepped):
                yield Evaluator(config, gamma, len(strategies), stepped)
        return
    is_stationary = all(sampler.schedule is None for sampler in samplers)
    samplers[0].returns_only = is_final and is_stationary and (gamma == 1 or len(samplers) > 1)
    batch_size = batch_size if source.has_memory else 0
    with create_thread_pool(config.threads) as thread_pool:
        arguments = samplers[0], config.max_steps, config.seed, thread_pool, gamma, batch_size
        scheduler = (
            ReturnEvaluator(*arguments)
            if len(samplers) == 1 and is_stationary
            else PairedEvaluator(*arguments, samplers[1:])
        )
        yield Evaluator(config, gamma, len(strategies), scheduler, samplers, report_progress)


@dataclass
class Evaluator:
    """Samples rounds, each of which has one episode of every strategy."""

    config: SamplingConfig
    gamma: float
    strategy_count: int
    scheduler: ReturnEvaluator | SteppedScheduler | StreamScheduler
    samplers: Sequence[ActionSampler] = ()  # of the native engine
    report_progress: ProgressFunction = ignore_progress

    @property
    def max_round_steps(self) -> int:
        return self.strategy_count * self.config.max_steps

    @property
    def round_count(self) -> int:
        """The rounds so far."""
        return int(self.scheduler.totals["episodes"])

    def get_totals(self) -> Totals:
        """Return the sums over all strategies."""
        totals = Totals(**self.scheduler.totals)
        return totals._replace(episodes=totals.episodes * self.strategy_count)

    def advance(self, round_count: int) -> None:
        """Sample toward a total of `round_count` rounds. It may return before that."""
        self.scheduler.advance(round_count)
        self.report_progress(self.round_count)

    def create_estimator(self, confidence: float, return_range: Range | None) -> ReturnEstimator:
        """Return the picklable statistics of the episodes so far."""
        summary = ReturnSummary.from_accumulators(self.scheduler.get_accumulators())
        estimator = ReturnEstimator(summary, confidence, return_range)
        if self.config.time_limit is None and self.gamma == 1:
            totals = self.get_totals()  # step() may also truncate an episode by itself
            length = self.config.max_steps if self.samplers else totals.steps / totals.episodes
            estimator.has_default_limit = length == DEFAULT_MAX_STEPS
        if (model := self.config.adapter.model) is not None:
            self._add_table_bounds(estimator, model)
        return estimator

    def _add_table_bounds(self, estimator: ReturnEstimator, model: FiniteMDP) -> None:
        gamma, max_steps = self.gamma, self.config.max_steps
        low, high = float(model.reward.min(initial=0)), float(model.reward.max(initial=0))
        estimator.reward_range = low, high
        max_updates = self.get_totals().steps // 10
        if len(model.reward) <= MAX_SMALL_TABLE_OUTCOMES:
            max_updates += SMALL_TABLE_UPDATES
            estimator.restrict_range(compute_return_range(model, gamma, max_steps))
        else:
            estimator.restrict_range((low * max_steps, high * max_steps))
        for index, sampler in enumerate(self.samplers):
            if not estimator.has_loose_range(index):
                continue
            estimator.mean_squares[index] = math.inf
            if sampler.schedule is None:
                rows = np.reshape(sampler.probabilities, model.legal.shape)
                mean = estimator.summary.means.item(index)
                estimator.mean_squares[index] = compute_mean_square(
                    model, rows, FiniteHorizon(max_steps, gamma), mean, max_updates
                )
