from typing import Any, TypedDict

from numpy.typing import NDArray

from mcx._core.actor import Actor
from mcx._core.crew import Crew
from mcx.checks import Seed

class _Totals(TypedDict):
    episodes: int
    steps: int
    cut: int
    reward: float

class Block: ...

class Engine:
    @property
    def totals(self) -> _Totals: ...

class Scorer(Engine):
    def __init__(
        self, actor: Actor, limit: int, seed: Seed, crew: Crew | None, gamma: float
    ) -> None: ...
    def advance(self, episodes: int) -> None: ...
    def result(self) -> tuple[float, float]: ...

class Recorder(Engine):
    def __init__(self, actor: Actor, limit: int, seed: Seed, crew: Crew | None) -> None: ...
    def advance(self, episodes: int) -> None: ...
    def result(self) -> list[NDArray[Any]]: ...
