"""Average-reward and time-dependent evaluation on a queue, against other ways to take its steps."""

from functools import partial
from typing import Any

import numpy as np
from benchmark_case import BenchmarkCase, make_timed_call
from gymnasium import Wrapper
lazy from numba import njit

import mcx

CAPACITY = 40  # of each queue
HORIZON = 100
SHORTEST_QUEUE = mcx.Deterministic(lambda state: int(state[1] < state[0]))
FAVOUR_FIRST_QUEUE = mcx.Deterministic(lambda state: int(state[1] + 1 < state[0]))


def make_routing_step(arrival_rate: float, first_rate: float) -> Any:
    """The action routes an arrival to one of two queues. Each waiting job costs 1 a step."""

    def take_step(state: tuple[int, int], action: int, uniform: float) -> Any:
        first, second = state
        reward = -1.0 * (first + second)
        if uniform < arrival_rate:
            return (min(first + 1 - action, CAPACITY), min(second + action, CAPACITY)), reward
        if uniform < arrival_rate + first_rate:
            return (max(first - 1, 0), second), reward
        return (first, max(second - 1, 0)), reward

    return take_step


def make_routing_env(kind: str, arrival_rate: float = 0.45, first_rate: float = 0.35) -> Any:
    """`kind` is "table", "simulator" or "step()"."""
    take_step = make_routing_step(arrival_rate, first_rate)
    if kind == "simulator":
        jitted_step = njit(take_step)

        def step(state: tuple[int, int], action: int, rng: Any) -> Any:
            next_state, reward = jitted_step(state, action, rng.random())
            return next_state, reward, False

        return mcx.envs.Simulator(lambda rng: (0, 0), step, states=(CAPACITY + 1,) * 2, actions=2)
    rates = arrival_rate, first_rate, 1 - arrival_rate - first_rate
    events = list(zip(rates, (0, arrival_rate, 1), strict=True))
    table = {
        state: {
            action: [(rate, *take_step(state, action, uniform), False) for rate, uniform in events]
            for action in range(2)
        }
        for state in np.ndindex(CAPACITY + 1, CAPACITY + 1)
    }
    env = mcx.envs.TabularEnv(table, [1.0] + [0.0] * (len(table) - 1))
    return env if kind == "table" else Wrapper(env)


def make_numba_loop() -> Any:
    """Return a function that sums the rewards of each episode under `actions[t, state]`."""
    take_step = njit(make_routing_step(0.45, 0.35))

    @njit
    def sum_rewards(actions, is_time_dependent, episode_count, episode_steps):
        returns = np.zeros(episode_count)
        for episode in range(episode_count):
            state, total = (0, 0), 0.0
            for t in range(episode_steps):
                action = actions[t if is_time_dependent else 0, state[0], state[1]]
                state, reward = take_step(state, action, np.random.random())
                total += reward
            returns[episode] = total
        return returns

    return sum_rewards


def make_queue_case(feature: str, kind: str, baseline: str, step_count: int) -> BenchmarkCase:
    env, is_time_dependent = make_routing_env(kind), feature == "time-dependent"
    evaluate = partial(make_timed_call, step_count, mcx.evaluate, env, seed=0, threads=1)
    episodic = {"episodes": step_count // HORIZON, "max_steps": HORIZON}
    if is_time_dependent:
        policy = mcx.solve(make_routing_env("table"), max_steps=HORIZON, time_dependent=True)
        call = evaluate(policy, **episodic)
    else:
        policy = mcx.solve(make_routing_env("table"), objective="average")
        call = evaluate(policy, total_steps=step_count, objective="average")
    if baseline == "episodic evaluate":
        stationary = mcx.solve(make_routing_env("table"), 0.99)
        return BenchmarkCase("step", call, baseline, evaluate(stationary, **episodic))
    states = list(np.ndindex(CAPACITY + 1, CAPACITY + 1))
    actions = [[policy.best_action(state, t) for state in states] for t in range(HORIZON)]
    actions = np.array(actions, np.int8).reshape(HORIZON, CAPACITY + 1, CAPACITY + 1)
    shape = (step_count // HORIZON, HORIZON) if is_time_dependent else (1, step_count)
    loop = make_timed_call(step_count, make_numba_loop(), actions, is_time_dependent, *shape)
    return BenchmarkCase("step", call, baseline, loop)


CASES = {
    f"evaluate, {feature}: queue {kind}, against {baseline}": partial(
        make_queue_case, feature, kind, baseline, 100_000 if kind == "step()" else 20_000_000
    )
    for feature in ("average reward", "time-dependent")
    for kind, baseline in [
        ("table", "episodic evaluate"),
        ("table", "Numba loop"),
        ("simulator", "episodic evaluate"),
        ("simulator", "Numba loop"),
        ("step()", "episodic evaluate"),
    ]
}
