import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_samples import (
    CLEAN,
    EXPECTED,
    FRAME,
    HEADER,
    ROWS,
    list_episodes,
    list_states,
    make_state_csv,
)

import mcx


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,,,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        "Shop log, exported today\n\n" + CLEAN,
        "Shop log,,,,\n,,,,\n" + CLEAN,
        "Shop log, exported today\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("episode,state", " Episode , STATE "),
        CLEAN.rstrip(),
    ],
)
def test_csv_layout_variants_match_clean_file(read_text, text):
    assert list_episodes(read_text(text)) == EXPECTED


def test_all_formats_and_dataframe_types(tmp_path):
    FRAME.to_parquet(tmp_path / "log.parquet")
    FRAME.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    tables = [
        FRAME,
        FRAME.astype(object),
        FRAME.astype("category"),
        FRAME.convert_dtypes(),
        FRAME.astype({"reward": pd.SparseDtype(float)}),
        FRAME.set_index("episode"),
        pa.table(FRAME),
        pa.table(FRAME).to_reader(max_chunksize=3),
    ]
    for source in [*tables, *tmp_path.iterdir(), str(tmp_path / "log.parquet")]:
        assert list_episodes(mcx.read_episodes(source)) == EXPECTED


def test_polars():
    pl = pytest.importorskip("polars")
    table = pl.from_pandas(FRAME)
    for source in table, table.cast({"state": pl.Categorical}):
        assert list_episodes(mcx.read_episodes(source)) == EXPECTED


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["7", "-1", " 7"], [7, -1, 7]),
        (["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1", "1.0"], ["1", "1.0"]),
        (["1", "True"], ["1", "True"]),
        (["0.5", "2"], [0.5, 2]),
        (["TRUE", "false"], [True, False]),
        (
            ["NA", "null", "nan", "#1", "'a'", "a", "a "],
            ["NA", "null", "nan", "#1", "'a'", "a", "a"],
        ),
        (["2024-01-02", "1e3"], ["2024-01-02", "1e3"]),
        (['"(13, 2, True)"', "\"('a', (1,))\""], [(13, 2, True), ("a", (1,))]),
        (["(1)", "(("], ["(1)", "(("]),
        (['"two\nlines"', '"say ""hi"""'], ["two\nlines", 'say "hi"']),
        ([str(2**70), str(2**70 + 1)], [2**70, 2**70 + 1]),
    ],
)
def test_csv_label_type_inference(read_text, cells, labels):
    assert repr(list_states(read_text(make_state_csv(*cells)))) == repr(labels)


def test_type_inference_uses_all_rows(read_text):
    assert set(list_states(read_text(make_state_csv(*["7"] * 30_000, "007")))) == {"7", "007"}


def test_episode_ids_keep_leading_zeros(read_text):
    assert len(read_text(",".join(HEADER) + "\n007,0,0,1,1\n7,0,0,1,1\n")) == 2


def test_json_preserves_value_types(read_text):
    cells = [7, "7", "007", [1, True], "2024-01-02", {"y": 1, "x": 2}]
    lines = [json.dumps(dict(zip(HEADER, (1, cell, 0, 1, 0.5), strict=True))) for cell in cells]
    actual = list_states(read_text("\n".join(lines), "log.jsonl"))
    assert actual == [7, "7", "007", (1, True), "2024-01-02", (("x", 2), ("y", 1))]


def test_multiple_columns_give_tuple_labels():
    actual = mcx.read_episodes(FRAME, state=["state", "action"])
    assert list_states(actual) == [("home", 0), ("shop", 1), ("home", 0), ("café", 1)]


@pytest.mark.parametrize(
    "steps",
    [
        (10, 0, 9, -1),
        (2.5, 0, 2.25, 1),
        (2**62 + 2, 0, 2**62 + 1, 2**62),
        ("2024-01-02 10:00", "2020-01-01", "2024-01-02 09:00", "2023-12-31"),
    ],
)
def test_step_orders_the_rows(read_text, steps):
    frame = FRAME.assign(when=steps)
    for actual in read_text(frame.to_csv(), step="when"), mcx.read_episodes(frame, step="when"):
        assert list(actual[0]) == EXPECTED[0][0][::-1]


def test_step_column_is_default_unless_false():
    frame = FRAME.assign(step=[2, 0, 1, 0])
    assert list(mcx.read_episodes(frame)[0]) == EXPECTED[0][0][::-1]
    assert list_episodes(mcx.read_episodes(frame, step=False)) == EXPECTED


def test_terminated_and_truncated_flags():
    def read_terminated(frame, **columns):
        return mcx.read_episodes(frame, **columns).terminated.tolist()

    assert read_terminated(FRAME.assign(timeout=[0, 0, 0, 1]), truncated="timeout") == [False, True]
    assert read_terminated(FRAME.assign(truncated=["yes", "no", "yes", "yes"])) == [False, True]
    assert read_terminated(FRAME.assign(truncated=[0, 1, 0, 1], terminated=[0, 0, 0, 1])) == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("reward", "gain"), "'reward' is missing.*gain"),
        (CLEAN.replace("probability", "propensity"), "'probability' is missing.*probability=None"),
        (CLEAN.replace("action", "state"), "'state' is repeated"),
        (CLEAN.replace("shop", ""), "'state', row 3 .*empty"),
        (CLEAN.replace("a,café", " ,café"), "'episode', row 2 .*empty"),
        (CLEAN.replace(",0.0,1.0", ""), "row 3 .*empty"),
        (CLEAN.replace("-2.0", "lots"), "'reward', row 2 .*'lots' is not a number"),
        (CLEAN.replace("-2.0", "inf"), "'reward', row 2 .*not finite"),
        (CLEAN.replace("-2.0", '"1,234"'), "'reward', row 2 .*decimal comma"),
        (CLEAN.replace("0.125", "0,125"), "row 4 .*decimal comma"),
        (CLEAN.replace("0.125", "0"), "'probability', row 4 .*outside"),
        (CLEAN.replace("0.125", "-0.69"), "'probability', row 4 .*outside"),
        (CLEAN.replace("0.125", "nan"), "'probability', row 4 .*outside"),
        (CLEAN.replace("0.25", "25"), "'probability', row 1 .*percent"),
        (FRAME.assign(step=[0, 0, 1, 0]).to_csv(), "'step', row 4 .*repeated.*row 1"),
        (FRAME.assign(step=[0, 0, "nan", 1]).to_csv(), "'step', row 3 .*empty"),
        (FRAME.assign(truncated=[0, 0, 1, 0]).to_csv(), "'truncated', row 3 .*continues"),
        (FRAME.assign(truncated=[0, 0, 0, 2]).to_csv(), "'truncated', row 4 .*neither"),
        ("", "empty"),
    ],
)
def test_errors_name_the_column_and_the_row(read_text, text, message):
    with pytest.raises(ValueError, match=message):
        read_text(text)


@pytest.mark.parametrize("in_polars", [False, True])
@pytest.mark.parametrize("column", HEADER)
def test_empty_dataframe_cell_raises(column, in_polars):
    frame = FRAME.assign(**{column: FRAME[column].mask(FRAME.index == 2)})
    sources = [frame, frame.astype(object)]
    if in_polars:
        sources = [pytest.importorskip("polars").from_pandas(frame)]
    for source in sources:
        with pytest.raises(ValueError, match=f"'{column}', row 3 .*empty"):
            mcx.read_episodes(source)


def test_extra_cell_in_late_row_raises(read_text):
    with pytest.raises(ValueError, match=r"3000[12]"):
        read_text(make_state_csv(*["7"] * 30_000, "7,7"))


@pytest.mark.parametrize("name", ["l*g.csv", "l?g.csv", "l[o]g.csv", 'it\'s "new";--.csv'])
def test_existing_path_is_not_a_pattern(read_text, name):
    read_text(make_state_csv("other"))
    assert list_episodes(read_text(CLEAN, name)) == EXPECTED


def test_column_name_with_special_characters(read_text):
    text = CLEAN.replace("state", '"it\'s ""*"";--"')
    assert list_episodes(read_text(text, state='it\'s "*";--')) == EXPECTED


def test_invalid_sources_raise(tmp_path, read_text):
    with pytest.raises(FileNotFoundError):
        mcx.read_episodes(tmp_path / "*.csv")
    with pytest.raises(TypeError, match="source must be"):
        mcx.read_episodes(7)
    for name in "log.parquet", "log.jsonl":
        with pytest.raises(ValueError, match="cannot read"):
            read_text(CLEAN, name)


def test_unclosed_quote_raises(read_text):
    with pytest.raises(ValueError, match="quote"):
        read_text(FRAME.assign(note=["", "@", "", ""]).to_csv().replace("@", '"so'))


def test_encoding_parameter(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN, "cp1252")
    with pytest.raises(ValueError, match="encoding="):
        mcx.read_episodes(tmp_path / "log.csv")
    assert list_episodes(mcx.read_episodes(tmp_path / "log.csv", encoding="cp1252")) == EXPECTED


def test_float_final_states_match_integer_states(read_text):
    frame = FRAME.assign(
        state=[1, 2, 3, 1], truncated=[0, 1, 0, 0], final_state=[None, 3, None, None]
    )
    actual = read_text(frame.to_csv())
    assert (list_states(actual), actual[1].final_state) == ([1, 3, 1, 2], 3)


def test_binned_states_and_uuids():
    bins = pd.cut([1, 2, 9, 1], 2)
    assert set(list_states(mcx.read_episodes(FRAME.assign(state=bins)))) == set(bins)
    ids = pa.array([row[0].encode() * 16 for row in ROWS], pa.uuid())
    assert (
        list_episodes(mcx.read_episodes(pa.table(FRAME).set_column(0, "episode", ids))) == EXPECTED
    )


def test_header_only_file_has_no_episodes(read_text):
    assert len(read_text(",".join(HEADER) + "\n")) == 0


LABELS = st.recursive(
    st.integers() | st.text(max_size=3) | st.booleans() | st.floats(allow_nan=False) | st.none(),
    lambda labels: st.lists(labels, max_size=3).map(tuple),
    max_leaves=3,
)


@st.composite
def generate_episodes(draw):
    step = [LABELS, LABELS, st.floats(-1e9, 1e9)]
    if draw(st.booleans()):
        step.append(st.floats(1e-9, 1))
    steps = st.lists(st.tuples(*step), min_size=1, max_size=4)
    episode = st.builds(mcx.Episode, steps) | st.builds(mcx.Episode, steps, st.just(False), LABELS)
    return mcx.Episodes(draw(st.lists(episode, max_size=4)))


@settings(derandomize=True, deadline=None)
@given(generate_episodes())
def test_to_frame_round_trip(episodes):
    assert list_episodes(mcx.read_episodes(episodes.to_frame())) == list_episodes(episodes)


@pytest.mark.parametrize("labels", [(1, 2, 3), ("007", "7", "8"), ((1, 2), (1, 3), (2, 2))])
@pytest.mark.parametrize("probability", [(), (1 / 3,)])
def test_to_frame_round_trip_through_files(tmp_path, labels, probability):
    steps = [(label, "go", 0.1, *probability) for label in labels[:2]]
    episodes = mcx.Episodes(
        [steps, mcx.Episode(steps, False, labels[2]), mcx.Episode(steps, False)]
    )
    frame = episodes.to_frame().sample(frac=1, random_state=0).sort_values("episode", kind="stable")
    frame.to_csv(tmp_path / "log.csv")
    frame.to_parquet(tmp_path / "log.parquet")
    for source in *tmp_path.iterdir(), pd.read_parquet(tmp_path / "log.parquet"):
        assert list_episodes(mcx.read_episodes(source)) == list_episodes(episodes)


def test_numpy_numbers_in_tuples_round_trip_through_csv(tmp_path):
    state = tuple(np.array([1, 2]))
    mcx.Episodes([[(state, np.int64(0), 1.0, 0.5)]]).to_frame().to_csv(tmp_path / "log.csv")
    assert mcx.read_episodes(tmp_path / "log.csv")[0].steps == [((1, 2), 0, 1.0, 0.5)]


def test_json_array(tmp_path):
    FRAME.to_json(tmp_path / "log.json", orient="records")
    assert list_episodes(mcx.read_episodes(tmp_path / "log.json")) == EXPECTED


def test_point_with_decimal_commas_is_ambiguous(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("episode;state;action;reward;probability\n1;a;b;7;0,5\n1;a;b;1.250;0,5\n")
    with pytest.raises(ValueError, match=r"'reward', row 2 .*thousands mark"):
        mcx.read_episodes(path)


def make_final_state_csv(*cells):
    rows = [f"{k},{k},0,1,0.5,{k > 0},{cell}\n" for k, cell in enumerate(cells)]
    return ",".join([*HEADER, "truncated", "final_state"]) + "\n" + "".join(rows)


@pytest.mark.parametrize("marker", ["NA", "n/a", "NULL", "NaN", "#N/A", r"\N"])
def test_missing_value_markers(read_text, marker):
    actual, clean = (read_text(make_final_state_csv(cell, 0, cell)) for cell in (marker, ""))
    assert list_episodes(actual) == list_episodes(clean)
    with pytest.raises(ValueError, match=r"column 'state', row 2 .* marks an empty cell"):
        read_text(make_state_csv(1, marker, 2))
    assert list_states(read_text(make_state_csv("EU", marker))) == ["EU", marker]


def test_text_final_state_keeps_integer_states(read_text):
    actual = read_text(make_final_state_csv("goal", 0, "007"))
    assert list_states(actual) == [0, 1, 2]
    assert [episode.final_state for episode in actual] == ["goal", 0, "007"]


def test_label_with_decimal_comma_is_ambiguous(read_text):
    text = ";".join(HEADER) + "\n1;2;0;1;0,25\n1;0,5;0;1;0,25\n"
    with pytest.raises(ValueError, match=r"column 'state', row 2 .*decimal comma"):
        read_text(text)
    assert list_states(read_text(text.replace("0,25", "0.25"))) == ["2", "0,5"]
    assert list_states(read_text(text.replace("0,5", "a,b"))) == ["2", "a,b"]


def test_space_before_quoted_label(read_text):
    assert list_states(read_text(make_state_csv(" a", ' "b, c"'))) == ["a", "b, c"]


def test_unquoted_decimal_commas_in_late_row(read_text):
    with pytest.raises(ValueError, match=r"row 201 .*unquoted decimal comma"):
        read_text(make_state_csv(*range(200)) + "2,1,0,1,5,0,5\n")


def test_point_with_decimal_commas_is_ambiguous_in_json(read_text):
    row = dict(zip(HEADER, [1, "0,5", 0, "1.250", "0,5"], strict=True))
    with pytest.raises(ValueError, match="thousands mark"):
        read_text(json.dumps(row), "log.jsonl")
    assert list_states(read_text(json.dumps(row | {"reward": 1}), "log.jsonl")) == ["0,5"]
