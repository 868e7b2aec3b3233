"""Fuzzy location with a real guarantee: geo-indistinguishability in ground metres.

The names in ``__all__``, here and in ``maps``, ``audit`` and ``aggregate``, are the public interface. Each is loaded
on first use, so that an app which only asks for a position never pays for Arrow, SciPy or folium.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from geodp import aggregate as aggregate, audit as audit, maps as maps, synthetic as synthetic
    from geodp.comparison import compare as compare
    from geodp.counts import Counts as Counts, Flows as Flows, GroupCounts as GroupCounts, GroupFlows as GroupFlows
    from geodp.counts.density import Density as Density, estimate_density as estimate_density
    from geodp.counts.planning import plan as plan
    from geodp.counts.tally import count as count
    from geodp.errors import (
        DataError as DataError,
        GeodpError as GeodpError,
        PrivacyWarning as PrivacyWarning,
        RefusedError as RefusedError,
        UsageError as UsageError,
    )
    from geodp.noise.keys import Key as Key
    from geodp.noise.privacy import Privacy as Privacy
    from geodp.noise.zones import Zones as Zones
    from geodp.points import Fuzzed as Fuzzed, fuzz as fuzz, fuzz_geometry as fuzz_geometry
    from geodp.provider import Fix as Fix, Provider as Provider
    from geodp.regions import Regions as Regions
    from geodp.regions.layers import Population as Population
    from geodp.release.functions import fuzz_file as fuzz_file, fuzz_table as fuzz_table
    from geodp.release.job import Job as Job
    from geodp.release.receipt import Receipt as Receipt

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

if not TYPE_CHECKING:  # type checkers read the imports above, and would otherwise accept any misspelt name
    __all__ = sorted(["aggregate", "audit", "maps", "synthetic", *(name for home in _HOMES.values() for name in home)])

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'geodp' has no attribute {name!r}")
        home = next((module for module, names in _HOMES.items() if name in names), None)
        value = getattr(import_module(f"geodp.{home}"), name) if home else import_module(f"geodp.{name}")
        globals()[name] = value
        return value
