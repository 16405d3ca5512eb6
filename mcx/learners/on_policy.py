"""On-policy Monte Carlo prediction and control (Sutton and Barto, Sections 5.1 to 5.4)."""

from functools import partial

from mcx._core.learning import SampleAverageRule, StepSizeRule, UpdateRule
from mcx.common.validation import check_flag
from mcx.learners.base import Learner, Prediction
from mcx.learners.schedules import StepSize, check_step_size, get_step_size_arguments

check_first_visit = partial(check_flag, "first_visit")


class MonteCarlo(Learner):
    """On-policy control: Q(s, a) is the mean of the returns that followed (s, a).

    Parameters
    ----------
    gamma : float, default 1.0
        Discount factor, in [0, 1].
    first_visit : bool, default True
        Whether only the first visit to a pair in each episode counts.
    alpha : float or callable, optional
        A step size that replaces the mean: a constant in (0, 1], or a function of the visit count
        such as `Forgetting()`.
    truncation : {"bootstrap", "terminal", "skip"}, default "bootstrap"
        The return after a truncated episode is the value of its final state, or 0; or the episode
        is ignored.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid.

    Examples
    --------
    >>> import mcx
    >>> policy = mcx.Policy()
    >>> MonteCarlo()([("s", "a", 1), ("t", "b", 0), ("s", "a", 2)], policy)
    >>> policy.value("s", "a")
    3.0
    """

    first_visit: bool
    alpha: StepSize | None

    _validators = frozendict(
        Learner._validators, first_visit=check_first_visit, alpha=check_step_size
    )

    def __init__(
        self,
        gamma: float = 1.0,
        first_visit: bool = True,
        alpha: StepSize | None = None,
        truncation: str = "bootstrap",
    ) -> None:
        super().__init__(gamma=gamma, first_visit=first_visit, alpha=alpha, truncation=truncation)

    def _create_rule(self) -> UpdateRule:
        if self.alpha is None:
            return SampleAverageRule(self.gamma, self.truncation, first_visit=self.first_visit)
        step_size = get_step_size_arguments(self.alpha)
        return StepSizeRule(self.gamma, self.truncation, first_visit=self.first_visit, **step_size)


class MonteCarloPrediction(Prediction):
    """On-policy prediction: V and Q of the policy that generated the episodes.

    Parameters
    ----------
    gamma, first_visit, truncation
        As for `MonteCarlo`.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid.
    """

    first_visit: bool

    _validators = frozendict(Learner._validators, first_visit=check_first_visit)

    def __init__(
        self, gamma: float = 1.0, first_visit: bool = True, truncation: str = "bootstrap"
    ) -> None:
        super().__init__(gamma=gamma, first_visit=first_visit, truncation=truncation)

    def _create_rule(self) -> UpdateRule:
        return SampleAverageRule(
            self.gamma, self.truncation, first_visit=self.first_visit, state_values=True
        )
