"""Returns of fixed strategies through step(), on common random numbers if there are several."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import NamedTuple

import numpy as np

from mcx._core.engine import StrategyRunner
from mcx._core.rng import make_seed_sequence
from mcx.common.types import FloatArray, Labels, Seed
from mcx.envs.adapter import EnvAdapter, resolve_env
from mcx.policies.strategies import Strategy
from mcx.runners.backends.parallel import Block
from mcx.runners.backends.sequential import create_strategy_runner
from mcx.runners.env_factory import copy_env
from mcx.runners.env_seeder import EnvSeeder, open_seeder
from mcx.runners.generators import draw_entropy
from mcx.runners.sampling_config import SamplingConfig

BATCH_GROWTH = 64
MAX_BATCH_EPISODES = 4096

type ProgressFunction = Callable[[int], object]  # takes the number of finished episodes


class ReturnBatch(NamedTuple):
    """Consecutive episodes of one strategy."""

    returns: FloatArray
    totals: FloatArray  # the steps, the truncated episodes and the undiscounted reward
    first_states: Labels  # the states of the strategy's first episode


def ignore_progress(episode_count: int) -> None:
    """The default `ProgressFunction`."""


def sample_returns(
    runner: StrategyRunner,
    gamma: float,
    episode_count: int,
    report_progress: ProgressFunction,
    seeder: EnvSeeder | None = None,
    seed: Seed = 0,
) -> Iterator[ReturnBatch]:
    """Sample `episode_count` more episodes. With `seeder`, episode i follows `seed` and i."""

    def get_totals() -> FloatArray:
        return np.array([runner.steps, runner.truncated, runner.total_reward])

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
        first_states = [step[0] for step in runner.first_steps]
        yield ReturnBatch(returns, get_totals() - earlier_totals, first_states)


def sample_paired_returns(
    config: SamplingConfig,
    strategies: list[Strategy],
    gamma: float,
    episode_count: int,
    report_progress: ProgressFunction,
) -> Iterator[tuple[ReturnBatch, ...]]:
    """Sample one strategy after another in this process, and return the aligned batches."""
    seed = make_seed_sequence(config.seed)  # fixes the entropy if the seed is None
    entropy = draw_entropy(seed)
    adapters = [*(_copy_adapter(config.adapter) for _ in strategies[1:]), config.adapter]
    batches: list[list[ReturnBatch]] = []

    def report_mean_count(count: int) -> None:
        report_progress((len(batches) * episode_count + count) // len(strategies))

    for adapter, strategy in zip(adapters, strategies, strict=True):
        runner = create_strategy_runner(adapter, strategy, config.max_steps, seed, is_frozen=True)
        with open_seeder(nullcontext(adapter), entropy, config.independent_episodes) as seeder:
            stream = sample_returns(runner, gamma, episode_count, report_mean_count, seeder, seed)
            batches.append(list(stream))
    return zip(*batches, strict=True)


def sample_block_returns(
    gamma: float, blocks: list[Block], strategies: list[Strategy]
) -> list[tuple[ReturnBatch, ...]]:
    """Sample in a worker. The episodes are independent, so the strategies share the environment."""
    batches: list[tuple[ReturnBatch, ...]] = []
    for block in blocks:
        arguments = gamma, block.episode_count, ignore_progress, block.seeder, block.seed
        streams = [
            list(sample_returns(block.create_runner(each), *arguments)) for each in strategies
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
