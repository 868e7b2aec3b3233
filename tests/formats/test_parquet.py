import datetime
import json

import geopandas
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest
import shapely
from table_files import copy, read, read_bytes, write

from geodp.errors import DataError
from geodp.formats.model import Geometry
from geodp.formats.objects import python_values

POINTS = ["POINT (11.5 48.1)", None, "POINT (11.6 48.2)"]
LINES = ["LINESTRING (1 2, 3 4, 5 6)", None, "MULTILINESTRING ((1 2, 3 4), (5 6, 7 8))"]
MULTIPOINTS = ["MULTIPOINT (1 2, 3 4)", None, "MULTIPOINT (5 6, 7 8)"]
SQUARE = "POLYGON ((0 0, 1 0, 1 1, 0 0))"


def frame(shapes, crs=4326):
    return geopandas.GeoDataFrame({"lat": list("abcd")[: len(shapes)]}, geometry=shapely.from_wkt(shapes), crs=crs)


def test_types_are_kept(tmp_path):
    table = pa.table(
        {
            "time": pa.array([1, None], pa.timestamp("ns", "Europe/Berlin")),
            "kind": pa.array(["a", "b"]).dictionary_encode(),
            "list": [[1], []],
            "place": [{"lat": 48.1, "lon": 11.5}, {"lat": 48.2, "lon": None}],
            "other": [{"a": 1}, None],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    assert read(tmp_path / "in.parquet").names == ["time", "kind", "list", "place.lat", "place.lon", "other"]
    copy(tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet") == table


def test_repeated_names_are_told_apart_as_in_a_text_table(tmp_path):
    pq.write_table(pa.table([[1], [2], [3], [4]], names=["n", "v", "v", "v_3"]), tmp_path / "in.parquet")
    got = read(tmp_path / "in.parquet")
    assert (got.names, got.rows) == (["n", "v", "v_3_3", "v_3"], [[1, 2, 3, 4]])


def test_no_metadata_or_unused_dictionary_entry_carries_over(tmp_path):
    note = {"note": "SECRET"}
    inner = pa.struct([pa.field("n", pa.int64(), metadata=note)])
    fields = [("kind", pa.dictionary(pa.int8(), pa.string())), pa.field("s", inner, metadata=note)]
    table = pa.table({"kind": ["SECRET", "b"], "s": [{"n": 1}, {"n": 2}]}, pa.schema(fields, note))
    pq.write_table(table, tmp_path / "in.parquet")
    write(tmp_path / "out.parquet", read(tmp_path / "in.parquet").table.slice(1))
    out = pq.read_table(tmp_path / "out.parquet")
    assert out["kind"].chunk(0).dictionary.to_pylist() == ["b"]
    assert b"SECRET" not in out.schema.serialize().to_pybytes() + (tmp_path / "out.parquet").read_bytes()
    assert list(pq.read_metadata(tmp_path / "out.parquet").metadata) == [b"ARROW:schema"]


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
@pytest.mark.parametrize("shapes", [POINTS, POINTS[::2], LINES, MULTIPOINTS])
@pytest.mark.parametrize("crs", [4326, 25832])
def test_geoparquet_comes_back_in_geopandas(tmp_path, encoding, shapes, crs):
    before = frame(shapes, crs)
    before.to_parquet(tmp_path / "in.parquet", geometry_encoding=encoding, write_covering_bbox=True)
    assert copy(tmp_path / "in.parquet", tmp_path / "out.parquet", batch_rows=2) == set()
    after = geopandas.read_parquet(tmp_path / "out.parquet")
    assert list(after.columns) == ["lat", "geometry"]
    assert after.crs.equals(before.crs, ignore_axis_order=True)
    assert (shapely.equals(after.geometry.array, before.geometry.array) == before.geometry.notna()).all()
    geo = json.loads(pq.read_metadata(tmp_path / "out.parquet").metadata[b"geo"])
    assert "bbox" not in geo["columns"]["geometry"]
    assert pq.read_schema(tmp_path / "out.parquet").names == ["lat", "geometry"]


def test_heights_and_second_geometries_stay_behind(tmp_path):
    both = frame(["POINT Z (11.5 48.1 520)"])
    both["home"] = both.geometry
    both.to_parquet(tmp_path / "in.parquet")
    got = read(tmp_path / "in.parquet")
    assert (got.names, got.rows, len(got.source.omitted)) == (["lat", "lat_2", "lon"], [["a", 48.1, 11.5]], 2)


def test_wkb_without_metadata_is_geometry(tmp_path):
    pq.write_table(
        pa.table({"geom": [shapely.Point(1, 2).wkb, shapely.to_wkb(shapely.Point(3, 4), byte_order=0)]}),
        tmp_path / "in.parquet",
    )
    assert [row[:2] for row in read(tmp_path / "in.parquet").rows] == [[2, 1], [4, 3]]


def test_polygons_are_refused(tmp_path):
    frame([SQUARE]).to_parquet(tmp_path / "in.parquet")
    with pytest.raises(DataError, match="polygon"):
        read(tmp_path / "in.parquet")
    frame([POINTS[0], f"GEOMETRYCOLLECTION (POINT (1 1), {SQUARE})", LINES[0]]).to_parquet(tmp_path / "in.parquet")
    with pytest.raises(DataError, match="feature 2: a polygon"):
        read(tmp_path / "in.parquet")
    got = read(tmp_path / "in.parquet", drop_invalid=True)
    assert (got.places, got.source.skipped) == ([1, 3, 3, 3], {"polygons": 1})


def test_a_track_with_times_is_written_as_points(tmp_path):
    times = [datetime.datetime(2024, 5, 1, hour) for hour in (1, 2)]
    table = pa.table({"kind": ["track"] * 2, "track": [1, 1], "time": times, "lat": [1.0, 2.0], "lon": [3.0, 4.0]})
    write(tmp_path / "out.parquet", table, geometry=Geometry(kind="kind", track="track"))
    after = geopandas.read_parquet(tmp_path / "out.parquet")
    assert (list(after.time), list(after.track), list(after.geometry.x)) == (times, [1, 1], [3, 4])


def test_a_damaged_file_is_refused(tmp_path):
    pq.write_table(pa.table({"lat": [48.123456 + n for n in range(99)]}), tmp_path / "whole.parquet")
    data = (tmp_path / "whole.parquet").read_bytes()
    for bad in (data[:-20], data[:4] + b"\xff" * 40 + data[44:]):
        with pytest.raises(DataError, match="cut short, damaged"):
            read_bytes(tmp_path, bad, "in.parquet")


class Wkb(pa.ExtensionType):
    """pyarrow writes an extension type of this name as Parquet's GEOMETRY."""

    def __init__(self, about):
        self.about = about
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps(self.about).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage, serialized):
        return cls(json.loads(serialized))


@pytest.mark.parametrize(
    ("stated", "crs"),
    [
        (pyproj.CRS(4301).to_json_dict(), "EPSG:4301"),
        ("srid:25832", "EPSG:25832"),
        ("projjson:grid", "EPSG:27700"),
        ("OGC:CRS84", None),
    ],
)
def test_the_crs_of_the_geometry_type(tmp_path, stated, crs):
    table = pa.table({"spot": Wkb({"crs": stated}).wrap_array(pa.array([shapely.Point(1, 2).wkb]))})
    with pq.ParquetWriter(tmp_path / "in.parquet", table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"grid": pyproj.CRS(27700).to_json()})
    got = read(tmp_path / "in.parquet")
    assert (got.source.geometry.crs, got.source.geometry.crs_unknown, got.rows[0][:2]) == (crs, False, [2, 1])


def test_odd_values_matter_only_in_a_needed_column(tmp_path):
    text = pa.array([b"ok", b"Jos\xe9"]).view(pa.string())
    never = pa.array([0, 2**60], pa.timestamp("ms"))
    pq.write_table(
        pa.table({"lat": [1.5, 2.5], "note": text, "until": never, "geom": [b"\xe6\x10"] * 2}), tmp_path / "in.parquet"
    )
    got = read(tmp_path / "in.parquet", only=["lat"])
    assert got.table["lat"].to_pylist() == [1.5, 2.5]
    assert [value and value.year for value in python_values(got.table["until"].chunk(0))] == [1970, None]
    with pytest.raises(DataError, match="row 2: the text is not valid"):
        read(tmp_path / "in.parquet")
