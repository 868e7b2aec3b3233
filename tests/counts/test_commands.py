import csv
import io
import json
import os
import shutil
import subprocess
import sys
import threading
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import geodp
from geodp.counts.reading import read_positions
from geodp.noise import geodesy

ROWS = 1500
CIRCLE = "48.85,2.35,400m"


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """A synthetic town: two thirds of the rows are one user's, at the centre, and ten others live 3 km north."""
    folder, rng = tmp_path_factory.mktemp("town"), np.random.default_rng(1)
    users = np.where(np.arange(ROWS) < 1000, 0, 1 + np.arange(ROWS) % 10)
    lat, lon = rng.normal(48.85 + 0.027 * (users > 0), 0.0005), rng.normal(2.35, 0.0005, ROWS)
    lines = [f"u{user},{y:.6f},{x:.6f},2" for user, y, x in zip(users, lat, lon, strict=True)]
    (folder / "true.csv").write_text("\n".join(["uid,lat,lon,size", *lines, "u0,,,2\n"]))
    privacy = geodp.Privacy.from_radius(800)
    geodp.fuzz_file(folder / "true.csv", folder / "safe.csv", privacy=privacy, policy="independent", keep="size")
    geodp.fuzz_file(folder / "true.csv", folder / "sticky.csv", privacy=privacy)
    areas = geodp.Regions.circle(lat=48.85, lon=2.35, radius=400).__geo_interface__
    areas["features"][0]["properties"] = {"name": "centre", "title": "=Old town"}
    (folder / "areas.geojson").write_text(json.dumps(areas))
    return folder


def counted(cli, *args, **more):
    result = cli("count", *args, "--json", **more)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_estimates_beat_exact_plain_counts(cli, town):
    """Plain counting finds about 680 of the 1,000 (sd 15); an estimate 150 off would be over seven sd."""
    result = counted(cli, town / "safe.csv", "--circle", CIRCLE, "--truth", town / "true.csv")
    centre, outside = result["counts"]
    (chunk,) = read_positions(town / "safe.csv")
    plain = geodp.Regions.circle(lat=48.85, lon=2.35, radius=400).tally(chunk.lat, chunk.lon)
    assert [centre["reported"], outside["reported"]] == plain.tolist()
    assert (centre["true"], outside["true"]) == (1000, 500)
    assert abs(centre["estimate"] - 1000) < 150 < 1000 - centre["reported"]
    assert result["error"] < result["reported_error"]
    assert "Left out 1 row" in result["notes"][0]


def test_the_table_and_the_files(cli, town, tmp_path):
    arguments = ("count", town / "safe.csv", "--regions", town / "areas.geojson", "--name", "title", "-o")
    header, *rows = csv.reader(io.StringIO(cli(*arguments, "-").stdout))
    assert header == ["region", "reported", "estimate", "low", "high"]
    assert [row[0] for row in rows] == ["'=Old town", "(outside)"]
    assert len(cli(*arguments, tmp_path / "c.geojson").stdout.splitlines()) == 3
    feature = json.loads((tmp_path / "c.geojson").read_text())["features"][0]
    assert feature["properties"]["estimate"] == float(rows[0][2])
    assert "--force" in cli(*arguments, tmp_path / "c.geojson").stderr


def test_weights_and_users(cli, town):
    common = (town / "safe.csv", "--circle", CIRCLE, "--truth", town / "true.csv")
    weighted, people = (
        counted(cli, *common, "--weight", "SIZE")["counts"],
        counted(cli, *common, "--per-user")["counts"],
    )
    assert [row["true"] for row in weighted] == [2000, 1000]
    assert sum(row["reported"] for row in weighted) == 2 * ROWS
    assert [row["true"] for row in people] == pytest.approx([1, 10])
    assert sum(row["estimate"] for row in people) == pytest.approx(11)


def test_sticky_noise_is_explained_and_without_a_user_is_one_users(cli, town, tmp_path):
    assert "Sticky noise makes the intervals wide" in cli("count", town / "sticky.csv", "--circle", CIRCLE).stderr
    shutil.copy(town / "sticky.csv", tmp_path)
    receipt = json.loads((town / "sticky.csv.geodp.json").read_text())
    (tmp_path / "sticky.csv.geodp.json").write_text(json.dumps(receipt | {"user": None}))
    rows = counted(cli, tmp_path / "sticky.csv", "--circle", CIRCLE, "--per-user")["counts"]
    assert sum(row["estimate"] for row in rows) == pytest.approx(1)


@pytest.mark.parametrize(
    ("columns", "policy"),
    [(["user", "time"], "trace"), (["user"], "sticky"), ([], "sticky"), ([], "independent")],
)
def test_without_a_receipt_the_noise_is_taken_to_be_what_fuzz_gives_such_rows(cli, tmp_path, columns, policy):
    """Synthetic: 300 users who each stay at one place. Without a user column, only their repeats tell."""
    user = np.arange(900) // 3
    lat, lon = np.random.default_rng(0).normal([[48.85], [2.35]], 0.005, (2, 300))[:, user]
    true = pd.DataFrame({"lat": lat, "lon": lon, "user": user, "time": 1_700_000_000 + 600 * np.arange(900)})
    safe, receipt = geodp.fuzz_table(true, privacy="800m", policy=policy, key=geodp.Key(bytes(32)))
    text = safe[["lat", "lon", *columns]].sample(frac=1, random_state=0).to_csv(index=False)
    (tmp_path / "a.csv").write_text(text)
    flags = ("--circle", CIRCLE, "--radius", "800m")
    guessed = counted(cli, tmp_path / "a.csv", *flags)
    assert guessed["policy"] == receipt.policy
    assert guessed == counted(cli, "-", *flags, input=text) == counted(cli, "-", *flags, "--policy", policy, input=text)
    told = cli("count", tmp_path / "a.csv", *flags, "--policy", "independent", "--json")
    assert json.loads(told.stdout)["policy"] == "independent"
    assert ("many reports are equal" in told.stderr) == (policy != "independent")


def test_one_log_in_a_folder_without_a_receipt_makes_all_of_it_a_log(cli, town, tmp_path):
    (tmp_path / "a.csv").write_text("lat,lon\n48.851,2.351\n")
    shutil.copy(town / "sticky.csv", tmp_path / "b.csv")
    assert counted(cli, tmp_path, "--circle", CIRCLE, "--radius", "800m")["policy"] == "sticky"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_read_once_for_all_passes(cli, town, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.csv")
    threading.Thread(target=pipe.write_bytes, args=[(town / "safe.csv").read_bytes()], daemon=True).start()
    rows = counted(cli, pipe, "--circle", CIRCLE, "--radius", "800m", "--by", "uid")["counts"]
    assert sum(row["reported"] for row in rows) == ROWS


@pytest.mark.parametrize("cells", [("--squares", "400m"), ("--h3", 8)])
def test_occupied_cells_hold_every_report_also_from_a_pipe(cli, town, cells):
    *rows, outside = counted(cli, "-", *cells, "--radius", "800m", input=(town / "safe.csv").read_bytes())["counts"]
    assert sum(row["reported"] for row in rows) + outside["reported"] == ROWS
    assert outside["reported"] <= 1  # a report may lie within a millimetre of a border
    assert sum(row["reported"] == 0 for row in rows) <= 1


def test_small_regions_are_flagged(cli, town):
    result = cli("count", town / "safe.csv", "--circle", CIRCLE, "--squares", "200m", "-o", "-")
    assert "regions are too small for the noise" in result.stderr


def test_a_folder_counts_as_its_rows_in_one_file_do(town, tmp_path):
    header, *lines = (town / "safe.csv").read_text().splitlines(keepends=True)
    for at in range(3):
        (tmp_path / f"{at}.csv").write_text(header + "".join(lines[at::3]))
    receipt, options = geodp.Receipt.beside(town / "safe.csv"), {"regions": town / "areas.geojson", "by": "uid"}
    whole, parts = geodp.count(town / "safe.csv", **options), geodp.count(tmp_path, receipt, **options)
    assert parts.reported.tolist() == whole.reported.tolist()
    assert parts.estimate == pytest.approx(whole.estimate, abs=1)


def test_the_receipt_gives_the_columns_and_the_crs(tmp_path):
    (tmp_path / "a.csv").write_text("p,q\n691607.5,5334760.2\n")
    privacy = geodp.Privacy.from_radius(100, limit=300)
    geodp.fuzz_file(tmp_path / "a.csv", tmp_path / "b.csv", privacy=privacy, lat="q", lon="p", crs=25832)
    (chunk,) = read_positions(tmp_path / "b.csv")
    assert (chunk.lat[0], chunk.lon[0]) == pytest.approx((48.137, 11.575), abs=0.01)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--circle", CIRCLE], 2, "no receipt"),
        (["--radius", "1km"], 2, "the regions are missing"),
        (["--radius", "1km", "--circle", "48.85"], 2, "--circle takes"),
        (["--radius", "1km", "--circle", CIRCLE, "-o", "c.pdf"], 2, ".csv or .geojson"),
        (["--radius", "1km", "--circle", CIRCLE, "--per-user"], 2, "--user"),
        (["--radius", "1km", "--circle", CIRCLE, "--weight", "w"], 1, 'line 3: the weight "w"'),
    ],
)
def test_bad_input_gets_one_line(cli, flags, status, words):
    result = cli("count", "-", *flags, input="lat,lon,w\n48.851,2.351,1\n48.852,2.352,-1\n")
    assert (result.exit_code, result.stderr.count("\n")) == (status, 1)
    assert words in result.stderr


def test_invalid_rows_stop_the_count_or_are_left_out_aloud(cli):
    arguments = ("count", "-", "--radius", "1km", "--circle", CIRCLE)
    text = "lat,lon\n48.851,2.351\n48.851,2.352\n98.4321,200.4321\n"
    assert "standard input, line 4" in cli(*arguments, input=text).stderr
    result = cli(*arguments, "--on-invalid", "drop", input=text)
    assert result.exit_code == 0
    assert "left out 1 row" in result.stderr.lower()


def test_a_plan_names_the_largest_radius_that_meets_the_target(cli, town, tmp_path):
    arguments = ("plan", town / "true.csv", "--circle", CIRCLE, "--radius", "100m")
    flags = ("--radius", "30km", "--policy", "independent", "--target", "2%", "--json")
    result = json.loads(cli(*arguments, *flags, "-o", tmp_path / "plan.svg").stdout)
    assert result["radius_m"] == 100
    assert result["radii"][0]["error"] < result["target"] == 0.02 < result["radii"][1]["error"]
    assert ElementTree.parse(tmp_path / "plan.svg").getroot().tag.endswith("svg")
    assert "sticky noise" in cli(*arguments, "-o", tmp_path / "plan.html").stdout
    assert "<svg" in (tmp_path / "plan.html").read_text()
    cells = cli("plan", town / "true.csv", "--squares", "5km", "--radius", "100km", "--json")
    assert 1 <= json.loads(cells.stdout)["radii"][0]["too_small"] <= 4  # only the occupied squares
    assert "5% or 0.05" in cli(*arguments, "--target", "5").stderr


@pytest.mark.parametrize("decimals", [4, 2])
def test_a_log_of_fixes_is_counted_by_a_receipt_that_tells_only_the_noise(cli, tmp_path, decimals):
    city, privacy = geodp.synthetic.city(users=1500), geodp.Privacy.from_radius("2km")
    districts, key = geodp.synthetic.districts(), geodp.Key(bytes(32))
    fixes = geodp.fuzz(lat=city.lat, lon=city.lon, user=city.user, privacy=privacy, decimals=decimals, key=key)
    true = pd.DataFrame({"device_id": city.user, "lat": city.lat, "lon": city.lon})
    log = true.assign(lat=fixes.lat, lon=fixes.lon)
    noise = {"epsilon": privacy.epsilon, "limit_m": None}
    receipt = {"version": 3, "policy": "sticky", "privacy": noise, "decimals": decimals}
    counts = geodp.count(log, receipt, regions=districts, per_user=True, truth=true)
    assert counts.estimate.sum() == pytest.approx(1500)
    assert counts.reported_error > 1.8 * counts.error
    assert ((counts.low <= counts.true) & (counts.true <= counts.high)).mean() > 0.9

    log.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "app.json").write_text(json.dumps(receipt))
    (tmp_path / "areas.json").write_text(json.dumps(districts.__geo_interface__))
    flags = ("--receipt", tmp_path / "app.json", "--regions", tmp_path / "areas.json", "--per-user")
    rows = counted(cli, tmp_path / "log.csv", *flags)["counts"]
    assert [row["estimate"] for row in rows] == pytest.approx(counts.estimate, rel=0.1, abs=2)


def test_a_receipt_of_the_gaussian_trace_still_counts():
    """Half of the reports of one place fall within 400 m of it."""
    noise = {"epsilon": None, "limit_m": None, "asked_radius_m": 800.0, "sigma_m": 326.8, "within_m": 160.0}
    windows = {"hour": {"mu": 1.49, "guess_error": 0.228}, "day": {"mu": 2.14, "guess_error": 0.142}}
    noise |= {"stay": windows, "any_change": windows}
    lat, lon = geodesy.step(48.85, 2.35, *np.random.default_rng(0).normal(0, 326.8, (2, 2000)))
    log = pd.DataFrame({"user": np.arange(2000), "lat": lat, "lon": lon})
    receipt = {"version": 3, "policy": "trace", "privacy": noise, "step": 180}
    counts = geodp.count(log, receipt, regions=geodp.Regions.circle(lat=48.85, lon=2.35, radius=400))
    assert counts.reported[0] < 1150 and counts.estimate[0] > 1850


def test_the_months_of_a_job_are_counted_together_and_by_their_partition(cli, town, tmp_path):
    header, *lines = (town / "true.csv").read_text().splitlines(keepends=True)
    first = ("--radius", "800m", "--save-job", tmp_path / "job.toml")
    for month, rows, flags in ((10, lines[:400], first), (9, lines[400:-1], ("--job", tmp_path / "job.toml"))):
        (tmp_path / "in.csv").write_text(header + "".join(rows))
        (folder := tmp_path / "lake" / f"month={month}").mkdir(parents=True)
        assert cli("fuzz", tmp_path / "in.csv", "-o", folder / "part.csv", *flags).exit_code == 0
    rows = counted(cli, tmp_path / "lake", "--circle", "48.85,2.35,50km", "--by", "month")["counts"]
    assert [(row["group"], row["reported"]) for row in rows[:2]] == [(9, 1100), (10, 400)]


@pytest.mark.parametrize("user_from", ["file", "folder"])
def test_users_that_were_named_by_paths_are_told_apart_in_tracks(cli, tmp_path, user_from):
    for name in ("ann", "bob", "cy"):
        points = "".join(
            f'<trkpt lat="48.8{at}1" lon="2.351"><time>2024-05-01T1{at}:00:00Z</time></trkpt>' for at in range(5)
        )
        (tmp_path / "runs" / name).mkdir(parents=True)
        (tmp_path / "runs" / name / f"{name}.gpx").write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    geodp.fuzz_file(tmp_path / "runs", tmp_path / "safe", privacy="500m", user_from=user_from)
    result = counted(cli, tmp_path / "safe", "--circle", "48.85,2.35,50km", "--per-user", "--truth", tmp_path / "runs")
    assert (result["counts"][0]["reported"], result["counts"][0]["true"]) == (3, 3)


@pytest.mark.parametrize("flag", ["--regions", "--prior", "--population", "--inside", "--receipt", "--truth"])
def test_no_input_is_overwritten_even_by_force(cli, town, tmp_path, flag):
    precious = shutil.copy(town / "areas.geojson", tmp_path)
    result = cli("count", town / "safe.csv", "--squares", "1km", flag, precious, "-o", precious, "--force")
    assert "is also an input" in result.stderr
    assert (tmp_path / "areas.geojson").read_bytes() == (town / "areas.geojson").read_bytes()


def test_a_disk_that_takes_no_more_gets_a_plain_message(town, tmp_path):
    resource = pytest.importorskip("resource")
    pytest.importorskip("pyogrio")
    result = subprocess.run(
        [sys.executable, "-B", "-m", "geodp", "count", town / "safe.csv", "--circle", CIRCLE, "-o", "c.gpkg"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr.count("\n"), list(tmp_path.iterdir())) == (1, 1, [])
    assert "too large" in result.stderr and "unexpected" not in result.stderr


def test_a_cluster_gives_the_same_counts_and_groups(cli, town):
    distributed = pytest.importorskip("distributed")
    arguments = (town / "safe.csv", "--circle", CIRCLE, "--by", "uid")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        assert counted(cli, *arguments, "--scheduler", cluster.scheduler_address) == counted(cli, *arguments)
