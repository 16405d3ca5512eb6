import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_samples import EXPECTED, FRAME, HEADER, ROWS, list_episodes

import mcx


@pytest.fixture(params=["frame", "csv", "jsonl", "parquet"])
def read_frame(request, tmp_path):
    """Read a frame directly, or through a file of each format."""

    def write_and_read(frame, **options):
        path = tmp_path / f"log.{request.param}"
        if request.param == "jsonl":
            frame.to_json(
                path, orient="records", lines=True, date_format="iso", double_precision=15
            )
        elif request.param != "frame":
            getattr(frame, f"to_{request.param}")(path, index=False)
        return mcx.read_episodes(path if path.exists() else frame, **options)

    return write_and_read


def test_bandit_log(read_frame):
    episodes = read_frame(FRAME[HEADER[2:]], episode=None, state=None)
    assert list_episodes(episodes) == [([(0, *row[2:])], True, None) for row in ROWS]


def test_cluster_logger_and_target_probabilities(read_frame):
    frame = FRAME.assign(user=list("uvuu"), version=[7, 7, 9, 7], candidate=[0, 0.25, 0.5, 1])
    frame = pd.concat([frame, frame[:1].assign(episode="c")])
    episodes = read_frame(
        frame, cluster="user", logger="version", target_probabilities=["candidate"]
    )
    assert episodes.clusters.tolist() == [0, 1, 0]
    assert episodes.loggers.tolist() == [0, 1, 0, 0, 0]
    assert episodes.target_probabilities["candidate"].tolist() == [0, 0.5, 1, 0.25, 0]


@pytest.mark.parametrize(
    ("parameter", "cells", "message"),
    [
        ("cluster", ["u", "v", None, "u"], "empty"),
        ("cluster", ["u", "v", "w", "w"], "cluster differs"),
        ("cluster", ["u", "v", " ", "u"], "empty"),
        ("logger", ["a", "b", "", "a"], "empty"),
        ("logger", [1, 2, None, 1], "empty"),
        ("target_probabilities", [0, 1, 1.5, 0], r"1.5 is outside \[0, 1\]"),
        ("target_probabilities", [0, 1, -0.5, 0], "outside"),
        ("target_probabilities", [0, 1, None, 0], "empty"),
        ("action_mask", ["(0,)", "(1,)", "()", "(0,)"], "no action is legal"),
        ("action_mask", ["(0,)", "(1,)", "all", "(0,)"], "not a list"),
    ],
)
def test_errors_name_source_parameter_and_row(read_frame, parameter, cells, message):
    with pytest.raises(
        ValueError, match=rf"(source|log\.\w+): {parameter} column 'x', row 3 .*{message}"
    ):
        read_frame(FRAME.assign(x=cells), **{parameter: "x"})
    with pytest.raises(ValueError, match=f"{parameter} column 'x' is missing"):
        read_frame(FRAME, **{parameter: "x"})


@pytest.mark.parametrize("name", ["done", "Terminal", "terminated"])
def test_termination_column_synonyms(read_frame, name):
    assert read_frame(FRAME.assign(**{name: [0, 0, 0, 1]})).terminated.tolist() == [True, False]
    for export in FRAME.assign(**{name: [0, 1, 0, 1]}), FRAME[:2].assign(**{name: True}):
        with pytest.raises(ValueError, match="episode id used twice"):
            read_frame(pd.concat([export, export]))


def test_done_with_truncated_is_truncation():
    frame = FRAME.assign(done=[0, 1, 0, 1], truncated=[0, 1, 0, 0])
    assert mcx.read_episodes(frame).terminated.tolist() == [True, False]


def test_state_column_named_terminal_is_not_a_flag():
    frame = FRAME.rename(columns={"state": "terminal"})
    assert list_episodes(mcx.read_episodes(frame, state="terminal")) == EXPECTED


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("timestamp", [4, 3, 2, 1]),
        ("createdAtTime", 1_700_000_000 - np.arange(4)),
        ("logged", pd.date_range("2024-01-01", periods=4)[::-1]),
        ("order date", ["16/03/2024", "15/03/2024", "14/03/2024", "13/03/2024"]),
    ],
)
def test_descending_time_column_requires_step(read_frame, name, times):
    frame = FRAME.assign(**{name: times})
    with pytest.raises(ValueError, match=f"row 3 .*step='{name}'"):
        read_frame(frame)
    assert list(read_frame(frame, step=name)[0]) == EXPECTED[0][0][::-1]
    assert list_episodes(read_frame(frame, step=False)) == EXPECTED
    assert list_episodes(read_frame(frame.assign(t=range(4)))) == EXPECTED


def test_text_dates_are_detected_under_any_name(read_text):
    frame = FRAME.assign(Datum=["16.03.2024", "15.03.2024", "14.03.2024", "13.03.2024"])
    with pytest.raises(ValueError, match="step='Datum'"):
        mcx.read_episodes(frame)
    with pytest.raises(ValueError, match="step='Datum'"):
        read_text(frame.to_csv())


def test_duration_column_is_not_an_order(read_frame):
    frame = FRAME.assign(dwell_time=[9, 1, 5, 2], timezone="UTC")
    assert list_episodes(read_frame(frame)) == EXPECTED


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(-2, 3), st.integers(-5, 5)), unique=True, min_size=1))
def test_rows_are_grouped_and_sorted(keys):
    ids, steps = zip(*keys, strict=True)
    table = pa.table({"episode": ids, "step": steps, "action": ids, "reward": steps})
    expected = [[(0, i, t) for i, t in sorted(keys) if i == id_] for id_ in dict.fromkeys(ids)]
    assert list(map(list, mcx.read_episodes(table, state=None, probability=None))) == expected


def list_legal_actions(episodes):
    masks = episodes.action_masks
    return [
        {action for action, is_legal in zip(masks.actions, row, strict=True) if is_legal}
        for row in masks.table[masks.indices]
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["(0, 2)", "(1,)", None, "(0,)"],
        [[0, 2], [1], [0, 1, 2], [0]],
        [[1, 0, 1], [0, 1, 0], [1, 1, 1], [1, 0, 0]],
        [[True, False, True], [False, True, False], None, [True, False, False]],
        list(np.array([[1, 0, 1], [0, 1, 0], [1, 1, 1], [1, 0, 0]], np.int8)),
    ],
)
def test_action_mask_forms(read_frame, cells):
    episodes = read_frame(FRAME.assign(action_mask=cells))
    assert list_legal_actions(episodes) == [{0, 2}, {0, 1, 2}, {0}, {1}]


def test_two_element_masks(read_frame):
    assert list_legal_actions(read_frame(FRAME.assign(action_mask="(0, 1)"))) == [{0, 1}] * 4
    flags = FRAME.assign(action_mask=[[1, 0], [0, 1], [0, 1], [1, 0]])
    assert list_legal_actions(read_frame(flags)) == [{0}, {1}, {0}, {1}]


def test_mask_and_action_types_must_agree(read_frame):
    with pytest.raises(ValueError, match="actions of type str, but the logged actions are int"):
        read_frame(FRAME.assign(action_mask="('0', '1')"))


def test_action_masks_round_trip(read_frame):
    played = mcx.play(gym.make("Taxi-v4"), mcx.Uniform(), episodes=3, max_steps=30, seed=0)
    actual = read_frame(played.to_frame())
    assert len(played.action_masks.table) > 1
    assert list_legal_actions(actual) == list_legal_actions(played)
    assert (actual.states, actual.actions) == (played.states, played.actions)
