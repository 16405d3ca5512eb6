"""One column of a log, converted to labels, numbers or sort keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mcx._core.episodes import encode_labels
from mcx.common.labels import normalize_label
from mcx.common.types import BoolArray, FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.logs.label_parsing import (
    MISSING_MARKERS,
    CellError,
    convert_labels,
    normalize_strings,
    parse_literals,
    parse_text,
    rewrite_numbers,
)
from mcx.logs.number_parsing import (
    Notation,
    match_cells,
    parse_numbers,
    parse_quantities,
    parse_sort_keys,
    try_cast,
)

type EncodedLabels = tuple[Labels, IndexArray]  # the distinct labels, and each row's index

TEXT_DICTIONARY = pa.dictionary(pa.int32(), pa.string())
_LITERAL_START = r"^([^\pL\d]*\d|TRUE$|FALSE$)"


@dataclass
class LogColumn:
    """The cells of a column, with the information that locates a cell in an error message."""

    parameter: str
    name: Any
    cells: Any  # an Arrow chunked array or a NumPy object array; an empty cell is null or NaN
    dtype: type | None
    notation: Notation
    source_names: Sequence[str] = ("source",)
    source_offsets: Sequence[int] = (0,)  # the index of each source's first row
    is_from_text: bool = False  # from a CSV or JSON file, so its strings are normalised
    is_untyped: bool = False  # its strings may spell numbers, booleans or tuples
    none_is_label: bool = False

    def __post_init__(self) -> None:
        self.cells = _normalize_array(self.cells)

    def locate_row(self, row: int) -> str:
        source = int(np.searchsorted(self.source_offsets, row, side="right")) - 1
        return (
            f"{self.source_names[source]}: {self.parameter} column {self.name!r}, row "
            f"{row - self.source_offsets[source] + 1} (from 1, below the header):"
        )

    def raise_error(self, row: int, description: str) -> NoReturn:
        raise ValueError(f"{self.locate_row(row)} {description}") from None

    def reject_rows(self, is_invalid: BoolArray, describe: Callable[[int], str]) -> None:
        if (row := find_first(is_invalid)) is not None:
            self.raise_error(row, describe(row))

    def find_empty_cells(self) -> BoolArray:
        if not isinstance(self.cells, np.ndarray):
            return np.asarray(pc.is_null(self.cells, nan_is_null=True))
        return np.fromiter((cell is None for cell in self.cells), bool)

    def check_no_empty_cells(self) -> None:
        if isinstance(self.cells, np.ndarray) or self.cells.null_count:
            self.reject_rows(self.find_empty_cells(), lambda _: "the cell is empty")

    def encode_cells(self, rows: IndexArray | None = None) -> tuple[list[Any], IndexArray]:
        """Return the distinct cells of `rows`, not yet parsed, and each row's index into them."""
        column = self if rows is None else replace(self, cells=self.cells.take(rows))
        if rows is not None and self._is("dictionary"):  # it would keep the other rows' cells
            column.cells = column.cells.cast(pa.string())
        if self._is_scalar():
            encoded = column._encode_dictionary()
            return encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
        cells = column._to_objects()
        try:
            return encode_labels(cells)
        except TypeError, ValueError:
            # Nested lists may be tuples of tuples, unless their type is that of an array.
            is_array = self._is("fixed_size_list")
            labels = [normalize_label(cell, flatten_lists=is_array) for cell in cells]
        try:
            return encode_labels(labels, lambda k: self.locate_row(k if rows is None else rows[k]))
        except TypeError as error:
            raise ValueError(str(error)) from None

    def to_labels(self, check_spelling: bool = True, is_covariate: bool = False) -> EncodedLabels:
        """Return the labels. If `is_covariate`, that of an empty cell is None."""
        if is_covariate and (is_missing := self._find_missing_cells()).any():
            if is_missing.all():
                return [None], np.zeros(len(is_missing), np.int32)
            rows = np.flatnonzero(~is_missing)
            labels, codes = self._convert_labels(rows, check_spelling, is_covariate)
            all_codes = np.full(len(is_missing), len(labels), np.int32)
            all_codes[rows] = codes
            return [*labels, None], all_codes
        if self._is("floating"):
            self.reject_rows(self.find_empty_cells(), lambda _: "the cell is empty")
        elif not (self.none_is_label and self.parameter in ("state", "action")):
            self.check_no_empty_cells()
        if (integers := self._to_small_integers()) is not None:
            return range(integers.max() + 1), integers
        return self._convert_labels(None, check_spelling, is_covariate)

    def _find_missing_cells(self) -> BoolArray:
        """Return the empty cells, blank text from a file, and markers such as NA among numbers."""
        is_missing = self.find_empty_cells()
        if not self.is_from_text or self.dtype is str or (text := self.to_text()) is None:
            return is_missing
        text = pc.utf8_upper(pc.utf8_trim_whitespace(text.fill_null("")))
        is_missing = is_missing | np.asarray(pc.equal(text, ""))
        is_marker = np.asarray(pc.is_in(text, pa.array(MISSING_MARKERS)))
        if is_marker.any() and (match_cells(text, _LITERAL_START) | is_missing | is_marker).all():
            return np.asarray(is_missing | is_marker)
        return np.asarray(is_missing)

    def _convert_labels(
        self, rows: IndexArray | None, check_spelling: bool, is_covariate: bool
    ) -> EncodedLabels:
        cells, codes = self.encode_cells(rows)
        is_text = self.is_untyped and not self._is("boolean")
        if is_text and self.notation.decimal and self.dtype is not str:
            cells = rewrite_numbers(cells, self.notation.decimal)
        try:
            if self.dtype:
                values = convert_labels(cells, self.dtype)
            elif is_text:
                values = parse_literals(cells) or (
                    (is_covariate and parse_quantities(cells, self.notation))
                    or parse_text(cells, check_spelling)
                )
            elif self.is_from_text:
                values = normalize_strings(cells, check_spelling)
            else:
                values = cells
            if self.is_from_text and not self.dtype and "" in values:
                raise CellError(values.index(""), "the cell is empty")
        except CellError as error:
            code, description = error.args
            row = int(np.argmax(codes == code))
            self.raise_error(row if rows is None else rows[row], description)
        labels, merged = encode_labels(values)
        return labels, codes if len(labels) == len(values) else merged[codes]

    def to_ids(self) -> IndexArray:
        """Return integers that are equal where the cells are, without a Python object per id."""
        if self.dtype or not self._is_scalar() or self._is("floating"):
            return self.to_labels(check_spelling=False)[1]
        self.check_no_empty_cells()
        if self._is("integer"):
            return np.asarray(self.cells)
        encoded = self._encode_dictionary()
        codes = np.asarray(encoded.indices)
        is_text = self.is_from_text and not self._is("boolean", "null")
        if not is_text or pc.all(pc.ascii_is_decimal(encoded.dictionary)).as_py():
            return codes
        ids = pc.utf8_normalize(pc.utf8_trim_whitespace(encoded.dictionary), "NFC")
        # NA may be a country among text ids. Among numeric ids it is an empty cell.
        is_marker = np.asarray(pc.is_in(pc.utf8_upper(ids), pa.array(MISSING_MARKERS)))
        is_empty = np.asarray(pc.equal(ids, ""))
        if is_marker.any() and match_cells(ids, r"^[-\d.]*$")[~is_marker].all():
            is_empty = is_empty | is_marker
        if is_empty.any():
            self.reject_rows(is_empty[codes], lambda _: "the cell is empty")
        if ids.equals(encoded.dictionary):
            return codes
        return np.asarray(ids.dictionary_encode().indices)[codes]

    def to_numbers(self) -> FloatArray:
        if self._is("temporal"):
            self.raise_error(0, f"{self.cells[0]} is not a number")
        return self._convert(parse_numbers, lambda cells: np.asarray(cells, np.float64))

    def to_sort_keys(self) -> list[NDArray[Any]]:
        """Return values that sort as the cells do: one array, or several for ambiguous dates."""
        readings = self._convert(parse_sort_keys, lambda cells: [np.asarray(cells)])
        if readings[0].dtype.kind == "f":
            self.reject_rows(np.isnan(readings[0]), lambda _: "the cell is empty")
        return readings

    def to_text(self) -> Any:
        """Return the cells as Arrow strings, or None if they are typed numbers or times."""
        if self._is("integer", "floating", "boolean", "temporal", "null"):
            return None
        if self._is_scalar():
            return self.cells.cast(pa.large_string())
        cells = (x.tolist() if isinstance(x, np.ndarray) else x for x in self._to_objects())
        return pa.chunked_array([list(map(str, cells))], pa.large_string())

    def match(self, pattern: str) -> BoolArray:
        """Return which cells are text that contains `pattern`."""
        if (text := self.to_text()) is None:
            return np.zeros(len(self.cells), bool)
        return match_cells(text.fill_null(""), pattern)

    def _to_small_integers(self) -> IndexArray | None:
        """Return integer labels that can serve as their own codes, which avoids hashing them."""
        if self.dtype not in (None, int):
            return None
        if self.is_untyped and self._is("dictionary"):
            parts = []  # converted by chunk, since merging large dictionaries is slow
            for chunk in self.cells.chunks:
                distinct = try_cast(chunk.dictionary, pa.int32())
                if distinct is None or not distinct.cast(pa.string()).equals(chunk.dictionary):
                    return None
                parts.append(distinct.take(chunk.indices))
            values = pa.chunked_array(parts, pa.int32())
        elif not self._is("integer") or (values := try_cast(self.cells, pa.int32())) is None:
            return None
        integers = np.asarray(values)
        # As unsigned, a negative value is out of range too.
        return integers if len(integers) > integers.view(np.uint32).max(initial=0) else None

    def _convert[T](self, parse: Callable[[Any, Notation], T], convert: Callable[[Any], T]) -> T:
        self.check_no_empty_cells()
        try:
            return (
                convert(self.cells)
                if (text := self.to_text()) is None
                else parse(text, self.notation)
            )
        except CellError as error:
            self.raise_error(*error.args)

    def _is(self, *type_classes: str) -> bool:
        """Whether the cells are an Arrow array that satisfies a `pyarrow.types.is_<class>`."""
        arrow_type = getattr(self.cells, "type", None)
        return arrow_type is not None and any(
            getattr(pa.types, f"is_{name}")(arrow_type) for name in type_classes
        )

    def _is_scalar(self) -> bool:
        if isinstance(self.cells, np.ndarray) or self._is("nested"):
            return False
        return not isinstance(self.cells.type, pa.BaseExtensionType)

    def _to_objects(self) -> Any:
        return self.cells if isinstance(self.cells, np.ndarray) else self.cells.to_pylist()

    def _encode_dictionary(self) -> Any:
        if self._is("dictionary"):
            return self.cells.combine_chunks()
        cells = self.cells.cast(pa.float64()) if self._is("floating") else self.cells
        return pc.dictionary_encode(cells).combine_chunks()


class LogTable(list[LogColumn]):
    """The selected columns. Each is removed when it is used, which bounds the peak memory."""

    def get_columns(self, *parameters: str) -> list[LogColumn]:
        return [column for column in self if column.parameter in parameters]

    def pop_columns(self, parameter: str) -> list[LogColumn]:
        columns = self.get_columns(parameter)
        self[:] = [column for column in self if column.parameter != parameter]
        return columns

    def pop_column(self, parameter: str) -> LogColumn | None:
        return next(iter(self.pop_columns(parameter)), None)


def _normalize_array(cells: Any) -> Any:
    """Return a chunked array without string views, or dictionaries of anything but strings."""
    if isinstance(cells, np.ndarray):
        return cells
    cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
    if pa.types.is_dictionary(cells.type) and cells.type != TEXT_DICTIONARY:
        chunks = [_normalize_array(chunk.dictionary).take(chunk.indices) for chunk in cells.chunks]
        parts = [part for chunk in chunks for part in chunk.chunks]
        return pa.chunked_array(parts, None if parts else pa.null())
    if pa.types.is_decimal(cells.type) and cells.type.bit_width < 128:  # few kernels take those
        return cells.cast(pa.decimal128(cells.type.precision, cells.type.scale))
    if isinstance(cells.type, pa.BaseExtensionType) and not pa.types.is_nested(
        cells.type.storage_type
    ):
        return np.fromiter(cells.to_pylist(), object, len(cells))
    return cells.cast(pa.large_string()) if cells.type == pa.string_view() else cells
