"""`fuzz` and `fuzz_geometry`: positions in arrays in, reports out."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from geodp import state
from geodp.errors import DataError, UsageError, warn
from geodp.ground import SEVERAL_IN_A_CROWD, apply_steps, make_steps, step_facts
from geodp.noise import pseudonyms
from geodp.noise.arrays import check_positions, factorize, spelling_warnings, usual_policy
from geodp.noise.blocks import Floats
from geodp.noise.earliest import Earliest
from geodp.noise.keys import Key, check_key, random_bytes
from geodp.noise.policies import Policy, TrueRows, make_policy
from geodp.noise.policies.independent import Independent
from geodp.noise.policies.law import STRAYING, are_misplaced, count_strays
from geodp.noise.privacy import Privacy, warn_if_small


@dataclass(frozen=True, eq=False, kw_only=True)
class Fuzzed:
    """Reports.

    Attributes
    ----------
    lat, lon : float or array
        Degrees on WGS 84.
    radius : float or array
        Of the circle that holds 95% of the reports, in metres. With a `crowd`, each report has its own.
    """

    lat: Any
    lon: Any
    radius: Any

    def circle(self) -> Any:
        """The accuracy circle as a shapely polygon in degrees; for arrays, an array of them. None for NaN."""
        from geodp.regions.geometry import circle

        def one(lat: float, lon: float, radius: float) -> Any:
            return None if np.isnan(lat) else circle(lat, lon, radius)

        with np.errstate(invalid="ignore"):
            return np.frompyfunc(one, 3, 1)(self.lat, self.lon, self.radius)


def fuzz(
    *,
    lat: ArrayLike,
    lon: ArrayLike,
    privacy: Privacy | str,
    policy: str | None = None,
    user: Any = None,
    time: Any = None,
    step: float | str | None = None,
    key: Key | None = None,
    new_key: bool = False,
    decimals: int = 5,
    crowd: int | None = None,
    spread: bool = False,
    population: Any = None,
    population_crs: Any = None,
    population_cell: float | str | None = None,
    inside: Any = None,
    inside_crs: Any = None,
    rng: "np.random.Generator | None" = None,
) -> Fuzzed:
    """Replace true positions with reports that carry the guarantee of `privacy`.

    Parameters
    ----------
    lat, lon : float or array_like
        Degrees on WGS 84, of one shape. Where either is NaN, the report is NaN.
    privacy : Privacy or str
        Or a radius with its unit, such as "500m".
    policy : {"independent", "sticky", "trace"}, optional
        "independent" draws fresh noise for each position, so n reports of one user are protected at n·ε. "sticky" gives
        the same report for the same user and place. "trace" gives a route through large sticky cells; pass each user's
        whole log in one call. The default is "trace" with `time` and a plain radius, or else "sticky" with `time` or
        `user`, or else "independent". docs/guarantee.md and docs/routes.md have the proofs.
    user : id or array_like of ids, optional
        Whose each position is. Without it, all are one user's.
    time : array_like, optional
        When each position was logged, as dates with times, ISO text, or seconds since 1970.
    step : float or str, optional
        For "trace": the time between knots, in seconds or like "2min". The default is a minute
        for each 250 m of radius.
    key : Key, optional
        Makes the reports repeatable. Without one, "sticky" and "trace" use the key that is kept in the state folder.
        Independent reports repeat where the index, user and position all do, and so show that they did: use a key to
        repeat a release, not for a stream of new positions.
    new_key : bool
        Use a key that is then forgotten, in place of the kept one.
    decimals : int
        Number of decimal places to which reports are rounded, from 0 to 7.
    crowd, spread, population, population_crs, population_cell, inside, inside_crs : optional
        As for `fuzz_table`: hide each report among this many residents of a layer, or keep it in an area.
    rng : numpy.random.Generator, optional
        For simulations only: whoever guesses its seed can take the noise off.

    Returns
    -------
    Fuzzed
        Floats for scalars, otherwise arrays of the input's shape.

    Examples
    --------
    >>> report = fuzz(lat=39.9042, lon=116.4074, privacy=Privacy.from_radius(500))
    >>> report.radius, abs(report.lat - 39.9042) < 0.05
    (500.0, True)
    """
    if (name := policy) is None:
        name = "trace" if step else usual_policy(privacy, user, time, may_trace=crowd is None)
    noise = make_policy(privacy, name, decimals, step)
    warn_if_small(noise.privacy)
    if (key is not None) + (rng is not None) + bool(new_key) > 1:
        raise UsageError("pass only one of key (for real data), new_key and rng (for simulations).")
    if noise.step and time is None:
        raise UsageError('policy="trace" needs the time of each position. Pass time=.')
    fresh = noise if key is None and type(noise) is Independent else None  # it needs no key, and is faster without
    is_plain = not spread and crowd is population is population_crs is population_cell is inside is inside_crs is None
    if fresh and is_plain and rng is None and user is None and _is_point(lat, 90) and _is_point(lon, 180):
        north, east = fresh.fresh_point(float(lat), float(lon))  # type: ignore[arg-type]
        return Fuzzed(lat=north, lon=east, radius=noise.radius)

    lats, lons = check_positions(lat, lon)
    if np.ndim(user) and np.shape(user) != lats.shape:
        raise UsageError("user must be one id, or one id for each position in the shape of lat and lon.")
    if fresh and is_plain:
        north, east = fresh.fresh(lats.ravel(), lons.ravel(), rng)  # type: ignore[assignment]
        return Fuzzed(lat=_shaped(north, lats), lon=_shaped(east, lats), radius=noise.radius)  # type: ignore[arg-type]

    if key is None:
        key = Key(random_bytes(32, rng)) if fresh or new_key or rng is not None else state.kept_key()
    rows = _true_rows(lats.ravel(), lons.ravel(), user, check_key(key))
    if crowd is not None and noise.follows_rows and user is not None and np.bincount(rows.users).max(initial=0) > 1:
        raise DataError(SEVERAL_IN_A_CROWD)
    if noise.step and time is not None and lats.size:
        rows = _with_knots(rows, seconds_of(time, lats.size), user is not None, noise, key)
    reports = noise.reports(rows, key) if lats.size else (rows.lat.copy(), rows.lon.copy())
    if rows.published_times is not None and noise.step:
        strays = count_strays((rows.lat, rows.lon), reports, rows.published_times, noise.radius, noise.step)
        if are_misplaced(*strays) and policy:
            warn(STRAYING)
        elif are_misplaced(*strays):
            reports = noise.reports(replace(rows, published_times=None), key)

    if is_plain:
        return Fuzzed(lat=_shaped(reports[0], lats), lon=_shaped(reports[1], lats), radius=noise.radius)
    ground: dict[str, Any] = {"crowd": crowd, "population": population, "inside": inside, "inside_crs": inside_crs}
    ground |= {"population_crs": population_crs, "population_cell": population_cell, "spread": spread}
    steps, tally = make_steps(noise, **ground, inputs=[(rows.lat, rows.lon)]), Counter[tuple[int, str]]()
    draws = rows.draws(key, noise.shares_draws and user is not None) if spread else None
    y, x, own = apply_steps(steps, *reports, draws, tally)
    step_facts(steps, tally, int(np.count_nonzero(~np.isnan(y))))
    radius = noise.radius if own is None else _shaped(own, lats)
    return Fuzzed(lat=_shaped(y, lats), lon=_shaped(x, lats), radius=radius)


def _shaped(values: Floats, like: Floats) -> Any:
    return values.reshape(like.shape) if like.ndim else float(values[0])


def _is_point(value: object, bound: float) -> bool:
    return isinstance(value, (float, int)) and not isinstance(value, bool) and -bound <= value <= bound


def _true_rows(lat: Floats, lon: Floats, user: Any, key: Key) -> TrueRows:
    codes, spellings = factorize(user) if np.ndim(user) else (np.zeros(lat.size, np.intp), [user])
    for text in spelling_warnings(spellings) if len(spellings) > 1 else ():
        warn(text)
    tags = pseudonyms.tags(key, "user", map(pseudonyms.canonical_id, spellings))
    return TrueRows(lat=lat, lon=lon, user_tags=tags, users=codes, scope=("array",), numbers=np.arange(lat.size))


def _with_knots(rows: TrueRows, seconds: Floats | None, has_users: bool, policy: Policy, key: Key) -> TrueRows:
    """A row without a time, or without a user where others have one, stands alone."""
    if has_users and seconds is not None:
        is_nameless = (rows.user_tags == pseudonyms.tags(key, "user", [""])).all(axis=1)
        seconds = np.where(is_nameless.take(rows.users), np.nan, seconds)
    rows, earliest = replace(rows, times=seconds, published_times=seconds), Earliest()
    policy.offer(rows, earliest, 0)
    return replace(rows, knots=policy.draw_knots(earliest, key))


def seconds_of(time: Any, size: int) -> Floats | None:
    """Seconds since 1970, read as a table's column of times would be. None for dates alone, which order nothing."""
    import pyarrow as pa

    from geodp.columns import Hints, read_table, read_times
    from geodp.formats.dataframes import open_table

    if np.size(time) != size:
        raise UsageError("time must hold one time for each position, in the shape of lat and lon.")
    try:
        cells = pa.array(time if np.ndim(time) == 1 else np.ravel(time), from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError):
        raise DataError(
            "time must hold times of one kind: dates with times, ISO text, or seconds since 1970."
        ) from None
    table = pa.table({"time": cells, "lat": np.ones(size), "lon": np.ones(size)})
    clock = read_table(open_table(table).source(), Hints((("lat", "lon"),), time="time")).columns.time
    if clock is None or not clock.dated:
        raise DataError("time cannot be read. Give dates with times, ISO text, or seconds since 1970.")
    return read_times(table.combine_chunks(), clock) if clock.timed else None


def fuzz_geometry(
    geometry: Any,
    *,
    privacy: Privacy | str,
    crs: Any = None,
    policy: str | None = None,
    user: object = None,
    key: Key | None = None,
    new_key: bool = False,
    decimals: int = 5,
    rng: "np.random.Generator | None" = None,
) -> Any:
    """Fuzz shapely points, in any coordinate system. The noise is in ground metres whatever the CRS.

    Parameters
    ----------
    geometry : Point, array_like of Point, or GeoSeries
        None and empty points stay as they are. Z and M values are dropped, because altitude helps to find a place.
    crs : optional
        Anything that pyproj takes, with x east and y north. The default is a GeoSeries' own, else WGS 84.
    privacy, policy, user, key, new_key, decimals, rng
        As for `fuzz`.

    Returns
    -------
    Point, list, array or GeoSeries, whichever was given, in the same CRS.

    Examples
    --------
    >>> import shapely
    >>> point = shapely.Point(389_000, 5_819_000)
    >>> fuzz_geometry(point, privacy=Privacy.from_radius(500, limit=1000), crs=32633).distance(point) < 1000
    True
    """
    import shapely

    from geodp.crs import from_wgs84, own_name, to_wgs84

    own = getattr(geometry, "crs", None)
    if own is not None and crs is not None and not own_name(crs) and not own.equals(crs, ignore_axis_order=True):
        raise UsageError("crs differs from the geometry's own CRS. Leave it out, or convert the geometry first.")
    crs = own if crs is None else crs

    points = np.array(geometry, dtype=object)
    if not shapely.is_valid_input(points).all():
        raise DataError("geometry must hold shapely points. For plain numbers use geodp.fuzz, for a table fuzz_table.")
    if (shapely.get_type_id(points) > shapely.GeometryType.POINT).any():
        raise DataError("only points can be fuzzed: a line's or polygon's shape gives its place away. Pass points.")
    present = ~(shapely.is_missing(points) | shapely.is_empty(points))
    points[~present & ~shapely.is_missing(points)] = shapely.Point()
    x, y = np.full((2, *points.shape), np.nan)
    x, y = np.asarray(x), np.asarray(y)
    x[present], y[present] = shapely.get_coordinates(points[present]).T

    lat, lon = to_wgs84(x, y, crs)
    if (np.abs(lat) > 90).any() or (np.abs(lon) > 180).any() or np.isinf(lat + lon).any():
        raise DataError("a point lies outside its CRS. Pass the right crs, with x east and y north.")
    keys: dict[str, Any] = {"key": key, "new_key": new_key, "rng": rng}
    reports = fuzz(lat=lat, lon=lon, privacy=privacy, policy=policy, user=user, decimals=decimals, **keys)
    x, y = (np.asarray(part)[present] for part in from_wgs84(reports.lat, reports.lon, crs, decimals))
    points[present] = np.where(np.isnan(x), shapely.Point(), shapely.points(x, y))

    if hasattr(geometry, "crs") and hasattr(geometry, "index"):
        return type(geometry)(points, index=geometry.index, crs=own if own_name(crs) else crs, name=geometry.name)
    return points.tolist() if isinstance(geometry, list | tuple) else points[()]
