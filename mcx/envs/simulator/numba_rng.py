"""The engine's random stream, presented to Numba functions as a NumPy Generator."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_cast, overload_method, register_model
from numba.np.random.random_methods import buffered_bounded_lemire_uint32

from mcx._core.envs import get_stream_layout

_GENERATOR = types.NumPyRandomGeneratorType("generator")
_BIT_GENERATOR = types.NumPyRandomBitGeneratorType("bit_generator")
_WORD = ir.IntType(64)
# The functions of NumPy's bitgen_t, which follow its state pointer in this order.
_DRAW_TYPES = {"next_uint64": _WORD, "next_uint32": ir.IntType(32), "next_double": ir.DoubleType()}


class StreamType(types.NumPyRandomGeneratorType):
    """Numba's Generator type, with a different implementation of `integers`."""

    def __init__(self):
        super().__init__("stream")
        self.name = "Generator"

    def can_convert_to(self, _context, other):
        return Conversion.safe if other == _GENERATOR else None


STREAM = StreamType()
register_model(StreamType)(type(default_manager[_GENERATOR]))


@lower_cast(STREAM, _GENERATOR)
def _cast_stream(_context, _builder, _from_type, _to_type, value):
    return value


@intrinsic
def _cast_to_generator(_typing_context, stream):
    def generate(context, builder, _signature, arguments):
        context.nrt.incref(builder, _GENERATOR, arguments[0])
        return arguments[0]

    return _GENERATOR(stream), generate


@intrinsic
def create_generator(_typing_context, pointer):
    """Return a Generator that draws from the bitgen_t at `pointer`."""

    def generate(context, builder, _signature, arguments):
        bit_generator = cgutils.create_struct_proxy(_BIT_GENERATOR)(context, builder)
        bit_generator.state = builder.ptrtoint(arguments[0], _WORD)
        # The pointers are constants, so LLVM inlines the functions at each draw.
        for name in _DRAW_TYPES:
            address = builder.ptrtoint(_define_draw_function(builder.module, name), _WORD)
            setattr(bit_generator, f"fnptr_{name}", address)
        generator = cgutils.create_struct_proxy(STREAM)(context, builder)
        generator.bit_generator = bit_generator._getvalue()
        return generator._getvalue()

    return STREAM(pointer), generate


def _define_draw_function(module, name):
    """Define an inlinable equivalent of the function `name` of the bitgen_t at a given address.

    It mirrors `draw_word` in src/rng/sfc64.pxd while the buffer has words. It calls the original
    function to refill the buffer, and for any other type of bit generator.
    """
    next_uint64_address, unread_offset, buffer_end_offset = get_stream_layout()
    function_type = ir.FunctionType(_DRAW_TYPES[name], [_WORD])
    function = ir.Function(module, function_type, module.get_unique_name(f"mcx_{name}"))
    function.linkage = "internal"
    function.attributes.add("alwaysinline")
    builder = ir.IRBuilder(function.append_basic_block())

    def get_pointer(address, byte_offset):
        return builder.inttoptr(builder.add(address, _WORD(byte_offset)), _WORD.as_pointer())

    def load_field(index):
        return builder.load(get_pointer(function.args[0], 8 * index))

    state = load_field(0)
    is_stream = builder.icmp_unsigned("==", load_field(1), _WORD(next_uint64_address))
    with builder.if_then(is_stream, likely=True):
        unread_pointer = get_pointer(state, unread_offset)
        unread = builder.load(unread_pointer)
        with builder.if_then(cgutils.is_not_null(builder, unread), likely=True):
            builder.store(builder.sub(unread, _WORD(1)), unread_pointer)
            buffer_end = get_pointer(state, buffer_end_offset)
            value = builder.load(builder.gep(buffer_end, [builder.neg(unread)]))
            if name == "next_uint32":
                value = builder.trunc(builder.lshr(value, _WORD(32)), _DRAW_TYPES[name])
            elif name == "next_double":
                value = builder.sitofp(builder.lshr(value, _WORD(11)), _DRAW_TYPES[name])
                value = builder.fmul(value, value.type(2.0**-53))
            builder.ret(value)
    original = builder.inttoptr(load_field(1 + [*_DRAW_TYPES].index(name)), function.type)
    builder.ret(builder.call(original, [state]))
    return function


@overload_method(StreamType, "integers")
def _overload_integers(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
    """Replace Numba's implementation, which allocates an array per draw and requires `high`."""
    is_int64 = not isinstance(dtype, types.NumberClass) or dtype.dtype == types.int64

    def draw_from_zero(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        return rng.integers(0, low, size, dtype, endpoint)

    def draw_scalar(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        span = np.int64(high) - np.int64(low) - (not endpoint)
        if low < high and 0 < span < 0xFFFFFFFF:
            return np.int64(low) + np.int64(buffered_bounded_lemire_uint32(rng.bit_generator, span))
        return _cast_to_generator(rng).integers(low, high, None, np.int64, endpoint)

    def draw_with_numba(rng, low, high=None, size=None, dtype=np.int64, endpoint=False):
        return _cast_to_generator(rng).integers(low, high, size, dtype, endpoint)

    if cgutils.is_nonelike(high):
        return draw_from_zero
    return draw_scalar if is_int64 and cgutils.is_nonelike(size) else draw_with_numba
