"""The policy and the key of someone who types only a radius. The data is synthetic."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from logs import make_log, places

import geodp
from geodp import synthetic

pytestmark = pytest.mark.filterwarnings("ignore::geodp.errors.GeodpWarning")
RNG = np.random.default_rng(0)
LOG = make_log().drop(columns="code")
EVENTS = make_log(5_000)[["time", "lat", "lon"]]
WALK = LOG.drop(columns="user").assign(lat=np.linspace(48.1, 48.2, 600), lon=np.linspace(11.5, 11.6, 600))


def policy_of(rows, **options):
    return geodp.fuzz_table(rows, **{"privacy": "500m"} | options)[1].policy


def revisits(sites, visits, jitter):
    rows = EVENTS.assign(email="").iloc[: sites * visits].copy()
    for name in ("lat", "lon"):
        rows[name] = np.tile(EVENTS[name][:sites], visits) + RNG.normal(0, jitter / 111_000, len(rows))
    return rows


@pytest.mark.parametrize(
    ("rows", "options", "policy"),
    [
        (LOG, {}, "trace"),
        (LOG, {"round_time": "7min"}, "trace"),
        (WALK, {}, "trace"),
        (WALK[::-1], {}, "trace"),
        (EVENTS, {}, "independent"),
        (LOG.drop(columns="time"), {}, "sticky"),
        (WALK.drop(columns="time"), {}, "sticky"),
        (LOG.assign(time=LOG.time.str[:10]), {}, "sticky"),
        (LOG, {"round_time": "1d"}, "trace"),
        (WALK.sample(frac=1, random_state=0), {}, "trace"),
        (LOG.assign(user=range(600)), {}, "sticky"),
        (LOG.assign(to_lat=np.roll(LOG.lat, 9), to_lon=np.roll(LOG.lon, 9)), {}, "sticky"),
        (LOG, {"privacy": geodp.Privacy.from_radius(500, limit=2_000)}, "sticky"),
        (LOG, {"privacy": geodp.Privacy.from_radius(500, 0.9)}, "sticky"),
        (LOG, {"privacy": geodp.Privacy(0.01)}, "sticky"),
        (revisits(40, 100, 15), {}, "sticky"),
        (revisits(10, 40, 0), {"privacy": "5km"}, "sticky"),
        (pd.concat([EVENTS[:700], revisits(1, 80, 10)[list(EVENTS)]]).sample(frac=1, random_state=0), {}, "sticky"),
        (revisits(1, 6, 0)[["lat", "lon"]], {}, "sticky"),
    ],
)
def test_the_default_policy_follows_the_rows(rows, options, policy):
    assert policy_of(rows, **options) == policy


def test_a_hidden_log_is_found_over_many_small_files(tmp_path, cli):
    (tmp_path / "in").mkdir()
    for day in range(20):
        revisits(30, 1, 10).to_csv(tmp_path / f"in/{day}.csv", index=False)
    said = cli("fuzz", tmp_path / "in", "-o", tmp_path / "out", "--radius", 500).stderr
    assert "sticky noise" in said and "--policy independent gives better counts" in said


def test_files_that_each_hold_one_moment_are_one_log(tmp_path):
    (tmp_path / "in").mkdir()
    log, key = make_log(100, step="10s").assign(lat=np.linspace(48.1, 48.2, 100), lon=11.5), geodp.Key.generate()
    for start in range(0, 100, 5):
        log[start : start + 5].to_csv(tmp_path / f"in/{start}.csv", index=False)
    assert geodp.fuzz_file(tmp_path / "in", tmp_path / "out", privacy="500m", key=key).policy == "trace"
    released = pd.concat(map(pd.read_csv, (tmp_path / "out").iterdir())).sort_values("time")
    assert list(released.lat) == list(geodp.fuzz_table(log, privacy="500m", key=key)[0].sort_values("time").lat)


def test_several_peoples_tracks_without_an_id_are_not_joined_into_one():
    times = pd.date_range("2024-05-01", periods=30_000, freq="s")
    one = pd.DataFrame({"time": times, "lat": np.linspace(48.1, 48.2, 30_000), "lon": 11.5})
    both = pd.concat([one, one.assign(lon=11.9)], ignore_index=True)
    safe, receipt = geodp.fuzz_table(both, privacy="500m", keep_order=True)
    assert receipt.policy == "trace" and (abs(safe.lon - both.lon) < 0.05).all()


@pytest.mark.parametrize("options", [{}, {"round_time": "1h"}, {"round_time": "1h", "policy": "trace"}])
def test_rows_that_are_not_one_movers_are_not_put_on_each_others_reports(options):
    """Three clerks enter addresses all over a city."""
    rows = make_log(600, users=3, step="15s")
    safe, receipt = geodp.fuzz_table(rows, privacy="500m", **options)
    arrays = geodp.fuzz(lat=rows.lat, lon=rows.lon, time=rows.time, privacy="500m")
    assert receipt.policy == "trace" and max(abs(safe.lat - rows.lat).max(), abs(arrays.lat - rows.lat).max()) < 0.02
    with pytest.warns(geodp.PrivacyWarning, match="far from their positions"):
        geodp.fuzz_table(rows, privacy="500m", policy="trace")


def test_another_kind_of_file_changes_no_other_files_reports(tmp_path):
    (tmp_path / "in").mkdir()
    walk, key = WALK.assign(user=1, time=make_log(step="10s").time), geodp.Key.generate()
    walk.to_csv(tmp_path / "in/munich.csv", index=False)
    geodp.fuzz_file(tmp_path / "in", tmp_path / "one", privacy="500m", key=key)
    LOG.assign(user=2, to_lat=np.roll(LOG.lat, 9), to_lon=np.roll(LOG.lon, 9)).to_csv(
        tmp_path / "in/trips.csv", index=False
    )
    walk.assign(lat=walk.lat + 4).to_csv(tmp_path / "in/north.csv", index=False)  # the same id, at the same time
    geodp.fuzz_file(tmp_path / "in", tmp_path / "all", privacy="500m", key=key)
    (first,) = (tmp_path / "one").iterdir()
    assert first.read_text() == (tmp_path / "all" / first.name).read_text()
    assert sorted(round(pd.read_csv(path).lat.mean()) for path in (tmp_path / "all").iterdir()) == [48, 48, 52]


@pytest.mark.parametrize(("nights", "policy"), [(30, "sticky"), (1, "independent")])
def test_a_hidden_log_is_found_though_its_first_rows_hold_no_one_often(nights, policy):
    homes = np.tile(RNG.uniform([48, 11], [49, 12], (150_000 // nights, 2)), (nights, 1))
    rows = pd.DataFrame(homes + RNG.normal(0, 1.3e-4, homes.shape), columns=["lat", "lon"])
    assert (policy_of(rows[:19_000]), policy_of(rows)) == ("independent", policy)


def test_a_crowd_takes_neither_the_advisers_columns_nor_independent_rows_of_one_user():
    city = synthetic.city(3_000)
    rows = pd.DataFrame({"user": range(300), "lat": city.lat[:300], "lon": city.lon[:300], "kind": ["a", "b"] * 150})
    crowd = {"privacy": "300m", "crowd": 20, "population": pd.DataFrame({"lat": city.lat[300:], "lon": city.lon[300:]})}
    assert "kind" in geodp.fuzz_table(rows, privacy="300m", strict=False)[0]
    assert "kind" not in geodp.fuzz_table(rows, strict=False, **crowd)[0]
    assert geodp.fuzz_table(rows, policy="independent", **crowd)[1].rows == 300
    with pytest.raises(geodp.DataError, match="several rows"):
        geodp.fuzz_table(rows.assign(user=rows.user // 2), policy="independent", **crowd)
    with pytest.raises(geodp.DataError, match="several rows"):
        geodp.fuzz(lat=rows.lat, lon=rows.lon, user=rows.user // 2, policy="independent", **crowd)


@pytest.mark.parametrize("policy", ["sticky", "trace"])
def test_a_place_keeps_its_report_from_run_to_run_and_a_user_gets_a_new_pseudonym(policy):
    first, second, forgotten = (
        geodp.fuzz_table(LOG, privacy="500m", policy=policy, new_key=n == 2)[0] for n in range(3)
    )
    arrays = geodp.fuzz(lat=LOG.lat, lon=LOG.lon, user=LOG.user, time=LOG.time, privacy="500m", policy=policy)
    assert (places(first) == places(second)).all() and (first.lat == arrays.lat).all()
    assert not set(first.user) & set(second.user) and (places(first) == places(forgotten)).sum() < 5


def test_only_runs_that_need_the_kept_key_touch_the_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GEODP_STATE", str(tmp_path / "state"))
    first, second = (geodp.fuzz_table(EVENTS[:99], privacy="500m")[0] for _ in range(2))
    geodp.fuzz(lat=48.1, lon=11.5, user="ann", privacy="500m", rng=np.random.default_rng(0))
    policy_of(LOG, new_key=True), policy_of(LOG, key=geodp.Key.generate())
    assert (places(first) == places(second)).sum() < 5 and not (tmp_path / "state").exists()
    policy_of(LOG)
    (kept,) = (tmp_path / "state").iterdir()
    assert os.name != "posix" or kept.stat().st_mode & 0o077 == 0
    kept.write_text("damaged")
    with pytest.raises(geodp.DataError, match="Restore it"):
        policy_of(LOG)


def test_a_run_stops_if_its_key_cannot_be_kept(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)
    monkeypatch.setenv("GEODP_STATE", "log.csv/state")
    result = cli("fuzz", "log.csv", "-o", "out.csv", "--radius", 500)
    assert result.exit_code == 1 and "--key-file" in result.stderr and not Path("out.csv").exists()


@pytest.mark.parametrize(
    ("other", "policy"),
    [
        (EVENTS[:500], "sticky"),
        (EVENTS[:500][::-1], "sticky"),
        (EVENTS[1:500].sample(frac=1, random_state=0), "sticky"),
        (EVENTS[300:450], "sticky"),
        (EVENTS[:2000], "sticky"),
        (EVENTS[500:1000], "independent"),
    ],
)
def test_one_table_in_two_formats_gives_its_places_one_report(tmp_path, other, policy):
    (folder := tmp_path / "export").mkdir()
    EVENTS[:500].to_csv(folder / "events.csv", index=False)
    other.to_json(folder / "events.json", orient="records")
    receipt = geodp.fuzz_file(folder, tmp_path / "safe", privacy="500m", to="csv")
    first, second = (pd.read_csv(path) for path in (tmp_path / "safe").iterdir())
    shared = set(zip(first.lat, first.lon, strict=True)) & set(zip(second.lat, second.lon, strict=True))
    fewest = min(len(frame.drop_duplicates(["lat", "lon"])) for frame in (first, second))
    assert receipt.policy == policy and len(shared) == (fewest if policy == "sticky" else 0)
