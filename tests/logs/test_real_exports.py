"""Logs as other programs export them: covariates, notations, layouts and column types."""

import json
import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from log_samples import CLEAN, EXPECTED, FRAME, list_episodes, make_state_csv

import mcx

STEPS = pd.DataFrame({"state": [0, 1, 2, 0, 1, 0], "action": 0, "reward": 1.0, "probability": 0.5})


def write_bandit_csv(rewards, delimiter=","):
    rows = [["action", "reward"], *([str(i), f'"{cell}"'] for i, cell in enumerate(rewards))]
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.fixture
def read_rewards(read_text):
    def read(rewards, delimiter=",", **options):
        text = write_bandit_csv(rewards, delimiter)
        log = read_text(text, episode=None, state=None, probability=None, **options)
        return log.rewards.tolist()

    return read


@pytest.mark.parametrize("name", ["done", "terminal", "Terminated"])
def test_flags_delimit_the_episodes_without_ids(read_text, name):
    log = read_text(STEPS.assign(**{name: [0, 0, 1, 0, 1, 0]}).to_csv(index=False))
    assert log.lengths.tolist() == [3, 2, 1]
    assert log.terminated.tolist() == [True, True, False]


def test_truncation_also_delimits_the_episodes():
    frame = STEPS.assign(end=[0, 0, 1, 0, 0, 1], truncated=[0, 0, 0, 0, 1, 0])
    log = mcx.read_episodes(frame, terminated="end")
    assert (log.lengths.tolist(), log.terminated.tolist()) == ([3, 2, 1], [True, False, True])


def test_flags_that_cannot_delimit_the_episodes_are_refused():
    with pytest.raises(ValueError, match="no flag marks"):
        mcx.read_episodes(STEPS.assign(done=False))
    with pytest.raises(ValueError, match=r"step column 'step', row 4.*does not increase"):
        mcx.read_episodes(STEPS.assign(done=[0, 0, 0, 0, 0, 1], step=STEPS.state))
    with pytest.raises(ValueError, match=r"episode column 'episode' is missing.*terminated="):
        mcx.read_episodes(STEPS)


def test_unrelated_columns_with_default_names():
    def read_terminated(frame, **options):
        return mcx.read_episodes(frame, episode=None, **options).terminated.tolist()

    flags = [0, 0, 1, 0, 1, 0]
    assert read_terminated(STEPS.assign(terminal=list("ABCABC"), step="north")) == [True] * 6
    assert read_terminated(STEPS.assign(done=flags), reward="done") == [True] * 6
    assert read_terminated(STEPS.assign(done=flags), terminated=False) == [True] * 6
    assert read_terminated(STEPS.assign(done=flags, final_state=0)) == flags
    with pytest.raises(ValueError, match=r"'done', row 1.*ambiguous with episode=None"):
        read_terminated(STEPS.assign(done=flags))


@pytest.mark.parametrize("values", [[5200, 300, 4100, 20, 9000, 7], [0.3, 0.1, 0.7, 0.9, 0.5, 0.6]])
def test_a_step_column_that_counts_something_else_is_ambiguous(values):
    frame = STEPS.assign(episode=[0, 0, 0, 1, 1, 1], step=values, reward=range(6))
    with pytest.raises(ValueError, match="does not count steps"):
        mcx.read_episodes(frame)
    assert mcx.read_episodes(frame, step=False).rewards.tolist() == list(range(6))
    expected = frame.sort_values(["episode", "step"]).reward.tolist()
    assert mcx.read_episodes(frame, step="step").rewards.tolist() == expected


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(("values", "repeats"), [([2, 1], 1), ([30.5, 7, 0], 5)])
def test_newest_row_first_is_refused_whatever_the_column(tmp_path, suffix, values, repeats):
    frame = pd.DataFrame({"episode": np.repeat(range(repeats), len(values))})
    frame = frame.assign(visit=values * repeats, state=0, action=0, reward=values * repeats)
    path = tmp_path / f"log.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    with pytest.raises(ValueError, match="step='visit'"):
        mcx.read_episodes(path, probability=None)
    log = mcx.read_episodes(path, probability=None, step="visit")
    assert log.rewards.tolist() == values[::-1] * repeats


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0.50", "1.00"], [0.5, 1.0]),
        (["120.50", "1e+05", "-3", ".5", "+2"], [120.5, 100_000, -3, 0.5, 2]),
        (["02139", "94110"], ["02139", "94110"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1e999", "2"], ["1e999", "2"]),
        (["New York", "New\xa0York"], ["New York"] * 2),
    ],
)
def test_spellings_of_labels(read_text, cells, expected):
    assert read_text(make_state_csv(*cells)).states == expected


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(-1e6, 1e6), min_size=1), st.sampled_from([".2f", ".3e", ".17g"]))
def test_any_format_of_numbers_is_read_as_numbers(tmp_path_factory, values, form):
    cells = [format(abs(value) + 1, form) for value in values]
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    path.write_text(make_state_csv(*cells))
    assert mcx.read_episodes(path).states == list(map(float, cells))


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["$1,250", "$980"], {}, [1250, 980]),
        (["Yes", "no"], {}, [1, 0]),
        (["1.250", "0.980"], {"delimiter": ";"}, [1.25, 0.98]),
        (["1.250 €", "980 €"], {"decimal": ","}, [1250, 980]),
        (["1.250", "980"], {"decimal": ","}, [1250, 980]),
        (["1.250", "980"], {"decimal": ".", "delimiter": ";"}, [1.25, 980]),
        (["1,250", "980"], {"decimal": "."}, [1250, 980]),
        (["1,250", "980"], {"decimal": ","}, [1.25, 980]),
    ],
)
def test_notations_of_rewards(read_rewards, cells, options, expected):
    assert read_rewards(cells, **options) == expected


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1.250 €", "980 €"], {}, r"row 1.*1.250 € is ambiguous.*decimal="),
        (["1.250", "980"], {"delimiter": ";"}, "ambiguous"),
        (["1,250 €", "980 €"], {}, "ambiguous"),
        (["1", "2.5"], {"decimal": ","}, r"row 2.*'2.5' is not a number with decimal=','"),
        (["1"], {"decimal": ";"}, "decimal must be"),
        (["1"], {"date_format": "%d%m%Y"}, "date_format must .* separators"),
        (["1"], {"date_format": "MM/DD"}, r"date_format must .* got 'MM/DD'"),
    ],
)
def test_ambiguous_or_invalid_notations(read_rewards, cells, options, message):
    with pytest.raises(ValueError, match=message):
        read_rewards(cells, **options)


def test_decimal_applies_to_labels(read_text):
    text = "dose;age;action;reward\n0,5;1.200;a;1,5\n2;;b;0\n"
    log = read_text(text, episode=None, state=["dose", "age"], probability=None, decimal=",")
    assert log.states == [(0.5, 1200), (2, None)]
    with pytest.raises(ValueError, match=r"'size', row 2.*1.250 is ambiguous"):
        read_text(
            "size;action;reward\n980;a;1\n1.250;b;0\n",
            episode=None,
            state=["size"],
            probability=None,
        )


def test_dates_that_fit_two_orders(read_text):
    def read_order(dates, **options):
        rows = "".join(f"1,{date},a,0,{row},0.5\n" for row, date in enumerate(dates))
        header = "episode,step,state,action,reward,probability\n"
        return read_text(header + rows, **options).rewards.tolist()

    assert read_order(["03/05/2025", "03/04/2025"]) == [1, 0]
    dates = ["03/05/2025 09:00", "04/01/2025 08:00"]
    assert read_order(dates, date_format="%m/%d/%Y") == [0, 1]
    assert read_order(dates, date_format="%d/%m/%Y %H:%M") == [1, 0]
    with pytest.raises(ValueError, match=r"ambiguous.*date_format"):
        read_order(dates)
    with pytest.raises(ValueError, match=r"row 2.*'13/01/2025' is not a date.*date_format"):
        read_order(["01/02/2025", "13/01/2025"], date_format="%m/%d/%Y")


@pytest.mark.parametrize("name", ["Age Band", "age-band", "AgeBand", "Age\xa0Band "])
def test_names_match_without_their_separators(read_text, name):
    assert list_episodes(read_text(CLEAN.replace("state", name), state="age_band")) == EXPECTED


def test_nested_json_keys_and_empty_text(read_text):
    records = [{"context": {"tier": tier}, "action": 0, "reward": 1} for tier in ("a", "")]
    text = "\n".join(map(json.dumps, [*records, {"context": None, "action": 0, "reward": 1}]))
    options = {"name": "log.jsonl", "episode": None, "probability": None}
    assert read_text(text, state=["context.tier"], **options).states == ["a", None, None]
    with pytest.raises(ValueError, match=r"action column 'action', row 1.*empty"):
        read_text('{"state": 1, "action": "", "reward": 1}', **options)


@pytest.mark.parametrize("kind", ["csv", "parquet", "frame"])
def test_an_empty_covariate_is_none_and_names_are_kept(tmp_path, kind):
    source = STEPS[:3].assign(age=[30, np.nan, 41.5], plan=["NA", "pro", None])
    if kind != "frame":
        getattr(source, f"to_{kind}")(source := tmp_path / f"log.{kind}", index=False)
    log = mcx.read_episodes(source, episode=None, state=["age", "plan"])
    assert log.states == [(30, "NA"), (None, "pro"), (41.5, None)]
    for copy in log, log[1:], mcx.Episodes.concatenate([log, log]), pickle.loads(pickle.dumps(log)):
        assert copy.state_names == ("age", "plan")


def test_formatted_covariates_are_numbers_unless_they_name_categories(read_text):
    def read_states(cells):
        return read_text(make_state_csv(*(f'"{cell}"' for cell in cells)), state=["state"]).states

    amounts = [100.5 * number for number in range(30)]
    assert read_states([f"${amount:,.2f}" for amount in amounts]) == amounts
    assert read_states(["1,500.25", "7.00", ""]) == [1500.25, 7, None]
    for cells in ["10%", "20%"], ["1", "2", "3+"], [f"{number:03}" for number in range(30)]:
        assert read_states(cells) == cells
    assert read_states([*amounts, "-0.0", "inf"]) == [*amounts, 0, np.inf]
    assert read_states([*(f"${amount}" for amount in amounts), "NA"]) == [*amounts, None]
    versions = [f"1.{number}.0" for number in range(30)]
    assert read_states(versions) == versions
    with pytest.raises(ValueError, match=r"row 31 .*'about 5' is not a number; .* dtypes"):
        read_states([*amounts, "about 5"])


def test_a_marker_among_numeric_covariates_is_none(read_text):
    log = read_text(make_state_csv("0.50", "NA", "#N/A", "2"), state=["state"])
    assert log.states == [0.5, None, None, 2]


@pytest.mark.parametrize(
    ("actions", "expected"),
    [([0, 1], [[True, True]] * 2), ([1, 0], [[False, True], [True, False]])],
)
def test_masks_that_may_be_labels_or_flags(actions, expected):
    frame = STEPS[:2].assign(action=actions, action_mask=["(0, 1)", "(1, 0)"])
    masks = mcx.read_episodes(frame, episode=None).action_masks
    assert masks.table[masks.indices].tolist() == expected


@pytest.mark.parametrize("pattern", ["", "**"])
def test_a_partitioned_directory_reads_as_pandas_reads_it(tmp_path, pattern):
    frame = STEPS.assign(Episode=[1, 1, 1, 2, 2, 3], step=STEPS.state, truncated=STEPS.index == 5)
    frame.to_parquet(tmp_path, partition_cols=["Episode", "truncated"])
    (tmp_path / "_SUCCESS").touch()
    part = next(tmp_path.rglob("*.parquet"))
    part.rename(part.with_name("1.parquet.gzip"))
    log = mcx.read_episodes(tmp_path / pattern)
    assert list_episodes(log) == list_episodes(mcx.read_episodes(frame))
    assert log.terminated.tolist() == [True, True, False]


@pytest.mark.parametrize("empty_part", ["0.jsonl", "2.jsonl"])
def test_an_empty_part_is_skipped(tmp_path, empty_part):
    FRAME.to_json(tmp_path / "1.jsonl", orient="records", lines=True)
    (tmp_path / empty_part).touch()
    assert list_episodes(mcx.read_episodes(tmp_path)) == EXPECTED


def test_a_pattern_keeps_a_log_whose_name_starts_with_an_underscore(tmp_path):
    FRAME[:2].to_parquet(tmp_path / "_1.parquet")
    FRAME[2:].to_parquet(tmp_path / "a.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert list_episodes(mcx.read_episodes(tmp_path / "*", step=False)) == EXPECTED


def test_a_partition_on_a_done_flag(tmp_path):
    frame = STEPS.assign(episode=[1, 1, 1, 2, 2, 3], step=STEPS.state, done=STEPS.index == 2)
    frame.to_parquet(tmp_path, partition_cols=["done"])
    assert mcx.read_episodes(tmp_path).terminated.tolist() == [True, False, False]


def test_uuid_and_decimal_columns(tmp_path):
    ids = [uuid.UUID(int=number) for number in (5, 5, 2)]
    numbers = pa.array(map(Decimal, ["1.50", "2.25", "1.50"]), pa.decimal64(10, 2))
    uuids = pa.array([each.bytes for each in ids], pa.uuid())
    table = pa.table({"episode": uuids, "state": numbers, "action": uuids, "reward": numbers})
    pq.write_table(table, tmp_path / "log.parquet")
    for source in table, tmp_path / "log.parquet", table.to_pandas(types_mapper=pd.ArrowDtype):
        log = mcx.read_episodes(source, probability=None, cluster="episode")
        assert (log.lengths.tolist(), log.actions) == ([2, 1], ids)
        assert log.states == log.rewards.tolist() == [1.5, 2.25, 1.5]


def test_int128_columns():
    pl = pytest.importorskip("polars")
    large = pl.Series([2**100, 2**100, 3], dtype=pl.Int128)
    small = pl.Series([1, 1, 3], dtype=pl.Int128)
    frame = pl.DataFrame({"episode": large, "state": large, "action": 0, "reward": small})
    log = mcx.read_episodes(frame.with_columns(other=large), probability=None)
    assert (log.lengths.tolist(), log.states) == ([2, 1], [2**100, 2**100, 3])
    assert log.rewards.tolist() == [1, 1, 3]
