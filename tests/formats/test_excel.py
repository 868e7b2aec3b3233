import datetime
import errno
import zipfile

import openpyxl
import pyarrow as pa
import pytest
from openpyxl.comments import Comment
from table_files import copy, read, read_bytes, write

from geodp.errors import DataError, UsageError
from geodp.formats import excel

NOON = datetime.datetime(2024, 5, 1, 12)
HEAD = ["id", "lat", "lon", "n", "when", "at", "ok"]
ROWS = [
    ["007", 48.137154, 11.576124, 3, NOON, datetime.time(9, 30), True],
    ["008", 48.139811, 11.565902, None, NOON.replace(hour=0), None, False],
]


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def test_values_keep_their_types_and_rows_their_numbers(tmp_path):
    rows = [[], ["Survey"], [], HEAD, ROWS[0], [], ["# checked"], HEAD, ROWS[1]]
    workbook([[None, None, *row] for row in rows]).save(tmp_path / "in.xlsx")
    got = read(tmp_path / "in.xlsx")
    assert (got.names, got.rows, got.places, got.source.skipped.total()) == (HEAD, ROWS, [5, 9], 4)
    copy(tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    assert list(map(list, openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)) == [HEAD, *ROWS]


def test_a_sheet_without_a_header_gets_none(tmp_path):
    workbook(ROWS).save(tmp_path / "in.xlsx")
    assert read(tmp_path / "in.xlsx").names == list("1234567")
    copy(tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active.max_row == 2


def test_only_the_values_of_one_sheet_carry_over(tmp_path):
    book = workbook([HEAD, *ROWS, ["009", "=B2", "=C2"]])
    book.active.title = book.properties.title = "SECRET"
    book.active["A2"].comment = Comment("SECRET", "SECRET")
    book.create_sheet("Notes", 0).append(["SECRET"])
    book.create_sheet("Raw").append(["SECRET", 48.1111, 11.5111])
    book["Raw"].sheet_state = "hidden"
    book.save(tmp_path / "in.xlsx")
    omitted = read(tmp_path / "in.xlsx").source.omitted
    assert omitted == {"other sheets", "hidden sheets", "formulas that were saved without their results"}
    copy(tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    with zipfile.ZipFile(tmp_path / "out.xlsx") as archive:
        assert not any(b"SECRET" in archive.read(member) for member in archive.namelist())


def test_two_sheets_of_positions_need_a_choice(tmp_path):
    book = workbook([HEAD, *ROWS])
    book.copy_worksheet(book.active).title = "June"
    book.save(tmp_path / "in.xlsx")
    with pytest.raises(UsageError, match="--layer with one of: Sheet, June"):
        read(tmp_path / "in.xlsx")
    assert read(tmp_path / "in.xlsx", layer="June").rows == ROWS


def test_text_stays_text(tmp_path):
    texts = ["=1+1", "#N/A", "+1", "@x", "007", "<b>&", " a ", "a\x01\r\nb", "_x0041_"]
    table = pa.table({"=name": texts, "lat": [1e-5] * len(texts), "id": [2**60 + 1] * len(texts)})
    write(tmp_path / "out.xlsx", table, {"lat": 5})
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert {cell.data_type for cell in sheet["A"]} == {"s"}
    assert (sheet["B2"].value, sheet["B2"].number_format, sheet["C2"].value) == (1e-5, "0.00000", str(2**60 + 1))
    assert read(tmp_path / "out.xlsx").table["=name"].to_pylist() == texts


def test_what_a_sheet_cannot_hold_is_refused(tmp_path, monkeypatch):
    with pytest.raises(DataError, match='"a" has text over'):
        write(tmp_path / "out.xlsx", pa.table({"a": ["x" * 40_000]}))
    monkeypatch.setattr(excel, "_ROWS", 3)
    with pytest.raises(DataError, match="at most 3 rows"):
        write(tmp_path / "out.xlsx", pa.table({"a": [1, 2, 3]}))


def test_empty_cut_and_vast_workbooks_are_refused(tmp_path):
    workbook([]).save(tmp_path / "in.xlsx")
    with pytest.raises(DataError, match="empty"):
        read(tmp_path / "in.xlsx")
    with pytest.raises(DataError, match="cut short"):
        read_bytes(tmp_path, (tmp_path / "in.xlsx").read_bytes()[:-50], "in.xlsx")
    book = workbook([HEAD, *ROWS])
    book.active["AZ1000000"] = 1
    book.save(tmp_path / "in.xlsx")
    with pytest.raises(DataError, match="spans more than"):
        read(tmp_path / "in.xlsx")


@pytest.mark.parametrize("rows", [1, 3000])
def test_a_full_disk_under_the_temporary_sheet_is_called_that(tmp_path, rows):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, before[1]))
    try:
        with pytest.raises(OSError) as caught:
            write(tmp_path / "out.xlsx", pa.table({"a": range(rows)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (caught.value.errno in (errno.ENOSPC, errno.EFBIG), (tmp_path / "out.xlsx").read_bytes()) == (True, b"")
