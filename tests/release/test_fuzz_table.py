import geopandas
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import shapely
from logs import make_log, places

import geodp

PRIVACY = geodp.Privacy.from_radius(500)
KEY = geodp.Key(bytes(range(32)))
LOG = make_log()
EXPECTED = geodp.fuzz(lat=LOG.lat, lon=LOG.lon, privacy=PRIVACY, user=LOG.user, time=LOG.time, key=KEY)


def fuzz(table, **options):
    """With the adviser's columns, so that each kind of column is tried."""
    return geodp.fuzz_table(table, privacy=PRIVACY, key=KEY, strict=False, **options)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pa.table, pa.record_batch, polars.from_pandas, lambda log: polars.from_pandas(log).lazy()]
)
def test_each_kind_of_table_comes_back_as_that_kind(convert):
    table = convert(LOG.assign(address="1 Main St"))
    safe, receipt = fuzz(table)
    assert type(safe) is type(table) and list(receipt.dropped) == ["address"]
    safe = safe.collect() if isinstance(safe, polars.LazyFrame) else safe
    safe = safe if isinstance(safe, pd.DataFrame) else safe.to_pandas()
    assert (places(safe) == EXPECTED.lat + 1j * EXPECTED.lon).all() and safe.code.tolist() == LOG.code.tolist()


def test_pandas_dtypes_and_row_numbers_stay_and_the_input_is_unchanged():
    frame = LOG.assign(n=pd.array([1, None] * 300, "Int8"), mixed=[1, "a"] * 300, time=pd.to_datetime(LOG.time))
    frame = frame.astype({"code": "category"}).rename(columns={"n": 5})[::-2]
    frame.attrs["home"] = (48.1, 11.5)
    before = frame.copy()
    safe, _ = fuzz(frame)
    same = ["time", "code", 5, "mixed"]
    pd.testing.assert_frame_equal(safe[same], frame[same])
    pd.testing.assert_frame_equal(frame, before)
    assert safe.attrs == {} and list(fuzz(frame[:0])[0]) == list(frame)


def test_an_index_is_screened_like_a_column():
    safe, _ = fuzz(LOG.set_index(["user", "lat", "lon"]))
    assert safe.index.names == ["user", "lat", "lon"] and "000" not in safe.index.levels[0]
    assert (safe.index.get_level_values("lat") == EXPECTED.lat).all()
    for index in (LOG.lat.astype(str) + "," + LOG.lon.astype(str), (LOG.lat * 1e6).round().astype(int)):
        unique = ~index.duplicated()
        safe, receipt = fuzz(LOG[unique].set_axis(index[unique].to_numpy()))
        assert isinstance(safe.index, pd.RangeIndex) and "index" in receipt.dropped
    ids = np.arange(600) % 5 + 90_417
    assert fuzz(LOG.assign(user=ids).set_axis(ids))[0].index.max() == 599


def test_a_geodataframe_keeps_its_crs_and_loses_other_copies():
    frame = geopandas.GeoDataFrame(LOG, geometry=geopandas.points_from_xy(LOG.lon, LOG.lat, 500), crs=4326).to_crs(
        25832
    )
    frame["buffer"] = frame.buffer(10)
    frame.loc[0, ["geometry", "lat", "lon"]] = None
    safe, receipt = fuzz(frame)
    assert safe.crs == frame.crs and list(safe) == ["user", "time", "code", "geometry"]
    assert set(receipt.dropped) == {"lat", "lon", "buffer"} and safe.geometry[0] is None and not safe.has_z.any()
    assert np.allclose(safe.to_crs(4326).geometry.y[1:], EXPECTED.lat[1:], rtol=0, atol=1e-6)
    with pytest.raises(geodp.DataError, match="must be points"):
        fuzz(geopandas.GeoDataFrame(geometry=[shapely.box(0, 0, 1, 1)]))


def test_invalid_rows_are_named_or_dropped_and_every_thins():
    frame = LOG.copy()
    frame.loc[41, "lon"] = 411.5
    with pytest.raises(geodp.DataError, match="row 42"):
        fuzz(frame)
    assert fuzz(frame, on_invalid="drop")[0].index.tolist() == [*range(41), *range(42, 600)]
    assert len(fuzz(LOG, every="1d")[0]) == 15
    with pytest.raises(geodp.UsageError, match="fuzz_file"):
        fuzz("log.csv")


@pytest.mark.parametrize("kind", ["pandas", "arrow"])
def test_columns_of_one_name_are_told_apart_and_none_leaves_unnamed(kind):
    names = ["lat", "lon", "note", "note", "note_2", "lat"]
    cells = [[48.1], [11.5], ["first"], ["second"], ["third"], [48.1]]
    table = pa.table(cells, names=names)
    if kind == "pandas":
        table = pd.DataFrame(list(zip(*cells, strict=True)), columns=names)

    safe, _ = geodp.fuzz_table(table, privacy="500m", keep=["note", "note_2"])

    released = pa.table(safe).to_pydict()
    assert list(released) == ["lat", "lon", "note", "note_2"]
    assert released["note"] + released["note_2"] == ["first", "third"]
    assert released["lat"] + released["lon"] != [48.1, 11.5]
