"""Fuzzy location with a real guarantee: geo-indistinguishability in ground metres.

The names in ``__all__``, here and in ``maps``, ``audit`` and ``aggregate``, are the public interface. Each is loaded
on first use, so that an app which only asks for a position never pays for Arrow, SciPy or folium.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from geodp import aggregate, audit, maps, synthetic
    from geodp.comparison import compare
    from geodp.counts import Counts, Flows, GroupCounts, GroupFlows
    from geodp.counts.density import Density, estimate_density
    from geodp.counts.planning import plan
    from geodp.counts.tally import count
    from geodp.errors import DataError, GeodpError, PrivacyWarning, RefusedError, UsageError
    from geodp.noise.keys import Key
    from geodp.noise.privacy import Privacy
    from geodp.noise.zones import Zones
    from geodp.points import Fuzzed, fuzz, fuzz_geometry
    from geodp.provider import Fix, Provider
    from geodp.regions import Regions
    from geodp.regions.layers import Population
    from geodp.release.functions import fuzz_file, fuzz_table
    from geodp.release.job import Job
    from geodp.release.receipt import Receipt

_HOMES = {
    "comparison": ("compare",),
    "counts": ("Counts", "Flows", "GroupCounts", "GroupFlows"),
    "counts.density": ("Density", "estimate_density"),
    "counts.planning": ("plan",),
    "counts.tally": ("count",),
    "errors": ("DataError", "GeodpError", "PrivacyWarning", "RefusedError", "UsageError"),
    "noise.keys": ("Key",),
    "noise.privacy": ("Privacy",),
    "noise.zones": ("Zones",),
    "points": ("Fuzzed", "fuzz", "fuzz_geometry"),
    "provider": ("Fix", "Provider"),
    "regions": ("Regions",),
    "regions.layers": ("Population",),
    "release.functions": ("fuzz_file", "fuzz_table"),
    "release.job": ("Job",),
    "release.receipt": ("Receipt",),
}

__all__ = [
    "Counts",
    "DataError",
    "Density",
    "Fix",
    "Flows",
    "Fuzzed",
    "GeodpError",
    "GroupCounts",
    "GroupFlows",
    "Job",
    "Key",
    "Population",
    "Privacy",
    "PrivacyWarning",
    "Provider",
    "Receipt",
    "RefusedError",
    "Regions",
    "UsageError",
    "Zones",
    "aggregate",
    "audit",
    "compare",
    "count",
    "estimate_density",
    "fuzz",
    "fuzz_file",
    "fuzz_geometry",
    "fuzz_table",
    "maps",
    "plan",
    "synthetic",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'geodp' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), None)
        value = getattr(import_module(f"geodp.{home}"), name) if home else import_module(f"geodp.{name}")
        globals()[name] = value
        return value
