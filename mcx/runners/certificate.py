"""What a run can claim about its policy. The model must predict what fresh episodes measure."""

from dataclasses import dataclass
from math import inf, isnan, sqrt
from typing import NamedTuple

lazy from scipy.special import stdtrit

from mcx._core.planning import Explorer
from mcx.common.intervals import Range
from mcx.mdp.count_comparison import have_different_durations, have_different_outcomes
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.model_analysis import compute_return_range
from mcx.mdp.objectives import AverageReward, FiniteHorizon, Objective
from mcx.mdp.regret_bound import Bootstrap, RegretSample
from mcx.policies.policy import Policy
from mcx.policies.snapshot import Counts
from mcx.runners.backends.evaluators import Estimator

CONFIDENCE = 0.95
MARGIN_CONFIDENCE = 0.998  # one-sided, of the error of a measurement that the bound includes
# Evidence of hidden state that withholds a bound, though it is too weak to abandon the model.
SUSPECT_P_VALUE = 0.1
SUSPECT_ERRORS = 2.5
CONTRADICTION_ERRORS = 4.0
# The model overrates the policy that was fitted to it, by up to this multiple of its own bound.
OPTIMISM_RATIO = 2.0
ROUNDING_ERROR = 1e-6  # relative, of a prediction


class Assessment(NamedTuple):
    bound: float
    doubt: str = ""  # why the bound is infinite
    is_contradicted: bool = False
    clock_gain: float = (
        0.0  # of a time-dependent policy over this one, if it is the best stationary one
    )


@dataclass(eq=False)
class Certificate:
    """The evidence for a regret bound.

    Attributes
    ----------
    objective, max_steps
        What the run maximises, and the step limit of its measurements.
    table : FiniteMDP or None
        The environment's own.
    is_markov : bool
        Whether the environment can have no hidden state, so that the model needs no check.
    earlier_counts : Counts or None
        The counts that the policy came with. They may be from another environment, so they are no
        evidence.
    refutation : str
        Why no model of the counts describes the environment, if that has been found.
    measurement : Estimator or None
        Fresh episodes of the policy as it is now, which are `measured_share` of the run's steps.
    """

    objective: Objective
    max_steps: int
    table: FiniteMDP | None
    is_markov: bool
    return_range: Range | None
    earlier_counts: Counts | None
    refutation: str = ""
    has_hidden_state: bool = False
    measurement: Estimator | None = None
    markov_p_value: float = 1.0
    measured_share: float = 1.0

    @property
    def assumption(self) -> str:
        """The end of a sentence that states the bound."""
        if self.table is not None or self.return_range is not None:
            return ""
        advice = "" if isinstance(self.objective, AverageReward) else "; return_range= lifts that"
        return f", if no unsampled outcome exceeds the sampled ones{advice}"

    def drop_stale_counts(self, policy: Policy, explorer: Explorer) -> bool:
        """Drop the earlier counts if this run's contradict them, and return whether it did."""
        if self.earlier_counts is None:
            return False
        snapshot = policy._take_snapshot()
        earlier, new = snapshot.split_counts(self.earlier_counts)
        limit = explorer.truncation_range[1]
        has_new_limit = 0 < limit < min(self.max_steps, max(self.earlier_counts.max_lengths))
        if has_new_limit and isinstance(self.objective, FiniteHorizon):
            new = new._replace(max_lengths=(min(new.max_lengths[0], limit), limit))
        elif not (
            have_different_outcomes(earlier, new.transitions)
            or (
                explorer.reads_durations
                and have_different_durations(
                    earlier, self.earlier_counts.timings, new.transitions, new.timings
                )
            )
        ):
            return False
        explorer.drop_counts()
        policy._add_counts(snapshot.vocabulary, new)
        self.earlier_counts = None
        return True

    def inspect_steps(self, explorer: Explorer, learning_limit: int) -> None:
        """Look for hidden state, and for truncation by step() before `learning_limit`."""
        self.markov_p_value = explorer.test_markov_property()
        shortest, longest = explorer.truncation_range
        if explorer.has_hidden_state:
            self.has_hidden_state = True
            self.refutation = (
                "hidden state detected: outcomes or masks depend on more than the observation "
                f"(p={self.markov_p_value:.1g}), so a policy with more information may do better."
            )
        elif self.objective == AverageReward() and 0 < shortest == longest < learning_limit:
            self.objective = AverageReward(longest)
        elif shortest < longest and isinstance(self.objective, FiniteHorizon):
            self.refutation = (
                f"step() truncates episodes after {shortest:,} to {longest:,} steps, by a rule "
                "that the model lacks. If steps differ in duration, see objective='average'."
            )

    def create_bootstrap(self, policy: Policy) -> Bootstrap:
        """Return the bootstrap of the counts that this run has added to `policy`."""
        if self.earlier_counts is not None:
            snapshot = policy._take_snapshot()
            _, new = snapshot.split_counts(self.earlier_counts)
            policy = Policy()._add_snapshot(snapshot._replace(counts=new))
        return_range = self.return_range
        if self.table is not None and return_range is None:
            return_range = compute_return_range(self.table, self.objective.gamma, self.max_steps)
        known_mdp = self.table if self.is_markov else None
        return Bootstrap(policy, policy._schedule, self.objective, known_mdp, return_range)

    def assess_policy(self, policy: Policy, confidence: float = CONFIDENCE) -> Assessment:
        """Return the regret bound of `policy`."""
        if self.refutation:
            return Assessment(inf, self.refutation)
        bootstrap = self.create_bootstrap(policy)
        sample = bootstrap.sample_regret(confidence)
        assessment = self.check_model(bootstrap, sample)
        ignores_clock = isinstance(self.objective, FiniteHorizon) and not policy.horizon
        if (
            ignores_clock
            and policy._objective
            and sample.empirical_regret > ROUNDING_ERROR * abs(sample.value)
        ):
            return assessment._replace(clock_gain=sample.empirical_regret)
        return assessment

    def check_model(self, bootstrap: Bootstrap, sample: RegretSample) -> Assessment:
        """Add to the bound of `sample` the error of the model that the measurement leaves open."""
        low, high = self.return_range or (-inf, inf)
        rounding_error = ROUNDING_ERROR * abs(sample.value)
        if not (sample.doubt or low - rounding_error <= sample.value <= high + rounding_error):
            return Assessment(
                inf, f"the policy's value {sample.value:.6g} is outside return_range."
            )
        if sample.doubt or self.is_markov:
            return Assessment(sample.bound, sample.doubt)
        if self.markov_p_value < SUSPECT_P_VALUE:
            return Assessment(inf, f"the steps suggest hidden state (p={self.markov_p_value:.1g}).")
        if self.measurement is None:
            return Assessment(inf, "no fresh episodes have checked the model's predictions.")
        predicted = bootstrap.predict_value(self.max_steps)
        estimate = self.measurement.estimate_mean(0)
        if isnan(measured := estimate.value):
            return Assessment(inf, estimate.doubts[0])
        error, degrees_of_freedom, _ = self.measurement.compute_standard_error(0)
        gap = abs(predicted - measured)
        excess = gap - OPTIMISM_RATIO * sample.sampling_bound - ROUNDING_ERROR * abs(predicted)
        # The model's own error implies one for the measurement, which may have missed an outcome.
        max_error = max(error, sample.value_error / sqrt(self.measured_share))
        if excess <= SUSPECT_ERRORS * max_error:
            margin = float(stdtrit(degrees_of_freedom, MARGIN_CONFIDENCE)) * error
            bound = max(sample.bound, bootstrap.compute_unseen_limit_regret())
            return Assessment(bound + gap + margin)
        doubt = (
            f"the model predicts {predicted:.6g} for the policy, but fresh episodes measure "
            f"{measured:.6g} with a standard error of {error:.2g}, which suggests hidden state."
        )
        return Assessment(inf, doubt, is_contradicted=excess > CONTRADICTION_ERRORS * max_error)
