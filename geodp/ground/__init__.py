"""Steps that act on reports by what is publicly known of the ground. None sees a position, so ε is untouched."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from geodp.errors import DataError, GeodpWarning, UsageError, warn
from geodp.noise.blocks import Floats
from geodp.noise.keys import Words
from geodp.noise.policies import Policy
from geodp.units import parse_count, plural

if TYPE_CHECKING:  # the rest is imported on use, so that fuzzing without a step does not load SciPy or Arrow
    from geodp.ground.crowd import Crowd

__all__ = ["Step", "apply_steps", "make_steps", "rebuild_cells", "step_facts"]

SEVERAL_IN_A_CROWD = (
    "a user has several rows, whose independent reports would together single them out of the crowd. "
    "Leave --policy out, or release one row for each user."
)

_NEARLY_ALL = 0.99
_building = threading.Lock()  # so that threads which ask for the same steps build them once


class Step(Protocol):
    """A public function of a report. It never changes, and can be pickled and shared by threads."""

    emptied: str  # completes "12 reports ...", for those that the step leaves empty

    def apply(self, lat: Floats, lon: Floats, draws: Words | None = None) -> tuple[Floats, Floats, Floats | None]:
        """New reports on the output grid (NaN if missing or left empty), and their radii if the step changes those.

        `draws` are secret words for each report, which must owe nothing to its position. By default they are fresh.
        """

    def facts(self) -> dict[str, Any]:
        """What the receipt records, as JSON values. It holds no path."""


def make_steps(
    law: Policy,
    *,
    crowd: int | None = None,
    population: Any = None,
    population_crs: Any = None,
    population_cell: float | str | None = None,
    inside: Any = None,
    inside_crs: Any = None,
    spread: bool = False,
    inputs: Iterable[Any] = (),
) -> tuple[Step, ...]:
    """Check the options, and give their steps in the order to apply them. Equal options give the same objects.

    With both a crowd and an area, only the residents in the area count, and every cell's point lies in it.

    Parameters
    ----------
    law
        The noise that the reports have.
    crowd : int, optional
        How many residents must be expected to give each report.
    population, population_crs, population_cell
        The public layer: see `geodp.Population`.
    inside, inside_crs
        The public area: anything that `geodp.Regions.of` takes, and its CRS.
    spread : bool
        Draw each report from the layer within its cell, instead of giving the cell's point.
    inputs : iterable of paths, tables and (lat, lon) pairs of arrays
        The private data, which the layer must not be.
    """
    if crowd is None and population is not None:
        raise UsageError("--population goes with --crowd, as in --crowd 100. Add it, or leave the layer out.")
    if population is None and (crowd is not None or population_crs is not None or population_cell is not None):
        flag = "--crowd" if crowd is not None else "--population-cell" if population_crs is None else "--population-crs"
        raise UsageError(f"{flag} needs a public layer of where people live. Give one with --population.")
    if inside is None and inside_crs is not None:
        raise UsageError("a CRS was given for the area, but no area. Give one with --inside.")
    if crowd is not None and parse_count(crowd, "--crowd") < 2:
        raise UsageError(
            "a crowd of one hides nobody. Give --crowd the number of residents to hide among, such as 100."
        )
    if crowd is not None and not law.has_epsilon:
        raise UsageError(f"--crowd has no proof under --policy {law.name}. Use --policy independent or sticky.")
    if inside is not None and not law.adds_noise:
        raise UsageError(f"--inside moves reports, and --policy {law.name} makes none. Leave one of them out.")
    if (crowd is not None or inside is not None) and law.privacy.limit:
        flag = "--crowd" if crowd is not None else "--inside"
        raise UsageError(f"{flag} moves a report after the noise, so --limit could not be kept. Leave one of them out.")
    if spread and crowd is None:
        raise UsageError("--spread scatters reports over the cells of --crowd. Add --crowd, or leave it out.")
    if crowd is None and inside is None:
        return ()
    from geodp.ground.crowd import cells_of
    from geodp.ground.inside import inside_of
    from geodp.regions.layers import Population

    with _building:
        area = None if inside is None else inside_of(law, inside, inside_crs)
        steps: tuple[Step, ...] = () if area is None else (area,)
        if crowd is None:
            return steps
        layer = Population._of(population, population_crs, population_cell)
        layer._refuse_inputs(inputs)
        return cells_of(law, int(crowd), layer, area, spread=bool(spread)), *steps


def rebuild_cells(
    law: Policy,
    facts: Mapping[str, Any],
    *,
    population: Any = None,
    population_crs: Any = None,
    population_cell: float | str | None = None,
    inside: Any = None,
    inside_crs: Any = None,
) -> "Crowd":
    """The cells of an earlier run, from the `facts` in its receipt and the same layer and area. Others are refused."""
    from geodp.ground.crowd import VERSION, Crowd
    from geodp.regions.layers import Population

    if facts.get("version") != VERSION:
        raise DataError("the cells of these reports were made by a newer geodp. Upgrade geodp.")
    if population is None:
        raise UsageError("these reports were made with --crowd. Give the same layer with --population.")
    if facts["area_sha256"] and inside is None:
        raise UsageError("the cells of these reports were made within an area. Give the same area with --inside.")
    if not isinstance(population, Population):
        population_crs = facts["layer_options"].get("crs") if population_crs is None else population_crs
        population_cell = facts["layer_options"].get("cell") if population_cell is None else population_cell
    layer = Population._of(population, population_crs, population_cell)
    area = {"inside": inside, "inside_crs": inside_crs} if facts["area_sha256"] else {}
    cells = make_steps(law, crowd=facts["crowd"], population=layer, spread=facts.get("spread", False), **area)[0]
    assert isinstance(cells, Crowd)
    if cells.facts()["cells_sha256"] != facts["cells_sha256"]:
        raise DataError(
            f"{layer.name} gives other cells than these reports were made with. Give the layer whose SHA-256 begins "
            f"{facts['layer_sha256'][:12]}, with the same --population-crs, --population-cell and --inside as then."
        )
    return cells


def apply_steps(
    steps: Iterable[Step], lat: Floats, lon: Floats, draws: Words | None, tally: Counter[tuple[int, str]]
) -> tuple[Floats, Floats, Floats | None]:
    """The reports after the steps, and their own radii if they get any. `tally` counts what each step does to them."""
    radius = None
    for number, step in enumerate(steps):
        north, east, own = step.apply(lat, lon, draws)
        placed = ~np.isnan(north)
        tally[number, "left_empty"] += int(np.count_nonzero(~placed & ~np.isnan(lat)))
        tally[number, "moved"] += int(np.count_nonzero(placed & ((north != lat) | (east != lon))))
        lat, lon, radius = north, east, radius if own is None else own
    return lat, lon, radius


def step_facts(steps: Iterable[Step], tally: Counter[tuple[int, str]], placed: int) -> dict[str, Any]:
    """What each step did, under its field of the receipt. Warn of reports left empty; refuse if few were `placed`."""
    found = {}
    for number, step in enumerate(steps):
        facts, emptied = step.facts(), tally[number, "left_empty"]
        if emptied > _NEARLY_ALL * (emptied + placed):
            raise DataError(f"nearly all reports {step.emptied}. Check that it covers the data, and its CRS.")
        if emptied:
            warn(f"{plural(emptied, 'report')} {step.emptied}: left empty.", GeodpWarning)
        found[facts.pop("step")] = facts | {"moved": tally[number, "moved"], "left_empty": emptied}
    return found
