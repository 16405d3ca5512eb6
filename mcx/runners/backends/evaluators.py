"""Resumable sampling of the returns of fixed strategies, on each backend."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from mcx._core.common import ThreadPool
from mcx._core.engine import ActionSampler
from mcx._core.envs import TransitionSource
from mcx._core.evaluation import (
    MAX_BATCH_COUNT,
    PairedEvaluator,
    ReturnAccumulator,
    ReturnEvaluator,
    compute_mean_square,
)
from mcx.common.intervals import Range
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.model_analysis import compute_return_range
from mcx.policies.strategies import Strategy
from mcx.runners.backends.native import compile_strategy, create_source, create_thread_pool
from mcx.runners.backends.parallel import ParallelCollector, open_collector
from mcx.runners.backends.sequential import create_strategy_runner
from mcx.runners.backends.stepped_returns import (
    ProgressFunction,
    ReturnBatch,
    ignore_progress,
    sample_block_returns,
    sample_paired_returns,
    sample_returns,
)
from mcx.runners.return_intervals import ReturnEstimator
from mcx.runners.return_summary import ReturnSummary
from mcx.runners.sampling_config import SamplingConfig

# The exact variance of a table may take a tenth as many updates as there were steps. A small table
# gets more, and also an exact range of returns.
MAX_SMALL_TABLE_OUTCOMES = 200_000
SMALL_TABLE_UPDATES = 5_000_000


class Evaluator(ABC):
    """Samples the same number of episodes for each strategy."""

    @property
    @abstractmethod
    def totals(self) -> dict[str, float]:
        """The episodes so far, and for one strategy its steps, truncated episodes and reward."""

    @abstractmethod
    def advance(self, episode_count: int) -> None:
        """Sample toward a total of `episode_count` episodes. It may return before that."""

    @abstractmethod
    def create_estimator(self, confidence: float, return_range: Range | None) -> ReturnEstimator:
        """Return the picklable statistics of the episodes so far."""


@contextmanager
def open_evaluator(
    config: SamplingConfig,
    strategies: list[Strategy],
    gamma: float,
    episode_count: int | None = None,
    report_progress: ProgressFunction = ignore_progress,
) -> Iterator[Evaluator]:
    """Yield an evaluator, whose `advance` passes its episode count to `report_progress`.

    If the final `episode_count` is given, `totals` need not count the steps or the reward.
    """
    batch_size = math.ceil((episode_count or 1) / MAX_BATCH_COUNT)  # for dependent episodes
    if source := create_source(config.adapter):
        with create_thread_pool(config.threads) as thread_pool:
            yield _NativeEvaluator(
                config,
                strategies,
                gamma,
                source,
                thread_pool,
                batch_size,
                episode_count is None,
                report_progress,
            )
    else:
        with open_collector(config) as collector:
            yield _SteppedEvaluator(
                config, strategies, gamma, collector, batch_size, report_progress
            )


class _NativeEvaluator(Evaluator):
    def __init__(
        self,
        config: SamplingConfig,
        strategies: list[Strategy],
        gamma: float,
        source: TransitionSource,
        thread_pool: ThreadPool | None,
        batch_size: int,
        needs_step_totals: bool,
        report_progress: ProgressFunction,
    ) -> None:
        adapter = config.adapter
        self.report_progress = report_progress
        self.config, self.model = config, None if adapter.simulator else adapter.model
        self.gamma = gamma
        # With a source of its own, a strategy is asked only about the states that it visits.
        sources = [source, *(create_source(adapter) or source for _ in strategies[1:])]
        self.samplers = sampler, *other_samplers = [
            ActionSampler(own_source, compile_strategy(strategy, adapter), False)
            for own_source, strategy in zip(sources, strategies, strict=True)
        ]
        sampler.returns_only = gamma == 1 and not needs_step_totals
        batch_size *= bool(adapter.simulator and adapter.simulator.memory_bytes)
        arguments = sampler, config.max_steps, config.seed, thread_pool, gamma, batch_size
        self.scheduler = (
            PairedEvaluator(*arguments, other_samplers)
            if other_samplers
            else ReturnEvaluator(*arguments)
        )

    @property
    def totals(self) -> dict[str, float]:
        return self.scheduler.totals  # type: ignore[return-value]

    def advance(self, episode_count: int) -> None:
        self.scheduler.advance(episode_count)
        self.report_progress(self.scheduler.totals["episodes"])

    def create_estimator(self, confidence: float, return_range: Range | None) -> ReturnEstimator:
        summary = ReturnSummary.from_accumulators(self.scheduler.get_accumulators())
        estimator = ReturnEstimator(summary, confidence, return_range)
        if self.model is not None:
            self._add_table_bounds(estimator, self.model)
        return estimator

    def _add_table_bounds(self, estimator: ReturnEstimator, model: FiniteMDP) -> None:
        gamma, max_steps = self.gamma, self.config.max_steps
        low, high = float(model.reward.min(initial=0)), float(model.reward.max(initial=0))
        estimator.reward_range = low, high
        max_updates = int(self.totals["steps"]) // 10
        if len(model.reward) <= MAX_SMALL_TABLE_OUTCOMES:
            max_updates += SMALL_TABLE_UPDATES
            estimator.restrict_range(compute_return_range(model, gamma, max_steps))
        else:
            estimator.restrict_range((low * max_steps, high * max_steps))
        for index, sampler in enumerate(self.samplers):
            if estimator.has_loose_range(index):
                mean = estimator.summary.means.item(index)
                deviation = estimator.compute_max_deviation(index)
                estimator.mean_squares[index] = compute_mean_square(
                    sampler, gamma, max_steps, mean, deviation, max_updates
                )


class _SteppedEvaluator(Evaluator):
    def __init__(
        self,
        config: SamplingConfig,
        strategies: list[Strategy],
        gamma: float,
        collector: ParallelCollector | None,
        batch_size: int,
        report_progress: ProgressFunction,
    ) -> None:
        self.config, self.strategies, self.gamma = config, strategies, gamma
        self.collector = collector
        self.report_progress = report_progress
        self.runner = create_strategy_runner(
            config.adapter, strategies[0], config.max_steps, config.seed, is_frozen=True
        )
        self.accumulator = ReturnAccumulator(len(strategies), batch_size)
        self.batches: Iterator[tuple[ReturnBatch, ...]] = iter(())  # one for each strategy
        self.step_totals = np.zeros(3)

    @property
    def totals(self) -> dict[str, float]:
        steps, truncated, reward = self.step_totals.tolist()
        counts = {"steps": int(steps), "truncated": int(truncated)}
        return {"episodes": self.accumulator.episode_count, "reward": reward} | counts

    def advance(self, episode_count: int) -> None:
        if episode_count <= self.accumulator.episode_count:
            return
        if (batches := next(self.batches, None)) is None:
            self.batches = self._start_round(episode_count - self.accumulator.episode_count)
            batches = next(self.batches)
        returns, totals, first_states = zip(*batches, strict=True)
        if not self.accumulator.episode_count:
            for strategy, states in zip(self.strategies, first_states, strict=True):
                strategy.validate_labels(states, self.config.adapter.actions, is_sample=True)
        self.accumulator.add_returns(np.array(returns), [int(row[1]) for row in totals])
        self.step_totals += totals[0]
        if self.collector is not None and self.collector.is_parallel:
            self.report_progress(self.accumulator.episode_count)

    def create_estimator(self, confidence: float, return_range: Range | None) -> ReturnEstimator:
        summary = ReturnSummary.from_accumulators([self.accumulator])
        return ReturnEstimator(summary, confidence, return_range)

    def _start_round(self, episode_count: int) -> Iterator[tuple[ReturnBatch, ...]]:
        if self.collector is not None:
            function = partial(sample_block_returns, self.gamma)
            if batches := self.collector.map_blocks(function, self.strategies, episode_count):
                return batches
        arguments = self.gamma, episode_count, self.report_progress
        if len(self.strategies) > 1:
            return sample_paired_returns(self.config, self.strategies, *arguments)
        return zip(sample_returns(self.runner, *arguments), strict=True)
