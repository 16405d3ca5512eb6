"""Creation and closing of environments, in the calling process and in workers."""

import copy
import os
import pickle
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
lazy import cloudpickle

from mcx.envs.adapter import Env, EnvAdapter, EnvLike, create_env, resolve_env
from mcx.runners.env_state import find_difference, inspect_state
from mcx.runners.generators import (
    GLOBAL_GENERATORS,
    Generators,
    preserve_generators,
)

_IMPORT_ID = uuid.uuid4()  # with the process id, it identifies a process across machines
_load_cached = lru_cache(maxsize=1)(pickle.loads)
_load_lock = threading.Lock()


@contextmanager
def open_env(env: EnvLike) -> Iterator[EnvAdapter]:
    """Yield the adapter of `env`, and close the environment unless `env` is an instance."""
    if isinstance(env, str):
        adapter = resolve_env(env)
        # The adapter of a toy-text id is cached, and has no environment to close.
        with ExitStack() if adapter.model else closing(adapter.env):
            yield adapter
        return
    instance = create_env(env)
    with closing(instance) if instance is not env and hasattr(instance, "close") else ExitStack():
        yield resolve_env(instance)


class Payload[Value]:
    """A value that is serialised once, however many tasks it is sent with.

    As opaque bytes, its arrays also escape joblib's memory mapping, which would make them
    read-only and keep each in shared memory until the pool closes.
    """

    def __init__(self, value: Value) -> None:
        self.value = value

    @cached_property
    def value(self) -> Value:
        return pickle.loads(self.data)  # type: ignore[no-any-return]

    @cached_property
    def data(self) -> bytes:
        return cloudpickle.dumps(self.value)  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, bytes]:
        return {"data": self.data}


class EnvFactory:
    """Creates environments like `env`, with independent random generators, in any process."""

    def __init__(self, env: EnvLike) -> None:
        self.source = Payload(_get_env_spec(env) if isinstance(env, str) else env)
        state = inspect_state(self.source.value)
        self.digests = Payload(state.digests)
        self.caller_process, self.caller_thread = (_IMPORT_ID, os.getpid()), threading.get_ident()
        self.caller_generator_ids = set(map(id, (state.generators | GLOBAL_GENERATORS).values()))

    def find_pickling_error(self) -> str | None:
        """Return why `env` cannot be sent to a worker, or None if it can."""
        try:
            self.source.data  # noqa: B018
        except Exception as error:  # the type depends on the object that refuses
            return f"env cannot be pickled ({error}); pass a function that creates it"
        return None

    def find_lost_edit(self) -> str | None:
        """Return how this process's copy differs from the caller's `env`, or None."""
        path = find_difference(self.digests.value, inspect_state(self._copy_source()).digests)
        return path and (
            f"a worker's copy differs from the original in {path}; "
            "pass a function that creates and edits the environment"
        )

    @contextmanager
    def open(self) -> Iterator[Env]:
        """Yield a new environment, and close it on exit."""
        with closing(create_env(self._copy_source())) as env:
            yield env

    @contextmanager
    def control_generators(self, env: object = None) -> Iterator[Generators]:
        """Yield the generators to seed for `env`, or by default for the factory itself.

        The caller's own generators are restored on exit. Worker threads leave them alone, because
        one thread's restoring would make another repeat its draws.
        """
        generators = (
            inspect_state(self._load_source() if env is None else env).generators
            | GLOBAL_GENERATORS
        )
        is_caller_process = self.caller_process == (_IMPORT_ID, os.getpid())
        shared_ids = self.caller_generator_ids if is_caller_process else set()
        if threading.get_ident() != self.caller_thread:
            generators = {
                k: value for k, value in generators.items() if id(value) not in shared_ids
            }
        with preserve_generators(value for value in generators.values() if id(value) in shared_ids):
            yield generators

    def _load_source(self) -> Any:
        if "value" in vars(self.source):
            return self.source.value
        # Each load of a class that was pickled by value resets its globals, under running tasks.
        with _load_lock:
            return _load_cached(self.source.data)

    def _copy_source(self) -> Any:
        source = self._load_source()
        return copy.deepcopy(source) if isinstance(source, gymnasium.Env) else source


def _get_env_spec(env_id: str) -> EnvLike:
    """Return a spec that also works in a process where `env_id` is not registered."""
    if (spec := gymnasium.registry.get(env_id)) is None:  # the version or a module is implicit
        with closing(create_env(env_id)) as env:
            spec = gymnasium.spec(env.spec.id)  # type: ignore[union-attr]
    if isinstance(spec.entry_point, str):
        return replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    return spec
