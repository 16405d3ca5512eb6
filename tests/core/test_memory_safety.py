"""Every entry to the compiled code, called with one or more arguments invalid.

A call may raise or return, but not crash. Calls are made in a second process, so that a crash is
an ordinary failure. `.ci/sanitize` makes a crash of any stray read or write.
"""

import inspect
import multiprocessing
import pkgutil
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from itertools import product

import entry_points
import numpy as np
import pytest
from entry_points import STEPS, exercise, make_halves, make_ints, make_policy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import mcx
from mcx import _core

COMPILED = [
    member
    for module in pkgutil.walk_packages(_core.__path__, "mcx._core.")
    for name, member in vars(import_module(module.name)).items()
    if callable(member) and getattr(member, "__module__", None) == module.name
    if not module.name.endswith("cython_utilities")
    if not name.startswith("__") and not (isinstance(member, type) and issubclass(member, int))
]
CLASSES = [member for member in COMPILED if isinstance(member, type)]
CLASSES += [mcx.Policy, mcx.Episodes, mcx.MonteCarlo, mcx.OffPolicyPrediction]
ENTRY_POINTS = {
    name: factory
    for module in pkgutil.iter_modules(entry_points.__path__, "entry_points.")
    for name, factory in import_module(module.name).ENTRY_POINTS.items()
}


def replace_element(array, index, value):
    changed = np.array(array)
    changed[index] = value  # refuses a lone number, which might ask for gigabytes of memory
    return changed


# Each turns a good argument into a bad one, or raises if it does not apply.
MUTATORS = {
    **{
        repr(value): lambda good, value=value: value
        for value in (None, -1, 0, 2**62, 2**64, np.nan, np.inf, 1e308, "a", b"", [], [None], {})
    },
    **{
        f"as {dtype}": lambda good, dtype=dtype: np.asarray(good).astype(dtype)
        for dtype in ("?", "i1", "i4", "i8", "u8", ">i4", "f4", "f8", ">f8", "O", "U2")
    },
    **{
        f"[{index}] = {value}": partial(replace_element, index=index, value=value)
        for index in (0, -1)
        for value in (-2, 0, 100, 2**31 - 1, 2**32, -(2**63), np.nan, np.inf, 5e-324)
    },
    **{f"uninitialised {cls.__name__}": lambda good, cls=cls: cls.__new__(cls) for cls in CLASSES},
    "empty": lambda good: good[:0],
    "shorter": lambda good: good[1:],
    "longer": lambda good: np.concatenate([good, good]),
    "zeros": np.zeros_like,
    "reversed": lambda good: good[::-1],
    "strided": lambda good: np.repeat(good, 2, axis=-1)[..., ::2],
    "broadcast": lambda good: np.broadcast_to(good[:1], good.shape),
    "transposed": lambda good: good[None].T,
}


def call_entry_point(name, mutations):
    """Replace the arguments at some positions, by a named mutator or with a given array."""
    function, *arguments = ENTRY_POINTS[name]()
    with suppress(*[Exception] if mutations else []), np.errstate(all="ignore"):
        for position, how in mutations.items():
            arguments[position] = MUTATORS[how](arguments[position]) if type(how) is str else how
        exercise(function(*arguments))
        exercise(getattr(function, "__self__", None))


def call_uninitialised(index):
    cls = CLASSES[index]
    for name in dir(cls):
        for count, filler in product(range(4), [0, STEPS, make_policy()]):
            with suppress(Exception):
                getattr(cls.__new__(cls), name)(*[filler] * count)
    with suppress(Exception):
        cls.__new__(cls)(STEPS, make_policy())


@pytest.fixture(scope="module")
def run_in_subprocess():
    new_pool = partial(ProcessPoolExecutor, 1, multiprocessing.get_context("spawn"))
    pool = new_pool()

    def attempt(function, *arguments):
        nonlocal pool
        try:
            pool.submit(function, *arguments).result()
        except BrokenExecutor:
            pool = new_pool()
            return False
        return True

    yield attempt
    pool.shutdown()


@cache
def list_positions(name):
    return range(len(ENTRY_POINTS[name]()) - 1)


def test_no_entry_is_left_out():
    names = {member.__name__ for member in COMPILED if not isinstance(member, type)}
    names |= {
        f"{cls.__name__}.{name}"
        for cls in COMPILED
        for name, member in vars(cls).items()
        if inspect.isroutine(member) and not name.startswith("__")
    }
    assert names <= ENTRY_POINTS.keys()


def call_each(name, cases):
    for mutations in cases:
        call_entry_point(name, mutations)


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_any_one_argument_may_be_wrong(name, run_in_subprocess):
    cases = [{}] + [{position: how} for position in list_positions(name) for how in MUTATORS]
    if not run_in_subprocess(call_each, name, cases):
        fatal = next(
            (case for case in cases if not run_in_subprocess(call_entry_point, name, case)),
            "a sequence",
        )
        pytest.fail(f"{name} crashed on {fatal}")


any_arrays = arrays(
    st.sampled_from(["?", "u1", "i4", "i8", "f8"]), array_shapes(max_dims=2, min_side=0)
)
small_indices = arrays(np.int64, st.integers(0, 5), elements=st.integers(-1, 4))


@settings(derandomize=True, deadline=None, max_examples=600)
@given(data=st.data())
def test_several_arguments_may_be_wrong_at_once(data, run_in_subprocess):
    name = data.draw(
        st.sampled_from([name for name in ENTRY_POINTS if len(list_positions(name)) > 1])
    )
    how = st.sampled_from(list(MUTATORS)) | any_arrays | small_indices
    mutations = data.draw(st.dictionaries(st.sampled_from(list_positions(name)), how, max_size=3))
    assert run_in_subprocess(call_entry_point, name, mutations)


def use_unaligned_arrays():
    def misalign(array):
        return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)

    codes, numbers = misalign(make_ints(0, 1, 0, dtype=np.int32)), misalign(make_halves(3))
    square = misalign(make_halves(2, 2))
    assert mcx.returns(numbers).tolist() == [1.5, 1, 0.5]
    log = mcx.Episodes.from_arrays(codes, codes, numbers, misalign(make_ints(2, 1)), numbers)
    mcx.OffPolicyPrediction(0.9, square)(log, mcx.Policy.from_table(range(2), range(2), square))
    mcx.estimate(log, square, return_range=(0, 1))
    env = mcx.envs.TabularEnv.from_arrays(
        misalign(make_halves(2, 2, 2)), square, misalign(make_halves(2)), [1]
    )
    mcx.train(env, behaviour=square, episodes=5)
    mcx.play(env, square, episodes=5)
    mcx.exact_value(env, square)


def test_arrays_are_aligned_before_the_compiled_code_sees_them(run_in_subprocess):
    """Cython's memoryviews take alignment on trust, so it is the Python layer's to ensure."""
    assert run_in_subprocess(use_unaligned_arrays)


@pytest.mark.parametrize("index", range(len(CLASSES)), ids=[cls.__name__ for cls in CLASSES])
def test_an_object_that_was_never_initialised(index, run_in_subprocess):
    assert run_in_subprocess(call_uninitialised, index)
