"""From a true position to what an app is shown. This is the only part of the provider that looks at a position.

All apps with one `Privacy` share one draw. A grid and a crowd act on that draw alone, so they leave ε as it is, and
apps that pool what they were shown hold no more than the draw.
"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from geodp.noise import distribution, geodesy
from geodp.noise.keys import Key
from geodp.noise.privacy import Privacy
from geodp.points import fuzz
from geodp.provider.grants import DECIMALS, Grant, law_for, load_cells, most_rounding
from geodp.provider.zones import UserZones, of_user

if TYPE_CHECKING:
    from geodp.ground.crowd import Crowd as Cells

_RADIUS_IN_SCALES = float(distribution.quantile(0.95))  # the 95% radius of uncut noise, times ε
_SAME = 1 + 1e-8  # settings count as equal to 9 digits


class Draw(NamedTuple):
    lat: float
    lon: float
    radius: float  # metres
    is_zone_centre: bool = False


class Terms(NamedTuple):
    """All that shapes the answer to a request, but for the position."""

    app: str
    user: str
    grant: Grant
    zones: Path | None
    key: Key
    is_waiting: bool  # no update is allowed yet
    last: tuple[float, Draw] | None  # if so, the time and the draw of the last one


def answer(terms: Terms, lat: float, lon: float) -> tuple[str, Draw | None, Draw | None]:
    """A request's outcome as the history names it, the new draw if there is one, and what the app is shown.

    When no update is due, the position is not looked at, or the time that a stale answer takes would show whether it
    is in a zone.
    """
    privacy, _, crowd = terms.grant
    if privacy == "denied":
        return "denied", None, None
    zones = of_user(terms.zones, terms.user)
    if not isinstance(privacy, Privacy):
        zone = zones.at((lat, lon))
        return "precise", None, Draw(zone.lat, zone.lon, zone.radius) if zone else Draw(lat, lon, 0.0)
    cells = load_cells(terms.app, privacy, crowd) if crowd else None
    if not terms.is_waiting:
        drawn = _draw(lat, lon, privacy, zones, terms)
        shown = _shown(drawn, terms.grant, cells, zones)
        return "fresh" if shown else "outside", drawn, shown
    if terms.last:
        shown = _shown(terms.last[1], terms.grant, cells, zones)
        return "stale" if shown else "outside", None, shown
    return "refused", None, None


def _draw(lat: float, lon: float, privacy: Privacy, zones: UserZones, terms: Terms) -> Draw:
    """The report for a setting. In a zone, the centre stands in for the position.

    A setting that is coarser than the zone adds its noise to the centre, or the zone would tell the app more than its
    permission does.
    """
    noise_radius = _RADIUS_IN_SCALES / privacy.epsilon / _SAME
    if zone := zones.at((lat, lon)):
        lat, lon = zone.lat, zone.lon
        if zone.noise_radius >= noise_radius:
            lat, lon = map(float, geodesy.to_grid(lat, lon, DECIMALS))
            return Draw(lat, lon, zone.radius + most_rounding(DECIMALS), is_zone_centre=True)
    report = fuzz(lat=lat, lon=lon, privacy=privacy, policy="sticky", decimals=DECIMALS, user=terms.user, key=terms.key)
    # The same radius in and out of zones, so that it does not say which.
    shift = max((zone.radius for zone in zones.groups if zone.noise_radius < noise_radius), default=0.0)
    return Draw(report.lat, report.lon, round(report.radius + shift, 3) if shift else report.radius)


def _shown(drawn: Draw, grant: Grant, cells: "Cells | None", zones: UserZones) -> Draw | None:
    """A draw as one app sees it: its crowd's cell, on its grid. None if the draw lies outside the crowd's layer."""
    (lat, lon, radius, is_zone_centre), (privacy, decimals, _) = drawn, grant
    if cells is not None:
        lat, lon, radius = (float(part[0]) for part in cells.apply(np.array([lat]), np.array([lon])))
        if math.isnan(lat):
            return None
        # In and out of zones alike, so as not to say which.
        radius += max((zone.radius for zone in zones.groups), default=0.0)
    if decimals == DECIMALS:
        return Draw(lat, lon, radius)
    if cells is not None or is_zone_centre:  # a fixed point, which rounding moves the same way every time
        radius += most_rounding(decimals)
    else:
        radius = round(radius + law_for(privacy, decimals).radius - law_for(privacy).radius, 3)
    lat, lon = map(float, geodesy.to_grid(lat, lon, decimals))
    return Draw(lat, lon, radius)
