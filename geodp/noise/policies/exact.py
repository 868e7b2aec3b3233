"""No noise: outside the zones, positions are released as they are. This guarantees nothing by itself."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from geodp.errors import UsageError
from geodp.noise import geodesy
from geodp.noise.blocks import Floats
from geodp.noise.keys import Key
from geodp.noise.policies.law import Exposure, Policy, TrueRows, Wording


@dataclass(frozen=True)
class Exact(Policy):
    name = "exact"
    adds_noise = False
    for_tracks = True
    default_decimals = 7
    radius = mean_error = scale = cut = 0.0

    decimals: int

    @property
    def privacy(self) -> NoReturn:  # type: ignore[override]
        raise UsageError("an exact release has no noise, and this needs some. Use a release under another policy.")

    def reports(self, rows: TrueRows, key: Key) -> tuple[Floats, Floats]:
        return geodesy.to_grid(rows.lat, rows.lon, self.decimals)

    def cdf(self, r: Any) -> Any:
        return np.ones_like(r, float)

    def pdf(self, r: Any) -> Any:
        return self.privacy

    def radius_at(self, share: float) -> float:
        return 0.0

    def sample(self, n: int, rng: "np.random.Generator") -> tuple[Any, Any]:
        return np.zeros(n), np.zeros(n)

    def guess_error(self, within: float, reports: int = 1) -> float:
        return 0.0

    def bounds(self, within: float | None = None) -> dict[str, Any]:
        nothing = dict.fromkeys(("epsilon", "limit_m", "within_m", "odds", "delta"))
        return nothing | {"radius_m": 0.0, "warning": "The route outside the zones is exact, and is not protected."}

    def wording(self, worst: Exposure, within: float | None = None) -> Wording:
        return Wording(
            "No noise was added: outside the zones, every position is the true one.",
            "",
            {},
            ("the route outside the zones is exact and not protected.",),
        )
