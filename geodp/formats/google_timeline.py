"""Google location history: Records.json, semantic history, Timeline Edits.json and the phones' exports. Read only."""

import re
from collections.abc import Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from geodp.errors import NoPositionsError
from geodp.formats.jsonwalk import JsonWalk
from geodp.formats.model import Source
from geodp.formats.streams import Text, peek
from geodp.formats.tracks import TRACK, WAYPOINT, Row, Time, TrackLog, to_number

END, MODE, PLACE = "end_time", "mode", "place"

_MODES = re.compile(
    "walking|running|cycling|hiking|motorcycling|flying|skiing|snowboarding|skating|sailing|boating|swimming|still|"
    "on_(foot|bicycle)|in_(passenger_vehicle|vehicle|taxi|bus|train|subway|tram|ferry|cablecar|funicular|wheelchair)"
)
_LABEL = re.compile("(?:type_|inferred_)?(home|work)")
_E7_KEYS = (("latitudeE7", "longitudeE7"), ("latE7", "lngE7"), ("centerLatE7", "centerLngE7"))
_NUMBER = r"([-+]?\d{1,3}(?:\.\d+)?(?:[eE][-+]?\d+)?)"
_PAIR = re.compile(rf"(?:geo:)?{_NUMBER}[^\d,]{{0,6}},\s*{_NUMBER}[^\d,]{{0,6}}")  # any mangling of the degree sign
_EDITS = frozenset({"inferredSemanticSegment", "userEditedSemanticSegment"})
_READ = {"latitudeE7", "longitudeE7", "lat", "lng", "lon", "LatLng", "latLng", "point", "position", "timelinePath"}
_READ |= {"timestamp", "timestampMs", "startTime", "endTime", "rawSignal", *_EDITS}

# A position as Google spells it (an object with E7 keys, or text), its kind and its time.
_Sighting = tuple[object, str, Time]


def read(stream: BinaryIO, source: Source) -> None:
    """Read raw fixes as one track, each journey or path as a track, and each visit as a waypoint with its end."""
    log, extras = TrackLog(source), []
    if b'"locations"' not in peek(stream)[:100]:  # Records.json has neither visits nor journeys
        extras = [pa.field(END, pa.timestamp("ms", "UTC")), pa.field(MODE, pa.string())]
        extras += [pa.field(PLACE, pa.string())] * source.options.places
    walk = JsonWalk(Text(stream, source.name, source.options.encoding or "utf-8"))
    log.fill(_rows(walk, log, len(extras)), extras)
    source.with_position = (END,) if extras else ()


def _rows(walk: JsonWalk, log: TrackLog, extras: int) -> Iterator[Row | None]:
    known = False
    for section in _sections(walk):
        if section in _READERS and walk.peek() == "[":
            known = True
            log.end_track()
            yield from _section(walk, log, section, extras)
        elif section == "userLocationProfile":
            log.note(profile := {section: walk.value()})
            for place in _children(_child(profile, section), "frequentPlaces") if extras > 2 else ():
                if label := _word(place.get("label"), _LABEL, 1):
                    lat, lon = _degrees(place.get("placeLocation"))
                    yield log.point(walk.line, WAYPOINT, lat, lon, None, None, None, None, label)
        else:
            log.source.omitted.add("other sections")
            walk.skip()
    if not known:
        raise NoPositionsError(f"{walk.name}: this is not a Google location history. Name its format with --format.")


def _sections(walk: JsonWalk) -> Iterator[str]:
    while first := walk.peek():
        yield from walk.members() if first == "{" else ["semanticSegments"]  # iOS exports the bare list


def _section(walk: JsonWalk, log: TrackLog, section: str, extras: int) -> Iterator[Row | None]:
    previous, was_segment = None, False
    for line, entry in walk.items():
        if not isinstance(entry, dict):
            log.source.reject(line, "this entry is not a JSON object. Repair it")
            continue
        if entry.keys() != previous:
            log.note(previous := entry.keys(), _READ)
        if was_segment:  # a raw fix that follows a journey is no part of it
            log.end_track()
        was_segment = not _EDITS.isdisjoint(entry)
        found = [(_degrees(position), kind, time) for position, kind, time in _READERS[section](entry, log)]
        height = _height(entry) if log.keeps_heights else None
        for position, kind, time in [one for one in found if one[0] != (None, None)] or [((None, None), TRACK, None)]:
            more = _details(entry, kind, log)[:extras] if extras else ()
            yield log.point(line, kind, *position, time, height, *more)


def _details(entry: dict[str, Any], kind: str, log: TrackLog) -> tuple[Time, str | None, str | None]:
    """The end and the label of a visit, or the mode of a journey."""
    entry = next((_child(entry, key) for key in _EDITS if key in entry), entry)
    segment = _child(entry, "segment") or entry
    if kind == TRACK:
        mode = _child(segment, "activity", "topCandidate").get("type")
        return None, _word(mode or _child(entry, "activitySegment").get("activityType"), _MODES), None
    visit = _child(entry, "placeVisit")
    end = _time(_child(visit, "duration"), "endTimestamp", log) if visit else log.time(entry.get("endTime"))
    place = _child(visit, "location") or _child(segment, "visit", "topCandidate")
    return end, None, _word(place.get("semanticType"), _LABEL, 1)


def _word(value: object, known: re.Pattern[str], group: int = 0) -> str | None:
    return match[group] if (match := known.fullmatch(str(value).lower().replace(" ", "_"))) else None


def _record(entry: dict[str, Any], log: TrackLog) -> list[_Sighting]:
    return [(entry, TRACK, _time(entry, "timestamp", log))]


def _raw_signal(entry: dict[str, Any], log: TrackLog) -> list[_Sighting]:
    if not (fix := _child(entry, "position")):
        return []
    log.note(fix, _READ)
    return [(fix.get("LatLng") or fix.get("latLng") or fix.get("point"), TRACK, _time(fix, "timestamp", log))]


def _timeline_object(entry: dict[str, Any], log: TrackLog) -> list[_Sighting]:
    """An entry of the monthly semantic history."""
    log.end_track()
    visit = _child(entry, "placeVisit")
    event = visit or _child(entry, "activitySegment")
    start, end = (_time(_child(event, "duration"), key, log) for key in ("startTimestamp", "endTimestamp"))
    fixes = _children(_child(event, "simplifiedRawPath"), "points")
    path: list[_Sighting] = [(fix, TRACK, _time(fix, "timestamp", log)) for fix in fixes]
    if visit:
        place = _child(visit, "location")
        return [(place if "latitudeE7" in place else visit, WAYPOINT, start), *path]
    path = path or [(point, TRACK, None) for point in _children(_child(event, "waypointPath"), "waypoints")]
    return [(event.get("startLocation"), TRACK, start), *path, (event.get("endLocation"), TRACK, end)]


def _semantic_segment(entry: dict[str, Any], log: TrackLog) -> list[_Sighting]:
    """An entry of the Timeline that phones export."""
    log.end_track()
    start, end = log.time(entry.get("startTime")), log.time(entry.get("endTime"))
    activity = _child(entry, "activity")
    sightings: list[_Sighting] = [
        (_child(entry, "visit", "topCandidate").get("placeLocation"), WAYPOINT, start),
        (activity.get("start"), TRACK, start),
        *((step.get("point"), TRACK, _step_time(step, start, log)) for step in _children(entry, "timelinePath")),
        (activity.get("end"), TRACK, end),
    ]
    return [(at.get("latLng", at) if isinstance(at, dict) else at, kind, time) for at, kind, time in sightings]


def _timeline_edit(entry: dict[str, Any], log: TrackLog) -> list[_Sighting]:
    """An entry of Timeline Edits.json: a raw signal, a visit or journey, or a summary of frequent places."""
    if edit := _child(entry, "inferredSemanticSegment") or _child(entry, "userEditedSemanticSegment"):
        segment = _child(edit, "segment")
        log.note(segment)
        return _semantic_segment({**edit, "segment": None, **segment}, log)
    return _raw_signal(_child(entry, "rawSignal", "signal"), log)


_READERS = {
    "locations": _record,
    "rawSignals": _raw_signal,
    "timelineObjects": _timeline_object,
    "semanticSegments": _semantic_segment,
    "timelineEdits": _timeline_edit,
}


def _degrees(position: object) -> tuple[object, object]:
    """Take a position apart. What is neither missing nor readable is passed on, to be rejected with its line."""
    if isinstance(position, dict):
        for lat, lon in _E7_KEYS:
            if lat in position:
                return _from_e7(position[lat]), _from_e7(position.get(lon))
        return position.get("lat"), position.get("lng", position.get("lon"))
    if isinstance(position, str) and (match := _PAIR.fullmatch(position)):
        return match[1], match[2]
    return position, position


def _from_e7(value: object) -> object:
    try:
        number = to_number(value)
    except ValueError:
        return value
    return (number - 2**32 if number >= 2**31 else number) / 1e7  # some exports store negative numbers unsigned


def _height(entry: dict[str, Any]) -> object:
    """The height of an entry that is a single fix. Journeys and visits have none."""
    fix = _child(_child(entry, "rawSignal", "signal") or entry, "position") or entry
    return fix.get("altitude", fix.get("altitudeMeters"))


def _time(entry: dict[str, Any], key: str, log: TrackLog) -> Time:
    return log.time(entry[key]) if key in entry else log.epoch(entry.get(key + "Ms"), 1)


def _step_time(step: dict[str, Any], start: int | None, log: TrackLog) -> int | None:
    if "time" in step or start is None:
        return log.time(step.get("time"))
    return log.epoch(step.get("durationMinutesOffsetFromStartTime"), 60_000, start)


def _child(entry: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        entry = value if isinstance(value := entry.get(key), dict) else {}
    return entry


def _children(entry: dict[str, Any], key: str) -> list[dict[str, Any]]:
    values = entry.get(key)
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []
