"""A single episode and its returns."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from mcx._core import episodes as core
from mcx.common.types import FloatArray
from mcx.common.validation import check_flag, check_gamma
from mcx.data.action_masks import ActionMasks, ActionSet, parse_final_actions
from mcx.data.column_validation import parse_rewards

type Step = Sequence[Any]


def returns(rewards: ArrayLike, gamma: float = 1.0) -> FloatArray:
    """Compute the return that follows each step of one episode.

    Parameters
    ----------
    rewards : array_like
        The rewards, in time order.
    gamma : float, default 1.0
        Discount factor.

    Returns
    -------
    ndarray
        G_t for each step t.

    Raises
    ------
    ValueError
        If a reward is not finite, or `gamma` is outside [0, 1].

    Examples
    --------
    >>> returns([1, 2, 4], gamma=0.5)
    array([3., 4., 4.])
    """
    return core.returns(parse_rewards(rewards, "step {}".format), check_gamma(gamma))


@dataclass(init=False)
class Episode(Sequence[Step]):
    """One episode, which may be truncated.

    Parameters
    ----------
    steps : iterable
        Each step is (state, action, reward) or (state, action, reward, probability).
    terminated : bool, default True
        False if the episode was truncated.
    final_state : Hashable, optional
        The state after the last step of a truncated episode.
    action_masks : ActionMasks, optional
        The legal actions at each step.
    final_legal_actions : collection, optional
        The labels of the actions that are legal in `final_state`, which a learner bootstraps from.

    Raises
    ------
    TypeError
        If `terminated` is not a bool, or `action_masks` is not an `ActionMasks`.
    TypeError, ValueError
        If `final_legal_actions` is not a non-empty collection of labels.
    """

    steps: list[Step]
    terminated: bool
    final_state: Hashable
    action_masks: ActionMasks | None = field(default=None, repr=False, compare=False)
    final_legal_actions: ActionSet | None = field(default=None, repr=False, compare=False)

    def __init__(
        self,
        steps: Iterable[Step],
        terminated: bool = True,
        final_state: Hashable = None,
        action_masks: ActionMasks | None = None,
        final_legal_actions: Iterable[Hashable] | None = None,
    ) -> None:
        self.steps = list(steps)
        self.terminated = check_flag("terminated", terminated)
        self.final_state = final_state
        if not (action_masks is None or isinstance(action_masks, ActionMasks)):
            raise TypeError(
                "action_masks must be an mcx.ActionMasks(actions, table), where table has a row of "
                f"flags for each step, got {action_masks!r:.80}"
            )
        self.action_masks = action_masks
        self.final_legal_actions = parse_final_actions(final_legal_actions)

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, index: Any) -> Any:
        return self.steps[index]

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)
