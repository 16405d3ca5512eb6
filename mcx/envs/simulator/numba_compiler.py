"""Compilation of a simulator's Python functions into the C functions that the engine calls."""

import dis
import inspect
import math
from collections.abc import Callable
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.datamodel import default_manager
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from mcx.common.limits import MAX_REWARD
from mcx.envs.simulator.c_functions import check_no_global_generator
from mcx.envs.simulator.numba_entry_point import EntryPoint, jit_inline
from mcx.envs.simulator.numba_rng import STREAM, create_generator
from mcx.envs.simulator.numba_states import create_state_codec, get_field_types, get_state_type
from mcx.mdp.compiled_simulator import FAILED, FunctionName
from mcx.mdp.state_layout import StateLayout, count_doubles

type Function = Callable[..., Any]
type MemoryLayout = tuple[tuple[int, ...], np.dtype[Any]] | None

_INT, _POINTER = types.int64, types.voidptr
_SIGNATURES = {
    "reset": _INT(_POINTER, _POINTER),
    "step": _INT(
        _INT, _INT, _POINTER, _POINTER, types.CPointer(types.float64), types.CPointer(types.int32)
    ),
    "is_legal": types.int32(_INT, _INT, _POINTER),
}
_INTEGER_TYPES = (types.Integer, types.Boolean)
_NUMBER_TYPES = (types.Float, *_INTEGER_TYPES)


def jit_function(function: Any) -> Any:
    """Return `function` as a Numba dispatcher."""
    if is_jitted(function):
        return function
    # Bounds checks turn an invalid index into an exception.
    return numba.njit(boundscheck=True, forceinline=True)(_copy_function(function))


def _copy_function(function: FunctionType) -> FunctionType:
    """Bind the present values of the variables that `function` reads.

    Numba compiles them as constants, so a worker that compiles later must see the same values.
    """
    names = list_names(function.__code__)
    copy = FunctionType(
        function.__code__,
        {name: value for name, value in function.__globals__.items() if name in names},
        function.__name__,
        function.__defaults__,
        tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ()),
        function.__kwdefaults__,
    )
    copy.__qualname__ = function.__qualname__
    return copy


def list_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in `code` and in the functions that it defines."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {"__name__", "__builtins__", *code.co_names}.union(*map(list_names, nested))


def accepts_memory(is_legal: Any) -> bool:
    """Return whether the jitted `is_legal` has a parameter after state and action."""
    return _accepts_arguments(is_legal, 3)


def _accepts_arguments(function: Any, count: int) -> bool:
    try:
        inspect.signature(function.py_func).bind(*range(count))
    except TypeError:
        return False
    return True


@lru_cache(maxsize=16)  # a worker receives the same simulator with each task
def compile_entry_points(
    reset: Any, step: Any, is_legal: Any, declared: StateLayout | None, memory_layout: MemoryLayout
) -> tuple[dict[FunctionName, EntryPoint], StateLayout, bool]:
    """Compile the jitted functions, of which `is_legal` may be None.

    Return them by name, the `declared` or inferred layout, and whether `step` returns a duration.

    Raises
    ------
    TypeError
        If a function cannot be compiled, or has the wrong parameters or return type.
    ValueError
        If a function draws from a global random generator.
    """
    legality_layout = memory_layout if is_legal and accepts_memory(is_legal) else None
    layout, has_durations = _check_types(reset, step, declared, memory_layout)
    if is_legal:
        _check_legality_type(is_legal, layout, legality_layout)
    memory_bytes = math.prod(memory_layout[0]) * memory_layout[1].itemsize if memory_layout else 0
    encode_state, decode_state = create_state_codec(layout, count_doubles(memory_bytes))
    writes_fields = declared is None
    view_memory, view_legality_memory = map(_create_memory_view, (memory_layout, legality_layout))

    state = (0,) * len(layout.field_types) if layout.tuple_type else 0
    reset, step = _add_result(reset, state), _add_result(step, (state, 0.0, True))
    is_legal = is_legal and _add_result(is_legal, True)

    # Numba supports tuple concatenation, but not unpacking among other arguments.
    def call_reset(memory: Any, random: Any) -> Any:
        state = reset(*((create_generator(random),) + view_memory(memory)))  # noqa: RUF005
        return encode_state(state, memory)

    def call_step(
        key: int, action: int, memory: Any, random: Any, reward: Any, terminated: Any
    ) -> Any:
        arguments = (decode_state(key, memory), action, create_generator(random))
        results = step(*(arguments + view_memory(memory))) + (1.0,)  # noqa: RUF005
        next_state, reward[0], is_terminal, duration = results[:4]
        if has_durations:  # otherwise `reward` has one element
            reward[1] = duration
        terminated[0] = is_terminal != 0
        if writes_fields and not (abs(reward[0]) <= MAX_REWARD and 0 <= duration <= MAX_REWARD):
            return 0  # the error message shows the fields
        return 0 if is_terminal else encode_state(next_state, memory)

    def call_is_legal(key: int, action: int, memory: Any) -> Any:
        arguments = (decode_state(key, memory), action)
        return is_legal(*(arguments + view_legality_memory(memory))) != 0

    calls: dict[FunctionName, Function] = {"reset": call_reset, "step": call_step}
    if is_legal:
        calls["is_legal"] = call_is_legal
    entry_points = {}
    for name, call in calls.items():
        failure_code = -1 if name == "is_legal" else FAILED
        entry_points[name] = EntryPoint(jit_inline(call), _SIGNATURES[name], failure_code)
        check_no_global_generator(name, entry_points[name].inspect_llvm())
    return entry_points, layout, has_durations


def _always_raises(function: Any) -> bool:
    return all(entry.opname != "RETURN_VALUE" for entry in dis.get_instructions(function.py_func))


def _add_result(function: Any, result: Any) -> Any:
    """Return `function`, with the return type of `result` if it has none because it only raises."""

    def call(*arguments: Any) -> Any:
        function(*arguments)
        return result

    return jit_inline(call) if _always_raises(function) else function


@lru_cache(maxsize=16)
def _create_memory_view(layout: MemoryLayout) -> Any:
    """Return the Numba function from a memory pointer to the trailing arguments: (array,) or ()."""
    if layout is None:
        return jit_inline(lambda _pointer: ())
    shape, dtype = layout
    return jit_inline(lambda pointer: (numba.carray(pointer, shape, dtype),))


def _check_types(
    reset: Any, step: Any, declared: StateLayout | None, memory_layout: MemoryLayout
) -> tuple[StateLayout, bool]:
    """Return the layout, and whether `step` returns a duration.

    Without a `declared` layout, a field is a float if `reset` or `step` may make it one. A next
    state of the wrong length is then left for the step that returns it to report.
    """

    def is_state(value_type: Any) -> bool:
        if declared is None:
            return bool(get_field_types(value_type))
        is_tuple = isinstance(value_type, types.BaseTuple)
        has_structure = is_tuple == bool(declared.tuple_type)
        return has_structure and get_field_types(value_type) == declared.field_types

    description = _describe_states(declared)
    trailing = {"rng": STREAM} | _get_memory_parameter(memory_layout)
    result = _infer_return_type("reset", reset, trailing)
    if not (is_state(result) or _always_raises(reset)):
        raise TypeError(f"reset must return the state as {description}, got {result}")
    tuple_type = getattr(result, "instance_class", tuple)
    layout = declared or StateLayout(
        get_field_types(result) or (int,),
        tuple_type if isinstance(result, types.BaseTuple) else None,
    )
    while True:
        parameters = {"state": get_state_type(layout), "action": _INT} | trailing
        result = _infer_return_type("step", step, parameters)
        if _always_raises(step):
            return layout, False
        has_durations = _is_tuple(result, 4)
        if not (
            (has_durations or _is_tuple(result, 3))
            and is_state(result[0])
            and all(isinstance(number, _NUMBER_TYPES) for number in (result[1], *result[3:]))
            and isinstance(result[2], _INTEGER_TYPES)
        ):
            raise TypeError(
                "step must return (next_state, reward: float, terminated: bool[, duration: "
                f"float]), with next_state {description}, got {result}"
            )
        if (promoted := layout.promote(get_field_types(result[0]))) == layout:
            return layout, has_durations
        layout = promoted


def _describe_states(declared: StateLayout | None) -> str:
    if declared is None:
        return "a tuple of integers and floats"
    if declared.tuple_type is None:
        return "an integer"
    return f"a tuple of {len(declared.field_types)} integers, to match states={declared.shape}"


def _check_legality_type(is_legal: Any, layout: StateLayout, memory_layout: MemoryLayout) -> None:
    pair = {"state": get_state_type(layout), "action": _INT}
    result = _infer_return_type("is_legal", is_legal, pair | _get_memory_parameter(memory_layout))
    if not (isinstance(result, _INTEGER_TYPES) or _always_raises(is_legal)):
        raise TypeError(f"is_legal must return a bool, got {result}")


def _is_tuple(value_type: Any, length: int) -> bool:
    return isinstance(value_type, types.BaseTuple) and len(value_type) == length


def _get_memory_parameter(layout: MemoryLayout) -> dict[str, Any]:
    if layout is None:
        return {}
    try:
        memory_type = numba.typeof(np.empty(*layout))
        default_manager.lookup(memory_type)
    except (NumbaError, NotImplementedError) as error:
        raise TypeError(f"Numba cannot use memory of dtype {layout[1]}") from error
    return {"memory": memory_type}


def _infer_return_type(name: str, function: Any, parameters: dict[str, Any]) -> Any:
    call = f"{name}({', '.join(parameters)})"
    if not _accepts_arguments(function, len(parameters)):
        declared = f"{function.__name__}{inspect.signature(function.py_func)}"
        raise TypeError(f"{name} must be callable as {call}, got {declared}")
    try:
        signature = function.typingctx.resolve_function_type(
            numba.typeof(function), tuple(parameters.values()), {}
        )
    except Exception as error:  # Numba's errors have no common base class
        raise TypeError(
            f"Numba cannot compile {call} ({function.__code__.co_filename}, line "
            f"{function.__code__.co_firstlineno}), for the reason above. "
            "Each function that it calls needs @numba.njit"
        ) from error
    if signature is None:
        raise TypeError(f"{call} does not match its Numba signatures {function.signatures}")
    return types.unliteral(signature.return_type)
