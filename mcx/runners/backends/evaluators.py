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
from mcx.common.types import StrategyRows
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.model_analysis import compute_mean_square, compute_return_range
from mcx.mdp.objectives import FiniteHorizon
from mcx.policies.strategies import Strategy
from mcx.runners.backends.native import compile_strategy, create_source, create_thread_pool
from mcx.runners.backends.parallel import open_collector
from mcx.runners.backends.stepped_returns import (
    ProgressFunction,
    SteppedScheduler,
    ignore_progress,
)
from mcx.runners.budget import Totals
from mcx.runners.return_intervals import ReturnEstimator
from mcx.runners.return_summary import ReturnSummary
from mcx.runners.sampling_config import SamplingConfig

# The exact variance of a table may take a tenth as many updates as there were steps. A small table
# gets more, and also an exact range of returns.
MAX_SMALL_TABLE_OUTCOMES = 200_000
SMALL_TABLE_UPDATES = 5_000_000


@contextmanager
def open_evaluator(
    config: SamplingConfig,
    strategies: list[Strategy],
    gamma: float,
    episode_count: int | None = None,
    report_progress: ProgressFunction = ignore_progress,
) -> Iterator[Evaluator]:
    """Yield an evaluator, whose `advance` passes its episode count to `report_progress`.

    If the final `episode_count` is given, the totals need only count the episodes, and strategies
    may run on copies of the environment.
    """
    adapter = config.adapter
    batch_size = math.ceil((episode_count or 1) / MAX_BATCH_COUNT)  # for dependent episodes
    if (source := create_source(adapter)) is None:
        with open_collector(config) as collector:
            accumulator = ReturnAccumulator(len(strategies), batch_size)
            copies_env = episode_count is not None
            stepped = SteppedScheduler(
                config, strategies, gamma, collector, accumulator, report_progress, copies_env
            )
            with closing(stepped):
                yield Evaluator(config, gamma, len(strategies), stepped)
        return
    # With a source of its own, a strategy is asked only about the states that it visits.
    sources = [source, *(create_source(adapter) or source for _ in strategies[1:])]
    strategy_rows = [compile_strategy(strategy, adapter) for strategy in strategies]
    samplers = [
        ActionSampler(own_source, rows, False)
        for own_source, rows in zip(sources, strategy_rows, strict=True)
    ]
    samplers[0].returns_only = episode_count is not None and (gamma == 1 or len(samplers) > 1)
    batch_size = batch_size if source.has_memory else 0
    with create_thread_pool(config.threads) as thread_pool:
        arguments = samplers[0], config.max_steps, config.seed, thread_pool, gamma, batch_size
        scheduler = (
            PairedEvaluator(*arguments, samplers[1:])
            if samplers[1:]
            else ReturnEvaluator(*arguments)
        )
        yield Evaluator(config, gamma, len(strategies), scheduler, strategy_rows, report_progress)


@dataclass
class Evaluator:
    """Samples rounds, each of which has one episode of every strategy."""

    config: SamplingConfig
    gamma: float
    strategy_count: int
    scheduler: ReturnEvaluator | SteppedScheduler
    strategy_rows: Sequence[StrategyRows] = ()  # of the native engine
    report_progress: ProgressFunction = ignore_progress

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
        for index, rows in enumerate(self.strategy_rows):
            if estimator.has_loose_range(index):
                mean = estimator.summary.means.item(index)
                estimator.mean_squares[index] = compute_mean_square(
                    model, np.asarray(rows), FiniteHorizon(max_steps, gamma), mean, max_updates
                )
