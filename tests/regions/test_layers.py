import gzip
import hashlib
import pickle
import shutil
import sys

import geopandas
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyproj
import pytest
import rasterio
import shapely

from geodp import DataError, GeodpError, UsageError
from geodp.regions.layers import Population

UTM = 32632
X, Y = (axis.ravel() for axis in np.meshgrid(500_100 + 200.0 * np.arange(8), 5_001_100 - 200.0 * np.arange(6)))
PEOPLE = np.arange(48.0) % 7
TO_UTM = pyproj.Transformer.from_crs(4326, UTM, always_xy=True).transform


def grid(**columns):
    return pd.DataFrame({"x": X, "y": Y, "population": PEOPLE} | columns)


def boxes(population=PEOPLE):
    shapes = shapely.box(X - 100, Y - 100, X + 100, Y + 100)
    return geopandas.GeoDataFrame({"Population": population}, geometry=shapes, crs=UTM)


def write_tiff(path, values, band=(), **more):
    about = {"crs": UTM, "transform": rasterio.Affine(200, 0, 500_000, 0, -200, 5_001_200), "count": 1} | more
    with rasterio.open(path, "w", driver="GTiff", width=8, height=6, **{"dtype": "float32"} | about) as image:
        image.write(values.reshape(6, 8), 1)
        for name, value in dict(band).items():
            setattr(image, name, [value])
    return path


def on_the_grid(layer):
    lat, lon, weight = layer._points(70)
    x, y = TO_UTM(lon, lat)
    return np.histogram2d(5_001_200 - y, x - 500_000, (6, 8), [(0, 1200), (0, 1600)], weights=weight)[0].ravel()


def saved(path, write):
    write(path)
    return path


def gzipped(path):
    return saved(path.with_name(f"{path.name}.gz"), lambda to: to.write_bytes(gzip.compress(path.read_bytes())))


def corners(x_name, y_name, east=-100, north=-100, **columns):
    return pd.DataFrame({x_name: X + east, y_name: Y + north, "population": PEOPLE} | columns)


def geoarrow(to, frame):
    return saved(to / "a.parquet", lambda path: frame.to_parquet(path, geometry_encoding="geoarrow"))


CODES = [f"RES200mN{y - 100:.0f}E{x - 100:.0f}" for x, y in zip(X, Y, strict=True)]
FORMS = {
    "lower left corners": lambda to: Population(corners("X_LLC", "Y_LLC"), crs=UTM),
    "corners with their side": lambda to: Population(corners("x_sw", "y_sw"), crs=UTM, cell="200m"),
    "upper left corners": lambda to: Population(corners("x_ul", "y_ul", north=100), crs=UTM),
    "corners by their code": lambda to: Population(corners("x", "y", id=CODES), crs=UTM),
    "centres beside a code": lambda to: Population(grid(id=CODES), crs=UTM),
    "gzipped geopackage": lambda to: Population(gzipped(saved(to / "a.gpkg", boxes().to_file))),
    "gzipped geoparquet": lambda to: Population(gzipped(saved(to / "a.parquet", boxes().to_parquet))),
    "geoarrow": lambda to: Population(geoarrow(to, boxes())),
    "geoarrow parts": lambda to: Population(
        geoarrow(to, boxes().set_geometry([shapely.MultiPolygon([box]) for box in boxes().geometry], crs=UTM))
    ),
    "geotiff with an offset": lambda to: Population(
        write_tiff(to / "a.tif", np.where(np.arange(48), PEOPLE * 2 + 30, 0), {"scales": 0.5, "offsets": -15}, nodata=0)
    ),
    "csv": lambda to: Population(saved(to / "a.csv.gz", lambda p: grid().to_csv(p, index=False)), crs=UTM, cell="200m"),
    "decimal commas": lambda to: Population(
        saved(to / "a.csv", lambda p: grid().to_csv(p, index=False, sep=";", decimal=",")), crs=UTM
    ),
    "parquet": lambda to: Population(saved(to / "a.parquet", grid().to_parquet), crs=UTM),
    "pandas": lambda to: Population(grid(), crs=UTM),
    "polars": lambda to: Population(polars.from_pandas(grid()), crs="EPSG:32632", cell=200),
    "arrow": lambda to: Population(pa.table(grid()), crs=UTM),
    "centres": lambda to: Population(boxes().set_geometry(boxes().centroid)),
    "centres in a file": lambda to: Population(saved(to / "a.gpkg", boxes().set_geometry(boxes().centroid).to_file)),
    "boxes": lambda to: Population(boxes()),
    "geopackage": lambda to: Population(saved(to / "a.gpkg", boxes().to_file)),
    "shapefile": lambda to: Population(saved(to / "a.shp", boxes().to_file)),
    "geoparquet": lambda to: Population(saved(to / "a.parquet", boxes().to_parquet)),
    "geotiff": lambda to: Population(write_tiff(to / "a.tif", np.where(PEOPLE, PEOPLE, -200), nodata=-200)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_grid_gives_the_same_residents(tmp_path, form):
    layer = FORMS[form](tmp_path)
    assert (layer.kind, layer.cell, layer.total, len(layer)) == ("squares", 200, PEOPLE.sum(), (PEOPLE > 0).sum())
    assert on_the_grid(pickle.loads(pickle.dumps(layer))) == pytest.approx(PEOPLE)


@pytest.mark.parametrize(
    ("cells", "separator", "total"),
    [
        (['"2,300"', "45", '"1,250,000"'], ",", 1_252_345),
        (['"2,300"', "45"], ",", 2_345),
        (['"2,300.5"', "0.5"], ",", 2_301),
        (["2.300", "45"], ";", 2_345),
        (["2 300", "45,5"], ";", 2_345.5),
        (["2.300", "45.25", "0.450"], ",", 48),
    ],
)
def test_thousands_are_not_taken_for_decimals_nor_decimals_for_thousands(tmp_path, cells, separator, total):
    mark = "." if separator == "," else ","
    rows = [("lat", "lon", "population"), *((f"48{mark}1{at}", f"11{mark}5", cell) for at, cell in enumerate(cells))]
    (tmp_path / "a.csv").write_text("\n".join(map(separator.join, rows)))
    assert Population._of(tmp_path / "a.csv", option="prior").total == pytest.approx(total)


def test_the_text_of_polygons_is_read_as_any_number_is():
    assert Population(boxes(["2,300", *["45"] * 47])).total == 2_300 + 45 * 47


def test_points_on_round_numbers_must_say_whether_they_are_centres():
    with pytest.raises(DataError, match="x_llc and y_llc"):
        Population(corners("x", "y"), crs=UTM)
    with pytest.warns(UserWarning, match="taken as centres"):
        stated = Population(corners("x", "y"), crs=UTM, cell=200)
    named = Population(corners("x_centre", "y_centre"), crs=UTM)
    assert stated.sha256 == named.sha256 != Population(grid(), crs=UTM).sha256


def test_a_row_without_a_polygon_in_geoarrow(tmp_path):
    frame = boxes()
    frame.loc[1, "geometry"] = None
    with pytest.warns(UserWarning, match="1 row without"):
        assert Population(geoarrow(tmp_path, frame)).total == PEOPLE.sum() - PEOPLE[1]


def test_polygons_that_cannot_be_read_are_never_to_be_replaced_by_points(tmp_path):
    path = saved(tmp_path / "a.geojsonl", lambda to: boxes().to_crs(4326).to_file(to, driver="GeoJSONSeq"))
    with pytest.raises(DataError, match="Save polygons whole"):
        Population(path)


def test_polygons_are_spread_by_area_and_keep_their_residents(tmp_path):
    ring = shapely.box(500_000, 5_000_600, 500_600, 5_001_200) - shapely.box(500_200, 5_000_800, 500_400, 5_001_000)
    shed = shapely.Point(501_510, 5_000_010).buffer(1)
    frame = geopandas.GeoDataFrame({"population": ["800", "5"]}, geometry=[ring, shed], crs=UTM).to_crs(4326)
    layer = Population(saved(tmp_path / "a.geojson", frame.to_file))
    found = on_the_grid(layer).reshape(6, 8)
    assert layer.kind == "polygons" and found.sum() == pytest.approx(805) and found[5, 7] == 5
    lat, lon, weight = layer._points(10)
    assert weight[shapely.contains_xy(ring.buffer(0.1), *TO_UTM(lon, lat))].sum() == pytest.approx(800)
    assert weight[TO_UTM(lon, lat)[0] < 500_200].sum() == pytest.approx(300, rel=0.03)
    assert layer._points(10, bounds=(9.0191, 45.15, 9.03, 45.154))[2].sum() == 5


def test_rounded_addresses_are_not_taken_for_a_grid_and_a_printed_grid_of_degrees_is():
    rng = np.random.default_rng(0)
    homes = pd.DataFrame({"lat": rng.normal(48, 0.01, 500).round(5), "lon": rng.normal(11, 0.01, 500).round(5)})
    assert repr(Population(homes)) == "<Population: 500 residents in 500 points>"
    seconds = pd.DataFrame({"lon": (X / 200 / 120).round(5), "lat": (Y / 200 / 120 - 160).round(5), "pop": 1 + PEOPLE})
    assert Population(seconds).cell == Population(seconds, cell="1km").cell == 927


def test_a_file_is_read_again_only_when_it_changes(tmp_path):
    path = saved(tmp_path / "a.csv", lambda p: grid().to_csv(p, index=False))
    first = Population._of(path, UTM)
    assert Population._of(path, UTM) is first and first.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    grid(population=PEOPLE * 10).to_csv(path, index=False)
    assert Population._of(path, UTM).total == 10 * first.total


def test_what_is_left_out_or_not_weighed_is_said():
    with pytest.warns(UserWarning, match="1 row without a population"):
        assert Population(grid(population=[None, *PEOPLE[1:]]), crs=UTM).total == PEOPLE.sum()
    with pytest.warns(UserWarning, match="each square counts as one.*: ind"):
        Population(grid().rename(columns={"population": "ind"}), crs=UTM)
    with pytest.warns(UserWarning, match="as if .* lived at that very spot"):
        Population(grid(x=X + np.arange(48) ** 0.5, population=400), crs=UTM)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda to: Population(grid(population=PEOPLE - 1), crs=UTM), DataError, "negative population in 7 places"),
        (lambda to: Population(boxes(PEOPLE - 1)), DataError, "negative"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE - 1)), DataError, "nodata"),
        (lambda to: Population(grid(population=["few", *map(str, PEOPLE[1:])]), crs=UTM), DataError, "plain number"),
        (lambda to: Population(grid(population=np.inf), crs=UTM), DataError, "plain number"),
        (lambda to: Population(grid(population=0), crs=UTM), DataError, "no residents"),
        (lambda to: Population(grid()[:0], crs=UTM), DataError, "no residents"),
        (lambda to: Population(grid()), DataError, "population-crs"),
        (lambda to: Population(grid(), crs="EPSG:0"), UsageError, "CRS"),
        (lambda to: Population(grid(), crs=UTM, cell="50m"), UsageError, "a grid of 200 m, not of 50 m"),
        (lambda to: Population(boxes(), cell="200m"), UsageError, "is for points"),
        (lambda to: Population(boxes().rename(columns={"Population": "ind"})), DataError, "Rename one of these: ind"),
        (lambda to: Population(to / "48.137154,11.576124.csv"), UsageError, "#,#.csv is not a file"),
        (lambda to: Population(saved(to / "a.tif", lambda p: p.write_text("<VRTDataset/>"))), DataError, "GeoTIFF"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE, count=2)), DataError, "one band"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE, crs=None)), UsageError, "state its CRS"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE), crs=4326), DataError, "Earth"),
        (lambda to: Population._of(Population(grid(), crs=UTM), UTM), UsageError, "its own CRS"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE, {"units": "persons/km²"})), DataError, "a density"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE, {"units": "people per ha"})), DataError, "a density"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE, {"descriptions": "Density"})), DataError, "a density"),
        (lambda to: Population(write_tiff(to / "fra_pd_2020_1km.tif", PEOPLE)), DataError, "a density"),
        (lambda to: Population(write_tiff(to / "a.tif", PEOPLE + 249, dtype="uint8")), DataError, "nodata"),
        (lambda to: Population(corners("x_llc", "y_llc")[:3], crs=UTM), UsageError, "Give their side"),
        (lambda to: Population(7), GeodpError, "table"),
    ],
)
def test_a_bad_layer_is_refused_with_its_cause(tmp_path, make, error, words):
    with pytest.raises(error) as caught:
        make(tmp_path)
    assert words in caught.value.args[0] and "500100" not in str(caught.value)


def test_what_lies_beside_a_geotiff_cannot_name_another_source_for_gdal(tmp_path):
    path, other = write_tiff(tmp_path / "a.tif", PEOPLE), write_tiff(tmp_path / "other.tif", PEOPLE)
    shutil.copy(other, tmp_path / "a.tif.ovr")
    assert Population(path).total == PEOPLE.sum()
    source = f"<SimpleSource><SourceFilename>{other}</SourceFilename></SimpleSource>"
    vrt = f'<VRTDataset rasterXSize="8" rasterYSize="6"><VRTRasterBand>{source}</VRTRasterBand></VRTDataset>'
    named = f'<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{other}</MDI></Metadata></PAMDataset>'
    for name, text in {"a.tif.msk": vrt, "a.tif.OVR": vrt, "a.tif.aux.xml": named}.items():
        (tmp_path / name).write_text(text)
        with pytest.raises(DataError, match="a mask or an overview"):
            Population(path)
        (tmp_path / name).unlink()


def test_geotiff_is_an_extra(tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "a.tif", PEOPLE)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(UsageError, match='"raster" extra'):
        Population(path)


def test_the_private_input_is_refused_as_a_layer_under_any_name(tmp_path):
    (tmp_path / "in").mkdir()
    path, table = saved(tmp_path / "a.csv", lambda p: grid().to_csv(p, index=False)), grid()
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    shutil.copy(path, tmp_path / "in/c.csv")
    for source, given in [(path, path), (path, tmp_path / "b.csv.gz"), (path, tmp_path / "in"), (table, table.copy())]:
        with pytest.raises(UsageError, match="would publish them"):
            Population(source, crs=UTM)._refuse_inputs([given])
    (tmp_path / "in/c.csv").write_bytes(path.read_bytes()[:-20])
    Population(path, crs=UTM)._refuse_inputs([tmp_path / "in", "-", table])
    Population(table, crs=UTM)._refuse_inputs([table[:5], path])


TWICE = {
    "squares by year": lambda: pd.concat([grid(year=2023), grid(year=2024)]),
    "one square": lambda: pd.concat([grid(), grid()[PEOPLE > 0][:1]]),
    "boxes": lambda: pd.concat([boxes(), boxes()]),
    "polygons": lambda: pd.concat([boxes().to_crs(4326)] * 2),
    "redrawn polygons": lambda: pd.concat([boxes(), boxes().set_geometry(boxes().translate(3, 2).buffer(-5))]),
}


@pytest.mark.parametrize("rows", TWICE)
def test_a_layer_that_repeats_its_ground_is_refused_unless_it_is_a_prior(rows):
    table = TWICE[rows]()
    crs = getattr(table, "crs", UTM)
    with pytest.raises(DataError, match=r"same ground more than once.*Keep one year"):
        Population(table, crs=crs)
    assert Population._of(table, crs, option="prior").total > PEOPLE.sum()


def test_addresses_may_share_a_point():
    flats = pd.DataFrame({"lat": [48.1371, 48.1371, 48.1402], "lon": [11.5761, 11.5761, 11.58], "population": 3})
    assert Population(flats).total == 9
    assert Population(pd.DataFrame({"x": X, "y": Y}).loc[[*range(len(X))] * 2], crs=UTM).total == 2 * len(X)
