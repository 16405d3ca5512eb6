"""Resumable sampling of the returns of fixed strategies, on each backend."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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
from mcx.common.types import Seed
from mcx.envs.adapter import EnvAdapter, EnvLike
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.model_analysis import compute_return_range
from mcx.policies.strategies import Strategy
from mcx.runners.backends.native import compile_strategy, create_source, create_thread_pool
from mcx.runners.backends.parallel import ParallelCollector
from mcx.runners.backends.stepped_returns import ReturnBatch, ReturnSampler, sample_block_returns
from mcx.runners.return_intervals import Range, ReturnEstimator
from mcx.runners.return_summary import ReturnSummary

# The exact variance of a table may take a tenth as many updates as there were steps. A small table
# gets more, and also an exact range of returns.
MAX_SMALL_TABLE_OUTCOMES = 200_000
SMALL_TABLE_UPDATES = 5_000_000


@dataclass(frozen=True)
class EvaluationConfig:
    """Validated arguments. `expected_episodes` and `needs_step_totals` affect only the speed."""

    strategies: list[Strategy]
    gamma: float
    max_steps: int
    seed: Seed
    threads: int
    n_jobs: int | None
    expected_episodes: int = 1
    needs_step_totals: bool = True

    @property
    def batch_size(self) -> int:
        """The initial `batch_size` of a ReturnAccumulator, for episodes that may be dependent."""
        return math.ceil(self.expected_episodes / MAX_BATCH_COUNT)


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
    env: EnvLike,
    adapter: EnvAdapter,
    config: EvaluationConfig,
    report_progress: Callable[[int], object] = lambda episode_count: None,
) -> Iterator[Evaluator]:
    """Yield an evaluator. `advance` passes its episode count to `report_progress`."""
    with ExitStack() as stack:
        if source := create_source(adapter):
            thread_pool = stack.enter_context(create_thread_pool(config.threads))
            yield _NativeEvaluator(adapter, source, config, thread_pool, report_progress)
            return
        collector = None
        if config.n_jobs is not None:
            collector = ParallelCollector(
                env, adapter, config.max_steps, config.seed, config.n_jobs
            )
            stack.enter_context(collector)
        yield _SteppedEvaluator(adapter, collector, config, report_progress)


class _NativeEvaluator(Evaluator):
    def __init__(
        self,
        adapter: EnvAdapter,
        source: TransitionSource,
        config: EvaluationConfig,
        thread_pool: ThreadPool | None,
        report_progress: Callable[[int], object],
    ) -> None:
        self.report_progress = report_progress
        self.config, self.model = config, None if adapter.simulator else adapter.model
        # With a source of its own, a strategy is asked only about the states that it visits.
        sources = [source, *(create_source(adapter) or source for _ in config.strategies[1:])]
        self.samplers = sampler, *other_samplers = [
            ActionSampler(own_source, compile_strategy(strategy, adapter), False)
            for own_source, strategy in zip(sources, config.strategies, strict=True)
        ]
        sampler.returns_only = config.gamma == 1 and not config.needs_step_totals
        batch_size = (
            config.batch_size if adapter.simulator and adapter.simulator.memory_bytes else 0
        )
        arguments = sampler, config.max_steps, config.seed, thread_pool, config.gamma, batch_size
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
        gamma, max_steps = self.config.gamma, self.config.max_steps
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
        adapter: EnvAdapter,
        collector: ParallelCollector | None,
        config: EvaluationConfig,
        report_progress: Callable[[int], object],
    ) -> None:
        self.adapter, self.collector, self.config = adapter, collector, config
        self.sampler = ReturnSampler(
            config.strategies, config.gamma, config.max_steps, config.seed, report_progress
        )
        self.accumulator = ReturnAccumulator(len(config.strategies), config.batch_size)
        self.batches: Iterator[ReturnBatch] = iter(())
        self.step_totals = np.zeros(3)

    @property
    def totals(self) -> dict[str, float]:
        steps, truncated, reward = self.step_totals.tolist()
        counts = {"steps": int(steps), "truncated": int(truncated)}
        return {"episodes": self.accumulator.episode_count, "reward": reward} | counts

    def advance(self, episode_count: int) -> None:
        if episode_count <= self.accumulator.episode_count:
            return
        if (batch := next(self.batches, None)) is None:
            self.batches = self._start_round(episode_count - self.accumulator.episode_count)
            batch = next(self.batches)
        if not self.accumulator.episode_count:
            for strategy, states in zip(self.config.strategies, batch.first_states, strict=True):
                strategy.validate_labels(states, self.adapter.actions, is_sample=True)
        self.accumulator.add_returns(batch.returns, batch.totals[:, 1].astype(np.int64))
        self.step_totals += batch.totals[0]
        if self.collector is not None and self.collector.is_parallel:
            self.sampler.report_progress(self.accumulator.episode_count)

    def create_estimator(self, confidence: float, return_range: Range | None) -> ReturnEstimator:
        summary = ReturnSummary.from_accumulators([self.accumulator])
        return ReturnEstimator(summary, confidence, return_range)

    def _start_round(self, episode_count: int) -> Iterator[ReturnBatch]:
        if self.collector is not None:
            function = partial(sample_block_returns, self.config.gamma)
            strategies = self.config.strategies
            if batches := self.collector.map_blocks(function, strategies, episode_count):
                return batches
        return self.sampler.sample(self.adapter, episode_count)
