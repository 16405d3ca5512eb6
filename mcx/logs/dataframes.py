"""Read the selected columns of a pandas, Polars or Arrow table."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
lazy import polars as pl

from mcx.data.dataframe_export import NONE_IS_A_LABEL
from mcx.logs.number_parsing import DATE
from mcx.logs.selection import Columns, ColumnSelection
from mcx.logs.table import LogTable


def read_dataframe(source: Any, selection: ColumnSelection) -> LogTable:
    if hasattr(source, "iloc") and source.ndim == 2:
        none_is_label = NONE_IS_A_LABEL in source.attrs
        return LogTable(
            _read_pandas(source, selection), selection.dtypes, none_is_label=none_is_label
        )
    if hasattr(source, "collect_schema"):
        return LogTable(_read_polars(source.lazy(), selection), selection.dtypes)
    if hasattr(source, "__arrow_c_stream__") and not hasattr(source, "dtype"):
        table = pa.table(source)
        date_names = [field.name for field in table.schema if pa.types.is_temporal(field.type)]
        indices = selection.resolve(table.column_names, "source", date_names)
        return LogTable({key: table[i] for key, i in indices.items()}, selection.dtypes)
    raise TypeError(
        "source must be a path, a pandas, Polars or Arrow table, or a Minari dataset, "
        f"got {type(source).__name__}"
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
    first_row = frame.iloc[0].items() if len(frame) else ()
    date_names = [name for name, cell in first_row if re.match(DATE, str(cell))]
    indices = selection.resolve(list(frame.columns), "source", date_names)
    return {key: convert_series(frame.iloc[:, i]) for key, i in indices.items()}


def _read_polars(frame: Any, selection: ColumnSelection) -> Columns:
    def convert_series(series: Any) -> Any:
        return np.fromiter(series, object) if series.dtype.is_object() else series.to_arrow()

    schema = frame.collect_schema()
    date_names = [name for name, dtype in schema.items() if dtype.is_temporal()]
    indices = selection.resolve(schema.names(), "source", date_names)
    # Selected by index, since Polars reads a name such as "*" or "^a$" as a pattern.
    distinct = sorted(set(indices.values()))
    collected = frame.select(pl.nth(distinct)).collect()
    return {
        key: convert_series(collected.to_series(distinct.index(i))) for key, i in indices.items()
    }
