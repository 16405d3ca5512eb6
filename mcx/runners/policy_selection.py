"""Which values a run keeps in its policy: the best that it has measured."""

import copy
from math import inf
from typing import NamedTuple

import numpy as np

from mcx.common.types import FloatArray
from mcx.mdp.empirical_model import EmpiricalModel
from mcx.mdp.objectives import Objective
from mcx.policies.policy import Policy
from mcx.runners.backends.evaluators import Estimator
from mcx.runners.certificate import CONFIDENCE, OPTIMISM_RATIO, Certificate
from mcx.runners.run import Run

MIN_EQUAL_GAINS = 20  # that show a candidate to be better, although they have no interval
RELEASE_GROWTH = 1.25  # of the counts since the last plan


class Candidate(NamedTuple):
    policy: Policy
    gamma: float  # of its values
    is_plan: bool = False  # whether it is the optimum of the counts, which later plans improve


class PolicySelector:
    """While `run.policy` is the optimum of its counts, each new plan replaces it.

    Any other values are *protected*: only a candidate that is shown to be better replaces them.
    So is the plan of an earlier run, until its counts have grown enough to matter.
    """

    def __init__(self, run: Run, certificate: Certificate) -> None:
        self.run = run
        self.certificate = certificate
        self.gain = 0.0  # of the last plan for an average reward
        self.has_unbounded_values = False  # in the last plan
        self.given: Candidate | None = None  # or the plan that was last shown to be better
        self.release_steps = 0.0  # of the run, from which its policy is not protected
        if not len(run.policy):
            return
        snapshot = run.policy._take_snapshot()
        self.given = Candidate(Policy()._add_snapshot(snapshot._replace(counts=None)), run.gamma)
        if snapshot.counts is not None and snapshot.is_planned_for(certificate.objective):
            transitions = snapshot.counts.transitions
            step_count = transitions["count"][transitions["pair"] >= 0].sum()
            self.release_steps = RELEASE_GROWTH * snapshot.cells["visits"].sum() - step_count
        else:
            self.release_steps = inf
            run.policy._objective = None

    @property
    def is_protected(self) -> bool:
        return self.run.steps < self.release_steps

    def update_plan(self, max_backups: float) -> None:
        """Plan into the run's policy, unless its values are protected."""
        if not self.is_protected:
            self.run.gamma = self._plan(self.run.policy, self.certificate.objective, max_backups)

    def plan_copy(
        self,
        max_backups: float,
        objective: Objective | None = None,
        state_values: FloatArray | None = None,
    ) -> Candidate:
        """Return a plan from the counts alone, by default for the run's objective.

        With `state_values` the plan is cautious, as in `update_values`.
        """
        policy = copy.copy(self.run.policy)
        policy._clear_values()
        gamma = self._plan(
            policy, objective or self.certificate.objective, max_backups, state_values
        )
        is_trusted = objective is None and not self.certificate.refutation
        return Candidate(policy, gamma, is_trusted and state_values is None)

    def _plan(
        self,
        policy: Policy,
        objective: Objective,
        max_backups: float,
        state_values: FloatArray | None = None,
    ) -> float:
        plan = policy._update_values(objective, max_backups, state_values)
        if objective is self.certificate.objective and state_values is None:
            self.gain = plan.gain
            self.has_unbounded_values = plan.has_unbounded_values
        return plan.gamma

    def release_illegal_plan(self) -> None:
        """Stop protecting an earlier run's plan if one of its actions is no longer legal."""
        if self.given is None or not self.is_protected or self.run.policy._objective is None:
            return
        model = EmpiricalModel(self.run.policy)
        if (~model.is_legal & (model.counts > 0)).any():
            self.given = None
            self.release_steps = 0

    def list_replaced(self) -> list[Candidate]:
        """Return the policy that the run began with, if plans have replaced it unmeasured."""
        return [] if self.given is None or self.is_protected else [self.given]

    def distrust_plans(self) -> None:
        """Protect the policy that the run began with, or else the current one."""
        for candidate in self.list_replaced():
            self._copy_values(candidate)
        self.release_steps = inf
        self.run.policy._objective = None

    def screen_candidates(self, candidates: list[Candidate]) -> list[Candidate]:
        """Adopt a plan that needs no measurement. Return the candidates that act differently."""
        reference = self.run.policy if self.given is None else self.given.policy
        for candidate in (each for each in candidates if each.is_plan):
            if _acts_alike(reference, candidate.policy):
                self._copy_values(candidate)
            elif self._is_certainly_better(candidate.policy):
                self._adopt(candidate)
            else:
                _copy_other_states(self.run.policy, candidate.policy, reference)
        return [each for each in candidates if not _acts_alike(each.policy, self.run.policy)]

    def _is_certainly_better(self, plan: Policy) -> bool:
        certificate, current = self.certificate, self.run.policy
        if not certificate.is_markov:
            return False
        bootstrap = certificate.create_bootstrap(plan)
        sample = bootstrap.sample_regret(CONFIDENCE)
        if sample.doubt:
            return False
        values = [
            each.predict_value(certificate.max_steps)
            for each in (bootstrap, certificate.create_bootstrap(current))
        ]
        return values[0] - values[1] > OPTIMISM_RATIO * sample.sampling_bound

    def select_candidate(self, candidates: list[Candidate], estimator: Estimator) -> None:
        """`estimator` has measured the run's policy, and then `candidates`.

        The given policy is replaced, or restored, only by a significant difference.
        """
        gains = {}
        for index, candidate in enumerate(candidates):
            gain = estimator.estimate_mean(index + 1, 0)
            if self.given is not None and (self.is_protected or candidate is self.given):
                error = estimator.compute_standard_error(index + 1, 0)
                is_constant = error.value == 0 and error.degrees_of_freedom >= MIN_EQUAL_GAINS
                is_better = gain.low > 0 or (is_constant and gain.value > 0)
            else:
                is_better = gain.value >= 0
            if is_better:
                gains[index] = gain.value
        if gains:
            self._adopt(candidates[max(gains, key=gains.__getitem__)])

    def _adopt(self, candidate: Candidate) -> None:
        self._copy_values(candidate)
        self.given = Candidate(candidate.policy, candidate.gamma) if candidate.is_plan else None
        self.release_steps = 0 if candidate.is_plan else inf

    def _copy_values(self, candidate: Candidate) -> None:
        self.run.policy._replace_values(candidate.policy)
        self.run.policy._objective = self.certificate.objective if candidate.is_plan else None
        self.run.gamma = candidate.gamma


def _copy_other_states(policy: Policy, plan: Policy, reference: Policy) -> None:
    """Copy the values of `plan` in the states where `reference` has none. All are in one order."""
    vocabulary, cells, _ = reference._export()
    known_states = vocabulary.pair_state[cells["status"] > 0]
    vocabulary, cells, state_cells = plan._export()
    cells = np.where(np.isin(vocabulary.pair_state, known_states), policy._export()[1], cells)
    policy._clear_values()
    policy._merge_stats(vocabulary, cells, state_cells[:0])


def _acts_alike(policy: Policy, other: Policy) -> bool:
    """Return whether `other` has the best action of stationary `policy` wherever that has one."""
    if policy.horizon or other.horizon:
        return policy._schedule is other._schedule
    return all(other.best_action(state) == action for state, action in policy.to_dict().items())
