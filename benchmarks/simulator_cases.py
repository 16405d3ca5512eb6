"""Training on a simulator that declares 10**12 tuple states, of which few are reachable."""

import math
from functools import partial

import numpy as np
from benchmark_case import BenchmarkCase
lazy from baselines.numba_loops import on_policy_control
lazy from numba import njit

import mcx

ACTION_COUNT, EPISODE_STEPS, EPSILON, GAMMA = 4, 30, 0.1, 0.99


def create_training_case(shape: tuple[int, int, int], episodes: int) -> BenchmarkCase:
    """A random walk on a torus of `shape`. The baseline's dense table has only those states."""
    rows, columns, layers = shape
    state_count = math.prod(shape)

    @njit
    def decode_state(index):
        return index // (columns * layers), index // layers % columns, index % layers

    @njit
    def move(state, action, uniform):
        row, column, layer = state
        next_state = (row + action) % rows, (column + int(uniform * 3)) % columns
        return (*next_state, (layer + 1) % layers), uniform - 0.1 * abs(action - layer % 4)

    def reset(rng):
        return decode_state(int(rng.random() * state_count))

    def step(state, action, rng):
        next_state, reward = move(state, action, rng.random())
        return next_state, reward, False

    @njit
    def reset_dense(_world):
        return int(np.random.random() * state_count)

    @njit
    def step_dense(_world, index, action):
        (row, column, layer), reward = move(decode_state(index), action, np.random.random())
        return (row * columns + column) * layers + layer, reward

    env = mcx.envs.Simulator(reset, step, states=(10**4,) * 3, actions=ACTION_COUNT)
    learner = mcx.MonteCarlo(GAMMA, truncation="terminal")
    options = {"episodes": episodes, "max_steps": EPISODE_STEPS, "epsilon": EPSILON}
    baseline = partial(
        on_policy_control,
        *(step_dense, reset_dense, 0, (state_count, ACTION_COUNT)),
        *(episodes, EPISODE_STEPS, EPSILON, GAMMA),
    )
    return BenchmarkCase(
        "step",
        lambda: mcx.train(env, learner, seed=0, threads=1, **options).steps,
        "fused by hand in Numba, dense table",
        baseline,
    )


CASES = {
    "train, Simulator, 1,000 of 10^12 states": partial(create_training_case, (10, 10, 10), 200_000),
    "train, Simulator, 100,000 of 10^12 states": partial(
        create_training_case, (100, 100, 10), 500_000
    ),
}
