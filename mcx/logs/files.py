"""Read the selected columns of a file, a directory or a glob pattern."""

import glob
import re
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
lazy import pyarrow.parquet as pq

from mcx.logs.column import LogColumn, LogTable
from mcx.logs.csv_format import read_csv
from mcx.logs.json_format import read_json
from mcx.logs.log_file import EmptyFileError, LogFile, is_log_file
from mcx.logs.selection import NUMBER_PARAMETERS, TIME, ColumnKey, Columns, ColumnSelection


def read_files(source: Path, selection: ColumnSelection, encoding: str) -> LogTable:
    files = [LogFile.from_path(path, encoding) for path in _list_paths(source)]
    if other := next((file for file in files if file.file_format != files[0].file_format), None):
        raise ValueError(
            f"source={str(source)!r} mixes formats: {files[0].path} and {other.path}. "
            "Pass a glob pattern that matches one format"
        )
    names, parts = [], []
    for file in files:
        try:
            constants, stored = selection.split_constants(_parse_partitions(file.path, source))
            parts.append(_read_file(file, stored, constants))
            names.append(str(file.path))
        except EmptyFileError:
            if not parts and file is files[-1]:
                raise
    row_counts = [len(next(iter(part.values()))) for part in parts]
    columns = {}
    keys = dict.fromkeys(key for part in parts for key in part)
    for key in dict.fromkeys(key for key in [*selection.required, *keys] if key in keys):
        lacking = [name for name, part in zip(names, parts, strict=True) if key not in part]
        with suppress(ValueError) if key[0] == TIME else nullcontext():  # it is only checked
            if lacking:
                raise ValueError(
                    f"{lacking[0]}: {key[0]} column {key[1]!r} is missing from the header row, but "
                    f"other files have it; pass {key[0]}=False to ignore it"
                )
            columns[key] = _concatenate([part[key] for part in parts], key, names)
    file_format = files[0].file_format
    used = (cells for (parameter, _), cells in columns.items() if parameter != TIME)
    types = {getattr(cells, "type", None) for cells in used} - {pa.bool_()}
    # If even the rewards of a JSON file are strings, the labels' types are unknown.
    is_untyped = file_format == "csv" or (file_format == "json" and types == {pa.string()})
    offsets = [0, *accumulate(row_counts[:-1])]
    return LogTable(
        LogColumn(
            *key,
            cells,
            selection.get_dtype(*key),
            selection.notation,
            names,
            offsets,
            is_from_text=file_format != "parquet" or key in constants,
            is_untyped=is_untyped or key in constants,
        )
        for key, cells in columns.items()
    )


def _list_paths(source: Path) -> list[Path]:
    """Return the files in natural order (part-2 before part-10). An existing path is no pattern."""
    if source.is_dir():
        paths = [path for path in _list_visible(source.rglob("*"), source) if is_log_file(path)]
    elif source.exists():
        return [source]
    else:
        # The longest existing prefix is literal, so that a directory may be named "logs [old]".
        root = next(parent for parent in source.parents if parent.exists())
        pattern = source.relative_to(root)
        matches = [root / each for each in glob.glob(str(pattern), root_dir=root, recursive=True)]
        paths = _list_visible(matches, root)
        if "**" not in pattern.parts:  # a hidden file that it names may be a log
            paths += [x for x in set(matches) - set(paths) if x.is_file() and is_log_file(x)]
    if not paths:
        raise FileNotFoundError(
            f"source={str(source)!r} matches no CSV, JSON Lines or Parquet file"
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def _list_visible(paths: Iterable[Path], root: Path) -> list[Path]:
    """Return the files among `paths`, without such as _SUCCESS."""
    return [
        path
        for path in paths
        if path.is_file() and not any(part[0] in "_." for part in path.relative_to(root).parts)
    ]


def _parse_partitions(path: Path, source: Path) -> dict[str, str]:
    """Return the columns that Hive-style directories such as `version=2` define."""
    pairs = (part.partition("=") for part in path.parent.parts if part not in source.parts)
    return {name: unquote(value) for name, separator, value in pairs if separator}


def _read_file(
    file: LogFile, selection: ColumnSelection, constants: dict[ColumnKey, str]
) -> Columns:
    read = {"csv": read_csv, "json": read_json, "parquet": _read_parquet}[file.file_format]
    try:
        columns = read(file, selection)
    except UnicodeError as error:
        raise ValueError(
            f"cannot read {file.path} with encoding={file.encoding!r}: {error}. Pass the file's "
            "encoding, such as encoding='cp1252' for a Western European export from Excel"
        ) from None
    except (pa.ArrowException, OSError, RecursionError) as error:
        raise ValueError(f"cannot read {file.path} as {file.file_format}: {error}") from None
    row_count = len(next(iter(columns.values())))
    for key, value in constants.items():
        cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
        columns[key] = pa.chunked_array([pa.repeat(cell, row_count)])
    return columns


def _read_parquet(file: LogFile, selection: ColumnSelection) -> Columns:
    metadata = pq.read_metadata(file.path)
    schema = metadata.schema.to_arrow_schema()
    # pandas stores a RangeIndex in the metadata, not as a column.
    ranges = {
        index["name"]: range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] and index["name"] not in schema.names
    }
    header = schema.names + [name for name in ranges if len(ranges[name]) == metadata.num_rows]
    indices = selection.resolve(header, schema.types + [None] * len(ranges), str(file.path))
    names = {key: header[index] for key, index in indices.items()}
    with pq.ParquetFile(file.path, metadata=metadata) as parquet:
        table = parquet.read(list(set(names.values()) - set(ranges)))
    for name in ranges.keys() & names.values():
        values = ranges[name]
        table = table.append_column(
            name, pa.array(np.arange(values.start, values.stop, values.step))
        )
    return {key: table[name] for key, name in names.items()}


def _concatenate(parts: list[Any], key: ColumnKey, file_names: list[str]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if any(isinstance(part, np.ndarray) for part in parts):
        lists = (part if isinstance(part, np.ndarray) else part.to_pylist() for part in parts)
        return np.concatenate([np.fromiter(cells, object) for cells in lists])
    if len({part.type for part in parts}) > 1:
        parts = [p.cast(p.type.value_type) if pa.types.is_dictionary(p.type) else p for p in parts]
        # A CSV file's numbers are still text if they are in a local notation.
        if key[0] in NUMBER_PARAMETERS and any(part.type == pa.string() for part in parts):
            parts = [part.cast(pa.string()) for part in parts]
    try:
        tables = [pa.table([part], ["cells"]) for part in parts]
        return pa.concat_tables(tables, promote_options="permissive")[0]
    except pa.ArrowException:
        types = {str(part.type): name for part, name in zip(parts, file_names, strict=True)}
        raise ValueError(f"{key[0]} column {key[1]!r} has incompatible types: {types}") from None
