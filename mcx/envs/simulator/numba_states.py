"""Conversion in compiled code between states and their keys, or the fields of their records."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mcx.envs.simulator.numba_entry_point import jit_inline
from mcx.mdp.compiled_simulator import InvalidStateError
from mcx.mdp.state_layout import MAX_EXACT_INTEGER, StateLayout

_NUMBA_TYPES = {int: types.int64, float: types.float64}
_LIMITS = {int: float(MAX_EXACT_INTEGER), float: math.inf}
_DOUBLE = ir.DoubleType()


def get_field_types(state_type: Any) -> tuple[type, ...]:
    """Return int or float for each field of a Numba type, or () if it is not that of a state."""
    fields = _list_fields(state_type)
    if not all(isinstance(field, types.Integer | types.Boolean | types.Float) for field in fields):
        return ()
    return tuple(float if isinstance(field, types.Float) else int for field in fields)


def _list_fields(state_type: Any) -> list[Any]:
    return list(state_type) if isinstance(state_type, types.BaseTuple) else [state_type]


def get_state_type(layout: StateLayout) -> Any:
    """Return the Numba type in which functions receive a state."""
    fields = [_NUMBA_TYPES[field_type] for field_type in layout.field_types]
    return types.BaseTuple.from_types(fields, layout.tuple_type) if layout.tuple_type else fields[0]


def create_state_codec(layout: StateLayout, field_start: int) -> tuple[Any, Any]:
    """Return the Numba functions encode_state(state, record) and decode_state(key, record).

    Without declared states, they write and read the doubles of `record` from `field_start`.
    """
    if layout.shape is None:
        load_fields = create_field_loader(layout, field_start)
        decode_state = jit_inline(lambda _key, record: load_fields(record))
        return _create_field_encoder(layout, field_start), decode_state
    if layout.tuple_type is None:
        convert = jit_inline(lambda state, _record: np.int64(state))
        return convert, convert
    return _create_key_codec(layout.shape)


def create_field_loader(layout: StateLayout, field_start: int = 0) -> Any:
    """Return the Numba function from a pointer to doubles to the state that they hold."""
    state_type = get_state_type(layout)

    @intrinsic
    def load_fields(_typing_context, pointer):
        def generate(context, builder, _signature, arguments):
            values = []
            for index, field in enumerate(_list_fields(state_type), field_start):
                number = builder.load(_get_field_pointer(builder, arguments[0], index))
                values.append(context.cast(builder, number, types.float64, field))
            return (
                context.make_tuple(builder, state_type, values) if layout.tuple_type else values[0]
            )

        return state_type(pointer), generate

    return load_fields


def _get_field_pointer(builder, record, index):
    return builder.gep(builder.bitcast(record, _DOUBLE.as_pointer()), [cgutils.intp_t(index)])


def _create_field_encoder(layout: StateLayout, field_start: int) -> Any:
    field_count = len(layout.field_types)
    problem = (
        f"but a state must have the {field_count} field{'s' * (field_count > 1)} that reset "
        "returns, each a finite float or an integer below 2**53 in magnitude"
    )

    @intrinsic
    def store_fields(_typing_context, state, pointer):
        """Return whether `state` is valid, and store it only if so."""
        fields = _list_fields(state)

        def generate(context, builder, _signature, arguments):
            if len(fields) != field_count:
                return cgutils.false_bit
            is_tuple = isinstance(state, types.BaseTuple)
            values = cgutils.unpack_tuple(builder, arguments[0]) if is_tuple else arguments[:1]
            numbers, is_valid = [], cgutils.true_bit
            for value, field, field_type in zip(values, fields, layout.field_types, strict=True):
                numbers.append(context.cast(builder, value, field, types.float64))
                for operator, sign in ("<", 1), (">", -1):
                    limit = _DOUBLE(sign * _LIMITS[field_type])
                    is_within = builder.fcmp_ordered(operator, numbers[-1], limit)
                    is_valid = builder.and_(is_valid, is_within)
            with builder.if_then(is_valid, likely=True):
                for index, number in enumerate(numbers, field_start):
                    builder.store(number, _get_field_pointer(builder, arguments[1], index))
            return is_valid

        return types.boolean(state, pointer), generate

    @jit_inline
    def encode_state(state, record):
        if not store_fields(state, record):
            raise InvalidStateError(state, problem)
        return 0

    return encode_state


def _create_key_codec(states: tuple[int, ...]) -> tuple[Any, Any]:
    state_type = types.UniTuple(types.int64, len(states))
    problem = f"outside states={states}"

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
    def decode_state(_typing_context, _key, record):
        def generate(context, builder, _signature, arguments):
            remainder, _ = arguments
            components = []
            for size in map(remainder.type, reversed(states[1:])):
                components.append(builder.urem(remainder, size))
                remainder = builder.udiv(remainder, size)
            return context.make_tuple(builder, state_type, [remainder, *reversed(components)])

        return state_type(types.int64, record), generate

    @jit_inline
    def encode_state(state, _record):
        key = compute_key(state)
        if key < 0:
            raise InvalidStateError(state, problem)
        return key

    return encode_state, decode_state
