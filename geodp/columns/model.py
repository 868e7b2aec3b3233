"""How a table spells a position and a time, and what is read from them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from geodp.columns.values import Floats, Mask

OR_DROP = "or pass --on-invalid drop to leave such rows out."
NO_FIX = 0x7FFF_FFFF  # the largest 32-bit integer, which devices write in a scaled column
EPOCHS = 1e8, 5e9  # the Unix times that are plausible: 1973 to 2128
SERIALS = 25_569, 60_000  # a spreadsheet's day numbers for 1970 and for 2064


@dataclass(frozen=True)
class Pair:
    """Where a row keeps one position, and in which notation. `lat` and `lon` are equal where it is one cell."""

    lat: str
    lon: str
    crs: str | None = None  # None is WGS 84
    projected: bool = False  # `lat` is y and `lon` is x
    mark: str | None = None  # the decimal mark of projected text, whose thousands may be grouped
    scale: float = 1.0  # steps to a degree: 1e7 for E7
    integers: bool = False  # the names state the scale, so reports are written in it too
    packed: bool = False  # degrees and minutes run together, as in NMEA's ddmm.mmmm
    lat_side: str | None = None  # a column of N and S
    lon_side: str | None = None
    lat_parts: tuple[str, ...] = ()  # columns of minutes and of seconds
    lon_parts: tuple[str, ...] = ()
    form: str = ""  # of one cell, such as "POINT ({lon} {lat})"

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that the position is read from."""
        names = (self.lat, self.lon, self.lat_side, self.lon_side, *self.lat_parts, *self.lon_parts)
        return tuple(dict.fromkeys(name for name in names if name is not None))


class Positions(NamedTuple):
    """WGS 84 degrees, NaN where missing or invalid. `problem` is the rule and the fix for the first invalid row."""

    lat: Floats
    lon: Floats
    invalid: Mask
    problem: str | None


@dataclass(frozen=True)
class Spelling:
    """How one column holds its times.

    Digits are such as 20240501, an epoch is Unix time, a serial is a spreadsheet's day number, and a count is of `unit`
    seconds from anywhere. A part repeats after `cycle` seconds, as the hour alone or the weekday does.
    """

    kind: Literal["typed", "iso", "text", "digits", "epoch", "serial", "count", "part", "unreadable"]
    dated: bool = True
    timed: bool = True
    zone: str = ""  # as the cells or their type state it; "?" if it is not known
    orders: tuple[str, ...] = ("ymd",)  # more than one where the sample cannot tell day from month, likeliest first
    digits: int = 0
    unit: int = 1  # for an epoch, the steps to a second, or 0 if the sample had none
    cycle: int = 0


UNREADABLE = Spelling("unreadable")


@dataclass(frozen=True)
class Clock:
    """One time in each row: a column, or a column of dates and one of times of day."""

    columns: tuple[str, ...]
    spellings: tuple[Spelling, ...]

    @property
    def readable(self) -> bool:
        return all(spelling.kind != "unreadable" for spelling in self.spellings)

    @property
    def dated(self) -> bool:
        return self.readable and self.spellings[0].dated

    @property
    def timed(self) -> bool:
        return self.readable and self.spellings[-1].timed

    @property
    def zoned(self) -> bool:
        return self.spellings[-1].zone not in ("", "?")


class Times(NamedTuple):
    """Seconds since 1970 in UTC, or since midnight without a date; and the seconds by which the wall clock is ahead."""

    seconds: Floats  # NaN where there is no time
    offsets: Floats | float = np.nan  # NaN where no zone is stated

    @property
    def wall(self) -> Floats:
        return self.seconds + np.nan_to_num(self.offsets)


def epoch_unit(numbers: Floats) -> Floats:
    """Tell seconds, milliseconds, microseconds and nanoseconds apart by size."""
    return np.asarray(1000.0 ** np.searchsorted([1e10, 1e13, 1e16], numbers))
