"""Find the header and the first row of data among the first rows of a text table or a sheet.

A header is copied to the output as it is, so a row that holds anything like a coordinate is never one.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from geodp.formats.model import told_apart

Row = Sequence[str]
SEPARATORS = "\t;|,"  # the first wins a tie
SAMPLE_ROWS, SAMPLE_LINES = 300, 500  # that tell the layout, and the separator
_KIND_CELLS = 40  # the last different ones in the sample, which tell what a column holds
SPELLING = b"geodp:spelling"  # field metadata: the name as the file has it, where that is padded or empty
TITLES, COMMENTS, REPEATS, TOTALS = "title lines", "comment lines", "repeated header lines", "lines of totals"
BLANKS = "blank rows"
ASIDES = (TITLES, COMMENTS, REPEATS, TOTALS, BLANKS)  # what is counted, but was never meant as data
TOTAL_WORDS = frozenset(
    ["Total", "TOTAL", "total", "Totals", "Total:", "Grand Total", "Sum", "Summe", "Gesamt", "合计", "总计", "合計"]
)

FRACTION = re.compile(r"\s*+[NSEW]?\s*+[-+−]?\d*+([.,])(\d++)([eE][-+]?\d+)?\s*+[°º]?\s*+[NSEW]?\s*+")
_COORDINATE = re.compile(
    r"(?<![\d.])\d{1,8}[.,]\d{3,}(?![.\d])|\d\s*[°º度]\s*\d|^\W*\d{7,10}\s*$|POINT\s*Z?\s*\(\s*-?\d"
    r"|^\W*[NSEW]?\s*\d{1,3}[ :d]\s*\d\d?[ :'m]\s*[\d.]+\W*[NSEW]\s*$|^\s*[NSEW]\s*\d{1,3}[ :]\d|\d\.\d+[,; ]+-?\d+\.\d"
)
_VALUE = re.compile(r"[\W_]*\d[\d\W_TZ]*([eE][-+]?\d+|[NSEW]|[AP]M|UTC|GMT)?\s*")
_ZEROS = str.maketrans("123456789", "0" * 9)
_DIGITS = re.compile(r"\d+")
_POSITION_NAME = re.compile(r"(?i)(lat(itude)?|lon(g|gitude)?|lng|x|y)$")
_NOTHING = {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "null", "none", "nil", "\\n", "unknown", "missing"}
_UNIT = re.compile(r"(?i)[\[(]?(°\w?|deg|degs|dd|(decimal[ _])?degrees?([ _]\w+)?|grad|度|float\d*|double)[\])]?")


@dataclass(frozen=True)
class TableLayout:
    """Where the table stands. Indices count from 0."""

    header: tuple[str, ...] | None  # the header row's cells, unpadded, to recognise it when it is repeated
    start: int  # the first row after the titles and the header
    width: int  # cells in a full row, without the empty ones at its end
    used: tuple[int, ...]  # the cells that make columns: all but those with neither name nor content
    schema: pa.Schema
    precise: frozenset[int]  # the cells that hold fractions or coordinates
    values: frozenset[int]  # the cells that hold numbers or times
    sample: Sequence[Row] = field(repr=False)  # the first rows that are of the usual length


def split_line(line: str, separator: str) -> list[str]:
    """The cells of a line without quotes. A run of spaces is one separator."""
    return re.split(" +", line.strip(" \r\n")) if separator == " " else line.rstrip("\r\n").split(separator)


def plain_separator(lines: Sequence[str]) -> str | None:
    """The only separator in the first lines, if the first line is names."""
    marks = list(filter("".join(lines := lines[:SAMPLE_LINES]).__contains__, SEPARATORS))
    length = lines[-1].count(marks[0]) + 1 if len(marks) == 1 else 0
    names = split_line(lines[0], marks[0]) if length > 1 else []
    return marks[0] if filled(names) and is_names(names, length) else None


def is_names(row: Row, length: int) -> bool:
    return filled(row) <= length and sum(map(is_word, row)) >= 2 and not any(map(is_precise, row))


def is_precise(cell: str) -> bool:
    """Whether a cell could be, or hold, a coordinate."""
    return bool(FRACTION.fullmatch(cell) or _COORDINATE.search(cell[:200]))


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell[:200])) or is_precise(cell)


def is_word(cell: str) -> bool:
    return cell.strip().lower() not in _NOTHING and not _is_value(cell)


def filled(row: Row) -> int:
    """The length of a row without the empty cells at its end."""
    length = len(row)
    while length and not row[length - 1].strip(" \t\x1a\0\xa0"):
        length -= 1
    return length


def is_comment(row: Row, width: int) -> bool:
    """Whether a row is a comment, and not data whose first cell is like "#12" or "#ff0000"."""
    first = row[0].lstrip() if row else ""
    if first.startswith("```") and filled(row) == 1:
        return True  # a table copied with its Markdown fence
    if not first.startswith(("#", "//")):
        return False
    spoken = re.match(r"(#+|//)\s+\D", first)
    return bool(spoken) or len(row) < width or filled(row) > width or not any(map(_is_value, row[1:]))


def tidy(cell: str) -> str:
    return " ".join(cell.replace("\ufeff", "").replace("\0", "").split())


def usual_length(rows: Sequence[Row]) -> int:
    """The length of the rows that hold the most cells between them."""
    lengths = Counter(map(len, rows))
    return max(lengths, key=lambda length: (length * lengths[length], length), default=0)


def _kinds(rows: Sequence[Row]) -> tuple[set[int], set[int], int]:
    """The columns of values (numbers, times), those of them that may be coordinates, and the length of a row."""
    # Digits do not matter here. Without them most rows are alike, and each is judged once.
    shapes = Counter("\x1f".join(row).translate(_ZEROS) for row in rows)
    body = []
    for shape, count in shapes.items():
        if not shape.lstrip().startswith("# ") and any(map(_is_value, row := shape.split("\x1f"))):
            body += [row] * count
    length = usual_length(body or rows)
    values, precise = set(), set()
    for index, column in enumerate(zip(*(row for row in body if len(row) == length), strict=True)):
        cells = {cell: count for cell, count in Counter(column).items() if cell.strip().lower() not in _NOTHING}
        last = list(cells.items())[-_KIND_CELLS:]
        if last and sum(count if _is_value(cell) else -count for cell, count in last) >= 0:
            values.add(index)
            if any(is_precise(cell) for cell, _ in last):
                precise.add(index)
    return values, precise, length


def _is_data(row: Row, telling: set[int], length: int) -> bool:
    cells = [row[index] for index in telling if index < len(row)]
    fits = len(row) >= length and not is_comment(row, length)
    return bool(cells) and fits and not any(map(is_word, cells)) and sum(map(_is_value, cells)) >= min(2, len(telling))


def _is_units(row: Row) -> bool:
    cells = [cell.strip() for cell in row if cell.strip()]
    symbols = len(cells) >= 2 and all(re.fullmatch(r"\W+|[\[(]\D*[\])]", cell) for cell in cells)
    return symbols or (sum(bool(_UNIT.fullmatch(cell)) for cell in cells) >= 2 and not any(map(is_precise, cells)))


def _is_like(row: Row, others: Sequence[Row]) -> bool:
    """Whether a cell has the pattern of digits and signs of a cell below it, as a time or a position would."""
    for index, cell in enumerate(row):
        if sum(map(str.isdigit, cell)) >= 4 and len(_DIGITS.findall(cell)) >= 3:
            pattern = _DIGITS.sub("0", cell)
            if any(
                index < len(other) and other[index] != cell and _DIGITS.sub("0", other[index]) == pattern
                for other in others
            ):
                return True
    return False


def _shares_a_word(row: Row, others: Sequence[Row], named: set[str]) -> bool:
    """Whether the first cell recurs in rows of data, as the user does in a first row that says "no fix, no GPS"."""
    if any(re.search(r"(?i)lat|lon|lng|^[xy]$", name) for name in named) or not is_word(row[0]):
        return False
    return any(other[:1] == row[:1] and any(map(is_precise, other)) for other in others)


def _may_hold_position(row: Row, named: set[str]) -> bool:
    """Names such as "q0.975" or "2.5" pass only beside names that clearly are those of a position."""
    if sum(bool(_POSITION_NAME.match(name)) for name in named) >= 2:
        return any(is_precise(cell) and not re.fullmatch(r"\D*\d{1,4}[.,]\d{1,3}\D*", cell) for cell in row)
    return any(map(is_precise, row))


def _find_header(rows: Sequence[Row], values: set[int], precise: set[int], length: int) -> int | None:
    telling = precise or values
    ranks = {}
    for index, row in enumerate(rows):
        if len(row) == length > 1 and [cell.strip() for cell in row] == [str(number) for number in range(length)]:
            return index  # as pandas names columns that have no names
        if _is_data(row, values, length) or _is_data(row, telling, length):
            break
        named = {row[column].strip() for column in telling if column < len(row) and is_word(row[column])}
        comment = bool(re.match(r"\s*(#|//).", row[0])) if row else False
        if not (filled(row) and any(map(tidy, row))) or len(named) < min(2, len(telling)):
            continue
        if _is_units(row) or _may_hold_position(row, named):
            continue
        if (comment and len(row) != length) or _is_like(row, rows[-20:]) or _shares_a_word(row, rows, named):
            continue
        words = len({cell.strip() for cell in row[:length] if is_word(cell)})
        covered = sum(column < len(row) and bool(row[column].strip()) for column in values)
        ranks[index] = (covered, not comment, words, index) if telling else (not comment, filled(row), -index, 0)
    return max(ranks, key=ranks.__getitem__, default=None)


def find_layout(rows: Sequence[Row]) -> TableLayout:
    """Lay out a table from its first rows, of which at least one holds something."""
    values, precise, length = _kinds([row for row in rows if filled(row)])
    at = _find_header(rows, values, precise, length)
    if at is None:
        start = next((index for index, row in enumerate(rows) if _could_be_data(row, length)), 0)
    else:
        start = at + 1 + (at + 1 < len(rows) and _is_units(rows[at + 1]))
    body = [row for row in rows[start:] if not is_comment(row, length)]
    kinds = frozenset(precise), frozenset(values), [row for row in body if len(row) == length]
    if at is None:
        schema = pa.schema([(str(number + 1), pa.string()) for number in range(length)])
        return TableLayout(None, start, length, tuple(range(length)), schema, *kinds)
    names = list(rows[at])
    names[0] = re.sub(r"^\s*(#+|//)\s*(?=[^\s#])(?!of )", "", names[0])
    used = [i for i, name in enumerate(names) if tidy(name) or any(row[i].strip() for row in body if i < len(row))]
    used = used or [0]  # a header of nothing but marks
    header = tuple(map(tidy, rows[at][: filled(rows[at])]))
    return TableLayout(header, start, used[-1] + 1, tuple(used), _schema(names, used), *kinds)


def _could_be_data(row: Row, length: int) -> bool:
    cells = sum(bool(cell.strip()) for cell in row)
    whole = len(row) >= length and cells >= min(2, length)
    return (whole or sum(map(is_precise, row)) >= 2) and not is_comment(row, length)


def _schema(spelt: Row, used: Sequence[int]) -> pa.Schema:
    own = list(map(tidy, spelt))
    names, fields = told_apart(own, unnamed="column"), []
    for index in used:
        respell = names[index] != spelt[index] and own[index] in (names[index], "")
        fields.append(pa.field(names[index], pa.string(), metadata={SPELLING: spelt[index]} if respell else None))
    return pa.schema(fields)


def spelling(column: pa.Field) -> str:
    """The name to write above a column."""
    return str((column.metadata or {}).get(SPELLING, column.name.encode()).decode())
