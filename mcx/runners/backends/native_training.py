"""Training on the native engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcx._core.engine import ActionSampler
from mcx._core.envs import TransitionSource
from mcx._core.training import ExploringTrainer, Trainer
from mcx.common.types import StrategyRows
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.policies.tabulation import find_reachable_states, tabulate_strategy
from mcx.runners.backends.native import compile_strategy, create_thread_pool
from mcx.runners.coverage import check_coverage, compute_covered_target
from mcx.runners.training_config import Checkpoints, Totals, TrainingConfig


class NativeBackend:
    """The `Backend` of a compiled trainer, which passes checkpoints without returning to Python."""

    def __init__(self, trainer: Trainer, checkpoint_count: int) -> None:
        self.trainer, self.checkpoint_count = trainer, checkpoint_count
        self.advance, self.count_unvisited = trainer.advance, trainer.count_unvisited

    @property
    def totals(self) -> Totals:
        return Totals(**self.trainer.totals)

    @property
    def history(self) -> np.ndarray:
        return self.trainer.history

    @property
    def usable_steps(self) -> int:
        return self.trainer.usable_steps

    @property
    def is_finished(self) -> bool:
        return self.trainer.checkpoints_passed == self.checkpoint_count


@contextmanager
def open_native_backend(
    source: TransitionSource, config: TrainingConfig, checkpoints: Checkpoints
) -> Iterator[NativeBackend]:
    adapter = config.adapter
    if adapter.simulator is None and adapter.model is not None:
        behaviour, target = _tabulate_strategies(config, adapter.model)
    else:
        behaviour, target = _compile_strategies(config)
    sampler = ActionSampler(source, behaviour, config.exploring_starts)
    with create_thread_pool(config.threads) as thread_pool:
        arguments: tuple[Any, ...] = (
            *(sampler, config.max_steps, config.seed, thread_pool, config.learner, config.policy),
            *(target, config.epsilons, config.improve_every or 0, *checkpoints.T),
        )
        if config.explorer is None:
            trainer = Trainer(*arguments)
        else:
            flags = config.explorer_directs_play, config.stops_on_hidden_state
            trainer = ExploringTrainer(*arguments, config.explorer, *flags)
        yield NativeBackend(trainer, len(checkpoints))


def _compile_strategies(config: TrainingConfig) -> tuple[StrategyRows | None, StrategyRows | None]:
    """Return the behaviour and the target for a simulator, as functions of its new states."""
    behaviour, target, actions = (
        config.behaviour,
        config.learner.target_strategy,
        config.adapter.actions,
    )
    return (
        None if behaviour is None else compile_strategy(behaviour, config.adapter),
        None
        if target is None
        else lambda states, masks: compute_covered_target(
            target, behaviour, states, actions, masks
        ),
    )


def _tabulate_strategies(
    config: TrainingConfig, model: FiniteMDP
) -> tuple[StrategyRows | None, StrategyRows | None]:
    """Return the behaviour and the target for a table, checked wherever play can go."""

    def check_states(is_reached: np.ndarray, *probabilities: np.ndarray, name: str) -> None:
        is_checked = np.zeros((len(model.observations), 1), bool)
        is_checked[model.observation_of[is_reached]] = True
        expected, played = probabilities
        check_coverage(model.observations, model.actions, expected * is_checked, played, name)

    behaviour = target = None
    anywhere = model.exploring_start > 0
    if config.behaviour is not None:
        required = anywhere if config.exploring_starts else None
        behaviour = tabulate_strategy(config.behaviour, model, required)
    if config.learner.target_strategy is not None:
        played = model.legal.astype(np.float64) if behaviour is None else behaviour
        reaches_all = config.exploring_starts or played.all()
        reached = anywhere if reaches_all else find_reachable_states(model, played)
        target = tabulate_strategy(config.learner.target_strategy, model, reached)
        check_states(reached, target, played, name="the behaviour")
    evaluated = behaviour if target is None else target
    if evaluated is not None and config.exploring_starts and config.learner.learns_state_values:
        # V is learnt from first steps too, and an exploring start takes only legal actions.
        check_states(anywhere, evaluated, model.legal, name="an exploring start")
    return behaviour, target
