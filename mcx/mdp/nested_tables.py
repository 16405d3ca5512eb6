"""Read a transition table in Gymnasium's form, `P[state][action]`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mcx.mdp.array_tables import read_start
from mcx.mdp.finite_mdp import Outcome, TransitionTable, collect_transitions


def read_table(P: Any, start: Any) -> TransitionTable:
    """Return the normalised table of the arguments of `TabularEnv`."""
    rows = {state: _as_mapping(row, f"P[{state!r}]") for state, row in _as_mapping(P, "P").items()}
    states = _order_labels(rows, "state")
    actions = _order_labels({action: None for row in rows.values() for action in row}, "action")
    indices = {state: index for index, state in enumerate(states)}

    def list_outcomes(state: Hashable, action: Hashable) -> Iterable[Outcome]:
        if action not in rows[state]:
            return ()
        outcomes = rows[state][action]
        if not isinstance(outcomes, list | tuple | np.ndarray) or not len(outcomes):
            raise ValueError(
                f"state {state!r}, action {action!r}: expected a list of outcomes whose "
                f"probabilities sum to 1, not {outcomes!r} (omit an illegal action)"
            )
        return outcomes

    return collect_transitions(
        states,
        actions,
        read_start(start, states),
        list_outcomes,
        lambda outcome: indices[outcome[1]],
    )


def _as_mapping(level: Any, name: str) -> Mapping[Any, Any]:
    if isinstance(level, Mapping):
        return level
    if isinstance(level, list | tuple | np.ndarray):
        return dict(enumerate(level))
    raise TypeError(f"{name} must be a dict or a list, not {type(level).__name__}")


def _order_labels(labels: Mapping[Any, Any], kind: str) -> Sequence[Hashable]:
    """Return consecutive integers as a range, and other labels in the order given."""
    if not labels:
        raise ValueError(f"P has no {kind}s")
    if all(type(label) is int or isinstance(label, np.integer) for label in labels):
        low, high = int(min(labels)), int(max(labels))
        if high - low + 1 == len(labels) and max(-low, high) < 2**62:
            return range(low, high + 1)
    for label in labels:
        if label != label:
            raise ValueError(f"P has the {kind} {label!r}, which is not equal to itself")
    return tuple(labels)
