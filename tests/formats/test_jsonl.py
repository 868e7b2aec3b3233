import gzip
import json

import pytest
from hypothesis import given, strategies as st
from table_files import copy, read, read_bytes

from geodp.errors import DataError
from geodp.formats import records

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    scalars | st.text('a1"[]%\n é', max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=4,
)


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@given(st.lists(st.fixed_dictionaries({"a%s": values, 'b"': scalars}), min_size=1, max_size=5))
def test_any_records_come_back_as_they_were(tmp_path_factory, rows):
    folder = tmp_path_factory.getbasetemp()
    (folder / "in.jsonl").write_text(lines(rows))
    copy(folder / "in.jsonl", folder / "out.jsonl")
    assert [json.loads(line) for line in (folder / "out.jsonl").read_bytes().splitlines()] == rows


def test_a_nested_position_becomes_columns_and_is_nested_again(tmp_path):
    rows = [{"id": 1, "at": None}, {"id": 2, "at": {"fix": {"lat": 48.1, "lon": 11.5}, "by": "gps"}}]
    assert read_bytes(tmp_path, lines(rows), "in.jsonl").names == ["id", "at.fix.lat", "at.fix.lon", "at.by"]
    copy(tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[1]) == rows[1]


def test_an_array_of_records_stays_one(tmp_path):
    rows = [{"lat": 48.1, "lon": 11.5}, {"lat": 48.2, "lon": 11.6}]
    got = read_bytes(tmp_path, json.dumps(rows, indent=1), "in.json")
    assert (got.table.to_pylist(), got.places) == (rows, [2, 6])
    copy(tmp_path / "in.json", tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text()) == rows


def test_late_keys_and_types_are_kept_from_a_file_and_reported_from_a_stream(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "RECORD_ROWS", 2)
    text = lines([{"n": 1}, {"n": 2}, {"n": 3, "late": "x"}, {"n": 3.5}])
    assert read_bytes(tmp_path, text, "in.jsonl").rows[2:] == [[3, "x"], [3.5, None]]
    with pytest.raises(DataError, match='line 4: "n" has another type'):
        read_bytes(tmp_path, gzip.compress(text.encode()), "in.jsonl")
    assert read(tmp_path / "in.jsonl", only=["late"]).places == [1, 2, 3, 4]
    got = read(tmp_path / "in.jsonl", drop_invalid=True)
    assert (got.places, got.source.skipped.total(), len(got.source.omitted)) == ([1, 2, 3], 1, 1)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"lat": 48.123456;}\n', "not valid"),
        ('{"lat": 48.123456,}\n', "no comma"),
        ("[48.123456]\n", "object"),
        ('{"lat": 48.123456', "cut short"),
    ],
)
def test_a_bad_line_is_named_or_dropped(tmp_path, bad, cause):
    with pytest.raises(DataError, match=f"line 3: .*{cause}") as caught:
        read_bytes(tmp_path, '\ufeff{"lat": 1.5}\r\n\r\n' + bad, "in.jsonl")
    assert "123456" not in str(caught.value)
    assert caught.value.__context__ is None
    got = read(tmp_path / "in.jsonl", drop_invalid=True)
    assert (got.rows, got.source.skipped.total()) == ([[1.5]], 1)


@pytest.mark.parametrize("depth", [70, 100_000])
def test_deep_nesting_is_refused(tmp_path, depth):
    with pytest.raises(DataError, match="nested"):
        read_bytes(tmp_path, '{"a":' * depth + "1" + "}" * depth, "in.jsonl")
