"""Off-policy Monte Carlo prediction and control (Sutton and Barto, Sections 5.5 to 5.9)."""

from functools import partial

from mcx._core.learning import ImportanceSamplingRule, OffPolicyControlRule
from mcx.common.importance_sampling import SAMPLINGS, get_importance_coefficients
from mcx.common.validation import check_choice
from mcx.learners.base import Learner, Prediction
from mcx.learners.on_policy import check_first_visit
from mcx.policies.array_strategies import ArrayStrategy
from mcx.policies.strategies import Strategy, StrategyLike, as_strategy


def _check_behaviour(behaviour: StrategyLike | None) -> Strategy | None:
    return None if behaviour is None else as_strategy(behaviour)


class OffPolicyMonteCarlo(Learner):
    """Off-policy control: weighted importance sampling toward the greedy policy (Section 5.7).

    Parameters
    ----------
    gamma : float, default 1.0
        Discount factor, in [0, 1].
    behaviour : strategy, optional
        The behaviour policy, for steps that have no logged probability.
    truncation : {"bootstrap", "terminal", "skip"}, default "bootstrap"
        As for `MonteCarlo`.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid.
    """

    behaviour: StrategyLike | None

    default_exploration = 0.4
    _validators = frozendict(Learner._validators, behaviour=_check_behaviour)

    def __init__(
        self,
        gamma: float = 1.0,
        behaviour: StrategyLike | None = None,
        truncation: str = "bootstrap",
    ) -> None:
        super().__init__(gamma=gamma, behaviour=behaviour, truncation=truncation)

    def _create_rule(self) -> OffPolicyControlRule:
        return OffPolicyControlRule(self.gamma, self.truncation)


class OffPolicyPrediction(Prediction):
    """Off-policy prediction: V and Q of `target`, from episodes of another policy.

    Parameters
    ----------
    gamma : float
        Discount factor, in [0, 1].
    target : strategy
        The policy whose values are estimated.
    behaviour : strategy, optional
        The behaviour policy, for steps that have no logged probability.
    sampling : str, default "weighted"
        "ordinary" or "weighted" (Section 5.5), "discounting_aware_ordinary" or
        "discounting_aware_weighted" (Section 5.8), or "per_decision" (Section 5.9).
    first_visit : bool, default False
        Whether only the first visit to a state or pair in each episode counts.
    truncation : {"bootstrap", "terminal", "skip"}, default "bootstrap"
        As for `MonteCarlo`.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid.
    """

    target: StrategyLike
    behaviour: StrategyLike | None
    sampling: str
    first_visit: bool

    default_exploration = 1.0
    _validators = frozendict(
        Learner._validators,
        target=as_strategy,
        behaviour=_check_behaviour,
        sampling=partial(check_choice, "sampling", options=SAMPLINGS),
        first_visit=check_first_visit,
    )

    def __init__(
        self,
        gamma: float,
        target: StrategyLike,
        behaviour: StrategyLike | None = None,
        sampling: str = "weighted",
        first_visit: bool = False,
        truncation: str = "bootstrap",
    ) -> None:
        super().__init__(
            gamma=gamma,
            target=target,
            behaviour=behaviour,
            sampling=sampling,
            first_visit=first_visit,
            truncation=truncation,
        )

    def _create_rule(self) -> ImportanceSamplingRule:
        target = self.target_strategy
        return ImportanceSamplingRule(
            self.gamma,
            self.truncation,
            first_visit=self.first_visit,
            sampling=get_importance_coefficients(self.sampling, self.gamma),
            target_table=target.array if type(target) is ArrayStrategy else None,
        )
