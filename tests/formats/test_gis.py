import datetime
import sqlite3
import zipfile
from contextlib import closing

import geopandas
import pyarrow as pa
import pytest
import shapely
from table_files import copy, read, read_bytes, write

from geodp import formats
from geodp.errors import DataError, UsageError
from geodp.formats import gis
from geodp.formats.model import Geometry, Target

POINTS = ["POINT (11.5 48.1)", None, "POINT (11.6 48.2)"]
LINES = ["LINESTRING (1 2, 3 4, 5 6)", None, "MULTILINESTRING ((1 2, 3 4), (5 6, 7 8))"]
MULTIPOINTS = ["MULTIPOINT (1 2, 3 4)", None, "MULTIPOINT (5 6)"]


def frame(shapes, crs=4326):
    columns = {"name": ["007", "東京", "c"][: len(shapes)], "n": range(len(shapes))}
    return geopandas.GeoDataFrame(columns, geometry=shapely.from_wkt(shapes), crs=crs)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "shp.zip"])
@pytest.mark.parametrize(("shapes", "crs"), [(POINTS, 4326), (LINES, 25832), (MULTIPOINTS, 4326)])
def test_gdal_reads_back_what_it_wrote(tmp_path, suffix, shapes, crs):
    before = frame(shapes, crs)
    before.to_file(tmp_path / f"in.{suffix}", driver="GPKG" if suffix == "gpkg" else "ESRI Shapefile")
    assert read(tmp_path / f"in.{suffix}").source.geometry.crs == (None if crs == 4326 else f"EPSG:{crs}")
    copy(tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}")
    after = geopandas.read_file(tmp_path / f"out.{suffix}")
    assert (after.crs, list(after.columns), list(after.name)) == (before.crs, list(before.columns), list(before.name))
    assert list(after.geom_equals(before)) == [True, False, True]
    assert after.geometry[1] is None


@pytest.mark.parametrize("suffix", ["gpkg", "shp"])
def test_awkward_names_and_types(tmp_path, suffix):
    noon = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
    names = ["fid", "geometry", "Name", "name", "a_long_name_1", "a_long_name_2", 'a"; --']
    table = pa.table({**{name: [name] for name in names}, "t": [noon], "l": [[1]], "lat": [1.0], "lon": [2.0]})
    write(tmp_path / f"out.{suffix}", table, geometry=Geometry())
    row = read(tmp_path / f"out.{suffix}").rows[0]
    assert row == [*names, noon if suffix == "gpkg" else "2024-05-01T12:00:00Z", "[1]", 1, 2]


def test_a_shapefile_that_does_not_name_its_encoding(tmp_path):
    for encoding in ("utf-8", "cp1252"):
        frame(POINTS).assign(name="x", año=7).to_file(tmp_path / f"{encoding}.shp", encoding=encoding)
        (tmp_path / f"{encoding}.cpg").unlink()
    assert read(tmp_path / "utf-8.shp").table["año"].to_pylist() == [7] * 3
    with pytest.raises(DataError, match="--encoding"):
        read(tmp_path / "cp1252.shp")
    assert "año" in read(tmp_path / "cp1252.shp", encoding="cp1252").table.column_names


def test_a_shapefile_does_not_cut_text_short(tmp_path):
    with pytest.raises(DataError, match='"note" has text over'):
        write(tmp_path / "out.shp", pa.table({"note": ["é" * 200], "lat": [1.0], "lon": [2.0]}), geometry=Geometry())


def test_an_error_in_the_rows_comes_through_gdal_unchanged(tmp_path):
    table = pa.table({"lat": [1.0], "lon": [2.0]})

    def batches():
        yield from table.to_batches()
        raise DataError("line 9")

    with pytest.raises(DataError, match="line 9"):
        formats.write(tmp_path / "a.gpkg", formats.FORMATS["gpkg"], Target(table.schema, {}, Geometry()), batches())


def test_layers(tmp_path):
    frame(["POLYGON ((0 0, 1 0, 1 1, 0 0))"]).to_file(path := tmp_path / "in.gpkg", layer="areas")
    with pytest.raises(DataError, match="polygon"):
        read(path)
    frame(POINTS).to_file(path, layer="stops")
    assert read(path).source.omitted == {"other layers"}
    frame([POINTS[0], LINES[0]]).to_file(path, layer="mixed")
    with pytest.raises(UsageError, match=r"--layer .*stops"):
        read(path)
    assert read(path, layer="mixed").table["kind"].to_pylist() == ["waypoint", "track", "track", "track"]


def test_a_geopackage_in_gzip_and_a_shapefile_in_a_zipped_folder(tmp_path):
    frame(POINTS).to_file(tmp_path / "in.shp")
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        for part in tmp_path.glob("in.*"):
            archive.write(part, f"folder/{part.name}")
    copy(tmp_path / "download.zip", tmp_path / "out.gpkg.gz")
    assert read(tmp_path / "out.gpkg.gz").rows == read(tmp_path / "in.shp").rows


@pytest.mark.parametrize("part", ["in.shp", "in.shx", "in.dbf", "in.gpkg"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, part):
    frame(POINTS).to_file(path := tmp_path / ("in.gpkg" if part == "in.gpkg" else "in.shp"))
    data = (tmp_path / part).read_bytes()
    (tmp_path / part).write_bytes(data[: len(data) * 9 // 10])
    with pytest.raises(DataError, match="cut short"):
        read(path)


def test_gdal_is_given_no_other_format(tmp_path):
    with pytest.raises(DataError, match="not what its name says"):
        read_bytes(tmp_path, frame(POINTS).to_json(), "in.gpkg")
    with zipfile.ZipFile(tmp_path / "in.shp.zip", "w") as archive:
        archive.writestr("in.shp", frame(POINTS).to_json())
    with (tmp_path / "in.shp.zip").open("rb") as stream, pytest.raises(DataError, match="not what its name says"):
        gis.dataset(stream, "in")


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
@pytest.mark.parametrize("suffix", ["gpkg", "shp", "parquet"])
@pytest.mark.parametrize("crs", [None, 4326, 'LOCAL_CS["Quarry",UNIT["metre",1]]'])
def test_a_local_or_unknown_crs_is_not_called_wgs84(tmp_path, suffix, crs):
    points, path = frame(POINTS, crs), tmp_path / f"in.{suffix}"
    points.to_parquet(path) if suffix == "parquet" else points.to_file(path)
    geometry = read(path).source.geometry
    assert (geometry.crs_unknown, "Quarry" in (geometry.crs or "")) == (crs is None, isinstance(crs, str))


@pytest.mark.parametrize("undefined", [0, -1])
def test_the_undefined_systems_of_a_geopackage_are_unknown(tmp_path, undefined):
    frame(POINTS).to_file(path := tmp_path / "in.gpkg")
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("gpkg_geometry_columns", "gpkg_contents"):
            database.execute(f"update {table} set srs_id = {undefined}")
    assert read(path).source.geometry == Geometry(crs_unknown=True)


@pytest.mark.parametrize("room", [1000, 60_000, 150_000])
def test_a_full_disk_under_a_geopackage_gives_a_plain_message(tmp_path, room):
    resource = pytest.importorskip("resource")
    table = pa.table({"lat": [n / 1000 for n in range(5000)], "lon": [2.5] * 5000})
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(DataError, match="free space"):
            write(tmp_path / "out.gpkg", table, {"lat": 5, "lon": 5}, geometry=Geometry())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
