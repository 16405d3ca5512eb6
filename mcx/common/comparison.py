"""Estimates for several named strategies, and their paired differences."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields

lazy import pandas as pd

from mcx.common.estimate import Estimate, format_percentage, wrap_lines
from mcx.common.optional_packages import require_package


class Comparison[E: Estimate](Mapping[str, E]):
    """A read-only mapping from strategy names to estimates, which prints as a table.

    `compare` and `evaluate_many` return one.

    Parameters
    ----------
    estimates : mapping of str to Estimate
        At least one estimate, all of one type and confidence level.
    estimate_difference : callable
        Picklable function from two keys of `estimates` to the estimate of their difference.
    """

    def __init__(
        self, estimates: Mapping[str, E], estimate_difference: Callable[[str, str], Estimate]
    ) -> None:
        self._estimates = dict(estimates)
        self._estimate_difference = estimate_difference

    def __getitem__(self, name: str) -> E:
        self._check_name("name", name)
        return self._estimates[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._estimates)

    def __len__(self) -> int:
        return len(self._estimates)

    def estimate_difference(self, name: str, baseline_name: str) -> Estimate:
        """Estimate the value of one strategy minus the value of another.

        The interval is paired: noise that the two estimates share cancels, so it can exclude 0
        even where their own intervals overlap.

        Parameters
        ----------
        name, baseline_name : str
            Keys of this mapping.

        Returns
        -------
        Estimate
            The value of `name` minus the value of `baseline_name`.

        Raises
        ------
        KeyError
            If `name` or `baseline_name` is not a key.
        """
        self._check_name("name", name)
        self._check_name("baseline_name", baseline_name)
        return self._estimate_difference(name, baseline_name)

    def to_frame(self) -> pd.DataFrame:
        """Convert to a pandas DataFrame.

        Returns
        -------
        pandas.DataFrame
            One row per strategy, indexed by name, with a column for each attribute of the
            estimates, including `confidence`, `reliable`, `doubts` and `notes`.
        """
        require_package("pandas", "to_frame", "logs")
        first = next(iter(self.values()))
        names = [*first.table_columns, "reliable", *(f.name for f in fields(first)), "notes"]
        columns = {name: [getattr(row, name) for row in self.values()] for name in names}
        return pd.DataFrame(columns, index=pd.Index(list(self), name="policy", tupleize_cols=False))

    def __repr__(self) -> str:
        first = next(iter(self.values()))
        rows = [["policy", *first.table_columns]] + [
            [str(name), *(_format_cell(column, row) for column in first.table_columns)]
            for name, row in self.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
            for name, *cells in rows
        ]
        footer = [f"low and high bound a {format_percentage(first.confidence)} interval."]
        for name, row in self.items():
            footer += [f"{name} is not reliable: {doubt}" for doubt in row.doubts]
        for name, row in self.items():
            for note in row.notes:
                is_shared = all(note in other.notes for other in self.values())
                footer.append(note if is_shared else f"{name}: {note}")
        return "\n".join([*table, wrap_lines(*dict.fromkeys(footer))])

    def _check_name(self, parameter: str, name: str) -> None:
        if name not in self._estimates:
            raise KeyError(f"{parameter} must be one of {list(self)}, got {name!r}")


def _format_cell(column: str, estimate: Estimate) -> str:
    match value := getattr(estimate, column):
        case bool():
            return "yes" if value else "no"
        case str():
            return value
        case _ if column.endswith(("episodes", "steps")):
            return f"{value:,.0f}"
        case _:
            return estimate._format_number(value, min_digits=5)
