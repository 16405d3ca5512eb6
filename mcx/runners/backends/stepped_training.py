"""Training through step(), in the calling process or on joblib's workers."""

from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import numpy as np

from mcx._core.training import AgentRunner
from mcx.data.episodes import Episodes
from mcx.learners.base import Learner
from mcx.policies.base_strategy import CachedStrategy
from mcx.policies.policy import Policy
from mcx.policies.strategies import EpsilonGreedy, Strategy
from mcx.runners.backends.parallel import ParallelCollector, open_collector
from mcx.runners.backends.sequential import create_strategy_runner, record_episode
from mcx.runners.budget import Budget, Checkpoints, Totals
from mcx.runners.coverage import compute_covered_target
from mcx.runners.training_config import TrainingConfig

ADVANCE_SECONDS = 0.05
MIN_ROUND_EPISODES = 32
MAX_ROUND_EPISODES = 100_000
FROZEN_EXPLORER_EPSILON = 0.1  # breaks the loops of a frozen optimistic policy


class _SteppedBackend:
    """Validates recorded episodes, and applies `updates` to them."""

    def __init__(
        self, config: TrainingConfig, budget: Budget, updates: list[tuple[Learner, Policy]]
    ) -> None:
        self.config = config
        self.budget = budget
        self.actions = tuple(config.adapter.actions)
        self.totals = Totals()
        self.has_stopped = False
        self.initial_usable_steps = config.learner._usable_steps
        self.checked_visits: set[tuple[Hashable, bytes]] | None = None
        target = config.learner.target_strategy
        self.target = None if target is None else CachedStrategy(target, self.actions)
        self.updates = [
            (learner.make_training_update(self.actions, config.improve_every, self.target), table)
            for learner, table in updates
        ]
        counts_records = any(learner.counts_transitions for learner, _ in updates)
        self.explorer = config.explorer if counts_records else None  # it needs their masks

    def get_totals(self) -> Totals:
        usable_steps = self.config.learner._usable_steps - self.initial_usable_steps
        return self.totals._replace(usable_steps=usable_steps)

    def get_epsilon(self, episodes: int, steps: int) -> float:
        epsilons = self.config.epsilons
        return epsilons[self.budget.get_schedule_index(len(epsilons), episodes, steps)]

    def learn(self, record: Any) -> None:
        """Learn from an `Episodes`, an `Episode` or a list of steps."""
        if self.checked_visits is None or self.target is not None or self.explorer is not None:
            self._check_visits(record, self.target)
        for update, policy in self.updates:
            update(record, policy)

    def check_hidden_state(self) -> None:
        """Stop if the counts are all that is learnt, and the observations are not Markov."""
        explorer = self.config.directing_explorer
        if explorer is not None and explorer.table is self.config.policy:
            self.has_stopped = explorer.has_hidden_state

    def _check_visits(self, record: Any, target: Strategy | None) -> None:
        """Check the strategies in each new state and mask, and give the explorer that mask."""
        config, action_masks = self.config, getattr(record, "action_masks", None)
        states = record.states if isinstance(record, Episodes) else [step[0] for step in record]
        if self.checked_visits is None:
            self.checked_visits = set()
            for strategy in filter(None, (config.behaviour, config.learner.target_strategy)):
                strategy.validate_labels(states, self.actions, is_sample=True)
        all_legal = b"\1" * len(self.actions)
        masks = [all_legal] * len(states) if action_masks is None else action_masks.to_bytes()
        visits = dict.fromkeys(zip(states, masks, strict=True))
        for state, mask in [visit for visit in visits if visit not in self.checked_visits]:
            self.checked_visits.add((state, mask))
            if target is not None:
                legal = np.frombuffer(mask, np.uint8)[None] != 0
                compute_covered_target(target, config.behaviour, self.actions, [state], legal)
            if self.explorer is not None:
                self.explorer.add_legal_actions(state, self.actions, mask)


class SequentialBackend(_SteppedBackend):
    """A round is one episode, unless `improve_every` is given."""

    def __init__(self, config: TrainingConfig, budget: Budget) -> None:
        adapter, updates = config.adapter, config.list_updates()
        self.runner: Any
        if config.agent is None:
            strategy = config.behaviour or EpsilonGreedy(config.policy, 0)
            is_frozen = strategy.policy is not config.policy
            self.runner = create_strategy_runner(
                adapter, strategy, config.max_steps, config.seed, is_frozen=is_frozen
            )
        else:
            self.runner = AgentRunner(adapter, config.max_steps, config.seed, config.agent)
            del updates[0]  # the agent applies it step by step
        super().__init__(config, budget, updates)
        self.pending: deque[Any] = deque()  # the episodes of the current round

    def advance(self, checkpoints: Checkpoints) -> None:
        runner, config, deadline = self.runner, self.config, monotonic() + ADVANCE_SECONDS
        target_episodes, target_steps = checkpoints[0].tolist()
        round_length, has_schedule = config.improve_every or 1, len(config.epsilons) > 1
        if config.behaviour is None:
            runner.epsilon = config.epsilons[0]
        try:
            while runner.episodes < target_episodes and runner.steps < target_steps:
                if has_schedule:
                    runner.epsilon = self.get_epsilon(runner.episodes, runner.steps)
                if self.updates:
                    self.pending.append(record_episode(runner))
                else:
                    runner.sample_episode()
                    self.check_hidden_state()
                if len(self.pending) == round_length:
                    self.learn_round()
                if self.has_stopped or monotonic() > deadline:
                    break
        finally:
            self.totals = Totals(
                runner.episodes, runner.steps, runner.truncated, runner.total_reward
            )
        if self.budget.is_spent(self.totals):
            self.learn_round()

    def learn_round(self) -> None:
        while self.pending:
            self.learn(self.pending.popleft())


class ParallelBackend(_SteppedBackend):
    """Workers sample rounds with a frozen strategy, which are learnt here in order.

    A round has an eighth of the episodes so far, unless `improve_every` is given.
    """

    def __init__(
        self, config: TrainingConfig, budget: Budget, collector: ParallelCollector
    ) -> None:
        super().__init__(config, budget, config.list_updates())
        self.collector = collector
        self.round = Episodes()
        self.offset = 0  # the episodes of `round` that have been learnt

    def advance(self, checkpoints: Checkpoints) -> None:
        config, totals, target = self.config, self.totals, Budget(*checkpoints[0].tolist())
        if self.offset == len(self.round):
            batches = self.collector.play(self._freeze_strategy(), self._count_round_episodes())
            self.round, self.offset = Episodes.concatenate(batches), 0
        lengths = self.round.lengths[self.offset : self.offset + target.episodes - totals.episodes]
        count = min(
            int(lengths.cumsum().searchsorted(target.steps - totals.steps)) + 1, len(lengths)
        )
        batch = self.round[self.offset : self.offset + count]
        self.offset += count
        for record in [batch] if config.learner.supports_native_engine else batch:
            self.learn(record)
        self.totals = Totals(
            totals.episodes + len(batch),
            totals.steps + batch.steps,
            totals.truncated + len(batch) - int(batch.terminated.sum()),
            totals.reward + float(batch.returns().sum()),
        )
        if self.offset == len(self.round):
            self.check_hidden_state()

    def _count_round_episodes(self) -> int:
        episodes, steps, *_ = self.totals
        count = self.config.improve_every or max(MIN_ROUND_EPISODES, episodes // 8)
        mean_length = steps / episodes if episodes else self.config.max_steps
        affordable = int((self.budget.steps - steps) / mean_length) + 1
        return min(count, MAX_ROUND_EPISODES, self.budget.episodes - episodes, affordable)

    def _freeze_strategy(self) -> Strategy:
        config, epsilon = self.config, self.get_epsilon(*self.totals[:2])
        if config.directing_explorer is None:
            return config.behaviour or EpsilonGreedy(config.policy, epsilon)
        policy = Policy(self.actions)
        vocabulary, values = config.directing_explorer.plan_round()
        policy._assign_pairs(vocabulary, values, np.ones(len(values), np.bool_))
        return EpsilonGreedy(policy, epsilon or FROZEN_EXPLORER_EPSILON)


@contextmanager
def open_stepped_backend(
    config: TrainingConfig, budget: Budget
) -> Iterator[SequentialBackend | ParallelBackend]:
    """Yield the `Backend` of a phase of length `budget`."""
    with open_collector(config) as collector:
        if collector is not None:
            yield ParallelBackend(config, budget, collector)
            return
    backend = SequentialBackend(config, budget)
    try:
        yield backend
    finally:  # the run may end within a round
        backend.learn_round()
