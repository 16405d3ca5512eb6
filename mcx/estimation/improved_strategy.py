"""The strategy that `improve_policy` returns."""

from collections.abc import Hashable, Sequence
from itertools import compress, repeat
from typing import final

import numpy as np
from scipy.sparse import csr_array
lazy import pandas as pd

from mcx._core.episodes import PairVocabulary
from mcx.common.labels import describe_label_types, have_compatible_types
from mcx.common.limits import STRATEGY_SUM_TOLERANCE
from mcx.common.optional_packages import require_package
from mcx.common.types import FloatArray, IndexArray, Labels
from mcx.data.label_codes import decode_labels
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.policies.strategies import Mask, Strategy


@final
class ImprovedStrategy(Strategy):
    """A table of probabilities for the logged states, masks and actions.

    The probability that a logged state has left over, and all of it in any other state, follows
    the `behaviour` passed to `improve_policy`. Without one it is divided evenly among the other
    legal actions that occur in the log.
    """

    _actions: Labels

    def __init__(self, dataset: LoggedDataset, probabilities: FloatArray) -> None:
        self._actions = tuple(dataset.actions)
        self._legal = dataset.legal
        self._behaviour = dataset.options.behaviour_strategy
        self._action_indices = {action: index for index, action in enumerate(self._actions)}
        # An entry is an index into `_probabilities`, or 0 for a pair that was never logged.
        self._table = csr_array(
            (np.arange(1, len(probabilities) + 1), (dataset.pair_contexts, dataset.pair_actions)),
            (dataset.context_count, len(self._actions)),
        )
        self._probabilities = np.append(0, probabilities)
        visits = dataset.context_visits
        contexts = np.flatnonzero(visits)
        states = decode_labels(dataset.episodes.vocabulary.states, dataset.context_states[contexts])
        self._contexts = dict(zip(contexts.tolist(), states, strict=True))
        self._mask_contexts: dict[tuple[Hashable, bytes], int] = {}
        if self._legal is not None:
            masks = map(bytes, self._legal[contexts])
            self._mask_contexts = dict(
                zip(zip(states, masks, strict=True), self._contexts, strict=True)
            )
        # A state with several masks maps to its most visited context.
        by_visits = contexts[np.argsort(visits[contexts], kind="stable")].tolist()
        self._state_contexts = {self._contexts[context]: context for context in by_visits}

    @property
    def actions(self) -> Labels:
        """The actions of the logger."""
        return (self._behaviour and self._behaviour.actions) or self._actions

    def compute_probabilities(
        self, states: Labels, actions: Labels, mask: Mask = None
    ) -> FloatArray:
        """Return the probabilities [state, action]. See `Strategy.compute_probabilities`."""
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
        if self._behaviour is None:
            weights = 1.0 * (legal[partial] & is_known)
        else:
            partial_states = [states[row] for row in partial.tolist()]
            weights = self._behaviour.compute_probabilities(partial_states, actions, legal[partial])
        rows[partial] += (
            _normalize_rows(weights * (entries[partial] == 0)) * remainders[partial, None]
        )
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
        if actions is not None and (missing := self._action_indices.keys() - set(actions)):
            raise ValueError(
                f"the logged action {missing.pop()!r} is not among the actions of the {source}, "
                f"{list(actions)!r:.200}"
            )
        if states and not any(state in self._state_contexts for state in states):
            known = list(self._state_contexts)
            if not (is_sample and have_compatible_types(states, known)):
                raise ValueError(
                    f"the log has none of the states of the {source}, such as {states[0]!r} "
                    f"({describe_label_types(states)}); its states are like {known[0]!r}"
                )

    def to_frame(self) -> pd.DataFrame:
        """Convert to a pandas DataFrame of probabilities.

        Returns
        -------
        pandas.DataFrame
            A row for each logged state and a column for each action. If a state was logged with
            several action masks, the index has a second level that holds the legal actions.
        """
        require_package("pandas", "to_frame", "logs")
        states, actions, legal = list(self._contexts.values()), self.actions, None
        index = pd.Index(states, name="state", tupleize_cols=False)
        if self._legal is not None and len(states) > len(self._state_contexts):
            actions, legal = self._actions, self._legal[list(self._contexts)]
            legal_actions = [tuple(compress(actions, row)) for row in legal]
            masks = pd.Index(legal_actions, name="legal_actions", tupleize_cols=False)
            index = pd.MultiIndex.from_arrays([index, masks])
        columns = pd.Index(list(actions), name="action", tupleize_cols=False)
        return pd.DataFrame(self.compute_probabilities(states, actions, legal), index, columns)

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
        return self._probabilities[entries] if entries.all() else None


def _find_indices[Key](indices: dict[Key, int], keys: Sequence[Key]) -> IndexArray:
    """Return the index of each key, or -1 where it is missing."""
    return np.fromiter(map(indices.get, keys, repeat(-1)), np.intp, len(keys))


def _normalize_rows(weights: FloatArray) -> FloatArray:
    """Scale each nonzero row to sum to 1."""
    sums = weights.sum(axis=1, keepdims=True)
    return np.asarray(weights / np.where(sums > 0, sums, 1))
