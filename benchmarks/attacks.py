"""The attack figures of docs/routes.md and docs/audit.md, and the audit's cost on a million rows.

Run: python benchmarks/attacks.py [tracks] [homes] [doors] [zones] [columns] [scale] [--data FOLDER]

An *oracle* is an attacker who is told each user's lattice and the cell of every report, which is the most that decoding
the reports could give.

The tracks are those of users 000 to 010 in Microsoft Research's GeoLife GPS Trajectories, as one CSV with the columns
uid, time, lat and lon, at FOLDER/points/geolife_11users.csv.gz. All else is synthetic.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse
from scipy.signal import fftconvolve
from scipy.sparse import csgraph
from scipy.special import softmax

import geodp
from geodp import synthetic
from geodp.audit import columns, geometry, homes, recovery, tracks, zones
from geodp.noise import geodesy, pseudonyms
from geodp.noise.policies import make_policy
from geodp.noise.policies.sticky import Lattice
from geodp.noise.policies.trace import settle

PRIVACY = geodp.Privacy.from_radius(500)
POLICIES = ("independent", "sticky", "trace")
JITTER_M = 15
START = 19_844 * 86400.0  # midnight on 1 May 2024
TOWN = (47.0, 8.0)
TRIPS = (0, 1, 3, 10, 30, 100)
NIGHTS = (1, 30, 365)
FIXES_A_NIGHT = 240  # one every 2 minutes, for 8 hours


class Release:
    """A log's reports under a new key, and what an oracle is told of them. Rows are sorted by user and time."""

    def __init__(self, policy, lat, lon, user, time, rng):
        key, self.law = geodp.Key(rng.bytes(32)), make_policy(PRIVACY, policy)
        timed = {"time": time} if self.law.step else {}
        fuzzed = geodp.fuzz(lat=lat, lon=lon, privacy=PRIVACY, policy=policy, user=user, key=key, **timed)
        self.reports = geometry.to_xyz(fuzzed.lat, fuzzed.lon)
        self.knots = np.flatnonzero(
            geometry.run_starts(user, time // self.law.step) if self.law.step else np.ones(len(user))
        )
        if self.law.cell:
            lattice, user = Lattice(self.law, key), user[self.knots]
            self.offsets = np.array(lattice.offsets(pseudonyms.tags(key, "user", map(str, range(user.max() + 1))))).T
            cells = np.array(lattice.cells(lat[self.knots], lon[self.knots], self.offsets[user].T), np.int32)
            if self.law.step:
                settle((user << 40) + (time[self.knots] // self.law.step).astype(np.int64), cells)
            self.cells = cells.T
            self.centres = (self.cells - self.offsets[user] + 0.5) * self.law.cell


def track_figures(data, keys):
    path = data / "points" / "geolife_11users.csv.gz"
    if not path.is_file():
        print(f"tracks: skipped, since {path} is absent. Pass --data FOLDER.")
        return
    log = pd.read_csv(path, dtype={"uid": str}, parse_dates=["time"]).sort_values(["uid", "time"])
    user, time = pd.factorize(log.uid)[0], log.time.to_numpy("datetime64[s]").astype(float)
    lat, lon = log.lat.to_numpy(), log.lon.to_numpy()
    truth = geometry.to_xyz(lat, lon)
    print(f"GeoLife, {len(log):,} rows, radius 500 m. Median error in metres: median (least to most) of {keys} keys")
    linked = (np.diff(user) == 0) & (abs(np.diff(time)) <= 300)
    for policy in POLICIES:
        runs = []
        for seed in range(keys):
            release = Release(policy, lat, lon, user, time, np.random.default_rng(seed))
            fits = tracks.recover(user, time, release.reports, truth, release.law)
            fuzzed_length, true_length = (
                geometry.length(np.diff(xyz, axis=0))[linked].sum() for xyz in (release.reports, truth)
            )
            runs.append(
                {attack: fit.error for attack, fit in fits.items()}
                | {"best attack": min(fit.error for fit in fits.values())}
                | ({"oracle": track_oracle(release, user, time, truth)} if release.law.cell else {})
                | {"95% error": np.quantile(geometry.length(release.reports - truth), 0.95)}
                | {"length / true": fuzzed_length / true_length}
            )
        for name, values in pd.DataFrame(runs).items():
            print(f"  {policy:12}{name:17}{values.median():7.2f} ({values.min():.2f} to {values.max():.2f})")
    real_zone_figures(log)


def track_oracle(release, user, time, truth):
    """The median error of the smoothest path through the true cells, polished as the attack's is."""
    rows = recovery.SortedReports(user, time, release.reports)
    knots = recovery.KnotLog(rows, release.law.step) if release.law.step else None
    log = knots.log if knots else rows
    graph = recovery.Graph(log, release.law)
    centres = release.centres[geometry.group_rows(log.user, *log.reports.T)[1]]
    path = recovery.through_faces(graph, centres, np.zeros(len(centres)), release.law.cell)
    path = knots.at_rows(path) if knots else path
    paths = (path, *(recovery.pull_together(path, width) for width in (50, 100)))
    return min(np.median(geometry.length(geometry.onto_ellipsoid(one) - truth)) for one in paths)


def home_figures(count):
    print(f"{count} synthetic homes, a fix every 2 min for 8 h a night, radius 500 m. Median error (share within 50 m)")
    print(f"  {'jitter':12}{'policy':13}{'attack':8}" + "".join(f"{f'{n} nights':>14}" for n in NIGHTS) + "  changes")
    for kind, policy in product(("Gaussian", "Student t"), POLICIES):
        rng = np.random.default_rng(0)
        runs = pd.DataFrame([one_home(kind, policy, rng) for _ in range(count)])
        for attack in ("mean", "oracle")[: 1 + (policy != "independent")]:
            errors = (runs[attack, nights] for nights in NIGHTS)
            figures = "".join(f"{error.median():7.0f} ({np.mean(error <= 50):4.0%})" for error in errors)
            print(f"  {kind:12}{policy:13}{attack:8}{figures}{runs['changes'].mean():9.2f}", flush=True)


def one_home(kind, policy, rng):
    """Each attack's error by the number of nights, and how often the report changes in a night."""
    home, fixes = (rng.uniform(-60, 60), rng.uniform(-170, 170)), NIGHTS[-1] * FIXES_A_NIGHT
    jitter = rng.normal(0, JITTER_M, (2, fixes)) / (1 if kind == "Gaussian" else np.sqrt(rng.chisquare(3, fixes) / 3))
    night, fix = np.divmod(np.arange(fixes), FIXES_A_NIGHT)
    time = START + 86400.0 * night + 120 * fix
    release = Release(policy, *geodesy.step(*home, *jitter), np.zeros(fixes, int), time, rng)
    place = geometry.to_xyz(*np.array(home)[:, None])[0]
    guesses = {("mean", nights): release.reports[night < nights].mean(axis=0) for nights in NIGHTS}
    if release.law.cell:
        # Settling leaves the first and the last knot of a night as they were, and erases nearly all that the rest say.
        fair = np.isin(fix, [0, FIXES_A_NIGHT - 1]) if release.law.step else fix >= 0
        guesses |= home_oracle(release, kind, release.cells[fair], night[fair])
    changes = np.count_nonzero(np.diff(release.reports[:, 0].reshape(-1, FIXES_A_NIGHT))) / NIGHTS[-1]
    errors = {name: geometry.length(geometry.onto_ellipsoid(guess[None])[0] - place) for name, guess in guesses.items()}
    return errors | {"changes": changes}


def home_oracle(release, kind, cells, night):
    """The mean of the posterior for the home, given how many fixes fell in each cell and the law of the jitter."""
    side, offset = release.law.cell, release.offsets[0]
    number, first = geometry.group_rows(*cells.T)
    middle = geodesy.from_ecef(*((cells[first[np.bincount(number).argmax()]] - offset + 0.5) * side))
    north, east = np.mgrid[-100:101, -100:101] * side / 80
    ground = geometry.to_xyz(*geodesy.step(*middle, north.ravel(), east.ravel()))
    squares = (north**2 + east**2) / JITTER_M**2
    kernel = np.exp(-squares / 2) if kind == "Gaussian" else (1 + squares / 3) ** -2.5
    under = np.floor(ground / side + offset)
    patches = np.array([(under == cell).all(axis=1).reshape(north.shape) for cell in cells[first]], float)
    chances = fftconvolve(patches, kernel[None] / kernel.sum(), "same", axes=(1, 2)).reshape(len(first), -1)
    counts = {nights: np.bincount(number[night < nights], minlength=len(first)) for nights in NIGHTS}
    return {("oracle", n): softmax(counts[n] @ np.log(np.maximum(chances, 1e-12))) @ ground for n in NIGHTS}


def door_figures(count):
    print(f"{count} synthetic doors under trace, runs at 3 m/s along streets. Median error (share within 50 m)")
    rng, results = np.random.default_rng(0), defaultdict(list)
    for _ in range(count):
        town, centre = Town(rng), complex(*geodesy.offset(*TOWN, *zone_centre(*TOWN, rng)))
        routes = [town.trip(rng) for _ in range(100)]
        for label, zone in (("no zone", None), ("zone of 700 m", centre)):
            for attack, errors in door_attacks(town, routes, zone, rng).items():
                results[f"{label}, {attack}"].append(errors)
    for name, errors in results.items():
        figures = (
            f"{n:5} recordings:{e.median():4.0f} ({np.mean(e <= 50):4.0%})" for n, e in pd.DataFrame(errors).items()
        )
        print(f"  {name:34}{''.join(figures)}")


def door_attacks(town, routes, zone, rng):
    """The error by the number of recordings, for someone who knows the streets, the pace and each run's goal.

    A corner is the likelier, the better the quickest way from it to each goal fits that run's first knots.
    """

    def outside(path):
        return path if zone is None else path[abs(path - zone) > 700]

    def to_xyz(path):
        return geometry.to_xyz(*geodesy.step(*TOWN, path.real.ravel(), path.imag.ravel())).reshape(*path.shape, 3)

    paths = [outside(town.fixes(route, rng)) for route in routes]
    run = np.repeat(np.arange(len(paths)), [len(path) for path in paths])
    fix = np.arange(len(run)) - np.searchsorted(run, run)
    path, time = np.concatenate(paths), START + 86400.0 * run + 10 * (fix + rng.integers(12, size=len(paths))[run])
    release = Release("trace", *geodesy.step(*TOWN, path.real, path.imag), 0 * run, time, rng)
    early = fix[release.knots] < 60
    knots, centres = release.knots[early], release.centres[early]
    middle = complex(*geodesy.offset(*TOWN, *geodesy.from_ecef(*release.reports[0]))) if zone is None else zone
    spots = np.flatnonzero(abs(town.corners - middle) <= (800 if zone is None else 500))
    toward = csgraph.dijkstra(town.graph, False, [route[-1] for route in routes], return_predecessors=True)[1]
    expected = np.empty((len(spots), len(knots)), complex)
    for (row, spot), number in product(enumerate(spots), range(len(routes))):
        way = [spot]
        while (corner := toward[number, way[-1]]) >= 0:
            way.append(corner)
        own = run[knots] == number
        expected[row, own] = outside(town.fixes(way, None)).take(fix[knots[own]], mode="clip")
    expected = to_xyz(expected)
    misfits = {
        "street map": np.minimum(geometry.length(expected - release.reports[knots]), 700) ** 2 / (2 * 300**2),
        "street map, oracle": np.log1p(
            geometry.length(np.maximum(abs(expected - centres) - release.law.cell / 2, 0)) / 50
        ),
    }
    prior = 0 if zone is None else -PRIVACY.epsilon * abs(town.corners[spots] - zone)
    return {
        name: {n: abs(softmax(prior - misfit[:, run[knots] < n].sum(axis=1)) @ town.corners[spots]) for n in (10, 100)}
        for name, misfit in misfits.items()
    }


class Town:
    """An uneven grid of 120 m blocks around a home, with quick and slow streets, and some that are shut."""

    SIDE = 55

    def __init__(self, rng):
        side, self.home = self.SIDE, self.SIDE**2 // 2
        row, column = np.divmod(np.arange(side**2), side)
        corners = 120 * (row + 1j * column) + [1, 1j] @ rng.normal(0, 20, (2, side**2))
        self.corners = corners - corners[self.home]
        start = np.r_[np.flatnonzero(column < side - 1), np.flatnonzero(row < side - 1)]
        end = start + np.repeat([1, side], len(start) // 2)
        slowness = rng.uniform(1, 1.6, 2 * side)[np.where(end - start == 1, row[start], side + column[start])]
        cost = abs(corners[start] - corners[end]) * slowness * np.where(rng.random(len(start)) < 0.12, 100, 1)
        self.graph = sparse.csr_array((cost, (start, end)), shape=(side**2, side**2))

    def trip(self, rng):
        """The corners on the way to a place 2 to 3 km off. Each block seems a little longer or shorter each day."""
        graph = self.graph.copy()
        graph.data *= rng.lognormal(0, 0.2, graph.nnz)
        previous = csgraph.dijkstra(graph, directed=False, indices=self.home, return_predecessors=True)[1]
        route = [rng.choice(np.flatnonzero(abs(abs(self.corners) - 2500) < 500))]
        while route[-1] != self.home:
            route.append(previous[route[-1]])
        return np.array(route[::-1])

    def fixes(self, route, rng):
        """One every 30 m, as north + i·east. With `rng`, they have GPS error."""
        path = self.corners[route]
        along = np.r_[0, np.cumsum(abs(np.diff(path)))]
        path = np.interp(np.arange(0, along[-1], 30), along, path)
        return path + [1, 1j] @ rng.normal(0, 4, (2, len(path))) if rng else path

    def map_attack(self, routes, centre, radius):
        """The error, by the number of trips, of someone who knows every street and how quick it is.

        A corner is the likelier, the smaller the detour from it through each trip's exit to that trip's goal.
        """
        spots = np.flatnonzero(abs(self.corners - centre) <= 500)
        exits = [route[np.argmax(abs(self.corners[route] - centre) > radius)] for route in routes]
        goals = [route[-1] for route in routes]
        cost = csgraph.dijkstra(self.graph, directed=False, indices=np.r_[spots, exits])
        from_spots, onward = cost[: len(spots)], cost[len(spots) :][np.arange(len(goals)), goals]
        detours = from_spots[:, exits] + onward - from_spots[:, goals]
        prior = -PRIVACY.epsilon * abs(self.corners[spots] - centre)
        beliefs = {trips: softmax(prior - detours[:, :trips].sum(axis=1) / 50) for trips in TRIPS}
        return {trips: abs(belief @ self.corners[spots]) for trips, belief in beliefs.items()} | {0: abs(centre)}


def open_country(rng):
    """A path that sets out in any direction, and bends by about 3 degrees every 30 m."""
    return np.cumsum(30 * np.exp(1j * (rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.06, 90)))))


def heading_attack(truth, time, centre, radius, policy, rng):
    """The audit's error by the number of trips, for one user's rows."""
    track = np.zeros(len(time), int)
    zone = zones.Zone(*centre, 500, radius, np.arange(len(time)))
    kept = ~zones.rows_inside([zone], truth[None])
    reports = np.where(kept, truth, np.nan)
    if policy == "trace":
        rows = {"lat": truth[0, kept], "lon": truth[1, kept], "time": time[kept], "user": track[kept]}
        fuzzed = geodp.fuzz(**rows, privacy=PRIVACY, policy=policy, rng=rng)
        reports[:, kept] = fuzzed.lat, fuzzed.lon
    found = zones.attack([zone], zones.Routes(truth, reports, track, time, 500 * (policy == "trace")))
    return {min(trips, 100): error for trips, error in found.error_m.items()}


def zone_centre(lat, lon, rng):
    centre = geodp.fuzz(lat=[lat], lon=[lon], privacy=geodp.Privacy.from_radius(500, limit=500), rng=rng)
    return centre.lat[0], centre.lon[0]


def zone_figures(count):
    print(f"{count} synthetic homes in zones. Median error in metres, by the number of trips")
    rng, results = np.random.default_rng(0), defaultdict(list)
    for _ in range(count):
        town, centre = Town(rng), zone_centre(*TOWN, rng)
        routes = [town.trip(rng) for _ in range(100)]
        grounds = {
            "open country": [open_country(rng) for _ in range(100)],
            "streets": [town.fixes(route, rng) for route in routes],
        }
        for ground, paths in grounds.items():
            time = START + np.concatenate([86400.0 * day + 10 * np.arange(len(path)) for day, path in enumerate(paths)])
            path = np.concatenate(paths)
            truth = np.array(geodesy.step(*TOWN, path.real, path.imag))
            for radius, policy in ((700, "exact"), (1200, "exact"), (700, "trace")):
                results[f"{ground}, {radius} m, {policy}"].append(
                    heading_attack(truth, time, centre, radius, policy, rng)
                )
        for radius in (700, 1200):
            errors = town.map_attack(routes, complex(*geodesy.offset(*TOWN, *centre)), radius)
            results[f"street map, {radius} m, exact"].append(errors)
    for name, errors in results.items():
        errors = pd.DataFrame(errors)
        figures = "".join(f"{trips:>5}: {errors[trips].median():3.0f}" for trips in TRIPS)
        print(f"  {name:28}{figures}   within 50 m at last: {np.mean(errors[100] <= 50):.0%}")


def real_zone_figures(log, draws=10):
    """A zone around the place where each user stops most."""
    rng, results = np.random.default_rng(0), defaultdict(list)
    for _, rows in log.groupby("uid"):
        truth, time = rows[["lat", "lon"]].to_numpy().T, rows.time.to_numpy("datetime64[s]").astype(float)
        user, xyz = np.zeros(len(time), int), geometry.to_xyz(*truth)
        home = geodesy.from_ecef(*homes.find_homes(user, xyz, homes.stop_rows(user, time, truth))[0][0])
        for _ in range(draws):
            errors = heading_attack(truth, time, zone_centre(*home, rng), 700, "exact", rng)
            results["trips"].append(max(errors))
            results["centre alone"].append(errors[0])
            results["all trips"].append(errors[max(errors)])
    print(f"GeoLife, exact outside a zone of 700 m, {draws} zones for each user: median (least to most)")
    for name, values in results.items():
        print(f"  {name:14}{np.median(values):5.0f} ({min(values):.0f} to {max(values):.0f})")


def column_figures(count):
    print(f"Line-ups of {count} synthetic towns of 2,000 rows in 4 km × 4 km: median gain, and how often it narrows")
    results = {}
    for seed in range(count):
        rng = np.random.default_rng(seed)
        north, east = rng.uniform(0, 4000, (2, 2000))
        truth = np.array(geodesy.step(*TOWN, north, east))
        fuzzed = geodp.fuzz(lat=truth[0], lon=truth[1], privacy=PRIVACY, rng=rng)
        degrees, row, never = np.array([truth, [fuzzed.lat, fuzzed.lon]]), np.arange(2000), np.full(2000, np.nan)
        rows = geometry.MatchedRows(row, row, 0 * row, degrees, never, never, never, geometry.laplace(500))
        labels = rng.permutation(10**5)
        cells = {
            f"{side} m squares": labels[(north // side * 100 + east // side).astype(int)] for side in (120, 500, 1000)
        }
        for name, values in (cells | {"noise": rng.normal(size=2000)}).items():
            column = columns.ColumnValues(pa.array(values).cast(pa.string()))
            results.setdefault(name, []).append(columns.line_up({name: column}, rows)[name])
    for name, found in results.items():
        print(
            f"  {name:16}{np.median([one.gain for one in found]):6.2f}{sum(one.narrows for one in found):5} of {count}"
        )


def scale_figures():
    print("A synthetic CSV of 1,008,000 rows and 500 users: CPU seconds and peak memory of `geodp audit`")
    with tempfile.TemporaryDirectory() as folder:
        original = Path(folder, "log.csv")
        original.write_text(synthetic.commutes(users=500, days=14).to_csv())
        for policy in POLICIES:
            fuzzed = Path(folder, f"{policy}.csv")
            geodp.fuzz_file(original, fuzzed, privacy=PRIVACY, policy=policy, key=geodp.Key.generate())
            command = [sys.executable, "-m", "geodp", "audit", original, fuzzed]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                verdict = process.stdout.read().partition("\n")[0]
                usage = os.wait4(process.pid, 0)[2]
            megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"  {policy:12}{usage.ru_utime + usage.ru_stime:5.1f} s {megabytes:6.0f} MB  {verdict}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="tracks, homes, doors, zones, columns or scale; all by default")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the folder of real data")
    parser.add_argument("--keys", type=int, default=5, help="keys for each track figure")
    parser.add_argument("--homes", type=int, default=100, help="homes for each home figure")
    options = parser.parse_args()
    parts = {
        "tracks": lambda: track_figures(options.data, options.keys),
        "homes": lambda: home_figures(options.homes),
        "doors": lambda: door_figures(options.homes),
        "zones": lambda: zone_figures(options.homes),
        "columns": lambda: column_figures(options.homes),
        "scale": scale_figures,
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"{unknown.pop()} is not one of: {', '.join(parts)}")
    for name in options.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
