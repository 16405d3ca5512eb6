"""The phases of a run of `CertaintyEquivalence`: exploration, a fallback, and evaluation."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from typing import Any

from mcx._core.planning import Explorer
from mcx._core.rng import make_seed_sequence
from mcx.common.limits import DEFAULT_MAX_STEPS
from mcx.learners.on_policy import MonteCarlo
from mcx.learners.schedules import Forgetting, Linear
from mcx.mdp.empirical_planning import DEFAULT_MAX_BACKUPS
from mcx.mdp.objectives import Discounted, FiniteHorizon, Objective
from mcx.mdp.regret_bound import meets_tolerance
from mcx.policies.policy import Policy
from mcx.policies.strategies import as_strategy
from mcx.runners.backends.evaluators import Evaluator, open_evaluator
from mcx.runners.backends.stepped_training import InterpretedBackend
from mcx.runners.return_intervals import ReturnEstimator
from mcx.runners.training_config import (
    UNLIMITED,
    Budget,
    Checkpoints,
    Totals,
    TrainingConfig,
    sample_schedule,
)
from mcx.runners.training_driver import TrainingDriver

# The planning that each step pays for, in pairs and outcomes read by sweeps.
NATIVE_WORK_PER_STEP = 3
STEPPED_WORK_PER_STEP = 64
FINAL_WORK_PER_STEP = 8
MIN_CHECKPOINT_WORK = 2**22

FIRST_TOLERANCE_STEPS = 1000
TOLERANCE_GROWTH = 1.5  # of the steps, between two checks of the regret bound
MIN_FALLBACK_STEPS = 2**20  # in a run whose only budget is a tolerance
FALLBACK_GAMMA = 0.99
FALLBACK_EPSILON = Linear(0.5, 0)
SHORTEST_PATH_GAMMA = 0.9
EVALUATION_CONFIDENCE = 0.95


def attach_explorer(
    config: TrainingConfig, table: Policy, gamma: float | None, is_native: bool, uses_coverage: bool
) -> TrainingConfig:
    """Return `config` with an explorer that counts into `table`, and directs play if it can."""
    if gamma is None:
        gamma = 1 - 1 / (2 * config.max_steps + 2)
    if not is_native and config.n_jobs is not None:  # frozen coverage needs a time limit to end
        uses_coverage &= config.max_steps < DEFAULT_MAX_STEPS
    work_per_step = NATIVE_WORK_PER_STEP if is_native else STEPPED_WORK_PER_STEP
    explorer = Explorer(table, gamma, uses_coverage, work_per_step)
    return replace(config, explorer=explorer, explorer_directs_play=config.behaviour is None)


class EvaluationBackend(InterpretedBackend):
    """Samples episodes with a fixed policy, for their mean return."""

    def __init__(self, evaluator: Evaluator, checkpoints: Checkpoints) -> None:
        super().__init__(checkpoints)
        self.evaluator = evaluator

    def play(self, target: Budget) -> None:
        episodes, steps, *_ = self.totals
        # The margin of 8 mean lengths keeps all but the last episode within the step target.
        count = min(episodes, (target.steps - steps) * episodes // (8 * steps or 1))
        count = target.episodes - episodes if target.steps > UNLIMITED / 1000 else max(count, 1)
        self.evaluator.advance(min(episodes + count, target.episodes))
        self.totals = Totals(**self.evaluator.totals)  # type: ignore[arg-type]


class PlannedTraining:
    """One run of `CertaintyEquivalence`. `config` has its explorer."""

    def __init__(
        self, driver: TrainingDriver, config: TrainingConfig, objective: Objective
    ) -> None:
        self.driver, self.run, self.objective = driver, driver.run, objective
        self.config = replace(config, stops_on_hidden_state=config.behaviour is None)
        self.budget, self.seeds = driver.budget, make_seed_sequence(config.seed)
        self.solved_steps, self.is_policy_final = 0, False
        self.run._objective, driver.before_callback = objective, self._update_at_checkpoint

    def train(self, tolerance: float | None) -> None:
        """Learn the policy, and evaluate it on the end of the budget."""
        self.run.has_met_tolerance = None if tolerance is None else False
        try:
            if self._explore(tolerance) and self.config.stops_on_hidden_state:
                self._fall_back_on_monte_carlo()
        finally:  # a run that is cut off keeps what it has learnt
            self._finalise_policy()
        totals = self.driver.totals
        # The evaluation is at most a tenth of a run that has stopped short of its budget.
        episodes = totals.episodes + _count_evaluation_episodes(totals.episodes)
        if tolerance is None or self._get_learning_end(self.budget).is_spent(totals):
            episodes = UNLIMITED
        end = Budget(min(self.budget.episodes, episodes), self.budget.steps)
        self.run._estimator = self._evaluate(self.run.policy, end, min_episodes=2)

    def _explore(self, tolerance: float | None) -> bool:
        """Sample until the learning budget or the tolerance is met. Return True on hidden state."""
        driver, explorer, check_steps = self.driver, self.config.explorer, FIRST_TOLERANCE_STEPS
        assert explorer is not None
        while not (end := self._get_learning_end(self.budget)).is_spent(driver.totals):
            if tolerance is not None:
                end = Budget(end.episodes, min(end.steps, check_steps))
            epsilons = self.config.epsilons
            first = self.budget.get_schedule_index(len(epsilons), *driver.totals[:2])
            last = self.budget.get_schedule_index(len(epsilons), *end)
            driver.train(self._reseed(self.config, epsilons=epsilons[first : last + 1]), end)
            self.run.has_hidden_state = explorer.has_hidden_state
            if self.run.has_hidden_state and (self.config.behaviour is None or tolerance):
                break
            if tolerance is not None:
                self._update_values(DEFAULT_MAX_BACKUPS)
                if meets_tolerance(self.run.policy, self.objective, tolerance):
                    self.run.has_met_tolerance = True
                    break
                check_steps = int(TOLERANCE_GROWTH * driver.totals.steps)
        return self.run.has_hidden_state

    def _get_learning_end(self, budget: Budget) -> Budget:
        """Reserve a twentieth of `budget`, or up to a tenth if that would be too few episodes."""
        episodes, steps, *_ = self.driver.totals
        reserve = budget.steps // 10  # until the length of an episode is known
        if episodes and 2 * steps / episodes > reserve:
            reserve = 0
        elif episodes and 3 * steps / episodes <= reserve // 2:
            reserve //= 2
        reserved_episodes = _count_evaluation_episodes(budget.episodes)
        return Budget(budget.episodes - reserved_episodes, budget.steps - reserve)

    def _fall_back_on_monte_carlo(self) -> None:
        """Continue with Monte Carlo control while counting, and keep the best-scoring policy."""
        driver, config, policy = self.driver, self.config, self.run.policy
        if min(self.budget) == UNLIMITED:
            self.budget = Budget(steps=max(MIN_FALLBACK_STEPS, 20 * driver.totals.steps))
        gamma, truncation = self.objective.gamma, "bootstrap"
        if isinstance(self.objective, FiniteHorizon):
            gamma = FALLBACK_GAMMA if driver.totals.truncated else 1.0
        if gamma == 1:
            truncation = "terminal"
        fallback = self._reseed(
            config,
            learner=MonteCarlo(gamma, alpha=Forgetting(), truncation=truncation),
            policy=Policy(config.adapter.actions),
            epsilons=sample_schedule(FALLBACK_EPSILON, self.budget),
            explorer_directs_play=False,
            stops_on_hidden_state=False,
        )
        learning_end = self._get_learning_end(self.budget)
        driver.train(fallback, Budget(*(count - count // 25 for count in learning_end)))
        self._update_values(self._get_final_work())
        candidates = [(fallback.policy, gamma), (policy, self.run.gamma)]
        if isinstance(
            self.objective, FiniteHorizon
        ):  # a reward that decays with time favours short paths
            candidates.append((copy.copy(policy), SHORTEST_PATH_GAMMA))
            candidates[-1][0]._update_values(Discounted(SHORTEST_PATH_GAMMA))
        driver.before_callback, scores = lambda: None, []
        for index, (candidate, _) in enumerate(candidates):
            used, share = driver.totals[:2], len(candidates) - index
            end = Budget(*(a + (b - a) // share for a, b in zip(used, learning_end, strict=True)))
            estimator = self._evaluate(candidate, end, min_episodes=1)
            scores.append(-inf if estimator is None else estimator.summary.means.item(0))
        best, self.run.gamma = candidates[scores.index(max(scores))]
        if best is not policy:
            policy._replace_values(best)
        self.is_policy_final = True

    def _evaluate(self, policy: Policy, end: Budget, min_episodes: int) -> ReturnEstimator | None:
        config, estimators = self._reseed(self.config), []
        gamma = self.objective.gamma

        @contextmanager
        def open_backend(checkpoints: Checkpoints) -> Iterator[EvaluationBackend]:
            with open_evaluator(config, [as_strategy(policy)], gamma) as evaluator:
                yield (backend := EvaluationBackend(evaluator, checkpoints))
                if backend.totals.episodes >= min_episodes:
                    estimators.append(evaluator.create_estimator(EVALUATION_CONFIDENCE, None))

        self.driver.run_phase(open_backend, end)
        return next(iter(estimators), None)

    def _reseed(self, config: TrainingConfig, **changes: Any) -> TrainingConfig:
        return replace(config, seed=self.seeds.spawn(1)[0], **changes)

    def _get_final_work(self) -> float:
        return max(DEFAULT_MAX_BACKUPS, FINAL_WORK_PER_STEP * self.driver.totals.steps)

    def _update_values(self, max_work: float) -> None:
        self.run.gamma = self.run.policy._update_values(self.objective, max_work)
        self.solved_steps = self.driver.totals.steps

    def _update_at_checkpoint(self) -> None:
        if self._get_learning_end(self.budget).is_spent(self.driver.totals):
            self._update_values(self._get_final_work())
        else:
            new_steps = self.driver.totals.steps - self.solved_steps
            self._update_values(MIN_CHECKPOINT_WORK + STEPPED_WORK_PER_STEP * new_steps)

    def _finalise_policy(self) -> None:
        if not self.is_policy_final:
            self._update_values(self._get_final_work())
        self.is_policy_final, self.driver.before_callback = True, lambda: None


def _count_evaluation_episodes(episode_count: int) -> int:
    """A twentieth, or up to a tenth of a small budget; 0 if that is fewer than two."""
    count = max(episode_count // 20, min(episode_count // 10, 100))
    return count if count >= 2 else 0
