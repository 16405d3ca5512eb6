"""The totals, the budget and the checkpoints of a training run."""

import operator
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.training import get_schedule_index
from mcx.common.validation import check_count
lazy from mcx.runners.run import Run

type Checkpoints = NDArray[np.int64]  # rows of (episodes, steps); one passes when either is reached

UNLIMITED = 2**62
HISTORY_ROWS = 100
TYPICAL_EPISODE_STEPS = 100


class Totals(NamedTuple):
    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    reward: float = 0.0  # undiscounted
    usable_steps: int = 0  # those with a nonzero importance weight

    def add(self, other: Iterable[Any]) -> Totals:
        return Totals(*map(operator.add, self, other, strict=True))

    def subtract(self, other: Totals) -> Totals:
        return Totals(*map(operator.sub, self, other, strict=True))


class Budget(NamedTuple):
    """Limits on the episodes and the steps, of which the first reached applies."""

    episodes: int = UNLIMITED
    steps: int = UNLIMITED

    def is_spent(self, totals: Totals | Run) -> bool:
        return totals.episodes >= self.episodes or totals.steps >= self.steps

    def subtract(self, used: Budget | Totals | Run) -> Budget:
        return Budget(self.episodes - used.episodes, self.steps - used.steps)

    def extend(self, run: Run) -> Budget:
        """Return the totals of `run` once it has also spent this budget."""
        return Budget(run.episodes + self.episodes, run.steps + self.steps)

    def divide(self, divisor: int) -> Budget:
        """Return a share of the budget, rounded up."""
        return Budget(*(-(-count // divisor) for count in self))

    def estimate_steps(self) -> int:
        """Return the size of the run, before the length of its episodes is known."""
        return min(self.steps, TYPICAL_EPISODE_STEPS * self.episodes)

    def get_schedule_index(self, size: int, episodes: int, steps: int) -> int:
        return get_schedule_index(size, episodes, self.episodes, steps, self.steps)


def build_checkpoints(episode_counts: Iterable[Any] | None, budget: Budget) -> Checkpoints:
    """Return the checkpoints of a run. The last is `budget`."""
    if episode_counts is not None:
        if not isinstance(episode_counts, Iterable):
            raise TypeError(f"checkpoints must be a list of episode counts, got {episode_counts!r}")
        counts = {
            check_count("each of checkpoints", count, maximum=budget.episodes)
            for count in episode_counts
        }
        return np.array([(count, budget.steps) for count in sorted({*counts, budget.episodes})])
    return _build_default_checkpoints(budget).copy()


@lru_cache(maxsize=16)
def _build_default_checkpoints(budget: Budget) -> Checkpoints:
    if min(budget) == UNLIMITED:
        return np.array([*((UNLIMITED, int(1.25**k)) for k in range(20, 160)), budget])
    row_count = min(*budget, HISTORY_ROWS)
    quotient, remainder = np.divmod(budget, row_count)  # budget * row_count may overflow
    multiples = np.arange(1, row_count + 1)[:, None]
    checkpoints: Checkpoints = multiples * quotient + multiples * remainder // row_count
    return checkpoints
