"""Group the rows of a log into episodes, in time order."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mcx.common.types import BoolArray, IndexArray
from mcx.logs.column import LogColumn, LogTable
from mcx.logs.selection import TIME, ColumnSelection, normalize_name

# Other names that contain "time", such as dwell_time, count only if their values are dates.
_CLOCK_NAME = re.compile(r"t|ts|time|(time)?step(index|idx|id|number|num|no)?|.*timestamp.*")
_FLAG_TEXT = r"(?i)^\s*([01](\.0)?|true|false|yes|no|[ynft])\s*$"
_MAX_STEP_GAP = 10
_MIN_FALLING_STEPS = 6
_MIN_UNIX_TIME = 10**9


def encode_integers(keys: IndexArray) -> IndexArray:
    """Number the distinct keys in order of first appearance."""
    return np.asarray(pa.array(keys).dictionary_encode().indices)


@dataclass(frozen=True)
class EpisodeRows:
    """The rows of each episode."""

    lengths: IndexArray
    order: IndexArray | None = None  # row indices by episode and time; None if already so ordered
    may_reuse_ids: bool = False  # an episode's rows are not adjacent, and no column orders them

    @cached_property
    def ends(self) -> IndexArray:
        return np.cumsum(self.lengths)

    @property
    def last_rows(self) -> IndexArray:
        return self.ends - 1 if self.order is None else self.order[self.ends - 1]

    def sort[T: NDArray[Any]](self, values: T) -> T:
        return values if self.order is None else cast(T, values[self.order])

    def compare_with_previous(self, compare: np.ufunc, values: NDArray[Any]) -> BoolArray:
        """Return `compare(value, the episode's previous value)` by row; False on a first step."""
        values, result = self.sort(values), np.zeros(len(values), bool)
        compare(values[1:], values[:-1], out=result[1:])
        result[self.ends[:-1]] = False
        if self.order is not None:
            result[self.order] = result.copy()
        return result


def group_rows(table: LogTable, row_count: int, selection: ColumnSelection) -> EpisodeRows:
    episode, step = table.pop_column("episode"), table.pop_column("step")
    if not row_count or not any(parameter == "episode" for parameter, _ in selection.required):
        return EpisodeRows(np.ones(row_count, np.int64))
    if episode is None:
        return _split_at_flags(table, step)
    ids = episode.to_ids()
    run_starts = np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))
    run_lengths, run_ids = np.diff(run_starts, append=row_count), ids[run_starts]
    rows = EpisodeRows(run_lengths)
    if not (run_ids[1:] > run_ids[:-1]).all():
        ids = np.repeat(encode_integers(run_ids), run_lengths)
        if ids[-1] + 1 < len(run_ids):
            order = None if step else np.argsort(ids, kind="stable")
            rows = EpisodeRows(np.bincount(ids), order, may_reuse_ids=step is None)
    if step:
        is_grouped = len(rows.lengths) == len(run_ids)
        return _sort_by_step(rows, ids, step, is_grouped, is_default="step" in selection.optional)
    if "step" in selection.optional:
        is_confirmed = _check_time_order(rows, table.pop_columns(TIME))
        if rows.may_reuse_ids and not is_confirmed and not table.get_columns("terminated"):
            _check_ids_across_files(episode, ids)
    return rows


def _split_at_flags(table: LogTable, step: LogColumn | None) -> EpisodeRows:
    """End an episode at each row that is terminated or truncated, and at the end of the log."""
    columns = table.get_columns("terminated", "truncated")
    is_last = np.any([_read_flags(column) for column in columns], axis=0)
    if not any(column.parameter == "terminated" for column in columns) or not is_last.any():
        columns[0].raise_error(
            0,
            "there is no episode column, and no flag marks a terminated episode. Name the column "
            "of ids as episode=, or pass episode=None if each row is a one-step episode",
        )
    rows = EpisodeRows(
        np.diff(np.append(np.flatnonzero(is_last[:-1]), len(is_last) - 1), prepend=-1)
    )
    if step:
        step.reject_rows(
            rows.compare_with_previous(np.less_equal, step.to_sort_keys()[0]),
            lambda _: "the step does not increase, but no flag ends the episode. Pass episode=",
        )
    return rows


def _sort_by_step(
    rows: EpisodeRows, ids: IndexArray, column: LogColumn, is_grouped: bool, is_default: bool
) -> EpisodeRows:
    steps, *alternatives = readings = column.to_sort_keys()
    if is_grouped and not any(rows.compare_with_previous(np.less_equal, x).any() for x in readings):
        return rows
    ranks = np.asarray(pc.rank(pa.array(steps), tiebreaker="dense")).astype(np.int64)
    episodes = np.repeat(np.arange(len(rows.lengths)), rows.lengths) if is_grouped else ids
    keys = ranks + episodes.astype(np.int64) * (ranks.max() + 1)
    rows = replace(rows, order=np.argsort(keys))
    for other in alternatives:
        if rows.compare_with_previous(np.less, other).any():
            row = int(np.argmax(steps != other))
            column.raise_error(
                row,
                f"the date order is ambiguous: {steps[row].astype('M8[D]')} or "
                f"{other[row].astype('M8[D]')}? Pass date_format, such as '%m/%d/%Y'",
            )
    if (is_repeated := rows.compare_with_previous(np.equal, steps)).any():
        first, second = np.flatnonzero(keys == keys[is_repeated.argmax()])[:2]
        column.raise_error(
            int(second),
            f"step {steps[second]} is repeated: the episode has it in row {first + 1} of the log "
            "too. Is the episode id used twice?",
        )
    if is_default and not _is_clock(steps, rows):
        column.reject_rows(
            rows.compare_with_previous(np.less, np.arange(len(steps))),
            lambda _: (
                "the column is ambiguous: it would reorder the rows, but does not count steps. "
                f"Pass step={column.name!r} to sort by it, or step=False to keep the row order"
            ),
        )
    return rows


def _is_date(times: NDArray[Any]) -> bool:
    return times.dtype.kind == "M" or (times.dtype.kind in "iuf" and times.min() >= _MIN_UNIX_TIME)


def _is_clock(steps: NDArray[Any], rows: EpisodeRows) -> bool:
    """Return whether `steps` are times, or start alike in most episodes, or are close integers."""
    if _is_date(steps) or steps.dtype.kind not in "iuf":
        return True
    first_steps = rows.sort(steps)[rows.ends - rows.lengths]
    starts_alike = 2 * np.count_nonzero(first_steps == first_steps.min()) > len(first_steps) > 1
    mean_gap = (steps[rows.last_rows] - first_steps).sum() / len(steps)
    return bool(starts_alike or (mean_gap <= _MAX_STEP_GAP and (steps % 1 == 0).all()))


def _check_time_order(rows: EpisodeRows, columns: list[LogColumn]) -> bool:
    """Return whether a time column confirms the row order. Raise if columns only contradict it.

    A time contradicts it if it ever falls, and any other column if it falls at every step: by 1, or
    at `_MIN_FALLING_STEPS` steps or more.
    """
    conflict, later_count = None, int(rows.lengths.sum()) - len(rows.lengths)
    for column in columns if later_count else ():
        try:
            readings = column.to_sort_keys()
        except ValueError, pa.ArrowException:
            continue
        for times in readings:
            is_time = _is_date(times) or _CLOCK_NAME.fullmatch(normalize_name(column.name))
            is_earlier = rows.compare_with_previous(np.less, times)
            is_falling = is_earlier.sum() == later_count and (
                is_time
                or later_count >= _MIN_FALLING_STEPS
                or (np.diff(rows.sort(times)) == -1).sum() >= later_count
            )
            if is_falling or (is_time and is_earlier.any()):
                conflict = conflict or (column, int(is_earlier.argmax()))
            elif is_time and rows.compare_with_previous(np.greater, times).any():
                return True
    if conflict:
        column, row = conflict
        column.raise_error(
            row,
            "the order is ambiguous: the time is earlier than in the episode's previous row. Pass "
            f"step={column.name!r} to sort by this column, or step=False to keep the row order",
        )
    return False


def _check_ids_across_files(column: LogColumn, ids: IndexArray) -> None:
    """Reject files that each hold whole runs of rows, but use the same episode ids."""
    seen = np.zeros(ids.max() + 1, bool)
    is_reused = np.zeros(len(ids), bool)
    for offset, part in zip(
        column.source_offsets, np.split(ids, column.source_offsets[1:]), strict=True
    ):
        starts = np.flatnonzero(np.diff(part, prepend=-1))
        if len(np.unique(part[starts])) < len(starts):
            return  # episodes are interleaved, so they may well span files
        is_reused[offset + starts] = seen[part[starts]]
        seen[part] = True
    column.reject_rows(
        is_reused & (np.diff(ids, prepend=-1) != 0),
        lambda _: (
            "an earlier file has the same episode id. If the episode continues, pass step= a "
            "column that orders its rows, or step=False; otherwise make the ids unique"
        ),
    )


def check_default_flag(table: LogTable, has_episodes: bool) -> None:
    """Drop a default `terminated` column of other values. Refuse one that may end episodes."""
    for column in table.get_columns("terminated"):
        if column.name != "terminated" and not column.match(_FLAG_TEXT).any() and column.to_text():
            table.pop_column("terminated")
        elif not (has_episodes or table.get_columns("final_state", "truncated")):
            column.reject_rows(
                ~_read_flags(column),
                lambda _: (
                    "it is ambiguous with episode=None, which makes each row an episode. Omit "
                    "episode=None if the flag ends episodes, or pass terminated=False to ignore it"
                ),
            )


def read_terminated(table: LogTable, rows: EpisodeRows) -> BoolArray | None:
    """Return whether each episode terminated, or None if no column says."""
    terminated, truncated = table.pop_column("terminated"), table.pop_column("truncated")
    is_truncated = None if truncated is None else _read_last_flags(truncated, rows)
    if terminated is None:
        return None if is_truncated is None else ~is_truncated
    is_terminated = _read_last_flags(terminated, rows)
    if is_truncated is not None and _is_done_column(terminated):
        return is_terminated & ~is_truncated  # Gym's `done` is also true on truncation
    return is_terminated


def _is_done_column(column: LogColumn) -> bool:
    return "done" in normalize_name(column.name)


def _read_flags(column: LogColumn) -> BoolArray:
    try:
        labels, codes = replace(column, dtype=bool).to_labels()
    except ValueError as error:
        raise ValueError(f"{error}; pass {column.parameter}=False to ignore the column") from None
    return np.asarray(np.array(labels, bool)[codes])


def _read_last_flags(column: LogColumn, rows: EpisodeRows) -> BoolArray:
    """Read a flag that is set on an episode's last row only, or on all of its rows."""
    flags, last_rows = _read_flags(column), rows.last_rows
    last_flags: BoolArray = flags[last_rows]
    is_constant = not rows.compare_with_previous(np.not_equal, flags).any()
    # A flag on every row also results from one-step episodes whose ids are reused.
    may_be_reuse = column.parameter == "terminated" and (
        rows.may_reuse_ids or _is_done_column(column)
    )
    if may_be_reuse or not is_constant:
        flags[last_rows] = False
        column.reject_rows(
            flags, lambda _: "it is true, but the episode continues. Is the episode id used twice?"
        )
    return last_flags
