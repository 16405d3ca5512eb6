"""Episode sampling through step() on joblib's workers."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, takewhile
from time import perf_counter
from typing import Any, Self

import numpy as np
lazy import joblib

from mcx._core.engine import StrategyRunner
from mcx._core.rng import make_seed_sequence
from mcx.common.types import Seed
from mcx.common.validation import check_jobs
from mcx.data.episodes import Episodes
from mcx.envs.adapter import EnvAdapter, EnvLike, resolve_env
from mcx.policies.strategies import Strategy
from mcx.runners.backends.sequential import create_strategy_runner, pack_episodes, record_episodes
from mcx.runners.env_factory import EnvFactory, Payload
from mcx.runners.generators import Generators, draw_entropy, make_seed_function
from mcx.runners.independence import find_parallel_obstacle, requires_reset_seed

MIN_BLOCK_EPISODES = 4
MAX_BLOCK_EPISODES = 10_000
BLOCKS_PER_ROUND = 64
MAX_PROBE_EPISODES = 100
# If the strategies take more bytes than this, each worker receives them once per round.
LARGE_PAYLOAD_BYTES = 100_000
# The time to pickle, send and load them, relative to pickling alone.
TRANSFER_COST = 8

type TaskResult[Result] = tuple[Payload[list[Result]], float]  # with the seconds per episode
# It must finish each block before it takes the next.
type BlockFunction[Result] = Callable[[Iterator[Block], list[Strategy]], list[Result]]


@dataclass(frozen=True)
class Block:
    """The episodes to sample from one environment, which is already seeded."""

    adapter: EnvAdapter
    generators: Generators
    needs_reset_seed: bool
    max_steps: int
    seed: np.random.SeedSequence
    episode_count: int

    def create_runner(self, strategy: Strategy) -> StrategyRunner:
        """Return a runner that seeds its first reset() only if `needs_reset_seed`."""
        runner = create_strategy_runner(
            self.adapter, strategy, self.max_steps, self.seed, is_frozen=True
        )
        if not self.needs_reset_seed:
            runner.reset_seed = None
        return runner


@contextmanager
def create_joblib_pool(n_jobs: int) -> Iterator[Any]:
    """Yield workers of joblib's current backend, which return their results lazily and in order."""
    try:
        pool = joblib.Parallel(n_jobs=check_jobs(n_jobs), return_as="generator", batch_size=1)
    except ImportError as error:
        raise ImportError(f"n_jobs={n_jobs} needs joblib: install mcx[parallel]") from error
    with pool:
        yield pool


def log_serial_fallback(n_jobs: int, reason: str) -> None:
    """Tell the user why the work runs in the calling process."""
    logging.getLogger("mcx").warning("mcx ignores n_jobs=%s, because %s", n_jobs, reason)


class ParallelCollector:
    """A context manager that samples blocks of episodes, each with its own seed.

    The blocks depend only on the episode count, so the worker count does not affect the results.
    A round that is shorter than the transfer of its strategies therefore runs in this process.
    If copies of `env` would sample another distribution, `adapter.env` samples all episodes.
    """

    def __init__(
        self, env: EnvLike, adapter: EnvAdapter, max_steps: int, seed: Seed, n_jobs: int
    ) -> None:
        self.adapter, self.max_steps, self.n_jobs = adapter, max_steps, n_jobs
        self.factory, self.seed, self.seeds = EnvFactory(env), seed, make_seed_sequence(seed)
        self.reset_seed = draw_entropy(self.seeds) >> 97  # 31 bits
        self.is_parallel: bool | None = None  # decided in the first round
        self.is_env_seeded = False
        self.episode_seconds = self.transfer_seconds = 0.0
        self.exit_stack = ExitStack()

    def __enter__(self) -> Self:
        self.pool = self.exit_stack.enter_context(create_joblib_pool(self.n_jobs))
        return self

    def __exit__(self, *error: Any) -> None:
        self.exit_stack.__exit__(*error)

    def play(self, strategy: Strategy, episode_count: int) -> Iterator[Episodes]:
        """Sample one round of `episode_count` episodes, and yield them in batches."""
        if batches := self.map_blocks(_record_blocks, [strategy], episode_count):
            yield from batches
            return
        seed = self.seeds.spawn(1)[0] if self.is_env_seeded else self.seeds
        runner = create_strategy_runner(
            self.adapter, strategy, self.max_steps, seed, is_frozen=True
        )
        if self.is_env_seeded:
            runner.reset_seed = None
        self.is_env_seeded = True
        for size in _split_round(episode_count):
            yield record_episodes(runner, size)

    def map_blocks[Result](
        self, function: BlockFunction[Result], strategies: list[Strategy], episode_count: int
    ) -> Iterator[Result] | None:
        """Return the results of `function` on the blocks of a round, in order.

        Return None if the episodes must be sampled serially.
        """
        if self.is_parallel is None and (reason := self.factory.find_pickling_error()):
            self._disable_workers(reason)
        if self.is_parallel is False:
            return None
        payload, seeds = Payload(strategies), self.seeds
        blocks = ((seeds.spawn(1)[0], size) for size in _split_round(episode_count))
        run_blocks = partial(
            _run_blocks, function, self.factory, payload, self.max_steps, self.reset_seed
        )
        if self.is_parallel and episode_count * self.episode_seconds < self.transfer_seconds:
            return self._unpack_results([run_blocks(list(blocks))])
        groups = batched(blocks, self._count_task_blocks(payload, episode_count), strict=False)
        tasks: Iterator[Any] = map(joblib.delayed(run_blocks), groups)
        if self.is_parallel is None:  # the test runs beside the first blocks, to add no latency
            count = min(episode_count // BLOCKS_PER_ROUND + 1, MAX_PROBE_EPISODES)
            probe = joblib.delayed(_run_probe)(self.factory, payload, self.max_steps, count)
            tasks = chain([probe], takewhile(lambda _: self.is_parallel is not False, tasks))
        results = self.pool(tasks)
        if self.is_parallel is None and (reason := next(results)):
            self._disable_workers(reason)
            deque(results, maxlen=0)  # cancelling the tasks in progress would restart the workers
            return None
        self.is_parallel = True
        return self._unpack_results(results)

    def _count_task_blocks(self, payload: Payload[Any], episode_count: int) -> int:
        """Return the blocks per task, and set `transfer_seconds` if `payload` is large."""
        worker_count, start_time = int(joblib.effective_n_jobs(self.n_jobs)), perf_counter()
        if worker_count == 1:
            return BLOCKS_PER_ROUND // 8
        if len(payload.data) <= LARGE_PAYLOAD_BYTES:
            return 1
        self.transfer_seconds = TRANSFER_COST * (perf_counter() - start_time)
        return min(episode_count // MIN_BLOCK_EPISODES, BLOCKS_PER_ROUND) // worker_count + 2

    def _unpack_results[Result](self, results: Iterable[TaskResult[Result]]) -> Iterator[Result]:
        for payload, episode_seconds in results:
            self.episode_seconds = episode_seconds
            yield from payload.value

    def _disable_workers(self, reason: str) -> None:
        log_serial_fallback(self.n_jobs, reason)
        self.is_parallel = False
        self.seeds = make_seed_sequence(self.seed)  # without the children of discarded blocks


def _split_round(episode_count: int) -> Iterator[int]:
    """Yield block sizes. The last ones decrease, so that the workers finish together."""
    max_size = min(max(episode_count // BLOCKS_PER_ROUND, MIN_BLOCK_EPISODES), MAX_BLOCK_EPISODES)
    while episode_count:
        size = min(max_size, episode_count // 3 + 1)
        episode_count -= size
        yield size


def _run_probe(
    factory: EnvFactory, strategies: Payload[list[Strategy]], max_steps: int, episode_count: int
) -> str | None:
    reasons = (
        find_parallel_obstacle(factory, strategy, max_steps, episode_count)
        for strategy in strategies.value
    )
    return next(filter(None, reasons), None)


def _run_blocks[Result](
    function: BlockFunction[Result],
    factory: EnvFactory,
    strategies: Payload[list[Strategy]],
    max_steps: int,
    reset_seed: int,
    seeds_and_sizes: Sequence[tuple[np.random.SeedSequence, int]],
) -> TaskResult[Result]:
    loaded_strategies = strategies.value  # first, since loading may reset the globals of a class
    with factory.open() as env:
        # All tasks use one seed here, so that they agree on whatever only the first reset draws.
        needs_reset_seed, adapter = requires_reset_seed(env, reset_seed), resolve_env(env)
        with factory.control_generators(env) as generators:
            seed_generators = make_seed_function(generators)

            def iterate_blocks() -> Iterator[Block]:
                for seed, size in seeds_and_sizes:
                    seed_generators(draw_entropy(seed))
                    block_seed = make_seed_sequence(seed).spawn(1)[0]
                    yield Block(adapter, generators, needs_reset_seed, max_steps, block_seed, size)

            start_time = perf_counter()
            results = function(iterate_blocks(), loaded_strategies)
            seconds = perf_counter() - start_time
    return Payload(results), seconds / sum(size for _, size in seeds_and_sizes)


def _record_blocks(blocks: Iterator[Block], strategies: list[Strategy]) -> list[Episodes]:
    played = []
    for block in blocks:
        runner = block.create_runner(strategies[0])
        played += [runner.play_episode() for _ in range(block.episode_count)]
    return [pack_episodes(runner.actions, played)]
