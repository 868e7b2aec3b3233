from datetime import UTC, datetime

import gpxpy
import pyarrow as pa
import pytest
from lxml import etree
from track_io import pick, read, refusal, times, write

from geodp.formats.model import Geometry

# The rules of GPX 1.1 for the elements that geodp writes: their order, their types and their ranges.
SCHEMA = """<schema xmlns="http://www.w3.org/2001/XMLSchema" xmlns:g="http://www.topografix.com/GPX/1/1"
 targetNamespace="http://www.topografix.com/GPX/1/1" elementFormDefault="qualified">
<complexType name="point">
 <sequence>
  <element name="time" type="dateTime" minOccurs="0"/><element name="name" type="string" minOccurs="0"/>
  <element name="extensions" minOccurs="0"><complexType><sequence>
   <any namespace="##other" processContents="lax" maxOccurs="unbounded"/>
  </sequence></complexType></element>
 </sequence>
 <attribute name="lat" use="required"><simpleType><restriction base="decimal">
  <minInclusive value="-90"/><maxInclusive value="90"/></restriction></simpleType></attribute>
 <attribute name="lon" use="required"><simpleType><restriction base="decimal">
  <minInclusive value="-180"/><maxExclusive value="180"/></restriction></simpleType></attribute>
</complexType>
<element name="gpx"><complexType>
 <sequence>
  <element name="wpt" type="g:point" minOccurs="0" maxOccurs="unbounded"/>
  <element name="rte" minOccurs="0" maxOccurs="unbounded"><complexType><sequence>
   <element name="name" type="string" minOccurs="0"/><element name="rtept" type="g:point" maxOccurs="unbounded"/>
  </sequence></complexType></element>
  <element name="trk" minOccurs="0" maxOccurs="unbounded"><complexType><sequence>
   <element name="name" type="string" minOccurs="0"/><element name="type" type="string" minOccurs="0"/>
   <element name="trkseg" maxOccurs="unbounded"><complexType><sequence>
    <element name="trkpt" type="g:point" maxOccurs="unbounded"/>
   </sequence></complexType></element>
  </sequence></complexType></element>
 </sequence>
 <attribute name="version" use="required" fixed="1.1"/><attribute name="creator" use="required"/>
</complexType></element></schema>"""

WALK = """<gpx version="1.0"><bounds minlat="10.1" minlon="20.1" maxlat="10.9" maxlon="20.9"/>
<trk><name>From my door</name><trkseg>
<trkpt lat="10.1" lon="20.1"><ele>5</ele><time>2024-05-01T09:00:00.250+02:00</time></trkpt>
</trkseg><trkseg/><trkseg><trkpt lat="10.2" lon="20.2"/><trkpt lat="0" lon="0"/></trkseg></trk>
<wpt lat="10.3" lon="20.3"><cmt>10.3 20.3</cmt></wpt><wpt lat="10.4" lon="20.4"/>
<rte><rtept lat="10.5" lon="20.5"><extensions><x:R><x:rpt lat="10.6" lon="20.6"/></x:R></extensions></rtept></rte>
<trk><extensions><x:wpt lat="10.7" lon="20.7"/></extensions><trkseg><trkpt lat="10.8" lon="20.8"/></trkseg></trk>
</gpx>"""


def point(inside="", lat="10.123456", lon="20.654321"):
    return f'<gpx>\n<trk><trkseg><trkpt lat="{lat}" lon="{lon}">{inside}</trkpt></trkseg></trk></gpx>'


def is_valid(data):
    return etree.XMLSchema(etree.fromstring(SCHEMA)).validate(etree.fromstring(data))


def test_kinds_tracks_and_segments_stay_apart_and_every_position_is_accounted_for():
    rows, source = read("gpx", WALK)
    assert pick(rows, "kind", "track", "segment", "lat", "place") == [
        ("track", 1, 1, 10.1, 3),
        ("track", 1, 2, 10.2, 4),
        ("waypoint", 1, 1, 10.3, 5),
        ("waypoint", 2, 1, 10.4, 5),
        ("route", 1, 1, 10.5, 6),
        ("track", 2, 1, 10.8, 7),
    ]
    assert times(rows)[:2] == ["2024-05-01T07:00:00.250000", None]
    assert source.skipped == {"records without a position": 1, "points inside extensions, such as gpxx:rpt": 2}
    assert source.omitted >= {"bounds", "names", "comments", "elevation"}


@pytest.mark.parametrize(
    "inside",
    [
        "<g:X><g:atemp>21.5</g:atemp><g:hr>140</g:hr><g:cad>85</g:cad></g:X><power>250</power>",
        "<d:hr> 140 </d:hr><d:cadence>85.0</d:cadence><d:temp>21,5</d:temp><p:PowerInWatts>250</p:PowerInWatts>",
    ],
)
def test_sensors_are_read_in_each_makers_spelling(inside):
    rows, _ = read("gpx", point(f"<extensions>{inside}</extensions>"))
    assert pick(rows, "heart_rate", "cadence", "power", "temperature") == [(140, 85, 250, 21.5)]


def test_neither_text_nor_a_coordinate_rides_along_in_an_allowed_field():
    inside = "<time>at 10.123456</time><hr>10.123456</hr><cad>home</cad><power>101234560</power><temp>20.654321</temp>"
    rows, source = read("gpx", point(inside))
    assert pick(rows, "time", "heart_rate", "cadence", "power", "temperature") == [(None, 10, None, None, 20.7)]
    assert source.omitted >= {"unreadable times", "impossible sensor readings"}


@pytest.mark.parametrize(
    "text", ["2024-05-01T07:00:00", "\n 2024-05-01t07:00:00z ", "2024-05-01 07:00:00 UTC", "2024-05-01T02:00:00-0500"]
)
def test_spellings_of_time(text):
    assert times(read("gpx", point(f"<time>{text}</time>"))[0]) == ["2024-05-01T07:00:00"]


@pytest.mark.parametrize("lat", ["91.123456", "N10.123456", "inf"])
def test_an_invalid_position_is_refused_with_its_line_or_dropped(lat):
    message = refusal("gpx", point(lat=lat))
    assert "line 2" in message
    assert "123456" not in message
    rows, source = read("gpx", point(lat=lat), drop_invalid=True)
    assert (rows, source.skipped) == ([], {"invalid records": 1})


@pytest.mark.parametrize("batch", [1, 2, 1000])
def test_output_is_in_schema_order_whatever_the_order_of_the_rows(batch):
    kinds = ["track", "waypoint", "track", "route", "track", "track", "waypoint", "route", "track"]
    columns = {
        "kind": kinds,
        "track": [1, 1, 1, 1, 1, 1, 2, 2, 2],
        "segment": [1, 1, 1, 1, 2, 3, 1, 1, 1],
        "lat": [1.0, 2.0, 3.0, 4.0, None, 6.0, 7.0, 8.0, 9.0],
        "lon": [1e-5] * 9,
    }
    data, lost = write("gpx", columns, batch=batch)
    assert is_valid(data)
    assert not is_valid(data.replace(b"</gpx>", b'<wpt lat="1" lon="1"/></gpx>'))
    gpx = gpxpy.parse(data.decode())
    assert [p.latitude for p in gpx.waypoints] == [2, 7]
    assert [[p.latitude for p in route.points] for route in gpx.routes] == [[4], [8]]
    assert [[[p.latitude for p in s.points] for s in t.segments] for t in gpx.tracks] == [[[1, 3], [6]], [[9]]]
    assert b'lon="0.00001"' in data
    assert lost == set()


def test_a_table_becomes_waypoints_and_text_stays_text():
    user = '</name><wpt lat="1" lon="1">&amp;\x01]]>'
    columns = {
        "lat": [1.0, 2.0],
        "lon": [3.0, 4.0],
        "who": [user, None],
        "at": [datetime(2024, 5, 1, 7, tzinfo=UTC), None],
        "heart_rate": ["140", ""],
        "power": ["250", "solar"],
        "fare": [1.5, 2.5],
        "unused": pa.nulls(2, pa.string()),
    }
    data, lost = write("gpx", columns, geometry=Geometry(), user="who", time="at")
    assert is_valid(data)
    first, second = gpxpy.parse(data.decode()).waypoints
    assert (first.name, first.time) == (user.replace("\x01", "\ufffd"), datetime(2024, 5, 1, 7, tzinfo=UTC))
    assert (second.name, second.time, second.extensions) == (None, None, [])
    assert pick(read("gpx", data)[0], "heart_rate", "power") == [(140, 250), (None, None)]
    assert lost == {"fare", "power"}


def test_two_users_never_share_a_track():
    columns = {"kind": ["track"] * 4, "track": [1] * 4, "segment": [1] * 4, "lat": [1.0] * 4, "lon": [2.0] * 4}
    data, _ = write("gpx", {**columns, "who": [7, 7, 8, 8]}, user="who")
    assert is_valid(data)
    assert [(t.name, t.get_points_no()) for t in gpxpy.parse(data.decode()).tracks] == [("7", 2), ("8", 2)]


@pytest.mark.parametrize(
    "name", ["Tea & cake", "A&E", "a&nbsp;b", "&#xD83D;&#xDE00;", "&#0;", "bell \x07", "x &amp y &"]
)
def test_a_badly_escaped_name_does_not_stop_the_positions(name):
    rows, source = read("gpx", point(f'<name>{name}</name><link href="?a=1&b=2"/><hr>&#49;40</hr>'))
    assert (pick(rows, "lat", "heart_rate"), source.omitted) == ([(10.123456, 140)], {"names", "links"})


def test_a_long_track_keeps_each_field_with_its_point_and_its_line():
    def inside(n):
        time = f"<time>2024-05-01T07:00:{n % 60:02}Z</time>" * (n % 3 > 0)
        return f"\n{time}" + f"<extensions><x:a><x:hr>{n % 200 + 1}</x:hr></x:a></extensions>" * (n % 5 > 0)

    count = 2500
    points = "".join(f'<trkpt lat="{n / 100}" lon="1">{inside(n)}</trkpt>' + "\n" * 29 for n in range(count))
    rows, _ = read("gpx", f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    assert pick(rows, "lat", "heart_rate", "place") == [
        (n / 100, n % 200 + 1 if n % 5 else None, 30 * n + 1) for n in range(count)
    ]
    assert [time and time.second for time in pick(rows, "time")] == [n % 60 if n % 3 else None for n in range(count)]


def test_a_time_without_a_zone_stays_so():
    rows, source = read("gpx", point("<time>2024-05-01T07:00:00</time>"))
    assert pick(rows, "time") == [datetime(2024, 5, 1, 7)]
    columns = {name: pick(rows, name) for name in source.schema.names}
    assert b"<time>2024-05-01T07:00:00</time>" in write("gpx", columns, time="time")[0]


def test_each_track_keeps_its_sport_and_no_other_text():
    types = ["Trail Run", "to 10.123456", None, "9", "Biking"]
    segment = '<trkseg><trkpt lat="1" lon="2"/></trkseg>'
    tracks = "".join(f"<trk>{f'<type>{text}</type>' * bool(text)}{segment}</trk>" for text in types)
    rows, source = read("gpx", f'<gpx creator="StravaGPX"><trk><type>golf</type></trk>{tracks}</gpx>')
    expected = ["trail_running", None, None, "running", "cycling"]
    assert (pick(rows, "sport"), source.with_position) == (expected, ("sport",))
    columns = {name: pick(rows, name) for name in source.schema.names}
    data, lost = write("gpx", columns)
    assert ([track.type for track in gpxpy.parse(data.decode()).tracks], lost, is_valid(data)) == (
        expected,
        set(),
        True,
    )
    data, lost = write("gpx", {**columns, "sport": ["from my door"] * 5})
    assert (b"door" in data, lost) == (False, {"sport"})


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2024-05-01T09:00:00.25+02:00", "2024-05-01T07:00:00.250000"),
        ("2024-05-01T07:00:00.1239Z", "2024-05-01T07:00:00.123000"),
        (" 2024-05-01 07:00:00 UTC", "2024-05-01T07:00:00"),
        ("0001-01-01T00:00:00+01:00", None),
        ("0000-01-01T00:00:00Z", None),
    ],
)
def test_one_odd_time_changes_no_other(text, time):
    points = "".join(f'<wpt lat="1" lon="2"><time>{one}</time></wpt>' for one in ("2024-05-01T06:00:00Z", text))
    rows, source = read("gpx", f"<gpx>{points}</gpx>")
    assert (times(rows), "unreadable times" in source.omitted) == (["2024-05-01T06:00:00", time], time is None)
