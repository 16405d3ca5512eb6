"""A copy of everything in a `Policy`, for checkpoints, pickles and merging."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import PairVocabulary
from mcx.mdp.action_schedule import ActionSchedule
from mcx.mdp.objectives import Objective


class Counts(NamedTuple):
    transitions: NDArray[np.void]  # pair -1 holds the start states; next state -1 is terminal
    pair_flags: NDArray[np.uint8]
    max_lengths: Sequence[int]  # of the terminated episodes, and of the truncated ones
    objective: Objective | None


class Snapshot(NamedTuple):
    actions: Sequence[Hashable] | None  # the declared actions, equal to vocabulary.actions
    vocabulary: PairVocabulary
    cells: NDArray[np.void]  # Q, by pair
    state_cells: NDArray[np.void]  # V, by state; or empty
    counts: Counts | None
    schedule: ActionSchedule | None
