"""The definition of one row of the benchmark."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

TimedCall = Callable[[], float]  # does the work once, and returns the number of units done


@dataclass
class BenchmarkCase:
    unit: str
    mcx: TimedCall
    baseline_name: str
    baseline: TimedCall
    min_runs: int = 3


def make_timed_call(
    units: float, work: Callable[..., Any], *arguments: Any, **keywords: Any
) -> TimedCall:
    def call() -> float:
        work(*arguments, **keywords)
        return units

    return call


def make_labels(kind: str, states: Any) -> list[Any]:
    """Return integer states as labels of one kind, each a new object, as from a simulator."""
    forms = {"int": int, "tuple": lambda s: (s // 100, s % 100, s % 2 == 0), "text": "s{}".format}
    return [forms[kind](int(state)) for state in states]
