"""Evaluation of a fixed policy on the budget of a training run."""

from mcx.runners.backends.evaluators import Evaluator
from mcx.runners.budget import UNLIMITED, Budget, Checkpoints, Totals

MARGIN_LENGTHS = 8  # mean episode lengths; it keeps all but the last episode within a step limit


class EvaluationBackend:
    """The `Backend` of a phase that learns nothing."""

    has_stopped = False

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator

    def get_totals(self) -> Totals:
        return Totals(**self.evaluator.totals)  # type: ignore[arg-type]

    def advance(self, checkpoints: Checkpoints) -> None:
        target = Budget(*checkpoints[0].tolist())
        if target.steps > UNLIMITED / 1000:
            self.evaluator.advance(target.episodes)
            return
        episodes, steps, *_ = self.get_totals()
        count = min(episodes, (target.steps - steps) * episodes // (MARGIN_LENGTHS * steps or 1))
        self.evaluator.advance(min(episodes + max(count, 1), target.episodes))
