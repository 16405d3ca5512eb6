"""A mean return with its confidence interval."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import ClassVar

from mcx.common.limits import DEFAULT_MAX_STEPS


@dataclass(frozen=True, repr=False)
class Estimate:
    """A mean return, or a difference of mean returns, with its confidence interval.

    Attributes
    ----------
    value : float
        The point estimate.
    low, high : float
        The bounds of the confidence interval, which may be infinite.
    confidence : float
        The confidence level of the interval.
    episodes : int
        The number of episodes used.
    truncated_share : float
        The fraction of those episodes that were truncated.
    doubts : tuple of str
        The reasons why the result is not `reliable`, such as why its interval is unbounded.
    """

    # The attributes that a `Comparison` prints as columns.
    table_columns: ClassVar[tuple[str, ...]] = ("value", "low", "high", "episodes")

    value: float
    low: float
    high: float
    confidence: float
    episodes: int
    truncated_share: float
    doubts: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def reliable(self) -> bool:
        """Whether `doubts` is empty."""
        return not self.doubts

    @property
    def notes(self) -> tuple[str, ...]:
        """Properties of the episodes that affect the meaning of `value`."""
        if not self.truncated_share:
            return ()
        return (
            f"{format_percentage(self.truncated_share, 3)} of the episodes were truncated; "
            "their returns include only the steps before truncation.",
        )

    def __repr__(self) -> str:
        doubts = (f"Not reliable: {doubt}" for doubt in self.doubts)
        return wrap_lines(*self._format_summary(), *doubts, *self.notes)

    def _format_number(self, number: float, min_digits: int = 6) -> str:
        """Format `number` with enough digits to show two digits of the interval's width."""
        width, digits = self.high - self.low, min_digits
        if 0 < width < abs(number) < math.inf:
            digits = math.floor(math.log10(abs(number))) - math.floor(math.log10(width)) + 2
        return f"{number:.{min(max(digits, min_digits), 15)}g}"

    def _format_summary(self) -> list[str]:
        value, low, high = map(self._format_number, (self.value, self.low, self.high))
        return [
            f"{value} ({format_percentage(self.confidence)} interval {low} to {high}) "
            f"from {self._format_sample_size()}"
        ]

    def _format_sample_size(self) -> str:
        return f"{self.episodes:,} episodes"


class UnendingEstimate(Estimate):
    """An undiscounted mean return, of episodes that all ran until the default truncation length."""

    @property
    def notes(self) -> tuple[str, ...]:
        return (describe_unending_episodes(self.value),)


@dataclass(frozen=True, repr=False)
class RateEstimate(Estimate):
    """A long-run reward per unit of time, or a difference of two, with its confidence interval.

    Attributes
    ----------
    steps : int
        The length of the trajectory. `episodes` counts the times that it restarted.
    warmup_steps : int
        The number of its first steps that were discarded.
    """

    table_columns: ClassVar[tuple[str, ...]] = ("value", "low", "high", "steps")

    steps: int
    warmup_steps: int

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            f"average reward per unit of time, after a warm-up of {self.warmup_steps:,} steps.",
        )

    def _format_sample_size(self) -> str:
        return f"{self.steps:,} steps"


def describe_unending_episodes(mean_return: float) -> str:
    """Return the note for undiscounted episodes that all ended at the default limit."""
    return (
        f"every episode was truncated at the default of {DEFAULT_MAX_STEPS:,} steps, with a mean "
        f"reward per step of {mean_return / DEFAULT_MAX_STEPS:.6g}; for a continuing task, pass "
        'objective="average".'
    )


def format_percentage(fraction: float, digits: int = 14) -> str:
    """Format `fraction` as a percentage with at most `digits` significant digits."""
    return f"{100 * fraction:.{digits}g}%"


def wrap_lines(*lines: str) -> str:
    """Join `lines`, wrapping each at 100 columns with a hanging indent."""
    return "\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines)
