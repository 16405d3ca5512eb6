"""Simulators given as C functions."""

import copy
import ctypes
import pickle
import random
import subprocess
import sys
from ctypes import CFUNCTYPE, POINTER, c_double, c_int32, c_int64, c_void_p

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.envs import Simulator

RESET = CFUNCTYPE(c_int64, c_void_p, c_void_p)
STEP = CFUNCTYPE(c_int64, c_int64, c_int64, c_void_p, c_void_p, POINTER(c_double), POINTER(c_int32))
IS_LEGAL = CFUNCTYPE(c_int32, c_int64, c_int64, c_void_p)


@RESET
def reset(memory, generator):
    return 1


@STEP
def step(state, action, memory, generator, reward, terminated):
    reward[0], terminated[0] = 10 * state + action, state == 2
    return state + 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda function: function,
        lambda function: ctypes.cast(function, c_void_p),
        lambda function: ctypes.cast(function, c_void_p).value,
    ],
)
def test_pointer_forms(convert):
    env = Simulator(convert(reset), convert(step), states=3, actions=2)
    check_env(env, skip_render_check=True)
    always_1 = mcx.Deterministic(lambda state: 1)
    assert mcx.evaluate(copy.deepcopy(env), always_1, episodes=20, seed=0).value == 11 + 21
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(env)


def test_tuple_states_named_actions_and_legality():
    is_legal = IS_LEGAL(lambda state, action, memory: action == state % 2)
    env = Simulator(reset, step, states=(2, 2), actions=["even", "odd"], is_legal=is_legal)
    episodes = mcx.play(env, mcx.Uniform(), episodes=1, seed=0)
    assert [*map(tuple, episodes.states)] == [(0, 1), (1, 0)]
    assert list(episodes.actions) == ["odd", "even"]
    state, info = env.reset(seed=0)
    assert (state, info["action_mask"].tolist()) == ((0, 1), [0, 1])
    with pytest.raises(ValueError, match=r"'even' is not legal in state \(0, 1\)"):
        env.step("even")
    assert env.step(1)[:2] == ((1, 0), 11)


def test_negative_legality_is_failure():
    env = Simulator(reset, step, states=3, actions=2, is_legal=IS_LEGAL(lambda *arguments: -7))
    with pytest.raises(RuntimeError, match=r"is_legal\(state=1, action=0\) .* returning -7"):
        mcx.evaluate(env, mcx.Uniform(), episodes=1)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(-(2**63), 2**63 - 1) | st.integers(-2, 4))
def test_only_states_in_range_are_accepted(state):
    env = Simulator(RESET(lambda memory, generator: state), step, states=3, actions=2)
    if 0 <= state < 3:
        assert env.reset(seed=0)[0] == state
        return
    for run in (env.reset, lambda: mcx.play(env, mcx.Uniform(), episodes=1)):
        with pytest.raises((RuntimeError, ValueError), match=rf"reset\(\) .*{state}"):
            run()


def test_numba_cfuncs():
    numba = pytest.importorskip("numba")
    compile_reset = numba.cfunc("int64(voidptr, voidptr)")

    @numba.cfunc("int64(int64, int64, CPointer(int64), voidptr, CPointer(double), CPointer(int32))")
    def multiply(state, action, memory, generator, reward, terminated):
        reward[0], terminated[0] = state * memory[0], 1
        return -1

    start = compile_reset(lambda memory, generator: 2)
    env = Simulator(start, multiply, states=3, actions=1, memory=np.array([7], "i8"))
    assert mcx.evaluate(env, mcx.Uniform(), episodes=10, seed=0).value == 14
    unseeded = compile_reset(lambda memory, generator: random.randrange(3))
    with pytest.raises(ValueError, match=r"reset uses random, which"):
        Simulator(unseeded, multiply, states=3, actions=1)


def test_c_functions_do_not_import_numba():
    script = (
        "import sys, mcx.envs; functions = mcx.envs.Blackjack(decks=1).simulator;"
        "mcx.envs.Simulator(functions.reset, functions.step, states=210, actions=2);"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reset": 0}, "reset is a null"),
        ({"reset": RESET()}, "reset is a null"),
        ({"step": c_void_p()}, "step is a null"),
        ({"step": -1}, "invalid function pointer: -1"),
        ({"reset": step}, "reset must be int64"),
        ({"reset": CFUNCTYPE(None, c_void_p, c_void_p)(print)}, "not void"),
        ({"step": CFUNCTYPE(*[c_int64] * 7)(print)}, "step must be"),
        ({"is_legal": reset}, "is_legal must be int32"),
        ({"is_legal": lambda state, action: True}, "must all be"),
    ],
)
def test_invalid_functions_are_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Simulator(**{"reset": reset, "step": step, "states": 3, "actions": 2} | arguments)
