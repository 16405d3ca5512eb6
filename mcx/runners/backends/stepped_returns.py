"""Returns of fixed strategies through step(), on common random numbers if there are several."""

import copy
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from mcx._core.engine import StrategyRunner
from mcx._core.rng import make_seed_sequence
from mcx.common.types import FloatArray, Labels, Seed
from mcx.envs.adapter import EnvAdapter, resolve_env
from mcx.policies.strategies import Strategy
from mcx.runners.backends.parallel import Block
from mcx.runners.backends.sequential import create_strategy_runner
from mcx.runners.env_state import find_difference, inspect_state
from mcx.runners.generators import (
    GLOBAL_GENERATORS,
    Generators,
    SeedFunction,
    draw_entropy,
    get_generator_state,
    make_seed_function,
    preserve_generators,
)
from mcx.runners.independence import requires_reset_seed

MAX_BATCH_EPISODES = 4096

# An environment, its generators, and whether each reset() needs a seed.
type _SeedableEnv = tuple[EnvAdapter, Generators, bool]


@dataclass(frozen=True)
class ReturnBatch:
    """Consecutive episodes of each strategy."""

    returns: FloatArray  # [strategy, episode]
    totals: FloatArray  # [strategy]: its steps, truncated episodes and undiscounted reward
    first_states: list[Labels]  # [strategy]: the states of its first episode


@dataclass
class ReturnSampler:
    """`report_progress` receives the mean number of finished episodes per strategy."""

    strategies: list[Strategy]
    gamma: float
    max_steps: int
    seed: Seed
    report_progress: Callable[[int], object] = lambda episode_count: None
    runner: StrategyRunner | None = None  # of the current strategy
    finished_count: int = 0  # the episodes of earlier strategies

    def sample(self, adapter: EnvAdapter, episode_count: int) -> Iterator[ReturnBatch]:
        """Sample `episode_count` episodes of each strategy. A single strategy can be resumed."""
        if len(self.strategies) > 1:
            adapters = [*(_copy_env(adapter) for _ in self.strategies[1:]), adapter]
            self.seed = make_seed_sequence(self.seed)  # fixes the entropy if the seed is None
            reset_seed = draw_entropy(self.seed) >> 97  # 31 bits
            envs = (_prepare_env(each, reset_seed) for each in adapters)
            return self.sample_paired(envs, episode_count)
        self.runner = self.runner or self._create_runner(adapter, self.strategies[0])
        return self._sample_batches(self.runner, episode_count, None)

    def sample_paired(
        self, envs: Iterable[_SeedableEnv], episode_count: int
    ) -> Iterator[ReturnBatch]:
        """Sample one strategy after another, each in its element of `envs`."""
        batches_by_strategy = []
        for (adapter, generators, needs_reset_seed), strategy in zip(
            envs, self.strategies, strict=True
        ):
            runner = self._create_runner(adapter, strategy)
            runner.reset_seed = None
            seeder = _EpisodeSeeder(generators, self.seed, runner if needs_reset_seed else None)
            with preserve_generators(generators.values()):
                batches = list(self._sample_batches(runner, episode_count, seeder))
            batches_by_strategy.append(batches)
            self.finished_count += episode_count
        for aligned in zip(*batches_by_strategy, strict=True):
            yield ReturnBatch(
                np.concatenate([batch.returns for batch in aligned]),
                np.concatenate([batch.totals for batch in aligned]),
                [batch.first_states[0] for batch in aligned],
            )

    def _create_runner(self, adapter: EnvAdapter, strategy: Strategy) -> StrategyRunner:
        return create_strategy_runner(adapter, strategy, self.max_steps, self.seed, is_frozen=True)

    def _sample_batches(
        self, runner: StrategyRunner, episode_count: int, seeder: _EpisodeSeeder | None
    ) -> Iterator[ReturnBatch]:
        def report_progress() -> None:
            self.report_progress((self.finished_count + runner.episodes) // len(self.strategies))

        def get_totals() -> FloatArray:
            return np.array([[runner.steps, runner.truncated, runner.total_reward]])

        last_episode = runner.episodes + episode_count
        while remaining_count := last_episode - runner.episodes:
            # The first batch is one episode, which reveals wrong labels and the generators in use.
            size = min(64 * runner.episodes or 1, MAX_BATCH_EPISODES, remaining_count)
            returns, totals = np.empty((1, size)), get_totals()
            seed_env, key = seeder.begin_batch() if seeder else (None, 0)
            runner.sample_returns(returns[0], self.gamma, report_progress, seed_env, key)
            report_progress()
            first_states = [step[0] for step in runner.first_steps]
            yield ReturnBatch(returns, get_totals() - totals, [first_states])


def sample_block_returns(
    gamma: float, blocks: Iterator[Block], strategies: list[Strategy]
) -> list[ReturnBatch]:
    """Sample in a worker. The episodes are independent, so the strategies share the environment."""
    batches: list[ReturnBatch] = []
    for block in blocks:
        sampler = ReturnSampler(strategies, gamma, block.max_steps, block.seed)
        if len(strategies) == 1:
            sampler.runner = block.create_runner(strategies[0])
            batches += sampler.sample(block.adapter, block.episode_count)
        else:
            envs = [(block.adapter, block.generators, block.needs_reset_seed)] * len(strategies)
            batches += sampler.sample_paired(envs, block.episode_count)
    return batches


def _prepare_env(adapter: EnvAdapter, reset_seed: int) -> _SeedableEnv:
    needs_reset_seed = requires_reset_seed(adapter.env, reset_seed)
    return adapter, inspect_state(adapter.env).generators | GLOBAL_GENERATORS, needs_reset_seed


class _EpisodeSeeder:
    """Seeds generators for each episode once they are found in use, and until then for each batch.

    If `runner` is given, each of its calls of reset() gets a seed too.
    """

    def __init__(self, generators: Generators, seed: Seed, runner: StrategyRunner | None) -> None:
        self.unused, self.seeds, self.runner = dict(generators), make_seed_sequence(seed), runner
        self.used: Generators = {}
        self.unused_states: dict[str, bytes] = {}

    def begin_batch(self) -> tuple[SeedFunction, int]:
        """Return the `seed_env` and `key` arguments of `StrategyRunner.sample_returns`."""
        for path, state in self.unused_states.items():
            if self._serialize_state(path) != state:
                self.used[path] = self.unused.pop(path)
        entropy = draw_entropy(*self.seeds.spawn(1))
        seed_used, runner = make_seed_function(self.used), self.runner
        make_seed_function(self.unused)(entropy)
        self.unused_states = {path: self._serialize_state(path) for path in self.unused}
        if runner is None:
            return seed_used, entropy >> 64

        def seed_generators_and_reset(episode_entropy: int) -> None:
            seed_used(episode_entropy)
            runner.reset_seed = episode_entropy >> 97  # 31 bits

        return seed_generators_and_reset, entropy >> 64

    def _serialize_state(self, path: str) -> bytes:
        return pickle.dumps(get_generator_state(self.unused[path]))


def _copy_env(adapter: EnvAdapter) -> EnvAdapter:
    """Return an exact copy if possible, so that no strategy inherits the state of another."""
    with suppress(Exception):  # the type depends on the object that cannot be copied
        env = copy.deepcopy(adapter.env)
        if not find_difference(inspect_state(adapter.env).digests, inspect_state(env).digests):
            return resolve_env(env)
    return adapter
