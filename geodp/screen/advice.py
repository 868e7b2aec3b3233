"""Judge each column of a table by its name and its values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from geodp.columns import Columns, Mask, Positions, holds_coordinate, read_times
from geodp.noise.privacy import Privacy
from geodp.screen import evidence, names, reasons, text
from geodp.screen.formulas import follows_movement, judge_numbers
from geodp.screen.positions import Pairs, TruePositions
from geodp.screen.strays import Area, Usual, stray_rows
from geodp.screen.values import Parts, Values, field_names, matches, median, read_column


@dataclass(frozen=True)
class ColumnViews:
    """The adviser's view of a table's columns. Its private parts tell where the data lies, and are never shown."""

    unsafe: dict[str, str]  # name -> why
    free_text: tuple[str, ...]  # harmless as far as can be told, but with phrases whose meaning went unread
    joinable: tuple[str, ...]  # harmless, but unique to each row, so that another copy of the data can be joined on
    _usual: dict[str, Usual] = field(repr=False, compare=False)
    _area: Area = field(repr=False, compare=False)

    def leaking(
        self, rows: pa.RecordBatch, positions: Sequence[Positions], names: Sequence[str]
    ) -> tuple[Mask, str | None]:
        """Find the rows in which one of the harmless columns `names` gives a position away, and the first such column.

        A shifted row or a stray quote can put a coordinate there, far below the sample.
        """
        pairs = [TruePositions(pair.lat, pair.lon) for pair in positions]
        usual = {name: self._usual[name] for name in names if name in self._usual}
        strays = [(name, at) for name, at in stray_rows(rows, pairs, self._area, usual) if len(at)]
        mask = np.zeros(len(rows), np.bool_)
        for _, at in strays:
            mask[at] = True
        return mask, min(strays, key=lambda stray: stray[1].min())[0] if strays else None


def advise(sample: pa.Table, positions: Sequence[Positions], columns: Columns, privacy: Privacy) -> ColumnViews:
    """Judge every column but those of the positions, their times and the user.

    `sample` is the table's first rows, and `positions` are their true ones, for each of `columns.pairs`.

    Examples
    --------
    >>> from geodp.columns import Pair, read_pair
    >>> rows = pa.table({"lat": [48.1372], "lon": [11.5761], "k": ["48.137"], "zip": ["80331"], "fare": [12.5]})
    >>> pair = Pair("lat", "lon")
    >>> advise(rows, [read_pair(rows, pair)], Columns((pair,)), Privacy.from_radius(500)).unsafe
    {'k': 'repeats the position', 'zip': 'names the place'}
    """
    own = [name for pair in columns.pairs for name in pair.columns]
    unjudged = {columns.user, *own, *(name for clock in columns.times for name in clock.columns)}
    users = [] if columns.user is None else read_column(sample[columns.user]) or []
    codes = None
    if len(users) == 1:
        codes = np.zeros(len(sample), np.intp)
        codes[users[0].rows] = users[0].codes + 1
    times = None if columns.time is None else read_times(sample, columns.time)
    pairs = [TruePositions(pair.lat, pair.lon, privacy.radius, codes, times) for pair in positions]
    parts = {name: read_column(sample[name]) for name in sample.column_names if name not in unjudged}
    area = Area.around(pairs)

    found = {name: columns.copies.get(name) or _judge(sample.field(name), parts[name], pairs, area) for name in parts}
    hidden = [*users, *(part for name in parts if found[name] for part in parts[name] or [])]
    cleared = {name: parts[name] or [] for name in parts if not found[name]}
    found |= dict.fromkeys(text.quoting(cleared, hidden), reasons.QUOTES)
    harmless = {name: cleared[name] for name in cleared if not found[name]}
    own += [name for name in found if found[name] in (reasons.REPEATS, reasons.COORDINATES, reasons.FOLLOWS)]
    numbers = [part.numbers for name in {*own, *columns.copies} for part in read_column(sample[name]) or []]
    area = area.with_large([*numbers, pairs[0].lat * 1e7, pairs[0].lon * 1e7])
    return ColumnViews(
        {name: reason for name, reason in found.items() if reason},
        tuple(name for name, column in harmless.items() if any(map(text.is_free_text, column))),
        tuple(name for name, column in harmless.items() if _is_joinable(name, column)),
        {name: Usual.of(column) for name, column in harmless.items()},
        area,
    )


def _judge(column: pa.Field, parts: Parts | None, pairs: Pairs, area: Area) -> str | None:
    if holds_coordinate(column.name):
        return reasons.NAMED_BY_COORDINATE
    if parts is None:
        return reasons.UNREADABLE
    return None if pa.types.is_boolean(column.type) else next(filter(None, _findings(column, parts, pairs, area)), None)


def _findings(column: pa.Field, parts: Parts, pairs: Pairs, area: Area) -> Iterator[str | None]:
    name = column.name
    if names.judge_name(name) and not (parts and all(_is_cleared(name, part, pairs) for part in parts)):
        yield names.judge_name(name, wordy=bool(parts) and all(map(text.is_wordy, parts)))
    yield from (names.judge_name(inner) for inner in field_names(column.type) if len(inner) > 1 and inner != "name")
    for part in parts:
        at, of_users = evidence.witnesses(part, pairs[0])
        if not text.is_time(part):
            yield from _contents(name, part, pairs, area)
            if of_users and (names.is_key_name(name) or not part.is_numeric) and 5 <= len(at) <= len(part.rows) / 2:
                yield reasons.IDENTIFIES if len(np.unique(part.codes[at])) == len(at) else None  # a second id
            if text.are_proper_names(part, len(at)) and not names.names_things(name):
                yield reasons.NAMES_SOMETHING
        for truth in pairs:
            if evidence.has_tight_groups(part, truth) or evidence.varies_with_place(part, truth):
                yield reasons.NARROWS
            yield reasons.ENCODES if evidence.sorts_by_place(part, truth) else None
    if names.may_name_place(name, textual=any(not part.is_numeric for part in parts)):
        wide = [evidence.has_wide_groups(part, truth) for part in parts for truth in pairs]
        yield None if wide and all(wide) else reasons.NAMES


def _contents(name: str, part: Values, pairs: Pairs, area: Area) -> Iterator[str | None]:
    """Why these values hold a position, an address or an identifier."""
    if part.is_numeric or np.isfinite(part.numbers).sum() >= evidence.FEWEST:
        yield judge_numbers(part, pairs)
    yield reasons.COORDINATES if area.is_named_in(part, pairs) else None
    yield text.spelled_out(part.distinct) or text.named_keys(part) if part.is_text else None
    if not part.is_numeric:
        yield from (judge_numbers(inner, pairs) for inner in text.inner_numbers(part))
    cells = part.probe().array.cast(pa.string())
    is_acronym = name.isupper() and name.isalpha() and 3 <= len(name) <= 5 and not names.is_key_name(name)
    if is_acronym and len(part.distinct) >= max(3, len(part.rows) / 2) and not part.is_serial:
        is_key = matches(cells, r"^[A-Z]*\d[A-Z\d -]{6,}$").all() and len({*map(len, cells.to_pylist())}) == 1
        yield reasons.REGISTER if is_key else None
    if pairs[0].placed[np.unique(part.rows)].sum() < evidence.FEWEST and not names.is_key_name(name):
        is_code = matches(cells, r"(\d[.,]?){5}|[A-Za-z]\d+[A-Za-z]+\d|\d[A-Za-z]+\d+[A-Za-z]|[a-z]\d[a-z]{3}")
        yield reasons.TOO_FEW if is_code.any() else None


def _is_cleared(name: str, part: Values, pairs: Pairs) -> bool:
    """Whether the values show that a suspect name, such as "height" or "x", has nothing to do with the position."""
    size = abs(median(part.numbers)) if names.judge_name(name) == reasons.COORDINATES else 0
    if not names.is_ambiguous(name) or size > 20_000 or size > max(11, 30 * np.std(part.numbers)):
        return False  # such sizes are the coordinates of some other place, and not an acceleration
    return all(
        evidence.is_unrelated(part, truth) and not follows_movement(part, truth, pairs, loosely=True) for truth in pairs
    )


def _is_joinable(name: str, parts: Parts) -> bool:
    """Whether the column is a key: different in each row, and not a measurement or a time."""
    if len(parts) != 1 or len((part := parts[0]).distinct) < max(2, 0.98 * len(part.rows)) or text.is_time(part):
        return False
    is_whole = not part.is_numeric or bool((part.numbers % 1 == 0).all())
    return names.is_key_name(name) or (is_whole and len(part.rows) >= 20)
