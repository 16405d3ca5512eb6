"""The result of `train`."""

from dataclasses import dataclass, field
from math import inf
from typing import Any

import numpy as np

from mcx.common.estimate import Estimate
from mcx.common.intervals import check_confidence
from mcx.common.types import FloatArray
from mcx.learners.base import Learner
from mcx.mdp.objectives import Objective
from mcx.mdp.regret_bound import compute_regret_bound
from mcx.policies.policy import Policy
from mcx.runners.return_intervals import ReturnEstimator


@dataclass(eq=False, repr=False)
class Run:
    """A training run, or the part of it that is complete when a callback receives it.

    Attributes
    ----------
    policy : Policy
        The learnt values.
    learner : Learner
        The learner that was used.
    native : bool
        Whether the episodes were sampled on the native engine, without step().
    gamma : float
        The discount of the values in `policy`.
    episodes, steps, truncated : int
        The episodes, steps and truncated episodes sampled, including those of `evaluation`.
    usable_steps : int or None
        The steps with a nonzero importance weight, for an off-policy Monte Carlo learner.
    unvisited : int or None
        The reachable legal pairs that were never learnt, if the environment has a table.
    has_hidden_state : bool
        Whether `CertaintyEquivalence` found that the observations are not Markov.
    has_met_tolerance : bool or None
        Whether the regret bound reached `train`'s `tolerance`. None if none was given.
    """

    policy: Policy
    learner: Learner
    native: bool
    gamma: float
    episodes: int = 0
    steps: int = 0
    truncated: int = 0
    usable_steps: int | None = None
    unvisited: int | None = None
    has_hidden_state: bool = False
    has_met_tolerance: bool | None = None
    _objective: Objective | None = None
    _estimator: ReturnEstimator | None = None
    _history: FloatArray = field(default_factory=lambda: np.empty((0, 3)))  # by checkpoint

    @property
    def evaluation(self) -> Estimate | None:
        """The greedy policy's mean return on episodes that played no part in choosing it.

        It is the return within the time limit, discounted by `train`'s `gamma` if that was given.
        It is None unless the learner is `CertaintyEquivalence`, the run was not cut off, and a
        tenth of its budget held 2 episodes.
        """
        return None if self._estimator is None else self._estimator.estimate_mean(0)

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

        The bound is the largest regret in models drawn from the Bayesian bootstrap of the
        transition counts. Its coverage has been measured, not proved.

        Parameters
        ----------
        confidence : float, default 0.95
            The intended probability that the bound holds, in (0, 1).

        Returns
        -------
        float
            The bound, in the units of the run's objective. It is infinite if the data cannot
            support one: no two returns have differed, a policy can reach pairs with almost no
            samples, state is hidden, or the learner is not `CertaintyEquivalence`.

        Raises
        ------
        ValueError
            If `confidence` is out of range.
        """
        confidence = check_confidence(confidence)
        if self._objective is None or self.has_hidden_state:
            return inf
        return compute_regret_bound(self.policy, self._objective, confidence)

    def __repr__(self) -> str:
        backend = "on the native engine" if self.native else "through step()"
        name = type(self.learner).__name__
        lines = [f"{name}: {self.episodes:,} episodes and {self.steps:,} steps, {backend}"]
        if self.evaluation is not None:
            lines.append(f"evaluation of the greedy policy: {str(self.evaluation).splitlines()[0]}")
        elif len(self._history):
            lines.append(f"mean return at the end, while exploring: {self.history[-1][2]:.4g}")
        if self.episodes:
            lines.append(f"truncated episodes: {self.truncated / self.episodes:.1%}")
        if self.steps and self.usable_steps is not None:
            share = self.usable_steps / self.steps
            lines.append(f"steps that off-policy learning could use: {share:.1%}")
        if self.unvisited is not None:
            lines.append(f"pairs never visited: {self.unvisited:,}")
        if self.has_met_tolerance is False:
            lines.append("tolerance not met: see compute_regret_bound()")
        if self.has_hidden_state:
            lines.append(
                "hidden state detected: the observations are not Markov, so a policy with more "
                "information may do better"
            )
        return "\n  ".join(lines)
