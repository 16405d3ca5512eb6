from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_samples import CLEAN, FRAME, list_states, make_state_csv

import mcx


def make_column_csv(name, cells):
    """Return a one-episode log whose actions are the row indices, with `cells` in one column."""
    columns = {"episode": 1, "state": "s", "action": range(len(cells)), "reward": 0}
    return pd.DataFrame(columns | {"probability": 0.5, name: cells}).to_csv(index=False)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,250.5", "12,000", "3"], [1250.5, 12000, 3]),
        (["1.250,5", "12.000", "0,125"], [1250.5, 12000, 0.125]),
        (["1 250.5", "1\u00a0000", "2\u202f000"], [1250.5, 1000, 2000]),
        (["1 250,5", "1,250"], [1250.5, 1.25]),
        (["1'250.5", "12,34,567.5"], [1250.5, 1234567.5]),
        (["1,234,567", "1,250"], [1234567, 1250]),
        (["\u22122.5", "(2.5)", "2.5-", "+1e3"], [-2.5, -2.5, -2.5, 1000]),
        (["\uff11\uff12", " 7 ", "50%"], [12, 7, 0.5]),
        (["True", "FALSE"], [1, 0]),
        (["$1,250.50", "-$2", "$-3", "($4.00)", " $ (5.00)", "0"], [1250.5, -2, -3, -4, -5, 0]),
        (["1.250,50\u00a0€", "-2,00 €", "(3€)"], [1250.5, -2, -3]),
    ],
)
def test_number_notations(read_text, cells, expected):
    assert read_text(make_column_csv("reward", cells)).rewards.tolist() == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["3", "1,250"], "thousands mark"),
        (["2,5", "1.250"], "thousands mark"),
        (["2.5", "2,5"], "both decimal points and decimal commas"),
        (["1", "1,2,3"], "not a number"),
        (["1", "1 2"], "not a number"),
        (["1", "#DIV/0!"], "not a number"),
        (["1", "--1"], "not a number"),
    ],
)
def test_ambiguous_or_invalid_numbers_raise(read_text, cells, message):
    with pytest.raises(ValueError, match=rf"log.csv: reward column 'reward', row 2 .*{message}"):
        read_text(make_column_csv("reward", cells))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_grouped_numbers_round_trip(cents, separators):
    translation = str.maketrans(",.", separators)
    cells = [f"{value / 100:,.2f}".translate(translation) for value in cents]
    table = pa.table({"action": [0] * len(cells), "reward": cells})
    episodes = mcx.read_episodes(table, episode=None, state=None, probability=None)
    assert episodes.rewards.tolist() == [value / 100 for value in cents]


TIMES = [
    datetime(2024, 3, 13, 13, 5),
    datetime(2023, 12, 31, 23, 59),
    datetime(2024, 3, 13, 0, 30),
    datetime(2024, 4, 2, 9, 0),
    datetime(2024, 3, 13, 12, 10),
]


@pytest.mark.parametrize(
    "time_format",
    [
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S,%f",
        "%Y-%m-%d %H:%M:%S +0100",
        "%Y/%m/%d %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m/%d/%y %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%d-%b-%Y %H:%M",
        "%B %d, %Y, %I:%M%p",
        " %Y%m%d%H%M",
    ],
)
def test_time_notations(read_text, time_format):
    cells = [time.strftime(time_format) for time in TIMES]
    assert read_text(make_column_csv("step", cells)).actions == [1, 2, 4, 0, 3]


@pytest.mark.parametrize(
    "cells",
    [
        ["02/04/2024", "13/03/2024"],
        ["01.04.2024", "02.03.2024"],
        ["01/02/2024 10:00", "01/02/2024 9:00"],
        ["10:00:01", "9:59:59"],
        ["2024/10/27 02:10 +01:00", "2024/10/27 02:50 +02:00"],
        ["2024-03-11 13:00 UTC", "2024-03-11 13:30 +01"],
        ["2024/03/11 13:00 -03:30", "2024/03/11 13:20 -0300"],
        ["2024/03/11 13:00 GMT", "2024/03/11 18:20 IST +05:30"],
        ["1 000 000", "999 999"],
        ["1.000.000", "999.999"],
    ],
)
def test_second_step_sorts_first(read_text, cells):
    assert read_text(make_column_csv("step", cells)).actions == [1, 0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2024", "02/01/2024"], "date order is ambiguous"),
        (["13/02/2024", "02/13/2024"], "not a date in the format of the other rows"),
        (["2024/02/28", "2024/02/31"], "not a date"),
        (["2024/02/28", "soon"], "not a date or time"),
        (["2024-11-03 01:30 EDT", "2024-11-03 01:10 EST"], "needs a UTC offset"),
    ],
)
def test_ambiguous_or_invalid_times_raise(read_text, cells, message):
    with pytest.raises(ValueError, match=f"step column 'step', row .*{message}"):
        read_text(make_column_csv("step", cells))


def test_spaces_and_normal_forms_give_one_label(read_text):
    text = make_state_csv("caf\u00e9", " caf\u00e9 ", "cafe\u0301", "caf\u00e9\u00a0")
    assert list_states(read_text(text)) == ["caf\u00e9"] * 4
    assert len(set(list_states(read_text(text, dtypes={"state": str})))) == 4
    assert len(read_text(make_column_csv("episode", ["\u00e9", " e\u0301", "\u00c9"]))) == 2


@pytest.mark.parametrize("variant", ["LEFT", "left.", "\uff4c\uff45\uff46\uff54"])
@pytest.mark.parametrize("name", ["log.csv", "log.json"])
def test_similar_labels_raise(read_text, variant, name):
    frame = FRAME.assign(state=["left", "up", variant, "left"])
    text = frame.to_csv() if name == "log.csv" else frame.to_json(orient="records")
    with pytest.raises(ValueError, match=rf"row 3 .*'{variant}' and 'left' differ only by case"):
        read_text(text, name)
    assert len(set(read_text(text, name, dtypes={"state": str}).states)) == 3


@pytest.mark.parametrize("cell", ['"1,200"', "1\u00a0200", "\uff11200"])
def test_formatted_integer_label_is_ambiguous(read_text, cell):
    text = make_state_csv(5, cell)
    with pytest.raises(ValueError, match=r"row 2 .*declare int or str in dtypes"):
        read_text(text)
    assert read_text(text, dtypes={"state": int}).states == [5, 1200]


@pytest.mark.parametrize(
    ("cells", "dtype", "expected"),
    [
        (["10001", "94110"], str, ["10001", "94110"]),
        (["10001", "02139", "7.0", str(2**70)], int, [10001, 2139, 7, 2**70]),
        (["1", "1.10", "1.1"], float, [1.0, 1.1, 1.1]),
        (["yes", "0"], bool, [True, False]),
    ],
)
def test_dtypes_declare_label_types(read_text, cells, dtype, expected):
    text = make_state_csv(*cells).replace("state", "zip")
    for name in "zip", "state":
        actual = list_states(read_text(text, state="zip", dtypes={name: dtype}))
        assert repr(actual) == repr(expected)


def test_dtypes_apply_to_dataframes_and_final_states(read_text):
    frame = FRAME.assign(state=[1, 2, 3, 1], truncated=[0, 1, 0, 0], final_state=[0, 3, 0, 0])
    options = {"dtypes": {"state": str}}
    for episodes in mcx.read_episodes(frame, **options), read_text(frame.to_csv(), **options):
        assert (list_states(episodes), episodes[1].final_state) == (["1", "3", "1", "2"], "3")


def test_invalid_dtypes_raise(read_text):
    with pytest.raises(ValueError, match=r"row 2 .*'2.5' is not a valid int"):
        read_text(make_state_csv(1, 2.5), dtypes={"state": int})
    with pytest.raises(ValueError, match="dtypes column 'zip' is missing"):
        read_text(CLEAN, dtypes={"zip": str})
    with pytest.raises(TypeError, match=r"dtypes must map .*list"):
        read_text(CLEAN, dtypes={"state": list})


def test_array_cells_give_environment_labels():
    grids = np.arange(16).reshape(4, 2, 2)
    expected = [(0, 1, 2, 3), (8, 9, 10, 11), (12, 13, 14, 15), (4, 5, 6, 7)]
    tensor = pa.FixedShapeTensorArray.from_numpy_ndarray(grids)
    pl = pytest.importorskip("polars")
    for source in (
        FRAME.assign(state=list(grids)),
        pa.table(FRAME).set_column(1, "state", tensor),
        pl.from_pandas(FRAME).with_columns(pl.Series("state", grids)),
    ):
        assert list_states(mcx.read_episodes(source)) == expected


def test_invalid_final_state_error_names_its_row():
    frame = FRAME.assign(truncated=True, final_state=[None, None, None, bytearray(1)])
    with pytest.raises(ValueError, match="final_state column 'final_state', row 4 "):
        mcx.read_episodes(frame)


def test_one_element_actions_do_not_match_scalar_target():
    episodes = mcx.read_episodes(FRAME.assign(action=list(FRAME[["action"]].to_numpy())))
    assert episodes.actions == [(0,), (1,), (0,), (1,)]
    target = mcx.Deterministic(dict.fromkeys(FRAME.state, 0))
    with pytest.raises(ValueError, match="tuple"):
        mcx.estimate(episodes, target, return_range=(-9, 9))


def test_float32_probability_above_one_is_clipped(read_text):
    frame = FRAME.assign(probability=np.nextafter(np.ones(4, np.float32), np.float32(2)))
    for episodes in mcx.read_episodes(frame), read_text(frame.to_csv()):
        assert episodes.probabilities.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "$2", "€3"], "row 3 .*'€3' is in another currency"),
        (["$2", "1$2"], "row 2 .* is not a number"),
        (["$2", "$2$"], "row 2 .* is not a number"),
        (["$2", "$"], "row 2 .* is not a number"),
    ],
)
def test_invalid_currency_cells(read_text, cells, message):
    with pytest.raises(ValueError, match=message):
        read_text(make_column_csv("reward", cells))


def test_column_oriented_json_error_is_short_and_names_the_export_option(tmp_path):
    pd.concat([FRAME] * 500, ignore_index=True).to_json(tmp_path / "log.json")
    with pytest.raises(ValueError, match="orient='records'") as error:
        mcx.read_episodes(tmp_path / "log.json")
    assert len(str(error.value)) < 500
