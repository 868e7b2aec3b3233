"""Among several columns of times, join dates with times of day, and choose the time of each position."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from geodp.columns.model import Clock, Pair, Spelling
from geodp.columns.names import SEMICIRCLES, names_only_time, time_role, time_stem, words
from geodp.columns.sample import Sample
from geodp.columns.times import read_times
from geodp.columns.values import Floats, distinct
from geodp.errors import UsageError

_OF_SOMETHING_ELSE = re.compile(  # the dates of a person or a place, whatever their cells show
    r"birth|\bdob\b|\bborn\b|geburt|naissance|nacimiento|nascita|nascimento|出生|生日|生年|생년|рожден|built|founded"
    r"|\bvenue|established|sign ?up|join(ed|ing| date)|member since|expir"
)
_ENDS = (  # of a trip
    re.compile(r"start|begin|pick|orig|\bfrom|depart|check ?out|unlock|\bpu\b|出发|开始|起|上车"),
    re.compile(r"\bend|stop|finish|drop|dest|\bto\b|arriv|return|\bdo\b|到达|结束|终|下车"),
)
_FILLED = 0.9  # the share of positions that have their time


def join_clocks(sample: Sample, found: dict[str, Spelling], chosen: tuple[str, ...]) -> tuple[Clock, ...]:
    """Join each column of dates with its column of times of day: the one named alike, or its neighbour."""
    settled = {how.orders for how in found.values() if how.orders in (("dmy",), ("mdy",))}
    for name, how in found.items():  # one column's order of day and month is that of the others
        if len(settled) == 1 and (set(min(settled)) < set(how.orders) or not sample[name].cells):
            found[name] = replace(how, orders=min(settled))
    dates = [name for name, how in found.items() if how.dated and not how.timed]
    times = [name for name, how in found.items() if not how.dated and how.kind in ("typed", "text", "digits")]
    partners = {}
    if len(chosen) == 2:
        if chosen[0] not in dates or chosen[1] not in times:
            raise UsageError("--time DATE+TIME takes a column of dates alone, then one of times of day.")
        partners[chosen[0]] = chosen[1]
    alike = [(date, time) for date in dates for time in times if time_stem(date) == time_stem(time)]
    beside = [(date, time) for date in dates for time in times if abs(sample[date].index - sample[time].index) == 1]
    only = [(dates[0], times[0])] if len(dates) == len(times) == 1 else []
    for date, time in [*alike, *beside, *only]:
        if date not in partners and time not in partners.values() and _is_named(time):
            partners[date] = time
    groups = [(name, partners[name]) if name in partners else (name,) for name in sample.names if name in found]
    return tuple(
        Clock(group, tuple(found[name] for name in group)) for group in groups if group[0] not in partners.values()
    )


def _is_named(name: str) -> bool:
    """Tell whether a name promises a time, or is only a number because the file has no header."""
    return time_role(name) not in (None, "duration") or bool(re.fullmatch(r"(?i)\d+|hour|clock|hh\W?mm.*", name))


def choose_times(
    sample: Sample, clocks: Sequence[Clock], named: Clock | None, pairs: list[Pair], user: str | None, is_route: bool
) -> tuple[Clock, ...]:
    """Give the time of the first pair, and that of each other pair that has its own. They are released by default."""
    times = {clock: read_times(sample.table, clock) for clock in clocks if _may_be_own(clock)}
    sizes = {clock: _kinds(seconds) if len(times) > 1 else 1 for clock, seconds in times.items()}
    shared = set.intersection(*(_marks(pair.lat) for pair in pairs))

    def likeness(clock: Clock, pair: Pair) -> int:
        return len(_marks(pair.lat) & _marks(clock.columns[-1]) - shared)

    def rank(clock: Clock, pair: Pair) -> tuple[int, ...]:
        name, is_empty = clock.columns[0], not np.isfinite(times[clock]).any()
        is_coarse = 2 * sizes[clock] < max(sizes.values())  # as a trip's start is, beside the times of its points
        lead = 2 * likeness(clock, pair) - max(likeness(clock, other) for other in pairs)
        kind = (is_empty, not clock.dated, not clock.timed, is_coarse and is_route)
        return *kind, -lead, not names_only_time(name), not _is_named(name)

    chosen = [named] if named else []
    for pair in pairs[len(chosen) :]:
        fitting = [clock for clock in times if clock not in chosen and (not chosen or likeness(clock, pair))]
        fitting.sort(key=lambda clock: rank(clock, pair))
        chosen += next(([clock] for clock in fitting if _is_own(sample, clock, times, pair, user)), [])
        if not chosen:
            break
    return tuple(chosen)


def _marks(name: str) -> set[str]:
    """Give the words of a name, and a mark for the end of a trip that it speaks of."""
    return {*words(name), *(end.pattern for end in _ENDS if end.search(" ".join(words(name))))}


def _may_be_own(clock: Clock) -> bool:
    """Bare numbers and times of day need a name, since a parcel's key or degrees and minutes can look like them."""
    how, name = clock.spellings[0], clock.columns[0]
    if not clock.readable or how.kind == "part" or _OF_SOMETHING_ELSE.search(" ".join(words(name))):
        return False
    return _is_named(name) or (how.dated and how.kind in ("typed", "iso", "text"))


def _is_own(sample: Sample, clock: Clock, times: dict[Clock, Floats], pair: Pair, user: str | None) -> bool:
    """Tell whether nearly every position has this time, and it is no copy of the position and no fact about it."""
    lat, lon, *_ = sample.positions(pair)
    rows = np.isfinite(lat + times[clock])
    own = times[clock][rows]
    if clock.spellings[0].kind in ("epoch", "typed"):  # 150° east in E7 is a day in 2017
        gaps = np.abs(own / np.array([[[1e7]], [[SEMICIRCLES]]]) - np.abs([lat[rows], lon[rows]]))
        if 2 * np.count_nonzero(gaps < 1e-4) > len(own):
            return False
    if names_only_time(clock.columns[0]):
        return True
    if len(own) < _FILLED * np.isfinite(lat).sum():
        return False
    keys = [[lat[rows], lon[rows]]]
    if user:
        keys.append([distinct(sample[user].array)[1][rows].astype(np.float64)])
    events = _kinds(*(part for key in keys for part in key), *(seconds[rows] for seconds in times.values()))
    for key in keys:  # the date of a place, or of a user, comes back with it in rows that are different events
        groups = _kinds(*key)
        if events - groups >= max(3, events / 20) and _kinds(*key, own) - groups <= (events - groups) / 20:
            return _kinds(own) == 1
    return True


def _kinds(*columns: Floats) -> int:
    """Count the distinct rows of some columns."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15) + column.view(np.uint64)
    return len(np.unique(hashes))
