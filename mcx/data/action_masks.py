"""The legal actions at each step."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcx._core.episodes import copy_indices, encode_labels
from mcx.common.types import BoolArray, Labels
from mcx.common.validation import find_first

type ActionSet = frozenset[Hashable]


class ActionMasks:
    """A column of action masks, stored as an index into the distinct masks.

    Parameters
    ----------
    actions : sequence
        The action label of each column of `table`.
    table : array_like of bool, shape (mask_count, len(actions))
        True where the action is legal. Equal rows are merged.
    indices : array_like of int, shape (step_count,), optional
        Each step's row of `table`, in time order. By default `table` has one row per step.

    Raises
    ------
    ValueError
        If the shapes disagree, an index is out of range, or a step has no legal action.

    Examples
    --------
    >>> ActionMasks(["stay", "go"], [[1, 0], [1, 1], [1, 0]]).indices.tolist()
    [0, 1, 0]
    """

    __slots__ = ("actions", "indices", "table")

    actions: tuple[Hashable, ...]
    table: BoolArray
    indices: NDArray[np.int32]

    def __init__(
        self, actions: Iterable[Hashable], table: ArrayLike, indices: ArrayLike | None = None
    ) -> None:
        actions, flags = tuple(actions), np.asarray(table)
        if not actions or len(set(actions)) < len(actions):
            raise ValueError(f"actions must be non-empty and distinct, got {actions!r:.200}")
        if flags.ndim != 2 or flags.shape[1] != len(actions) or flags.dtype.kind not in "biuf":
            raise ValueError(
                f"action masks must be flags of shape (row_count, {len(actions)}), "
                f"got {flags.dtype} of shape {flags.shape}"
            )
        rows, codes = encode_labels(_convert_to_bytes(flags != 0))
        if indices is not None:
            codes = codes[copy_indices("indices", indices, 0, len(codes))]
        self._assign(actions, rows, codes)

    @classmethod
    def from_bytes(cls, actions: Iterable[Hashable], masks: Iterable[bytes]) -> Self:
        """Build from one `bytes` object per step, with a 0 or 1 for each action."""
        self = object.__new__(cls)
        self._assign(tuple(actions), *encode_labels(masks))
        return self

    def _assign(self, actions: tuple[Hashable, ...], rows: list[Any], indices: Any) -> None:
        empty = bytes(len(actions))
        if empty in rows and (step := find_first(indices == rows.index(empty))) is not None:
            raise ValueError(f"row {step}: the action mask allows none of {actions!r:.200}")
        self.actions, self.indices = actions, indices
        self.table = np.frombuffer(b"".join(rows), bool).reshape(len(rows), len(actions))
        self.indices.flags.writeable = False

    def to_bytes(self) -> list[bytes]:
        """Return one `bytes` object per step, with a 0 or 1 for each action."""
        rows = _convert_to_bytes(self.table)
        return [rows[index] for index in self.indices.tolist()]

    def list_distinct_sets(self) -> list[ActionSet]:
        """Return the legal actions of each row of `table`."""
        return [frozenset(compress(self.actions, row)) for row in self.table.tolist()]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, steps: slice | NDArray[Any]) -> Self:
        table, indices = self.table, self.indices[steps]
        if len(table) > len(indices):
            return type(self)(self.actions, table[indices])
        return type(self)(self.actions, table, indices)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ActionMasks):
            return NotImplemented
        return self.actions == other.actions and self.to_bytes() == other.to_bytes()

    __hash__ = None  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.actions, self.table, self.indices)

    def __repr__(self) -> str:
        return (
            f"<ActionMasks: {len(self):,} steps, {len(self.actions):,} actions, "
            f"{len(self.table):,} distinct masks>"
        )


def _convert_to_bytes(table: BoolArray) -> list[bytes]:
    rows: list[bytes] = np.ascontiguousarray(table).view(f"V{table.shape[1]}").ravel().tolist()
    return rows


def parse_final_actions(actions: Any) -> ActionSet | None:
    """Validate the `final_legal_actions` of one episode."""
    if actions is None or (type(actions) is frozenset and actions):
        return actions
    message = "final_legal_actions must be a non-empty collection of action labels"
    try:
        labels = None if isinstance(actions, str | bytes) else frozenset(actions)
    except TypeError:
        labels = None
    if not labels:
        raise (TypeError if labels is None else ValueError)(f"{message}, got {actions!r:.80}")
    return labels


def concatenate_masks(
    columns: Sequence[ActionMasks | None], step_counts: Sequence[int], taken_actions: Labels
) -> ActionMasks | None:
    """Join mask columns over the union of their actions and `taken_actions`.

    A column that is None stands for `step_counts[i]` steps at which every action is legal.
    """
    present = [masks for masks in columns if masks is not None]
    if not present:
        return None
    action_lists = dict.fromkeys(masks.actions for masks in present)
    if len(present) < len(columns):
        action_lists[tuple(taken_actions)] = None
    actions = tuple(dict.fromkeys(action for labels in action_lists for action in labels))
    column_of = {action: column for column, action in enumerate(actions)}
    tables, indices, row_count = [np.ones((1, len(actions)), bool)], [], 1
    for masks, step_count in zip(columns, step_counts, strict=True):
        if masks is None:
            indices.append(np.zeros(step_count, np.int32))
            continue
        if len(masks) != step_count:
            raise ValueError(f"action_masks must have {step_count} rows, got {len(masks)}")
        table = masks.table
        if masks.actions != actions:
            table = np.zeros((len(table), len(actions)), bool)
            table[:, [column_of[action] for action in masks.actions]] = masks.table
        tables.append(table)
        indices.append(masks.indices + row_count)
        row_count += len(table)
    first_row = int(len(present) == len(columns))  # drop the all-legal row if it is unused
    return ActionMasks(
        actions, np.concatenate(tables[first_row:]), np.concatenate(indices) - first_row
    )
