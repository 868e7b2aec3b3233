"""TCX, FIT, NMEA, .plt and OwnTracks."""

import struct
from datetime import datetime, timedelta
from functools import reduce

import pytest
from fitdecode.utils import compute_crc
from hypothesis import given, strategies as st
from track_io import pick, read, refusal, times

from geodp.errors import DataError
from geodp.formats import tracks

PLT_HEAD = (
    "Geolife trajectory\r\nWGS 84\r\nAltitude is in Feet\r\nReserved 3\r\n0,2,255,My Track,0,0,2,8421376\r\n0\r\n"
)
PLT = PLT_HEAD + "10.123456,20.5,0,49,45413.5,2024-05-01,12:00:00\r\n10.2,20.6,1,49,45413.75,2024-05-01,18:00:00\r\n"
REC = (
    '2024-05-01T09:00:00Z\t*  \t{"_type":"location","tst":1714546800,"lat":10.123456,"lon":20.5,"SSID":"home"}\n'
    '2024-05-01T09:00:01Z\tlwt\t{"_type":"lwt","tst":"1714546800"}\n'
    '2024-05-01T09:00:02Z\twaypoint\t{"_type":"waypoint","tst":"1714546801","lat":"10.2","lon":"20.6","desc":"Home"}\n'
    '2024-05-01T09:00:03Z\tevent\t{"_type":"transition","lat":10.3,"lon":20.7}\n'
)


def tcx_position(tag, lat):
    return f"<{tag}><LatitudeDegrees>{lat}</LatitudeDegrees><LongitudeDegrees>20</LongitudeDegrees></{tag}>"


TCX = f"""<TrainingCenterDatabase><Activities><Activity><Lap>{tcx_position("BeginPosition", 9)}<Cadence>1</Cadence>
<Track><Trackpoint><Time>2024-05-01T07:00:00Z</Time></Trackpoint><Trackpoint><Time>2024-05-01T07:00:05Z</Time>
{tcx_position("Position", 10)}<HeartRateBpm><Value>140</Value></HeartRateBpm>
<Extensions><x:TPX><x:RunCadence>85</x:RunCadence><x:Watts>250</x:Watts></x:TPX></Extensions></Trackpoint></Track></Lap>
<Lap><Track><Trackpoint>{tcx_position("Position", 11)}</Trackpoint></Track></Lap></Activity></Activities>
<Courses><Course><Track><Trackpoint>{tcx_position("Position", 12)}</Trackpoint></Track>
<CoursePoint><Name>Home</Name>{tcx_position("Position", 13)}</CoursePoint></Course></Courses>
</TrainingCenterDatabase>"""


def fit_file(*messages):
    """Each message is a global number and fields of (number, struct code, value)."""
    base_types = {"B": 0x02, "H": 0x84, "i": 0x85, "I": 0x86}
    body = b""
    for number, fields in messages:
        body += struct.pack("<BBBHB", 0x40, 0, 0, number, len(fields))
        body += b"".join(bytes([field, struct.calcsize(code), base_types[code]]) for field, code, _ in fields)
        body += b"\0" + b"".join(struct.pack("<" + code, value) for _, code, value in fields)
    data = struct.pack("<BBHI4s", 12, 16, 2100, len(body), b".FIT") + body
    return data + struct.pack("<H", compute_crc(data))


def fit_record(lat, lon, heart_rate=255):
    return 20, [(253, "I", 1_083_481_200), (0, "i", lat), (1, "i", lon), (3, "B", heart_rate)]


FIT = fit_file(
    fit_record(2**29, -(2**30), 140),
    fit_record(2**31 - 1, 2**31 - 1),
    (21, [(0, "B", 0), (1, "B", 0)]),  # the timer starts again
    fit_record(2**28, 2**28),
    (19, [(3, "i", 2**27), (4, "i", 2**27)]),  # a lap and its start
    (65280, [(0, "i", 2**27), (1, "i", 2**27)]),  # a maker's own message
    (32, [(2, "i", 2**26), (3, "i", 2**26)]),  # a course point
)


def sentence(body):
    return f"${body}*{reduce(lambda total, byte: total ^ byte, body.encode(), 0):02X}\r\n"


def gga(clock, position="1030.0000,N,02015.0000,W", quality=1):
    return sentence(f"GPGGA,{clock},{position},{quality},08,0.9,34.0,M,44.0,M,,")


def rmc(clock, date, position="1030.0000,N,02015.0000,W", status="A"):
    return sentence(f"GNRMC,{clock},{status},{position},0.4,81.0,{date},,,A")


NMEA = gga("070000") + rmc("070000", "010524") + sentence("GPZDA,070001,01,05,2024,,") + gga("070001")


def test_tcx():
    rows, source = read("tcx", TCX)
    assert pick(rows, "kind", "track", "segment", "lat") == [
        ("track", 1, 1, 10),
        ("track", 1, 2, 11),
        ("track", 2, 1, 12),
        ("waypoint", 1, 1, 13),
    ]
    assert pick(rows, "heart_rate", "cadence", "power")[:2] == [(140, 85, 250), (None, None, None)]
    assert times(rows)[0] == "2024-05-01T07:00:05"
    assert (source.skipped, source.omitted) == ({"records without a position": 1}, {"lap positions", "names"})


def test_fit_takes_records_and_course_points_alone():
    rows, source = read("fit", FIT)
    assert pick(rows, "kind", "segment", "lat", "lon", "heart_rate") == [
        ("track", 1, 45, -90, 140),
        ("track", 2, 22.5, 22.5, None),
        ("waypoint", 1, 5.625, 5.625, None),
    ]
    assert times(rows)[0] == "2024-05-01T07:00:00"
    assert source.skipped == {"records without a position": 1}
    assert source.omitted == {"lap positions", "other fields and extensions"}


def test_a_cut_or_altered_fit_file_is_refused():
    assert all(refusal("fit", FIT[:size]) for size in range(1, len(FIT)))
    assert "cut short" in refusal("fit", FIT[:-20])
    assert "damaged" in refusal("fit", FIT[:36] + b"\x55" + FIT[37:])


def test_nmea_merges_the_sentences_of_a_fix_and_dates_them_across_midnight():
    gll = sentence("GPGLL,1030.00,N,02015.00,W,000000,A")
    rows, source = read("nmea", gga("235959.5") + gga("000000") + rmc("000000", "010524") + gll + gga("000001"))
    assert times(rows) == ["2024-04-30T23:59:59.500000", "2024-05-01T00:00:00", "2024-05-01T00:00:01"]
    assert set(pick(rows, "lat", "lon")) == {(10.5, -20.25)}
    assert not source.skipped


def test_nmea_keeps_every_fix_of_a_fast_receiver():
    log = "".join(gga(f"070000.{tenth}") + rmc(f"070000.{tenth}", "010524") for tenth in range(10))
    assert len(set(times(read("nmea", log)[0]))) == 10


def test_nmea_counts_what_gives_no_position():
    lines = [
        gga("070000")[20:],
        gga("070001").replace("1030", "1130"),
        gga("070002", quality=0),
        rmc("070003", "060180", status="V"),
        gga("070004"),
        gga("070005")[:45] + "\n",
        sentence("GPBWC,220516,5130.02,N,00046.34,W"),
        sentence("GPWPL,4917.16,S,12310.64,E,HOME"),
        gga("070006", "1075.0,N,02015.0,W"),
    ]
    rows, source = read("nmea", "".join(lines))
    assert sorted(pick(rows, "kind", "place", "time")) == [("track", 5, None), ("waypoint", 8, None)]
    assert source.skipped == {
        "cut or garbled sentences": 4,
        "records without a position": 2,
        "sentences with a destination or a Loran position": 1,
    }
    assert "times without a date" in source.omitted


@pytest.mark.parametrize(
    "log",
    [
        NMEA.replace("\r\n", "\r"),
        NMEA.replace("\r\n", ""),
        NMEA.replace("$", "NMEA,$").replace("\r\n", ",1714546800000\n"),
        NMEA.encode().replace(b"$", b"\xb5b\x01\xff$"),
        "\n".join(line.partition("*")[0] for line in NMEA.split()),
    ],
)
def test_nmea_as_loggers_save_it(log):
    assert times(read("nmea", log)[0]) == ["2024-05-01T07:00:00", "2024-05-01T07:00:01"]


def test_text_without_a_sentence_is_not_nmea():
    assert "no whole NMEA sentence" in refusal("nmea", "lat,lon\n1,2\n")


@given(st.integers(-53_999_999, 53_999_999), st.integers(1, 107_999_999), st.integers(0, 3_000_000_000))
def test_nmea_gives_back_any_fix(lat, lon, seconds):
    def angle(value, width, letters):
        degrees, rest = divmod(abs(value), 600_000)
        return f"{degrees:0{width}}{rest / 10_000:07.4f},{letters[value < 0]}"

    moment = datetime(1980, 1, 6) + timedelta(seconds=seconds)
    position = f"{angle(lat, 2, 'NS')},{angle(-lon, 3, 'EW')}"
    rows, _ = read("nmea", gga(f"{moment:%H%M%S}", position) + rmc(f"{moment:%H%M%S}", f"{moment:%d%m%y}", position))
    assert pick(rows, "lat", "lon") == [pytest.approx((lat / 600_000, -lon / 600_000), abs=1e-10)]
    assert times(rows) == [moment.isoformat()]


def test_plt_from_geolife_and_from_oziexplorer():
    ozi = PLT.replace("2024-05-01,12:00:00", " 01-May-24, 2:00:00 PM").replace("2024-05-01,18:00:00", ",")
    for text in (PLT, PLT.rstrip(), ozi):
        rows, _ = read("plt", text)
        assert pick(rows, "segment", "lat", "place") == [(1, 10.123456, 7), (2, 10.2, 8)]
        assert times(rows) == ["2024-05-01T12:00:00", "2024-05-01T18:00:00"]


def test_a_plt_file_cut_within_a_line_or_in_another_datum_is_refused():
    last = PLT.index("10.2,")
    assert all("cut short" in refusal("plt", PLT[:size]) for size in [40, *range(last + 1, len(PLT) - 2)])
    assert "WGS 84" in refusal("plt", PLT.replace("WGS 84", "Pulkovo 1942"))
    assert "line 7" in refusal("plt", PLT.replace("10.123456,20.5", "10,123456,20,5"))


def test_owntracks_takes_the_time_of_the_fix():
    rows, source = read("owntracks", REC)
    assert pick(rows, "kind", "track", "lat") == [("track", 1, 10.123456), ("waypoint", 1, 10.2), ("track", 1, 10.3)]
    assert times(rows) == ["2024-05-01T07:00:00", "2024-05-01T07:00:01", "2024-05-01T09:00:03"]
    assert (source.skipped, source.omitted) == ({"records without a position": 1}, {"Wi-Fi", "descriptions"})


def test_a_broken_owntracks_line_is_refused_or_dropped():
    broken = REC.replace('"home"}', '"home"')
    message = refusal("owntracks", broken)
    assert "line 1" in message
    assert "123456" not in message
    assert read("owntracks", broken, drop_invalid=True)[1].skipped["invalid records"] == 1
    assert "cut short" in refusal("owntracks", REC[:-5], drop_invalid=True)


@pytest.mark.parametrize(
    ("format", "good"),
    {"tcx": TCX, "fit": FIT, "nmea": NMEA, "plt": PLT, "owntracks": REC}.items(),
    ids=lambda value: value[:9],
)
@given(data=st.data())
def test_damage_gives_valid_rows_or_one_clean_line(format, good, data):
    damaged = bytearray(good if isinstance(good, bytes) else good.encode())
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(damaged)))
        damaged[start : start + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=3))
    try:
        rows, _ = read(format, bytes(damaged))
    except DataError:
        assert "123456" not in refusal(format, bytes(damaged))
    else:
        assert all(abs(lat) <= 90 and abs(lon) <= 180 for lat, lon in pick(rows, "lat", "lon"))


def test_fit_saved_locations_are_waypoints():
    places = [(29, [(1, "i", 2**28), (2, "i", -(2**29)), (4, "H", 3000), (253, "I", 1_083_481_200)])]
    places += [(29, [(1, "i", 2**27), (2, "i", 2**27)])]
    rows, _ = read("fit", fit_file(*places), elevation=True)
    assert pick(rows, "kind", "lat", "lon", "elevation") == [
        ("waypoint", 22.5, -45, 100),
        ("waypoint", 11.25, 11.25, None),
    ]
    assert times(rows) == ["2024-05-01T07:00:00", None]


def test_fit_times_since_power_on_are_dated_by_the_correlation_wherever_it_stands():
    def record(seconds):
        return 20, [(253, "I", seconds), (0, "i", 2**28), (1, "i", 2**28)]

    correlation = 162, [(253, "I", 1_083_481_200), (1, "I", 70)]
    rows, _ = read("fit", fit_file(record(65), correlation, record(72)))
    assert times(rows) == ["2024-05-01T06:59:55", "2024-05-01T07:00:02"]
    rows, source = read("fit", fit_file(record(65), (160, [(1, "i", 2**28), (2, "i", 2**28)])))
    assert (times(rows), source.skipped.total()) == ([None], 1)
    assert "times without a date" in source.omitted


def zda(moment):
    return sentence(f"GPZDA,{moment:%H%M%S,%d,%m,%Y},,")


@given(st.lists(st.integers(1, 22 * 3600), min_size=1, max_size=8), st.integers(0, 8), st.booleans())
def test_nmea_dates_spread_both_ways_from_a_single_one(gaps, where, is_rmc):
    moments = [datetime(2023, 12, 30, 5) + timedelta(seconds=sum(gaps[:count])) for count in range(len(gaps) + 1)]
    lines = [gga(f"{moment:%H%M%S}") for moment in moments]
    dated = moments[where := min(where, len(gaps))]
    lines.insert(where + 1, rmc(f"{dated:%H%M%S}", f"{dated:%d%m%y}") if is_rmc else zda(dated))
    assert times(read("nmea", "".join(lines))[0]) == [moment.isoformat() for moment in moments]


def test_nmea_takes_a_date_that_follows_the_last_fix_and_a_new_one_after_a_gap():
    assert times(read("nmea", gga("230000") + zda(datetime(2024, 3, 1, 1)))[0]) == ["2024-02-29T23:00:00"]
    log = rmc("070005", "010524") + gga("070003") + gga("090000") + zda(datetime(2024, 5, 9, 9))
    assert times(read("nmea", log)[0]) == ["2024-05-01T07:00:05", "2024-05-01T07:00:03", "2024-05-09T09:00:00"]


def test_nmea_holds_only_so_many_fixes_for_a_date(monkeypatch):
    monkeypatch.setattr(tracks, "MAX_UNDATED", 2)
    rows, source = read("nmea", "".join(gga(f"07000{n}") for n in range(4)) + rmc("070004", "010524"))
    assert [time is not None for time in times(rows)] == [False, False, False, True, True]
    assert "times without a date" in source.omitted


def test_nmea_checksums_may_lack_their_leading_zero():
    fix = "A,1030.00,N,02015.00,E,0.4,81.0,010524,,"
    lines = [sentence(f"GPRMC,0700{n:02}.00,{fix}") for n in range(60)]
    short = [line.replace("*0", "*") for line in lines if "*0" in line]
    assert len(read("nmea", "".join(short))[0]) == len(short) > 0
    assert read("nmea", short[0] + short[1].replace("1030", "1031"))[1].skipped == {"cut or garbled sentences": 1}


@pytest.mark.parametrize(
    ("format", "data", "heights"),
    [
        ("tcx", TCX.replace("<HeartRateBpm>", "<AltitudeMeters>-3.5</AltitudeMeters><HeartRateBpm>"), [-3.5, None]),
        ("fit", fit_file((20, [*fit_record(2**28, 2**28)[1], (2, "H", 2600)]), fit_record(1, 1)), [20, None]),
        ("nmea", rmc("070000", "010524") + gga("070000") + rmc("070001", "010524"), [34, None]),
        ("plt", PLT.replace("1,49", "1,-777"), [14.935, None]),
        ("owntracks", REC.replace('"SSID"', '"alt":512,"SSID"'), [512, None]),
        ("google", '{"locations":[{"latitudeE7":1,"longitudeE7":1,"altitude":7},{"lat":1,"lon":1}]}', [7, None]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_heights_are_read_in_metres_only_when_asked_for(format, data, heights):
    rows, source = read(format, data, elevation=True)
    assert pick(rows, source.geometry.elevation)[:2] == heights
    assert "elevation" not in source.omitted
    rows, source = read(format, data)
    assert (source.geometry.elevation, "elevation" in rows[0], "elevation" in source.omitted) == (None, False, True)


@pytest.mark.parametrize(
    ("codes", "sport"), [([1], "running"), ([2, 2], "cycling"), ([5, 1], "multisport"), ([0], None)]
)
def test_fit_may_name_its_sport_at_the_end(monkeypatch, codes, sport):
    monkeypatch.setattr(tracks, "_CHUNK_ROWS", 1)
    data = fit_file(*[fit_record(2**28, 2**28)] * 3, *[(18, [(5, "B", code)]) for code in codes])
    assert pick(read("fit", data)[0], "sport") == [sport] * 3


def test_each_tcx_activity_has_its_sport():
    place = "<Position><LatitudeDegrees>1</LatitudeDegrees><LongitudeDegrees>2</LongitudeDegrees></Position>"
    lap = f'<Id>1</Id><Lap StartTime="1"><Track><Trackpoint>{place}</Trackpoint></Track></Lap>'
    activities = "".join(f'<Activity Sport="{sport}">{lap}</Activity>' for sport in ("Biking", "Other", "Running"))
    rows, _ = read("tcx", f"<TrainingCenterDatabase>{activities}</TrainingCenterDatabase>")
    assert pick(rows, "sport") == ["cycling", None, "running"]
