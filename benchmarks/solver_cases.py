"""`solve`, against QuantEcon's solvers and against value iteration in SciPy."""

import warnings
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from benchmark_case import BenchmarkCase, make_timed_call
from scipy import sparse
lazy from quantecon.markov import DiscreteDP, backward_induction

import mcx
from mcx.envs import Racetrack, TabularEnv
from mcx.envs.adapter import EnvLike, resolve_env

GAMMA = 0.99
BASELINE_ERROR_BOUND = 1e-9
GAIN_ERROR_BOUND = 1e-10  # relative, as in solve
HORIZON = 100

type Table = tuple[sparse.csr_array, np.ndarray, list[int]]  # transitions, rewards, terminal states


def build_transitions(next_states: np.ndarray, probabilities: np.ndarray) -> sparse.csr_array:
    """Return the matrix [pair, next state] of `next_states[state, action, outcome]`."""
    state_count, action_count, outcome_count = next_states.shape
    pairs = np.arange(state_count * action_count).repeat(outcome_count)
    shape = state_count * action_count, state_count
    return sparse.csr_array((probabilities.ravel(), (pairs, next_states.ravel())), shape)


def build_grid(side: int) -> Table:
    """Moves slip to either side with probability 1/3 and cost 1. The last cell is terminal."""
    row, column = np.divmod(np.arange(side**2), side)
    neighbours = np.stack(
        [
            np.clip(row + down, 0, side - 1) * side + np.clip(column + right, 0, side - 1)
            for down, right in [(0, -1), (1, 0), (0, 1), (-1, 0)]
        ],
        axis=1,
    )
    next_states = neighbours[:, (np.arange(4)[:, None] + [-1, 0, 1]) % 4]
    rewards = -np.ones((side**2, 4))
    next_states[-1], rewards[-1] = side**2 - 1, 0
    return build_transitions(next_states, np.full(next_states.shape, 1 / 3)), rewards, [side**2 - 1]


def build_random_table(state_count: int) -> Table:
    """Each of 4 actions has 5 random successors. No state is terminal."""
    rng = np.random.default_rng(0)
    next_states = rng.integers(state_count, size=(state_count, 4, 5))
    probabilities = rng.dirichlet(np.ones(5), size=(state_count, 4))
    return build_transitions(next_states, probabilities), rng.normal(size=(state_count, 4)), []


def build_queues(side: int) -> Table:
    """An arrival is routed to one of two queues, or rejected at a cost. Each job costs 1 a step."""
    first, second = np.divmod(np.arange(side**2), side)

    def move(first_change: int, second_change: int) -> np.ndarray:
        row = np.clip(first + first_change, 0, side - 1)
        return row * side + np.clip(second + second_change, 0, side - 1)

    arrivals = move(1, 0), move(0, 1), move(0, 0)
    next_states = np.stack([np.c_[each, move(-1, 0), move(0, -1)] for each in arrivals], axis=1)
    probabilities = np.broadcast_to([0.4, 0.35, 0.25], next_states.shape)
    rewards = -(first + second)[:, None] - np.array([0, 0, 50.0])
    return build_transitions(next_states, probabilities), rewards, []


def compare_with_quantecon(build_table: Callable[[int], Table], size: int) -> BenchmarkCase:
    """Both sides build their model before the timing starts."""
    transitions, rewards, terminal = build_table(size)
    env = TabularEnv.from_arrays(transitions, rewards, 0, terminal)
    pairs = np.divmod(np.arange(rewards.size), rewards.shape[1])
    problem = DiscreteDP(rewards.ravel(), sparse.csr_matrix(transitions), GAMMA, *pairs)
    baseline = make_timed_call(
        1, problem.modified_policy_iteration, epsilon=BASELINE_ERROR_BOUND, max_iter=10**6
    )
    return BenchmarkCase(
        "solve", make_timed_call(1, mcx.solve, env, GAMMA), "QuantEcon", baseline, 2
    )


def compare_with_backward_induction(
    build_table: Callable[[int], Table], size: int
) -> BenchmarkCase:
    """Both sides keep an action and a value for each step and state."""
    transitions, rewards, terminal = build_table(size)
    env = TabularEnv.from_arrays(transitions, rewards, 0, terminal)
    pairs = np.divmod(np.arange(rewards.size), rewards.shape[1])
    with warnings.catch_warnings(action="ignore"):  # that beta=1 needs a finite horizon
        problem = DiscreteDP(rewards.ravel(), sparse.csr_matrix(transitions), 1.0, *pairs)
    solve = partial(mcx.solve, env, max_steps=HORIZON, time_dependent=True)
    baseline = partial(backward_induction, problem, HORIZON)
    policy, (values, _) = solve(), baseline()
    actual = [policy.best_value(state, 0) for state in range(len(rewards))]
    np.testing.assert_allclose(actual, values[0], atol=BASELINE_ERROR_BOUND)
    return BenchmarkCase(
        "solve", make_timed_call(1, solve), "QuantEcon", make_timed_call(1, baseline)
    )


def compare_with_relative_values(build_table: Callable[[int], Table], size: int) -> BenchmarkCase:
    """The table must be aperiodic, since the baseline spends no sweeps on damping."""
    transitions, rewards, _ = build_table(size)
    env = TabularEnv.from_arrays(transitions, rewards, 0)

    max_span = GAIN_ERROR_BOUND * np.abs(rewards).mean()

    def iterate_relative_values() -> np.ndarray:
        values, span = np.zeros(len(rewards)), np.inf
        while span > max_span:
            action_values = rewards + (transitions @ values).reshape(rewards.shape)
            best = reduce(np.maximum, action_values.T)
            values, span = best - best[0], np.ptp(best - values)
        return values

    solve = partial(mcx.solve, env, objective="average")
    actual = list(map(solve().best_value, range(len(rewards))))
    np.testing.assert_allclose(actual, iterate_relative_values(), rtol=1e-6, atol=1e-6)
    baseline = make_timed_call(1, iterate_relative_values)
    return BenchmarkCase(
        "solve", make_timed_call(1, solve), "SciPy relative value iteration", baseline
    )


def compare_with_value_iteration(env: EnvLike) -> BenchmarkCase:
    model = resolve_env(env).model
    continues = model.next_state >= 0
    entries = model.probability * continues, model.next_state * continues, model.offsets
    transitions = sparse.csr_array(entries, (model.legal.size, len(model.legal)))
    rewards = np.add.reduceat(model.probability * model.reward, model.offsets[:-1])

    def iterate_values() -> None:
        values, change = np.zeros(len(model.legal)), 1.0
        while change > 1e-10:
            action_values = (rewards + GAMMA * (transitions @ values)).reshape(model.legal.shape)
            best = np.maximum.reduce(list(action_values.T))
            values, change = best, np.abs(best - values).max()

    baseline = make_timed_call(1, iterate_values)
    return BenchmarkCase(
        "solve", make_timed_call(1, mcx.solve, env, GAMMA), "SciPy value iteration", baseline
    )


CASES = {
    "solve: 300x300 grid": partial(compare_with_quantecon, build_grid, 300),
    "solve: 100,000 random states": partial(compare_with_quantecon, build_random_table, 100_000),
    "solve by time: 100,000 random states": partial(
        compare_with_backward_induction, build_random_table, 100_000
    ),
    "solve by time: 317x317 queues": partial(compare_with_backward_induction, build_queues, 317),
    "solve for gain: 100,000 random states": partial(
        compare_with_relative_values, build_random_table, 100_000
    ),
    "solve for gain: 317x317 queues": partial(compare_with_relative_values, build_queues, 317),
    "solve: 10x10 grid": partial(compare_with_quantecon, build_grid, 10),
    "solve: 100 random states": partial(compare_with_quantecon, build_random_table, 100),
    "solve: FrozenLake8x8-v1": partial(compare_with_value_iteration, "FrozenLake8x8-v1"),
    "solve: Taxi-v4": partial(compare_with_value_iteration, "Taxi-v4"),
    "solve: Racetrack": lambda: compare_with_value_iteration(Racetrack("sweep")),
}
