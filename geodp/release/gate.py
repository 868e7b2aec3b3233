"""The gate: which columns may leave, and the only place where rows for the output are made.

A release holds the positions, a time for each, the user's pseudonym, a track's numbers and the columns that are named.
Times are parsed, and a named cell that holds its row's coordinate makes the row invalid.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns import (
    OR_DROP,
    Clock,
    Floats,
    Found,
    Mask,
    Pair,
    Positions,
    check_clock,
    holds_coordinate,
    is_number,
    label,
    plain,
    read_numbers,
    release_times,
    resolve_name,
    vocabulary,
    words,
    write_pair,
)
from geodp.errors import DataError, UsageError, flag
from geodp.formats.cells import cell_text
from geodp.formats.model import unique_name
from geodp.release.settings import Settings

NOT_NAMED = "is not named"

_ACCURACY = vocabulary("accuracy uncertainty precision hacc eph epe genauigkeit 精度")
_OF_SOMETHING_ELSE = vocabulary("vertical v altitude elevation speed bearing heading course time date")
_METRES_IN = {"km": 1000, "kilometers": 1000, "kilometres": 1000, "ft": 0.3048, "feet": 0.3048, "cm": 0.01, "mm": 0.001}


class Named(NamedTuple):
    """The columns that the caller named, as the table spells them."""

    keep: tuple[str, ...]
    pseudonymize: tuple[str, ...]
    only: tuple[str, ...]
    drop: tuple[str, ...]

    @classmethod
    def of(cls, schema: pa.Schema, job: Settings) -> "Named":
        named = cls(*(tuple(resolve_name(schema, t, flag(name)) for t in getattr(job, name)) for name in cls._fields))
        for other in ("drop", "pseudonymize"):
            if both := [name for name in getattr(named, other) if name in named.keep]:
                raise UsageError(f"{label(schema.names, both[0])} is given to both --keep and --{other}. Choose one.")
        return named


class Reports(NamedTuple):
    lat: Floats
    lon: Floats
    radius: Floats | None  # each report's own, where a step gives one


class Admitted(NamedTuple):
    """The cells that may leave, before ids become pseudonyms."""

    cells: dict[str, pa.Array]
    seconds: Floats | None  # the published time of the first position
    unread_times: int  # cells that were emptied, as they hold no time
    faults: list[tuple[Mask, str]]  # rows that must not leave, and what to say of the first


@dataclass(frozen=True)
class Gate:
    """What leaves of one input. A column that is in no pair and not in `columns` never does."""

    names: tuple[str, ...]  # all of the input's, in order
    pairs: tuple[Pair, ...]
    columns: tuple[str, ...]  # the others that leave, of which these are treated in their own way:
    clocks: tuple[Clock, ...]  # parsed, and rounded on request
    pseudonymized: tuple[str, ...]
    widened: tuple[str, ...]  # accuracies
    own: tuple[str, ...]  # made by the reader from numbers and a fixed list of words, such as a track's number
    dropped: Mapping[str, str]  # those that stay behind -> why
    on_trust: tuple[str, ...] = ()  # those that leave on the adviser's word, and whose every row it checks
    advice: Any = field(default=None, repr=False, compare=False)

    @property
    def unchanged(self) -> tuple[str, ...]:
        """The columns that leave as they are."""
        treated = {*self.pseudonymized, *self.widened, *self.own, *(n for c in self.clocks for n in c.columns)}
        return tuple(name for name in self.columns if name not in treated)

    def without(self, reasons: Mapping[str, str]) -> "Gate":
        """Let fewer columns out. A date and its time of day go together."""
        gone = {name: reasons[name] for name in self.columns if name in reasons}
        for clock in self.clocks:
            if why := next((gone[name] for name in clock.columns if name in gone), None):
                gone = dict.fromkeys(clock.columns, why) | gone
        lists: dict[str, Any] = {
            kind: tuple(name for name in getattr(self, kind) if name not in gone)
            for kind in ("columns", "pseudonymized", "widened", "own", "on_trust")
        }
        clocks = tuple(clock for clock in self.clocks if clock.columns[0] not in gone)
        return replace(self, **lists, clocks=clocks, dropped={**self.dropped, **gone})

    def admit(
        self, rows: pa.RecordBatch, positions: Sequence[Positions], time: Clock | None, job: Settings
    ) -> Admitted:
        """Take the cells that may leave out of some true rows."""
        cells, seconds, unread = {name: rows[name] for name in self.columns}, None, 0
        for clock in self.clocks:
            published, times, unreadable = release_times(rows, clock, job._rounding, job.timezone)
            cells |= published
            seconds, unread = times if clock == time else seconds, unread + int(np.count_nonzero(unreadable))
        # A time without a date can be any number, so it is searched like a named column.
        counts = (name for clock in self.clocks if not clock.dated for name in clock.columns)
        leaks = {
            name: _rows_with_own_position(cells[name], positions) for name in (*self.unchanged, *self.widened, *counts)
        }
        if self.on_trust:
            mask, name = self.advice.leaking(rows, positions, self.on_trust)
            leaks |= {name: mask | leaks[name]} if name else {}
        problem = "seems to give a true position away, as a copy, a shifted row or a stray quote can"
        fix = f"Correct the row, leave the column out, {OR_DROP}"
        faults = [(m, f"{label([*self.names], name)} {problem}. {fix}") for name, m in leaks.items() if m.any()]
        return Admitted(cells, seconds, unread, faults)

    def assemble(
        self,
        cells: Mapping[str, pa.Array],
        pseudonyms: Mapping[str, pa.Array],
        reports: Mapping[Pair, Reports],
        decimals: int,
        radius: float,
    ) -> dict[str, pa.Array]:
        """The columns of the output, from admitted cells and reports. No true position is given to it."""
        out = {name: pseudonyms[name] for name in self.pseudonymized}
        out |= {name: _without_unused(cells[name]) for name in self.columns if name not in out}
        radii: list[Any] = [radius if pair.radius is None else np.nan_to_num(pair.radius) for pair in reports.values()]
        out |= {name: _widened(name, cells[name], np.max(radii, axis=0)) for name in self.widened}
        for pair, (lat, lon, own) in reports.items():
            out |= write_pair(lat, lon, pair, decimals)
            if own is not None:
                whole = np.nan_to_num(own).astype(np.int64)
                out[unique_name("radius_m", [*self.names, *out])] = pa.array(whole, mask=np.isnan(lat))
        return {name: out[name] for name in dict.fromkeys([*(name for name in self.names if name in out), *out])}


def make_gate(found: Found, named: Named, job: Settings, on_trust: Sequence[str] = ()) -> Gate:
    """The allow-list. `on_trust` are the columns that the adviser finds harmless, if the caller takes its word."""
    source, names, roles = found.source, found.sample.column_names, found.columns
    pairs = _released_pairs(roles.pairs, named, hinted=bool(job.lat))
    of_pairs = {name for pair in roles.pairs for name in pair.columns}
    if of_pairs & {*named.keep, *named.pseudonymize}:
        raise UsageError("a column of the position is always fuzzed. Do not give it to --keep or --pseudonymize.")

    heights = [source.geometry.elevation] if source.geometry and job.privacy is None else []
    own = {*(source.geometry.structure if source.geometry else ()), *source.with_position, *filter(None, heights)}
    times = [clock for pair, clock in zip(roles.pairs, roles.times, strict=False) if pair in pairs] or roles.times[:1]
    given = {roles.user, *source.with_position, *(name for clock in times for name in clock.columns), *on_trust}
    allowed = {*named.keep, *named.pseudonymize, *(named.only or given), *own.difference(source.with_position)}
    allowed = {name for name in names if name in allowed} - {*named.drop, *of_pairs}
    hidden = {*named.pseudonymize, roles.user} - {*named.keep}
    # Another time is parsed only to be rounded. Half of a date with its time of day is an ordinary named column.
    clocks = [
        c for c in dict.fromkeys([*times, *(roles.clocks if job._rounding else ())]) if {*c.columns} <= allowed - hidden
    ]
    for clock in roles.clocks if job._rounding else ():
        if {*clock.columns} & (allowed - hidden):
            check_clock(names, clock, job._rounding, source.name)
            allowed -= set() if clock in clocks else {*clock.columns}  # half of it cannot be rounded alone

    written = {name for pair in pairs for name in pair.columns}
    for name in filter(holds_coordinate, allowed | written):
        raise DataError(
            f"{source.name}: the name of {label(names, name)} holds a coordinate, which would be released. "
            "Rename the column, or give the table a header row."
        )
    columns = tuple(name for name in names if name in allowed)
    plain_ones = [n for n in columns if n not in hidden and n not in own and not any(n in c.columns for c in clocks)]
    widened = tuple(name for name in plain_ones if job.privacy is not None and _is_accuracy(name, found.sample[name]))
    return Gate(
        names=tuple(names),
        pairs=pairs,
        columns=columns,
        clocks=tuple(clocks),
        pseudonymized=tuple(name for name in columns if name in hidden),
        widened=widened,
        own=tuple(name for name in columns if name in own),
        dropped={
            name: "is dropped on request" if name in named.drop else NOT_NAMED
            for name in names
            if name not in allowed and name not in written
        },
        on_trust=tuple(name for name in plain_ones if name in on_trust and name not in named.keep),
    )


def _released_pairs(pairs: Sequence[Pair], named: Named, *, hinted: bool) -> tuple[Pair, ...]:
    wanted = [pair for pair in pairs if not {pair.lat, pair.lon} & set(named.drop)]
    if named.only and not hinted:
        wanted = [pair for pair in wanted if {pair.lat, pair.lon} & set(named.only)] or wanted[:1]
    if not wanted:
        raise UsageError("--drop leaves no position to fuzz. Keep one pair of coordinate columns.")
    return tuple(wanted)


def _rows_with_own_position(cells: pa.Array, positions: Sequence[Positions]) -> Mask:
    """The rows in which a cell holds their own latitude or longitude.

    A number that is right to a metre counts, unless so many others lie within a degree that chance explains it. Once
    there is one, so does every number that is right to 100 m.
    """
    found, (rows, sizes) = np.zeros(len(cells), bool), _fine_numbers(plain(cells))
    for axis in (axis for pair in positions for axis in (pair.lat, pair.lon) if rows.size):
        gaps = np.abs(sizes - np.abs(axis[rows]))
        if 20 * np.count_nonzero(gaps < 1.1e-5) > np.count_nonzero((gaps > 1.1e-3) & (gaps < 1)):
            found[rows[gaps <= 1.1e-3]] = True
    return found


def _fine_numbers(cells: pa.Array) -> tuple[Any, Floats]:
    """The sizes of the numbers with three decimals or more that stand anywhere in the cells, and their rows."""
    if is_number(cells.type):
        sizes = np.abs(read_numbers(cells).values)
        rows = np.flatnonzero(np.abs(sizes - sizes.round(2)) > 1e-6)
        return rows, sizes[rows]
    text = cells if pa.types.is_string(cells.type) else cell_text(cells)
    rows = pc.indices_nonzero(pc.match_substring_regex(text, r"\d[.,]\d{3}")).to_numpy().astype(np.intp)
    text = text.take(rows)
    text = pc.if_else(pc.match_substring(text, "."), text, pc.replace_substring(text, ",", "."))
    pieces = pc.split_pattern_regex(text, r"[^\d.]+")
    numbers = pc.utf8_rtrim(pieces.flatten(), ".")
    is_fine = pc.match_substring_regex(numbers, r"^\d{1,3}\.\d{3,}$")
    at, sizes = _fine_numbers(numbers.filter(is_fine).cast(pa.float64()))
    return rows[pc.list_parent_indices(pieces).filter(is_fine).to_numpy()][at], sizes


def _is_accuracy(name: str, cells: pa.ChunkedArray) -> bool:
    """Whether a column says how far off the position may be. A word, or a score under 1, does not."""
    parts = set(words(name))
    if not (parts & _ACCURACY or parts in ({"acc"}, {"h", "acc"})) or parts & _OF_SOMETHING_ELSE:
        return False
    values, unreadable = read_numbers(plain(cells))
    is_score = np.isfinite(values).any() and not ((values > 1).any() or parts & _METRES_IN.keys())
    return bool(not is_score and np.count_nonzero(unreadable) <= np.count_nonzero(np.isfinite(values)))


def _widened(name: str, cells: pa.Array, radius: Any) -> pa.Array:
    """An accuracy that covers the noise too, in whole units. A cell that is no number is emptied."""
    unit = next((_METRES_IN[word] for word in words(name) if word in _METRES_IN), 1)
    wider = np.ceil(np.abs(read_numbers(plain(cells)).values) + radius / unit)
    return pa.array(np.where(wider < 1e15, wider, 0).astype(np.int64), mask=~(wider < 1e15))


def _without_unused(array: pa.Array) -> pa.Array:
    """A dictionary keeps the values of rows that were left out, and Parquet would write them."""
    if not pa.types.is_dictionary(array.type):
        # A view holds its neighbours' bytes.
        return array.cast(pa.string()) if array.type == pa.string_view() else array
    used = array.indices.drop_null().unique().sort()
    indices = pc.index_in(array.indices, value_set=used).cast(array.type.index_type)
    return pa.DictionaryArray.from_arrays(indices, array.dictionary.take(used), ordered=array.type.ordered)
