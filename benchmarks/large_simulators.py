"""Quality, speed and memory on simulators that are too large for a table.

By default every section is printed, which takes hours. Run `speed` on a quiet machine.
"""

import argparse
import itertools
import math
import multiprocessing
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import held_out_tasks
import large_tasks
import numpy as np
from baselines.base_stock import search_grid, simulate_mean_cost
from baselines.network_loops import compile_loop
from large_tasks import MAX_ORDER, MEAN_DEMAND, make_capped_base_stock, make_lost_sales_step
from markdown_table import Rows, print_table
from simulator_task import (
    EVALUATION_SEED,
    Gap,
    SimulatorTask,
    compute_standard_error,
    estimate_gap,
    measure_gap,
    measure_heuristic_gap,
)

import mcx

TASKS = large_tasks.TASKS | held_out_tasks.TASKS
LOST_SALES_CASES = list(itertools.product((6, 8, 10), (4, 39)))  # lead time, penalty
BASE_STOCK_BOUNDS = [(0, 100), (1, MAX_ORDER)]  # level, cap
GRID_STEPS = 10_000_000
PAIRED_STEPS = 10_000_000
TIMING_RUNS = 3
QUANTILE_HEADERS = "Median", "8th best of 10", "Worst"


class Options(NamedTuple):
    task_names: list[str]  # empty for every task
    seeds: range
    steps: int

    def select_tasks(self, tasks: dict[str, SimulatorTask]) -> Iterator[tuple[str, SimulatorTask]]:
        return (item for item in tasks.items() if item[0] in (self.task_names or tasks))


def train_policy(task: SimulatorTask, env, steps: int, seed: int = 0, threads: int = 1, **options):
    options |= task.objective_options
    return mcx.train(env, total_steps=steps, seed=seed, threads=threads, **options).policy


def format_quantiles(gaps: Iterable[float]) -> list[str]:
    """Return the cells under `QUANTILE_HEADERS`, for any number of seeds."""
    gaps = sorted(gaps)
    quantiles = np.median(gaps), gaps[math.ceil(len(gaps) * 8 / 10) - 1], gaps[-1]
    return [f"{quantile:.2%}" for quantile in quantiles]


def format_gap(gap: Gap) -> str:
    return f"{gap.fraction:.2%}" + (f" ± {gap.standard_error:.2%}" if gap.standard_error else "")


def summarize_gaps(gaps: list[Gap]) -> list[str]:
    """Return the quantiles, the median standard error and the median value."""
    fractions, errors, values = zip(*gaps, strict=True)
    error = f"{np.median(errors):.3%}" if any(errors) else "none"
    return [*format_quantiles(fractions), error, f"{np.median(values):.6g}"]


def measure_optima(options: Options) -> Rows:
    """Each stated optimum, beside its recomputed value and a simulation of the optimal rule."""
    yield "Task", "Source", "Optimum", "Computed", "Simulated", "Standard errors apart"
    for name, task in options.select_tasks(TASKS):
        value, rule = task.solve()
        if rule is None:
            yield name, task.source, f"{task.optimum:.7g}", "", "", ""
            continue
        # With action indices for labels, the rule is compiled.
        unpaired = replace(task, actions=len(task.action_labels), optimal_rule=None)
        gap = estimate_gap(unpaired, mcx.Deterministic(rule))
        cells = (f"{number:.7g}" for number in (task.optimum, value, gap.value))
        yield name, task.source, *cells, f"{abs(gap.fraction) / gap.standard_error:.1f}"


def tabulate_gaps(tasks: dict[str, SimulatorTask], options: Options) -> Rows:
    yield "Task", *QUANTILE_HEADERS, "Standard error", "Median value", "Heuristic"
    for name, task in options.select_tasks(tasks):
        env = task.make_env()
        policies = (train_policy(task, env, options.steps, seed) for seed in options.seeds)
        gaps = [measure_gap(task, policy) for policy in policies]
        heuristic = f"{format_gap(measure_heuristic_gap(task))} ({task.heuristic_name})"
        yield name, *summarize_gaps(gaps), heuristic


def measure_gaps(options: Options) -> Rows:
    """The gap to the optimum, on the tasks that set the learner's constants."""
    return tabulate_gaps(large_tasks.TASKS, options)


def measure_held_out(options: Options) -> Rows:
    """The gap to the optimum, on the tasks of held_out_tasks.py."""
    return tabulate_gaps(held_out_tasks.TASKS, options)


def measure_declared(options: Options) -> Rows:
    """The gap to the optimum with declared states and no learner."""
    yield "Task", *QUANTILE_HEADERS, "Standard error", "Median value", "Seeds with a network"
    tasks = {name: task for name, task in TASKS.items() if task.state_shape}
    for name, task in options.select_tasks(tasks):
        env = task.make_env(declares_states=True)
        gaps = []
        network_count = 0
        for seed in options.seeds:
            policy = train_policy(task, env, options.steps, seed)
            if isinstance(policy, mcx.NetworkPolicy):
                network_count += 1
                gaps.append(measure_gap(task, policy))
            else:
                gaps.append(estimate_gap(task, policy, declares_states=True))
        yield name, *summarize_gaps(gaps), network_count


def make_lost_sales_env(lead_time: int, penalty: int) -> mcx.envs.Simulator:
    start = (0,) * lead_time
    step = make_lost_sales_step(penalty)
    return mcx.envs.Simulator(lambda rng: start, step, actions=MAX_ORDER + 1)


@cache
def sample_demands() -> np.ndarray:
    return np.random.default_rng(0).poisson(MEAN_DEMAND, GRID_STEPS)


@cache
def find_best_base_stock(lead_time: int, penalty: int) -> tuple[int, int]:
    return search_grid(sample_demands(), lead_time, penalty, BASE_STOCK_BOUNDS)


def measure_lead_times(options: Options) -> Rows:
    """Lost sales: the cost above that of the best capped base-stock rule. Negative is better."""
    yield "Lead time", "Penalty", "Level, cap", "Rule's cost", *QUANTILE_HEADERS, "Standard error"
    for lead_time, penalty in LOST_SALES_CASES:
        env = make_lost_sales_env(lead_time, penalty)
        parameters = find_best_base_stock(lead_time, penalty)
        policies = {
            f"seed {seed}": train_policy(TASKS["lost sales"], env, options.steps, seed)
            for seed in options.seeds
        }
        strategies = policies | {"rule": mcx.Deterministic(make_capped_base_stock(*parameters))}
        comparison = mcx.evaluate_many(
            env, strategies, total_steps=PAIRED_STEPS, objective="average", seed=EVALUATION_SEED
        )
        cost = -comparison["rule"].value
        differences = [comparison.estimate_difference("rule", name) for name in policies]
        quantiles = format_quantiles(difference.value / cost for difference in differences)
        error = np.median(list(map(compute_standard_error, differences))) / cost
        yield lead_time, penalty, parameters, f"{cost:.4f}", *quantiles, f"{error:.3%}"


def order_up_to_level(state, parameters):
    return int(max(0, min(parameters[0] - sum(state), parameters[1])))


def measure_tuning(options: Options) -> Rows:
    """Lost sales: the cost of the rule from `tune_parameters`, above the best on the full grid."""
    yield "Lead time", "Penalty", "Level, cap", "Seeds that find them", *QUANTILE_HEADERS
    for case in (4, 4), *LOST_SALES_CASES:
        best = find_best_base_stock(*case)
        arguments = make_lost_sales_env(*case), order_up_to_level, BASE_STOCK_BOUNDS
        results = (
            mcx.tune_parameters(*arguments, total_steps=options.steps, objective="average", seed=s)
            for s in options.seeds
        )
        tuned = [tuple(map(int, result.parameters)) for result in results]
        costs = {
            pair: simulate_mean_cost(sample_demands(), *case, *pair) for pair in {best, *tuned}
        }
        gaps = (costs[pair] / costs[best] - 1 for pair in tuned)
        yield *case, best, tuned.count(best), *format_quantiles(gaps)


def time_alternately(*functions: Callable[[], object]) -> list[float]:
    """Return the fewest seconds that each function takes in `TIMING_RUNS` alternating runs."""
    seconds = np.empty((TIMING_RUNS, len(functions)))
    for run, index in np.ndindex(seconds.shape):
        start_time = time.perf_counter()
        functions[index]()
        seconds[run, index] = time.perf_counter() - start_time
    return seconds.min(axis=0).tolist()


def format_times(seconds: float, baseline_name: str, baseline_seconds: float) -> list[str]:
    ratio = baseline_seconds / seconds
    return [f"{seconds:.3g} s", baseline_name, f"{baseline_seconds:.3g} s", f"{ratio:.2f}x"]


def time_sampling(task: SimulatorTask, steps: int, episodes: int, max_steps: int) -> list[str]:
    """Time `evaluate` of a network trained for `steps`, beside both loop orders in Numba."""
    env = task.make_env()
    policy = train_policy(task, env, steps)
    size = {"total_steps": max_steps} if task.objective == "average" else {"episodes": episodes}
    evaluate = partial(mcx.evaluate, env, policy, seed=0, threads=1, **task.objective_options)
    rng = np.random.Generator(np.random.SFC64(0))
    loops = [compile_loop(task.reset, task.step, policy.to_arrays(), t) for t in (False, True)]
    seconds, *loop_seconds = time_alternately(
        partial(evaluate, **size), *(partial(loop, rng, episodes, max_steps) for loop in loops)
    )
    return format_times(seconds, "fused by hand in Numba", min(loop_seconds))


def measure_speed(options: Options) -> Rows:
    """The best of several alternating runs, which excludes compilation."""
    yield "Case", "mcx", "Baseline", "Its time", "Faster than it"
    task = TASKS["airline pricing"]
    train_network = partial(train_policy, task, task.make_env(), options.steps)
    train_table = partial(train_policy, task, task.make_env(declares_states=True), options.steps)
    one_thread, two_threads, table = time_alternately(
        train_network,
        partial(train_network, threads=2),
        partial(train_table, learner=mcx.CertaintyEquivalence()),
    )
    name = f"train, airline pricing, {options.steps:,} steps"
    yield f"{name}, 1 thread", *format_times(one_thread, "`CertaintyEquivalence()`", table)
    yield f"{name}, 2 threads", *format_times(two_threads, "1 thread", one_thread)
    for name, episodes, max_steps in ("airline pricing", 20_000, 400), ("lost sales", 1, 8_000_000):
        cells = time_sampling(TASKS[name], options.steps, episodes, max_steps)
        yield f"evaluate, {name}, 1 thread", *cells


def measure_peak_megabytes(task_name: str, steps: int) -> float:
    """Train, and read Linux's VmHWM. Unlike `ru_maxrss`, a child process does not inherit it."""
    task = TASKS[task_name]
    train_policy(task, task.make_env(), steps)
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def measure_memory(options: Options) -> Rows:
    """The peak memory of a process that trains once, with Python and Numba."""
    step_counts = options.steps // 10, options.steps
    yield "Task", *(f"{steps:,} steps" for steps in step_counts)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in options.task_names or ["lost sales", "airline pricing"]:
            peaks = pool.map(partial(measure_peak_megabytes, name), step_counts)
            yield name, *(f"{peak:,.0f} MB" for peak in peaks)


# name: (function, default number of steps)
SECTIONS = {
    "optima": (measure_optima, 0),
    "gaps": (measure_gaps, 100_000_000),
    "held_out": (measure_held_out, 100_000_000),
    "lead_times": (measure_lead_times, 100_000_000),
    "declared": (measure_declared, 100_000_000),
    "tuning": (measure_tuning, 100_000_000),
    "speed": (measure_speed, 30_000_000),
    "memory": (measure_memory, 100_000_000),
}


def print_sections() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS))
    parser.add_argument(
        "--tasks",
        nargs="+",
        default=[],
        choices=list(TASKS),
        help="the rows of the sections optima, gaps, held_out, declared and memory",
    )
    parser.add_argument("--seeds", type=int, default=10, help="the number of training seeds")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--steps", type=float, help="the budget of each run, such as 3e7")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for section in arguments.sections or SECTIONS:
        measure, default_steps = SECTIONS[section]
        options = Options(arguments.tasks, seeds, int(arguments.steps or default_steps))
        print_table(measure.__doc__, measure(options))


if __name__ == "__main__":
    print_sections()
