"""Read the selected columns of a CSV file.

Arrow parses a regular file. A file with blank, ragged or multi-line rows, or with rows that are
not data, goes to the standard library's parser, which is slower but reports misplaced quotes.
"""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mcx.logs.column import TEXT_DICTIONARY
from mcx.logs.log_file import EmptyFileError, LogFile
from mcx.logs.selection import (
    DEFAULT_EPISODE,
    NUMBER_PARAMETERS,
    TIME,
    Columns,
    ColumnSelection,
    normalize_name,
)

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 100
_MAX_HEADER_OFFSET = 100_000
_MAX_CELL_LENGTH = 1 << 26
_BLOCK_SIZE = 1 << 20
_TOTALS_ROW = re.compile(r"\W*((grand |sub)?totals?|sum)[: \"]*([,;\t|]|$)", re.IGNORECASE)
_ALPHANUMERIC = re.compile(r"[^\W_]")


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    header: list[str]
    header_line: int  # the number of lines up to and including the header
    first_row: list[str]


def read_csv(file: LogFile, selection: ColumnSelection) -> Columns:
    names = {normalize_name(key[1]) for key in selection.required if key != DEFAULT_EPISODE}
    layout = _find_header(file, names)
    samples = layout.first_row + [""] * len(layout.header)
    indices = selection.resolve(layout.header, samples, str(file.path))
    # Semicolons often go with decimal commas, and then 1.250 needs a closer look.
    decimal = selection.notation.decimal
    has_points = decimal == "." or (decimal is None and layout.delimiter != ";")
    types = dict.fromkeys(indices.values(), pa.float64() if has_points else pa.string())
    for (parameter, _), index in indices.items():
        if parameter not in NUMBER_PARAMETERS:
            is_time = parameter in ("step", TIME)
            types[index] = pa.string() if is_time else TEXT_DICTIONARY
    reward_index = next(i for (parameter, _), i in indices.items() if parameter == "reward")
    line_count, has_padded_quotes, last_line = _scan_lines(file, layout)
    table = None
    if not has_padded_quotes:
        table = _parse_regular(file, layout, types, reward_index, line_count is not None)
    # Arrow accepts an unclosed quote, and merges the lines that follow it into one cell.
    if table is None or line_count not in (None, len(table)):
        table = _parse_irregular(file, layout, list(types), has_padded_quotes)
    if len(table) > 1 and _TOTALS_ROW.match(last_line):
        table = _remove_totals_row(
            file, table, [str(indices[key]) for key in selection.required if key in indices]
        )
    return {key: table[str(index)] for key, index in indices.items()}


def _find_header(file: LogFile, expected_names: set[str]) -> _Layout:
    """Find the row and the delimiter that give the most of `expected_names`."""
    with file.open_text() as stream:
        lines = stream.read(_MAX_HEADER_OFFSET).split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE]
    best, best_score = None, (0, 0)
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            score = len(expected_names.intersection(map(normalize_name, row))), sum(map(bool, row))
            if score[0] == len(expected_names):
                return _Layout(delimiter, row, reader.line_num, next(reader, []))
            if score > best_score:
                best, best_score = _Layout(delimiter, row, reader.line_num, []), score
    if best is None:
        raise EmptyFileError(f"{file.path} is empty: it has no header row")
    return best


def _scan_lines(file: LogFile, layout: _Layout) -> tuple[int | None, bool, str]:
    """Return the count of non-empty lines below the header (None if the file has no quotes),
    whether a space precedes an opening quote, and the last line."""
    last_bytes, has_quotes = b"", False
    with file.open_utf8() as stream:
        for block in iter(partial(stream.read, _BLOCK_SIZE), b""):
            last_bytes, has_quotes = last_bytes[-4096:] + block[-4096:], has_quotes or b'"' in block
    last_text = last_bytes.decode(errors="replace")
    last_line = last_text.replace("\r", "\n").rstrip().rpartition("\n")[2]
    if not has_quotes:
        return None, False, last_line
    line_count, padded_quote = 0, re.compile(re.escape(layout.delimiter) + ' +"(?!")')
    with file.open_text() as stream:
        list(islice(stream, layout.header_line))
        while text := stream.read(_BLOCK_SIZE) + stream.readline():
            if ' "' in text and padded_quote.search(text):
                return None, True, last_line
            lines = text.split("\n")
            line_count += len(lines) - lines.count("")
    return line_count, False, last_line


def _parse_regular(
    file: LogFile, layout: _Layout, types: dict[int, Any], reward_index: int, has_quotes: bool
) -> Any:
    """Return None unless every row has the header's length and a reward."""
    column_names = list(map(str, range(len(layout.header))))
    read_options = pa.csv.ReadOptions(skip_rows=layout.header_line, column_names=column_names)
    parse_options = pa.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=has_quotes)
    for number_type in pa.float64(), pa.string():
        column_types = {str(i): number_type if t == pa.float64() else t for i, t in types.items()}
        convert_options = pa.csv.ConvertOptions(
            column_types=column_types,
            include_columns=list(column_types),
            null_values=["", " "],
            strings_can_be_null=True,
        )
        with suppress(pa.ArrowInvalid):
            table = pa.csv.read_csv(file.open_utf8(), read_options, parse_options, convert_options)
            rewards = table[str(reward_index)]
            if rewards.type != pa.float64():
                rewards = pc.match_substring_regex(rewards.cast(pa.string()), r"\d")
                return table if pc.all(rewards, skip_nulls=False).as_py() else None
            return None if rewards.null_count else table
    return None


def _parse_irregular(file: LogFile, layout: _Layout, indices: list[int], skip_spaces: bool) -> Any:
    schema = pa.schema([(str(index), pa.string()) for index in indices])
    rows = _iterate_data_rows(file, layout, skip_spaces)
    selected = ([row[i] if row[i].strip() else None for i in indices] for row in rows)
    batches = (list(zip(*batch, strict=True)) for batch in batched(selected, 10_000, strict=False))
    previous_limit = csv.field_size_limit(_MAX_CELL_LENGTH)
    try:
        return pa.Table.from_batches((pa.record_batch(batch, schema) for batch in batches), schema)
    finally:
        csv.field_size_limit(previous_limit)


def _iterate_data_rows(file: LogFile, layout: _Layout, skip_spaces: bool) -> Iterator[list[str]]:
    """Yield rows padded to the header's length, without blank rows and repeated headers."""
    header = [name.strip() for name in layout.header]
    width = max(i for i, name in enumerate(header) if name) + 1
    row_number = 1
    with file.open_text() as stream:
        lines = islice(stream, layout.header_line, None)
        reader = csv.reader(
            lines, delimiter=layout.delimiter, skipinitialspace=skip_spaces, strict=True
        )
        try:
            for row in reader:
                row += [""] * (len(header) - len(row))
                is_header = header[0] in row[0] and [x.strip(" \ufeff") for x in row] == header
                if is_header or not any(map(_ALPHANUMERIC.search, row)):
                    continue
                if "".join(row[width:]).strip():
                    cause = "more cells than the header has; is there an unquoted decimal comma?"
                    break
                yield row
                row_number += 1
            else:
                return
        except csv.Error as error:
            cause = f"a quote is misplaced or never closed ({error})"
    raise ValueError(f"{file.path}: row {row_number} (from 1, below the header): {cause}")


def _remove_totals_row(file: LogFile, table: Any, required_names: list[str]) -> Any:
    """Remove a last row that starts with "Total", unless that is a label of other rows too."""
    with file.open_text() as stream:
        if sum(1 for line in stream if _TOTALS_ROW.match(line)) > 1:
            return table
    previous, last = table[-2:].to_pylist()
    if any(last[name] is None and previous[name] is not None for name in required_names):
        return table[:-1]
    raise ValueError(
        f"{file.path}: row {len(table)} (from 1, below the header) is ambiguous: it may be a step "
        "or a totals row. Delete the row, or rename its first label"
    )
