"""The durations that simulators and Gymnasium environments report."""

import math
from ctypes import CFUNCTYPE, POINTER, c_double, c_int32, c_int64, c_void_p

import gymnasium
import numpy as np
import pytest

import mcx
from mcx.envs import Simulator

RESET = CFUNCTYPE(c_int64, c_void_p, c_void_p)
STEP = CFUNCTYPE(c_int64, c_int64, c_int64, c_void_p, c_void_p, POINTER(c_double), POINTER(c_int32))


def reset_state(rng, memory):
    return 0


def step_with_duration(state, action, rng, memory):
    return 1 - state, 6, False, memory[state]


def make_numba_simulator(*durations):
    """Two states alternate, and each step pays 6."""
    numba = pytest.importorskip("numba")
    functions = [JITTED.setdefault(f, numba.njit(f)) for f in (reset_state, step_with_duration)]
    return Simulator(*functions, states=2, actions=["run"], memory=np.array(durations, float))


def make_c_simulator(*durations):
    def step(state, action, memory, generator, reward, terminated):
        reward[0], reward[1], terminated[0] = 6, durations[state], False
        return 1 - state

    return Simulator(RESET(lambda memory, generator: 0), STEP(step), states=2, actions=["run"])


JITTED = {}  # so that the functions compile once


@pytest.mark.parametrize("make_simulator", [make_numba_simulator, make_c_simulator])
def test_info_holds_the_duration_and_the_return_ignores_it(make_simulator):
    env = make_simulator(0, 2.5)
    env.reset(seed=0)
    assert [env.step("run")[4]["duration"] for _ in range(3)] == [0, 2.5, 0]
    assert mcx.evaluate(env, mcx.Uniform(), episodes=3, max_steps=4).value == 24


@pytest.mark.parametrize("duration", [-1.0, math.nan, math.inf])
@pytest.mark.parametrize("make_simulator", [make_numba_simulator, make_c_simulator])
@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
def test_invalid_duration_names_the_call(make_simulator, wrap, duration):
    with pytest.raises(ValueError, match=rf"state=1, action='run'\) returned duration={duration}"):
        mcx.evaluate(wrap(make_simulator(1, duration)), mcx.Uniform(), episodes=1, max_steps=4)


def test_duration_must_be_a_number():
    with pytest.raises(TypeError, match=r"step must return .*duration: float"):
        Simulator(lambda rng: 0, lambda s, a, rng: (0, 1.0, False, "1"), states=1, actions=1)
