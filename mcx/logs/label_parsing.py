"""Convert the text of CSV cells to labels."""

import ast
import math
import re
import unicodedata
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, cast

# Missing values as R, SQL, pandas and spreadsheets write them.
MISSING_MARKERS = frozenset(
    ["NA", "N/A", "<NA>", "NULL", r"\N", "NAN", "#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?"]
)
_BOOLEANS = {"true": True, "false": False}
_FLAGS: dict[Hashable, bool] = {
    **dict.fromkeys([1, "1", "1.0", "true", "yes", "y", "t"], True),
    **dict.fromkeys([0, "0", "0.0", "false", "no", "n", "f"], False),
}
_TUPLE_OF_LITERALS = re.compile(r"\(([-+\d.e,() ]|True|False|None|'[^'\\]*')*\)")
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9]\d*)(\.\d*)?|(\.\d+))([eE][-+]?\d\d?\d?)?", re.ASCII)
_THOUSANDS_MARK = re.compile(r"(?<=\d)[ ,'\u2019](?=\d{3}\b)")
LITERAL_ERRORS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class CellError(ValueError):
    """An invalid cell. The arguments are its index and a description."""


def normalize_text(text: str) -> str:
    """Remove surrounding whitespace and NUL padding, make spaces plain, and compose accents."""
    text = text.rstrip("\0").strip().replace("\xa0", " ").replace("\u202f", " ")
    return unicodedata.normalize("NFC", text)


def parse_literals(cells: list[str]) -> list[Hashable] | None:
    """Return the numbers, booleans or tuples that the distinct `cells` spell, or None.

    A leading zero, as in 007, shows that the spelling is significant. So do two spellings of equal
    values, such as 1.1 and 1.10.
    """
    with suppress(ValueError):
        integers: list[Hashable] = list(map(int, cells))
        if list(map(str, integers)) == cells:
            return integers
    cells = list(map(normalize_text, cells))
    try:
        values = list(map(_parse_literal, cells))
    except LITERAL_ERRORS:
        return None
    spellings = {cell.lower() if cell.isalpha() else cell for cell in cells}
    return values if len(set(values)) == len(spellings) else None


def _parse_literal(text: str) -> Hashable:
    if number := _NUMBER.fullmatch(text):
        if number.lastindex is None:
            return int(text)
        if math.isfinite(value := float(text)):
            return value
    if text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if _TUPLE_OF_LITERALS.fullmatch(text) and repr(label := ast.literal_eval(text)) == text:
        return cast(Hashable, label)
    raise ValueError(f"{text!r} is not a literal")


def rewrite_numbers(cells: list[str], decimal: str) -> list[str]:
    """If all `cells` are numbers with this decimal mark, return them as Python writes them."""
    group = "," if decimal == "." else "."
    pattern = re.compile(rf"-?(\d{{1,3}}([{group} ]\d\d\d)+|\d+)([{decimal}]\d+)?")
    if not all(map(pattern.fullmatch, numbers := list(map(normalize_text, cells)))):
        return cells
    return [
        text.translate({ord(group): None, ord(" "): None, ord(decimal): "."}) for text in numbers
    ]


def parse_text(cells: list[str], check_spelling: bool) -> list[Hashable]:
    """Normalise cells that are not all literals. Reject those that hide a column of numbers."""
    labels = normalize_strings(cells, check_spelling)
    others = [label for label in labels if label.upper() not in MISSING_MARKERS]
    if len(others) < len(labels) and parse_literals(others):
        index = next(i for i, label in enumerate(labels) if label.upper() in MISSING_MARKERS)
        raise CellError(index, f"{labels[index]} marks an empty cell")
    if all(re.fullmatch(r"-?\d+", _simplify_integer(label)) for label in labels):
        for index, label in enumerate(labels):
            if label != _simplify_integer(label):
                raise CellError(index, f"{label!r} is ambiguous: declare int or str in dtypes")
    return labels


def normalize_strings(cells: list[Any], check_spelling: bool) -> list[Any]:
    """Normalise the strings in `cells`, and reject two that may be one label spelled twice."""
    labels = [normalize_text(cell) if type(cell) is str else cell for cell in cells]
    spellings: dict[str, str] = {}
    for index, label in enumerate(labels if check_spelling else ()):
        if type(label) is str:
            key = unicodedata.normalize("NFKC", label).lower()
            key = key.removesuffix(".") if key[-2:-1].isalpha() else key
            if (other := spellings.setdefault(key, label)) != label:
                raise CellError(
                    index,
                    f"{label!r} and {other!r} differ only by case, character width or a final "
                    "period. Correct the file, or declare the column as str in dtypes to keep both",
                )
    return labels


def _simplify_integer(text: str) -> str:
    """Remove thousands marks, and replace full-width digits and the typographic minus."""
    return _THOUSANDS_MARK.sub("", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")


def convert_labels(cells: list[Any], dtype: type) -> list[Hashable]:
    """Convert `cells` to str, int, float or bool. Raise CellError if that would lose a value."""
    labels = [None if cell is None else _convert_label(cell, dtype) for cell in cells]
    for index, (cell, label) in enumerate(zip(cells, labels, strict=True)):
        if label is None and cell is not None:
            cause = "neither true nor false" if dtype is bool else f"not a valid {dtype.__name__}"
            raise CellError(index, f"{cell!r} is {cause}")
    return labels


def _convert_label(cell: Any, dtype: type) -> Hashable:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if dtype is bool:
            return _FLAGS[cell.strip().lower() if isinstance(cell, str) else cell]
        if dtype is int and isinstance(cell, str):
            return int(_simplify_integer(cell).strip().removesuffix(".0"))
        label: Hashable = dtype(cell)
        if dtype is str or label == (cell if dtype is int else label):  # NaN is unequal
            return label
    return None
