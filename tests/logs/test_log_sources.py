import gzip
import json
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from log_samples import (
    CLEAN,
    EXPECTED,
    FRAME,
    HEADER,
    list_episodes,
    make_state_csv,
)

import mcx

RECORDS = FRAME.to_dict("records")
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def format_json_lines(records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "```csv\n" + CLEAN + "```\n",
        CLEAN.replace("\n", "\n,,-,-,-\n", 1),
        CLEAN + "Total,,2,3.5,1.875\n",
        CLEAN.replace("a,caf", ",".join(HEADER) + "\na,caf"),
        FRAME.assign(note=["two\nlines", 'a "quote"', "", "x"]).to_csv(),
        pytest.param(FRAME.assign(note=["x\n" * 100_000, "", "", ""]).to_csv(), id="long cell"),
        FRAME.assign(note="").to_csv(index=False).replace(",\n", "\n"),
        FRAME.to_csv(quoting=1).replace('","', '", "'),
    ],
)
def test_irregular_csv_matches_clean_file(read_text, text):
    assert list_episodes(read_text(text)) == EXPECTED


def test_complete_totals_row_is_ambiguous(read_text):
    options = {"episode": None, "state": None, "probability": None}
    with pytest.raises(ValueError, match=r"row 3 .*is ambiguous.*totals row"):
        read_text("action,reward\na,1\nb,2\nTotal,3\n", **options)
    assert len(read_text("action,reward\nsum,1\nb,2\nsum,3\n", **options)) == 3


def test_row_with_only_unselected_cells_raises(read_text):
    with pytest.raises(ValueError, match=r"row 2 .*empty"):
        read_text("user,action,reward\nu,a,1\nv,,\n", episode=None, state=None, probability=None)


@pytest.mark.parametrize("stray_rows", [[10], [10, 20], [59_999]])
def test_stray_quotes_raise_in_large_file(read_text, stray_rows):
    rows = ["1,a,0,1,0.5,some note\n"] * 60_001
    for row in stray_rows:
        rows[row] = '1,a,0,1,0.5,"some note\n'
    with pytest.raises(ValueError, match=f"row {stray_rows[0] + 1} .*quote"):
        read_text(",".join([*HEADER, "note\n"]) + "".join(rows))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + JSON_LINES.replace("\n", "\r"),
        " \n" + JSON_LINES.replace("\n", "\n\n "),
        JSON_LINES.replace("\u00e9", "e\u0301").replace(r"\u00e9", r"e\u0301"),
        json.dumps(RECORDS, indent=2),
        JSON_LINES.replace('"shop"', '" shop "'),
        FRAME.astype(str).to_json(orient="records", lines=True),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        format_json_lines({"Reward": 100} | record for record in RECORDS),
        format_json_lines({f"k{k}": np.nan for k in range(200)} | record for record in RECORDS),
        format_json_lines(r | {f"k{i}_{k}": k for k in range(60)} for i, r in enumerate(RECORDS)),
    ],
)
def test_json_variants_match_clean_file(read_text, text):
    assert list_episodes(read_text(text, "log.jsonl")) == EXPECTED


@pytest.mark.parametrize(
    ("text", "line_number"),
    [
        (JSON_LINES + "// exported today\n", 5),
        ("```json\n" + JSON_LINES + "```\n", 1),
        ("\n" + JSON_LINES.replace("\n", ",\n"), 2),
        (JSON_LINES.replace("0.5}", "0.5,}"), 2),
        ("\n" + json.dumps(RECORDS, indent=2).replace('"home"', "home"), 5),
    ],
)
def test_invalid_json_error_names_the_line(read_text, text, line_number):
    with pytest.raises(ValueError, match=f"log.jsonl as JSON: line {line_number}, column"):
        read_text(text, "log.jsonl")


def test_json_errors_name_the_location(read_text):
    with pytest.raises(ValueError, match=r"log.jsonl as JSON: line 4"):
        read_text(JSON_LINES[:-5], "log.jsonl")
    with pytest.raises(ValueError, match=r"reward column 'reward', row 2 .*empty"):
        read_text(JSON_LINES.replace('"reward": -2.0,', ""), "log.jsonl")


def test_parquet_range_index(tmp_path):
    path = tmp_path / "log.parquet"
    FRAME.set_axis(pd.RangeIndex(3, -1, -1, name="step")).to_parquet(path)
    assert list(mcx.read_episodes(path)[0]) == EXPECTED[0][0][::-1]
    FRAME.drop(columns="episode").rename_axis("episode").to_parquet(path)
    assert mcx.read_episodes(path).lengths.tolist() == [1] * 4


def test_parquet_dotted_name_beside_struct(tmp_path):
    frame = FRAME.assign(obs=[{"x": 9}] * 4).rename(columns={"state": "obs.x"})
    frame[["obs", *frame.columns[:-1]]].to_parquet(tmp_path / "log.parquet")
    assert list_episodes(mcx.read_episodes(tmp_path / "log.parquet", state="obs.x")) == EXPECTED


def test_unsupported_formats_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.xlsx", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    with closing(sqlite3.connect(tmp_path / "log.db")) as connection:
        FRAME.to_sql("log", connection)
    FRAME.to_pickle(tmp_path / "log.pkl")
    FRAME.to_feather(tmp_path / "log.arrow")
    causes = {
        "xlsx": "zip archive or an Excel",
        "db": "SQLite",
        "pkl": "pickle",
        "arrow": "Feather",
    }
    for suffix, cause in causes.items():
        with pytest.raises(ValueError, match=f"log.{suffix}: it is .*{cause}"):
            mcx.read_episodes(tmp_path / f"log.{suffix}")


def test_upper_case_compression_suffix_and_utf16(tmp_path):
    (tmp_path / "LOG.CSV.GZ").write_bytes(gzip.compress(CLEAN.encode("utf-16")))
    assert list_episodes(mcx.read_episodes(tmp_path / "LOG.CSV.GZ", encoding="utf-16")) == EXPECTED


def test_list_valued_rows_raise(read_text):
    frame = FRAME.groupby("episode").agg(list).reset_index()
    for read in (
        lambda: mcx.read_episodes(frame),
        lambda: mcx.read_episodes(pa.table(frame).to_pandas()),
        lambda: mcx.read_episodes(pa.table(frame)),
        lambda: read_text(frame.to_csv()),
        lambda: read_text(frame.to_json(orient="records"), "log.json"),
    ):
        with pytest.raises(ValueError, match="is a list, but a log has one row for each step"):
            read()


def write_frame(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_directory_and_glob(tmp_path, suffix):
    directory = tmp_path / "logs [old]"
    write_frame(FRAME[:3], directory / f"part-2.{suffix}")
    write_frame(FRAME[3:][HEADER[::-1]], directory / f"part-10.{suffix}")
    write_frame(FRAME, directory / "_temporary" / f"part-0.{suffix}")
    (directory / "README.md").write_text("not a log")
    for source in directory, directory / f"part-*.{suffix}":
        assert list_episodes(mcx.read_episodes(source)) == EXPECTED

    write_frame(FRAME.assign(episode="c", reward=[1, None, 1, 1]), directory / f"part-11.{suffix}")
    with pytest.raises(ValueError, match=rf"part-11.{suffix}: reward column 'reward', row 2 "):
        mcx.read_episodes(directory)
    write_frame(FRAME.drop(columns="action"), directory / f"part-11.{suffix}")
    with pytest.raises(ValueError, match=rf"part-11.{suffix}: action column 'action' is missing"):
        mcx.read_episodes(directory)


def test_label_types_are_inferred_across_files(tmp_path):
    (tmp_path / "a.csv").write_text(make_state_csv(7))
    (tmp_path / "b.csv").write_text(
        make_state_csv("007").replace(",1,0.5", ',"1,250.5",0.5') + ",,"
    )
    episodes = mcx.read_episodes(tmp_path)
    assert (episodes.states, episodes.rewards.tolist()) == (["7", "007"], [1, 1250.5])


def test_inconsistent_files_raise(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"source=.*\*\.csv' matches no"):
        mcx.read_episodes(tmp_path / "*.csv")
    write_frame(FRAME, tmp_path / "a.parquet")
    write_frame(FRAME.assign(state=1), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"state column 'state' has incompatible types.*b.parquet"):
        mcx.read_episodes(tmp_path)
    write_frame(FRAME.assign(step=range(4)), tmp_path / "b.parquet")
    with pytest.raises(ValueError, match=r"a.parquet: step column 'step' is missing"):
        mcx.read_episodes(tmp_path)
    write_frame(FRAME, tmp_path / "c.csv")
    with pytest.raises(ValueError, match="mixes formats"):
        mcx.read_episodes(tmp_path)


def test_files_that_reuse_episode_ids_raise(tmp_path):
    for name in "a.csv", "b.csv":
        write_frame(FRAME.sort_values("episode"), tmp_path / name)
    with pytest.raises(ValueError, match=r"b.csv: episode column 'episode', row 1 .*earlier file"):
        mcx.read_episodes(tmp_path)
    assert mcx.read_episodes(tmp_path, step=False).lengths.tolist() == [2, 6]


def test_partition_directories_define_columns(tmp_path):
    FRAME.to_parquet(tmp_path / "log", partition_cols=["action"])
    episodes = mcx.read_episodes(tmp_path / "log", episode=None)
    assert (episodes.actions, episodes.rewards.tolist()) == ([0, 0, 1, 1], [1.5, 4, -2, 0])


def test_lazy_frame_evaluates_only_selected_columns():
    pl = pytest.importorskip("polars")
    frame = pl.from_pandas(FRAME.rename(columns={"state": "^s.*$"})).lazy()
    frame = frame.with_columns(pl.col("episode").cast(pl.Int64).alias("invalid"))
    assert list_episodes(mcx.read_episodes(frame, state="^s.*$")) == EXPECTED


def test_files_do_not_require_pandas(tmp_path):
    for suffix in "csv", "parquet", "jsonl":
        write_frame(FRAME, tmp_path / f"log.{suffix}")
    program = """
import pathlib, sys

class PandasBlocker:
    def find_spec(self, name, path=None, target=None):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, PandasBlocker())
import mcx
print([mcx.read_episodes(path).steps for path in pathlib.Path(sys.argv[1]).iterdir()])
"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output.strip() == "[4, 4, 4]"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_byte_order_mark_selects_the_encoding(tmp_path, encoding):
    title = "Report " * 1000  # so that the end of the file is decoded without its mark
    text = f"\ufeff{title}\n{CLEAN}Total,,,3.5,\n".replace(",", "\t").replace("\n", "\r\n")
    (tmp_path / "log.txt").write_bytes(text.encode(encoding))
    assert list_episodes(mcx.read_episodes(tmp_path / "log.txt")) == EXPECTED
