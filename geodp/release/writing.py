"""How one input is written: straight into its format or, if its rows are to be shuffled, by way of spilled pieces."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from geodp import atomic_write, formats
from geodp.columns import fixed_columns
from geodp.formats.model import Target
from geodp.release.fuzzer import Fuzzer, Prepared
from geodp.release.inputs import Input
from geodp.release.order import SORT_KEY
from geodp.release.plan import Plan
from geodp.release.run import Run
from geodp.release.totals import Totals
from geodp.release.workers import Progress, ahead


class Written(NamedTuple):
    """What became of one input: a file in the output's format, or else spilled rows that are yet to be merged."""

    totals: Totals
    path: Path
    format: formats.Format
    target: Target
    spilled: list[Path]
    user: object  # as released, if the input's path named one
    partitions: dict[str, object]  # the released columns that stand in the output's path, and not in its rows


class Writer(NamedTuple):
    run: Run
    progress: Progress | None
    may_retry: bool  # another worker may be writing the same path
    in_path: set[str] | None  # the partitions that stand in the output's path; None for all

    def write(self, part: Input, plan: Plan, prepared: Prepared, path: Path, format: formats.Format) -> Written:
        """Reading, fuzzing and writing each have a thread, and share only the batches."""
        with ExitStack() as stack:
            source, valid, read = stack.enter_context(part.valid_rows(self.run, plan))
            form = None
            if format.needs_geometry or (source.geometry and format.holds_crs):
                from geodp.release.output_form import make_form

                form = make_form(self.run, plan, source, format)
            fuzzer = Fuzzer(self.run, plan, part.scope, prepared, form)
            fuzzed = stack.enter_context(ahead((fuzzer.fuzz(rows)[0] for rows in valid), plan.is_long))
            first = next(fuzzed)  # so that an early error comes before any output
            while not len(first) and (later := next(fuzzed, None)) is not None:
                first = later

            # A partition's key stands in the output's path, and readers of a lake refuse it in the rows too.
            names, time = first.schema.names, form.clock.columns if form and form.clock else ()
            named = source.from_path if self.in_path is None else self.in_path - {*plan.gate.pseudonymized}
            in_path = [name for name in source.from_path if name in named and name in names and name not in time]
            values = (first.select([*in_path, *{source.named_user} & {*names}])[:1].to_pylist() or [{}])[0]
            batches = (batch.drop_columns(in_path) for batch in _with_progress(chain([first], fuzzed), self.progress))
            schema = pa.schema(field for field in first.schema if field.name not in (*in_path, SORT_KEY))
            fixed = (fixed_columns(pair, self.run.policy.decimals) for pair in fuzzer.pairs)
            target = Target(
                schema=schema,
                fixed={name: decimals for columns in fixed for name, decimals in columns.items()},
                geometry=form.geometry if form else None,
                time=time[0] if time else None,
                user=plan.columns.user if plan.columns.user in schema.names else None,
                dialect=source.dialect,
            )

            place, spilled = stack.enter_context(atomic_write.staged(path)) if self.may_retry else path, []
            if self.run.order_key:
                from geodp.release.shuffling import spill

                spilled = [path.with_name(one.name) for one in spill(batches, place.with_name(f"spilled-{path.name}"))]
            else:
                fuzzer.totals.unwritten = formats.write(place, format, target, batches)
        user, partitions = values.get(source.named_user), {name: values.get(name) for name in in_path}
        return Written(read.merge(fuzzer.totals), path, format, target, spilled, user, partitions)


def _with_progress(batches: Iterable[pa.RecordBatch], progress: Progress | None) -> Iterator[pa.RecordBatch]:
    for batch in filter(len, batches):
        yield batch
        if progress:
            progress(len(batch))
