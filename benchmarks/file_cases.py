"""read_episodes, Policy.save, Policy.load and import."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from benchmark_case import BenchmarkCase, make_labels, make_timed_call
lazy import pandas as pd

import mcx

EPISODE_LENGTH = 20


def write_log(path: str, row_count: int, is_realistic: bool) -> None:
    """Write integer columns, or shuffled rows of text ids, timestamps and 17-digit floats."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "episode": np.arange(row_count) // EPISODE_LENGTH,
            "step": np.arange(row_count) % EPISODE_LENGTH,
            "state": rng.integers(1000, size=row_count),
            "action": rng.integers(4, size=row_count),
            "reward": 1.0 * (rng.random(row_count) < 0.4),
            "probability": 0.25,
        }
    )
    if is_realistic:
        frame = frame.assign(
            episode="session-" + frame.episode.astype(str),
            step=pd.date_range("2024-01-01", periods=row_count, freq="s"),
            state="page-" + frame.state.astype(str),
            probability=rng.uniform(0.1, 0.9, row_count),
        ).sample(frac=1, random_state=0)
    if path.endswith(".jsonl"):
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.split('.')[1]}")(path, index=False)


def make_read_case(suffix: str, row_count: int, is_realistic: bool = False) -> BenchmarkCase:
    path = f"log.{suffix}"
    # Another process writes the file, which keeps the frame out of this one's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(write_log, path, row_count, is_realistic).result()

    def read_with_pandas() -> None:
        read = (
            partial(pd.read_json, lines=True)
            if suffix == "jsonl"
            else getattr(pd, f"read_{suffix}")
        )
        read(path).sort_values(["episode", "step"], kind="stable")

    return BenchmarkCase(
        "row",
        make_timed_call(row_count, mcx.read_episodes, path),
        "pandas, read and sort",
        make_timed_call(row_count, read_with_pandas),
        1 if row_count > 10**7 else 3,
    )


def make_checkpoint_case(is_saving: bool, state_count: int, kind: str) -> BenchmarkCase:
    labels, values = (
        make_labels(kind, range(state_count)),
        np.random.default_rng(0).random((state_count, 2)),
    )
    policy = mcx.Policy.from_table(labels, range(2), values)
    table = {
        (state, action): [value, 1]
        for state, row in zip(labels, values.tolist(), strict=True)
        for action, value in enumerate(row)
    }

    def dump_pickle() -> None:
        with open("table.pickle", "wb") as file:
            pickle.dump(table, file)
            file.flush()
            os.fsync(file.fileno())

    policy.save("policy.mcx")
    dump_pickle()
    if is_saving:
        mcx_call, baseline_call = (
            make_timed_call(state_count, policy.save, "policy.mcx"),
            make_timed_call(state_count, dump_pickle),
        )
    else:
        mcx_call = make_timed_call(
            state_count, lambda: mcx.Policy.load("policy.mcx").value(labels[0], 0)
        )
        baseline_call = make_timed_call(
            state_count, lambda: pickle.loads(Path("table.pickle").read_bytes())
        )
    return BenchmarkCase("state", mcx_call, "pickle of a dict", baseline_call)


def make_import_case() -> BenchmarkCase:
    mcx_call, baseline_call = (
        make_timed_call(1, subprocess.check_call, [sys.executable, "-c", f"import {name}"])
        for name in ("mcx", "numpy")
    )
    return BenchmarkCase("process", mcx_call, "import numpy", baseline_call)


CASES = {
    "read_episodes: CSV, 2,000 rows": partial(make_read_case, "csv", 2000),
    "read_episodes: CSV, 2,000,000 rows": partial(make_read_case, "csv", 2_000_000),
    "read_episodes: CSV, 500,000 shuffled text rows": partial(make_read_case, "csv", 500_000, True),
    "read_episodes: JSON Lines, 200,000 rows": partial(make_read_case, "jsonl", 200_000),
    "read_episodes: Parquet, 2,000,000 rows": partial(make_read_case, "parquet", 2_000_000),
    "read_episodes: Parquet, 20,000,000 rows": partial(make_read_case, "parquet", 20_000_000),
    **{
        f"{verb}: {states:,} {kind} states": partial(
            make_checkpoint_case, verb == "save", states, kind
        )
        for verb in ("save", "load")
        for states, kind in ((200, "tuple"), (10**6, "int"), (10**6, "tuple"), (10**6, "text"))
    },
    "import mcx": make_import_case,
}
