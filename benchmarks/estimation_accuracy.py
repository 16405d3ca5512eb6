"""Accuracy and coverage of mcx.estimate and estimate_difference, against mcx.exact_value.

python benchmarks/estimation_accuracy.py [--runs 200] [--family 0] [--quick]
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from joblib import Parallel, delayed

import mcx
from mcx.envs import Blackjack, TabularEnv
from mcx.policies.strategies import as_strategy
from mcx.policies.tabulation import compute_step_probabilities


@dataclass
class Task:
    name: str
    env: Any
    logger: Any
    target: Any
    gamma: float
    return_range: tuple[float, float]
    observations: Any = None  # [state]: the logged label, if the state is partially observed
    observed_target: Any = None

    def sample_log(self, episodes: int, seed: list[int]) -> mcx.Episodes:
        log = mcx.play(self.env, self.logger, episodes=episodes, seed=seed)
        if self.observations is None:
            return log
        frame = log.to_frame()
        states = self.observations[frame["state"]]
        columns = (frame[name].to_numpy() for name in ("action", "reward"))
        return mcx.Episodes.from_arrays(states, *columns, log.lengths, log.probabilities)


def make_partially_observed_task(
    name, env, logger, target, gamma, return_range, observations
) -> Task:
    """`logger` and `target` are arrays indexed by observation."""
    return Task(
        name,
        env,
        logger[observations],
        target[observations],
        gamma,
        return_range,
        observations,
        target,
    )


def make_bernoulli_outcomes(
    probability: float, state: int, ends: bool
) -> list[tuple[float, int, float, bool]]:
    return [(probability, state, 1.0, ends), (1 - probability, state, 0.0, ends)]


def make_named_tasks() -> Iterator[Task]:
    stick_on_20 = mcx.Deterministic(lambda state: int(state[0] < 20))
    soft_13 = Blackjack(start=(13, 2, True))
    yield Task("Example 5.4", soft_13, lambda state, action: 0.5, stick_on_20, 1.0, (-1, 1))

    optimal = mcx.solve("FrozenLake-v1", gamma=0.99)
    logger, target = mcx.EpsilonGreedy(optimal, 0.3), mcx.EpsilonGreedy(optimal, 0.05)
    yield Task("FrozenLake", gym.make("FrozenLake-v1").unwrapped, logger, target, 0.99, (0, 1))
    limited = gym.make("FrozenLake-v1", max_episode_steps=30)
    yield Task("FrozenLake, 30 steps", limited, logger, target, 1.0, (0, 1))

    steps = [
        [make_bernoulli_outcomes(p, min(t + 1, 19), t == 19) for p in (0.7, 0.3)] for t in range(20)
    ]
    uniform, skewed = np.full((20, 2), 0.5), np.tile([0.9, 0.1], (20, 1))
    yield Task("noisy FixedLength", TabularEnv(steps, start=0), uniform, skewed, 1.0, (0, 20))

    # State 5 t + k: at step t, action 0 has been taken k times. The log shows only t.
    counting = [
        [
            make_bernoulli_outcomes(0.1 + 0.2 * k, min(5 * t + 5 + k + (a == 0), 24), t == 4)
            for a in range(2)
        ]
        for t in range(5)
        for k in range(5)
    ]
    env, skewed = TabularEnv(counting, start=0), np.tile([0.8, 0.2], (5, 1))
    yield make_partially_observed_task(
        "hidden count", env, uniform[:5], skewed, 1.0, (0, 5), np.arange(25) // 5
    )

    bandit = TabularEnv(
        [[make_bernoulli_outcomes(0.02, 0, True), make_bernoulli_outcomes(0.3, 0, True)]], start=0
    )
    yield Task("rare action", bandit, [[0.995, 0.005]], [[0.9, 0.1]], 1.0, (0, 1))

    # The logger favours action 1 in the state with high rewards. The log shows only one state.
    table = [[make_bernoulli_outcomes(p, 0, True)] * 2 for p in (0.4, 0.6)]
    env, logger = TabularEnv(table, start=[0.5, 0.5]), [[0.7, 0.3], [0.3, 0.7]]
    target = np.tile([0.1, 0.9], (2, 1))
    yield Task("hidden logger input", env, logger, target, 1.0, (0, 1), np.zeros(2, int), target)


def make_random_task(family: int, number: int) -> Task:
    """Return a layered or cyclic task. It is partially observed if `number` is odd."""
    rng = np.random.default_rng([family, number])
    hidden, looping = number % 2 == 1, number % 4 >= 2
    actions, width = int(rng.integers(2, 5)), int(rng.integers(2, 7)) * (2 if hidden else 1)
    layers = 1 if looping else int(rng.integers(2, 11))
    gamma = float(rng.choice([0.8, 0.9, 0.95] if looping else [0.9, 1.0]))
    is_reward_terminal = rng.random() < 0.4
    skew = rng.choice([1, 4])  # 4 makes rewards rare

    def make_outcomes(layer: int) -> list[tuple[float, int, float, bool]]:
        termination = rng.uniform(0.05, 0.35) if looping else rng.choice([0, 0, 0.2])
        termination = 1.0 if layer == layers - 1 and not looping else termination
        probability, first = rng.beta(1, skew), min(layer + 1, layers - 1) * width
        result = [
            (termination * p, *rest) for p, *rest in make_bernoulli_outcomes(probability, 0, True)
        ]
        for offset, move in enumerate(rng.dirichlet(np.full(width, 0.4))):
            continuing = make_bernoulli_outcomes(
                0.0 if is_reward_terminal else probability, first + offset, False
            )
            result += [((1 - termination) * move * p, *rest) for p, *rest in continuing]
        return result

    table = [[make_outcomes(s // width) for _ in range(actions)] for s in range(layers * width)]
    observations = np.arange(layers * width) // (2 if hidden else 1)
    logger = 0.4 / actions + 0.6 * rng.dirichlet(np.ones(actions), observations[-1] + 1)
    shift = rng.uniform(0.2, 0.9)
    target = (1 - shift) * logger + shift * np.eye(actions)[rng.integers(actions, size=len(logger))]
    highest = (
        1 if is_reward_terminal else 1 / (1 - gamma) if looping else sum(gamma ** np.arange(layers))
    )
    name = f"random {number}" + ", hidden" * hidden
    env = TabularEnv(table, start=0)
    return make_partially_observed_task(
        name, env, logger, target, gamma, (0, highest), observations
    )


def run_weighted_sampling(log: mcx.Episodes, target: Any, gamma: float) -> tuple[float, float]:
    """Return the baseline's value and the half-width of its normal interval."""
    ratios = compute_step_probabilities(as_strategy(target), log) / log.probabilities
    weights = np.multiply.reduceat(ratios, np.cumsum(log.lengths) - log.lengths)
    shares, returns = weights / weights.sum(), log.returns(gamma)
    value = np.sum(shares * returns)
    return value, 1.96 * np.sqrt(np.sum((shares * (returns - value)) ** 2))


def measure_task(task: Task, episodes: int, runs: int, family: int) -> dict[str, Any]:
    true_value = mcx.exact_value(task.env, task.target, gamma=task.gamma)
    true_gain = true_value - mcx.exact_value(task.env, task.logger, gamma=task.gamma)
    target = task.target if task.observations is None else task.observed_target
    rows, covered_gains = [], []
    for run in range(runs):
        log = task.sample_log(episodes, [family, episodes, run, *task.name.encode()])
        table = mcx.compare(log, {"new": target}, return_range=task.return_range, gamma=task.gamma)
        result, gain = table["new"], table.estimate_difference("new", "logging policy")
        covered_gains.append(gain.low <= true_gain <= gain.high)
        baseline = run_weighted_sampling(log, target, task.gamma)
        rows.append((result.value, result.low, result.high, result.reliable, *baseline))
    value, low, high, reliable, baseline, half_width = np.array(rows).T
    with np.errstate(divide="ignore"):
        widths = ((high - low) / (2 * half_width))[reliable == 1]
    return {
        "task": task.name,
        "episodes": episodes,
        "error": np.mean((value - true_value) ** 2) / np.mean((baseline - true_value) ** 2),
        "coverage": np.mean((low <= true_value) & (true_value <= high)),
        "baseline coverage": np.mean(np.abs(baseline - true_value) <= half_width),
        "reliable": reliable.mean(),
        "widths": widths,
        "difference coverage": np.mean(covered_gains),
    }


def print_row(name: str, cases: list[dict[str, Any]]) -> None:
    def get_column(key: str) -> np.ndarray:
        return np.array([case[key] for case in cases])

    widths = np.concatenate([case["widths"] for case in cases])
    cells = [
        f"{np.median(get_column('error')):.3f}",
        f"{get_column('coverage').mean():.1%}",
        f"{get_column('baseline coverage').mean():.1%}",
        f"{get_column('reliable').mean():.0%}",
        f"{np.median(widths):.2f}" if widths.size else "",
        f"{get_column('difference coverage').mean():.1%}",
    ]
    if len(cases) > 1:
        cells[0] += f" (worst {get_column('error').max():.2f})"
        cells[1] += f" (worst {get_column('coverage').min():.1%})"
        cells[5] += f" (worst {get_column('difference coverage').min():.1%})"
    print("|", " | ".join([name, *cells]), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200, help="logs for each case")
    parser.add_argument("--family", type=int, default=0, help="seed of the random tasks and logs")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--each", action="store_true", help="list every random task")
    parser.add_argument("--quick", action="store_true", help="a few small cases")
    args = parser.parse_args()
    sizes, runs, count = ([100], 5, 4) if args.quick else ([100, 1000, 10_000], args.runs, 40)

    tasks = [
        *make_named_tasks(),
        *(make_random_task(args.family, number) for number in range(count)),
    ]
    cases = Parallel(args.jobs)(
        delayed(measure_task)(task, size, runs, args.family) for task in tasks for size in sizes
    )
    print("| Task | Error | Coverage | Baseline's coverage | Reliable | Width | Difference |")
    print("|---|---|---|---|---|---|---|")
    random_cases = [case for case in cases if case["task"].startswith("random")]
    for case in cases if args.each else cases[: -len(random_cases)]:
        print_row(f"{case['task']}, {case['episodes']:,}", [case])
    for hidden, kind in enumerate(["Markov", "hidden state"]):
        of_kind = [case for case in random_cases if ("hidden" in case["task"]) == hidden]
        for size in sizes:
            group = [case for case in of_kind if case["episodes"] == size]
            print_row(f"{len(group)} random, {kind}, {size:,}", group)
    print_row("all", cases)


if __name__ == "__main__":
    main()
