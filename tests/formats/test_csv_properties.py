import csv
import io
from itertools import accumulate

import pyarrow as pa
from hypothesis import example, given, settings, strategies as st

from geodp.errors import DataError
from geodp.formats import csv as delimited, limits, odd_rows
from geodp.formats.csv import parse_block
from geodp.formats.csv_syntax import split_rows
from geodp.formats.model import ReadOptions, Source, Target

degrees = st.integers(-89_999_999, 89_999_999).map(lambda number: f"{number / 1e6:.6f}")
notes = st.text('ab é,;\t|"\n\r#\u2028\x85', max_size=12)
tables = st.lists(st.tuples(st.integers(0, 999).map("{:03}".format), degrees, degrees, notes), min_size=1, max_size=12)
separators, newlines = st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\r"])
cells = st.text('a" ,\n\r', max_size=3) | st.lists(st.sampled_from(["1.5", ",", "\n", "\r", '""']), max_size=5).map(
    lambda pieces: f'"{"".join(pieces)}"'
)


class Trickle(io.BytesIO):
    """Gives few bytes at a time after the head, so that blocks end anywhere."""

    step, head = 1 << 30, 0

    def read(self, size=-1):
        return super().read(min(size, max(self.step, self.head - self.tell())))


def parse(data, step=Trickle.step, head=0, **options):
    stream = Trickle(data)
    stream.step, stream.head = step, head
    delimited.read(stream, source := Source("in", "csv", options=ReadOptions(**options)))
    chunks = list(source.chunks)
    table = pa.Table.from_batches([chunk.rows for chunk in chunks], source.schema)
    return source, table, [place for chunk in chunks for place in chunk.places]


def saved(rows, separator, newline, quoting=csv.QUOTE_MINIMAL):
    lines = []
    for row in rows:
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerow(row)
        lines.append(text.getvalue()[:-2] + newline)
    return lines


def tuples(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@settings(max_examples=150)
@given(tables, separators, newlines, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.booleans(), st.booleans())
def test_what_the_csv_module_saves_is_read_and_saved_alike(rows, separator, newline, encoding, named, quote_all):
    whole = [("id", "lat", "lon", "note")] * named + rows
    data = "".join(saved(whole, separator, newline, csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL))
    source, table, _ = parse(data.encode(encoding))
    assert tuples(table) == rows
    delimited.write(out := io.BytesIO(), Target(table.schema, {}, dialect=source.dialect), table.to_batches())
    assert out.getvalue() == "".join(saved(whole, separator, newline)).encode(encoding)


@settings(max_examples=30)
@given(tables, newlines, st.integers(4, 60), st.sampled_from(["utf-8", "utf-16"]))
def test_rows_and_line_numbers_do_not_depend_on_where_blocks_end(rows, newline, step, encoding):
    rows = [("1", "1.000001", "2.000001", "x")] * 300 + rows
    lines = saved([("id", "lat", "lon", "note"), *rows], ",", newline)
    _, table, places = parse("".join(lines).encode(encoding), step, len("".join(lines[:301]).encode(encoding)))
    assert tuples(table) == rows
    assert places[-1] == len("".join(lines[:-1]).encode().splitlines()) + 1


@settings(max_examples=600)
@given(st.lists(st.lists(cells, min_size=2, max_size=2).map(",".join), min_size=1, max_size=3))
def test_the_fast_path_agrees_with_the_slow_one(lines):
    block = "\n".join(lines).encode()
    if (parsed := parse_block(block, ",", 2, [0, 1])) is not None:
        columns, starts = parsed
        slow = list(split_rows([line.decode() for line in block.splitlines(keepends=True)], ",", 2))
        assert list(starts) == [0, *accumulate(count for count, _, _ in slow)]
        fast = [list(row) for row in zip(*(column.to_pylist() for column in columns.values()), strict=True)]
        assert fast == [cells if cells != [""] else ["", ""] for _, cells, _ in slow]


@settings(max_examples=150)
@given(
    st.lists(st.tuples(degrees, degrees), min_size=3, max_size=6),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7)), max_size=4),
)
def test_stray_quotes_never_fold_rows_or_lose_them_uncounted(positions, strays):
    rows = [["a", lat, lon, "b"] for lat, lon in positions]
    for row, spot in strays:
        cells = rows[row % len(rows)]
        cells[spot // 2] = cells[spot // 2] + '"' if spot % 2 else '"' + cells[spot // 2]
    data = "id,lat,lon,note\n" + "".join(",".join(row) + "\n" for row in rows)
    source, table, _ = parse(data.encode(), drop_invalid=True, separator=",")
    assert not any("\n" in cell for row in tuples(table) for cell in row)
    assert len(table) + source.skipped.total() == len(rows)


@settings(max_examples=150)
@given(st.binary(max_size=40) | st.text('1.a,;"\n\r# \t\0é', max_size=40).map(str.encode), st.booleans())
@example(b"#\0\0", False)
def test_any_bytes_give_a_table_or_a_clear_error(data, drop):
    try:
        _, table, places = parse(data, drop_invalid=drop)
    except DataError as error:
        assert "\n" not in str(error)
    else:
        table.validate(full=True)
        assert places == sorted(set(places))


def test_reading_a_block_in_pieces_keeps_multiline_cells_whole(monkeypatch):
    monkeypatch.setattr(delimited, "_STEP", 64)
    monkeypatch.setattr(odd_rows, "_PIECE", 64)
    monkeypatch.setattr(limits, "CHUNK_ROWS", 10)
    rows = [(str(n), "1.000001", "2.000001", "a\r\nb" * (n % 7 == 0) * n) for n in range(120)]
    assert tuples(parse("".join(saved([("id", "lat", "lon", "note"), *rows], ",", "\r\n")).encode())[1]) == rows
