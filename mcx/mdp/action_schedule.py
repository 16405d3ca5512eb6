"""The actions and values of a time-dependent policy."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mcx.common.labels import normalize_label
from mcx.common.limits import MAX_SCHEDULE_ENTRIES
from mcx.common.types import FloatArray, IndexArray
from mcx.common.validation import check_count

NO_ACTION = -1


def check_schedule_size(horizon: int, state_count: int) -> None:
    """Raise ValueError if a time-dependent policy of this size exceeds the limit."""
    if horizon * state_count > MAX_SCHEDULE_ENTRIES:
        raise ValueError(
            f"time_dependent=True allows {MAX_SCHEDULE_ENTRIES:,} steps times states, not "
            f"{horizon:,} times {state_count:,}: lower max_steps"
        )


def get_action_dtype(action_count: int) -> np.dtype[Any]:
    """Return the smallest signed integer type that holds the index of every action."""
    return np.min_scalar_type(-max(action_count, 1))


@dataclass(frozen=True, eq=False)
class ActionSchedule:
    """An action and a value for each step and state. It is immutable, so policies can share it."""

    states: Sequence[Hashable]
    actions: Sequence[Hashable]
    action_indices: NDArray[np.signedinteger]  # [time, state]: an index of `actions`, or NO_ACTION
    values: FloatArray  # [time, state]

    def __post_init__(self) -> None:
        self.action_indices.flags.writeable = self.values.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.states, self.actions, self.action_indices, self.values)

    @classmethod
    def from_pairs(
        cls,
        states: Sequence[Hashable],
        actions: Sequence[Hashable],
        pair_action: IndexArray,
        pairs: IndexArray,
        values: FloatArray,
    ) -> Self:
        """Label the `pairs` and `values` of a time-dependent `Solution`.

        `pair_action[pair]` is the index in `actions` of each pair of the MDP that was solved.
        """
        indices = np.append(pair_action, np.int64(NO_ACTION)).astype(get_action_dtype(len(actions)))
        return cls(states, actions, indices[pairs], values)

    @property
    def horizon(self) -> int:
        return len(self.values)

    @cached_property
    def _state_indices(self) -> dict[Hashable, int]:
        return {state: index for index, state in enumerate(self.states)}

    def find_state(self, state: Any) -> int | None:
        """Return the index of a label or of a raw observation, or None if it is unknown."""
        try:
            return self._state_indices[state]
        except KeyError, TypeError:
            return self._state_indices.get(normalize_label(state))

    def get_entry(self, state: Any, t: int | None) -> tuple[Any, float | None]:
        """Return the action and the value at step `t`, or two Nones if the state is unknown."""
        if t is None:
            raise ValueError(
                "the policy is time-dependent, so its best action and value need a step t from 0 "
                f"to {self.horizon - 1:,}, not t=None"
            )
        t = check_count("t", t, 0, self.horizon - 1)
        index = self.find_state(state)
        if index is None or self.action_indices[t, index] == NO_ACTION:
            return None, None
        return self.actions[self.action_indices.item(t, index)], self.values.item(t, index)
