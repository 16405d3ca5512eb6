"""Columns of integer codes that index a list of labels."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from mcx._core.episodes import encode_labels
from mcx.common.types import IndexArray, Labels
from mcx.data.column_validation import as_column, encode_label_column


def decode_labels(labels: Labels, codes: IndexArray) -> list[Hashable]:
    return [labels[code] for code in codes.tolist()]


def encode_groups(name: str, values: Any) -> IndexArray | None:
    if values is None:
        return None
    return encode_label_column(f"label in {name}", as_column(name, values), "index {}".format)[1]


def merge_equal_labels(name: str, labels: Labels, *columns: Any) -> tuple[Any, ...]:
    """Return distinct labels, and `columns` recoded to index them. A code of -1 is kept."""
    if isinstance(labels, range):
        return labels, *columns
    distinct, codes = encode_labels(labels, lambda _: f"the {name}")
    if len(distinct) == len(labels):
        return distinct, *columns
    codes = np.append(codes, np.int32(-1))
    return distinct, *(None if column is None else codes[column] for column in columns)


def drop_unused_labels(labels: Labels, *columns: IndexArray) -> tuple[Any, ...]:
    """Like `merge_equal_labels`, but keep only the labels in use if they outnumber the rows."""
    if len(labels) <= len(columns[0]):
        return labels, *columns
    used = np.unique(np.concatenate([[-1], *columns]))
    return decode_labels(labels, used[1:]), *(
        np.searchsorted(used, column) - 1 for column in columns
    )
