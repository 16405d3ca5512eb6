"""The quantities that a solver maximises and a policy evaluation computes."""

from dataclasses import dataclass
from typing import ClassVar

from mcx.common.validation import check_choice, check_flag, check_gamma

type Objective = Discounted | FiniteHorizon | AverageReward


@dataclass(frozen=True)
class Discounted:
    """The return discounted by `gamma`, in [0, 1], with no time limit."""

    gamma: float


@dataclass(frozen=True)
class FiniteHorizon:
    """The return of the first `max_steps` steps, discounted by `gamma`.

    For transition counts, a `max_steps` of 0 is inferred from the lengths of the episodes. With
    `is_time_dependent`, the policy may choose its action by the step as well as by the state.
    """

    max_steps: int
    gamma: float = 1.0
    is_time_dependent: bool = False


@dataclass(frozen=True)
class AverageReward:
    """The long-run reward per unit of duration.

    Termination restarts the chain from the start distribution, as does truncation at `max_steps`.
    """

    max_steps: int | None = None
    gamma: ClassVar[float] = 1.0


def make_objective(
    gamma: float | None,
    max_steps: int | None = 0,
    *,
    objective: str = "total",
    time_dependent: bool = False,
) -> Objective:
    """Validate the public arguments `gamma`, `objective` and `time_dependent`, and combine them.

    `max_steps` is the time limit: None if there is none, or 0 if it is not known yet. A stationary
    policy with a `gamma` ignores it.
    """
    is_average = check_choice("objective", objective, ("total", "average")) == "average"
    time_dependent = check_flag("time_dependent", time_dependent)
    if is_average and (gamma is not None or time_dependent):
        argument = "time_dependent=True" if time_dependent else f"gamma={gamma!r}"
        raise ValueError(
            f"{argument} contradicts objective='average', which has no discount and no horizon"
        )
    if is_average:
        return AverageReward(max_steps or None)
    discount = 1.0 if gamma is None else check_gamma(gamma)
    if max_steps is not None and (gamma is None or time_dependent):
        return FiniteHorizon(max_steps, discount, time_dependent)
    if time_dependent:
        raise ValueError(
            "time_dependent=True needs a horizon, but the environment has no time limit and "
            "max_steps=None"
        )
    return Discounted(discount)
