import dataclasses
from threading import Thread
from types import SimpleNamespace

import mcx
from entry_points import exercise, make_env, make_halves, make_ints, make_policy
from mcx._core.common import reentrant_lock
from mcx._core.common.thread_pool import ThreadPool
from mcx._core.engine.action_sampler import ActionSampler
from mcx._core.engine.block_scheduler import BlockScheduler
from mcx._core.engine.joint_table import JointTable
from mcx._core.engine.pair_probabilities import PairProbabilities
from mcx._core.envs.compiled_mdp import CompiledMDP
from mcx._core.envs.simulator_source import SimulatorSource
from mcx._core.envs.state_space import StateActionSpace
from mcx._core.training.packed_table import PackedTable
from mcx._core.training.policy_improvement import PolicyImprover
from mcx._core.training.space_mapping import SpaceMapping
from mcx._core.training.trainer import get_schedule_index


def make_mdp():
    return CompiledMDP(make_env().model)


def make_sampler():
    return ActionSampler(make_mdp(), make_halves(4), False)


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
    "BlockScheduler": lambda: [BlockScheduler, make_sampler(), 5, 0, None],
    "CompiledMDP": lambda: [CompiledMDP, make_env().model],
    "CompiledMDP.fields": lambda: [
        compile_fields,
        *(getattr(make_env().model, f.name) for f in dataclasses.fields(make_env().model)),
    ],
    "JointTable": lambda: [JointTable, make_sampler()],
    "PackedTable": lambda: [PackedTable, make_sampler()],
    "PairProbabilities": lambda: [PairProbabilities, make_mdp().space, make_halves(4)],
    "PolicyImprover": lambda: [PolicyImprover, make_sampler(), True],
    "SimulatorSource": lambda: [SimulatorSource, mcx.envs.Blackjack(decks=1).simulator],
    "SpaceMapping": lambda: [SpaceMapping, make_mdp().space, make_policy()],
    "StateActionSpace": lambda: [StateActionSpace, make_ints(0, 1)],
    "ThreadPool": lambda: [ThreadPool, 1, lambda task: Thread(target=task).start()],
    "get_schedule_index": lambda: [get_schedule_index, 4, 1, 10, 1, 10],
    "_count_fork": lambda: [reentrant_lock._count_fork],
}
