"""The zones that hold for a state folder. The ledger keeps the path of their file, which is reread when it changes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geodp.errors import DataError, RefusedError, shown_path
from geodp.noise import geodesy
from geodp.noise.blocks import Floats
from geodp.noise.pseudonyms import folded_id
from geodp.noise.zones import Zone, check_zones


class UserZones:
    """The zones that hold for one user. Distances are chords, which miss nothing inside a circle.

    Zones that overlap make one of the `groups`: the oldest of them, widened to cover them all. If each gave its own
    centre, the answer would show on which side of a line within a zone the position lies.

    A release's index of zones needs SciPy, which takes longer to load than `geodp locate` takes to run.
    """

    def __init__(self, zones: Sequence[Zone]) -> None:
        lat, lon, self._radii = np.array([(zone.lat, zone.lon, zone.radius) for zone in zones]).reshape(-1, 3).T
        self._centres = np.column_stack(geodesy.to_ecef(lat, lon))
        self._oldest = _oldest_joined(self._centres, self._radii)
        reach = np.zeros(len(zones))
        np.maximum.at(reach, self._oldest, _apart(self._centres, self._centres[self._oldest]) + self._radii)
        self._groups = {at: replace(zones[at], radius=float(math.ceil(reach[at]))) for at in self._oldest.tolist()}
        self.groups = tuple(self._groups.values())

    def at(self, position: tuple[float, float]) -> Zone | None:
        """The group that holds a position. Every zone is tried, so the time taken does not say which."""
        inside = _apart(self._centres, np.array(geodesy.to_ecef(*position))) <= self._radii
        return self._groups[self._oldest[inside.argmax()]] if inside.any() else None


def _apart(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.linalg.norm(first - second, axis=1))


def _oldest_joined(centres: Floats, radii: Floats) -> NDArray[np.intp]:
    """For each zone, the first to which a chain of overlaps leads. Only zones in one slab of space are compared."""
    along = centres[:, np.ptp(centres, axis=0).argmax() if len(centres) else 0]
    order, reach = np.argsort(along), radii + radii.max(initial=0)
    starts, ends = (np.searchsorted(along[order], along + side * (reach + 1)) for side in (-1, 1))
    oldest = np.full(len(centres), -1)
    for first in range(len(centres)):
        waiting = [first] if oldest[first] < 0 else []
        oldest[waiting] = first
        while waiting:
            zone = waiting.pop()
            near = order[starts[zone] : ends[zone]]
            near = near[oldest[near] < 0]
            joined = near[_apart(centres[near], centres[zone]) <= radii[near] + radii[zone]]
            oldest[joined] = first
            waiting += joined.tolist()
    return oldest


_NONE = UserZones(())


def of_user(path: Path | None, user: str) -> UserZones:
    """A user's zones. A request without a user may be anyone's, and so gets them all.

    An id that only reads like a zone's user, as "ANN" does like "ann", is refused. If it is the same person, an answer
    without the zone shows the place. If it is another, an answer with it shows them the centre.
    """
    if path is None:
        return _NONE
    try:
        about = path.stat()
    except OSError as error:
        raise DataError(
            f"{shown_path(path)}: this folder's zones cannot be read ({error.strerror}), so no app gets a position. "
            "Restore the file, or name its new place with `geodp apps zones FILE`."
        ) from None
    return _of_user(path, (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns), user)


@lru_cache(maxsize=1024)
def _of_user(path: Path, version: object, user: str) -> UserZones:
    zones, numbers = _read(path, version)
    if user:
        zones = tuple(zones[number] for number in sorted({*numbers.get(folded_id(user), ()), *numbers.get("", ())}))
        if any(zone.users and user not in zone.users for zone in zones):
            raise RefusedError(
                "the zones file spells this user id in another way (like ann and ANN). For the same user, spell both "
                "alike. For another, choose an id that differs by more."
            )
    return UserZones(zones)


@lru_cache(maxsize=8)
def _read(path: Path, version: object) -> tuple[tuple[Zone, ...], dict[str, list[int]]]:
    """The zones of a file, and the numbers of each user's. Those for everyone are under the empty id."""
    zones, numbers = tuple(check_zones(path)), defaultdict(list)
    for number, zone in enumerate(zones):
        for user in zone.users or ("",):
            numbers[folded_id(user)].append(number)
    return zones, numbers
