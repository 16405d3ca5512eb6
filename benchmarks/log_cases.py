"""estimate and improve_policy."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from benchmark_case import BenchmarkCase, make_timed_call
from improvement_quality import run_spibb
lazy import pandas as pd

import mcx

EPISODE_LENGTH, ACTION_COUNT = 20, 4
RETURN_RANGE = (0, EPISODE_LENGTH)
RESAMPLE_COUNT = 1000


def make_frame(row_count: int, state_count: int) -> pd.DataFrame:
    """Any state may follow any other, which is the model's most expensive case."""
    rng = np.random.default_rng(0)
    actions = rng.integers(ACTION_COUNT, size=row_count)
    return pd.DataFrame(
        {
            "episode": np.arange(row_count) // EPISODE_LENGTH,
            "step": np.arange(row_count) % EPISODE_LENGTH,
            "state": rng.integers(state_count, size=row_count),
            "action": actions,
            "reward": 1.0 * (rng.random(row_count) < 0.3 + 0.4 * (actions == 0)),
            "probability": np.full(row_count, 1 / ACTION_COUNT),
        }
    )


def make_target(state_count: int) -> np.ndarray:
    return np.tile([0.31, 0.23, 0.23, 0.23], (state_count, 1))


def write_parquet(path: str, row_count: int, state_count: int) -> None:
    make_frame(row_count, state_count).to_parquet(path, index=False)


def bootstrap_weighted_sampling(
    frame: pd.DataFrame, target: np.ndarray, resample_count: int
) -> list[float]:
    """Return the weighted sampling estimate and its bootstrap replicates."""
    ratios = target[frame.state.to_numpy(), frame.action.to_numpy()] / frame.probability.to_numpy()
    weights = ratios.reshape(-1, EPISODE_LENGTH).prod(axis=1)
    totals = weights * frame.reward.to_numpy().reshape(-1, EPISODE_LENGTH).sum(axis=1)
    rng = np.random.default_rng(0)
    resamples = (rng.integers(len(weights), size=len(weights)) for _ in range(resample_count))
    return [totals[rows].sum() / weights[rows].sum() for rows in (slice(None), *resamples)]


def make_estimate_case(method: str, state_count: int, episode_count: int) -> BenchmarkCase:
    frame, target = (
        make_frame(episode_count * EPISODE_LENGTH, state_count),
        make_target(state_count),
    )
    estimate = partial(mcx.estimate, mcx.read_episodes(frame), target, return_range=RETURN_RANGE)
    resample_count = RESAMPLE_COUNT if method == "auto" else 0
    return BenchmarkCase(
        "step",
        make_timed_call(len(frame), estimate, method=method),
        f"NumPy, {resample_count:,} resamples" if resample_count else "NumPy",
        make_timed_call(len(frame), bootstrap_weighted_sampling, frame, target, resample_count),
    )


def make_improvement_case(state_count: int, episode_count: int) -> BenchmarkCase:
    frame = make_frame(episode_count * EPISODE_LENGTH, state_count)
    episodes, logger = mcx.read_episodes(frame), np.full((state_count, ACTION_COUNT), 0.25)
    ours = make_timed_call(
        len(frame), mcx.improve_policy, episodes, return_range=RETURN_RANGE, seed=0
    )
    if state_count > 1000:  # dense SPIBB needs memory quadratic in the states
        target = make_target(state_count)
        baseline = make_timed_call(
            len(frame), bootstrap_weighted_sampling, frame, target, RESAMPLE_COUNT
        )
        return BenchmarkCase("step", ours, f"NumPy, {RESAMPLE_COUNT:,} resamples only", baseline)
    columns = {f"{name}s": frame[name].to_numpy() for name in ("state", "action", "reward")}
    columns["lengths"] = episodes.lengths
    baseline = make_timed_call(len(frame), run_spibb, columns, logger, 1.0, [10])
    return BenchmarkCase("step", ours, "NumPy SPIBB, no gain estimate", baseline)


def make_file_case(row_count: int) -> BenchmarkCase:
    path, state_count = "log.parquet", 100_000
    # Another process writes the file, which keeps the frame out of this one's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(write_parquet, path, row_count, state_count).result()
    target = make_target(state_count)

    def run_mcx() -> None:
        mcx.estimate(mcx.read_episodes(path), target, return_range=RETURN_RANGE)

    def run_baseline() -> None:
        frame = pd.read_parquet(path).sort_values(["episode", "step"], kind="stable")
        bootstrap_weighted_sampling(frame, target, RESAMPLE_COUNT)

    name = f"pandas and NumPy, {RESAMPLE_COUNT:,} resamples"
    return BenchmarkCase(
        "file", make_timed_call(1, run_mcx), name, make_timed_call(1, run_baseline), 1
    )


CASES = {
    "estimate: auto, 100 episodes": partial(make_estimate_case, "auto", 20, 100),
    "estimate: auto, 100,000 episodes": partial(make_estimate_case, "auto", 1000, 100_000),
    "estimate: weighted, 100,000 episodes": partial(make_estimate_case, "weighted", 1000, 100_000),
    "improve_policy: 2,000 steps": partial(make_improvement_case, 20, 100),
    "improve_policy: 2,000,000 steps": partial(make_improvement_case, 1000, 100_000),
    "improve_policy: 2,000,000 steps, 100,000 states": partial(
        make_improvement_case, 100_000, 100_000
    ),
    "read and estimate: 2,000,000 rows": partial(make_file_case, 2_000_000),
    "read and estimate: 20,000,000 rows": partial(make_file_case, 20_000_000),
}
