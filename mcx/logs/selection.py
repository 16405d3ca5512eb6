"""Match the column parameters of `read_episodes` against a header."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from mcx.logs.number_parsing import DATE

type ColumnKey = tuple[str, Any]  # (parameter, column name)
type Columns = dict[ColumnKey, Any]  # each an Arrow chunked array or a NumPy object array

# The columns that an optional parameter selects when it is None, in order of preference.
DEFAULT_NAMES = {
    "step": ["step"],
    "terminated": ["terminated", "terminations", "terminal", "terminals", "done", "dones"],
    "truncated": ["truncated", "truncations"],
    "final_state": ["final_state"],
    "action_mask": ["action_mask"],
}
NUMBER_PARAMETERS = ("reward", "probability", "target_probabilities")
# The parameter of the columns that are read only to verify the row order when `step` is absent.
TIME = "time"
_TIME_NAME = re.compile(r"time|date|step|(\b|_)(t|ts|at)(\b|_)", re.IGNORECASE)
_MISSING_COLUMN_HINTS = {
    "episode": "; pass episode=None if each row is a one-step episode",
    "state": "; pass state=None if all rows have the same state",
    "probability": "; pass probability=None if none were logged",
}


def normalize_name(name: object) -> str:
    return str(name).strip().casefold()


def _may_hold_times(name: object, sample: object) -> bool:
    is_temporal = isinstance(sample, pa.DataType) and pa.types.is_temporal(sample)
    return bool(is_temporal or _TIME_NAME.search(str(name)) or re.match(DATE, str(sample).strip()))


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read: those that the caller named, and those in DEFAULT_NAMES."""

    required: Sequence[ColumnKey]
    optional: Collection[str]
    dtypes: Mapping[Any, type]

    def get_dtype(self, parameter: str, name: Any) -> type | None:
        dtypes = {normalize_name(key): dtype for key, dtype in self.dtypes.items()}
        return dtypes.get(normalize_name(name), dtypes.get(parameter))

    def may_select(self, name: str, sample: object) -> bool:
        """Whether `resolve` could select the column `name`, for formats without a header."""
        names = [required for _, required in self.required]
        names += [default for parameter in self.optional for default in DEFAULT_NAMES[parameter]]
        return normalize_name(name) in map(normalize_name, names) or _may_hold_times(name, sample)

    def resolve(
        self, header: Sequence[Any], samples: Sequence[object], source_name: str
    ) -> dict[ColumnKey, int]:
        """Return the index in `header` of each column. A sample is its Arrow type or one cell."""
        normalized = list(map(normalize_name, header))

        def find_column(parameter: str, name: Any) -> int:
            matches = [i for i, other in enumerate(header) if other == name] or [
                i for i, other in enumerate(normalized) if other == normalize_name(name)
            ]
            if len(matches) == 1:
                return matches[0]
            raise ValueError(
                f"{source_name}: {parameter} column {name!r} is "
                f"{'repeated' if matches else 'missing'}: the header row has {list(header)}"
                f"{'' if matches else _MISSING_COLUMN_HINTS.get(parameter, '')}"
            )

        indices = {key: find_column(*key) for key in self.required}
        for name in self.dtypes.keys() - {part for key in self.required for part in key}:
            find_column("dtypes", name)
        unused = [i for i in range(len(header)) if i not in indices.values()]
        for parameter in self.optional:
            name, *synonyms = DEFAULT_NAMES[parameter]
            names = [name] if name in normalized else []
            names += [other for other in synonyms for i in unused if normalized[i] == other]
            if names:
                indices[parameter, names[0]] = find_column(parameter, names[0])
        parameters = {parameter for parameter, _ in indices}
        if "step" in self.optional and "step" not in parameters and "episode" in parameters:
            time_indices = [i for i in unused if _may_hold_times(header[i], samples[i])]
            indices |= {(TIME, header[i]): i for i in time_indices}
        return indices
