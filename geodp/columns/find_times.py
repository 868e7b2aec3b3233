"""Find every column that holds a time, by name or by content."""

import re

import numpy as np
import pyarrow as pa

from geodp.columns.model import UNREADABLE, Clock, Spelling
from geodp.columns.names import resolve_name, time_role, words
from geodp.columns.sample import Column, Sample
from geodp.columns.times import read_column
from geodp.columns.values import DAY, is_number
from geodp.errors import UsageError

_PARTS = {
    r"^(?!.*hour).*(weekday|wochentag|星期|day ?of ?(week|month|year)|\b(day|dow|doy)$)": (DAY, 366 * DAY),
    r"\b(hour|hr|hh|stunde|小时)( of day)?$": (3600, DAY),
    r"\b(minute|分钟)$": (60, 3600),
    r"^(\w+ )?(second|sekunde|秒)$": (1, 60),
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?P<time>[T ]\d\d:\d\d[\d:.]*(?P<zone>Z| ?UTC|[-+][01]\d(:?[0-5]\d)?)?)?")


def find_clocks(sample: Sample, names: list[str], hint: str | None) -> tuple[tuple[Clock, ...], Clock | None]:
    """Give every clock among the named columns, and the one that `hint` names.

    `hint` is a column, or DATE+TIME, and may end in ":dmy", ":mdy" or ":ymd", which settles every ambiguous date.
    """
    chosen, order = _parse_hint(sample.table.schema, hint)
    if not set(chosen) <= set(names):
        raise UsageError("--time names a column that holds the position or the user. Name the column of times.")
    roles = {name: time_role(name) for name in names}
    if len(chosen) == 2:
        roles |= {chosen[0]: "date", chosen[1]: "time"}
    elif chosen:
        roles[chosen[0]] = "stamp" if roles[chosen[0]] in (None, "duration") else roles[chosen[0]]
    found = {name: how for name in names if (how := _spelling(sample[name], roles[name], order))}
    for name in chosen:
        if found.get(name, UNREADABLE) == UNREADABLE:
            found[name] = Spelling("count", dated=False) if np.isfinite(sample[name].numbers).all() else UNREADABLE
    if len(found) > 1:
        from geodp.columns.choose_times import join_clocks

        clocks = join_clocks(sample, found, chosen)
    else:
        clocks = tuple(Clock((name,), (how,)) for name, how in found.items())
    return clocks, next((clock for clock in clocks if chosen and chosen[0] in clock.columns), None)


def _parse_hint(schema: pa.Schema, hint: str | None) -> tuple[tuple[str, ...], str | None]:
    if hint is None or hint in schema.names:
        return () if hint is None else (hint,), None
    text, order = (hint[:-4], hint[-3:].lower()) if re.search("(?i):(dmy|mdy|ymd)$", hint) else (hint, None)
    parts = [text] if text in schema.names else text.split("+", 1)
    return tuple(dict.fromkeys(resolve_name(schema, part, "--time") for part in parts)), order


def _spelling(column: Column, role: str | None, order: str | None) -> Spelling | None:
    """Tell how a column holds times, or give None if it holds none."""
    kind, promised = column.type, role not in (None, "duration")
    if pa.types.is_time(kind):
        return None if role == "duration" else Spelling("typed", dated=False)
    if pa.types.is_date(kind):
        return Spelling("typed", timed=False)
    if pa.types.is_timestamp(kind):  # a spreadsheet's dates are midnights
        timed = role != "date" or np.any(read_column(column.examples, Spelling("typed")).seconds % DAY)
        return Spelling("typed", timed=bool(timed), zone=kind.tz or "")
    if not column.cells:  # its times may begin after the sample
        guess = Spelling("iso", orders=(order or "ymd",)) if column.is_text else Spelling("epoch", zone="Z", unit=0)
        return guess if promised and (column.is_text or is_number(kind)) else None
    if found := (None if role else _part(column)) or _iso(column):
        return found
    is_numeric = is_number(kind) or (column.is_text and 2 * np.isfinite(column.numbers).sum() > len(column.cells))
    if is_numeric and not (promised or (role is None and (column.numbers > 1e7).any())):
        return None
    if not (is_numeric or promised or any(re.search(r"\d\D+\d", str(cell)) for cell in column.cells)):
        return None  # every format has two numbers
    from geodp.columns.find_spellings import of_numbers, of_words

    return of_numbers(column, role, order) if is_numeric else of_words(column, role, order)


def _part(column: Column) -> Spelling | None:
    """Give the spelling of a column that holds the weekday, the day, the hour, the minute or the second alone."""
    for pattern, (unit, cycle) in _PARTS.items():
        if re.search(pattern, " ".join(words(column.name))) and not re.search(r"\d\D\d\d|\d{4}", str(column.cells[0])):
            part = Spelling("part", dated=False, unit=unit, cycle=cycle)
            return part if column.share_read(part) > 0.5 and not (column.numbers * unit > cycle).any() else None
    return None


def _iso(column: Column) -> Spelling | None:
    if not column.is_text or not all(matches := [_ISO.fullmatch(cell) for cell in column.cells]):
        return None
    zones = [match["zone"] or "" for match in matches if match and match["time"]]
    spelling = Spelling("iso", timed=bool(zones), zone=max(zones, key=bool, default=""))
    return spelling if column.share_read(spelling) >= 0.5 else None
