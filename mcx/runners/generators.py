"""In-place seeding of the random generators that an environment draws from.

``reset(seed=)`` reaches only `np_random`, and often discards state such as a shoe of cards.
"""

import hashlib
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mcx._core.engine import reseed_stream
from mcx._core.rng import RandomStream, make_seed_sequence
from mcx.common.types import Seed

type AnyGenerator = np.random.BitGenerator | np.random.RandomState | random.Random | RandomStream
type Generators = dict[str, AnyGenerator]  # by access path
type SeedFunction = Callable[[int], None]  # takes 128 random bits

# The instances behind the functions of the two modules.
GLOBAL_GENERATORS: Generators = {
    "random": random.random.__self__,  # type: ignore[attr-defined]
    "numpy.random": np.random.random.__self__,  # type: ignore[attr-defined]
}


def is_generator(value: object) -> bool:
    """Return whether `value` can be seeded. A numpy Generator is seeded by its bit generator."""
    if isinstance(value, np.random.RandomState):
        return isinstance(value._bit_generator, np.random.MT19937)
    return isinstance(value, np.random.BitGenerator | random.Random | RandomStream)


def draw_entropy(seed: Seed) -> int:
    """Return the 128 bits that a `SeedFunction` takes."""
    return int.from_bytes(make_seed_sequence(seed).generate_state(4).astype("<u4").tobytes())


def make_seed_function(generators: Generators) -> SeedFunction:
    """Return a function that seeds all of `generators`, each with a stream that its key selects."""
    salted_functions = [
        (_make_seed_method(generator), int.from_bytes(hashlib.sha256(key.encode()).digest()[:16]))
        for key, generator in generators.items()
    ]

    def seed_generators(entropy: int) -> None:
        for seed, salt in salted_functions:
            seed(entropy ^ salt)

    return seed_generators


def get_generator_state(generator: AnyGenerator) -> Any:
    """Return a copy of the state of `generator`."""
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, RandomStream):
        return generator.__reduce__()[2]
    return generator.getstate() if isinstance(generator, random.Random) else generator.state


@contextmanager
def preserve_generators(generators: Iterable[AnyGenerator]) -> Iterator[None]:
    """Restore the state of `generators` on exit."""
    states: list[tuple[Any, Any]] = [
        (generator, get_generator_state(generator)) for generator in generators
    ]
    try:
        yield
    finally:
        for generator, state in states:
            if isinstance(generator, random.Random):
                generator.setstate(state)
            else:
                generator.__setstate__(state)


def _make_seed_method(generator: Any) -> SeedFunction:
    if isinstance(generator, random.Random):
        return generator.seed
    if isinstance(generator, np.random.RandomState):
        return lambda entropy: generator.seed(entropy & 0xFFFF_FFFF)
    if isinstance(generator, RandomStream):
        return lambda entropy: reseed_stream(generator, entropy >> 64)
    state = type(generator)(0).state

    def seed_pcg64(entropy: int) -> None:
        state["state"]["state"] = entropy  # any value is valid, so the costly hashing is skipped
        generator.state = state

    if isinstance(generator, np.random.PCG64):
        return seed_pcg64
    return lambda entropy: setattr(generator, "state", type(generator)(entropy).state)
