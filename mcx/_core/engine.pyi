from collections.abc import Callable, Hashable
from typing import Any, TypedDict

from numpy.typing import ArrayLike

from mcx._core.envs import TransitionSource
from mcx._core.rng import RandomStream
from mcx._core.values import ValueTable
from mcx.common.types import BoolArray, FloatArray, Labels, Seed, StrategyRows
from mcx.envs.adapter import EnvAdapter
from mcx.mdp.action_schedule import ActionSchedule

class PairProbabilities: ...

class ScheduleTable:
    def __init__(self, schedule: ActionSchedule, actions: Labels, max_steps: int) -> None: ...

class ActionSampler:
    returns_only: bool
    def __init__(
        self,
        source: TransitionSource,
        strategy: StrategyRows | None,
        exploring_starts: bool,
        schedule: ActionSchedule | None = None,
        max_steps: int = 0,
    ) -> None: ...
    @property
    def source(self) -> TransitionSource: ...
    @property
    def probabilities(self) -> memoryview[float]: ...
    @property
    def schedule(self) -> ScheduleTable | None: ...
    def find_scheduled_steps(self, states: ArrayLike, ages: ArrayLike) -> BoolArray: ...

class EnvRunner:
    epsilon: float
    reset_seed: int | None
    reads_durations: bool
    def __init__(self, adapter: EnvAdapter, max_steps: int, seed: Seed) -> None: ...
    @property
    def actions(self) -> tuple[Hashable, ...]: ...
    @property
    def episodes(self) -> int: ...
    @property
    def steps(self) -> int: ...
    @property
    def truncated(self) -> int: ...
    @property
    def total_reward(self) -> float: ...
    @property
    def age(self) -> int: ...
    def record_steps(self) -> tuple[list[tuple[Any, ...]], Hashable, list[bytes], bytes | None]: ...

class StrategyRunner(EnvRunner):
    def __init__(
        self,
        adapter: EnvAdapter,
        max_steps: int,
        seed: Seed,
        policy: ValueTable | None,
        compute_row: Callable[[Hashable, BoolArray], list[float]] | None,
        caches_rows: bool,
        schedule: ActionSchedule | None = None,
    ) -> None: ...
    @property
    def first_steps(self) -> list[tuple[Any, ...]]: ...
    def sample_returns(
        self,
        returns: FloatArray,
        gamma: float,
        report_progress: Callable[[], object],
        seed_env: Callable[[int], None] | None,
        key: int,
    ) -> None: ...
    def sample_steps(
        self, step_count: int, seed_env: Callable[[int], None] | None, key: int
    ) -> FloatArray: ...

def reseed_stream(random: RandomStream, key: int) -> None: ...

class JointTable: ...
class Rollout: ...
class SimulatorRollout(Rollout): ...

class _EpisodeTotals(TypedDict):
    episodes: int
    steps: int
    truncated: int
    reward: float

class RolloutBlock: ...

class BlockScheduler:
    @property
    def totals(self) -> _EpisodeTotals: ...
