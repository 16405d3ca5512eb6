"""The pickled state of an environment: a digest of each attribute, and the generators in it."""

import io
import itertools
import marshal
import operator
import zlib
from collections import ChainMap
from contextlib import suppress
from types import LazyImportType, ModuleType, NoneType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium import Space, Wrapper
from gymnasium.wrappers import PassiveEnvChecker, RecordEpisodeStatistics

from mcx.envs.adapter import Env, is_library_module
from mcx.mdp.compiled_simulator import CompiledSimulator
from mcx.mdp.finite_mdp import FiniteMDP
from mcx.runners.generators import GeneratorHandle, create_handle

# They accumulate statistics that never reach an observation or a reward.
_PASSIVE_WRAPPERS = (PassiveEnvChecker, RecordEpisodeStatistics)
_IGNORED_PREFIXES = ("__", "_np_random_seed", "_cached_spec")
_PLAIN_TYPES = {dict, list, tuple, str, int, float, bool, NoneType}
_MARSHAL_VERSION = 2  # the last that ignores object identity
_PICKLE_PROTOCOL = 4  # the last that ignores whether an array is writable


class EnvState(NamedTuple):
    """`digests` has keys such as ``env.env.deck``."""

    generators: list[GeneratorHandle]
    digests: dict[str, int]


def inspect_state(env: Env) -> EnvState:
    """Pickle each instance and class attribute of `env` and of the environments that it wraps."""
    layers = [env]
    while isinstance(layers[-1], Wrapper):
        layers.append(layers[-1].env)
    layers[-1].np_random  # noqa: B018  (creates the generator now, and not in an episode)
    pickler = _DigestPickler(layers)
    digests = {}
    for depth, layer in enumerate(layers, 1):
        classes = [cls for cls in type(layer).__mro__ if not is_library_module(cls.__module__)]
        attributes = ChainMap(vars(layer), *(dict(vars(cls)) for cls in classes))
        for name in () if type(layer) in _PASSIVE_WRAPPERS else sorted(attributes):
            if not name.startswith(_IGNORED_PREFIXES):
                digests["env." * depth + name] = pickler.compute_digest(attributes[name])
    return EnvState(list(pickler.generators.values()), digests)


def find_difference(first: EnvState, second: EnvState) -> str | None:
    """Return the first attribute in which two states of one process differ, or None."""
    names = first.digests | second.digests
    return next((key for key in names if first.digests.get(key) != second.digests.get(key)), None)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into `file`, with the same result before and after a lazy import is resolved."""

    def __init__(self) -> None:
        self.file = io.BytesIO()
        super().__init__(self.file, _PICKLE_PROTOCOL)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LazyImportType):
            return operator.getitem, ([value.resolve()], 0)
        return super().reducer_override(value)


class _DigestPickler(Pickler):
    """Writes equal bytes for equal copies, and collects the generators by their ids."""

    def __init__(self, layers: list[Env]) -> None:
        super().__init__()
        self.skipped_ids = {id(item) for layer in layers for item in (layer, *type(layer).__mro__)}
        self.generators: dict[int, GeneratorHandle] = {}

    def compute_digest(self, value: object) -> int:
        self.file.truncate(self.file.seek(0))
        self.clear_memo()
        with suppress(Exception):  # a handle, such as a lock, which decides the type of the error
            self.dump(value)
        return zlib.crc32(self.file.getvalue())

    def persistent_id(self, value: Any) -> object:
        """Return a substitute for `value`, or None to pickle it."""
        if type(value) in _PLAIN_TYPES:
            with suppress(ValueError):  # it is not plain data
                return zlib.crc32(marshal.dumps(value, _MARSHAL_VERSION))
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, np.dtype | itertools.count):
            return repr(value)
        if id(value) in self.skipped_ids or isinstance(value, FiniteMDP | CompiledSimulator):
            return 0
        if isinstance(value, Space):
            value.np_random  # noqa: B018
        elif not isinstance(value, ModuleType) and (handle := create_handle(value)):
            self.generators[id(value)] = handle
            return 0
        return None
