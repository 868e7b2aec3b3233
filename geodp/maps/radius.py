"""The two distances that describe noise: the accuracy circle, and the protected distance."""

import warnings
from typing import Any, Unpack

import numpy as np

from geodp.errors import PrivacyWarning, UsageError
from geodp.maps.base_map import Floats, onto_tiles
from geodp.maps.drawing import EDGE, frame, wgs84_places
from geodp.maps.page import PageOptions, Sheet, takes_page_options
from geodp.noise import distribution
from geodp.noise.policies import LARGEST_RADIUS, Exposure, Policy, make_policy
from geodp.noise.privacy import Privacy, telling_distance
from geodp.units import at_least_share, format_distance, format_odds, parse_distance

_ROUND_RADII = [digit * 10.0**power for power in range(7) for digit in (1, 1.5, 2, 3, 5, 7)]
_SLIDER_REACH = 10.01  # the slider goes this many times below and above its start

# A distance is called protected while a guess between two places that far apart is wrong at least this often.
_PROTECTED, _WEAKLY_PROTECTED = 0.1, 1e-4
_ONE_REPORT = Exposure(draws=1, reports=1, per_day=None, is_exact=True, is_named=False, per_row=1)
_NO_BOUND = 1e6  # odds that bound nothing in practice

# The slider's largest circle fills this share of the map. A circle's size on screen grows as this power of its radius.
_FULLEST, _GROWTH = 0.9, 0.35


@takes_page_options
def privacy_map(
    *,
    lat: float,
    lon: float,
    privacy: Privacy | str,
    policy: str = "independent",
    within: float | str | None = None,
    crs: str | None = None,
    regions: Any = None,
    **page: Unpack[PageOptions],
) -> Any:
    """Draw the accuracy circle beside the protected distance, at the scale of streets that you know.

    Parameters
    ----------
    lat, lon : float
        Where to draw them, in degrees. The page holds this place exactly, so choose a landmark, not a home.
    privacy : Privacy or str
        The noise, or its radius such as "500m".
    policy : str
        The policy, as in `geodp.fuzz`.
    within : float or str, optional
        The distance at which to state the protection, in metres. By default a fifth of the radius.
    crs : str, optional
        The system of the coordinates, such as "gcj02" or "EPSG:2154", where it is not WGS 84.
    regions, tiles, attribution, title, onto
        As for `report_map`.

    Examples
    --------
    >>> privacy_map(lat=48.85, lon=2.35, privacy="500m", within="200m", tiles=None).title
    'Noise with a radius of 500 m'
    """
    sheet = Sheet(make_policy(privacy, policy), regions, **page)
    return _draw(sheet, "Protection", wgs84_places(lat, lon, crs), [_stop(sheet.policy, within)], 0)


@takes_page_options
def slider_map(
    *,
    lat: float,
    lon: float,
    privacy: Privacy | str,
    policy: str = "independent",
    within: float | str | None = None,
    crs: str | None = None,
    regions: Any = None,
    **page: Unpack[PageOptions],
) -> Any:
    """Like `privacy_map`, with a slider for the radius that redraws the circles and a table of the protection.

    The slider starts at `privacy`, and reaches a tenth and ten times its radius. A limit grows with the radius.

    Parameters
    ----------
    lat, lon, privacy, policy, crs, regions, tiles, attribution, title, onto
        As for `privacy_map`.
    within : float or str, optional
        The distance at which to state the protection at every radius, in metres. By default a fifth of each radius.

    Examples
    --------
    >>> slider_map(lat=48.85, lon=2.35, privacy="neighbourhood", tiles=None).title
    'Noise with a radius of 1 km'
    """
    return draw_slider(Sheet(make_policy(privacy, policy), regions, **page), wgs84_places(lat, lon, crs), within)


def draw_slider(sheet: Sheet, centre: tuple[Floats, Floats], within: float | str | None = None) -> Any:
    """Add the view of `slider_map`, around a latitude and longitude of WGS 84."""
    policy = sheet.policy
    largest = min(_SLIDER_REACH, LARGEST_RADIUS * policy.privacy.epsilon / distribution.quantile(0.95))
    others = [radius / policy.radius for radius in _ROUND_RADII if abs(radius / policy.radius - 1) > 0.1]
    factors = sorted([1, *(factor for factor in others if 1 / _SLIDER_REACH < factor < largest)])
    apart = _distance(policy, within)
    policies = [policy if factor == 1 else _scaled(policy, factor) for factor in factors]
    stops = [_stop(each, within) | {"table": _table(each, [apart / 2, apart, apart * 5])} for each in policies]
    return _draw(sheet, "Radius", centre, stops, factors.index(1))


def _distance(policy: Policy, within: float | str | None) -> float:
    return telling_distance(policy.privacy) if within is None else parse_distance(within, "within")


def _scaled(policy: Policy, factor: float) -> Policy:
    radius, limit = factor * distribution.quantile(0.95) / policy.privacy.epsilon, policy.privacy.limit
    with warnings.catch_warnings(action="ignore", category=PrivacyWarning):  # nobody chose the slider's small end
        return make_policy(Privacy.from_radius(radius, limit=limit and limit * factor), policy.name, 7, policy.step)


def _stop(policy: Policy, within: float | str | None) -> dict[str, Any]:
    """All that the page shows for one radius, so that no formula is written twice."""
    within, limit = _distance(policy, within), policy.privacy.limit
    wrong = policy.guess_error(within)
    verdict = "Protected distance:" if wrong >= _PROTECTED else "Weak protection at"
    words = {
        "radius": format_distance(policy.radius),
        "within": f"{verdict if wrong >= _WEAKLY_PROTECTED else 'No protection at'} {format_distance(within)}",
        "limit": limit and format_distance(limit),
        "protection": "For {}: {}".format(*next(iter(policy.wording(_ONE_REPORT, within).proven.items()))),
    }
    return {"radius": policy.radius, "within": within, "limit": limit, "words": words, "table": []}


def _table(policy: Policy, distances: list[float]) -> list[list[str]]:
    columns = {"Places apart": [format_distance(apart) for apart in distances]}
    if policy.step is None:  # a log's bound is not one on the odds
        odds = [policy.odds_at(apart) for apart in distances]
        shifts = ["over a million" if factor > _NO_BOUND else f"× {format_odds(factor)}" for factor in odds]
        columns["Odds shift, at most"] = shifts
    columns["Guess wrong, at least"] = [at_least_share(policy.guess_error(apart)) for apart in distances]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _draw(sheet: Sheet, label: str, centre: tuple[Floats, Floats], stops: list[dict[str, Any]], start: int) -> Any:
    lat, lon = onto_tiles(sheet.page, *centre)
    if len(lat) != 1 or not (abs(lat[0]) < EDGE and np.isfinite(lon[0])):
        raise UsageError("lat and lon must be one place, between 85° S and 85° N, where web maps end.")
    reaches = np.array([max(stop["radius"], stop["within"], stop["limit"] or 0) for stop in stops])
    views = reaches / (_FULLEST * (reaches / reaches.max()) ** _GROWTH)  # metres from the centre to the map's edge
    data = {
        "label": label,
        "title": f"Noise with a radius of {stops[start]['words']['radius']}",
        "bounds": frame(lat, lon, views[start]),
        "centre": [float(lat[0]), float(lon[0])],
        "stops": [stop | {"view": view} for stop, view in zip(stops, views.tolist(), strict=True)],
        "start": start,
        "notes": [f"The centre is an example. What follows is for a radius of {stops[start]['words']['radius']}."],
    }
    return sheet.add("radius", data)
