"""The clock on the wall: its zone, rounding down on it, and writing the rounded times. Text becomes ISO 8601."""

from datetime import datetime, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns.model import Clock, Spelling, Times, epoch_unit
from geodp.columns.time_formats import read_text, zone_offset
from geodp.columns.values import DAY, Floats, Table, distinct, plain, read_numbers, where
from geodp.errors import DataError, GeodpWarning, warn
from geodp.formats.cells import time_text


def on_wall(rows: Table, clock: Clock, times: Times, zone: tzinfo | None) -> tuple[Times, tzinfo | None]:
    """Give times the offsets of `zone`, or else of their type or their text; and the zone, if its rules are known."""
    array, spelling = plain(rows.column(clock.columns[-1])), clock.spellings[-1]
    if not (clock.dated and clock.timed):  # a date alone is in no zone, and a time of day alone has no summer time
        zone = None
    if zone is not None and not clock.zoned and np.isnan(times.offsets).all() and np.isfinite(times.seconds).any():
        message = f"the times state no known zone, so they are read as UTC and moved to {zone}."
        warn(f"{message} If they are local already, leave out --timezone.", GeodpWarning)
    if zone is None and getattr(array.type, "tz", None):
        try:
            zone = pa.scalar(0, array.type).as_py().tzinfo
        except (LookupError, ValueError):
            raise DataError("the times are in a zone that is not known. Name theirs with --timezone.") from None
    if zone is not None:
        return Times(times.seconds, _offsets_in(zone, times.seconds)), zone
    if spelling.kind != "iso" or not spelling.zone or np.ndim(times.offsets):
        return times, None
    endings, index = distinct(pc.binary_slice(array.view(pa.binary()), -len(spelling.zone), 2**31))
    offsets = np.array([zone_offset((ending or b"Z").decode()) for ending in endings])
    return read_text(array, spelling) if np.isnan(offsets).any() else Times(times.seconds, offsets[index]), None


def _offsets_in(zone: tzinfo, seconds: Floats) -> Floats:
    """Ask Python, since Arrow knows no summer time after 2037. Most days have one offset, and are asked about once."""

    def at(moments: list[float]) -> Floats:
        offsets = (datetime.fromtimestamp(moment, zone).utcoffset() for moment in moments)
        return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])

    days, index = distinct(pa.array(np.floor(np.nan_to_num(seconds) / DAY) * DAY))
    offsets = at(days)[index]
    changing = offsets != at([day + DAY for day in days])[index]
    offsets[changing] = at(np.nan_to_num(seconds[changing]).tolist())
    return offsets


def round_down(times: Times, zone: tzinfo | None, period: float) -> Times:
    """Round down on the wall clock. In the hour that comes twice, a time keeps its own offset."""
    wall = np.floor(np.floor(times.wall / period) * period)
    if zone is None:
        return Times(wall - np.nan_to_num(times.offsets), times.offsets)
    seconds = wall - _offsets_in(zone, wall - times.offsets)  # the clocks may have changed since the period began
    return Times(seconds, _offsets_in(zone, seconds))


def write_rounded(like: pa.Array, spelling: Spelling, times: Times, period: float) -> pa.Array:
    """Write rounded times in the place of a column."""
    missing, kind = np.isnan(times.seconds), like.type
    if spelling.cycle and period > spelling.unit and (spelling.cycle > DAY or spelling.cycle % period):
        missing[:] = True  # the hour alone does not say where a period of five hours began
    if spelling.cycle > DAY or spelling.kind == "unreadable":
        return where(like, ~missing)
    is_instant = spelling.kind == "epoch" or getattr(kind, "tz", None)
    seconds = np.where(missing, 0, times.seconds if is_instant else times.wall).astype(np.int64)
    if spelling.kind in ("epoch", "count", "part"):
        steps = np.int64(spelling.unit or epoch_unit(np.nan_to_num(read_numbers(like).values)))
        numbers = seconds * steps if spelling.kind == "epoch" else seconds // steps
        return pa.array(numbers, mask=missing).cast(pa.string()).cast(kind)
    if not (spelling.timed or is_instant):
        seconds -= seconds % DAY
    stamps = pa.array(seconds, pa.timestamp("s"), mask=missing)
    if spelling.kind == "typed":
        return stamps.cast(kind, safe=False)
    coded = stamps.dictionary_encode()
    start, stop = 0 if spelling.dated else len("2024-05-01T"), 19 if spelling.timed else len("2024-05-01")
    text = pc.utf8_slice_codeunits(time_text(coded.dictionary), start, stop).take(coded.indices)
    if not spelling.timed or np.isnan(times.offsets).all():
        return text
    offsets, index = distinct(pa.array(np.broadcast_to(times.offsets, len(text))))
    return pc.binary_join_element_wise(text, pa.array(map(_ending, offsets), pa.string()).take(index), "")


def _ending(offset: float) -> str:
    if not abs(offset) > 0:
        return "Z" if offset == 0 else ""
    return "{}{:02}:{:02}".format("-" if offset < 0 else "+", *divmod(int(abs(offset)) // 60, 60))
