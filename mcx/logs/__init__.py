"""Read logged episodes from files, dataframes and Minari datasets."""

try:
    from mcx.logs.reader import read_episodes
except ModuleNotFoundError as error:
    raise ImportError(
        f"read_episodes requires {error.name}: install mcx with its `logs` extra"
    ) from error

__all__ = ["read_episodes"]
