"""Fixed strategies on a simulator whose states are records, in streams that step together."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from mcx._core.common import ThreadPool
from mcx._core.evaluation import ReturnAccumulator
from mcx._core.network import (
    MAX_STREAM_COUNT,
    TILE_SIZE,
    Actor,
    NetworkActor,
    RecordSimulator,
    StrategyActor,
    StreamSampler,
)
from mcx.common.types import BoolArray, FloatArray
from mcx.data.action_masks import ActionMasks
from mcx.data.episodes import Episodes
from mcx.envs.adapter import EnvAdapter
from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.mdp.objectives import AverageReward, Discounted, Objective
from mcx.mdp.state_layout import MAX_EXACT_INTEGER
from mcx.policies.bound_rule import BoundRule
from mcx.policies.network_policy import NetworkPolicy
from mcx.policies.strategies import Deterministic, Strategy, Uniform, split_schedule
from mcx.runners.backends.native import create_row_function, create_thread_pool
from mcx.runners.budget import UNLIMITED
from mcx.runners.generators import draw_entropy
from mcx.runners.sampling_config import SamplingConfig
lazy from mcx.envs.simulator.numba_rule import compile_rule

# More streams are faster, but each must be long enough to forget its start.
MIN_STREAM_STEPS = 2**15  # for the average reward
MIN_STREAM_EPISODES = 2**10  # of a simulator with memory
MAX_DEPENDENT_STREAMS = 64  # each has its own accumulator
MAX_STREAM_BYTES = 2**28  # of all records

BATCH_STEPS = 2**21
STORED_BATCH_STEPS = 2**17  # if each step has a result
BATCH_GROWTH = 16
NEGLIGIBLE_DISCOUNT = 1e-8


def has_records(adapter: EnvAdapter) -> bool:
    """Return whether the environment is a `Simulator` whose states a record can hold."""
    layout = adapter.simulator.layout if adapter.simulator else None
    return layout is not None and max(layout.shape or [0]) <= MAX_EXACT_INTEGER


def uses_records(adapter: EnvAdapter, strategies: Sequence[Strategy]) -> bool:
    """Return whether `strategies` run on records: if they must, or if a table would be slower."""
    if adapter.simulator is None or not has_records(adapter):
        return False
    if not adapter.simulator.has_declared_states:
        return True
    return all(split_schedule(strategy)[1] is None for strategy in strategies) and any(
        isinstance(strategy, NetworkPolicy)
        or (isinstance(strategy, Deterministic) and isinstance(strategy.choice, BoundRule))
        for strategy in strategies
    )


def create_actor(strategy: Strategy, adapter: EnvAdapter, entry_points: dict[Any, Any]) -> Actor:
    """Return the form of `strategy` that acts on records. `entry_points` caches compiled rules."""
    simulator = adapter.simulator
    assert simulator is not None
    assert simulator.layout is not None
    if isinstance(strategy, NetworkPolicy):
        strategy._check_simulator(simulator)
        return NetworkActor(strategy._network)
    if isinstance(strategy, Uniform) and strategy.actions in (None, tuple(adapter.actions)):
        return Actor()
    layout, compute_rows = simulator.layout, create_row_function(strategy, adapter)

    def compute_record_rows(states: FloatArray, masks: BoolArray) -> FloatArray:
        return compute_rows(layout.to_labels(states), masks)

    if not isinstance(strategy, Deterministic) or simulator.rebuild is None:  # C needs no Numba
        return StrategyActor(compute_record_rows)
    rule: Any = strategy.choice
    rule, parameters = (rule.rule, rule.parameters) if isinstance(rule, BoundRule) else (rule, ())
    parameter_types = tuple(map(type, parameters))
    if (key := (id(rule), parameter_types)) not in entry_points:
        entry_points[key] = compile_rule(rule, parameter_types, layout, adapter.actions)
    return StrategyActor(compute_record_rows, entry_points[key], parameters)


def find_last_step(config: SamplingConfig, gamma: float) -> int:
    """Return the length at which to truncate. With no time limit, a discount may shorten it."""
    if config.time_limit is not None or gamma == 1:
        return config.max_steps
    return min(config.max_steps, math.ceil(math.log(NEGLIGIBLE_DISCOUNT, gamma)) if gamma else 1)


def create_samplers(
    config: SamplingConfig,
    strategies: Sequence[Strategy],
    objective: Objective,
    thread_pool: ThreadPool | None,
    unit_count: int,
    records_trace: bool = False,
) -> list[StreamSampler]:
    """Return a sampler for each strategy, on common random numbers.

    `unit_count` is the expected number of episodes of each, or of steps for the average reward.
    """
    simulator = config.adapter.simulator
    assert simulator is not None
    gamma = objective.gamma
    max_steps = find_last_step(config, gamma)
    min_length = MIN_STREAM_EPISODES if simulator.memory_bytes else 1
    if is_average := isinstance(objective, AverageReward):
        max_steps, min_length = min(objective.max_steps or UNLIMITED, UNLIMITED), MIN_STREAM_STEPS
    max_count = MAX_STREAM_BYTES // (simulator.record_bytes * len(strategies))
    if min_length == MIN_STREAM_EPISODES:
        max_count = min(max_count, MAX_DEPENDENT_STREAMS)
    stream_count = max(min(unit_count // min_length, max_count, MAX_STREAM_COUNT), 1)
    if stream_count > TILE_SIZE:
        stream_count -= stream_count % TILE_SIZE
    entry_points: dict[Any, Any] = {}
    key = draw_entropy(config.seed) >> 64
    return [
        StreamSampler(
            RecordSimulator(simulator),
            create_actor(strategy, config.adapter, entry_points),
            stream_count,
            max_steps,
            None if is_average else gamma,
            key,
            thread_pool,
            records_trace,
        )
        for strategy in strategies
    ]


def size_batch(sampler: StreamSampler, episode_count: int, batch_steps: int) -> int:
    """Return how many more episodes to sample at once, toward a total of `episode_count`."""
    done = sampler.unit_count
    by_steps = batch_steps * done // (sampler.totals["steps"] or 1)
    return min(max(min(by_steps, BATCH_GROWTH * done), TILE_SIZE), episode_count - done)


class StreamScheduler:
    """The counterpart of `ReturnEvaluator`. `batch_size` is 0 if episodes are independent."""

    def __init__(self, samplers: list[StreamSampler], batch_size: int) -> None:
        self.samplers = samplers
        count = samplers[0].stream_count if batch_size else 1
        self.accumulators = [ReturnAccumulator(len(samplers), batch_size) for _ in range(count)]
        self.totals: dict[str, Any] = {"episodes": 0, "steps": 0, "truncated": 0, "reward": 0.0}

    def advance(self, episode_count: int) -> None:
        """Add one batch, unless there are `episode_count` episodes."""
        size = min(size_batch(each, episode_count, BATCH_STEPS) for each in self.samplers)
        if size <= 0:
            return
        first, count = self.totals["episodes"], len(self.accumulators)
        earlier = [each.totals["truncated"] for each in self.samplers]
        returns = np.vstack([each.sample(size) for each in self.samplers])
        totals = [each.totals for each in self.samplers]
        truncated_counts = np.subtract([each["truncated"] for each in totals], earlier)
        for offset in range(min(count, size)):
            accumulator = self.accumulators[(first + offset) % count]
            accumulator.add_returns(returns[:, offset::count], 0 if offset else truncated_counts)
        self.totals = {key: sum(each[key] for each in totals) for key in self.totals}
        self.totals["episodes"] = first + size

    def get_accumulators(self) -> list[ReturnAccumulator]:
        return self.accumulators


class StreamTrajectory:
    """The counterpart of `TrajectorySampler`: its steps alternate between the streams."""

    def __init__(self, sampler: StreamSampler) -> None:
        self.sampler = sampler
        self.accumulator = ReturnAccumulator(2, 1)
        self.stream_sums = np.zeros((2, sampler.stream_count))  # of rewards and of durations

    @property
    def totals(self) -> dict[str, Any]:
        return self.sampler.totals

    def advance(self, step_count: int) -> None:
        """Sample one batch, toward a total of `step_count` steps."""
        first, count = self.sampler.unit_count, self.sampler.stream_count
        results = self.sampler.sample(min(step_count - first, STORED_BATCH_STEPS))
        self.accumulator.add_returns(results, 0)
        padding = first % count, -self.sampler.unit_count % count
        self.stream_sums += np.pad(results, [(0, 0), padding]).reshape(2, -1, count).sum(axis=1)


def play_streams(config: SamplingConfig, strategy: Strategy, count: int) -> Iterator[Episodes]:
    """Sample `count` episodes, in batches."""
    assert config.adapter.simulator is not None
    with create_thread_pool(config.threads) as thread_pool:
        (sampler,) = create_samplers(config, [strategy], Discounted(1), thread_pool, count, True)
        while size := size_batch(sampler, count, STORED_BATCH_STEPS):
            sampler.sample(size)
            yield _convert_trace(sampler, config.adapter.simulator)


def _convert_trace(sampler: StreamSampler, simulator: CompiledSimulator) -> Episodes:
    assert simulator.layout is not None
    (units, actions, rewards, probabilities), states, masks = sampler.pop_trace()
    episodes = (units - units[0]).astype(np.intp)
    steps, finals = np.flatnonzero(actions >= 0), np.flatnonzero(actions < 0)
    final_rows = np.full(episodes[-1] + 1, -1)
    final_rows[episodes[finals]] = finals
    step_masks = final_actions = None
    if masks is not None:
        step_masks = ActionMasks(simulator.actions, masks[steps])
        final_actions = [
            None if row < 0 else frozenset(compress(simulator.actions, masks[row]))
            for row in final_rows
        ]
    return Episodes.from_codes(
        simulator.layout.to_labels(states),
        simulator.actions,
        steps,
        actions[steps].astype(np.intp),
        rewards[steps],
        np.bincount(episodes[steps]),
        probabilities[steps],
        final_rows < 0,
        final_rows,
        action_masks=step_masks,
        final_legal_actions=final_actions,
    )
