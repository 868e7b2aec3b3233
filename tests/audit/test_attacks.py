"""The estimators, on synthetic arrays. Every random draw is seeded."""

import numpy as np
import pytest

import geodp
from geodp import synthetic
from geodp.audit import displacement, geometry, homes, linkage, recovery, tracks
from geodp.noise import geodesy
from geodp.noise.policies import make_policy

PRIVACY = geodp.Privacy.from_radius(500)


def fuzzed(lat, lon, policy, seed=0, user=None, privacy=PRIVACY, decimals=5):
    rng = np.random.default_rng(seed)
    reports = geodp.fuzz(lat=lat, lon=lon, privacy=privacy, policy=policy, user=user, rng=rng, decimals=decimals)
    return np.array([reports.lat, reports.lon])


def matched(truth, reports, user=None, time=None, noise=geometry.UNFUZZED):
    row = np.arange(len(truth[0]))
    user, time = (0 * row if given is None else given for given in (user, time))
    return geometry.MatchedRows(row, row, user, np.array([truth, reports]), time, time, row >= 0, noise)


def wander(rows, start=(40.0, 116.0), seed=0):
    """A rider at 5 m/s who keeps within about a kilometre, and so crosses the own track often."""
    rng = np.random.default_rng(seed)
    path, heading = [0j], 0.0
    for turn in rng.normal(0, 0.12, rows - 1):
        heading += turn + (0.15 * np.sin(np.angle(-path[-1]) - heading) if abs(path[-1]) > 900 else 0)
        path.append(path[-1] + 25 * np.exp(1j * heading))
    lat, lon = geodesy.step(*start, np.real(path), np.imag(path))
    return np.array([lat, geodesy.wrap(lon)])


def errors_of(truth, policy, time=None):
    rows = truth.shape[1]
    reports, noise = geometry.to_xyz(*fuzzed(*truth, policy)), make_policy(PRIVACY, policy)
    time = np.arange(rows) * 5.0 if time is None else time
    fits = tracks.recover(np.zeros(rows, int), time, reports, geometry.to_xyz(*truth), noise)
    return {name: fit.error for name, fit in fits.items()}


@pytest.mark.parametrize("start", [(40.0, 116.0), (-16.0, 179.999), (89.999, 0.0)])
def test_smoothing_undoes_independent_noise_anywhere(start):
    errors = errors_of(wander(2000, start), "independent")
    assert errors["graph_smoothing"] < errors["moving_average"] < 0.4 * errors["reports"]


def test_each_attack_on_sticky_beats_the_last():
    errors = errors_of(wander(3000), "sticky")
    assert errors["lattice"] < 0.7 * errors["graph_smoothing"]
    assert errors["graph_smoothing"] < errors["moving_average"] < errors["reports"]


def test_the_lattice_attack_owes_its_gain_to_the_search(monkeypatch):
    truth = wander(3000)
    found, search = errors_of(truth, "sticky")["lattice"], recovery._search
    monkeypatch.setattr(recovery, "_search", lambda nodes, noise: search(nodes, noise) + noise.cell / 2)
    assert errors_of(truth, "sticky")["lattice"] > 1.3 * found


def traced_errors(users=6, rows=3000):
    truth = np.hstack([wander(rows, (40.0, 116.0 + seed), seed) for seed in range(users)])
    user, time = np.arange(users).repeat(rows), np.tile(1.7e9 + 20 * np.arange(rows), users)
    given = {"user": user, "time": time, "rng": np.random.default_rng(0)}
    reports = geodp.fuzz(lat=truth[0], lon=truth[1], privacy=PRIVACY, policy="trace", **given)
    noise = make_policy(PRIVACY, "trace")
    fits = tracks.recover(user, time, geometry.to_xyz(reports.lat, reports.lon), geometry.to_xyz(*truth), noise)
    return {name: fit.error for name, fit in fits.items()}


def test_decoding_a_traces_lattice_beats_smoothing_and_owes_that_to_the_search(monkeypatch):
    errors, search = traced_errors(), recovery._search
    assert 120 < errors["lattice"] < 0.9 * min(errors["graph_smoothing"], errors["moving_average"])
    monkeypatch.setattr(recovery, "_search", lambda nodes, noise: search(nodes, noise) + noise.cell / 2)
    assert traced_errors()["lattice"] > 1.1 * errors["lattice"]


def test_sparse_fixes_are_not_taken_for_neighbouring_cubes():
    log = synthetic.commutes(users=30, days=2)
    user = np.unique(log.user, return_inverse=True)[1]
    reports, noise = geometry.to_xyz(*fuzzed(log.lat, log.lon, "sticky", user=user)), make_policy(PRIVACY, "sticky")
    fits = tracks.recover(user, log.time.astype(float), reports, geometry.to_xyz(log.lat, log.lon), noise)
    assert fits["lattice"].error < 1.1 * fits["reports"].error


def test_rounded_times_do_not_hide_the_order_of_rows():
    errors = errors_of(wander(2000), "independent", np.arange(2000) * 5.0 // 3600 * 3600)
    assert errors["graph_smoothing"] < 0.4 * errors["reports"]


def test_smoothers_do_not_mix_users():
    reports = geometry.to_xyz(np.repeat([10.0, 50.0], 20), np.zeros(40))
    log = recovery.SortedReports(np.repeat([0, 1], 20), np.arange(40.0), reports)
    np.testing.assert_allclose(recovery.moving_average(log, 30), reports, atol=1e-3)
    np.testing.assert_allclose(recovery.kalman(log, geometry.laplace(500), 1e-4), reports, atol=1e-3)


def test_a_large_log_is_attacked_by_whole_users(monkeypatch):
    monkeypatch.setattr(tracks, "MOST_ROWS", 300)
    user, time = np.tile(np.arange(10), 100), -np.arange(1000.0)
    rows = tracks.choose_rows(user, time, np.random.default_rng(0).random((1000, 3)))
    assert sorted(np.bincount(user[rows]))[-4:] == [0, 100, 100, 100]
    assert (np.diff(time[rows[:100]]) > 0).all()


def test_a_large_trace_is_attacked_as_far_as_its_knots_allow(monkeypatch):
    monkeypatch.setattr(tracks, "MOST_NODES", 10)
    reports = np.random.default_rng(0).random((1000, 3))
    assert tracks.choose_rows(np.zeros(1000, int), 30.0 * np.arange(1000), reports, 120).tolist() == list(range(40))


@pytest.mark.parametrize(("policy", "low", "high"), [("independent", 2, 10), ("sticky", 100, 400)])
def test_averaging_finds_homes_only_under_independent_noise(policy, low, high):
    rng = np.random.default_rng(1)
    user = np.repeat(np.arange(40), 3000)
    at_work = np.arange(len(user)) % 3 == 0
    lat, lon = geodesy.step(
        user - 20.0, 9.0, rng.normal(0, 15, len(user)) + 5000 * at_work, rng.normal(0, 15, len(user))
    )
    places, at_home = homes.find_homes(user, geometry.to_xyz(lat, lon), np.ones(len(user), bool))
    assert (at_home == ~at_work).all()
    rows = matched((lat, lon), fuzzed(lat, lon, policy, user=user), user, noise=geometry.laplace(500))
    for errors in homes.home_errors(rows, places, at_home).values():
        assert low < np.median(errors) < high


def linked(spread, radius):
    rng = np.random.default_rng(0)
    user, slot = np.repeat(np.arange(200), 6), np.tile(np.arange(6), 200)
    truth = geodesy.step(50.0, 8.0, *rng.uniform(0, spread, (2, len(user))))
    privacy = geodp.Privacy.from_radius(radius)
    reports, noise = fuzzed(*truth, "independent", privacy=privacy), make_policy(privacy)
    linker = linkage.Linker(matched(truth, reports, user, 3600.0 * slot, noise))
    return list(linker.singled_out(linker.known_rows()).values()), linker.anonymity()["median_k"]


def test_linkage_grows_with_knowledge_and_falls_with_noise():
    shares, k = linked(2000, 500)
    assert shares == sorted(shares)
    assert shares[0] < 0.05 < 0.9 < shares[3]
    assert 22 < k < 40  # 200 users × π 500² / 2000² is 39, less at the edges
    assert linked(2000, 10_000)[0][3] < 0.02
    shares, k = linked(500_000, 500)
    assert (min(shares), k) == (1, 1)


def test_unique_share_counts_combinations():
    first, second = np.array([1, 1, 2, 2]), np.array([1, 2, 1, 1])
    assert [linkage.unique_share(*columns) for columns in ([first], [second], [first, second])] == [0, 0.25, 0.5]


def problems(truth, reports, law, user=None):
    return displacement.measure("", matched(truth, reports, user), law).problems


@pytest.fixture(scope="module")
def spread():
    return np.random.default_rng(0).uniform(45, 46, (2, 40_000))


@pytest.mark.parametrize("policy", ["independent", "sticky"])
@pytest.mark.parametrize(("limit", "decimals"), [(None, 5), (700, 5), (None, 3), (None, 2)])
def test_the_promised_noise_passes(spread, policy, limit, decimals):
    """Each case would fail once in a million seeds."""
    privacy = geodp.Privacy.from_radius(500, limit=limit)
    reports = fuzzed(*spread, policy, privacy=privacy, decimals=decimals)
    assert problems(spread, reports, make_policy(privacy, policy, decimals)) == ()


@pytest.mark.parametrize(
    ("policy", "radius", "problem"),
    [
        ("independent", 465, "weaker"),
        ("independent", 540, "wider"),
        ("sticky", 375, "weaker"),
        ("sticky", 800, "wider"),
    ],
)
def test_other_noise_fails(spread, policy, radius, problem):
    reports = fuzzed(*spread, policy, privacy=geodp.Privacy.from_radius(radius))
    assert problems(spread, reports, make_policy(PRIVACY, policy)) == (problem,)


def test_squashed_noise_and_a_broken_limit_fail(spread):
    north, east = make_policy(PRIVACY).sample(spread.shape[1], np.random.default_rng(0))
    assert "lopsided" in problems(
        spread, np.array(geodesy.step(*spread, 1.15 * north, 0.85 * east)), make_policy(PRIVACY)
    )
    limited = make_policy(geodp.Privacy.from_radius(500, limit=900))
    assert "past_limit" in problems(spread, fuzzed(*spread, "independent"), limited)


def test_sticky_counts_a_repeated_report_once():
    user = np.repeat(np.arange(5), 4000)
    truth = np.array([user + 0.5, user + 0.5])
    reports = fuzzed(*truth, "sticky", user=user)
    result = displacement.measure("", matched(truth, reports, user), make_policy(PRIVACY, "sticky"))
    assert (result.units, result.problems) == (5, ())
    assert problems(truth, reports, make_policy(PRIVACY), user)  # as 20,000 fresh draws, they could not be
