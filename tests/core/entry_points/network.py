from ctypes import CFUNCTYPE, POINTER, c_double, c_int32, c_int64, c_void_p
from functools import cache

import numpy as np

import mcx
from entry_points import bind_method, exercise, make_halves
from mcx._core.network import (
    SAMPLE_COLUMNS,
    Actor,
    BranchSampler,
    Network,
    NetworkActor,
    RecordSimulator,
    StrategyActor,
    StreamSampler,
    compute_policy_gradient,
)

SIZES = 2, 5, 3
ACTIONS_COLUMN, _, STATE_COLUMN = SAMPLE_COLUMNS
MAX_TICK_COUNT = 3  # a larger count is valid, and may run without end


@CFUNCTYPE(c_int64, c_void_p, c_void_p)
def reset(memory, generator):
    return 0


@CFUNCTYPE(c_int64, c_int64, c_int64, c_void_p, c_void_p, POINTER(c_double), POINTER(c_int32))
def step(state, action, memory, generator, reward, terminated):
    reward[0], terminated[0] = action, state > 0
    return 1 + action


@CFUNCTYPE(c_int32, c_int64, c_int64, c_void_p)
def is_legal(state, action, memory):
    return action != state


@cache
def make_compiled_simulator():
    arguments = {"states": (2, 2), "actions": 3, "is_legal": is_legal, "memory": np.zeros(3, "i1")}
    return mcx.envs.Simulator(reset, step, **arguments).simulator


def make_simulator():
    return RecordSimulator(make_compiled_simulator())


def make_network():
    network = Network(SIZES)
    network.parameters[:] = np.linspace(-1, 1, len(network.parameters))
    return network


def make_samples():
    samples = make_halves(3, STATE_COLUMN + SIZES[0])
    samples[:, ACTIONS_COLUMN:][:, :3] = 2, 0, -1
    return samples


def compute_uniform_rows(states, masks):
    return masks / masks.sum(axis=1, keepdims=True)


def list_stream_arguments():
    return [make_simulator(), NetworkActor(make_network()), 33, 5, 0.9, 1, None, True]


def make_stream_sampler():
    return StreamSampler(*list_stream_arguments())


def list_branch_arguments():
    return [make_simulator(), make_network(), 2, 4, 5, 0.9, 1, None]


def make_branch_sampler():
    return BranchSampler(*list_branch_arguments())


def sample_branches(horizon, tick_count):
    sampler = make_branch_sampler()
    sampler.horizon = horizon
    sampler.challenge_probability = 1
    sampler.sample(min(tick_count, MAX_TICK_COUNT), list)
    return sampler


def sample_rows(rows):
    return StrategyActor(lambda states, masks: rows)


@exercise.register
def exercise_network(network: Network):
    network.find_best_actions(make_halves(2, network.sizes[0]), None)
    compute_policy_gradient(network, make_halves(3, STATE_COLUMN + network.sizes[0]), 1, 0.1, 0.1)
    exercise(NetworkActor(network))


@exercise.register
def exercise_stream_sampler(sampler: StreamSampler):
    sampler.sample(2)
    sampler.pop_trace()


@exercise.register
def exercise_branch_sampler(sampler: BranchSampler):
    sampler.sample(1, list)
    sampler.pop_statistics()


exercise.register(RecordSimulator, lambda simulator: simulator.read_masks(np.ones((2, 2))))
exercise.register(
    Actor, lambda actor: exercise(StreamSampler(make_simulator(), actor, 2, 5, 1.0, 0, None, True))
)

ENTRY_POINTS = {
    "Network": lambda: [Network, SIZES],
    "Network.__setstate__": bind_method(make_network, "__setstate__", (0.5, 0.5, 0.5)),
    "Network.split_layers": bind_method(make_network, "split_layers", make_network().parameters),
    "Network.find_best_actions": bind_method(
        make_network, "find_best_actions", make_halves(33, 2), np.ones((33, 3), np.uint8)
    ),
    "Network.assign": bind_method(make_network, "assign", make_network()),
    "compute_policy_gradient": lambda: [
        compute_policy_gradient,
        make_network(),
        make_samples(),
        1.0,
        0.1,
        0.1,
    ],
    "RecordSimulator": lambda: [RecordSimulator, make_compiled_simulator()],
    "RecordSimulator.read_masks": bind_method(make_simulator, "read_masks", np.ones((3, 2))),
    "Actor": lambda: [Actor],
    "NetworkActor": lambda: [NetworkActor, make_network()],
    "StrategyActor": lambda: [StrategyActor, compute_uniform_rows, None, (1.0,)],
    "StrategyActor rows": lambda: [sample_rows, make_halves(2, 3)],
    "StreamSampler": lambda: [StreamSampler, *list_stream_arguments()],
    "StreamSampler.sample": bind_method(make_stream_sampler, "sample", 3),
    "StreamSampler.pop_trace": bind_method(make_stream_sampler, "pop_trace"),
    "BranchSampler": lambda: [BranchSampler, *list_branch_arguments()],
    "BranchSampler.sample": lambda: [sample_branches, 4, 2],
    "BranchSampler.pop_statistics": bind_method(make_branch_sampler, "pop_statistics"),
}
