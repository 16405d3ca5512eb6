"""Seeding and restoring random generators in place, the two global ones included."""

import random
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mcx._core.engine import reseed_stream
from mcx._core.rng import RandomStream, make_seed_sequence
from mcx.common.types import Seed

_ENTROPY_MASK = 2**128 - 1
_STREAM_OFFSET = 0x9E3779B97F4A7C15F39CC0605CEDC835  # 2**128 divided by the golden ratio, made odd
_global_generator_lock = threading.RLock()


class GeneratorHandle(NamedTuple):
    """One interface to each type of generator. `seed` takes 128 random bits."""

    generator: object
    seed: Callable[[int], object]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], object]


def create_handle(value: Any) -> GeneratorHandle | None:
    """Return None unless `value` holds a generator's state, which a numpy Generator does not."""
    if isinstance(value, np.random.BitGenerator):
        set_state = partial(setattr, value, "state")
        return GeneratorHandle(value, _make_bit_seeder(value), lambda: value.state, set_state)
    if isinstance(value, RandomStream):
        return GeneratorHandle(
            value,
            lambda entropy: reseed_stream(value, entropy >> 64),
            lambda: value.__reduce__()[2],
            value.__setstate__,  # type: ignore[attr-defined]
        )
    if isinstance(value, random.SystemRandom):
        return None
    if value is random or isinstance(value, random.Random):
        return GeneratorHandle(value, value.seed, value.getstate, value.setstate)
    if value is np.random or _is_mersenne_twister(value):
        return GeneratorHandle(
            value,
            lambda entropy: value.seed(entropy >> 96),
            partial(value.get_state, legacy=False),
            value.set_state,
        )
    return None


def draw_entropy(seed: Seed) -> int:
    """Return the 128 bits that `seed_generators` takes."""
    return int.from_bytes(make_seed_sequence(seed).generate_state(4).astype("<u4").tobytes())


def seed_generators(
    handles: list[GeneratorHandle], entropy: int, indices: Iterable[int] | None = None
) -> None:
    """Seed each generator, or those at `indices`, with a stream from `entropy` and its index."""
    for index in range(len(handles)) if indices is None else indices:
        handles[index].seed((entropy + index * _STREAM_OFFSET) & _ENTROPY_MASK)


@contextmanager
def control_generators(handles: Iterable[GeneratorHandle] = ()) -> Iterator[list[GeneratorHandle]]:
    """Yield `handles` and those of `random` and `numpy.random`, and restore them all on exit.

    One thread at a time controls the global generators. Another thread gets `handles` alone and
    restores nothing, because that would make the first repeat its draws.
    """
    if not _global_generator_lock.acquire(blocking=False):
        yield list(handles)
        return
    try:
        handles = [*handles, *filter(None, map(create_handle, (random, np.random)))]
        states = [handle.get_state() for handle in handles]
        try:
            yield handles
        finally:
            for handle, state in zip(handles, states, strict=True):
                handle.set_state(state)
    finally:
        _global_generator_lock.release()


def _is_mersenne_twister(value: object) -> bool:
    """Return whether `value` is a RandomState whose method `seed` works."""
    if not isinstance(value, np.random.RandomState):
        return False
    return bool(value.get_state(legacy=False)["bit_generator"] == "MT19937")


def _make_bit_seeder(generator: Any) -> Callable[[int], None]:
    if not isinstance(generator, np.random.PCG64):
        return lambda entropy: setattr(generator, "state", type(generator)(entropy).state)

    def seed_pcg64(entropy: int) -> None:  # any state is valid, so the costly hashing is skipped
        generator.state = {
            "bit_generator": "PCG64",
            "state": {"state": entropy, "inc": _STREAM_OFFSET},
            "has_uint32": 0,
            "uinteger": 0,
        }

    return seed_pcg64
