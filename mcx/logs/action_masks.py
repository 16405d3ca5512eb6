"""Read a column of action masks."""

import ast
import re
from contextlib import suppress
from typing import Any

import numpy as np

from mcx.common.labels import describe_label_types, have_compatible_types, normalize_label
from mcx.common.types import IndexArray, Labels
from mcx.data.action_masks import ActionMasks
from mcx.logs.column import LogColumn
from mcx.logs.grouping import EpisodeRows
from mcx.logs.label_parsing import LITERAL_ERRORS


def read_action_masks(
    column: LogColumn, action_labels: Labels, actions: IndexArray, rows: EpisodeRows
) -> ActionMasks | None:
    """Read cells that list the legal actions, or that hold a 0 or 1 for each integer action.

    An empty cell allows every action.
    """
    filled = np.flatnonzero(~column.find_empty_cells())
    if not len(filled):
        return None
    cells, filled_codes = column.encode_cells(filled)
    codes = np.full(len(actions), len(cells), np.int32)
    codes[filled] = filled_codes
    masks = list(map(_parse_mask, cells))
    column.reject_rows(
        np.array([*(mask is None for mask in masks), False])[codes],
        lambda row: f"{cells[codes[row]]!r} is not a list; pass action_mask=False to ignore it",
    )
    all_actions = list(dict.fromkeys(action for mask in masks for action in mask))
    width, *other_widths = set(map(len, masks))
    are_flags = set(all_actions) <= {0, 1} and width > 1 and not other_widths
    if are_flags and set(masks) <= {(0, 1), (1, 0)}:
        # These may list both actions. They do if all are alike, or as flags bar a logged action.
        is_flagged = np.array([[mask[1] == label for label in action_labels] for mask in masks])
        are_flags = len(set(masks)) > 1 and bool(is_flagged[filled_codes, actions[filled]].all())
    if are_flags:
        masks, all_actions = [np.flatnonzero(mask).tolist() for mask in masks], list(range(width))
    column.reject_rows(
        np.array([*(not mask for mask in masks), False])[codes], lambda _: "no action is legal"
    )
    logged = [action_labels[code] for code in np.flatnonzero(np.bincount(actions)).tolist()]
    if not have_compatible_types(logged, all_actions):
        column.raise_error(
            filled.item(0),
            f"the mask is over actions of type {describe_label_types(all_actions)}, but the logged "
            f"actions are {describe_label_types(logged)}; declare their type in dtypes",
        )
    all_actions = list(dict.fromkeys(all_actions + logged))
    with suppress(TypeError):
        all_actions = sorted(all_actions)
    indices = {action: index for index, action in enumerate(all_actions)}
    table = np.zeros((codes.max() + 1, len(all_actions)), bool)
    for flags, mask in zip(table, [*masks, all_actions], strict=False):
        flags[[indices[action] for action in mask]] = True
    return ActionMasks(all_actions, table, rows.sort(codes))


def _parse_mask(cell: Any) -> Any:
    """Return the tuple that a cell holds or spells in Python, JSON or NumPy syntax, or None."""
    if isinstance(cell, str):
        text = cell.strip()
        if re.fullmatch(r"\[(?i:[\d\s,.]|true|false)*\]", text):
            text = f"[{','.join(re.findall(r'[\w.]+', text.title()))}]"
        with suppress(*LITERAL_ERRORS):
            cell = normalize_label(ast.literal_eval(text), flatten_lists=False)
    return tuple(cell) if isinstance(cell, tuple | frozenset) else None
