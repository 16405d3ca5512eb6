"""The container of a checkpoint: a header and sections of bytes, written atomically."""

import os
import secrets
import shutil
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Section = bytes | NDArray[Any]

MAGIC = b"\x89MCX\r\n\x1a\n"
VERSION = 3
HEADER = struct.Struct("<8sIIQ")  # magic, version, and the CRC-32 and size of all that follows
SIZE = struct.Struct("<Q")
ALIGNMENT = 8  # of every section, so that its arrays can be read in place


def write_sections(path: str | os.PathLike[str], sections: Iterable[Section]) -> None:
    """Write the file, which is not opened until every section has been generated."""
    body: list[bytes | memoryview] = []
    for section in sections:
        data = section if isinstance(section, bytes) else section.view(np.uint8).data
        body += SIZE.pack(len(data)), data, bytes(-len(data) % ALIGNMENT)
    checksum = 0
    for part in body:
        checksum = zlib.crc32(part, checksum)
    header = HEADER.pack(MAGIC, VERSION, checksum, sum(map(len, body)))
    _replace_file(Path(os.path.realpath(path)), [header, *body])


def read_sections(path: str | os.PathLike[str]) -> tuple[int, Iterator[memoryview]]:
    """Validate the file, and return its format version and its sections."""
    with Path(path).open("rb") as file:
        header = file.read(HEADER.size)
        if len(header) < HEADER.size or not header.startswith(MAGIC):
            raise ValueError("it is not an mcx checkpoint, or its header is damaged")
        _, version, checksum, size = HEADER.unpack(header)
        if version > VERSION:
            raise ValueError(
                f"its format version is {version}, newer than the {VERSION} that this mcx reads; "
                "upgrade mcx"
            )
        if version < 1 or HEADER.size + size != os.fstat(file.fileno()).st_size:
            raise ValueError("it is damaged: the header's size or version is wrong")
        body = np.fromfile(file, np.uint8, size).data
    if zlib.crc32(body) != checksum:
        raise ValueError("it is damaged: the checksum is wrong")
    return version, _split_sections(body)


def _split_sections(body: memoryview) -> Iterator[memoryview]:
    while body:
        end = SIZE.size + int.from_bytes(body[: SIZE.size], "little")
        if end > len(body):
            raise ValueError("a section runs past the end")
        yield body[SIZE.size : end]
        body = body[end + -end % ALIGNMENT :]


def _replace_file(path: Path, parts: list[bytes | memoryview]) -> None:
    if path.exists() and not path.is_file():  # a rename would remove a device or a pipe
        raise OSError(f"cannot save to {path}: it is not a regular file")
    temporary_path = path.with_name(f".mcx-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except BaseException as error:
        temporary_path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            error.filename = str(path)
        raise
    if os.name == "posix":  # the rename is durable only once its directory has been synced
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory)
        finally:
            os.close(directory)
