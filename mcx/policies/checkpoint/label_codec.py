"""Labels as sections of a checkpoint. They are grouped by type, to avoid loops in Python."""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain, compress, islice, repeat
from typing import Any

import numpy as np

from mcx.policies.checkpoint.container import Section

MAX_TUPLE_DEPTH = 100  # hashing more deeply nested tuples could overflow the C stack

# A label's kind is the index of its type here, so the order is part of the format.
TYPES = (type(None), bool, int, float, complex, str, bytes, tuple, np.datetime64, np.timedelta64)
KIND_OF = {cls: kind for kind, cls in enumerate(TYPES)}
DTYPE_OF = {bool: "?", float: "<f8", complex: "<c16"}
TIME_UNIT = re.compile(r"(\[\d*[a-zA-Z]+\])?")

# A named tuple, an IntEnum or a numpy scalar is stored as the built-in value that it equals.
BUILTIN_CONVERSIONS: dict[Any, Callable[[Any], Hashable]] = {
    np.bool_: bool,
    int | np.integer: int,
    float | np.floating: float,
    complex | np.complexfloating: complex,
    str: str.__str__,
    bytes: bytes,
    tuple: tuple,
}


def pack_labels(labels: Sequence[Any], depth: int = 0) -> Iterator[Section]:
    """Yield the kind of each label, and then the values of each kind that occurs."""
    types = set(map(type, labels))
    if not types <= KIND_OF.keys():
        yield from pack_labels(list(map(_convert_to_builtin, labels)), depth)
    elif len(types) == 1:
        yield bytes([KIND_OF[type(labels[0])]]) * len(labels)
        yield from _pack_values(type(labels[0]), labels, depth)
    else:
        kinds = np.frombuffer(bytes(map(KIND_OF.__getitem__, map(type, labels))), np.uint8)
        yield kinds
        for cls in sorted(types, key=KIND_OF.__getitem__):
            values = list(compress(labels, (kinds == KIND_OF[cls]).tobytes()))
            yield from _pack_values(cls, values, depth)


def unpack_labels(sections: Iterator[memoryview], depth: int = 0) -> list[Any]:
    kinds = bytes(next(sections))
    groups = {}
    for kind, cls in enumerate(TYPES):
        if kind in kinds:
            count = kinds.count(kind)
            groups[kind] = [None] * count if kind == 0 else _unpack_values(cls, sections, depth)
            if len(groups[kind]) != count:
                raise ValueError(f"expected {count} labels of kind {kind}, got {len(groups[kind])}")
    if sum(map(len, groups.values())) != len(kinds):
        raise ValueError(f"a label has the unknown kind {max(kinds)}")
    if len(groups) == 1:
        return groups[kinds[0]]
    queues = {kind: iter(values) for kind, values in groups.items()}
    return list(map(next, map(queues.__getitem__, kinds)))


def can_store(label: Hashable) -> bool:
    try:
        list(pack_labels([label]))
    except TypeError, ValueError:
        return False
    return True


def _convert_to_builtin(label: Any) -> Any:
    if type(label) in KIND_OF:
        return label
    for family, convert in BUILTIN_CONVERSIONS.items():
        if isinstance(label, family) and (builtin := convert(label)) in {label}:
            return builtin
    raise TypeError(
        f"a checkpoint cannot store the label {label!r} ({type(label).__name__}); it stores "
        "numbers, text, bytes, booleans, None, numpy scalars and tuples of those"
    )


def _pack_values(cls: type, values: Sequence[Any], depth: int) -> Iterator[Section]:
    if cls in DTYPE_OF:
        yield np.fromiter(values, DTYPE_OF[cls], len(values))
    elif cls is int:
        try:
            yield from (np.fromiter(values, "<i8", len(values)), _pack_strings([]))
        except OverflowError:
            yield from (b"", _pack_strings(list(map(hex, values))))
    elif cls is str:
        yield _pack_strings(values)
    elif cls is bytes:
        yield _pack_strings([value.decode("latin-1") for value in values])
    elif cls is tuple:
        _check_depth(depth)
        yield np.fromiter(map(len, values), "<u4", len(values))
        yield from pack_labels(list(chain.from_iterable(values)), depth + 1)
    elif cls in (np.datetime64, np.timedelta64):
        yield np.array([value.view(np.int64) for value in values], "<i8")
        yield _pack_strings([value.dtype.str[3:] for value in values])


def _unpack_values(cls: type, sections: Iterator[memoryview], depth: int) -> list[Any]:
    first = next(sections)
    if cls in DTYPE_OF:
        return _check_no_nan(np.frombuffer(first, DTYPE_OF[cls])).tolist()  # type: ignore[no-any-return]
    if cls is int:
        large = map(int, _unpack_strings(next(sections)), repeat(16))
        return [*np.frombuffer(first, "<i8").tolist(), *large]
    if cls is str:
        return _unpack_strings(first)
    if cls is bytes:
        return [text.encode("latin-1") for text in _unpack_strings(first)]
    if cls is tuple:
        _check_depth(depth)
        return _group_tuples(unpack_labels(sections, depth + 1), np.frombuffer(first, "<u4"))
    units = _unpack_strings(next(sections))
    if not all(map(TIME_UNIT.fullmatch, units)):
        raise ValueError("a time has an unknown unit")
    ticks = zip(np.frombuffer(first, "<i8"), units, strict=True)
    return [_check_no_nan(tick.view(cls.__name__ + unit)) for tick, unit in ticks]


def _group_tuples(items: list[Any], lengths: np.ndarray[Any, Any]) -> list[tuple[Any, ...]]:
    if lengths.sum(dtype=np.uint64) != len(items):
        raise ValueError(f"the lengths of the tuples do not add up to {len(items)}")
    queue = iter(items)
    if items and lengths.min() == lengths.max():  # the common case, and twice as fast
        return list(zip(*[queue] * int(lengths[0]), strict=True))
    return list(map(tuple, map(islice, repeat(queue), lengths.tolist())))


def _pack_strings(strings: Sequence[str]) -> bytes:
    # JSON's escapes would join two lone surrogates into one character.
    text = json.dumps(strings, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "surrogatepass")


def _unpack_strings(section: memoryview) -> list[str]:
    strings = json.loads(str(section, "utf-8", "surrogatepass"))
    if type(strings) is not list or not set(map(type, strings)) <= {str}:
        raise ValueError("a list of strings holds another type")
    return strings


def _check_no_nan(values: Any) -> Any:
    if np.isnan(values).any():
        raise ValueError("a label is NaN")
    return values


def _check_depth(depth: int) -> None:
    if depth == MAX_TUPLE_DEPTH:
        raise ValueError(
            f"a checkpoint cannot store tuples nested more than {MAX_TUPLE_DEPTH} deep"
        )
