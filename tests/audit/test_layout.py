"""The order of a release's rows, the names of its files, and folders and zips. All data is synthetic and seeded."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import geodp
from geodp import synthetic
from geodp.audit import audit_files, audit_tables
from geodp.audit.inputs import Options, read_fuzzed
from geodp.audit.matching import Sides
from geodp.noise import geodesy

KEY = geodp.Key(bytes(range(32)))


def noisy(frame, seed=0):
    """Another tool's release, with the rows where they were."""
    reports = geodp.fuzz(lat=frame.lat, lon=frame.lon, privacy="500m", rng=np.random.default_rng(seed))
    return frame.assign(lat=reports.lat, lon=reports.lon)


def placed(north, east, **more):
    lat, lon = geodesy.step(-33.9, 151.1, np.asarray(north, float), np.asarray(east, float))
    return pd.DataFrame({"lat": lat.round(6), "lon": lon.round(6), **more})


def scattered(rows, side=8000, seed=0, **more):
    return placed(*np.random.default_rng(seed).uniform(0, side, (2, rows)), **more)


def by_street():
    rng = np.random.default_rng(0)
    start = np.repeat(rng.uniform(0, 8000, 30) + 1j * rng.uniform(0, 8000, 30), 20)
    houses = start + 12 * np.tile(np.arange(20), 30) * np.repeat(np.exp(2j * np.pi * rng.random(30)), 20)
    return placed(houses.real, houses.imag)


def kinds(report):
    return [advice.kind for advice in report.advice]


SORTED = {
    "by street": by_street,
    "by latitude": lambda: scattered(600).sort_values("lat"),
    "by longitude, a few rows": lambda: scattered(120, 2000).sort_values("lon"),
    "with ids": lambda: scattered(600, user=np.arange(600)).sort_values("lat"),
    "with one date": lambda: scattered(600, time="2024-05-01").sort_values("lat"),
    "a few users' visits": lambda: scattered(
        600, user=np.arange(600) % 5, time=pd.date_range("2024", periods=600, freq="h")
    ).sort_values("lat"),
}


@pytest.mark.parametrize("kind", SORTED)
def test_an_order_that_tells_the_place_is_found_and_shuffling_mends_it(kind):
    frame = SORTED[kind]().reset_index(drop=True)
    report = audit_tables(frame, noisy(frame), privacy="500m")
    assert (report.verdict, kinds(report)[0]) == ("recoverable", "order")
    assert report.order.error_m < 0.7 * report.order.shuffled_m and "--keep-order" in report.advice[0].remedy
    assert not {"tracks", "one_user"} & set(kinds(report))
    frame = frame.sample(frac=1, random_state=0)
    assert audit_tables(frame, noisy(frame), privacy="500m").order is None


@pytest.mark.parametrize(
    "more", [{}, {"user": np.arange(600) % 50, "time": pd.date_range("2024", periods=600, freq="h")}]
)
def test_an_order_that_tells_where_trips_end_is_found(more):
    trips = scattered(600).add_prefix("start_").join(scattered(600, seed=1).add_prefix("end_")).assign(**more)
    for frame, is_found in ((trips.sort_values("end_lat"), True), (trips, False)):
        safe, receipt = geodp.fuzz_table(frame, privacy="500m", key=KEY, keep_order=True)
        assert ("order" in kinds(audit_tables(frame, safe, receipt=receipt))) == is_found


def test_the_axis_of_the_order_is_named():
    frame = SORTED["by latitude"]()
    assert audit_tables(frame, noisy(frame)).order.axis == "north to south"


@pytest.mark.parametrize(("rows", "side"), [(20, 50), (40, 300), (400, 50), (400, 600)])
def test_a_mean_that_gains_in_any_order_is_not_the_orders_fault(rows, side):
    """Each case would fail less than once in a thousand seeds."""
    frame = scattered(rows, side)
    assert audit_tables(frame, noisy(frame), privacy="500m").order is None


@pytest.mark.parametrize("columns", [["user", "time", "lat", "lon"], ["time", "lat", "lon"]])
def test_a_log_in_time_order_is_left_to_the_attack_on_tracks(columns):
    log = synthetic.commutes(users=2 if "user" in columns else 1, days=1, every="2min").to_pandas()[columns]
    report = audit_tables(log, noisy(log), privacy="500m")
    assert report.order is None and "tracks" in kinds(report)


def walks(count=6, timed=True):
    """Equally long, at the same times, and so near each other that only their rows tell them apart."""
    steps = 40 * np.arange(30) * np.exp(2j * np.pi * np.arange(count) / count)[:, None]
    times = {"time": pd.date_range("2024-05-01 07:00", periods=30, freq="min")} if timed else {}
    return [placed(path.real, path.imag, **times) for path in steps]


def write(folder, frames):
    for name, frame in frames.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(folder / name, index=False)
    return folder


@pytest.mark.parametrize("timed", [True, False])
def test_files_are_paired_by_what_they_hold(tmp_path, timed):
    frames = walks(timed=timed)
    write(tmp_path / "in", {f"walk {n}.csv": frame for n, frame in enumerate(frames)})
    write(tmp_path / "out", {f"{(5 * n + 2) % 6}.csv": noisy(frame, n) for n, frame in enumerate(frames)})
    report = audit_files(tmp_path / "in", tmp_path / "out", privacy="500m")
    assert (report.matched_rows, report.displacement[0].problems, report.kept_names) == (180, (), 0)
    sides = Sides(tmp_path / "in", read_fuzzed(tmp_path / "out", Options()), Options())
    assert ((5 * sides.original.files[sides.match[0]] + 2) % 6 == sides.release.files[sides.match[1]]).all()


def test_rows_that_cannot_be_matched_are_still_read_for_a_comparison():
    frame = scattered(100)
    assert geodp.compare(frame, noisy(frame)[::-1]).rows == {"true": 100, "fuzzed": 100, "matched": 0}


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        ("Run from 12 Elm Road {n}.csv", "Run from 12 Elm Road {n}.csv", 3),
        ("Run from 12 Elm Road {n}.csv", "fuzzed_run_from_12_elm_road_{n}.csv", 3),
        ("ann@example.org/{n}.csv", "ann@example.org/{n}.csv", 3),
        ("1098765432{n}.csv", "1098765432{n}.csv", 3),
        ("Run from 12 Elm Road {n}.csv", "{n}.csv", 0),
        ("000{n}.csv", "000{n}.csv", 0),
        ("{n}/20240501070000.csv", "{n}/20240501070000.csv", 0),
    ],
)
def test_true_names_of_files_are_found_and_never_shown(tmp_path, before, after, kept):
    write(tmp_path / "in", {before.format(n=n): frame for n, frame in enumerate(walks(3))})
    write(tmp_path / "out", {after.format(n=n): noisy(frame, n) for n, frame in enumerate(walks(3))})
    report = audit_files(tmp_path / "in", tmp_path / "out")
    assert (report.kept_names, "names" in kinds(report)) == (kept, bool(kept))
    assert not any(word in f"{report.to_dict()}{report.to_html()}" for word in ("Elm", "example", "1098765432"))


def zipped(folder):
    with zipfile.ZipFile(folder.with_suffix(".zip"), "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder))
    return folder.with_suffix(".zip")


def test_zips_several_inputs_and_files_without_positions(tmp_path, cli):
    frames = walks(4)
    first = write(tmp_path / "export", {"activities/1.csv": frames[0], "activities/2.csv": frames[1]})
    (first / "activities.csv").write_text("Activity ID,Activity Name,Distance\n1,Morning Run,5.2\n")
    (first / "notes.txt").write_text("Some words,\nand no table.\n")
    more = write(tmp_path / "more", {"3.csv": frames[2], "4.csv": frames[3]})
    out = write(tmp_path / "out", {f"{9 - n}.csv.gz": noisy(frame, n) for n, frame in enumerate(frames)})
    result = cli("audit", zipped(first), more / "3.csv", more / "4.csv", zipped(out), "--radius", "500m")
    assert (result.exit_code, "matched, of 120" in " ".join(result.stdout.split())) == (0, True)
    pd.DataFrame({"centre": [f"{frames[0].lat[9]:.6f} {frames[0].lon[9]:.6f}"]}).to_csv(out / "about.md.gz")
    (leak,) = audit_files([first, more], zipped(out)).leaks
    assert (leak.kind, leak.place) == ("text", "part 5 of the archive, line 2")
