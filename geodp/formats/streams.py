"""Bytes in and out, and bytes as text. Input is never copied to a temporary file."""

import codecs
import gzip
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from geodp.errors import DataError, UsageError, shown_path
from geodp.formats.limits import MIB
from geodp.formats.model import Dialect

HEAD = 65_536
BOM = codecs.BOM_UTF8
PACKERS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ\0": "xz", b"(\xb5/\xfd": "zstd", b"7z\xbc\xaf": "7-Zip", b"BZh91AY": "bzip2"}


def peek(stream: BinaryIO) -> bytes:
    """The first 64 KiB of a stream from `open_input`, which stay unread."""
    return cast("io.BufferedReader", stream).peek(HEAD)[:HEAD]


def open_file(path: Path | str) -> BinaryIO:
    try:
        return Path(path).open("rb", buffering=HEAD)
    except FileNotFoundError:
        raise UsageError(f"{shown_path(path)} does not exist. Check the name.") from None
    except IsADirectoryError:
        raise UsageError(f"{shown_path(path)} is a folder. Name a file.") from None
    except OSError as error:
        raise DataError(f"{shown_path(path)} cannot be read: {error.strerror}.") from None


class _WrittenThrough(io.FileIO):
    """A file whose large blocks start on their way to the disk at once, so that the last sync waits less."""

    def write(self, data: Any) -> int:
        size = super().write(data)
        if size > MIB and hasattr(os, "posix_fadvise") and self.seekable():
            os.posix_fadvise(self.fileno(), self.tell() - size, size, os.POSIX_FADV_DONTNEED)
        return size


@contextmanager
def open_output(path: Path | str) -> Iterator[BinaryIO]:
    """Open a new file. A name that ends in .gz is packed, with no name or time inside."""
    with io.BufferedWriter(_WrittenThrough(path, "w")) as file:
        if Path(path).suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) as packed:
            yield cast("BinaryIO", packed)


class Text:
    """A stream as UTF-8 without a byte order mark. Bytes that its encoding forbids come out as invalid UTF-8.

    Unless a mark or the caller declares it, the encoding is open until the first byte that is not ASCII, however far
    down. `dialect` then follows it: all that was written before is ASCII, so the output can still keep the encoding.
    """

    def __init__(self, stream: BinaryIO, name: str, asked: str | None) -> None:
        self.stream, self.name, self.dialect = stream, name, Dialect()
        self.ended = False
        self.rest = b""  # the line that has not ended yet
        self._recode: Callable[[bytes], bytes] | None = None
        head = stream.read(4096)
        if asked or b"\0" in head or not head.isascii():
            from geodp.formats.encoding import declared, recoder

            self._recode = recoder(encoding, name, self.dialect) if (encoding := declared(head, asked)) else None
        head = self._utf8(head)
        self.dialect.bom, self._head = head.startswith(BOM), head.removeprefix(BOM)

    def _utf8(self, data: bytes) -> bytes:
        if self._recode is None and not data.isascii():
            from geodp.formats.encoding import detect, recoder

            data += self.stream.read(HEAD)  # more to judge by
            self._recode = recoder(detect(data), self.name, self.dialect)
        return self._recode(data) if self._recode else data

    def read(self, size: int) -> bytes:
        """About `size` more bytes."""
        raw, head = self.stream.read(size), self._head
        self.ended, self._head = not raw, b""
        return head + self._utf8(raw)

    def read_lines(self, size: int) -> bytes:
        """About `size` more bytes, up to the last line break; less, or none, if a line is longer than that."""
        data = self.read(size)
        feed = data.rfind(b"\n")
        end = max(feed, data.rfind(b"\r", feed + 1, -1))  # a last CR may be half a CRLF
        cut = len(data) if self.ended else end + 1
        if not (cut or self.ended):
            self.rest += data
            return b""
        block, self.rest = b"".join((self.rest, memoryview(data)[:cut])), data[cut:]
        return block
