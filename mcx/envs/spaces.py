"""Conversion between the elements of Gymnasium spaces and the hashable labels that key a policy."""

import math
import operator
from collections.abc import Callable, Hashable
from functools import singledispatch
from itertools import product
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mcx.common.labels import normalize_label
from mcx.common.limits import MAX_ACTIONS
from mcx.common.types import Labels
from mcx.envs.unsupported_spaces import UnsupportedSpaceError, explain_unsupported_space

ACTION_MASK_KEY = "action_mask"

ArraySpace = spaces.MultiDiscrete | spaces.MultiBinary | spaces.Box
type Encoder = Callable[[Any], Hashable]
type Decoder = Callable[[Any], Any]


class LabelSpace(Space[Any]):
    """A finite space of arbitrary hashable values.

    Parameters
    ----------
    labels : sequence of hashable
        The distinct elements, in the order of an action mask.
    """

    def __init__(self, labels: Labels) -> None:
        super().__init__()
        self.labels = labels
        self.indices = {label: index for index, label in enumerate(labels)}

    @property
    def is_np_flattenable(self) -> bool:
        return False

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        index_space = spaces.Discrete(len(self.labels), seed=self.np_random)
        return self.labels[int(index_space.sample(mask, probability))]

    def contains(self, x: Any) -> bool:
        return find_action_index(self, x) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LabelSpace) and self.indices == other.indices

    def __repr__(self) -> str:
        return f"LabelSpace({len(self.labels)} values)"


def make_space(labels: Labels) -> Space[Any]:
    """Return Discrete for a range, so that Gymnasium's wrappers apply, or else a LabelSpace."""
    if isinstance(labels, range):
        return spaces.Discrete(len(labels), start=labels.start)
    return LabelSpace(labels)


def find_action_index(space: Any, value: Any) -> int | None:
    """Return the index of `value` in a space from `make_space`, or None if it is no element."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(space, LabelSpace):
        try:
            return space.indices.get(value)
        except TypeError:
            return None
    if not isinstance(value, int | np.integer):
        return None
    index = int(value) - int(space.start)
    return index if 0 <= index < int(space.n) else None


def get_element_ranges(space: spaces.Discrete[Any] | ArraySpace) -> list[range]:
    """Return the range of each integer in an element of `space`, in row-major order."""
    if isinstance(space, spaces.MultiBinary):
        return [range(2)] * math.prod(space.shape)
    # Python integers, because the upper bound may overflow the dtype of the space.
    if isinstance(space, spaces.Box):
        if np.dtype(space.dtype).kind not in "iub":
            raise UnsupportedSpaceError(space)
        bounds = zip(space.low.flat, space.high.flat, strict=True)
        return [range(int(low), int(high) + 1) for low, high in bounds]
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    bounds = zip(np.ravel(space.start), np.ravel(sizes), strict=True)
    return [range(int(start), int(start) + int(size)) for start, size in bounds]


def get_sorted_keys(space: spaces.Dict) -> list[str]:
    """Return the keys of `space` in the order that they have in a label."""
    return sorted(space.keys(), key=str)


def make_observation_encoder(space: Space[Any]) -> Encoder:
    """Return the function from an observation to its label.

    The function raises ValueError for an observation outside `space`.

    Raises
    ------
    ValueError
        If `space` is continuous, or of an unsupported type.
    """
    try:
        return _make_encoder(space)
    except UnsupportedSpaceError as error:
        raise ValueError(explain_unsupported_space("observation", space, error.space)) from None


@singledispatch
def _make_encoder(space: Space[Any]) -> Encoder:
    """Encode the elements of a LabelSpace, a Text space or a user-defined space by value."""
    if isinstance(space, spaces.Sequence | spaces.Graph | spaces.OneOf):
        raise UnsupportedSpaceError(space)

    def encode(observation: Any) -> Hashable:
        if type(observation) is str:
            return observation
        label: Hashable = normalize_label(observation)
        if isinstance(space, spaces.Text) and not isinstance(label, str):
            raise _create_observation_error(observation, space)
        if not _is_hashed_by_value(label):
            raise ValueError(
                f"observation {observation!r} from the space {space!r} is not hashable by value: "
                "convert it to a string or a tuple with gymnasium.wrappers.TransformObservation"
            )
        return label

    return _identity if isinstance(space, LabelSpace) else encode


@_make_encoder.register(spaces.Discrete)
def _make_integer_encoder(space: Any) -> Encoder:
    (values,) = get_element_ranges(space)
    start, stop = values.start, values.stop

    def encode(observation: Any) -> Hashable:
        try:
            label = int(observation)
        except (TypeError, ValueError, OverflowError) as error:
            raise _create_observation_error(observation, space) from error
        if label != observation or not start <= label < stop:
            raise _create_observation_error(observation, space)
        return label

    return encode


@_make_encoder.register(ArraySpace)
def _make_array_encoder(space: ArraySpace) -> Encoder:
    ranges = get_element_ranges(space)
    if not space.shape:
        return _make_integer_encoder(space)

    def encode(observation: Any) -> Hashable:
        try:
            array = np.asarray(observation)
            label = values = tuple(array.ravel().tolist())
            if array.dtype.kind not in "iub":
                label = tuple(map(int, values))
        except (TypeError, ValueError, OverflowError) as error:
            raise _create_observation_error(observation, space) from error
        has_integers = len(label) == len(ranges) and (label is values or label == values)
        if not (has_integers and all(map(operator.contains, ranges, label, strict=False))):
            raise _create_observation_error(observation, space)
        return label

    return encode


@_make_encoder.register(spaces.Tuple)
def _make_tuple_encoder(space: Any) -> Encoder:
    encoders = [_make_encoder(subspace) for subspace in space]

    def encode(observation: Any) -> Hashable:
        try:
            return tuple(map(operator.call, encoders, observation, strict=True))
        except (TypeError, ValueError) as error:
            raise _create_observation_error(observation, space) from error

    return encode


@_make_encoder.register
def _make_dict_encoder(space: spaces.Dict) -> Encoder:
    subspaces = dict(space.spaces)
    if isinstance(mask_space := subspaces.get(ACTION_MASK_KEY), spaces.Box):
        # A mask holds only 0 and 1, although it is often declared as a float Box.
        subspaces[ACTION_MASK_KEY] = spaces.Box(0, 2, mask_space.shape, np.int8)
    encoders = [(key, _make_encoder(subspaces[key])) for key in get_sorted_keys(space)]

    def encode(observation: Any) -> Hashable:
        try:
            label = tuple([(key, encoder(observation[key])) for key, encoder in encoders])
        except (LookupError, TypeError, ValueError) as error:
            raise _create_observation_error(observation, space) from error
        if len(observation) != len(label):
            raise _create_observation_error(observation, space)
        return label

    return encode


def _create_observation_error(observation: Any, space: Space[Any]) -> ValueError:
    return ValueError(
        f"observation {observation!r} is not in the observation space {space!r}: "
        "correct the observation or the environment's observation_space"
    )


def _is_hashed_by_value(label: object) -> bool:
    if isinstance(label, tuple | frozenset):
        return all(map(_is_hashed_by_value, label))
    return type(label).__hash__ not in (None, object.__hash__)


def get_action_labels(space: Space[Any]) -> Labels:
    """Return the label of every action in `space`, in the order of a joint action mask.

    Raises
    ------
    ValueError
        If `space` is continuous, of an unsupported type, or has more than MAX_ACTIONS elements.
    """
    try:
        return _enumerate_labels(space)
    except UnsupportedSpaceError as error:
        raise ValueError(explain_unsupported_space("action", space, error.space)) from None


@singledispatch
def _enumerate_labels(space: Space[Any]) -> Labels:
    if not isinstance(space, LabelSpace):
        raise UnsupportedSpaceError(space)
    return space.labels


@_enumerate_labels.register(spaces.Discrete | ArraySpace)
def _enumerate_integer_labels(space: Any) -> Labels:
    ranges = get_element_ranges(space)
    _check_action_count(space, [values.stop - values.start for values in ranges])
    return tuple(product(*ranges)) if space.shape else ranges[0]


@_enumerate_labels.register(spaces.Tuple)
def _enumerate_tuple_labels(space: Any) -> Labels:
    factors = [_enumerate_labels(subspace) for subspace in space]
    _check_action_count(space, [len(factor) for factor in factors])
    return tuple(product(*factors))


@_enumerate_labels.register
def _enumerate_dict_labels(space: spaces.Dict) -> Labels:
    keys = get_sorted_keys(space)
    rows: Any = _enumerate_labels(spaces.Tuple([space[key] for key in keys]))
    return tuple(tuple(zip(keys, row, strict=True)) for row in rows)


def _check_action_count(space: Space[Any], factor_sizes: list[int]) -> None:
    if math.prod(factor_sizes) > MAX_ACTIONS:
        raise ValueError(f"the action space {space!r} has more than {MAX_ACTIONS:,} actions")


@singledispatch
def make_action_decoder(_space: Space[Any]) -> Decoder:
    """Return the function from the label of an action to the argument of `step`."""
    return _identity


@make_action_decoder.register(ArraySpace)
def _make_array_decoder(space: Any) -> Decoder:
    return lambda label: np.array(label, space.dtype).reshape(space.shape)


@make_action_decoder.register(spaces.Tuple)
def _make_tuple_decoder(space: Any) -> Decoder:
    decoders = [make_action_decoder(subspace) for subspace in space]
    return lambda label: tuple(map(operator.call, decoders, label, strict=True))


@make_action_decoder.register
def _make_dict_decoder(space: spaces.Dict) -> Decoder:
    decoders = {key: make_action_decoder(subspace) for key, subspace in space.items()}
    return lambda label: {key: decoders[key](value) for key, value in label}


def _identity(value: Any) -> Any:
    return value
