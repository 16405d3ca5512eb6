"""Certainty equivalence (Sutton and Barto, Section 6.3)."""

from typing import Any

from mcx._core.learning import CountingRule
from mcx._core.planning import Explorer, get_count_totals
from mcx.common.validation import check_gamma
from mcx.data.episodes import Episodes
from mcx.learners.base import Learner
from mcx.mdp.objectives import make_objective
from mcx.policies.policy import Policy

# The planning that a call with one episode pays for. A backup reads one pair or outcome.
BACKUPS_PER_CALL = 2**18
BACKUPS_PER_STEP = 2**10
TYPICAL_SWEEP_COUNT = 64  # of one solve


class CertaintyEquivalence(Learner):
    """Counts the outcomes of each pair, and takes the optimal values of that empirical MDP.

    It is the default learner of `train`, where it also directs exploration. It has no step size,
    learns from any behaviour without its probabilities, and assumes Markov states. The counts are
    stored in the policy.

    A call with `Episodes` always solves the MDP. Calls with single episodes do so too while the
    MDP is small; on a large one, only as often as keeps their mean cost bounded.

    If a truncated episode ends in a state with no values, that state takes the lowest value of any
    counted state. With ``gamma=1``, a counted loop with a positive reward has no finite value, and
    the solver stops at an arbitrary large one; omit `gamma` for such data.

    Parameters
    ----------
    gamma : float, optional
        Discount factor, in [0, 1]. By default the objective is the undiscounted return within the
        time limit. Outside `train`, that limit is inferred from the truncated episodes.

    Raises
    ------
    TypeError, ValueError
        If `gamma` is invalid.

    Examples
    --------
    >>> policy = Policy()
    >>> learner = CertaintyEquivalence()
    >>> learner([("a", "go", 0), ("b", "go", 0)], policy)
    >>> learner([("b", "go", 1)], policy)
    >>> policy.value("a", "go")
    0.5
    """

    gamma: float | None  # type: ignore[assignment]
    truncation = "bootstrap"

    uses_directed_exploration = True
    _validators = frozendict(gamma=lambda gamma: None if gamma is None else check_gamma(gamma))

    def __init__(self, gamma: float | None = None) -> None:
        super().__init__(gamma=gamma)

    def __call__(self, episode: Any, policy: Policy) -> None:
        """Count the steps of one episode, or of an `Episodes`, and update the values."""
        budget = BACKUPS_PER_CALL + BACKUPS_PER_STEP * self._count_steps(episode, policy)
        episode_count, model_size = get_count_totals(policy)
        is_due = episode_count % (1 + TYPICAL_SWEEP_COUNT * model_size // budget) == 0
        objective = make_objective(self.gamma)
        if is_due or isinstance(episode, Episodes) or policy._objective != objective:
            policy._update_values(objective)

    def _count_steps(self, episode: Any, policy: Policy) -> int:
        """Count one episode, or an `Episodes`, without planning. Return the number of steps."""
        previous_steps = self._usable_steps
        super().__call__(episode, policy)
        return self._usable_steps - previous_steps

    @property
    def supports_native_engine(self) -> bool:
        return type(self).__call__ is CertaintyEquivalence.__call__

    def _make_divergence_error(self, cause: str) -> ValueError:
        return ValueError(f"{cause}, so values diverge with gamma=1; lower gamma, or omit it")

    def _create_rule(self) -> CountingRule:
        return CountingRule(1.0, self.truncation)


class CountingLearner(Learner):
    """Counts into the table of `explorer`, and leaves the planning to `train`."""

    truncation = "bootstrap"

    def __init__(self, explorer: Explorer) -> None:
        self._rule = CountingRule(1.0, self.truncation, explorer=explorer)
