"""GPX: versions 1.0 and 1.1 in, 1.1 out."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, groupby
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from geodp.formats.cells import cell_text
from geodp.formats.features import coordinates, geometry_of, property_names, structure, xml_text
from geodp.formats.model import Source, Target
from geodp.formats.tracks import (
    NUMBERS,
    RADIUS,
    ROUTE,
    SPORT,
    TRACK,
    WAYPOINT,
    Row,
    TrackLog,
    bounded_numbers,
    known_sport,
)
from geodp.formats.xmlwalk import numbers_in, walk_xml

IN_EXTENSIONS = "points inside extensions, such as gpxx:rpt"

_KINDS = {"wpt": WAYPOINT, "rtept": ROUTE, "trkpt": TRACK}
_NUMBER_TAGS = {
    "heart_rate": ("hr", "heartrate"),
    "cadence": ("cad", "cadence"),
    "power": ("power", "PowerInWatts", "watts"),
    "temperature": ("atemp", "temp", "temperature"),
    RADIUS: (RADIUS,),
}
_PLAIN = frozenset(["gpx", "metadata", "time", "extensions", "TrackPointExtension"])

_HEAD = b"""<?xml version="1.0" encoding="UTF-8"?>
<gpx version="1.1" creator="geodp" xmlns="http://www.topografix.com/GPX/1/1"
 xmlns:gpxtpx="http://www.garmin.com/xmlschemas/TrackPointExtension/v1"
 xmlns:pwr="http://www.garmin.com/xmlschemas/PowerExtension/v1"%s>
"""
_OWN_NAMESPACE = b'\n xmlns:geodp="urn:geodp:radius_m"'
_IN_MEMORY = 1 << 22
_GARMIN = {"temperature": "gpxtpx:atemp", "heart_rate": "gpxtpx:hr", "cadence": "gpxtpx:cad"}  # in the schema's order
_OTHER_TAGS = {"power": "pwr:PowerInWatts", RADIUS: f"geodp:{RADIUS}"}
_POINT_TAGS = {kind: tag for tag, kind in _KINDS.items()}
_ENDS = {WAYPOINT: "", ROUTE: "</rte>\n", TRACK: "</trkseg>\n</trk>\n"}
_STRAVA_SPORTS = {"1": "cycling", "4": "hiking", "9": "running", "10": "walking"}  # in its older exports


def read(stream: BinaryIO, source: Source) -> None:
    """Read waypoints, routes and tracks, with their times, sensor readings and sport."""
    log = TrackLog(source, numbers_in(stream))
    log.fill(_rows(stream, log), sport=True)


def _rows(stream: BinaryIO, log: TrackLog) -> Iterator[Row | None]:
    seen: set[str] = set()
    layout, tags = None, []  # the fields of the last point, and the tag among them for each number
    for tag, parents, attributes, outer, line, text, fields in walk_xml(stream, log.source, "gpx", _KINDS):
        if tag in _KINDS and "extensions" not in parents:
            if fields.keys() != layout:
                seen.update(layout := fields.keys())
                tags = [next(filter(fields.__contains__, _NUMBER_TAGS[name]), "") for name in log.numbers]
            lat, lon, time = attributes.get("lat"), attributes.get("lon"), fields.get("time")
            yield log.point(line, _KINDS[tag], lat, lon, time, fields.get("ele"), *map(fields.get, tags))
        elif tag in _KINDS or "lat" in attributes:
            log.source.skipped[IN_EXTENSIONS] += 1
        elif tag == "trkseg":
            log.end_segment()
        elif tag in ("trk", "rte"):
            log.end_track()
        elif tag == "type" and parents[-1] == "trk":
            log.set_sport(_STRAVA_SPORTS.get(text, text) if "Strava" in outer.get("creator", "") else text)
        else:
            seen.add(tag)
    log.note(seen, _PLAIN.union(*_NUMBER_TAGS.values()))


def write(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> set[str]:
    """Write the rows that have a position, and return the columns with values that GPX has no place for.

    Height, time and numbers go into each point. The user becomes the name of a waypoint, route or track, and the sport
    a track's type. The schema wants waypoints, then routes, then tracks, so the last two wait in temporary files.
    """
    lost: set[str] = set()
    stream.write(_HEAD % (_OWN_NAMESPACE if RADIUS in target.schema.names else b""))
    with SpooledTemporaryFile(_IN_MEMORY) as routes, SpooledTemporaryFile(_IN_MEMORY) as tracks:
        files: dict[str, IO[bytes]] = {WAYPOINT: stream, ROUTE: routes, TRACK: tracks}
        opened: dict[str, tuple[object, ...]] = {}  # the line of each kind that is not closed yet
        runs = (run for rows in batches for run in groupby(_points(rows, target, lost), itemgetter(0)))
        for (kind, track, segment, user, sport), run in runs:
            before, opened[kind] = opened.get(kind), (track, user, sport, segment)
            start = {WAYPOINT: "", ROUTE: f"<rte>\n{user}", TRACK: f"<trk>\n{user}{sport}<trkseg>\n"}[kind]
            if before and before[:3] == (track, user, sport):
                start = "</trkseg>\n<trkseg>\n" if kind == TRACK and before[3] != segment else ""
            elif before:
                start = _ENDS[kind] + start
            files[kind].write((start + "".join(map(itemgetter(1), run))).encode())
            lost.update([SPORT] if sport and kind != TRACK else [])
        for kind in filter(opened.__contains__, (ROUTE, TRACK)):
            files[kind].seek(0)
            shutil.copyfileobj(files[kind], stream)
            stream.write(_ENDS[kind].encode())
    stream.write(b"</gpx>\n")
    return lost


def _points(rows: pa.RecordBatch, target: Target, lost: set[str]) -> Iterator[tuple[tuple[Any, ...], str]]:
    """Each row that has a position: what it is part of, and its XML. Columns that do not fit are added to `lost`."""
    filled = {name for name in property_names(target) if rows[name].null_count < len(rows)}
    texts = {name: cell_text(rows[name]) for name in filled & {target.user, target.time, SPORT, *NUMBERS}}
    lost |= filled - texts.keys()
    for name in texts.keys() & NUMBERS.keys() - {target.user}:
        values, all_usable = bounded_numbers(texts[name].to_pylist(), name)
        texts[name] = values.cast(pa.string())
        lost.update([] if all_usable else [name])
    absent = pa.nulls(len(rows), pa.string())
    users, sports, times = (texts.get(name or "", absent) for name in (target.user, SPORT, target.time))
    lost.update(SPORT for text in sports.unique().to_pylist() if text and not known_sport(text))
    names, types = _element("name", _each(xml_text, users)), _element("type", _each(known_sport, sports))

    def elements(tags: dict[str, str]) -> list[pa.Array]:
        return [absent, *(_element(tag, texts[name]) for name, tag in tags.items() if name in texts)]

    more = _element("extensions", _element("gpxtpx:TrackPointExtension", *elements(_GARMIN)), *elements(_OTHER_TAGS))
    (kinds, tracks, segments), (x, y, z) = structure(geometry_of(target), rows), coordinates(target, rows)
    tag = _each(_POINT_TAGS.get, pa.array(kinds, pa.string()))
    inside = _element("ele", z), _element("time", times), pc.if_else(pc.equal(tag, "wpt"), names, ""), more
    points = _joined("<", tag, ' lat="', y, '" lon="', x, '">', *inside, "</", tag, ">\n")
    places = zip(kinds, tracks, segments, names.to_pylist(), types.to_pylist(), strict=True)
    return compress(zip(places, points.to_pylist(), strict=True), x.is_valid().to_pylist())


def _each(change: Callable[[Any], str | None], texts: pa.Array) -> pa.Array:
    """Change each different text once."""
    coded = texts.dictionary_encode()
    return pa.array(map(change, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _element(tag: str, *content: pa.Array) -> pa.Array:
    """For each row, the element, or "" where it would be empty."""
    text = _joined(*content)
    return pc.if_else(pc.equal(text, ""), "", _joined(f"<{tag}>", text, f"</{tag}>"))


def _joined(*texts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*texts, "", null_handling="replace")
