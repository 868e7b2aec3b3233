"""A release read by its receipt, in parts that can each be read where they are counted, and as often as needed."""

import operator
import os
import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geodp.atomic_write import RECEIPT
from geodp.columns import (
    DAY,
    OR_DROP,
    Columns,
    Floats,
    Found,
    Hints,
    Pair,
    check_clock,
    label,
    plain,
    read_clock,
    read_numbers,
    read_pair,
    read_table,
    read_times,
    resolve_name,
)
from geodp.columns.notation import number_mark
from geodp.counts.histogram import HEAVIEST, NOTHING, Array, KeyedSums, hash_users
from geodp.errors import DataError, GeodpWarning, NoPositionsError, UsageError, shown_path, warn
from geodp.formats.dataframes import open_table
from geodp.formats.folders import Entry, is_folder, named_file, open_entry
from geodp.formats.header import ASIDES
from geodp.formats.limits import DBF_NAME
from geodp.formats.listing import is_stray, list_files
from geodp.formats.model import ReadOptions, Source
from geodp.noise.arrays import check_positions, factorize, usual_policy
from geodp.noise.privacy import Privacy
from geodp.points import seconds_of
from geodp.release.cluster import Sealed
from geodp.release.default_policy import look_at
from geodp.release.receipt import Receipt
from geodp.release.workers import Runner, ahead
from geodp.units import format_period, plural

Watch = Callable[["Located"], None]  # is shown each chunk with all its columns

MOST_GROUPS = 1_000
NO_GROUP = "(none)"
PERIODS = {"hour": 3600, "weekday": DAY, "day": DAY, "month": DAY}  # with the seconds to which each needs the time
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday
_YEAR_10000 = 253_402_300_800  # in seconds since 1970
_PARTITIONS_AT_ONCE = 32  # of a Dask frame: their results are held until they are merged
_NO_HINTS, _NO_OPTIONS = Hints(), ReadOptions()


def read_release(
    source: Source, receipt: Receipt | None, hints: Hints = _NO_HINTS, *, is_original: bool = False
) -> Found:
    """Find the columns of a release, or of its original: as `hints` say, and for the rest as the receipt does.

    A receipt that names no pair describes the noise alone, and then the columns are found as in any other table.
    """
    if receipt is None or not receipt.pairs:
        return read_table(source, hints)
    names = {name: name for name in source.schema.names} if is_original else names_as_written(source, receipt)
    wanted = receipt.pairs[bool(source.geometry) :]  # a file's own geometry is its first pair
    crs = (receipt.input_crs if is_original else None) or receipt.crs
    hints = replace(
        hints,
        pairs=hints.pairs or tuple((names[lat], names[lon]) for lat, lon in wanted if lat in names and lon in names),
        user=hints.user or names.get(receipt.user or ""),
        time=hints.time or names.get(receipt.time or ""),
        # A receipt does not spell out a CRS without a code, since its centre may tell where the data lies.
        crs=hints.crs or (None if source.geometry or crs == "custom" else crs),
    )
    found = read_table(source, hints)
    if is_original:
        return found
    user = source.named_user if hints.user is None else resolve_name(source.schema, hints.user, "--user")
    return found._replace(columns=replace(found.columns, user=user))


def names_as_written(source: Source, receipt: Receipt) -> dict[str, str]:
    """Give this file's name for each column that the receipt names, where it has the column."""
    own = [name for name in source.schema.names if name not in (*source.from_path, source.named_user)]
    released = {
        *chain(*receipt.pairs),
        *receipt.kept,
        *receipt.pseudonymized,
        *receipt.rounded,
        *receipt.widened,
    }.difference(source.from_path)
    if source.dialect and not source.dialect.header:  # each column that was dropped moved the later ones up
        numbers = sorted(filter(str.isdecimal, released), key=int)
        numbers += sorted(released.difference(numbers))  # --user-from adds its column at the end
        return dict(zip(numbers, own, strict=True)) if len(numbers) == len(own) else {}
    names = {name: name for name in (*own, *source.from_path)}
    if source.format == "shp" and receipt.user and receipt.user not in names:
        cut = receipt.user.encode()[:DBF_NAME].decode(errors="ignore")
        if cut in names and sum(name.casefold().startswith(cut.casefold()) for name in released) == 1:
            names[receipt.user] = cut
    return names


def list_entries(path: str | os.PathLike[str], receipt: Receipt | None, *, is_original: bool = False) -> list[Entry]:
    """Give the file itself, or the files in a folder or zip."""
    user_from = receipt.user_from if receipt and str(path) != "-" else None
    if receipt and user_from and not is_original and (receipt.strict or receipt.made):
        user_from = "folder"  # each user's files lie in a folder that bears the pseudonym
    if str(path) != "-" and not Path(path).exists():
        raise UsageError(f"{shown_path(path)} does not exist. Check the name.")
    if not is_folder(Path(path)):
        return [named_file(Path(path), user_from)]
    entries, others = list_files([Path(path)], user_from)
    if not entries:
        raise NoPositionsError(f"{shown_path(path)} holds no file in a format that geodp reads. Check the folder.")
    if others := [other for other in others if not other.name.startswith(".") and not other.name.endswith(RECEIPT)]:
        warn(f"{shown_path(path)}: passed over {plural(len(others), 'file')} in other formats.", GeodpWarning)
    return entries


def receipt_of(table: Any, receipt: Any) -> Receipt | None:
    """The receipt that is given, in any form, or else the one beside a path."""
    if receipt is not None:
        return Receipt.load(receipt)
    return Receipt.beside(table) if isinstance(table, str | os.PathLike) else None


@dataclass(frozen=True)
class Reading:
    """How to read the rows, and what to count of them. `flows` to `timezone` are the arguments of `count`."""

    hints: Hints = _NO_HINTS
    options: ReadOptions = _NO_OPTIONS
    receipt: Receipt | None = None
    is_original: bool = False
    flows: bool = False
    weight: str | None = None
    per_user: bool = False
    by: str | None = None
    timezone: str | None = None
    users: bool = True
    times: bool = False

    def __post_init__(self) -> None:
        if self.by is not None and not isinstance(self.by, str):
            raise UsageError("--by takes one column's name, or hour, weekday, day or month.")
        if self.timezone is not None and (self.by or "").lower() not in PERIODS:
            raise UsageError("--timezone goes with --by hour, weekday, day or month. Add one, or leave it out.")

    @property
    def measure(self) -> str:
        rows = f"total {self.weight}" if self.weight is not None else "trips" if self.flows else "positions"
        return "people" if self.per_user else rows


@dataclass(frozen=True, repr=False)
class Located:
    """Some rows, with one entry for each: WGS 84 degrees, NaN where missing."""

    lat: Floats
    lon: Floats
    user: pa.Array | None
    rows: pa.RecordBatch
    columns: Columns
    source: Source
    places: Sequence[int]
    pair: Pair  # the one that was read
    ends: list[tuple[Floats, Floats]]  # `lat` and `lon`, and then the destination's for flows

    def place(self, row: int) -> str:
        """Say where a row stands, for a message."""
        return f"{self.source.name}, {self.source.unit} {self.places[row]:,}"


class Counted(NamedTuple):
    """What counting needs of the rows that add to a count: those with a place, and a weight above zero."""

    ends: Floats  # indexed by the place or else the destination, the latitude or else the longitude, and the row
    weights: Floats
    users: Array  # from `hash_users`
    time: Floats  # NaN where it was not read
    codes: Array  # each row's index in `groups`
    groups: Sequence[Any] = ()
    missing: int = 0  # further rows, without a place or a weight
    note: str | None = None  # which of several pairs was read

    @classmethod
    def of(cls, ends: Any, weights: Any, users: Array, time: Any, codes: Any = 0, **about: Any) -> "Counted":
        """From any rows. One number may stand for a whole column."""
        weights = np.where(np.isnan(ends := np.array(ends)).any(axis=(0, 1)), np.nan, weights)
        columns: Any = [ends, *np.broadcast_arrays(weights, users, time, codes)]
        if not (kept := weights > 0).all():
            columns = [column.compress(kept, axis=-1) for column in columns]
        return cls(*columns)._replace(missing=int(np.isnan(weights).sum()), **about)

    def shared(self, totals: KeyedSums | None) -> "Counted":
        """With each user weighing one, if their `totals` are given."""
        return self if totals is None else self._replace(weights=totals.shares(self.users, self.weights))


class Part(NamedTuple):
    """A file, a table in memory or a partition of a Dask frame. Or a pipe that is already open, and its rows."""

    content: Any
    in_folder: bool = False
    pipe: Iterable[Counted] | None = None

    def open(self, how: Reading) -> Iterator[Found]:
        """Give the part, open for as long as this is iterated; or nothing, for a stray file in a folder."""
        with ExitStack() as stack:
            try:
                if isinstance(self.content, Entry):
                    source = stack.enter_context(open_entry(self.content, how.options))
                else:
                    source = self.content.source()
                found = read_release(source, how.receipt, how.hints, is_original=how.is_original)
            except DataError as error:
                if not (self.in_folder and is_stray(self.content, error)):
                    raise
                warn(f"{shown_path(self.content.path)} holds no coordinates, and was passed over.", GeodpWarning)
            else:
                yield found

    def rows(self, how: Reading, watch: Watch | None) -> Generator[Counted, None, None]:
        if self.pipe is not None:
            yield from self.pipe
            return
        for found in self.open(how):
            yield from _counted(found, how, watch)


def _parts(table: Any, how: Reading) -> list[Part]:
    """The parts of a file, a folder, "-" or a table."""
    if not isinstance(table, str | os.PathLike):
        return [Part(open_table(table.compute() if _is_dask_frame(table) else table))]
    entries = list_entries(table, how.receipt, is_original=how.is_original)
    return [Part(entry, entry.path != Path(table)) for entry in entries]


def _is_dask_frame(table: Any) -> bool:
    return hasattr(type(table), "to_delayed")


def _opened(parts: list[Part], how: Reading) -> Iterator[Found]:
    return (found for part in parts for found in part.open(how))


class Passes:
    """Calls a function with each chunk of `Counted` rows, where its part lies, and adds up the results.

    A pipe is held in memory if there will be several passes. `watch` is shown the chunks of the first.
    """

    def __init__(
        self, table: Any, how: Reading, run: Runner = starmap, progress: Any = None, watch: Watch | None = None
    ) -> None:
        self.how, self._run, self._progress, self._watch = how, run, progress, watch
        if _is_dask_frame(table):
            self._run, self._parts = _on_partitions, list(map(Part, table.to_delayed()))
        else:
            self._parts = _parts(table, how)
        if isinstance(table, str | os.PathLike) and (str(table) == "-" or Path(table).is_fifo()):
            self._pipe = self._parts[0].open(how)  # kept, so that it stays open
            rows = _counted(found := next(self._pipe), how, watch)
            self._parts = [Part(found, pipe=list(rows) if how.flows or how.by or how.per_user else rows)]
        self._totals: KeyedSums | None = None
        if how.per_user:
            self._totals = self(_user_totals)
            self._totals.read()  # now, so that threads only look at it

    def first_rows(self) -> Iterable[Found]:
        """Each part with its columns and its sample. This uses up no pipe."""
        return _opened(self._parts, self.how) if self._parts[0].pipe is None else [self._parts[0].content]

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        watch, self._watch = self._watch, None
        task = partial(_over_part, partial(function, *arguments), self.how, self._totals, self._progress, watch)
        if (total := _sum(self._run(task, [(part,) for part in self._parts]))) is None:
            raise DataError(NOTHING)
        return total


def _over_part(function: Any, how: Reading, totals: KeyedSums | None, progress: Any, watch: Any, part: Part) -> Any:
    def of_chunk(rows: Counted) -> Any:
        if progress:
            progress(len(rows.weights))
        return function(rows.shared(totals))

    with closing(part.rows(how, watch)) as read, ahead(read) as chunks:
        return _sum(map(of_chunk, chunks))


def _sum(terms: Iterable[Any]) -> Any:
    """The sum of the terms that are not None; or None."""
    known = (term for term in terms if term is not None)
    return reduce(operator.add, known, next(known, None))


def _user_totals(rows: Counted) -> KeyedSums:
    return KeyedSums(rows.users, rows.weights)


def _on_partitions(function: Any, calls: Iterable[tuple[Any, ...]]) -> Iterator[Any]:
    """A `Runner` for the parts of a Dask frame. It uses Dask's current scheduler."""
    import dask

    task = dask.delayed(Sealed(lambda frame: function(Part(open_table(frame))) if len(frame) else None))
    tasks = [task(part.content) for (part,) in calls]
    for start in range(0, len(tasks), _PARTITIONS_AT_ONCE):
        yield from dask.compute(*tasks[start : start + _PARTITIONS_AT_ONCE])


def read_positions(
    table: Any, receipt: Receipt | None = None, *, hints: Hints = _NO_HINTS, options: ReadOptions = _NO_OPTIONS
) -> Iterator[Located]:
    """Read a table, a file, a folder or "-": its first pair, unless `hints` or the receipt names another."""
    how = Reading(hints, options, receipt_of(table, receipt))
    for found in _opened(_parts(table, how), how):
        yield from _located(found, how)


def _located(found: Found, how: Reading) -> Iterator[Located]:
    source, columns, pairs, dropped = found.source, found.columns, _chosen(found, how), 0
    for chunk in source.chunks:
        read = [read_pair(chunk.rows, pair) for pair in pairs]
        ends = [(each.lat, each.lon) for each in read]
        user = None if columns.user is None else plain(chunk.rows.column(columns.user))
        located = Located(*ends[0], user, chunk.rows, columns, source, chunk.places, pairs[0], ends)
        for _, _, invalid, problem in read:
            if problem and not how.options.drop_invalid:
                raise DataError(f"{located.place(int(invalid.argmax()))}: {problem}")
        dropped += int((read[0].invalid | read[-1].invalid).sum())
        yield located
    dropped += sum(count for why, count in source.skipped.items() if why not in ASIDES)
    if how.options.drop_invalid and dropped:
        warn(f"{source.name}: left out {plural(dropped, 'row')} with no readable position.", GeodpWarning)


def _chosen(found: Found, how: Reading) -> list[Pair]:
    """The pair to read, or the origin and the destination: those named, in that order, or else the first."""
    pairs, wanted = found.columns.pairs, 1 + how.flows
    asked = [resolve_name(found.source.schema, lat, "--lat") for lat, _ in how.hints.pairs]
    named = [pair for lat in asked for pair in pairs if pair.lat == lat]
    if len(pairs) < wanted:
        raise UsageError(
            f"{found.source.name}: --flows needs two pairs of coordinates in each row, and only one was found. Name "
            "both with --lat and --lon, the origin first."
        )
    return list(named if len(named) >= wanted else pairs)[:wanted]


def _counted(found: Found, how: Reading, watch: Watch | None = None) -> Iterator[Counted]:
    source, columns, receipt = found.source, found.columns, how.receipt
    # A release without users bound all its noise to one, unless each row had a draw of its own.
    is_one_user = (
        receipt and receipt.pairs and not receipt.user and (receipt.one_user or not receipt._policy.follows_rows)
    )
    if how.per_user and columns.user is None and not is_one_user:
        raise UsageError(f"{source.name}: --per-user needs a user column. Name it with --user.")
    weight = None if how.weight is None else resolve_name(source.schema, how.weight, "--weight")
    named = f"the weight {label(source.schema.names, weight)}" if weight else ""
    mark = number_mark(found.sample[weight], source.dialect, f"{source.name}: {named}") if weight else "."
    by, note, user = _group_column(found, how), _pair_note(found, how), columns.user if how.users else None
    clock = columns.time if how.times or (how.by and not by) else None
    if not watch:
        places = (name for pair in _chosen(found, how) for name in pair.columns)
        source.only(filter(None, [*places, weight, by, user, *(clock.columns if clock else ())]))

    for chunk in _located(found, how):
        if watch:
            watch(chunk)
        weights = np.ones(len(chunk.lat))
        if weight:
            values, bad = read_numbers(chunk.rows.column(weight), mark=mark)
            bad = bad | (values < 0) | (values > HEAVIEST)
            if bad.any() and not how.options.drop_invalid:
                place = chunk.place(int(bad.argmax()))
                raise DataError(f"{place}: {named} is not a number of zero or more. Correct it, {OR_DROP}")
            weights = np.where(bad, np.nan, values)
        groups, codes = _by_value(chunk, by) if by else _by_period(chunk, how) if how.by else ([], 0)
        time = read_times(chunk.rows, clock) if how.times and clock and clock.dated else np.nan
        users = hash_users(chunk.user if user else None, len(weights))
        yield Counted.of(chunk.ends, weights, users, time, codes, groups=groups, note=note)


def _pair_note(found: Found, how: Reading) -> str | None:
    pairs = len(found.columns.pairs)
    if pairs <= 1 + how.flows:
        return None
    columns = " and ".join(label(found.source.schema.names, name) for name in _chosen(found, how)[0].columns)
    if how.flows:
        return f"The rows have {pairs} pairs of coordinates. Counted the flows from {columns} to the next pair."
    advice = "name another with --lat and --lon, or pass --flows"
    return f"The rows have {pairs} pairs of coordinates. Counted {columns}: {advice}."


def _group_column(found: Found, how: Reading) -> str | None:
    """The column to group by; None for a period. A column comes before a period of its name, unless it is the time."""
    by, receipt, clock = how.by, how.receipt, found.columns.time
    names, place = found.source.schema.names, found.source.name
    if by is None:
        return None
    period = by.lower()
    if period not in PERIODS or (by in names and not (clock and clock.columns == (by,) and clock.dated)):
        if receipt and by in receipt.dropped:
            raise UsageError(f"{place}: the column for --by was left out of the release. Release it with --keep.")
        return resolve_name(found.source.schema, by, "--by")
    if clock is None:
        raise UsageError(f"{place}: --by {period} needs a time, and none was found. Name its column with --time.")
    check_clock(names, clock, PERIODS["hour"] if period == "hour" else None, place)
    if period == "hour" and not clock.timed:
        raise DataError(f"{place}: the times are dates, with no hour. Count by weekday, day or month.")
    if receipt and receipt.round_time and receipt.round_time > PERIODS[period]:
        rounded = format_period(receipt.round_time)
        raise DataError(f"{place}: the times were rounded to {rounded}, so they do not tell the {period}.")
    return None


def _by_value(chunk: Located, name: str) -> tuple[list[Any], Array]:
    """Some groups, and each row's index among them."""
    cells = plain(chunk.rows.column(name))
    if cells.type.num_fields:
        shown = label(chunk.rows.schema.names, name)
        raise UsageError(f"{chunk.source.name}: {shown} holds lists or records. Give --by plain values.")
    encoded = cells.cast(cells.type if cells.null_count < len(cells) else "string").dictionary_encode("encode")
    check_count(len(encoded.dictionary))
    return [_group(value) for value in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def _by_period(chunk: Located, how: Reading) -> tuple[list[Any], Array]:
    assert how.by and chunk.columns.time
    period, timezone = how.by.lower(), how.timezone or (how.receipt.timezone if how.receipt else None)
    seconds = read_clock(chunk.rows, chunk.columns.time, timezone).wall
    is_known = abs(seconds) < _YEAR_10000
    numbers = (seconds[is_known] // PERIODS[period]).astype(np.int64)
    if period == "hour":
        numbers %= 24
    elif period == "weekday":
        numbers = (numbers + _FIRST_WEEKDAY) % 7
    else:
        numbers = numbers.astype("datetime64[D]").astype(f"datetime64[{period[0].upper()}]")
    distinct, known = np.unique(numbers, return_inverse=True)
    groups = [_WEEKDAYS[each] if period == "weekday" else _group(each) for each in distinct]
    codes = np.full(len(seconds), len(groups))
    codes[is_known] = known
    return [*groups, NO_GROUP], codes


def _group(value: Any) -> Any:
    """One group for every spelling of a value: whole numbers as integers, and all else as text."""
    text = "" if value is None or value != value else str(value).strip()
    return int(text.partition(".")[0]) if re.fullmatch(r"-?(0|[1-9]\d{0,17})(\.0)?", text) else text or NO_GROUP


def check_count(groups: int) -> None:
    if groups > MOST_GROUPS:
        raise UsageError(f"--by makes more than {MOST_GROUPS:,} groups, which is the limit. Choose coarser groups.")


def in_order(found: Collection[Any], by: str) -> tuple[Any, ...]:
    """The groups as a table lists them. Hours and weekdays are all there, whether they have rows or not."""
    cycles: dict[str, Any] = {"hour": range(24), "weekday": _WEEKDAYS}
    named = [group for group in found if group != NO_GROUP]
    cycle = cycles.get(by.lower(), ())

    def rank(group: Any) -> tuple[float, str]:
        return (float(group), "") if re.fullmatch(r"-?\d+(\.\d+)?", str(group)) else (np.inf, str(group).casefold())

    listed = cycle if named and all(group in cycle for group in named) else sorted(sorted(named, key=str), key=rank)
    return (*listed, *[NO_GROUP] * (NO_GROUP in found))


def hold(table: Any, how: Reading, privacy: Privacy) -> tuple[Counted, str]:
    """All rows of a table, a file, a folder or "-", and the policy that they would be fuzzed with by default."""
    held: list[Counted] = []
    policies = set()
    for found in _opened(_parts(table, how), how):
        policies.add(policy_for(found, privacy))
        held += _counted(found, how)
    if not held:
        raise DataError(NOTHING)
    columns: Any = (np.concatenate(column, axis=-1) for column in zip(*(rows[:4] for rows in held), strict=True))
    rows = Counted.of(*columns, note=held[-1].note)._replace(missing=sum(rows.missing for rows in held))
    return _weighed(rows, how.per_user), most_shared(policies)


def most_shared(policies: Iterable[str]) -> str:
    """Of the policies that suit the parts of an input, the one that suits them all."""
    return max(policies, key=["independent", "sticky", "trace"].index)


def hold_given(
    table: Any, receipt: Receipt | None, privacy: Privacy, per_user: bool, weights: Any, **given: Any
) -> tuple[Counted, str]:
    """`hold`, where `weights`, `lat`, `lon`, `user` and `time` name a table's columns, or else are arrays."""
    if table is not None:
        if not all(isinstance(name, str | int | None) for name in (weights, *given.values())):
            raise UsageError("with a table, lat, lon, user, time and weights each name a column. Give no arrays.")
        how = Reading(Hints.of(**given), receipt=receipt, weight=weights, per_user=per_user, times=not receipt)
        return hold(table, how, privacy)
    user, time = given["user"], given["time"]
    if given["lat"] is None or given["lon"] is None:
        raise UsageError("the positions are missing. Give a table, or arrays as lat= and lon=.")
    if per_user and user is None:
        raise UsageError("counting each user as one needs the users. Name them with --user.")
    lat, lon = check_positions(given["lat"], given["lon"])
    seconds = None if time is None else seconds_of(time, lat.size)
    columns = _checked(weights, lat.shape), hash_users(user, lat.size), np.nan if seconds is None else seconds
    return _weighed(Counted.of([(lat.ravel(), lon.ravel())], *columns), per_user), usual_policy(privacy, user, time)


def _checked(weights: Any, shape: tuple[int, ...]) -> Floats:
    """Flat weights, each in range or NaN."""
    try:
        weight = np.asarray(1 if weights is None else weights, dtype=float)
    except (TypeError, ValueError):
        raise DataError("weights must be numbers, with NaN for a missing one.") from None
    if weight.ndim and weight.shape != shape:
        raise DataError(f"weights must have the shape of lat and lon, {shape}, not {weight.shape}.")
    if (weight < 0).any() or (weight > HEAVIEST).any():
        raise DataError("a weight is negative or infinite. Weights must be numbers from 0 to 1e50.")
    return weight.ravel()


def _weighed(rows: Counted, per_user: bool) -> Counted:
    if not len(rows.weights):
        raise DataError(NOTHING)
    return rows.shared(_user_totals(rows) if per_user else None)


def policy_for(found: Found, privacy: Privacy) -> str:
    """The default for one table, for those who only simulate its release."""
    rows, user, clock = found.sample, found.columns.user, found.columns.time
    users = factorize(rows[user])[0] if user else np.zeros(len(rows), np.int64)
    times = read_times(rows, clock) if clock and clock.dated and clock.timed else None
    pairs = [read_pair(rows, pair) for pair in found.columns.pairs]
    return look_at(found, pairs, users, times, privacy.radius).policy(privacy)[0]
