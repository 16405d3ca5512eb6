"""Observations with real-valued fields, which a network reads as a flat tuple of numbers."""

import math
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mcx.envs.spaces import ArraySpace, Encoder


def is_continuous(space: Space[Any]) -> bool:
    """Return whether `space` is a float Box, or a Tuple of numbers and arrays that includes one."""
    leaves = _list_leaves(space)
    is_numeric = all(isinstance(leaf, spaces.Discrete | ArraySpace) for leaf in leaves)
    return is_numeric and any(np.dtype(leaf.dtype).kind == "f" for leaf in leaves)


def make_continuous_encoder(space: Space[Any]) -> Encoder:
    """Return the function from an observation to its numbers. It ignores the bounds of `space`."""
    field_count = sum(math.prod(leaf.shape or ()) for leaf in _list_leaves(space))

    def encode(observation: Any) -> Hashable:
        with suppress(TypeError, ValueError):
            numbers = _flatten_observation(observation)
            if len(numbers) == field_count and all(map(math.isfinite, numbers)):
                return numbers[0] if space.shape == () else tuple(numbers)
        raise ValueError(
            f"observation {observation!r} must hold {field_count} finite numbers, as in the "
            f"observation space {space!r}"
        )

    return encode


def _list_leaves(space: Space[Any]) -> list[Space[Any]]:
    if not isinstance(space, spaces.Tuple):
        return [space]
    return [leaf for subspace in space.spaces for leaf in _list_leaves(subspace)]


def _flatten_observation(observation: Any) -> list[Any]:
    if isinstance(observation, tuple | list):
        return [number for part in observation for number in _flatten_observation(part)]
    return list(np.ravel(observation).tolist())
