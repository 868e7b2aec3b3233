import csv
import gzip
import sys

import pyarrow as pa
import pytest
from table_files import copy, read, read_bytes, write

from geodp.errors import DataError, NoPositionsError, UsageError
from geodp.formats import limits
from geodp.formats.model import Dialect

NAMES = ["id", "lat", "lon", "note"]
ROWS = [["007", "48.137154", "11.576124", "a"], ["008", "48.139811", "11.565902", "b"]]
HEAD, ONE, TWO = "id,lat,lon,note", *(",".join(row) for row in ROWS)


@pytest.fixture(autouse=True, params=["line by line", "split", "Arrow"])
def parser(request, monkeypatch):
    monkeypatch.setattr("geodp.formats.csv._TINY", 0 if request.param == "Arrow" else 16_384)
    if request.param == "line by line":
        monkeypatch.setattr("geodp.formats.csv.parse_block", lambda *_: None)


def long_file(rows=30_000):
    return [HEAD, *(f"{n},48.{n:06},11.{n:06},note {n}" for n in range(rows))]


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (f"{HEAD}\n{ONE}\n{TWO}", [2, 3]),
        (f"{HEAD}\r{ONE}\r{TWO}\r", [2, 3]),
        (f"{HEAD}\r\n{ONE}\n{TWO}\r\n\x1a", [2, 3]),
        (f"{HEAD}\r\r\n{ONE}\r\r\n{TWO}\r\r\n", [3, 5]),
        (f"\ufeff\n\n{HEAD}\n\n{ONE}\n , ,,\n  \n{TWO}\n,,,\n", [5, 8]),
        (f"sep=,\n{HEAD}\n{ONE}\n{TWO}\n", [3, 4]),
        (f"Survey, Munich, May, north\nMade,2024-05-01,,\n{HEAD}\n{ONE}\n{TWO}\n", [4, 5]),
        (f'The 5" disk\n"Never closed\n{HEAD}\n{ONE}\n{TWO}\n', [4, 5]),
        (f"Home,48.1111,11.5111\n{HEAD}\n{ONE}\n{TWO}\n", [3, 4]),
        (f'# to 48.1111,11.5111\n{HEAD}\n# a, b, c, d\n{ONE}\n#x\n# say,"no\n{TWO}\n// end,,,\n', [4, 7]),
        (f"# {HEAD}\n{ONE}\n{TWO}\n", [2, 3]),
        (f"{HEAD}\n,degrees_north,degrees_east,\n{ONE}\n{TWO}\n", [3, 4]),
        (f"{HEAD}\n,-,-,\n{ONE}\n{TWO}\nTotal,96.276965,23.142026,\n", [3, 4]),
        (f"```csv\n{HEAD}\n{ONE}\n{TWO}\n```\n", [3, 4]),
        (f",Position,,\n{HEAD}\n{ONE}\n{TWO}\n", [3, 4]),
        (f"{HEAD},\n{ONE},\n{TWO},\n", [2, 3]),
        (f"{HEAD}\n{ONE},,\n{TWO},\n", [2, 3]),
        (f"{HEAD},,\n{ONE}\n{TWO}\n", [2, 3]),
        (f",{HEAD}\n,{ONE}\n,{TWO}\n", [2, 3]),
        (f" id , lat,lon\xa0,note\n{ONE}\n{TWO}\n", [2, 3]),
        (f"{HEAD}\n{ONE}\n\ufeff{HEAD}\n{TWO}\n", [2, 4]),
        (f'"id", "lat", "lon", "note"\n"007", "48.137154", "11.576124", "a"\n{TWO}\n', [2, 3]),
        ("id  lat lon note\n 007 48.137154   11.576124 a \n008 48.139811 11.565902 b\n", [2, 3]),
    ],
)
def test_the_same_table_as_saved_or_typed(tmp_path, text, lines):
    got = read_bytes(tmp_path, text)
    assert (got.names, got.rows, got.places) == (NAMES, ROWS, lines)


def test_what_is_passed_over_is_counted(tmp_path):
    got = read_bytes(tmp_path, f"Title\n\n{HEAD}\n{ONE}\n# note\n{HEAD}\n{TWO}\n")
    assert got.source.skipped == {"title lines": 1, "comment lines": 1, "repeated header lines": 1}


@pytest.mark.parametrize(
    "first",
    [
        "bob,48.137154,11.576124,home",
        "bob,48.1,11.5,home",
        "bob,,,home",
        "bob,n/a,NULL,home",
        "bob,48.137154,unreadable,home",
        "bob,N48.137154,E11.576124,home",
        "bob,48°08'13N,11°34'34E,home",
        "bob,481371540,115761240,home",
        "48.137154,11.576124,bob,home",
        "#1,48.137154,11.576124,home",
    ],
)
def test_a_data_row_is_neither_header_nor_title(tmp_path, first):
    got = read_bytes(tmp_path, f"{first}\nann,48.139811,11.565902,work\nann,48.139812,11.565903,work\n")
    assert (got.names, got.places, got.source.dialect.header) == (["1", "2", "3", "4"], [1, 2, 3], False)


@pytest.mark.parametrize(
    "names",
    [
        ["lat", "lon", "2019", "2020"],
        ["0", "1", "2", "3"],
        ["y", "x", "PM2.5", "01.02.2024"],
        list("#abc"),
        ["lat", "lon", "q0.975", "2.5"],
    ],
)
def test_names_may_look_like_numbers(tmp_path, names):
    assert read_bytes(tmp_path, ",".join(names) + "\n48.137154,11.576124,3,4\n").names == names


@pytest.mark.parametrize(
    "text",
    [
        "bob,48d08m13sN,11d34m34sE\nann,48d09m14sN,11d35m35sE\n",
        "bob,2024-05-01 07:00,no fix,no signal\nann,2024-05-01 07:10,48.139811,11.565902\n",
    ],
)
def test_a_first_row_with_the_pattern_of_the_others_is_data(tmp_path, text):
    assert read_bytes(tmp_path, text).places == [1, 2]


def test_a_row_named_total_may_be_data(tmp_path):
    assert len(read_bytes(tmp_path, "brand,lat,lon,open\nAral,48.1,11.5,y\nTotal,48.2,11.6,n\n").rows) == 2


def test_empty_and_repeated_names_become_distinct(tmp_path):
    text = ",lat, lon,v,v,v_5\n0,48.137154,11.576124,a,b,c\n"
    assert read_bytes(tmp_path, text).names == ["column_1", "lat", "lon", "v", "v_5_5", "v_5"]
    copy(tmp_path / "in.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().startswith(",lat, lon,v,")


@pytest.mark.parametrize(
    ("text", "separator", "decimal"),
    [
        ("48,137154;11,576124\n48,139811;11,565902\n", ";", ","),
        ("lat;lon;a, b, c\n48,1;11,5;x, y, z\n", ";", ","),
        ("lat\tlon\n48,137154\t11,576124\n", "\t", ","),
        ("lat;lon;sum\n48.137154;11.576124;1,50\n", ";", "."),
        ('lat,lon\n"48,137154","11,576124"\n', ",", ","),
        ('lat,lon,n\n48.1,11.5,"1,234"\n', ",", "."),
        ("1,48.137154,11.576124,a;b;c;d;e\n2,48.139811,11.565902,a;b;c;d;e\n", ",", "."),
        ("id|position\n1|48.137154, 11.576124\n", "|", "."),
        ("a, b, c\t481371540\t115761240\nd, e, f\t481398110\t115659020\n", "\t", "."),
        ("ann\tPOINT (11.57 48.13)\tsold 1.5, 2.5, 3.5\nbob\tPOINT (11.56 48.14)\tgot 1.5, 2.0, 3.0\n", "\t", "."),
        ("id,lat,lon\n" + "\t007,48.137154,11.576124\n" * 20, ",", "."),
        ("the place\nPOINT (11.576124 48.137154)\n", ",", "."),
        ("Survey of May, 2024\nlat;lon\n48,137154;11,576124\n", ";", ","),
        ("Note; see page 2\nlat,lon\n48.137154,11.576124\n", ",", "."),
    ],
)
def test_separator_and_decimal_mark(tmp_path, text, separator, decimal):
    dialect = read_bytes(tmp_path, text).source.dialect
    assert (dialect.separator, dialect.decimal) == (separator, decimal)


def test_separator_and_encoding_can_be_named(tmp_path):
    got = read_bytes(tmp_path, "име~x\nа~1\n".encode("koi8-r"), separator="~", encoding="koi8-r")
    assert (got.names, got.rows) == (["име", "x"], [["а", "1"]])
    for options in ({"separator": "ab"}, {"encoding": "rot13"}, {"encoding": "nope"}, {"format": "nope"}):
        with pytest.raises(UsageError):
            read(tmp_path / "in.csv", **options)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8-sig", "Straße 東京"),
        ("utf-16", "Straße 東京"),
        ("utf-16-be", "Straße"),
        ("utf-32", "Straße"),
        ("gbk", "任务号码"),
        ("gbk", "纬度"),
        ("cp949", "위도"),
        ("cp1250", "Szerokość"),
        ("big5", "臺北車站"),
        ("big5", "緯度"),
        ("cp932", "緯度"),
        ("cp1251", "Широта"),
        ("cp1252", "Ärger 5 °C – 3 €"),
        ("cp1252", "Größe"),
        ("latin-1", "São João à"),
    ],
)
def test_an_encoding_is_found_and_kept(tmp_path, encoding, words):
    data = f"{words};lat;lon\r\n007;48,137154;11,576124\r\n".encode(encoding)
    assert read_bytes(tmp_path, data).names[0] == words
    copy(tmp_path / "in.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == data


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "улица Садовая дом 7"),
        ("cp932", "大阪府北区うめだ①"),
        ("cp949", "부산광역시 중구"),
        ("cp874", "ถนนสุขุมวิท"),
        ("big5hkscs", "新界大埔區廣福邨商場"),
        ("cp1252", "48°08'13N 11°34'34E"),
    ],
)
@pytest.mark.parametrize("rows", [3, 9000])
def test_an_encoding_is_found_under_an_english_header(tmp_path, encoding, words, rows):
    data = (f"{HEAD}\n" + f"1,48.1,11.5,{words}\n" * rows).encode(encoding)
    assert set(read_bytes(tmp_path, data).table["note"].to_pylist()) == {words}


@pytest.mark.parametrize(
    ("encoding", "word"), [("cp1252", "Café"), ("gbk", "北京大学"), ("cp1251", "улица Садовая"), ("utf-8", "Café")]
)
def test_the_first_accent_may_come_far_down(tmp_path, encoding, word):
    data = "\n".join([*long_file(), f"9,48.1,11.5,{word}\n"]).encode(encoding)
    assert read_bytes(tmp_path, gzip.compress(data, 1)).rows[-1][-1] == word
    copy(tmp_path / "in.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == data


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"x,48.123456,11.654321,a,b", "5 cells"),
        (b"x,48,123456,11,654321,a", "6 cells"),
        (b"48.123456,11.654321,a", "3 cells"),
        (b"Total: 3", "1 cell "),
        (b'x,48.123456,11.654321,"tall', "never closed"),
        (b"x,48.123456,11.654321,\xff", "not valid utf-8"),
    ],
)
@pytest.mark.parametrize("line", [4, 25_000])
def test_a_bad_row_is_named_or_dropped(tmp_path, bad, cause, line):
    lines = [text.encode() for text in long_file(line + 500)]
    lines[1] += ("é" * 20).encode()
    lines[line - 1] = bad
    with pytest.raises(DataError, match=f"line {line:,}: .*{cause}") as caught:
        read_bytes(tmp_path, b"\n".join(lines))
    assert "123456" not in str(caught.value)
    assert caught.value.__context__ is None
    got = read(tmp_path / "in.csv", drop_invalid=True)
    assert got.places == [number for number in range(2, len(lines) + 1) if number != line]
    assert got.source.skipped.total() == 1


@pytest.mark.parametrize(
    "rows",
    [
        ['1,35.658581,139.745433,"tall', "2,35.710063,139.810700,taller", '3,35.685175,139.752800,5 ft 2"'],
        ['1,35.658581,139.745433,"tall', '2,35.710063,139.810700,2"'],
        ['1,,,"tall', '2,35.7,139.8,2"'],
        ['"1,35.658581,139.745433,tall', '2",35.710063,139.810700,a'],
        ['1,35.658581,139.745433,"tall', '2,35.710063,139.810700,"a b"'],
    ],
)
def test_rows_folded_by_stray_quotes_never_pass(tmp_path, rows):
    with pytest.raises(DataError, match=r"line 2: .*quote"):
        read_bytes(tmp_path, "\n".join([HEAD, *rows, ONE]))
    got = read(tmp_path / "in.csv", drop_invalid=True)
    assert got.places == list(range(3, len(rows) + 3))
    assert not any("\n" in cell for row in got.rows for cell in row)


def test_true_multiline_cells_and_harmless_quotes(tmp_path):
    note = 'Gate 2, "north"\r\n\r\n# bread, milk, eggs, tea'
    quoted = note.replace('"', '""')
    got = read_bytes(tmp_path, f'{HEAD}\n1,48.1,11.5,"{quoted}"\n2,48.2,11.6,5 ft 2"\n3,48.3,11.7,"Big" Joe\n')
    assert ([row[3] for row in got.rows], got.places) == ([note, '5 ft 2"', '"Big" Joe'], [2, 5, 6])


def test_a_multiline_cell_between_two_pairs(tmp_path):
    assert len(read_bytes(tmp_path, 'id,y,x,note,y2,x2\n1,48.1,11.5,"a\nb",48.2,11.6\n').rows) == 1


def test_a_row_may_lack_its_last_cells_unless_the_file_ends_there(tmp_path):
    assert read_bytes(tmp_path, f"{HEAD}\n{ONE}\n9,48.2,11.6\n{TWO}\n").rows[1] == ["9", "48.2", "11.6", ""]
    with pytest.raises(DataError, match=r"line 3: .*cut short"):
        read_bytes(tmp_path, f"{HEAD}\n{ONE}\n9,48.2,11.6")


def test_a_last_row_whose_position_is_whole_may_be_short(tmp_path):
    got = read_bytes(tmp_path, f"{HEAD},more\n{ONE},x\n{TWO},x\n9,48.2,11.6,c")
    assert got.rows[2] == ["9", "48.2", "11.6", "c", ""]


def test_a_short_row_may_have_words_among_other_fractions(tmp_path):
    full = "48.137154,11.576124,4.5,x\n" * 3
    assert read_bytes(tmp_path, f"lat,lon,fuel,note\n{full}48.139811,11.565902,low\n").rows[3][2:] == ["low", ""]


def test_a_shift_among_columns_that_all_hold_fractions_is_seen(tmp_path):
    full = "1,520.125,48.137154,11.576124,1.375,x\n" * 3
    with pytest.raises(DataError, match=r"line 5: .*5 cells"):
        read_bytes(tmp_path, f"id,alt,lat,lon,speed,note\n{full}521.125,48.139811,11.565902,1.625,x\n{full}")


@pytest.mark.parametrize("rows", [30, 3000])
@pytest.mark.parametrize(
    ("row", "fits"),
    [
        ("7,48.139811,11.565902,1,0,", False),
        ("48.139811,11.565902,1,0,,", False),
        ("7,3,48,11,1,0", True),
        ("7,3.125,0,0,1,0", True),
    ],
)
def test_a_full_row_whose_cells_moved_left_is_refused(tmp_path, rows, row, fits):
    full = "1,2,48.137154,11.576124,1,0\n" * rows
    got = read_bytes(tmp_path, f"id,n,lat,lon,wet,lit\n{full}{row}\n{full}", only=["lat", "lon"], drop_invalid=True)
    assert (len(got.places), got.source.skipped["shifted cells"]) == (2 * rows + fits, not fits)


@pytest.mark.parametrize("rows", [1, 9000])
def test_undecodable_text_matters_only_in_a_needed_column(tmp_path, rows):
    data = "\n".join([*long_file(rows), "7,48.1,11.5," + "é" * 20, ""]).encode() + b"8,48.2,11.6,Jos\xe9\n"
    assert read_bytes(tmp_path, data, only=["lat", "lon"]).table["lat"].to_pylist()[-2:] == ["48.1", "48.2"]
    with pytest.raises(DataError, match=f"line {rows + 3:,}: the text is not valid utf-8"):
        read(tmp_path / "in.csv", only=["lat", "lon", "note"])


def test_columns_that_are_not_needed_change_no_row(tmp_path):
    lines = long_file(900)
    lines[500:500] = [HEAD, ",,,", ",,,only a note", "# remark,,,"]
    whole, part = read_bytes(tmp_path, "\n".join(lines)), read(tmp_path / "in.csv", only=["lat", "lon"])
    assert (part.places, part.source.skipped, len(part.places)) == (whole.places, whole.source.skipped, 901)
    assert part.table["lon"] == whole.table["lon"]


def test_without_the_detector_other_encodings_need_their_name(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "chardetng_py", None)
    with pytest.raises(DataError, match=r"line 2: .*encoding"):
        read_bytes(tmp_path, f"{HEAD}\n{ONE}ä\n".encode("cp1252"))
    assert read(tmp_path / "in.csv", encoding="cp1252").rows[0][3] == "aä"


def test_a_malformed_table_without_coordinates_is_not_about_positions(tmp_path):
    with pytest.raises(NoPositionsError, match="cells"):
        read_bytes(tmp_path, "day,comment\nMonday,nice\nTuesday,well, done\nFriday,ok\n")


def test_a_short_row_cannot_move_a_position_into_other_columns(tmp_path):
    with pytest.raises(DataError, match="line 3"):
        read_bytes(tmp_path, "id,a,b,lat,lon\n1,x,y,48.137154,11.576124\n2,48.139811,11.565902\n")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\r\n", "empty"),
        (b"\xff\xfe", "empty"),
        (b",,\n,,\n", "empty"),
        (b"\x1a,\x1a\n", "empty"),
        (bytes(range(256)) * 9, "not a text table"),
        (f"{HEAD}\n{ONE}".encode("utf-16")[:-1], "cut short"),
        (b"a," * 20_000 + b"a\n", "columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_table(tmp_path, data, cause):
    with pytest.raises(DataError, match=cause):
        read_bytes(tmp_path, data)


def test_a_header_alone_is_a_table_without_rows(tmp_path):
    got = read_bytes(tmp_path, HEAD)
    assert (got.names, got.rows) == (NAMES, [])


def test_a_header_in_another_encoding_than_the_one_named(tmp_path):
    with pytest.raises(DataError, match="header is not valid utf-8"):
        read_bytes(tmp_path, b"Breite,L\xe4nge\n48.1,11.5\n", encoding="utf-8")


@pytest.mark.parametrize("rows", [1, 400])
def test_an_endless_line_is_refused(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(limits, "MAX_LINE", 100_000)
    with pytest.raises(DataError, match=f"line {rows + 2}: the line is longer"):
        read_bytes(tmp_path, "\n".join([*long_file(rows), "x" * 900_000]))


def test_output_is_quoted_only_where_needed(tmp_path):
    table = pa.table({"a;b": ["x,y", 'q"', None], "lat": [1e-5, -120.5, None], "n": [1.5, None, 2.0]})
    write(tmp_path / "out.csv", table, {"lat": 5}, dialect=Dialect(";", ",", newline="\r\n"))
    assert (tmp_path / "out.csv").read_bytes() == b'"a;b";lat;n\r\nx,y;0,00001;1,5\r\n"q""";-120,50000;\r\n;;2\r\n'
    write(tmp_path / "out.tsv", table, {"lat": 5})
    with (tmp_path / "out.tsv").open(newline="") as file:
        assert list(csv.reader(file, delimiter="\t"))[2] == ['q"', "-120.50000", ""]


@pytest.mark.parametrize(
    ("row", "fits"),
    [
        ("7.25,3,a,48.139811,11.565902,9", True),  # a fraction in a column of whole numbers
        ("7,3,2.5,48.139811,11.565902", True),
        ("7,3,a,48.139811,11.565902,9.125", True),
        ("7,3,a,,", True),
        ("7,3", True),
        ("7,3,48.139811,11.565902,5.5", False),  # a lost cell has moved the position
        ("7,3,48.1,11.5,5.5", False),
        ("7,48.139811,11.565902,5.5,1.5", False),
        ("7,3,48°08'N,11°34'E,5.5", False),
        ("Made by,the survey", False),
    ],
)
def test_a_short_row_is_read_only_if_its_position_is_in_place(tmp_path, row, fits):
    full = "1,2,a,48.137154,11.576124,5,x\n" * 3
    got = read_bytes(tmp_path, f"id,n,tag,lat,lon,m,note\n{full}{row}\n{full}", drop_invalid=True)
    assert ([*row.split(","), *[""] * 7][:7] in got.rows, got.source.skipped.total()) == (fits, not fits)


def test_text_does_not_become_a_formula(tmp_path):
    live = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "-cmd|'x'!A1", "＝1"]
    safe = ["-73.5", "-1e-5", "-73.5, -40.25", "-73°59'12\"", "+49 89 1234", "-", "a=b"]
    write(tmp_path / "out.csv", pa.table({"=a": live + safe, "n": [-1.5] * len(live + safe)}))
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        assert [row[0] for row in csv.reader(file)] == [f"'{text}" for text in ["=a", *live]] + safe


def test_a_formula_in_a_text_table_keeps_its_text(tmp_path):
    (tmp_path / "in.csv").write_text(text := f"{HEAD}\n1,48.1,11.5,=1+1\n")
    copy(tmp_path / "in.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == text
