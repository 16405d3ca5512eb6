import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcx._core.episodes import EpisodeStore
from mcx.common.types import FloatArray

def summarize_probabilities(store: EpisodeStore) -> FloatArray: ...
def compute_mixture_probabilities(
    lengths: ArrayLike,
    pairs: ArrayLike,
    loggers: ArrayLike,
    pair_groups: ArrayLike,
    pair_probabilities: FloatArray,
    logger_transitions: FloatArray,
) -> tuple[FloatArray, int]: ...

class PerDecisionWeights:
    def __init__(self, lengths: ArrayLike, log_ratios: NDArray[np.float64]) -> None: ...
    def estimate_mean_return(
        self, rewards: NDArray[np.float64], gamma: float
    ) -> tuple[float, NDArray[np.float64]]: ...

def compute_start_samples(
    store: EpisodeStore,
    target: NDArray[np.float64],
    by_step: bool,
    gamma: float,
    sampling: dict[str, float],
) -> tuple[NDArray[np.float64], NDArray[np.int64]]: ...

class LoggedSteps:
    def __init__(
        self,
        lengths: ArrayLike,
        pairs: ArrayLike,
        rewards: FloatArray,
        weights: FloatArray | None,
        pair_states: ArrayLike,
        state_count: int,
    ) -> None: ...
    def has_state_at_two_times(self) -> bool: ...
    def count_transitions(
        self, episodes: ArrayLike
    ) -> tuple[FloatArray, FloatArray, NDArray[np.int64], FloatArray]: ...
    def write_residuals(
        self,
        episodes: ArrayLike,
        action_values: FloatArray,
        state_values: FloatArray,
        gamma: float,
        out: FloatArray,
    ) -> None: ...
    def accumulate_residuals(self, residuals: FloatArray, traces: FloatArray) -> FloatArray: ...
    def compute_history_products(
        self, signal: FloatArray, residuals: FloatArray, pair_weights: FloatArray
    ) -> FloatArray: ...
