"""What every reader gives and every writer takes."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, count

import pyarrow as pa

from geodp.errors import DataError


@dataclass
class Dialect:
    """How a text table was saved, so that it can be saved the same way again.

    The reader settles `encoding` when it meets the first byte that is not ASCII, so pass this very object on.
    """

    separator: str = ","
    decimal: str = "."
    encoding: str = "utf-8"
    bom: bool = False
    newline: str = "\n"
    header: bool = True  # without one, the columns are named "1", "2", ...
    verbatim: bool = False  # the cells come from a text table, so one that looks like a formula was one already


@dataclass(frozen=True)
class Geometry:
    """The columns that hold a format's own geometry, one row to a vertex.

    `lat` and `lon` are float64 (y and x where `crs` is projected), and null for a missing position. `kind` is
    "waypoint", "track" or "route" (a plain line is a track). Consecutive rows with equal `kind` and `track` are one
    feature, and `segment` numbers its parts. Without these three, every row is a point of its own.
    """

    lat: str = "lat"
    lon: str = "lon"
    kind: str | None = None
    track: str | None = None
    segment: str | None = None
    crs: str | None = None  # anything that pyproj takes; None is WGS 84
    elevation: str | None = None  # the column that holds the height
    crs_unknown: bool = False  # the file leaves its CRS open, so WGS 84 is a guess

    @property
    def structure(self) -> tuple[str, ...]:
        return tuple(name for name in (self.kind, self.track, self.segment) if name)


@dataclass(frozen=True)
class ReadOptions:
    """What the caller knows that the file does not say."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    layer: str | None = None  # a sheet of a workbook, or a layer of a GeoPackage
    drop_invalid: bool = False  # count unreadable rows in `Source.skipped` instead of raising
    elevation: bool = False  # carry heights, as a float64 column in metres
    places: bool = False  # give a Timeline a column "place": "home" or "work" where it labels one so, else null


@dataclass(frozen=True)
class Chunk:
    """Some rows, and where each stands in the file, counted from 1 in `Source.unit`s."""

    rows: pa.RecordBatch
    places: Sequence[int]
    undecoded: Mapping[str, Sequence[int]] = field(default_factory=dict)  # column -> rows in which a byte is spelt out

    def without(self, rows: Collection[int]) -> "Chunk":
        if not rows:
            return self
        keep = [row not in rows for row in range(len(self.rows))]
        return Chunk(self.rows.filter(keep), list(compress(self.places, keep)))


@dataclass
class Source:
    """An open input. Every chunk has `schema`; `skipped` and `omitted` are complete once `chunks` is exhausted."""

    name: str
    format: str
    schema: pa.Schema = None  # a reader is given a source with a name, a format and options, and fills in the rest
    chunks: Iterator[Chunk] = field(default_factory=chain)
    unit: str = "line"
    geometry: Geometry | None = None  # None where the coordinates are ordinary columns
    is_track: bool = False  # a track format: the reader made every column, from an allow-list
    dialect: Dialect | None = None
    skipped: Counter[str] = field(default_factory=Counter)  # why -> how many records gave no row
    omitted: set[str] = field(default_factory=set)  # kinds of content seen and not read, in the reader's own words
    with_position: tuple[str, ...] = ()  # columns of the reader's own making that are released with the position
    from_path: tuple[str, ...] = ()  # columns that hold the key=value folders of the file's path
    named_user: str | None = None  # the column that holds the user whom the file's path names
    unread: set[str] = field(default_factory=set)  # see `only`
    options: ReadOptions = field(default_factory=ReadOptions)

    def at(self, place: int) -> str:
        return f"{self.name}, {self.unit} {place:,}"

    def reject(self, place: int, problem: str, reason: str = "invalid records", records: int = 1) -> None:
        """Refuse a record, or count it if the caller asked to drop such records. `problem` ends with the fix."""
        if not self.options.drop_invalid:
            raise DataError(f"{self.at(place)}: {problem}, or pass --on-invalid drop.") from None
        self.skipped[reason] += records

    def only(self, names: Iterable[str]) -> None:
        """Say which columns are needed. Chunks may then hold nulls in all others, and only these must be valid text."""
        self.unread.clear()
        self.unread.update(set(self.schema.names).difference(names))
        self.chunks = map(self._decoded, self.chunks)

    def _decoded(self, chunk: Chunk) -> Chunk:
        bad = {row for name, rows in chunk.undecoded.items() if name not in self.unread for row in rows}
        if bad:
            encoding = (self.dialect or Dialect()).encoding
            problem = f"the text is not valid {encoding}. Name the right encoding with --encoding"
            self.reject(chunk.places[min(bad)], problem, "undecodable text", len(bad))
        return chunk.without(bad)


@dataclass(frozen=True)
class Target:
    """What a writer is about to be given. It never sees the input."""

    schema: pa.Schema
    fixed: Mapping[str, int]  # float64 coordinate columns -> the decimals to print, in fixed notation
    geometry: Geometry | None = None  # always set for a format that needs geometry
    time: str | None = None  # for such a format: a timestamp column, or None
    user: str | None = None
    dialect: Dialect | None = None


def unique_name(wanted: str, taken: Iterable[str]) -> str:
    """`wanted`, or else `wanted_2`, `wanted_3` and so on: the first that is not taken, in any case."""
    used = {name.casefold() for name in taken}
    names = chain([wanted], (f"{wanted}_{number}" for number in count(2)))
    return next(name for name in names if name.casefold() not in used)


def told_apart(names: Sequence[str], unnamed: str = "") -> list[str]:
    """The names of a table's columns, where one that repeats an earlier one ends in its column's number.

    >>> told_apart(["v", "", "v"], unnamed="column")
    ['v', 'column_2', 'v_3']
    """
    given, distinct = set(names), dict[str, None]()
    for number, own in enumerate(names, 1):
        name = own or (unnamed and f"{unnamed}_{number}")
        while name in distinct or (name != own and name in given):
            name = f"{name}_{number}"
        distinct[name] = None
    return list(distinct)
