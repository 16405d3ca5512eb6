"""Periodic validation of a run's transition counts, on any backend."""

from typing import Any

from mcx.runners.budget import Budget, Checkpoints, Totals
from mcx.runners.training_config import TrainingConfig

VALIDATION_GROWTH = 1.25  # of the step count, between two validations


class ValidatedBackend:
    """Passes the explorer's counts to `Learner.validate_counts`, as `backend` advances."""

    def __init__(self, backend: Any, config: TrainingConfig, budget: Budget) -> None:
        self.backend = backend
        self.config = config
        self.budget = budget
        self.get_totals = backend.get_totals
        self.next_validation = 0.0

    @property
    def has_stopped(self) -> bool:
        return bool(self.backend.has_stopped)

    def advance(self, checkpoints: Checkpoints) -> Any:
        rows = self.backend.advance(checkpoints)
        totals, config = Totals(*self.get_totals()), self.config
        is_final = self.budget.is_spent(totals)
        if is_final or totals.steps >= self.next_validation:
            self.next_validation = VALIDATION_GROWTH * totals.steps
            assert config.explorer is not None
            config.learner.validate_counts(config.explorer.table, config.policy, is_final)
        return rows
