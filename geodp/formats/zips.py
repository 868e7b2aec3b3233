"""Pipes, gzip and zip archives, within the limits on unpacking. Nothing is unpacked to disk."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from geodp.errors import DataError, shown_path
from geodp.formats import limits
from geodp.formats.streams import HEAD, PACKERS, open_file, peek

ZIP = b"PK\3\4"
_TRIAL = limits.MIB // 2  # packed bytes: enough to pass the limit at gzip's best ratio, or at half of it
_LONG_ROW = 4096  # bytes. Shorter rows take little memory, however well they are packed.
_MEMBER_BYTES = 1024  # that each member counts for, even an empty one


def allowance(packed: int) -> int:
    """The most that so many packed bytes may unpack to."""
    return limits.FREE_UNPACKED + limits.MAX_RATIO * packed


def check_unpacked(name: str, unpacked: int, packed: int, most: int | None = None) -> None:
    """Refuse a gzip or zip file that grows more than real data does. `most` is its share, if it lies in a zip."""
    if unpacked > (allowance(packed) if most is None else most):
        raise DataError(
            f"{name} unpacks to more than the limit of {limits.MAX_RATIO} times its size, which real data does not. "
            "If you trust it, unpack it first."
        )


def check_row_bytes(name: str, rows: int, unpacked: int, packed: int) -> None:
    """Refuse long rows that are stored once and repeated, as in a dictionary or along a line."""
    if unpacked > max(_LONG_ROW * rows, allowance(packed)):
        raise DataError(
            f"{name} has rows of over {_LONG_ROW // 1024} KiB that unpack to more than the limit of "
            f"{limits.MAX_RATIO} times their stored size. Save it without the column that holds the long values."
        )


class _Pipe(io.RawIOBase):
    """Every read is full, so that a peek sees the whole head. `check` is told the bytes so far."""

    def __init__(self, inner: Any, name: str, check: Callable[[int], None] | None = None) -> None:
        self.inner, self.label, self.check = inner, name, check
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self.inner.read(min(len(buffer), limits.CHUNK_BYTES))
        except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error):
            packer = "gzip" if isinstance(self.inner, gzip.GzipFile) else "zip"
            raise DataError(f"{self.label}: the {packer} data is cut short or damaged. Copy the file again.") from None
        buffer[: len(data)] = data
        self.count += len(data)
        if self.check:
            self.check(self.count)
        return len(data)


def piped(stream: Any, name: str) -> BinaryIO:
    """A stream that cannot seek, and whose damage gives a plain message."""
    return io.BufferedReader(_Pipe(stream, name), HEAD)


def unpacked(stream: BinaryIO, name: str, most: int | None = None) -> BinaryIO:
    """A stream with its gzip undone, if it has any. `most` is its share of the limit, if it lies in a zip."""

    def gunzip() -> tuple[_Pipe, _Pipe]:
        packed = _Pipe(stream, name)
        plain = gzip.GzipFile(fileobj=packed, mode="rb")
        return packed, _Pipe(plain, name, lambda count: check_unpacked(name, count, packed.count, most))

    if _packer(stream) == "gzip":
        if stream.seekable():  # meet the limit now, and not after the minutes that it takes to parse that much
            packed, trial = gunzip()
            while packed.count < _TRIAL and trial.read(HEAD):
                pass
            stream.seek(0)
        stream = io.BufferedReader(gunzip()[1], HEAD)
        if most is not None and peek(stream).startswith(ZIP):  # its own unpacking would escape the limit
            raise DataError(f"{name} is a zip inside gzip inside a zip. Unpack it first.")
    if packer := _packer(stream):
        raise DataError(
            f"{name} is packed with {packer}, and only zip and one layer of gzip are read. Unpack it first."
        )
    return stream


def _packer(stream: BinaryIO) -> str | None:
    head = peek(stream)
    return next((packer for magic, packer in PACKERS.items() if head.startswith(magic)), None)


def file_path(stream: BinaryIO) -> Path | None:
    """The path of the ordinary file that a stream reads, for libraries that open it themselves."""
    name = getattr(stream, "name", None)
    return Path(name) if isinstance(name, str) and stream.seekable() else None


def seekable(stream: BinaryIO, name: str) -> BinaryIO:
    """The stream itself if it can seek, or else all of it in memory."""
    if stream.seekable():
        return stream
    whole = io.BytesIO()
    while block := stream.read(limits.CHUNK_BYTES):
        whole.write(block)
        if whole.tell() > limits.MAX_IN_MEMORY:
            raise DataError(
                f"{name} is over {limits.MAX_IN_MEMORY // limits.MIB:,} MiB, and this format cannot be streamed "
                "from a pipe, gzip or a zip. Save it as a plain file first."
            )
    whole.seek(0)
    return whole


def open_zip(stream: BinaryIO, name: str, most: int | None = None) -> zipfile.ZipFile:
    """Open a zip archive whose stated sizes are within the limits. `zipfile` never reads past a stated size."""
    stream = seekable(stream, name)
    try:
        archive = zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        raise DataError(f"{name} is cut short, or is not the zip archive it should be. Copy the file again.") from None
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise DataError(f"{name} is protected by a password. Save it without one.")
    if any(member.header_offset < 0 for member in archive.infolist()):
        raise DataError(f"{name} is damaged, or is one part of a split zip. Copy or pack it again.")
    check_unpacked(name, unpacked_size(archive), stream.seek(0, io.SEEK_END), most)
    return archive


def unpacked_size(archive: zipfile.ZipFile) -> int:
    return sum(member.file_size + _MEMBER_BYTES for member in archive.infolist())


def check_method(info: zipfile.ZipInfo, name: str) -> None:
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile puts no bound on the others
        raise DataError(f"{name} is packed by a method other than zip's usual one. Unpack the zip first.")


def read_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, name: str) -> BinaryIO:
    check_method(info, name)
    try:
        return piped(archive.open(info), name)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise DataError(f"{name}: the zip data is cut short or damaged. Copy the file again.") from None


def is_shapefile(path: Path) -> bool:
    with open_file(path) as file:
        return holds_shapefile(open_zip(file, shown_path(path)))


def holds_shapefile(archive: zipfile.ZipFile) -> bool:
    return any(name.lower().endswith(".shp") for name in archive.namelist())
