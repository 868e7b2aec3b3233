import pickle
import warnings
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from geodp.columns import Hints, check_clock, find_columns, read_clock, read_times, release_times
from geodp.columns.model import Clock, Spelling
from geodp.errors import DataError, GeodpWarning, UsageError
from geodp.formats.model import Geometry, Source

MOMENT = datetime(2024, 5, 21, 17, 34, 18, tzinfo=UTC).timestamp()
HOUR, DAY = 3600, 86_400


def columns_of(data, hint=None, **more):
    """The columns found in `data`, to which a pair is added unless it has its own."""
    rows = len(pa.table(data))
    pair = {"lat": 48.1 + np.arange(rows) / 1000, "lon": [11.5] * rows}
    table = pa.table(data if any("lat" in name for name in data) else data | pair)
    columns = find_columns(Source("a.csv", "csv", table.schema, iter(()), **more), table, Hints(time=hint))
    return pickle.loads(pickle.dumps(columns))


def clock_of(data, hint=None):
    (clock,) = columns_of(data, hint).clocks
    return pa.table(data), clock


def released(data, period=None, hint=None, timezone=None):
    cells = [release_times(pa.table(data), clock, period, timezone)[0] for clock in columns_of(data, hint).clocks]
    return {name: array.to_pylist() for columns in cells for name, array in columns.items()}


def read_wall_times(*arguments):
    return read_clock(*arguments).wall


def own_times(data, **more):
    return ["+".join(clock.columns) for clock in columns_of(data, **more).times]


@pytest.mark.parametrize(
    ("cell", "hour"),
    [
        ("2024-05-21T17:34:18Z", "2024-05-21T17:00:00Z"),
        ("2024-05-21 17:34:18.250 UTC", "2024-05-21T17:00:00Z"),
        ("2024-05-21 17:34:18.2500001+00", "2024-05-21T17:00:00Z"),
        ("2024-05-21T23:04:18+05:30", "2024-05-21T23:00:00+05:30"),
        ("2024-05-21 10:34:18 -0700", "2024-05-21T10:00:00-07:00"),
        ("2024-05-21 19:34:18 CEST", "2024-05-21T19:00:00+02:00"),
        ("2024-05-21T19:34:18+02:00[Europe/Berlin]", "2024-05-21T19:00:00+02:00"),
        ("2024:05:21 17:34:18", "2024-05-21T17:00:00"),
        ("5/21/2024 5:34:18 PM", "2024-05-21T17:00:00"),
        ("21/05/2024 17:34:18", "2024-05-21T17:00:00"),
        ("21.05.24, 17:34:18", "2024-05-21T17:00:00"),
        ("Tue, 21 May 2024 17:34:18 GMT", "2024-05-21T17:00:00Z"),
        ("Tue May 21 17:34:18 +0000 2024", "2024-05-21T17:00:00Z"),
        ("Tue May 21 2024 19:34:18 GMT+0200 (Central European Summer Time)", "2024-05-21T19:00:00+02:00"),
        ("May 21st, 2024 at 5:34:18 pm", "2024-05-21T17:00:00"),
        ("21/May/2024:17:34:18 +0000", "2024-05-21T17:00:00Z"),
        ("Dienstag, 21. Mai 2024 17:34:18", "2024-05-21T17:00:00"),
        ("2024年5月21日 17时34分18秒", "2024-05-21T17:00:00"),
        ("2024/5/21 下午5:34:18", "2024-05-21T17:00:00"),
        ("20240521T173418Z", "2024-05-21T17:00:00Z"),
        ("20240521173418", "2024-05-21T17:00:00"),
        (20240521173418, "2024-05-21T17:00:00"),
        ("1716312858", "1716310800"),
        ("1716312858,25", "1716310800"),
        (1716312858250, 1716310800000),
        (1716312858250000, 1716310800000000),
        (1716312858250000123, 1716310800000000000),
        (1716312858.25, 1716310800.0),
        (Decimal("1716312858.25"), Decimal("1716310800.00")),
        (datetime(2024, 5, 21, 17, 34, 18), datetime(2024, 5, 21, 17)),
    ],
)
@pytest.mark.parametrize("name", ["timestamp", "c7"])
def test_a_time_is_read_kept_as_it_is_and_rounded(name, cell, hour):
    data = {name: [cell, None]}
    table, clock = clock_of(data)
    np.testing.assert_equal(np.floor(read_times(table, clock)), [MOMENT, np.nan])
    assert released(data) == data
    assert released(data, HOUR) == {name: [hour, None]}
    _, seconds, unreadable = release_times(table, clock, 60)
    assert (seconds[0], unreadable.any()) == (MOMENT - 18, False)


@pytest.mark.parametrize(
    ("day", "clock", "rounded"),
    [
        ("2024/05/21", " 17:34:18", ("2024-05-21", "17:00:00")),
        ("21 May 2024", "5:34:18 PM", ("2024-05-21", "17:00:00")),
        ("2024-05-21", "19:34:18+02:00", ("2024-05-21", "19:00:00+02:00")),
        ("240521", "173418", ("2024-05-21", "17:00:00")),
        (20240521, 173418, ("2024-05-21", "17:00:00")),
        (date(2024, 5, 21), time(17, 34, 18), (date(2024, 5, 21), time(17))),
        (datetime(2024, 5, 21), time(17, 34, 18), (datetime(2024, 5, 21), time(17))),
    ],
)
def test_a_date_and_a_time_in_two_columns(day, clock, rounded):
    data = {"Date": [day], "n": [1], "Time": [clock]}
    table, found = clock_of(data, "date+time:ymd")
    assert read_times(table, found)[0] == MOMENT
    assert released(data, HOUR, "date:ymd") == {"Date": [rounded[0]], "Time": [rounded[1]]}
    assert str(released(data, 7 * DAY, "date:ymd")["Date"][0]).startswith("2024-05-16")


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-05-21T17:34:18.001", "2024-05-21 17:34:18.999"],
        ["2024-05-21T17:34:18.001Z", "2024-05-21T19:34:18.999+02:00"],
        ["2024-05-21T17:34:18.001000000Z", "2024-05-21 17:34:18,999 UTC"],
    ],
)
def test_milliseconds_are_kept(cells):
    table, clock = clock_of({"time": [*cells, ""]})
    np.testing.assert_allclose(read_times(table, clock) - MOMENT, [0.001, 0.999, np.nan], atol=1e-6)


@pytest.mark.parametrize("month", ["Dec", "Dezember", "déc.", "diciembre", "dicembre", "dezembro", "december"])
def test_months_in_other_languages(month):
    assert read_times(*clock_of({"date": [f"3 {month} 2024"]}))[0] == datetime(2024, 12, 3, tzinfo=UTC).timestamp()


def test_spreadsheet_day_numbers():
    assert read_times(*clock_of({"date": ["45433,732152778"]}))[0] == pytest.approx(MOMENT, abs=0.01)
    assert released({"date": ["45433,732152778"]}, 12 * HOUR) == {"date": ["2024-05-21T12:00:00"]}


@pytest.mark.parametrize(
    "cell", ["2024-05-21T23:04:18+05:30", datetime.fromtimestamp(MOMENT, ZoneInfo("Asia/Kolkata"))]
)
def test_the_wall_clock_is_the_one_that_was_written_unless_a_zone_is_named(cell):
    table, clock = clock_of({"at": [cell]})
    assert (read_times(table, clock)[0], read_wall_times(table, clock)[0]) == (MOMENT, MOMENT + 5.5 * HOUR)
    assert read_wall_times(table, clock, "America/Chicago")[0] == MOMENT - 5 * HOUR
    with pytest.raises(UsageError, match="Europe/Berlin"):
        read_wall_times(table, clock, "../Chicago")


@pytest.mark.parametrize(
    ("zone", "moment", "period", "expected"),
    [
        ("Europe/Berlin", "2024-10-27T02:20:07+01:00", 60, "2024-10-27T02:20:00+01:00"),
        ("Europe/Berlin", "2024-10-27T02:20:07+02:00", HOUR, "2024-10-27T02:00:00+02:00"),
        ("Europe/Berlin", "2024-10-27T02:20:07+01:00", HOUR, "2024-10-27T02:00:00+01:00"),
        ("Europe/Berlin", "2024-10-27T22:00:00+01:00", DAY, "2024-10-27T00:00:00+02:00"),
        ("Europe/Berlin", "2024-03-31T03:30:00+02:00", 2 * HOUR, "2024-03-31T03:00:00+02:00"),
        ("Europe/Berlin", "2040-07-01T00:30:00+02:00", DAY, "2040-07-01T00:00:00+02:00"),
        ("America/Sao_Paulo", "2018-11-04T10:00:00-02:00", DAY, "2018-11-04T01:00:00-02:00"),
        ("Asia/Kolkata", "2024-05-21T03:00:00+05:30", DAY, "2024-05-21T00:00:00+05:30"),
    ],
)
@pytest.mark.filterwarnings("ignore:the times state no known zone")
def test_rounding_follows_the_change_of_clocks(zone, moment, period, expected):
    seconds, wanted = (int(datetime.fromisoformat(text).timestamp()) for text in (moment, expected))
    typed = pa.table({"at": pa.array([seconds * 1000], pa.timestamp("ms", zone))})
    cells, published, _ = release_times(*clock_of({"at": typed["at"]}), period)
    assert (cells["at"].type, cells["at"][0].value, published[0]) == (typed["at"].type, wanted * 1000, wanted)
    in_utc = datetime.fromtimestamp(seconds, UTC)
    for cell in (moment, in_utc.isoformat(), in_utc.strftime("%Y-%m-%d %H:%M:%S")):
        assert released({"at": [cell]}, period, timezone=zone) == {"at": [expected]}
    assert released({"time": [seconds]}, period, timezone=zone) == {"time": [wanted]}


@pytest.mark.parametrize("cell", ["2024-05-21 17:34", "21.05.2024 17:34", datetime(2024, 5, 21, 17, 34)])
def test_times_without_a_zone_are_not_moved_to_another_without_a_word(cell):
    with pytest.warns(GeodpWarning, match="read as UTC and moved to Europe/Berlin. If they are local already"):
        assert "19:00" in str(released({"time": [cell]}, HOUR, timezone="Europe/Berlin")["time"][0])
    with warnings.catch_warnings(action="error"):
        assert "17:00" in str(released({"time": [cell]}, HOUR)["time"][0])
        for zoned in ("2024-05-21T17:34Z", "21.05.2024 17:34 UTC", int(MOMENT), datetime.fromtimestamp(MOMENT, UTC)):
            released({"time": [zoned]}, HOUR, timezone="Europe/Berlin")


def test_text_keeps_each_cell_s_own_offset_and_a_date_is_in_no_zone():
    cells = ["2024-10-27T02:20:07+02:00", "2024-10-27T02:20:07+01:00"]
    assert released({"at": cells}, 60) == {"at": [cell.replace(":07", ":00") for cell in cells]}
    assert released({"date": ["21.05.2024"]}, 5 * HOUR, timezone="America/Chicago") == {"date": ["2024-05-21"]}


@pytest.mark.parametrize("before", [[], ["2024-05-21 17:30:00 +02:00"]])
def test_an_unknown_zone_is_told_of_where_it_matters(before):
    with pytest.warns(GeodpWarning, match="several meanings"):
        check_clock(["at"], clock_of({"at": [*before, "2024-05-21 17:34:18 CST"]})[1], None, "a.csv")


def test_day_against_month_is_asked_only_where_it_matters():
    data = {"when": ["01/02/2024 10:30", "03/02/2024 11:45"]}
    _, clock = clock_of(data)
    check_clock(["when"], clock, HOUR, "a.csv")
    later = pa.table({"when": ["01/02/2024 10:30", "25/02/2024 11:45", "02/25/2024 11:45"]})
    assert release_times(later, clock)[0]["when"] == later["when"].chunk(0)
    for refused in (lambda: check_clock(["when"], clock, None, "a.csv"), lambda: released(data, HOUR)):
        with pytest.raises(DataError, match=r"when:dmy.* or .*when:mdy"):
            refused()
    assert released(data, DAY, "when:dmy") == {"when": ["2024-02-01T00:00:00", "2024-02-03T00:00:00"]}
    assert released(data, DAY, "when:mdy") == {"when": ["2024-01-02T00:00:00", "2024-03-02T00:00:00"]}


def test_one_column_settles_the_order_for_the_others():
    clocks = columns_of({"opened": ["3/14/2025"], "closed": ["4/1/2025"], "due_date": [""]}).clocks
    later = pa.table({name: ["4/1/2025"] for name in ("opened", "closed", "due_date")})
    assert [read_times(later, clock)[0] for clock in clocks] == [datetime(2025, 4, 1, tzinfo=UTC).timestamp()] * 3


def test_the_spelling_of_a_rounded_time_tells_nothing_of_the_true_one():
    cells = ["2024-05-21 9:05:01", "2024-05-21 17:34:18.125", "2024-05-21T17:34", "21 May 2024 17:34", "2024-05-21"]
    assert released({"time": cells}, DAY) == {"time": ["2024-05-21T00:00:00"] * 5}


def test_every_kind_of_time_column_is_rounded_and_nothing_else():
    times = {"a": ["2024-05-21 17:34"], "seen": ["17:34:18"], "hour": [17], "minute": [34], "weekday": ["Tue"]}
    others = {"trip_time": ["00:12:30"], "order_id": [1716312858], "version": ["1.2.10"], "time_zone": ["+02:00"]}
    others |= {"candidate": ["17"], "fare": ["12.50"], "time_of_day": ["evening"], "Speed (m/second)": ["11.7"]}
    expected = {"a": ["2024-05-21T12:00:00"], "seen": ["12:00:00"], "hour": [12], "minute": [None], "weekday": ["Tue"]}
    assert released(times | others, 6 * HOUR) == expected
    assert released({"time": ["0734", "1734"]}, HOUR) == {"time": ["07:00:00", "17:00:00"]}
    assert released(times, 7 * DAY)["weekday"] == [None]


@pytest.mark.parametrize("period", [None, 60])
@pytest.mark.parametrize("good", ["2024-05-21T17:34:00", "21.05.2024 17:34", "1716312840", "173400", "20240521"])
@pytest.mark.parametrize(
    "bad",
    [
        "48.137", "-48.137154", "11,576124", "5334760", "48:08:13.2", "2024-02-30 17:34", "5ish",
        "2024-05-21 17:34 48.137", "2024-05-21 17:34 (Elm Road)", "Berlin, 21.05.2024",
    ],
)  # fmt: skip
def test_a_cell_leaves_only_if_all_of_it_is_a_time(good, bad, period):
    _, clock = clock_of({"time": [good] * 12})
    cells, seconds, unreadable = release_times(pa.table({"time": [good, bad, "", "NA", "0000-00-00"]}), clock, period)
    assert [cell is None for cell in cells["time"].to_pylist()] == np.isnan(seconds).tolist() == [False] + [True] * 4
    assert unreadable.tolist() == [False, True, False, False, False]


@pytest.mark.parametrize(
    "data",
    [
        {"start_time": ["day 142, 17h34"]},
        {"note": ["sent 2024-05-21 17:34"]},
        {"note": [{"at": "2024-05-21T17:34"}]},
        {"note": [[datetime(2024, 5, 21, 17, 34)]]},
    ],
)
def test_a_time_that_cannot_be_read_is_not_the_row_s_and_is_never_rounded_wrongly(data):
    assert own_times(data) == []
    assert released(data, HOUR) == {name: [None] for name in data}
    with pytest.raises(DataError, match="cannot be read as one"):
        check_clock(list(data), clock_of(data)[1], HOUR, "a.csv")


def test_a_named_column_of_small_numbers_counts_seconds():
    assert released({"t": [59.5, 61.0]}, 60) == {"t": [None, None]}
    assert released({"t": [59.5, 61.0]}, 60, "t") == {"t": [0.0, 60.0]}
    with pytest.raises(UsageError, match="no column"):
        columns_of({"t": [1]}, "tt:dmy")


FORMS = [
    "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%Y%m%d%H%M%S",
    "%A, %d %B %Y %H:%M:%S", "%d-%b-%y %H.%M.%S", "%Y年%m月%d日 %H:%M:%S", "%a %b %d %H:%M:%S %Y",
]  # fmt: skip


@given(
    st.lists(st.datetimes(datetime(1980, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(FORMS),
    st.sampled_from([1, 60, 900, 5 * HOUR, DAY, 7 * DAY]),
)
def test_reading_and_rounding_agree_with_the_standard_library(moments, form, period):
    data, hint = {"t": [moment.strftime(form) for moment in moments]}, "t:mdy" if "/" in form else None
    seconds = [(moment - datetime(1970, 1, 1)) // timedelta(seconds=1) for moment in moments]
    assert read_times(*clock_of(data, hint)) == pytest.approx(np.add(seconds, 0.5), abs=0.50001, rel=0)
    written = [datetime.fromisoformat(text).replace(tzinfo=UTC) for text in released(data, period, hint)["t"]]
    assert [moment.timestamp() for moment in written] == [second // period * period for second in seconds]


@given(st.lists(st.text("0123456789-/.: TZ+ap", max_size=22) | st.text(max_size=5), min_size=1, max_size=5))
def test_any_text_is_rounded_or_emptied_and_costs_its_neighbours_nothing(cells):
    _, clock = clock_of({"t": ["2024-05-21T17:34:18"]})
    first, *others = release_times(pa.table({"t": ["2024-05-21T17:34:18", *cells]}), clock, DAY)[0]["t"].to_pylist()
    assert first == "2024-05-21T00:00:00"
    assert all(text is None or text[10:19] == "T00:00:00" for text in others)


def test_a_time_that_python_cannot_hold_is_missing():
    never = pa.array([2**63 - 1, 0], pa.timestamp("us", "Europe/Berlin"))  # a database's "infinity"
    cells, _, unreadable = release_times(*clock_of({"time": never}), HOUR)
    assert (cells["time"].cast(pa.int64()).to_pylist(), unreadable.any()) == ([None, 0], False)


def stamps(rows=40, start=0, step=601):
    return [datetime.fromtimestamp(MOMENT + start + step * row, UTC).isoformat() for row in range(rows)]


def test_the_time_is_filled_in_nearly_all_rows():
    sparse = [cell if row % 3 else None for row, cell in enumerate(stamps(start=-DAY))]
    assert own_times({"rated_at": sparse, "created_at": stamps()}) == ["created_at"]
    assert own_times({"rated_at": sparse}) == []
    assert own_times({"time": sparse}) == ["time"]


def test_the_date_of_a_person_or_a_place_is_no_position_s_time():
    which = np.arange(40) % 8
    fact = [stamps(start=-900 * DAY, step=DAY + 7)[at] for at in which]
    assert own_times({"date_of_birth": stamps(step=DAY)}) == []
    assert own_times({"user": which, "first_seen": fact, "logged": stamps()}) == ["logged"]
    assert own_times({"user": which, "first_seen": fact}) == []
    shops = {"lat": 48.1 + which / 100, "lon": 11.5 + which / 100}
    assert own_times(shops | {"shop.created": fact, "visited": stamps()}) == ["visited"]
    assert own_times(shops | {"item": np.arange(40), "ordered_at": fact}) == ["ordered_at"]


def test_numbers_that_only_look_like_times_are_not_released_as_one():
    lat, lon = np.random.default_rng(0).normal([39.9, 116.4], 0.02, (40, 2)).T.round(7)
    pair, e7 = {"lat": lat, "lon": lon}, np.rint(lon * 1e7).astype(np.int64)
    for other in ({"gps_x": e7}, {"time": e7}, {"BBL": 1_000_911_188 + np.arange(40)}, {"dms": ["11:34:33"] * 40}):
        assert own_times(pair | other) == []
    assert own_times(pair | {"4": int(MOMENT) + np.arange(40)}) == ["4"]


@pytest.mark.parametrize(
    ("places", "times", "expected"),
    [
        ("start_,end_", "started_at,ended_at,updated_at", "started_at,ended_at"),
        (
            "pickup_,dropoff_",
            "tpep_dropoff_datetime,tpep_pickup_datetime",
            "tpep_pickup_datetime,tpep_dropoff_datetime",
        ),
        ("start station ,end station ", "starttime,stoptime", "starttime,stoptime"),
        ("origin_,dest_", "booked_at,departure_time,arrival_time", "departure_time,arrival_time"),
        ("accept_gps_,delivery_gps_", "accept_time,delivery_time", "accept_time,delivery_time"),
        ("home_,work_", "created_at,updated_at", "created_at"),
        ("", "started_at,ended_at", "started_at"),
        ("", "received_at,timestamp", "timestamp"),
    ],
)
def test_each_position_has_one_time(places, times, expected):
    rng = np.random.default_rng(1)
    data = {place + axis: rng.normal(45, 0.05, 40) for place in places.split(",") for axis in ("lat", "lon")}
    data |= {name: stamps(start=60 * at) for at, name in enumerate(times.split(","))}
    assert own_times(data) == expected.split(",")


def test_the_points_of_a_line_have_their_own_times_and_not_its_start():
    data = {"n": [1] * 40, "time": stamps(step=0), "coord_times": stamps()}
    assert own_times(data, geometry=Geometry(track="n")) == ["coord_times"]


def test_an_unknown_zone_in_a_typed_column_is_refused_with_the_fix():
    rows = pa.table({"at": pa.array([0], pa.timestamp("s", "Nowhere/Land"))})
    clock = Clock(("at",), (Spelling("typed", zone="Nowhere/Land"),))
    with pytest.raises(DataError, match="--timezone"):
        read_wall_times(rows, clock)
    assert read_wall_times(rows, clock, "Europe/Berlin").tolist() == [3600]
