"""Garmin FIT activities, courses, segments and saved locations, through fitdecode. Read only."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from geodp.errors import DataError, GeodpError, import_extra
from geodp.formats.model import Source
from geodp.formats.tracks import MAX_UNDATED, SENSORS, TRACK, WAYPOINT, ClockStart, Row, SinceStart, TrackLog, cut_short

_KINDS = {"record": TRACK, "segment_point": TRACK, "course_point": WAYPOINT, "location": WAYPOINT}
_LOCATION = 29  # the message of a watch's saved locations, which Garmin's published profile leaves out
_LOCATION_FIELDS = {0: "name", 1: "position_lat", 2: "position_long", 4: "altitude", 253: "timestamp"}
_FIT_EPOCH = 631_065_600_000  # 31 December 1989, in milliseconds since 1970
_FIRST_DATE = 0x10000000  # a smaller timestamp counts seconds since the device was switched on
_READ = {"timestamp", "position_lat", "position_long", *SENSORS}
_DEGREES = 180 / 2**31  # in a semicircle
_SUB_SPORTS: dict[object, str] = {("running", "trail"): "trail_running", ("cycling", "mountain"): "mountain_biking"}


def read(stream: BinaryIO, source: Source) -> None:
    """Read the records as a track, with a new segment after each stop of the timer, and single places as waypoints."""
    log, source.unit = TrackLog(source, SENSORS), "message"
    rows = log.dated(_rows(_messages(stream, source), log))
    first = list(islice(rows, MAX_UNDATED))  # many devices name the sport only at the end
    log.fill(chain(first, rows), sport=True)


def _messages(stream: BinaryIO, source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    fitdecode = import_extra("fitdecode", "fit", "Reading a FIT file")
    checks = {"check_crc": fitdecode.CrcCheck.RAISE, "error_handling": fitdecode.ErrorHandling.IGNORE}
    try:
        for frame in fitdecode.FitReader(stream, **checks):
            if frame.frame_type == fitdecode.FIT_FRAME_DATA:
                yield _message(frame)
    except fitdecode.FitEOFError:
        raise cut_short(source) from None
    except (GeodpError, OSError, EOFError):
        raise
    except Exception:  # on damaged bytes, fitdecode also fails with errors that are not its own
        raise DataError(f"{source.name} is not a FIT file, or it is damaged. Copy or export it again.") from None


def _message(frame: Any) -> tuple[str, dict[str, Any]]:
    backwards = frame.fields[::-1]  # so that the device's own field wins over an app's field of the same name
    if frame.global_mesg_num != _LOCATION:
        return frame.name, {field.name: field.value for field in backwards if field.value is not None}
    known = (field for field in backwards if field.raw_value is not None)
    fields = {_LOCATION_FIELDS.get(field.def_num, "unknown"): field.raw_value for field in known}
    if isinstance(fields.get("altitude"), int | float):
        fields["altitude"] = fields["altitude"] / 5 - 500  # as every FIT altitude is stored
    return "location", fields


def _rows(messages: Iterator[tuple[str, dict[str, Any]]], log: TrackLog) -> Iterator[Row | ClockStart | None]:
    seen: set[str] = set()
    in_points: set[str] = set()
    sports: set[object] = set()
    for place, (message, fields) in enumerate(messages, 1):
        seen.add("unknown" if message.startswith("unknown") else message)
        if kind := _KINDS.get(message):
            in_points.update(fields)
            lat, lon = _degrees(fields.get("position_lat")), _degrees(fields.get("position_long"))
            time, height = _time(fields.get("timestamp"), log), fields.get("enhanced_altitude", fields.get("altitude"))
            yield log.point(place, kind, lat, lon, time, height, *map(fields.get, SENSORS))
        elif "position_lat" in fields:
            log.source.skipped["positions outside the records, such as a camera's gps_metadata"] += 1
        elif message == "timestamp_correlation":
            now, since = _time(fields.get("timestamp"), log), _time(fields.get("system_timestamp"), log)
            if type(now) is int and type(since) is SinceStart:
                yield ClockStart(now - since)
        elif message == "event" and fields.get("event") == "timer" and fields.get("event_type") == "start":
            log.end_segment()
        elif message in ("sport", "session", "course") and (sport := fields.get("sport")):
            sports.add(sport)
            log.set_sport("multisport" if len(sports) > 1 else _SUB_SPORTS.get((sport, fields.get("sub_sport")), sport))
        elif message == "file_id":  # FIT files may be chained
            sports.clear()
            log.end_track()
            yield ClockStart(None)
    log.note(seen - {"course", "activity"})  # messages, and not the fields of those names
    log.note(in_points, _READ)


def _time(stamp: object, log: TrackLog) -> int | None:
    if not isinstance(stamp, int):
        return log.time(stamp)
    return SinceStart(stamp * 1000) if stamp < _FIRST_DATE else log.epoch(stamp, 1000, _FIT_EPOCH)


def _degrees(semicircles: object) -> object:
    return semicircles * _DEGREES if isinstance(semicircles, int) else semicircles
