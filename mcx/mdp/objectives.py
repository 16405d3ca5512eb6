"""The quantities that a solver maximises and a policy evaluation computes."""

from dataclasses import dataclass

type Objective = Discounted | FiniteHorizon


@dataclass(frozen=True)
class Discounted:
    """The return discounted by `gamma`, in [0, 1], with no time limit."""

    gamma: float


@dataclass(frozen=True)
class FiniteHorizon:
    """The return of the first `max_steps` steps, discounted by `gamma`.

    For transition counts, a `max_steps` of 0 is inferred from the lengths of the episodes.
    """

    max_steps: int
    gamma: float = 1.0


def make_objective(gamma: float | None, max_steps: int = 0) -> Objective:
    """Return the objective of a learner's `gamma`. The time limit applies only if that is None."""
    return FiniteHorizon(max_steps) if gamma is None else Discounted(gamma)
