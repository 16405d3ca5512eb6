"""The validated arguments of `train`, and the budgets and checkpoints derived from them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcx._core.planning import Explorer
from mcx._core.training import get_schedule_index
from mcx.common.validation import check_count, check_fraction
from mcx.learners.base import Learner
from mcx.policies.policy import Policy
from mcx.policies.strategies import Strategy
from mcx.runners.sampling_config import SamplingConfig

type Epsilon = float | Callable[[float], float]
type Checkpoints = NDArray[np.int64]  # rows of (episodes, steps); one passes when either is reached

UNLIMITED = 2**62
SCHEDULE_POINTS = 1024
HISTORY_ROWS = 100


class RunStoppedError(Exception):
    """The callback has ended the run."""


class Totals(NamedTuple):
    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    reward: float = 0.0  # undiscounted


class Budget(NamedTuple):
    """Limits on the episodes and the steps, of which the first reached applies."""

    episodes: int = UNLIMITED
    steps: int = UNLIMITED

    def is_spent(self, totals: Totals) -> bool:
        return totals.episodes >= self.episodes or totals.steps >= self.steps

    def get_schedule_index(self, size: int, episodes: int, steps: int) -> int:
        return get_schedule_index(size, episodes, self.episodes, steps, self.steps)


@dataclass(frozen=True)
class TrainingConfig(SamplingConfig):
    """What one phase of a run samples, and what it learns into."""

    learner: Learner
    policy: Policy
    behaviour: Strategy | None  # None: the explorer if it directs play, else epsilon-greedy
    epsilons: list[float]  # evenly spaced over the phase
    exploring_starts: bool
    improve_every: int | None
    # The explorer counts every step. If its table is `policy`, that is all the learning.
    explorer: Explorer | None = None
    explorer_directs_play: bool = False
    stops_on_hidden_state: bool = False


def sample_schedule(epsilon: Epsilon, budget: Budget) -> list[float]:
    """Evaluate a schedule before the run, which then calls no Python and cannot fail midway."""
    if not callable(epsilon):
        return [check_fraction("epsilon", epsilon)]
    point_count = min(*budget, SCHEDULE_POINTS)
    values = [epsilon(point / point_count) for point in range(point_count)]
    for point, value in enumerate(values):
        if type(value) is not float or not 0 <= value <= 1:
            values[point] = check_fraction(f"epsilon({point / point_count:g})", value)
    return values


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
