"""Read the selected columns of a pandas, Polars or Arrow table."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
lazy import polars as pl

from mcx.data.dataframe_export import NONE_IS_A_LABEL
from mcx.logs.column import LogColumn, LogTable
from mcx.logs.selection import TIME, ColumnKey, Columns, ColumnSelection


def read_dataframe(source: Any, selection: ColumnSelection) -> LogTable:
    none_is_label = False
    if hasattr(source, "iloc") and source.ndim == 2:
        columns = _read_pandas(source, selection)
        none_is_label = NONE_IS_A_LABEL in source.attrs
    elif hasattr(source, "collect_schema"):
        columns = _read_polars(source.lazy(), selection)
    elif hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
        table = pa.table(source)
        indices = selection.resolve(table.column_names, table.schema.types, "source")
        columns = {key: table[i] for key, i in indices.items()}
    else:
        raise TypeError(
            "source must be a path, a pandas, Polars or Arrow table, or a Minari dataset, "
            f"got {type(source).__name__}"
        )
    return LogTable(
        LogColumn(
            *key, cells, selection.get_dtype(*key), selection.notation, none_is_label=none_is_label
        )
        for key, cells in columns.items()
    )


def _read_pandas(frame: Any, selection: ColumnSelection) -> Columns:
    def convert_series(series: Any) -> Any:
        dtype = series.cat.categories.dtype if series.dtype == "category" else series.dtype
        is_dense_number = dtype.kind in "biufMm" and not hasattr(series, "sparse")
        if is_dense_number or hasattr(dtype, "storage"):  # string and Arrow dtypes
            return pa.array(series)
        return np.where(series.isna(), None, series.to_numpy(object))

    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    samples = list(frame.iloc[0]) if len(frame) else [None] * len(frame.columns)
    indices = selection.resolve(list(frame.columns), samples, "source")
    return {key: convert_series(frame.iloc[:, i]) for key, i in indices.items()}


def _read_polars(frame: Any, selection: ColumnSelection) -> Columns:
    def convert_series(series: Any) -> Any:
        has_no_arrow_type = series.dtype.is_object() or series.dtype in (pl.Int128, pl.UInt128)
        return np.fromiter(series, object) if has_no_arrow_type else series.to_arrow()

    schema = frame.collect_schema()
    is_scalar = [not (dtype.is_nested() or dtype.is_object()) for dtype in schema.dtypes()]
    samples = [pa.string() if flag else None for flag in is_scalar]
    indices = selection.resolve(schema.names(), samples, "source")

    def collect_columns(keys: list[ColumnKey]) -> Columns:
        # Selected by index, since Polars reads a name such as "*" or "^a$" as a pattern.
        distinct = sorted({indices[key] for key in keys})
        table = frame.select(pl.nth(distinct)).collect()
        return {key: convert_series(table.to_series(distinct.index(indices[key]))) for key in keys}

    with suppress(pl.exceptions.PolarsError):  # an unused column of a lazy frame may be invalid
        return collect_columns(list(indices))
    return collect_columns([key for key in indices if key[0] != TIME])
