from collections.abc import Hashable, Sequence
from typing import Final, Self, final

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import PairVocabulary
from mcx._core.values import ValueTable
from mcx.common.types import BoolArray, FloatArray, IndexArray
from mcx.policies.policy import Policy

@final
class OutcomeTable:
    def __new__(
        cls,
        offsets: NDArray[np.int64],
        next_states: NDArray[np.int32],
        weights: FloatArray,
        action_count: int,
    ) -> Self: ...
    @property
    def state_count(self) -> int: ...
    @property
    def action_count(self) -> int: ...
    @property
    def pair_count(self) -> int: ...
    @property
    def outcome_count(self) -> int: ...
    def summarize_pairs(self, rewards: FloatArray) -> FloatArray: ...
    def compute_expectations(self, values: FloatArray) -> FloatArray: ...
    def compute_minima(self, levels: NDArray[np.int32]) -> NDArray[np.int32]: ...
    def sweep_states(
        self, order: NDArray[np.int64], rewards: FloatArray, values: FloatArray
    ) -> None: ...
    def compute_max_returns(
        self, rewards: FloatArray, allowed: BoolArray, next_returns: FloatArray, gamma: float
    ) -> FloatArray: ...

TRANSITION_DTYPE: np.dtype[np.void]

class TransitionCounts: ...

def export_table(
    table: ValueTable,
) -> tuple[
    tuple[PairVocabulary, NDArray[np.void], NDArray[np.void]],
    tuple[NDArray[np.void], NDArray[np.uint8], list[int]] | None,
]: ...
def merge_counts(
    table: ValueTable,
    vocabulary: PairVocabulary,
    transitions: NDArray[np.void],
    flags: NDArray[np.uint8],
    max_lengths: Sequence[int],
) -> None: ...

@final
class PolicySweeper:
    def __new__(
        cls,
        table: OutcomeTable,
        rewards: FloatArray,
        termination: FloatArray,
        gamma: float,
        order: NDArray[np.int64],
    ) -> Self: ...
    def improve_policy(
        self, actions: IndexArray, values: FloatArray, margins: FloatArray, tolerance: float
    ) -> bool: ...
    def evaluate_policy(self, values: FloatArray, sweep_count: int) -> None: ...

class EmpiricalModel:
    state_count: Final[int]
    pair_count: Final[int]
    outcome_count: Final[int]
    horizon: Final[int]
    work: Final[float]
    has_termination: Final[bool]
    has_unknown_state: Final[bool]
    starts: Final[memoryview]
    untried_counts: Final[memoryview]
    counts: Final[memoryview]
    rewards: Final[memoryview]
    reward_variances: Final[memoryview]
    probabilities: Final[memoryview]
    outcome_rewards: Final[memoryview]
    is_allowed: Final[memoryview]
    has_incumbent: Final[memoryview]
    def __init__(self, table: ValueTable) -> None: ...
    def get_offsets(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
    def get_next_states(self) -> NDArray[np.int32]: ...
    def solve(
        self,
        gamma: float,
        values: FloatArray,
        choices: NDArray[np.int32] | None,
        improves: bool,
        tolerance: float,
        max_work: float,
    ) -> tuple[NDArray[np.int32], bool]: ...
    def run_backward_induction(
        self, choices: NDArray[np.int32] | None, step_count: int, history: FloatArray | None
    ) -> FloatArray: ...
    def average_action_values(self, history: FloatArray, step_count: int) -> FloatArray: ...
    def compute_action_values(
        self, gamma: float, values: FloatArray
    ) -> tuple[FloatArray, FloatArray]: ...
    def find_choices(self, action_values: FloatArray | None) -> NDArray[np.int32]: ...
    def write_values(
        self, action_values: FloatArray, choices: NDArray[np.int32], keeps_ties: bool
    ) -> None: ...

class MarkovTest: ...

class Agent:
    @property
    def table(self) -> Policy: ...

class Explorer(Agent):
    def __init__(
        self, table: ValueTable, gamma: float, uses_coverage: bool, backups_per_step: float
    ) -> None: ...
    @property
    def has_hidden_state(self) -> bool: ...
    def add_legal_actions(
        self, state: Hashable, actions: tuple[Hashable, ...], mask: bytes
    ) -> None: ...
    def plan_round(self) -> tuple[PairVocabulary, FloatArray]: ...
