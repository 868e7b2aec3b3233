import multiprocessing
import os
import pickle
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapely
from pyproj import Geod, Transformer

import geodp
from geodp.crs import crs_decimals
from geodp.noise import blocks
from geodp.regions import geometry

PRIVACY = geodp.Privacy.from_radius(500)
KEY = geodp.Key(bytes(range(32)))
GEOD = Geod(ellps="WGS84")
LAT, LON = np.linspace(39, 40, 20_000), np.linspace(116, 117, 20_000)


def reports(**options):
    fuzzed = geodp.fuzz(**{"lat": LAT, "lon": LON, "privacy": PRIVACY} | options)
    return fuzzed.lat + 1j * fuzzed.lon


def test_scalars_give_scalars_and_arrays_keep_their_shape_and_gaps():
    one = geodp.fuzz(lat=40, lon=116.5, privacy=PRIVACY)
    assert type(one.lat) is type(one.lon) is float
    assert one.circle().contains(shapely.Point(one.lon, one.lat))
    lat, lon = np.array([[1.0, np.nan], [3, 4]]), np.array([[1.0, 2], [np.nan, 4]])
    for options in ({}, {"key": KEY}, {"user": [["a", "b"], ["a", "c"]]}):
        many = geodp.fuzz(lat=lat, lon=lon, privacy=PRIVACY, **options)
        assert np.isnan(many.lat).tolist() == np.isnan(many.lon).tolist() == [[False, True], [True, False]]
        assert geodp.fuzz(lat=[], lon=[], privacy=PRIVACY, key=KEY).lat.shape == (0,)
    assert many.circle()[0, 1] is None and lat[0, 0] == lon[0, 0] == 1
    masked = geodp.fuzz(lat=np.ma.array([1, 2], mask=[True, False]), lon=[1, 2], privacy=PRIVACY)
    assert np.isnan(masked.lat).tolist() == [True, False]


@pytest.mark.parametrize("decimals", [0, 3, 5])
def test_reports_lie_on_the_grid_with_no_negative_zero(decimals):
    fuzzed = geodp.fuzz(lat=np.zeros(20_000), lon=np.tile([0, 180], 10_000), privacy=PRIVACY, decimals=decimals)
    values = np.concatenate([fuzzed.lat, fuzzed.lon])
    assert all(float(f"{value:.{decimals}f}") == value for value in values)
    assert not np.signbit(values[values == 0]).any() and fuzzed.lon.max() < 180


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lat": 116.397128, "lon": 39.916527}, "swapped"),
        ({"lat": [1, 39.916527], "lon": [1, 216.397128]}, "lon at index 1 is outside"),
        ({"lat": np.inf, "lon": 1}, "outside"),
        ({"lat": ["39.916527 N"], "lon": [1]}, "must hold numbers"),
        ({"lat": [1, 2], "lon": [1]}, "same shape"),
        ({"user": [1, 2]}, "one id for each"),
        ({"key": 42}, "never a seed"),
        ({"rng": 42}, "numpy Generator"),
        ({"key": KEY, "rng": np.random.default_rng()}, "only one of key"),
        ({"policy": "gaussian"}, "policy must be"),
        ({"decimals": 12}, "0 to 7"),
        ({"privacy": 500}, "must be a geodp.Privacy"),
        ({"privacy": geodp.Privacy.from_radius("3000km")}, "wraps round"),
        ({"privacy": geodp.Privacy.from_radius(500, limit=500), "decimals": 2}, "uses up"),
    ],
)
def test_bad_arguments_are_named_without_the_position(options, words):
    with pytest.raises(geodp.GeodpError, match=words) as caught:
        reports(**options)
    shown = "".join(traceback.format_exception(caught.value))
    assert "916527" not in shown and "397128" not in shown


def _child(queue):
    queue.put([*reports()[:50].tolist(), geodp.fuzz(lat=1.0, lon=1.0, privacy=PRIVACY).lat])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
def test_forks_and_threads_never_share_noise():
    """Two honest draws of a report are equal with a chance under 1e-5, so 5 of 51 with one under 1e-18."""
    reports()
    context = multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    for _ in range(3):
        child = context.Process(target=_child, args=(queue,))
        child.start()
        child.join()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(_child, [queue] * 3))
    draws = np.array([queue.get() for _ in range(6)])
    equal = (draws[:, None] == draws[None]).sum(axis=2)
    assert equal[~np.eye(6, dtype=bool)].max() < 5


@pytest.mark.parametrize("noise", ["sticky", "independent", "simulated"])
def test_the_number_of_cores_changes_no_repeatable_report(monkeypatch, noise):
    lat, lon = np.linspace(39, 40, 1_000_000), np.linspace(116, 117, 1_000_000)
    lat[::70_001] = np.nan
    results = []
    for cores in (1, 4):
        monkeypatch.setattr(blocks, "_cores", lambda cores=cores: cores)
        options = {"rng": np.random.default_rng(0)} if noise == "simulated" else {"policy": noise, "key": KEY}
        results.append(reports(lat=lat, lon=lon, **options))
    np.testing.assert_array_equal(*results)
    assert (np.isnan(results[1]) == np.isnan(lat)).all()


def test_the_blocks_of_one_long_call_never_share_noise(monkeypatch):
    """Under 0.001 runs of three reports recur by chance, so 100 do with a chance under 1e-5. A shared block has 1e4."""
    monkeypatch.setattr(blocks, "_cores", lambda: 4)
    draws = reports(lat=np.full(1_000_000, 40.0), lon=np.full(1_000_000, 116.0))
    codes = np.unique(draws, return_inverse=True)[1]
    triples = codes[:-2] << 40 | codes[1:-1] << 20 | codes[2:]
    assert len(triples) - len(np.unique(triples)) < 100


def test_sticky_gives_the_same_reports_in_any_order_batch_or_spelling():
    users = np.arange(LAT.size) % 7
    whole = reports(user=users, key=KEY)
    order = np.random.default_rng(0).permutation(LAT.size)
    assert (reports(lat=LAT[order], lon=LON[order], user=users[order], key=KEY) == whole[order]).all()
    assert [reports(lat=LAT[i], lon=LON[i], user=f"00{users[i]}", key=KEY) for i in range(200)] == list(whole[:200])
    text = users.astype(str)
    for same in (users * 1.0, text, list(text), pd.Series(text), pa.array(text), users.astype("u1")):
        assert (reports(user=same, key=pickle.loads(pickle.dumps(KEY))) == whole).all()
    nearly = geodp.Privacy(PRIVACY.epsilon * (1 + 1e-13))
    assert (reports(user=users, key=KEY, privacy=nearly) == whole).all()


def test_two_spellings_of_one_id_are_warned_of():
    with pytest.warns(geodp.PrivacyWarning, match="differ only in spelling"):
        reports(lat=[1, 2], lon=[1, 2], user=["7", "007"])


def test_a_sticky_point_without_a_key_gets_no_second_report():
    assert reports(lat=1, lon=1, user="a") == reports(lat=1, lon=1, user="a") != reports(lat=1, lon=1, user="b")


@pytest.mark.parametrize("policy", ["independent", "sticky"])
@pytest.mark.parametrize(
    "change",
    [
        {"privacy": geodp.Privacy.from_radius(501)},
        {"privacy": geodp.Privacy.from_radius(500, limit=5000)},
        {"user": np.arange(LAT.size) + 1},
        {"key": geodp.Key(bytes(32))},
        {"lat": LAT + 0.01},
    ],
)
def test_keyed_noise_is_bound_to_all_that_shapes_it(policy, change):
    """A correlation of 0.05 is 7 standard errors: a false-alarm rate of 1e-11. Reused noise gives over 0.7."""
    # Two places of one user share the lattice, whose snapping is a fifth of the variance.
    shared = 0.2 if policy == "sticky" and "lat" in change else 0
    base = {"policy": policy, "key": KEY, "user": np.arange(LAT.size), "lat": LAT}

    def noise(options):
        return reports(**options).real - options["lat"]

    assert abs(np.corrcoef(noise(base), noise(base | change))[0, 1]) < 0.05 + shared
    assert np.corrcoef(noise(base), noise(base | {"decimals": 4}))[0, 1] > 0.99


@pytest.mark.parametrize(
    ("crs", "lon", "lat"), [(3857, 25, 60), (2263, -73.9, 40.7), (3031, 10, -89.9), (4490, 116, 40), (27700, -1, 52)]
)
def test_geometry_gets_ground_metres_in_any_crs(crs, lon, lat):
    """The tolerance on the mean is 8 standard errors, a false-alarm rate of 1e-15. Mercator metres give 50%."""
    there = Transformer.from_crs(4326, crs, always_xy=True)
    points = [shapely.Point(there.transform(lon, lat))] * 20_000

    def distances(privacy):
        xy = shapely.get_coordinates(geodp.fuzz_geometry(points, privacy=privacy, crs=crs)).T
        assert (np.round(xy, crs_decimals(crs, 5)) == xy).all()
        return GEOD.inv(np.full(20_000, lon), np.full(20_000, lat), *there.transform(*xy, direction="INVERSE"))[2]

    assert distances(PRIVACY).mean() == pytest.approx(PRIVACY.mean_error, rel=0.04)
    assert 99 < distances(geodp.Privacy.from_radius(500, limit=100)).max() + 0.5 < 100.5


def test_geometry_comes_back_in_its_own_kind_without_altitude():
    series = geopandas.GeoSeries([shapely.Point(4e5, 58e5, 35), None, shapely.Point()], index=[5, 6, 7], crs=32633)
    fuzzed = geodp.fuzz_geometry(series, privacy=PRIVACY)
    assert fuzzed.crs == series.crs and list(fuzzed.index) == [5, 6, 7] and series[5].has_z
    assert not fuzzed[5].has_z and fuzzed[5].distance(series[5]) < 5000 and fuzzed[6] is None and fuzzed[7].is_empty
    assert isinstance(geodp.fuzz_geometry(shapely.Point(1, 2), privacy=PRIVACY), shapely.Point)
    for bad, options, words in [
        (shapely.box(0, 0, 1, 1), {}, "only points"),
        ([(1, 2)], {}, "shapely points"),
        (shapely.Point(4e5, 58e5), {}, "outside its CRS"),
        (shapely.Point(1, 2), {"crs": "nowhere"}, "not known"),
        (series, {"crs": 4326}, "differs"),
    ]:
        with pytest.raises(geodp.GeodpError, match=words):
            geodp.fuzz_geometry(bad, privacy=PRIVACY, **options)


@pytest.mark.parametrize("place", [(40, 116), (0, 180), (90, 0), (-89.999, 30)])
def test_a_circle_has_its_area_anywhere(place):
    circle = geometry.circle(*place, 500)
    assert circle.is_valid and circle.bounds[0] >= -180 and circle.bounds[2] <= 180
    assert abs(GEOD.geometry_area_perimeter(shapely.orient_polygons(circle))[0]) == pytest.approx(785_398, rel=0.002)


def test_the_core_loads_no_heavy_library():
    code = (
        "import sys, geodp; geodp.fuzz(lat=1, lon=1, privacy=geodp.Privacy(0.01));"
        "print(sorted({'scipy', 'pyarrow', 'folium', 'shapely', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
