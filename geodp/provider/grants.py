"""What an app may know: its privacy, its grid and its crowd."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from geodp.errors import DataError, GeodpError, UsageError, shown_path
from geodp.ground import make_steps
from geodp.noise import geodesy
from geodp.noise.policies import Policy, make_policy
from geodp.noise.privacy import Privacy, check_privacy
from geodp.units import format_distance

if TYPE_CHECKING:  # so that a provider without a crowd loads neither SciPy nor Arrow
    from geodp.ground.crowd import Crowd as Cells

Permission = Privacy | Literal["precise", "denied"]

DECIMALS = 4  # of every draw: the most that some weather services accept. Keyed noise depends on it


class Crowd(NamedTuple):
    """A crowd of `size` residents of the layer at the path `population`, and the hashes that pin its cells."""

    size: int
    population: str
    crs: str | None
    cell: float | None
    layer_sha256: str
    cells_sha256: str


class Grant(NamedTuple):
    """A permission with its options: the `decimals` of its reports, and its `crowd` or None."""

    permission: Permission
    decimals: int = DECIMALS
    crowd: Crowd | None = None

    @property
    def setting(self) -> str:
        """Names the draw, which all apps with this privacy share; empty for a precise or denied app."""
        given = self.permission
        return f"{given.epsilon:.8e} {given.limit or math.inf:.8e}" if isinstance(given, Privacy) else ""


DEFAULT = Grant(Privacy.from_radius("district"))


def law_for(permission: Permission, decimals: int = DECIMALS) -> Policy:
    """The law of a fuzzy app's report with this many decimals. Only the default is ever drawn from."""
    return make_policy(permission, "sticky", decimals)


def most_rounding(decimals: int) -> int:
    """The farthest that rounding moves a point, in metres: half a grid square's diagonal."""
    return math.ceil(geodesy.LONGEST_DEGREE * 10.0**-decimals / 2**0.5)


def make_grant(permission: Any, decimals: Any, crowd: Any, population: Any, crs: Any, cell: Any) -> Grant:
    """Check what the owner asked for. Whatever could not be served later is refused here."""
    has_crowd = any(option is not None for option in (crowd, population, crs, cell))
    if isinstance(permission, str) and permission in ("precise", "denied"):
        if has_crowd or decimals is not None:
            raise UsageError(f"a {permission} app gets no report, so it takes no grid or crowd. Leave them out.")
        return Grant("precise" if permission == "precise" else "denied")
    try:
        privacy = check_privacy(permission)
    except UsageError:
        raise UsageError(
            'a permission is "precise", "denied", a radius with its unit such as "2km", or a geodp.Privacy.'
        ) from None
    law, decimals = law_for(privacy), DECIMALS if decimals is None else decimals
    if isinstance(decimals, bool) or decimals not in range(DECIMALS + 1):
        raise UsageError(f"the decimals must be a whole number from 0 to {DECIMALS}, not {decimals!r}.")
    if privacy.limit and decimals < DECIMALS:
        # Cutting the noise shorter to make room would be a second draw, since keyed noise is bound to its cut.
        raise UsageError(
            f"--decimals {decimals} moves a report by up to {format_distance(most_rounding(decimals))} after the "
            "noise, so --limit could not be kept. Leave one of them out."
        )
    return Grant(privacy, int(decimals), _pin_crowd(law, crowd, population, crs, cell) if has_crowd else None)


def _pin_crowd(law: Policy, size: Any, population: Any, crs: Any, cell: Any) -> Crowd:
    from geodp.regions.layers import Population

    if population is not None and not isinstance(population, str | os.PathLike):
        if not isinstance(population, Population) or population._path is None:
            raise UsageError(
                "every process that uses the folder must be able to read the layer. Save it, and give --population "
                "the file's path."
            )
        options = Population._of(population, crs, cell)._options
        population, crs, cell = population._path, options.get("crs"), options.get("cell")
    crs = None if crs is None else str(crs)
    [cells] = make_steps(law, crowd=size, population=population, population_crs=crs, population_cell=cell)
    facts = cells.facts()
    path, side = str(Path(population).absolute()), facts["layer_options"].get("cell")
    return Crowd(facts["crowd"], path, crs, side, facts["layer_sha256"], facts["cells_sha256"])


def load_cells(app: str, permission: Permission, crowd: Crowd) -> "Cells":
    """The very cells that the permission was set with. The first call in a process builds them."""
    layer: dict[str, Any] = {"population": crowd.population, "population_crs": crowd.crs, "population_cell": crowd.cell}
    with suppress(GeodpError, OSError):
        [cells] = make_steps(law_for(permission), crowd=crowd.size, **layer)
        facts = cells.facts()
        if (facts["layer_sha256"], facts["cells_sha256"]) == (crowd.layer_sha256, crowd.cells_sha256):
            return cast("Cells", cells)
    raise DataError(
        f'{shown_path(crowd.population)}: the layer of the crowd for "{app}" is missing, cannot be read or has '
        "changed, so the app gets nothing. Restore it. Or set the permission again, knowing that old and new cells "
        "together narrow a crowd down."
    )
