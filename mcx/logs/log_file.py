"""A log file: its format, compression and encoding."""

import codecs
import io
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
# The UTF-32 marks come first, because the little-endian one starts with that of UTF-16.
_ENCODINGS_BY_MARK = {
    **dict.fromkeys([codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE], "utf-32"),
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "utf-16"),
}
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


def get_format_suffix(path: Path) -> str:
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
            if encoding == "utf-8-sig":  # none of the marks is valid UTF-8
                for mark, marked_encoding in _ENCODINGS_BY_MARK.items():
                    if signature.startswith(mark):
                        encoding = marked_encoding
                        break
            for prefix, description in _UNSUPPORTED_SIGNATURES.items():
                if signature.startswith(prefix):
                    raise ValueError(
                        f"cannot read {path}: it is {description}. source must be a CSV, JSON "
                        "Lines or Parquet file, or a dataframe loaded with another library"
                    )
        by_suffix = FORMATS_BY_SUFFIX.get(get_format_suffix(path), "csv")
        return cls(path, "parquet" if signature.startswith(b"PAR1") else by_suffix, encoding)

    def open_binary(self) -> Any:
        return pa.input_stream(self.path, _CODECS_BY_SUFFIX.get(self.path.suffix.lower()))

    def open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self.open_binary(), self.encoding)
