"""The phases in which a training run measures fixed strategies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcx.common.intervals import Range
from mcx.mdp.objectives import AverageReward, Objective
from mcx.policies.strategies import Strategy, StrategyLike, as_strategy
from mcx.runners.backends.evaluators import Estimator, open_evaluator
from mcx.runners.backends.held_out_evaluation import MARGIN_LENGTHS, EvaluationBackend
from mcx.runners.backends.streams import find_last_step, uses_records
from mcx.runners.budget import Budget
from mcx.runners.certificate import CONFIDENCE
from mcx.runners.run import Run
from mcx.runners.sampling_config import SamplingConfig
from mcx.runners.training_driver import Phase, Phases

ROUGH_STREAM_RATIO = 16


@dataclass
class Measurer:
    """Measures on the budget of `run`. Each phase of the run takes its seed from `seeds`."""

    run: Run
    config: SamplingConfig
    seeds: np.random.SeedSequence
    baseline: Strategy | None
    return_range: Range | None

    def measure(
        self,
        strategies: Sequence[StrategyLike],
        objective: Objective,
        end: Budget,
        is_rough: bool = False,
    ) -> Phases[Estimator | None]:
        """Play `strategies` on common random numbers, unless `end` leaves too little room.

        If `is_rough`, streams are shorter and batches larger. That is faster, but may pass `end`.
        """
        run, budget, count = self.run, end.subtract(self.run), len(strategies)
        resolved = list(map(as_strategy, strategies))
        round_steps = count * run.steps / max(run.episodes, 1)
        if uses_records(self.config.adapter, resolved):  # rollouts inflate the mean length
            round_steps = min(round_steps, count * find_last_step(self.config, objective.gamma))
        if isinstance(objective, AverageReward):
            round_steps = count
        if (
            end.is_spent(run)
            or budget.episodes < count
            or (count > 1 and budget.steps < round_steps)
        ):
            return None
        config = replace(self.config, seed=self.seeds.spawn(1)[0])
        expected_count = (ROUGH_STREAM_RATIO if is_rough else 1) * int(
            min(budget.episodes / count, budget.steps / (round_steps or 1))
        )
        with open_evaluator(
            config, resolved, objective, expected_count=expected_count
        ) as evaluator:
            yield Phase(
                EvaluationBackend(evaluator, budget, 1 if is_rough else MARGIN_LENGTHS), end
            )
            if evaluator.round_count < 2:
                return None
            return evaluator.create_estimator(CONFIDENCE, self.return_range)

    def evaluate(self, objective: Objective, end: Budget) -> Phases[Estimator | None]:
        """Measure the run's policy, and any baseline after it."""
        baselines = [] if self.baseline is None else [self.baseline]
        strategies = [self.run.policy, *baselines]
        return (yield from self.measure(strategies, objective, end))
