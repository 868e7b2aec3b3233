"""The audit of whole releases. All data is synthetic, and all noise is keyed or seeded."""

import gzip
import json
import re
import xml.etree.ElementTree as ET

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from browser import browser, visit  # noqa: F401

import geodp
from geodp import synthetic
from geodp.audit import audit_files, audit_tables, leaks
from geodp.crs import from_wgs84
from geodp.noise import geodesy
from geodp.noise.policies import make_policy

PRIVACY = geodp.Privacy.from_radius(500)
KEY = geodp.Key(bytes(range(32)))
MARKUP = "<img src=x onerror=alert()>"


@pytest.fixture(scope="module")
def log():
    frame = synthetic.commutes(users=4, days=2, every="10min").to_pandas()
    return frame.assign(note=np.resize(["ok", "fine", "good"], len(frame)))


@pytest.fixture
def release(log, tmp_path):
    """Write an original and fuzz it. Independent noise keeps the attacks quick."""

    def make(name="safe.csv", frame=log, **options):
        frame.to_csv(tmp_path / "log.csv", index=False)
        kept = list(frame.columns.intersection(["note", "ticket", MARKUP]))
        options = {"privacy": PRIVACY, "key": KEY, "policy": "independent", "keep": kept} | options
        geodp.fuzz_file(tmp_path / "log.csv", tmp_path / name, **options)
        return tmp_path / "log.csv", tmp_path / name

    return make


def other_tool(frame, radius=500):
    privacy, rng = geodp.Privacy.from_radius(radius), np.random.default_rng(0)
    lat, lon = geodesy.step(frame.lat.to_numpy(), frame.lon.to_numpy(), *make_policy(privacy).sample(len(frame), rng))
    return frame.assign(lat=lat, lon=lon)


def edit(path, change):
    frame = pd.read_csv(path, dtype=str)
    change(frame)
    frame.to_csv(path, index=False)


def is_clean(report):
    return not report.leaks and report.displacement and not any(move.problems for move in report.displacement)


def test_the_two_policies_get_different_verdicts(release):
    fresh, sticky = audit_files(*release()), audit_files(*release("sticky.csv", policy="sticky"))
    assert (fresh.verdict, sticky.verdict) == ("recoverable", "pass")
    assert fresh.homes["mean"].release < 40 < 80 < sticky.homes["mean"].release
    assert fresh.homes["mean"].unfuzzed < 1
    assert fresh.tracks["graph_smoothing"].unfuzzed < 1
    assert fresh.linkage[4] == (1, 1)
    assert sticky.displacement[0].units < 100 < sticky.displacement[0].rows


@pytest.mark.parametrize("decimals", [6, 4])
def test_one_unfuzzed_row_is_caught(release, log, cli, decimals):
    original, safe = release(decimals=5 if decimals == 6 else 7)
    assert cli("audit", original, safe).exit_code == 0

    def plant(frame):
        frame.loc[700, ["lat", "lon"]] = [f"{log.lat[700]:.{decimals}f}", f"{log.lon[700]:.{decimals}f}"]

    edit(safe, plant)
    result = cli("audit", original, safe)
    assert result.exit_code == 3
    assert "line 702" in result.stdout


def test_the_key_tells_an_unfuzzed_row_on_the_grid_from_chance(release, log):
    coarse = log.round({"lat": 5, "lon": 5})
    original, safe = release(frame=coarse, policy="sticky")
    edit(safe, lambda rows: rows.update(coarse.loc[[700], ["lat", "lon"]].astype(str)))
    unsure = audit_files(original, safe)
    assert not unsure.leaks
    assert any("line 702" in note for note in unsure.notes)
    assert [leak.place for leak in audit_files(original, safe, key=KEY).leaks] == ["line 702"]


@pytest.mark.parametrize("policy", ["independent", "sticky"])
def test_chance_in_dense_data_is_no_leak(policy):
    """With 100 m of noise, a dozen or more of these reports fall on their own position and thousands on another's."""
    rng, privacy = np.random.default_rng(0), geodp.Privacy.from_radius(100)
    truth, user = np.round(geodesy.step(40.0, -74.0, *rng.uniform(0, 700, (2, 80_000))), 5), np.arange(80_000) // 10
    fuzzed = geodp.fuzz(lat=truth[0], lon=truth[1], privacy=privacy, policy=policy, user=user, rng=rng)
    reports = np.array([fuzzed.lat, fuzzed.lon])
    for law in (make_policy(privacy, policy), None):
        found = leaks.own_positions(user, truth, reports, 5, law)
        assert 5 < len(found.rows) < 1.5 * found.expected
        assert not found.is_leak
    assert not len(leaks.other_positions(truth, reports, 5))
    reports[:, :300] = truth[:, :300]
    assert leaks.own_positions(user, truth, reports, 5, make_policy(privacy, policy)).is_leak
    assert len(leaks.other_positions(truth, truth[:, ::-1], 5)) == truth.shape[1]


@pytest.mark.parametrize(
    "text",
    ["seen at {lat:.6f},{lon:.6f}", "POINT({lon:.5f} {lat:.5f})", "?ll={lat:.6f}%2C{lon:.6f}", "lat was {lat:.6f}"],
)
@pytest.mark.parametrize("name", ["safe.csv", "safe.parquet"])
def test_one_cell_with_a_true_coordinate_is_caught(release, log, text, name):
    original, safe = release(name)
    frame = pd.read_csv(safe, dtype=str) if name.endswith("csv") else pd.read_parquet(safe)
    frame.loc[900, "note"] = text.format(lat=log.lat[900], lon=log.lon[900])
    frame.to_csv(safe, index=False) if name.endswith("csv") else frame.to_parquet(safe)
    (leak,) = audit_files(original, safe).leaks
    assert (leak.kind, leak.count) == ("column", 1)
    assert leak.place in ('line 902, "note"', 'row 901, "note"')


def geohash(lat, lon):
    bits = [f"{int((value / span + 0.5) * 2**25):025b}" for value, span in ((lon, 360), (lat, 180))]
    mixed = "".join(a + b for a, b in zip(*bits, strict=True))
    return "".join("0123456789bcdefghjkmnpqrstuvwxyz"[int(mixed[at : at + 5], 2)] for at in range(0, 50, 5))


@pytest.mark.parametrize(
    "derive",
    [
        lambda rows: rows.lat,
        lambda rows: (rows.lon * 1e7).round().astype(int),
        lambda rows: from_wgs84(rows.lat.to_numpy(), rows.lon.to_numpy(), "EPSG:32626", 5)[0],
        lambda rows: list(map(geohash, rows.lat, rows.lon)),
    ],
    ids=["copy", "E7", "UTM", "geohash"],
)
def test_a_column_made_from_the_position_leaks_and_one_made_from_the_report_does_not(log, derive):
    safe = other_tool(log)
    assert [leak.kind for leak in audit_tables(log, safe.assign(extra=derive(log))).leaks] == ["column"]
    assert not audit_tables(log, safe.assign(extra=derive(safe))).leaks


@pytest.mark.parametrize("where", ["top", "bottom"])
@pytest.mark.parametrize("packed", [False, True])
def test_a_comment_line_is_caught(release, log, where, packed):
    original, safe = release("safe.csv.gz" if packed else "safe.csv")
    unpack, pack = (gzip.decompress, gzip.compress) if packed else (bytes, bytes)
    rows, comment = unpack(safe.read_bytes()), f"# started at {log.lat[5]:.6f} {log.lon[5]:.6f}\n".encode()
    safe.write_bytes(pack(comment + rows if where == "top" else rows + comment))
    (leak,) = audit_files(original, safe).leaks
    assert leak.place == f"line {1 if where == 'top' else len(log) + 2:,}"


@pytest.mark.parametrize(
    "text",
    [
        "<!-- home: {lat:.6f}, {lon:.6f} -->",
        '<metadata><bounds minlat="{south}" minlon="{west}" maxlat="{north}" maxlon="{east}"/></metadata>',
        "<extensions><a>{lon}</a>\n<b>{lat}</b></extensions>",
    ],
)
def test_a_position_anywhere_in_xml_is_caught(release, log, text):
    original, safe = release("safe.gpx")
    assert is_clean(audit_files(original, safe))
    edges = {"south": log.lat.min(), "west": log.lon.min(), "north": log.lat.max(), "east": log.lon.max()}
    safe.write_text(safe.read_text().replace("</gpx>", text.format(lat=log.lat[9], lon=log.lon[9], **edges) + "</gpx>"))
    assert [leak.kind for leak in audit_files(original, safe).leaks] == ["text"]


def test_a_stale_bounding_box_in_parquet_is_caught(release, log):
    original, safe = release("safe.parquet")
    table = pq.read_table(safe)
    for frame, count in ((table.to_pandas(), 0), (log, 1)):
        box = json.dumps({"bbox": [frame.lon.min(), frame.lat.min(), frame.lon.max(), frame.lat.max()]})
        stale = table.replace_schema_metadata({"extent": box})
        pq.write_table(stale, safe)
        assert [leak.place for leak in audit_files(original, safe).leaks] == ["the Parquet metadata"] * count
        assert len(audit_tables(log, stale).leaks) == count


def test_a_leak_stands_even_if_rows_cannot_be_matched(log):
    report = audit_tables(log[["lat", "lon"]], log[["lat", "lon"]].sample(500, random_state=0))
    assert (report.verdict, report.leaks[0].kind, report.matched_rows) == ("leak", "other_row", 0)


def test_noise_too_small_to_matter_is_a_leak(log):
    assert audit_tables(log, log.assign(lat=log.lat + 1.234e-5)).verdict == "leak"


def test_noise_on_one_axis_or_one_fixed_shift_is_caught_without_a_promise(log):
    assert audit_tables(log, other_tool(log).assign(lat=log.lat)).verdict == "leak"
    assert audit_tables(log, log.assign(lat=log.lat + 0.002, lon=log.lon - 0.003)).verdict == "weak"


@pytest.mark.parametrize("policy", ["sticky", "trace"])
def test_one_report_that_a_stay_repeats_is_one_coincidence_and_unfuzzed_rows_are_many(policy):
    user, law, reports = np.zeros(500), make_policy(PRIVACY, policy), np.full((2, 500), 10.00002)
    truth = np.full((2, 500), 10.000001)
    assert not leaks.own_positions(user, truth, reports, 5, law).is_leak
    truth[:, :5] = reports[:, :5] = 10 + np.arange(1, 6) / 100
    assert leaks.own_positions(user, truth, reports, 5, law).is_leak


@pytest.mark.parametrize("policy", ["sticky", "trace"])
@pytest.mark.parametrize(("homes", "new_key"), [(1, False), (3, True)])
def test_true_homes_on_the_grid_are_found_by_the_kept_key_or_by_their_number(policy, homes, new_key):
    """The sound release raises a false alarm at most once in 1,000 runs."""
    made = geodp.synthetic.commutes(users=30, days=2)
    log = pd.DataFrame({"user": made.user, "time": made.time, "lat": made.lat, "lon": made.lon})
    first = log.groupby("user")[["lat", "lon"]].transform("first")
    at_home = (log[["lat", "lon"]] - first).abs().max(axis=1) < 5e-4
    log.loc[at_home, ["lat", "lon"]] = first[at_home]
    safe, receipt = geodp.fuzz_table(log, privacy="500m", policy=policy, new_key=new_key)
    assert not audit_tables(log, safe, receipt=receipt).leaks
    left = at_home & log.user.isin(log.user.unique()[:homes])
    safe.loc[left, ["lat", "lon"]] = log.loc[left, ["lat", "lon"]].round(5)
    assert audit_tables(log, safe, receipt=receipt).leaks[0].kind == "report"


def test_another_tools_output_is_tested_against_what_it_states(log):
    theirs = other_tool(log, 300).rename(columns={"lat": "latitude", "lon": "lng"})
    assert audit_tables(log, theirs, privacy=PRIVACY).displacement[0].problems == ("weaker",)
    assert is_clean(audit_tables(log, theirs, privacy=geodp.Privacy.from_radius(300)))
    report = audit_tables(log, theirs)
    assert report.displacement[0].promised_radius_m is None
    assert report.displacement[0].radius_m == pytest.approx(300, rel=0.1)
    assert "keeps the original's user ids" in str(report)


def test_reordered_rows_are_matched_by_what_they_share(log):
    theirs = other_tool(log).assign(user=pd.factorize(log.user)[0])
    expected = audit_tables(log, theirs).displacement[0].median_m
    assert audit_tables(log, theirs.sample(frac=1, random_state=0)).displacement[0].median_m == expected


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows[["lat", "lon"]].sample(frac=1, random_state=0),
        lambda rows: rows[["lat", "lon"]][::-1],
        lambda rows: rows[["lat", "lon"]][1:],
        lambda rows: rows[["user", "lat", "lon"]].sample(frac=1, random_state=0).sort_values("user", kind="stable"),
    ],
    ids=["shuffled", "reversed", "shorter", "shuffled within users"],
)
def test_rows_that_cannot_be_matched_get_no_verdict(log, spoil):
    with pytest.raises(geodp.DataError, match="cannot be matched"):
        audit_tables(log, spoil(other_tool(log)), privacy=PRIVACY)


@pytest.mark.parametrize("key", [KEY, None])
@pytest.mark.parametrize(
    "options",
    [{"every": "1h"}, {"round_time": "1h"}, {"every": "2h", "round_time": "1d"}, {"every": "1h", "drop": "time"}],
)
def test_thinned_and_coarsened_releases_are_matched(release, log, options, key):
    original, safe = release(frame=log.sample(frac=1, random_state=0), keep_order=key is None, **options)
    report = audit_files(original, safe, key=key)
    assert is_clean(report)
    assert report.matched_rows == report.released_rows == geodp.Receipt.beside(safe).rows


def test_a_wrong_key_is_refused(release):
    with pytest.raises(geodp.DataError, match="the key does not give"):
        audit_files(*release(), key=geodp.Key(bytes(32)))


def test_several_pairs_with_missing_and_invalid_rows(release, log):
    trips = log.rename(columns={"lat": "pickup_lat", "lon": "pickup_lon"})
    trips = trips.assign(dropoff_lat=log.lat.to_numpy()[::-1], dropoff_lon=log.lon.to_numpy()[::-1])
    trips.loc[[3, 400], "pickup_lat"] = 123.0
    trips.loc[[5, 600], ["dropoff_lat", "dropoff_lon"]] = np.nan
    original, safe = release(frame=trips, on_invalid="drop")
    report = audit_files(original, safe)
    assert is_clean(report)
    assert [move.rows for move in report.displacement] == [len(log) - 2, len(log) - 4]

    def plant(frame):
        frame.loc[0, ["dropoff_lat", "dropoff_lon"]] = [str(trips.dropoff_lat[0]), str(trips.dropoff_lon[0])]

    edit(safe, plant)
    assert [leak.place for leak in audit_files(original, safe).leaks] == ["line 2"]


@pytest.mark.parametrize("suffix", ["geojson", "kmz", "xlsx", "gpkg"])
def test_other_output_formats(release, log, suffix):
    report = audit_files(*release(f"safe.{suffix}", frame=log[::4]))
    assert is_clean(report)
    assert report.matched_rows == len(log) // 4


def test_projected_coordinates(release, log):
    x, y = from_wgs84(log.lat.to_numpy(), log.lon.to_numpy(), "EPSG:32626", 5)
    frame = log.drop(columns=["lat", "lon"]).assign(a=y, b=x)
    original, safe = release(frame=frame, lat="a", lon="b", crs=32626)
    assert is_clean(audit_files(original, safe))
    edit(safe, lambda rows: rows.update(frame.loc[[8], ["a", "b"]].astype(str)))
    assert audit_files(original, safe).verdict == "leak"


@pytest.mark.parametrize("key", [KEY, None])
def test_a_folder_with_a_file_for_each_user(log, tmp_path, key):
    (tmp_path / "logs").mkdir()
    for user, rows in log.groupby("user"):
        rows.drop(columns="user").to_csv(tmp_path / "logs" / f"{user}.csv", index=False)
    options = {"policy": "independent", "user_from": "file", "every": "30min"}
    geodp.fuzz_file(tmp_path / "logs", tmp_path / "safe", privacy=PRIVACY, key=KEY, **options)
    report = audit_files(tmp_path / "logs", tmp_path / "safe", key=key)
    assert is_clean(report)
    assert (report.users, report.matched_rows) == (4, report.released_rows)
    (tmp_path / "safe" / "README.md").write_text(f"Centre the map on {log.lat[0]}, {log.lon[0]}.")
    assert audit_files(tmp_path / "logs", tmp_path / "safe", key=key).verdict == "leak"


def test_tables_with_a_receipt(log):
    import geopandas
    import polars

    shapes = geopandas.GeoDataFrame(
        log[["user", "time"]], geometry=geopandas.points_from_xy(log.lon, log.lat), crs=4326
    )
    for table in (shapes, polars.from_arrow(pa.table(log))):
        safe, receipt = geodp.fuzz_table(table, privacy=PRIVACY, policy="independent", key=KEY, every="1h")
        assert is_clean(audit_tables(table, safe, receipt=receipt))


@pytest.mark.filterwarnings("ignore::geodp.PrivacyWarning")
def test_kept_columns_that_single_out_rows(release, log):
    report = audit_files(
        *release(frame=log.assign(ticket=np.random.default_rng(0).permutation(len(log))), round_time="1h")
    )
    assert report.columns['"ticket"'] == (1, 1)
    assert report.columns['"note"'] == (0, 0)
    assert report.columns['"time"'] == (0, 1)


@pytest.mark.filterwarnings("ignore::geodp.PrivacyWarning")
def test_no_output_holds_a_position_or_an_id(release, log, cli, tmp_path):
    original, safe = release(keep="user")
    edit(safe, lambda rows: rows.insert(0, log.user[0], log.lat))
    text, as_json = cli("audit", original, safe, "-o", tmp_path / "r.html"), cli("audit", original, safe, "--json")
    assert (text.exit_code, as_json.exit_code) == (3, 3), as_json.stderr
    assert json.loads(as_json.stdout)["verdict"] == "leak"
    for output in (text.stdout, text.stderr, as_json.stdout, (tmp_path / "r.html").read_text()):
        assert "synthetic" not in output
        numbers = np.array(re.findall(r"\d+\.\d{4,}", output), float)
        assert not np.isin(numbers.round(4), abs(log[["lat", "lon"]].to_numpy()).round(4)).any()


def test_the_page_draws_its_plots_and_keeps_names_as_text(release, log, tmp_path, visit):  # noqa: F811
    html = audit_files(*release(frame=log.rename(columns={"note": MARKUP}))).to_html()
    assert all(len(ET.fromstring(plot)) for plot in re.findall("<svg.*</svg>", html))
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    page = visit(tmp_path / "report.html")
    assert MARKUP in page.inner_text("body")
    assert page.locator("polyline").bounding_box()["width"] > 400
    assert (page.requests, page.locator("img").count()) == ([], 0)


@pytest.mark.parametrize(
    ("flags", "words"), [(["--radius", "2km"], "disagrees with the receipt"), (["-o", "report.csv"], ".html")]
)
def test_bad_usage(release, cli, flags, words):
    result = cli("audit", *release(), *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


@pytest.mark.parametrize("rows", [1, 2, 12])
@pytest.mark.parametrize("policy", ["independent", "sticky"])
def test_tiny_files(release, log, rows, policy):
    report = audit_files(*release(frame=log[:rows], policy=policy))
    assert is_clean(report)
    assert "so few reports" in " ".join(json.loads(json.dumps(report.to_dict(), allow_nan=False))["summary"])


def test_a_release_without_a_header_is_read_by_the_originals_column_numbers(log, tmp_path):
    log[["note", "user", "lat", "lon"]].assign(size=5.5).to_csv(tmp_path / "log.csv", index=False, header=False)
    options = {"lat": "3", "lon": "4", "user": "2", "drop": "1", "policy": "independent"}
    geodp.fuzz_file(tmp_path / "log.csv", tmp_path / "safe.csv", privacy=PRIVACY, key=KEY, **options)
    (moved,) = audit_files(tmp_path / "log.csv", tmp_path / "safe.csv", key=KEY).displacement
    assert 150 < moved.median_m < 200 and not moved.problems


def test_one_report_beyond_the_reach_of_the_noise_breaks_the_promise(log):
    safe, receipt = geodp.fuzz_table(log, privacy=PRIVACY, key=KEY, policy="independent")
    safe.loc[7, "lat"] += 0.1
    assert audit_tables(log, safe, receipt=receipt).displacement[0].problems == ("wider",)


@pytest.mark.parametrize(("policy", "problems"), [("trace", ()), ("independent", ("weaker",))])
def test_fresh_noise_does_not_pass_for_a_trace(log, policy, problems):
    """It is as wide, but gives one cell many reports. A true trace would fail once in a million keys."""
    safe, _ = geodp.fuzz_table(log, privacy=PRIVACY, key=KEY, policy=policy)
    assert audit_tables(log, safe, privacy=PRIVACY, policy="trace").displacement[0].problems == problems


def test_the_page_never_replaces_the_key(release, cli, tmp_path):
    KEY.save(key := tmp_path / "key.html")
    before = key.read_bytes()
    result = cli("audit", *release(), "--key-file", key, "-o", key, "--force")
    assert (result.exit_code != 0, "never overwritten" in result.stderr, key.read_bytes()) == (True, True, before)
