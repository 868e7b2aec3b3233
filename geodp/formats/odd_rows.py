"""The rows of a table that are not plainly data: blank, remarks, totals, too short, too long or undecodable."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import pyarrow as pa

from geodp.errors import DataError, NoPositionsError
from geodp.formats import header, limits
from geodp.formats.cells import is_text, plain
from geodp.formats.csv_syntax import FOLDED, UNCLOSED, split_rows
from geodp.formats.header import Row, TableLayout, filled, is_precise, is_word
from geodp.formats.model import Chunk, Source

_NOTHING = " \r\n\x1a\0\xa0"  # a line of only these is no row, while one with a separator or quotes is
_FINE = 3  # decimals: a degree to this many places is a position to 100 m
_SHIFTED = "shifted cells"
_EMPTY, _LONG, _SHORT, _CUT = "an empty line", "too many cells", "too few cells", "a last line that is cut short"
_PIECE = 256 * 1024  # bytes
_LINE_END = re.compile(rb"\r\n?|\n")

_Read = tuple[Chunk, int, bytes]  # a block's rows, the number of the next line, and a last row that may go on
_Reader = Callable[[bytes, int], _Read | None]


def checked_chunk(rows: pa.RecordBatch, places: Sequence[int]) -> Chunk:
    r"""A chunk of rows whose text may not be valid UTF-8. Such bytes are spelt out, as in "Jos\xe9", and noted."""
    undecoded: dict[str, Sequence[int]] = {}
    for index, field in enumerate(rows.schema):
        try:
            rows[index].validate(full=True)
        except pa.ArrowInvalid:
            is_flat = is_text(field.type) or pa.types.is_dictionary(field.type)
            cells = plain(rows[index]).cast(pa.large_binary()).to_pylist() if is_flat else [None] * len(rows)
            texts = [cell and cell.decode(errors="backslashreplace") for cell in cells]
            changed = [row for row, text in enumerate(texts) if text and text.encode() != cells[row]]
            undecoded[field.name] = changed if is_flat else range(len(rows))
            rows = rows.set_column(index, field, pa.array(texts, field.type))
    return Chunk(rows, places, undecoded)


def aside(row: Row, layout: TableLayout) -> str | None:
    """What a row under the header is, if it is one of `header.ASIDES`."""
    start = layout.used[0]
    if not filled(row):  # in a table of nothing but positions, this is how a missing one is written
        return None if len(layout.used) <= 2 and layout.precise.issuperset(layout.used) else header.BLANKS
    if header.is_comment(row[start:], layout.width - start) or (start and header.is_comment(row, layout.width)):
        return header.COMMENTS
    if tuple(map(header.tidy, row[: filled(row)])) == layout.header:
        return header.REPEATS
    if start < len(row) and row[start] in header.TOTAL_WORDS:  # a name too, so the row must also be unlike the others
        gaps = set(layout.used) - layout.precise - {index for index, cell in enumerate(row) if cell.strip()}
        others = [other for other in layout.sample if filled(other) and header.TOTAL_WORDS.isdisjoint(other)]
        never_empty = (others and all(index < len(o) and o[index].strip() for o in others) for index in gaps)
        return header.TOTALS if start in layout.values or any(never_empty) else None
    return None


def is_too_sparse(cells: int, stored: int) -> bool:
    """Whether a table has far more cells, most of them empty, than its file holds."""
    return cells > limits.FREE_CELLS + limits.MAX_SPARSENESS * stored


def _decimals(cell: str) -> int:
    return len(match[2]) if (match := header.FRACTION.fullmatch(cell)) else 0


def _whole_part(cell: str) -> str | None:
    return cell[: match.start(1)].strip() if (match := header.FRACTION.fullmatch(cell)) else None


class OddRows:
    """Reads and judges the lines of a text table one by one, and keeps account of those that are not data."""

    def __init__(self, source: Source, layout: TableLayout, separator: str, length: int, fast: _Reader) -> None:
        self.source, self.layout, self.separator, self.length, self.fast = source, layout, separator, length, fast
        self.unused = sorted(set(range(layout.width)) - set(layout.used))
        self.padded = False  # whether a short row has been seen
        self.idle = 0  # lines that were not data
        self.cells = self.stored_cells = 0  # of the rows that were fitted to the table's width, after and before

    def sift(self, chunk: Chunk, block: bytes, starts: Sequence[int], doubtful: list[int]) -> Chunk:
        """Leave out those of the `doubtful` rows that are not data. `starts` gives each row's first line."""
        lines = block.splitlines(keepends=True)
        others, known = set(), {}  # equal lines are judged once, as there may be a million of ",,,"
        for index in doubtful:
            own = [line.decode() for line in lines[starts[index] : starts[index + 1]]]
            if (text := "".join(own)) not in known:
                _, cells, _ = next(split_rows(own, self.separator, self.length))
                known[text] = self._why_not_data(cells, text), cells
            why, cells = known[text]
            if why:
                others.add(index)
                self._leave_out(why, cells, chunk.places[index])
        return chunk.without(others)

    def read(self, block: bytes, line: int, last: bool) -> _Read:
        """Read a block that starts at `line` in pieces, so that `fast` can still take those that are clean."""
        batches, places, rest, end = [], list[int](), b"", 0
        while end < len(block):
            start, line_end = end, _LINE_END.search(block, end + max(_PIECE, len(rest)))
            end = line_end.end() if line_end else len(block)
            piece = rest + block[start:end]
            chunk, line, rest = self.fast(piece, line) or self._by_line(piece, line, last and end == len(block))
            batches.append(chunk.rows)
            places += chunk.places
        return checked_chunk(pa.concat_batches(batches), places), line, rest

    def _by_line(self, block: bytes, first: int, last: bool) -> _Read:
        lines = [line.decode(errors="surrogateescape") for line in block.splitlines(keepends=True)]
        kept, places, done = [], [], 0
        for count, cells, why in split_rows(lines, self.separator, self.length):
            if why == UNCLOSED and not last and sum(map(len, lines[done:])) <= limits.MAX_LINE:
                break
            if why := why or self._why_not_data(cells, "".join(lines[done : done + count])):
                self._leave_out(why, cells, first + done)
            else:
                kept.append(cells if len(cells) == self.layout.width else self._fitted(cells, first + done))
                places.append(first + done)
            done += count
        columns = ([row[index].encode(errors="surrogateescape") for row in kept] for index in self.layout.used)
        arrays = [pa.array(column, pa.binary()).view(pa.string()) for column in columns]
        rest = "".join(lines[done:]).encode(errors="surrogateescape")
        return Chunk(pa.record_batch(arrays, schema=self.layout.schema), places), first + done, rest

    def _fitted(self, cells: list[str], line: int) -> list[str]:
        """A row with as many cells as the table is wide."""
        width = self.layout.width
        self.padded |= len(cells) < width and any(cells)
        self.cells, self.stored_cells = self.cells + width, self.stored_cells + len(cells)
        if is_too_sparse(self.cells, self.stored_cells):
            raise DataError(
                f"{self.source.at(line)}: the header is over the limit of {limits.MAX_SPARSENESS} times "
                "as long as the rows. Remove the columns that are not used."
            )
        return (cells + [""] * width)[:width]

    def _why_not_data(self, cells: Row, text: str) -> str | None:
        """One of `header.ASIDES`, or what is wrong with a row, or None for a row of data."""
        if not text.strip(_NOTHING):
            return _EMPTY
        layout, length = self.layout, filled(cells)
        if (kind := aside(cells, layout)) or not length:
            return kind
        if length > layout.width or any(cells[index].strip() for index in self.unused if index < length):
            return _LONG
        if len(cells) >= layout.width:
            short = [index for index in self._anchors if 0 < len(cells[index]) <= 2]
            moved = (_is_fine(cells[i]) and self._belongs(cells, i, short) for i in range(max(short, default=0)))
            return _SHIFTED if any(moved) else None
        may_lack_digits = len(cells) - 1 in layout.values or len(cells) <= max(self._anchors, default=len(cells))
        if may_lack_digits and not (self.padded or text.endswith(("\n", "\r"))):
            return _CUT
        return None if self._only_lacks_its_end(cells) else _SHORT

    @cached_property
    def _anchors(self) -> dict[int, set[str]]:
        """The columns that may hold the position, each with the whole degrees that the first rows have there."""
        rows = self.layout.sample
        columns = {index: [row[index] for row in rows if index < len(row)] for index in self.layout.precise}
        fine = [index for index, cells in columns.items() if sum(map(_is_fine, cells)) > len(cells) // 10]
        wholes = {index: Counter(map(_whole_part, columns[index])) for index in (fine if fine[1:] else columns)}
        least = 1 + (len(rows) > 9)  # one of them may be the shifted row itself
        return {index: {key for key, count in seen.items() if key and count >= least} for index, seen in wholes.items()}

    def _belongs(self, row: Row, index: int, others: list[int]) -> bool:
        """Whether a cell is like those of one of the `others` among the anchors, and unlike those of its own column."""
        whole, anchors = _whole_part(row[index]), self._anchors
        return whole not in anchors.get(index, ()) and any(whole in anchors[other] for other in others)

    def _only_lacks_its_end(self, row: Row) -> bool:
        """Whether a short row only leaves out last cells. A cell lost earlier would move the position to the left."""
        anchors = self._anchors
        held = [index for index in anchors if index < len(row) and row[index].strip()]
        precise = {index for index, cell in enumerate(row) if is_precise(cell)}
        if not anchors or any(is_word(row[index]) for index in held):
            return False
        if not precise:  # a row without a position, unless it is a remark or its coordinates are whole numbers
            return len(row) > 1 and not held and not any(is_word(row[i]) for i in self.layout.values if i < len(row))
        if len(precise.intersection(held)) == 1 and max(anchors) >= len(row):
            return False
        least = min([_FINE, *sorted(_decimals(row[index]) for index in held)[-2:]])
        for index in precise:
            later = [anchor for anchor in anchors if anchor > index]
            if self._belongs(row, index, later):
                return False
            is_paired = index not in anchors and later and precise & {index - 1, index + 1}
            if is_paired and not 0 < _decimals(row[index]) < least:
                return False
        return True

    def _leave_out(self, why: str, row: Row, line: int) -> None:
        """Count a row that is not data, or refuse it if it is not harmless either."""
        self.idle += 1
        if self.idle > limits.MAX_IDLE_LINES + limits.IDLE_PER_ROW * (line - self.idle):
            raise DataError(
                f"{self.source.name} has more than the limit of {limits.MAX_IDLE_LINES:,} lines that are blank or "
                "not data, and few rows between them. Remove those lines."
            )
        if why == _EMPTY:
            return
        if self.source.options.drop_invalid or why in header.ASIDES:
            self.source.skipped[why] += 1
            return
        cells = filled(row) if why == _LONG else len(row)
        count = f"the row has {cells} cell{'s' * (cells != 1)} where the table has {len(self.layout.used)}"
        cause = {
            UNCLOSED: "a quote opens a cell and is never closed, so it is stray or the file is cut short. Fix it",
            FOLDED: "a stray quote opens a cell that swallows the lines after it. Remove the quote",
            _LONG: f"{count}. Put quotes around any cell that holds the separator, or check --separator",
            _SHIFTED: "the cells seem to have moved left, so that the position is not in its columns. Correct it",
            _SHORT: f"{count}. Complete or remove it",
            _CUT: f"{count}, and the file ends there, so it looks cut short. Copy it again",
        }[why]
        kind = DataError if self.layout.precise else NoPositionsError  # nothing in its first rows is like a coordinate
        raise kind(f"{self.source.at(line)}: {cause}, or pass --on-invalid drop.")


def _is_fine(cell: str) -> bool:
    return is_precise(cell) and not 0 < _decimals(cell) < _FINE
