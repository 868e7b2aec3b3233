import itertools
import json

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from towns import HOME, town

import geodp
from geodp import Provider
from geodp.noise import geodesy
from geodp.noise.zones import Zone
from geodp.provider.zones import UserZones

KEY = geodp.Key(bytes(range(32)))
CENTRE = {"lat": 48.85123, "lon": 2.35234}
AWAY = {"lat": 48.9, "lon": 2.5}


def circle(fix):
    return fix.lat, fix.lon, fix.radius


def write_zones(path, *centres, users=("ann",)):
    zones = [centre | {"radius_m": 700, "noise_radius_m": 500, "users": users} for centre in centres]
    path.write_text(json.dumps({"version": 1, "zones": zones}))
    return path


def inside(count):
    return [{"lat": lat, "lon": lon} for lat, lon in zip(*town(count, 699, tuple(CENTRE.values())), strict=True)]


@pytest.fixture
def zoned(provider, folder, tmp_path):
    for app, permission in {"maps": "precise", "fine": "block", "equal": "500m", "coarse": "city"}.items():
        provider.set_permission(app, permission)
    provider.set_permission("grid", "block", decimals=2)
    return Provider(folder, interval=0, daily_cap=1000, zones=write_zones(tmp_path / "zones.json", CENTRE))


@pytest.mark.parametrize(
    ("app", "answer"),
    [
        ("maps", (48.85123, 2.35234, 700)),
        ("fine", (48.8512, 2.3523, 708)),
        ("equal", (48.8512, 2.3523, 708)),
        ("grid", (48.85, 2.35, 1498)),
    ],
)
def test_anywhere_in_a_zone_the_answer_is_its_centre(zoned, app, answer):
    assert {circle(zoned.locate(app=app, user="ann", **position)) for position in inside(20)} == {answer}


def test_a_coarser_app_gets_its_own_noise_on_the_centre_and_one_radius_everywhere(zoned):
    keyed = geodp.fuzz(**CENTRE, privacy="city", user="ann", key=KEY, decimals=4)
    answers = {circle(zoned.locate(app="coarse", user="ann", **position)) for position in inside(20)}
    assert answers == {(keyed.lat, keyed.lon, keyed.radius + 700)}
    assert geodesy.distance(*CENTRE.values(), keyed.lat, keyed.lon) > 700
    assert zoned.locate(app="coarse", user="ann", **AWAY).radius == keyed.radius + 700


def test_a_setting_just_coarser_than_the_zone_still_gives_one_answer_in_it(zoned):
    zoned.set_permission("a", "510m")  # its lattice has many cells within the zone
    assert len({circle(zoned.locate(app="a", user="ann", **position)) for position in inside(20)}) == 1
    assert len({circle(zoned.locate(app="a", user="bo", **position)) for position in inside(20)}) > 5


def test_outside_a_zone_and_for_other_users_nothing_changes(zoned):
    lat, lon = geodesy.step(*CENTRE.values(), 701.0, 0.0)
    for user, position in (("ann", {"lat": lat, "lon": lon}), ("bo", CENTRE)):
        assert circle(zoned.locate(app="maps", user=user, **position)) == (*position.values(), 0)
        keyed = geodp.fuzz(**position, privacy="block", user=user, key=KEY, decimals=4)
        assert circle(zoned.locate(app="fine", user=user, **position)) == circle(keyed)
    assert zoned.locate(app="maps", **CENTRE).radius == 700  # a request without a user may be hers


@pytest.mark.parametrize("user", ["ANN", "\uff41nn"])
def test_an_id_that_reads_like_a_zones_user_gets_neither_the_centre_nor_the_place(zoned, tmp_path, user):
    for app, position in (("maps", CENTRE), ("maps", AWAY), ("coarse", AWAY)):
        with pytest.raises(geodp.RefusedError, match="spells this user id"):
            zoned.locate(app=app, user=user, **position)
    write_zones(tmp_path / "zones.json", CENTRE, users=("ann", user, "007"))
    assert {zoned.locate(app="maps", user=each, **CENTRE).radius for each in ("ann", user, 7)} == {700}


@pytest.mark.parametrize("radius", ["300m", "600m"])
def test_a_crowds_radius_still_covers_the_zone(zoned, tmp_path, radius):
    homes = zip(*town(5000, 3000, tuple(CENTRE.values())), strict=True)
    (tmp_path / "homes.csv").write_text("lat,lon\n" + "".join(f"{lat:.5f},{lon:.5f}\n" for lat, lon in homes))
    zoned.set_permission("survey", radius, crowd=50, population=tmp_path / "homes.csv")
    for position in inside(30):
        fix = zoned.locate(app="survey", user="ann", **position)
        assert geodesy.distance(*position.values(), fix.lat, fix.lon) <= fix.radius


@pytest.mark.parametrize("radius", ["300m", "600m"])
def test_a_crowds_radius_does_not_show_whether_the_user_is_in_the_zone(zoned, tmp_path, radius):
    homes = zip(*town(90, 3000, tuple(CENTRE.values())), strict=True)  # so few that they make one cell
    (tmp_path / "homes.csv").write_text("lat,lon\n" + "".join(f"{lat:.5f},{lon:.5f}\n" for lat, lon in homes))
    zoned.set_permission("survey", radius, crowd=50, population=tmp_path / "homes.csv")
    edge = (geodesy.step(*CENTRE.values(), north, 0.0) for north in (699.0, 701.0))
    assert len({circle(zoned.locate(app="survey", user="ann", lat=lat, lon=lon)) for lat, lon in edge}) == 1


def test_a_stale_answer_does_not_look_at_the_position(zoned, folder, clock, monkeypatch):
    """Or its speed would show, as often as the app cares to ask, whether the user is in the zone."""
    provider, looks = Provider(folder, interval=600), []
    monkeypatch.setattr("geodp.provider.zones.UserZones.at", lambda zones, position: looks.append(position))
    assert [provider.locate(app="fine", user="ann", **AWAY).stale for _ in range(3)] == [False, True, True]
    assert len(looks) == 1


def test_an_update_that_falls_due_during_a_request_is_made(zoned, folder, clock, monkeypatch):
    provider = Provider(folder, interval=600)
    provider.locate(app="fine", user="ann", **AWAY)
    readings = itertools.chain([clock.now + 599.9], itertools.repeat(clock.now + 600.1))
    monkeypatch.setattr("time.time", lambda: next(readings))
    fix = provider.locate(app="fine", user="ann", **CENTRE)
    assert (fix.stale, circle(fix)) == (False, (48.8512, 2.3523, 708))


def test_a_zone_frees_no_update_and_a_stale_centre_keeps_its_radius(zoned, folder):
    provider = Provider(folder, daily_cap=1)
    first = provider.locate(app="fine", user="ann", **CENTRE)
    later = provider.locate(app="grid", user="ann", **AWAY)
    assert (first.stale, later.stale, circle(later)) == (False, True, (48.85, 2.35, 1498))


def test_the_history_does_not_say_when_a_precise_app_was_in_a_zone(zoned, clock):
    for position in (CENTRE, AWAY):
        zoned.locate(app="maps", user="ann", **position)
    assert len(set(zoned.history())) == 1


def test_zones_that_overlap_answer_as_one(zoned, tmp_path):
    second, third = ({"lat": CENTRE["lat"] + step, "lon": CENTRE["lon"]} for step in (0.02, 0.01))  # 2.2 and 1.1 km
    write_zones(tmp_path / "zones.json", CENTRE, second, AWAY, third)
    answers = {circle(zoned.locate(app="maps", user="ann", **place)) for place in (CENTRE, second, third)}
    assert answers == {(*CENTRE.values(), 2925)}
    assert circle(zoned.locate(app="maps", user="ann", **AWAY)) == (*AWAY.values(), 700)


def test_groups_are_the_chains_of_overlaps_whatever_the_radii():
    rng = np.random.default_rng(0)
    for centre in (HOME, (89.99, 0), (0, 179.999)):
        lats, lons = town(300, 25_000, centre)
        radii = rng.choice([300.0, 700.0, 2500.0], 300, p=[0.5, 0.45, 0.05])
        own = [Zone(*circle, 100, ()) for circle in zip(lats, geodesy.wrap(lons), radii, strict=True)]
        apart = geodesy.distance(lats[:, None], lons[:, None], lats, lons)
        count, labels = connected_components(apart <= radii[:, None] + radii)
        found = UserZones(own)
        assert 20 < count == len(found.groups) < 250
        for number, zone in enumerate(own):
            members, group = np.flatnonzero(labels == labels[number]), found.at((zone.lat, zone.lon))
            assert (group.lat, group.lon) == (lats[members[0]], own[members[0]].lon)
            assert group.radius == pytest.approx((apart[members[0]] + radii)[members].max() + 0.5, abs=0.6)


def test_zones_hold_for_every_provider_of_the_folder_and_follow_their_file(provider, folder, tmp_path):
    zones = geodp.Zones(tmp_path / "zones.json")
    zones.add(**AWAY)
    provider.set_permission("maps", "precise")
    Provider(folder, zones=zones)
    assert provider.locate(app="maps", lat=HOME[0], lon=HOME[1]).radius == 0
    home = zones.add(lat=HOME[0], lon=HOME[1])
    zones.widen("1200m")
    assert circle(provider.locate(app="maps", user="bo", lat=HOME[0], lon=HOME[1])) == (home.lat, home.lon, 1200)


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("{"), write_zones])
def test_without_its_zones_a_folder_gives_nothing_anywhere(zoned, tmp_path, harm):
    zoned.locate(app="maps", user="ann", **CENTRE)
    harm(tmp_path / "zones.json")
    for app, position in (("maps", CENTRE), ("maps", AWAY), ("coarse", CENTRE)):
        with pytest.raises(geodp.DataError, match=r"zones\.json"):
            zoned.locate(app=app, user="ann", **position)
    assert len(zoned.history()) == 1


def test_one_file_never_replaces_another_unasked(zoned, folder, tmp_path):
    other = write_zones(tmp_path / "other.json", AWAY)
    with pytest.raises(geodp.UsageError, match="already uses"):
        Provider(folder, zones=other)
    with pytest.raises(geodp.DataError, match="does not exist"):
        zoned.set_zones(tmp_path / "mistyped.json")
    assert Provider(folder, zones=tmp_path / "zones.json").zones == tmp_path / "zones.json"
    zoned.set_zones(other)
    assert zoned.locate(app="maps", user="ann", **CENTRE).radius == 0
