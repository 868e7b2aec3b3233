import pickle
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest
import shapely
from towns import circle, reports, town

import geodp
from geodp.counts import histogram as bins
from geodp.noise.policies import make_policy

PRIVACY = geodp.Privacy.from_radius(500)
NORTH = shapely.box(-180, 0, 180, 90)


def histogram_of(lat, lon, user=None, policy="independent"):
    return bins.Histogram(make_policy(PRIVACY, policy), lat, lon, bins.hash_users(user, len(lat)), np.ones(len(lat)))


@pytest.mark.parametrize("policy", ["independent", "sticky"])
def test_shuffled_and_pickled_parts_merge_into_the_whole(policy):
    user = np.arange(3000) % 300
    fuzzed = reports(town(3000, 400), user=user, policy=policy)
    merged = histogram_of(np.empty(0), np.empty(0), policy=policy)
    spellings = (lambda ids: ids.astype(float), lambda ids: pa.array(ids.astype(str)), list)
    for rows, spell in zip(np.split(np.random.default_rng(0).permutation(3000), 3), spellings, strict=True):
        part = histogram_of(fuzzed["lat"][rows], fuzzed["lon"][rows], spell(user[rows]), policy)
        merged += pickle.loads(pickle.dumps(part))
    whole = geodp.estimate_density(**fuzzed)
    assert geodp.Density(merged).estimates(circle(300)) == pytest.approx(whole.estimates(circle(300)), rel=1e-4)
    assert geodp.Density(merged)._repeats == pytest.approx(whole._repeats)
    assert whole.total == pytest.approx(3000)


def test_repeats_are_recognised_across_chunks():
    lat, lon = town(3000, 400)
    histogram = reduce(add, (histogram_of(lat, lon, np.arange(3000), "sticky") for _ in range(20)))
    assert geodp.Density(histogram)._repeats == pytest.approx(20, rel=0.1)


def test_equal_reports_of_different_users_are_not_repeats():
    histogram = histogram_of(*np.repeat(town(1000, 2000), 20, axis=1), np.arange(20_000), "sticky")
    assert geodp.Density(histogram)._repeats < 1.5


def test_memory_follows_the_area_and_not_the_rows(monkeypatch):
    monkeypatch.setattr(bins, "_MOST_WAITING", 1000)
    histogram, sizes = histogram_of(*town(1, 400)), []
    for seed in range(10):
        histogram += histogram_of(*town(20_000, 400, seed=seed))
        sizes.append(len(pickle.dumps(histogram)))
    assert sizes[-1] < 1.1 * sizes[0]


def test_too_many_bins_are_pooled_whatever_the_order(monkeypatch):
    monkeypatch.setattr(bins, "MOST_BINS", 500)
    monkeypatch.setattr(bins, "_MOST_WAITING", 100)
    lat, lon = town(3000, 5000)
    whole = histogram_of(lat, lon)
    large = histogram_of(lat[50:2000], lon[50:2000]) + histogram_of(lat[2000:], lon[2000:])
    small = histogram_of(lat[:50], lon[:50])
    assert large.bin_size > small.bin_size
    merged, direct = (small + large).read()[0], whole.read()[0]
    assert len(direct[0]) <= 500
    assert np.array(merged[:3]) == pytest.approx(np.array(direct[:3]))
    assert "pooled in bins" in geodp.Density(whole).counts(NORTH).notes[0]


def test_a_lone_report_keeps_its_coordinates_everywhere():
    lat, lon = np.random.default_rng(0).uniform([[-90], [-180]], [[90], [180]], (2, 2000)).round(5)
    table = bins.to_bins(10, lat, lon, np.full(2000, 0.3))
    assert sorted(zip(*bins.from_bins(table)[:2], strict=True)) == sorted(zip(lat, lon, strict=True))


def test_per_user_counts_people_and_not_fixes():
    lat, user = [10] * 97 + [-10] * 3, ["a"] * 96 + ["b"] * 2 + ["c", "d"]
    counts = geodp.estimate_density(lat=lat, lon=[0] * 100, privacy=PRIVACY, user=user, per_user=True).counts(NORTH)
    assert counts.estimate.tolist() == counts.reported.tolist() == pytest.approx([1.5, 2.5])


def test_missing_rows_are_left_out_with_a_note_and_zero_weights_count_nothing():
    lat, weights = [10, np.nan, 10, -10, -10], [2.5, 1, np.nan, 0, 1]
    counts = geodp.estimate_density(lat=lat, lon=[0] * 5, privacy=PRIVACY, weights=weights).counts(NORTH)
    assert counts.estimate.tolist() == counts.reported.tolist() == [2.5, 1]
    assert counts.notes == ("Left out 2 rows with no position or no weight.",)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lat": [], "lon": []}, "nothing to count"),
        ({"lat": [], "lon": [], "user": [], "per_user": True}, "nothing to count"),
        ({"lat": [np.nan, np.nan]}, "nothing to count"),
        ({"weights": [0, 0]}, "nothing to count"),
        ({"weights": [1, -1]}, "negative or infinite"),
        ({"weights": [1, np.inf]}, "negative or infinite"),
        ({"weights": [1, "12.345 N"]}, "must be numbers"),
        ({"weights": [1, 2, 3]}, "shape"),
        ({"lat": [112.345, 0]}, "outside -90 to 90"),
        ({"per_user": True}, "needs the users"),
        ({"user": [1, 2, 3]}, "one id for each"),
        ({"policy": "stiky"}, "policy"),
    ],
)
def test_bad_input_is_refused_without_quoting_it(changes, message):
    with pytest.raises(geodp.GeodpError, match=message) as caught:
        geodp.estimate_density(**{"lat": [12.345, 0], "lon": [0, 0], "privacy": PRIVACY} | changes)
    assert "345" not in str(caught.value)
