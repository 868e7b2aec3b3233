import math
import pickle
import struct
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyproj
import pytest
from hypothesis import given, strategies as st

from geodp.columns import (
    Hints,
    Pair,
    find_columns,
    fixed_columns,
    read_numbers,
    read_pair,
    read_table,
    resolve_name,
    take_sample,
    write_pair,
)
from geodp.columns.angles import with_angles
from geodp.columns.find_positions import find_positions
from geodp.columns.notation import number_mark
from geodp.columns.sample import Sample
from geodp.errors import DataError, GeodpError, UsageError
from geodp.formats.model import Chunk, Dialect, Geometry, Source

LAT, LON = ["-33.8568", "-33.8712"], ["151.2153", "151.2046"]


def source_of(data, size=1000, **more):
    table = pa.table(data)
    chunks = [
        Chunk(table.slice(start, size).to_batches()[0], range(start + 2, start + 2 + size))
        for start in range(0, table.num_rows, size)
    ]
    return Source("trips.csv", "csv", table.schema, iter(chunks), **more)


def find(data, hints=None, **more):
    source = source_of(data, **more)
    return find_columns(source, take_sample(source), hints or Hints())


def read(data, hints=None, **more):
    return read_pair(pa.table(data), find(data, hints, **more).pairs[0])


def read_degrees(cells, sides):
    return with_angles(read_numbers(cells), cells, sides)


def refusal(data, hints=None, **more):
    with pytest.raises(GeodpError) as caught:
        find(data, hints, **more)
    assert "\n" not in str(caught.value)
    return caught.value.args[0]  # as the command line shows it


@pytest.mark.parametrize("size", [777, 20_000, 30_000])
def test_the_sample_is_the_same_for_any_chunk_size_and_takes_nothing_away(size):
    source = source_of({"n": np.arange(25_000)}, size)
    assert take_sample(source)["n"].to_pylist() == list(range(20_000))
    assert sum(chunk.rows.num_rows for chunk in source.chunks) == 25_000


@pytest.mark.parametrize(
    "names",
    [
        "lat,lon", "LAT,LNG", "Latitude,Longitude", "pickuplat,pickuplon", "location-lat,location-long",
        "任务gps 纬度,任务gps经度", "Breite,Länge", "Breitengrad,Längengrad", "YGCSWGS84,XGCSWGS84", "Y,X",
        "POINT_Y,POINT_X", "decimalLatitude,decimalLongitude", "Широта,Долгота", "latitud,longitud", "lat_x,lon_x",
        "gps_lat,Longitude", "latdeg,londeg", "Lat (°N),Long (°E)", "위도,경도", "GPSLatitude,GPSLongitude",
    ],
)  # fmt: skip
def test_names_of_coordinates(names):
    lat, lon = names.split(",")
    decoys = {"plate": ["B 12.345", "x"], "latency": ["1.2345", "2.3456"], "long_description": ["5 m", "6 m"]}
    decoys |= {
        "price": ["1,234.567", "2,100.125"],
        "salon": ["3.1415", "2.7182"],
        "lat_error": ["0.1234", "0.1"],
        "lon_error": ["0.1234", "0.2"],
    }
    columns = find({lon: LON, lat: LAT, **decoys})
    assert [(pair.lat, pair.lon) for pair in columns.pairs] == [(lat, lon)]
    assert not columns.copies


@pytest.mark.parametrize(
    ("name", "values", "is_user"),
    [
        ("device_id", "ab", True), ("UserID", "12", True), ("individual-local-identifier", "aa", True),
        ("用户ID", "12", True), ("id", "77", True), ("id", "78", False), ("user_type", "aa", False),
        ("trip_id", "11", False), ("grid", "11", False), ("driver", ["true", "false"], False),
    ],
)  # fmt: skip
def test_the_user_column(name, values, is_user):
    assert find({"lat": LAT, "lon": LON, name: list(values)}).user == (name if is_user else None)


def test_a_person_is_preferred_to_a_device():
    assert find({"device_id": ["a", "b"], "user": ["c", "c"], "lat": LAT, "lon": LON}).user == "user"


def test_several_pairs_are_fuzzed_and_copies_and_boxes_are_not():
    data = {"start_lat": LAT, "start_lon": LON, "end_lat": LAT[::-1], "end_lon": LON[::-1]}
    data |= {"wkt": [f"POINT ({x}1 {y}1)" for x, y in zip(LON, LAT, strict=True)]}
    data |= {"min_lat": ["-33.9", "-33.9"], "min_lon": ["151.2", "151.2"], "home_lat": ["12.3456", "12.3457"]}
    columns = pickle.loads(pickle.dumps(find(data)))
    assert [pair.lat for pair in columns.pairs] == ["start_lat", "end_lat"]
    assert set(columns.copies) == {"wkt", "min_lat", "min_lon", "home_lat"}
    named = find(data, Hints(pairs=(("END_LAT", "4"),)))
    assert [pair.columns for pair in named.pairs] == [("end_lat", "end_lon")]
    assert {"start_lat", "start_lon"} < set(named.copies)


def test_properties_that_repeat_the_geometry_are_copies():
    data = {"lat": LAT, "lon": LON, "y0": list(map(float, LAT)), "x0": list(map(float, LON))}
    columns = find(data, geometry=Geometry("y0", "x0"))
    assert columns.pairs == (Pair("y0", "x0"),)
    assert set(columns.copies) == {"lat", "lon"}


@pytest.mark.parametrize(
    "data",
    [
        {"lat": ["-33,8568"], "lon": ["151,2153"]},
        {"lat": [" −33.8568\u00a0"], "lon": ["+151.2153°"]},
        {"lat": ["33.8568S"], "lon": ["E 151.2153"]},
        {"lat": ["33°51′24.48″S"], "lon": ["151° 12' 55.08'' e"]},
        {"lat": ["S33 51.408"], "lon": ["151:12:55,08"]},
        {"纬度": ["南纬33度51分24.48秒"], "经度": ["东经151.2153度"]},
        {"lat": ["33.8568"], "N/S": ["S"], "lon": ["151.2153"], "E/W": ["E"]},
        {"lat": ["33.8568"], "h1": ["S"], "lon": ["151.2153"], "h2": ["E"]},
        {"GPSLatitudeRef": ["South"], "alt": ["1"], "GPSLongitude": ["151.2153"], "GPSLatitude": ["33.8568"]},
        {"lat": ["3351.408"], "ns": ["S"], "lon": ["15112.918"], "ew": ["E"]},
        {"lat_deg": [-33], "lat_min": [51], "lat_sec": [24.48], "lon_deg": [151], "lon_min": [12], "lon_sec": [55.08]},
        {"latitudeE7": ["-338568000"], "longitudeE7": ["1512153000"]},
        {"lat_e7": [2**32 - 338568000], "lng_e7": [1512153000]},
        {"position_lat": [round(-33.8568 / 180 * 2**31)], "position_long": [round(151.2153 / 180 * 2**31)]},
        {"lat": pa.array([-33.8568], pa.float32()), "lon": [Decimal("151.2153")]},
        {"lat": pa.array(["-33.8568"]).dictionary_encode(), "lon": pa.array(["151.2153"], pa.large_string())},
        {"geom": ["POINT(151.2153 -33.8568)"]},
        {"geom": ["SRID=4326;Point Z (151.2153 -33.8568 12)"]},
        {"geom": [struct.pack("<BIIdd", 1, 0x20000001, 4326, 151.2153, -33.8568).hex()]},
        {"geom": [struct.pack(">BIdd", 0, 1, 151.2153, -33.8568)]},
        {"where": ["-33.8568, 151.2153"]},
        {"where": ["(-33,8568; 151,2153)"]},
        {"where": ["[151.2153,-33.8568]"]},
        {"where": ["33°51'24.48\"S 151°12'55.08\"E"]},
        {"where": ["geo:-33.8568,151.2153;u=35"]},
        {"where": ['{"type": "Point", "coordinates": [151.2153, -33.8568]}']},
        {"where": [{"lng": 151.2153, "lat": -33.8568}]},
        {"where": [[151.2153, -33.8568]]},
    ],
)
def test_every_notation_gives_the_same_position_and_reads_its_own_output(data):
    (pair,) = find(data).pairs
    positions = read_pair(pa.table(data), pair)
    assert (positions.lat[0], positions.lon[0]) == pytest.approx((-33.8568, 151.2153), abs=2e-6)
    written = write_pair(np.array([-12.5, np.nan]), np.array([130.00001, np.nan]), pair, 5)
    assert set(written) == {pair.lat, pair.lon}
    assert all(column[1].as_py() is None for column in written.values())
    again = read(written, Hints(pairs=((pair.lat, pair.lon),)))
    assert (again.lat[0], again.lon[0]) == pytest.approx((-12.5, 130.00001), abs=1e-9)


def test_a_neighbour_that_happens_to_hold_s_is_no_hemisphere():
    assert read({"lat": ["48.1372"], "size": ["S"], "lon": ["11.5761"]}).lat[0] == 48.1372


@pytest.mark.parametrize(
    ("east", "north"), [("691607.5", "5334760.25"), ("691,607.5", "5,334,760.25"), ("691.607,5", "5 334 760,25")]
)
def test_projected_coordinates(east, north):
    data = {"easting": [east], "northing": [north]}
    assert "--crs" in refusal(data)
    pair = find(data, Hints(crs="EPSG:25832")).pairs[0]
    lat, lon, *_ = read_pair(pa.table(data), pair)
    assert (lat[0], lon[0]) == pytest.approx(pyproj.Transformer.from_crs(25832, 4326).transform(691607.5, 5334760.25))
    assert write_pair(lat, lon, pair, 5)["easting"][0].as_py() == pytest.approx(691607.5, abs=0.01)
    assert set(fixed_columns(pair, 5)) == set(data)


def test_degrees_are_not_read_as_metres_nor_metres_as_degrees():
    assert "looks like degrees" in refusal({"lat": LAT, "lon": LON}, Hints(crs="EPSG:3857"))
    assert "do not look like degrees" in refusal({"x": ["12.5", "13"], "y": ["3", "4.25"]})
    large = {"lat": ["481372000"], "lon": ["115761000"]}
    assert "--crs E7" in refusal(large)
    assert read(large, Hints(crs="E7")).lat[0] == 48.1372
    slip = read({"lat": ["48.1372", "48.1401", "4812.3"], "lon": ["11.5761"] * 3}).problem
    assert "Correct it" in slip and "--crs" not in slip


@pytest.mark.parametrize(
    "empty", [("", ""), ("0", "0.0"), ("NA", "n/a"), ("null", r"\N"), ("NaN", "-"), ("-9999", "-9999"), (None, "0")]
)
def test_no_value_is_missing_and_not_invalid(empty):
    positions = read({"lat": ["0", empty[0]], "lon": ["9.5", empty[1]]})
    np.testing.assert_equal(positions[:3], ([0, np.nan], [9.5, np.nan], [False, False]))


@pytest.mark.parametrize(
    "placeholder",
    [("91.00000", "181.00000"), ("-180", "-180"), ("4.9E-324", "4.9E-324"), ("214.7483647",) * 2, ("-999.9",) * 2],
)
@pytest.mark.parametrize("one_cell", [False, True])
def test_a_device_s_placeholder_is_missing_even_in_most_rows(placeholder, one_cell):
    rows = [placeholder] * 3 + [(LAT[0], LON[0])]
    data = (
        {"wkt": [f"POINT ({x} {y})" for y, x in rows]}
        if one_cell
        else dict(zip(("lat", "lon"), zip(*rows, strict=True), strict=True))
    )
    positions = read(data)
    np.testing.assert_equal(positions.lat, [np.nan] * 3 + [-33.8568])
    assert not positions.invalid.any()


@pytest.mark.parametrize(
    ("lat", "lon", "rule"),
    [
        ("48.4321", "", '"lon" is empty, while "lat" is not'),
        ("48.4321", "11.4321x", '"lon" cannot be read as a longitude'),
        ("48.4321E", "11.4321N", '"lat" cannot be read as a latitude'),
        ("48°61.4321'", "11", '"lat" cannot be read'),
        ("91", "11.4321", '"lat" is outside -90 to 90'),
        ("inf", "11.4321", '"lat" is outside -90 to 90'),
        ("48.4321", "-191.4321", '"lon" is outside -180 to 180'),
        ("116.4321", "39.4321", '"lat" is outside -90 to 90, while "lon" would fit.'),
    ],
)
def test_an_invalid_row_gives_nothing_but_a_rule(lat, lon, rule):
    positions = read({"lat": [*LAT, lat], "lon": [*LON, lon]})
    assert positions.invalid.tolist() == [False, False, True]
    assert np.isnan([positions.lat[2], positions.lon[2]]).all()
    assert rule in positions.problem
    assert "4321" not in positions.problem


def test_swapped_columns_are_refused_and_the_advice_works():
    data = {"lat": LON, "lon": LAT}
    assert refusal(data).startswith('trips.csv, line 2: "lat" is outside -90 to 90, while "lon" would fit.')
    assert read(data, Hints(pairs=(("lon", "lat"),))).lat[0] == -33.8568


def test_without_a_header_only_a_certain_order_is_taken():
    bare = Dialect(header=False)
    columns = find({"1": ["7", "7"], "2": ["2024-05-01 07:00:00"] * 2, "3": LON, "4": LAT}, dialect=bare)
    assert (columns.pairs, columns.user, columns.time.columns) == ((Pair("4", "3"),), "1", ("2",))
    assert "--lat 1 --lon 2, or --lat 2 --lon 1" in refusal({"1": ["48.1372"], "2": ["11.5761"]}, dialect=bare)


def test_a_list_that_fits_either_way_needs_a_flag():
    data = {"at": ["[11.5761, 48.1372]"]}
    assert "--crs OGC:CRS84" in refusal(data)
    pair = find(data, Hints(crs="OGC:CRS84")).pairs[0]
    assert read(data, Hints(pairs=(("at", "at"),), crs=pair.crs)).lat[0] == 48.1372
    assert read(data, Hints(crs="EPSG:4326")).lat[0] == 11.5761


def test_missing_and_ambiguous_columns():
    assert 'The columns are "a", "b".' in refusal({"a": LAT, "b": LON})
    assert "no longitude" in refusal({"lat": LAT, "b": LON})
    assert "--lat lat --lon lon" in refusal({"lat": LAT, "latitude": LAT[::-1], "lon": LON})
    assert "polygons" in refusal({"shape": ["POLYGON ((0 0, 1 1, 1 0, 0 0))"]})
    with pytest.raises(DataError):
        find({"Breite": ["2.5"], "Länge": ["4.25"]})


def test_a_header_that_is_a_row_of_data_is_never_quoted():
    data = {"48.4321": LON, "11.4321": LAT}
    for hints in (Hints(), Hints(pairs=(("1", "2"),)), Hints(pairs=(("48.43210", "x"),))):
        assert "4321" not in refusal(data, hints)


def test_a_flag_names_a_column_exactly_then_in_any_case_then_by_number():
    schema = pa.table({"a": [1], "A": [1], "1": [1], " Bb": [1], "cc": [1], "CC": [1]}).schema
    assert [resolve_name(schema, text, "--keep") for text in ("A", "1", "bb", "2")] == ["A", "1", " Bb", "A"]
    for text in ("Cc", "0", "7", "z"):
        with pytest.raises(UsageError, match="keep"):
            resolve_name(schema, text, "--keep")


@given(
    st.integers(0, 89), st.integers(0, 59), st.integers(0, 5999), st.sampled_from("NS"), st.sampled_from(".,"),
    st.sampled_from(["{d}°{m}'{s}\"{h}", "{h}{d} {m} {s}", "{d}:{m:02}:{s} {h}", "{sign}{d}º {m}′ {s}″"]),
)  # fmt: skip
def test_degrees_minutes_and_seconds(degrees, minutes, hundredths, side, mark, form):
    seconds = f"{hundredths / 100:.2f}".replace(".", mark)
    text = form.format(d=degrees, m=minutes, s=seconds, h=side, sign="-" * (side == "S"))
    expected = (degrees + minutes / 60 + hundredths / 360_000) * (1 if side == "N" else -1)
    alone, many = (read_degrees(pa.array([text] * rows), "NS").values[0] for rows in (1, 300))
    assert alone == many == pytest.approx(expected)


CELLS = st.one_of(st.text("0123456789.,-+eE NSW°'\"()[]{};:", max_size=14), st.floats().map(repr), st.text(max_size=6))


@given(st.lists(CELLS, min_size=1, max_size=12))
def test_a_cell_is_read_the_same_whatever_its_neighbours(cells):
    many = read_degrees(pa.array(["x", *cells, *["y"] * 300])[1:], "NS")  # long columns take another path
    together = many._replace(values=many.values[:-300], unreadable=many.unreadable[:-300])
    alone = [read_degrees(pa.array([cell]), "NS") for cell in cells]
    np.testing.assert_equal(together.values, [numbers.values[0] for numbers in alone])
    np.testing.assert_equal(together.unreadable, [numbers.unreadable[0] for numbers in alone])


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8))
def test_any_text_gives_a_position_in_range_or_none(cells):
    rows = pa.table({"a": [a for a, _ in cells], "b": [b for _, b in cells], "c": [f"{a}, {b}" for a, b in cells]})
    for pair in (Pair("a", "b"), Pair("a", "b", packed=True), Pair("c", "c", form="{lat}, {lon}")):
        lat, lon, invalid, problem = read_pair(rows, pair)
        assert (np.isnan(lat) == np.isnan(lon)).all()
        assert not ((np.abs(lat) > 90) | (np.abs(lon) > 180) | (invalid & ~np.isnan(lat))).any()
        assert (problem is not None) == invalid.any()


@given(st.floats(-90, 90), st.floats(-180, 180), st.sampled_from(["POINT ({1!r} {0!r})", "({0:.9f}, {1:.9f})"]))
def test_points_in_one_cell(lat, lon, form):
    found = read_pair(pa.table({"at": [form.format(lat, lon)]}), Pair("at", "at", form="{lat}, {lon}"))
    assert not found.invalid[0]
    assert math.dist(np.nan_to_num(found[:2]).ravel(), (lat, lon)) < 1e-8


def test_wkb_in_another_system_or_of_another_shape_is_invalid():
    point = struct.Struct("<BIIdd")
    cells = [point.pack(1, 0x20000001, srid, 11.5, 48.1) for srid in (4326, 4326, 4326, 3857)]
    positions = read({"geom": [*cells, b"\x01" * 21, None]})
    assert positions.invalid.tolist() == [False] * 3 + [True, True, False]
    np.testing.assert_equal(positions.lat, [48.1] * 3 + [np.nan] * 3)


@pytest.mark.parametrize(
    ("cell", "written"),
    [
        ("-33.8568 18.2153 58.0 4.8", "-12.50000 30.00000"),
        ("-33.8568 18.2153 0 0", "-12.50000 30.00000"),
        ("-33.8568+018.2153/", "-12.50000, 30.00000"),
        ("-3351.408+01812.918+58.2/", "-12.50000, 30.00000"),
        ("-335124.48+0181255.08+58CRSWGS_84/", "-12.50000, 30.00000"),
        ("geo:-33.8568,18.2153,58;crs=wgs84;u=5", "geo:-12.50000,30.00000"),
    ],
)
def test_standard_notations_are_latitude_first_and_lose_their_height_and_accuracy(cell, written):
    data = {"gps": [cell, cell, ""]}
    (pair,) = find(data).pairs
    np.testing.assert_allclose(read(data)[:2], [[-33.8568] * 2 + [np.nan], [18.2153] * 2 + [np.nan]])
    assert write_pair(np.array([-12.5]), np.array([30.0]), pair, 5)["gps"].to_pylist() == [written]


def test_a_box_of_four_numbers_is_no_geopoint():
    assert "no coordinates" in refusal({"extent": ["11.5761 48.1372 11.5861 48.1472"]})


@pytest.mark.parametrize("names", [("payload.latitude_i", "payload.longitude_i"), ("lat_int", "lon_int")])
def test_integers_that_are_named_so_are_e7_unless_they_are_degrees(names):
    assert read(dict(zip(names, ([-338568000], [1512153000]), strict=True)))[:2] == ([-33.8568], [151.2153])
    assert read(dict(zip(names, ([-33], [151]), strict=True)))[:2] == ([-33], [151])


@pytest.mark.parametrize(
    "other",
    [
        {"grid": ["Point (94820.886 100162.708)", "Point (99924.445 104101.580)"]},
        {"grid": ["SRID=999999;POINT (1.5 2.5)"] * 2},
        {"grid": ["[11.5761, 48.1372]"] * 2},
        {"site_lat": [5334760, 5334770], "site_lon": [691607, 691617]},
        {"old_lat": ["see 1", "see 2"], "old_lon": ["see 1", "see 2"]},
        {"until": pa.array([[2**63 - 1]] * 2, pa.list_(pa.timestamp("us")))},
        {"day": pa.array([{"at": 2**31 - 1}] * 2, pa.struct([("at", pa.date32())]))},
        {"wait": pa.array([2**63 - 1] * 2, pa.duration("s"))},
        {"time": ["inf", "-inf"], "date": ["1e400", "-1"], "user": [b"\xff", b"\xfe"]},
    ],
)
def test_a_column_that_is_not_released_never_stops_the_search(other):
    assert find(other | {"pos x": LON, "pos y": LAT}).pairs == (Pair("pos y", "pos x"),)


def test_one_swapped_row_is_not_met_with_advice_that_breaks_the_others():
    problem = read({"lat": [*LAT, LON[0]], "lon": [*LON, LAT[0]]}).problem
    assert "--on-invalid drop" in problem
    assert "--lat" not in problem
    assert "--on-invalid drop" in read({"lat": ["48.1", "48.2", "116.4"], "lon": ["11.5", "11.6", "39.9"]}).problem


POINTS, COMMAS = Dialect(), Dialect(";", ",")


@pytest.mark.parametrize(
    ("cells", "dialect", "whole", "expected"),
    [
        (["45", "2,300"], POINTS, False, [45, 2300]),
        (["45", "2,300"], Dialect(",", ","), True, [45, 2300]),
        (["45", "2.300"], COMMAS, False, [45, 2300]),
        (["1,5", "2,300"], POINTS, True, [1.5, 2.3]),
        (["0.125", "2.300"], COMMAS, True, [0.125, 2.3]),
        (["1.234.567", "2.300"], POINTS, False, [1234567, 2300]),
        (["1 234,5", "2,300"], None, False, [1234.5, 2.3]),
        (["1'234.5", "1,23,456"], None, False, [1234.5, 123456]),
        (["1.125", "2.300"], POINTS, False, [1.125, 2.3]),
        (["45", "2.300"], POINTS, False, None),
        (["45", "2,345"], COMMAS, True, None),
        (["1.5", "2,5", "2,300"], POINTS, False, None),
    ],
)
def test_thousands_are_judged_over_the_column(cells, dialect, whole, expected):
    if expected is None:
        with pytest.raises(DataError, match=r'^a\.csv: "n" has numbers .* may group thousands'):
            number_mark(pa.array(cells), dialect, 'a.csv: "n"', whole=whole)
    else:
        mark = number_mark(pa.array(cells), dialect, "n", whole=whole)
        assert read_numbers(pa.array(cells), mark=mark).values.tolist() == expected


LOG = {"user": ["a", "a", "b"], "time": ["2024-05-21T17:34:18Z"] * 3, "lat": [*LAT, "-33.88"], "lon": [*LON, "151.2"]}


@pytest.mark.parametrize(
    "change",
    [
        {"lat": ["0.85123456", "0.85123467", "0.85123478"], "lon": ["0.20123456", "0.20123467", "0.20123478"]},
        {"lat": LOG["lon"], "lon": LOG["lat"]},
        {"time": ["1716312858"] * 3},
        {"time": ["2024-05-21T17:34:18"] * 3},
        {"time": ["01/02/2024 10:30"] * 3},
        {"user": [""] * 3},
        {"end_lat": LOG["lat"][::-1], "end_lon": LOG["lon"][::-1]},
    ],
)
def test_the_columns_of_one_file_serve_the_next_only_if_they_fit(change):
    def found(data, like=None):
        try:
            return read_table(source_of(data), Hints(), like).columns
        except DataError as error:
            return error.args

    first = pickle.loads(pickle.dumps(found(LOG)))
    assert found(LOG | {"user": ["c"] * 3}, first) is first
    assert found(LOG | change, first) == found(LOG | change) != first


def test_plain_degrees_with_iso_times_load_no_other_notation():
    program = f"""
import sys, pyarrow as pa
from geodp.columns import *
from geodp.formats.model import Chunk, Source
rows = pa.record_batch({LOG})
columns = read_table(Source("a", "csv", rows.schema, iter([Chunk(rows, [])])), Hints()).columns
write_pair(*read_pair(rows, columns.pairs[0])[:2], columns.pairs[0], 5), release_times(rows, columns.time)
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "geodp.columns.times" in loaded
    rare = "angles choose_times find_positions find_spellings notation points problems repeats time_formats wall_clock"
    assert {"geodp.crs", *(f"geodp.columns.{name}" for name in rare.split())}.isdisjoint(loaded)


@given(
    st.sampled_from(["lat,lon", "lon,lat", "a_lat,a_lon", "a_lat,b_lon", "lat_rad,lon_rad", "latE7,lonE7", "Y,X"]),
    st.sampled_from(
        [(LAT, LON), (LON, LAT), (["0.8512345", "0.8512346"], ["0.2012345", ""]), (["48", "47"], ["2"] * 2)]
    ),
    st.sampled_from(["n", "ns", "lat_min", "x", "geom"]),
    st.sampled_from([["S", "S"], ["7", "8"], ["48.1372, 11.5761"] * 2, [[151.2153, -33.8568]] * 2, ["", ""]]),
)
def test_the_short_cut_for_plain_degrees_finds_what_the_search_does(names, values, name, cells):
    def outcome(search):
        try:
            return search()
        except GeodpError as error:
            return error.args

    data = dict(zip(names.split(","), values, strict=True)) | {name: cells}
    searched = outcome(lambda: tuple(find_positions(Sample(source_of(data), pa.table(data)), (), None)[0]))
    assert outcome(lambda: find(data).pairs) == searched
