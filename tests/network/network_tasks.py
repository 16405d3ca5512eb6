"""Simulators with known values and best policies. Each is compiled once for all tests."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

import mcx

numba = pytest.importorskip("numba")

LAST_DAY = 4
JOB_DURATION = 3.0
BEST_JOB_THRESHOLD = (3 - math.sqrt(5)) / 2
DIVIDEND = 0.4
REGIME_FLIP_PROBABILITY = 0.05
TARGET_ACTION_COUNT = 10


def reset_sale(rng):
    return 0, rng.random()


def step_sale(state, action, rng):
    day, price = state
    if day > LAST_DAY:
        raise RuntimeError("an illegal action was taken")
    return (day + 1, rng.random()), price * action, action == 1


def is_sale_legal(state, action):
    return action == 1 or state[0] < LAST_DAY


@cache
def make_sale():
    """Sell at one of five uniform prices. The state is (day, price); the last day forces a sale."""
    return mcx.envs.Simulator(
        reset_sale, step_sale, actions=("wait", "sell"), is_legal=is_sale_legal
    )


def sell_above_half(state):
    return "sell" if state[1] > 0.5 or state[0] == LAST_DAY else "wait"


def sell_immediately(state):
    return "sell"


def compute_sale_value(threshold=None, gamma=1.0):
    """Return the value of selling above `threshold`, or by default the optimal value."""
    value = 0.5
    for _ in range(LAST_DAY):
        limit = gamma * value if threshold is None else threshold
        value = limit * gamma * value + (1 - limit**2) / 2
    return value


def compute_sale_policy_value(policy, gamma=1.0):
    """Return the value of `policy` by backward induction on a grid of prices."""
    prices = (np.arange(2000) + 0.5) / 2000
    value = 0.5
    for day in reversed(range(LAST_DAY)):
        actions = policy.best_actions([(day, price) for price in prices], np.ones((2000, 2), bool))
        value = np.where(actions == "sell", prices, gamma * value).mean()
    return value


def reset_jobs(rng):
    return rng.random()


def step_jobs(payment, action, rng):
    return rng.random(), payment * action, False, JOB_DURATION if action else 1.0


@cache
def make_jobs():
    """Reject or accept each job, without end. The state is its payment, a single float."""
    return mcx.envs.Simulator(reset_jobs, step_jobs, actions=2)


def accept_above_half(payment):
    return payment > 0.5


def compute_job_rate(threshold):
    return (1 - threshold**2) / 2 / (threshold + JOB_DURATION * (1 - threshold))


class Firm(NamedTuple):
    clock: int
    capital: int


def reset_firm(rng):
    return Firm(0, 0)


def step_firm(firm, action, rng):
    return Firm(firm.clock + 1, firm.capital + action), 1 - action + DIVIDEND * firm.capital, False


@cache
def make_firm():
    """Take a reward of 1, or invest it for DIVIDEND in each later step. Nothing is random."""
    return mcx.envs.Simulator(reset_firm, step_firm, actions=2)


def reset_recall(rng, memory):
    if memory[1] == 0:
        memory[1] = 1 if rng.random() < 0.5 else -1
    if rng.random() < REGIME_FLIP_PROBABILITY:
        memory[1] = -memory[1]
    return 0, rng.random()


def step_recall(state, action, rng, memory):
    stage, cue = state
    if stage == 0:
        memory[0] = action
    reward = (memory[0] == (cue > 0.5)) + memory[1] if stage == 2 else 0
    return (stage + 1, cue), reward, stage == 2


@cache
def make_recall():
    """The first action goes into memory, and earns 1 two steps later if it equals cue > 0.5.

    The reward also has a regime of -1 or 1, with mean 0, that persists between episodes.
    """
    return mcx.envs.Simulator(reset_recall, step_recall, actions=2, memory=np.zeros(3, np.int8))


@numba.njit
def reset_target(rng, memory):
    return (memory[1] + memory[2] * rng.random(),)


@numba.njit
def step_target(state, action, rng, memory):
    position = (state[0] - memory[1]) / memory[2] * TARGET_ACTION_COUNT
    return state, -memory[0] * abs(action + 0.5 - position), True


def make_target(reward_scale=1.0, state_offset=0.0, state_scale=1.0):
    """One step, whose best action is the decile of the state."""
    memory = np.array([reward_scale, state_offset, state_scale])
    return mcx.envs.Simulator(reset_target, step_target, actions=TARGET_ACTION_COUNT, memory=memory)


def list_parameters(policy):
    """Return every number of a NetworkPolicy, for an exact comparison."""
    arrays = policy.to_arrays()
    parts = arrays["offsets"], arrays["scales"], *arrays["weights"], *arrays["biases"]
    return np.concatenate([part.ravel() for part in parts]).tolist()
