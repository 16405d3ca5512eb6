"""The validated arguments of `train`, as one phase of a run uses them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcx._core.envs import TransitionSource
from mcx._core.planning import Agent, Explorer
from mcx.common.validation import check_fraction
from mcx.learners.base import Learner
from mcx.learners.certainty_equivalence import CountingLearner
from mcx.policies.policy import Policy
from mcx.policies.strategies import Strategy
from mcx.runners.budget import Budget
from mcx.runners.sampling_config import SamplingConfig

type Epsilon = float | Callable[[float], float]

SCHEDULE_POINTS = 1024


@dataclass(frozen=True)
class TrainingConfig(SamplingConfig):
    """What one phase of a run samples, and what it learns into.

    Attributes
    ----------
    source : TransitionSource or None
        The environment on the native engine, or None to call step().
    behaviour : Strategy or None
        Selects the actions. If it is None `agent` does, and otherwise epsilon-greedy on `policy`.
    epsilons : sequence of float
        Evenly spaced over the phase.
    explorer : Explorer or None
        Counts every step, and tests for hidden state. It may also be the agent.
    """

    source: TransitionSource | None
    learner: Learner
    policy: Policy
    exploring_starts: bool
    improve_every: int | None
    behaviour: Strategy | None = None
    epsilons: Sequence[float] = (0.0,)
    agent: Agent | None = None
    explorer: Explorer | None = None

    @property
    def directing_explorer(self) -> Explorer | None:
        """The explorer, if it selects the actions."""
        return self.explorer if self.agent is self.explorer else None

    @property
    def validates_counts(self) -> bool:
        """Whether the learner checks the explorer's counts, for lack of a table."""
        return self.learner.validates_counts and self.adapter.model is None

    def list_updates(self) -> list[tuple[Learner, Policy]]:
        """Return each learner that reads the steps, with the table that it updates."""
        if self.explorer is None:
            return [(self.learner, self.policy)]
        counting = CountingLearner(self.explorer), self.explorer.table
        if self.explorer.table is self.policy:
            return [counting]
        return [counting, (self.learner, self.policy)]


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
