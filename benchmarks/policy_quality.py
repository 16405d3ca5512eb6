"""How close each learner comes to the exact optimum. Seeded, and not timed.

Run `python benchmarks/policy_quality.py [SECTION...]`; by default every section is printed.
"""

import sys
from math import inf

import gymnasium
import numpy as np
from baselines.q_learning import SETTINGS, pack_table, run_q_learning
from markdown_table import Rows, print_table
from quality_tasks import GAMMA, HELD_OUT_TASKS, REFERENCE_TASKS, Task

import mcx

SEEDS = range(10)
TASKS = REFERENCE_TASKS | HELD_OUT_TASKS
STOCK_IDS = [
    "FrozenLake-v1",
    "FrozenLake8x8-v1",
    "CliffWalking-v1",
    "CliffWalkingSlippery-v1",
    "Taxi-v4",
]
LEARNERS = {
    "the default": {"gamma": GAMMA},
    "`Retrace`": {"learner": mcx.Retrace(GAMMA)},
    "`MonteCarlo`, `Forgetting()`, `Linear(0.5, 0)`": {
        "learner": mcx.MonteCarlo(GAMMA, alpha=mcx.Forgetting()),
        "epsilon": mcx.Linear(0.5, 0),
        "max_steps": 1000,
    },
    "`MonteCarlo`": {"learner": mcx.MonteCarlo(GAMMA), "max_steps": 1000},
    "`OffPolicyMonteCarlo`": {"learner": mcx.OffPolicyMonteCarlo(GAMMA), "max_steps": 1000},
}


def count_q_learning_successes(task: Task, step_counts: list[int], is_success) -> np.ndarray:
    """Return the successful seeds of the best setting, chosen afresh for each step count."""
    arrays = pack_table(task.get_training_table(), task.start)
    successes = np.zeros((len(SETTINGS), len(step_counts)), int)
    for index, setting in enumerate(SETTINGS):
        for seed in SEEDS:
            arguments = task.time_limit, GAMMA, setting, np.array(step_counts), seed
            tables = run_q_learning(*arrays, *arguments)
            successes[index] += [
                is_success(mcx.Policy.from_table(*map(range, q.shape), q)) for q in tables
            ]
    return successes.max(axis=0)


def measure_task(task: Task, budget: int) -> list[int]:
    compute_regret, optimum = task.make_regret_function()

    def is_success(policy: mcx.Policy) -> bool:
        return compute_regret(policy) <= 0.01 * abs(optimum)

    def count_successes(env: gymnasium.Env, steps: int) -> int:
        runs = (mcx.train(env, total_steps=steps, gamma=GAMMA, seed=seed) for seed in SEEDS)
        return sum(is_success(run.policy) for run in runs)

    return [
        count_successes(task.make_stepped_env(), budget // 2),
        count_successes(task.make_stepped_env(), budget),
        count_successes(task.make_native_env(), 4 * budget),
        *count_q_learning_successes(task, [budget, 3 * budget], is_success),
    ]


def measure_steps() -> Rows:
    """Seeds out of 10 within 1% of the optimum, for multiples of each task's step budget."""
    yield "Task", "Budget", "0.5x", "1x", "Native, 4x", "Q-learning, 1x", "Q-learning, 3x"
    for name, (build_task, budget) in TASKS.items():
        yield name, f"{budget:,}", *measure_task(build_task(), budget)


def measure_bounds() -> Rows:
    """Runs in which the 95% regret bound holds, over 1/64 to 4 times each task's budget."""
    yield "Task", "Runs", "Covered", "Finite bounds", "Finite and covered", "Finite at 4x, of 5"
    for name, (build_task, budget) in TASKS.items():
        task = build_task()
        env, (compute_regret, optimum) = task.make_native_env(), task.make_regret_function()
        bounds, regrets = [], []
        for seed, factor in enumerate(5 * [1 / 64, 1 / 16, 1 / 4, 1, 4]):
            run = mcx.train(env, total_steps=int(factor * budget), gamma=GAMMA, seed=seed)
            bounds.append(run.compute_regret_bound() / task.scale)
            regrets.append(compute_regret(run.policy) - 1e-8 * abs(optimum))
        is_covered, is_finite = np.greater_equal(bounds, regrets), np.less(bounds, inf)
        masks = is_covered, is_finite, is_covered & is_finite, is_finite[4::5]
        yield name, len(bounds), *(mask.sum() for mask in masks)


def measure_tolerance() -> Rows:
    """Runs with `tolerance` at 5% of the optimum's magnitude."""
    yield "Task", "Seeds within tolerance", "Median steps", "Most steps"
    for name, (build_task, _) in TASKS.items():
        task = build_task()
        env, (compute_regret, optimum) = task.make_native_env(), task.make_regret_function()
        tolerance = 0.05 * abs(optimum)
        arguments = {"tolerance": tolerance * task.scale, "total_steps": 10**8, "gamma": GAMMA}
        runs = [mcx.train(env, seed=seed, **arguments) for seed in SEEDS]
        steps = [run.steps for run in runs]
        success_count = sum(compute_regret(run.policy) <= tolerance for run in runs)
        yield name, success_count, f"{np.median(steps):,.0f}", f"{max(steps):,}"


def compute_shortfalls(env: gymnasium.Env, seeds: range, **arguments) -> np.ndarray:
    """Return the regret of each run as a share of the optimum, with no time limit."""
    optimum = mcx.exact_value(env.unwrapped, mcx.solve(env.unwrapped, GAMMA), GAMMA)
    runs = (mcx.train(env, seed=seed, **arguments) for seed in seeds)
    values = np.array([mcx.exact_value(env.unwrapped, run.policy, GAMMA) for run in runs])
    return np.maximum(optimum - values, 0) / abs(optimum)


def format_shortfalls(shortfalls: np.ndarray) -> str:
    return f"{np.median(shortfalls):.1%} ({shortfalls.max():.1%})"


def measure_learners() -> Rows:
    """The median (and the worst) shortfall after 100,000 episodes."""
    yield "Learner", *STOCK_IDS
    for name, arguments in LEARNERS.items():
        envs = map(gymnasium.make, STOCK_IDS)
        results = (compute_shortfalls(env, SEEDS, episodes=100_000, **arguments) for env in envs)
        yield name, *map(format_shortfalls, results)


def measure_racetracks() -> Rows:
    """The median (and the worst) shortfall of the default after 300,000 episodes."""
    yield "Track", "Shortfall"
    for name in "bend", "sweep":
        shortfalls = compute_shortfalls(mcx.envs.Racetrack(name), SEEDS, episodes=300_000)
        yield name, format_shortfalls(shortfalls)


def measure_rounds() -> Rows:
    """The mean shortfall over 50 seeds, with its standard error, for each kind of round."""
    yield "Task", "Learner", "Default rounds", "`improve_every=1`"
    for env_id in "FrozenLake8x8-v1", "Taxi-v4":
        for learner in mcx.MonteCarlo(GAMMA), mcx.OffPolicyMonteCarlo(GAMMA):
            env, arguments = gymnasium.make(env_id), {"learner": learner, "episodes": 100_000}
            results = (
                compute_shortfalls(env, range(50), improve_every=length, **arguments)
                for length in (None, 1)
            )
            cells = (f"{x.mean():.1%} ± {x.std(ddof=1) / len(x) ** 0.5:.1%}" for x in results)
            yield env_id, f"`{type(learner).__name__}`", *cells


def measure_blackjack() -> Rows:
    """The mean regret per game over 20 seeds, after 500,000 games."""
    yield "Method", "Regret"
    env = mcx.envs.Blackjack()
    optimum = mcx.exact_value(env, mcx.solve(env))
    for name, arguments in {
        "the default": {},
        "exploring starts": {"learner": mcx.MonteCarlo(), "exploring_starts": True},
        "on-policy": {"learner": mcx.MonteCarlo()},
        "off-policy": {"learner": mcx.OffPolicyMonteCarlo(), "behaviour": mcx.Uniform()},
    }.items():
        runs = (mcx.train(env, episodes=500_000, seed=seed, **arguments) for seed in range(20))
        yield name, f"{optimum - np.mean([mcx.exact_value(env, run.policy) for run in runs]):.4f}"


def make_cart_pole() -> gymnasium.Env:
    edges = [np.linspace(-limit, limit, 7) for limit in (2.0, 1.5, 0.15, 1.5)]
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"),
        lambda observation: tuple(map(np.searchsorted, edges, observation, strict=True)),
        gymnasium.spaces.MultiDiscrete([8] * 4),
    )


def measure_hidden_state() -> Rows:
    """The mean return of CartPole with 8 bins a variable, over 5 seeds of 200,000 steps."""
    yield "Learner", "Mean return", "Worst seed"
    recipe = {
        "learner": mcx.MonteCarlo(GAMMA, alpha=mcx.Forgetting()),
        "epsilon": mcx.Linear(0.5, 0),
    }
    for name, arguments in ("the default", {}), ("`MonteCarlo`, `Forgetting()`", recipe):
        runs = (
            mcx.train(make_cart_pole, total_steps=200_000, seed=s, **arguments) for s in range(5)
        )
        scores = [mcx.evaluate(make_cart_pole, r.policy, episodes=50, seed=0).value for r in runs]
        yield name, f"{np.mean(scores):.0f}", f"{min(scores):.0f}"


SECTIONS = {
    name.removeprefix("measure_"): function
    for name, function in list(globals().items())
    if name.startswith("measure_") and function is not measure_task
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        print_table(SECTIONS[section].__doc__, SECTIONS[section]())
