"""An immutable batch of episodes."""

import operator
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from os import PathLike
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd

from mcx._core.episodes import (
    EpisodeStore,
    PairVocabulary,
    annotate_error,
    copy_indices,
    validate_step,
)
from mcx.common.labels import describe_label_types
from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels
from mcx.common.validation import check_gamma
from mcx.data.action_masks import ActionMasks, concatenate_masks, parse_final_actions
from mcx.data.column_validation import (
    as_column,
    check_column_sizes,
    encode_label_column,
    locate_row,
    parse_lengths,
    parse_probabilities,
    parse_rewards,
    parse_terminated,
)
from mcx.data.dataframe_export import build_frame, build_label_array, build_mask_column
from mcx.data.episode import Episode, Step
from mcx.data.label_codes import (
    decode_labels,
    drop_unused_labels,
    encode_groups,
    merge_equal_labels,
)


class Episodes:
    """An immutable batch of episodes, stored by column.

    An integer index gives an `Episode`. A slice, a boolean mask or a list of indices gives
    `Episodes`.

    Parameters
    ----------
    episodes : iterable
        Each is an `Episode` or a non-empty sequence of steps. Either every step has a probability
        or none has.

    Attributes
    ----------
    terminated : ndarray of bool
        False for each truncated episode.
    action_masks : ActionMasks or None
        The legal actions at each step.
    final_legal_actions : ndarray of object or None
        For each episode, the frozenset of the legal actions in its final state, or None.
    clusters : ndarray of int32 or None
        A code for each episode. Episodes with the same code may be dependent.
    loggers : ndarray of int32 or None
        A code for each step, which identifies the behaviour policy that chose its action.
    target_probabilities : mapping of str to ndarray
        For each named target policy, its probability of each step's action.
    state_names : tuple of str or None
        The name of each field of a state.

    Raises
    ------
    TypeError, ValueError
        If a step is invalid. The message gives its episode and its index.
    """

    terminated: BoolArray
    action_masks: ActionMasks | None
    final_legal_actions: NDArray[np.object_] | None
    clusters: NDArray[np.int32] | None
    loggers: NDArray[np.int32] | None
    target_probabilities: Mapping[str, FloatArray]
    state_names: tuple[str, ...] | None
    _store: EpisodeStore
    _has_final_state: BoolArray

    def __init__(self, episodes: Iterable[Iterable[Step]] = ()) -> None:
        if isinstance(episodes, str | PathLike):
            raise TypeError(f"episodes cannot be a path: read {episodes} with mcx.read_episodes")
        if hasattr(episodes, "columns"):  # a pandas, Polars or Arrow table iterates over columns
            raise TypeError(
                f"episodes cannot be a {type(episodes).__name__}: convert it with mcx.read_episodes"
            )
        wrapped = [e if isinstance(e, Episode) else Episode(e) for e in episodes]
        lengths = [len(episode) for episode in wrapped]
        steps: list[tuple[Any, ...]] = []
        try:
            steps.extend(validate_step(step) for episode in wrapped for step in episode.steps)
        except (TypeError, ValueError) as error:
            raise annotate_error(error, locate_row(lengths, len(steps))) from None
        logged = any(len(step) == 4 for step in steps)
        batch = self.from_arrays(
            [step[0] for step in steps],
            [step[1] for step in steps],
            np.array([step[2] for step in steps]),
            lengths,
            [step[3] if len(step) == 4 else None for step in steps] if logged else None,
            [episode.terminated for episode in wrapped],
            [episode.final_state for episode in wrapped],
            final_legal_actions=[episode.final_legal_actions for episode in wrapped],
        )
        vars(self).update(vars(batch))
        masks = [episode.action_masks for episode in wrapped]
        self.action_masks = concatenate_masks(masks, lengths, self.vocabulary.actions)

    @classmethod
    def from_arrays(
        cls,
        states: Any,
        actions: Any,
        rewards: ArrayLike,
        lengths: ArrayLike,
        probabilities: Any = None,
        terminated: ArrayLike | None = None,
        final_states: Any = None,
        *,
        action_masks: ActionMasks | ArrayLike | None = None,
        final_legal_actions: Iterable[Any] | None = None,
        clusters: Any = None,
        loggers: Any = None,
        target_probabilities: Mapping[str, ArrayLike] | None = None,
        state_names: Iterable[str] | None = None,
    ) -> Self:
        """Build a batch from flat columns, in which the episodes follow one another.

        Parameters
        ----------
        states, actions : sequence or ndarray
            A label for each step. In an array of two or more dimensions, each row becomes a flat
            tuple.
        rewards : array_like
            A reward for each step.
        lengths : array_like of int
            The number of steps in each episode.
        probabilities : array_like, optional
            The behaviour policy's probability of each step's action.
        terminated : array_like of bool, optional
            False for each truncated episode. By default every episode terminated.
        final_states : sequence or ndarray, optional
            For each episode, the state after its last step, or None.
        action_masks : ActionMasks or array_like of bool, optional
            The legal actions at each step. An array is [step, action], for actions 0, 1, ...
        final_legal_actions : iterable, optional
            For each episode, the labels of the legal actions in its final state, or None.
        clusters : sequence, optional
            A label for each episode. Episodes with equal labels may be dependent.
        loggers : sequence, optional
            A label for each step, which identifies the behaviour policy that chose its action.
        target_probabilities : mapping of str to array_like, optional
            For each named target policy, its probability of each step's action.
        state_names : iterable of str, optional
            The name of each field of a state, for the rules that `improve_policy` prints.

        Returns
        -------
        Episodes
            A batch that holds a copy of the data.

        Raises
        ------
        TypeError, ValueError
            If a column has the wrong length or an invalid entry. The message gives its location.
        """
        states, actions = as_column("states", states), as_column("actions", actions)
        lengths = as_column("lengths", lengths)
        locate = partial(locate_row, lengths)
        state_labels, state_codes = encode_label_column("state", states, locate)
        action_labels, action_codes = encode_label_column("action", actions, locate)
        final_codes = None
        if final_states is not None:
            column = as_column("final_states", final_states)
            labels, codes = encode_label_column("final state", column, "episode {}".format)
            is_missing = np.array([label is None for label in labels], bool)[codes]
            final_codes = np.where(is_missing, -1, codes.astype(np.int64) + len(state_labels))
            state_labels = [*state_labels, *labels]
        return cls.from_codes(
            state_labels,
            action_labels,
            state_codes,
            action_codes,
            rewards,
            lengths,
            probabilities,
            terminated,
            final_codes,
            action_masks=action_masks,
            final_legal_actions=final_legal_actions,
            clusters=encode_groups("clusters", clusters),
            loggers=encode_groups("loggers", loggers),
            target_probabilities=target_probabilities,
            state_names=state_names,
        )

    @classmethod
    def from_codes(
        cls,
        state_labels: Labels,
        action_labels: Labels,
        states: IndexArray,
        actions: IndexArray,
        rewards: ArrayLike,
        lengths: ArrayLike,
        probabilities: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        final_states: IndexArray | None = None,
        *,
        action_masks: ActionMasks | ArrayLike | None = None,
        final_legal_actions: Iterable[Any] | None = None,
        clusters: ArrayLike | None = None,
        loggers: ArrayLike | None = None,
        target_probabilities: Mapping[str, ArrayLike] | None = None,
        state_names: Iterable[str] | None = None,
    ) -> Self:
        """Build a batch like `from_arrays`, from columns that are already encoded.

        `states`, `actions` and `final_states` are indices into `state_labels` and `action_labels`,
        with -1 for no final state. `clusters` and `loggers` are non-negative integers.
        """
        lengths, rewards = as_column("lengths", lengths), as_column("rewards", rewards)
        if probabilities is not None:
            probabilities = as_column("probabilities", probabilities)
        flags = None if terminated is None else parse_terminated(terminated)
        finals = None if final_states is None else np.asarray(final_states)
        check_column_sizes("episode", len(lengths), terminated=flags, final_states=finals)
        state_labels, states, finals = merge_equal_labels("state", state_labels, states, finals)
        action_labels, actions = merge_equal_labels("action", action_labels, actions)
        create_store = partial(EpisodeStore, state_labels, action_labels, states, actions)
        endings = None if flags is None else flags.view(np.uint8), finals
        try:  # one compiled pass suffices for valid float64 arrays
            store = create_store(rewards, probabilities, lengths, *endings)  # type: ignore[arg-type]
        except TypeError, ValueError:
            store = None
        if store is None:  # convert the other forms, or raise an error with its location
            lengths, locate = parse_lengths(lengths), partial(locate_row, lengths)
            columns = {"states": states, "actions": actions, "rewards": rewards}
            check_column_sizes("step", int(lengths.sum()), **columns, probabilities=probabilities)
            if probabilities is not None:
                probabilities = parse_probabilities(probabilities, locate)
            store = create_store(parse_rewards(rewards, locate), probabilities, lengths, *endings)

        self = cls.__new__(cls)
        self._store = store
        self.terminated = _freeze(np.ones(len(lengths), bool) if flags is None else flags)
        self._has_final_state = np.zeros(len(lengths), bool) if finals is None else finals >= 0
        self._set_optional_columns(action_masks, clusters, loggers, target_probabilities or {})
        self.final_legal_actions = _parse_final_action_column(final_legal_actions, len(self))
        self.state_names = _parse_state_names(state_names, store.vocabulary.states)
        return self

    def _set_optional_columns(
        self, masks: Any, clusters: Any, loggers: Any, targets: Mapping[str, ArrayLike]
    ) -> None:
        if not (masks is None or isinstance(masks, ActionMasks)):
            masks = ActionMasks(range(np.atleast_1d(masks).shape[-1]), masks)
            if not set(masks.actions).issuperset(self.vocabulary.actions):
                raise ValueError(
                    f"an array as action_masks is for actions 0 to {len(masks.actions) - 1}, got "
                    f"actions {self.vocabulary.actions!r:.200}: pass ActionMasks(actions, array)"
                )
        self.action_masks = masks
        self.clusters = None if clusters is None else copy_indices("clusters", clusters, 0, 2**31)
        self.loggers = None if loggers is None else copy_indices("loggers", loggers, 0, 2**31)
        check_column_sizes("step", self.steps, action_masks=masks, loggers=self.loggers)
        check_column_sizes("episode", len(self), clusters=self.clusters)
        columns = {}
        for name, values in targets.items():
            label = f"target_probabilities[{name!r}]"
            column = as_column(label, values)
            check_column_sizes("step", self.steps, **{label: column})
            column = parse_probabilities(column, self.locate_step, label, may_be_zero=True)
            columns[name] = _freeze(column.copy())
        self.target_probabilities = frozendict(columns)

    @classmethod
    def concatenate(cls, batches: Iterable[Episodes]) -> Self:
        """Join batches in order.

        Parameters
        ----------
        batches : iterable of Episodes
            In a batch without action masks every action counts as legal. The codes of `clusters`
            and `loggers` are kept, so equal codes in two batches name the same group.

        Returns
        -------
        Episodes

        Raises
        ------
        ValueError
            If only some batches have probabilities, clusters, loggers or a target column.
        """
        parts = [batch._get_columns(slice(None)) for batch in batches if len(batch)]
        if not parts:
            return cls()
        state_labels: list[Hashable] = []
        action_labels: list[Hashable] = []
        has_final_actions = any(part["final_legal_actions"] is not None for part in parts)
        for part in parts:
            if part["final_legal_actions"] is None and has_final_actions:
                part["final_legal_actions"] = np.full(len(part["lengths"]), None)
            part["states"] += len(state_labels)
            part["actions"] += len(action_labels)
            part["final_states"][part["final_states"] >= 0] += len(state_labels)
            state_labels += part.pop("state_labels")
            action_labels += part.pop("action_labels")
        masks = concatenate_masks(
            [part.pop("action_masks") for part in parts],
            [len(part["states"]) for part in parts],
            action_labels,
        )
        targets = _concatenate_columns([part.pop("target_probabilities") for part in parts])
        names = {part.pop("state_names") for part in parts}
        return cls.from_codes(
            state_labels,
            action_labels,
            **_concatenate_columns(parts),
            action_masks=masks,
            target_probabilities=targets,
            state_names=names.pop() if len(names) == 1 else None,
        )

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The number of steps in each episode."""
        return _freeze(self._store.get_lengths(np.arange(len(self))))

    @cached_property
    def final_codes(self) -> NDArray[np.int32]:
        """Each episode's final state as an index into `vocabulary.states`, or -1 for none."""
        return _freeze(self._get_final_codes(np.arange(len(self))))

    @property
    def steps(self) -> int:
        """The total number of steps."""
        return self._store.size

    @property
    def vocabulary(self) -> PairVocabulary:
        """The distinct states, actions and state-action pairs, in order of first appearance."""
        return self._store.vocabulary

    @property
    def pair_codes(self) -> NDArray[np.int32]:
        """Each step's index into `vocabulary.pair_state` and `vocabulary.pair_action`."""
        return self._store.columns(np.arange(len(self)), ["pairs"])[0]

    @property
    def states(self) -> list[Hashable]:
        """The state of each step."""
        return decode_labels(self.vocabulary.states, self.vocabulary.pair_state[self.pair_codes])

    @property
    def actions(self) -> list[Hashable]:
        """The action of each step."""
        return decode_labels(self.vocabulary.actions, self.vocabulary.pair_action[self.pair_codes])

    @property
    def rewards(self) -> FloatArray:
        """The reward of each step."""
        return self._store.columns(np.arange(len(self)), ["rewards"])[1]

    @property
    def probabilities(self) -> FloatArray | None:
        """The behaviour policy's probability of each step's action, or None if not logged."""
        return self._store.columns(np.arange(len(self)), ["probabilities"])[2]

    @property
    def logged(self) -> bool:
        """Whether the steps have probabilities."""
        return self._store.logged

    def returns(self, gamma: float = 1.0) -> FloatArray:
        """Return each episode's sum of rewards, discounted by `gamma`, without bootstrapping."""
        return self._store.returns(check_gamma(gamma))

    def locate_step(self, row: int) -> str:
        """Format the episode and step of a row of the flat columns, for an error message."""
        return locate_row(self.lengths, row)

    def locate_pair(self, pair: int) -> str:
        """Format the first occurrence of a pair of `vocabulary`, for an error message."""
        return self.locate_step(int(np.argmax(self.pair_codes == pair)))

    def to_frame(self) -> pd.DataFrame:
        """Convert to a DataFrame with one row per step, which `read_episodes` reads back.

        Returns
        -------
        pandas.DataFrame
            Columns `episode`, `step`, `state`, `action`, `reward` and `probability` (NaN if not
            logged). Where the batch has them: `truncated` and `final_state` (on an episode's last
            row), `action_mask` (the tuple of legal actions, as text), `cluster`, `logger`, and one
            column for each name in `target_probabilities`.

        Raises
        ------
        ImportError
            If pandas is not installed.
        """
        vocabulary, lengths, ends = self.vocabulary, self.lengths, np.cumsum(self.lengths)
        pairs, rewards, probabilities = self._store.columns(np.arange(len(self)))
        states = build_label_array(vocabulary.states)
        columns: dict[str, Any] = {
            "episode": np.repeat(np.arange(len(self)), lengths),
            "step": np.arange(self.steps) - np.repeat(ends - lengths, lengths),
            "state": states[vocabulary.pair_state[pairs]],
            "action": build_label_array(vocabulary.actions)[vocabulary.pair_action[pairs]],
            "reward": rewards,
            "probability": np.full(self.steps, np.nan) if probabilities is None else probabilities,
        }
        if not self.terminated.all():
            columns["truncated"] = np.zeros(self.steps, bool)
            columns["truncated"][ends - 1] = ~self.terminated
        if (has_final := self.final_codes >= 0).any():
            columns["final_state"] = np.full(self.steps, None)
            columns["final_state"][ends[has_final] - 1] = states[self.final_codes[has_final]]
        if self.action_masks is not None:
            columns["action_mask"] = build_mask_column(self.action_masks)
        if self.clusters is not None:
            columns["cluster"] = np.repeat(self.clusters, lengths)
        if self.loggers is not None:
            columns["logger"] = self.loggers
        none_is_a_label = None in vocabulary.states or None in vocabulary.actions
        return build_frame(columns, self.target_probabilities, none_is_a_label)

    def __len__(self) -> int:
        return len(self.terminated)

    @overload
    def __getitem__(self, index: int) -> Episode: ...
    @overload
    def __getitem__(self, index: slice | list[int] | NDArray[Any]) -> Self: ...
    def __getitem__(self, index: Any) -> Episode | Self:
        if isinstance(index, slice) or np.ndim(index):
            return self.from_codes(**self._get_columns(index))
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"episode index {index} is out of range for {len(self)} episodes")
        index = operator.index(index) % len(self)
        pairs, *numbers = self._store.columns([index])
        vocabulary, final, masks = self.vocabulary, self.final_codes[index], self.action_masks
        steps = zip(
            decode_labels(vocabulary.states, vocabulary.pair_state[pairs]),
            decode_labels(vocabulary.actions, vocabulary.pair_action[pairs]),
            *(column.tolist() for column in numbers if column is not None),
            strict=True,
        )
        return Episode(
            steps,
            self.terminated[index],
            None if final < 0 else vocabulary.states[final],
            None if masks is None else masks[self._store.get_rows([index])],
            None if self.final_legal_actions is None else self.final_legal_actions[index],
        )

    def __iter__(self) -> Iterator[Episode]:
        return (self[index] for index in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self).from_codes, **self._get_columns(slice(None))), ()

    def __repr__(self) -> str:
        truncated_count = len(self) - int(self.terminated.sum())
        summary = f"{len(self):,} episodes, {self.steps:,} steps, {truncated_count:,} truncated"
        if len(self):
            summary += f"; states: {describe_label_types(self.vocabulary.states)}"
            summary += f"; actions: {describe_label_types(self.vocabulary.actions)}"
        return f"<Episodes: {summary}>"

    def _get_final_codes(self, selected: IndexArray) -> NDArray[np.int32]:
        return np.where(self._has_final_state[selected], self._store.get_final_states(selected), -1)

    def _get_columns(self, index: Any) -> dict[str, Any]:
        """Return the arguments of `from_codes` for some episodes, in time linear in their size."""
        selected, vocabulary = _resolve_index(index, len(self)), self.vocabulary
        pairs, rewards, probabilities = self._store.columns(selected)
        states, finals = vocabulary.pair_state[pairs], self._get_final_codes(selected)
        state_labels, states, finals = drop_unused_labels(vocabulary.states, states, finals)
        action_labels, actions = drop_unused_labels(
            vocabulary.actions, vocabulary.pair_action[pairs]
        )
        masks, targets = self.action_masks, self.target_probabilities
        has_step_columns = masks is not None or self.loggers is not None or targets
        final_actions = self.final_legal_actions
        rows = self._store.get_rows(selected if has_step_columns else [])
        return {
            "state_labels": state_labels,
            "action_labels": action_labels,
            "states": states,
            "actions": actions,
            "rewards": rewards,
            "lengths": self._store.get_lengths(selected),
            "probabilities": probabilities,
            "terminated": self.terminated[selected],
            "final_states": finals,
            "action_masks": None if masks is None else masks[rows],
            "final_legal_actions": None if final_actions is None else final_actions[selected],
            "clusters": None if self.clusters is None else self.clusters[selected],
            "loggers": None if self.loggers is None else self.loggers[rows],
            "target_probabilities": {name: column[rows] for name, column in targets.items()},
            "state_names": self.state_names,
        }


def _parse_final_action_column(column: Any, episode_count: int) -> NDArray[np.object_] | None:
    if column is None:
        return None
    if not isinstance(column, Iterable):
        raise TypeError(f"final_legal_actions must have an entry for each episode, got {column!r}")
    sets: list[Any] = []
    try:
        sets.extend(map(parse_final_actions, column))
    except (TypeError, ValueError) as error:
        raise annotate_error(error, f"episode {len(sets)}") from None
    check_column_sizes("episode", episode_count, final_legal_actions=sets)
    return _freeze(np.fromiter(sets, object, len(sets))) if any(sets) else None


def _parse_state_names(names: Any, states: Labels) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise TypeError(f"state_names must be a list of names, got {names!r}")
    parsed = tuple(map(str, names))
    if states and len(parsed) not in (1, len(states[0]) if isinstance(states[0], tuple) else 1):
        raise ValueError(f"state_names={parsed!r:.200} does not match the state {states[0]!r:.200}")
    return parsed


def _resolve_index(index: Any, episode_count: int) -> IndexArray:
    if isinstance(index, slice):
        return np.arange(*index.indices(episode_count))
    # Indexing a zero-stride array applies NumPy's checks without a full-size allocation.
    if np.broadcast_to(False, episode_count)[index].ndim != 1:
        raise IndexError(f"index must be one-dimensional, got shape {np.shape(index)}")
    index = np.asarray(index)
    return np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64) % episode_count


def _freeze[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    array.flags.writeable = False
    return array


def _concatenate_columns(parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    columns = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        arrays = [part[name] for part in parts if part.get(name) is not None]
        if 0 < len(arrays) < len(parts):
            raise ValueError(f"some of the batches have {name} and some have none")
        columns[name] = np.concatenate(arrays) if arrays else None
    return columns
