"""Read the selected keys of a JSON Lines file or of a JSON array of objects."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from itertools import batched
from operator import getitem
from typing import Any

import numpy as np
import pyarrow as pa

from mcx.logs.log_file import EmptyFileError, LogFile
from mcx.logs.selection import Columns, ColumnSelection

_BATCH_SIZE = 10_000
_NON_SPACE = re.compile(r"\S")


def read_json(file: LogFile, selection: ColumnSelection) -> Columns:
    # Arrow's JSON reader is not used: it rejects a key with values of two types, and converts
    # text that resembles a date.
    header: dict[str, Any] = {}  # the last value of each key
    cells: dict[str, list[Any]] = {}
    row_count = 0
    paths = {name for _, name in selection.required if isinstance(name, str) and "." in name}
    for records in batched(_iterate_records(file), _BATCH_SIZE, strict=False):
        for record in records:
            for path in paths:
                _copy_nested_value(record, path)
            header |= record
        for key, sample in header.items():
            if key not in cells and selection.may_select(key, sample):
                cells[key] = [None] * row_count
        for key, column in cells.items():
            column += [record.get(key) for record in records]
        row_count += len(records)
    if not row_count:
        raise EmptyFileError(f"{file.path} is empty: it has no records")
    names = list(header)
    indices = selection.resolve(names, list(header.values()), str(file.path))
    return {key: _to_array(cells[names[index]]) for key, index in indices.items()}


def _copy_nested_value(record: dict[str, Any], path: str) -> None:
    """Make the value at a path such as "context.tier" a key of `record`, if it has one."""
    with suppress(KeyError, TypeError):
        record.setdefault(path, reduce(getitem, path.split("."), record))


def _iterate_records(file: LogFile) -> Iterator[dict[str, Any]]:
    # NaN, which Python's json module writes, is an empty cell.
    decoder = json.JSONDecoder(parse_constant=lambda text: None if text == "NaN" else float(text))
    with file.open_text() as stream:
        for line_number, line in enumerate(stream, 1):
            text = line.strip()
            if text == "{" or text.startswith("["):  # an indented object or an array
                text = (line + stream.read()).strip()
            end = 0
            try:
                while end < len(text):
                    start = _NON_SPACE.search(text, end).start() if end else 0  # type: ignore[union-attr]
                    value, end = decoder.raw_decode(text, start)
                    for record in value if type(value) is list else [value]:
                        if type(record) is not dict:
                            raise json.JSONDecodeError("Expecting an object", text, start)
                        yield record
            except json.JSONDecodeError as error:
                location = f"line {line_number + error.lineno - 1}, column {error.colno}"
                raise ValueError(
                    f"cannot read {file.path} as JSON: {location}: {error.msg}"
                ) from None


def _to_array(cells: list[Any]) -> Any:
    """Return an Arrow array if the cells have one scalar type, else an object array."""
    types = set(map(type, cells)) - {type(None)}
    if types in ({str}, {float}, {bool}, {int}):
        try:
            return pa.chunked_array([cells])
        except OverflowError, UnicodeError:
            pass
    return np.fromiter(cells, object, len(cells))
