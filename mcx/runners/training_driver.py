"""The loop that runs backends, and keeps a run's totals, history, callback and progress bar."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from operator import add
from typing import Any, Protocol

import numpy as np

from mcx._core.envs import CompiledMDP, TransitionSource
from mcx.common.progress import Progress
from mcx.runners.backends.native_training import NativeBackend, open_native_backend
from mcx.runners.backends.stepped_training import open_stepped_backend
from mcx.runners.run import Run
from mcx.runners.training_config import (
    UNLIMITED,
    Budget,
    Checkpoints,
    RunStoppedError,
    Totals,
    TrainingConfig,
)


class Backend(Protocol):
    """Samples one phase of a run, up to the last of its checkpoints. Counts start at 0."""

    @property
    def totals(self) -> Totals: ...
    @property
    def history(self) -> Any:
        """Rows of (episodes, steps, reward) at the checkpoints passed, and at an early end."""

    @property
    def usable_steps(self) -> int: ...
    @property
    def is_finished(self) -> bool: ...
    def advance(self, pause_at_checkpoints: bool, /) -> None:
        """Sample for a few hundredths of a second, or to the next checkpoint if asked to pause."""


type BackendFactory[B: Backend] = Callable[[Checkpoints], AbstractContextManager[B]]


class TrainingDriver:
    """Runs the phases of one call of `train`, which share its budget and its checkpoints."""

    def __init__(
        self,
        run: Run,
        source: TransitionSource | None,
        checkpoints: Checkpoints,
        callback: Callable[[Run], object] | None,
        progress: bool | None,
    ) -> None:
        self.run, self.source, self.checkpoints, self.callback = run, source, checkpoints, callback
        self.budget, self.totals = Budget(*checkpoints[-1].tolist()), Totals()
        self.checkpoints_passed = 0
        self.unit = "steps" if self.budget.episodes == UNLIMITED else "episodes"
        total = getattr(self.budget, self.unit)
        self.progress = Progress(0 if total == UNLIMITED else total, progress, self.unit)
        self.before_callback: Callable[[], object] = lambda: None
        self.count_unvisited: Callable[[], int | None] = lambda: None
        self.strategies = run.learner.target_strategy, run.learner.behaviour_strategy

    @contextmanager
    def manage_run(self) -> Iterator[None]:
        """Enclose the phases, and complete the run however they end."""
        try:
            with self.progress, suppress(RunStoppedError):
                yield
                history, totals = self.run._history, self.totals
                if not len(history) or history[-1, 0] < totals.episodes:  # between checkpoints
                    self.run._history = np.vstack([history, (*totals[:2], totals.reward)])
                    self._call_callback()
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["run"] = self.run
            raise
        finally:
            self.run.unvisited = self.count_unvisited()

    def train(self, config: TrainingConfig, end: Budget) -> None:
        """Sample and learn until the totals of the run reach `end`."""

        def open_backend(checkpoints: Checkpoints) -> AbstractContextManager[Backend]:
            if self.source is None:
                return open_stepped_backend(config, checkpoints)
            return open_native_backend(self.source, config, checkpoints)

        self.run_phase(open_backend, end, config.policy is self.run.policy)

    def run_phase[B: Backend](
        self, open_backend: BackendFactory[B], end: Budget, trains_policy: bool = False
    ) -> B | None:
        """Advance a new backend until the totals reach `end`. Return it, or None if they have."""
        run, start, earlier_rows = self.run, self.totals, self.run._history
        if end.is_spent(start):
            return None
        checkpoints = np.minimum(self.checkpoints[self.checkpoints_passed :], end) - start[:2]
        with open_backend(checkpoints) as backend:
            if (
                trains_policy
                and isinstance(self.source, CompiledMDP)
                and isinstance(backend, NativeBackend)
            ):
                self.count_unvisited = backend.count_unvisited
            while not backend.is_finished:
                try:
                    backend.advance(self.callback is not None)
                finally:
                    self.totals = Totals._make(map(add, start, backend.totals, strict=True))
                    run.episodes, run.steps, run.truncated, _ = self.totals
                    if run.learner.is_off_policy:
                        run.usable_steps = backend.usable_steps
                    has_new_row = self._copy_history(backend, start, earlier_rows)
                self.progress.update(getattr(self.totals, self.unit))
                if has_new_row:
                    self._call_callback()
        return backend

    def _copy_history(self, backend: Backend, start: Totals, earlier_rows: np.ndarray) -> bool:
        """Return whether the run has passed a new checkpoint."""
        if len(earlier_rows) + len(backend.history) == len(self.run._history):
            return False
        rows = np.add(backend.history, (start.episodes, start.steps, start.reward))
        reached = (self.checkpoints[:, k].searchsorted(rows[-2:, k], "right") for k in (0, 1))
        passed = np.maximum(*reached).tolist()
        if passed[-1] == max(self.checkpoints_passed, *passed[:-1], 0):  # only the phase has ended
            rows = rows[:-1]
        has_new_row: bool = passed[-1] > self.checkpoints_passed
        self.checkpoints_passed, self.run._history = passed[-1], np.vstack([earlier_rows, rows])
        return has_new_row

    def _call_callback(self) -> None:
        if self.callback is None:
            return
        self.before_callback()
        result, learner = self.callback(self.run), self.run.learner
        if result is True or result is np.True_:
            raise RunStoppedError
        if (learner.target_strategy, learner.behaviour_strategy) != self.strategies:
            raise RuntimeError("a callback cannot replace the learner's target or behaviour")
