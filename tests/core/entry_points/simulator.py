import ctypes
from functools import partial

from mcx._core.envs import TupleStates, call_is_legal, call_reset, call_step, get_stream_layout
from mcx._core.rng import RandomStream

# A constant C function can serve for every signature, because it ignores its arguments.
RETURN_ZERO = ctypes.CFUNCTYPE(ctypes.c_int64)(lambda: 0)
ADDRESS = ctypes.cast(RETURN_ZERO, ctypes.c_void_p).value

# ADDRESS is bound, so it is not mutated: a C pointer cannot be validated.
ENTRY_POINTS = {
    "call_reset": lambda: [
        partial(call_reset, ADDRESS),
        bytearray(8),
        RandomStream(0),
    ],
    "call_step": lambda: [
        partial(call_step, ADDRESS),
        0,
        1,
        bytearray(8),
        RandomStream(0),
    ],
    "call_is_legal": lambda: [partial(call_is_legal, ADDRESS), 0, 1, bytearray(8)],
    "get_stream_layout": lambda: [get_stream_layout],
    "TupleStates": lambda: [lambda shape, key: TupleStates(shape)[key], (3, 4), 5],
}
