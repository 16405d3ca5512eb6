"""Training on the native engine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from mcx._core.engine import ActionSampler
from mcx._core.training import ExploringTrainer, StreamingTrainer, Trainer
from mcx.common.types import BoolArray, FloatArray, StrategyRows
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.policies.tabulation import find_reachable_states, tabulate_strategy
from mcx.runners.backends.native import compile_strategy, create_thread_pool
from mcx.runners.budget import Budget
from mcx.runners.coverage import check_coverage, compute_covered_target
from mcx.runners.training_config import TrainingConfig


@contextmanager
def open_native_backend(config: TrainingConfig, budget: Budget) -> Iterator[Trainer]:
    """Yield the `Backend` of a phase of length `budget`."""
    assert config.source is not None
    adapter = config.adapter
    if adapter.simulator is None and adapter.model is not None:
        behaviour, target = _tabulate_strategies(config, adapter.model)
    else:
        behaviour, target = _compile_strategies(config)
    create_trainer: Callable[..., Trainer] = Trainer
    if config.agent is not None:
        trainer_type = ExploringTrainer if config.directing_explorer else StreamingTrainer
        create_trainer = partial(trainer_type, agent=config.agent)
    sampler = ActionSampler(config.source, behaviour, config.exploring_starts)
    with create_thread_pool(config.threads) as thread_pool:
        yield create_trainer(
            sampler,
            config.max_steps,
            config.seed,
            thread_pool,
            config.list_updates(),
            target,
            config.epsilons,
            config.improve_every or 0,
            budget,
        )


def _compile_strategies(config: TrainingConfig) -> tuple[StrategyRows | None, StrategyRows | None]:
    """Return the behaviour and the target for a simulator, as functions of its new states."""
    behaviour, target = config.behaviour, config.learner.target_strategy
    behaviour_rows = None if behaviour is None else compile_strategy(behaviour, config.adapter)
    if target is None:
        return behaviour_rows, None
    actions = config.adapter.actions
    return behaviour_rows, partial(compute_covered_target, target, behaviour, actions)


def _tabulate_strategies(
    config: TrainingConfig, model: FiniteMDP
) -> tuple[StrategyRows | None, StrategyRows | None]:
    """Return the behaviour and the target for a table, checked wherever play can go."""

    def check_states(is_reached: BoolArray, expected: FloatArray, taken: Any, name: str) -> None:
        is_checked = np.zeros((len(model.observations), 1), bool)
        is_checked[model.observation_of[is_reached]] = True
        check_coverage(model.observations, model.actions, expected * is_checked, taken, name)

    behaviour = target = None
    is_reachable = model.exploring_start > 0
    if config.behaviour is not None:
        required = is_reachable if config.exploring_starts else None
        behaviour = tabulate_strategy(config.behaviour, model, required)
    if config.learner.target_strategy is not None:
        probabilities = model.legal.astype(np.float64) if behaviour is None else behaviour
        reaches_all = config.exploring_starts or probabilities.all()
        reached = is_reachable if reaches_all else find_reachable_states(model, probabilities)
        target = tabulate_strategy(config.learner.target_strategy, model, reached)
        check_states(reached, target, probabilities, name="the behaviour")
    evaluated = behaviour if target is None else target
    if evaluated is not None and config.exploring_starts and config.learner.learns_state_values:
        # V is learnt from first steps too, and an exploring start takes only legal actions.
        check_states(is_reachable, evaluated, model.legal, name="an exploring start")
    return behaviour, target
