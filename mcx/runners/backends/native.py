"""The inputs of the native engine: a transition source, a strategy, a step limit and threads."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from queue import SimpleQueue
from threading import Thread
from weakref import WeakKeyDictionary

from mcx._core.common import ThreadPool
from mcx._core.engine import ActionSampler
from mcx._core.envs import CompiledMDP, SimulatorSource, TransitionSource
from mcx.common.limits import DEFAULT_MAX_STEPS, MAX_EPISODE_STEPS, MAX_THREADS
from mcx.common.types import BoolArray, FloatArray, Labels, StrategyRows
from mcx.common.validation import check_count, find_first
from mcx.envs.adapter import EnvAdapter
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.policies.strategies import Strategy, split_schedule
from mcx.policies.tabulation import tabulate_strategy

_compiled_mdps: WeakKeyDictionary[FiniteMDP, CompiledMDP] = WeakKeyDictionary()
_enumerate_simulator = lru_cache(maxsize=16)(SimulatorSource)


def resolve_max_steps(adapter: EnvAdapter, time_limit: int | None) -> int:
    """Return the truncation length of an episode.

    With no `time_limit` it is DEFAULT_MAX_STEPS, unless the table shows that every episode ends.
    """
    limits = [] if time_limit is None else [time_limit]
    if adapter.model is not None and not adapter.model.revisits:
        limits.append(len(adapter.model.observation_of))
    return min(min(limits, default=DEFAULT_MAX_STEPS), MAX_EPISODE_STEPS)


def create_source(adapter: EnvAdapter) -> TransitionSource | None:
    """Return the transition source for one run, or None if the states have no keys."""
    if (simulator := adapter.simulator) is not None and simulator.has_declared_states:
        # A source that grows is never shared, because its state indices affect a run's result.
        return (_enumerate_simulator if simulator.enumerate_states else SimulatorSource)(simulator)
    if adapter.model is None:
        return None
    if adapter.model not in _compiled_mdps:
        _compiled_mdps[adapter.model] = CompiledMDP(adapter.model)
    return _compiled_mdps[adapter.model]


def compile_strategy(strategy: Strategy, adapter: EnvAdapter) -> StrategyRows:
    """Return a fixed strategy in the form that the engine takes.

    That is an array for a table, and for a simulator a function of the states as they are found.
    """
    if adapter.simulator is None and adapter.model is not None:
        return tabulate_strategy(strategy, adapter.model)
    return create_row_function(strategy, adapter)


def create_row_function(
    strategy: Strategy, adapter: EnvAdapter
) -> Callable[[Labels, BoolArray], FloatArray]:
    """Return `strategy.compute_probabilities` as a function of states and masks, with checks."""
    is_validated = False

    def compute_rows(states: Labels, masks: BoolArray) -> FloatArray:
        nonlocal is_validated
        if not is_validated:
            strategy.validate_labels(states, adapter.actions, is_sample=True)
            is_validated = True
        probabilities = strategy.compute_probabilities(states, adapter.actions, masks)
        if (pair := find_first((probabilities > 0) & ~masks)) is not None:
            state, action = divmod(pair, len(adapter.actions))
            raise ValueError(
                f"the strategy takes action {adapter.actions[action]!r} in state "
                f"{states[state]!r}, where it is not legal"
            )
        return probabilities

    return compute_rows


def create_sampler(
    strategy: Strategy, adapter: EnvAdapter, source: TransitionSource, max_steps: int
) -> ActionSampler:
    """Return the sampler of a fixed strategy, which may be time-dependent."""
    strategy, schedule = split_schedule(strategy)
    return ActionSampler(source, compile_strategy(strategy, adapter), False, schedule, max_steps)


def resolve_thread_count(threads: int | None) -> int:
    """Validate `threads`, whose default is the number of usable cores."""
    count = os.process_cpu_count() if threads is None else check_count("threads", threads)
    return min(count or 1, MAX_THREADS)


@contextmanager
def create_thread_pool(threads: int) -> Iterator[ThreadPool | None]:
    """Provide `threads` threads, the calling one included. They start when first needed.

    ThreadPoolExecutor is not used, because it refuses work once the main thread has ended.
    """
    tasks: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
    workers: list[Thread] = []

    def run_worker() -> None:
        while task := tasks.get():
            task()

    def submit(task: Callable[[], None]) -> None:
        if len(workers) < threads - 1:
            worker = Thread(target=run_worker, name="mcx", daemon=True)
            worker.start()
            workers.append(worker)
        tasks.put(task)

    try:
        yield ThreadPool(threads - 1, submit) if threads > 1 else None
    finally:
        for _ in workers:
            tasks.put(None)
        for worker in workers:
            worker.join()
