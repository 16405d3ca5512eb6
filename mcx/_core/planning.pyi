from collections.abc import Hashable, Sequence
from typing import Final, Self, final

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import PairVocabulary
from mcx._core.values import ValueTable
from mcx.common.types import BoolArray, FloatArray
from mcx.policies.policy import Policy

type _Counts = tuple[NDArray[np.void], NDArray[np.uint8], NDArray[np.void], list[int]]

@final
class SparseRows:
    def __new__(
        cls,
        state_offsets: NDArray[np.int64],
        offsets: NDArray[np.int64],
        next_states: NDArray[np.int32],
        weights: FloatArray,
    ) -> Self: ...
    def summarize_pairs(self, rewards: FloatArray) -> FloatArray: ...
    def compute_expectations(self, values: FloatArray) -> FloatArray: ...
    def find_best_pairs(self, pair_values: FloatArray) -> NDArray[np.int64]: ...
    def find_descending_pairs(self, levels: NDArray[np.int32]) -> BoolArray: ...

class ValueIterator:
    def __init__(
        self, mdp: SparseRows, rewards: FloatArray, initial_values: FloatArray
    ) -> None: ...
    def iterate_relative_values(
        self, start: FloatArray, tolerance: float, evaluates: bool
    ) -> tuple[NDArray[np.int64], FloatArray, float, bool]: ...
    def run_backward_induction(
        self,
        terminates: bool,
        gamma: float,
        step_count: int,
        tolerance: float,
        pairs: NDArray[np.int64] | None,
        outcome_rewards: FloatArray | None,
        history: FloatArray | None,
        pair_history: NDArray[np.int64] | None,
    ) -> tuple[FloatArray, bool]: ...

EVALUATION_SWEEPS: Final[int]
TRANSITION_DTYPE: np.dtype[np.void]
TIMING_DTYPE: np.dtype[np.void]

class TransitionCounts: ...

def export_table(
    table: ValueTable,
) -> tuple[
    tuple[PairVocabulary, NDArray[np.void], NDArray[np.void]],
    _Counts | None,
]: ...
def merge_counts(
    table: ValueTable,
    vocabulary: PairVocabulary,
    transitions: NDArray[np.void],
    flags: NDArray[np.uint8],
    timings: NDArray[np.void],
    max_lengths: Sequence[int],
) -> None: ...
def export_model(
    table: ValueTable,
) -> tuple[NDArray[np.int64], NDArray[np.int32], FloatArray, _Counts]: ...
def write_values(
    table: ValueTable, cell_indices: NDArray[np.int32], values: FloatArray
) -> None: ...
def get_count_totals(table: ValueTable) -> tuple[int, int]: ...

@final
class PolicySweeper:
    def __new__(
        cls,
        mdp: SparseRows,
        rewards: FloatArray,
        termination: FloatArray,
        gamma: float,
        order: NDArray[np.int64],
        is_symmetric: bool,
    ) -> Self: ...
    def improve_policy(
        self,
        pairs: NDArray[np.int64],
        values: FloatArray,
        margins: FloatArray,
        tolerance: float,
        max_change: float = ...,
    ) -> bool: ...
    def evaluate_policy(self, values: FloatArray, extrapolates: bool) -> float: ...
    def precondition(self, rewards: FloatArray) -> FloatArray: ...

class MarkovTest: ...

class Agent:
    reads_durations: bool
    @property
    def table(self) -> Policy: ...

class Explorer(Agent):
    reward_rate: float
    may_focus: bool
    stratifies: bool
    def __init__(
        self,
        table: ValueTable,
        gamma: float,
        uses_coverage: bool,
        backups_per_step: float,
        adapts_gamma: bool = ...,
        tests_markov: bool = ...,
    ) -> None: ...
    @property
    def contender_share(self) -> float: ...
    @property
    def truncation_range(self) -> tuple[int, int]: ...
    def copy_state_values(self) -> FloatArray: ...
    def test_markov_property(self) -> float: ...
    def drop_counts(self) -> None: ...
    @property
    def has_hidden_state(self) -> bool: ...
    def add_legal_actions(
        self, state: Hashable, actions: tuple[Hashable, ...], mask: bytes
    ) -> None: ...
    def plan_round(self) -> tuple[PairVocabulary, FloatArray]: ...
