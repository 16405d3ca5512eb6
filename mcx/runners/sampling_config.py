"""The arguments that say how a runner samples, and the environment that it samples from."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import gymnasium

from mcx.common.types import Seed
from mcx.common.validation import check_flag, check_jobs
from mcx.envs.adapter import EnvAdapter, EnvLike, is_library_module
from mcx.policies.network_policy import NetworkPolicy
from mcx.policies.strategies import Strategy
from mcx.runners.backends.native import resolve_max_steps, resolve_thread_count
from mcx.runners.env_factory import open_env
from mcx.runners.generators import control_generators, draw_entropy, seed_generators


@dataclass(frozen=True)
class SamplingConfig:
    """The validated arguments that `train`, `play`, `evaluate` and `evaluate_many` share."""

    env: EnvLike
    adapter: EnvAdapter
    time_limit: int | None  # that of the environment or the caller
    max_steps: int  # the truncation length, which has a default
    seed: Seed
    threads: int
    n_jobs: int | None
    independent_episodes: bool


@contextmanager
def open_sampling_config(
    env: EnvLike,
    max_steps: int | None,
    seed: Seed,
    threads: int | None,
    n_jobs: int | None,
    independent_episodes: bool,
    strategies: Iterable[Strategy] = (),
) -> Iterator[SamplingConfig]:
    """Validate the arguments, and open `env`. A network among `strategies` allows a float space.

    If the constructor or the steps of `env` may draw from `random` or `numpy.random`, those follow
    `seed` until exit, and are then restored.
    """
    threads = resolve_thread_count(threads)
    n_jobs = check_jobs(n_jobs)
    independent_episodes = check_flag("independent_episodes", independent_episodes)
    with ExitStack() as stack:
        generators = []
        if seed is not None and _has_user_constructor(env):
            generators = stack.enter_context(control_generators())
            seed_generators(generators, ~draw_entropy(seed))
        has_network = any(isinstance(strategy, NetworkPolicy) for strategy in strategies)
        adapter = stack.enter_context(open_env(env, has_network))
        is_stepped = adapter.model is None and adapter.simulator is None
        if is_stepped and (seed is not None or n_jobs is not None):
            generators = generators or stack.enter_context(control_generators())
            seed_generators(generators, draw_entropy(seed))
        time_limit = adapter.resolve_time_limit(max_steps)
        max_steps = resolve_max_steps(adapter, time_limit)
        yield SamplingConfig(
            env, adapter, time_limit, max_steps, seed, threads, n_jobs, independent_episodes
        )


def _has_user_constructor(env: EnvLike) -> bool:
    """Return whether opening `env` may run code from outside Gymnasium and mcx."""
    if isinstance(env, gymnasium.Env):
        return False
    if isinstance(env, str) and env in gymnasium.registry:
        return not is_library_module(str(gymnasium.registry[env].entry_point))
    return not (isinstance(env, type) and is_library_module(env.__module__))
