"""CSV and TSV, as devices, spreadsheets and people save them.

The first lines settle the dialect and the header. Arrow then parses each block that is clean. `csv_syntax` knows
quotes and doubtful separators, and `odd_rows` reads the other blocks; each is loaded when a file needs it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from itertools import compress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from geodp.errors import DataError
from geodp.formats import header, limits
from geodp.formats.cells import cell_text, fixed_text, matches, text_bytes, to_flags
from geodp.formats.model import Chunk, Dialect, Source, Target
from geodp.formats.streams import BOM, Text

_STEP = 256 * 1024  # bytes read at a time for the header
_TINY = 16_384  # bytes; Arrow takes longer to start than Python to split so few
_CELLS_PER_BYTE = 8  # the most that Arrow is asked to make: it fills every column, even for an empty line
_WRITE_ROWS = 4096  # that Arrow's writer takes at a time, so that they stay in the processor's cache
# The first bytes of a blank cell, a comment or a total.
_ODD_START = np.isin(np.arange(256), [*range(33), *b"\xc2#/`", *(word.encode()[0] for word in header.TOTAL_WORDS)])
_ODD_CELL = rf"^\s*(#|//|`)|^({'|'.join(header.TOTAL_WORDS)})$"


def read(stream: BinaryIO, source: Source) -> None:
    name, options = source.name, source.options
    text, block = Text(stream, name, options.encoding), b""
    while not text.ended and len(block) < limits.CHUNK_BYTES and _count_lines(block) < header.SAMPLE_ROWS:
        block += text.read_lines(_STEP)
        limits.check_line(name, _count_lines(block) + 1, len(text.rest))
    stored, dialect = block.splitlines(keepends=True), text.dialect
    lines = [line.decode(errors="backslashreplace") for line in stored]
    if not options.separator and b'"' not in block and (mark := header.plain_separator(lines)):
        dialect.separator, skip = mark, 0
        rows = [(1, header.split_line(line, mark), None) for line in lines[: header.SAMPLE_ROWS]]
    else:
        dialect.separator, skip, rows = _syntax().first_rows(block, lines, source)
    cells = [row for _, row, _ in rows]
    limits.check_width(name, max(map(len, cells)))
    layout = header.find_layout(cells)
    # Without a header, a row that cannot be read is no title: the body starts there, so that it is reported.
    start = next((i for i, row in enumerate(rows[: layout.start]) if row[2] and not layout.header), layout.start)
    skip += sum(count for count, _, _ in rows[:start])
    last = lines[(at := (skip or rows[0][0]) - 1)]
    if options.encoding and layout.header and last.encode() != stored[at]:
        raise DataError(f"{name}: the header is not valid {dialect.encoding}. Name the right one with --encoding.")
    dialect.newline = last[len(last.rstrip("\r\n")) :] or "\n"
    dialect.header, dialect.verbatim = layout.header is not None, True
    if any("," in "".join(row) for row in cells[start:]):
        dialect.decimal = _syntax().find_decimal(cells[start:])
    source.format, source.schema, source.dialect = "tsv" if dialect.separator == "\t" else "csv", layout.schema, dialect
    if titles := sum(bool(problem or header.filled(row)) for _, row, problem in rows[:start]) - dialect.header:
        source.skipped[header.TITLES] = titles
    body = _Body(source, text, layout, max(header.usual_length(cells[start:]), layout.width))
    size = min(max(limits.CHUNK_ROWS * len(block) // len(lines), _STEP), limits.CHUNK_BYTES)
    source.chunks = body.chunks(block[sum(map(len, stored[:skip])) :], skip + 1, size)


def _syntax() -> Any:
    return import_module("geodp.formats.csv_syntax")


def _count_lines(block: bytes) -> int:
    return block.count(b"\n") + block.count(b"\r") - block.count(b"\r\n")


class _Body:
    """The rows under the header, which have `length` cells as a rule."""

    def __init__(self, source: Source, text: Text, layout: header.TableLayout, length: int) -> None:
        self.source, self.text, self.layout, self.length = source, text, layout, length
        self.unused = set(range(length)) - set(layout.used)
        named = [index for index, name in enumerate(layout.header or ()) if name]
        self.named = sorted(named, key=lambda index: index not in layout.precise)[:1]  # shows a repeated header

    @cached_property
    def odd(self) -> Any:
        from geodp.formats.odd_rows import OddRows

        return OddRows(self.source, self.layout, self.text.dialect.separator, self.length, self._by_arrow)

    def chunks(self, rest: bytes, line: int, size: int) -> Iterator[Chunk]:
        """Read on from `rest`, which starts at `line`. Between blocks, `rest` is a row whose quotes are still open."""
        while rest or not self.text.ended:
            block = rest + self.text.read_lines(max(size, min(len(rest), limits.CHUNK_BYTES)))
            if block:
                chunk, line, rest = self._by_arrow(block, line) or self.odd.read(block, line, self.text.ended)
                yield from [chunk] if len(chunk.rows) else []
            limits.check_line(self.source.name, line + _count_lines(rest), len(self.text.rest))

    def _by_arrow(self, block: bytes, line: int) -> tuple[Chunk, int, bytes] | None:
        """What `OddRows.read` would give, if every line of the block has `length` cells or is empty."""
        layout = self.layout
        needed = set(compress(layout.used, [name not in self.source.unread for name in layout.schema.names]))
        needed |= {layout.used[0], *self.named, *self.unused}
        if (parsed := parse_block(block, self.text.dialect.separator, self.length, sorted(needed))) is None:
            return None
        columns, starts = parsed
        count = len(starts) - 1
        arrays = [columns[index] if index in needed else pa.nulls(count, pa.string()) for index in layout.used]
        places = range(line, line + count) if starts[-1] == count else [line + start for start in starts[:-1]]
        chunk = Chunk(pa.RecordBatch.from_arrays(arrays, schema=layout.schema), places)
        doubtful = self._doubtful(columns)
        return self.odd.sift(chunk, block, starts, doubtful) if doubtful else chunk, line + starts[-1], b""

    def _doubtful(self, columns: dict[int, pa.Array]) -> list[int]:
        """The rows that may not be data: blank ones, remarks, totals, a repeated header, shifted or long ones."""
        leading = columns[self.layout.used[0]]
        lengths, data = np.asarray(pc.binary_length(leading)), text_bytes(leading)
        first = data.take(np.cumsum(lengths) - lengths, mode="clip") if len(data) else lengths
        doubtful = _ODD_START.take(first) | (lengths == 0)
        if doubtful.any():
            for column in columns.values():
                doubtful &= doubtful.any() and matches(column, r"^[ \t\x1a\x00\xa0]*$")
            doubtful |= matches(leading, _ODD_CELL)
        for index in self.named:  # numbers have no letters, so the largest byte mostly settles it
            word = (self.layout.header or ())[index].split()[0]
            if text_bytes(columns[index]).max(initial=0) >= max(word.encode()):
                doubtful |= to_flags(pc.match_substring(columns[index], word))
        for index in self.layout.precise & columns.keys():  # a short cell among long ones may show a shift
            short = np.asarray(pc.binary_length(columns[index])) <= 2
            doubtful |= short & (np.count_nonzero(short) <= 1 + len(short) // 20)
        for index in self.unused:
            doubtful |= np.asarray(pc.binary_length(columns[index])) > 0
        return list(np.flatnonzero(doubtful).tolist())


def parse_block(
    block: bytes, separator: str, length: int, needed: Sequence[int]
) -> tuple[dict[int, pa.Array], Sequence[int]] | None:
    """The `needed` columns of a clean block, the index of each row's first line, and last the number of lines."""
    quoting = b'"' in block and _syntax().quoting(block, separator)
    is_sparse = length > _CELLS_PER_BYTE and length * _count_lines(block) > _CELLS_PER_BYTE * len(block)
    if quoting is None or is_sparse or block.startswith(BOM):
        return None
    if len(block) < _TINY and block.isascii() and not quoting:
        rows = [header.split_line(line.decode(), separator) for line in block.splitlines()]
        if set(map(len, rows)) == {length}:
            cells = {index: pa.array([row[index] for row in rows], pa.string()) for index in needed}
            return cells, range(len(rows) + 1)
    names = [str(index) for index in range(length)]
    read = names if quoting or separator == " " else [names[index] for index in needed]
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator, quote_char=quoting and '"', ignore_empty_lines=False, newlines_in_values=quoting
            ),
            arrow_csv.ConvertOptions(
                check_utf8=not block.isascii(), column_types=dict.fromkeys(read, pa.string()), include_columns=read
            ),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    if separator == " " and not all(np.asarray(pc.binary_length(column)).all() for column in columns):
        return None  # a run of spaces is one separator
    starts = _syntax().line_starts(block, separator, columns) if quoting else range(table.num_rows + 1)
    return None if starts is None else (dict(zip(map(int, read), columns, strict=True)), starts)


def write(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    dialect = target.dialect or Dialect()
    if dialect.bom:
        stream.write("\ufeff".encode(dialect.encoding))
    if dialect.header:
        names = _text(pa.array(map(header.spelling, target.schema), pa.string()), None, dialect)
        stream.write(_written([names.slice(index, 1) for index in range(len(names))], dialect))
    for batch in batches:
        if batch.num_rows:
            pairs = zip(target.schema.names, batch.columns, strict=True)
            stream.write(_written([_text(column, target.fixed.get(name), dialect) for name, column in pairs], dialect))


def write_tabs(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    write(stream, replace(target, dialect=replace(target.dialect or Dialect(), separator="\t")), batches)


def _text(column: pa.Array, decimals: int | None, dialect: Dialect) -> pa.Array:
    if decimals is not None:
        return fixed_text(column, decimals, dialect.decimal)
    text = cell_text(column, dialect.decimal)
    return text if dialect.verbatim or pa.types.is_primitive(column.type) else _syntax().inert(text)


def _written(columns: list[pa.Array], dialect: Dialect) -> bytes | memoryview:
    """Lines by Arrow's writer, which quotes all text or none, unless a cell needs quotes."""
    quote_empty = dialect.separator == " " or len(columns) == 1  # an empty cell would vanish, or be a blank line
    options = arrow_csv.WriteOptions(
        include_header=False, batch_size=_WRITE_ROWS, delimiter=dialect.separator, quoting_style="none"
    )
    data: bytes | memoryview = b""
    if not quote_empty:
        with suppress(pa.ArrowInvalid):
            arrow_csv.write_csv(pa.record_batch(columns, [""] * len(columns)), out := pa.BufferOutputStream(), options)
            data = memoryview(out.getvalue())
            data = data if dialect.newline == "\n" else data.tobytes().replace(b"\n", dialect.newline.encode())
    data = data or _syntax().quoted_lines(columns, dialect.separator, quote_empty, dialect.newline)
    with suppress(UnicodeEncodeError):
        return data if dialect.encoding == "utf-8" else str(data, "utf-8").encode(dialect.encoding)
    raise DataError(f"some text cannot be written as {dialect.encoding}, like the first input. Save all as UTF-8.")
