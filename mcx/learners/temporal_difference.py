"""One-step temporal-difference control (Sutton and Barto, Sections 6.4 and 6.5)."""

from typing import ClassVar

from mcx._core.learning import TemporalDifferenceAgent, TemporalDifferenceRule
from mcx.learners.base import Learner
from mcx.learners.schedules import StepSize, check_step_size, get_step_size_arguments
from mcx.policies.policy import Policy


class TemporalDifference(Learner):
    """Base class of the learners that update in step order, in `train` during the episode."""

    alpha: StepSize | None

    _maximizes: ClassVar[bool]
    _validators = frozendict(Learner._validators, alpha=check_step_size)

    def __init__(
        self, gamma: float = 1.0, alpha: StepSize | None = 0.1, truncation: str = "bootstrap"
    ) -> None:
        super().__init__(gamma=gamma, alpha=alpha, truncation=truncation)

    def create_agent(self, policy: Policy) -> TemporalDifferenceAgent | None:
        # Whether to skip an episode is known only at its end.
        return None if self.truncation == "skip" else TemporalDifferenceAgent(policy, self)

    def _create_rule(self) -> TemporalDifferenceRule:
        step_size = get_step_size_arguments(self.alpha)
        return TemporalDifferenceRule(
            self.gamma, self.truncation, maximizes=self._maximizes, **step_size
        )


class Sarsa(TemporalDifference):
    """On-policy control: Q(S, A) moves toward R + gamma Q(S', A').

    Parameters
    ----------
    gamma : float, default 1.0
        Discount factor, in [0, 1].
    alpha : float, callable or None, default 0.1
        Step size: a constant in (0, 1], a function of the visit count, or None for 1 / n.
    truncation : {"bootstrap", "terminal", "skip"}, default "bootstrap"
        As for `MonteCarlo`.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid.
    """

    _maximizes = False


class QLearning(TemporalDifference):
    """Off-policy control: Q(S, A) moves toward R + gamma max_a Q(S', a).

    The maximum is over the actions that a mask allows, or else that the policy has declared, or
    else that it has learnt in S'. An untried one has the value 0.

    Parameters
    ----------
    gamma, alpha, truncation
        As for `Sarsa`.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid.
    """

    _maximizes = True
