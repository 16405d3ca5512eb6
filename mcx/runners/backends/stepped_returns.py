"""Returns of fixed strategies through step(), on common random numbers if there are several."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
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
    """The counterpart of `ReturnEvaluator`: it samples here, or on the workers of `collector`.

    If `copies_env` is false, the strategies take turns on the environment of `config`.
    """

    def __init__(
        self,
        config: SamplingConfig,
        strategies: list[Strategy],
        gamma: float,
        collector: ParallelCollector | None,
        accumulator: ReturnAccumulator,
        report_progress: ProgressFunction,
        copies_env: bool,
    ) -> None:
        self.config = config
        self.strategies = strategies
        self.gamma = gamma
        self.collector = collector
        self.accumulator = accumulator
        self.report_progress = report_progress
        self.copies_env = copies_env
        self.seeds = make_seed_sequence(config.seed)  # fixes the entropy if the seed is None
        self.exit_stack = ExitStack()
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
        self.totals["episodes"] = self.accumulator.episode_count
        for key in "steps", "truncated", "reward":
            self.totals[key] += sum(batch.totals[key] for batch in batches)
        if self.collector is not None and self.collector.is_parallel:
            self.report_progress(self.accumulator.episode_count)

    def get_accumulators(self) -> list[ReturnAccumulator]:
        return [self.accumulator]

    def close(self) -> None:
        """Restore the random generators that were seeded."""
        self.exit_stack.close()

    def _start_round(self, episode_count: int) -> Iterator[AlignedBatches]:
        if self.collector is not None:
            function = partial(_sample_blocks, self.gamma)
            if batches := self.collector.map_blocks(function, self.strategies, episode_count):
                return batches
        seed = self.seeds.spawn(1)[0]
        streams = [
            _sample_returns(runner, self.gamma, episode_count, self._report_mean, seeder, seed)
            for runner, seeder in self._runners
        ]
        return zip(*streams, strict=True)

    def _report_mean(self) -> None:
        episode_count = sum(runner.episodes for runner, _ in self._runners)
        self.report_progress(episode_count // len(self.strategies))

    @cached_property
    def _runners(self) -> list[tuple[StrategyRunner, EnvSeeder | None]]:
        config = replace(self.config, seed=self.seeds)
        return create_runners(self.exit_stack, config, self.strategies, self.copies_env)


def create_runners(
    exit_stack: ExitStack, config: SamplingConfig, strategies: list[Strategy], copies_env: bool
) -> list[tuple[StrategyRunner, EnvSeeder | None]]:
    """Return each strategy's runner in this process, with a seeder if there are several."""
    entropy = draw_entropy(config.seed)
    adapters = [config.adapter] * len(strategies)
    if copies_env:
        adapters[:-1] = map(_copy_adapter, adapters[:-1])
    seeders: dict[EnvAdapter, EnvSeeder] = {}
    runners = []
    for adapter, strategy in zip(adapters, strategies, strict=True):
        if len(adapters) > 1 and adapter not in seeders:
            context = open_seeder(nullcontext(adapter), entropy, config.independent_episodes)
            seeders[adapter] = exit_stack.enter_context(context)
        runner = create_strategy_runner(
            adapter, strategy, config.max_steps, config.seed, is_frozen=True
        )
        runners.append((runner, seeders.get(adapter)))
    return runners


def _sample_returns(
    runner: StrategyRunner,
    gamma: float,
    episode_count: int,
    report_episodes: Callable[[], object],
    seeder: EnvSeeder | None,
    seed: Seed,
) -> Iterator[ReturnBatch]:
    """Sample `episode_count` more episodes. With `seeder`, episode i follows `seed` and i."""

    def get_totals() -> dict[str, Any]:
        counts = {"episodes": runner.episodes, "steps": runner.steps, "truncated": runner.truncated}
        return counts | {"reward": runner.total_reward}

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
        if seeder:
            seeder.end_batch()
        report_episodes()
        totals = {key: value - earlier_totals[key] for key, value in get_totals().items()}
        yield ReturnBatch(returns, totals, [step[0] for step in runner.first_steps])


def _sample_blocks(
    gamma: float, blocks: list[Block], strategies: list[Strategy]
) -> list[AlignedBatches]:
    """Sample in a worker. The episodes are independent, so the strategies share the environment."""
    batches: list[AlignedBatches] = []
    for block in blocks:
        arguments = gamma, block.episode_count, lambda: None, block.seeder, block.seed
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
            return resolve_env(env, allows_continuous=True)
    return adapter
