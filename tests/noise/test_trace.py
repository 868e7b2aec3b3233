"""The trace policy: its stored derivation, its law, and the bounds that its receipt states."""

import hashlib
import hmac
import json
import math
import re
import struct
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from pyproj import Geod, Transformer
from scipy import stats

import geodp
from geodp.noise import geodesy, pseudonyms
from geodp.noise.earliest import Earliest
from geodp.noise.policies import Exposure, TrueRows, make_policy
from geodp.noise.policies.law import one_cell_chance
from geodp.noise.policies.trace import Trace, settle
from geodp.release.stored_receipts import stored_policy

SECRET = bytes(range(32))
KEY = geodp.Key(SECRET)
START = 1_714_521_600  # a multiple of the step, 120 s
GEOD = Geod(ellps="WGS84")
TRACE = make_policy("500m", "trace")
CORNER = (math.degrees(math.asin(3**-0.5)), 45.0)  # where the cubes stand on a corner
LOG = Exposure(draws=40, reports=900, per_day=None, is_exact=True, is_named=True, per_row=1)


def trace(lat, lon, time, **options):
    return geodp.fuzz(lat=lat, lon=lon, time=time, **{"privacy": "500m", "policy": "trace", "key": KEY} | options)


def rows_of(lat, lon, time, user):
    tags = pseudonyms.tags(KEY, "user", map(str, range(np.max(user) + 1)))
    given = {"lat": lat, "lon": lon, "users": user, "times": time, "published_times": time}
    return TrueRows(**given, user_tags=tags, scope=(), numbers=np.arange(len(lat)))


def release(policy, rows):
    earliest = Earliest()
    policy.offer(rows, earliest, 0)
    return np.array(policy.reports(replace(rows, knots=policy.draw_knots(earliest, KEY)), KEY))


def wanderers(users=30, fixes=400):
    """People who walk at random and pause, with a fix about every minute and some long gaps."""
    rng = np.random.default_rng(1)
    path = np.cumsum(rng.normal(0, 90, (2, users, fixes)), axis=2).reshape(2, -1)
    time = START + np.cumsum(rng.choice([20.5, 60, 100, 1500], (users, fixes), p=[0.3, 0.4, 0.28, 0.02]), axis=1)
    return *geodesy.step(-16.8, 179.99, *path), time.ravel(), np.arange(users).repeat(fixes)


def test_pinned_reports():
    times = [START + seconds for seconds in (7.25, 60, 130, 1000, 7)]
    reports = trace([48.137, 48.138, 48.149, 90, -16.8], [11.576, 11.577, 11.578, 0, 180], times, user=[*"aaaa", "007"])
    assert np.column_stack([reports.lat, reports.lon]).tolist() == [
        [48.13313, 11.57908],
        [48.14057, 11.57932],
        [48.15045, 11.57963],
        [89.99695, -35.35813],
        [-16.8028, -179.99802],
    ]


@pytest.mark.parametrize(("lat", "lon"), [(48.137154, 11.576124), (-33.8568, -70.6), (-0.0000001, -180.0)])
@pytest.mark.parametrize("radius", [500, 333.3])
def test_the_documented_derivation_gives_the_same_knot(lat, lon, radius):
    """docs/routes.md, followed with none of geodp's code."""
    epsilon, side = float(f"{8.5 / radius:.9g}"), float(f"{1.3 * radius:.9g}")

    def derive(*labels):
        parts = [label.encode() for label in ("geodp 1", *labels)]
        return hmac.digest(SECRET, b"".join(struct.pack(">I", len(part)) + part for part in parts), "sha256")

    tag = struct.unpack("<qq", hashlib.blake2b(b"ann", key=derive("user tag"), digest_size=16).digest())

    def uniforms(purpose, first=0, second=0):
        cipher = Cipher(algorithms.AES(derive(purpose, "trace 2", f"{epsilon:.8e}", f"{side:.8e}")), modes.ECB())
        a, b = struct.unpack("<qq", cipher.encryptor().update(struct.pack("<qq", tag[0] ^ first, tag[1] ^ second)))
        low = (a % 2**21) * 2**21 + b % 2**21
        return np.array([((a >> 21) + 2**42 + 0.5) / 2**43, ((b >> 21) + 2**42 + 0.5) / 2**43, (low + 0.5) / 2**42])

    offset = uniforms("lattice")
    x, y, z = cell = [
        math.floor(n) for n in np.array(Transformer.from_crs(4979, 4978).transform(lat, lon, 0)) / side + offset
    ]
    north, east, _ = Transformer.from_crs(4978, 4979).transform(*((np.array(cell) - offset + 0.5) * side))
    u1, u2, u3 = uniforms("noise", x * 2**32 + y, z)
    stretch = 1 / (1 - side * math.sqrt(3) / 2 / (GEOD.b**2 / GEOD.a))
    expected = GEOD.fwd(east, north, 360 * u3, -math.log(u1 * u2) * (1 + 1e-8) * stretch / epsilon)[1::-1]
    report = trace([lat], [lon], [START + 4567.123], user="ann", decimals=7, privacy=f"{radius}m")
    assert (report.lat[0], report.lon[0]) == pytest.approx(expected, abs=1e-7)


def identical_share(policy, users=3000, fixes=60):
    """How often a night at one place and the same night 100 m away give one release, with fixes up to 30 m off."""
    turn = np.tile(np.arange(fixes) * 2.4, users)
    user, time = np.arange(users).repeat(fixes), START + 1200.0 * np.tile(np.arange(fixes), users)
    ring = 30 * np.cos(turn), 30 * np.sin(turn)
    here, there = (geodesy.step(*CORNER, ring[0] + north, ring[1]) for north in (0, 100))
    same = release(policy, rows_of(*here, time, user)) == release(policy, rows_of(*there, time, user))
    return int(same.all(axis=0).reshape(users, fixes).all(axis=1).sum()), users


class SmallerCells(Trace):
    cell = 400.0


@pytest.mark.parametrize("policy", [TRACE, make_policy("500m", "sticky")], ids=["trace", "sticky"])
def test_logs_100_m_apart_give_identical_releases_as_often_as_the_bound_says(policy):
    """False alarms: under 1e-6, were the key drawn afresh."""
    bound = policy.lasting()
    assert (bound["within_m"], bound["scatter_m"]) == (100, 30)
    assert bound["guess_error"] == pytest.approx({"trace": 0.29, "sticky": 0.145}[policy.name], abs=0.003)
    same, users = identical_share(policy)
    assert stats.binom.cdf(same, users, bound["identical"]) > 1e-6
    assert same / users < bound["identical"] + 0.15  # and the bound is not far from the truth


def test_that_test_rejects_a_smaller_cell():
    assert stats.binom.cdf(*identical_share(SmallerCells(TRACE.privacy)), TRACE.lasting()["identical"]) < 1e-6


def test_the_formula_bounds_every_direction_of_the_extents():
    extents = abs(np.random.default_rng(0).normal(size=(20_000, 3))) ** 3
    extents /= np.linalg.norm(extents, axis=1, keepdims=True)
    for span in np.linspace(0, 1.2, 61):
        assert np.clip(1 - span * extents, 0, 1).prod(axis=1).min() >= one_cell_chance(span, 0, 1) - 1e-12
    assert (
        np.clip(1 - 0.95 * extents, 0, 1).prod(axis=1).min() < (1 - 0.95 / math.sqrt(3)) ** 3
    )  # the second term counts


def test_95_percent_of_lone_fixes_are_within_the_radius_where_the_cubes_stand_worst():
    """False alarms: under 1e-6, were the key drawn afresh."""
    n = 60_000
    lat, lon = np.full((2, n), np.array(CORNER)[:, None])
    moved = geodesy.distance(lat, lon, *release(TRACE, rows_of(lat, lon, np.full(n, 1.0 * START), np.arange(n))))
    assert abs(np.mean(moved <= 500) - 0.95) < 0.005 < abs(np.mean(1.05 * moved <= 500) - 0.95)


def test_the_law_is_that_of_lone_fixes_all_over_the_earth():
    """False alarms: 1e-6, were the key drawn afresh."""
    rng, n = np.random.default_rng(0), 20_000
    lat, lon = np.degrees(np.arcsin(rng.uniform(-1, 1, n))), rng.uniform(-180, 180, n)
    moved = geodesy.distance(lat, lon, *release(TRACE, rows_of(lat, lon, np.full(n, 1.0 * START), np.arange(n))))
    assert stats.kstest(moved, TRACE.cdf).pvalue > 1e-6 > stats.kstest(1.1 * moved, TRACE.cdf).pvalue
    assert stats.kstest(np.hypot(*TRACE.sample(n, rng)), TRACE.cdf).pvalue > 1e-6


def settled_one_by_one(slot, cells):
    """The rule as docs/routes.md words it."""
    settled = [cells[0]]
    for knot in range(1, len(slot)):
        before, cell = settled[-1], cells[knot]
        if slot[knot] - slot[knot - 1] <= 8:
            for later in range(knot, len(slot)):
                if slot[later] - slot[knot] > 8 or abs(cells[later] - before).max() > 1:
                    break
                if (cells[later] == before).all():
                    cell = before
                    break
        settled.append(cell)
    return np.array(settled)


@pytest.mark.parametrize("seed", range(4))
def test_settling_follows_the_documented_rule(seed, monkeypatch):
    monkeypatch.setattr("geodp.noise.blocks._BLOCK", 37)
    rng, n = np.random.default_rng(seed), 1500
    slot = np.cumsum(rng.choice([1, 2, 8, 9], n, p=[0.85, 0.1, 0.03, 0.02]))
    cells = rng.choice([0, 1, 2], (n, 3), p=[0.85 - 0.1 * seed, 0.13 + 0.1 * seed, 0.02]).astype(np.int32)
    settled = cells.T.copy()
    settle(slot, settled)
    assert (settled_one_by_one(slot, cells) == settled.T).all() and (cells != settled.T).any()


def test_a_night_at_home_keeps_one_report_however_the_fixes_flicker():
    users, fixes = 300, 240
    lat, lon = geodesy.step(48.1, 11.5, *15 * np.random.default_rng(0).standard_t(3, (2, users * fixes)))
    rows = rows_of(lat, lon, START + 120.0 * np.tile(np.arange(fixes), users), np.arange(users).repeat(fixes))

    def changes(policy):
        return np.count_nonzero(np.diff(release(policy, rows)[0].reshape(users, fixes))) / users

    assert changes(TRACE) < 1 and changes(make_policy("500m", "sticky")) > 20


def test_only_the_earliest_position_of_a_slot_is_used_and_rows_lie_between_knots():
    times = START + np.array([0, 30, 60, 120, 150, 600, 630.0])
    lat = 48.1 + np.arange(7) / 100
    reports = trace(lat, np.full(7, 11.5), times, decimals=7)
    elsewhere = trace(np.where(np.isin(range(7), [0, 3, 5]), lat, -20), np.full(7, 11.5), times, decimals=7)
    assert (reports.lat == elsewhere.lat).all() and (reports.lon == elsewhere.lon).all()
    assert reports.lat[0] < reports.lat[3]
    assert reports.lat[1:3] == pytest.approx(np.interp([30, 60], [0, 120], reports.lat[[0, 3]]), abs=3e-7)
    assert reports.lat[4] == reports.lat[3] and reports.lat[6] == reports.lat[5]  # towards an empty slot


def test_a_cell_has_one_report_whatever_the_step_and_with_no_time():
    lat, lon = 48 + np.arange(50) / 10, np.full(50, 11.5)
    time, user = START + 86_400.0 * np.arange(50), np.arange(50) % 3
    expected = release(TRACE, rows_of(lat, lon, time, user))
    assert (release(make_policy("500m", "trace", step=7), rows_of(lat, lon, time + 55, user)) == expected).all()
    assert (release(TRACE, rows_of(lat, lon, np.where(user == 1, np.nan, time), user)) == expected).all()
    assert (release(TRACE, rows_of(lat, lon, None, user)) == expected).all()
    assert (release(make_policy("500m", "sticky"), rows_of(lat, lon, time, user)) != expected).any(axis=0).all()


@pytest.mark.filterwarnings("ignore::geodp.errors.GeodpWarning")
def test_rows_of_nobody_are_never_joined_into_one_line():
    lat, lon = [10.0, 20, 30], [5.0, 5, 5]
    reports = trace(lat, lon, [START, START + 1, START + 2], user=["ann", None, None])
    assert geodesy.distance(lat, lon, reports.lat, reports.lon).max() < 2000


@pytest.mark.parametrize("period", [None, 60, 3600])
def test_rows_in_any_order_over_many_inputs_give_the_same_reports(period):
    lat, lon, time, user = wanderers()
    lon = geodesy.wrap(lon)
    published = time if period is None else time // period * period

    def some(rows):
        return replace(rows_of(lat[rows], lon[rows], time[rows], user[rows]), published_times=published[rows])

    expected = release(TRACE, some(slice(None)))
    if period is None:
        assert np.quantile(geodesy.distance(lat, lon, *expected), 0.9) < 600
    parts, whole, needs = np.array_split(np.random.default_rng(0).permutation(len(lat)), 5), Earliest(), []
    for number, part in enumerate(parts):
        TRACE.offer(some(part), own := Earliest(), number)
        needs.append(own.rows()["slot"])
        whole.merge(own)
    knots = TRACE.draw_knots(whole, KEY)
    for part, slots in zip(parts, needs, strict=True):
        assert (TRACE.reports(replace(some(part), knots=knots.around(slots)), KEY) == expected[:, part]).all()


def test_equal_times_go_by_the_order_of_the_inputs_and_then_of_the_rows():
    rows = rows_of(np.array([10.0, 20]), np.zeros(2), np.full(2, 1.0 * START), np.zeros(2, np.intp))
    earliest = Earliest()
    TRACE.offer(replace(rows, lat=rows.lat + 30), earliest, 1)
    TRACE.offer(replace(rows, numbers=np.array([9, 8])), earliest, 0)
    assert TRACE.draw_knots(earliest, KEY).points[0] / 1e7 == pytest.approx([20], abs=0.05)


def test_times_of_any_kind_give_the_same_reports():
    stamps = pd.date_range("2024-05-01T07:00:00.125", periods=9, freq="50s", tz="UTC")
    lat, lon = np.linspace(48.1, 48.11, 9), np.full(9, 11.5)
    expected = trace(lat, lon, [stamp.timestamp() for stamp in stamps]).lat
    kinds = (
        pd.Series(stamps.tz_convert("Asia/Tokyo")),
        stamps.tz_localize(None).to_numpy(),
        [s.isoformat() for s in stamps],
        list(stamps.to_pydatetime()),
    )
    for time in kinds:
        assert (trace(lat, lon, time).lat == expected).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "needs the time"),
        ({"time": [START]}, "one time for each"),
        ({"time": ["soon", "later"]}, "time"),
        ({"privacy": geodp.Privacy.from_radius(500, limit=900)}, "only a 95% radius"),
        ({"privacy": geodp.Privacy(geodp.Privacy.from_radius(500).epsilon)}, "only a 95% radius"),
        ({"privacy": geodp.Privacy.from_odds(4, 200)}, "only a 95% radius"),
        ({"privacy": geodp.Privacy.from_radius(500, 0.9)}, "only a 95% radius"),
        ({"step": 0.5}, "whole number of seconds"),
        ({"policy": "sticky", "time": None, "step": "1min"}, "goes with"),
        ({"policy": "smooth"}, "must be one of"),
        ({"policy": "exact", "privacy": None, "time": None}, "no noise"),
    ],
)
def test_what_the_proof_does_not_cover_is_refused(options, message):
    usual = {
        "lat": [48.1, 48.2],
        "lon": [11.5, 11.5],
        "time": [START, START + 60],
        "privacy": "500m",
        "policy": "trace",
    }
    with pytest.raises(geodp.GeodpError, match=message):
        geodp.fuzz(**usual | options)


def test_a_trace_states_its_own_odds_and_never_those_of_independent_noise(cli):
    calc = ("calc", "--radius", "500m", "--policy", "trace")
    for said in (cli(*calc).stdout, str(TRACE.wording(LOG))):
        assert "29% of the time" in said and "factor of at most 5.48" in said and not re.search(r"2\.[56]", said)
    stored = json.loads(cli(*calc, "--json").stdout)
    assert stored["odds"] == pytest.approx(math.exp(1.7)) and stored["lasting"]["guess_error"] > 0.29
    assert "34% of the time" in cli(*calc, "--within", "50m").stdout
    assert "14% of the time" in cli("calc", "--radius", "500m", "--policy", "sticky").stdout
    assert all(
        text in cli(*calc[:3]).stdout for text in ("at most 2.58", "a lone fix is 5.48", "29% of the time, for any")
    )
    assert "trace" not in cli("calc", "--odds", 4, "--within", 200).stdout
    assert cli("calc", "--odds", 4, "--within", 200, "--policy", "trace").exit_code == 2


def test_cells_that_gps_error_outgrows_promise_nothing_of_a_stay():
    wording = make_policy("50m", "trace").wording(LOG)
    assert "nights" not in wording.promise and wording.proven["a stay, for any number of nights"].startswith("No bound")


@pytest.mark.parametrize("policy", [TRACE, make_policy("333m", "trace", 6, "5min"), make_policy("2km", "sticky")])
def test_a_policy_comes_back_from_its_bounds(policy):
    again = stored_policy(policy.name, json.loads(json.dumps(policy.bounds())), policy.decimals, policy.step)
    assert again.bounds() == policy.bounds() and again.labels == policy.labels


def test_a_receipt_of_the_gaussian_trace_keeps_its_law_and_its_words():
    stored = {
        "epsilon": None,
        "limit_m": None,
        "odds": None,
        "delta": None,
        "radius_m": 500.0,
        "asked_radius_m": 500.0,
        "sigma_m": 204.269491,
        "step_s": 120,
        "within_m": 100.0,
        "stay": {"hour": {"mu": 1.49, "guess_error": 0.228}, "day": {"mu": 2.14, "guess_error": 0.142}},
        "any_change": {"hour": {"mu": 4.73, "guess_error": 0.00901}, "day": {"mu": 22.8, "guess_error": 2.09e-30}},
    }
    old = stored_policy("trace", stored, 5, 120)
    assert old.bounds() == stored and old.lasting() is None and "22% of the time" in old.wording(LOG).promise
    assert old.cdf(500) == pytest.approx(0.95)
    with pytest.raises(geodp.GeodpError, match="no longer draws"):
        old.reports(None, KEY)
