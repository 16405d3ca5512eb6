"""Retrace(lambda) with a greedy target (Munos, Stepleton, Harutyunyan and Bellemare, 2016)."""

from functools import partial

from mcx._core.learning import RetraceRule
from mcx.common.validation import check_fraction
from mcx.learners.base import Learner
from mcx.learners.loop_detector import find_loop_pairs
from mcx.learners.schedules import Forgetting, StepSize, check_step_size, get_step_size_arguments
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.model_analysis import has_zero_reward_loop
from mcx.policies.policy import Policy

DEFAULT_STEP_SIZE = Forgetting(12)


class Retrace(Learner):
    """Off-policy control that bootstraps from the best value after a non-greedy action.

    Unlike `OffPolicyMonteCarlo` it learns from every step, but it needs Markov states.

    Parameters
    ----------
    gamma : float, default 0.99
        Discount factor, in [0, 1]. At 1, `train` raises ValueError if the environment has a loop
        with no reward, because any value satisfies the update there.
    alpha : float, callable or None, default Forgetting(12)
        Step size: a constant in (0, 1], a function of the visit count, or None for 1 / n.
    trace : float, default 0.7
        Lambda, in [0, 1]. At 0 the update is one-step Q-learning.
    truncation : {"bootstrap", "terminal", "skip"}, default "bootstrap"
        As for `MonteCarlo`.

    Raises
    ------
    TypeError, ValueError
        If a parameter is invalid.
    """

    alpha: StepSize | None
    trace: float

    default_exploration = 0.4
    uses_directed_exploration = True
    _validators = frozendict(
        Learner._validators, alpha=check_step_size, trace=partial(check_fraction, "trace")
    )

    def __init__(
        self,
        gamma: float = 0.99,
        alpha: StepSize | None = DEFAULT_STEP_SIZE,
        trace: float = 0.7,
        truncation: str = "bootstrap",
    ) -> None:
        super().__init__(gamma=gamma, alpha=alpha, trace=trace, truncation=truncation)

    def validate_mdp(self, mdp: FiniteMDP) -> None:
        super().validate_mdp(mdp)
        if self.gamma == 1 and has_zero_reward_loop(mdp):
            raise _make_loop_error("the environment has a loop")

    @property
    def validates_counts(self) -> bool:
        return self.gamma == 1

    def validate_counts(self, counts: Policy, policy: Policy, is_final: bool) -> None:
        for state, action in find_loop_pairs(counts, policy if is_final else None):
            if policy.value(state, action):
                raise _make_loop_error(f"action {action!r} in state {state!r} is in a loop")

    def _create_rule(self) -> RetraceRule:
        step_size = get_step_size_arguments(self.alpha)
        return RetraceRule(self.gamma, self.truncation, trace=self.trace, **step_size)


def _make_loop_error(cause: str) -> ValueError:
    return ValueError(
        f"{cause} with no reward and no termination, which Retrace with gamma=1 cannot tell from "
        "an optimal policy; set gamma below 1, or call train(env, gamma=1) with the default learner"
    )
