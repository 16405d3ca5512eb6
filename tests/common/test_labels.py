"""Normalisation and encoding of labels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcx._core.episodes import encode_labels
from mcx.common.labels import have_compatible_types, normalize_label


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.int8(3), 3),
        (np.array(3), 3),
        (np.eye(2, dtype=int), (1, 0, 0, 1)),
        ([[1, 0], [0, 1]], (1, 0, 0, 1)),
        ([[1, 0], [2]], ((1, 0), (2,))),
        (((1, 0), (0, 1)), ((1, 0), (0, 1))),
        (frozendict(b=[np.True_], a="x"), (("a", "x"), ("b", (True,)))),
        ({1}, frozenset([1])),
    ],
)
def test_normalize_label(value, expected):
    assert repr(normalize_label(value)) == repr(expected)


def test_nested_lists_can_stay_nested():
    assert normalize_label([[1, 0], [0, 1]], flatten_lists=False) == ((1, 0), (0, 1))


def test_have_compatible_types():
    assert have_compatible_types([(1, "a")], [2, (2.0, "b")])
    assert not have_compatible_types([7, (7,), (1, 2)], ["7", ("1", 2), (1, 2, 3)])


other_labels = st.sampled_from([-1, 1.0, True, 2**63, 2**40, "1", (1,), (1.0,), None, np.int64(5)])


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(st.lists(st.integers(0, 60), max_size=80), st.lists(st.integers(0, 60) | other_labels))
def test_encode_labels_agrees_with_dict(integers, mixed):
    values, codes = [*integers, *mixed, *integers], {}
    expected = [codes.setdefault(value, len(codes)) for value in values]
    distinct, actual = encode_labels(values)
    assert (repr(distinct), actual.tolist()) == (repr(list(codes)), expected)
