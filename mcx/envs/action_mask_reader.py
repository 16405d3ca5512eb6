"""Reading action masks in the conventions of Gymnasium, PettingZoo and sb3-contrib."""

import inspect
import math
from collections.abc import Callable, Hashable, Mapping
from functools import reduce
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from mcx.common.types import BoolArray
from mcx.envs.spaces import (
    ACTION_MASK_KEY,
    ArraySpace,
    get_action_labels,
    get_element_ranges,
    get_sorted_keys,
)

MASK_METHOD_NAME = "action_masks"
_MAX_CACHED_FLAGS = 2**20  # masks x actions


class ActionMaskReader:
    """Finds the action mask of each step of `env` and converts it to one byte per action.

    The first of these that exists is used: `info["action_mask"]`, the "action_mask" entry of a
    Dict observation, and the result of `env.action_masks()`.

    Attributes
    ----------
    uses_info_only : bool
        Whether `read` returns None whenever `info` has no mask, so that callers may skip it.
    has_discrete_actions : bool
        Whether a flat mask can only mean one flag per action.
    """

    key = ACTION_MASK_KEY

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        self._action_space = env.action_space
        space = env.observation_space
        self._is_in_observation = isinstance(space, spaces.Dict) and ACTION_MASK_KEY in space.spaces
        self._mask_method = _find_mask_method(env)
        self.has_discrete_actions = isinstance(env.action_space, spaces.Discrete)
        self._cache: dict[Hashable, bytes] = {}
        self.uses_info_only = not self._is_in_observation and self._mask_method is None

    def read(self, observation: Any, info: Any) -> bytes | None:
        """Return 1 for each legal action and 0 for each other, or None if the step has no mask.

        Raises
        ------
        ValueError
            If the mask is malformed or ambiguous, or allows no action.
        """
        mask = info.get(ACTION_MASK_KEY) if info else None
        is_from_method = False
        if mask is None:
            if self._is_in_observation:
                mask = observation[ACTION_MASK_KEY]
            elif self._mask_method is not None:
                mask, is_from_method = self._mask_method(), True
            if mask is None:
                return None
        key = (is_from_method, _make_cache_key(mask))
        try:
            return self._cache[key]
        except KeyError:
            flags = self._convert_mask(mask, is_from_method)
            if len(self._cache) * len(flags) > _MAX_CACHED_FLAGS:
                self._cache.clear()
            self._cache[key] = flags
            return flags

    def _convert_mask(self, mask: Any, is_from_method: bool) -> bytes:
        flags = flatten_mask(self._action_space, mask, prefer_concatenated=is_from_method)
        if not flags.any():
            raise ValueError(f"an action mask must allow one or more actions, got {mask!r}")
        return flags.tobytes()


def _find_mask_method(env: gymnasium.Env[Any, Any]) -> Callable[[], Any] | None:
    try:
        method: Callable[[], Any] = env.get_wrapper_attr(MASK_METHOD_NAME)
        inspect.signature(method).bind()
    except AttributeError, TypeError:  # absent, or not callable without arguments
        return None
    return method


def _make_cache_key(mask: Any) -> Hashable:
    """Return a value that is equal only for masks with the same structure and contents."""
    if type(mask) is np.ndarray and not mask.dtype.hasobject:
        return mask.tobytes(), mask.dtype, mask.shape
    if isinstance(mask, list | tuple):
        if mask and isinstance(mask[0], int | np.generic):
            try:
                hash(values := tuple(mask))
                return list, values
            except TypeError:
                pass
        return list, *map(_make_cache_key, mask)
    if isinstance(mask, Mapping):
        return dict, *[(key, _make_cache_key(part)) for key, part in mask.items()]
    return None if mask is None else repr(np.asarray(mask).tolist())


def flatten_mask(space: Space[Any], mask: Any, *, prefer_concatenated: bool = False) -> BoolArray:
    """Return whether `mask` allows each of `get_action_labels(space)`.

    Parameters
    ----------
    space : gymnasium.Space
        The action space.
    mask : array_like, mapping or None
        One flag per action; or one mask per subspace, separate or concatenated; or a mask as
        `space.sample` takes it. None allows every action.
    prefer_concatenated : bool
        Whether to read a flat mask as concatenated if it could also be one flag per action.

    Raises
    ------
    ValueError
        If `mask` has none of these forms, or has two that allow different actions.
    """
    sizes = _get_factor_sizes(space)
    if mask is None:
        return np.ones(math.prod(sizes), bool)
    if (parts := _split_mask(space, mask)) is not None:
        return _combine_masks([flatten_mask(subspace, part) for subspace, part in parts])
    try:
        values = np.asarray(mask, float)
    except (TypeError, ValueError) as error:
        raise _create_mask_error(space, mask) from error
    if isinstance(space, spaces.MultiBinary) and values.shape == space.shape:
        if not np.isin(values, (0, 1, 2)).all():  # 0 and 1 fix a bit, and 2 allows both values
            raise _create_mask_error(space, mask)
        return _combine_masks([[value != 1, value != 0] for value in values.flat])

    flags = values.ravel() != 0
    # Wider types with other values than 0 and 1 are action indices or logit offsets, not flags.
    if np.asarray(mask).itemsize > 1 and not np.array_equal(flags, values.ravel()):
        raise _create_mask_error(space, mask)
    readings = []
    if len(flags) == sum(sizes) and (values.ndim == 1 or set(sizes) == {values.shape[-1]}):
        readings.append(_combine_masks(np.split(flags, np.cumsum(sizes)[:-1])))
    # A Discrete action that indexes a board may have a mask in the shape of the board.
    joint_shapes = (flags.shape, (len(flags), 1), tuple(sizes))
    if len(flags) == math.prod(sizes) and (len(sizes) == 1 or values.shape in joint_shapes):
        readings.append(flags)
    if not readings:
        raise _create_mask_error(space, mask)
    if not prefer_concatenated and not np.array_equal(readings[0], readings[-1]):
        raise ValueError(
            f"the action mask {mask!r} is ambiguous for {space!r}: it may hold one flag per joint "
            "action, or the masks of the subspaces concatenated. Pass a tuple with one mask per "
            "subspace, or a joint mask as a column: mask.reshape(-1, 1)"
        )
    return readings[0]


def _get_factor_sizes(space: Space[Any]) -> list[int]:
    """Return the length of each section of a concatenated mask."""
    if isinstance(space, ArraySpace):
        return [len(values) for values in get_element_ranges(space)]
    if isinstance(space, spaces.Tuple):
        return [size for subspace in space for size in _get_factor_sizes(subspace)]
    return [len(get_action_labels(space))]


def _split_mask(space: Space[Any], mask: Any) -> list[tuple[Space[Any], Any]] | None:
    """Return each subspace with its mask, or None if `mask` does not hold one per subspace."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        if mask.keys() != space.keys():
            raise _create_mask_error(space, mask)
        return [(space[key], mask[key]) for key in get_sorted_keys(space)]
    if not isinstance(space, spaces.Tuple | spaces.MultiDiscrete):
        return None
    if isinstance(mask, np.ndarray) and mask.dtype.hasobject:
        mask = mask.tolist()
    if not isinstance(mask, list | tuple) or any(map(np.isscalar, mask)):
        return None
    count = len(space if isinstance(space, spaces.Tuple) else space.nvec)
    subspaces = [space[index] for index in range(count)]
    if len(mask) != len(subspaces):
        return None
    # A nested list may also be a joint mask, with one axis per subspace.
    has_wrong_length = any(
        isinstance(subspace, spaces.Discrete) and part is not None and len(part) != subspace.n
        for subspace, part in zip(subspaces, mask, strict=True)
    )
    return None if has_wrong_length else list(zip(subspaces, mask, strict=True))


def _combine_masks(masks: list[Any]) -> BoolArray:
    return np.ravel(reduce(np.logical_and.outer, masks))


def _create_mask_error(space: Space[Any], mask: Any) -> ValueError:
    return ValueError(
        f"an action mask must hold a 0 or 1 for each of the {math.prod(_get_factor_sizes(space))} "
        f"actions of {space!r}, or one mask per subspace, got {mask!r}"
    )
