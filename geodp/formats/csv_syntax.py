"""Where the cells of a CSV end: its separator and its quotes.

`split_rows` defines the syntax, and Arrow reads only the blocks on which it is sure to agree. Arrow and the csv module
both let a stray quote fold whole rows, positions and all, into one cell.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.errors import DataError, NoPositionsError, UsageError
from geodp.formats import header
from geodp.formats.cells import matches, text_bytes, to_flags, to_floats
from geodp.formats.model import Source

SplitRow = tuple[int, list[str], str | None]  # the lines that a row takes up, its cells, and why it cannot be read

UNCLOSED, FOLDED = "a quote that is never closed", "a stray quote"
_CLOSING = re.compile(r'(?:[^"]++|"")*+"')
_SAMPLE_CELLS = 200  # of a row, that tell the separator and the decimal mark
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_MOST_CONTROLS = 40  # in the first 4 KiB of text: 1%, where random bytes have 8%
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_DECLARED = re.compile(r'(?i)"?sep=([\t !#-,/:-@^|~])"?[,;\t]*\s*')  # a first line that spreadsheets know
_PADDED = re.compile(r'[,;]"?\t|\t"?[,;]|^"?\t[^\t]*$|^[^\t]*\t"?$')  # a line whose tabs part nothing

# A spreadsheet runs a cell that starts with one of these signs. Numbers, pairs of them and angles are safe.
_FORMULA = r"^\s*[-+=@＝＋－＠]"
_SIGNED_NUMBERS = r"""^\s*[-+][\d.]*([eE][-+]?\d+)?([\s,;:|°º'"′″]+[-+]?[\d.]*)*$"""


def first_rows(head: bytes, lines: Sequence[str], source: Source) -> tuple[str, int, list[SplitRow]]:
    """The separator, the number of lines that only declare it, and the rows after those that tell the layout."""
    name, asked = source.name, source.options.separator
    if not asked and len(_CONTROL.findall(head[:4096])) > _MOST_CONTROLS:
        raise NoPositionsError(f"{name} is not a text table, nor another format that geodp can tell. Pass --format.")
    mark = asked and _SEPARATOR_NAMES.get(asked.lower(), asked)
    if mark and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0.-' or mark.isalnum()):
        raise UsageError("--separator takes one punctuation character, such as ; or |, or the word tab or space.")
    declared = _DECLARED.fullmatch("".join(lines[:1]))
    mark = mark or (declared[1] if declared else header.plain_separator(lines) or _best_separator(lines))
    skip = int(declared is not None)
    rows = list(islice(split_rows(lines[skip:], mark), header.SAMPLE_ROWS))
    if any(header.filled(cells) for _, cells, _ in rows):
        return mark, skip, rows
    if any(problem for _, _, problem in rows):
        raise DataError(f"{source.at(skip + 1)}: a quote opens a cell and is never closed. Remove or close it.")
    raise NoPositionsError(f"{name} is empty, or starts with hundreds of blank rows. Check that it is whole.")


def _best_separator(lines: Sequence[str]) -> str:
    """The separator that fits best, or a comma for a table of one column.

    >>> _best_separator(["48,1371;11,5761\\n"]), _best_separator(["lat,lon,tags\\n", "48.1,11.5,a;b;c;d\\n"])
    (';', ',')
    """
    marks = filter("".join(lines := lines[: header.SAMPLE_LINES]).__contains__, header.SEPARATORS)
    fits = {mark: fit for mark in marks if (fit := _fit(lines, mark))}
    # Under a header with another separator, spaces are inside a cell, as in: 7,at 48.1 11.5
    if not any(fit[2] for fit in fits.values()) and (fit := _fit(lines, " ")):
        fits[" "] = fit
    return max(fits, key=fits.__getitem__, default=",")


def _fit(lines: Sequence[str], separator: str) -> tuple[bool, bool, bool, int, float] | None:
    """How well a separator explains the lines, by: tabs, a pair of numbers, a header, more numbers, equal lengths."""
    rows = [row[:_SAMPLE_CELLS] for _, row, _ in islice(split_rows(lines, separator), 100) if header.filled(row)]
    rows = [row for row in rows if not row[0].startswith("# ")] or rows
    length = header.usual_length(rows)
    usual = [row for row in rows if len(row) == length]
    numbers = [sum(bool(header.FRACTION.fullmatch(cell)) for cell in row) for row in usual[-20:]]
    if length < 2 or (separator == " " and (2 * len(usual) <= len(rows) or max(numbers) < 2)):
        return None
    least = header.filled(usual[-1])
    headed = separator != " " and any(len(row) >= least and header.is_names(row, length) for row in rows[:-1])
    # Text often holds commas and seldom tabs, so tabs in nearly every line part its cells, unless they pad them.
    even = len(usual) / len(rows)
    has_tabs = separator == "\t" and even > 0.9 and not _PADDED.search("\t".join(usual[-1]))
    return has_tabs, 2 * sum(count >= 2 for count in numbers) >= len(numbers), headed, sum(numbers), even


def find_decimal(rows: Sequence[header.Row]) -> str:
    """The mark in the numbers with the most decimals. Three digits after a mark may be thousands, and count least."""
    votes = Counter({".": 0})
    for row in rows:
        for cell in row[:_SAMPLE_CELLS]:
            if match := header.FRACTION.fullmatch(cell):
                votes[match[1]] += 1000 if len(match[2]) > 3 else 1 if len(match[2]) == 3 else 2
    return votes.most_common(1)[0][0]


@cache
def _patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    mark = re.escape(separator)
    pad = "" if separator == " " else " *+"
    end = rf"(?={mark}|[\r\n]|\Z)"
    return re.compile(rf'{pad}"((?:[^"]++|"")*+)"{pad}{end}'), re.compile(rf'{pad}"'), re.compile(rf"[^{mark}\r\n]*")


def _quoted_row(lines: Sequence[str], first: int, separator: str, length: int | None) -> SplitRow:
    """Read the row that starts at a line. A quote is special only where it opens a cell."""
    quoted, opening, bare = _patterns(separator)
    text, at, last = lines[first].lstrip(" ") if separator == " " else lines[first], 0, first
    cells = []
    while True:
        opened = opening.match(text, at)
        if opened and not _CLOSING.match(text, opened.end()):
            closing = next((i for i in range(last + 1, len(lines)) if _CLOSING.match(lines[i])), None)
            if closing is None:
                return 1, [], UNCLOSED
            text, at, last = text[at:] + "".join(lines[last + 1 : closing + 1]), 0, closing
            if not quoted.match(text):
                return 1, [], FOLDED
        if opened and (match := quoted.match(text, at)):
            cells.append(match[1].replace('""', '"'))
        else:  # no quotes, or as in: "Big" Joe
            match = bare.match(text, at)
            assert match is not None
            cells.append(match[0])
        at = match.end()
        if not text.startswith(separator, at):
            break
        at += 1
        while separator == " " and text.startswith(" ", at):
            at += 1
    if last > first and (
        header.filled(cells) > (length or len(cells)) or _is_folded(lines[first : last + 1], cells, separator)
    ):
        return 1, [], FOLDED
    return last - first + 1, cells, None


def _is_folded(lines: Sequence[str], cells: list[str], separator: str) -> bool:
    """Whether a multi-line cell is really rows of the table, caught between two stray quotes."""
    if not any(separator in cell and _is_multiline(cell) for cell in cells):
        return False
    pieces = [line.rstrip("\r\n").replace('"', "").split(separator) for line in lines]
    spots = [{index for index, piece in enumerate(line) if header.is_precise(piece)} for line in pieces]
    if any(len(spots[0] & spot) >= 2 for spot in spots[1:]):
        return True
    if sum(len(line) >= len(cells) for line in pieces) < 2:
        return False
    inside = [p for cell in cells if _is_multiline(cell) for p in re.split(rf"[\r\n{re.escape(separator)}]", cell)]
    return any(map(header.is_precise, inside)) or sum(piece.strip().lstrip("-").isdigit() for piece in inside) >= 2


def _is_multiline(cell: str) -> bool:
    return "\n" in cell or "\r" in cell


def split_rows(lines: Sequence[str], separator: str, length: int | None = None) -> Iterator[SplitRow]:
    """Every row. One that cannot be read takes up one line, so that the lines after it are rows again.

    `length` is the number of cells in a row, where that is known.
    """
    index = 0
    while index < len(lines):
        line = lines[index]
        if '"' not in line:
            row: SplitRow = 1, header.split_line(line, separator), None
        elif ((row := _quoted_row(lines, index, separator, length))[2] or row[0] > 1) and line.startswith("# "):
            row = 1, [line.rstrip("\r\n")], None
        yield row
        index += row[0]


def quoting(block: bytes, separator: str) -> bool | None:
    """True if every quote is as RFC 4180 has it, False if none opens a cell, and None for anything else."""
    data = np.frombuffer(block, np.uint8)
    quotes = np.flatnonzero(data == ord('"'))
    before, after = data.take(quotes - 1, mode="clip"), data.take(quotes + 1, mode="clip")
    edges = list(f"{separator}\r\n".encode())
    if len(quotes) % 2 == 0 and np.isin([before[0::2], after[1::2]], [*edges, ord('"')]).all():
        return True
    return None if quotes[0] == 0 or np.isin(before, [*edges, ord(" ")]).any() else False


def line_starts(block: bytes, separator: str, columns: list[pa.Array]) -> Sequence[int] | None:
    """Where each row starts among the lines, or None if a multi-line cell may be rows folded by stray quotes."""
    multiline = [column for column in columns if _holds_any(column, "\r\n")]
    if not multiline:
        return range(len(columns[0]) + 1)
    if block.startswith(b"# ") or b"\n# " in block or b"\r# " in block:
        return None
    breaks = [to_floats(pc.count_substring_regex(column, r"\r\n?|\n")).astype(np.intp) for column in multiline]
    starts: list[int] = np.concatenate([[0], np.cumsum(1 + sum(breaks))]).tolist()
    split = [to_flags(pc.match_substring(column, separator)) for column in multiline]
    suspects = np.flatnonzero(((np.array(breaks) > 0) & split).any(axis=0))
    lines = block.splitlines(keepends=True) if len(suspects) else []
    for row in suspects:
        own = [line.decode() for line in lines[starts[row] : starts[row + 1]]]
        if next(split_rows(own, separator, len(columns)))[2]:
            return None
    return starts


def _holds_any(cells: pa.Array, marks: str) -> bool:
    text = text_bytes(cells).tobytes()
    return any(mark in text for mark in marks.encode())


def quoted_lines(columns: list[pa.Array], separator: str, quote_empty: bool, newline: str) -> memoryview:
    """Lines of CSV in which only the cells that need them have quotes."""
    marks = f'{separator}"\r\n'
    cells = [_quoted(text, marks, quote_empty) if quote_empty or _holds_any(text, marks) else text for text in columns]
    cells[-1] = pc.binary_join_element_wise(cells[-1], newline, "", null_handling="replace")
    return text_bytes(pc.binary_join_element_wise(*cells, separator, null_handling="replace")).data


def _quoted(cells: pa.Array, marks: str, quote_empty: bool) -> pa.Array:
    cells = cells.fill_null("")
    needed = pc.match_substring_regex(cells, f"[{re.escape(marks)}]" + "|^$" * quote_empty)
    escaped = pc.replace_substring(cells, '"', '""') if _holds_any(cells, '"') else cells
    return pc.if_else(needed, pc.binary_join_element_wise('"', escaped, '"', ""), cells)


def inert(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not (signed := matches(cells, _FORMULA)).any():
        return cells
    return pc.if_else(signed & ~matches(cells, _SIGNED_NUMBERS), pc.binary_replace_slice(cells, 0, 0, "'"), cells)
