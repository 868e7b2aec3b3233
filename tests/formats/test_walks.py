"""The streaming XML, JSON and line readers, against whole-file parsers and against bad input."""

import io
import json
import math
import tracemalloc

import pytest
from hypothesis import given, strategies as st
from lxml import etree
from track_io import opened, pick, read, refusal

from geodp.errors import DataError, UsageError
from geodp.formats import Source, jsonwalk, limits, tracks, xmlwalk
from geodp.formats.jsonwalk import JsonWalk
from geodp.formats.streams import Text

GPX = '<gpx><wpt lat="10.123456" lon="20.5"><name>Straße 緯度</name></wpt></gpx>'
RECORDS = '{"locations": [{"latitudeE7": 101234560, "longitudeE7": 205000000, "a": [true, null, "\\u00e9", -1e-5]}]}'
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
)
XML_TEXT = st.text("0123456789.,-+: '=/abcXYZ", max_size=8)


class Trickle(io.BytesIO):
    """Gives `step` bytes at a time, so that blocks end anywhere."""

    def __init__(self, data, step):
        super().__init__(data)
        self.step = step

    def read(self, size):
        return super().read(min(size, self.step))


def in_blocks(text, size):
    return JsonWalk(Text(Trickle(text.encode(), size), "in", "utf-8"))


def rebuilt(walk):
    if walk.peek() == "{":
        return {key: rebuilt(walk) for key in walk.members()}
    return [item for _, item in walk.items()] if walk.peek() == "[" else walk.value()


@given(VALUES, st.integers(1, 30), st.sampled_from([None, 1]), st.booleans())
def test_json_is_the_same_wherever_the_blocks_end(value, size, indent, ascii):
    text = json.dumps(value, indent=indent, ensure_ascii=ascii)
    assert rebuilt(in_blocks(text, size)) == value
    walk = in_blocks(text + "\n7", size)
    walk.skip()
    assert (walk.value(), walk.line, walk.peek()) == (7, text.count("\n") + 2, "")


@given(st.text('[]{},:"1e-. \\utrn', max_size=12), st.integers(1, 5))
def test_json_accepts_what_the_standard_parser_accepts(text, size):
    walk = in_blocks(f"[{text}]", size)
    try:
        found = rebuilt(walk), walk.peek()
    except DataError:
        found = None
    try:
        assert found == (json.loads(f"[{text}]"), "")
    except json.JSONDecodeError:
        assert found is None or found[1]


@given(st.lists(st.tuples(XML_TEXT, XML_TEXT), max_size=5), st.integers(8, 40), st.sampled_from(["utf-8", "utf-16"]))
def test_xml_is_the_same_wherever_the_blocks_end(pairs, size, encoding):
    root = etree.Element("root")
    for attribute, text in pairs:
        etree.SubElement(etree.SubElement(root, "record", lat=attribute), "{urn:x}field").text = text
    stream = Trickle(etree.tostring(root, encoding=encoding), size)
    *records, last = xmlwalk.walk_xml(stream, Source("in", "gpx"), "root", ["record"])
    assert [(attributes["lat"], fields["field"]) for _, _, attributes, *_, fields in records] == pairs
    assert last[0] == "root"


@given(st.lists(st.text("ab", max_size=3)), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 9))
def test_lines_are_the_same_wherever_the_blocks_end(lines, end, size):
    found = list(tracks.TrackLog(Source("in", "nmea")).lines(Trickle(end.join(lines).encode(), size)))
    assert found == [(number, line, number < len(lines)) for number, line in enumerate(lines, 1) if line]


@pytest.mark.parametrize(
    ("declared", "actual"),
    [
        *[(name, name) for name in ("utf-8", "utf-16", "utf-32", "gbk", "big5", "shift_jis", "iso-8859-1")],
        ("utf-8", "utf-8-sig"),
        ("utf-8", "utf-16-be"),
        ("utf-8", "cp1252"),
        ("utf-16", "utf-8"),
        ("no-such", "utf-8"),
        ("hex", "utf-8"),
    ],
)
def test_xml_in_any_encoding_whatever_it_declares(declared, actual):
    text = f'\n  <?xml version="1.0" encoding="{declared}"?>\n<!DOCTYPE gpx><!-- a note -->{GPX}\0\0'
    assert pick(read("gpx", text.encode(actual, "replace"))[0], "lat", "place") == [(10.123456, 3)]


def test_an_unknown_encoding_is_bad_usage():
    with pytest.raises(UsageError, match="not a known encoding"):
        read("gpx", GPX, encoding="no-such")


@pytest.mark.parametrize(("format", "text"), [("gpx", GPX), ("google", RECORDS)])
def test_a_file_cut_anywhere_is_refused_as_cut(format, text):
    data = text.encode()
    assert len(read(format, data)[0]) == 1
    assert all("cut short" in refusal(format, data[:size], drop_invalid=True) for size in range(1, len(data)))


def test_entities_are_never_expanded(tmp_path):
    (tmp_path / "lat.txt").write_text("10.5")
    uri = (tmp_path / "lat.txt").as_uri()
    for doctype in ('[<!ENTITY e "10.5">]', f'[<!ENTITY e SYSTEM "{uri}">]', f'SYSTEM "{uri}"'):
        assert "never expands" in refusal("gpx", f'<!DOCTYPE gpx {doctype}><gpx><wpt lat="&e;" lon="1"/></gpx>')
    assert "not a pair of numbers" in refusal("gpx", '<gpx><wpt lat="&e;" lon="1"/></gpx>')


@pytest.mark.parametrize(
    ("format", "text", "words"),
    [
        ("gpx", '<gpx>\n<wpt lat="10.123456" lon=20.5/></gpx>', "line 2: this is not valid XML"),
        ("gpx", "<gpx>\n<at10.123456></at></gpx>", "line 2: this is not valid XML"),
        ("gpx", GPX + "\n" + GPX, "line 2: this is not valid XML"),
        ("gpx", "<kml>10.123456</kml>", "not a <gpx>"),
        ("gpx", "<gpx>" + "<a>" * 100, "nested more than"),
        ("gpx", "<gpx><wpt>" + "<a>" * 100, "nested more than"),
        ("gpx", "<gpx>" + "".join(f"<a{n}/>" for n in range(10_001)), "different XML names"),
        ("google", '{"locations": [\n{"a": 10.123456,, "b": "some more text"}]}', "line 2: this is not valid JSON"),
        ("google", '{"locations": [{}\n10.123456]}', "line 2: this is not valid JSON"),
        ("google", '{"locations": [' + "9" * 5000 + "]}", "not valid JSON"),
        ("google", '{"locations": ' + "[" * 500_000, "nested more than"),
        ("google", '{"a":' * 100, "nested more than"),
        ("gpx", "<gpx><wpt " + " ".join(f'a{n}=""' for n in range(10_001)) + "/></gpx>", "different XML names"),
    ],
    ids=range(13),
)
def test_errors_give_the_cause_and_never_the_input(format, text, words):
    message = refusal(format, text)
    assert words in message
    assert "123456" not in message


@pytest.mark.parametrize(
    ("format", "start"),
    [("gpx", "<gpx><name>"), ("gpx", '<gpx a="'), ("gpx", "<gpx><!--"), ("google", '[{"a": "'), ("nmea", "$GP")],
)
def test_endless_text_is_refused_at_the_limit(monkeypatch, format, start):
    for module, limit in ((limits, "MAX_RECORD"), (xmlwalk, "MAX_TAG"), (limits, "MAX_LINE")):
        monkeypatch.setattr(module, limit, 5000)
    assert "is longer than" in refusal(format, start + "x" * 8000)


@pytest.mark.parametrize(
    ("format", "layout", "record"),
    [
        ("gpx", "<gpx><trk><trkseg>%s</trkseg></trk></gpx>", '<trkpt lat="1" lon="2"><ele>3</ele></trkpt>'),
        ("kml", "<kml>%s</kml>", "<Placemark><Point><coordinates>1,2</coordinates></Point></Placemark>"),
        ("google", '{"locations": [%s{}]}', '{"latitudeE7": 10000000, "longitudeE7": 20000000},'),
    ],
    ids=range(3),
)
def test_memory_does_not_grow_with_the_file(monkeypatch, format, layout, record):
    monkeypatch.setattr(xmlwalk, "_BLOCK", 2000)
    monkeypatch.setattr(jsonwalk, "_BLOCK", 2000)
    monkeypatch.setattr(tracks, "_CHUNK_ROWS", 100)
    read(format, layout % record)  # imports

    def peak(count):
        with opened(format, layout % (record * count)) as source:
            tracemalloc.start()
            try:
                assert sum(len(chunk.rows) for chunk in source.chunks) == count
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert peak(4000) < 2 * peak(400)


LOOSE = (
    '[NaN, -Infinity, 18446744073709551615, "a\tb\nc", "NaN, \\"x\\\\", "\\ud83d\\ude00 \\ude00 \\ud83d", ",", " ,"]'
)


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_json_as_python_writes_it_and_people_edit_it(size):
    expected = [None, -math.inf, 2**64 - 1, "a\tb\nc", 'NaN, "x\\', "\U0001f600 \ude00 \ud83d", ",", " ,"]
    assert in_blocks(LOOSE, size).value() == expected


@pytest.mark.parametrize("size", [3, 1000])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("text", ['[\n{"a": ",]"},\n{"a": 1},\n\n]', '[\n{"a": 2,\n"b": 1,\n}, {"c": 1,}]'])
def test_a_trailing_comma_is_named_with_its_line(text, end, size):
    with pytest.raises(DataError, match=r"line 3: .* no comma"):
        in_blocks(text.replace("\n", end), size).value()


def test_a_fault_is_not_taken_for_a_cut():
    assert "not valid XML" in refusal("gpx", '<gpx>\n<wpt lat="1 lon="2"/>\n</gpx>')
    assert "not valid XML" in refusal("gpx", "<gpx>" + "<x:a/>" * 200 + "<b></c></gpx>")
    assert "cut short" in refusal("gpx", "<gpx>" + "<x:a/>" * 200 + "<b>")


def test_many_empty_lists_count_towards_the_size_of_a_record(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD", 5000)
    assert len(in_blocks(json.dumps([0] * 500), 100).value()) == 500
    with pytest.raises(DataError, match="is longer than"):
        in_blocks(json.dumps([[]] * 500), 100).value()


def test_a_tag_with_endless_attributes_is_refused_before_it_is_built():
    stream = io.BytesIO(b"<gpx><wpt " + b'a=">" ' * limits.MIB * 2 + b"/></gpx>")
    with pytest.raises(DataError, match="a tag or comment is longer than 4 MiB"):
        list(xmlwalk.walk_xml(stream, Source("in", "gpx"), "gpx"))
    assert stream.tell() < 5 * limits.MIB
