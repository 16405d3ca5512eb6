"""A copy of everything in a `Policy`, for checkpoints, pickles and merging."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import PairVocabulary
from mcx.mdp.action_schedule import ActionSchedule
from mcx.mdp.count_comparison import Transitions, split_transitions
from mcx.mdp.empirical_planning import MaskCounts
from mcx.mdp.objectives import Objective


class Counts(NamedTuple):
    transitions: NDArray[np.void]  # pair -1 holds the start states; next state -1 is terminal
    pair_flags: NDArray[np.uint8]
    timings: NDArray[np.void]  # by pair
    max_lengths: Sequence[int]  # of the terminated episodes, and of the truncated ones
    objective: Objective | None  # None unless the values were the optimum of the counts
    mask_counts: MaskCounts


class Snapshot(NamedTuple):
    actions: Sequence[Hashable] | None  # the declared actions, equal to vocabulary.actions
    vocabulary: PairVocabulary
    cells: NDArray[np.void]  # Q, by pair
    state_cells: NDArray[np.void]  # V, by state; or empty
    counts: Counts | None
    schedule: ActionSchedule | None

    def is_planned_for(self, objective: Objective) -> bool:
        """Return whether the values come from the counts alone, for `objective` at any limit."""
        if self.counts is None or (own := self.counts.objective) is None:
            return False
        transitions = self.counts.transitions
        counts = np.bincount(transitions["pair"] + 1, transitions["count"], len(self.cells) + 1)[1:]
        is_explained = (self.cells["status"] == 0) | (self.cells["visits"].clip(1) <= counts)
        limits = {"max_steps": None}
        is_same = type(own) is type(objective) and vars(own) | limits == vars(objective) | limits
        return is_same and bool(is_explained.all())

    def split_counts(self, earlier: Counts) -> tuple[Transitions, Counts]:
        """Return the transitions of `earlier`, and the counts added since, in the same order."""
        assert self.counts is not None
        old, new = split_transitions(self.counts.transitions, earlier.transitions)
        timings = self.counts.timings.copy()
        shared = timings[: len(earlier.timings)]
        is_current = shared["final_length"] == earlier.timings["final_length"]
        shared["final_count"] -= earlier.timings["final_count"] * is_current
        for field in "extra_duration", "duration_squares":
            shared[field] -= earlier.timings[field]
        return old, self.counts._replace(transitions=new, timings=timings, mask_counts={})
