from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcx._core.common import ThreadPool
from mcx._core.engine import ActionSampler, BlockScheduler, EnvRunner
from mcx._core.envs import TransitionSource
from mcx._core.learning import Learner
from mcx._core.planning import Agent
from mcx._core.values import ValueTable
from mcx.common.types import Seed, StrategyRows
from mcx.envs.adapter import EnvAdapter

def count_unvisited_pairs(mdp: TransitionSource, table: ValueTable) -> int: ...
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
        updates: list[tuple[Learner, ValueTable]],
        target: StrategyRows | None,
        epsilons: ArrayLike,
        improve_every: int,
        budget: tuple[int, int],
    ) -> None: ...
    @property
    def has_stopped(self) -> bool: ...
    def get_totals(self) -> tuple[int, int, int, float, int]: ...
    def advance(self, checkpoints: NDArray[np.int64]) -> NDArray[np.float64]: ...

class StreamingTrainer(Trainer):
    def __init__(self, *arguments: Any, agent: Agent) -> None: ...

class ExploringTrainer(StreamingTrainer): ...

class AgentRunner(EnvRunner):
    def __init__(self, adapter: EnvAdapter, max_steps: int, seed: Seed, agent: Agent) -> None: ...
    def sample_episode(self) -> None: ...
