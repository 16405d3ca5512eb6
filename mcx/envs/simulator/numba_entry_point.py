"""C entry points for Numba functions, which record an exception and return a failure code.

`numba.cfunc` prints an exception and discards it, and keeps the function out of line.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

import ctypes
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_RECORD_EXCEPTION = ctypes.PYFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.py_object)

jit_inline = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class EntryPoint:
    """The jitted `function`, compiled as a C function with `signature`.

    If `function` raises, the C function takes the GIL, stores the exception and returns
    `failure_code`.

    Attributes
    ----------
    address : int
        The address of the C function, which is valid while this object exists.
    exceptions : dict
        The latest exception for each (state, action), or for (None, None) if `signature` does not
        begin with these two integers.
    """

    def __init__(self, function: Any, signature: Any, failure_code: int) -> None:
        exceptions: dict[tuple[int | None, int | None], BaseException] = {}
        self.exceptions = exceptions  # the callback must not refer to self, which owns it
        has_state = signature.args[0] == types.int64

        def record_exception(state, action, exception):
            exceptions[(state, action) if has_state else (None, None)] = exception

        self._callback = _RECORD_EXCEPTION(record_exception)
        callback_address = ctypes.cast(self._callback, ctypes.c_void_p).value
        function.compile(signature)
        compiled = function.overloads[signature.args]

        @intrinsic
        def define_entry_point(_typing_context):
            def generate(context, outer_builder, _signature, _arguments):
                context.add_linking_libs([compiled.library])
                result_type = context.get_value_type(signature.return_type)
                c_type = ir.FunctionType(result_type, map(context.get_value_type, signature.args))
                c_function = ir.Function(outer_builder.module, c_type, "mcx_entry_point")
                c_function.linkage = "internal"
                builder = ir.IRBuilder(c_function.append_basic_block())
                status, result = context.call_internal_no_propagate(
                    builder, compiled.fndesc, signature, c_function.args
                )
                with builder.if_then(status.is_error, likely=False):
                    call = c_function.args[:2] if has_state else [cgutils.intp_t(0)] * 2
                    _emit_exception_callback(context, builder, status, callback_address, call)
                    builder.ret(result_type(failure_code))
                builder.ret(result)
                return outer_builder.ptrtoint(c_function, cgutils.intp_t)

            return types.uintp(), generate

        self._get_address = numba.njit(no_cfunc_wrapper=True)(lambda: define_entry_point())
        self.address = self._get_address()

    def inspect_llvm(self) -> str:
        """Return the LLVM IR of the C function and of every Numba function that it calls."""
        return str(self._get_address.inspect_llvm(()))


def _emit_exception_callback(context, builder, status, callback_address, arguments):
    """Emit a call of the callback with `arguments` and the exception that `status` describes."""
    python_api = context.get_python_api(builder)
    gil_state = python_api.gil_ensure()
    context.call_conv.raise_error(builder, python_api, status)
    get_exception = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(python_api.pyobj, []), "PyErr_GetRaisedException"
    )
    exception = builder.call(get_exception, [])
    callback_type = ir.FunctionType(ir.VoidType(), [*[a.type for a in arguments], exception.type])
    callback = builder.inttoptr(cgutils.intp_t(callback_address), callback_type.as_pointer())
    builder.call(callback, [*arguments, exception])
    python_api.decref(exception)
    python_api.gil_release(gil_state)
