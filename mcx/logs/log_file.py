"""A log file: its format, compression and encoding."""

import codecs
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    **dict.fromkeys([".csv", ".tsv"], "csv"),
}
_CODECS_BY_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_UNSUPPORTED_SIGNATURES = {
    b"PK\3\4": "a zip archive or an Excel .xlsx workbook",
    b"\xd0\xcf\x11\xe0": "an Excel .xls workbook",
    b"SQLite format": "an SQLite database",
    b"ARROW1": "an Arrow IPC (Feather) file",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array file",
    b"\xfd7zXZ": "an xz archive",
    b"\x80": "a pickle",
    b"\x1f\x8b": "gzip data without the suffix .gz",
}


class EmptyFileError(ValueError):
    """A file has no content, as a part that a job wrote with no rows."""


def is_log_file(path: Path) -> bool:
    """Return whether the name shows a format, or the content is Parquet."""
    with path.open("rb") as stream:
        return _get_format_suffix(path) in FORMATS_BY_SUFFIX or stream.read(4) == b"PAR1"


def _get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix, ignoring that of a compression codec."""
    return (Path(path.stem) if path.suffix.lower() in _CODECS_BY_SUFFIX else path).suffix.lower()


@dataclass(frozen=True)
class LogFile:
    path: Path
    file_format: str
    encoding: str

    @classmethod
    def from_path(cls, path: Path, encoding: str) -> Self:
        with path.open("rb") as stream:
            signature = stream.read(16)
        if path.suffix.lower() not in _CODECS_BY_SUFFIX:
            encoding = json.detect_encoding(signature) if encoding == "utf-8-sig" else encoding
            for prefix, description in _UNSUPPORTED_SIGNATURES.items():
                if signature.startswith(prefix):
                    raise ValueError(
                        f"cannot read {path}: it is {description}. source must be a CSV, JSON "
                        "Lines or Parquet file, or a dataframe loaded with another library"
                    )
        by_suffix = FORMATS_BY_SUFFIX.get(_get_format_suffix(path), "csv")
        return cls(path, "parquet" if signature.startswith(b"PAR1") else by_suffix, encoding)

    def open_utf8(self) -> Any:
        """Return the content as an Arrow stream of UTF-8."""
        stream = pa.input_stream(self.path, _CODECS_BY_SUFFIX.get(self.path.suffix.lower()))
        encoding = codecs.lookup(self.encoding).name.removesuffix("-sig")
        return pa.transcoding_input_stream(stream, encoding, "utf-8")

    def open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open_utf8(), "utf-8-sig")
