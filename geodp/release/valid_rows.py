"""The step before the noise: read each row's positions, ids and time, and refuse the rows that break a rule."""

from collections.abc import Iterator
from functools import reduce
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geodp.columns import OR_DROP, Floats, Mask, plain, read_clock, read_pair, read_times
from geodp.errors import DataError, UsageError
from geodp.formats.model import Chunk, Source
from geodp.noise import pseudonyms
from geodp.noise.earliest import Keys
from geodp.noise.keys import Key, Words
from geodp.release.plan import Plan, along_tracks, on_lines
from geodp.release.run import Run
from geodp.release.second_look import watch
from geodp.release.totals import Totals

_REMEMBERED = 50_000  # ids; deriving one again costs a few microseconds


class Ids(NamedTuple):
    """Row i has the id number ``codes[i]`` in each of the other arrays."""

    codes: NDArray[np.intp]
    tags: Words
    named: NDArray[np.bool_]  # false for a missing id
    checksums: Words  # of the id as it was written, and as a person would read it
    pseudonyms: pa.Array  # null for a missing id

    def keys(self) -> Keys:
        """64 secret bits for each row's id."""
        return self.tags[:, 0].take(self.codes)

    def is_named(self) -> NDArray[np.bool_]:
        return self.named.take(self.codes)

    def replaced(self) -> pa.Array:
        return self.pseudonyms.take(self.codes)

    def where(self, keep: NDArray[np.bool_]) -> "Ids":
        return self._replace(codes=self.codes[keep])


class IdColumn:
    """Looks ids up a batch at a time, and remembers the recent ones."""

    def __init__(self, key: Key, names_key: Key, purpose: str) -> None:
        self._key, self._names_key, self._purpose = key, names_key, purpose
        self._known: pa.Array | None = None

    def look_up(self, cells: pa.Array) -> Ids:
        cells = plain(cells)
        if pa.types.is_nested(cells.type):
            raise UsageError("an id column must hold numbers or text, not lists or records. Name another column.")
        if self._known is None or self._known.type != cells.type or len(self._known) > _REMEMBERED:
            self._known = cells.unique()
            self._ids = self._derive(self._known)
        found = pc.index_in(cells, value_set=self._known)
        if found.null_count:
            new = cells.filter(found.is_null()).unique()
            old, more = self._ids, self._derive(new)
            arrays = (np.concatenate(pair) for pair in zip(old[:-1], more[:-1], strict=True))
            self._ids = Ids._make([*arrays, pa.concat_arrays([old.pseudonyms, more.pseudonyms])])
            self._known = pa.concat_arrays([self._known, new])
            found = pc.index_in(cells, value_set=self._known)
        return self._ids._replace(codes=found.to_numpy().astype(np.intp))

    def nobody(self, rows: int) -> Ids:
        """The ids of rows that have no such column: all missing, and so all the same."""
        return self.look_up(pa.nulls(1, pa.string()))._replace(codes=np.zeros(rows, np.intp))

    def _derive(self, distinct: pa.Array) -> Ids:
        values = distinct.to_pylist()
        names = [pseudonyms.canonical_id(value) for value in values]
        checksums = (
            blake2b(ascii(text).encode(), digest_size=8).digest()
            for value, name in zip(values, names, strict=True)
            for text in (name and value, pseudonyms.folded_id(name))
        )
        return Ids(
            np.empty(0, np.intp),
            pseudonyms.tags(self._key, self._purpose, names),
            np.array([name != "" for name in names], bool),
            np.frombuffer(b"".join(checksums), np.int64).reshape(-1, 2),
            pa.array(
                [text or None for text in pseudonyms.pseudonyms(self._names_key, names, self._purpose)], pa.string()
            ),
        )


class ValidRows(NamedTuple):
    """True rows that broke no rule. Of their cells, they hold only those that the gate admits."""

    cells: dict[str, pa.Array]
    numbers: Keys  # in their input, from 0
    positions: list[tuple[Floats, Floats]]  # of the pairs that are released
    users: Ids
    row_ids: Ids | None
    times: Floats | None  # of the first position, in seconds
    published_times: Floats | None
    line_times: Floats | None = None  # the same, with NaN for a row that a policy may not join into a line

    def where(self, keep: Mask) -> "ValidRows":
        if keep.all():
            return self
        return ValidRows(
            {name: cells.filter(keep) for name, cells in self.cells.items()},
            self.numbers[keep],
            [(lat[keep], lon[keep]) for lat, lon in self.positions],
            self.users.where(keep),
            self.row_ids and self.row_ids.where(keep),
            *(None if times is None else times[keep] for times in (self.times, self.published_times, self.line_times)),
        )

    def located(self) -> Mask:
        return ~reduce(np.logical_and, (np.isnan(lat) for lat, _ in self.positions))

    def lean(self) -> "ValidRows":
        """The same in less memory, if every row lies on a line: its position then only checks its report."""
        if self.line_times is None or np.isnan(self.line_times).any():
            return self
        positions: Any = [(lat.astype(np.float32), lon.astype(np.float32)) for lat, lon in self.positions]
        users = self.users._replace(codes=self.users.codes.astype(np.min_scalar_type(len(self.users.tags))))
        numbers: Any = self.numbers.astype(np.int32) if self.numbers.max(initial=0) < 2**31 else self.numbers
        cells = {name: pa.concat_arrays([cells]) for name, cells in self.cells.items()}  # without the room to grow
        return self._replace(cells=cells, numbers=numbers, positions=positions, users=users)

    @property
    def size(self) -> int:
        """About how many bytes they take."""
        arrays = (self.numbers, self.users.codes, self.times, *(axis for pair in self.positions for axis in pair))
        own = sum(array.nbytes for array in arrays if array is not None)
        return own + sum(cells.nbytes for cells in self.cells.values())


def needed_columns(plan: Plan) -> set[str]:
    """Those that a release reads."""
    gate, clock = plan.gate, plan.columns.time
    read = {*gate.columns, *(name for pair in gate.pairs for name in pair.columns), *(clock.columns if clock else ())}
    structure = plan.geometry.structure if plan.geometry else ()
    return {*read, *structure, *filter(None, [plan.user, plan.row_id])}


class RowReader:
    """Reads the chunks of one input, in order and on one thread, and counts in `totals` what it leaves out."""

    def __init__(self, run: Run, plan: Plan, source: Source) -> None:
        self._run, self._plan, self._source, self.totals = run, plan, source, Totals()
        self._users, self._row_ids = IdColumn(run.key, run.names_key, "user"), IdColumn(run.key, run.key, "row")
        self._done = 0

    def read(self, chunks: Iterator[Chunk]) -> Iterator[ValidRows]:
        """At least one batch, from which the output's columns are known."""
        source = self._source
        yield self._read(next(chunks, None) or Chunk(pa.RecordBatch.from_pylist([], source.schema), ()))
        yield from map(self._read, chunks)
        self.totals.skipped += source.skipped
        self.totals.omitted |= source.omitted

    def _read(self, chunk: Chunk) -> ValidRows:
        plan, job, cells, clock = self._plan, self._run.job, chunk.rows, self._plan.columns.time
        positions = [read_pair(cells, pair) for pair in plan.gate.pairs]
        admitted = plan.gate.admit(cells, positions, clock, job)
        times = read_times(cells, clock) if clock and (job._rounding or admitted.seconds is None) else admitted.seconds
        rows = ValidRows(
            {name: cells for name, cells in admitted.cells.items() if name != plan.user or name in plan.gate.unchanged},
            np.arange(self._done, self._done + len(cells)),
            [(found.lat, found.lon) for found in positions],
            self._users.nobody(len(cells)) if plan.user is None else self._users.look_up(cells[plan.user]),
            None if plan.row_id is None else self._row_ids.look_up(cells[plan.row_id]),
            times,
            admitted.seconds,
        )
        if plan.is_route and admitted.seconds is not None and (self._run.policy.step or 0) >= (job._rounding or 1):
            line_times = along_tracks(admitted.seconds, cells, plan.geometry if plan.has_lines else None)
            if plan.user is not None and not rows.users.named.all():  # such rows may be anyone's
                line_times = np.where(rows.users.is_named(), line_times, np.nan)
            rows = rows._replace(line_times=line_times)
        self._done += len(cells)
        self._observe(rows, cells, admitted.unread_times)

        faults = [*((found.invalid, found.problem or "") for found in positions), *admitted.faults]
        if job._every and times is not None:
            problem = f"the time is missing or cannot be read, and --every needs it. Correct it, {OR_DROP}"
            faults.append((np.isnan(times) & rows.located(), problem))
        if rows.row_ids:
            faults.append((~rows.row_ids.is_named() & rows.located(), f"the row id is empty. Fill it in, {OR_DROP}"))
        if not (faults := [(mask, text) for mask, text in faults if mask.any()]):
            return rows
        if job.on_invalid != "drop":
            row, problem = min(((int(mask.argmax()), text) for mask, text in faults), key=lambda fault: fault[0])
            raise DataError(f"{self._source.name}, {self._source.unit} {chunk.places[row]:,}: {problem}")
        invalid = np.logical_or.reduce([mask for mask, _ in faults])
        self.totals.skipped["invalid rows"] += int(np.count_nonzero(invalid))
        return rows.where(~invalid)

    def _observe(self, rows: ValidRows, cells: pa.RecordBatch, unread_times: int) -> None:
        """Note what only the whole of an input shows."""
        plan, totals = self._plan, self.totals
        totals.unread_times += unread_times
        if self._source.from_path and plan.columns.time and rows.published_times is not None and rows.times is not None:
            wall = read_clock(cells, plan.columns.time, self._run.job.timezone).wall
            totals.wall_period.add(wall + (rows.published_times - rows.times))
        if plan.is_long and len(cells):
            users, times = rows.users.checksums[:, 1].take(rows.users.codes), rows.times if plan.is_log else None
            watch(totals, self._run, rows.positions, users, times, on_lines(cells, plan.geometry))
