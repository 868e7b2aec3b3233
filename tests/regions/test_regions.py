import gzip
import json
import pickle
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import geopandas
import numpy as np
import polars
import pyarrow as pa
import pyproj
import pytest
import shapely
from hypothesis import given, strategies as st

from geodp import DataError, Regions, UsageError
from geodp.regions.grids import SquareGrid

GEOD = pyproj.Geod(ellps="WGS84")
WEST, EAST = shapely.box(10, 50, 11, 51), shapely.box(11, 50, 12, 51)


def collection(*features, **members):
    listed = [
        {"type": "Feature", "properties": properties, "geometry": getattr(shape, "__geo_interface__", shape)}
        for shape, properties in features
    ]
    return {"type": "FeatureCollection", "features": listed, **members}


def where(regions, *points):
    lat, lon = np.array(points, dtype=float).T
    return regions.locate(lat, lon).tolist()


def frame():
    return geopandas.GeoDataFrame({"code": [7, 8], "NAME": ["西城", "east"]}, geometry=[WEST, EAST], crs=4326)


@pytest.mark.parametrize(
    "source",
    [
        {"西城": WEST, "east": EAST},
        {"西城": WEST.__geo_interface__, "east": EAST.__geo_interface__},
        collection((WEST, {"name": "西城"}), (EAST, {"name": "east"})),
        collection((WEST, {"name": "西城"}), (EAST, {"name": "east"}))["features"],
        frame(),
        frame().to_crs(32632),
        frame().set_index("NAME").geometry,
        frame().rename(columns={"NAME": "ntaname"}).rename_geometry("outline"),
    ],
)
def test_every_kind_of_object_gives_the_same_regions(source):
    regions = Regions.of(source)
    assert regions.names == ("西城", "east")
    assert where(regions, (50.5, 10.5), (50.5, 11.5), (52, 11)) == [0, 1, 2]


@pytest.mark.parametrize("name", ["r.geojson", "r.gpkg", "r.shp", "r.shp.zip", "r.parquet"])
def test_files_keep_their_names_and_crs(tmp_path, name):
    projected = frame().to_crs(3035)  # its axes are northing first
    (projected.to_parquet if name.endswith("parquet") else projected.to_file)(tmp_path / name)
    regions = Regions.of(tmp_path / name)
    assert regions.names == ("西城", "east")
    assert where(regions, (50.5, 10.5), (50.5, 11.5), (52, 11)) == [0, 1, 2]
    assert Regions.of(str(tmp_path / name), name="CODE").names == ("7", "8")


@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "fgb"])
def test_a_file_is_known_by_its_content_also_alone_in_a_zip(tmp_path, suffix):
    frame().to_file(path := tmp_path / f"r.{suffix}")
    with zipfile.ZipFile(tmp_path / "r.zip", "w") as archive:
        archive.write(path, path.name)
    for source in (tmp_path / "r.zip", path.rename(tmp_path / "download")):
        assert sorted(Regions.of(source).names) == ["east", "西城"]


@pytest.mark.parametrize("start", ["", "fgb\3fgb\1"])
@pytest.mark.parametrize("suffix", ["gpkg", "shp", "fgb", "kml", "gdb", "gpkg.gz", "zip"])
def test_a_file_cannot_name_another_source_for_gdal(tmp_path, suffix, start):
    frame().to_file(other := tmp_path / "other.geojson")
    layer = f'<OGRVRTLayer name="other"><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>'
    text = f"{start}<OGRVRTDataSource>{layer}</OGRVRTDataSource>".encode()
    (path := tmp_path / f"r.{suffix}").write_bytes(gzip.compress(text) if suffix.endswith("gz") else text)
    if suffix == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("r.gpkg", text)
    with pytest.raises(DataError, match="not GeoJSON"):
        Regions.of(path)


@pytest.mark.parametrize(("suffix", "driver"), [("kml", "KML"), ("gdb", "OpenFileGDB")])
def test_kml_and_a_geodatabase_give_the_regions_of_their_frame(tmp_path, suffix, driver):
    holed = shapely.box(11, 48, 11.1, 48.1).difference(shapely.box(11.02, 48.02, 11.05, 48.05))
    pair = shapely.MultiPolygon([shapely.box(12, 48, 12.1, 48.1), shapely.box(13, 48, 13.2, 48.1)])
    drawn = geopandas.GeoDataFrame({"name": ["Ring", "Inseln"]}, geometry=[holed, pair], crs=4326)
    drawn.to_file(path := tmp_path / f"r.{suffix}", driver=driver, promote_to_multi=True)
    assert Regions.of(path).names == ("Ring", "Inseln")
    assert Regions.of(path).areas == pytest.approx(Regions.of(drawn).areas, rel=1e-5)
    assert Regions.of(shutil.make_archive(tmp_path / "packed", "zip", tmp_path, path.name)).names == ("Ring", "Inseln")


def kml(*folders, head=""):
    ring = "<outerBoundaryIs><LinearRing><coordinates>1,1 2,1 2,2 1,1</coordinates></LinearRing></outerBoundaryIs>"
    mark = f"<Placemark><name>Süd</name><description>d</description><Polygon>{ring}</Polygon></Placemark>"
    inner = "".join(f"<Folder><name>{name}</name>{mark}</Folder>" for name in folders)
    return f'{head}<kml xsi:schemaLocation="undeclared"><Document>{inner}</Document></kml>'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_folders_of_a_kml_are_layers_and_its_entities_are_refused(tmp_path, encoding):
    (path := tmp_path / "r.kml").write_text(kml("districts", "city"), encoding)
    with pytest.raises(UsageError, match="districts, city"):
        Regions.of(path)
    assert Regions.of(path, layer="city").names == ("Süd",)
    assert Regions.of(path, "description", layer="city").names == ("d",)
    path.write_text(kml("&a;", head='<!DOCTYPE kml [<!ENTITY a "b">]>'), encoding)
    with pytest.raises(DataError, match="entities"):
        Regions.of(path)


def test_topojson_shares_an_arc_between_two_regions(tmp_path):
    shapes = [
        {"type": "Polygon", "arcs": [[0, 1]], "id": "W"},
        {"type": "MultiPolygon", "arcs": [[[2, -1]]], "id": "E"},
    ]
    topology = {
        "type": "Topology",
        "transform": {"scale": [0.5, 0.25], "translate": [11, 48]},
        "objects": {"districts": {"type": "GeometryCollection", "geometries": shapes}, "town": {"type": "Point"}},
        "arcs": [[[1, 0], [0, 1]], [[1, 1], [-1, 0], [0, -1], [1, 0]], [[1, 0], [2, 0], [0, 1], [-2, 0]]],
    }
    (tmp_path / "r.json").write_text(json.dumps(topology))
    regions = Regions.of(tmp_path / "r.json")
    assert regions.names == ("W", "E")
    assert shapely.equals(regions.shapes, [shapely.box(11, 48, 11.5, 48.25), shapely.box(11.5, 48, 12.5, 48.25)]).all()


def test_gzip_and_a_byte_order_mark(tmp_path):
    (tmp_path / "r.json.gz").write_bytes(gzip.compress(json.dumps(collection((WEST, {}))).encode("utf-8-sig")))
    assert Regions.of(tmp_path / "r.json.gz").names == ("region 1",)


def test_a_packed_file_meets_the_limits_on_unpacking(tmp_path, monkeypatch):
    text = json.dumps(collection((WEST, {}))).encode()
    (tmp_path / "r.geojson.gz").write_bytes(gzip.compress(b" " * (1 << 24)) * 20 + gzip.compress(text))
    with zipfile.ZipFile(tmp_path / "r.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("r.geojson", b" " * (1 << 27) + text)
    for name in ("r.geojson.gz", "r.zip"):
        with pytest.raises(DataError, match="unpacks to more than the limit"):
            Regions.of(tmp_path / name)
    monkeypatch.setattr("geodp.regions.sources._MOST_UNPACKED", len(text) - 1)
    (tmp_path / "r.geojson.gz").write_bytes(gzip.compress(text))
    with pytest.raises(DataError, match="If you trust it"):
        Regions.of(tmp_path / "r.geojson.gz")


def test_a_geopackage_with_several_layers_must_be_told_which(tmp_path):
    path = tmp_path / "r.gpkg"
    frame().to_file(path, layer="both")
    frame().set_geometry(shapely.points([[0, 0], [1, 1]]), crs=4326).to_file(path, layer="labels")
    assert len(Regions.of(path)) == 2
    frame()[:1].to_file(path, layer="one")
    with pytest.raises(UsageError, match="both, one"):
        Regions.of(path)
    assert len(Regions.of(path, layer="one")) == 1


def test_a_long_projected_edge_stays_straight_in_its_own_crs():
    regions = Regions.of(shapely.box(200_000, 6_600_000, 800_000, 6_700_000), crs=32632)
    lon, lat = pyproj.Transformer.from_crs(32632, 4326, always_xy=True).transform([500_250] * 2, [6_699_999, 6_700_001])
    assert regions.locate(lat, lon).tolist() == [0, 1]


def test_names_are_distinct_whatever_the_file_says():
    given_names = ["Park", "Park", None, "Park (2)", "(outside)", " ", 7.0, "007"]
    regions = Regions.of(collection(*((WEST, {"name": name}) for name in given_names)))
    assert regions.names == ("Park", "Park (3)", "region 3", "Park (2)", "(outside) (2)", "region 6", "7", "007")


def test_holes_and_parts():
    ring = shapely.box(0, 0, 3, 3).difference(shapely.box(1, 1, 2, 2))
    regions = Regions.of([shapely.MultiPolygon([ring, shapely.box(5, 5, 6, 6)])])
    assert where(regions, (0.5, 0.5), (1.5, 1.5), (5.5, 5.5), (4, 4)) == [0, 1, 0, 1]


def test_invalid_rings_are_repaired_without_losing_area():
    bow_tie = {"type": "Polygon", "coordinates": [[[0, 0], [2, 2, 99], [2, 0], [0, 2]], [[1, 1], [1, 1]]]}
    overlapping = shapely.MultiPolygon([shapely.box(5, 0, 7, 2), shapely.box(6, 0, 8, 2)])
    regions = Regions.of([bow_tie, overlapping])
    assert shapely.is_valid(regions.shapes).all()
    assert shapely.area(regions.shapes).tolist() == [2, 6]


def test_features_without_area_are_left_out_aloud():
    source = collection((None, {"name": "lost"}), (WEST, {}), (shapely.Point(0, 0), {}))
    with pytest.warns(UserWarning, match='2 of 3 features, starting with "lost"'):
        assert Regions.of(source).names == ("region 2",)


def test_an_overlap_counts_in_each_and_a_border_once():
    regions = Regions.of({"all": shapely.box(9, 49, 13, 52), "west": WEST, "east": EAST})
    assert regions.tally([50.5], [10.5]).tolist() == [1, 1, 0, 0]
    for lat in (50, 50.5, 51):  # the ends of the shared border too
        counted = regions.tally([lat], [11.0])
        assert (counted[0], counted[1] + counted[2], counted[3]) == (1, 1, 0)


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=1))
def test_tiles_count_every_point_once(points):
    tiles = Regions.of([shapely.box(x, y, x + 1, y + 1) for x in range(4) for y in range(4)])
    lat, lon = np.repeat(points, 5, axis=0).T / 2
    counted = tiles.tally(lat, lon)
    assert (counted.sum(), counted[-1]) == (len(lat), 0)
    assert np.array_equal(counted, np.bincount(tiles.locate(lat, lon), minlength=17))


def test_the_raster_agrees_with_a_plain_test_of_every_point():
    rng = np.random.default_rng(1)
    shapes = [
        shapely.Point(x, y).buffer(r).difference(shapely.Point(x, y).buffer(r / 3)) for x, y, r in rng.random((6, 3))
    ]
    regions = Regions.of([*shapes, shapely.box(15, 15, 16, 16)])  # the far one makes the raster coarse
    lat, lon = rng.uniform(-0.5, 1.5, (2, 4, 25_000))
    with ThreadPoolExecutor(4) as pool:
        counted = sum(pool.map(regions.tally, lat, lon))
    inside = np.array([shapely.contains_xy(shape, lon, lat).ravel() for shape in regions.shapes])
    assert counted.tolist() == [*inside.sum(axis=1), (~inside.any(axis=0)).sum()]


def test_weights_missing_points_and_shapes_of_input():
    regions = pickle.loads(pickle.dumps(Regions.of([WEST, EAST])))
    assert regions.tally([50.5, np.nan, 0], [10.5, np.nan, 0], weights=[2.5, 9, 1]).tolist() == [2.5, 0, 1]
    assert regions.tally([], []).tolist() == regions.tally([], [], []).tolist() == [0, 0, 0]
    assert regions.locate([[50.5], [np.nan]], [[11.5], [1]]).tolist() == [[1], [2]]
    assert regions.locate(50.5, 11.5) == 1


@pytest.mark.parametrize(
    ("shape", "crs"),
    [
        (shapely.Polygon([(179, -18), (-179, -18), (-179, -16), (179, -16)]), None),
        (shapely.box(179, -18, 181, -16), None),
        (shapely.box(-181, -18, -179, -16), None),
        (shapely.MultiPolygon([shapely.box(179, -18, 180, -16), shapely.box(-180, -18, -179, -16)]), None),
        (shapely.box(712_000, 8_009_000, 925_000, 8_230_000), 32760),
    ],
)
def test_every_way_to_write_a_region_on_the_antimeridian(shape, crs):
    regions = Regions.of(shape, crs=crs)
    assert where(regions, (-17, 179.5), (-17, -179.5), (-17, 180), (-17, 180.5), (-17, 0)) == [0, 0, 0, 0, 1]
    assert regions.areas[0] == pytest.approx(4.71e10, rel=0.01)
    assert shapely.total_bounds(regions.shapes)[[0, 2]].tolist() == [-180, 180]


def test_regions_that_are_meant_to_be_wide_stay_wide():
    regions = Regions.of([shapely.box(-180, -90, 180, 90), shapely.box(-100, 0, 100, 10)])
    assert regions.tally([5], [0]).tolist() == [1, 1, 0]
    assert regions.areas[0] == pytest.approx(5.10066e14, rel=1e-5)


@pytest.mark.parametrize(("crs", "pole"), [(3031, -90), (3413, 90)])
def test_a_region_around_a_pole(crs, pole):
    regions = Regions.of(shapely.box(-1e5, -1e5, 1e5, 1e5), crs=crs)
    near = pole * 0.995
    assert where(regions, (pole, 0), (near, 10), (near, -179), (pole * 0.9, 0)) == [0, 0, 0, 1]


@pytest.mark.parametrize(("lat", "lon"), [(0, 0), (60, 10), (-17, 179.999), (89.995, 150), (-90, 0)])
def test_a_circle_is_round_on_the_ground(lat, lon):
    circle = Regions.circle(lat=lat, lon=lon, radius="2km")
    bearings = np.arange(0, 360, 10.0)
    for metres, index in ((1990, 0), (2010, 1)):
        lons, lats, _ = GEOD.fwd(np.full(36, lon), np.full(36, lat), bearings, np.full(36, metres))
        assert (circle.locate(lats, lons) == index).all()
    assert circle.areas[0] == pytest.approx(np.pi * 2000**2, rel=0.005)
    assert Regions.of(circle.__geo_interface__).areas == pytest.approx(circle.areas)


@pytest.mark.parametrize(("lat", "lon"), [(0, 0), (40.7, -74), (-17, 179.999), (78, 15)])
def test_squares_are_square_and_cover_their_regions(lat, lon):
    circle = Regions.circle(lat=lat, lon=lon, radius=3000)
    squares = Regions.squares("500m", over=circle)
    west, south, east, north = shapely.bounds(squares.shapes).T
    assert GEOD.inv(west, south, east, south)[2] == pytest.approx(500, rel=0.015)
    assert GEOD.inv(west, south, west, north)[2] == pytest.approx(500, rel=0.015)
    assert shapely.union_all(squares.shapes).covers(circle.shapes[0])
    assert shapely.intersects(squares.shapes, circle.shapes[0]).all()
    assert len(set(squares.names)) == len(squares)


def test_cells_cover_a_frame_of_polygons_even_if_it_lists_their_centres():
    with_centres = frame().assign(lat=50.5, lon=[10.5, 11.5])
    assert Regions.squares("20km", over=with_centres).names == Regions.squares("20km", over=[WEST, EAST]).names


class Reports:
    lat = np.array([40.7, 40.7, -17, np.nan, 90, -33.9])
    lon = np.array([-74, -74, 180, np.nan, 0, 18.4])


@pytest.mark.parametrize("lay", [lambda over: Regions.squares(1000, over=over), lambda over: Regions.h3(7, over=over)])
def test_cells_over_reports_are_the_occupied_ones_of_a_fixed_grid(lay):
    cells = lay(Reports)
    assert sorted(cells.tally(Reports.lat, Reports.lon)) == [0, 1, 1, 1, 2]
    elsewhere = lay(Regions.circle(lat=40.71, lon=-74.01, radius=3000))
    assert elsewhere.names[elsewhere.locate(40.7, -74)] == cells.names[cells.locate(40.7, -74)]


@pytest.mark.parametrize(("lat", "lon", "resolution", "radius"), [(40.7, -74, 8, 3e3), (-17, 180, 3, 3e5)])
def test_h3_cells_agree_with_h3(lat, lon, resolution, radius):
    import h3

    cells = Regions.h3(resolution, over=Regions.circle(lat=lat, lon=lon, radius=radius))
    rng = np.random.default_rng(2)
    lons, lats, _ = GEOD.fwd(
        np.full(500, lon), np.full(500, lat), rng.uniform(0, 360, 500), rng.uniform(0, radius, 500)
    )
    expected = [h3.latlng_to_cell(y, x, resolution) for y, x in zip(lats, lons, strict=True)]
    assert [cells.names[index] for index in cells.locate(lats, lons)] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "line 1: this is not GeoJSON"),
        (b"lat,lon\n51.23456,1", "line 1: this is not GeoJSON"),
        (b'{"name": "\xb1\xb1"}', "UTF-8"),
        (b"\x1f\x8b\x08broken", "damaged"),
        (b"[51.23456]", "not GeoJSON"),
        (b'{"type": "FeatureCollection"}', "no list"),
        (b'{"type": "FeatureCollection", "features": []}', "no polygon"),
        (b'{"type": "Point", "coordinates": [51.23456, 1]}', "no polygon"),
        (b'{"type": "Polygon", "coordinates": [[[0, "x51.23456"], [1, 1], [1, 0]]]}', "feature 1"),
        (b'{"type": "Polygon", "coordinates": [[[0, NaN], [1, 1], [1, 0]]]}', "feature 1"),
        (b'{"type": "Polygon", "coordinates": [[[51.23456, 116], [40, 117], [41, 116]]]}', "longitude.*first"),
    ],
)
def test_a_bad_file_gets_one_line_without_its_content(tmp_path, content, message):
    (tmp_path / "r.geojson").write_bytes(content)
    with pytest.raises(DataError, match=message) as caught:
        Regions.of(tmp_path / "r.geojson")
    assert "r.geojson" in str(caught.value)
    assert "51.23456" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Regions.of("absent.geojson"), "does not exist"),
        (lambda: Regions.of(7), "cannot be made from"),
        (lambda: Regions.of(frame(), name="title"), "Choose one of: code, NAME"),
        (lambda: Regions.of(WEST, crs="EPSG:0"), "CRS"),
        (lambda: Regions.squares(1, over=WEST), "larger cells"),
        (lambda: Regions.h3(15, over=WEST), "larger cells"),
        (lambda: Regions.h3(16, over=WEST), "0 to 15"),
        (lambda: Regions.circle(lat=116, lon=40, radius=5), "not on the Earth"),
        (lambda: Regions.of(WEST).tally([1, 2], [1]), "one of each"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_regions_keep_the_columns_of_their_source():
    given = geopandas.GeoDataFrame({"code": [7, 9, 8], "name": [*"abc"]}, geometry=[WEST, None, EAST], crs=4326)
    with pytest.warns(UserWarning, match="no area"):
        regions = pickle.loads(pickle.dumps(Regions.of(given)))
    assert regions.attributes == {"code": [7, 8], "name": ["a", "c"]}
    assert Regions.squares("50km", over=regions).attributes == {}


def test_cells_are_laid_over_any_table_of_points():
    lat, lon = np.array([48.1, 48.1001, 48.2, np.nan]), np.array([11.5, 11.5001, 11.6, np.nan])
    table = pa.table({"Pickup_Latitude": lat, "Pickup_Longitude": lon})
    points = geopandas.GeoDataFrame(geometry=shapely.points(lon[:3], lat[:3]), crs=4326).to_crs(32632)
    for over in (table, table.to_pandas(), polars.from_arrow(table), points, points.geometry):
        assert Regions.squares("2km", over=over).tally(lat, lon).tolist() == [2, 1, 0]
    assert Regions.h3(6, over=table).tally(lat, lon)[-1] == 0


def test_the_square_of_a_point_is_the_one_whose_polygon_holds_it():
    lon, lat = np.random.default_rng(0).uniform([-1.5, 58.5], [1.5, 61.5], (5000, 2)).T
    cells, each = np.unique((grid := SquareGrid(20_000)).holding(lat, lon), return_inverse=True)
    assert (Regions(*grid.named(cells)).locate(lat, lon) == each).all() and len(cells) > 100


def test_many_points_are_found_as_few_are():
    """Many points go through a raster, and few do not."""
    shapes = [shapely.Point(x, 1).buffer(1) - shapely.Point(x, 1).buffer(0.2) for x in (0, 0.7)] + [WEST, EAST]
    shapes.append(shapely.Polygon([(-1, -1), (2, 0.5), (2, 0.5001)]))
    west, south, east, north = shapely.total_bounds(shapes)
    lon, lat = np.random.default_rng(0).uniform([west, south], [east, north], (100_000, 2)).round(3).T
    parts = [Regions.of(shapes).tally(lat[at : at + 20_000], lon[at : at + 20_000]) for at in range(0, 100_000, 20_000)]
    assert Regions.of(shapes).tally(lat, lon).tolist() == np.sum(parts, axis=0).tolist()


@pytest.mark.parametrize("extra", [[], [shapely.box(0.2, 0.5, 2.5, 0.8)], [shapely.box(0.5, 0, 1.5, 3)]])
def test_boxes_in_rows_agree_with_a_plain_test_of_every_point(extra):
    boxes = [shapely.box(x + y / 3, y, x + y / 3 + 0.9, y + 1 - x / 9) for x in (3, 0, 1) for y in (1, 0, 3)]
    regions = Regions.of(boxes + extra)
    lat, lon = np.random.default_rng(0).uniform(-0.5, 5.5, (2, 5000))
    inside = np.array([shapely.contains_xy(shape, lon, lat) for shape in regions.shapes])
    assert regions.tally(lat, lon).tolist() == [*inside.sum(axis=1), (~inside.any(axis=0)).sum()]
    assert (regions._lookup._rows is None) == bool(extra)
