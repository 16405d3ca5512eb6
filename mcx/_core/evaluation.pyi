from collections.abc import Iterable
from typing import Any

from numpy.typing import ArrayLike, NDArray

from mcx._core.common import ThreadPool
from mcx._core.engine import ActionSampler, BlockScheduler, _EpisodeTotals
from mcx.common.types import Seed

MAX_STRATEGY_COUNT: int
MAX_BATCH_COUNT: int

class ReturnAccumulator:
    def __init__(self, strategy_count: int, batch_size: int) -> None: ...
    @property
    def episode_count(self) -> int: ...
    def add_returns(self, returns: ArrayLike, truncated_counts: ArrayLike) -> None: ...
    def get_sums(self) -> tuple[Any, ...]: ...

class ReturnEvaluator(BlockScheduler):
    def __init__(
        self,
        sampler: ActionSampler,
        max_steps: int,
        seed: Seed,
        thread_pool: ThreadPool | None,
        gamma: float,
        batch_size: int,
    ) -> None: ...
    def advance(self, episode_count: int) -> None: ...
    def get_accumulators(self) -> list[ReturnAccumulator]: ...

class EpisodeCollector(BlockScheduler):
    def __init__(
        self, sampler: ActionSampler, max_steps: int, seed: Seed, thread_pool: ThreadPool | None
    ) -> None: ...
    def advance(self, episode_count: int) -> None: ...
    def pop_columns(self) -> list[NDArray[Any]]: ...

class PairedEvaluator(ReturnEvaluator):
    def __init__(
        self,
        sampler: ActionSampler,
        max_steps: int,
        seed: Seed,
        thread_pool: ThreadPool | None,
        gamma: float,
        batch_size: int,
        other_samplers: Iterable[ActionSampler],
    ) -> None: ...

class TrajectorySampler:
    def __init__(
        self, sampler: ActionSampler, max_steps: int, key: int, is_paired: bool
    ) -> None: ...
    @property
    def state(self) -> int: ...
    @property
    def totals(self) -> _EpisodeTotals: ...
    @property
    def accumulator(self) -> ReturnAccumulator: ...
    def advance(self, step_count: int) -> None: ...
