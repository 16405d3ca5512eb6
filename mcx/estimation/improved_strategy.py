"""The tabular strategy that `improve_policy` returns."""

import math
from collections.abc import Hashable, Sequence
from itertools import repeat
from typing import final

import numpy as np
from scipy.sparse import csr_array

from mcx._core.episodes import PairVocabulary
from mcx.common.labels import describe_label_types, have_compatible_types
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.types import FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.estimation.learnt_strategy import LearntStrategy
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.policies.base_strategy import Lookup, Mask, make_row_lookup


@final
class ImprovedStrategy(LearntStrategy):
    """A table of probabilities for the logged states, masks and actions.

    The probability that a logged state has left over, and all of it in any other state, follows
    the `behaviour` passed to `improve_policy`. Without one it is divided among the other legal
    actions of the log, in proportion to `fill_weights`. If those are None the strategy defers to
    the logger, and raises ValueError when asked for a probability that the log does not determine.
    """

    def __init__(
        self, dataset: LoggedDataset, probabilities: FloatArray, fill_weights: FloatArray | None
    ) -> None:
        super().__init__(dataset)
        self._behaviour = dataset.options.behaviour_strategy
        self._fill_weights = fill_weights
        self.defers = fill_weights is None
        self._action_indices = {action: index for index, action in enumerate(self._actions)}
        # An entry is an index into `_probabilities`, or 0 for a pair that was never logged.
        self._table = csr_array(
            (np.arange(1, len(probabilities) + 1), (dataset.pair_contexts, dataset.pair_actions)),
            (dataset.context_count, len(self._actions)),
        )
        self._probabilities = np.append(0, probabilities)
        contexts, states = self._logged_contexts, self._logged_states
        self._mask_contexts: dict[tuple[Hashable, bytes], int] = {}
        if self._legal is not None:
            keys = zip(states, map(bytes, self._legal[contexts]), strict=True)
            self._mask_contexts = dict(zip(keys, contexts.tolist(), strict=True))
        # A state with several masks maps to its most visited context.
        order = np.argsort(dataset.context_visits[contexts], kind="stable").tolist()
        self._state_contexts = {states[row]: int(contexts[row]) for row in order}

    @property
    def actions(self) -> Labels:
        """The actions of the logger."""
        return (self._behaviour and self._behaviour.actions) or self._actions

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        """Return the probabilities [state, action]. See `Strategy.compute_probabilities`."""
        rows = self._compute_rows(states, actions, mask)
        if (row := find_first(np.isnan(rows).any(axis=1))) is not None:
            raise _make_deferral_error(states[row])
        return rows

    def _make_lookup(self, actions: Labels | None) -> Lookup:
        columns = self._require_actions(actions)

        def compute_row(state: Hashable, mask: bytes | None) -> list[float]:
            legal = None if mask is None else np.frombuffer(mask, bool)[None]
            return list(self._compute_rows([state], columns, legal)[0].tolist())

        read_row = make_row_lookup(compute_row, columns)

        def lookup(state: Hashable, action: Hashable, mask: bytes | None = None) -> float:
            if math.isnan(probability := read_row(state, action, mask)):
                raise _make_deferral_error(state)
            return probability

        return lookup

    def _compute_rows(self, states: Labels, actions: Labels, mask: Mask) -> FloatArray:
        columns = _find_indices(self._action_indices, actions)
        is_known = columns >= 0
        contexts = _find_indices(self._state_contexts, states)
        legal = np.ones((len(states), len(actions)), bool) if mask is None else mask.copy()
        is_logged_mask = np.zeros(len(states), bool)
        if self._legal is not None and mask is None:
            legal[contexts >= 0] = self._legal[contexts[contexts >= 0]][:, columns] & is_known
            is_logged_mask = contexts >= 0
        elif self._legal is not None:
            own_masks = np.zeros((len(states), len(self._actions)), bool)
            own_masks[:, columns[is_known]] = legal[:, is_known]
            keys = list(zip(states, map(bytes, own_masks), strict=True))
            exact = _find_indices(self._mask_contexts, keys)
            is_logged_mask = exact >= 0
            contexts = exact if self._behaviour else np.where(is_logged_mask, exact, contexts)

        entries = self._table[contexts].toarray()[:, columns] * is_known * (contexts >= 0)[:, None]
        # Under a logged mask, the logger's own choice of illegal actions is retained.
        rows = self._probabilities[entries] * (legal | is_logged_mask[:, None])
        remainders = 1 - rows.sum(axis=1)
        partial = np.flatnonzero(remainders > STRATEGY_SUM_TOLERANCE)
        is_open = entries[partial] == 0
        if self._behaviour is None:
            is_open &= legal[partial] & is_known
            if self._fill_weights is None:
                weights = np.where(is_open.sum(axis=1, keepdims=True) > 1, np.nan, 1)
            else:
                weights = self._fill_weights[columns]
        else:
            partial_states = [states[row] for row in partial.tolist()]
            weights = self._behaviour.compute_probabilities(partial_states, actions, legal[partial])
        rows[partial] += _normalize_rows(np.where(is_open, weights, 0)) * remainders[partial, None]
        return _normalize_rows(np.where(rows.any(axis=1, keepdims=True), rows, legal))

    def validate_labels(
        self,
        states: Labels,
        actions: Labels | None = None,
        *,
        source: str = "environment",
        is_sample: bool = False,
    ) -> None:
        """Raise ValueError if the labels do not match the log's. See `Strategy.validate_labels`."""
        super().validate_labels(states, actions, source=source)
        if states and not any(state in self._state_contexts for state in states):
            known = list(self._state_contexts)
            if not (is_sample and have_compatible_types(states, known)):
                raise ValueError(
                    f"the log has none of the states of the {source}, such as {states[0]!r} "
                    f"({describe_label_types(states)}); its states are like {known[0]!r}"
                )

    def __repr__(self) -> str:
        return (
            f"<ImprovedStrategy: {len(self._state_contexts):,} states, "
            f"{len(self.actions):,} actions>"
        )

    def _gather_probabilities(self, pairs: PairVocabulary) -> FloatArray | None:
        contexts = _find_indices(self._state_contexts, pairs.states)[pairs.pair_state]
        columns = _find_indices(self._action_indices, pairs.actions)[pairs.pair_action]
        if len(pairs) == 0 or min(contexts.min(), columns.min()) < 0:
            return None
        entries = self._table[contexts, columns]
        probabilities = self._probabilities[entries]
        return probabilities if entries.all() and not np.isnan(probabilities).any() else None


def _make_deferral_error(state: Hashable) -> ValueError:
    return ValueError(
        f"the strategy defers to the logger in state {state!r:.200}, where the log does not "
        "determine its probabilities. Ask the logger, or pass it to improve_policy as behaviour"
    )


def _find_indices[Key](indices: dict[Key, int], keys: Sequence[Key]) -> IndexArray:
    """Return the index of each key, or -1 where it is missing."""
    return np.fromiter(map(indices.get, keys, repeat(-1)), np.intp, len(keys))


def _normalize_rows(weights: FloatArray) -> FloatArray:
    """Scale each nonzero row to sum to 1."""
    sums = weights.sum(axis=1, keepdims=True)
    return np.asarray(weights / np.where(sums > 0, sums, 1))
