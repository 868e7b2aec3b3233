"""Read a table's times as seconds, and publish them. A cell leaves only if all of it is understood as a time.

`time_formats` reads what is not ISO 8601, and `wall_clock` knows zones and rounding. Each is imported when needed.
"""

from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns.model import EPOCHS, SERIALS, Clock, Spelling, Times, epoch_unit
from geodp.columns.names import argument, label
from geodp.columns.values import DAY, Floats, Mask, Table, has_value, lengths, plain, read_numbers, try_cast, where
from geodp.errors import DataError, GeodpWarning, UsageError, warn
from geodp.formats.cells import cell_text, is_text, to_flags, to_floats

_YEARS = -30_610_224_000, 253_402_128_000  # from 1000 to 9999, in seconds since 1970
_TICKS = {"day": 1 / DAY, "s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NEVER = r"^(-1|0[0 .:TZ-]*|0001-01-01.*)$"  # what devices and databases write for "no time"


def check_clock(names: list[str], clock: Clock, period: float | None, place: str) -> None:
    """Refuse a clock that cannot be read, or whose ambiguity would change the result.

    `names` are all the columns, and `period` is that of the thinning or grouping: None where the date itself is needed.
    """
    name, typed = label(names, clock.columns[0]), argument(names, clock.columns[0])
    if not clock.readable:
        raise DataError(
            f"{place}: {name} looks like a time, but cannot be read as one. Write it as 2024-05-01T07:00:00, or leave "
            f"it out with --drop {typed}. If it counts seconds, pass --time {typed}."
        )
    if period is None and not clock.dated:
        raise DataError(f"{place}: {name} holds no date. Name a column that does with --time, or --time DATE+TIME.")
    if period is None and clock.spellings[-1].zone == "?":
        message = f"{place}: the zone in {name} is unknown or has several meanings, so its times go without one."
        warn(f"{message} Replace it with an offset such as +01:00.", GeodpWarning)
    if period is None or DAY % period:
        _check_order(names, clock, f"{place}: ")


def _check_order(names: list[str], clock: Clock, place: str = "") -> None:
    if len(orders := clock.spellings[0].orders) > 1:
        name, typed = label(names, clock.columns[0]), "+".join(argument(names, column) for column in clock.columns)
        choices = " or ".join(f"--time {typed}:{order}" for order in sorted(orders))
        raise DataError(f"{place}the dates in {name} do not show which number is the day. Pass {choices}.")


def zone_of(name: str) -> ZoneInfo:
    """Look up a time zone such as "Europe/Berlin"."""
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise UsageError("--timezone takes a zone's name, such as Europe/Berlin or America/Chicago.") from None


def read_times(rows: Table, clock: Clock) -> Floats:
    """Give seconds since 1970 in UTC, or since midnight without a date; NaN where missing or unreadable.

    Fractions of a second are kept, to a microsecond. A time without a zone is taken as UTC.
    """
    return _joined(_read_each(rows, clock)).seconds


def read_clock(rows: Table, clock: Clock, timezone: str | None = None) -> Times:
    """Give seconds with the offsets of the wall clock of `timezone`, or else of the one they were written in."""
    from geodp.columns.wall_clock import on_wall

    return on_wall(rows, clock, _joined(_read_each(rows, clock)), zone_of(timezone) if timezone else None)[0]


def release_times(
    rows: Table, clock: Clock, period: float | None = None, timezone: str | None = None
) -> tuple[dict[str, pa.Array], Floats, Mask]:
    """Give a clock's cells as they may be published, their seconds, and which rows hold something that is no time.

    Without a `period`, a cell stays as it is if all of it is a plausible time. With one, it is rounded down on the wall
    clock; text becomes ISO 8601, and typed columns and Unix times keep their type. Every other cell becomes null.

    Examples
    --------
    >>> rows = pa.table({"at": ["27.10.2024 02:20:07 +01:00", "48.137"]})
    >>> cells, _, unreadable = release_times(rows, Clock(("at",), (Spelling("text", orders=("dmy",)),)), 3600)
    >>> cells["at"].to_pylist(), unreadable.tolist()
    (['2024-10-27T02:00:00+01:00', None], [False, True])
    """
    own = _read_each(rows, clock)
    times, arrays = _joined(own), [plain(rows.column(name)) for name in clock.columns]
    if period is None:
        published = [where(array, ~np.isnan(one.seconds)) for array, one in zip(arrays, own, strict=True)]
    else:
        from geodp.columns.wall_clock import on_wall, round_down, write_rounded

        _check_order(rows.schema.names, clock)
        times, zone = on_wall(rows, clock, times, zone_of(timezone) if timezone else None)
        times = round_down(times, zone, period if clock.timed else max(period, DAY))
        published = [write_rounded(*column, times, period) for column in zip(arrays, clock.spellings, strict=True)]
    cells, unreadable = {}, np.zeros(len(rows), np.bool_)
    for name, how, array, one, new in zip(clock.columns, clock.spellings, arrays, own, published, strict=True):
        cells[name] = new.cast(kind) if is_text(kind := rows.schema.field(name).type) else new
        if how.kind != "typed" and (lost := np.isnan(one.seconds)).any():
            rest = array.filter(lost)
            unreadable[lost] |= has_value(rest) & ~to_flags(pc.match_substring_regex(cell_text(rest), _NEVER))
    return cells, times.seconds, unreadable


def _read_each(rows: Table, clock: Clock) -> list[Times]:
    parts = zip(clock.columns, clock.spellings, strict=True)
    return [read_column(plain(rows.column(name)), how) for name, how in parts]


def _joined(parts: list[Times]) -> Times:
    return parts[0] if len(parts) == 1 else Times(parts[0].wall + parts[1].seconds, parts[1].offsets)


def read_column(array: pa.Array, spelling: Spelling) -> Times:
    """Read one plain column. The offsets of ISO 8601 are left for `wall_clock.on_wall` to look up."""
    if spelling.kind == "typed":
        unit = {pa.date32(): "day", pa.date64(): "ms"}.get(array.type) or array.type.unit
        ticks = to_floats(array.view(pa.int64() if array.type.bit_width == 64 else pa.int32()))
        return Times(_within(ticks / _TICKS[unit], *_YEARS))
    if spelling.kind == "iso" and (stamps := _parse_iso(array, spelling.zone)) is not None:
        return read_column(stamps, Spelling("typed"))
    if spelling.kind in ("iso", "text", "digits"):
        from geodp.columns.time_formats import read_digits, read_text

        return read_digits(array, spelling) if spelling.digits else read_text(array, spelling)
    if spelling.kind == "unreadable":
        return Times(np.full(len(array), np.nan))
    if spelling.cycle > DAY:  # a weekday says which day it is, in any language, but not when
        return Times(np.where(has_value(array), 0.0, np.nan))
    numbers = read_numbers(array).values
    if spelling.kind == "epoch":
        return Times(_within(numbers / (spelling.unit or epoch_unit(numbers)), *EPOCHS), 0.0)
    if spelling.kind == "serial":
        return Times(np.round((_within(numbers, *SERIALS) - SERIALS[0]) * DAY, 3))
    return Times(_within(numbers * spelling.unit, *((0, spelling.cycle) if spelling.cycle else (-1e15, 1e15))))


def _within(values: Floats, low: float, high: float) -> Floats:
    if low <= values.min(initial=low) and values.max(initial=high) <= high:
        return values
    return np.where((values >= low) & (values <= high), values, np.nan)


def _parse_iso(text: pa.Array, zone: str) -> pa.Array | None:
    """Parse ISO 8601 at Arrow's speed, or give None unless every cell is that, and has a zone only if `zone` does."""
    text, utc = where(text, lengths(text) > 0), "UTC" if zone else None
    if zone.endswith("UTC"):
        text = pc.replace_substring(text, zone, "Z")
    if (stamps := try_cast(text, pa.timestamp("us", utc))) is not None:
        return stamps
    stamps = try_cast(text, pa.timestamp("ns", utc))
    return None if stamps is None else stamps.cast(pa.timestamp("us", utc), safe=False)
