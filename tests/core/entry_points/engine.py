import dataclasses
from threading import Thread
from types import SimpleNamespace

import numpy as np

import mcx
from entry_points import bind_method, exercise, make_env, make_halves, make_ints
from mcx._core.common import ThreadPool, _count_fork
from mcx._core.engine import ActionSampler, BlockScheduler, JointTable, PairProbabilities
from mcx._core.envs import CompiledMDP, SimulatorSource, StateActionSpace
from mcx._core.training import get_schedule_index


def make_mdp():
    return CompiledMDP(make_env().model)


def make_sampler():
    return ActionSampler(make_mdp(), make_halves(4), False)


def create_scheduled_sampler(indices, actions, column, max_steps):
    schedule = SimpleNamespace(action_indices=indices, actions=actions, find_state=lambda _: column)
    return ActionSampler(make_mdp(), make_halves(4), False, schedule, max_steps)


def list_schedule_arguments():
    return [np.ones((5, 2), np.int8), make_ints(0, 1), 1, 5]


def make_scheduled_sampler():
    return create_scheduled_sampler(*list_schedule_arguments())


def compile_fields(*values):
    names = [field.name for field in dataclasses.fields(make_env().model)]
    return CompiledMDP(SimpleNamespace(**dict(zip(names, values, strict=True))))


@exercise.register
def exercise_source(source: CompiledMDP | SimulatorSource):
    exercise(
        ActionSampler(source, lambda states, masks: masks / masks.sum(1, keepdims=True), False)
    )
    exercise(ActionSampler(source, None, isinstance(source, CompiledMDP)))


ENTRY_POINTS = {
    "ActionSampler": lambda: [ActionSampler, make_mdp(), make_halves(4), True],
    "ActionSampler.schedule": lambda: [create_scheduled_sampler, *list_schedule_arguments()],
    "ActionSampler.find_scheduled_steps": bind_method(
        make_scheduled_sampler, "find_scheduled_steps", make_ints(0, 1), make_ints(0, 4)
    ),
    "BlockScheduler": lambda: [BlockScheduler, make_sampler(), 5, 0, None],
    "CompiledMDP": lambda: [CompiledMDP, make_env().model],
    "CompiledMDP.fields": lambda: [
        compile_fields,
        *(getattr(make_env().model, f.name) for f in dataclasses.fields(make_env().model)),
    ],
    "JointTable": lambda: [JointTable, make_sampler()],
    "PairProbabilities": lambda: [PairProbabilities, make_mdp().space, make_halves(4)],
    "SimulatorSource": lambda: [SimulatorSource, mcx.envs.Blackjack(decks=1).simulator],
    "StateActionSpace": lambda: [StateActionSpace, make_ints(0, 1)],
    "ThreadPool": lambda: [ThreadPool, 1, lambda task: Thread(target=task).start()],
    "get_schedule_index": lambda: [get_schedule_index, 4, 1, 10, 1, 10],
    "_count_fork": lambda: [_count_fork],
}
