from collections.abc import Callable, Iterable
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from mcx._core.common import ThreadPool
from mcx.common.types import BoolArray, Float32Array, FloatArray
from mcx.mdp.compiled_simulator import CompiledSimulator

BLOCK_RECORDS: int
MAX_BLOCK_COUNT: int
MAX_LAYER_COUNT: int
MAX_STREAM_COUNT: int
SAMPLE_COLUMNS: tuple[int, int, int]
TICK_STEPS: int
TILE_SIZE: int

class TaskOwner: ...

@final
class Network:
    def __new__(cls, sizes: Iterable[int]) -> Network: ...
    @property
    def sizes(self) -> tuple[int, ...]: ...
    @property
    def parameters(self) -> Float32Array: ...
    @property
    def offsets(self) -> FloatArray: ...
    @property
    def scales(self) -> FloatArray: ...
    def assign(self, other: Network) -> None: ...
    def split_layers(self, parameters: Float32Array) -> list[Float32Array]: ...
    def find_best_actions(
        self, states: FloatArray, masks: NDArray[np.uint8] | None
    ) -> NDArray[np.int32]: ...

def compute_policy_gradient(
    network: Network,
    samples: FloatArray,
    advantage_scale: float,
    temperature: float,
    uniform_share: float,
) -> Float32Array: ...

@final
class RecordSimulator:
    def __new__(cls, simulator: CompiledSimulator) -> RecordSimulator: ...
    def read_masks(self, states: FloatArray) -> BoolArray: ...

class Actor: ...

@final
class NetworkActor(Actor):
    def __new__(cls, network: Network) -> NetworkActor: ...

@final
class StrategyActor(Actor):
    def __new__(
        cls,
        compute_rows: Callable[[FloatArray, BoolArray], FloatArray],
        entry_point: Any = None,
        parameters: Iterable[float] = (),
    ) -> StrategyActor: ...

@final
class StreamSampler(TaskOwner):
    def __new__(
        cls,
        simulator: RecordSimulator,
        actor: Actor,
        stream_count: int,
        max_steps: int,
        gamma: float | None,
        key: int,
        thread_pool: ThreadPool | None,
        records_trace: bool = False,
    ) -> StreamSampler: ...
    @property
    def stream_count(self) -> int: ...
    @property
    def unit_count(self) -> int: ...
    @property
    def totals(self) -> dict[str, Any]: ...
    def sample(self, count: int) -> FloatArray: ...
    def pop_trace(self) -> tuple[FloatArray, FloatArray, BoolArray | None]: ...

@final
class BranchSampler(TaskOwner):
    horizon: int
    challenge_probability: float
    randomness: float
    def __new__(
        cls,
        simulator: RecordSimulator,
        network: Network,
        block_count: int,
        time_limit: int | None,
        max_steps: int,
        gamma: float | None,
        key: int,
        thread_pool: ThreadPool | None,
    ) -> BranchSampler: ...
    @property
    def totals(self) -> dict[str, Any]: ...
    @property
    def mean_length(self) -> float: ...
    def pop_statistics(self) -> tuple[float, float, FloatArray]: ...
    def sample(self, tick_count: int, side_task: Callable[[], object]) -> FloatArray: ...
