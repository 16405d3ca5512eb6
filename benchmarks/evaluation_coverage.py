"""The coverage and width of the 95% intervals of `evaluate` and `evaluate_many`.

Usage: python benchmarks/evaluation_coverage.py [RUN_COUNT]
"""

import sys
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from evaluation_cases import make_blackjack_problem, make_dice_problem
from queue_cases import FAVOUR_FIRST_QUEUE, SHORTEST_QUEUE, make_routing_env

import mcx

type Case = tuple[str, Any, float, dict[str, Any]]  # name, environment, true value, options


def make_lottery(probability: float) -> tuple[Any, float]:
    outcomes = [(1 - probability, 0, 1, True), (probability, 0, -5000, True)]
    return mcx.envs.TabularEnv({0: {0: outcomes}}, [1.0]), 1 - 5001 * probability


def make_autoregressive_simulator(coefficient: float, noise: float) -> Any:
    """The reward is an AR(1) process of variance 1, plus independent noise."""
    scale = (1 - coefficient**2) ** 0.5

    def step(state: int, action: int, rng: Any, memory: Any) -> tuple[int, float, bool]:
        memory[0] = coefficient * memory[0] + scale * rng.normal()
        return 0, memory[0] + noise * rng.normal(), True

    return mcx.envs.Simulator(lambda rng, memory: 0, step, states=1, actions=1, memory=np.zeros(1))


class Autoregressive(gymnasium.Env[int, int]):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        if seed is not None:
            super().reset(seed=seed)
            self.memory = 0.0
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self.memory = 0.999 * self.memory + self.np_random.standard_normal()
        return 0, self.memory, True, False, {}


def list_cases() -> Iterator[Case]:
    for probability in (0.0005, 0.004):
        lottery, value = make_lottery(probability)
        yield f"1, or -5000 with probability {probability}", lottery, value, {"episodes": 1000}
    for name, env, episodes in [
        ("FrozenLake8x8-v1", "FrozenLake8x8-v1", 100),
        ("Taxi-v4", "Taxi-v4", 100),
        ("Blackjack", mcx.envs.Blackjack(), 100),
        ("Blackjack", mcx.envs.Blackjack(), 10_000),
    ]:
        yield name, env, mcx.exact_value(env, mcx.Uniform()), {"episodes": episodes}
    for coefficient, noise in [(0.999, 0), (0.999, 40), (0.5, 0), (0, 0)]:
        env = make_autoregressive_simulator(coefficient, noise)
        yield f"AR(1) {coefficient} simulator, noise {noise}", env, 0, {"episodes": 100_000}
    yield "AR(1) 0.999 through step()", Autoregressive(), 0, {"episodes": 100_000}


def print_row(name: str, estimates: list[Any], true_value: float, note: str = "") -> None:
    """The width is relative to that of a normal interval with the true standard error."""
    values, lows, highs = np.array([(each.value, each.low, each.high) for each in estimates]).T
    coverage = np.mean((lows <= true_value) & (true_value <= highs))
    width = np.median(highs - lows) / (2 * 1.96 * np.sqrt(np.mean((values - true_value) ** 2)))
    size = getattr(estimates[0], "steps", estimates[0].episodes)
    print(f"| {name} | {size:,} | {coverage:.1%} | {width:.2f} | {note} |")


def make_single_queue(load: float) -> tuple[Any, float]:
    """M/M/1 in continuous time. A step lasts until the next event, and each job costs 1 a unit."""

    def step(jobs: int, action: int, rng: Any) -> tuple[int, float, bool, float]:
        rate = load + (jobs > 0)
        duration = rng.standard_exponential() / rate
        return jobs + (1 if rng.random() * rate < load else -1), -jobs * duration, False, duration

    return mcx.envs.Simulator(lambda rng: 0, step, states=10**6, actions=1), -load / (1 - load)


def list_average_cases() -> Iterator[tuple[str, Any, list[Any], float]]:
    """Yield a name, an environment, one or two strategies, and their value or its difference."""
    for load in (0.95, 0.98):
        env, value = make_single_queue(load)
        yield f"M/M/1 with durations, load {load}", env, [mcx.Uniform()], value
    strategies = [SHORTEST_QUEUE, FAVOUR_FIRST_QUEUE]
    for arrival_rate in (0.45, 0.48):
        table = make_routing_env("table", arrival_rate)
        first, second = (mcx.exact_value(table, each, objective="average") for each in strategies)
        name = f"routing, load {arrival_rate / (1 - arrival_rate):.2f}"
        yield name, table, strategies[:1], first
    yield f"difference: {name}", table, strategies, first - second


def print_average_rows(run_count: int) -> None:
    print("\n| Case | Steps | Coverage | Width | Reliable |\n" + "|---" * 5 + "|")
    for name, env, strategies, true_value in list_average_cases():
        named = {str(index): strategy for index, strategy in enumerate(strategies)}
        for total_steps in (10_000, 100_000, 1_000_000):
            options = {"total_steps": total_steps, "objective": "average"}
            results = [mcx.evaluate_many(env, named, seed=k, **options) for k in range(run_count)]
            estimates = [r.estimate_difference(*r) if len(r) > 1 else r["0"] for r in results]
            reliable_share = np.mean([estimate.reliable for estimate in estimates])
            print_row(name, estimates, true_value, f"{reliable_share:.0%}")


def main(run_count: int = 1000) -> None:
    print(
        "| Case | Episodes | Coverage | Width | Paired / independent variance |\n"
        + "|---" * 5
        + "|"
    )
    for name, env, true_value, options in list_cases():
        seeds = range(run_count // 5 if isinstance(env, Autoregressive) else run_count)
        estimates = [mcx.evaluate(env, mcx.Uniform(), seed=seed, **options) for seed in seeds]
        print_row(name, estimates, true_value)
    for name, (env, strategies), table in [
        ("dice table", make_dice_problem(), None),
        ("dice simulator", make_dice_problem("simulator"), make_dice_problem()[0]),
        ("Blackjack, one cell", make_blackjack_problem(), None),
    ]:
        results = [
            mcx.evaluate_many(env, strategies, episodes=2000, seed=k) for k in range(run_count)
        ]
        differences = [result.estimate_difference(*strategies) for result in results]
        first, second = (mcx.exact_value(table or env, each) for each in strategies.values())
        independent = sum(np.var([result[key].value for result in results]) for key in strategies)
        ratio = np.var([difference.value for difference in differences]) / independent
        print_row(f"difference: {name}", differences, first - second, f"{ratio:.3f}")
    print_average_rows(run_count // 2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
