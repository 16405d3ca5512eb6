from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcx._core.common import ThreadPool
from mcx._core.engine import ActionSampler, BlockScheduler, EnvRunner
from mcx._core.learning import Learner
from mcx._core.planning import Explorer
from mcx._core.values import ValueTable
from mcx.common.types import Seed, StrategyRows
from mcx.envs.adapter import EnvAdapter

class ExploringEnvRunner(EnvRunner):
    def __init__(
        self, adapter: EnvAdapter, max_steps: int, seed: Seed, explorer: Explorer
    ) -> None: ...
    def explore_episode(self) -> None: ...

def get_schedule_index(
    size: int, episodes: float, total_episodes: float, steps: float, total_steps: float
) -> int: ...

class Trainer(BlockScheduler):
    def __init__(
        self,
        sampler: ActionSampler,
        max_steps: int,
        seed: Seed,
        thread_pool: ThreadPool | None,
        learner: Learner,
        table: ValueTable,
        target: StrategyRows | None,
        epsilons: ArrayLike,
        improve_every: int,
        checkpoint_episodes: ArrayLike | None,
        checkpoint_steps: ArrayLike | None = None,
    ) -> None: ...
    @property
    def usable_steps(self) -> int: ...
    @property
    def checkpoints_passed(self) -> int: ...
    @property
    def history(self) -> NDArray[np.float64]: ...
    def advance(self, pause_at_checkpoints: bool) -> None: ...
    def count_unvisited(self) -> int | None: ...

class ExploringTrainer(Trainer):
    def __init__(self, *arguments: Any) -> None: ...
