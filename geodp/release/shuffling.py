"""Put rows that have passed the gate in the order of their sort keys, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from geodp import formats
from geodp.formats.model import Geometry
from geodp.release.order import SORT_KEY
from geodp.release.plan import on_lines

_RUN_BYTES = 48 << 20  # of rows that are sorted at a time


def spill(batches: Iterable[pa.RecordBatch], stem: Path) -> list[Path]:
    """Write rows that are ready for release to files of bounded size, each in the order of the sort keys."""
    paths, rest = [], iter(batches)
    for number in count():
        held, size = [], 0
        while size < _RUN_BYTES and (batch := next(rest, None)) is not None:
            held.append(batch)
            size += batch.nbytes
        if not held:
            break
        rows = pa.Table.from_batches(held).sort_by(SORT_KEY).unify_dictionaries().combine_chunks()
        paths.append(stem.with_name(f"{stem.name}-{number}.arrow"))
        with pa.ipc.new_file(str(paths[-1]), rows.schema) as writer:
            writer.write_table(rows)
    return paths


def write_merged(inputs: Sequence[Any], geometry: Geometry | None, path: Path) -> set[str]:
    """Write the spilled rows of some `Written` inputs as one file. Give the columns that its format cannot hold."""
    rows = _renumbered(_merged([piece for written in inputs for piece in written.spilled]), geometry)
    return formats.write(path, inputs[0].format, inputs[0].target, filter(len, rows))


def _merged(paths: Sequence[Path]) -> Iterator[pa.RecordBatch]:
    """The rows of spilled files in the order of their keys. Those whose keys are not negative follow, file by file."""
    parts = sum(path.stat().st_size for path in paths) // _RUN_BYTES + 1
    for low, high in pairwise(-(2**63) * (parts - part) // parts for part in range(parts + 1)):
        if paths:
            rows = pa.concat_tables((_between(path, low, high) for path in paths), promote_options="default")
            yield from rows.sort_by(SORT_KEY).drop_columns(SORT_KEY).to_batches(65_536)
    for path in paths:
        yield from _between(path, 0, 2**63 - 1).drop_columns(SORT_KEY).to_batches(65_536)


def _between(path: Path, low: int, high: int) -> pa.Table:
    """A copy, so that the file is not kept open."""
    with pa.memory_map(str(path)) as file:
        rows = pa.ipc.open_file(file).read_all()
        return rows.take(np.arange(*np.searchsorted(rows[SORT_KEY].to_numpy(), [low, high])))


def _renumbered(batches: Iterable[pa.RecordBatch], geometry: Geometry | None) -> Iterator[pa.RecordBatch]:
    """Number shuffled points afresh: a reader numbers them in the order that the shuffle is to hide."""
    done = 0
    for batch in batches:
        if geometry and geometry.track and (lines := on_lines(batch, geometry)) is not None and not lines.any():
            at = batch.schema.get_field_index(geometry.track)
            numbers = pa.array(np.arange(done, done := done + len(batch)) + 1, batch.schema[at].type)
            batch = batch.set_column(at, batch.schema[at], numbers)
        yield batch
