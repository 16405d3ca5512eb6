"""The loop over the phases of a run, which keeps its totals, history, callback and progress bar."""

from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, NamedTuple, Protocol

import numpy as np

from mcx.common.progress import Progress
from mcx.runners.backends.native_training import open_native_backend
from mcx.runners.backends.stepped_training import open_stepped_backend
from mcx.runners.backends.validated_training import ValidatedBackend
from mcx.runners.budget import UNLIMITED, Budget, Checkpoints, Totals
from mcx.runners.run import Run
from mcx.runners.training_config import TrainingConfig

type Phases[Result = None] = Generator[Phase, None, Result]


class Backend(Protocol):
    """Samples the episodes of one phase. Its totals and checkpoints count from its start."""

    @property
    def has_stopped(self) -> bool:
        """Whether it has found a reason to end the phase early."""

    def get_totals(self) -> tuple[Any, ...]:
        """Return the fields of `Totals`."""

    def advance(self, checkpoints: Checkpoints, /) -> Any:
        """Sample for a few hundredths of a second, but no further than the last of `checkpoints`.

        Return (episodes, steps, reward) at each checkpoint after which sampling continued, or None
        if the backend always pauses at the first.
        """


class Phase(NamedTuple):
    """`backend` samples until the totals of the run reach `end`."""

    backend: Backend
    end: Budget
    before_callback: Callable[[], object] = lambda: None


def iterate_learning_phase(
    config: TrainingConfig,
    run: Run,
    end: Budget,
    before_callback: Callable[[], object] = lambda: None,
) -> Phases:
    """Yield the phase that learns by `config` until `run` reaches `end`, unless it already has."""
    if end.is_spent(run):
        return
    budget = end.subtract(run)
    open_backend = open_stepped_backend if config.source is None else open_native_backend
    with open_backend(config, budget) as backend:
        if config.validates_counts:
            yield Phase(ValidatedBackend(backend, config, budget), end, before_callback)
        else:
            yield Phase(backend, end, before_callback)


class TrainingDriver:
    """Runs the phases of one call of `train`, which share its checkpoints."""

    def __init__(
        self,
        run: Run,
        checkpoints: Checkpoints,
        callback: Callable[[Run], object] | None,
        progress: bool | None,
    ) -> None:
        self.run = run
        self.checkpoints = checkpoints
        self.callback = callback
        self.episode_counts, self.step_counts = checkpoints.T.copy()
        self.history = np.empty((len(checkpoints), 3))  # the totals at each checkpoint passed
        self.passed_count = 0
        self.totals = Totals()
        self.strategies = run.learner.target_strategy, run.learner.behaviour_strategy
        budget = Budget(*checkpoints[-1].tolist())
        self.unit = "steps" if budget.episodes == UNLIMITED else "episodes"
        total = getattr(budget, self.unit)
        self.progress = Progress(0 if total == UNLIMITED else total, progress, self.unit)

    def run_phases(self, phases: Phases) -> None:
        """Run each phase, until the callback ends the run."""
        with self.progress, closing(phases):
            if not all(map(self._run_phase, phases)):
                self.run.stop_reason = "callback"
                return
        self.run.stop_reason = self.run.stop_reason or "budget"
        if not self.passed_count or self.history[self.passed_count - 1, 0] < self.totals.episodes:
            self._extend_history(self.passed_count + 1)  # the run has ended between checkpoints
            self._call_callback()

    def _run_phase(self, phase: Phase) -> bool:
        """Return False if the callback has ended the run."""
        backend, start, first_index = phase.backend, self.totals, self.passed_count
        targets = np.minimum(self.checkpoints[first_index:], phase.end) - start[:2]
        target_count = len(targets) if self.callback is None else 1
        while not (phase.end.is_spent(self.totals) or backend.has_stopped):
            try:
                rows = backend.advance(targets[self.passed_count - first_index :][:target_count])
                if rows is not None:
                    rows += (start.episodes, start.steps, start.reward)
                    self.history[self.passed_count :][: len(rows)] = rows
                    self.passed_count += len(rows)
            finally:
                totals = start.add(backend.get_totals())
                has_new_row = self._record_totals(totals)
            self.progress.update(getattr(self.totals, self.unit))
            if has_new_row and self.callback is not None:
                phase.before_callback()
                if self._call_callback():
                    return False
        return True

    def _record_totals(self, totals: Totals) -> bool:
        """Return whether `totals` pass a new checkpoint."""
        self.totals = totals
        self.run.episodes, self.run.steps, self.run.truncated = totals[:3]
        if self.run.learner.is_off_policy:
            self.run.usable_steps = totals.usable_steps
        previous_count = self.passed_count
        by_episodes = self.episode_counts.searchsorted(totals.episodes, "right")
        by_steps = self.step_counts.searchsorted(totals.steps, "right")
        self._extend_history(int(max(by_episodes, by_steps)))
        return self.passed_count > previous_count

    def _extend_history(self, row_count: int) -> None:
        row = self.totals.episodes, self.totals.steps, self.totals.reward
        self.history[self.passed_count : row_count] = row
        self.passed_count = row_count
        self.run._history = self.history[:row_count]

    def _call_callback(self) -> bool:
        """Return whether the callback ends the run."""
        result = None if self.callback is None else self.callback(self.run)
        learner = self.run.learner
        if result is True or result is np.True_:
            return True
        if (learner.target_strategy, learner.behaviour_strategy) != self.strategies:
            raise RuntimeError("a callback cannot replace the learner's target or behaviour")
        return False
