"""A failure of a simulator without `states=` stops each kind of run, and shows the call."""

import math
import re
from enum import IntEnum, auto
from functools import cache

import numpy as np
import pytest
from network_tasks import numba

import mcx
from mcx.envs import Simulator

FAILING_STATE = 2, 1.5
CALL = "step(state=(2, 1.5), action='fail')"


class Failure(IntEnum):
    FLOAT_FIELD = auto()
    INTEGER_FIELD = auto()
    TERMINAL_FIELD = auto()
    REWARD = auto()
    DURATION = auto()
    RESET_FIELD = auto()
    RESET_EXCEPTION = auto()
    STEP_EXCEPTION = auto()
    LEGALITY_EXCEPTION = auto()
    NO_LEGAL_ACTION = auto()


@numba.njit
def reset(rng, memory):
    if memory[0] == Failure.RESET_EXCEPTION.value:
        raise KeyError("from reset")
    return 0, memory[1] if memory[0] == Failure.RESET_FIELD.value else 0.5


@numba.njit
def step(state, action, rng, memory):
    failure = memory[0] if state[0] == FAILING_STATE[0] and action == 1 else 0
    if failure == Failure.STEP_EXCEPTION.value:
        raise ZeroDivisionError("from step")
    is_terminal = failure == Failure.TERMINAL_FIELD.value or state[0] == 3
    count = int(memory[1]) if failure == Failure.INTEGER_FIELD.value else state[0] + 1
    level = state[1] + 0.5
    if failure == Failure.FLOAT_FIELD.value or is_terminal:
        level = memory[1]
    reward = memory[1] if failure == Failure.REWARD.value else 1.0
    duration = memory[1] if failure == Failure.DURATION.value else 1.0
    return (count, level), reward, is_terminal, duration


@numba.njit
def is_legal(state, action, memory):
    failure = memory[0] if state[0] == FAILING_STATE[0] else 0
    if failure == Failure.LEGALITY_EXCEPTION.value:
        raise IndexError("from is_legal")
    return failure != Failure.NO_LEGAL_ACTION.value


def make_env(failure, value=0.0):
    memory = np.array([failure, value], np.float64)
    return Simulator(reset, step, actions=("pass", "fail"), is_legal=is_legal, memory=memory)


@cache
def make_wrong_length_env():
    return Simulator(
        lambda rng: FAILING_STATE, lambda s, a, rng: ((1, 2.0, 3), 0.0, a == 0), actions=2
    )


def step_by_hand(env):
    env.reset(seed=0)
    for _ in range(3):
        env.step(1)


RUNNERS = {
    "step": step_by_hand,
    "play": lambda env: mcx.play(env, mcx.Uniform(), episodes=100, seed=0, threads=1),
    "evaluate": lambda env: mcx.evaluate(env, mcx.Uniform(), episodes=10**5, seed=0, threads=3),
    "average": lambda env: mcx.evaluate(
        env, mcx.Uniform(), total_steps=1000, objective="average", seed=0
    ),
    "train": lambda env: mcx.train(env, total_steps=10**5, seed=0),
    # This baseline avoids the action "fail", so that a rollout is the first to take it.
    "rollouts": lambda env: mcx.train(
        env, total_steps=10**5, baseline=mcx.Uniform(env.simulator.actions[:1]), seed=0
    ),
}


@pytest.fixture(params=RUNNERS)
def run(request):
    return RUNNERS[request.param]


@pytest.mark.parametrize(
    ("failure", "value", "expected"),
    [
        (Failure.FLOAT_FIELD, math.nan, f"{CALL} returned state (3, nan)"),
        (Failure.FLOAT_FIELD, math.inf, f"{CALL} returned state (3, inf)"),
        (Failure.FLOAT_FIELD, -math.inf, f"{CALL} returned state (3, -inf)"),
        (Failure.INTEGER_FIELD, 2**53, f"{CALL} returned state ({2**53}, 2.0)"),
        (Failure.INTEGER_FIELD, -(2**62), f"{CALL} returned state ({-(2**62)}, 2.0)"),
        (Failure.REWARD, math.nan, f"{CALL} returned reward=nan"),
        (Failure.REWARD, -math.inf, f"{CALL} returned reward=-inf"),
        (Failure.REWARD, 1e300, f"{CALL} returned reward=1e+300"),
        (Failure.DURATION, -1, f"{CALL} returned duration=-1.0"),
        (Failure.DURATION, math.nan, f"{CALL} returned duration=nan"),
        (Failure.DURATION, math.inf, f"{CALL} returned duration=inf"),
        (Failure.RESET_FIELD, math.nan, "reset() returned state (0, nan)"),
        (Failure.NO_LEGAL_ACTION, 0, "no legal action in state (2, 1.5)"),
    ],
)
def test_an_invalid_result_shows_the_state_and_the_action(run, failure, value, expected):
    with pytest.raises(ValueError, match=re.escape(expected)):
        run(make_env(failure, value))


@pytest.mark.parametrize(
    ("failure", "cause_type", "expected"),
    [
        (Failure.RESET_EXCEPTION, KeyError, "reset() raised KeyError: 'from reset'"),
        (Failure.STEP_EXCEPTION, ZeroDivisionError, f"{CALL} raised ZeroDivisionError: from step"),
        (Failure.LEGALITY_EXCEPTION, IndexError, "is_legal(state=(2, 1.5), action="),
    ],
)
def test_an_exception_is_the_cause_of_the_error(run, failure, cause_type, expected):
    with pytest.raises(RuntimeError, match=re.escape(expected)) as caught:
        run(make_env(failure))
    assert type(caught.value.__cause__) is cause_type


def test_a_state_of_the_wrong_length_shows_the_state_and_the_action(run):
    expected = "step(state=(2, 1.5), action=1) returned state (1, 2.0, 3)"
    with pytest.raises(ValueError, match=re.escape(expected) + ".* 2 fields"):
        run(make_wrong_length_env())


def test_the_state_after_a_terminal_step_is_ignored():
    episodes = mcx.play(make_env(Failure.TERMINAL_FIELD, math.nan), mcx.Uniform(), episodes=200)
    assert set(episodes.returns()) == {3, 4}


def test_an_earlier_exception_is_not_reported_for_a_later_failure():
    with pytest.raises(RuntimeError, match="from step"):
        step_by_hand(make_env(Failure.STEP_EXCEPTION))
    with pytest.raises(ValueError, match=re.escape("returned state (3, nan)")):
        step_by_hand(make_env(Failure.FLOAT_FIELD, math.nan))


def test_durations_that_are_all_zero_have_no_average_reward():
    env = Simulator(lambda rng: 0.0, lambda s, a, rng: (s, 1.0 * a, False, 0.0), actions=2)
    with pytest.raises(ValueError, match="duration=0"):
        mcx.evaluate(env, mcx.Uniform(), total_steps=1000, objective="average")
