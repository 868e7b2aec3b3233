"""Whatever rows a geometry writer is given, other programs read its output and find the same positions."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyogrio
import pytest
import shapely
from hypothesis import given, settings, strategies as st
from track_io import LINES, pick, read, times, write

from geodp.formats.model import Geometry

FORMATS = ["gpx", "kml", "kmz", "geojson", "geojsonl"]
SCHEMA = pa.schema(
    {
        "kind": pa.string(),
        "track": pa.int64(),
        "segment": pa.int64(),
        "lat": pa.float64(),
        "lon": pa.float64(),
        "time": pa.timestamp("ms", "UTC"),
        "heart_rate": pa.int64(),
        "who": pa.string(),
    }
)
START = datetime(2024, 5, 1, tzinfo=UTC)
ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "kind": st.sampled_from(["track", "track", "track", "route", "waypoint"]),
            "track": st.integers(1, 2),
            "segment": st.integers(1, 2),
            "lat": st.none() | st.integers(1, 9_000_000).map(lambda n: n / 1e5),
            "lon": st.integers(-9_000_000, 9_000_000).map(lambda n: n / 1e5),
            "time": st.none() | st.integers(0, 10**6).map(lambda n: START + timedelta(milliseconds=n)),
            "heart_rate": st.none() | st.integers(1, 255),
            "who": st.none() | st.text(max_size=4),
        }
    ),
    max_size=12,
)


def positions_by_gdal(path):
    layers = ["waypoints", "route_points", "track_points"] if path.suffix == ".gpx" else pyogrio.list_layers(path)[:, 0]
    frames = [pyogrio.read_dataframe(path, layer=layer) for layer in layers]
    return sorted((y, x) for frame in frames for x, y in shapely.get_coordinates(frame.geometry.array).tolist())


@pytest.mark.filterwarnings("ignore:Value .* parsed incompletely")  # GDAL guesses a type for Garmin's extension
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=25)
@given(rows=ROWS, batch=st.integers(1, 12))
def test_any_rows_keep_their_positions(tmp_path_factory, format, rows, batch):
    table = pa.Table.from_pylist(rows, SCHEMA)
    data, _ = write(format, table, batch=batch, time="time", user="who")
    assert data == write(format, table, time="time", user="who")[0]
    expected = sorted((row["lat"], row["lon"]) for row in rows if row["lat"] is not None)
    found = read(format, data)[0] if rows else []
    assert sorted(pick([row for row in found if row["lat"] is not None], "lat", "lon")) == expected
    if expected:
        path = tmp_path_factory.getbasetemp() / f"any.{format}"
        path.write_bytes(data)
        assert positions_by_gdal(path) == expected


@pytest.mark.parametrize("format", FORMATS)
def test_a_ride_keeps_its_segments_times_and_sensors(format):
    columns = {
        "kind": ["track"] * 4,
        "track": [1] * 4,
        "segment": [1, 1, 2, 2],
        "lat": [1.0, 2.0, 3.0, 4.0],
        "lon": [5.0] * 4,
        "time": [START + timedelta(seconds=n / 2) for n in range(4)],
        "heart_rate": [100, None, 102, 103],
    }
    data, lost = write(format, columns, time="time")
    rows, _ = read(format, data)
    assert pick(rows, "track", "segment", "heart_rate") == [(1, 1, 100), (1, 1, None), (1, 2, 102), (1, 2, 103)]
    last = rows[-1]["time"] if format.startswith("geojson") else times(rows)[-1]
    assert last.startswith("2024-05-01T00:00:01.5")
    assert lost == set()


@pytest.mark.parametrize("format", FORMATS[1:])
def test_a_table_keeps_its_columns_and_its_rows_without_a_position(tmp_path, format):
    columns = {"lat": [1.0, None, 1.0], "lon": [2.0, None, 2.0], "note": ['a "b" <c>', "lost", "纬度"]}
    path = tmp_path / f"table.{format}"
    path.write_bytes(write(format, columns, geometry=Geometry())[0])
    frame = pyogrio.read_dataframe(path)
    assert list(frame["note"]) == columns["note"]
    assert list(frame.geometry) == [shapely.Point(2, 1), None, shapely.Point(2, 1)]


def outing(*, timed, **columns):
    """A waypoint, and a track of two segments."""
    times = [START + timedelta(seconds=n) if timed else None for n in range(5)]
    return {
        "kind": ["waypoint", *["track"] * 4],
        "track": [1, 2, 2, 2, 2],
        "segment": [1, 1, 1, 2, 2],
        "lat": [1.0, 2.0, 3.0, 4.0, 5.0],
        "lon": [6.0] * 5,
        "time": pa.array(times, SCHEMA.field("time").type),
        **columns,
    }


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_heights_are_written_as_the_formats_own(tmp_path, format, timed):
    heights = [100.0, -0.00001, 8848.861234, 0.0, None]
    data, lost = write(format, outing(timed=timed, up=heights), geometry=replace(LINES, elevation="up"), time="time")
    rows, source = read(format, data, elevation=True)
    assert (pick(rows, source.geometry.elevation), lost, "up" in rows[0]) == (heights, set(), False)
    assert "elevation" in read(format, data)[1].omitted
    path = tmp_path / f"outing.{format}"
    path.write_bytes(data)
    first = pyogrio.read_dataframe(path, layer=0).iloc[0]
    assert (first.ele if format == "gpx" else first.geometry.z) == 100


@pytest.mark.parametrize("radii", [[300.0, 250.5, 1200.0, None, 90.0], [300.0] * 5])
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_each_rows_radius_comes_back(format, timed, radii):
    data, lost = write(format, outing(timed=timed, radius_m=radii), time="time")
    rows, source = read(format, data)
    assert (pick(rows, "radius_m"), lost, source.omitted) == (radii, set(), set())
    assert "radius_m" not in read(format, write(format, outing(timed=timed), time="time")[0])[1].schema.names
