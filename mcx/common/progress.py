"""A progress bar that costs nothing until a run has lasted long enough to need one."""

import sys
from time import monotonic
from typing import Any, Self

lazy from tqdm.auto import tqdm

DISPLAY_DELAY_SECONDS = 1.0


class Progress:
    """`shown` is True, False, or None for after a second, on a terminal or in a notebook."""

    def __init__(self, total: int, shown: bool | None, unit: str = "episodes") -> None:
        self.total, self.shown, self.unit = total, shown, unit
        self.start_time = monotonic()
        self.bar: Any = None

    def update(self, completed: int) -> None:
        if self.shown is None and monotonic() - self.start_time > DISPLAY_DELAY_SECONDS:
            self.shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        if self.shown and self.bar is None:
            self.bar = tqdm(
                total=self.total, initial=completed, unit=f" {self.unit}", unit_scale=True
            )
        if self.bar is not None:
            self.bar.update(completed - self.bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()
