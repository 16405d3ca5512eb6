"""The result of `train`."""

from dataclasses import dataclass, field
from functools import partial
from math import inf
from textwrap import fill
from typing import Any, Literal

import numpy as np

from mcx.common.estimate import Estimate, describe_unending_episodes
from mcx.common.intervals import check_confidence
from mcx.common.limits import DEFAULT_MAX_STEPS
from mcx.common.types import FloatArray
from mcx.learners.base import Learner
from mcx.mdp.objectives import AverageReward, FiniteHorizon, Objective
from mcx.policies.network_policy import NetworkPolicy
from mcx.runners.backends.evaluators import Estimator
from mcx.runners.certificate import CONFIDENCE, Assessment, Certificate

type StopReason = Literal["budget", "tolerance", "callback", "interrupt", "unattainable_tolerance"]

MIN_CLOCK_SHARE = 0.5  # of the bound, from which the gain of a time-dependent policy is a doubt

_NETWORK_DOUBT = "a network has no regret bound, because no model shows what other policies gain."


@dataclass(eq=False, repr=False)
class Run:
    """A training run, or the part of it that is complete when a callback receives it.

    Attributes
    ----------
    policy : Policy or NetworkPolicy
        The learnt values, or the network of `RolloutPolicyIteration`.
    learner : Learner
        The learner that made `policy`.
    native : bool
        Whether the episodes were sampled on the native engine, without step().
    gamma : float
        The discount of the values in `policy`.
    episodes, steps, truncated : int
        The episodes, steps and truncated episodes sampled, including those of `evaluation`. The
        rollouts of `RolloutPolicyIteration` count as steps, but not as episodes.
    usable_steps : int or None
        The steps with a nonzero importance weight, for an off-policy Monte Carlo learner.
    unvisited : int or None
        The reachable legal pairs that were never learnt, if the environment has a table.
    has_met_tolerance : bool or None
        Whether the regret bound reached `train`'s `tolerance`. None if none was given.
    stop_reason : str or None
        "budget", "tolerance", "callback" or "interrupt"; or "unattainable_tolerance" if more steps
        could not meet the tolerance. None while the run is in progress.
    """

    policy: Any
    learner: Learner
    native: bool
    gamma: float
    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    usable_steps: int | None = None
    unvisited: int | None = None
    has_met_tolerance: bool | None = None
    stop_reason: StopReason | None = None
    _tolerance: float | None = None
    _objective: Objective | None = None
    _has_baseline: bool = False
    _certificate: Certificate | None = None
    _estimator: Estimator | None = None
    _history: FloatArray = field(default_factory=lambda: np.empty((0, 3)))  # by checkpoint

    @property
    def has_hidden_state(self) -> bool:
        """Whether `CertaintyEquivalence` found that the observations are not Markov."""
        return self._certificate is not None and self._certificate.has_hidden_state

    @property
    def evaluation(self) -> Estimate | None:
        """The greedy policy's mean return on episodes that played no part in choosing it.

        It is the return within the time limit, discounted by `train`'s `gamma` if that was given.
        It is None unless the learner is `CertaintyEquivalence` or `RolloutPolicyIteration`, the run
        was not cut off, and a tenth of its budget held 2 episodes.
        """
        return None if self._estimator is None else self._estimator.estimate_mean(0)

    @property
    def gain(self) -> Estimate | None:
        """The policy's value less that of `train`'s `baseline`, on common random numbers.

        It is None without a baseline or an `evaluation`.
        """
        return (
            self._estimator.estimate_mean(0, 1) if self._estimator and self._has_baseline else None
        )

    @property
    def history(self) -> np.recarray[Any, Any]:
        """A record for each checkpoint: `episodes` and `steps` so far, and the undiscounted
        `mean_return` of the episodes since the previous checkpoint."""
        rows = np.vstack([(0, 0, 0), self._history])
        is_new = np.diff(rows[:, 0], prepend=-1) > 0  # one episode may pass several checkpoints
        episodes, steps, rewards = rows[is_new].T
        return np.rec.fromarrays(
            [episodes[1:], steps[1:], np.diff(rewards) / np.diff(episodes)],
            dtype=[("episodes", np.int64), ("steps", np.int64), ("mean_return", np.float64)],
        )

    def compute_regret_bound(self, confidence: float = 0.95) -> float:
        """Compute an upper bound on the optimal value minus the value of the greedy policy.

        The bound is the largest regret in models drawn from the Bayesian bootstrap of this run's
        transition counts. Where state may be hidden, it also has the difference between the
        model's prediction and `evaluation`, with its margin. Its coverage is measured, not proved.

        Parameters
        ----------
        confidence : float, default 0.95
            The intended probability that the bound holds, in (0, 1).

        Returns
        -------
        float
            The bound, in the units of the run's objective. It is infinite if the data cannot
            support one, and `doubts` then says why.

        Raises
        ------
        ValueError
            If `confidence` is out of range.
        """
        return self._assess_policy(check_confidence(confidence)).bound

    @property
    def doubts(self) -> tuple[str, ...]:
        """Why the regret bound is infinite, or the policy may be poor."""
        return self._list_doubts(self._assess_policy(CONFIDENCE))

    def _assess_policy(self, confidence: float) -> Assessment:
        if isinstance(self.policy, NetworkPolicy):
            return Assessment(inf, _NETWORK_DOUBT)
        if self._certificate is None:
            name = type(self.learner).__name__
            return Assessment(inf, f"{name} gives no regret bound; the default learner does.")
        return self._certificate.assess_policy(self.policy, confidence)

    def _list_doubts(self, assessment: Assessment) -> tuple[str, ...]:
        doubts = [assessment.doubt] if assessment.doubt else []
        gain = self.gain
        if gain is None and self._has_baseline and self.stop_reason:
            doubts.append("the baseline was not beaten: too few steps remained for a comparison.")
        if gain is not None and not gain.low > 0:
            verdict = "is worse than" if gain.high < 0 else "was not shown to be better than"
            doubts.append(
                f"the baseline was not beaten: the policy {verdict} it, with a gain of "
                f"{gain.low:.3g} to {gain.high:.3g}."
            )
        if self.has_met_tolerance is False:
            doubts.append(
                f"tolerance not met: the regret bound is {assessment.bound:.3g}, for "
                f"tolerance={self._tolerance:g}."
            )
        if assessment.clock_gain > MIN_CLOCK_SHARE * assessment.bound:
            doubts.append(
                f"a policy that reads the clock would gain about {assessment.clock_gain:.3g}; pass "
                "time_dependent=True."
            )
        return tuple(doubts)

    def __repr__(self) -> str:
        backend = "on the native engine" if self.native else "through step()"
        name = type(self.learner).__name__
        lines = [f"{name}: {self.episodes:,} episodes and {self.steps:,} steps, {backend}"]
        history = self.history
        if self.evaluation is not None:
            lines.append(f"evaluation of the greedy policy: {str(self.evaluation).splitlines()[0]}")
        elif len(history):
            lines.append(f"mean return at the end, while exploring: {history[-1][2]:.4g}")
        if self.gain is not None:
            lines.append(f"gain over the baseline: {str(self.gain).splitlines()[0]}")
        is_average = isinstance(self._objective, AverageReward)
        is_unending = self.steps == self.truncated * DEFAULT_MAX_STEPS and not is_average
        is_unlimited = self._objective == FiniteHorizon(DEFAULT_MAX_STEPS)
        if isinstance(self.policy, NetworkPolicy):  # whose rollouts are steps outside episodes
            is_unending = is_unlimited and 0 < self.truncated == self.episodes
        if len(history) and is_unending:
            is_undiscounted = self._objective and self._objective.gamma == 1
            evaluation = self.evaluation if is_undiscounted else None
            mean_return = evaluation.value if evaluation else history[-1][2]
            lines.append(describe_unending_episodes(mean_return))
        if self.episodes and not is_average:
            lines.append(f"truncated episodes: {self.truncated / self.episodes:.1%}")
        if self.steps and self.usable_steps is not None:
            share = self.usable_steps / self.steps
            lines.append(f"steps that off-policy learning could use: {share:.1%}")
        if self.unvisited is not None:
            lines.append(f"pairs never visited: {self.unvisited:,}")
        wrap_line = partial(fill, width=100, initial_indent="  ", subsequent_indent="    ")
        assessment = self._assess_policy(CONFIDENCE)
        if self._certificate is not None and assessment.bound < inf:
            lines.append(f"regret bound: {assessment.bound:.3g}{self._certificate.assumption}")
        lines += (f"doubt: {doubt}" for doubt in self._list_doubts(assessment))
        return "\n".join([lines[0], *map(wrap_line, lines[1:])])
