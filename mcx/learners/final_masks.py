"""The legal actions of a final state that was recorded without them.

They are those of the steps in that state, in any call of a learner with the same policy.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mcx.data.action_masks import ActionMasks, ActionSet
from mcx.data.episode import Episode
from mcx.data.episodes import Episodes
from mcx.policies.policy import Policy

VARYING: ActionSet = frozenset()  # replaces the legal actions of a state with several masks

recorded_masks: WeakKeyDictionary[Policy, dict[Hashable, ActionSet]] = WeakKeyDictionary()


class MaskIndex:
    """The legal actions of each state, in `data` and in the earlier data of `policy`."""

    def __init__(self, data: Episode | Episodes, policy: Policy) -> None:
        self._data = data
        self._recorded = recorded_masks.setdefault(policy, {})
        self._added: dict[Hashable, ActionSet] = {}
        if data.action_masks is None:
            return
        try:
            for state, actions in _list_masks(data, data.action_masks):
                if (known := self._get_legal_actions(state)) != actions:
                    self._added[state] = actions if known is None else VARYING
        except TypeError, ValueError, LookupError:
            pass  # the update reports the invalid step, with its location

    def commit(self) -> None:
        """Record the masks of `data` for later calls."""
        self._recorded.update(self._added)

    def complete_final_actions(self) -> Any:
        """Return `data.final_legal_actions`, with the missing ones inferred where there are masks.

        Raises
        ------
        ValueError
            If the state of a missing one has had several masks.
        """
        data = self._data
        if isinstance(data, Episode):
            if data.terminated or data.final_legal_actions or not data.steps:
                return data.final_legal_actions
            with suppress(TypeError):  # the update reports an unhashable state
                return self._infer_actions(data.final_state, f"step {len(data) - 1}")
            return None
        if data.terminated.all():
            return None
        column = data.final_legal_actions
        actions = [None] * len(data) if column is None else column.tolist()
        for index in np.flatnonzero(~data.terminated & (data.final_codes >= 0)).tolist():
            if actions[index] is None:
                state = data.vocabulary.states[data.final_codes[index]]
                actions[index] = self._infer_actions(state, f"episode {index}")
        return actions

    def _get_legal_actions(self, state: Hashable) -> ActionSet | None:
        return self._added.get(state, self._recorded.get(state))

    def _infer_actions(self, final_state: Hashable, location: str) -> ActionSet | None:
        actions = self._get_legal_actions(final_state)
        if actions == VARYING:
            raise ValueError(
                f"{location}: the action mask of the final state {final_state!r} varies between "
                "visits, so the actions to bootstrap from are unknown; give final_legal_actions, "
                "or choose truncation='terminal' or 'skip'"
            )
        return actions


def _list_masks(data: Episode | Episodes, masks: ActionMasks) -> list[tuple[Hashable, ActionSet]]:
    """Return (state, legal actions) for each step of an episode, or each pair of a batch."""
    sets = [*masks.list_distinct_sets(), VARYING]
    if isinstance(data, Episode):
        return [(step[0], sets[k]) for step, k in zip(data, masks.indices.tolist(), strict=True)]
    labels, states = data.vocabulary.states, data.vocabulary.pair_state.tolist()
    indices = data._store.find_constants_by_pair(masks.indices).tolist()
    return [(labels[state], sets[k]) for state, k in zip(states, indices, strict=True)]
