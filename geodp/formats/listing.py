"""Which files of a folder or a zip archive are read. A zip is read like a folder, and so are the zips inside it."""

import io
import os
import re
import struct
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath, PurePosixPath
from typing import Any, BinaryIO, cast

from geodp import formats
from geodp.errors import DataError, NoPositionsError, UsageError, shown_path
from geodp.formats import limits, zips
from geodp.formats.folders import Entry, is_folder, name_text, named_file, partitions_of, split_name
from geodp.formats.streams import HEAD, open_file, peek

_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")  # read with their Shapefile, so not passed over
_MAX_ZIPS = 4  # one inside another
_MEMBER_HEAD = struct.Struct("<26xHH")  # it ends with the lengths of the name and the extras, which follow it

_Found = Iterator[tuple[object, Entry]]  # each with its real place, or with None if it is no file


def list_files(inputs: Sequence[Path], user_from: str | None) -> tuple[list[Entry], list[Path]]:
    """The files to read, and those that are passed over."""
    entries: dict[object, Entry] = {}  # by where they really are, so that none is read twice
    others = []
    for root in inputs:
        if str(root) == "-" or not root.exists():
            raise UsageError(
                f"{shown_path(root)} is not a file or a folder. Check the name; standard input must stand alone."
            )
        whole = root.resolve()
        if not is_folder(root):
            if not root.name.endswith(".geodp.json"):
                entries.setdefault(whole, named_file(root, user_from))
            continue
        top = name_text(whole.name if root.is_dir() else whole.stem)
        for place, entry in (_in_folder if root.is_dir() else in_zip)(root, whole, PurePosixPath()):
            below = entry.inside
            if not place or _is_hidden(below) or not (formats.is_readable(below) or _is_zip(entry.path)):
                others.append(entry.path)
                continue
            folder = below.parts[0] if len(below.parts) > 1 and len(inputs) == 1 else top
            user = {"file": split_name(below.name)[0], "folder": folder}.get(user_from or "")
            inside, partitions = top / below if len(inputs) > 1 else below, partitions_of(whole, below.parts[:-1])
            entries.setdefault(place, replace(entry, inside=inside, user=user, partitions=partitions))
    shapefiles = {entry.path.with_suffix("") for entry in entries.values() if entry.path.suffix.lower() == ".shp"}
    others = [path for path in others if not (path.suffix.lower() in _SIDECARS and path.with_suffix("") in shapefiles)]
    return list(entries.values()), others


def is_stray(entry: Entry, error: Exception) -> bool:
    """Whether a failure to read a file in a folder only means that it is no file of positions."""
    is_note = entry.path.suffix.lower() in (".txt", ".log")
    return isinstance(error, NoPositionsError) or (isinstance(error, DataError) and is_note)


def _is_zip(path: PurePath) -> bool:
    return path.suffix.lower() == ".zip"


def _is_hidden(path: PurePath) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _in_folder(folder: Path, whole: Path, below: PurePosixPath) -> _Found:
    """All that a folder holds. No linked folder is entered."""
    with os.scandir(folder) as listing:
        found = sorted(listing, key=lambda item: (item.is_dir(follow_symlinks=False), item.name))
    for item in found:
        path, inside = folder / item.name, below / name_text(item.name)
        place = path.resolve() if item.is_symlink() else whole / item.name
        if item.is_dir(follow_symlinks=False):
            yield from _in_folder(path, place, inside)
        elif not item.is_file():
            yield None, Entry(path, inside)
        elif not _is_hidden(inside) and _is_zip(path) and is_folder(path):
            yield from in_zip(path, place, inside.with_suffix(""))
        else:
            yield place, Entry(path, inside, size=item.stat().st_size)


@dataclass(frozen=True)
class _Member:
    """Where a zip's member lies, so that it can be read without the archive's directory."""

    info: zipfile.ZipInfo
    allowance: int  # bytes that it may unpack to, if it is packed once more
    holder: Path | bytes = field(repr=False)  # the archive on disk, or from an inner zip its own packed bytes

    @contextmanager
    def open(self, _: Path, name: str) -> Iterator[BinaryIO]:
        """The member's bytes. A small one is held in memory, so that it can be read twice."""
        zips.check_method(self.info, name)
        with open_file(self.holder) if isinstance(self.holder, Path) else io.BytesIO(self.holder) as file:
            _pass_header(file, self.info.header_offset if isinstance(self.holder, Path) else 0)
            stream = zips.piped(zipfile.ZipExtFile(file, "r", self.info), name)
            is_zip = peek(stream).startswith(zips.ZIP)
            if is_zip or self.info.file_size <= limits.FREE_UNPACKED:
                stream = io.BufferedReader(cast("Any", zips.seekable(stream, name)), HEAD)
            if is_zip:  # a workbook or a KMZ too
                zips.open_zip(stream, name, self.allowance)
                stream.seek(0)
            yield zips.unpacked(stream, name, self.allowance)


def _pass_header(archive: BinaryIO, start: int) -> int:
    """Go to the data of the member that starts there, and give that place."""
    archive.seek(start)
    lengths = _MEMBER_HEAD.unpack(archive.read(_MEMBER_HEAD.size).ljust(_MEMBER_HEAD.size))
    return archive.seek(sum(lengths), io.SEEK_CUR)


def in_zip(path: Path, whole: Path, below: PurePosixPath) -> _Found:
    """The files in a zip and in the zips inside it."""
    held = 0
    with open_file(path) as file:
        found = _members(zips.open_zip(file, shown_path(path)), path, path, zips.allowance(path.stat().st_size), 1)
        for number, (member_path, inside, member) in enumerate(found):
            held += len(member.holder) if isinstance(member.holder, bytes) else 0
            if held > limits.MAX_IN_MEMORY:
                raise DataError(f"{shown_path(path)} holds over 1 GiB of zips. Unpack it, and name the folder.")
            yield (whole, number), Entry(member_path, below / inside, size=member.info.file_size, opener=member.open)


def _members(
    archive: zipfile.ZipFile, own: Path, data: Path | bytes, most: int, level: int
) -> Iterator[tuple[Path, PurePosixPath, _Member]]:
    """Each member's path, that path as folders, and its place. What their sizes leave of `most` is shared by all."""
    if level > _MAX_ZIPS:
        raise DataError(f"{shown_path(own)} lies under {_MAX_ZIPS} zips, one inside another. Unpack it first.")
    files = [(_name(info), info) for info in archive.infolist() if not info.filename.endswith(("/", "\\"))]
    spare = (most - zips.unpacked_size(archive)) / max(sum(info.compress_size for _, info in files), 1)
    files = [(name, info) for name, info in files if name.parts and not _is_hidden(name)]
    is_wrapped = all(name.parts[0] == own.stem and name.parts[1:] for name, _ in files)  # a folder, zipped whole
    for name, info in sorted(files, key=lambda pair: (pair[0].parts[:-1], pair[0].name)):
        path, inside, holder = own / name, PurePosixPath(*name.parts[is_wrapped:]), data
        if isinstance(data, bytes):
            end = _pass_header(io.BytesIO(data), info.header_offset) + info.compress_size
            holder = data[info.header_offset : end] if _is_zip(name) or formats.is_readable(name) else b""
        member = _Member(info, info.file_size + int(spare * info.compress_size), holder)
        if _is_zip(name):
            with member.open(path, shown_path(path)) as stream:
                inner = zips.open_zip(io.BytesIO(whole := stream.read()), shown_path(path), member.allowance)
            if not zips.holds_shapefile(inner):
                for deeper, below, one in _members(inner, path, whole, member.allowance, level + 1):
                    yield deeper, inside.with_suffix("") / below, one
                continue
        yield path, inside, member


def _name(info: zipfile.ZipInfo) -> PurePosixPath:
    """A member's name, which is taken for UTF-8 even where it is not marked so, and zipfile has read cp437."""
    is_marked = info.flag_bits & 0x800 or info.filename != info.orig_filename
    name = info.filename.encode("utf-8" if is_marked else "cp437")
    parts = re.split(rb"/" if b"/" in name else rb"\\", name)  # some Windows programs write backslashes
    return PurePosixPath(*(part.decode(errors="backslashreplace") for part in parts))
