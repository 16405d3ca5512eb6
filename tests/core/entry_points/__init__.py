"""The entry points of the compiled code that test_memory_safety.py calls with invalid arguments.

Each module's ENTRY_POINTS maps a name to a factory of [function, *valid_arguments].
"""

import copy
from functools import cache, singledispatch

import numpy as np

import mcx

STEPS = [(0, 0, 1.0, 0.5), (1, 1, 2.0, 0.5), (0, 0, 3.0, 0.5)]
COEFFICIENTS = {"stop_weight": 0.0, "continue_weight": 1.0, "weighted": False}


@singledispatch
def exercise(result):
    """Use the result of a call, because an invalid index that it accepted may only crash later."""


def make_ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def make_halves(*shape):
    return np.full(shape, 0.5)


@cache
def make_env():
    outcomes = {action: [(0.5, action, 1.0, False), (0.5, 0, 0.0, True)] for action in range(2)}
    return mcx.envs.TabularEnv({0: outcomes, 1: outcomes}, [0.5, 0.5])


def make_policy():
    policy = mcx.Policy()
    mcx.MonteCarloPrediction()(STEPS, policy)
    return policy


def make_predictor():
    return mcx.OffPolicyPrediction(0.9, mcx.Uniform(2), sampling="ordinary")


def bind_method(factory, name, *arguments):
    return lambda: [getattr(factory(), name), *copy.deepcopy(arguments)]
