"""Conversion in compiled code between tuple states and their row-major int64 keys."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mcx.mdp.compiled_simulator import StateOutOfRangeError


def create_state_codec(states: int | tuple[int, ...]) -> tuple[Any, Any]:
    """Return the Numba functions (encode_state, decode_state) for a count or a shape `states`."""
    if isinstance(states, int):
        return np.int64, np.int64
    state_type = types.UniTuple(types.int64, len(states))

    @intrinsic
    def compute_key(_typing_context, state):
        def generate(context, builder, _signature, arguments):
            key, is_valid = context.get_constant(types.int64, 0), cgutils.true_bit
            for axis, size in enumerate(map(key.type, states)):
                value = builder.extract_value(arguments[0], axis)
                component = context.cast(builder, value, state[axis], types.int64)
                key = builder.add(builder.mul(key, size), component)
                is_valid = builder.and_(is_valid, builder.icmp_unsigned("<", component, size))
            return builder.select(is_valid, key, key.type(-1))

        return types.int64(state), generate

    @intrinsic
    def decode_state(_typing_context, _key):
        def generate(context, builder, _signature, arguments):
            (remainder,) = arguments
            components = []
            for size in map(remainder.type, reversed(states[1:])):
                components.append(builder.urem(remainder, size))
                remainder = builder.udiv(remainder, size)
            return context.make_tuple(builder, state_type, [remainder, *reversed(components)])

        return state_type(types.int64), generate

    @numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
    def encode_state(state):
        key = compute_key(state)
        if key < 0:
            raise StateOutOfRangeError(state, states)
        return key

    return encode_state, decode_state
