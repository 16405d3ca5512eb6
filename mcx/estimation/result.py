"""The results of `estimate` and `estimate_difference`."""

import math
from dataclasses import dataclass

from mcx.common.estimate import Estimate, format_percentage


@dataclass(frozen=True, repr=False)
class LogEstimate(Estimate):
    """An `Estimate` from logged episodes. `value` is NaN if they do not identify it.

    Attributes
    ----------
    method : str
        The estimator that produced `value`; never "auto".
    interval : str
        "auto" or "guaranteed".
    effective_episodes : float
        The effective sample size, ``sum(w) ** 2 / sum(w ** 2)`` for importance weights w.
    mean_weight : float
        The mean importance weight, whose expectation is 1.
    estimated_behaviour : bool
        Whether the logger's probabilities were estimated from the log.
    fitted_behaviour : bool
        Whether a classifier estimated them, and not action counts.
    uses_regression : bool
        Whether the method's model is a regression on the fields of the states, and not a table.
    allows_barred_actions : bool
        Whether the interval was widened for actions that the logger may have barred at some steps.
    full_support : bool
        The argument of `estimate`.
    mixes_loggers : bool
        Whether several loggers were weighted as one mixture, since some do not support the target.
    excluded_episodes : int
        The number of episodes left out because their logger does not support the target.
    """

    table_columns = ("value", "low", "high", "effective_episodes", "reliable", "method")

    method: str
    interval: str
    effective_episodes: float
    mean_weight: float
    estimated_behaviour: bool
    fitted_behaviour: bool
    uses_regression: bool
    allows_barred_actions: bool
    full_support: bool
    mixes_loggers: bool = False
    excluded_episodes: int = 0

    @property
    def notes(self) -> tuple[str, ...]:
        """Properties of the log that affect the meaning of `value`."""
        return *self.assumptions, *super().notes

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the result takes for granted about the logger, or allows for."""
        notes = []
        if self.estimated_behaviour:
            source = "by a classifier" if self.fitted_behaviour else "from action counts"
            notes.append(
                f"The logger's probabilities were estimated {source}. That assumes "
                "no hidden confounder: the logger depended on the logged state alone. No interval "
                "is guaranteed."
            )
        if self.full_support:
            notes.append("full_support=True: the logger is assumed never to have barred an action.")
        elif self.allows_barred_actions:
            notes.append(
                "The logger's probabilities vary, so the interval allows for actions that it "
                "barred at some steps. If it barred none, full_support=True gives a narrower one."
            )
        if self.mixes_loggers or self.excluded_episodes:
            remedy = f"its {self.excluded_episodes:,} episodes were left out"
            notes.append(
                "A logger does not support the target, so "
                f"{'the loggers were weighted as one mixture' if self.mixes_loggers else remedy}. "
                "That assumes that loggers were assigned at random."
            )
        return tuple(notes)

    def _format_summary(self) -> list[str]:
        value = "not identified" if math.isnan(self.value) else self._format_number(self.value)
        low, high = map(self._format_number, (self.low, self.high))
        kind = " guaranteed" if self.interval == "guaranteed" else ""
        model = ", by regression" if self.uses_regression else ""
        return [
            f"Value {value}, {format_percentage(self.confidence)}{kind} interval "
            f"{low} to {high} (method: {self.method}{model})",
            f"{self.episodes:,} episodes, which count as {self.effective_episodes:,.0f} "
            "effective episodes for this target.",
        ]


@dataclass(frozen=True, repr=False)
class LogDifference(Estimate):
    """The difference of two `LogEstimate`, with the `assumptions` of both."""

    assumptions: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """Properties of the log that affect the meaning of `value`."""
        return *self.assumptions, *super().notes
