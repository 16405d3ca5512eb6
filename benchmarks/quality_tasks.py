"""Finite tasks for measuring how many steps a learner needs, each with a budget of steps."""

import itertools
from bisect import bisect
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from gymnasium.spaces import Discrete
from gymnasium.wrappers import TimeLimit
from scipy.stats import poisson

import mcx

GAMMA = 0.99


class Task(NamedTuple):
    table: Any  # [state][action] -> (probability, next state, reward, terminated)
    start: Any  # a state, or a probability for each state
    time_limit: int = 200
    scale: float = 1.0  # the learner sees each return multiplied by `scale`, plus `offset`
    offset: float = 0.0

    def get_training_table(self) -> list[list[list[tuple[float, int, float, bool]]]]:
        return [
            [
                [
                    (p, following, self.scale * r + self.offset * (1 if end else 1 - GAMMA), end)
                    for p, following, r, end in self.table[state][action]
                ]
                for action in range(len(self.table[state]))
            ]
            for state in range(len(self.table))
        ]

    def make_native_env(self) -> gymnasium.Env:
        env = mcx.envs.TabularEnv(self.get_training_table(), self.start)
        return TimeLimit(env, self.time_limit)

    def make_stepped_env(self) -> gymnasium.Env:
        return SteppedEnv(self)

    def make_regret_function(self) -> tuple[Callable[[Any], float], float]:
        """Return a function from a policy to its exact regret, and the optimum; both unscaled."""
        env = mcx.envs.TabularEnv(self.table, self.start)
        optimum = mcx.exact_value(env, mcx.solve(env, GAMMA), GAMMA)
        return lambda policy: optimum - mcx.exact_value(env, policy, GAMMA), optimum


class SteppedEnv(gymnasium.Env):
    """A task with no table that mcx can read, so that it is sampled through step()."""

    def __init__(self, task: Task) -> None:
        table = task.get_training_table()
        self.observation_space, self.action_space = Discrete(len(table)), Discrete(len(table[0]))
        self.rows = [
            [(np.cumsum([o[0] for o in row])[:-1].tolist(), row) for row in rows] for rows in table
        ]
        start = np.eye(len(table))[task.start] if np.ndim(task.start) == 0 else task.start
        self.start_thresholds, self.time_limit = np.cumsum(start)[:-1].tolist(), task.time_limit

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.draw = Random(seed).random
        self.state, self.step_count = bisect(self.start_thresholds, self.draw()), 0
        return self.state, {}

    def step(self, action):
        thresholds, outcomes = self.rows[self.state][action]
        _, self.state, reward, terminated = outcomes[bisect(thresholds, self.draw())]
        self.step_count += 1
        return int(self.state), reward, terminated, self.step_count == self.time_limit, {}


def tabulate(list_outcomes: Callable[[int, int], Any], state_count: int, action_count: int) -> Any:
    return [[list(list_outcomes(s, a)) for a in range(action_count)] for s in range(state_count)]


def load_toy_text(env_id: str, time_limit: int = 200, offset: float = 0, **options: Any) -> Task:
    env = gymnasium.make(env_id, **options).unwrapped
    return Task(env.P, list(env.initial_state_distrib), time_limit, offset=offset)


def build_lake(size: int, seed: int) -> Task:
    return load_toy_text("FrozenLake-v1", desc=generate_random_map(size, 0.8, seed=seed))


def build_river_swim(length: int = 12) -> Task:
    """Strehl and Littman's chain: a small reward at the start, and a large one upstream."""

    def list_outcomes(state, action):
        below, prize = max(state - 1, 0), float(state == length - 1)
        if action == 0:
            return [(1.0, below, 0.005 * (state == 0), False)]
        above = min(state + 1, length - 1)
        return [(0.35, above, prize, False), (0.6, state, prize, False), (0.05, below, 0.0, False)]

    return Task(tabulate(list_outcomes, length, 2), 0)


def build_gambler(goal: int = 20, capital: int = 7, win_probability: float = 0.4) -> Task:
    """Example 4.3 of Sutton and Barto. A stake of 0 is a loop with no reward."""

    def list_outcomes(state, action):
        stake = min(action, state, goal - state)
        for p, following in (win_probability, state + stake), (1 - win_probability, state - stake):
            yield p, following, float(state < goal == following), following in (0, goal)

    return Task(tabulate(list_outcomes, goal + 1, goal // 2 + 1), capital)


def compute_demand_probabilities(mean: float, count: int) -> list[float]:
    probabilities = poisson.pmf(range(count), mean)
    return (probabilities / probabilities.sum()).tolist()


def build_perishable_inventory() -> Task:
    """Stock that expires after two steps and arrives one step after it is ordered."""
    states = list(itertools.product(range(8), repeat=3))
    demands = compute_demand_probabilities(3, 13)

    def list_outcomes(state, order):
        old, fresh, in_transit = states[state]
        for demand, p in enumerate(demands):
            kept = min(fresh, max(old + fresh - demand, 0))
            cost = 3 * order + 5 * max(demand - old - fresh, 0) + 7 * max(old - demand, 0) + kept
            yield p, 64 * kept + 8 * in_transit + order, -cost, False

    return Task(tabulate(list_outcomes, len(states), 8), 0)


def build_combination_lock(length: int = 40) -> Task:
    """One of 3 actions advances. The others pay a little and return to the start."""
    code = np.random.default_rng(0).integers(3, size=length)

    def list_outcomes(state, action):
        if action != code[state]:
            return [(1.0, 0, 0.01, False)]
        if state == length - 1:
            return [(1.0, 0, 10.0, True)]
        return [(0.9, state + 1, 0.0, False), (0.1, state, 0.0, False)]

    return Task(tabulate(list_outcomes, length, 3), 0)


def build_pig(goal: int = 30) -> Task:
    """Solitaire Pig: roll or hold, and reach `goal` points in the fewest turns."""
    states = [(score, turn) for score in range(goal) for turn in range(goal - score)]
    index = {state: k for k, state in enumerate(states)}

    def list_outcomes(state, rolls):
        score, turn = states[state]
        if not rolls:
            return [(1.0, index[score + turn, 0], -1.0, False)]
        successes = [(score, turn + face) for face in range(2, 7)]
        return [(1 / 6, index[score, 0], -1.0, False)] + [
            (1 / 6, index.get(s, 0), -float(s not in index), s not in index) for s in successes
        ]

    return Task(tabulate(list_outcomes, len(states), 2), 0)


def build_replacement(wear_levels: int = 30) -> Task:
    """Keep, repair or replace a machine whose running cost and risk of failure grow with wear."""

    def list_outcomes(state, action):
        wear, cost = [(state, 0), (state // 2, 12), (0, 30)][action]
        failure = 0.2 * (wear / wear_levels) ** 2
        yield failure, 0, -cost - 150.0, False
        for increase, p in enumerate((0.3, 0.5, 0.2)):
            yield p * (1 - failure), min(wear + increase, wear_levels - 1), -cost - wear / 4, False

    return Task(tabulate(list_outcomes, wear_levels, 3), 0)


def build_warehouse(capacity: int = 40) -> Task:
    """Lost sales and a fixed cost per order, so that an (s, S) policy is optimal."""
    demands = compute_demand_probabilities(5, 16)

    def list_outcomes(stock, order):
        available = min(stock + order, capacity)
        for demand, p in enumerate(demands):
            sold = min(demand, available)
            yield (
                p,
                available - sold,
                6 * sold - 2 * order - 10 * (order > 0) - available / 5,
                False,
            )

    return Task(tabulate(list_outcomes, capacity + 1, 21), 0)


def build_random_table(state_count: int = 300, action_count: int = 25) -> Task:
    """Each pair has 5 random successors, each with a normally distributed reward."""
    rng = np.random.default_rng(0)

    def list_outcomes(state, action):
        successors = rng.integers(state_count, size=5).tolist()
        rewards = rng.normal(rng.random(), 0.5, 5).tolist()
        return zip(rng.dirichlet([1] * 5).tolist(), successors, rewards, [False] * 5, strict=True)

    return Task(tabulate(list_outcomes, state_count, action_count), 0)


# name: (builder, the steps within which the policy should be within 1% of the optimum)
REFERENCE_TASKS = {
    "lake 4x4": (partial(load_toy_text, "FrozenLake-v1", 100), 10_000),
    "lake 8x8": (partial(load_toy_text, "FrozenLake8x8-v1"), 125_000),
    "lake 12x12, seed 1": (partial(build_lake, 12, 1), 2_000_000),
    "lake 12x12, seed 2": (partial(build_lake, 12, 2), 3_000_000),
    "lake 12x12, seed 3": (partial(build_lake, 12, 3), 400_000),
    "cliff": (partial(load_toy_text, "CliffWalking-v1", 1000), 3_000),
    "slippery cliff": (partial(load_toy_text, "CliffWalkingSlippery-v1", 1000), 150_000),
    "taxi": (partial(load_toy_text, "Taxi-v4"), 20_000),
    "taxi, shifted": (partial(load_toy_text, "Taxi-v4", offset=-300), 20_000),
    "rainy taxi": (partial(load_toy_text, "Taxi-v4", is_rainy=True), 600_000),
    "river swim": (build_river_swim, 5_000),
    "gambler": (build_gambler, 300_000),
    "inventory": (build_perishable_inventory, 600_000),
}

# These played no part in choosing the constants of the explorer.
HELD_OUT_TASKS = {
    "combination lock": (build_combination_lock, 20_000),
    "river swim, 30 states": (partial(build_river_swim, 30), 50_000),
    "pig": (build_pig, 300_000),
    "replacement": (build_replacement, 300_000),
    "warehouse": (build_warehouse, 300_000),
    "300 states, 25 actions": (build_random_table, 1_000_000),
    "pig, scaled by 1e-6": (lambda: build_pig()._replace(scale=1e-6), 300_000),
    "replacement, shifted by 1e6": (lambda: build_replacement()._replace(offset=1e6), 300_000),
}
