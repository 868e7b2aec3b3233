import json
import math

import pytest
from hypothesis import given, strategies as st
from scipy import stats

import geodp
from geodp import Privacy
from geodp.units import parse_distance, parse_period

FOUR = Privacy.from_odds(4, within=200)


def test_the_worked_example():
    assert FOUR.epsilon == math.log(4) / 200
    assert round(FOUR.confidence_at(1000), 4) == 0.9923
    assert [round(FOUR.radius_at(p), 1) for p in (0.75, 0.9, 0.95, 0.99)] == [388.5, 561.2, 684.4, 957.7]
    assert round(FOUR.mean_error, 1) == 288.5
    assert (FOUR.odds_at(200), FOUR.guess_error_at(200), FOUR.delta_at(200)) == pytest.approx((4, 0.2, 0))
    assert round(FOUR.search_radius(300), 1) == 984.4
    assert FOUR.odds_at(200, reports=3) == pytest.approx(64)


@given(st.floats(50, 1e6), st.floats(1e-4, 1 - 1e-9), st.integers(1, 20))
def test_every_formula_runs_both_ways(radius, share, reports):
    privacy = Privacy.from_radius(radius)
    within = radius / 7
    assert privacy.radius_at(share) == pytest.approx(stats.gamma.ppf(share, 2) / privacy.epsilon, rel=1e-7)
    for again in (
        Privacy.from_radius(privacy.radius_at(share), share),
        Privacy.from_mean_error(privacy.mean_error),
        Privacy.from_odds(privacy.odds_at(within, reports), within, reports=reports),
        Privacy.from_guess_error(privacy.guess_error_at(within), within),
        Privacy.from_search_radius(privacy.search_radius(300, share), 300, share),
    ):
        assert again.epsilon == pytest.approx(privacy.epsilon, rel=1e-8)
    assert privacy.confidence_at(privacy.radius_at(share)) == pytest.approx(share)
    assert privacy.within_at(privacy.odds_at(within, reports), reports) == pytest.approx(within)
    assert privacy.reports_at(privacy.odds_at(within, reports), within) == reports


def test_a_limit_has_a_price():
    loose, tight = Privacy.from_radius(500, limit="1km"), Privacy.from_radius(500, limit=500)
    assert loose.epsilon == tight.epsilon == Privacy.from_radius(500).epsilon
    deltas = [loose.delta_at(100), loose.delta_at(200), tight.delta_at(100)]
    assert [f"{delta:.3g}" for delta in deltas] == ["0.000324", "0.00101", "0.0194"]
    assert round(tight.radius) == 413 and round(loose.delta_at(100, reports=2000), 2) == 0.48
    assert (tight.delta_at(0), tight.delta_at(1000), tight.confidence_at(500)) == (0, 1, 1)
    assert tight.mean_error == pytest.approx(stats.gamma(2, scale=1 / tight.epsilon).expect(ub=500, conditional=True))
    assert "δ" in str(tight) and "δ" in tight._repr_html_() and "δ" not in str(FOUR)


def test_units_and_presets():
    spellings = ["500", "0.5 KM", "1mi", "block", "Neighborhood", "district", "city"]
    assert [parse_distance(text) for text in spellings] == [500, 500, 1609.344, 200, 1000, 3000, 10_000]
    assert [parse_period(text) for text in ("90s", "10m", "1h", "2 days")] == [90, 600, 3600, 172_800]
    with pytest.raises(geodp.UsageError, match="no unit"):
        parse_period("10")


def test_small_noise_warns_in_python():
    with pytest.warns(geodp.PrivacyWarning, match="per metre"):
        privacy = Privacy(epsilon=1)
    with pytest.warns(geodp.PrivacyWarning, match="per metre"):
        geodp.fuzz(lat=1, lon=1, privacy=privacy)


@pytest.mark.parametrize(
    "flags",
    [
        "--odds 4 --within 200m",
        "--radius 561.1682m --confidence 0.9 --within 200",
        "--epsilon 0.00693147 --odds 4",
        "--mean-error 288.539 --within 0.2km",
        "--guess-error 0.2 --within block",
        "--search 984.395 --interest 300 --within 200",
        "--total-odds 64 --reports 3 --within 200",
    ],
)
def test_calc_reaches_one_answer_from_every_side(cli, flags):
    answer = json.loads(cli("calc", *flags.split(), "--json").stdout)
    found = [answer[name] for name in ("epsilon", "mean_error_m", "within_m", "odds", "delta")]
    assert found == pytest.approx([FOUR.epsilon, 288.539, 200, 4, 0], rel=1e-5)
    assert answer["radius_m"] == pytest.approx(FOUR.radius_at(answer["confidence"]), rel=1e-5)


def test_calc_keeps_the_two_circles_apart(cli):
    text = cli("calc", "--radius", "500m", "--limit", "1km", "--reports", 2000, "--share-within", 200).stdout
    for words in (
        "Accuracy: 95%",
        "places 100 m apart",
        "2.58",
        "δ = 0.476",
        "not a hiding place",
        "within 200 m",
        "its δ is up to 0.003",
    ):
        assert words in text


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        *[(f"--{flag} {value}", "above 0") for flag in ("radius", "epsilon") for value in ("0", "-5", "nan", "inf")],
        ("--radius 5parsecs", "unknown unit"),
        ("--radius 1,500", "not understood"),
        ("--radius 500 --confidence 95", "0.95 for 95%"),
        ("--odds 4", "needs --within"),
        ("--odds 1 --within 5", "above 1"),
        ("--radius 500 --epsilon 0.01", "just one of"),
        ("--epsilon 1", "--allow-small-noise"),
        ("--radius 2", "--allow-small-noise"),
        ("--radios 2", "No such option"),
    ],
)
def test_bad_usage_is_one_line(cli, flags, words):
    result = cli("calc", *flags.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert words in result.stderr


def test_small_noise_can_be_confirmed(cli):
    assert json.loads(cli("calc", "--epsilon", 1, "--allow-small-noise", "--json").stdout)["mean_error_m"] == 2
