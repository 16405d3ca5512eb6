"""Episode sampling through step() on joblib's workers."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import batched, chain, takewhile
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
lazy import joblib

from mcx._core.engine import StrategyRunner
from mcx._core.rng import make_seed_sequence
from mcx.common.optional_packages import require_package
from mcx.data.episodes import Episodes
from mcx.policies.strategies import Strategy
from mcx.runners.backends.sequential import create_strategy_runner, pack_episodes, record_batches
from mcx.runners.env_factory import EnvFactory, Payload
from mcx.runners.env_seeder import EnvSeeder, open_seeder
from mcx.runners.generators import control_generators, draw_entropy, seed_generators
from mcx.runners.independence import ReplayCheck
from mcx.runners.sampling_config import SamplingConfig

MIN_BLOCK_EPISODES = 4
MAX_BLOCK_EPISODES = 10_000
BLOCKS_PER_ROUND = 64
MAX_PRIOR_EPISODES = 100  # of the replay check
# If the strategies take more bytes than this, each worker receives them once per round.
LARGE_PAYLOAD_BYTES = 100_000
# The time to pickle, send and load them, relative to pickling alone.
TRANSFER_COST = 8

type TaskResult[Result] = tuple[Payload[list[Result]], float]  # with the seconds per episode
type BlockFunction[Result] = Callable[[list[Block], list[Strategy]], list[Result]]


class Block(NamedTuple):
    """Episodes that depend on `seed` alone. `seeder` seeds each of their calls of reset()."""

    seeder: EnvSeeder
    max_steps: int
    seed: np.random.SeedSequence
    episode_count: int

    def create_runner(self, strategy: Strategy) -> StrategyRunner:
        adapter = self.seeder.adapter
        return create_strategy_runner(adapter, strategy, self.max_steps, self.seed, is_frozen=True)


@contextmanager
def create_joblib_pool(n_jobs: int) -> Iterator[Any]:
    """Yield workers of joblib's current backend, which return their results lazily and in order."""
    require_package("joblib", f"n_jobs={n_jobs}", "parallel")
    with joblib.Parallel(n_jobs=n_jobs, return_as="generator", batch_size=1) as pool:
        yield pool


def log_serial_fallback(n_jobs: int, reason: str) -> None:
    """Tell the user why the work runs in the calling process."""
    logging.getLogger("mcx").warning("mcx ignores n_jobs=%s, because %s", n_jobs, reason)


@contextmanager
def open_collector(config: SamplingConfig) -> Iterator[ParallelCollector | None]:
    """Yield a collector with its workers, or None if `config.n_jobs` is None."""
    if config.n_jobs is None:
        yield None
        return
    with create_joblib_pool(config.n_jobs) as pool:
        yield ParallelCollector(config, pool)


class ParallelCollector:
    """Samples blocks of episodes, each with its own seed.

    The blocks depend only on the episode count, so the worker count does not affect the results.
    A round that is shorter than the transfer of its strategies therefore runs in this process.
    If copies of the environment would sample another distribution, the original samples all.
    """

    def __init__(self, config: SamplingConfig, pool: Any) -> None:
        self.config = config
        self.pool = pool
        self.factory = EnvFactory(config.env)
        self.seeds = make_seed_sequence(config.seed)
        self.entropy = draw_entropy(self.seeds)
        self.is_parallel: bool | None = None  # decided in the first round
        self.is_env_seeded = False
        self.episode_seconds = self.transfer_seconds = 0.0

    def play(self, strategy: Strategy, episode_count: int) -> Iterator[Episodes]:
        """Sample one round of `episode_count` episodes, and yield them in batches."""
        if batches := self.map_blocks(_record_blocks, [strategy], episode_count):
            yield from batches
            return
        seed = self.seeds.spawn(1)[0] if self.is_env_seeded else self.seeds
        runner = create_strategy_runner(
            self.config.adapter, strategy, self.config.max_steps, seed, is_frozen=True
        )
        if self.is_env_seeded:
            runner.reset_seed = None
        self.is_env_seeded = True
        yield from record_batches(runner, episode_count)

    def map_blocks[Result](
        self, function: BlockFunction[Result], strategies: list[Strategy], episode_count: int
    ) -> Iterator[Result] | None:
        """Return the results of `function` on the blocks of a round, in order.

        Return None if the episodes must be sampled serially.
        """
        if self.is_parallel is None and (reason := self.factory.find_copy_difference()):
            self._disable_workers(reason)
        if self.is_parallel is False:
            return None
        payload, seeds, max_steps = Payload(strategies), self.seeds, self.config.max_steps
        blocks = ((seeds.spawn(1)[0], size) for size in _split_round(episode_count))
        run_blocks = partial(_run_blocks, function, self.factory, payload, max_steps, self.entropy)
        if self.is_parallel and episode_count * self.episode_seconds < self.transfer_seconds:
            return self._unpack_results([run_blocks(list(blocks))])
        groups = batched(blocks, self._count_task_blocks(payload, episode_count), strict=False)
        tasks = map(joblib.delayed(run_blocks), groups)
        if self.is_parallel or self.config.independent_episodes:
            self.is_parallel = True
            return self._unpack_results(self.pool(tasks))
        prior_count = min(episode_count // BLOCKS_PER_ROUND + 1, MAX_PRIOR_EPISODES)
        check = ReplayCheck(self.factory, payload, max_steps, prior_count * len(strategies))
        return self._run_with_check(check, tasks)

    def _run_with_check(self, check: ReplayCheck, tasks: Iterator[Any]) -> Iterator[Any] | None:
        """Run `check` beside the first of `tasks`, to add little latency."""
        tasks = takewhile(lambda _: self.is_parallel is not False, tasks)
        with control_generators():  # threads may draw from them for blocks that are discarded
            if reason := check.record():
                self._disable_workers(reason)
                return None
            results = self.pool(chain([joblib.delayed(check.find_serial_fallback_reason)()], tasks))
            if reason := next(results):
                self._disable_workers(reason)
                deque(results, maxlen=0)  # cancelling the tasks would restart the workers
                return None
        self.is_parallel = True
        return self._unpack_results(results)

    def _count_task_blocks(self, payload: Payload[Any], episode_count: int) -> int:
        """Return the blocks per task, and set `transfer_seconds` if `payload` is large."""
        worker_count = int(joblib.effective_n_jobs(self.config.n_jobs))
        if worker_count == 1:
            return BLOCKS_PER_ROUND // 8
        start_time = perf_counter()
        if len(payload.data) <= LARGE_PAYLOAD_BYTES:
            return 1
        self.transfer_seconds = TRANSFER_COST * (perf_counter() - start_time)
        return min(episode_count // MIN_BLOCK_EPISODES, BLOCKS_PER_ROUND) // worker_count + 2

    def _unpack_results[Result](self, results: Iterable[TaskResult[Result]]) -> Iterator[Result]:
        for payload, episode_seconds in results:
            self.episode_seconds = episode_seconds
            yield from payload.value

    def _disable_workers(self, reason: str) -> None:
        log_serial_fallback(self.pool.n_jobs, reason)
        self.is_parallel = False
        self.seeds = make_seed_sequence(self.config.seed)  # without the discarded blocks' children


def _split_round(episode_count: int) -> Iterator[int]:
    """Yield block sizes. The last ones decrease, so that the workers finish together."""
    max_size = min(max(episode_count // BLOCKS_PER_ROUND, MIN_BLOCK_EPISODES), MAX_BLOCK_EPISODES)
    while episode_count:
        size = min(max_size, episode_count // 3 + 1)
        episode_count -= size
        yield size


def _run_blocks[Result](
    function: BlockFunction[Result],
    factory: EnvFactory,
    strategies: Payload[list[Strategy]],
    max_steps: int,
    entropy: int,
    seeds_and_sizes: Sequence[tuple[np.random.SeedSequence, int]],
) -> TaskResult[Result]:
    loaded_strategies = strategies.value  # first, since loading may reset the globals of a class
    # All tasks use one entropy, so that they agree on whatever is drawn only once.
    with open_seeder(factory.open(), entropy, True) as seeder:
        blocks = [Block(seeder, max_steps, seed, size) for seed, size in seeds_and_sizes]
        start_time = perf_counter()
        results = function(blocks, loaded_strategies)
        seconds = perf_counter() - start_time
    return Payload(results), seconds / sum(block.episode_count for block in blocks)


def _record_blocks(blocks: list[Block], strategies: list[Strategy]) -> list[Episodes]:
    records = []
    for block in blocks:
        runner = block.create_runner(strategies[0])
        env_seed, reset_seeds = make_seed_sequence(block.seed).spawn(2)
        seed_generators(block.seeder.generators, draw_entropy(env_seed))
        for word in reset_seeds.generate_state(block.episode_count).tolist():
            runner.reset_seed = word >> 1  # some environments accept 31 bits
            records.append(runner.record_steps())
    return [pack_episodes(runner.actions, records)]
