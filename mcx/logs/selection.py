"""Match the column parameters of `read_episodes` against a header."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from mcx.logs.number_parsing import DATE, Notation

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
DEFAULT_EPISODE = ("episode", "episode")  # if it is missing, flags delimit the episodes
NUMBER_PARAMETERS = ("reward", "probability", "target_probabilities")
# The parameter of the columns that are read only to verify the row order when `step` is absent.
TIME = "time"
_SORTABLE_TEXT = re.compile(rf"\s*([-+.]?\d|{DATE})")
_MISSING_COLUMN_HINTS = {
    "episode": (
        "; name a flag that ends each episode as terminated=, or pass episode=None if each row is "
        "a one-step episode"
    ),
    "state": "; pass state=None if all rows have the same state",
    "probability": "; pass probability=None if none were logged",
}


def normalize_name(name: object) -> str:
    """Return `name` without case, spaces, underscores and hyphens between words."""
    return re.sub(r"(?<=[^\W_])[-_\s]+(?=[^\W_])", "", str(name).strip().casefold())


def _may_order_rows(sample: object) -> bool:
    """Whether a column may hold numbers or times. `sample` is its Arrow type or one cell."""
    if isinstance(sample, pa.DataType):
        return bool(
            pa.types.is_primitive(sample)
            or pa.types.is_decimal(sample)
            or "string" in str(sample)[:12]
        )
    return not isinstance(sample, dict | list) and bool(_SORTABLE_TEXT.match(str(sample)))


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read, and how to parse them: the caller's, and those in DEFAULT_NAMES."""

    required: Sequence[ColumnKey]
    optional: Collection[str]
    dtypes: Mapping[Any, type]
    notation: Notation

    def get_dtype(self, parameter: str, name: Any) -> type | None:
        dtypes = {normalize_name(key): dtype for key, dtype in self.dtypes.items()}
        return dtypes.get(normalize_name(name), dtypes.get(parameter))

    def may_select(self, name: str, sample: object) -> bool:
        """Whether `resolve` could select the column `name`, for formats without a header."""
        names = [required for _, required in self.required]
        names += [default for parameter in self.optional for default in DEFAULT_NAMES[parameter]]
        is_checked = "step" in self.optional and _may_order_rows(sample)
        return is_checked or normalize_name(name) in map(normalize_name, names)

    def split_constants[T](self, constants: Mapping[str, T]) -> tuple[dict[ColumnKey, T], Self]:
        """Return the selected columns among `constants`, and the selection of the others."""
        values = {normalize_name(name): value for name, value in constants.items()}
        defaults = [(each, name) for each in self.optional for name in DEFAULT_NAMES[each]]
        keys = [key for key in [*self.required, *defaults] if normalize_name(key[1]) in values]
        return {key: values[normalize_name(key[1])] for key in keys}, replace(
            self,
            required=[key for key in self.required if key not in keys],
            optional=set(self.optional) - {parameter for parameter, _ in keys},
            dtypes={
                k: dtype for k, dtype in self.dtypes.items() if normalize_name(k) not in values
            },
        )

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

        is_unnumbered = DEFAULT_EPISODE in self.required and "episode" not in normalized
        required = [key for key in self.required if not (is_unnumbered and key == DEFAULT_EPISODE)]
        indices = {key: find_column(*key) for key in required}
        for name in self.dtypes.keys() - {part for key in self.required for part in key}:
            find_column("dtypes", name)
        unused = [i for i in range(len(header)) if i not in indices.values()]
        for parameter in self.optional:
            # A state may include the step.
            candidates = range(len(header)) if parameter == "step" else unused
            names = [normalized[i] for i in candidates]
            if name := next(
                (x for x in DEFAULT_NAMES[parameter] if normalize_name(x) in names), None
            ):
                indices[parameter, name] = find_column(parameter, name)
        parameters = {parameter for parameter, _ in indices}
        if is_unnumbered and not parameters & {"terminated", "truncated"}:
            find_column(*DEFAULT_EPISODE)
        if "step" in self.optional and "step" not in parameters:
            others = [i for i in unused if i not in indices.values()]
            indices |= {(TIME, header[i]): i for i in others if _may_order_rows(samples[i])}
        return indices
