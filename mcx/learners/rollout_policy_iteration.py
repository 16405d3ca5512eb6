"""Monte Carlo control of a network, for simulators that are too large for a table."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

from mcx._core.network import MAX_LAYER_COUNT
from mcx.common.limits import MAX_HIDDEN_SIZE
from mcx.common.validation import check_count, check_gamma
from mcx.learners.base import Learner
from mcx.policies.policy import Policy


def _check_hidden_sizes(sizes: Any) -> tuple[int, ...]:
    if isinstance(sizes, str | bytes | Set | Mapping) or not isinstance(sizes, Iterable):
        raise TypeError(f"hidden_sizes must be a sequence such as (32, 32), got {sizes!r}")
    sizes = tuple(sizes)
    check_count("len(hidden_sizes)", len(sizes), 0, MAX_LAYER_COUNT - 1)
    return tuple(
        check_count(f"hidden_sizes[{index}]", size, 1, MAX_HIDDEN_SIZE)
        for index, size in enumerate(sizes)
    )


class RolloutPolicyIteration(Learner):
    """Improves a `NetworkPolicy` by rollouts of several actions from the states that it visits.

    The rollouts from one state share their random numbers, so it works only in `train`, on an
    `envs.Simulator`. It is the default learner of a simulator without `states=`.

    Parameters
    ----------
    hidden_sizes : sequence of int, default (32, 32)
        The number of ReLU units in each hidden layer of a new network.
    gamma : float, optional
        Discount factor, in [0, 1]. By default `train`'s.

    Raises
    ------
    TypeError, ValueError
        If an argument is invalid.
    """

    hidden_sizes: tuple[int, ...]
    gamma: float | None  # type: ignore[assignment]

    _validators = frozendict(
        hidden_sizes=_check_hidden_sizes,
        gamma=lambda gamma: None if gamma is None else check_gamma(gamma),
    )

    def __init__(self, hidden_sizes: Iterable[int] = (32, 32), gamma: float | None = None) -> None:
        super().__init__(hidden_sizes=hidden_sizes, gamma=gamma)

    def __call__(self, episode: Any, policy: Policy) -> None:
        """Raise TypeError, because a finished episode cannot be branched."""
        raise TypeError(
            "RolloutPolicyIteration cannot learn from a given episode; pass it to train, with an "
            "mcx.envs.Simulator"
        )
