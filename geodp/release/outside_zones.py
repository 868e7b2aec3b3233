"""An input as it would be if the rows inside its zones had never been logged.

This comes before all else, so the plan, the output and the receipt depend on the kept rows alone. Zones fail closed:
a run stops if they do not fit its data, as after a slip in a place or a user's id.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns import (
    Clock,
    Columns,
    Floats,
    Found,
    Mask,
    Positions,
    plain,
    read_numbers,
    read_pair,
    read_table,
    read_times,
    take_sample,
    vocabulary,
    words,
)
from geodp.errors import DataError, GeodpWarning, warn
from geodp.formats.limits import CHUNK_ROWS
from geodp.formats.model import Chunk, Geometry, Source
from geodp.noise.arrays import factorize
from geodp.noise.privacy import Privacy
from geodp.noise.pseudonyms import canonical_id, folded_id
from geodp.noise.zones import Zones
from geodp.release.gate import Gate
from geodp.release.settings import Settings
from geodp.units import listed, plural

SEGMENT_GAP = 300  # seconds without a kept row that start a new segment
TRACK_GAP = 3_600  # and a new track

_TELLS = "measures or counts the trip, and so tells of the part inside a zone"
_STOPWATCH = vocabulary("elapsed duration dauer duree timer moving offset since dt delta 时长")
_OF_THE_WAY = _STOPWATCH | vocabulary(
    "speed spd sog velocity vel pace geschwindigkeit vitesse velocidad kmh kph mph knots course cog heading bearing "
    "azimuth direction kurs richtung dist distance distanz distancia strecke length odo odometer mileage km miles lap "
    "laps split total cum cumulative accumulated gain ascent descent calories kcal steps count counter seq sequence "
    "index idx row rowid id fid objectid start started begin end ended finish prev previous next "
    "速度 方向 航向 距离 里程 序号"
)
_ONE_WAY = 0.8  # of a counter's changes; the rest are its resets between trips


class ZoneUse(NamedTuple):
    """The users who have a row, and the numbers of the zones that hide one. It only decides whether the run stops."""

    users: set[str]
    hiding: set[int]


@dataclass(frozen=True)
class ZoneFilter:
    """A job's zones. `columns` are set where all inputs are parts of one table."""

    zones: Zones
    job: Settings
    columns: Columns | None = None

    @property
    def privacy(self) -> Privacy:
        """What columns are judged against in a release without noise."""
        return Privacy.from_radius(min(zone.noise_radius for zone in self.zones))

    def bounds(self, has_users: bool) -> dict[str, Any]:
        return self.zones._bounds() | {"by_user": has_users and any(zone.users for zone in self.zones)}

    def for_all_like(self, source: Source) -> Self:
        return replace(self, columns=self.columns or read_table(source, self.job._hints).columns)

    def _read(self, rows: pa.RecordBatch) -> tuple[list[Positions], Any, list[str]]:
        """The positions of some rows, the number of each one's user, and those users' ids."""
        assert self.columns
        user = None if self.job.one_user else self.columns.user  # rows without a user get every zone
        codes, ids = factorize(rows[user]) if user else (np.zeros(len(rows), np.intp), [""])
        return [read_pair(rows, pair) for pair in self.columns.pairs], codes, list(map(canonical_id, ids))

    def _kept(self, rows: pa.RecordBatch) -> Mask:
        """The rows that have a valid position, and none in a zone of their user."""
        positions, codes, names = self._read(rows)
        keep: Mask = np.logical_or.reduce([~np.isnan(found.lat) for found in positions])
        for lat, lon, invalid, _ in positions:
            keep &= ~(invalid | self.zones._hiding(lat, lon, codes, names)[0])
        return keep

    def use_in(self, source: Source, mistyped: bool) -> ZoneUse:
        """What the zones find in a source; or what they would, if `mistyped` by a sign or a swap of the two numbers."""
        own, found, wanted = self.for_all_like(source), ZoneUse(set(), set()), self._users()
        for chunk in source.chunks:
            positions, codes, names = own._read(chunk.rows)
            found.users.update(wanted if self.job.one_user else wanted.intersection(map(folded_id, names)))
            for lat, lon, *_ in positions:
                slips = [(-lat, lon), (lat, -lon), (-lat, -lon), (lon.clip(-90, 90), lat)]
                for north, east in slips if mistyped else [(lat, lon)]:
                    found.hiding.update(self.zones._hiding(north, east, codes, names)[1])
            if found.users == wanted and len(found.hiding) == len(self.zones):
                break
        return found

    def _users(self) -> set[str]:
        return {folded_id(user) for zone in self.zones for user in zone.users}

    def _whole_use(self, uses: Iterable[object]) -> ZoneUse:
        """`uses` is read only until the zones have found all."""
        found, wanted = ZoneUse(set(), set()), len(self._users())
        for use in (use for use in uses if isinstance(use, ZoneUse)):
            found.users.update(use.users)
            found.hiding.update(use.hiding)
            if len(found.users) == wanted and len(found.hiding) == len(self.zones):
                break
        return found

    def check_use(self, scan: Callable[[bool], Iterable[object]]) -> None:
        """Stop unless every zone's user is in the data, and has a zone that hides a row."""
        if self.job.allow_unused_zones:
            return
        found, unless = self._whole_use(scan(False)), "If that is expected, pass --allow-unused-zones."
        if absent := len(self._users() - found.users):
            raise DataError(
                f"the zones name {plural(absent, 'user')} with no row in the data, whom they would not hide. Compare "
                f"`geodp zone list` with the ids in the data, or pass --user, --user-from or --one-user. {unless}"
            )
        owned = defaultdict[frozenset[str], set[int]](set)
        for number, zone in enumerate(self.zones, 1):
            owned[frozenset(zone.users)].add(number)
        if not (idle := {*range(1, len(self.zones) + 1)} - found.hiding):
            return
        wrong = {number for numbers in owned.values() if numbers <= idle for number in numbers}
        wrong = wrong or idle & self._whole_use(scan(True)).hiding
        problem = (
            f"no row lies in zone {listed(map(str, sorted(wrong or idle)))}. If the data goes to that place, it is NOT "
            "hidden: check the signs and the order of the latitude and longitude in `geodp zone list`."
        )
        if wrong:
            raise DataError(f"{problem} {unless}")
        warn(problem)

    def kept_in(self, source: Source) -> Mask:
        own = self.for_all_like(source)
        return np.concatenate([own._kept(chunk.rows) for chunk in source.chunks])

    def outside(self, whole: Source) -> Found:
        """The rows outside the zones, with their columns as they alone show them."""
        own = self.for_all_like(whole)
        assert own.columns
        source = own.apply(whole)
        if not len(sample := take_sample(source)):
            return Found(source, sample, own.columns)
        found, used = read_table(source, self.job._hints), {(p.lat, p.lon, p.crs) for p in own.columns.pairs}
        if found.columns.user != own.columns.user or any(
            (p.lat, p.lon, p.crs) not in used for p in found.columns.pairs
        ):
            raise DataError(
                f"{source.name}: the rows outside the zones leave the columns in doubt. Pass --lat, --lon and --user."
            )
        return found

    def apply(self, source: Source, needed: set[str] | None = None) -> Source:
        """The kept rows. What the reader counted or left out may lie inside a zone, so it is only a warning."""
        own = self.for_all_like(source)
        columns = own.columns
        assert columns
        if needed is not None:
            roles: list[Any] = [*columns.pairs, *filter(None, [columns.time])]
            source.only({*needed, *filter(None, [columns.user]), *(name for one in roles for name in one.columns)})
        # The order of a dictionary's values, and the size of a batch, would tell of the rows that are gone.
        kinds = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in source.schema.types)
        schema = pa.schema(zip(source.schema.names, kinds, strict=True))
        chunks = _evenly_sized(own._kept_chunks(source, schema), schema)
        if source.geometry and source.geometry.track:
            chunks = _renumbered(chunks, source.geometry, columns.time, source.is_track)
        return replace(source, schema=schema, chunks=chunks, skipped=Counter(), omitted=set(), unread=set())

    def _kept_chunks(self, source: Source, schema: pa.Schema) -> Iterator[Chunk]:
        for chunk in source.chunks:
            keep = self._kept(chunk.rows)
            cells = chunk.rows.filter(keep).columns
            decoded = [plain(column) if pa.types.is_dictionary(column.type) else column for column in cells]
            yield Chunk(pa.record_batch(decoded, schema=schema), np.asarray(chunk.places, np.int64)[keep])  # type: ignore[arg-type]
        if left := sorted({*source.omitted, *+source.skipped}):
            warn(f"left out of the release, and not listed in its receipt: {listed(left)}.", GeodpWarning)

    def telling_columns(self, found: Found, gate: Gate, row_id: str | None) -> dict[str, str]:
        """The columns that would undo the zones, and so go even if they are named.

        The first kept row's speed and course point back to the last hidden one, and a distance or a start time measures
        the way to the door. Such a column is known by its name, or as it runs one way or changes only between trips.
        """
        sample, clock, user = found.sample, found.columns.time, found.columns.user
        users = factorize(sample[user])[0] if user else np.zeros(len(sample))
        times = read_times(sample, clock) if clock else np.zeros(len(sample))
        order = np.lexsort([times, users])
        same_user, gaps = np.diff(users[order]) == 0, np.diff(times[order])
        pauses, other_times = gaps > SEGMENT_GAP, {name for one in found.columns.clocks for name in one.columns}

        def tells(name: str) -> bool:
            if clock and name in clock.columns:  # it may be a stopwatch, or the start of each trip
                stands = 2 * np.count_nonzero(gaps[same_user] == 0) > same_user.sum() and (times % 3_600 > 0).any()
                never_ticks = stands and not (same_user & (gaps > 0) & ~pauses).any()
                return bool(not clock.dated or never_ticks or (_STOPWATCH - {"dt"}).intersection(words(name)))
            cells = plain(sample[name])
            if name in (row_id, *other_times) or _OF_THE_WAY.intersection(words(name)) or _holds_lists(cells):
                return True
            values = read_numbers(cells).values if not pa.types.is_boolean(cells.type) else np.zeros(len(cells))
            along = _steps(values[order]) * same_user
            between_trips = along.any() and not along[~pauses].any() and not pauses[same_user].all()
            return bool(between_trips or _runs_one_way(along) or _runs_one_way(_steps(values)))

        return {name: _TELLS for name in gate.columns if name not in (user, *gate.own) and tells(name)}


def _holds_lists(cells: pa.Array) -> bool:
    """Lists or objects with numbers, in which a line may have a value for each vertex, the hidden ones too."""
    if not pa.types.is_string(cells.type):
        return bool(pa.types.is_nested(cells.type))
    return bool(pc.any(pc.match_substring_regex(cells, r"(?s)^\s*[\[{].*\d")).as_py())


def _steps(values: Floats) -> Floats:
    """The change from each row to the next. A row without a value counts as unchanged."""
    latest = np.maximum.accumulate(np.where(np.isfinite(values), np.arange(values.size), 0))
    return np.asarray(np.nan_to_num(np.diff(values[latest])))


def _runs_one_way(steps: Floats) -> bool:
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return bool(up + down and max(up, down) >= _ONE_WAY * (up + down))


def _renumbered(chunks: Iterator[Chunk], geometry: Geometry, clock: Clock | None, is_track: bool) -> Iterator[Chunk]:
    """Number tracks and segments afresh. A logger's own breaks may lie in a zone, so gaps in time replace them."""
    last: dict[object, tuple[float, int, int, int]] = {}  # kind -> time, old track, new track, new segment
    for chunk in chunks:
        rows = chunk.rows
        times = read_times(rows, clock) if clock else np.full(len(rows), np.nan)
        old = np.asarray(rows[geometry.track].fill_null(0))
        codes, kinds = factorize(rows[geometry.kind] if geometry.kind else ["track"] * len(rows))
        tracks, segments = np.zeros((2, len(rows)), np.int64)
        for code, kind in enumerate(kinds):
            at = np.flatnonzero(codes == code)
            time, old_track, track, segment = last.get(kind, (np.nan, -1, 0, 0))
            gaps = (
                np.abs(np.diff(times[at], prepend=time)) if kind == "track" and is_track else np.full(at.size, np.nan)
            )
            new_track = np.where(np.isnan(gaps), np.diff(old[at], prepend=old_track) != 0, gaps > TRACK_GAP)
            tracks[at] = track + new_track.cumsum()
            breaks = segment + (new_track | (gaps > SEGMENT_GAP)).cumsum()
            segments[at] = breaks - np.maximum.accumulate(np.where(new_track, breaks - 1, 0))
            last[kind] = (times[at[-1]], old[at[-1]], tracks[at[-1]], segments[at[-1]])
        for name, numbers in ((geometry.track, tracks), (geometry.segment, segments)):
            if name:
                index = rows.schema.get_field_index(name)
                rows = rows.set_column(index, rows.schema[index], pa.array(numbers, rows.schema[index].type))
        yield Chunk(rows, chunk.places)


def _evenly_sized(chunks: Iterable[Chunk], schema: pa.Schema) -> Iterator[Chunk]:
    waiting, places = schema.empty_table(), np.empty(0, np.int64)

    def first(count: int) -> Chunk:
        columns = [column.combine_chunks() for column in waiting.slice(0, count).columns]
        return Chunk(pa.record_batch(columns, schema=schema), places[:count])  # type: ignore[arg-type]

    for chunk in chunks:
        if len(chunk.rows):
            waiting, places = pa.concat_tables([waiting, pa.table(chunk.rows)]), np.append(places, chunk.places)
        while len(waiting) > CHUNK_ROWS:
            yield first(CHUNK_ROWS)
            waiting, places = waiting.slice(CHUNK_ROWS), places[CHUNK_ROWS:]
    yield first(len(waiting))
