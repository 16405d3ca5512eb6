"""Convert Arrow string arrays to numbers and times, in the notations that spreadsheets write."""

import re
import reprlib
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mcx.common.types import BoolArray, FloatArray
from mcx.common.validation import check_choice, find_first
from mcx.logs.label_parsing import CellError

# Typographic minus, accounting negatives, trailing minus and boolean rewards.
_REWRITES = {"\u2212": "-", r"^\((.*)\)$": r"-\1", r"^(.+)-$": r"-\1"}
_REWRITES |= {"(?i)^(true|yes)$": "1", "(?i)^(false|no)$": "0"}
# One currency symbol, before or after the digits: -$5, $-5, ($5), 5 $.
_CURRENCY = r"^([-+\x{2212}(]?) *\p{Sc} *([^\p{Sc}]+)$|^([^\p{Sc}]*\d) *\p{Sc}(\)?)$"
_NUMBER = (
    r"^[-+]?(([1-9]\d?\d?(([{group} '\x{{2019}}]\d\d)*[{group} '\x{{2019}}]\d\d\d)+|\d+)"
    r"([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)? ?%?$"
)
_PLAIN_QUANTITY = r"^\s*-?\d[\d.,' ]*$"
_QUANTITY = r"^[^\pL\d]*(\d{1,3}([.,' ]\d\d\d)+|\d+)([.,]\d+)?([eE][-+]?\d+)?[^\pL\d]*$"
_MAX_CATEGORY_COUNT = 20
_MIN_QUANTITY_SHARE = 0.9
_MONTH = r"[A-Za-z]{3,9}"
DATE = rf"(?:\d{{1,4}}|{_MONTH})[-/. ]+(?:\d\d?|{_MONTH})[-/., ]+\d{{1,4}}"
_TIME = (
    r"(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
    r" ?(?P<meridiem>[AaPp][Mm])? ?"
    r"(?P<zone>[A-Z]{0,5} ?(?:[-+](?P<offset_hour>[01]\d):?(?P<offset_minute>[0-5]\d)?)?)"
)
_DATE_TIME = rf"^(?P<date>{DATE})?(?:(?:^|[T, ]+)(?:{_TIME}))?$"
# A number with thousands marks, such as 1.000.000, would also match DATE.
_TIME_START = re.compile(rf"(?!\d{{1,3}}([. ]\d\d\d)+(,\d+)?$)({DATE}([T, ]|$)|\d\d?:)")
_DATE_FORMATS = [
    *["", "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d"],
    *["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"],
]
_format_cell = reprlib.Repr(maxstring=100).repr


class Notation(NamedTuple):
    """The `decimal` and `date_format` of `read_episodes`."""

    decimal: str | None = None
    date_format: str | None = None  # one of _DATE_FORMATS, or like them

    @classmethod
    def parse(cls, decimal: Any, date_format: Any) -> Notation:
        if decimal is not None:
            check_choice("decimal", decimal, (".", ","))
        if date_format is None:
            return cls(decimal)
        directives = re.findall("%[dmbByY]", date_format) if isinstance(date_format, str) else []
        fields = sorted(each.lower().replace("b", "m") for each in directives)
        if fields != ["%d", "%m", "%y"] or re.search(
            "%[dm]%[dmyY]", date_format.replace("%Y%m%d", "")
        ):
            raise ValueError(
                "date_format must give a day, month and year with separators, such as '%m/%d/%Y', "
                f"got {date_format!r}"
            )
        return cls(decimal, " ".join(directives))


def try_cast(cells: Any, arrow_type: Any) -> Any:
    """Return `cells` as `arrow_type`, or None if a cell is not of that type."""
    with suppress(pa.ArrowInvalid):
        if len(cells) > 10_000:
            cells[:16].cast(arrow_type)  # a failing cast is slow, since it visits every cell
        return cells.cast(arrow_type)


def match_cells(cells: Any, pattern: str) -> BoolArray:
    return np.asarray(pc.match_substring_regex(cells, pattern))


def _reject_cells(cells: Any, is_invalid: BoolArray, description: str) -> None:
    if (row := find_first(is_invalid)) is not None:
        raise CellError(row, f"{_format_cell(cells[row].as_py())} {description}")


def parse_numbers(cells: Any, notation: Notation) -> FloatArray:
    """Parse a column that has either decimal points or decimal commas. Raise CellError."""
    if notation.decimal != "," and (numbers := try_cast(cells, pa.float64())) is not None:
        return np.asarray(numbers)
    encoded = pc.dictionary_encode(cells).combine_chunks()
    codes = np.asarray(encoded.indices)
    text = pc.utf8_trim_whitespace(pc.utf8_normalize(encoded.dictionary, "NFKC"))
    symbols = pc.extract_regex(text, r"(?P<symbol>\p{Sc})").field("symbol")
    text = pc.replace_substring_regex(text, _CURRENCY, r"\1\2\3\4")
    for pattern, replacement in _REWRITES.items():
        text = pc.replace_substring_regex(text, pattern, replacement)

    def reject_cells(is_invalid: BoolArray, description: str) -> None:
        _reject_cells(cells, is_invalid[codes], description)

    fits_point = match_cells(text, _NUMBER.format(decimal=".", group=","))
    fits_comma = match_cells(text, _NUMBER.format(decimal=",", group="."))
    reject_cells(match_cells(text, r"^\[.*\]$"), "is a list, but a log has one row for each step")
    reject_cells(
        match_cells(text, r"^\{.*\}$"),
        "is an object, but a log has one row for each step; in pandas, export with "
        "to_json(orient='records')",
    )
    reject_cells(~(fits_point | fits_comma), "is not a number")
    has_symbol = np.asarray(pc.utf8_length(symbols)) > 0
    if has_symbol.any():
        symbol = symbols[int(has_symbol.argmax())].as_py()
        is_other = has_symbol & np.asarray(pc.not_equal(symbols, symbol))
        reject_cells(is_other, f"is in another currency than the column's {symbol!r}")
    is_comma = bool(np.sum(~fits_point[codes]) > np.sum(~fits_comma[codes]))
    is_comma = is_comma if notation.decimal is None else notation.decimal == ","
    fits, group = (fits_comma, ".") if is_comma else (fits_point, ",")
    if notation.decimal:
        reject_cells(~fits, f"is not a number with decimal={notation.decimal!r}")
    reject_cells(~fits, "is ambiguous: the column has both decimal points and decimal commas")
    # A cell such as 1,250 is valid in both notations. Only 1,250.5 or $1,250 decides.
    is_grouped = match_cells(text, f"[{group}]")
    is_decided = notation.decimal or (not is_comma and match_cells(symbols, "[$£]").any())
    if not is_decided and (fits_point & fits_comma)[is_grouped].all():
        reject_cells(is_grouped, describe_ambiguous_mark(group))
    plain = pc.replace_substring_regex(text, f"[{group} '\u2019%]", "")
    values = np.asarray(pc.replace_substring(plain, ",", ".").cast(pa.float64()))
    result: FloatArray = np.where(match_cells(text, "%"), values / 100, values)[codes]
    return result


def parse_quantities(cells: list[str], notation: Notation) -> list[Any] | None:
    """Return the numbers that the distinct `cells` of a covariate spell, or None for categories.

    A few cells such as 10% or 5+ name categories. Among many numbers, another cell is an error.
    """
    text = pc.utf8_normalize(pa.chunked_array([cells], pa.string()), "NFKC")
    has_many_values = len(cells) > _MAX_CATEGORY_COUNT
    share = match_cells(text, _QUANTITY if has_many_values else _PLAIN_QUANTITY).mean()
    if (
        share < (_MIN_QUANTITY_SHARE if has_many_values else 1)
        or match_cells(text, r"^\s*0\d").any()
    ):
        return None
    try:
        values: list[float] = parse_numbers(text, notation).tolist()
    except CellError as error:
        if not has_many_values:
            return None
        row, description = error.args
        raise CellError(row, f"{description}; for categories, declare str in dtypes") from None
    is_distinct = len(set(values)) == len(values) and np.isfinite(values).all()
    return values if has_many_values or is_distinct else None


def describe_ambiguous_mark(mark: str) -> str:
    decimal = "decimal point" if mark == "." else "decimal comma"
    return f"is ambiguous: {mark!r} may be a {decimal} or a thousands mark. Pass decimal='.' or ','"


def parse_sort_keys(cells: Any, notation: Notation) -> list[NDArray[Any]]:
    """Parse numbers or times. Return an array for each possible order of day, month and year."""
    if (values := try_cast(cells, pa.int64())) is not None:  # the usual case, which needs no trim
        return [np.asarray(values)]
    cells = pc.utf8_trim_whitespace(cells)
    for arrow_type in pa.int64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"):
        if (values := try_cast(cells, arrow_type)) is not None:
            return [np.asarray(values)]
    if not _TIME_START.match(cells[0].as_py()):
        return [parse_numbers(cells, notation)]
    return _parse_times(cells, notation.date_format)


def _parse_times(cells: Any, date_format: str | None) -> list[NDArray[Any]]:
    # pandas.to_datetime is not used: it swaps the day and the month of a cell that does not fit.
    fields = pc.extract_regex(pc.utf8_normalize(cells, "NFKC"), _DATE_TIME).combine_chunks()
    _reject_cells(cells, np.asarray(fields.is_null()), "is not a date or time")

    def parse_field(name: str) -> FloatArray:
        text = pc.replace_substring(pc.utf8_lpad(fields.field(name), 1, "0"), ",", ".")
        return np.asarray(text.cast(pa.float64()))

    hours, meridiem = parse_field("hour"), fields.field("meridiem")
    hours = np.where(match_cells(meridiem, "."), hours % 12, hours)
    minutes = 60 * (hours + 12 * match_cells(meridiem, "[Pp]")) + parse_field("minute")
    if len((zones := fields.field("zone")).unique()) > 1:
        has_offset = match_cells(zones, "^(UTC|GMT|Z) ?$|[-+]")  # a name such as IST is ambiguous
        _reject_cells(cells, ~has_offset, "needs a UTC offset: the zones differ")
        offsets = 60 * parse_field("offset_hour") + parse_field("offset_minute")
        minutes -= np.where(match_cells(zones, "-"), -offsets, offsets)
    nanoseconds = np.rint(1e9 * (60 * minutes + parse_field("second"))).astype("m8[ns]")

    dates = fields.field("date").dictionary_encode()
    texts, codes = dates.dictionary.to_pylist(), np.asarray(dates.indices)
    forms = ["", date_format] if date_format else _DATE_FORMATS
    # No locale writes month.day.year.
    if not date_format and any("." in text for text in texts):
        forms = [form for form in forms if not form.startswith("%m")]
    days = np.array([[_parse_date(text, form) for text in texts] for form in forms], "M8[D]")
    best = days[np.isnat(days).sum(axis=1).argmin()]
    expected = "that date_format gives" if date_format else "of the other rows"
    _reject_cells(cells, np.isnat(best)[codes], f"is not a date in the format {expected}")
    # With a single date, only the time of day orders the rows.
    readings = np.unique(days[~np.isnat(days).any(axis=1)], axis=0) if len(texts) > 1 else [best]
    return [reading[codes] + nanoseconds for reading in readings]


def _parse_date(text: str, date_format: str) -> date | None:
    with suppress(ValueError):
        return date.strptime(re.sub("[-/., ]+", " ", text), date_format)
    return None
