"""The check of every row. All data is synthetic and seeded."""

import numpy as np
import pyarrow as pa
import pyproj
import pytest
from hypothesis import given, strategies as st
from screening import city, geohash, leaks, ruling, text

from geodp.columns import Positions
from geodp.screen.strays import Decimals
from geodp.screen.values import Values

ROWS = 300


def plain():
    return {"note": ["ok", "late, again", ""] * 100, "fare": ["12.50", "7.25", "40.75"] * 100, "spare": [""] * ROWS}


@pytest.mark.parametrize("column", ["note", "fare", "spare"])
@pytest.mark.parametrize(
    "cell",
    [
        "{lat}",
        "{lon}",
        "{lat:.4f}",
        "{next_lat}",
        "see {lat:.3f}, {lon:.3f}",
        "POINT({lon} {lat})",
        "?to={lat}%2C{lon}",
        "was at 40.80123 / 73.91234",
        "40°44'24.1\"N 73°58'12.3\"W",
        "bei 40,80123; -73,91234",
        "tall\n2,40.856812,-73.915297,taller",
    ],
)
def test_a_coordinate_far_down_the_file_is_found(column, cell):
    lat, lon = city(ROWS, seed=1)
    columns = plain()
    columns[column][77] = cell.format(lat=lat[77], lon=lon[77], next_lat=lat[78])
    assert leaks(lat, lon, below=plain(), **columns) == [77]


@pytest.mark.parametrize("column", ["note", "fare"])
@pytest.mark.parametrize("cell", ["892a100d2c3ffff", "87G8Q2WC+9X", "POINT (586000 4511000)", "350 Fifth Avenue"])
def test_a_code_or_an_address_far_down_the_file_is_found(column, cell):
    lat, lon = city(ROWS, seed=1)
    columns = plain()
    columns[column][77] = cell
    assert leaks(lat, lon, below=plain(), **columns) == [77]


@pytest.mark.parametrize("kind", [str, int])
def test_scaled_integers_far_down_the_file_are_found_and_a_counter_is_not(kind):
    sample = {"stops": [kind(row) for row in range(7)]}
    lat, lon = city(ROWS, seed=1)
    late = [kind(round(lon[row] * 1e7) if row >= 200 else 3) for row in range(ROWS)]
    assert leaks(lat, lon, below=sample, stops=late) == list(range(200, ROWS))
    assert leaks(lat, lon, below=sample, stops=[kind(round(lat[0] * 1e6) + row) for row in range(ROWS)]) == []


@pytest.mark.parametrize("spell", [lambda x: np.round(x, 3), lambda x: text(x, 3)])
@pytest.mark.parametrize("sample", [np.zeros(9), np.random.default_rng(0).uniform(0, 99, 5000)])
def test_a_rounded_position_that_starts_below_the_sample_is_found(spell, sample):
    lat, lon = city(ROWS, seed=1)
    found = leaks(lat, lon, below={"a": spell(sample), "b": spell(sample)}, a=spell(lat), b=spell(lon))
    assert set(found) >= set(np.flatnonzero((np.rint(lat * 1000) % 10 > 0) & (np.rint(lon * 1000) % 10 > 0)))


def test_one_late_row_with_both_halves_rounded_is_found_and_its_column_named():
    lat, lon = city(ROWS)
    a, b = np.zeros((2, ROWS))
    advice = ruling(lat, lon, a=a, b=b).advice
    a[50], b[50] = lat[50].round(3), lon[50].round(3)
    rows, positions = pa.record_batch({"a": a, "b": b}), [Positions(lat, lon, np.isnan(lat), None)]
    mask, column = advice.leaking(rows, positions, ["a", "b"])
    assert (np.flatnonzero(mask).tolist(), column) == ([50], "a")
    assert advice.leaking(rows, positions, [])[1] is None


def test_cells_that_are_only_new_are_no_alarm():
    columns = plain()
    columns["note"] = [f"order {row * 7919:x} came back, via 2 depots" for row in range(ROWS)]
    columns["fare"][5] = "refunded"
    assert leaks(*city(ROWS, seed=1), below=plain(), **columns) == []


@pytest.mark.parametrize("own", [np.nan, 1.0])
def test_a_row_whose_coordinate_slid_out_of_its_column_is_found(own):
    lat, lon = city(ROWS, seed=1)
    columns = plain()
    columns["fare"][5], lat[5], lon[5] = str(lon[5]), own, lat[5]
    assert leaks(lat, lon, below=plain(), **columns) == [5]


def test_a_pair_split_over_two_columns_is_found():
    columns = plain()
    columns["note"][9], columns["fare"][9] = "40.8012", "-73.9123"
    assert leaks(*city(ROWS, seed=1), below=plain(), **columns) == [9]


def test_a_shifted_row_in_the_sample_is_the_fault_of_the_row():
    lat, lon = city(ROWS)
    east, north = (text(axis, 1) for axis in pyproj.Proj("EPSG:32618")(lon, lat))
    columns = {"wet": ["0", "1"] * 150, "east": east, "north": north}
    columns["wet"][33], east[33], north[33], lat[33], lon[33] = east[33], north[33], str(lat[33]), 1, 0
    assert leaks(lat, lon, **columns) == [33]


def test_a_counter_that_grows_through_the_eastings_is_no_leak():
    lat, lon = city(ROWS)
    east = text(pyproj.Proj("EPSG:32618")(lon, lat)[0], 1)
    east[::7] = [""] * len(east[::7])
    assert leaks(lat, lon, n=np.arange(ROWS) + 586_000, east=east) == []


def test_rows_folded_by_a_stray_quote_never_leave():
    lat, lon = city(3)
    note = [f"tall\n2,{lat[1] + 0.01:.6f},{lon[1]:.6f},taller", "two\nlines", "gate"]
    assert ruling(lat, lon, note=note).harmless == ()
    assert leaks(lat, lon, below={"note": ["tall", "two\nlines"]}, note=note) == [0]


@pytest.mark.parametrize(
    "fill",
    [
        lambda lat, lon: text(lat, 6),
        lambda lat, lon: text(lat, 2),
        lambda lat, lon: text(lat * 1e7, 0),
        lambda lat, lon: text(pyproj.Proj("EPSG:2263")(lon, lat)[0], 0),
        lambda lat, lon: [geohash(a, b, 8) for a, b in zip(lat, lon, strict=True)],
    ],
)
def test_a_column_empty_in_the_sample_is_judged_when_it_fills(fill):
    lat, lon = city(ROWS, seed=1)
    columns = plain() | {"spare": [""] * 100 + fill(lat, lon)[100:]}
    assert leaks(lat, lon, below=plain(), **columns) == list(range(100, ROWS))


def test_typed_nested_and_binary_cells_are_checked():
    lat, lon = city(ROWS)
    columns = {"a": [1.5] * ROWS, "b": [{"c": ["ok"]}] * ROWS, "d": [b"ok"] * ROWS}
    sample = {name: cells[:1] for name, cells in columns.items()}
    columns["a"][3], columns["b"][2], columns["d"][4] = lat[3], {"c": ["", f"{lat[2]} {lon[2]}"]}, b"\x01\xff"
    assert leaks(lat, lon, below=sample, **columns) == [2, 3, 4]


def honest(rows, seed):
    rng = np.random.default_rng(seed)
    fare = np.round(rng.uniform(35, 80, rows), 2)
    columns = {
        "fare": fare,
        "dusty": fare.astype(np.float32).astype(np.float64),
        "shared": np.where(rng.uniform(size=rows) < 0.001, np.round(fare / 3, 6), fare),
        "reading": np.round(rng.uniform(0, 100, rows), 6),
        "other": np.round(rng.uniform(0, 100, rows), 4),
        "tail": np.round(rng.normal(20, 6, rows), 5),
    }
    cells = {f"{name}_text": pa.array(values).cast(pa.string()) for name, values in columns.items()}
    stamps = pa.array(rng.integers(1.6e15, 1.7e15, rows), pa.timestamp("us")).cast(pa.string())
    return columns | cells | {"stamp": stamps}


def test_honest_numbers_raise_no_alarm():
    lat, lon = city(100_000)
    lat[::10] = lon[::10] = np.nan
    sample = honest(20_000, 1)
    assert ruling(*city(20_000), **sample).unsafe == {}
    assert leaks(lat, lon, below=sample, **honest(100_000, 0)) == []


@pytest.mark.parametrize("seen", [True, False])
def test_honest_numbers_raise_no_alarm_when_the_positions_cover_the_world(seen):
    lat, lon, a, b = np.random.default_rng(0).uniform([-60, -180, 0, 0], [70, 180, 100, 100], (25_000, 4)).round(6).T
    early = {name: values[:2000] if seen else np.full(2000, np.nan) for name, values in (("a", a), ("b", b))}
    found = ruling(lat[:2000], lon[:2000], **early)
    assert found.unsafe == {}
    positions = [Positions(lat, lon, np.isnan(lat), None)]
    assert found.advice.leaking(pa.record_batch({"a": a, "b": b}), positions, ["a", "b"])[1] is None


words = st.text("abc xyz;=/é北", max_size=6)


@given(
    st.lists(
        st.tuples(
            words, st.none() | st.integers(1000, 179_998).map(lambda n: n * 1000 + 321), st.sampled_from(".,"), words
        )
    ),
    st.integers(0, 3),
)
def test_every_decimal_is_read_from_its_own_cell(cells, skip):
    spelled = [a + ("7" if n is None else f"{n / 1e6:.6f}".replace(".", mark)) + b for a, n, mark, b in cells]
    array = pa.array(spelled, pa.string())[skip:]
    found = Decimals.of([Values(array, np.arange(len(array)))])
    expected = {row: n / 1e6 for row, (_, n, _, _) in enumerate(cells[skip:]) if n is not None}
    assert dict(zip(found.row.tolist(), found.value.tolist(), strict=True)) == pytest.approx(expected)


@given(st.lists(st.none() | st.text("0147.,:%2C°'\n-eN", max_size=24), min_size=4, max_size=4))
def test_any_text_gets_a_ruling(cells):
    lat, lon = city(4)
    column = pa.array(cells, pa.string())
    assert all(cells[row] for row in leaks(lat, lon, extra=column))
