"""Creation and closing of environments, in the calling process and in workers."""

import copy
import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from mcx.envs.adapter import Env, EnvAdapter, EnvLike, create_env, resolve_env
lazy from mcx.runners.env_state import Pickler, find_difference, inspect_state

_load_cached = lru_cache(maxsize=1)(pickle.loads)
_load_lock = threading.Lock()


@contextmanager
def open_env(env: EnvLike, allows_continuous: bool) -> Iterator[EnvAdapter]:
    """Yield the adapter of `env`, and close the environment unless `env` is an instance."""
    if isinstance(env, str):
        adapter = resolve_env(env, allows_continuous=allows_continuous)
        # The adapter of a toy-text id is cached, and has no environment to close.
        with ExitStack() if adapter.model else closing(adapter.env):
            yield adapter
        return
    instance = create_env(env)
    with closing(instance) if instance is not env and hasattr(instance, "close") else ExitStack():
        yield resolve_env(instance, allows_continuous=allows_continuous)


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
        pickler = Pickler()
        pickler.dump(self.value)
        return pickler.file.getvalue()

    def __getstate__(self) -> dict[str, bytes]:
        return {"data": self.data}


class EnvFactory:
    """Creates environments like `env` in any process."""

    def __init__(self, env: EnvLike) -> None:
        self.source = Payload(_get_env_spec(env) if isinstance(env, str) else env)

    def find_copy_difference(self) -> str | None:
        """Return why a worker cannot receive an exact copy of `env`, or None if it can."""
        source = self.source.value
        try:
            self.source.data  # noqa: B018
            name = copy_env(source)[1] if isinstance(source, gymnasium.Env) else None
        except Exception as error:  # the type depends on the object that refuses
            return f"env cannot be pickled ({error}); pass a function that creates it"
        return (
            name and f"a copy of env differs in {name}; pass a function that creates and edits it"
        )

    @contextmanager
    def open(self) -> Iterator[EnvAdapter]:
        """Yield the adapter of a new environment, and close the environment on exit."""
        source = self._load_source()
        is_instance = isinstance(source, gymnasium.Env)
        with closing(copy.deepcopy(source) if is_instance else create_env(source)) as env:
            yield resolve_env(env, allows_continuous=True)  # the caller has checked the original

    def _load_source(self) -> Any:
        if "value" in vars(self.source):
            return self.source.value
        # Each load of a class that was pickled by value resets its globals, under running tasks.
        with _load_lock:
            return _load_cached(self.source.data)


def copy_env(env: Env) -> tuple[Env, str | None]:
    """Return a deep copy of `env`, and the first attribute in which it differs, if any."""
    state = inspect_state(env)  # first, because it creates the generators
    copied = copy.deepcopy(env)
    return copied, find_difference(state, inspect_state(copied))


def _get_env_spec(env_id: str) -> EnvLike:
    """Return a spec that also works in a process where `env_id` is not registered."""
    if (spec := gymnasium.registry.get(env_id)) is None:  # the version or a module is implicit
        with closing(create_env(env_id)) as env:
            spec = gymnasium.spec(env.spec.id)  # type: ignore[union-attr]
    if isinstance(spec.entry_point, str):
        return replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    return spec
