"""Compilation of a simulator's Python functions into the C functions that the engine calls."""

import dis
import inspect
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

from mcx.envs.simulator.c_functions import check_no_global_generator
from mcx.envs.simulator.numba_entry_point import EntryPoint
from mcx.envs.simulator.numba_rng import STREAM, create_generator
from mcx.envs.simulator.numba_states import create_state_codec
from mcx.mdp.compiled_simulator import FAILED, FunctionName

type Function = Callable[..., Any]
type States = int | tuple[int, ...]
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

_jit_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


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
    names = _list_names(function.__code__)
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


def _list_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in `code` and in the functions that it defines."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return {"__name__", "__builtins__", *code.co_names}.union(*map(_list_names, nested))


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
    reset: Any, step: Any, is_legal: Any, states: States, memory_layout: MemoryLayout
) -> tuple[dict[FunctionName, EntryPoint], bool]:
    """Compile the jitted functions, of which `is_legal` may be None.

    Return them by name, and whether `step` returns a duration.

    Raises
    ------
    TypeError
        If a function cannot be compiled, or has the wrong parameters or return type.
    ValueError
        If a function draws from a global random generator.
    """
    legality_layout = memory_layout if is_legal and accepts_memory(is_legal) else None
    has_durations = _check_types(reset, step, is_legal, states, memory_layout, legality_layout)
    encode_state, decode_state = create_state_codec(states)
    view_memory, view_legality_memory = map(_create_memory_view, (memory_layout, legality_layout))

    state = 0 if isinstance(states, int) else (0,) * len(states)
    reset, step = _add_result(reset, state), _add_result(step, (state, 0.0, True))
    is_legal = is_legal and _add_result(is_legal, True)

    # Numba supports tuple concatenation, but not unpacking among other arguments.
    def call_reset(memory: Any, random: Any) -> Any:
        return encode_state(reset(*((create_generator(random),) + view_memory(memory))))  # noqa: RUF005

    def call_step(
        key: int, action: int, memory: Any, random: Any, reward: Any, terminated: Any
    ) -> Any:
        arguments = (decode_state(key), action, create_generator(random))
        results = step(*(arguments + view_memory(memory))) + (1.0,)  # noqa: RUF005
        next_state, reward[0], is_terminal, duration = results[:4]
        if has_durations:  # otherwise `reward` has one element
            reward[1] = duration
        terminated[0] = is_terminal != 0
        return 0 if is_terminal else encode_state(next_state)

    def call_is_legal(key: int, action: int, memory: Any) -> Any:
        arguments = (decode_state(key), action)
        return is_legal(*(arguments + view_legality_memory(memory))) != 0

    calls: dict[FunctionName, Function] = {"reset": call_reset, "step": call_step}
    if is_legal:
        calls["is_legal"] = call_is_legal
    entry_points = {}
    for name, call in calls.items():
        failure_code = -1 if name == "is_legal" else FAILED
        entry_points[name] = EntryPoint(_jit_inline(call), _SIGNATURES[name], failure_code)
        check_no_global_generator(name, entry_points[name].inspect_llvm())
    return entry_points, has_durations


def _always_raises(function: Any) -> bool:
    return all(entry.opname != "RETURN_VALUE" for entry in dis.get_instructions(function.py_func))


def _add_result(function: Any, result: Any) -> Any:
    """Return `function`, with the return type of `result` if it has none because it only raises."""

    def call(*arguments: Any) -> Any:
        function(*arguments)
        return result

    return _jit_inline(call) if _always_raises(function) else function


@lru_cache(maxsize=16)
def _create_memory_view(layout: MemoryLayout) -> Any:
    """Return the Numba function from a memory pointer to the trailing arguments: (array,) or ()."""
    if layout is None:
        return _jit_inline(lambda _pointer: ())
    shape, dtype = layout
    return _jit_inline(lambda pointer: (numba.carray(pointer, shape, dtype),))


def _check_types(
    reset: Any,
    step: Any,
    is_legal: Any,
    states: States,
    memory_layout: MemoryLayout,
    legality_layout: MemoryLayout,
) -> bool:
    """Return whether `step` returns a duration."""
    if isinstance(states, int):
        state_type, state_description = _INT, "an integer"
    else:
        state_type = types.UniTuple(_INT, len(states))
        state_description = f"a tuple of {len(states)} integers, to match states={states}"

    def is_state(value_type: Any) -> bool:
        if isinstance(states, int):
            return isinstance(value_type, _INTEGER_TYPES)
        return _is_tuple(value_type, len(states)) and all(
            isinstance(component, _INTEGER_TYPES) for component in value_type
        )

    pair = {"state": state_type, "action": _INT}
    trailing = {"rng": STREAM} | _get_memory_parameter(memory_layout)
    result = _infer_return_type("reset", reset, trailing)
    if not (is_state(result) or _always_raises(reset)):
        raise TypeError(f"reset must return the state as {state_description}, got {result}")
    result = _infer_return_type("step", step, pair | trailing)
    has_durations = _is_tuple(result, 4)
    if not _always_raises(step) and not (
        (has_durations or _is_tuple(result, 3))
        and is_state(result[0])
        and all(isinstance(number, _NUMBER_TYPES) for number in (result[1], *result[3:]))
        and isinstance(result[2], _INTEGER_TYPES)
    ):
        raise TypeError(
            "step must return (next_state, reward: float, terminated: bool[, duration: float]), "
            f"with next_state {state_description}, got {result}"
        )
    if is_legal:
        parameters = pair | _get_memory_parameter(legality_layout)
        result = _infer_return_type("is_legal", is_legal, parameters)
        if not (isinstance(result, _INTEGER_TYPES) or _always_raises(is_legal)):
            raise TypeError(f"is_legal must return a bool, got {result}")
    return has_durations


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
