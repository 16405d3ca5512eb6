"""The addresses of C functions, from the objects by which Python code refers to them."""

import ctypes
from numbers import Integral
from typing import Any

_POINTER = "pointer"
_SIGNATURES = {  # the return type, then the parameter types
    "reset": ["int64", _POINTER, _POINTER],
    "step": ["int64", "int64", "int64", _POINTER, _POINTER, "double*", "int32*"],
    "is_legal": ["int32", "int64", "int64", _POINTER],
}
_TYPE_NAMES: dict[object, str] = {
    ctypes.c_int32: "int32",
    ctypes.c_int64: "int64",
    ctypes.POINTER(ctypes.c_double): "double*",
    ctypes.POINTER(ctypes.c_int32): "int32*",
}
_MIN_ADDRESS = 4096  # the first page is never mapped
# Numba's runtime functions that return the state of its global generators.
_GENERATOR_SYMBOLS = {
    "numba_get_np_random_state": "np.random",
    "numba_get_py_random_state": "random",
}


def get_c_address(name: str, function: Any) -> int | None:
    """Return the address of the simulator function `name`, or None if it is not a C function.

    Raises
    ------
    TypeError
        If `function` declares the wrong signature.
    ValueError
        If the address is invalid, or a `numba.cfunc` draws from a global random generator.
    """
    if hasattr(function, "address") and hasattr(function, "ctypes"):  # a numba.cfunc
        check_no_global_generator(name, function.inspect_llvm())
        function = function.ctypes
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        _check_signature(name, function)
        address = ctypes.cast(function, ctypes.c_void_p).value or 0
    elif isinstance(function, ctypes.c_void_p):
        address = function.value or 0
    elif isinstance(function, Integral):
        address = int(function)
    else:
        return None
    if not _MIN_ADDRESS <= address < 256 ** ctypes.sizeof(ctypes.c_void_p):
        raise ValueError(f"{name} is a null or invalid function pointer: {address}")
    return address


def check_no_global_generator(name: str, llvm_ir: str) -> None:
    """Raise ValueError if `llvm_ir`, the code of function `name`, draws from a global generator."""
    for symbol, module in _GENERATOR_SYMBOLS.items():
        if symbol in llvm_ir:
            raise ValueError(
                f"{name} uses {module}, which does not follow the seed: draw from the rng argument "
                "of reset and step instead, and pass rng to the functions that they call"
            )


def _check_signature(name: str, function: Any) -> None:
    if function.argtypes is None:  # a symbol of a shared library declares no types
        return
    declared, expected = [function.restype, *function.argtypes], _SIGNATURES[name]
    if len(declared) != len(expected) or not all(
        map(_matches_type, declared, expected, strict=True)
    ):
        names = [getattr(c_type, "__name__", "void") for c_type in declared]
        raise TypeError(
            f"{name} must be {_format_signature(expected)}, not {_format_signature(names)}"
        )


def _matches_type(c_type: Any, expected: str) -> bool:
    if c_type is ctypes.c_void_p:
        return expected == _POINTER or expected.endswith("*")
    if expected == _POINTER:
        return c_type is ctypes.c_char_p or issubclass(c_type, ctypes._Pointer)
    return _TYPE_NAMES.get(c_type) == expected


def _format_signature(type_names: list[str]) -> str:
    return f"{type_names[0]}({', '.join(type_names[1:])})"
