"""Seeding an environment between episodes, without discarding state such as a shoe of cards."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pickle import dumps

from mcx._core.engine import StrategyRunner
from mcx.envs.adapter import EnvAdapter
from mcx.runners.generators import GeneratorHandle, control_generators, seed_generators
lazy from mcx.runners.env_state import inspect_state

_RESET_SEED_SHIFT = 97  # leaves 31 of 128 bits, the most that some environments accept


class EnvSeeder:
    """Seeds `generators` for each episode once they are found in use, and until then per batch.

    If `seeds_reset` is true, each call of reset() gets a seed too.
    """

    def __init__(
        self, adapter: EnvAdapter, generators: list[GeneratorHandle], seeds_reset: bool
    ) -> None:
        self.adapter = adapter
        self.generators = generators
        self.seeds_reset = seeds_reset
        self.unused_states: dict[int, bytes] = {}  # by index in `generators`

    def begin_batch(self, runner: StrategyRunner, entropy: int) -> Callable[[int], None]:
        """Seed every generator, and return the function that seeds one episode of `runner`."""
        is_first = runner.steps + runner.age == 0
        unused = range(len(self.generators)) if is_first else list(self.unused_states)
        used = [index for index in range(len(self.generators)) if index not in unused]
        seed_generators(self.generators, entropy)
        self.unused_states = {index: self._dump_state(index) for index in unused}
        runner.reset_seed = None

        def seed_episode(episode_entropy: int) -> None:
            seed_generators(self.generators, episode_entropy, used)
            if self.seeds_reset:
                runner.reset_seed = episode_entropy >> _RESET_SEED_SHIFT

        return seed_episode

    def end_batch(self) -> None:
        """Find the generators that the batch has used, before another seeder changes them."""
        states = self.unused_states.items()
        self.unused_states = {key: state for key, state in states if self._dump_state(key) == state}

    def _dump_state(self, index: int) -> bytes:
        return dumps(self.generators[index].get_state())


@contextmanager
def open_seeder(
    env_context: AbstractContextManager[EnvAdapter], entropy: int, is_independent: bool
) -> Iterator[EnvSeeder]:
    """Enter `env_context` and reset its environment, on random numbers from `entropy`.

    Each later reset() is seeded if the episodes are independent, which reaches hidden generators
    too, or if an unseeded one creates new generators, as ``default_rng(seed)`` does.
    """
    with ExitStack() as stack:
        seed_generators(stack.enter_context(control_generators()), entropy)
        adapter = stack.enter_context(env_context)
        adapter.env.reset(seed=entropy >> _RESET_SEED_SHIFT)
        generators = inspect_state(adapter.env).generators
        seeds_reset = is_independent
        if not seeds_reset:
            adapter.env.reset()
            earlier, generators = generators, inspect_state(adapter.env).generators
            ids = {id(handle.generator) for handle in generators}
            seeds_reset = any(id(handle.generator) not in ids for handle in earlier)
        yield EnvSeeder(adapter, stack.enter_context(control_generators(generators)), seeds_reset)
