"""Certainty equivalence (Sutton and Barto, Section 6.3)."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np

from mcx._core.learning import CountingRule
from mcx._core.planning import Explorer, get_count_totals
from mcx.common.labels import normalize_label
from mcx.common.types import IndexArray, Labels
from mcx.common.validation import check_gamma
from mcx.data.action_masks import ActionMasks
from mcx.data.episodes import Episodes
from mcx.learners.base import Learner
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.mdp.objectives import make_objective
from mcx.mdp.policy_iteration import has_positive_loop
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
    counted state. Where masks vary, a state's value is the mean over its masks of the best legal
    action's. With ``gamma=1``, a well-sampled loop with a positive reward is a ValueError.

    Parameters
    ----------
    gamma : float, optional
        Discount factor, in [0, 1]. By default the objective is the undiscounted return within the
        time limit. That limit may be inferred: it is the length at which the clock ends episodes.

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
        previous_steps = self._usable_steps
        super().__call__(episode, policy)
        if (masks := getattr(episode, "action_masks", None)) is not None:
            _count_masks(episode, masks, policy)
        budget = BACKUPS_PER_CALL + BACKUPS_PER_STEP * (self._usable_steps - previous_steps)
        episode_count, model_size = get_count_totals(policy)
        is_due = episode_count % (1 + TYPICAL_SWEEP_COUNT * model_size // budget) == 0
        objective = make_objective(self.gamma)
        is_due = is_due or isinstance(episode, Episodes) or policy._objective != objective
        if is_due and policy._update_values(objective).has_unbounded_values:
            raise self.make_loop_error()

    def validate_mdp(self, mdp: FiniteMDP) -> None:
        super().validate_mdp(mdp)
        if self.gamma == 1 and has_positive_loop(mdp):
            raise self.make_loop_error()

    def make_loop_error(self) -> ValueError:
        """Return the error for values that are unbounded with no discount and no time limit."""
        return self._make_divergence_error("a policy can collect reward for ever in a loop")

    @property
    def supports_native_engine(self) -> bool:
        return type(self).__call__ is CertaintyEquivalence.__call__

    def _make_divergence_error(self, cause: str) -> ValueError:
        return ValueError(f"{cause}, so values diverge with gamma=1; lower gamma, or omit it")

    def _create_rule(self) -> CountingRule:
        return CountingRule(1.0, self.truncation)


def _count_masks(episode: Any, masks: ActionMasks, policy: Policy) -> None:
    states: Labels
    codes: IndexArray
    if isinstance(episode, Episodes):
        states = episode.vocabulary.states
        codes = episode.vocabulary.pair_state[episode.pair_codes]
    else:
        states = [step[0] for step in episode]
        codes = np.arange(len(states))
    is_restricted = ~masks.table.all(axis=1)[masks.indices]
    keys = (codes.astype(np.int64) * len(masks.table) + masks.indices)[is_restricted]
    if not isinstance(mask_counts := policy._mask_counts, Counter):
        mask_counts = policy._mask_counts = Counter()
    for key, count in np.transpose(np.unique_counts(keys)).tolist():
        code, row = divmod(key, len(masks.table))
        legal_actions = tuple(compress(masks.actions, masks.table[row]))
        mask_counts[normalize_label(states[code]), legal_actions] += count


class CountingLearner(Learner):
    """Counts into the table of `explorer`, and leaves the planning to `train`."""

    truncation = "bootstrap"

    def __init__(self, explorer: Explorer) -> None:
        self._rule = CountingRule(1.0, self.truncation, explorer=explorer)
