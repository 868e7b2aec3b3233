"""The first rows of a source, from which its columns are judged."""

import math
import re
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from geodp.columns.coordinates import read_halves, read_pair
from geodp.columns.model import Spelling
from geodp.columns.times import read_column
from geodp.columns.values import Floats, examples, is_number, plain, read_numbers
from geodp.formats.model import Chunk, Source

SAMPLE_ROWS = 20_000
# Most cells of other columns are dismissed at once: they hold one number at most, or an ISO time.
_NOT_A_POINT = re.compile(r"[^\d{]*+[\d.]*+[^\d{]*+|\d{4}-\d\d-\d\d([T ]\d\d:[-+\d:.Z]*)?")
_NO_NUMBER = re.compile(r"[A-DF-Za-df-z:]|\d-\d")  # words and times are dismissed unparsed


def take_sample(source: Source) -> pa.Table:
    """Give exactly the first `SAMPLE_ROWS` rows, or all there are, and leave ``source.chunks`` whole."""
    batches = [chunk.rows for chunk in peek(source, SAMPLE_ROWS)]
    return pa.Table.from_batches(batches, source.schema).slice(0, SAMPLE_ROWS).combine_chunks()


class Column:
    """One column of the sample, and up to 200 of its cells that hold a value, from which it is judged."""

    def __init__(self, name: str, index: int, array: pa.ChunkedArray) -> None:
        self.name, self.index, self.array = name, index, plain(array)
        self.type = self.array.type
        self.is_text = bool(pa.types.is_string(self.type))

    @cached_property
    def examples(self) -> pa.Array:
        return examples(self.array)

    @cached_property
    def cells(self) -> list[Any]:
        if self.is_text:
            return list(self.examples.to_pylist())
        from geodp.formats.objects import python_values

        return python_values(self.examples)

    @cached_property
    def numbers(self) -> Floats:
        """The examples as numbers, NaN where they are none."""
        if self.is_text and all(map(_NO_NUMBER.search, self.cells)):
            return np.full(len(self.cells), np.nan)
        return read_numbers(self.examples).values

    def spread(self, count: int) -> list[Any]:
        """Give up to `count` of the cells, evenly spread."""
        return self.cells[:: math.ceil(len(self.cells) / count) or 1]

    def share_read(self, spelling: Spelling) -> float:
        """Give the share of the examples that are times in this spelling."""
        return float(np.isfinite(read_column(self.examples, spelling).seconds).mean())

    def may_hold_points(self) -> bool:
        """Tell whether most cells could be whole positions."""
        if is_number(self.type) or pa.types.is_temporal(self.type) or pa.types.is_boolean(self.type):
            return False
        cells = self.spread(50)
        return 2 * sum(not (self.is_text and _NOT_A_POINT.fullmatch(cell)) for cell in cells) > len(cells)


class Sample:
    """The first rows of a source. Each column and each pair is read once, however often it is asked about."""

    def __init__(self, source: Source, table: pa.Table) -> None:
        self.source, self.table = source, table
        self.names: list[str] = table.column_names
        self._columns = {name: Column(name, at, table.column(at)) for at, name in enumerate(self.names)}
        self.halves = cache(partial(read_halves, table))
        self.positions = cache(partial(read_pair, table))

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]


def peek(source: Source, rows: int) -> list[Chunk]:
    """Give the chunks that hold the first `rows` rows, and leave ``source.chunks`` whole."""
    seen = []
    for chunk in source.chunks:
        seen.append(chunk)
        rows -= chunk.rows.num_rows
        if rows <= 0:
            break
    source.chunks = chain(seen, source.chunks)
    return seen
