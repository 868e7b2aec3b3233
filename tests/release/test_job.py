"""A release that repeats: saved jobs, their record, months together, and lakes. The trips are synthetic."""

import hashlib
import json
import os
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import shapely
from logs import make_log, read_rows

import geodp

pytestmark = pytest.mark.filterwarnings("ignore::geodp.errors.GeodpWarning")


def month(number, rows=400):
    start, end = make_log(rows, 40, number), make_log(rows, 40, 50 + number)
    times = pd.date_range(f"2024-{number:02}-01", periods=rows, freq="97min").strftime("%Y-%m-%dT%H:%M:%SZ")
    trips = {"trip": np.arange(rows) + 1_000 * number, "scooter_id": start.user, "start_time": times, "fare": 3}
    return pd.DataFrame(
        trips | {"start_lat": start.lat, "start_lon": start.lon, "end_lat": end.lat, "end_lon": end.lon}
    )


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").mkdir()
    for number in (1, 2, 3):
        month(number).to_csv(f"{number}.csv", index=False)


@pytest.fixture
def saved(cli):
    flags = ("--radius", "500m", "--policy", "independent", "--keep", "fare", "--timezone", "America/Chicago")
    assert cli("fuzz", "1.csv", "-o", "out/1.csv", *flags, "--save-job", "job.toml").exit_code == 0
    return lambda source, output, *flags: cli("fuzz", source, "-o", output, "--job", "job.toml", *flags)


def test_three_months_go_to_a_statement_hourly_flows_and_a_map_with_the_settings_typed_once(cli, saved):
    assert [saved(f"{number}.csv", f"out/{number}.csv").exit_code for number in (2, 3)] == [0, 0]
    first, last = read_rows("out/1.csv"), read_rows("out/3.csv")
    assert list(first) == list(last) == list(month(1))[1:] and first.scooter_id.equals(last.scooter_id)
    assert Path("job.key").read_text().split(":")[1] not in Path("job.toml").read_text()

    statement, spent = cli("statement", "out").stdout, 60 * geodp.Privacy.from_radius(500).epsilon
    assert geodp.Receipt.beside("out").total_epsilon == pytest.approx(spent) and "ε = 0.57 per metre" in statement
    assert "2024-01-01 00:00:00 to 2024-03-27" in statement and "3 releases together have 1,200 rows" in statement
    assert hashlib.sha256(Path("out/2.csv").read_bytes()).hexdigest() in statement and "a scooter, not" in statement
    Path("south.geojson").write_text(shapely.to_geojson(shapely.box(11, 47, 12, 48.14)))
    areas = ("--regions", "south.geojson", "--flows", "--by", "hour")
    assert cli("count", "out", *areas, "-o", "flows.csv").exit_code == 0
    assert pd.read_csv("flows.csv").estimate.sum() == pytest.approx(1_200, rel=0.02)
    assert cli("map", "out", *areas, "-o", "map.html").exit_code == 0
    month(4).to_csv("out/true.csv")
    assert "true.csv has no receipt" in cli("count", "out", *areas).stderr


def test_a_dry_run_saves_the_advisers_view_and_names_stay_text(cli):
    name = 'note"\nradius = 1'
    month(1).assign(address="12 Elm Road", **{name: "x"}).to_csv("1.csv", index=False)
    assert cli("fuzz", "1.csv", "--radius", "1km", "--dry-run", "--save-job", "job.toml").exit_code == 0
    text = Path("job.toml").read_text()
    assert '"address" names the place' in text and '"fare" is not named, and looks harmless' in text
    assert geodp.Job.load("job.toml").privacy.radius == pytest.approx(1_000) and not Path("job.releases").exists()
    assert "other settings" in cli("fuzz", "1.csv", "--radius", "2km", "--dry-run", "--save-job", "job.toml").stderr


@pytest.mark.parametrize("flags", ["--radius 400m", "--policy sticky", "--decimals 4", "--new-key", "--keep trip"])
def test_a_flag_that_would_change_the_release_is_refused(saved, flags):
    result = saved("2.csv", "out/2.csv", *flags.split())
    assert result.exit_code == 2 and "differs from job.toml" in result.stderr
    assert saved("2.csv", "out/2.csv", "--radius", "0.5km", "--on-invalid", "drop").exit_code == 0


@pytest.mark.parametrize("gone", ["fare", "scooter_id", "start_time", "end_lat"])
def test_an_input_whose_needed_columns_changed_is_refused(saved, gone):
    month(2).drop(columns=gone).to_csv("2.csv", index=False)
    assert saved("2.csv", "out/2.csv").exit_code and not Path("out/2.csv").exists()
    month(2).drop(columns="trip").assign(new="x").to_csv("2.csv", index=False)
    assert saved("2.csv", "out/2.csv").exit_code == 0


def test_rows_that_were_released_get_no_second_report(saved):
    pd.concat([month(2), month(1)[5:8]]).to_json("again.jsonl", orient="records", lines=True)
    result = saved("again.jsonl", "out/again.csv")
    assert result.exit_code == 1 and "released 3 of these rows" in result.stderr and not Path("out/again.csv").exists()
    piped = saved("again.jsonl", "-")
    assert piped.exit_code == 1 and not piped.stdout and saved("1.csv", "-").stdout == Path("out/1.csv").read_text()
    with pytest.raises(geodp.RefusedError):
        geodp.Job.load("job.toml").fuzz_table(month(1)[::-1])
    assert saved("1.csv", "same.csv").exit_code == 0 and Path("same.csv").read_text() == Path("out/1.csv").read_text()
    assert month(1).start_lat[0].tobytes() not in Path("job.releases").read_bytes()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: Path("job.toml").write_text(Path("job.toml").read_text().replace("500.0", "600.0")), "has changed"),
        (lambda: (Path("job.key").unlink(), geodp.Key.generate().save("job.key")), "has changed"),
        (lambda: Path("job.key").unlink(), "cannot be read"),
        (lambda: Path("job.toml").write_text("version = 2"), "newer geodp"),
        (lambda: Path("job.toml").write_text(Path("job.toml").read_text() + "evry = '1h'"), "no setting"),
        (lambda: Path("job.toml").write_text("version = "), "not valid TOML"),
        (lambda: Path("job.releases").write_text("damaged" * 99), "cannot be read or written"),
        (lambda: sqlite3.connect("job.releases").execute("PRAGMA user_version = 2").connection.close(), "newer geodp"),
    ],
)
def test_a_job_that_was_changed_or_damaged_releases_nothing(saved, change, words):
    change()
    assert words in saved("2.csv", "out/2.csv").stderr and not Path("out/2.csv").exists()


def test_version_1_of_a_job_and_its_record_is_pinned():
    geodp.Key(bytes(range(32))).save("k.key")
    columns = 'columns = ["lat", "lon", "time"]'
    Path("j.toml").write_text(f'version = 1\nradius = 500.0\n{columns}\npolicy = "independent"\nkey_file = "k.key"\n')
    geodp.Job.load("j.toml").fuzz_table(pa.table({"time": ["2024-05-01T07:00:00Z"], "lat": [48.137], "lon": [11.576]}))
    with closing(sqlite3.connect("j.releases")) as db:
        ((receipt, prints),) = db.execute("SELECT receipt, prints FROM releases")
    assert (json.loads(receipt)["rows"], prints.hex()) == (1, "f79120b02d3aa6a3b844fb64bf1108e0")


def test_of_runs_at_once_on_the_same_rows_one_is_released(saved):
    for turn in range(3):
        month(2).sample(frac=1, random_state=turn).to_csv(f"turn{turn}.csv", index=False)
    command = [sys.executable, "-m", "geodp", "fuzz", "--job", "job.toml", "-q"]
    runs = [
        subprocess.Popen([*command, f"turn{n}.csv", "-o", f"out/turn{n}.csv"], stderr=subprocess.DEVNULL)
        for n in range(3)
    ]
    assert sorted(run.wait() for run in runs) == [0, 1, 1] and len(list(Path("out").glob("turn?.csv"))) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("moment", ["geodp.release.job_file.json.dumps", "os.replace"])
def test_a_run_that_is_killed_can_be_repeated(saved, moment):
    """It dies inside the record's transaction, or after that and before its output appears."""
    module, _, name = moment.rpartition(".")
    code = (
        "import os, types, json, geodp.release.job_file, geodp; job = geodp.Job.load('job.toml');"
        "geodp.release.job_file.json = types.SimpleNamespace(loads=json.loads, dumps=json.dumps);"
        f"{module}.{name} = lambda *_: os.kill(os.getpid(), 9); job.fuzz_file('2.csv', 'out/2.csv')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9 and not Path("out/2.csv").exists()
    assert saved("2.csv", "out/2.csv").exit_code == 0 and geodp.Receipt.beside("out").rows == 800


@pytest.mark.parametrize("file", ["", "/part.parquet"], ids=["folders", "files"])
def test_a_lake_that_is_fuzzed_a_partition_a_day_opens_everywhere(cli, file):
    log = make_log().assign(time=lambda rows: pd.to_datetime(rows.time))
    for day, rows in log.groupby(log.time.dt.date):
        Path(f"raw/dt={day}").mkdir(parents=True)
        rows.to_parquet(f"raw/dt={day}/part.parquet", index=False)
        settings = ("--job", "job.toml") if Path("job.toml").exists() else ("--radius", 500, "--save-job", "job.toml")
        assert cli("fuzz", f"raw/dt={day}{file}", "-o", f"lake/dt={day}{file}", *settings).exit_code == 0
    assert {path.suffix for path in Path("lake").rglob("*") if path.is_file()} == {".parquet"}
    frames = pd.read_parquet("lake"), polars.read_parquet("lake"), duckdb.sql("FROM 'lake/*/*.parquet'").df()
    assert [(len(frame), set(frame.columns)) for frame in frames] == [(600, {"user", "time", "lat", "lon", "dt"})] * 3
    assert frames[0].user.nunique() == 5 and "share one key" in cli("statement", "lake").stdout
    assert geodp.count("lake", regions=geodp.Regions.circle(lat=48.14, lon=11.57, radius="50km")).estimate[0] > 599


def test_batches_get_one_schema_the_reports_of_the_whole_and_receipts_that_merge():
    table = pa.Table.from_pandas(month(1))
    job = geodp.Job(privacy="500m", policy="independent", row_id="trip", key=geodp.Key.generate()).save("j.toml", table)
    whole, receipt = job.fuzz_table(table)
    job = pickle.loads(pickle.dumps(job))
    parts, receipts = zip(*map(job.fuzz_batch, [table[:0], table[:1], table[1:150], table[150:]]), strict=True)
    merged = geodp.Receipt.merge(receipts)
    assert pa.concat_tables(parts).equals(whole) and (merged.rows, merged.reports) == (400, 800)
    assert receipt.total_epsilon <= merged.total_epsilon <= 1.3 * receipt.total_epsilon
    with pytest.raises(geodp.DataError, match="sorted by place"):
        job.fuzz_batch(table.sort_by("start_lat"))
    with pytest.raises(geodp.DataError, match="same noise"):
        geodp.Receipt.merge([receipt, geodp.fuzz_table(table, privacy="1km")[1]])


def test_a_batch_that_alone_cannot_be_right_is_refused():
    log = make_log(step="10s").assign(lat=np.linspace(48.1, 48.3, 600), lon=11.5).sort_values("user", kind="stable")
    with pytest.raises(geodp.UsageError, match=r"job\.save"):
        geodp.Job(privacy="500m").fuzz_batch(log)
    with pytest.raises(geodp.UsageError, match="row_id"):
        geodp.Job(privacy="500m", policy="independent").save("events.toml", log).fuzz_batch(log)
    job = geodp.Job(privacy="500m").save("log.toml", log)
    with pytest.raises(geodp.UsageError, match="Group the rows"):
        job.fuzz_batch(log[:50])
    parts = [job.fuzz_batch(rows, whole_users=True)[0] for _, rows in log.groupby("user")]
    lazy = job.fuzz_batch(dd.from_pandas(log, 2, sort=False), whole_users=True)[0]
    assert list(lazy.compute().lat) == list(job.fuzz_table(log)[0].lat)
    assert pd.concat(parts, ignore_index=True).equals(job.fuzz_table(log)[0])
