"""Episode sampling through step() in the calling process."""

from collections.abc import Hashable, Iterator
from itertools import chain, compress
from time import monotonic
from typing import Any

import numpy as np

from mcx._core.engine import EnvRunner, StrategyRunner
from mcx.common.types import BoolArray, Labels, Seed
from mcx.data.action_masks import ActionMasks
from mcx.data.episode import Episode
from mcx.data.episodes import Episodes
from mcx.envs.adapter import EnvAdapter
from mcx.policies.network_policy import NetworkPolicy
from mcx.policies.strategies import EpsilonGreedy, Strategy, check_stationary, split_schedule

type Record = tuple[Any, Any, list[bytes], bytes | None]

BATCH_SECONDS = 0.05
BATCH_GROWTH = 4


def create_strategy_runner(
    adapter: EnvAdapter, strategy: Strategy, max_steps: int, seed: Seed, *, is_frozen: bool = False
) -> StrategyRunner:
    """Return a runner for `strategy`. `is_frozen` promises that its policy will not change."""
    if isinstance(strategy, EpsilonGreedy):
        check_stationary(strategy.policy)
        runner = StrategyRunner(adapter, max_steps, seed, strategy.policy, None, False)
        runner.epsilon = strategy.epsilon
        return runner
    strategy, schedule = split_schedule(strategy)

    def compute_row(state: Hashable, mask: BoolArray) -> Any:
        return strategy.compute_probabilities([state], adapter.actions, mask[None])[0].tolist()

    is_unbounded = isinstance(strategy, NetworkPolicy) or adapter.has_continuous_states
    caches_rows = (is_frozen or strategy.policy is None) and not is_unbounded
    return StrategyRunner(adapter, max_steps, seed, None, compute_row, caches_rows, schedule)


def record_episode(runner: EnvRunner) -> Episode | list[tuple[Any, ...]]:
    """Sample one episode for a learner: a plain list of steps if it terminated and has no masks."""
    steps, final_state, masks, final_mask = runner.record_steps()
    if final_state is None and not masks:
        return steps
    action_masks = ActionMasks.from_bytes(runner.actions, masks) if masks else None
    final_actions = None
    if final_mask and (masks or not all(final_mask)):
        final_actions = frozenset(compress(runner.actions, final_mask))
    return Episode(steps, final_state is None, final_state, action_masks, final_actions)


def record_batches(runner: EnvRunner, episode_count: int) -> Iterator[Episodes]:
    """Sample `episode_count` episodes, in batches that grow until each takes BATCH_SECONDS."""
    size = 1
    while count := min(size, episode_count - runner.episodes):
        deadline = monotonic() + BATCH_SECONDS
        yield pack_episodes(runner.actions, [runner.record_steps() for _ in range(count)])
        size *= BATCH_GROWTH if monotonic() < deadline else 1


def pack_episodes(all_actions: Labels, records: list[Record]) -> Episodes:
    """Convert results of `EnvRunner.record_steps`."""
    steps = [step for own_steps, _, _, _ in records for step in own_steps]
    states, actions, rewards, probabilities = ([step[k] for step in steps] for k in range(4))
    action_masks, all_legal = None, b"\1" * len(all_actions)
    if any(masks for _, _, masks, _ in records):
        rows = chain.from_iterable(masks or [all_legal] * len(own) for own, _, masks, _ in records)
        action_masks = ActionMasks.from_bytes(all_actions, rows)
    final_masks = [final_mask or b"" for *_, final_mask in records]
    sets = {mask: frozenset(compress(all_actions, mask)) for mask in set(final_masks) if mask}
    has_masks = action_masks is not None or sets.keys() - {all_legal}
    return Episodes.from_arrays(
        states,
        actions,
        np.array(rewards),
        [len(own_steps) for own_steps, _, _, _ in records],
        np.minimum(probabilities, 1),  # a sum of rounded shares can exceed 1
        [final_state is None for _, final_state, _, _ in records],
        [final_state for _, final_state, _, _ in records],
        action_masks=action_masks,
        final_legal_actions=map(sets.get, final_masks) if has_masks else None,
    )
