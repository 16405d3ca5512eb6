"""Time every feature beside its baseline, and print a table. Use a quiet machine."""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from pathlib import Path

SECONDS_PER_ROW = 2.0
SECONDS_PER_TURN = 0.15


@cache
def load_cases(checkout: Path) -> dict:
    paths = sorted(checkout.glob("benchmarks/*_cases.py"))
    return {name: case for path in paths for name, case in import_module(path.stem).CASES.items()}


@cache
def build_case(checkout: Path, name: str):
    return load_cases(checkout)[name]()


def list_cases(checkout: Path) -> list[str]:
    return list(load_cases(checkout))


def describe_case(checkout: Path, name: str) -> tuple[str, str, int]:
    case = build_case(checkout, name)
    return case.unit, case.baseline_name, case.min_runs


def time_side(checkout: Path, name: str, side: str) -> float:
    """Return the best seconds per unit in one turn of the case's "mcx" or "baseline"."""
    function = getattr(build_case(checkout, name), side)
    times, deadline = [], time.perf_counter() + SECONDS_PER_TURN
    while (start_time := time.perf_counter()) < deadline or not times:
        units = function()
        times.append((time.perf_counter() - start_time) / units)
    return min(times)


def get_peak_megabytes(checkout: Path) -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts kilobytes


def enter_checkout(checkout: Path, directory: str) -> None:
    sys.path[:0] = [str(checkout / "benchmarks")]
    if any(checkout.glob("mcx/_core/*.so")):  # otherwise the installed mcx is timed
        sys.path.insert(0, str(checkout))
        os.environ["PYTHONPATH"] = str(checkout)
    os.chdir(directory)


def start_worker(stack: ExitStack, checkout: Path):
    """Return a function that calls function(checkout, ...) in a process of its own."""
    directory = stack.enter_context(tempfile.TemporaryDirectory())
    context = multiprocessing.get_context("spawn")
    pool = stack.enter_context(
        ProcessPoolExecutor(1, context, enter_checkout, (checkout, directory))
    )
    return lambda function, *arguments: pool.submit(function, checkout, *arguments).result()


def measure_row(name: str, checkout: Path, release: Path | None) -> str:
    """Keep the best of several alternating runs. Memory is read before the baseline runs."""
    with ExitStack() as stack:
        call = start_worker(stack, checkout)
        unit, baseline_name, min_runs = call(describe_case, name)
        sides = [partial(call, time_side, name, side) for side in ("mcx", "baseline")]
        if release:
            sides.append(partial(start_worker(stack, release), time_side, name, "mcx"))
        first_time, peak = sides[0](), call(get_peak_megabytes)
        runs = [[first_time, *(side() for side in sides[1:])]]
        deadline = time.perf_counter() + SECONDS_PER_ROW
        while len(runs) < min_runs or time.perf_counter() < deadline:
            runs.append([side() for side in sides])
    best, baseline, *released = map(min, zip(*runs, strict=True))
    cells = [name, f"{format_duration(best)} / {unit}", baseline_name, f"{baseline / best:.2f}x"]
    cells += [f"{released[0] / best:.2f}x" if released else "", f"{peak:,.0f}"]
    return f"| {' | '.join(cells)} |"


def format_duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="time the rows that contain one")
    parser.add_argument(
        "--release", type=Path, help="another checkout, built in place, to time too"
    )
    arguments = parser.parse_args()
    checkout, release = (
        Path(__file__).resolve().parents[1],
        arguments.release and arguments.release.resolve(),
    )
    with ExitStack() as stack:
        names = start_worker(stack, checkout)(list_cases)
        released_names = start_worker(stack, release)(list_cases) if release else []
    print("| Case | mcx | Baseline | Faster than it | Than the release | Peak MB |")
    print("|---|---|---|---|---|---|")
    for name in names:
        if any(word in name for word in arguments.words):
            print(
                measure_row(name, checkout, release if name in released_names else None), flush=True
            )


if __name__ == "__main__":
    main()
