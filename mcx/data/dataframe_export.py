"""Conversion of episodes to a pandas DataFrame that `read_episodes` reads back unchanged."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from mcx.common.labels import normalize_label
from mcx.common.optional_packages import require_package
from mcx.common.types import Labels
from mcx.data.action_masks import ActionMasks

NONE_IS_A_LABEL = "mcx: None is a label"  # a key of DataFrame.attrs; otherwise None is missing


def build_frame(
    columns: Mapping[str, NDArray[Any]],
    extra_columns: Mapping[str, NDArray[Any]],
    none_is_a_label: bool,
) -> pd.DataFrame:
    """Return a DataFrame of `columns` and of `extra_columns`, whose names the user chose."""
    if duplicates := sorted(columns.keys() & extra_columns.keys()):
        raise ValueError(f"target_probabilities must not reuse the column names {duplicates}")
    require_package("pandas", "to_frame", "logs")
    # Without explicit dtypes, pandas would convert None in a text column to NaN.
    columns = {**columns, **extra_columns}
    frame = pd.DataFrame({name: pd.Series(x, dtype=x.dtype) for name, x in columns.items()})
    if none_is_a_label:
        frame.attrs[NONE_IS_A_LABEL] = True
    return frame


def build_label_array(labels: Labels) -> NDArray[Any]:
    """Return a numeric array if that preserves every label, else an object array."""
    labels = [normalize_label(x) if isinstance(x, tuple | np.generic) else x for x in labels]
    types = set(map(type, labels))
    if types in ({int}, {float}, {bool}):
        typed = np.array(labels)
        if typed.tolist() == labels and type(typed[:1].tolist()[0]) in types:
            return typed
    return np.fromiter(labels, object, len(labels))


def build_mask_column(masks: ActionMasks) -> NDArray[np.object_]:
    """Return each step's tuple of legal actions, as text if the labels are Python literals."""
    actions = tuple(build_label_array(masks.actions).tolist())
    cells: list[Any] = [tuple(compress(actions, row)) for row in masks.table.tolist()]
    with suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(actions)) == actions:
            cells = list(map(repr, cells))
    column: NDArray[np.object_] = np.fromiter(cells, object, len(cells))[masks.indices]
    return column
