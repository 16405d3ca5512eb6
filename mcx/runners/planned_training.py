"""The phases of a run that plans on transition counts: exploration, a fallback, and evaluation."""

import copy
from dataclasses import replace
from math import inf
from typing import Any

from mcx._core.rng import make_seed_sequence
from mcx.learners.on_policy import MonteCarlo
from mcx.learners.schedules import Forgetting, Linear
from mcx.mdp.empirical_planning import DEFAULT_MAX_BACKUPS
from mcx.mdp.objectives import Discounted, FiniteHorizon, Objective
from mcx.mdp.regret_bound import meets_tolerance
from mcx.policies.policy import Policy
from mcx.policies.strategies import as_strategy
from mcx.runners.backends.evaluators import open_evaluator
from mcx.runners.backends.held_out_evaluation import EvaluationBackend
from mcx.runners.budget import UNLIMITED, Budget
from mcx.runners.return_intervals import ReturnEstimator
from mcx.runners.run import Run
from mcx.runners.training_config import TrainingConfig, sample_schedule
from mcx.runners.training_driver import Phase, Phases, iterate_learning_phase

# The planning before a callback, and after the last step.
MIN_CHECKPOINT_BACKUPS = 2**22
CHECKPOINT_BACKUPS_PER_STEP = 64
FINAL_BACKUPS_PER_STEP = 8

FIRST_TOLERANCE_STEPS = 1000
TOLERANCE_GROWTH = 1.5  # of the steps, between two checks of the regret bound

# The budget of the fallback, in a run whose only budget is a tolerance.
MIN_FALLBACK_STEPS = 2**20
FALLBACK_GROWTH = 20  # of the steps

FALLBACK_GAMMA = 0.99
FALLBACK_EPSILON = Linear(0.5, 0)
SHORTEST_PATH_GAMMA = 0.9  # a reward that decays with time favours short paths
SELECTION_DIVISOR = 25  # of the learning budget, for comparing the fallback's candidates
EVALUATION_CONFIDENCE = 0.95


class PlannedTraining:
    """One run of a learner that counts transitions. `config` has its explorer."""

    def __init__(
        self, run: Run, config: TrainingConfig, budget: Budget, objective: Objective
    ) -> None:
        self.run = run
        self.config = config
        self.budget = budget
        self.objective = run._objective = objective
        self.seeds = make_seed_sequence(config.seed)
        self.solved_steps = 0
        self.is_policy_final = False

    def iterate_phases(self, tolerance: float | None) -> Phases:
        """Learn the policy, and evaluate it on the end of the budget."""
        run = self.run
        run.has_met_tolerance = None if tolerance is None else False
        try:
            yield from self._explore(tolerance)
            if run.has_hidden_state and self.config.behaviour is None:
                yield from self._fall_back_on_monte_carlo()
        finally:  # a run that is cut off keeps what it has learnt
            if not self.is_policy_final:
                self._update_final_values()
        # The evaluation is at most a tenth of a run that has stopped short of its budget.
        episodes = run.episodes + _count_evaluation_episodes(run.episodes)
        if tolerance is None or self._get_learning_end().is_spent(run):
            episodes = UNLIMITED
        end = Budget(min(self.budget.episodes, episodes), self.budget.steps)
        run._estimator = yield from self._evaluate(run.policy, end, min_episodes=2)

    def _explore(self, tolerance: float | None) -> Phases:
        """Sample until the learning budget or the tolerance is met, or state is hidden."""
        run, explorer, epsilons = self.run, self.config.explorer, self.config.epsilons
        assert explorer is not None
        check_steps = UNLIMITED if tolerance is None else FIRST_TOLERANCE_STEPS
        while not (end := self._get_learning_end()).is_spent(run):
            end = Budget(end.episodes, min(end.steps, check_steps))
            first = self.budget.get_schedule_index(len(epsilons), run.episodes, run.steps)
            last = self.budget.get_schedule_index(len(epsilons), *end)
            config = self._derive_config(epsilons=epsilons[first : last + 1])
            yield from iterate_learning_phase(config, run, end, self._update_at_checkpoint)
            run.has_hidden_state = explorer.has_hidden_state
            if run.has_hidden_state and (self.config.behaviour is None or tolerance):
                return
            if tolerance is not None:
                self._update_values(DEFAULT_MAX_BACKUPS)
                run.has_met_tolerance = meets_tolerance(run.policy, self.objective, tolerance)
                if run.has_met_tolerance:
                    return
                check_steps = int(TOLERANCE_GROWTH * run.steps)

    def _get_learning_end(self) -> Budget:
        """Reserve a twentieth of the budget, or up to a tenth if that would be too few episodes."""
        budget, episodes, steps = self.budget, self.run.episodes, self.run.steps
        reserve = budget.steps // 10  # until the length of an episode is known
        if episodes and 2 * steps / episodes > reserve:
            reserve = 0
        elif episodes and 3 * steps / episodes <= reserve // 2:
            reserve //= 2
        reserved_episodes = _count_evaluation_episodes(budget.episodes)
        return Budget(budget.episodes - reserved_episodes, budget.steps - reserve)

    def _fall_back_on_monte_carlo(self) -> Phases:
        """Continue with Monte Carlo control while counting, and keep the best-scoring policy."""
        run, has_time_limit = self.run, isinstance(self.objective, FiniteHorizon)
        if min(self.budget) == UNLIMITED:
            self.budget = Budget(steps=max(MIN_FALLBACK_STEPS, FALLBACK_GROWTH * run.steps))
        gamma = FALLBACK_GAMMA if has_time_limit and run.truncated else self.objective.gamma
        truncation = "terminal" if gamma == 1 else "bootstrap"
        config = self._derive_config(
            learner=MonteCarlo(gamma, alpha=Forgetting(), truncation=truncation),
            policy=Policy(self.config.adapter.actions),
            epsilons=sample_schedule(FALLBACK_EPSILON, self.budget),
            agent=None,
        )
        learning_end = self._get_learning_end()
        end = Budget(*(count - count // SELECTION_DIVISOR for count in learning_end))
        yield from iterate_learning_phase(config, run, end, self._update_at_checkpoint)
        self._update_final_values()
        candidates = [(config.policy, gamma), (run.policy, run.gamma)]
        if has_time_limit:
            shortest_path_policy = copy.copy(run.policy)
            shortest_path_policy._update_values(Discounted(SHORTEST_PATH_GAMMA))
            candidates.append((shortest_path_policy, SHORTEST_PATH_GAMMA))
        scores = []
        for index, (candidate, _) in enumerate(candidates):
            used, share = (run.episodes, run.steps), len(candidates) - index
            end = Budget(*(a + (b - a) // share for a, b in zip(used, learning_end, strict=True)))
            estimator = yield from self._evaluate(candidate, end, min_episodes=1)
            scores.append(-inf if estimator is None else estimator.summary.means.item(0))
        best, run.gamma = candidates[scores.index(max(scores))]
        if best is not run.policy:
            run.policy._replace_values(best)
        self.is_policy_final = True

    def _evaluate(
        self, policy: Policy, end: Budget, min_episodes: int
    ) -> Phases[ReturnEstimator | None]:
        config = self._derive_config()
        if end.is_spent(self.run):
            return None
        with open_evaluator(config, [as_strategy(policy)], self.objective) as evaluator:
            budget = Budget(end.episodes - self.run.episodes, end.steps - self.run.steps)
            yield Phase(EvaluationBackend(evaluator, budget), end)
            if evaluator.round_count < min_episodes:
                return None
            return evaluator.create_estimator(EVALUATION_CONFIDENCE, None)

    def _derive_config(self, **changes: Any) -> TrainingConfig:
        """Return the configuration of a new phase, which has its own seed."""
        return replace(self.config, seed=self.seeds.spawn(1)[0], **changes)

    def _update_values(self, max_backups: float) -> None:
        self.run.gamma = self.run.policy._update_values(self.objective, max_backups)
        self.solved_steps = self.run.steps

    def _update_final_values(self) -> None:
        self._update_values(max(DEFAULT_MAX_BACKUPS, FINAL_BACKUPS_PER_STEP * self.run.steps))

    def _update_at_checkpoint(self) -> None:
        if self._get_learning_end().is_spent(self.run):
            self._update_final_values()
        else:
            new_steps = self.run.steps - self.solved_steps
            self._update_values(MIN_CHECKPOINT_BACKUPS + CHECKPOINT_BACKUPS_PER_STEP * new_steps)


def _count_evaluation_episodes(episode_count: int) -> int:
    """A twentieth, or up to a tenth of a small budget; 0 if that is fewer than two."""
    count = max(episode_count // 20, min(episode_count // 10, 100))
    return count if count >= 2 else 0
