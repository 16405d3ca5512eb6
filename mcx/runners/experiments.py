"""Many seeded training runs, in the calling process or on joblib's workers."""

import copy
from collections.abc import Callable, Generator, Hashable, Iterable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
lazy from joblib import delayed

from mcx._core.rng import make_seed_sequence
from mcx.common.limits import MAX_RUNS
from mcx.common.progress import Progress
from mcx.common.types import FloatArray, Seed
from mcx.common.validation import check_count, check_flag, check_jobs
from mcx.envs.adapter import EnvLike
from mcx.learners.base import Learner
from mcx.policies.strategies import Uniform
from mcx.runners.backends.parallel import create_joblib_pool, log_serial_fallback
from mcx.runners.env_factory import EnvFactory, Payload
from mcx.runners.generators import control_generators, draw_entropy, seed_generators
from mcx.runners.independence import ReplayCheck
from mcx.runners.run import Run
from mcx.runners.training import train
lazy from mcx.runners.env_state import inspect_state

# The arguments of train that these functions set for each run.
_PER_RUN_ARGUMENTS = ("env", "seed", "n_jobs", "independent_episodes", "progress")
_MAX_REPLAY_STEPS = 200  # in each episode of the replay check


def learning_curves(
    env: EnvLike,
    learner: Learner,
    read: Callable[[Run], float],
    *,
    at: Iterable[int],
    runs: int = 100,
    seed: Seed = None,
    n_jobs: int | None = None,
    independent_episodes: bool = False,
    progress: bool | None = None,
    **arguments: Any,
) -> FloatArray:
    """Measure independent training runs after given numbers of episodes.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory.
    learner : Learner
        Each run trains its own copy, `run.learner`.
    read : callable
        Function from a `Run` to the number to record.
    at : iterable of int
        The episode counts at which to call `read`. Each run ends at the largest.
    runs : int
        Number of runs, each with its own seed.
    seed : int or numpy.random.SeedSequence, optional
        The source of the runs' seeds.
    n_jobs : int, optional
        Number of joblib workers, each of which trains whole runs; -1 means one per core.
    independent_episodes : bool, default False
        Declares that the workers' copies of `env` need no replay check, as in `train`.
    progress : bool, optional
        Whether to show a progress bar. By default it appears after a second on a terminal.
    **arguments
        Passed to `train`. A `callback` is called after `read`.

    Returns
    -------
    numpy.ndarray of shape (runs, len(at))
        The results of `read`. They are NaN at the counts that a run did not reach, because its
        `callback`, `total_steps` or `tolerance` ended it.

    Raises
    ------
    TypeError
        If `arguments` contains `episodes` or `checkpoints`, which `at` determines.
    ValueError
        If `at` is empty.
    """
    counts = [check_count(f"at[{index}]", count) for index, count in enumerate(at)]
    if not counts:
        raise ValueError(f"at must contain at least one episode count, got {at!r}")
    for name in sorted(arguments.keys() & {"episodes", "checkpoints"}):
        raise TypeError(f"at determines {name}, so remove {name}={arguments[name]!r}")
    arguments |= {"learner": learner, "episodes": max(counts), "checkpoints": counts}
    function = partial(_measure_run, arguments, read, counts)
    results = _run_jobs([function], env, runs, seed, n_jobs, independent_episodes, progress)
    return np.array(results, np.float64)


def train_many[Name: Hashable](
    env: EnvLike,
    settings: Mapping[Name, Mapping[str, Any]],
    *,
    runs: int = 10,
    seed: Seed = None,
    n_jobs: int | None = None,
    independent_episodes: bool = False,
    progress: bool | None = None,
    **arguments: Any,
) -> dict[Name, list[Run]]:
    """Train several runs under each named setting. All settings use the same seeds.

    Parameters
    ----------
    env : str, gymnasium.Env or callable
        Gymnasium id, environment instance or environment factory.
    settings : mapping
        For each name, keyword arguments of `train`, which override `arguments`.
    runs, seed, n_jobs, independent_episodes, progress
        As in `learning_curves`.
    **arguments
        Passed to `train`. Each run gets its own copy of a `learner` or `policy`.

    Returns
    -------
    dict
        For each name, its `runs` results of `train`.

    Raises
    ------
    TypeError
        If a setting contains `env`, `seed`, `n_jobs`, `independent_episodes` or `progress`.
    """
    for name, setting in settings.items():
        for key in _PER_RUN_ARGUMENTS:
            if key in setting:
                raise TypeError(
                    f"settings[{name!r}] contains {key}={setting[key]!r}, but {key} applies to "
                    "all settings: pass it to train_many"
                )
    functions = [partial(_train_copy, {**arguments, **setting}) for setting in settings.values()]
    results = _run_jobs(functions, env, runs, seed, n_jobs, independent_episodes, progress)
    groups = (results[index :: len(settings)] for index in range(len(settings)))
    return dict(zip(settings, groups, strict=True))


def _train_copy(arguments: dict[str, Any], env: EnvLike, **defaults: Any) -> Run:
    # A behaviour may refer to the policy, so they are copied together.
    copied = dict(arguments) if arguments.get("policy") is None else copy.deepcopy(arguments)
    copied["learner"] = copy.copy(copied.get("learner"))
    return train(env, **(defaults | copied), progress=False)


def _measure_run(
    arguments: dict[str, Any],
    read: Callable[[Run], float],
    counts: list[int],
    env: EnvLike,
    **defaults: Any,
) -> list[float]:
    readings: dict[int, float] = {}
    other_arguments = dict(arguments)
    callback = other_arguments.pop("callback", None)

    def record_reading(run: Run) -> object:
        readings[run.episodes] = read(run)
        return None if callback is None else callback(run)

    _train_copy(other_arguments, env, callback=record_reading, **defaults)
    return [readings.get(count, np.nan) for count in counts]


def _run_jobs[Result](
    functions: list[partial[Result]],
    env: EnvLike,
    runs: int,
    seed: Seed,
    n_jobs: int | None,
    independent_episodes: bool,
    progress: bool | None,
) -> list[Result]:
    """Call each function with each of `runs` seeds. The results are ordered by seed first."""
    seeds = make_seed_sequence(seed).spawn(check_count("runs", runs, maximum=MAX_RUNS))
    n_jobs = check_jobs(n_jobs)
    independent_episodes = check_flag("independent_episodes", independent_episodes)
    payloads = list(map(Payload, functions))
    jobs = [(payload, run_seed) for run_seed in seeds for payload in payloads]
    results: list[Result] = []
    with (
        Progress(len(jobs), progress, "runs") as bar,
        closing(_iterate_results(jobs, env, n_jobs, independent_episodes)) as finished,
    ):
        for result in finished:
            results.append(result)
            bar.update(len(results))
    return results


def _iterate_results[Result](
    jobs: list[tuple[Payload[partial[Result]], np.random.SeedSequence]],
    env: EnvLike,
    n_jobs: int | None,
    independent_episodes: bool,
) -> Generator[Result]:
    if n_jobs is not None:
        factory = EnvFactory(env)
        with create_joblib_pool(n_jobs) as pool:
            reason = factory.find_copy_difference()
            if reason is None and not independent_episodes:
                reason = _run_replay_check(factory, pool)
            if reason is None:
                tasks = (delayed(_run_in_worker)(factory, *job) for job in jobs)
                yield from (result.value for result in pool(tasks))
                return
        log_serial_fallback(n_jobs, reason)
    yield from (function.value(env, seed=seed) for function, seed in jobs)


def _run_replay_check(factory: EnvFactory, pool: Any) -> str | None:
    check = ReplayCheck(factory, Payload([Uniform()]), _MAX_REPLAY_STEPS, prior_episode_count=0)
    with control_generators():  # so that workers that are threads cannot seed them
        if (reason := check.record()) is None:
            (reason,) = pool([delayed(check.find_serial_fallback_reason)()])
    return reason


def _run_in_worker[Result](
    factory: EnvFactory, function: Payload[partial[Result]], seed: np.random.SeedSequence
) -> Payload[Result]:
    run_job = function.value  # before seeding, since loading may reset the globals of a class
    factory_entropy, env_entropy = map(draw_entropy, make_seed_sequence(seed).spawn(2))
    with control_generators() as global_generators:
        seed_generators(global_generators, factory_entropy)
        with (
            factory.open() as adapter,
            control_generators(inspect_state(adapter.env).generators) as generators,
        ):
            seed_generators(generators, env_entropy)
            return Payload(run_job(adapter.env, seed=seed, threads=1))
