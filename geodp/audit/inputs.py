"""The original and the release, each read whole into arrays, and the adviser's view of the released columns."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from geodp import state
from geodp.audit.geometry import Array, joined, run_starts
from geodp.columns import SAMPLE_ROWS, Columns, Found, Hints, Positions, label, read_pair, read_times, release_times
from geodp.counts.reading import list_entries, names_as_written, read_release
from geodp.errors import DataError, GeodpWarning, NoPositionsError, UsageError
from geodp.formats import ReadOptions, Source
from geodp.formats.cells import cell_text
from geodp.formats.dataframes import open_table
from geodp.formats.folders import Entry, is_folder, named_file, open_entry
from geodp.formats.listing import is_stray, list_files
from geodp.noise import pseudonyms
from geodp.noise.arrays import factorize
from geodp.noise.keys import Key, check_key
from geodp.noise.policies import policy_class
from geodp.noise.privacy import Privacy
from geodp.regions.layers import Population
from geodp.release.plan import on_lines
from geodp.release.receipt import Receipt
from geodp.screen import advise


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the caller and the receipt say of a release; `audit_files` describes it."""

    receipt: Receipt | None = None
    hints: Hints = field(default_factory=Hints)  # of the original, as `reading` is
    reading: ReadOptions = field(default_factory=ReadOptions)
    privacy: Privacy | str | None = None
    policy: str | None = None
    step: float | str | None = None
    key: Key | None = None
    zones: Any = None
    population: Any = None
    population_crs: Any = None
    population_cell: float | str | None = None
    inside: Any = None
    inside_crs: Any = None

    def __post_init__(self) -> None:
        check_key(self.key)
        if self.population is None and (self.population_crs, self.population_cell) != (None, None):
            raise UsageError("--population-crs and --population-cell describe a layer. Give it with --population.")

    @cached_property
    def done(self) -> Receipt:
        """The receipt, or one that tells of nothing done to the rows."""
        return self.receipt or Receipt(privacy=None, policy="exact")

    @cached_property
    def noise_key(self) -> Key | None:
        """The key that was given, or else the kept one. An audit never makes one."""
        return self.key or (state.kept_key() if (state.folder() / state.KEPT_KEY).is_file() else None)

    @property
    def is_exact(self) -> bool:
        """Whether the release is said to have no noise."""
        name = self.receipt.policy if self.receipt else self.policy
        return name is not None and not policy_class(name).adds_noise

    @cached_property
    def layer(self) -> Population | None:
        """The population, read as it was for the release's crowd."""
        crowd = None if isinstance(self.population, Population) else self.done.crowd
        stored = crowd["layer_options"] if crowd else {}
        crs, cell = self.population_crs or stored.get("crs"), self.population_cell or stored.get("cell")
        return None if self.population is None else Population._of(self.population, crs, cell)


class ReadPart(NamedTuple):
    """One file or table."""

    entry: Entry  # its path is never printed, since it may name a user or a place
    source: Source  # read to its end
    columns: Columns
    rows: pa.Table  # without the columns that nothing needs
    places: Array

    @classmethod
    def read(cls, found: Found, entry: Entry, wanted: Collection[str]) -> "ReadPart":
        source, columns = found.source, found.columns
        needed = {name for pair in columns.pairs for name in pair.columns}
        needed |= {name for clock in columns.times for name in clock.columns}
        needed |= {columns.user or "", *_structure(source), *wanted}
        held = [name for name in source.schema.names if name in needed]
        chunks = [(chunk.rows.select(held), np.asarray(chunk.places, int)) for chunk in source.chunks]
        rows = pa.Table.from_batches([rows for rows, _ in chunks], found.sample.select(held).schema)
        return cls(entry, source, columns, rows, joined((places for _, places in chunks), int))

    @property
    def others(self) -> list[str]:
        """The columns that hold neither a position nor the shape of a geometry."""
        taken = {name for pair in self.columns.pairs for name in pair.columns}.union(_structure(self.source))
        return [name for name in self.rows.column_names if name not in taken]

    def text(self, name: str) -> pa.Array:
        """A column as text, empty where it is null or where this part lacks it."""
        if name not in self.others:
            return pa.repeat(pa.scalar("", pa.large_string()), len(self.rows))
        chunks = [cell_text(chunk) for chunk in self.rows[name].chunks]
        return pa.chunked_array(chunks, pa.string()).cast(pa.large_string()).combine_chunks().fill_null("")

    def seconds(self, period: float | None = None, timezone: str | None = None) -> Array:
        """Since 1970, NaN where unknown; with a `period`, as a release with that rounding would give them."""
        if not (clock := self.columns.time):
            return np.full(len(self.rows), np.nan)
        return release_times(self.rows, clock, period, timezone)[1] if period else read_times(self.rows, clock)

    def line_numbers(self) -> Array:
        """For each row, which of the format's own lines it lies on, or -1."""
        if (on_line := on_lines(self.rows, self.source.geometry)) is None:
            return np.full(len(self.rows), -1)
        starts = run_starts(*(factorize(self.rows[name])[0] for name in _structure(self.source)))
        return np.where(on_line, np.cumsum(starts), -1)


def _structure(source: Source) -> tuple[str, ...]:
    return source.geometry.structure if source.geometry else ()


class Dataset:
    """The rows of all parts, one after the other.

    `positions` are degrees of shape (pairs, 2, rows), NaN where missing. `written` likewise holds the numbers as they
    stand in the columns, for the pairs that are degrees in another datum.
    """

    def __init__(self, parts: Sequence[ReadPart], *, one_user: bool = False) -> None:
        self.parts = parts
        self.one_user = one_user  # all rows are one person's, whatever ids they bear
        self.starts = np.cumsum([0, *(len(part.rows) for part in parts)])
        self.files = np.repeat(np.arange(len(parts)), np.diff(self.starts))  # each row's part
        pairs = max((part.columns.pairs for part in parts), key=len, default=())
        self.pair_names = [(pair.lat, pair.lon) for pair in pairs]
        self.positions, self.written, self.invalid = self._read_pairs()
        self.time = joined(part.seconds() for part in parts)
        self.lines = joined((part.line_numbers() for part in parts), np.int32)
        self.has_lines = 2 * int(np.sum(self.lines >= 0)) > len(self)
        self.users = self._read_users()
        # As `users`, with one person of no name where there are none, or where all are one.
        self.people = self.users if self.users and not one_user else (np.zeros(len(self), np.intp), [""])
        # Every column but the coordinates, in any part, with a name for it that is safe to print.
        self.labels = {name: label(part.source.schema.names, name) for part in parts for name in part.others}
        # Of those, the ones that every part has, but for the user's and the time's.
        roles = {part.columns.user for part in parts}
        roles.update(name for part in parts if part.columns.time for name in part.columns.time.columns)
        self.others = [name for name in self.labels if name not in roles and all(name in p.others for p in parts)]

    def __len__(self) -> int:
        return int(self.starts[-1])

    def _read_pairs(self) -> tuple[Array, Array, Array]:
        positions, written = (np.full((len(self.pair_names), 2, len(self)), np.nan) for _ in range(2))
        invalid = np.zeros(len(self), bool)
        for part, start, end in zip(self.parts, self.starts, self.starts[1:], strict=False):
            for number, pair in enumerate(part.columns.pairs):
                found = read_pair(part.rows, pair)
                positions[number, :, start:end] = found.lat, found.lon
                invalid[start:end] |= found.invalid
                if pair.crs is not None and not pair.projected:
                    written[number, :, start:end] = read_pair(part.rows, replace(pair, crs=None))[:2]
        shift = abs(written - positions).max(axis=1)
        return positions, written[((shift > 0) & (shift < 0.1)).any(axis=1)], invalid

    def _read_users(self) -> tuple[Array, list[str]] | None:
        """Each row's user as a number, and the canonical id behind each number."""
        if all(part.columns.user is None for part in self.parts):
            return None
        known: dict[str, int] = {}
        codes = []
        for part in self.parts:
            column = part.rows[part.columns.user] if part.columns.user else pa.nulls(len(part.rows))
            own, names = factorize(column)
            numbers = [known.setdefault(pseudonyms.canonical_id(name), len(known)) for name in names]
            codes.append(np.array(numbers, np.intp)[own])
        return np.concatenate(codes), list(known)

    def text(self, name: str) -> pa.Array:
        return pa.concat_arrays([part.text(name) for part in self.parts])

    def argument(self, name: str) -> str:
        """A column's name to give after a flag, or its number if the name is not safe to print."""
        names = next((part.source.schema.names for part in self.parts if name in part.source.schema.names), [name])
        return name if name in label(names, name) else str(names.index(name) + 1)

    def pair_label(self, number: int) -> str:
        names = max(self.parts, key=lambda part: len(part.columns.pairs)).source.schema.names
        return " and ".join(label(names, name) for name in dict.fromkeys(self.pair_names[number]))

    def place(self, row: int) -> str:
        number = self.files[row]
        part, file = self.parts[number], f"file {number + 1:,}, " * (len(self.parts) > 1)
        return f"{file}{part.source.unit} {part.places[row - self.starts[number]]:,}"


def paths_of(side: Any) -> list[Path]:
    """The files and folders that a caller named; none for a table."""
    named = side if isinstance(side, list | tuple) else [side]
    return [Path(path) for path in named if isinstance(path, str | os.PathLike)]


def read_fuzzed(fuzzed: Any, options: Options) -> Dataset:
    """Read a release: a table, a file, a folder or a zip."""
    receipt, hints = options.receipt, options.hints
    if receipt and receipt.pairs:
        hints = Hints(crs=hints.crs if receipt.crs == "custom" else None)

    def read(source: Source, entry: Entry) -> ReadPart:
        source = _renamed(source, receipt) if receipt and receipt.pairs else source
        names = source.schema.names
        pairs = tuple(pair for pair in hints.pairs if set(pair) <= set(names))
        user, time = (name if name in names else None for name in (hints.user, hints.time))
        crs = None if source.geometry or (hints.pairs and not pairs) else hints.crs
        try:
            found = read_release(source, receipt, Hints(pairs, user, time, crs))
        except (DataError, UsageError):  # another tool may keep the names, and change what they hold
            found = read_release(source, receipt)
        return ReadPart.read(found, entry, names)

    several = any(map(is_folder, paths := paths_of(fuzzed)))
    with warnings.catch_warnings(action="ignore", category=GeodpWarning):  # what is passed over is searched as text
        entries = list_entries(paths[0], receipt if several else None) if paths else []
    parts = list(_read(fuzzed, entries, several, ReadOptions(drop_invalid=True), read))
    if not parts:
        raise NoPositionsError("the release holds no file of positions. Check its name.")
    return Dataset(parts)


def read_original(original: Any, options: Options, wanted: Collection[str]) -> Dataset:
    """Read a table, or files, folders and zips, as `geodp fuzz` did. Of the other columns, only `wanted` are held."""

    def read(source: Source, entry: Entry) -> ReadPart:
        return ReadPart.read(read_release(source, options.receipt, options.hints, is_original=True), entry, wanted)

    done, paths = options.done, paths_of(original)
    reading = replace(options.reading, drop_invalid=True) if done.skipped or done.zones else options.reading
    several = len(paths) > 1 or any(map(is_folder, paths))
    entries = list_files(paths, done.user_from)[0] if several else [named_file(path, done.user_from) for path in paths]
    parts = list(_read(original, entries, several, reading, read))
    if not parts or np.isnan((found := Dataset(parts, one_user=done.one_user)).positions).all():
        raise NoPositionsError("the original has no row with a position. Check its name, and --lat and --lon.")
    return found


def _read(
    table: Any, entries: list[Entry], several: bool, reading: ReadOptions, read: Callable[[Source, Entry], ReadPart]
) -> Iterator[ReadPart]:
    """The files, or else the table. Of `several` files, those without positions are passed over."""
    if not paths_of(table):
        yield read(open_table(table).source(), Entry(Path(), PurePosixPath()))
    for entry in entries:
        try:
            with open_entry(entry, reading) as source:
                yield read(source, entry)
        except DataError as error:
            if not (several and is_stray(entry, error)):
                raise


def _renamed(source: Source, receipt: Receipt) -> Source:
    """A released source whose columns bear the names that they had in the original."""
    before = {now: name for name, now in names_as_written(source, receipt).items()}
    schema = pa.schema([field.with_name(before.get(field.name, field.name)) for field in source.schema])
    chunks = (replace(chunk, rows=chunk.rows.rename_columns(schema.names)) for chunk in source.chunks)
    return replace(source, schema=schema, chunks=chunks)


def unsafe_columns(original: Dataset, release: Dataset, truth: Array, radius: float) -> dict[str, str]:
    """What the adviser has against released columns, given each row's true positions (pairs, 2, rows)."""
    reasons: dict[str, str] = {}
    structure = {name for part in original.parts for name in _structure(part.source)}
    judged: set[tuple[str, ...]] = set()
    for part, start in sorted(zip(release.parts, release.starts, strict=False), key=lambda one: -len(one[0].rows)):
        own = {name for clock in part.columns.times for name in clock.columns} | {part.columns.user, *structure}
        if (names := tuple(name for name in part.others if name not in own)) and names not in judged:
            judged.add(names)
            sample = part.rows.slice(0, SAMPLE_ROWS)
            valid = np.zeros(len(sample), bool)
            positions = [Positions(lat, lon, valid, None) for lat, lon in truth[..., start : start + len(sample)]]
            unsafe = advise(sample, positions, part.columns, Privacy.from_radius(radius)).unsafe
            reasons = {name: unsafe[name] for name in names if name in unsafe} | reasons
    return reasons
