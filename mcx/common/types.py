"""Type aliases that several layers share."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Seed = int | Sequence[int] | np.random.SeedSequence | None
type Labels = Sequence[Hashable]
type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.integer[Any]]
type Float32Array = NDArray[np.float32]
type BoolArray = NDArray[np.bool_]
# A strategy for the engine: probabilities [state, action], or a function of states and masks.
type StrategyRows = FloatArray | Callable[[Labels, BoolArray], FloatArray]
