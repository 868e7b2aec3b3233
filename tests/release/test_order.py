"""An order of rows that tells where they are does not leave. The data is synthetic."""

from functools import partial
from pathlib import Path

import geopandas
import gpxpy
import numpy as np
import pandas as pd
import pytest
from logs import make_log
from scipy.stats import spearmanr

import geodp
from geodp.release import shuffling

pytestmark = pytest.mark.filterwarnings("ignore::geodp.errors.GeodpWarning")
KEY = geodp.Key(bytes(range(32)))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def events(rows=1_000, seed=0):
    return make_log(rows, seed=seed)[["lat", "lon"]]


def by_street(rows):
    return rows.iloc[np.lexsort([rows.lon, (rows.lat * 100).round()])]


def is_shuffled(rows, **options):
    return geodp.fuzz_table(rows, privacy="500m", **options)[1].shuffled


SORTS = {
    "latitude": lambda rows: rows.sort_values("lat"),
    "longitude, falling": lambda rows: rows.sort_values("lon", ascending=False),
    "street": by_street,
    "district": lambda rows: rows.iloc[np.lexsort([(rows.lon * 20).round(), (rows.lat * 20).round()])],
    "distance": lambda rows: rows.iloc[np.argsort(np.hypot(rows.lat - 48.1, (rows.lon - 11.5) * 0.67))],
    "household": lambda rows: rows.iloc[np.r_[0:900, 0:100]].sort_index(),
    "latitude, with ids and times": lambda rows: rows.sort_values("lat").assign(
        user=range(1_000), time=make_log(1_000).time.values
    ),
    "the end of a trip": lambda rows: rows.join(events(seed=1).add_prefix("end_")).sort_values("end_lat"),
    "a log by latitude": lambda rows: make_log(1_000).sort_values("lat"),
}


@pytest.mark.parametrize("sort", SORTS)
def test_rows_that_are_sorted_by_place_are_shuffled_whole(sort):
    rows = SORTS[sort](events())
    rows = rows.assign(place=range(len(rows)))
    with pytest.warns(geodp.PrivacyWarning, match="were shuffled"):
        safe, receipt = geodp.fuzz_table(rows, privacy="500m", keep="place", strict=False)
    assert receipt.shuffled and "shuffled" in str(receipt) and "shuffled" in receipt.statement()
    assert sorted(safe.place) == list(range(len(rows))) and list(safe.index) == list(range(len(rows)))
    assert abs(spearmanr(safe.place, safe.index)[0]) < 0.2  # false alarms: 1e-9
    assert (abs(safe.lat - rows.lat.to_numpy()[safe.place]) < 0.04).all()
    kept, receipt = geodp.fuzz_table(rows, privacy="500m", keep="place", keep_order=True)
    assert list(kept.place) == list(rows.place) and receipt.order_leaks and "order of the rows" in receipt.statement()


def test_rows_in_a_random_order_and_logs_in_time_order_keep_it():
    """Seeded. Each table has a false-alarm rate of about 1e-4."""
    assert not any(is_shuffled(events(rows, seed)) for rows in (6, 30, 400) for seed in range(25))
    walk = make_log(600, users=6).assign(lat=np.linspace(48.1, 48.2, 600), lon=11.5)
    homes = [make_log(2_000, users=20) for _ in range(12)]  # whose users take turns
    for seed, rows in enumerate(homes):
        rows[["lat", "lon"]] = np.tile(events(20, seed), (100, 1)) + np.arange(2_000)[:, None] / 1e6
    logs = (walk.sort_values(["user", "time"]), walk.drop(columns="user"), walk.drop(columns="user")[::-1], *homes)
    assert not any(map(is_shuffled, logs))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_file_is_shuffled_in_bounded_pieces_as_a_table_is(monkeypatch, suffix):
    """Only rows far below the first ones are sorted."""
    monkeypatch.setattr(shuffling, "_RUN_BYTES", 500_000)
    rows = pd.concat([events(70_000), events(200_000, 1).sort_values("lat")], ignore_index=True)
    getattr(rows, f"to_{suffix}")(f"in.{suffix}", index=False)
    receipt = geodp.fuzz_file(f"in.{suffix}", "out.parquet", privacy="500m", key=KEY)
    assert receipt.shuffled and receipt.rows == len(rows) and len(list(Path().iterdir())) == 3
    assert pd.read_parquet("out.parquet").equals(geodp.fuzz_table(rows, privacy="500m", key=KEY)[0])


def test_a_pipe_is_shuffled_too(cli):
    said = cli("fuzz", "-", "-o", "-", "--radius", 500, input=events().sort_values("lat").to_csv(index=False))
    lats = [float(line.split(",")[0]) for line in said.stdout.splitlines()[1:]]
    assert len(lats) == 1_000 and abs(spearmanr(lats, range(1_000))[0]) < 0.2 and "shuffled" in said.stderr


def test_a_file_waits_for_its_last_rows_before_it_goes_to_standard_output(cli):
    pd.concat([events(70_000), events(70_000, 1).sort_values("lat")]).to_csv("in.csv", index=False)
    lats = [float(line.split(",")[0]) for line in cli("fuzz", "in.csv", "-o", "-", "--radius", 500).stdout.split()[1:]]
    assert len(lats) == 140_000 and abs(spearmanr(lats[70_000:], range(70_000))[0]) < 0.05


@pytest.mark.parametrize("flags", [(), ("--zones", "z.json")])
def test_a_pipe_whose_order_shows_late_never_gives_out_the_first_attempt(cli, flags):
    """Zones hold the pipe in memory, so that it can be fuzzed again. Without them the run can only stop."""
    rows = pd.concat([events(70_000), events(70_000, 1).sort_values("lat")])
    geodp.Zones("z.json").add(lat=rows.lat.iloc[0], lon=rows.lon.iloc[0])
    said = cli("fuzz", "-", "-o", "-", "--radius", 500, *flags, input=rows.to_csv(index=False))
    if flags:
        assert said.exit_code == 0 and said.stdout.count("lat") == 1 and "shuffled" in said.stderr
    else:
        assert said.exit_code == 1 and said.stdout == "" and "fuzz from a file" in said.stderr.lower()


@pytest.mark.parametrize("to", ["csv", "jsonl", "parquet", "xlsx"])
def test_standard_output_holds_what_a_file_would(cli, to):
    events(50).to_csv("in.csv", index=False)
    geodp.Key.generate().save("key")
    Path(f"piped.{to}").write_bytes(
        cli("fuzz", "in.csv", "-o", "-", "--to", to, "--radius", 500, "--key-file", "key").stdout_bytes
    )
    cli("fuzz", "in.csv", "-o", f"out.{to}", "--radius", 500, "--key-file", "key")
    read = {"csv": pd.read_csv, "jsonl": partial(pd.read_json, lines=True), "xlsx": pd.read_excel}.get(
        to, pd.read_parquet
    )
    assert len(read(f"out.{to}")) == 50 and read(f"piped.{to}").equals(read(f"out.{to}"))


def test_a_geopackage_goes_to_standard_output_once_and_a_shapefile_never(cli):
    pd.concat([events(70_000), events(70_000, 1).sort_values("lat")]).to_csv("in.csv", index=False)
    said = cli("fuzz", "in.csv", "-o", "-", "--to", "gpkg", "--radius", 500)
    assert said.stdout_bytes.count(b"SQLite format 3") == 1 and "shuffled" in said.stderr
    said = cli("fuzz", "in.csv", "-o", "-", "--to", "shp", "--radius", 500)
    assert said.stdout == "" and "several files" in said.stderr


def test_a_time_that_goes_from_door_to_door_is_left_out():
    survey = make_log(800, users=800).assign(lat=np.linspace(48.1, 48.2, 800), lon=11.5).sample(frac=1, random_state=0)
    with pytest.warns(geodp.PrivacyWarning, match="next door"):
        assert list(geodp.fuzz_table(survey, privacy="500m")[0]) == ["user", "lat", "lon"]
    assert "time" in geodp.fuzz_table(survey, privacy="500m", keep="time")[0]


@pytest.mark.parametrize("format", ["csv", "gpkg"])
def test_files_that_are_grouped_by_place_are_merged(format):
    rows = events(2_000)
    for (north, east), group in rows.groupby([(rows.lat * 15).round(), (rows.lon * 10).round()]):
        Path(f"in/cell={north}_{east}").mkdir(parents=True)
        group.iloc[:, :: -1 if north % 2 else 1].to_csv(f"in/cell={north}_{east}/part.csv", index=False)
    receipt = geodp.fuzz_file("in", "out", privacy="500m", to=format)
    (written,) = Path("out").iterdir()
    lat = pd.read_csv(written).lat if format == "csv" else geopandas.read_file(written).geometry.y
    assert (receipt.shuffled, receipt.files, lat.between(47, 49).sum()) == (True, 1, 2_000)


def test_waypoints_are_shuffled_and_numbered_afresh_and_a_line_is_not():
    points = "".join(f'<wpt lat="{row.lat}" lon="{row.lon}"/>' for row in events(300).sort_values("lat").itertuples())
    line = "".join(f'<trkpt lat="{48 + n / 20}" lon="11.5"/>' for n in range(20))
    Path("in.gpx").write_text(f'<gpx version="1.1">{points}<trk><trkseg>{line}</trkseg></trk></gpx>')
    geodp.fuzz_file("in.gpx", "out.gpx", privacy="500m")
    lats = [point.latitude for point in gpxpy.parse(Path("out.gpx").read_text()).walk(only_points=True)]
    geodp.fuzz_file("in.gpx", "out.csv", privacy="500m")
    safe = pd.read_csv("out.csv").query("kind == 'waypoint'")
    assert len(lats) == 20 and lats == sorted(lats) and abs(spearmanr(safe.track, safe.lat)[0]) < 0.35


def test_a_warning_points_at_the_line_of_its_caller():
    """Python shows a warning once for each line, so one that pointed into geodp would be shown only once."""
    events().sort_values("lat").to_csv("in.csv", index=False)
    with pytest.warns(geodp.PrivacyWarning, match="shuffled") as caught:
        geodp.fuzz_file("in.csv", "out.csv", privacy="500m")
        geodp.Job(privacy="500m").fuzz_table(pd.read_csv("in.csv"))
    assert [warning.filename for warning in caught] == [__file__] * 2
