"""Measurements of a rule under several sets of parameters, each within a budget of steps."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcx._core.episodes import annotate_error
from mcx._core.rng import make_seed_sequence
from mcx.common.estimate import Estimate
from mcx.common.types import FloatArray
from mcx.mdp.objectives import Objective
from mcx.policies.bound_rule import BoundRule
from mcx.policies.strategies import Deterministic, Strategy
from mcx.runners.backends.evaluators import Evaluator, open_evaluator
from mcx.runners.backends.held_out_evaluation import MARGIN_LENGTHS, count_rounds
from mcx.runners.backends.stepped_returns import ProgressFunction
from mcx.runners.backends.streams import find_last_step
from mcx.runners.backends.trajectories import TrajectoryEvaluator
from mcx.runners.budget import Budget
from mcx.runners.return_summary import ReturnSummary
from mcx.runners.sampling_config import SamplingConfig

type Parameters = tuple[int | float, ...]
type AnyEvaluator = Evaluator | TrajectoryEvaluator

CONFIDENCE = 0.95
BATCH_GROWTH = 4
LEADER_COUNT = 3  # the best candidates of a comparison, whose episode length is measured
LEADER_SHARE = 1 / 16  # of the comparison's budget
LENGTH_FACTOR = 16
MIN_LENGTH_SHARE = 1 / 64  # of max_length


@dataclass
class RuleSampler:
    """Each call samples on new random numbers, and adds to `steps`.

    So that poor candidates with long episodes cannot use up the budget, `compare` truncates at
    `max_length`, or at LENGTH_FACTOR times the mean length of the previous leaders if that is less.
    """

    config: SamplingConfig
    objective: Objective
    rule: Callable[[Any, Any], Hashable]
    max_length: int
    report_progress: ProgressFunction
    steps: int = 0
    round_count: int = 0  # of the last comparison
    round_length: float = 1.0  # the mean steps of one candidate in a round, most recently
    has_truncated: bool = False  # in any comparison

    def __post_init__(self) -> None:
        self.seeds = make_seed_sequence(self.config.seed)
        self.horizon = find_last_step(self.config, self.objective.gamma)
        self.length_limit = self.max_length

    def compare(self, candidates: list[Parameters], step_budget: float) -> FloatArray:
        """Return the value of each candidate, on common random numbers."""
        evaluator = self._sample(candidates, step_budget, self.length_limit)
        self.round_count = evaluator.round_count
        if isinstance(evaluator, TrajectoryEvaluator):
            estimator = evaluator.create_estimator(CONFIDENCE, None)
            return np.array([estimator.estimate_mean(k).value for k in range(len(candidates))])
        means = ReturnSummary.from_accumulators(evaluator.scheduler.get_accumulators()).means
        if evaluator.get_totals().truncated and MIN_LENGTH_SHARE * self.max_length < self.horizon:
            self.has_truncated = True
            leaders = [candidates[k] for k in np.argsort(-means, kind="stable")[:LEADER_COUNT]]
            self._sample(leaders, LEADER_SHARE * step_budget, self.length_limit)
            limit = max(LENGTH_FACTOR * self.round_length, MIN_LENGTH_SHARE * self.max_length)
            self.length_limit = min(int(limit), self.max_length)
        return means

    def evaluate(self, parameters: Parameters, total_steps: int) -> Estimate:
        """Spend the rest of `total_steps` on the winner. Raise if truncation may have chosen it."""
        evaluator = self._sample([parameters], total_steps - self.steps, self.horizon)
        if self.has_truncated and self.max_length < min(2 * self.round_length, self.horizon):
            raise ValueError(
                f"total_steps={total_steps:,} is too small: it pays for episodes of at most "
                f"{self.max_length:,} steps, but those of parameters={parameters} have "
                f"{self.round_length:,.0f} on average; raise total_steps, lower max_steps, or pass "
                "objective='average' if episodes never end"
            )
        return evaluator.create_estimator(CONFIDENCE, None).estimate_mean(0)

    def _sample(
        self, candidates: list[Parameters], step_budget: float, max_steps: int
    ) -> AnyEvaluator:
        seed = self.seeds.spawn(1)[0]
        config = replace(self.config, seed=seed, max_steps=min(max_steps, self.horizon))
        step_budget = max(int(step_budget), len(candidates))
        try:
            return self._run_rounds(config, candidates, step_budget)
        except Exception as error:
            for parameters in candidates:  # the engine's error does not name the candidate
                try:  # a pair draws the same random numbers as the whole list
                    self._run_rounds(config, [parameters] * 2, 2 * step_budget // len(candidates))
                except Exception as own_error:
                    annotate_error(own_error, f"parameters={parameters}")
                    raise own_error from own_error.__cause__  # without `error` as its context
            annotate_error(error, f"parameters in {candidates!r:.200}")
            raise

    def _run_rounds(
        self, config: SamplingConfig, candidates: list[Parameters], step_budget: int
    ) -> AnyEvaluator:
        """Sample one round, and more while a round of the mean length fits in `step_budget`."""
        strategies: list[Strategy] = [Deterministic(BoundRule(self.rule, p)) for p in candidates]
        # Later budgets absorb the excess of a comparison, but nothing follows the evaluation.
        margin = MARGIN_LENGTHS if len(candidates) == 1 else 1
        steps = 0
        count = math.ceil(step_budget / (len(candidates) * self.round_length))
        with open_evaluator(config, strategies, self.objective, expected_count=count) as evaluator:
            if isinstance(evaluator, TrajectoryEvaluator):
                evaluator.step_budget = step_budget
            while (step_budget - steps) * (done := evaluator.round_count) >= steps:
                target = done + count_rounds(evaluator, Budget(steps=step_budget), margin)
                while evaluator.round_count < target:  # timing must not affect the next target
                    evaluator.advance(target)
                    steps = evaluator.get_totals().steps
                    self.report_progress(self.steps + steps)
        self.steps += steps
        self.round_length = steps / (len(candidates) * evaluator.round_count)
        return evaluator
