"""The result of `estimate`."""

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
        Whether the logger's probabilities were estimated from action counts.
    excluded_episodes : int
        The number of episodes left out because their logger does not support the target.
    """

    table_columns = ("value", "low", "high", "effective_episodes", "reliable", "method")

    method: str
    interval: str
    effective_episodes: float
    mean_weight: float
    estimated_behaviour: bool
    excluded_episodes: int = 0

    @property
    def notes(self) -> tuple[str, ...]:
        """Properties of the log that affect the meaning of `value`."""
        notes = []
        if self.estimated_behaviour:
            notes.append(
                "The logger's probabilities were estimated from action counts. They are valid only "
                "if it depended on the logged state alone, and no interval is guaranteed."
            )
        if self.excluded_episodes:
            notes.append(
                f"{self.excluded_episodes:,} episodes were left out, because their logger does not "
                "support the target."
            )
        return *notes, *super().notes

    def _format_summary(self) -> list[str]:
        value = "not identified" if math.isnan(self.value) else self._format_number(self.value)
        low, high = map(self._format_number, (self.low, self.high))
        kind = " guaranteed" if self.interval == "guaranteed" else ""
        return [
            f"Value {value}, {format_percentage(self.confidence)}{kind} interval "
            f"{low} to {high} (method: {self.method})",
            f"{self.episodes:,} episodes, which count as {self.effective_episodes:,.0f} "
            "effective episodes for this target.",
        ]
