"""The phases of a run that plans on transition counts.

It learns in stages. Between them it compares candidate policies and checks the model, if there is
a reason to. Once the model is refuted, the stages use Monte Carlo control. Evaluation comes last.
"""

import copy
from dataclasses import replace
from math import isqrt

from mcx._core.planning import get_count_totals
from mcx._core.rng import make_seed_sequence
from mcx.learners.certainty_equivalence import CertaintyEquivalence
from mcx.learners.on_policy import MonteCarlo
from mcx.learners.schedules import Forgetting, Linear
from mcx.mdp.empirical_planning import DEFAULT_MAX_BACKUPS
from mcx.mdp.objectives import AverageReward, Discounted, FiniteHorizon
from mcx.mdp.regret_bound import SETTLED_SHARE
from mcx.policies.policy import Policy
from mcx.policies.strategies import Strategy
from mcx.runners.budget import UNLIMITED, Budget
from mcx.runners.certificate import CONFIDENCE, Certificate
from mcx.runners.measurement import Measurer
from mcx.runners.policy_selection import Candidate, PolicySelector
from mcx.runners.run import Run
from mcx.runners.stages import MAX_MEASUREMENT_DIVISOR, MEASUREMENT_DIVISOR, StageBudget
from mcx.runners.training_config import TrainingConfig, sample_schedule
from mcx.runners.training_driver import Phases, iterate_learning_phase

# The planning before a callback, and after a stage.
MIN_CHECKPOINT_BACKUPS = 2**22
CHECKPOINT_BACKUPS_PER_STEP = 64
FINAL_BACKUPS_PER_STEP = 8

BASELINE_CHECK_STEPS = 10
FIRST_STAGE_STEPS = 1000
FIRST_CHECK_STEPS = 2**16  # if a check of the model is the only reason for stages
STAGE_GROWTH = 4  # of the steps
TOLERANCE_GROWTH = 1.5
MIN_CAUTIOUS_EPISODES = 8000  # of a run whose measurement can judge a cautious plan
UNATTAINABLE_SHARE = 0.9  # of the tolerance, if more samples cannot remove it
MIN_LEARNING_EPISODE_STEPS = 100  # of a chain that never restarts by itself
MIN_LEARNING_EPISODES = 20
STALL_GROWTH = 64  # of the steps, without a new outcome or a finite bound

# The budget of the fallback, in a run whose only budget is a tolerance.
MIN_FALLBACK_STEPS = 2**20
FALLBACK_GROWTH = 20  # of the steps

FALLBACK_GAMMA = 0.99
FALLBACK_EPSILON = Linear(0.5, 0)
SHORTEST_PATH_GAMMA = 0.9  # a reward that decays with time favours short paths


class PlannedTraining:
    """One run of a learner that counts transitions. `config` has its explorer."""

    def __init__(
        self,
        run: Run,
        config: TrainingConfig,
        budget: Budget,
        certificate: Certificate,
        tolerance: float | None,
        baseline: Strategy | None,
    ) -> None:
        assert config.explorer is not None
        self.explorer = config.explorer
        if certificate.objective == AverageReward():
            # Restarts keep the budget exact, and bring exploration back to the start.
            # Through step() they are rarer, so that a limit of the environment's own can show.
            share = budget.steps // MIN_LEARNING_EPISODES or 1
            max_steps = min(share, max(MIN_LEARNING_EPISODE_STEPS, isqrt(budget.steps)))
            max_steps = share if config.source is None else max_steps
            config = replace(config, max_steps=min(max_steps, config.max_steps))
        self.run = run
        self.config = config
        self.budget = StageBudget(run, budget, not isinstance(certificate.objective, AverageReward))
        self.certificate = run._certificate = certificate
        self.selector = PolicySelector(run, certificate)
        self.seeds = make_seed_sequence(config.seed)
        self.measurer = Measurer(run, config, self.seeds, baseline, certificate.return_range)
        self.pause = Budget()  # at which learning stops early
        self.tolerance = run._tolerance = tolerance
        self.growth = STAGE_GROWTH if tolerance is None else TOLERANCE_GROWTH
        self.steps_by_model_size: dict[int, int] = {}
        self.planned_steps = 0
        self.is_plan_final = False
        run.has_met_tolerance = None if tolerance is None else False

    def iterate_phases(self) -> Phases:
        """Learn the policy, and evaluate it on the end of the budget."""
        yield from self.learn_until(Budget())
        end = self.budget.get_measurement_end()
        yield from self.evaluate_policy(self.budget.total if self.has_finished_learning else end)

    def explore_until(self, pause: Budget) -> Phases:
        """Begin to learn, as far as `pause` or the model's refutation. The plan may be stale."""
        self.pause = pause
        try:
            yield from self._explore()
        except BaseException:  # a run that is cut off keeps what it has learnt
            self._update_final_values()
            raise

    def learn_until(self, pause: Budget) -> Phases:
        """Learn as far as `pause` or the end of the learning budget, and update the plan."""
        self.pause = pause
        try:
            yield from self._explore()
            if self.needs_fallback:
                yield from self._fall_back_on_monte_carlo()
        finally:
            self._update_final_values()
        if self.selector.has_unbounded_values and not self.certificate.refutation:
            raise CertaintyEquivalence().make_loop_error()

    def evaluate_policy(self, end: Budget) -> Phases:
        """Finish the run, with a measurement that lasts until `end`."""
        run = self.run
        if not run.has_met_tolerance:
            yield from self._evaluate(end)
            if self.tolerance is not None:
                run.has_met_tolerance = run.compute_regret_bound() <= self.tolerance
        if run.has_met_tolerance:
            run.stop_reason = "tolerance"
        run._estimator = self.certificate.measurement

    @property
    def needs_fallback(self) -> bool:
        return bool(self.certificate.refutation) and self.config.behaviour is None

    @property
    def learning_end(self) -> Budget:
        end = self.budget.get_learning_end(self.budget.total.steps < self.selector.release_steps)
        return Budget(*map(min, end, self.pause, strict=True))

    @property
    def has_finished_learning(self) -> bool:
        return self.learning_end.is_spent(self.run)

    def _explore(self) -> Phases:
        """Learn until the learning budget is spent, the run can stop, or the model is refuted."""
        run, certificate = self.run, self.certificate
        if self.measurer.baseline is not None and not run.steps:  # an invalid one fails early
            end = Budget(1, min(BASELINE_CHECK_STEPS, self.learning_end.steps))
            yield from self.measurer.measure([self.measurer.baseline], certificate.objective, end)
        stage_steps = UNLIMITED if certificate.is_markov else FIRST_CHECK_STEPS
        is_continued = self.selector.given is not None or certificate.earlier_counts is not None
        if is_continued or self.tolerance is not None or self.explorer.reads_durations:
            stage_steps = max(FIRST_STAGE_STEPS, get_count_totals(run.policy)[1])
        while not (self.has_finished_learning or self.needs_fallback):
            yield from self._learn(self.config, Budget(0, 0), self.budget.total, stage_steps)
            if certificate.drop_stale_counts(run.policy, self.explorer):
                self.selector.distrust_plans()
            certificate.inspect_steps(self.explorer, self.config.max_steps)
            is_last = self.has_finished_learning
            if self.pause.is_spent(run):
                return
            # A stage ends short if the evaluation turns out to need a smaller reserve.
            if self.needs_fallback or (run.steps < stage_steps and not is_last):
                continue
            self.selector.release_illegal_plan()
            self._update_final_values()
            yield from self._select(self._list_candidates(is_last))
            if is_last:
                return
            yield from self._check_model()
            if run.stop_reason or run.has_met_tolerance:
                return
            stage_steps = int(self.growth * run.steps)

    def _list_candidates(self, is_last: bool) -> list[Candidate]:
        """Return the alternatives to the run's current policy."""
        selector, backups = self.selector, self._get_final_backups()
        candidates = [selector.plan_copy(backups)] if selector.is_protected else []
        if is_last and self.explorer.contender_share and self.run.episodes >= MIN_CAUTIOUS_EPISODES:
            values = self.explorer.copy_state_values()
            candidates.append(selector.plan_copy(backups, state_values=values))
        return candidates + selector.list_replaced() if is_last else candidates

    def _check_model(self) -> Phases:
        """Measure the policy if the counts give a finite bound, within any tolerance."""
        run, certificate, tolerance = self.run, self.certificate, self.tolerance
        if tolerance is None and (certificate.is_markov or run.steps < FIRST_CHECK_STEPS):
            return
        is_unbounded = self.selector.has_unbounded_values and run.steps >= MIN_FALLBACK_STEPS
        if certificate.refutation or is_unbounded:
            run.stop_reason = None if tolerance is None else "unattainable_tolerance"
            return
        bootstrap = certificate.create_bootstrap(run.policy)
        sample = bootstrap.sample_regret(CONFIDENCE, tolerance or 0)  # 0 stops at the first draw
        if sample.doubt:
            if min(self.budget.total) == UNLIMITED and self._has_stalled():
                run.stop_reason = "unattainable_tolerance"
            return
        if tolerance is not None and sample.bound > tolerance:
            is_settled = sample.sampling_bound <= SETTLED_SHARE * tolerance
            is_settled &= not self.selector.is_protected or run.steps >= MIN_FALLBACK_STEPS
            if is_settled and sample.empirical_regret > UNATTAINABLE_SHARE * tolerance:
                run.stop_reason = "unattainable_tolerance"
            return
        is_decisive = tolerance is not None and not certificate.is_markov
        divisor = MAX_MEASUREMENT_DIVISOR if is_decisive else MEASUREMENT_DIVISOR
        yield from self._evaluate(self.budget.get_measurement_end(divisor))
        assessment = certificate.check_model(bootstrap, sample)
        if assessment.is_contradicted:  # only every draw shows the model's own error
            assessment = certificate.assess_policy(run.policy)
        if assessment.is_contradicted:
            certificate.refutation = assessment.doubt
            certificate.has_hidden_state = True
        elif tolerance is not None and not assessment.doubt:
            run.has_met_tolerance = assessment.bound <= tolerance
            predicted_growth = (assessment.bound / tolerance) ** 2
            self.growth = min(max(predicted_growth, TOLERANCE_GROWTH), STAGE_GROWTH)

    def _has_stalled(self) -> bool:
        model_size = get_count_totals(self.run.policy)[1]
        discovery_steps = self.steps_by_model_size.setdefault(model_size, self.run.steps)
        return self.run.steps >= max(MIN_FALLBACK_STEPS, STALL_GROWTH * discovery_steps)

    def _fall_back_on_monte_carlo(self) -> Phases:
        """Continue with Monte Carlo control, while counting."""
        run, selector, objective = self.run, self.selector, self.certificate.objective
        if min(self.budget.total) == UNLIMITED:
            self.budget.total = Budget(steps=max(MIN_FALLBACK_STEPS, FALLBACK_GROWTH * run.steps))
            run.stop_reason = "unattainable_tolerance"
        self._update_final_values()
        selector.distrust_plans()
        shortest, longest = self.explorer.truncation_range
        # If truncation depends on the actions, only whole returns show their cost.
        is_unending = isinstance(objective, AverageReward) or 0 < shortest == longest
        gamma = FALLBACK_GAMMA if is_unending and objective.gamma == 1 else objective.gamma
        truncation = "terminal" if gamma == 1 else "bootstrap"
        origin, length = Budget(run.episodes, run.steps), self.learning_end.subtract(run)
        config = replace(
            self.config,
            learner=MonteCarlo(gamma, alpha=Forgetting(), truncation=truncation),
            policy=Policy(self.config.adapter.actions),
            epsilons=sample_schedule(FALLBACK_EPSILON, length),
            agent=None,
        )
        while not self.has_finished_learning:
            stage_steps = max(FIRST_STAGE_STEPS, STAGE_GROWTH * run.steps)
            yield from self._learn(config, origin, length, stage_steps)
            candidates = [Candidate(copy.copy(config.policy), gamma)]
            if self.has_finished_learning:
                backups = self._get_final_backups()
                candidates.append(selector.plan_copy(backups))
                if isinstance(objective, FiniteHorizon):
                    candidates.append(selector.plan_copy(backups, Discounted(SHORTEST_PATH_GAMMA)))
            yield from self._select(candidates)

    def _learn(
        self, config: TrainingConfig, origin: Budget, length: Budget, stage_steps: int
    ) -> Phases:
        """Learn until the run has `stage_steps`. The epsilons span `length` from `origin`."""
        end = Budget(self.learning_end.episodes, min(self.learning_end.steps, stage_steps))
        epsilons = self.budget.slice_schedule(config.epsilons, origin, length, end)
        config = replace(config, seed=self.seeds.spawn(1)[0], epsilons=epsilons)
        self.certificate.measurement = None
        self.is_plan_final = False
        yield from iterate_learning_phase(config, self.run, end, self._update_at_checkpoint)

    def _select(self, candidates: list[Candidate]) -> Phases:
        if candidates := self.selector.screen_candidates(candidates):
            policies = [self.run.policy, *(candidate.policy for candidate in candidates)]
            objective, end = self.certificate.objective, self.budget.get_measurement_end()
            if estimator := (yield from self.measurer.measure(policies, objective, end)):
                self.selector.select_candidate(candidates, estimator)

    def _evaluate(self, end: Budget) -> Phases:
        learning_steps = self.run.steps
        certificate, strategy_count = self.certificate, 1 + (self.measurer.baseline is not None)
        certificate.measurement = yield from self.measurer.evaluate(certificate.objective, end)
        certificate.measured_share = (1 - learning_steps / self.run.steps) / strategy_count

    def _get_final_backups(self) -> float:
        return max(DEFAULT_MAX_BACKUPS, FINAL_BACKUPS_PER_STEP * self.run.steps)

    def _update_values(self, max_backups: float) -> None:
        self.selector.update_plan(max_backups)
        self.planned_steps = self.run.steps
        if self.explorer.reads_durations:
            self.explorer.reward_rate = self.selector.gain

    def _update_final_values(self) -> None:
        if not self.is_plan_final:
            self._update_values(self._get_final_backups())
            self.is_plan_final = True

    def _update_at_checkpoint(self) -> None:
        new_steps = self.run.steps - self.planned_steps
        self._update_values(MIN_CHECKPOINT_BACKUPS + CHECKPOINT_BACKUPS_PER_STEP * new_steps)
