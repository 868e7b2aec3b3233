"""Circles around private places, each centred on one report of its place, inside which nothing is released.

Guarantee: all releases ever made with a zone together tell no more of where in the neighbourhood its place is than
that one report does, as long as what is kept does not itself point there. So a centre is drawn once, and never again.
docs/routes.md has the proof and the file's format.
"""

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geodp import atomic_write
from geodp.crs import to_wgs84
from geodp.errors import DataError, RefusedError, UsageError, shown_path, warn
from geodp.noise import geodesy
from geodp.noise.arrays import check_positions
from geodp.noise.blocks import Floats
from geodp.noise.policies.independent import Independent
from geodp.noise.privacy import Privacy
from geodp.noise.pseudonyms import canonical_id, folded_id
from geodp.units import format_distance, parse_distance

VERSION = 1
MARGIN = 200.0  # metres around the place that are hidden wherever the centre falls
_STORED = ("lat", "lon", "radius_m", "noise_radius_m", "users")  # the names of a zone's fields in the file
_NAMELESS, _NAMED = 0, 1  # the owners that stand for rows without a user, and for all rows with one
_APART = 1e8  # metres between two owners in the index, which is more than any zone spans


@dataclass(frozen=True)
class Zone:
    """A circle of `radius` metres around `lat`, `lon`. Its place is within `noise_radius` of that centre."""

    lat: float
    lon: float
    radius: float
    noise_radius: float
    users: tuple[str, ...]  # canonical ids; none means everyone

    def shared_with(self, users: tuple[str, ...]) -> "Zone":
        """The same circle, for more users or for everyone."""
        return replace(self, users=self.users and users and tuple(dict.fromkeys(self.users + users)))


class Zones:
    """A file of zones around homes and other private places. It never holds a true place.

    Keep the file and use it for every release: a zone that is drawn again gives its place away a second time.
    Iterating gives each zone, with its centre's `lat` and `lon`, its `radius` in metres and its `users`.

    Parameters
    ----------
    path : path
        The file. `add` makes it if there is none, and only its owner can read it.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     zones = Zones(Path(folder, "zones.json"))
    ...     zones.add(lat=48.137, lon=11.576).radius
    700.0
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        self._zones = self._read()

    def __iter__(self) -> Iterator[Zone]:
        return iter(self._zones)

    def __len__(self) -> int:
        return len(self._zones)

    def __repr__(self) -> str:
        return f"Zones({shown_path(self._path)!r})"

    def add(
        self,
        *,
        lat: float,
        lon: float,
        crs: Any = None,
        radius: float | str = 500.0,
        user: object = None,
        share: bool = False,
        separate: bool = False,
    ) -> Zone:
        """Draw a zone around a place, save it and return it.

        Parameters
        ----------
        lat, lon : float
            The true place, in degrees on WGS 84, or as y and x in `crs`. It is not stored.
        crs : optional
            Anything that pyproj takes, or "gcj02" or "bd09" for a place from a Chinese map.
        radius : float or str
            How far the centre may fall from the place, in metres. The circle that is hidden is 200 m wider.
        user : id or list of ids, optional
            Whose rows the zone hides. The default is everyone's.
        share, separate : bool
            What to do if a zone may already be this place's, instead of raising `RefusedError`. `share` gives that
            zone to `user` too, as a household must. `separate` draws anew, and is only for another place nearby.
        """
        if share and separate:
            raise UsageError("--share and --separate contradict each other. Give one of them.")
        place, reach, users = _place(lat, lon, crs), parse_distance(radius, "--radius"), _canonical_users(user)
        with self._changing() as zones:
            apart = geodesy.distance(*place, [zone.lat for zone in zones], [zone.lon for zone in zones])
            near = [int(number) for number in np.argsort(apart) if apart[number] <= zones[number].noise_radius]
            if separate or not near:
                zones.append(draw_zone(*place, reach, users))
                return zones[-1]
            if not share:
                raise RefusedError(
                    f"zone {near[0] + 1} may already be this place's, and a second draw would give the place away "
                    "twice. Pass --share to use that zone, or --separate if this is another place."
                )
            zones[near[0]] = zone = zones[near[0]].shared_with(users)
        if zone.radius < reach + MARGIN:
            warn(
                f"zone {near[0] + 1} is shared as it is, and hides {format_distance(zone.radius)}, not the "
                f"{format_distance(reach + MARGIN)} of a new one. `geodp zone widen` hides more."
            )
        return zone

    def widen(self, radius: float | str, number: int | None = None) -> None:
        """Hide a wider circle around the same centres, and save it. This tells nothing more of their places.

        Fuzzing the same rows again is a second release of them, even under the same key.

        Parameters
        ----------
        radius : float or str
            Of the hidden circle, in metres. Choose it without looking at the positions. No zone ever shrinks.
        number : int, optional
            The one zone to widen, counted from 1. The default is all of them.
        """
        wanted = parse_distance(radius, "the radius")
        with self._changing() as zones:
            if not (chosen := [at for at in range(len(zones)) if number in (None, at + 1)]):
                raise UsageError(f"{shown_path(self._path)} has no such zone. `geodp zone list` shows them.")
            if wanted < (least := min(zones[at].radius for at in chosen)):
                raise UsageError(f"a zone can only grow. Ask for {format_distance(least)} or more.")
            for at in chosen:
                zones[at] = replace(zones[at], radius=max(zones[at].radius, wanted))

    def _hiding(self, lat: Floats, lon: Floats, codes: Any, names: Sequence[str]) -> tuple[NDArray[np.bool_], set[int]]:
        """Which rows lie in a zone of their user, and the numbers from 1 of the zones that hold such a row.

        `codes` index the canonical ids `names`. Ids match in any case, and a row without one may be anyone's.
        """
        tree, owners, numbers, radii, (south, north) = _index(self._zones)
        rows = np.flatnonzero((lat >= south) & (lat <= north) & np.isfinite(lon))
        owner = np.array([owners.get(folded_id(name), _NAMED) if name else _NAMELESS for name in names], int)[
            codes[rows]
        ]
        again = rows[owner > _NAMED]  # a user with zones of their own has everyone's too
        rows, owner = np.append(rows, again), np.append(owner, np.full(len(again), _NAMED))
        points = np.column_stack([*geodesy.to_ecef(lat[rows], lon[rows]), owner * _APART, np.zeros(len(rows))])
        inside = np.isfinite(tree.query(points, distance_upper_bound=radii.max() + 1e-6)[0])
        gaps = type(tree)(points[inside, :4]).query(tree.data[:, :4], distance_upper_bound=radii.max() + 1e-6)[0]
        return np.bincount(rows[inside], minlength=len(lat)) > 0, set(map(int, numbers[gaps <= radii + 1e-6]))

    def _bounds(self) -> dict[str, float]:
        """What holds for every zone, as a receipt stores it. It has no centre."""
        weakest = _noise(min(zone.noise_radius for zone in self._zones)).bounds()
        return {
            "radius_m": min(zone.radius for zone in self._zones),
            "noise_radius_m": weakest["limit_m"],
            **{name: weakest[name] for name in ("epsilon", "within_m", "odds", "delta")},
        }

    def _read(self) -> tuple[Zone, ...]:
        name = shown_path(self._path)
        try:
            stored = json.loads(self._path.read_bytes())
            if type(stored["version"]) is int and stored["version"] > VERSION:
                raise DataError(f"{name}: this zones file is from a newer geodp. Upgrade geodp to use it.")
            if stored["version"] == VERSION and type(stored["zones"]) is list:
                return tuple(map(_from_stored, stored["zones"]))
        except FileNotFoundError:
            return ()
        except OSError as error:
            raise DataError(f"{name}: the zones file cannot be read ({error.strerror}). Check the path.") from None
        except DataError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        raise DataError(
            f"{name}: this is not a zones file, or it is damaged. Restore it from a backup: "
            "drawing its zones again would give their places away a second time."
        )

    @contextmanager
    def _changing(self) -> Iterator[list[Zone]]:
        """Give the zones as the file has them now, and save the list afterwards. Other processes wait meanwhile."""
        atomic_write.check_output(self._path, force=True)
        with atomic_write.locked(path := self._path.resolve()):
            yield (zones := list(self._read()))
            stored = [dict(zip(_STORED, vars(zone).values(), strict=True)) for zone in zones]
            with atomic_write.staged(path) as partial:
                partial.touch(0o600)
                partial.write_text(json.dumps({"version": VERSION, "zones": stored}, indent=2) + "\n", encoding="ascii")
        self._zones = tuple(zones)


@lru_cache(maxsize=4)
def _index(zones: tuple[Zone, ...]) -> tuple[Any, dict[str, int], Floats, Floats, tuple[float, float]]:
    """A tree with a point for each zone and owner; the owners; each point's zone and radius; the latitudes in reach.

    Three axes are Earth-centred metres. The fourth keeps owners apart. The fifth raises a narrow zone, so that a row
    is in a zone exactly if it is within the widest radius of that zone's point.
    """
    from scipy.spatial import KDTree

    owners, entries = dict[str, int](), []
    for number, zone in enumerate(zones, 1):
        own = [owners.setdefault(folded_id(user), len(owners) + 2) for user in zone.users] or [_NAMED]
        entries += [(zone.lat, zone.lon, min(zone.radius, _APART / 2), number, owner) for owner in (_NAMELESS, *own)]
    lat, lon, radii, numbers, owner = np.array(entries).T
    points = np.column_stack([*geodesy.to_ecef(lat, lon), owner * _APART, np.sqrt(radii.max() ** 2 - radii**2)])
    reach = math.degrees(radii.max() / geodesy.LEAST_CURVATURE_RADIUS)
    return KDTree(points), owners, numbers, radii, (lat.min() - reach, lat.max() + reach)


def check_zones(zones: "Zones | str | os.PathLike[str]") -> Zones:
    """Zones to hide positions with, from themselves or their path. A missing or empty file is an error."""
    if not isinstance(zones, Zones | str | os.PathLike):
        raise UsageError("zones must be a geodp.Zones, or the path of its file.")
    found = Zones(zones._path if isinstance(zones, Zones) else zones)  # another process may have added a zone
    if not len(found):
        problem = "holds no zone" if found._path.exists() else "does not exist"
        raise DataError(f"{shown_path(found._path)} {problem}. Check the path; `geodp zone add FILE` makes a zone.")
    return found


def draw_zone(lat: float, lon: float, radius: float, users: tuple[str, ...]) -> Zone:
    """A new zone, whose centre is a fresh report of a place on WGS 84."""
    return Zone(*_noise(radius).fresh_point(lat, lon), radius + MARGIN, radius, users)


def _place(lat: float, lon: float, crs: Any) -> tuple[float, float]:
    north, east = check_positions(*to_wgs84(lon, lat, crs))
    if north.ndim or np.isnan(north + east):
        raise UsageError("a zone needs one place. Give one number each for --lat and --lon.")
    return float(north), float(east)


def _noise(radius: float) -> Independent:
    return Independent(Privacy.from_radius(radius, limit=radius), 5)


def _canonical_users(user: Any) -> tuple[str, ...]:
    is_one = user is not None and (isinstance(user, str | bytes) or not isinstance(user, Iterable))
    users = tuple(dict.fromkeys(map(canonical_id, [user] if is_one else () if user is None else user)))
    if "" in users:
        raise UsageError("a user's id is empty. Give the id, or no --user for a zone that applies to everyone.")
    return users


def _from_stored(stored: dict[str, Any]) -> Zone:
    *numbers, users = (stored[name] for name in _STORED)
    lat, lon, radius, noise_radius = numbers
    if not (
        all(type(number) in (int, float) for number in numbers)
        and abs(lat) <= 90
        and abs(lon) <= 180
        and MARGIN < noise_radius + MARGIN <= radius < math.inf
        and type(users) is list
        and all(type(user) is str for user in users)
    ):
        raise ValueError
    return Zone(float(lat), float(lon), float(radius), float(noise_radius), _canonical_users(users))
