"""The engine's random stream, presented to Numba functions as a NumPy Generator."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_cast, overload_method, register_model
from numba.np.random.random_methods import buffered_bounded_lemire_uint32

_GENERATOR = types.NumPyRandomGeneratorType("generator")
_BIT_GENERATOR = types.NumPyRandomBitGeneratorType("bit_generator")
# The first fields of NumPy's bitgen_t, as Numba names them.
_BITGEN_FIELDS = ("state", "fnptr_next_uint64", "fnptr_next_uint32", "fnptr_next_double")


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
        fields = builder.bitcast(arguments[0], cgutils.intp_t.as_pointer())
        for index, name in enumerate(_BITGEN_FIELDS):
            setattr(bit_generator, name, builder.load(cgutils.gep_inbounds(builder, fields, index)))
        generator = cgutils.create_struct_proxy(STREAM)(context, builder)
        generator.bit_generator = bit_generator._getvalue()
        return generator._getvalue()

    return STREAM(pointer), generate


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
