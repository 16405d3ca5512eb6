"""Convert a table with one row for each step to Episodes."""

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
lazy import pyarrow as pa

from mcx._core.episodes import encode_labels
from mcx.common.limits import MAX_REWARD
from mcx.common.optional_packages import require_package
from mcx.common.types import FloatArray, IndexArray, Labels
from mcx.common.validation import find_first
from mcx.data.episodes import Episodes
from mcx.logs.label_parsing import (
    MISSING_MARKERS,
    CellError,
    convert_labels,
    normalize_strings,
    parse_literals,
)
lazy from mcx.logs.action_masks import read_action_masks
lazy from mcx.logs.column import EncodedLabels, LogColumn, LogTable
lazy from mcx.logs.dataframes import read_dataframe
lazy from mcx.logs.files import read_files
lazy from mcx.logs.grouping import (
    EpisodeRows,
    check_default_flag,
    encode_integers,
    group_rows,
    read_terminated,
)
lazy from mcx.logs.minari import read_minari
lazy from mcx.logs.number_parsing import Notation, describe_ambiguous_mark
lazy from mcx.logs.selection import ColumnSelection

type OptionalColumn = str | Literal[False] | None

_MIN_ROWS_TO_RELEASE_MEMORY = 5_000_000  # Arrow keeps freed buffers, which NumPy cannot reuse
_PROBABILITY_TOLERANCE = 1e-6  # the excess over 1 that float32 rounding can produce
_DECIMAL_COMMA = r"^[^,]*,(\d\d?|\d{4,})\s*$|^\W*0,\d"  # a comma that is no thousands mark
_DECIMAL_POINT = r"^\W*0\.\d"


def read_episodes(
    source: Any,
    episode: str | None = "episode",
    state: str | Sequence[str] | None = "state",
    action: str | Sequence[str] = "action",
    reward: str = "reward",
    probability: str | None = "probability",
    step: OptionalColumn = None,
    truncated: OptionalColumn = None,
    terminated: OptionalColumn = None,
    final_state: OptionalColumn = None,
    encoding: str = "utf-8-sig",
    *,
    action_mask: OptionalColumn = None,
    cluster: str | None = None,
    logger: str | None = None,
    target_probabilities: str | Sequence[str] = (),
    dtypes: Mapping[str, type] | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
) -> Episodes:
    """Read a log that has one row for each step.

    `step`, `truncated`, `terminated`, `final_state` and `action_mask` default to the column of the
    same name, if there is one. Pass False to ignore that column.

    Parameters
    ----------
    source : path, dataframe or minari.MinariDataset
        A CSV, JSON Lines, JSON or Parquet file; a directory or glob pattern of such files; a
        pandas, Polars (eager or lazy) or Arrow table; or a Minari dataset.
    episode : str or None
        Column of episode ids. If None, each row is a one-step episode. If the default column
        is missing, the `terminated` and `truncated` flags end the episodes.
    state : str, list of str or None
        Column of states. Several columns give tuples. In a list of columns, an empty cell is None.
        If None, every row has the state 0.
    action : str or list of str
        Column of actions. Several columns give tuples.
    reward : str
        Column of rewards.
    probability : str or None
        Column of the logging policy's probability of the logged action, in (0, 1]. None, or a
        wholly empty column, means that none were logged. For Minari, a key of the infos.
    step : str or False, optional
        Column of numbers or times that orders an episode's rows. Without it, the row order counts.
    truncated, terminated : str or False, optional
        Columns of flags, set on an episode's last row or on all of its rows. `terminated` has
        precedence, and also defaults to a column named `terminal` or `done`.
    final_state : str or False, optional
        Column that holds, on an episode's last row, the state in which it was truncated.
    encoding : str
        Encoding of a CSV or JSON file. By default UTF-8, or UTF-16 or UTF-32 if an uncompressed
        file starts with their byte order mark.
    action_mask : str or False, optional
        Column that lists the legal actions, or holds a 0 or 1 for each integer action. For Minari,
        a key of the infos.
    cluster : str, optional
        Column that groups episodes which may be dependent, such as those of one user.
    logger : str, optional
        Column that identifies the logging policy, if the log mixes several.
    target_probabilities : str or list of str
        Columns of other policies' probabilities of the logged action, in [0, 1]. `estimate` and
        `compare` accept each column's name as a target.
    dtypes : mapping, optional
        The label type (str, int, float or bool) by column name. str takes text as written.
    decimal : {".", ","}, optional
        The decimal mark of numbers in text. Without it, an ambiguous one such as 1,250 is an error.
    date_format : str, optional
        The order of day, month and year in `step`, such as "%m/%d/%Y", if it is ambiguous.

    Returns
    -------
    Episodes
        The episodes, in the order of their first rows.

    Raises
    ------
    ImportError
        If the `logs` extra is not installed.
    FileNotFoundError
        If `source` matches no file.
    TypeError
        If `source` or `dtypes` has an unsupported type.
    ValueError
        If a column is missing, or a cell is empty, invalid or ambiguous. The message names the
        file, the parameter and the row.
    """
    require_package("pyarrow", "read_episodes", "logs")
    dtypes = {} if dtypes is None else dtypes
    if not isinstance(dtypes, Mapping) or any(
        t not in (str, int, float, bool) for t in dtypes.values()
    ):
        raise TypeError(f"dtypes must map column names to str, int, float or bool, got {dtypes!r}")
    extra = {"cluster": cluster, "logger": logger, "target_probabilities": target_probabilities}
    if hasattr(source, "iterate_episodes"):
        for parameter, value in (extra | {"dtypes": dtypes}).items():
            if value:
                raise ValueError(f"{parameter}={value!r} does not apply to a Minari dataset")
        return read_minari(source, probability, action_mask)

    optional = {
        "step": step,
        "truncated": truncated,
        "terminated": terminated,
        "final_state": final_state,
        "action_mask": action_mask,
    }
    main = {"episode": episode, "state": state, "action": action, "reward": reward}
    required = [
        (parameter, name)
        for parameter, names in (main | {"probability": probability} | optional | extra).items()
        for name in _list_column_names(parameter, names)
    ]
    if len(_list_column_names("state", state)) != 1:
        if final_state:
            raise ValueError(
                f"final_state={final_state!r} requires one state column, got {state!r}"
            )
        optional["final_state"] = False
    if episode is None and step is None:
        optional["step"] = False
    defaults = [parameter for parameter, name in optional.items() if name is None]
    selection = ColumnSelection(required, defaults, dtypes, Notation.parse(decimal, date_format))
    if isinstance(source, str | os.PathLike):
        table = read_files(Path(source).expanduser().absolute(), selection, encoding)
    else:
        table = read_dataframe(source, selection)
    if terminated is None:
        check_default_flag(table, has_episodes=episode is not None)
    arguments = _convert_columns(table, selection, isinstance(state, list | tuple))
    if len(arguments["rewards"]) >= _MIN_ROWS_TO_RELEASE_MEMORY:
        pa.default_memory_pool().release_unused()
    return Episodes.from_codes(**arguments)


def _list_column_names(parameter: str, value: Any) -> list[Hashable]:
    is_list = isinstance(value, list | tuple)
    if is_list and parameter not in ("state", "action", "target_probabilities"):
        raise TypeError(f"{parameter} must be one column name, got {value!r}")
    names = list(value) if is_list else [value]
    if value is None or value is False:
        names = []
    if not names and (parameter in ("action", "reward") or (is_list and parameter == "state")):
        raise ValueError(f"{parameter} must name at least one column, got {value!r}")
    return names


def _convert_columns(
    table: LogTable, selection: ColumnSelection, has_covariates: bool
) -> dict[str, Any]:
    """Return the arguments of `Episodes.from_codes`."""
    _check_decimal_separators(table)
    rewards = _read_rewards(*table.pop_columns("reward"))
    rows = group_rows(table, len(rewards), selection)
    arguments: dict[str, Any] = {"rewards": rows.sort(rewards), "lengths": rows.lengths}
    arguments["terminated"] = read_terminated(table, rows)

    dtype = next((column.dtype for column in table.get_columns("state")), None)
    arguments["state_names"] = [column.name for column in table.get_columns("state")] or None
    state_labels, states = _read_labels(table.pop_columns("state"), len(rewards), has_covariates)
    if column := table.pop_column("final_state"):
        state_labels, arguments["final_states"] = _read_final_states(
            column, dtype, state_labels, rows
        )
    action_labels, actions = _read_labels(table.pop_columns("action"), len(rewards))
    arguments |= {"state_labels": state_labels, "states": rows.sort(states)}
    arguments |= {"action_labels": action_labels, "actions": rows.sort(actions)}
    if column := table.pop_column("action_mask"):
        arguments["action_masks"] = read_action_masks(column, action_labels, actions, rows)

    if (column := table.pop_column("probability")) and not column.find_empty_cells().all():
        arguments["probabilities"] = rows.sort(_read_probabilities(column, allow_zero=False))
    if columns := table.pop_columns("target_probabilities"):
        arguments["target_probabilities"] = {
            column.name: rows.sort(_read_probabilities(column, allow_zero=True))
            for column in columns
        }
    for column in table.get_columns("logger", "cluster"):
        if not column.is_untyped:  # conversion rejects blank text in any untyped column
            column.reject_rows(column.match(r"^\s*$"), lambda _: "the cell is empty")
    if column := table.pop_column("logger"):
        arguments["loggers"] = encode_integers(rows.sort(column.to_labels()[1]))
    if column := table.pop_column("cluster"):
        clusters = column.to_ids()
        column.reject_rows(
            rows.compare_with_previous(np.not_equal, clusters),
            lambda _: "the cluster differs from that of the episode's previous step",
        )
        arguments["clusters"] = encode_integers(clusters[rows.last_rows])
    return arguments


def _read_labels(
    columns: list[LogColumn], row_count: int, is_covariate: bool = False
) -> EncodedLabels:
    """Return the label 0 for no column, a column's own labels, or tuples for several columns."""
    parts = [column.to_labels(is_covariate=is_covariate) for column in columns]
    if len(parts) < 2:
        return parts[0] if parts else ([0], np.zeros(row_count, np.int32))
    codes = parts[0][1]
    for labels, part in parts[1:]:
        codes = encode_integers(codes.astype(np.int64) * len(labels) + part)
    example_rows = np.empty(codes.max(initial=-1) + 1, np.intp)
    example_rows[codes] = np.arange(len(codes))
    values = ([labels[code] for code in part[example_rows].tolist()] for labels, part in parts)
    return list(zip(*values, strict=True)), codes


def _read_final_states(
    column: LogColumn, dtype: type | None, state_labels: Labels, rows: EpisodeRows
) -> tuple[Labels, IndexArray]:
    """Return `state_labels` extended by the final states, and each episode's index or -1."""
    filled = np.flatnonzero(~column.find_empty_cells()[rows.last_rows])
    cells, codes = column.encode_cells(rows.last_rows[filled])
    if column.is_from_text and dtype is not str:
        cells = normalize_strings(cells, check_spelling=False)
    labels = cells
    if column.is_untyped:
        # NA is an empty cell, unless a state has that name.
        markers = [x for x in cells if x.upper() in MISSING_MARKERS and x not in state_labels]
        labels = [None if not cell or cell in markers else cell for cell in cells]
        if not dtype and not isinstance(next(iter(state_labels), ""), str):
            labels = [x and (parse_literals([x]) or [x])[0] for x in labels]
    try:
        labels = convert_labels(labels, dtype) if dtype else labels
    except CellError as error:
        code, description = error.args
        column.raise_error(rows.last_rows[filled[np.argmax(codes == code)]], description)
    is_known = np.array([label is not None for label in labels], bool)
    all_labels, indices = encode_labels([*state_labels, *labels])
    final_states = np.full(len(rows.lengths), -1, np.int32)
    final_states[filled] = np.where(is_known, indices[len(state_labels) :], -1)[codes]
    return all_labels, final_states


def _read_rewards(column: LogColumn) -> FloatArray:
    rewards = column.to_numbers()
    if not -MAX_REWARD <= rewards.min(initial=0) <= rewards.max(initial=0) <= MAX_REWARD:
        column.reject_rows(
            ~(np.abs(rewards) <= MAX_REWARD),
            lambda row: f"{rewards[row]} is not finite, or exceeds {MAX_REWARD:g} in magnitude",
        )
    return rewards


def _read_probabilities(column: LogColumn, allow_zero: bool) -> FloatArray:
    values = column.to_numbers()
    if values.min(initial=1) > 0 and values.max(initial=0) <= 1:
        return values
    column.reject_rows(
        ~((values >= 0 if allow_zero else values > 0) & (values <= 1 + _PROBABILITY_TOLERANCE)),
        lambda row: (
            f"{values[row]:.15g} is outside {'[' if allow_zero else '('}0, 1]"
            + ("; is it in percent?" if 1 < values[row] <= 100 else "")
        ),
    )
    return np.minimum(values, 1)


def _check_decimal_separators(table: LogTable) -> None:
    """Reject a reward 1.250 or a CSV label 0,5, if the file may have decimal commas."""
    reward, *_ = numbers = table.get_columns("reward", "probability")
    if reward.notation.decimal or reward.to_text() is None:
        return
    has_commas = any(column.match(_DECIMAL_COMMA).any() for column in numbers)
    has_points = any(column.match(_DECIMAL_POINT).any() for column in numbers)
    for column in reward, *(x for x in table.get_columns("state") if x.is_untyped and not x.dtype):
        is_grouped = column.match(r"^\W*[1-9]\d?\d?\.\d\d\d\W*$")
        # A program that writes three decimals does so in every cell.
        is_plain = has_points or (is_grouped & ~column.match(r"\p{Sc}")).all()
        is_undecided = (is_grouped == column.match("[.,]")).all() and (has_commas or not is_plain)
        if is_undecided and (row := find_first(is_grouped)) is not None:
            column.raise_error(row, f"{column.cells[row]} {describe_ambiguous_mark('.')}")
    if not (has_commas and reward.is_from_text):
        return
    for column in table.get_columns("state", "action"):
        is_inferred = column.is_untyped and not column.dtype
        is_numeric = is_inferred and column.match(r"^\s*-?\d+(\.\d\d\d)*(,\d+)?\s*$").all()
        if is_numeric and (row := find_first(column.match("[.,]"))) is not None:
            column.raise_error(
                row,
                f"{column.cells[row]} is ambiguous: it may be text or a number, as the file has "
                "decimal commas. Pass decimal=',', or declare the column as str in dtypes",
            )
