"""One input file, and what its name and its folders say of its rows."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from geodp import formats
from geodp.errors import UsageError
from geodp.formats.model import Chunk, ReadOptions, Source, unique_name

USER_SOURCES = ("file", "folder")
_PARTITION = re.compile(r"(\w[\w .%-]*)=(.*)")  # how Hive and Spark name the folders of a partitioned table
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Entry:
    """One input file. `inside` is its path below what the caller named. A zip member's `path` goes on past the zip."""

    path: Path
    inside: PurePosixPath
    user: str | None = None
    size: int = 0  # bytes; 0 for a pipe
    partitions: tuple[tuple[str, str | None], ...] = ()  # its key=value folders, decoded
    opener: formats.Opener = formats.open_input


def split_name(name: str) -> tuple[str, str]:
    """The stem and the suffix, with .gz as part of the suffix."""
    stem = Path(name[:-3] if name.lower().endswith(".gz") else name).stem
    return stem, name[len(stem) :]


def is_folder(path: Path) -> bool:
    """Whether a path is read as many files: a folder, or a zip that does not hold a Shapefile."""
    if not (path.suffix.lower() == ".zip" and path.is_file()):
        return path.is_dir()
    from geodp.formats import zips

    return not zips.is_shapefile(path)


def named_file(path: Path, user_from: str | None) -> Entry:
    """A file that the caller named itself."""
    if str(path) == "-":
        if user_from:
            raise UsageError("--user-from needs a file's name, and standard input has none. Name the file.")
        return Entry(path, PurePosixPath("-"))
    name, folder = name_text(path.name), path.absolute().parent
    user = {"file": split_name(name)[0], "folder": name_text(folder.name)}.get(user_from or "")
    inside = PurePosixPath(*[user] if user and user_from == "folder" else [], name)
    return Entry(path, inside, user, path.stat().st_size if path.is_file() else 0, partitions_of(folder, ()))


@contextmanager
def open_entry(entry: Entry, options: ReadOptions) -> Iterator[Source]:
    """Open an entry. Its partitions follow the file's own columns, and its user comes last."""
    with formats.open_source(entry.path, options, entry.opener) as source:
        taken = {name.casefold() for name in source.schema.names}
        added = {key: value for key, value in entry.partitions if key.casefold() not in taken}
        source = replace(source, from_path=tuple(added))  # the reader keeps its own schema
        if entry.user is not None:
            source.named_user = unique_name("user", [*taken, *added])
            added[source.named_user] = entry.user
        for name, value in added.items():
            source.schema = source.schema.append(column := pa.field(name, pa.string()))
            source.chunks = map(partial(_with_column, column, pa.scalar(value, pa.string())), source.chunks)
        yield source


def _with_column(column: pa.Field, value: pa.Scalar, chunk: Chunk) -> Chunk:
    return replace(chunk, rows=chunk.rows.append_column(column, pa.repeat(value, len(chunk.rows))))


def name_text(name: str) -> str:
    """A name as valid text. Bytes that are not UTF-8 are spelt out, so that two names stay two."""
    return os.fsencode(name).decode(errors="backslashreplace")


def partitions_of(root: Path, below: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    """The key=value folders below `root`, and the unbroken run of them that ends in it."""
    start = max(index for index, part in enumerate(root.parts) if not _PARTITION.fullmatch(part))
    matches = filter(None, map(_PARTITION.fullmatch, [*map(name_text, root.parts[start:]), *below]))
    values = {unquote(match[1]): unquote(match[2], errors="backslashreplace") for match in matches}
    return tuple((key, None if value == NO_VALUE else value) for key, value in values.items())
