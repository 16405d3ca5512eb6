from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

class Buffer: ...

def list_instruction_sets() -> list[str]: ...
def use_instruction_set(name: str) -> None: ...
def compute_levels(
    sources: NDArray[np.int32], targets: NDArray[np.int32], thresholds: NDArray[np.int64]
) -> NDArray[np.int32]: ...

KERNEL_LIMITS: tuple[int, int, int, int, float]

class ReentrantLock: ...

class ThreadPool:
    def __init__(
        self, worker_count: int, submit: Callable[[Callable[[], None]], object]
    ) -> None: ...
