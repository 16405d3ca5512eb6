from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcx._core.episodes import EpisodeStore
from mcx._core.planning import Explorer
from mcx.data.action_masks import ActionMasks
from mcx.policies.policy import Policy

TRUNCATIONS: dict[str, int]

class LearnerConfig:
    def __init__(
        self,
        kind: str,
        gamma: float,
        truncation: str,
        first_visit: bool = False,
        state_values: bool = False,
        step_size: float = 0,
        forgetting: float = 0,
        step_size_function: Callable[[int], float] | None = None,
        sampling: dict[str, float] | None = None,
        trace: float = 1,
        target_table: NDArray[np.float64] | None = None,
    ) -> None: ...

"""Only Cython calls this module: see src/learning/off_policy.pxd."""
"""Only Cython calls this module: see src/learning/on_policy.pxd."""
"""Only Cython calls this module: see src/learning/retrace.pxd."""
NO_FINAL_STATE: str

class Learner:
    _config: LearnerConfig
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
    ) -> None: ...
    def _learn_store(
        self,
        store: EpisodeStore,
        policy: Policy,
        target: NDArray[np.float64] | None,
        behaviour: NDArray[np.float64] | None,
        masks: ActionMasks | None,
        training: object,
    ) -> None: ...

class CountingLearner(Learner):
    def _bind_explorer(self, explorer: Explorer) -> None: ...
