import gzip
import io
import lzma
import sys
import zipfile

import pyarrow as pa
import pytest
from table_files import read, read_bytes, write

from geodp import formats
from geodp.errors import DataError, UsageError
from geodp.formats import limits
from geodp.formats.zips import open_zip

TABLE = pa.table({"name": ["a", "b"], "lat": [48.1, 48.2], "lon": [11.5, 11.6]})


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.jsonl.gz", "t.parquet", "t.parquet.gz", "t.xlsx.gz"])
def test_a_pipe_is_told_by_its_content(tmp_path, monkeypatch, name):
    write(tmp_path / name, TABLE)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / name).read_bytes())))
    got = read("-")
    assert (got.source.name, got.source.format) == ("standard input", name.split(".")[1])
    assert got.table.cast(TABLE.schema) == TABLE


def test_gzip_output_holds_no_name_or_time(tmp_path):
    write(tmp_path / "out.csv.gz", TABLE)
    assert (tmp_path / "out.csv.gz").read_bytes()[3:8] == bytes(5)


def test_a_misnamed_table_is_read_as_what_it_is(tmp_path):
    write(tmp_path / "t.xlsx", TABLE)
    assert read_bytes(tmp_path, (tmp_path / "t.xlsx").read_bytes(), "t.csv").table == TABLE
    assert read_bytes(tmp_path, "lat\tlon\n48.1\t11.5\n", "t.xls").rows == [["48.1", "11.5"]]


def test_damaged_and_other_packing(tmp_path):
    data = b"lat,lon\n" + b"48.1,11.5\n" * 100
    packed = gzip.compress(data)
    for bad in (packed[:-6], packed[:30], packed[:-8] + bytes(8)):
        with pytest.raises(DataError, match="cut short or damaged"):
            read_bytes(tmp_path, bad)
    with pytest.raises(DataError, match="packed with xz"):
        read_bytes(tmp_path, lzma.compress(data))


def test_bombs_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FREE_UNPACKED", 1000)
    with pytest.raises(DataError, match="unpacks to more"):
        read_bytes(tmp_path, gzip.compress(b"1,2\n" * 1_000_000))
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as writing:
        writing.writestr("a", bytes(4_000_000))
    with pytest.raises(DataError, match="unpacks to more"):
        open_zip(archive, "a.zip")


def test_output_formats():
    assert formats.output_format("a.GPX.gz").name == "gpx"
    assert formats.output_format("-", "fit").name == "gpx"
    assert formats.output_format("a.json", "google").name == "geojson"
    assert formats.output_format("a.txt", "tsv").name == "tsv"
    assert formats.output_format("a.shp.zip").name == "shp"
    for name in ("a.fit", "a.docx"):
        with pytest.raises(UsageError, match=r"\.gpx"):
            formats.output_format(name, "csv")
    assert [formats.is_readable(name) for name in ("a.CSV.gz", "a.jpg", "a.csv.geodp.json")] == [True, False, False]


def test_a_position_in_a_path_is_not_shown(tmp_path):
    (folder := tmp_path / "48.137154,11.576124").mkdir()
    for attempt in (
        lambda: read(folder),
        lambda: read(folder / "missing.csv"),
        lambda: formats.output_format(folder),
        lambda: formats.output_format(folder / "out.fit"),
    ):
        with pytest.raises(UsageError, match="#,#") as caught:
            attempt()
        assert "576124" not in str(caught.value)
