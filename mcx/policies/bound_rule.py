"""A rule with fixed parameters."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class BoundRule:
    """The function from a state to ``rule(state, parameters)``."""

    rule: Callable[[Any, Any], Hashable]
    parameters: tuple[int | float, ...]

    def __call__(self, state: Hashable) -> Hashable:
        return self.rule(state, self.parameters)
