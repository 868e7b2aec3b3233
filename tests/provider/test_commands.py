import json
import subprocess
import sys

import pytest

from geodp import Privacy, Provider, Zones
from geodp.noise.policies import make_policy
from geodp.release.claims import claims

HERE = ("--lat", "-33.868812", "--lon", "-70.209345")


def test_locate_takes_negative_coordinates_and_agrees_with_the_library(cli, provider, folder):
    first = json.loads(cli("locate", "--app", "a", *HERE, "--state", folder, "--json").stdout)
    fix = provider.locate(app="a", lat=0, lon=0)
    assert first == {
        "lat": fix.lat,
        "lon": fix.lon,
        "radius_m": fix.radius,
        "time": fix.time.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "stale": False,
    }
    assert abs(fix.lat + 33.87) + abs(fix.lon + 70.21) < 0.2
    again = cli("locate", "--app", "a", *HERE)
    assert [float(word) for word in again.stdout.split()] == [fix.lat, fix.lon, fix.radius]
    assert again.stderr.startswith("Stale")


@pytest.mark.parametrize("line", ["-33.868812 -70.209345\n", "\ufeff−33.868812, −70.209345\r\n"])
def test_locate_reads_standard_input(cli, line):
    cli("apps", "set", "maps", "precise")
    assert cli("locate", "--app", "maps", "-", input=line).stdout == "-33.868812 -70.209345 0\n"


@pytest.mark.parametrize(
    ("args", "status"),
    [
        ("-33.868812 -70.209345", 2),
        ("33.868812 70.209345", 2),
        ("--lat 33.868812 70.209345", 2),
        ("--lat33.868812 --lon 70.209345", 2),
        ("--lat --lon 70.209345", 2),
        ("--lat 33.868812 --lng=70.209345", 2),
        ("--lat 33.868812", 2),
        ("--lat 33.868812 --lon 70.209345 -", 2),
        ("--lat 33,868812 --lon 70,209345", 1),
        ("--lat 133.868812 --lon 70.209345", 1),
        ("--lat nan --lon 70.209345", 1),
        ("-", 1),
    ],
)
def test_no_message_repeats_a_coordinate(cli, args, status):
    result = cli("locate", "--app", "a", *args.split(), input="33,868812 70,209345")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert not any(character.isdigit() for character in result.stderr.replace("90", ""))


def test_locate_imports_nothing_heavy(provider, tmp_path):
    Zones(tmp_path / "zones.json").add(lat=float(HERE[1]), lon=float(HERE[3]))
    provider.set_zones(tmp_path / "zones.json")
    provider.set_permission("a", "2km", decimals=2)
    script = (
        "import atexit, sys; from geodp.cli import main\n"
        "atexit.register(lambda: print(*{name.split('.')[0] for name in sys.modules}))\n"
        f"main(['locate', '--app', 'a', *{HERE}])"
    )
    loaded = set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )
    assert "sqlite3" in loaded
    assert not loaded & {"scipy", "pyarrow", "folium", "rich", "shapely", "pandas"}


def test_set_list_and_revoke(cli, provider):
    told = cli("apps", "set", "weather", "--radius", "500", "--limit", "1km").stderr
    cli("apps", "set", "maps", "precise", "--user", "ann")
    for lat in (10, 20, 10):
        Provider(interval=0).locate(app="weather", lat=lat, lon=0)
    provider.locate(app="stranger", lat=0, lon=0)

    apps = {app["app"]: app for app in json.loads(cli("apps", "list", "--json").stdout)["apps"]}
    privacy = Privacy.from_radius(500, limit=1000)
    law, weather = make_policy(privacy, "sticky", 4), apps["weather"]
    assert (weather["radius_m"], weather["distinct_reports"]) == (law.radius, 2)
    assert weather["delta"] == law.delta_at(100) > 2 * privacy.delta_at(100)
    assert weather["total_delta"] == pytest.approx(2 * weather["delta"], rel=0.01)
    assert f"δ = {weather['delta']:.3g}" in told
    assert (apps["maps"]["access"], apps["maps"]["user"], apps["stranger"]["default"]) == ("precise", "ann", True)
    assert [line.split()[0] for line in cli("apps", "list").stdout.splitlines()] == [
        "app",
        "maps",
        "stranger",
        "weather",
    ]

    assert "Warning" not in cli("apps", "revoke", "weather").stderr
    refused = cli("locate", "--app", "weather", *HERE)
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert "spelling" in cli("apps", "revoke", "waether").stderr
    assert "1 user" in cli("apps", "set", "maps", "denied").stderr


@pytest.mark.parametrize("args", ["set a", "set a precise --radius 1km", "set a fuzzy", "history a --erase"])
def test_bad_usage_changes_nothing(cli, provider, args):
    provider.locate(app="a", lat=0, lon=0)
    assert cli("apps", *args.split()).exit_code == 2
    assert (provider.permissions(), len(provider.history())) == ({}, 1)


def test_history_shows_and_erases(cli, provider):
    fix = provider.locate(app="a", user="ann", lat=1, lon=2)
    provider.locate(app="b", user="bo", lat=1, lon=2)
    [entry] = json.loads(cli("apps", "history", "a", "--json").stdout)["history"]
    assert (entry["user"], entry["outcome"], entry["lat"], entry["lon"]) == ("ann", "fresh", fix.lat, fix.lon)
    assert str(fix.lat) in cli("apps", "history").stdout
    cli("apps", "history", "--erase", "--user", "ann")
    assert [entry.user for entry in provider.history()] == ["bo"]


def test_set_states_the_lasting_bound_in_the_words_of_a_release(cli, provider):
    told = cli("apps", "set", "weather", "--radius", "500m").stderr
    assert "100 m apart fails at least 14% of the time, however many nights" in told
    assert claims(provider.receipt("weather")).promise in told
    [app] = json.loads(cli("apps", "list", "--json").stdout)["apps"]
    assert app["lasting"]["guess_error"] == pytest.approx(0.145, abs=0.005)


def test_set_takes_a_grid(cli):
    told = cli("apps", "set", "weather", "--radius", "500m", "--decimals", "2", "--user", "007").stderr
    lat, lon, radius = map(float, cli("locate", "--app", "weather", "--user", "007", *HERE).stdout.split())
    [app] = json.loads(cli("apps", "list", "--json").stdout)["apps"]
    assert (lat, lon, radius) == (round(lat, 2), round(lon, 2), app["radius_m"])
    assert (app["decimals"], app["user"], app["distinct_reports"]) == (2, "007", 1)
    assert f"within {radius:.0f} m" in told
    other = cli("locate", "--app", "weather", "--user", "7", *HERE)
    assert (other.exit_code, other.stdout) == (1, "")


def test_zones_stay_with_the_folder_until_they_are_turned_off(cli, tmp_path):
    path = tmp_path / "zones.json"
    zone = Zones(path).add(lat=float(HERE[1]), lon=float(HERE[3]), user="ann")
    cli("apps", "set", "maps", "precise")

    def locate(*more):
        return [float(word) for word in cli("locate", "--app", "maps", "--user", "ann", *HERE, *more).stdout.split()]

    assert locate("--zones", path) == locate() == [zone.lat, zone.lon, 700]
    assert json.loads(cli("apps", "list", "--json").stdout)["zones"] == str(path)
    assert "none of the zones" in cli("locate", "--app", "a", "--user", "anne", "--zones", path, *HERE).stderr
    assert cli("apps", "zones").exit_code == cli("apps", "zones", path, "--off").exit_code == 2
    cli("apps", "zones", "--off")
    assert locate()[2] == 0
    cli("apps", "zones", path)
    assert locate()[2] == 700


def test_two_names_of_two_letters_are_no_slip(cli, provider, tmp_path):
    Zones(tmp_path / "zones.json").add(lat=10, lon=10, user="张伟")
    assert cli("locate", "--app", "maps", "--user", "张三", *HERE, "--zones", tmp_path / "zones.json").exit_code == 0


@pytest.mark.parametrize(
    ("in_file", "typed"), [("alice", "alcie"), ("alise", "alice"), ("ann", "Anne"), ("user-1", "usr-1"), ("bob", "bo")]
)
def test_a_slip_in_an_id_does_not_give_the_home_away(cli, provider, tmp_path, in_file, typed):
    path = tmp_path / "zones.json"
    Zones(path).add(lat=float(HERE[1]), lon=float(HERE[3]), user=in_file)
    Zones(path).add(lat=10, lon=10)  # everyone's zone is no sign that the id is right
    cli("apps", "set", "maps", "precise")
    ask = ("locate", "--app", "maps", "--user")
    refusals = [cli(*ask, typed, *more) for more in ((*HERE, "--zones", path), HERE, ("--lat", "1", "--lon", "2"))]
    assert {(each.exit_code, each.stdout, each.stderr) for each in refusals} == {(1, "", refusals[0].stderr)}
    assert "--no-zone" in refusals[0].stderr and provider.history() == []
    assert cli(*ask, in_file, *HERE).stdout.split()[2] == "700"
    confirmed = cli(*ask, typed, "--no-zone", *HERE)
    assert confirmed.stdout.split()[2] == "0" and "Warning" not in confirmed.stderr
    other = cli(*ask, "user-2", *HERE)
    assert other.stdout.split()[2] == "0" and "none of the zones" in other.stderr
