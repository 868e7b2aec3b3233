"""The one way to read a table and find its positions, user and times: for releases, counts, the audit and layers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geodp.columns.find_times import find_clocks
from geodp.columns.model import Clock, Pair, Positions
from geodp.columns.names import axis_of, names_only_time, resolve_name, user_rank, vocabulary, words
from geodp.columns.sample import SAMPLE_ROWS, Column, Sample, take_sample
from geodp.columns.times import read_times
from geodp.columns.values import has_value, lengths, plain
from geodp.errors import UsageError
from geodp.formats.model import Source

Names = str | Sequence[str]  # one column or several


@dataclass(frozen=True)
class Hints:
    """What the user says about the columns. `pairs` are (lat, lon) names or numbers."""

    pairs: tuple[tuple[str, str], ...] = ()
    user: str | None = None
    time: str | None = None
    crs: str | None = None
    is_route: bool = False  # the options treat the rows as the points of routes

    @classmethod
    def of(
        cls,
        *,
        lat: Names | None = None,
        lon: Names | None = None,
        user: str | None = None,
        time: str | None = None,
        crs: Any = None,
    ) -> "Hints":
        """Check the flags that name columns."""
        lats, lons = as_names(lat), as_names(lon)
        if len(lats) != len(lons):
            raise UsageError("--lat and --lon go together: name one --lon for each --lat (the same for one cell).")
        system = None if crs is None else f"EPSG:{crs}" if str(crs).isdigit() else str(crs)
        return cls(tuple(zip(lats, lons, strict=True)), user, time, system)


def as_names(names: Names | None) -> tuple[str, ...]:
    """Give no column, one or several as a tuple."""
    return () if names is None else (str(names),) if isinstance(names, str | int) else tuple(map(str, names))


@dataclass(frozen=True)
class Columns:
    """What the columns are. Nothing in it comes from a position."""

    pairs: tuple[Pair, ...]
    copies: dict[str, str] = field(default_factory=dict)  # the columns that hold coordinates and are in no pair: why
    user: str | None = None
    time: Clock | None = None  # that of the first pair
    clocks: tuple[Clock, ...] = ()  # every column of times
    times: tuple[Clock, ...] = ()  # `time`, and that of each other pair that has its own
    _shape: object = field(default=None, repr=False, compare=False)  # of the table that they were found in


class Found(NamedTuple):
    """An open input, its first rows, and what its columns are. The rows are still to come from ``source.chunks``."""

    source: Source
    sample: pa.Table
    columns: Columns


def read_table(source: Source, hints: Hints, like: Columns | None = None) -> Found:
    """Judge the columns of a source by its first rows.

    `like` are the columns of an earlier file of the same run. Checking that they fit is cheaper than finding them anew.

    Examples
    --------
    >>> from geodp.formats.model import Chunk
    >>> rows = pa.record_batch({"uid": ["a"], "at": ["2024-05-01 07:00"], "Breite": [48.137], "Länge": [11.576]})
    >>> columns = read_table(Source("log", "csv", rows.schema, iter([Chunk(rows, [2])])), Hints()).columns
    >>> columns.pairs[0].columns, columns.user, columns.time.columns
    (('Breite', 'Länge'), 'uid', ('at',))
    """
    sample = take_sample(source)
    filled = [bool(lengths(plain(c)).any()) if c.type == pa.string() else c.null_count < len(c) for c in sample.columns]
    shape = (source.schema, source.geometry, source.named_user, hints, filled)
    if like and like._shape == shape and _fits(like, Sample(source, sample), hints):
        return Found(source, sample, like)
    return Found(source, sample, replace(find_columns(source, sample, hints), _shape=shape))


def _fits(columns: Columns, sample: Sample, hints: Hints) -> bool:
    """Tell whether a table of the same shape has, as they do, one pair of plain degrees and whole columns of times."""
    first = columns.pairs[0]
    if columns.pairs != (Pair(first.lat, first.lon),) or columns.copies or not _are_degrees(sample.positions(first)):
        return False
    if columns.user is None and any(map(_may_be_user, sample.names)):
        return False
    clocks, _ = find_clocks(sample, [name for clock in columns.clocks for name in clock.columns], hints.time)
    return clocks == columns.clocks and all(np.isfinite(read_times(sample.table, clock)).all() for clock in clocks)


def find_columns(source: Source, sample: pa.Table, hints: Hints) -> Columns:
    """Find the positions, the user and the times of a source in its `sample`, from `take_sample`.

    The source's own geometry, if it has one, is the first pair. Where `hints` name pairs, no other is added.
    """
    rows = Sample(source, sample)
    pairs, copies = _find_pairs(rows, hints)
    user = source.named_user or (None if hints.user is None else resolve_name(sample.schema, hints.user, "--user"))
    positions = {name for pair in pairs for name in pair.columns}
    if user in positions:
        raise UsageError("--user names a column that holds the position. Name the column that says whose it is.")
    if user and pa.types.is_nested(rows[user].type):
        raise UsageError("an id must be a number or a text, not a list or a record. Name another column with --user.")
    taken = {*positions, *copies, *(source.geometry.structure if source.geometry else ()), user}
    clocks, named = find_clocks(rows, [name for name in rows.names if name not in taken], hints.time)
    if user is None:
        taken.update(name for clock in clocks for name in clock.columns)
        user = _find_user([rows[name] for name in rows.names if name not in taken and _may_be_user(name)])
    times = clocks
    # One column of ISO 8601 that is simply called "time" leaves nothing to choose.
    if len(clocks) > 1 or not all(one.spellings[0].kind == "iso" and names_only_time(one.columns[0]) for one in clocks):
        from geodp.columns.choose_times import choose_times

        is_route = hints.is_route or bool(source.geometry and source.geometry.track)
        times = choose_times(rows, clocks, named, pairs, user, is_route)
    return Columns(tuple(pairs), copies, user, times[0] if times else None, clocks, times)


def _find_pairs(sample: Sample, hints: Hints) -> tuple[list[Pair], dict[str, str]]:
    """Most tables have a bare latitude and longitude in degrees and nothing like them, and need no search."""
    halves = sorted((axis, name) for name in sample.names if (axis := axis_of(name)) and axis.axis in ("lat", "lon"))
    are_bare = [axis for axis, _ in halves] == [("lat", "", True, 1), ("lon", "", True, 1)]
    if are_bare and not (hints.pairs or hints.crs or sample.source.geometry):
        pair = Pair(halves[0][1], halves[1][1])
        others = (sample[name] for name in sample.names if name not in pair.columns)
        if _are_degrees(sample.positions(pair)) and not any(map(_may_be_of_a_position, others)):
            return [pair], {}
    from geodp.columns.find_positions import find_positions

    return find_positions(sample, hints.pairs, hints.crs)


def _are_degrees(positions: Positions) -> bool:
    """Tell whether all rows are valid, and most of them too large to be radians."""
    lat, lon, invalid, _ = positions
    return not invalid.any() and 2 * int(np.sum((np.abs(lat) > np.pi / 2) | (np.abs(lon) > np.pi))) > len(lat)


def _may_be_of_a_position(column: Column) -> bool:
    """Tell whether a column may hold whole positions, or hemispheres."""
    cells = (cell.strip().lower() for cell in column.spread(30) if column.is_text)
    return column.may_hold_points() or not vocabulary("n s e w north south east west 北 南 东 西").isdisjoint(cells)


def _may_be_user(name: str) -> bool:
    return user_rank(name) is not None or words(name) == ("id",) or name == "1"


def _find_user(columns: list[Column]) -> str | None:
    ranks = {column.name: user_rank(column.name) for column in columns if _holds_ids(column)}
    if named := {name: rank for name, rank in ranks.items() if rank is not None}:
        return min(named, key=named.__getitem__)
    # A plain "id", or the first column without a header, is the user only if it repeats.
    ids = {column.name: column.array.filter(has_value(column.array)) for column in columns if column.name in ranks}
    return next((name for name, cells in ids.items() if 0 < 2 * len(cells.unique()) <= len(cells)), None)


def _holds_ids(column: Column) -> bool:
    """Rule out flags and measurements. An empty column counts, since its ids may begin after the sample."""
    if pa.types.is_nested(column.type) or pa.types.is_boolean(column.type) or pa.types.is_temporal(column.type):
        return False
    if not column.cells:
        return len(column.array) in (0, SAMPLE_ROWS)
    is_flag = {str(cell).lower() for cell in column.cells} <= {"true", "false", "yes", "no"}
    return not is_flag and not (np.isfinite(column.numbers).all() and np.mean(column.numbers % 1 > 0) > 0.5)
