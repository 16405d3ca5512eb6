from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import EpisodeStore
from mcx._core.planning import Agent
from mcx.data.action_masks import ActionMasks
from mcx.policies.policy import Policy

TRUNCATIONS: dict[str, int]

NO_FINAL_STATE: str

class UpdateRule:
    def __init__(
        self,
        gamma: float = 1,
        truncation: str = "terminal",
        *,
        first_visit: bool = False,
        state_values: bool = False,
        step_size: float = 0,
        forgetting: float = 0,
        step_size_function: Callable[[int], float] | None = None,
        sampling: dict[str, float] | None = None,
        **subclass_arguments: Any,
    ) -> None: ...
    @property
    def needs_behaviour(self) -> bool: ...
    @property
    def state_values(self) -> bool: ...
    @property
    def counts_transitions(self) -> bool: ...

class SampleAverageRule(UpdateRule): ...
class StepSizeRule(UpdateRule): ...
class ImportanceSamplingRule(UpdateRule): ...
class OffPolicyControlRule(UpdateRule): ...
class RetraceRule(UpdateRule): ...
class CountingRule(UpdateRule): ...
class TemporalDifferenceRule(UpdateRule): ...

class Learner:
    _rule: UpdateRule
    _last_policy: Policy | None
    @property
    def _usable_steps(self) -> int: ...
    def __call__(self, episode: Iterable[Any], policy: Policy) -> None: ...
    def _learn_steps(
        self,
        steps: Sequence[Any],
        policy: Policy,
        terminated: bool,
        final_state: Hashable,
        masks: ActionMasks | None,
        training: object,
        final_actions: frozenset[Hashable] | None = None,
    ) -> None: ...
    def _learn_store(
        self,
        store: EpisodeStore,
        policy: Policy,
        target: NDArray[np.float64] | None,
        behaviour: NDArray[np.float64] | None,
        masks: ActionMasks | None,
        training: object,
        final_actions: Iterable[frozenset[Hashable] | None] | None = None,
    ) -> None: ...

class TemporalDifferenceAgent(Agent):
    def __init__(self, table: Policy, learner: Learner) -> None: ...
