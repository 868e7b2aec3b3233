"""Garmin Training Center XML: activities and courses. Read only."""

from collections.abc import Iterator
from typing import BinaryIO

from geodp.formats.model import Source
from geodp.formats.tracks import TRACK, WAYPOINT, Row, TrackLog
from geodp.formats.xmlwalk import walk_xml

_KINDS = {"Trackpoint": TRACK, "CoursePoint": WAYPOINT}
_READ = {"Position", "LatitudeDegrees", "LongitudeDegrees", "Time", "HeartRateBpm", "Value", "Cadence", "RunCadence"}
_READ |= {"Watts", "Extensions", "TPX"}


def read(stream: BinaryIO, source: Source) -> None:
    """Read each activity or course as a track, each of its <Track>s as a segment, and course points as waypoints."""
    log = TrackLog(source, ("heart_rate", "cadence", "power"))
    log.fill(_rows(stream, log), sport=True)


def _rows(stream: BinaryIO, log: TrackLog) -> Iterator[Row | None]:
    seen, in_points = set[str](), set[str]()
    elements = walk_xml(stream, log.source, "TrainingCenterDatabase", _KINDS)
    for tag, _, _, outer, line, _, fields in elements:
        seen.add(tag)
        if sport := outer.get("Sport"):
            log.set_sport(sport)
        if tag in _KINDS:
            in_points.update(fields)
            get = fields.get
            position, time = (get("LatitudeDegrees"), get("LongitudeDegrees")), get("Time")
            # Version 2 wraps the heart rate in a <Value>; version 1 does not.
            readings = get("Value") or get("HeartRateBpm"), get("Cadence") or get("RunCadence"), get("Watts")
            yield log.point(line, _KINDS[tag], *position, time, get("AltitudeMeters"), *readings)
        elif tag == "Track":
            log.end_segment()
        elif tag in ("Activity", "Course", "Run"):
            log.end_track()
    log.note(seen)
    log.note(in_points, _READ)
