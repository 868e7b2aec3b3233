"""Files as Arrow batches, and back. Nothing here knows of privacy.

A format is an entry in `FORMATS` and a module, loaded on first use, with `read(stream, source)` and, if it can be
written, `write(stream, target, batches)`. Other code asks the entry what a format can hold, and never tests its name.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path, PurePath
from typing import BinaryIO

import pyarrow as pa

from geodp.errors import NoPositionsError, UsageError, shown_path
from geodp.formats.model import ReadOptions, Source, Target
from geodp.formats.streams import BOM, PACKERS, open_file, open_output, peek

__all__ = ["FORMATS", "Format", "ReadOptions", "Source", "Target", "open_source", "output_format", "write"]

Opener = Callable[[Path, str], AbstractContextManager[BinaryIO]]  # takes a path, and its name for messages


@dataclass(frozen=True)
class Format:
    """Where a format's code is, what its files are called, and what they can hold."""

    name: str
    module: str
    suffixes: tuple[str, ...]
    writer: str | None = "write"  # the module's function that writes it
    reader: str | None = None  # the module that reads it, if that is another
    written_as: str | None = None  # what stands in for a format that is only read
    writes_by_path: bool = False  # the writer takes a path, and not a stream
    kept_under: tuple[str, ...] = ()  # suffixes of an output that mean this format if the input has it
    is_table: bool = False  # such formats are often saved under each other's suffixes, so the content decides
    needs_geometry: bool = False
    holds_crs: bool = False  # its geometry may be in another CRS than WGS 84
    holds_time: bool = False  # it has a place of its own for the time of a position
    holds_missing: bool = True  # it can hold a row without a position
    is_binary: bool = False  # its values cannot be found by searching its bytes for text

    @property
    def suffix(self) -> str:
        return self.suffixes[0]


_gdal = partial(Format, writes_by_path=True, needs_geometry=True, holds_crs=True, is_binary=True)
_geojson = partial(Format, reader="json_records", needs_geometry=True)
FORMATS = {
    format.name: format
    for format in (
        Format("csv", "csv", (".csv", ".txt"), kept_under=(".log", ".dat"), is_table=True),
        Format("tsv", "csv", (".tsv", ".tab"), "write_tabs", kept_under=(".txt", ".log", ".dat"), is_table=True),
        Format("jsonl", "json_records", (".jsonl", ".ndjson"), kept_under=(".json",)),
        Format("json", "json_records", (".json",), "write_array", kept_under=(".json",)),
        Format("parquet", "parquet", (".parquet", ".pq", ".parq"), is_table=True, holds_crs=True, is_binary=True),
        Format("geoparquet", "parquet", (".geoparquet",), needs_geometry=True, holds_crs=True, is_binary=True),
        Format("xlsx", "excel", (".xlsx",), is_table=True, is_binary=True),
        Format("xls", "excel", (".xls", ".xlsm"), None, written_as="xlsx", is_table=True, is_binary=True),
        _gdal("gpkg", "gis", (".gpkg",), "write_geopackage"),
        _gdal("shp", "gis", (".shp", ".shz"), "write_shapefile"),
        Format("gpx", "gpx", (".gpx",), needs_geometry=True, holds_time=True, holds_missing=False),
        _geojson("geojson", "geojson", (".geojson",), holds_crs=True),
        _geojson("geojsonl", "geojson", (".geojsonl", ".geojsons", ".geojsonseq"), "write_sequence"),
        Format("kml", "kml", (".kml",), needs_geometry=True, holds_time=True),
        Format("kmz", "kml", (".kmz",), "write_kmz", needs_geometry=True, holds_time=True),
        Format("tcx", "tcx", (".tcx",), None, written_as="gpx"),
        Format("fit", "fit", (".fit",), None, written_as="gpx"),
        Format("nmea", "nmea", (".nmea", ".nma"), None, written_as="gpx"),
        Format("plt", "plt", (".plt",), None, written_as="csv"),
        Format("owntracks", "owntracks", (".rec",), None, written_as="csv"),
        Format("google", "google_timeline", (), None, written_as="csv"),
    )
}
_BY_SUFFIX = {suffix: format for format in FORMATS.values() for suffix in format.suffixes}
_WRITTEN_BY_SUFFIX = _BY_SUFFIX | {".json": FORMATS["geojson"]}
_WRITABLE = ", ".join(format.suffixes[0] for format in FORMATS.values() if format.writer)
_VAGUE = (".txt", ".json", ".log")  # these say little, so the content decides
_NOT_TEXT = (b"PK\3\4", b"PAR1", b"\xd0\xcf\x11\xe0", b"<")
_ALIASES = {"ndjson": "jsonl", "geopackage": "gpkg", "shapefile": "shp", "rec": "owntracks"}


def _suffix(path: PurePath | str) -> str:
    name = Path(path).name.lower().removesuffix(".gz")
    return ".shz" if name.endswith(".shp.zip") else Path(name).suffix


def _named(name: str) -> Format:
    key = name.lower().lstrip(".")
    if (format := FORMATS.get(_ALIASES.get(key, key))) is None:
        raise UsageError(f'"{name}" is not a known format. Choose from: {", ".join(FORMATS)}.')
    return format


def is_readable(path: PurePath | str) -> bool:
    """Whether the name is that of a file to read, in a folder of files. A receipt is not."""
    return (_suffix(path) in _BY_SUFFIX or _suffix(path) in _VAGUE) and not str(path).endswith(".geodp.json")


@contextmanager
def open_input(path: Path | str, name: str) -> Iterator[BinaryIO]:
    """Open a file, or standard input for "-". Undo gzip."""
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else open_file(path) as stream:
        is_pipe = str(path) == "-" or not stream.seekable()
        if is_pipe or peek(stream).startswith(tuple(PACKERS)):
            from geodp.formats.zips import piped, unpacked

            stream = unpacked(piped(stream, name) if is_pipe else stream, name)
        yield stream


@contextmanager
def open_source(path: Path | str, options: ReadOptions | None = None, opener: Opener = open_input) -> Iterator[Source]:
    """Open an input. Its format is the one asked for, or the suffix's, or the content's."""
    name, options = "standard input" if str(path) == "-" else shown_path(path), options or ReadOptions()
    asked = _named(options.format) if options.format else None
    with opener(Path(path), name) as stream:
        head = peek(stream)
        if not head.removeprefix(BOM).strip() and len(head) < 4096:
            raise NoPositionsError(f"{name} is empty. Check that it was saved or copied in full.")
        format = asked or _input_format(_suffix(path), head, name)
        source = Source(name, format.name, options=options)
        import_module(f"{__name__}.{format.reader or format.module}").read(stream, source)
        yield source


def _input_format(suffix: str, head: bytes, name: str) -> Format:
    format = None if suffix in _VAGUE else _BY_SUFFIX.get(suffix)
    if format and not (format.is_table and (format.is_binary or head.startswith(_NOT_TEXT))):
        return format
    from geodp.formats.sniff import sniff

    found = FORMATS[sniff(head, name)]
    return found if format is None or found.is_table else format


def output_format(path: Path | str, source_format: str | None = None, asked: str | None = None) -> Format:
    """The format asked for, or else the suffix's, or else (for "-" or a name without a suffix) the input's."""
    suffix, source = _suffix(path), FORMATS.get(source_format or "", FORMATS["csv"])
    if asked:
        format = _named(asked)
    elif not suffix or (source_format and suffix in source.kept_under):
        format = FORMATS[source.written_as or source.name]
    elif suffix in _WRITTEN_BY_SUFFIX:
        format = _WRITTEN_BY_SUFFIX[suffix]
    else:
        raise UsageError(f"{shown_path(path)}: geodp writes no such files. End the name in one of: {_WRITABLE}.")
    if format.writer is None:
        raise UsageError(
            f"{shown_path(path)}: geodp reads {format.name} but does not write it. Choose one of: {_WRITABLE}."
        )
    return format


def write(path: Path | str, format: Format, target: Target, batches: Iterable[pa.RecordBatch]) -> set[str]:
    """Write a new file. Return the columns that the format could not hold."""
    writer = getattr(import_module(f"{__name__}.{format.module}"), format.writer or "")
    with nullcontext(Path(path).absolute()) if format.writes_by_path else open_output(path) as output:
        return set(writer(output, target, batches) or ())
