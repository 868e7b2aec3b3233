"""True positions written anywhere in a release: comments, XML, Parquet's footer, file names, or another row's cells.

Every two numbers that stand close together are tried as a position. Signs are ignored, since they may be letters. The
audit reads the numbers itself, so that it does not share the adviser's blind spots.
"""

import base64
import binascii
import gzip
import html
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial import KDTree

from geodp.audit.geometry import Array, grid_keys
from geodp.audit.inputs import Dataset
from geodp.audit.leaks import Leak, among, distinct_keys, is_surprising
from geodp.errors import DataError, shown_path
from geodp.formats.dataframes import open_table
from geodp.formats.zips import check_unpacked
from geodp.release.receipt import receipt_path

MOST_PLACES = 7
_PART = r"(\d{1,2}(?:[.,]\d+)?)"
_SEXAGESIMAL = re.compile(
    rf"(?<![\d.])(\d{{1,3}}) ?(?:[°º˚度d]|deg) ?{_PART} ?['′’分m]? ?(?:{_PART}(?= ?[\"″”秒s'′’NSEW]))?"
    rf"|(?<![\d.])(\d{{1,3}})[ :-]{_PART}[ :-]{_PART}(?= ?[NSEW]\b)"
)
_DISGUISES = ("°", "º", "˚", "度", "deg", "'", "%", "&#")
_CELLS_IN_BINARY = ("parquet", "geoparquet", "xlsx", "xls", "gpkg", "shp", "table")
_MOST_PACKINGS = 4  # zips and gzips, one inside another
_BLOCK = 2 << 20  # bytes
_DECOYS = 30 * np.array([(north, east) for north in (-1, 0, 1) for east in (-1, 0, 1) if north or east])

_Texts = Iterator[tuple[str, Iterable[bytes]]]  # where each text stands, and the text


class NumbersInText(NamedTuple):
    """Numbers in the order in which they stand: the row or line, the size without a sign, and the decimal places."""

    row: Array
    value: Array
    places: Array

    def where(self, which: Array) -> "NumbersInText":
        return NumbersInText(self.row[which], self.value[which], self.places[which])

    @classmethod
    def of(cls, rows: Array, values: Array) -> "NumbersInText":
        """Those of `values` that are small enough for degrees and have three decimal places or more."""
        small = abs(values) <= 180
        rows, values = rows[small], abs(values[small])
        places = sum(abs(values - values.round(count)) > 1e-9 for count in range(MOST_PLACES))
        return cls(rows, values, np.asarray(places)).where(np.asarray(places) >= 3)

    @classmethod
    def joined(cls, parts: Sequence["NumbersInText"]) -> "NumbersInText":
        none = cls(np.empty(0, np.intp), np.empty(0), np.empty(0, np.intp))
        joined = cls(*map(np.concatenate, zip(none, *parts, strict=True)))
        return joined.where(np.argsort(joined.row, kind="stable"))

    def repeated(self, codes: Array) -> "NumbersInText":
        """From the numbers of each distinct cell to those of each row, given the row's cell."""
        bounds = np.searchsorted(self.row, np.arange(codes.max(initial=0) + 2))
        counts = np.diff(bounds)[codes]
        rows = np.repeat(np.arange(len(codes)), counts)
        return self.where(np.arange(len(rows)) + (bounds[codes + 1] - np.cumsum(counts))[rows])._replace(row=rows)


def in_lines(text: str) -> NumbersInText:
    """The decimals of a text, with either mark, percent-encoded, or as degrees and minutes. Lines start at 0."""
    if any(mark in text for mark in _DISGUISES) or re.search(r"\d ?[NSEW]\b", text[:100_000]):
        lines = (html.unescape(unquote(unquote(line))).replace("\n", " ") for line in text.split("\n"))
        text = _SEXAGESIMAL.sub(_as_degrees, "\n".join(lines))
    return _decimals(np.frombuffer(f"    {text}  ".encode(errors="replace"), np.uint8))


def _decimals(text: Array) -> NumbersInText:
    """One to three digits, a mark, and three digits or more, unless they are seconds or part of a longer number."""
    is_digit = text - np.uint8(ord("0")) < 10
    start, end = (np.flatnonzero(is_digit[1:] != is_digit[:-1]) + 1).reshape(-1, 2).T
    runs = np.flatnonzero((start[1:] == end[:-1] + 1) & (end - start <= 3)[:-1] & (end - start >= 3)[1:])
    first, mark, last = start[runs], end[runs], end[runs + 1]
    fits = np.isin(text[mark], list(b".,")) & (text[first - 1] != ord("."))
    fits &= (text[last] != ord(".")) | ~is_digit[last + 1]
    fits &= (text[first - 1] != ord(":")) | (text[first - 4] != ord(":"))
    first, mark, last = first[fits], mark[fits], last[fits]
    value = np.zeros(len(mark))
    for place in (-3, -2, -1, *range(1, min((last - mark).max(initial=0), MOST_PLACES + 3))):
        digit = (text.take(mark + place, mode="clip") - ord("0")) * (first <= mark + place) * (mark + place < last)
        value += digit * 10.0 ** (-place - (place < 0))
    lines = np.searchsorted(np.flatnonzero(text == ord("\n")), mark)
    return NumbersInText(lines, value, np.minimum(last - mark - 1, MOST_PLACES)).where(value <= 180)


def _as_degrees(match: re.Match[str]) -> str:
    parts = [float(part.replace(",", ".")) for part in match.groups() if part]
    whole_minutes = len(parts) == 2 and parts[1].is_integer()
    return f" {np.polyval(parts[::-1], 1 / 60):.{3 if whole_minutes else 4}f} "


def as_floats(cells: pa.Array) -> Array:
    """Each cell of text as a number, with either decimal mark; NaN where it is anything else."""
    is_number = pc.match_substring_regex(cells, r"^ *[-+]?\d+([.,]\d+)?([eE][-+]?\d\d?)? *$")
    numbers = pc.if_else(is_number, pc.replace_substring(pc.utf8_trim(cells, " +"), ",", "."), None)
    values = np.asarray(numbers.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.where(abs(values) < 1e100, values, np.nan)


def in_cells(cells: pa.Array) -> NumbersInText:
    """The decimals in a column of text."""
    rows = np.flatnonzero(pc.match_substring_regex(cells, r"\d[.,]\d{3}|%2[CcEe5]|\d ?(?:[°º˚度'NSEW]|deg)"))
    values = as_floats(cells.take(rows))
    wordy = rows[np.isnan(values)]
    found = in_lines("\n".join(pc.replace_substring(cells.take(wordy), "\n", " ").to_pylist()))
    return NumbersInText.joined([NumbersInText.of(rows, values), found._replace(row=wordy[found.row])])


def scaled_integers(cells: pa.Array) -> NumbersInText:
    """The long integers in a column of text, each read as degrees times 10⁵, 10⁶ and 10⁷."""
    rows = np.flatnonzero(pc.match_substring_regex(cells, r"\d{6}"))
    tokens = pc.split_pattern_regex(cells.take(rows), r"[^\d.]+")
    is_long = np.asarray(pc.match_substring_regex(tokens.flatten(), r"^\d{6,10}(\.0+)?$"), bool)
    rows = rows[np.asarray(pc.list_parent_indices(tokens))[is_long]]
    values = np.asarray(tokens.flatten().filter(is_long).cast(pa.float64()))
    found = NumbersInText.joined(
        [NumbersInText(rows, values / 10**places, np.full(len(rows), places)) for places in (5, 6, 7)]
    )
    return found.where(found.value <= 180)


class PositionSearch:
    """Knows the true positions and the reports, each of shape (2, rows)."""

    def __init__(self, truths: Iterable[Array], reports: Array) -> None:
        truths = [truth for truth in truths if truth.size]
        # Stale bounds join the extremes of different rows.
        corners = [
            [[a(lat) for a in (np.min, np.max) for _ in "ab"], [lon.min(), lon.max()] * 2] for lat, lon in truths
        ]
        self._truth = abs(np.hstack([np.empty((2, 0)), *truths, *corners]))
        self._low = self._truth.min(axis=1, initial=999) - 1e-4
        self._high = self._truth.max(axis=1, initial=-1) + 1e-4
        self._reports = distinct_keys(grid_keys(abs(reports), 7))

    @cached_property
    def _tree(self) -> Any:
        return KDTree(np.unique(self._truth[0] + 1j * self._truth[1]).view(float).reshape(-1, 2))

    def search(self, numbers: NumbersInText) -> Array:
        """The `row` of each true position among the numbers, if chance does not explain them."""
        numbers = numbers.where((numbers.value >= self._low.min() - 1) & (numbers.value <= self._high.max() + 1))
        numbers = numbers.where(~self._in_reports(numbers.value))
        lat, lon = _neighbours(len(numbers.row), (1, 2))
        pairs = np.column_stack([numbers.value[lat], numbers.value[lon]])
        places = np.maximum(numbers.places[lat], numbers.places[lon])
        fits = ((pairs >= self._low) & (pairs <= self._high)).all(axis=1) & (places >= 4)
        fits &= abs(numbers.row[lat] - numbers.row[lon]) <= 4
        found = [np.empty(0, np.intp)]
        for count in np.unique(places[fits]):
            rows = np.flatnonzero(fits & (places == count))
            found.append(numbers.row[np.minimum(lat, lon)[rows[self._hits(pairs[rows], count)]]])
        return np.unique(np.concatenate(found))

    def _in_reports(self, values: Array) -> Array:
        """Which numbers make a report with a neighbour. The nearest neighbours have the first claim."""
        taken = np.zeros(len(values), bool)
        for distance in (1, 2, 3) if len(self._reports) else ():
            lat, lon = _neighbours(len(values), (distance,))
            lat, lon = (end[~(taken[lat] & taken[lon])] for end in (lat, lon))
            hit = among(grid_keys(values[[lat, lon]], 7), self._reports)
            taken[lat[hit]] = taken[lon[hit]] = True
        return taken

    def _hits(self, pairs: Array, places: int) -> Array:
        unit = 10.0**-places * (1 + 1e-6)

        def near(tried: Array) -> Array:
            return np.asarray(np.isfinite(self._tree.query(tried, p=np.inf, distance_upper_bound=unit)[0]))

        distinct, which = np.unique(pairs[:, 0] + 1j * pairs[:, 1], return_inverse=True)
        pairs = distinct.view(float).reshape(-1, 2)
        hit = near(pairs)
        if not hit.any():
            return hit[which]
        # Chance is measured on shifted copies of the pairs that missed; with only four decimals, of them all.
        others = pairs if places < 5 else pairs[~hit]
        some = others[:: len(others) // 20_000 + 1]
        decoys = near(some[:, None] + unit * _DECOYS).sum() + (len(others) > 20)
        expected = 2 * decoys / len(_DECOYS) * len(others) / max(len(some), 1)
        return hit[which] & is_surprising(hit.sum(), expected)


def _neighbours(count: int, distances: tuple[int, ...]) -> tuple[Array, Array]:
    """Indices that are some distance apart, in both orders."""
    first = np.concatenate([np.arange(max(count - distance, 0)) for distance in distances])
    second = np.concatenate([np.arange(distance, max(count, distance)) for distance in distances])
    return np.r_[first, second], np.r_[second, first]


def numbers_in(blocks: Iterable[bytes]) -> NumbersInText:
    """The numbers in some text, whatever its encoding. Their `row` is the line, from 1."""
    found, done = [], 1
    for block in blocks:
        text = block.replace(b"\0", b"").decode(errors="replace").replace("_", " ")
        numbers = in_lines(text)
        found.append(numbers._replace(row=numbers.row + done))
        done += text.count("\n") + (not text.endswith("\n"))
    return NumbersInText.joined(found)


def search_release(fuzzed: Any, release: Dataset, scanner: PositionSearch) -> Iterator[Leak]:
    """Search all that goes out with a table, a file or a folder. `release` is what could be read as rows."""
    for part, start in zip(release.parts, release.starts, strict=False):
        if part.source.format in _CELLS_IN_BINARY:
            numbers = NumbersInText.joined([in_cells(part.text(name)) for name in part.others])
            if len(rows := scanner.search(numbers._replace(row=numbers.row * 8)) // 8):  # so no pair spans two rows
                yield Leak("text", len(rows), release.place(start + rows[0]))
    if isinstance(fuzzed, Path):
        texts = _files(fuzzed, [part.entry.inside for part in release.parts])
    else:
        texts = iter([("the table's metadata", _schema_texts(open_table(fuzzed).source().schema))])
    for where, blocks in texts:
        if len(lines := scanner.search(numbers_in(blocks))):
            yield Leak("text", len(lines), where.format(line=f"line {lines[0]:,}"))


def _files(root: Path, tables: Sequence[PurePosixPath]) -> _Texts:
    """A file is named by its number among the `tables`, since its own name may be a user's."""
    files = {root: ""}
    if root.is_dir():
        numbers = {root / path: f"file {number:,}, " for number, path in enumerate(tables, 1)}
        files = {path: numbers.get(path, "a file that holds no table, ") for path in sorted(root.rglob("*"))}
    elif root.suffix.lower() == ".shp":
        files = {path: "a side file, " for path in root.parent.iterdir() if path.stem == root.stem} | files
    yield "a file's name", [os.fsencode("\n".join(str(path.relative_to(root.parent)) for path in files))]
    for path, name in (files | {receipt_path(root): "the receipt, "}).items():
        if path.is_file():
            with path.open("rb") as file, _unless_damaged(path):
                yield from ((name + where, blocks) for where, blocks in _texts(file, path, _MOST_PACKINGS))


@contextmanager
def _unless_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, RuntimeError, pa.ArrowException):
        problem = "is damaged or encrypted, so it cannot be searched. Copy the file again."
        raise DataError(f"{shown_path(path)} {problem}") from None


def _texts(file: Any, path: Path, packings: int) -> _Texts:
    """A file as text: unpacked if it is packed, and for Parquet its footer."""
    head = file.read(1024)
    file.seek(0)
    if head.startswith(b"PAR1"):
        import pyarrow.parquet as pq

        footer = pq.ParquetFile(file)
        yield "the Parquet metadata", [*_metadata_texts(footer.metadata.metadata), *_schema_texts(footer.schema_arrow)]
    elif head.startswith(b"PK\3\4") and packings:
        archive = zipfile.ZipFile(file)
        yield "the archive's names", [b"\n".join([archive.comment, *map(str.encode, archive.namelist())])]
        for number, member in enumerate(archive.infolist(), 1):
            for where, blocks in _texts(archive.open(member), path, packings - 1):
                yield f"part {number} of the archive, {where}", blocks
    elif head.startswith(b"\x1f\x8b") and packings:
        yield "the gzip header", [b" ".join(head[10:].split(b"\0")[:2]) if head[3] & 0x18 else b""]
        yield from _texts(gzip.GzipFile(fileobj=file), path, packings - 1)
    else:
        yield "{line}", _blocks(file, path)


def _blocks(stream: Any, path: Path) -> Iterator[bytes]:
    done, packed = 0, path.stat().st_size
    with _unless_damaged(path):
        while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
            check_unpacked(shown_path(path), done := done + len(block), packed)
            yield block


def _metadata_texts(metadata: Mapping[bytes, bytes] | None) -> Iterator[bytes]:
    for key, value in (metadata or {}).items():
        try:
            yield key + b" " + (base64.b64decode(value) if key == b"ARROW:schema" else value)
        except binascii.Error:
            yield value


def _schema_texts(schema: pa.Schema) -> Iterator[bytes]:
    yield " ".join(schema.names).encode()
    for metadata in (schema.metadata, *(field.metadata for field in schema)):
        yield from _metadata_texts(metadata)
