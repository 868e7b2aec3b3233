"""Tell how a column spells its times, where that is neither a type nor ISO 8601."""

import re
from dataclasses import replace

import numpy as np

from geodp.columns.model import EPOCHS, SERIALS, UNREADABLE, Spelling, epoch_unit
from geodp.columns.names import words
from geodp.columns.sample import Column
from geodp.columns.time_formats import FORMATS, is_dated, zone_offset
from geodp.columns.times import read_column
from geodp.columns.values import examples

_IDENTIFIER = re.compile(r"id\b|key|code|phone|tel\b|number|\bno\b|serial|checksum|hash")
_UNNAMED_EPOCHS = 1e9, 2.1e9  # the Unix times of a column that is not named for a time: 2001 to 2036,
_UNNAMED_SPAN = 1.6e8  # and within five years of each other, as no measurement of that size is


def of_words(column: Column, role: str | None, order: str | None) -> Spelling | None:
    """Give the spelling of cells that are no numbers. `order` is the one that the user gave, such as "dmy"."""
    texts = list(map(str, column.cells))
    if column.is_text and (found := _of_formats(column, order)) and (found.dated or role != "duration"):
        is_version = not role and any(re.fullmatch(r"\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d", text) for text in texts)
        if not is_version and column.share_read(found) >= 0.5:
            return found
    # What follows is a time in some form, where rounding cannot reach it.
    has_digits = role not in (None, "duration") and 2 * sum(bool(re.search(r"\d", text)) for text in texts) >= len(
        texts
    )
    is_inside = "timestamp[" in str(column.type) or re.search(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", "\n".join(texts))
    return UNREADABLE if has_digits or is_inside else None


def _of_formats(column: Column, order: str | None) -> Spelling | None:
    """Judge by the cells that are in one of the formats: those with a date, if there are any."""
    cells = [cell.strip() for cell in column.cells if len(cell) < 80]
    found = [match for cell in cells if (match := next(filter(None, (form.match(cell) for form in FORMATS)), None))]
    if not (found := [match for match in found if is_dated(match.re)] or found):
        return None
    zones = [match["z"].strip() for match in found]
    zone = "?" if any(zone and np.isnan(zone_offset(zone)) for zone in zones) else max(zones, key=bool)
    spelling = Spelling("text", is_dated(found[0].re), any(match["H"] for match in found), zone)
    unordered = [match.string[match.end("a")] for match in found if "a" in match.re.groupindex]
    return _with_orders(column, spelling, order, is_dotted=unordered[0] == ".") if unordered else spelling


def _with_orders(column: Column, spelling: Spelling, asked: str | None, *, is_dotted: bool = False) -> Spelling:
    """Keep the orders of day, month and year that read the most cells, that with the shortest span first."""
    cells = examples(column.array, 4000)
    read = {order: read_column(cells, replace(spelling, orders=(order,))).seconds for order in ("dmy", "mdy", "ymd")}
    counts = {order: np.isfinite(seconds).sum() for order, seconds in read.items()}
    best = [asked] if asked and counts[asked] else [order for order in read if counts[order] == max(counts.values())]
    if not counts[best[0]] or (is_dotted and "dmy" in best):  # dots put the day first
        return replace(spelling, orders=(best[0],))
    best.sort(key=lambda order: np.nanmax(read[order]) - np.nanmin(read[order]))
    return replace(spelling, orders=tuple(best))


def of_numbers(column: Column, role: str | None, order: str | None) -> Spelling | None:
    """Give the spelling of numbers, whose name may promise a "date", a "time" or a "stamp" of both."""
    if not role and _IDENTIFIER.search(" ".join(words(column.name))):
        return None
    numbers = column.numbers[np.isfinite(column.numbers)]
    positive = np.sort(numbers[numbers > 0])
    low, high = (positive[round(share * (len(positive) - 1))] if len(positive) else 0 for share in (0.05, 0.95))
    enough = (0.9 if role else 1) * len(positive) / len(column.cells)
    for digits in (14, 12, 8):
        spelling = Spelling("digits", timed=digits > 8, digits=digits)
        in_our_centuries = 19 * 10 ** (digits - 2) <= low <= high < 21 * 10 ** (digits - 2)
        if in_our_centuries and column.share_read(spelling) >= enough:
            return spelling if role or digits > 8 or len(positive) >= 10 else None
    unit = int(epoch_unit(np.array(low)))
    first, last = EPOCHS if role else _UNNAMED_EPOCHS
    if first * unit <= low and high < last * unit and (role or high - low < _UNNAMED_SPAN * unit):
        return Spelling("epoch", zone="Z", unit=unit)
    if not role or (
        role == "stamp" and not re.search("(?i:time|stamp|zeit|horodat|时间|時間|日時|일시)|^ts?$", column.name)
    ):
        return None
    is_fine = np.mean(np.abs(numbers * 1000 - np.rint(numbers * 1000)) > 1e-4) > 0.5 if len(numbers) else False
    if SERIALS[0] <= low and high < SERIALS[1] and (role == "date" or is_fine):
        return Spelling("serial", timed=bool(np.any(numbers % 1)))
    if role == "date" and low >= 10_101 and high < 1e6:
        spelling = _with_orders(column, Spelling("digits", timed=False, digits=6), order)
        return spelling if column.share_read(spelling) >= 0.5 else UNREADABLE
    widths = {len(str(cell).strip().partition(".")[0]) for cell in column.cells}
    has_seconds = widths == {6} or (high >= 10_000 and not column.is_text)
    if role == "time" and (has_seconds or (widths == {4} and numbers.min() < 1000)):  # "0730" is no year
        spelling = Spelling("digits", dated=False, digits=6 if has_seconds else 4)
        return spelling if column.share_read(spelling) >= len(numbers) / len(column.cells) else UNREADABLE
    return UNREADABLE
