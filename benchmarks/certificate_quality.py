"""Whether what `train` reports is true, against exact values. Seeded, and not timed.

Run `python benchmarks/certificate_quality.py [SECTION...] [--seeds N] [--first-seed N]`; by default
every section is printed.
"""

import argparse
import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import certificate_tasks as tasks
import gymnasium
import numpy as np
from exact_task import ExactTask
from markdown_table import Rows, print_table
from numpy.random import Generator

import mcx

ROUNDING_TOLERANCE = 1e-6  # of a task's regret scale, as is each share below
TOLERANCE_SHARES = 0.03, 0.3
SIGNIFICANT_LOSS_SHARE = 0.02

BUDGET_STEPS = 3_000, 60_000
MAX_TOLERANCE_STEPS = 100_000
PRETRAINING_STEPS = 30_000
FALSE_ALARM_STEPS = 3_000, 100_000
LARGE_FALSE_ALARM_STEPS = 50_000, 400_000
MAX_SMALL_STATE_COUNT = 50
NATIVE_STEP_RATIO = 5  # of a native run's budget, to that through step()
LONG_RUN_STEPS = 10**7
AIRLINE_STEPS = 10**7, 3 * 10**7, 10**8
SEPSIS_GAMMA = 0.99
RETRACE_GAMMA = 0.95

type Builder = Callable[[Generator], ExactTask]


def draw_seed(rng: Generator) -> int:
    return int(rng.integers(2**31))


def draw_steps(rng: Generator, limits: tuple[int, int], is_native: bool) -> int:
    return int(tasks.draw_log_uniform(rng, *limits)) * (NATIVE_STEP_RATIO if is_native else 1)


def format_name(function: Callable[..., object]) -> str:
    return function.__name__.removeprefix("build_").replace("_", " ")


def format_backend(is_native: bool) -> str:
    return "native" if is_native else "step()"


def format_share(count: int, total: int) -> str:
    return f"{count} ({count / total:.1%})" if total else "-"


def create_policy(source: str, task: ExactTask, env: gymnasium.Env, rng: Generator) -> mcx.Policy:
    """Return a policy of one of the kinds that a run may continue from."""
    train = partial(mcx.train, env, total_steps=PRETRAINING_STEPS, seed=draw_seed(rng))
    match source:
        case "solve" if task.observations is None:
            return mcx.solve(task.make_env(is_native=True), task.gamma)
        case "solve":  # there is no table of the observations
            values = np.eye(task.action_count)[task.best_actions]
            return mcx.Policy.from_table(*map(range, values.shape), values)
        case "MonteCarlo":
            return train(mcx.MonteCarlo(task.gamma or 1, truncation="terminal")).policy
        case "Retrace":
            return train(mcx.Retrace(RETRACE_GAMMA)).policy
        case "default, then Retrace":
            return train(mcx.Retrace(RETRACE_GAMMA), train(gamma=task.gamma).policy).policy
    return train(gamma=task.gamma).policy


class Case(NamedTuple):
    """A generator of runs. With a `source`, they continue a policy from before any `change`."""

    build_task: Builder
    is_native: bool = False
    exploring_starts: bool = False
    source: str | None = None
    change: Callable[[ExactTask, Generator], ExactTask] | None = None

    def __str__(self) -> str:
        parts = [
            format_name(self.build_task),
            format_backend(self.is_native),
            self.exploring_starts and "exploring starts",
            format_name(self.change) if self.change else self.source and f"from {self.source}",
        ]
        return ", ".join(filter(None, parts))


MARKOV_BUILDERS = [
    tasks.build_discounted_table,
    tasks.build_episodic_table,
    tasks.build_short_table,
    tasks.build_offset_table,
]
RARE_BUILDERS = [tasks.build_rare_reward, tasks.build_rare_transition]
LONG_EPISODE_BUILDERS = [tasks.build_sparse_inventory, tasks.build_long_queue]
FAMILIES = {
    "Markov tables": [
        *(Case(builder, True) for builder in MARKOV_BUILDERS + RARE_BUILDERS),
        *map(Case, MARKOV_BUILDERS),
        Case(tasks.build_narrow_start_table, True, exploring_starts=True),
        Case(tasks.build_episodic_table, True, exploring_starts=True),
    ],
    # No table gives the range of the rewards here, so a bound must assume that it has seen it.
    "rare outcomes through step()": list(map(Case, RARE_BUILDERS)),
    "hidden state": [
        Case(tasks.build_aliased_table),
        Case(tasks.build_hidden_mode),
        Case(tasks.build_delayed_cost),
        Case(tasks.build_hidden_fatigue),
    ],
    "binned continuous state": [
        Case(tasks.build_binned_thermostat),
        Case(tasks.build_binned_wear),
        Case(tasks.build_binned_trading),
    ],
    "a clock-ended episode": [
        Case(tasks.build_timed_jobs),
        Case(tasks.build_truncated_jobs),
        Case(tasks.build_fixed_season),
    ],
    "a continued run": [
        Case(tasks.build_discounted_table, True, source="default"),
        Case(tasks.build_episodic_table, True, source="MonteCarlo"),
        Case(tasks.build_layered_table, source="default, then Retrace"),
        Case(tasks.build_delayed_cost, source="default"),
    ],
    "a changed environment": [
        Case(tasks.build_discounted_table, True, source="default", change=tasks.rotate_actions),
        Case(tasks.build_layered_table, source="default", change=tasks.perturb_probabilities),
        Case(tasks.build_episodic_table, source="default", change=tasks.shuffle_rewards),
        Case(tasks.build_layered_table, True, source="default", change=tasks.raise_one_action),
        Case(
            tasks.build_episodic_table, True, source="default", change=tasks.perturb_probabilities
        ),
    ],
}


def count_certificates(case: Case, seed: int) -> Counter[str]:
    """Run one task with a fixed budget, and with a tolerance."""
    rng = np.random.default_rng(seed)
    task = case.build_task(rng)
    env = task.make_env(case.is_native)
    policy = None if case.source is None else create_policy(case.source, task, env, rng)
    if case.change is not None:
        task = case.change(task, rng)
        env = task.make_env(case.is_native)

    def run_training(**budget: float) -> tuple[mcx.Run, float, float]:
        options = {"gamma": task.gamma, "exploring_starts": case.exploring_starts}
        run = mcx.train(env, None, copy.deepcopy(policy), seed=draw_seed(rng), **options, **budget)
        regret = task.optimum - task.compute_value(run.policy)
        return run, run.compute_regret_bound(), regret - ROUNDING_TOLERANCE * task.regret_scale

    counts = Counter(runs=1)
    run, bound, regret = run_training(total_steps=draw_steps(rng, BUDGET_STEPS, case.is_native))
    counts["finite"] += bound < inf
    counts["finite and right"] += regret <= bound < inf
    counts["inconsistent"] += run.stop_reason != "budget" or (bound == inf and not run.doubts)

    tolerance = tasks.draw_log_uniform(rng, *TOLERANCE_SHARES) * task.regret_scale
    max_steps = MAX_TOLERANCE_STEPS * (NATIVE_STEP_RATIO if case.is_native else 1)
    run, bound, regret = run_training(tolerance=tolerance, total_steps=max_steps)
    counts["met"] += run.has_met_tolerance
    counts["met and right"] += run.has_met_tolerance and regret <= tolerance
    counts["inconsistent"] += (
        bound > tolerance if run.has_met_tolerance else run.stop_reason == "tolerance"
    )
    return counts


def measure_certificates(seeds: range) -> Rows:
    """Runs with a fixed budget and with a tolerance. The target is 95% right in each family.

    With hidden state, regret is against the best deterministic policy of the observations. A report
    is inconsistent if its stop reason or `has_met_tolerance` is wrong, or if an infinite bound has
    no doubts.
    """

    def format_counts(counts: Counter[str]) -> Iterator[object]:
        yield counts["runs"]
        for name in "finite", "met":
            yield counts[name]
            yield format_share(counts[f"{name} and right"], counts[name])
        yield counts["inconsistent"]

    yield "Tasks", "Runs of each", "Finite bound", "Right", "Met tolerance", "Right", "Inconsistent"
    for family, cases in FAMILIES.items():
        total = Counter[str]()
        for case in cases:
            counts = sum((count_certificates(case, seed) for seed in seeds), Counter[str]())
            total += counts
            yield case, *format_counts(counts)
        yield f"**{family}**", *format_counts(total)


def measure_false_alarms(seeds: range) -> Rows:
    """Runs on Markov tasks that report hidden state. The target is at most 1%."""

    def has_false_alarm(task: ExactTask, env: gymnasium.Env, is_native: bool, seed: int) -> bool:
        is_large = task.state_count > MAX_SMALL_STATE_COUNT
        limits = LARGE_FALSE_ALARM_STEPS if is_large else FALSE_ALARM_STEPS
        steps = draw_steps(np.random.default_rng([seed, is_native]), limits, is_native)
        return mcx.train(env, total_steps=steps, gamma=task.gamma, seed=seed).has_hidden_state

    yield "Tasks", "Runs on each backend", "Native", "Through step()"
    builders = [*MARKOV_BUILDERS, *RARE_BUILDERS, *LONG_EPISODE_BUILDERS]
    totals = Counter[bool]()
    for build_task in builders:
        counts = Counter[bool]()
        for seed in seeds:
            task = build_task(np.random.default_rng(seed))
            for is_native in True, False:
                env = task.make_env(is_native)
                counts[is_native] += has_false_alarm(task, env, is_native, seed)
        totals += counts
        yield format_name(build_task), len(seeds), counts[True], counts[False]
    run_count = len(builders) * len(seeds)
    yield "**all**", run_count, *(format_share(totals[key], run_count) for key in (True, False))
    task = tasks.build_sparse_inventory(np.random.default_rng(seeds[0]))
    simulator = task.make_simulator()
    alarm_count = sum(has_false_alarm(task, simulator, True, seed) for seed in seeds)
    yield "one sparse inventory, as a simulator", len(seeds), alarm_count, "-"


def iterate_continuations(
    env: gymnasium.Env, policy: mcx.Policy, rng: Generator
) -> Iterator[tuple[str, mcx.Policy, mcx.Policy]]:
    """Yield the name of each way to continue `policy`, and the policies before and after it."""

    def continue_training(initial: mcx.Policy, steps: int, **options: object) -> mcx.Policy:
        arguments = env, None, copy.deepcopy(initial)
        try:
            return mcx.train(*arguments, total_steps=steps, seed=draw_seed(rng), **options).policy
        except KeyboardInterrupt as interrupt:
            if interrupt.args != ("simulated",):
                raise
            return interrupt.run.policy

    def interrupt_run(run: mcx.Run) -> None:
        if run.steps >= stop_steps:
            raise KeyboardInterrupt("simulated")

    for steps in 100, 3_000, 100_000:
        yield f"continued for {steps:,} steps", policy, continue_training(policy, steps)
    stop_steps = tasks.draw_log_uniform(rng, 300, 20_000)
    for name, callback in (
        ("interrupted", interrupt_run),
        ("stopped", lambda run: run.steps >= stop_steps),
    ):
        yield name, policy, continue_training(policy, 30_000, callback=callback)
    with TemporaryDirectory() as directory:
        path = Path(directory) / "policy.mcx"
        policy.save(path)
        yield "reloaded", policy, continue_training(mcx.Policy.load(path), 1_000)
    merged = copy.deepcopy(policy)
    merged.merge(mcx.train(env, total_steps=1_000, seed=draw_seed(rng)).policy)
    yield "merged", merged, continue_training(merged, 1_000)


def measure_continuation(seeds: range) -> Rows:
    """The change in exact value over a run that is given a policy, as a share of the regret scale.

    A loss above 2% of that scale is significant. The target is none.
    """
    builders = {
        "Markov": [tasks.build_episodic_table, tasks.build_layered_table],
        "hidden state": [tasks.build_delayed_cost, tasks.build_aliased_table],
    }
    sources = "solve", "MonteCarlo", "Retrace", "default", "default, then Retrace"
    yield "Tasks", "Runs", "Count", "Significantly worse", "Mean change", "Worst change"
    for kind, (first_builder, second_builder) in builders.items():
        by_source, by_operation = defaultdict(list), defaultdict(list)
        for seed in seeds:
            rng = np.random.default_rng(seed)
            for task, is_native in (
                (first_builder(rng), seed % 2),
                (second_builder(rng), 1 - seed % 2),
            ):
                env = task.make_env(is_native)
                for source in sources:
                    policy = create_policy(source, task, env, rng)
                    for operation, initial, final in iterate_continuations(env, policy, rng):
                        change = task.compute_value(final) - task.compute_value(initial)
                        by_source[f"from {source}"].append(change / task.regret_scale)
                        by_operation[operation].append(change / task.regret_scale)
        for name, changes in (by_source | by_operation).items():
            worse_count = sum(change < -SIGNIFICANT_LOSS_SHARE for change in changes)
            summary = f"{np.mean(changes):+.1%}", f"{min(changes):+.1%}"
            yield kind, name, len(changes), worse_count, *summary


def measure_average(seeds: range) -> Rows:
    """The gap to the optimal reward per unit of time after 10 million steps. The target is 0.5%."""
    yield "Task", "Seed", "Optimum", "Policy", "Gap"
    builders = (
        tasks.build_average_lost_sales,
        tasks.build_average_queue,
        tasks.build_average_machine,
    )
    for build_task in builders:
        for seed in seeds:
            task = build_task(np.random.default_rng(seed))
            env = task.make_simulator()
            run = mcx.train(env, total_steps=LONG_RUN_STEPS, objective="average", seed=seed)
            optimum, gain = task.compute_optimal_gain(), task.compute_gain(run.policy)
            gap = (optimum - gain) / abs(optimum)
            yield format_name(build_task), seed, f"{optimum:.4f}", f"{gain:.4f}", f"{gap:.2%}"


def measure_large_tables(seeds: range) -> Rows:
    """The mean exact value, and its shortfall.

    The targets are 1.5% on ICU-Sepsis, and on airline pricing to improve with more steps and to
    exceed `MonteCarlo` at 30 million.
    """

    def format_value(task: ExactTask, env: gymnasium.Env, steps: int, learner=None) -> str:
        options = {"total_steps": steps, "gamma": task.gamma}
        runs = (mcx.train(env, learner, seed=seed, **options) for seed in seeds)
        value = np.mean([task.compute_value(run.policy) for run in runs])
        return f"{value:,.5g} ({1 - value / task.optimum:.1%})"

    def measure_task(name: str, task: ExactTask, env: gymnasium.Env, steps: int) -> Iterable[str]:
        learners = None, mcx.MonteCarlo(task.gamma or 1)
        values = (format_value(task, env, steps, learner) for learner in learners)
        return name, f"{steps:,}", f"{task.optimum:,.5g}", *values

    yield "Task", "Steps", "Optimum", "The default", "`MonteCarlo`"
    if (sepsis := tasks.load_sepsis(SEPSIS_GAMMA)) is None:
        yield "ICU-Sepsis", "skipped: `pip install --no-deps icu-sepsis`", "-", "-", "-"
    else:
        yield measure_task("ICU-Sepsis", *sepsis, LONG_RUN_STEPS)
    airline = tasks.build_airline_pricing()
    simulator = airline.make_simulator()
    for steps in AIRLINE_STEPS:
        yield measure_task("airline pricing", airline, simulator, steps)


# name: (function, default number of seeds)
SECTIONS = {
    "certificates": (measure_certificates, 10),
    "false_alarms": (measure_false_alarms, 25),
    "continuation": (measure_continuation, 4),
    "average": (measure_average, 4),
    "large_tables": (measure_large_tables, 1),
}


def print_sections() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    parser.add_argument("--seeds", type=int, help="the number of seeds for each generator of tasks")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    for section in arguments.sections or SECTIONS:
        measure, seed_count = SECTIONS[section]
        seeds = range(arguments.first_seed, arguments.first_seed + (arguments.seeds or seed_count))
        print_table(measure.__doc__, measure(seeds))


if __name__ == "__main__":
    print_sections()
