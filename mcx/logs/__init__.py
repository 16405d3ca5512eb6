"""Read logged episodes from files, dataframes and Minari datasets."""

from mcx.logs.reader import read_episodes

__all__ = ["read_episodes"]
