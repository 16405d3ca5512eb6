"""The state that an environment can reach: its random generators, and a digest of the rest.

The traversal follows attributes, containers, closures, and the globals and class attributes of
user code. Pickling would not do, because it refers to an importable class by name, and so misses
a generator or an edit in that class's module.
"""

import dis
import gc
import io
import itertools
import logging
import marshal
import random
import sys
import threading
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from gymnasium import Env, Space, Wrapper
from gymnasium.wrappers import PassiveEnvChecker, RecordEpisodeStatistics

from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.runners.generators import Generators, is_generator

type Children = Iterable[tuple[str, Any]]

_MAX_PATH_LENGTH = 200
# Constants, and handles that differ between processes without affecting an episode.
_OPAQUE_TYPES = (
    CompiledSimulator,
    FiniteMDP,
    CodeType,
    ModuleType,
    io.IOBase,
    logging.Logger,
    random.SystemRandom,
    threading.Thread,
)
# Their state is determined by their repr, and partly invisible to the garbage collector.
_REPR_TYPES = (Enum, PurePath, date, Decimal, range, itertools.count, np.dtype)
# They accumulate statistics that never reach an observation or a reward.
_PASSIVE_WRAPPERS = (PassiveEnvChecker, RecordEpisodeStatistics)


@dataclass(frozen=True)
class EnvState:
    """Generators and digests by their access path, such as ``env.env.deck``."""

    generators: Generators
    digests: dict[str, int | str]


def inspect_state(env: object) -> EnvState:
    """Traverse everything that `env`, an environment or a factory, can reach."""
    state = EnvState({}, {})
    visited: dict[int, object] = {}  # holds each object, so that its id is not reused
    queue: deque[tuple[str, Any]] = deque([("env", env)])
    while queue:
        path, value = queue.popleft()
        if (digest := _compute_digest(value)) is not None:
            state.digests[path] = digest
        elif id(value) not in visited:
            visited[id(value)] = value
            if len(path) > _MAX_PATH_LENGTH:  # keeps memory linear in the depth of a structure
                path = f"env...{zlib.crc32(path.encode()):x}...{path[-_MAX_PATH_LENGTH // 2 :]}"
            if is_generator(value):
                state.generators[path] = value
            else:
                is_code = isinstance(value, type | FunctionType)
                state.digests[path] = (value if is_code else type(value)).__name__
                queue += ((path + suffix, child) for suffix, child in _list_children(value))
    return state


def find_difference(first: Mapping[str, object], second: Mapping[str, object]) -> str | None:
    """Return the first path at which two `EnvState.digests` differ, or None if they are equal."""
    return next((path for path in {**first, **second} if first.get(path) != second.get(path)), None)


def _compute_digest(value: Any) -> int | str | None:
    """Return a digest that is equal in every process, or None if `value` is not plain data."""
    if isinstance(value, _OPAQUE_TYPES):
        return "opaque"
    if isinstance(value, _REPR_TYPES):
        return repr(value)
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else zlib.crc32(value.tobytes())
    if not callable(value):  # the buffer of a ctypes function is its address
        with suppress(ValueError):
            return zlib.crc32(marshal.dumps(value, 2))  # version 2 ignores object identity
    return None


def _list_children(value: Any) -> Children:
    if isinstance(value, FunctionType):
        return _list_function_variables(value) if _is_user_module(value.__module__) else ()
    if isinstance(value, type):
        return _list_class_attributes(value)
    if isinstance(value, property):
        return [(".fget", value.fget), (".fset", value.fset)]
    if isinstance(value, staticmethod | classmethod):
        return [(".__func__", value.__func__)]
    if type(value) in _PASSIVE_WRAPPERS:
        return [(".env", value.env)]
    if isinstance(value, Space | Env) and not isinstance(value, Wrapper):
        value.np_random  # noqa: B018  (creates the generator now, and not in an episode)
    attributes: Any = object.__getstate__(value)
    if isinstance(attributes, tuple):  # (__dict__, slots)
        attributes = (attributes[0] or {}) | attributes[1]
    names = sorted((attributes or {}).keys() - {"_np_random_seed"})  # part of the generator
    children = [(f".{name}", attributes[name]) for name in names]
    items: Iterable[Any] = ()
    if isinstance(value, dict | frozendict):
        items = itertools.chain.from_iterable(value.items())
    elif isinstance(value, set | frozenset):
        items = sorted(value, key=repr)
    elif isinstance(value, list | tuple | deque | np.ndarray):
        items = value.flat if isinstance(value, np.ndarray) else value
    elif isinstance(value, partial) or not children:  # a bound method, an iterator, a C type
        items = gc.get_referents(value)
    children += ((f"[{index}]", item) for index, item in enumerate(items))
    return [*children, (".__class__", type(value))]


def _list_class_attributes(cls: type) -> Iterator[tuple[str, Any]]:
    for base in cls.__mro__:
        if _is_user_module(base.__module__) and not issubclass(base, Enum):
            for name, value in sorted(vars(base).items()):
                if name in ("__init__", "__call__") or not name.startswith(("__", "_abc_")):
                    yield f".{base.__name__}.{name}", value


def _list_function_variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    global_names, attribute_names = _list_names(code)
    variables = {name: function.__globals__.get(name) for name in global_names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is empty
            variables[name] = cell.cell_contents
    yield ".__code__", code.co_firstlineno
    yield ".__defaults__", (function.__defaults__, function.__kwdefaults__)
    for name, value in variables.items():
        yield f".{name}", value
        if isinstance(value, ModuleType) and _is_user_module(value.__name__):
            for attribute in sorted(attribute_names & vars(value).keys()):
                yield f".{name}.{attribute}", vars(value)[attribute]


@lru_cache(maxsize=1024)
def _list_names(code: CodeType) -> tuple[list[str], set[str]]:
    """Return the global variables that `code` and its nested functions read, and all names."""
    global_names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            nested_globals, nested_names = _list_names(constant)
            global_names.update(nested_globals)
            names |= nested_names
    return sorted(global_names), names


def _is_user_module(name: str | None) -> bool:
    """Return whether module `name` is outside mcx, the standard library and installed packages."""
    package = str(name).partition(".")[0]
    if package == "__main__":
        return True
    if package == "mcx" or package in sys.stdlib_module_names:
        return False
    location = getattr(sys.modules.get(package), "__file__", None) or ""
    return "site-packages" not in location and "dist-packages" not in location
