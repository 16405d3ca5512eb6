"""A target policy can be evaluated only if the behaviour takes every action that it does."""

from typing import Any

from numpy.typing import NDArray

from mcx.common.types import BoolArray, FloatArray, Labels
from mcx.common.validation import find_first
from mcx.policies.strategies import Strategy


def check_coverage(
    states: Labels,
    actions: Labels,
    target: FloatArray,
    behaviour: NDArray[Any],
    behaviour_name: str = "the behaviour",
) -> None:
    """Raise ValueError unless `behaviour` is positive wherever `target` is, by [state, action]."""
    if (pair := find_first((target > 0) & (behaviour == 0))) is not None:
        state, action = divmod(pair, len(actions))
        raise ValueError(
            f"in state {states[state]!r} the target takes action {actions[action]!r}, which "
            f"{behaviour_name} never does, so its value cannot be learnt"
        )


def compute_covered_target(
    target: Strategy, behaviour: Strategy | None, actions: Labels, states: Labels, masks: BoolArray
) -> FloatArray:
    """Return the target's checked probabilities. A behaviour of None takes every legal action."""
    probabilities = target.compute_probabilities(states, actions, masks)
    taken = masks if behaviour is None else behaviour.compute_probabilities(states, actions, masks)
    check_coverage(states, actions, probabilities, taken)
    return probabilities
