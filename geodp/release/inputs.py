"""One input of a run, a file or a table, and the passes over it. Each pass can be sent to another machine."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from geodp.columns import SAMPLE_ROWS, Columns, read_table, take_sample
from geodp.errors import UsageError
from geodp.formats.folders import Entry, open_entry
from geodp.formats.model import Chunk, Source
from geodp.release.fuzzer import Fuzzer, Survey
from geodp.release.plan import Plan, Planned, make_plan
from geodp.release.run import Run
from geodp.release.settings import Settings
from geodp.release.totals import Totals
from geodp.release.valid_rows import RowReader, ValidRows, needed_columns
from geodp.release.workers import ahead


@dataclass
class Room:
    """The bytes of true rows that a run may still keep in memory, so as not to read them again."""

    left: int = 0

    def take(self, size: int) -> bool:
        if fits := size <= self.left:
            self.left -= size
        return fits


@dataclass
class Input:
    """An input. `scope` is bound into independent noise, so that no two inputs of a run share any."""

    job: Settings
    zones: Any  # the filter of the job's zones, if it has any
    entry: Entry | None = None
    table: Any = None  # in place of an entry: a table in memory, or one partition of a Dask frame
    scope: str = ""
    room: Room = field(default_factory=Room)
    _held: Source | None = None
    _chunks: list[Chunk] | None = None  # all of `_held`
    _valid: tuple[Source, list[ValidRows], Totals] | None = None  # from the first pass

    def hold(self, stack: ExitStack) -> None:
        """Keep the input open from the plan to the first pass over it, as a pipe needs."""
        self._held = stack.enter_context(self._open_whole())

    def store(self) -> None:
        """Let a pipe be read again. It stays in memory, never on disk."""
        if self._held and self._chunks is None:
            self._chunks = list(self._held.chunks)

    @property
    def can_reopen(self) -> bool:
        return self.entry is None or self.entry.size > 0

    def rewind(self) -> bool:
        """Get ready for another pass, and tell whether there can be one."""
        if self._chunks is None:
            self._held = None
        return self._chunks is not None or self.can_reopen

    @contextmanager
    def _open_whole(self) -> Iterator[Source]:
        if self._held:
            yield self._held if self._chunks is None else replace(self._held, chunks=iter(self._chunks))
        elif self.entry is None:
            if self.job.user_from:
                raise UsageError("user_from needs files, and a table has no name. Use fuzz_file, or pass user=.")
            yield self.table.source(self.scope or "the table")
        else:
            with open_entry(self.entry, self.job._reading) as source:
                if self.room.left and (chunks := self._whole_if_short(source)) is not None:
                    self._held, self._chunks = replace(source, chunks=iter(())), chunks
                yield source

    def _whole_if_short(self, source: Source) -> list[Chunk] | None:
        """All chunks of a source that is no longer than its sample, if there is room. They stay unread."""
        sample = take_sample(source)
        if len(sample) == SAMPLE_ROWS or not self.room.take(sample.get_total_buffer_size() + 32_768):
            return None
        chunks = list(source.chunks)
        source.chunks = iter(chunks)
        return chunks

    def zone_use(self, mistyped: bool = False) -> Any:
        with self._open_whole() as source:
            return self.zones.use_in(source, mistyped)

    def plan(self, like: Columns | None = None, advise: bool = False) -> Planned:
        """`like` are the columns of an earlier input of the run."""
        with self._open_whole() as source:
            found = self.zones.outside(source) if self.zones else read_table(source, self.job._hints, like)
            unreadable: Sequence[str] = self.table.unreadable if self.table else ()
            return make_plan(found, self.job, self.zones, advise=advise, unreadable=unreadable)

    @contextmanager
    def valid_rows(self, run: Run, plan: Plan) -> Iterator[tuple[Source, Iterable[ValidRows], Totals]]:
        """The rows outside the zones, parsed and checked on a thread each. The totals are complete after the last."""
        if self._valid:
            (source, batches, totals), self._valid = self._valid, None
            yield source, (batches.pop() for _ in range(len(batches))), totals
            return
        with self._open_whole() as source:
            if self.zones:
                source = self.zones.apply(source, needed_columns(plan))
            else:
                source.only(needed_columns(plan))
            reader = RowReader(run, plan, source)
            with ahead(source.chunks, plan.is_long) as chunks, ahead(reader.read(chunks), plan.is_long) as rows:
                yield source, rows, reader.totals

    def survey(self, run: Run, plan: Plan, index: int) -> Survey:
        """The first pass. It keeps the rows for the second, if there is room for all."""
        kept: list[ValidRows] | None = []

        def keeping(batches: Iterable[ValidRows]) -> Iterator[ValidRows]:
            nonlocal kept
            for rows in batches:
                if kept is not None:
                    lean = rows if run.order_key else rows.lean()
                    if self.room.take(lean.size):
                        kept.append(lean)
                    else:
                        self.room.left, kept = self.room.left + sum(rows.size for rows in kept), None
                yield rows

        with self.valid_rows(run, plan) as (source, batches, totals):
            survey = Fuzzer(run, plan).survey(keeping(batches), index)
        self.rewind()
        self._valid = None if kept is None else (source, kept[::-1], totals)
        return survey
