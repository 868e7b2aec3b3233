import json

import pytest
from hypothesis import given, strategies as st
from track_io import pick, read, refusal, times

T0, T1, T2 = (f"2024-05-01T07:0{minute}:00" for minute in range(3))


def e7(lat, keys=("latitudeE7", "longitudeE7"), **more):
    return {keys[0]: lat * 10**7, keys[1]: 200_000_000, **more}


def test_records():
    entries = [
        {"latitudeE7": 2**32 - 105_000_000, "longitudeE7": 2**32 - 1_700_000_000, "timestamp": T0 + "Z"},
        {"timestamp": T1 + "Z", "accuracy": 12},
        e7(11, timestampMs="1714546920000", inferredLocation=[e7(12)], deviceTag=1),
    ]
    rows, source = read("google", json.dumps({"settings": {"a": [1]}, "locations": entries}, indent=1))
    assert pick(rows, "track", "lat", "lon") == [(1, -10.5, -170), (1, 11, 20)]
    assert times(rows) == [T0, T2]
    assert source.skipped == {"records without a position": 1}
    assert source.omitted == {"other sections", "accuracy", "device details", "candidate or inferred places"}


def test_semantic_history():
    short, centre = ("latE7", "lngE7"), ("centerLatE7", "centerLngE7")
    duration = {"startTimestamp": T0 + "Z", "endTimestampMs": "1714546920000"}
    visit = e7(1, centre, location=e7(2, address="Home"), otherCandidateLocations=[e7(3)], duration=duration)
    journey = {"startLocation": e7(4), "endLocation": e7(7), "duration": duration}
    journey["waypointPath"] = {"waypoints": [e7(5, short)]}
    recorded = {**journey, "simplifiedRawPath": {"points": [e7(6, short, timestamp=T1 + "Z")]}}
    entries = [{"placeVisit": visit}, {"activitySegment": journey}, {"activitySegment": recorded}]
    entries += [{"placeVisit": e7(8, centre, location={})}, {"activitySegment": {"startLocation": {}}}]
    rows, source = read("google", json.dumps({"timelineObjects": entries}))
    assert pick(rows, "kind", "track", "lat") == [
        ("waypoint", 1, 2),
        *[("track", 1, lat) for lat in (4, 5, 7)],
        *[("track", 2, lat) for lat in (4, 6, 7)],
        ("waypoint", 2, 8),
    ]
    assert times(rows) == [T0, T0, None, T2, T0, T1, T2, None]
    assert source.skipped == {"records without a position": 1}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_android_timeline(encoding):
    span = {"startTime": "2024-05-01T09:00:00.000+02:00", "endTime": T2 + "Z"}
    timeline = {
        "semanticSegments": [
            {**span, "timelinePath": [{"point": "-1.5°, 20.0°", "time": T1 + "Z"}]},
            {**span, "visit": {"topCandidate": {"placeLocation": {"latLng": "2.0°, 20.0°"}}}},
            {**span, "activity": {"start": {"latLng": "3.0°, 20.0°"}, "end": {"latLng": "4.0Â°, 20.0Â°"}}},
        ],
        "rawSignals": [{"position": {"LatLng": "5.0°, 20.0°", "timestamp": T1 + "Z"}}, {"wifiScan": {}}],
        "userLocationProfile": {"frequentPlaces": [{"placeLocation": "6.0°, 20.0°", "label": "HOME"}]},
    }
    rows, source = read("google", json.dumps(timeline, ensure_ascii=False).encode(encoding))
    assert pick(rows, "track", "lat") == [(1, -1.5), (1, 2), (2, 3), (2, 4), (3, 5)]
    assert times(rows) == [T1, T0, T0, T2, T1]
    assert source.skipped == {"records without a position": 1}


def test_ios_timeline():
    span = {"startTime": T0 + "Z", "endTime": T2 + "Z"}
    timeline = [
        {**span, "visit": {"topCandidate": {"semanticType": "Home", "placeLocation": "geo:1.0,-20.0"}}},
        {**span, "activity": {"start": "geo:2.0,-20.0", "end": "geo:3.0,-20.0"}},
        {**span, "timelinePath": [{"point": "geo:4.0,-20.0", "durationMinutesOffsetFromStartTime": "1"}]},
    ]
    rows, _ = read("google", json.dumps(timeline))
    assert pick(rows, "lat", "lon") == [(lat, -20) for lat in (1, 2, 3, 4)]
    assert times(rows) == [T0, T0, T2, T1]


def test_what_cannot_be_read_is_refused():
    assert "not a Google location history" in refusal("google", '{"rows": [1, 2]}')
    message = refusal("google", '[\n{"activity": {"start": "near 10.123456"}}]')
    assert "line 2" in message
    assert "123456" not in message


KEYS = """latitudeE7 longitudeE7 timestamp timestampMs placeVisit activitySegment location duration startLocation
simplifiedRawPath points visit topCandidate placeLocation latLng activity start timelinePath point position
startTime durationMinutesOffsetFromStartTime"""
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "geo:1,2", T0, "x"])
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=6),
)


@given(st.sampled_from(["locations", "timelineObjects", "semanticSegments", "rawSignals"]), st.lists(TREES, max_size=4))
def test_entries_of_any_shape_are_read_or_counted(section, entries):
    rows, source = read("google", json.dumps({section: entries}), drop_invalid=True)
    assert len(rows) + source.skipped.total() >= len(entries)
    assert all(abs(lat) <= 90 and abs(lon) <= 180 for lat, lon in pick(rows, "lat", "lon"))


def test_timeline_edits():
    def at(lat):
        return e7(lat, ("latE7", "lngE7"))

    def signal(lat, time):
        fix = {"point": at(lat), "timestamp": time + "Z", "altitudeMeters": 31.5}
        return {"deviceId": "7", "rawSignal": {"signal": {"position": fix}}}

    span = {"startTime": T0 + "Z", "endTime": T2 + "Z"}
    edits = [
        {"placeAggregates": {"placeAggregateInfo": [{"point": at(9), "placePoint": at(9)}]}},
        signal(1, T0),
        {"rawSignal": {"signal": {"wifiScan": {}}}},
        signal(2, T1),
        {"userEditedSemanticSegment": {**span, "segment": {"visit": {"topCandidate": {"placeLocation": at(3)}}}}},
        {"inferredSemanticSegment": {**span, "segment": {"activity": {"start": at(4), "end": at(5)}}}},
        signal(6, T2),
    ]
    rows, source = read(None, json.dumps({"timelineEdits": edits}), elevation=True)
    assert pick(rows, "kind", "track", "lat", "elevation") == [
        ("track", 1, 1, 31.5),
        ("track", 1, 2, 31.5),
        ("waypoint", 1, 3, None),
        ("track", 2, 4, None),
        ("track", 2, 5, None),
        ("track", 3, 6, 31.5),
    ]
    assert times(rows) == [T0, T1, T0, T0, T2, T2]
    assert source.skipped == {"records without a position": 2}


def test_a_field_that_the_reader_has_no_name_for_is_still_mentioned():
    assert read("google", json.dumps({"locations": [e7(1)]}))[1].omitted == set()
    assert read("google", json.dumps({"locations": [e7(1, steps=4)]}))[1].omitted == {"other fields and extensions"}


def phone_visit(label, **more):
    return {"visit": {"topCandidate": {"semanticType": label, "placeLocation": "geo:1.0,2.0"}}, **more}


SPAN = {"startTime": T0 + "Z", "endTime": T2 + "Z"}
DURATION = {"startTimestamp": T0 + "Z", "endTimestamp": T2 + "Z"}
RIDE = {"activity": {"start": "geo:1.0,2.0", "topCandidate": {"type": "in bus"}}}
OLD_RIDE = {"activitySegment": {"startLocation": e7(1), "activityType": "IN_BUS"}}
OLD_VISIT = {"placeVisit": {"location": e7(1, semanticType="TYPE_HOME"), "duration": DURATION}}
EDITS = [{"inferredSemanticSegment": {**SPAN, "segment": one}} for one in (phone_visit("INFERRED_HOME"), RIDE)]


@pytest.mark.parametrize(
    "export",
    [
        [phone_visit("Home", **SPAN), {**SPAN, **RIDE}],
        {"timelineObjects": [OLD_VISIT, OLD_RIDE]},
        {"timelineEdits": EDITS},
    ],
)
def test_a_visit_has_its_end_and_label_and_a_journey_its_mode(export):
    rows, source = read("google", json.dumps(export), places=True)
    assert pick(rows, "mode", "place_label") == [(None, "home"), ("in_bus", None)]
    assert [end and end.isoformat() for end in pick(rows, "end_time")] == [T2 + "+00:00", None]
    assert source.with_position == ("end_time",)
    assert "place" not in read("google", json.dumps(export))[1].schema.names


def test_labels_and_modes_are_known_words_and_the_profile_gives_rows_only_when_asked():
    ride = {"activity": {"start": "geo:1.0,2.0", "topCandidate": {"type": "walking to Elm Street"}}}
    places = [{"placeLocation": "6.0°, 20.0°", "label": "WORK"}, {"placeLocation": "7.0°, 20.0°"}]
    text = json.dumps(
        {"semanticSegments": [phone_visit("Home of Ann"), ride], "userLocationProfile": {"frequentPlaces": places}}
    )
    assert pick(read("google", text, places=True)[0], "lat", "mode", "place_label") == [(1, None, None)] * 2 + [
        (6, None, "work")
    ]
    assert pick(read("google", text)[0], "lat") == [1, 1]
