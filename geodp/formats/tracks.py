"""The allow-list that every track reader fills: positions, times, a few numbers and known words. Never free text."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from geodp.errors import DataError
from geodp.formats import limits
from geodp.formats.model import Chunk, Geometry, Source
from geodp.formats.streams import Text

WAYPOINT, TRACK, ROUTE = "waypoint", "track", "route"
NO_POSITION = "records without a position"
POLYGON = "a polygon cannot be fuzzed, since its shape and size give it away. Replace it with a point"

STRUCTURE = {"kind": pa.string(), "track": pa.int64(), "segment": pa.int64()}  # the columns that make lines of rows
ELEVATION = "elevation"
RADIUS = "radius_m"  # a report's own radius, which geodp writes where it differs from row to row
OTHER_FIELDS = "other fields and extensions"

# The lowest and highest value, and the decimals. Rounded and bounded, such a field is too narrow to hold a position.
SENSORS = {"heart_rate": (1, 255, 0), "cadence": (0, 254, 0), "power": (0, 9999, 0), "temperature": (-100, 100, 1)}
NUMBERS = {**SENSORS, RADIUS: (0, 20_000_000, 1)}

# What track formats hold and geodp leaves behind, with the names that the formats have for it.
_LEFT_NAMES = {
    ELEVATION: "ele alt altitude altitudeMeters AltitudeMeters enhanced_altitude GGA",
    "speed": "speed Speed enhanced_speed vel velocity speedMetersPerSecond RMC",
    "course": "course cog heading angles VTG",
    "distance": "distance DistanceMeters",
    "accuracy": "hdop acc accuracy accuracyMeters accuracyMm",
    "satellites": "GSV GSA",
    "names": "name Name inregions poi WPL",
    "comments": "cmt",
    "descriptions": "desc description Snippet Notes",
    "addresses": "address Address",
    "links": "link url NetworkLink",
    "symbols": "sym",
    "styles": "Style",
    "overlays": "GroundOverlay PhotoOverlay",
    "camera views": "LookAt Camera",
    "bounds": "bounds Region session",
    "lap positions": "lap BeginPosition EndPosition",
    "lap summaries": "TotalTimeSeconds",
    "time spans": "TimeSpan",
    "author": "author",
    "user profile": "user_profile",
    "device details": "Creator file_id tid batt deviceId deviceTag",
    "Wi-Fi": "SSID BSSID wifiScan activeWifiScan locationMetadata",
    "activities": "activity activitySegment",
    "candidate or inferred places": "inferredLocation placeAggregates userLocationProfile",
    "details of visits": "visit placeVisit",
    "lists of regions": "waypoints",
    OTHER_FIELDS: "gps_metadata unknown",
}
_LEFT = {name: what for what, names in _LEFT_NAMES.items() for name in names.split()}

SPORT = "sport"
# Each sport that may be written, and other names that devices and sites have for it.
_SPORTS = {
    "running": "run|jogging|street_running|track_running",
    "trail_running": "trail_run",
    "cycling": "biking|bike|ride|bicycle|road_biking|road_cycling|touring_bicycle|racebike",
    "mountain_biking": "mtb|mountain_bike_ride",
    "gravel_cycling": "gravel_ride",
    "e_biking": "e_bike_ride|e_bike_fitness",
    "walking": "walk",
    "hiking": "hike",
    "swimming": "swim|open_water_swimming",
    "cross_country_skiing": "nordic_ski",
    "alpine_skiing": "alpine_ski|resort_skiing",
    "backcountry_skiing": "backcountry_ski",
    "snowboarding": "snowboard",
    "snowshoeing": "snowshoe",
    "inline_skating": "inline_skate",
    "ice_skating": "ice_skate",
    "paddling": "kayaking|canoeing|stand_up_paddleboarding|stand_up_paddling",
    **dict.fromkeys(["rowing", "sailing", "surfing", "mountaineering", "golf", "wheelchair", "multisport"], ""),
}
_SPORT_NAMES = {
    name.replace("_", ""): sport for sport, names in _SPORTS.items() for name in (sport, *names.split("|")) if name
}

MAX_UNDATED = 200_000  # rows held back in the hope of a date: two days of a fix a second
_CHUNK_ROWS = 1 << 15  # rows wait as Python objects, at about 400 bytes each
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)
_YEAR_10000 = 253_402_300_800_000
_YEAR_1 = -62_135_596_800_000

Time = int | None  # milliseconds since 1970
Row = tuple[Any, ...]  # place, kind, track, segment, time or its text, lat, lon, height, readings and extras


class SinceStart(int):
    """A time in milliseconds on a clock whose start the file gives elsewhere, perhaps only later."""


@dataclass(frozen=True)
class ClockStart:
    """When that clock started, in milliseconds since 1970. None for a new clock whose start is not known yet."""

    time: int | None


class TrackLog:
    """Numbers a file's tracks and segments, checks its positions, and keeps account of what gave no row."""

    def __init__(self, source: Source, numbers: Iterable[str] = ()) -> None:
        self.source, self.numbers, self.keeps_heights = source, tuple(numbers), source.options.elevation
        self._tracks = dict.fromkeys((WAYPOINT, TRACK, ROUTE), 0)
        self._segments = dict.fromkeys((WAYPOINT, TRACK, ROUTE), 0)  # 0 between tracks
        self._paused = False
        self._sports: dict[int, str | None] = {}
        self._zoned: set[bool] = set()  # whether the times so far had a zone

    def set_sport(self, name: object) -> None:
        """Name the sport of the track that is open, or else of the next."""
        self._sports[self._tracks[TRACK] + (not self._segments[TRACK])] = known_sport(name)

    def end_track(self) -> None:
        self._sports.pop(self._tracks[TRACK] + 1, None)  # of a track without points
        self._segments[TRACK] = self._segments[ROUTE] = 0

    def end_segment(self) -> None:
        self._paused = True

    def point(
        self, place: int, kind: str, lat: object, lon: object, time: object, height: object = None, *readings: object
    ) -> Row | None:
        """Make a row from numbers or their text, or account for the lack of one. `readings` follow `numbers`."""
        try:
            y, x = to_number(lat), to_number(lon)
        except ValueError:
            y = x = math.inf
        if not (-90 <= y <= 90 and -180 <= x <= 180 and (y or x)):
            if math.isinf(y) or math.isinf(x):
                self.source.reject(place, "the position is not a pair of numbers. Repair it")
            elif math.isnan(y) or math.isnan(x) or y == x == 0:
                self.source.skipped[NO_POSITION] += 1
            else:
                self.source.reject(
                    place, "the latitude is outside -90 to 90, or the longitude outside -180 to 180. Repair it"
                )
            return None
        if kind == WAYPOINT or not self._segments[kind]:
            self._tracks[kind] += 1
            self._segments[kind] = 1
        elif kind == TRACK and self._paused:
            self._segments[kind] += 1
        if kind == TRACK:
            self._paused = False
        return (place, kind, self._tracks[kind], self._segments[kind], time, y, x, height, *readings)

    def time(self, value: Any) -> Time:
        """Milliseconds since 1970, from a datetime or ISO 8601 text. A time without a zone is counted on its clock."""
        try:
            moment = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        except (ValueError, TypeError):
            tidy = "" if value is None else re.sub(r"\s*UTC", "Z", str(value)[:100].upper()).strip()
            return self._checked(math.nan) if tidy == value != "" else self.time(tidy) if tidy else None
        self._zoned.add(zoned := moment.tzinfo is not None)
        return self._checked((moment - (_EPOCH if zoned else _NAIVE_EPOCH)) // _MILLISECOND)

    def epoch(self, value: object, unit: int, start: int = 0) -> Time:
        """Milliseconds since 1970, from a count of `unit` milliseconds since `start`."""
        return None if value is None else self._checked(start + reading(value) * unit)

    def _checked(self, time: float) -> Time:
        if _YEAR_1 <= time < _YEAR_10000:
            return round(time)
        self.source.omitted.add("unreadable times")
        return None

    def dated(self, events: Iterable[Row | ClockStart | None]) -> Iterator[Row]:
        """Turn each time `SinceStart` into a full one. The first start that is known serves the rows before it too."""
        start: int | None = None
        waiting: list[Row] = []
        for event in chain(filter(None, events), [ClockStart(None)]):
            if isinstance(event, ClockStart):
                start = event.time
            else:
                waiting.append(event)
                if start is None and type(waiting[0][4]) is SinceStart and len(waiting) <= MAX_UNDATED:
                    continue
            for row in waiting:
                if type(row[4]) is not SinceStart:
                    yield row
                    continue
                if start is None:
                    self.source.omitted.add("times without a date")
                yield *row[:4], None if start is None else self.epoch(row[4], 1, start), *row[5:]
            waiting.clear()

    def note(self, seen: Collection[str], read: Collection[str] | None = None) -> None:
        """Record the fields that were seen and left. If those that were `read` are given, the nameless ones too."""
        left = (_LEFT.get(name, read is not None and name not in read and OTHER_FIELDS) for name in seen)
        self.source.omitted.update(what for what in left if what and not (what == ELEVATION and self.keeps_heights))

    def lines(self, stream: BinaryIO) -> Iterator[tuple[int, str, bool]]:
        """Each line of a log that is not blank: its number, its stripped text, and whether a line end follows it."""
        text, done = Text(stream, self.source.name, self.source.options.encoding or "utf-8"), 0
        while not text.ended:
            lines = text.read_lines(limits.MIB).splitlines(keepends=True)
            for number, line in enumerate(lines, done + 1):
                if stripped := line.strip(b" \t\r\n\x1a\0"):
                    yield number, stripped.decode(errors="replace"), line[-1] in b"\r\n"
            done += len(lines)
            limits.check_line(self.source.name, done + 1, len(text.rest))

    def fill(self, rows: Iterable[Row | None], extras: Sequence[pa.Field] = (), sport: bool = False) -> None:
        """Give the source these rows. Its times are in UTC, unless none of the first has a zone."""
        groups = self._columns(filter(None, rows), 8 + len(self.numbers) + len(extras))
        source, first = self.source, list(islice(groups, 1))
        time = pa.timestamp("ms", None if self._zoned == {False} else "UTC")
        types = STRUCTURE | {"time": time, "lat": pa.float64(), "lon": pa.float64()}
        elevation = ELEVATION if self.keeps_heights else None
        types |= {elevation: pa.float64()} if elevation else {}
        types |= {name: _number_type(name) for name in self.numbers}
        source.schema = pa.schema([*types.items(), *extras, *[(SPORT, pa.string())] * sport])
        source.geometry = Geometry(kind="kind", track="track", segment="segment", elevation=elevation)
        source.is_track, source.with_position = True, (SPORT,) * sport
        source.chunks = map(self._chunk, chain(first, groups))

    def _columns(self, rows: Iterator[Row], width: int) -> Iterator[list[Any]]:
        while cells := list(chain.from_iterable(islice(rows, _CHUNK_ROWS))):  # flat, to spare the collector
            yield [self._times(cells[at::width]) if at == 4 else cells[at::width] for at in range(width)]

    def _times(self, times: list[Time | str]) -> Any:
        """Text is left until now, since Arrow reads a whole column of the usual spelling many times faster."""
        with suppress(pa.ArrowException):
            counted = pa.array(times, pa.string()).cast(pa.timestamp("ms", "UTC")).cast(pa.int64())
            if _YEAR_1 <= (plain := np.asarray(counted.fill_null(0))).min() <= plain.max() < _YEAR_10000:
                return counted
        return [self.time(time) if isinstance(time, str) else time for time in times]

    def _chunk(self, values: list[Any]) -> Chunk:
        places, kinds, tracks, segments, times, lats, lons, heights, *rest = values
        columns = [kinds, tracks, segments, times, lats, lons]
        if self.keeps_heights:
            metres = np.array(list(map(reading, heights)))
            self.source.omitted.update(["unreadable heights"] if np.isinf(metres).any() else [])
            columns.append(pa.array(metres, mask=~np.isfinite(metres)))
        for name, readings in zip(self.numbers, rest, strict=False):
            array, all_usable = bounded_numbers(readings, name)
            self.source.omitted.update([] if all_usable else ["impossible sensor readings"])
            columns.append(array)
        columns += rest[len(self.numbers) :]
        if SPORT in self.source.schema.names:
            columns.append([self._sports.get(n) if k == TRACK else None for k, n in zip(kinds, tracks, strict=True)])
        return Chunk(pa.record_batch(columns, schema=self.source.schema), places)


def cut_short(source: Source) -> DataError:
    return DataError(f"{source.name}: the file ends in the middle, so it looks cut short. Copy or export it again.")


def known_sport(name: object) -> str | None:
    """Our word for a sport, or None.

    >>> known_sport("Trail Run"), known_sport("Biking"), known_sport("to the office")
    ('trail_running', 'cycling', None)
    """
    return _SPORT_NAMES.get(re.sub("[^a-z]", "", str(name).lower()))


def bounded_numbers(values: Sequence[object], name: str) -> tuple[pa.Array, bool]:
    """Round the values of one of `NUMBERS` and blank the impossible ones. Tell whether all were usable or missing."""
    if values.count(None) == len(values):
        return pa.nulls(len(values), _number_type(name)), True
    low, high, decimals = NUMBERS[name]
    numbers = {value: reading(value) for value in set(values)}
    array = np.array([numbers[value] for value in values]).clip(-1e9, 1e9).round(decimals)
    usable = (array >= low) & (array <= high)
    missing = np.isnan(array) | (array == 0)  # a strap that has lost contact reports a heart rate of 0
    return pa.array(np.where(usable, array, 0), mask=~usable).cast(_number_type(name)), bool(np.all(usable | missing))


def to_number(value: Any) -> float:
    """Read a number or its text, with a decimal point or comma. Nothing at all is NaN.

    >>> to_number(" -3.1e-05"), to_number("48,5"), to_number("")
    (-3.1e-05, 48.5, nan)
    """
    try:
        if value is not True and value is not False:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        if value is None:
            return math.nan
        if isinstance(value, str):
            return float(value.replace(",", ".")) if value.strip() else math.nan
    raise ValueError("not a number")


def reading(value: object) -> float:
    """Read a sensor's value. What is not a number is infinite, and so outside every sensor's range."""
    try:
        return to_number(value)
    except ValueError:
        return math.inf


def _number_type(name: str) -> pa.DataType:
    return pa.float64() if NUMBERS[name][2] else pa.int64()
