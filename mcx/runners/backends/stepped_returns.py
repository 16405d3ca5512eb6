"""Returns of fixed strategies through step(), on common random numbers if there are several."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcx._core.engine import StrategyRunner
from mcx._core.evaluation import ReturnAccumulator
from mcx._core.rng import make_seed_sequence
from mcx.common.types import FloatArray, Labels, Seed
from mcx.envs.adapter import EnvAdapter, resolve_env
from mcx.policies.strategies import Strategy
from mcx.runners.backends.parallel import Block, ParallelCollector
from mcx.runners.backends.sequential import create_strategy_runner
from mcx.runners.env_factory import copy_env
from mcx.runners.env_seeder import EnvSeeder, open_seeder
from mcx.runners.generators import draw_entropy
from mcx.runners.sampling_config import SamplingConfig

BATCH_GROWTH = 64
MAX_BATCH_EPISODES = 4096

type ProgressFunction = Callable[[int], object]  # takes the number of finished episodes
type AlignedBatches = tuple[ReturnBatch, ...]  # one for each strategy


class ReturnBatch(NamedTuple):
    """Consecutive episodes of one strategy."""

    returns: FloatArray
    totals: dict[str, Any]  # as `SteppedScheduler.totals`
    first_states: Labels  # the states of the strategy's first episode


def ignore_progress(episode_count: int) -> None:
    """The default `ProgressFunction`."""


class SteppedScheduler:
    """The counterpart of `ReturnEvaluator`: it samples here, or on the workers of `collector`."""

    def __init__(
        self,
        config: SamplingConfig,
        strategies: list[Strategy],
        gamma: float,
        collector: ParallelCollector | None,
        accumulator: ReturnAccumulator,
        report_progress: ProgressFunction,
    ) -> None:
        self.config = config
        self.strategies = strategies
        self.gamma = gamma
        self.collector = collector
        self.accumulator = accumulator
        self.report_progress = report_progress
        self.runner = self._create_runner(config.adapter, strategies[0], config.seed)
        self.batches: Iterator[AlignedBatches] = iter(())
        self.totals: dict[str, Any] = {"episodes": 0, "steps": 0, "truncated": 0, "reward": 0.0}

    def advance(self, episode_count: int) -> None:
        """Add one batch, unless there are `episode_count` episodes."""
        if episode_count <= self.accumulator.episode_count:
            return
        if (batches := next(self.batches, None)) is None:
            self.batches = self._start_round(episode_count - self.accumulator.episode_count)
            batches = next(self.batches)
        if not self.accumulator.episode_count:
            for strategy, batch in zip(self.strategies, batches, strict=True):
                strategy.validate_labels(
                    batch.first_states, self.config.adapter.actions, is_sample=True
                )
        truncated_counts = [batch.totals["truncated"] for batch in batches]
        self.accumulator.add_returns([batch.returns for batch in batches], truncated_counts)
        self.totals = {key: self.totals[key] + batches[0].totals[key] for key in self.totals}
        if self.collector is not None and self.collector.is_parallel:
            self.report_progress(self.accumulator.episode_count)

    def get_accumulators(self) -> list[ReturnAccumulator]:
        return [self.accumulator]

    def _start_round(self, episode_count: int) -> Iterator[AlignedBatches]:
        if self.collector is not None:
            function = partial(_sample_blocks, self.gamma)
            if batches := self.collector.map_blocks(function, self.strategies, episode_count):
                return batches
        if len(self.strategies) > 1:
            return self._sample_paired(episode_count)
        return zip(
            _sample_returns(self.runner, self.gamma, episode_count, self.report_progress),
            strict=True,
        )

    def _sample_paired(self, episode_count: int) -> Iterator[AlignedBatches]:
        """Sample one strategy after another in this process."""
        config = self.config
        seed = make_seed_sequence(config.seed)  # fixes the entropy if the seed is None
        entropy = draw_entropy(seed)
        adapters = [*(_copy_adapter(config.adapter) for _ in self.strategies[1:]), config.adapter]
        batches: list[list[ReturnBatch]] = []

        def report_mean(count: int) -> None:
            self.report_progress((len(batches) * episode_count + count) // len(adapters))

        for adapter, strategy in zip(adapters, self.strategies, strict=True):
            runner = self._create_runner(adapter, strategy, seed)
            with open_seeder(nullcontext(adapter), entropy, config.independent_episodes) as seeder:
                stream = _sample_returns(
                    runner, self.gamma, episode_count, report_mean, seeder, seed
                )
                batches.append(list(stream))
        return zip(*batches, strict=True)

    def _create_runner(self, adapter: EnvAdapter, strategy: Strategy, seed: Seed) -> StrategyRunner:
        return create_strategy_runner(
            adapter, strategy, self.config.max_steps, seed, is_frozen=True
        )


def _sample_returns(
    runner: StrategyRunner,
    gamma: float,
    episode_count: int,
    report_progress: ProgressFunction,
    seeder: EnvSeeder | None = None,
    seed: Seed = 0,
) -> Iterator[ReturnBatch]:
    """Sample `episode_count` more episodes. With `seeder`, episode i follows `seed` and i."""

    def get_totals() -> dict[str, Any]:
        counts = {"episodes": runner.episodes, "steps": runner.steps, "truncated": runner.truncated}
        return counts | {"reward": runner.total_reward}

    def report_episodes() -> None:
        report_progress(runner.episodes)

    seeds = make_seed_sequence(seed)
    last_episode = runner.episodes + episode_count
    while remaining_count := last_episode - runner.episodes:
        # The first batch is one episode, which reveals wrong labels and the generators in use.
        size = min(BATCH_GROWTH * runner.episodes or 1, MAX_BATCH_EPISODES, remaining_count)
        returns = np.empty(size)
        earlier_totals = get_totals()
        entropy = draw_entropy(*seeds.spawn(1)) if seeder else 0
        seed_episode = seeder.begin_batch(runner, entropy) if seeder else None
        runner.sample_returns(returns, gamma, report_episodes, seed_episode, entropy >> 64)
        report_episodes()
        totals = {key: value - earlier_totals[key] for key, value in get_totals().items()}
        yield ReturnBatch(returns, totals, [step[0] for step in runner.first_steps])


def _sample_blocks(
    gamma: float, blocks: list[Block], strategies: list[Strategy]
) -> list[AlignedBatches]:
    """Sample in a worker. The episodes are independent, so the strategies share the environment."""
    batches: list[AlignedBatches] = []
    for block in blocks:
        arguments = gamma, block.episode_count, ignore_progress, block.seeder, block.seed
        streams = [
            list(_sample_returns(block.create_runner(each), *arguments)) for each in strategies
        ]
        batches += zip(*streams, strict=True)
    return batches


def _copy_adapter(adapter: EnvAdapter) -> EnvAdapter:
    """Return an exact copy if possible, so that no strategy inherits the state of another."""
    with suppress(Exception):  # the type depends on the object that cannot be copied
        env, difference = copy_env(adapter.env)
        if difference is None:
            return resolve_env(env)
    return adapter
