"""Read the selected columns of a file, a directory or a glob pattern."""

import glob
import re
from dataclasses import replace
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
from mcx.logs.log_file import FORMATS_BY_SUFFIX, LogFile, get_format_suffix
from mcx.logs.selection import NUMBER_PARAMETERS, TIME, ColumnKey, Columns, ColumnSelection


def read_files(source: Path, selection: ColumnSelection, encoding: str) -> LogTable:
    files = [LogFile.from_path(path, encoding) for path in _list_paths(source)]
    if other := next((file for file in files if file.file_format != files[0].file_format), None):
        raise ValueError(
            f"source={str(source)!r} mixes formats: {files[0].path} and {other.path}. "
            "Pass a glob pattern that matches one format"
        )
    partitions = [_parse_partitions(file.path, source) for file in files]
    parts = [_read_file(file, selection, p) for file, p in zip(files, partitions, strict=True)]
    names = [str(file.path) for file in files]
    row_counts = [len(next(iter(part.values()))) for part in parts]
    columns = {}
    for key in dict.fromkeys(key for part in parts for key in part):
        lacking = [name for name, part in zip(names, parts, strict=True) if key not in part]
        if not lacking:
            columns[key] = _concatenate([part[key] for part in parts], key, names)
        elif key[0] != TIME:
            raise ValueError(
                f"{lacking[0]}: {key[0]} column {key[1]!r} is missing from the header row, but "
                f"other files have it; pass {key[0]}=False to ignore it"
            )
    file_format = files[0].file_format
    types = {getattr(cells, "type", None) for cells in columns.values()} - {pa.bool_()}
    # If even the rewards of a JSON file are strings, the labels' types are unknown.
    is_untyped = file_format == "csv" or (file_format == "json" and types == {pa.string()})
    offsets = [0, *accumulate(row_counts[:-1])]
    return LogTable(
        LogColumn(
            *key,
            cells,
            selection.get_dtype(*key),
            names,
            offsets,
            is_from_text=file_format != "parquet" or key[1] in partitions[0],
            is_untyped=is_untyped or key[1] in partitions[0],
        )
        for key, cells in columns.items()
    )


def _list_paths(source: Path) -> list[Path]:
    """Return the files in natural order (part-2 before part-10). An existing path is no pattern."""
    if source.is_dir():
        paths = [
            path
            for path in source.rglob("*")
            if get_format_suffix(path) in FORMATS_BY_SUFFIX
            and not any(part.startswith(("_", ".")) for part in path.relative_to(source).parts)
        ]
    elif source.exists():
        return [source]
    else:
        # The longest existing prefix is literal, so that a directory may be named "logs [old]".
        root = next(parent for parent in source.parents if parent.exists())
        matches = glob.glob(str(source.relative_to(root)), root_dir=root, recursive=True)
        paths = [root / match for match in matches]
    if not (paths := [path for path in paths if path.is_file()]):
        raise FileNotFoundError(
            f"source={str(source)!r} matches no CSV, JSON Lines or Parquet file"
        )
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


def _parse_partitions(path: Path, source: Path) -> dict[str, str]:
    """Return the columns that Hive-style directories such as `version=2` define."""
    pairs = (part.partition("=") for part in path.parent.parts if part not in source.parts)
    return {name: unquote(value) for name, separator, value in pairs if separator}


def _read_file(file: LogFile, selection: ColumnSelection, partitions: dict[str, str]) -> Columns:
    stored = replace(
        selection,
        required=[key for key in selection.required if key[1] not in partitions],
        dtypes={name: dtype for name, dtype in selection.dtypes.items() if name not in partitions},
    )
    read = {"csv": read_csv, "json": read_json, "parquet": _read_parquet}[file.file_format]
    try:
        columns = read(file, stored)
    except UnicodeError as error:
        raise ValueError(
            f"cannot read {file.path} with encoding={file.encoding!r}: {error}. Pass the file's "
            "encoding, such as encoding='cp1252' for a Western European export from Excel"
        ) from None
    except (pa.ArrowException, OSError, RecursionError) as error:
        raise ValueError(f"cannot read {file.path} as {file.file_format}: {error}") from None
    row_count = len(next(iter(columns.values())))
    for key in selection.required:
        if (value := partitions.get(key[1])) is not None:
            cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
            columns[key] = pa.chunked_array([pa.repeat(cell, row_count)])
    return {key: columns[key] for key in [*selection.required, *columns]}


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
