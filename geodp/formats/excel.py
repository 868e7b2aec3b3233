"""Excel workbooks. Only the values of one sheet are read: formulas, comments, other sheets and properties stay behind.

Text is written as text, never as a formula, an error value or a link.
"""

import errno
import io
import os
import re
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time
from itertools import islice
from typing import Any, BinaryIO

import pyarrow as pa

from geodp.errors import DataError, UsageError, import_extra
from geodp.formats import header, limits
from geodp.formats.cells import cell_text, fixed_text, plain
from geodp.formats.model import Chunk, Dialect, Source, Target
from geodp.formats.objects import from_texts
from geodp.formats.odd_rows import aside, is_too_sparse
from geodp.formats.records import json_values
from geodp.formats.streams import peek
from geodp.formats.zips import check_row_bytes, open_zip, read_member, seekable

_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Za-z]+)(\d{1,12})["'][^>]*(?<!/)>""")
_SHARED_CELL = re.compile(rb"""\bt=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d+)<""")
_SHARED_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si\s*/>")
_LONG_TEXT = 256  # bytes of XML. A cell that refers to a shorter text takes about as much memory as any other.
_SHEET_END = b"</worksheet>"
_UNCALCULATED = re.compile(rb"<c\b(?![^>]*t=.str)[^>]*><f\b[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>")
_ROWS, _TEXT, _DIGITS = 1_048_576, 32_767, 15  # what a spreadsheet holds
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def read(stream: BinaryIO, source: Source) -> None:
    calamine = import_extra("python_calamine", "xlsx", "A workbook")
    name, omitted, zipped = source.name, source.omitted, peek(stream).startswith(b"PK")
    stream = seekable(stream, name)
    omitted |= _inspect(stream, name) if zipped else set()
    stream.seek(0)
    try:
        workbook = calamine.CalamineWorkbook.from_filelike(stream)
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
        visible = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
        sheet, layout = _choose_sheet(workbook, visible, name, source.options.layer)
    except (calamine.CalamineError, OSError):
        raise DataError(f"{name} is damaged, protected by a password, or no workbook. Save it as xlsx.") from None
    omitted |= {"other sheets"} if len(visible) > 1 else set()
    omitted |= {"hidden sheets"} if len(sheets) > len(visible) else set()
    kinds: list[set[type]] = [set() for _ in layout.used]
    for _, row in _body(sheet, layout, Counter(), omitted):
        for seen, cell in zip(kinds, row, strict=True):
            seen.add(int if type(cell) is float and cell.is_integer() and abs(cell) < 2**53 else type(cell))
    source.schema = pa.schema(map(pa.Field.with_type, layout.schema, map(_type, kinds)))
    source.format, source.unit, source.dialect = "xlsx", "row", Dialect(header=False) if layout.header is None else None
    above = sum(bool(header.filled(list(map(_text, row)))) for row in islice(_rows(sheet), layout.start))
    if titles := above - (layout.header is not None):
        source.skipped[header.TITLES] = titles
    source.chunks = _chunks(_body(sheet, layout, source.skipped, omitted), source.schema)


def _inspect(stream: BinaryIO, name: str) -> set[str]:
    """Check the sizes before the library loads a sheet: it fills the whole rectangle up to the farthest cell."""
    omitted = set()
    with open_zip(stream, name) as archive:
        if "content.xml" in archive.namelist() or "xl/workbook.bin" in archive.namelist():
            raise DataError(f"{name} is an .ods or .xlsb workbook, which is not read. Save it as xlsx or CSV.")
        if sum(member.file_size for member in archive.infolist()) > limits.MAX_IN_MEMORY:
            raise DataError(f"{name} unpacks to over {limits.MAX_IN_MEMORY // limits.MIB:,} MiB. Save it as CSV.")
        parts = [member for member in archive.infolist() if member.filename.lower().endswith(".xml")]
        texts = _shared_lengths(archive, name)
        for member in parts:
            if _inspect_sheet(_blocks(archive, member, name, b"c>"), name, texts, stream.seek(0, io.SEEK_END)):
                omitted.add("formulas that were saved without their results")
    return omitted


def _shared_lengths(archive: zipfile.ZipFile, name: str) -> dict[bytes, int]:
    """The long texts that cells refer to by number: each number, and about the text's bytes."""
    lengths: dict[bytes, int] = {}
    for member in (member for member in archive.infolist() if member.filename.lower().endswith("sharedstrings.xml")):
        number = 0
        for block in _blocks(archive, member, name, b"si>"):
            for entry in _SHARED_END.split(block)[:-1]:
                lengths |= {b"%d" % number: len(entry)} if len(entry) > _LONG_TEXT else {}
                number += 1
    return lengths


def _inspect_sheet(blocks: Iterator[bytes], name: str, texts: dict[bytes, int], packed: int) -> bool:
    """Refuse a sheet that would fill the memory. Tell whether it has formulas without results."""
    stored = unpacked = 0
    right = bottom = (0, b"")  # the farthest cells: how far, and which
    uncalculated = False
    for block in blocks:
        if cells := _CELL.findall(block):
            stored += len(cells)
            right = max(right, *((_column_number(column), column + row) for column, row in dict(cells).items()))
            bottom = max(bottom, *((int(row), column + row) for column, row in cells))
        unpacked += sum(texts.get(number, 0) for number in _SHARED_CELL.findall(block)) if texts else 0
        uncalculated |= b"</f>" in block and bool(_UNCALCULATED.search(block))
    spanned = right[0] * bottom[0]
    if spanned > limits.MAX_CELLS or is_too_sparse(spanned, stored):
        farthest = b" and ".join(dict.fromkeys([right[1], bottom[1]])).decode()
        limit = f"{limits.MAX_CELLS:,} cells, or {limits.FREE_CELLS:,} if nearly all are empty"
        raise DataError(
            f"{name}: a sheet reaches to {farthest}, and so spans more than "
            f"the limit of {limit}. Clear any stray cell far from the table, or save it as CSV."
        )
    check_row_bytes(name, 0, unpacked, packed)
    return uncalculated


def _blocks(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str, end: bytes) -> Iterator[bytes]:
    """A part of the archive in blocks, none of which stops inside an element that closes with `end`."""
    part, rest = read_member(archive, member, name), b""
    while block := part.read(limits.MIB):
        whole, found, rest = (rest + block).rpartition(end)
        yield whole + found
        if len(rest) > limits.MAX_LINE:
            yield rest
            rest = b""
    yield rest


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters[:7].upper())))


def _choose_sheet(workbook: Any, visible: list[str], name: str, asked: str | None) -> tuple[Any, header.TableLayout]:
    """The sheet asked for, or else the only one that could hold positions."""
    if asked is not None and asked not in visible:
        raise UsageError(f'{name} has no visible sheet "{asked}". Pass --layer with one of: {", ".join(visible)}.')
    found, best = [], None
    for title in visible if asked is None else [asked]:
        sheet = workbook.get_sheet_by_name(title)
        rows = [[_text(cell) for cell in row] for row in islice(_rows(sheet), header.SAMPLE_ROWS)]
        if any(map(header.filled, rows)):
            layout = header.find_layout(rows)
            found.append((min(len(layout.precise), 2), title))
            best = (sheet, layout) if found[-1][0] == max(found)[0] else best
    if best is None:
        raise DataError(f"{name} is empty. Check that it was saved in full.")
    if len(likely := [title for rank, title in found if rank == max(found)[0]]) > 1:
        raise UsageError(f"{name} has several sheets of data. Pass --layer with one of: {', '.join(likely)}.")
    return best


def _rows(sheet: Any) -> Iterator[list[Any]]:
    return iter(sheet.iter_rows() if sheet.start else ())


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e21 else repr(cell)
    return str(cell).upper() if isinstance(cell, bool) else str(cell)


def _body(
    sheet: Any, layout: header.TableLayout, skipped: Counter[str], omitted: set[str]
) -> Iterator[tuple[int, list[Any]]]:
    blank = aside((), layout)
    for number, whole in islice(enumerate(_rows(sheet), 1), layout.start, None):
        if whole.count("") == len(whole) and blank:
            skipped[blank] += 1
            continue
        row = [None if (cell := whole[index]) == "" else cell for index in layout.used]
        if len(whole) - whole.count("") > len(row) - row.count(None):
            omitted.add("cells outside the table")
        if row[0] is None or type(row[0]) is str:
            texts = [_text(cell) for cell in whole[: layout.width]]
            if kind := aside(texts if any(texts[index].strip() for index in layout.used) else (), layout):
                skipped[kind] += 1
                continue
        yield number, row


def _type(kinds: set[type]) -> pa.DataType:
    """The type of a column whose cells have these types. A mixed one is text."""
    kinds = kinds - {type(None)}
    choices: list[tuple[set[type], pa.DataType]] = [
        ({str}, pa.string()),
        ({int}, pa.int64()),
        ({int, float}, pa.float64()),
        ({bool}, pa.bool_()),
        ({date}, pa.date32()),
        ({date, datetime}, pa.timestamp("ms")),
        ({time}, pa.time32("ms")),
    ]
    return next((kind for allowed, kind in choices if kinds <= allowed), pa.string())


def _column(cells: Sequence[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        return from_texts([None if cell is None else _text(cell) for cell in cells])
    if kind == pa.int64():
        cells = [None if cell is None else int(cell) for cell in cells]
    elif pa.types.is_timestamp(kind):
        cells = [datetime.combine(c, time()) if type(c) is date else c for c in cells]
    return pa.array(cells, kind)


def _chunks(body: Iterator[tuple[int, list[Any]]], schema: pa.Schema) -> Iterator[Chunk]:
    while group := list(islice(body, min(limits.CHUNK_ROWS, limits.CHUNK_CELLS // len(schema)))):
        columns = zip(*(row for _, row in group), strict=True)
        arrays = [_column(cells, kind) for cells, kind in zip(columns, schema.types, strict=True)]
        yield Chunk(pa.RecordBatch.from_arrays(arrays, schema=schema), [number for number, _ in group])


def write(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    openpyxl = import_extra("openpyxl", "xlsx", "A workbook")
    workbook = openpyxl.Workbook(write_only=True)
    workbook.properties.creator = "geodp"
    sheet = workbook.create_sheet("Reports")
    for column, kind in enumerate(target.schema.types, 1):
        letter = openpyxl.utils.get_column_letter(column)
        sheet.column_dimensions[letter].width = 20 if pa.types.is_temporal(kind) else 13
    try:
        for count, row in enumerate(_written_rows(sheet, target, batches)):
            if count == _ROWS:
                raise DataError(f"a sheet holds at most {_ROWS:,} rows. Write CSV or Parquet instead.")
            sheet.append(row)
        workbook.save(whole := io.BytesIO())  # a zip archive is written by seeking, which gzip cannot
    except BaseException as error:
        with suppress(Exception):
            sheet.close()
        # openpyxl keeps the sheet in a temporary file, and lxml reports a failure to write it as "IO_ENOSPC".
        if str(error).startswith("IO_"):
            code = getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
            raise OSError(code, os.strerror(code), tempfile.gettempdir()) from None
        raise
    with zipfile.ZipFile(whole) as archive, archive.open(sheet.path.lstrip("/")) as part:
        part.seek(-len(_SHEET_END), io.SEEK_END)
        if part.read() != _SHEET_END:  # lxml does not report a failure of its last write at all
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), tempfile.gettempdir())
    stream.write(whole.getbuffer())


def _written_rows(sheet: Any, target: Target, batches: Iterable[pa.RecordBatch]) -> Iterator[Iterable[Any]]:
    if target.dialect is None or target.dialect.header:
        yield [_text_cell(sheet, header.spelling(field), "the header") for field in target.schema]
    for batch in batches:
        columns = [_cells(sheet, plain(batch[name]), name, target.fixed.get(name)) for name in target.schema.names]
        yield from zip(*columns, strict=True)


def _cells(sheet: Any, array: pa.Array, name: str, decimals: int | None) -> Iterable[Any]:
    kind = array.type
    if decimals is not None:
        return (text and _cell(sheet, text, "n", decimals) for text in fixed_text(array, decimals).to_pylist())
    if pa.types.is_floating(kind):
        return (None if value is None else _cell(sheet, repr(value), "n") for value in json_values(array))
    if pa.types.is_boolean(kind):
        return json_values(array)
    texts = cell_text(array).to_pylist()
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return (text and _cell(sheet, text, "n" if len(text.lstrip("-")) <= _DIGITS else "s") for text in texts)
    if pa.types.is_date(kind) or pa.types.is_time(kind) or (pa.types.is_timestamp(kind) and kind.tz is None):
        parse = time if pa.types.is_time(kind) else date if pa.types.is_date(kind) else datetime
        # A spreadsheet's dates start in 1900 and have no zone. Others stay text.
        return (parse.fromisoformat(t) if t and re.match(r"(19|[2-9]\d)\d\d-|\d\d:", t) else t for t in texts)
    return (_text_cell(sheet, text, f'"{name}"') for text in texts)


def _text_cell(sheet: Any, text: str | None, place: str) -> Any:
    if not text:
        return None
    text = _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(text) > _TEXT:
        raise DataError(f"{place} has text over the {_TEXT:,} characters that a cell holds. Write CSV instead.")
    return _cell(sheet, text, "s") if text[0] in "=#" else text


def _cell(sheet: Any, text: str, kind: str, decimals: int | None = None) -> Any:
    """A cell that stores exactly this text, as a number ("n") or a string ("s")."""
    from openpyxl.cell import WriteOnlyCell

    cell = WriteOnlyCell(sheet, text)
    cell.data_type = kind
    if decimals is not None:
        cell.number_format = f"{0:.{max(decimals, 0)}f}"
    return cell
