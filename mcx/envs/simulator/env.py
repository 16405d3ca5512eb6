"""User-defined simulators in Numba or C, which the engine runs without the interpreter."""

import inspect
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from mcx._core.envs import TupleStates
from mcx.common.labels import normalize_label
from mcx.common.limits import MAX_ACTIONS, MAX_DECLARED_STATES
from mcx.common.optional_packages import require_package
from mcx.common.types import Labels
from mcx.common.validation import check_count
from mcx.envs.simulator.base import CompiledEnv
from mcx.envs.simulator.c_functions import get_c_address
from mcx.envs.spaces import make_space
from mcx.mdp.compiled_simulator import CompiledSimulator, FunctionName
from mcx.mdp.state_layout import MAX_EXACT_INTEGER, StateLayout
lazy from mcx.envs.simulator.numba_compiler import (
    accepts_memory,
    compile_entry_points,
    jit_function,
)


class Simulator(CompiledEnv):
    """A Gymnasium environment defined by functions that Numba compiles, or by C functions.

    Memory use depends on the states that a run visits, not on those declared.

    Parameters
    ----------
    reset : callable
        ``reset(rng) -> state``. `rng` is a NumPy Generator that follows the seed of the run.
    step : callable
        ``step(state, action, rng) -> (next_state, reward, terminated)``. `action` is an index.
        `next_state` is ignored if `terminated` is true. An optional fourth result is the duration
        of the step, for ``objective="average"``.
    states : int or tuple of int, optional
        A count n, for the integer states 0 to n - 1. Or a shape (n1, n2, ...), for tuples of
        integers whose component i is from 0 to ni - 1. By default a state is any tuple of integers
        and floats, or one number, and `train` learns a `NetworkPolicy`.
    actions : int or sequence of hashable
        The number of actions, or their labels in policies and episodes.
    is_legal : callable, optional
        ``is_legal(state, action) -> bool``. By default every action is legal.
    memory : numpy.ndarray, optional
        Hidden state. Each stream of episodes has a copy that persists between episodes. `reset` and
        `step` take it as their last argument. `is_legal` may do so too, but must not modify it.

    Raises
    ------
    TypeError
        If a function cannot be compiled, or has the wrong signature.
    ValueError
        If `states` or `actions` is invalid, or a function draws from `np.random` or `random`.
    ImportError
        If the functions are Python functions and Numba is not installed.

    Notes
    -----
    The functions may instead all be ctypes functions, `numba.cfunc` objects or addresses, with the
    C signatures in docs/simulators.md.
    """

    def __init__(
        self,
        reset: Any,
        step: Any,
        *,
        states: int | Sequence[int] | None = None,
        actions: int | Iterable[Hashable],
        is_legal: Any = None,
        memory: NDArray[Any] | None = None,
    ) -> None:
        states, actions = _check_states(states), _check_actions(actions)
        functions: dict[FunctionName, Any] = {"reset": reset, "step": step}
        if is_legal is not None:
            functions["is_legal"] = is_legal
        self.simulator = _create_simulator(functions, states, actions, _check_memory(memory))
        assert self.simulator.layout is not None
        self.observation_space = _make_observation_space(self.simulator.layout)
        self.action_space = make_space(actions)
        super().__init__(self.simulator)


def _make_observation_space(layout: StateLayout) -> spaces.Space[Any]:
    def make_unbounded(field_type: type) -> spaces.Space[Any]:
        if field_type is int:
            return spaces.Box(-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER, (), np.int64)
        return spaces.Box(-math.inf, math.inf, (), np.float64)

    fields = list(map(make_unbounded, layout.field_types))
    if layout.shape is not None:
        fields = [spaces.Discrete(size) for size in layout.shape]
    return spaces.Tuple(fields) if layout.tuple_type else fields[0]


def _check_states(states: Any) -> int | tuple[int, ...] | None:
    if states is None:
        return None
    if isinstance(states, np.ndarray):
        states = states.tolist()
    if not isinstance(states, tuple | list):
        return check_count("states", states, 1, MAX_DECLARED_STATES)
    shape = tuple(
        check_count(f"states[{axis}]", size, 1, MAX_DECLARED_STATES)
        for axis, size in enumerate(states)
    )
    if not shape or math.prod(shape) > MAX_DECLARED_STATES:
        raise ValueError(
            "states must have one or more sizes, with a product of at most "
            f"{MAX_DECLARED_STATES:,}, got {shape}"
        )
    return shape


def _check_actions(actions: Any) -> Labels:
    if isinstance(actions, np.ndarray):
        actions = actions.tolist()
    if isinstance(actions, str | bytes | Set | Mapping):
        raise TypeError(f"actions must be a count or an ordered list of labels, got {actions!r}")
    if not isinstance(actions, Iterable):
        return range(check_count("actions", actions, 1, MAX_ACTIONS))
    labels = tuple(map(normalize_label, islice(actions, MAX_ACTIONS + 1)))
    check_count("len(actions)", len(labels), 1, MAX_ACTIONS)
    try:
        ((label, count),) = Counter(labels).most_common(1)
    except TypeError as error:
        raise TypeError(f"actions must hold hashable labels, got {actions!r}") from error
    if count > 1:
        raise ValueError(f"actions must be distinct, got {label!r} {count} times")
    return labels


def _check_memory(memory: object) -> NDArray[Any] | None:
    if memory is None:
        return None
    if not isinstance(memory, np.ndarray) or memory.ndim == 0 or memory.dtype.hasobject:
        raise TypeError(f"memory must be an array of numbers, such as np.zeros(4), got {memory!r}")
    return memory.copy()


def _create_simulator(
    functions: dict[FunctionName, Any],
    states: int | tuple[int, ...] | None,
    actions: Labels,
    memory: NDArray[Any] | None,
) -> CompiledSimulator:
    initial_memory = b"" if memory is None else memory.tobytes()
    create = partial(
        CompiledSimulator,
        observations=TupleStates(states) if isinstance(states, tuple) else range(states or 1),
        actions=actions,
        memory_bytes=len(initial_memory),
        initial_memory=initial_memory,
    )
    may_read_memory = "is_legal" in functions and memory is not None
    addresses: list[Any] = [get_c_address(*item) for item in functions.items()]
    layout = None if states is None else StateLayout.from_declaration(states)
    if all(addresses):
        if states is None:
            raise TypeError("C functions take a state as its index, so they need states=, got None")
        return create(
            *addresses,
            owner=functions,
            legality_uses_memory=may_read_memory,
            has_durations=True,
            layout=layout,
        )

    if not all(inspect.isfunction(getattr(f, "py_func", f)) for f in functions.values()):
        given = ", ".join(f"{name}={function!r}" for name, function in functions.items())
        raise TypeError(
            f"the functions must all be Python or Numba functions, or all C functions, got {given}"
        )
    require_package("numba", "a simulator written in Python")
    jitted = {name: jit_function(function) for name, function in functions.items()}
    memory_layout = None if memory is None else (memory.shape, memory.dtype)
    entry_points, layout, has_durations = compile_entry_points(
        jitted["reset"], jitted["step"], jitted.get("is_legal"), layout, memory_layout
    )
    return create(
        *[entry_point.address for entry_point in entry_points.values()],
        owner=entry_points,
        legality_uses_memory=may_read_memory and accepts_memory(jitted["is_legal"]),
        has_durations=has_durations,
        layout=layout,
        get_exception=lambda call: entry_points[call[0]].exceptions.get(call[1:]),
        # Jitted functions are pickled by value, which includes closures and notebook cells.
        rebuild=partial(_create_simulator, jitted, states, actions, memory),
    )
