import gzip
import io
import os
import pickle
import sys
import zipfile

import pytest

from geodp.errors import DataError, NoPositionsError
from geodp.formats import ReadOptions, folders, limits, listing

CSV = b"lat,lon\n48.1371,11.5761\n"
GPX = b'<gpx><trk><trkseg><trkpt lat="47.5" lon="8.5"/></trkseg></trk></gpx>'


def zipped(files, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def listed(tmp_path, data, user_from=None):
    return listing.list_files([saved(tmp_path, {"export.zip": data}) / "export.zip"], user_from)


def rows(entry):
    with folders.open_entry(entry, ReadOptions()) as source:
        return [row for chunk in source.chunks for row in chunk.rows.to_pylist()]


@pytest.mark.parametrize("wrapper", ["", "export/"])
def test_a_zip_gives_what_its_folder_gives(tmp_path, wrapper):
    files = {"bob/b.gpx.gz": gzip.compress(GPX), "ann/2/a.csv": CSV, "ann/z.gpx": GPX, "z.csv": CSV, "ann/a.jpg": b"."}
    plain, _ = listing.list_files([saved(tmp_path / "export", files)], "folder")
    junk = {"__MACOSX/ann/z.gpx": b"\0", "ann/.z.gpx": b"\0", "../up.csv": CSV}
    packed, others = listed(tmp_path, zipped({wrapper + name: data for name, data in files.items()} | junk), "folder")
    assert [entry.user for entry in plain] == ["export", "ann", "ann", "bob"]
    assert [(e.inside, e.user, e.size, rows(e)) for e in packed] == [(e.inside, e.user, e.size, rows(e)) for e in plain]
    assert [path.name for path in others] == ["a.jpg"]


def test_members_of_nested_zips_are_read_elsewhere_without_any_directory(tmp_path, monkeypatch):
    inner = zipped({"b.gpx": GPX, "c.kmz": zipped({"doc.kml": "<kml><Placemark><Point><coordinates>8,47"
                    "</coordinates></Point></Placemark></kml>"})})  # fmt: skip
    entries, _ = listed(tmp_path, zipped({"a.csv": CSV, "up/part1.zip": inner}))
    assert [str(entry.inside) for entry in entries] == ["a.csv", "up/part1/b.gpx", "up/part1/c.kmz"]
    assert rows(entries[2])[0]["lat"] == 47
    monkeypatch.delattr(zipfile, "ZipFile")
    assert [rows(pickle.loads(pickle.dumps(entry)))[0]["lat"] for entry in entries[:2]] == ["48.1371", 47.5]


def test_zips_in_a_folder_are_its_subfolders(tmp_path):
    saved(tmp_path, {"ann.zip": zipped({"a.gpx": GPX}), "bob.zip": zipped({"a.gpx": GPX})})
    assert [entry.user for entry in listing.list_files([tmp_path], "folder")[0]] == ["ann", "bob"]


def test_a_zipped_shapefile_and_a_kmz_are_files(tmp_path):
    saved(tmp_path, {"a.zip": zipped({"a.shp": "."}), "b.kmz": zipped({"doc.kml": "."}), "c.zip": zipped({"a": "."})})
    assert [folders.is_folder(tmp_path / name) for name in ("a.zip", "b.kmz", "c.zip", "")] == [0, 0, 1, 1]


@pytest.mark.parametrize("suffix", [".zip", ".csv.gz", ".kmz"])
def test_the_limit_on_unpacking_is_summed_over_members_and_nesting(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(limits, "FREE_UNPACKED", 3 * limits.MIB)
    text = b" " * 2 * limits.MIB
    member = gzip.compress(CSV + text) if suffix == ".csv.gz" else zipped({"doc.kml": b"<kml/>" + text})
    list(map(rows, listed(tmp_path, zipped({f"0{suffix}": member}))[0]))
    with pytest.raises(DataError, match="unpacks to more than the limit"):
        list(map(rows, listed(tmp_path, zipped({f"{n}{suffix}": member for n in range(9)}))[0]))


def test_zips_nested_too_deep_are_refused(tmp_path):
    data = zipped({"a.csv": CSV})
    for _ in range(4):
        data = zipped({"inner.zip": data})
    with pytest.raises(DataError, match="one inside another"):
        listed(tmp_path, data)


def test_a_damaged_member_is_named(tmp_path):
    (entry,), _ = listed(tmp_path, zipped({"a.csv": CSV}, zipfile.ZIP_STORED).replace(b"48.1", b"49.1"))
    with pytest.raises(DataError, match=r"export.zip.a.csv: the zip data is cut short or damaged") as caught:
        rows(entry)
    assert not listing.is_stray(entry, caught.value)
    assert listing.is_stray(entry, NoPositionsError())


def test_names_that_are_not_utf8_stay_apart_in_a_zip(tmp_path):
    data = zipped({"Jos1.csv": CSV, "Jos2.csv": CSV, "Zo33.csv": CSV})
    data = data.replace(b"Jos1", b"Jos\xe9").replace(b"Jos2", b"Jos\xe8").replace(b"Zo33", "Zoë".encode())
    assert [rows(entry)[0]["user"] for entry in listed(tmp_path, data, "file")[0]] == [r"Jos\xe8", r"Jos\xe9", "Zoë"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_names_that_are_not_utf8_stay_apart_on_disk(tmp_path):
    saved(tmp_path, {os.fsdecode(name): CSV for name in (b"Jos\xe9.csv", b"Jos\xe8.csv")})
    assert len({rows(entry)[0]["user"] for entry in listing.list_files([tmp_path], "file")[0]}) == 2


def test_partitions_become_columns_and_the_user_comes_last(tmp_path):
    path = "lat=1/city=S%C3%A3o%20Paulo/day=__HIVE_DEFAULT_PARTITION__/ann.csv"
    root = saved(tmp_path / "x=1" / "table", {path: CSV})
    named = [root, root / "lat=1", root / path]
    for entry in (listing.list_files([one], "file")[0][0] for one in named):
        assert rows(entry) == [{"lat": "48.1371", "lon": "11.5761", "city": "São Paulo", "day": None, "user": "ann"}]
        with folders.open_entry(entry, ReadOptions()) as source:
            assert (source.from_path, source.named_user) == (("city", "day"), "user")
