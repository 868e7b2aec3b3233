"""The same place gives the same report: snap to a secret lattice, then add that cell's keyed noise.

Guarantee: one report, seen alone by someone without the key, keeps ε (and δ under a limit), because the lattice's
offset is uniform and so snapping is just more independent noise. Several reports of one user have no ε, only the
bound of `lasting`. docs/guarantee.md has the derivation and the stored format.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geodp.noise import geodesy
from geodp.noise.blocks import Floats, in_blocks
from geodp.noise.keys import Key, Words, keyed_function, uniforms
from geodp.noise.policies.law import Exposure, TrueRows, Wording
from geodp.noise.policies.planar_laplace import PlanarLaplace, canonical
from geodp.noise.policies.sentences import Sentences

SMALLEST_CELL = 0.01  # metres; with a smaller one, a cell's number would not fit in 32 bits

Axes = Sequence[Any] | NDArray[Any]  # an array for each of x, y and z


class Lattice:
    """One key's cubes in Earth-centred metres, shifted for each user, and the report of each cube."""

    def __init__(self, law: PlanarLaplace, key: Key) -> None:
        self._law = law
        self._shift = keyed_function(key._derive("lattice", *law.labels))
        self._noise = keyed_function(key._derive("noise", *law.labels))

    def offsets(self, tags: Words) -> Axes:
        """Each user's shift, in cells."""
        return uniforms(*self._shift(tags).T)

    def cells(self, lat: Floats, lon: Floats, offsets: Axes) -> Axes:
        """The whole numbers, as floats, of each position's cube."""
        axes = zip(geodesy.to_ecef(lat, lon), offsets, strict=True)
        return [np.floor(axis * (1 / self._law.cell) + shift) for axis, shift in axes]

    def reports(self, cells: Axes, offsets: Axes, tags: Words) -> tuple[Floats, Floats]:
        """Each cube's centre, brought to the ellipsoid and moved by the cube's own noise. It overwrites `tags`."""
        centre = [(cell - shift + 0.5) * self._law.cell for cell, shift in zip(cells, offsets, strict=True)]
        x, y, z = (cell.astype(np.int64) for cell in cells)
        tags[:, 0] ^= (x << 32) + y
        tags[:, 1] ^= z
        words = self._noise(tags)
        return self._law.displace(*geodesy.from_ecef(*centre), words[:, 0], words[:, 1])

    def fuzz(self, lat: Floats, lon: Floats, user_tags: Words, users: Any) -> tuple[Floats, Floats]:
        """The report of each position's cube."""
        of_users = self.offsets(user_tags)

        def fuzz_block(lat: Floats, lon: Floats, block: slice) -> tuple[Floats, Floats]:
            offsets = [offset.take(users[block]) for offset in of_users]
            return self.reports(self.cells(lat, lon, offsets), offsets, user_tags.take(users[block], axis=0))

        return in_blocks(lat, lon, fuzz_block)


class Sticky(PlanarLaplace):
    name = "sticky"
    shares_draws = True
    for_tracks = True

    @cached_property
    def cell(self) -> float:
        """The side of the lattice's cubes. docs/guarantee.md says why it is 3/ε."""
        epsilon, limit = self._requested
        return canonical(max(min(3 / epsilon, limit / 2), SMALLEST_CELL))

    def reports(self, rows: TrueRows, key: Key) -> tuple[Floats, Floats]:
        return Lattice(self, key).fuzz(rows.lat, rows.lon, rows.user_tags, rows.users)

    def total(self, worst: Exposure) -> dict[str, Any]:
        return {"distinct_reports": worst.draws}

    def wording(self, worst: Exposure, within: float | None = None) -> Wording:
        return Sentences(self, within).sticky(worst)
