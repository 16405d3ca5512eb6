"""Schedules: epsilon by the completed fraction of a run, and step sizes by visit count."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcx._core.episodes import validate_number
from mcx.common.validation import check_fraction

type StepSize = float | Callable[[int], float]


@dataclass(frozen=True)
class Linear:
    """An epsilon schedule that interpolates linearly over a run.

    Parameters
    ----------
    start, end : float
        The values at the start and at the end of the run.

    Raises
    ------
    ValueError
        If `start` or `end` is outside [0, 1].
    """

    start: float
    end: float

    def __post_init__(self) -> None:
        check_fraction("start", self.start)
        check_fraction("end", self.end)

    def __call__(self, progress: float) -> float:
        return self.start * (1 - progress) + self.end * progress


@dataclass(frozen=True)
class Exponential:
    """An epsilon schedule that interpolates geometrically over a run.

    Parameters
    ----------
    start, end : float
        The values at the start and at the end of the run.

    Raises
    ------
    ValueError
        If `start` or `end` is outside (0, 1].
    """

    start: float
    end: float

    def __post_init__(self) -> None:
        if 0 in (check_fraction("start", self.start), check_fraction("end", self.end)):
            raise ValueError(f"start and end must be above 0, got {self}; Linear accepts 0")

    def __call__(self, progress: float) -> float:
        return float(self.start ** (1 - progress) * self.end**progress)


@dataclass(frozen=True)
class Forgetting:
    """The step size k / (n + k - 1) at visit n, which down-weights the returns of early policies.

    Parameters
    ----------
    k : float, default 20.0
        Return i of n has a weight of about (i / n) ** (k - 1), so k = 1 gives the sample mean.

    Raises
    ------
    ValueError
        If `k` is below 1.
    """

    k: float = 20.0

    def __post_init__(self) -> None:
        if validate_number(self.k, "k of Forgetting") < 1:
            raise ValueError(f"k must be at least 1, not {self.k}")

    def __call__(self, visits: int) -> float:
        return self.k / (visits + self.k - 1)


def check_step_size(alpha: StepSize | None) -> StepSize | None:
    """Return `alpha` as None, a callable, or a float in (0, 1]."""
    if alpha is None or callable(alpha):
        return alpha
    if check_fraction("alpha", alpha) == 0:
        raise ValueError(f"alpha must be above 0, not {alpha!r}")
    return float(alpha)


def get_step_size_arguments(alpha: StepSize | None) -> dict[str, Any]:
    """Return the arguments of `UpdateRule` that select `alpha`, or 1 / n if that is None."""
    if alpha is None:
        return {"forgetting": 1}
    if type(alpha) is Forgetting:
        return {"forgetting": alpha.k}
    return {"step_size_function" if callable(alpha) else "step_size": alpha}
