"""Compilation of a function from states to actions, for a simulator whose states are records."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cloudpickle, types

from mcx.common.types import Labels
from mcx.envs.simulator.c_functions import check_no_global_generator
from mcx.envs.simulator.numba_compiler import jit_function, list_names
from mcx.envs.simulator.numba_entry_point import EntryPoint, jit_inline
from mcx.envs.simulator.numba_states import create_field_loader
from mcx.mdp.state_layout import StateLayout

_SIGNATURE = types.int64(types.voidptr, types.voidptr)  # RuleFunction in src/network/actors.pxi
_NO_ACTION = -1


def compile_rule(
    rule: Callable[..., Any],
    parameter_types: tuple[type, ...],
    layout: StateLayout,
    actions: Labels,
) -> EntryPoint | None:
    """Compile `rule(state)`, or `rule(state, parameters)`. Return None if Numba cannot."""
    if not isinstance(getattr(rule, "py_func", rule), FunctionType):
        return None
    with suppress(Exception):  # the errors of Numba and of pickling have no common base class
        jitted = jit_function(rule)
        key = cloudpickle.dumps(jitted if jitted is rule else _list_constants(jitted.py_func))
        cache = _get_cache(key, parameter_types, layout, actions)
        if not cache:
            cache.append(None)  # a failure is cached too
            cache[0] = _create_entry_point(jitted, parameter_types, layout, actions)
        return cache[0]
    return None


@lru_cache(maxsize=64)
def _get_cache(*_key: Hashable) -> list[EntryPoint | None]:
    return []


def _list_constants(function: FunctionType) -> list[object]:
    """Return `function`, which pickles with the values that it reads, and those in its modules."""
    names = sorted(list_names(function.__code__) - {"__builtins__"})
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    values = [*map(function.__globals__.get, names), *cells, *(function.__defaults__ or ())]
    modules = set()
    for value in values:  # the list grows
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            values += (vars(value)[name] for name in names if name in vars(value))
    return [function, *(value for value in values if not isinstance(value, ModuleType))]


def _create_entry_point(
    rule: Any, parameter_types: tuple[type, ...], layout: StateLayout, actions: Labels
) -> EntryPoint:
    load_state = create_field_loader(layout)
    load_parameters = create_field_loader(StateLayout(parameter_types))

    def find_label(action: Any) -> int:
        for index in range(len(actions)):
            if actions[index] == action:
                return index
        return _NO_ACTION

    def convert_index(action: Any) -> Any:
        return np.int64(action) if np.int64(action) == action else _NO_ACTION

    find_index = jit_inline(convert_index if isinstance(actions, range) else find_label)

    def call_bound(fields: Any, parameters: Any) -> Any:
        return find_index(rule(load_state(fields), load_parameters(parameters)))

    def call(fields: Any, _parameters: Any) -> Any:
        return find_index(rule(load_state(fields)))

    entry_point = EntryPoint(
        jit_inline(call_bound if parameter_types else call), _SIGNATURE, _NO_ACTION
    )
    check_no_global_generator("the strategy", entry_point.inspect_llvm())
    return entry_point
