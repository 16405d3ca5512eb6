"""The columns of `Episodes` against the plain lists that they were built from."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mcx
from mcx.data.action_masks import ActionMasks

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def make_columns(lengths, state_stride=1):
    rng, size, count = np.random.default_rng(lengths), sum(lengths), len(lengths)
    actions = rng.integers(3, size=size)
    return {
        "states": rng.integers(4, size=size) * state_stride,
        "actions": actions,
        "rewards": rng.normal(size=size),
        "lengths": np.array(lengths),
        "probabilities": rng.uniform(0.1, 1, size),
        "terminated": rng.random(count) < 0.5,
        "final_states": rng.integers(6, size=count),
        "action_masks": (rng.random((size, 3)) < 0.5) | np.eye(3, dtype=bool)[actions],
        "clusters": rng.integers(3, size=count),
        "loggers": rng.integers(2, size=size),
        "target_probabilities": {"new": rng.random(size)},
    }


def assert_has_columns(episodes, columns, selected):
    starts = np.cumsum([0, *columns["lengths"]])
    rows = [row for index in selected for row in range(starts[index], starts[index + 1])]
    for name in ("states", "actions", "rewards", "probabilities", "loggers"):
        assert list(getattr(episodes, name)) == columns[name][rows].tolist()
    for name in ("lengths", "terminated", "clusters"):
        assert list(getattr(episodes, name)) == columns[name][selected].tolist()
    assert [e.final_state for e in episodes] == columns["final_states"][selected].tolist()
    assert episodes.action_masks == ActionMasks(range(3), columns["action_masks"][rows])
    assert list(episodes.target_probabilities["new"]) == list(
        columns["target_probabilities"]["new"][rows]
    )


@seeded
@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.data())
def test_columns_survive_indexing_concatenation_and_pickling(lengths, data):
    columns, count = make_columns(lengths), len(lengths)
    episodes, indices = mcx.Episodes.from_arrays(**columns), list(range(count))
    selected = data.draw(st.lists(st.integers(-count, count - 1), min_size=1))
    window, split = data.draw(st.slices(count)), data.draw(st.integers(0, count))
    assert_has_columns(episodes[selected], columns, [indices[index] for index in selected])
    assert_has_columns(episodes[window], columns, indices[window])
    assert_has_columns(episodes[episodes.terminated], columns, np.flatnonzero(episodes.terminated))
    joined = mcx.Episodes.concatenate([episodes[:split], episodes[split:]])
    assert_has_columns(pickle.loads(pickle.dumps(joined)), columns, indices)
    assert mcx.Episodes(episodes).action_masks == episodes.action_masks


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("state_stride", [1, 340, 10_000])
def test_every_encoding_path_marks_the_same_first_visits(dtype, state_stride):
    columns = make_columns([5, 9, 1, 7], state_stride)
    states, actions = columns["states"].astype(dtype), (columns["actions"] * 300).astype(dtype)
    episodes = mcx.Episodes.from_arrays(states, actions, columns["rewards"], columns["lengths"])
    assert (episodes.states, episodes.actions) == (states.tolist(), actions.tolist())
    learner, batched, sequential = mcx.MonteCarloPrediction(), mcx.Policy(), mcx.Policy()
    learner(episodes, batched)
    for episode in episodes:
        learner(episode, sequential)
    for state in episodes.states:
        assert batched.actions(state) == sequential.actions(state)
        assert batched.state_value(state) == sequential.state_value(state)


def test_batch_copies_its_input():
    columns = make_columns([2, 3])
    episodes = mcx.Episodes.from_arrays(**columns)
    for column in [*columns.pop("target_probabilities").values(), *columns.values()]:
        column[...] = 0
    assert_has_columns(episodes, make_columns([2, 3]), [0, 1])


def test_slice_allocates_in_proportion_to_its_size():
    size = 200_000
    actions, masks = np.zeros(size, int), np.ones((size, 2))
    episodes = mcx.Episodes.from_arrays(
        np.arange(size), actions, np.ones(size), np.full(size // 2, 2), action_masks=masks
    )
    tracemalloc.start()
    try:
        part = episodes[500:510]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert part.states == list(range(1000, 1020))
    assert peak_bytes < size // 4


def test_array_states_become_flat_tuples():
    grids = np.arange(12).reshape(2, 2, 3)
    for states in grids, list(grids):
        episodes = mcx.Episodes.from_arrays(states, [0, 0], [0, 0], [2])
        assert episodes.states == [(0, 1, 2, 3, 4, 5), (6, 7, 8, 9, 10, 11)]


def test_float32_probability_just_above_one_is_one():
    probabilities = np.array([0.5, np.nextafter(np.float32(1), 2)], np.float32)
    episodes = mcx.Episodes.from_arrays([0, 0], [0, 0], [0, 0], [2], probabilities)
    assert episodes.probabilities.tolist() == [0.5, 1]
    assert mcx.Episodes([[(0, 0, 0, probabilities[1])]]).probabilities.tolist() == [1]
    with pytest.raises(ValueError, match=r"step 1.*1\.001"):
        mcx.Episodes.from_arrays([0, 0], [0, 0], [0, 0], [2], np.array([1, 1.001]))


def test_repr_shows_label_types():
    episodes = mcx.Episodes([[("10001", (0, True), 0), (94110, (1, False), 0)]])
    assert "states: int | str; actions: tuple[int, bool]" in repr(episodes)


def test_to_frame_writes_the_optional_columns():
    pytest.importorskip("pandas")
    masks = ActionMasks(["a", (1, 2)], [[1, 0], [1, 1]])
    optional = {"clusters": ["x"], "loggers": ["p", "q"], "target_probabilities": {"new": [0, 1]}}
    episodes = mcx.Episodes.from_arrays(
        [0, 0], ["a", "a"], [0, 0], [2], action_masks=masks, **optional
    )
    assert episodes.to_frame().iloc[:, 6:].to_dict("list") == {
        "action_mask": ["('a',)", "('a', (1, 2))"],
        "cluster": [0, 0],
        "logger": [0, 1],
        "new": [0, 1],
    }


@pytest.mark.parametrize("name", ["probabilities", "clusters", "loggers", "target_probabilities"])
def test_concatenation_rejects_a_partly_missing_column(name):
    columns = make_columns([2])
    batches = [mcx.Episodes.from_arrays(**columns | change) for change in ({}, {name: None})]
    with pytest.raises(ValueError, match="some have none"):
        mcx.Episodes.concatenate(batches)
