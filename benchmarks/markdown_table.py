"""The Markdown tables that the benchmarks print."""

from collections.abc import Iterable, Iterator

type Rows = Iterator[Iterable[object]]


def print_table(caption: str, rows: Rows) -> None:
    """Print each row as soon as it is computed. The first is the header."""
    print(f"\n{caption.strip()}\n")
    for index, row in enumerate(rows):
        cells = list(map(str, row))
        print(f"| {' | '.join(cells)} |", flush=True)
        if index == 0:
            print(f"{'|---' * len(cells)}|")
