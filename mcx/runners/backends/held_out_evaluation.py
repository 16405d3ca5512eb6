"""Evaluation of fixed strategies on the budget of a training run."""

from mcx.runners.backends.evaluators import Evaluator
from mcx.runners.backends.trajectories import TrajectoryEvaluator
from mcx.runners.budget import Budget, Checkpoints, Totals

MARGIN_LENGTHS = 8  # mean round lengths; it keeps all but the last round within a step limit


class EvaluationBackend:
    """The `Backend` of a phase that learns nothing. `budget` counts from the start of the phase."""

    def __init__(
        self,
        evaluator: Evaluator | TrajectoryEvaluator,
        budget: Budget,
        margin: int = MARGIN_LENGTHS,
    ) -> None:
        self.evaluator = evaluator
        self.margin = margin
        self.budget = budget
        self.target_count = 0  # of rounds; timing may interrupt a batch, but must not resize it
        if isinstance(evaluator, TrajectoryEvaluator):
            evaluator.step_budget = budget.steps

    @property
    def has_stopped(self) -> bool:
        """Whether the remaining budget is too small for a mean round of several strategies."""
        evaluator, totals = self.evaluator, self.get_totals()
        if evaluator.strategy_count == 1:
            return False
        round_steps = min(totals.steps / max(evaluator.round_count, 1), evaluator.max_round_steps)
        return (
            self.budget.episodes - totals.episodes < evaluator.strategy_count
            or self.budget.steps - totals.steps < max(round_steps, evaluator.strategy_count)
        )

    def get_totals(self) -> Totals:
        return self.evaluator.get_totals()

    def advance(self, checkpoints: Checkpoints) -> None:
        if self.evaluator.round_count >= self.target_count:
            count = min(
                count_rounds(self.evaluator, Budget(*checkpoints[0].tolist()), 1),
                count_rounds(self.evaluator, self.budget, self.margin),
            )
            self.target_count = self.evaluator.round_count + count
        self.evaluator.advance(self.target_count)


def count_rounds(evaluator: Evaluator | TrajectoryEvaluator, target: Budget, margin: int) -> int:
    """Return how many more rounds to sample, if each may be `margin` times the mean length."""
    totals = evaluator.get_totals()
    round_count = evaluator.round_count
    steps_left = target.steps - totals.steps
    certain_count = steps_left // evaluator.max_round_steps
    likely_count = steps_left * round_count // (margin * totals.steps or 1)
    count_by_steps = max(certain_count, min(likely_count, round_count))
    count_by_episodes = (target.episodes - totals.episodes) // evaluator.strategy_count
    return max(min(count_by_steps, count_by_episodes), 1)
