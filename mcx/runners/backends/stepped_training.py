"""Training through step(), in the calling process or on joblib's workers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import numpy as np

from mcx._core.training import ExploringEnvRunner
from mcx.data.episodes import Episodes
from mcx.learners.base import UpdateFunction
from mcx.learners.certainty_equivalence import CertaintyEquivalence
from mcx.policies.base_strategy import CachedStrategy
from mcx.policies.policy import Policy
from mcx.policies.strategies import EpsilonGreedy, Strategy
from mcx.runners.backends.parallel import ParallelCollector, open_collector
from mcx.runners.backends.sequential import create_strategy_runner, record_episode
from mcx.runners.coverage import compute_covered_target
from mcx.runners.training_config import Budget, Checkpoints, RunStoppedError, Totals, TrainingConfig

ADVANCE_SECONDS = 0.05
MIN_ROUND_EPISODES = 32
MAX_ROUND_EPISODES = 100_000
FROZEN_EXPLORER_EPSILON = 0.1  # breaks the loops of a frozen optimistic policy


class InterpretedBackend(ABC):
    """A `Backend` whose checkpoints are passed in Python. A subclass implements `play`."""

    usable_steps = 0

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.targets = deque(map(Budget._make, checkpoints.tolist()))
        self.budget, self.totals = self.targets[-1], Totals()
        self.history_rows = np.empty((len(checkpoints), 3))
        self.history = self.history_rows[:0]

    @abstractmethod
    def play(self, target: Budget) -> None:
        """Sample at least one episode, none after the one that reaches `target`; set `totals`."""

    @property
    def is_finished(self) -> bool:
        return not self.targets

    def append_history_row(self) -> None:
        self.history = self.history_rows[: len(self.history) + 1]
        self.history[-1] = self.totals.episodes, self.totals.steps, self.totals.reward

    def advance(self, pause_at_checkpoints: bool) -> None:
        self.play(self.targets[0])
        if self.targets and self.targets[0].is_spent(self.totals):
            self.append_history_row()
        while self.targets and self.targets[0].is_spent(self.totals):
            self.targets.popleft()


class _SteppedBackend(InterpretedBackend):
    """Validates recorded episodes, and applies the learner and the explorer to them."""

    def __init__(self, config: TrainingConfig, checkpoints: Checkpoints, is_counted: bool) -> None:
        """`is_counted` says that the explorer sees the steps as they are sampled."""
        super().__init__(checkpoints)
        self.config, self.actions = config, tuple(config.adapter.actions)
        self.initial_usable_steps = config.learner._usable_steps
        self.checked_visits: set[tuple[Hashable, bytes]] | None = None
        explorer, target = config.explorer, config.learner.target_strategy
        self.target = None if target is None else CachedStrategy(target, self.actions)
        self.updates: list[tuple[UpdateFunction, Any]] = []
        if explorer is None or explorer.table is not config.policy:
            arguments = self.actions, config.improve_every, self.target
            self.updates.append((config.learner.make_training_update(*arguments), config.policy))
        self.explorer = None if is_counted else explorer  # if it needs the recorded episodes
        if self.explorer is not None:
            counter = CertaintyEquivalence()
            counter._bind_explorer(self.explorer)
            update = counter.make_training_update(self.actions, None)
            self.updates.append((update, self.explorer.table))

    @property
    def usable_steps(self) -> int:  # type: ignore[override]
        return self.config.learner._usable_steps - self.initial_usable_steps

    def get_epsilon(self, episodes: int, steps: int) -> float:
        epsilons = self.config.epsilons
        return epsilons[self.budget.get_schedule_index(len(epsilons), episodes, steps)]

    def learn(self, record: Any) -> None:
        """Learn from an `Episodes`, an `Episode` or a list of steps."""
        if self.checked_visits is None or self.target is not None or self.explorer is not None:
            self._check_visits(record, self.target)
        for update, policy in self.updates:
            update(record, policy)

    def has_stopping_reason(self) -> bool:
        explorer = self.config.explorer
        return bool(self.config.stops_on_hidden_state and explorer and explorer.has_hidden_state)

    def stop_on_hidden_state(self) -> bool:
        if self.has_stopping_reason():
            self.targets.clear()
            self.append_history_row()
        return self.is_finished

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
                compute_covered_target(target, config.behaviour, [state], self.actions, legal)
            if self.explorer is not None:
                self.explorer.add_legal_actions(state, self.actions, mask)


class SequentialBackend(_SteppedBackend):
    """A round is one episode, unless `improve_every` is given."""

    def __init__(self, config: TrainingConfig, checkpoints: Checkpoints) -> None:
        super().__init__(config, checkpoints, config.explorer_directs_play)
        adapter, max_steps, seed = config.adapter, config.max_steps, config.seed
        self.runner: Any
        if config.explorer and config.explorer_directs_play:
            self.runner = ExploringEnvRunner(adapter, max_steps, seed, config.explorer)
        else:
            strategy = config.behaviour or EpsilonGreedy(config.policy, 0)
            is_frozen = strategy.policy is not config.policy
            self.runner = create_strategy_runner(
                adapter, strategy, max_steps, seed, is_frozen=is_frozen
            )
        self.pending: deque[Any] = deque()  # the episodes of the current round

    def play(self, target: Budget) -> None:
        runner, config, deadline = self.runner, self.config, monotonic() + ADVANCE_SECONDS
        round_length, has_schedule = config.improve_every or 1, len(config.epsilons) > 1
        if config.behaviour is None:
            runner.epsilon = config.epsilons[0]
        try:
            while runner.episodes < target.episodes and runner.steps < target.steps:
                if has_schedule:
                    runner.epsilon = self.get_epsilon(runner.episodes, runner.steps)
                if self.updates:
                    self.pending.append(record_episode(runner))
                else:
                    runner.explore_episode()
                if len(self.pending) == round_length:
                    self.learn_round()
                if monotonic() > deadline or self.has_stopping_reason():
                    break
        finally:
            self.totals = Totals(
                runner.episodes, runner.steps, runner.truncated, runner.total_reward
            )
        if self.stop_on_hidden_state() or self.budget.is_spent(self.totals):
            self.learn_round()

    def learn_round(self) -> None:
        if self.pending:
            while self.pending:
                self.learn(self.pending.popleft())
            self.config.learner.end_round(self.config.policy)


class ParallelBackend(_SteppedBackend):
    """Workers sample rounds with a frozen strategy, which are learnt here in order.

    A round has an eighth of the episodes so far, unless `improve_every` is given.
    """

    def __init__(
        self, config: TrainingConfig, checkpoints: Checkpoints, collector: ParallelCollector
    ) -> None:
        super().__init__(config, checkpoints, False)
        self.collector, self.round, self.offset = collector, Episodes(), 0

    def play(self, target: Budget) -> None:
        config, totals = self.config, self.totals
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
            config.learner.end_round(config.policy)
            self.stop_on_hidden_state()

    def _count_round_episodes(self) -> int:
        episodes, steps, *_ = self.totals
        count = self.config.improve_every or max(MIN_ROUND_EPISODES, episodes // 8)
        mean_length = steps / episodes if episodes else self.config.max_steps
        affordable = int((self.budget.steps - steps) / mean_length) + 1
        return min(count, MAX_ROUND_EPISODES, self.budget.episodes - episodes, affordable)

    def _freeze_strategy(self) -> Strategy:
        config, epsilon = self.config, self.get_epsilon(*self.totals[:2])
        if not (config.explorer and config.explorer_directs_play):
            return config.behaviour or EpsilonGreedy(config.policy, epsilon)
        policy = Policy(self.actions)
        policy._assign_pairs(*config.explorer.plan_round())
        return EpsilonGreedy(policy, epsilon or FROZEN_EXPLORER_EPSILON)


@contextmanager
def open_stepped_backend(
    config: TrainingConfig, checkpoints: Checkpoints
) -> Iterator[InterpretedBackend]:
    with open_collector(config) as collector:
        if collector is not None:
            yield ParallelBackend(config, checkpoints, collector)
            return
    backend = SequentialBackend(config, checkpoints)
    try:
        yield backend
    except KeyboardInterrupt, RunStoppedError:  # the run may end within a round
        backend.learn_round()
        raise
