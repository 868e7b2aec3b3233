"""The .rec files of the OwnTracks Recorder: a time, a topic and a JSON message on each line. Read only."""

import json
from collections.abc import Iterator
from typing import Any, BinaryIO

from geodp.formats.model import Source
from geodp.formats.tracks import TRACK, WAYPOINT, Row, TrackLog, cut_short


def read(stream: BinaryIO, source: Source) -> None:
    """Read locations and transitions as one track, and regions as waypoints."""
    log = TrackLog(source)
    log.fill(_rows(stream, log))


def _rows(stream: BinaryIO, log: TrackLog) -> Iterator[Row | None]:
    for number, line, ended in log.lines(stream):
        message = _message(line)
        if message is None:
            if not ended:
                raise cut_short(log.source)
            log.source.reject(number, "the line does not end in a JSON message. Repair it")
            continue
        log.note(message, ("_type", "tst", "lat", "lon"))
        kind = WAYPOINT if message.get("_type") == "waypoint" else TRACK
        # The line starts with the time of receipt, which can be hours after the fix.
        time = log.epoch(message["tst"], 1000) if "tst" in message else log.time(line.partition("\t")[0])
        yield log.point(number, kind, message.get("lat"), message.get("lon"), time, message.get("alt"))


def _message(line: str) -> dict[str, Any] | None:
    if line.count("\t") >= 2 and "{" not in line:  # a topic with a plain payload, such as a last will
        return {}
    try:
        message: dict[str, Any] = json.loads("{" + line.partition("{")[2], strict=False)
    except (ValueError, RecursionError):
        return None
    return message
