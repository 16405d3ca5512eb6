"""What the strategies that `improve_policy` returns have in common."""

import zlib
from collections.abc import Hashable
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc
lazy import pandas as pd

from mcx.common.optional_packages import require_package
from mcx.common.types import BoolArray, FloatArray, Labels
from mcx.data.episodes import Episodes
from mcx.data.label_codes import decode_labels
from mcx.estimation.logged_dataset import LoggedDataset
from mcx.policies.strategies import Mask, Strategy

_MIN_EXPECTED_DIFFERENCES = 14  # independent logs then have none with probability 1e-6
_SIGNIFICANCE = 1e-6
_MAX_SHARED_SHARE = 0.01
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class LearntStrategy(Strategy):
    """A strategy that was chosen from `dataset`, which therefore cannot show its value."""

    _actions: Labels

    def __init__(self, dataset: LoggedDataset) -> None:
        self._actions = tuple(dataset.actions)
        self._logged_contexts = np.flatnonzero(dataset.context_visits)
        codes = dataset.context_states[self._logged_contexts]
        self._logged_states = decode_labels(dataset.episodes.vocabulary.states, codes)
        self._legal = dataset.legal
        self._state_names = dataset.episodes.state_names or ()
        self._episode_hashes: NDArray[np.uint64] | None = None

    def remember_episodes(self, episodes: Episodes) -> None:
        """Make `check_episodes` refuse `episodes`."""
        self._episode_hashes = _hash_episodes(episodes)

    def check_episodes(self, episodes: Episodes) -> None:
        """Raise ValueError if `episodes` overlap the remembered ones, or reorder their fields."""
        names, own_names = episodes.state_names or (), self._state_names
        if names != own_names and set(names) == set(own_names):
            raise ValueError(f"the target needs the state columns {own_names}, got {names}")
        hashes = self._episode_hashes
        if hashes is not None and _have_overlap(hashes, _hash_episodes(episodes)):
            raise ValueError(
                f"improve_policy learnt the target from episodes={episodes!r}, which would "
                "overstate its value. Read the result's gain, which comes from held-out episodes, "
                "or pass other episodes"
            )

    def validate_labels(
        self,
        states: Labels,
        actions: Labels | None = None,
        *,
        source: str = "environment",
        is_sample: bool = False,
    ) -> None:
        """Raise ValueError if the labels do not match the log's. See `Strategy.validate_labels`."""
        if actions is not None and (missing := set(self._actions) - set(actions)):
            raise ValueError(
                f"the logged action {missing.pop()!r} is not among the actions of the {source}, "
                f"{list(actions)!r:.200}"
            )

    def to_frame(self) -> pd.DataFrame:
        """Convert to a pandas DataFrame of probabilities.

        Returns
        -------
        pandas.DataFrame
            A row for each logged state and a column for each action. If a state was logged with
            several action masks, the index has a second level that holds the legal actions. An
            entry is NaN where the strategy defers to a logger that the log does not determine.
        """
        require_package("pandas", "to_frame", "logs")
        states, actions = self._logged_states, self.actions or ()
        legal: BoolArray | None = None
        index = pd.Index(states, name="state", tupleize_cols=False)
        if self._legal is not None:
            actions, legal = self._actions, self._legal[self._logged_contexts]
        if legal is not None and index.has_duplicates:
            legal_actions: list[Hashable] = [tuple(compress(actions, row)) for row in legal]
            masks = pd.Index(legal_actions, name="legal_actions", tupleize_cols=False)
            index = pd.MultiIndex.from_arrays([index, masks])
        columns = pd.Index(list(actions), name="action", tupleize_cols=False)
        return pd.DataFrame(self._compute_rows(states, actions, legal), index, columns)

    def _compute_rows(self, states: Labels, actions: Labels, mask: Mask) -> FloatArray:
        """Like `compute_probabilities`, with NaN for a probability that is not known."""
        return self.compute_probabilities(states, actions, mask)


def _have_overlap(*hashes: NDArray[np.uint64]) -> bool:
    """Return whether two logs have more equal episodes than independent ones plausibly would."""
    smaller, larger = sorted(hashes, key=len)
    _, kinds = np.unique(np.concatenate([smaller, larger]), return_inverse=True)
    totals = np.bincount(kinds)
    counts = np.bincount(kinds[: len(smaller)], minlength=len(totals))
    rate = len(smaller) / len(kinds)  # with which an independent episode is in the smaller log
    is_included = (2 * counts <= totals).all()
    if is_included and bdtrc(totals // 2, totals, rate).sum() > _MIN_EXPECTED_DIFFERENCES:
        return True
    twin_count, shared_count = np.sum(totals == 2), np.sum((totals == 2) & (counts == 1))
    p_value = bdtrc(shared_count - 1, twin_count, 2 * rate * (1 - rate))
    return bool(shared_count > _MAX_SHARED_SHARE * len(smaller) and p_value < _SIGNIFICANCE)


def _hash_episodes(episodes: Episodes) -> NDArray[np.uint64]:
    """Return a hash of each episode's states, actions and rewards, equal in every process."""
    vocabulary, pairs = episodes.vocabulary, episodes.pair_codes
    starts = np.cumsum(episodes.lengths) - episodes.lengths
    columns = [(np.arange(episodes.steps) - np.repeat(starts, episodes.lengths)).astype(np.uint64)]
    for labels, codes in (
        (vocabulary.states, vocabulary.pair_state),
        (vocabulary.actions, vocabulary.pair_action),
    ):
        checksums = np.array([zlib.crc32(ascii(label).encode()) for label in labels], np.uint64)
        columns.append(checksums[codes][pairs])
    hashes = np.zeros(episodes.steps, np.uint64)
    for column in *columns, episodes.rewards.view(np.uint64):
        hashes = (hashes ^ column ^ (column >> 32)) * _HASH_MULTIPLIER
        hashes ^= hashes >> 32
    return np.add.reduceat(hashes, starts)
