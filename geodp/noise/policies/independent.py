"""Planar Laplace noise, drawn afresh for each position.

Guarantee: n reports of one user are protected at n·ε. docs/guarantee.md has the stored format of the keyed noise.
"""

import struct
from typing import Any

import numpy as np

from geodp.noise.blocks import Floats, in_blocks
from geodp.noise.geodesy import place_number
from geodp.noise.keys import Key, keyed_function, random_bytes, random_words
from geodp.noise.policies.law import Exposure, TrueRows, Wording
from geodp.noise.policies.planar_laplace import PlanarLaplace
from geodp.noise.policies.sentences import Sentences
from geodp.noise.privacy import telling_distance


class Independent(PlanarLaplace):
    name = "independent"
    follows_rows = True

    def reports(self, rows: TrueRows, key: Key) -> tuple[Floats, Floats]:
        """Noise that is bound to the law, the scope and each row's user, tag, number and place.

        The place is bound so that a row that comes back with another position gets unrelated noise: with the same
        noise, the difference of the two reports would be the difference of the two positions.
        """
        function = keyed_function(key._derive("noise", *self.labels, *rows.scope))

        def fuzz_block(lat: Floats, lon: Floats, block: slice) -> tuple[Floats, Floats]:
            request = rows.user_tags.take(rows.users[block], axis=0)
            if rows.row_tags is not None:
                request ^= rows.row_tags[block]
            request[:, 0] ^= place_number(lat, lon)
            request[:, 1] ^= rows.numbers[block]
            words = function(request)
            return self.displace(lat, lon, words[:, 0], words[:, 1])

        return in_blocks(rows.lat, rows.lon, fuzz_block)

    def fresh(self, lat: Floats, lon: Floats, rng: "np.random.Generator | None" = None) -> tuple[Floats, Floats]:
        """Reports from randomness that is used once and forgotten."""

        def fuzz_block(lat: Floats, lon: Floats, block: slice) -> tuple[Floats, Floats]:
            a, b = random_words(2 * lat.size, rng).reshape(-1, 2).T  # so a simulation ignores the block size
            return self.displace(lat, lon, a, b)

        return in_blocks(lat, lon, fuzz_block, in_order=rng is not None)

    def fresh_point(self, lat: float, lon: float) -> tuple[float, float]:
        """One such report, without the cost of arrays."""
        lat, lon = self.displace(lat, lon, *struct.unpack("<qq", random_bytes(16)))
        return float(lat), float(lon)

    def total(self, worst: Exposure) -> dict[str, Any]:
        return {
            "reports": worst.draws,
            "total_epsilon": worst.draws * self.privacy.epsilon,
            "total_delta": self.delta_at(telling_distance(self.privacy), worst.draws) if worst.draws else 0.0,
            "reports_per_day": worst.per_day,
            "epsilon_per_day": None if worst.per_day is None else worst.per_day * self.privacy.epsilon,
        }

    def wording(self, worst: Exposure, within: float | None = None) -> Wording:
        return Sentences(self, within).independent(worst)
