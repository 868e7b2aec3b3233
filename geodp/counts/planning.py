"""`plan`: what each radius would cost the counts, tried out on a sample."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from geodp.counts.density import Density
from geodp.counts.histogram import Histogram
from geodp.counts.intervals import too_small
from geodp.counts.reading import Counted, hold_given
from geodp.errors import UsageError, import_extra
from geodp.noise import keys
from geodp.noise.policies import make_policy, policy_class
from geodp.noise.privacy import Privacy
from geodp.points import fuzz
from geodp.regions import Regions
from geodp.tables import html_table, text_table
from geodp.units import format_distance, parse_count, parse_distance, parse_number

RADII = (200.0, 500.0, 1_000.0, 2_000.0, 3_000.0, 5_000.0)
_SEED = 0x9E3779B9  # noise from the small seed that made a synthetic sample would depend on the positions

_NEXT = "Counts are not the only result. To see whether hot spots and trips survive, run `geodp compare TRUE FUZZED`."


class PlanRow(NamedTuple):
    """One radius in metres, the share of rows misplaced at it, and the number of regions too small for it."""

    radius: float
    error: float
    reported_error: float
    too_small: int


@dataclass(frozen=True, repr=False)
class Plan:
    """The expected error of regional counts at several radii. Iterating gives the rows.

    Attributes
    ----------
    rows : tuple of PlanRow
        By rising radius: `radius`, `error` (the share misplaced by the estimates), `reported_error` (by plain
        counting) and `too_small`.
    target : float or None
        The largest share that may be misplaced.
    policy : str
    size : int
        The rows in the sample.
    """

    rows: tuple[PlanRow, ...]
    target: float | None
    policy: str
    size: int

    @property
    def radius(self) -> float | None:
        """The largest radius that meets the target, as all smaller ones do. None if none does, or without a target."""
        largest = None
        for row in self.rows:
            if self.target is None or row.error > self.target:
                break
            largest = row.radius
        return largest

    def __iter__(self) -> Iterator[PlanRow]:
        return iter(self.rows)

    def svg(self) -> str:
        """A plot of the error against the radius, as a standalone SVG document. It needs the ``plot`` extra."""
        figure = import_extra("matplotlib.figure", "plot", "A plot of a plan").Figure((6, 3.6), layout="constrained")
        ax, text = figure.subplots(), io.StringIO()
        radii, errors, reported, _ = zip(*self.rows, strict=True)
        for name, shares in (("plain counting", reported), ("estimate", errors)):
            ax.semilogx(radii, shares, "o-", label=name, gid=name.replace(" ", "-"))
        if self.target is not None:
            ax.axhline(self.target, color="0.2", linestyle="--", label="target")
        ax.set(xlabel="radius that holds 95% of the reports", ylabel="rows misplaced", ylim=(0, None))
        ax.set_xticks(radii, map(format_distance, radii))
        ax.minorticks_off()
        ax.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        ax.legend(frameon=False)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return "<svg" + text.getvalue().partition("<svg")[2]

    def to_pandas(self) -> Any:
        """The rows as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    def _table(self) -> list[tuple[str, ...]]:
        rows = [
            (format_distance(row.radius), f"{row.error:.2%}", f"{row.reported_error:.2%}", f"{row.too_small:,}")
            for row in self.rows
        ]
        return [("radius", "misplaced", "by plain counting", "regions too small"), *rows]

    def _footnotes(self) -> list[str]:
        lines = [f"For {self.size:,} rows with {self.policy} noise. More users over the same area mostly do better."]
        if self.target is not None:
            aim = f"misplaces at most {100 * self.target:g}%"
            none = f"No radius here {aim}. Try smaller radii or larger regions."
            lines.append(f"The largest radius that {aim} is {format_distance(self.radius)}." if self.radius else none)
        return [*lines, _NEXT]

    def __repr__(self) -> str:
        headers, *rows = self._table()
        return "\n".join([text_table(headers, rows), *self._footnotes()])

    def _repr_html_(self) -> str:
        headers, *rows = self._table()
        plot = self.svg() if find_spec("matplotlib") else ""
        return f"<div>{html_table(headers, rows, self._footnotes())}{plot}</div>"


def plan(
    table: Any = None,
    *,
    lat: Any = None,
    lon: Any = None,
    regions: Any,
    radii: Iterable[float | str] = RADII,
    target: float | None = None,
    policy: str | None = None,
    user: object = None,
    weights: Any = None,
    per_user: bool = False,
    draws: int = 3,
    time: Any = None,
    step: float | str | None = None,
) -> Plan:
    """Find the error of regional counts at each of several radii, by fuzzing a sample and counting it.

    The plan is computed from true positions and carries no privacy guarantee. It holds no position. It measures
    counts alone: `compare` shows whether other results survive.

    Parameters
    ----------
    table, lat, lon
        True positions like those that will be fuzzed, and about as many: a table or a path, or else arrays of degrees.
    regions
        Anything that `Regions.of` takes.
    radii : iterable of float or str
        Metres, or text such as "2km".
    target : float, optional
        The largest share of rows that may be misplaced, such as 0.05.
    policy, user, weights, per_user, time, step
        As in `estimate_density`.
    draws : int
        How many times to fuzz the sample at each radius.

    Returns
    -------
    Plan

    Examples
    --------
    >>> lat, lon = keys.simulation_rng(1).normal([[48.85], [2.35]], 0.01, (2, 5000))  # a synthetic town
    >>> centre = Regions.circle(lat=48.85, lon=2.35, radius="1km")
    >>> plan(lat=lat, lon=lon, regions=centre, radii=["100m", "20km"], target=0.01, draws=1).radius
    100.0
    """
    listed = [radii] if isinstance(radii, str) or not isinstance(radii, Iterable) else radii
    metres = sorted({parse_distance(radius, "radius") for radius in listed})
    if not metres:
        raise UsageError("a plan needs a radius to try. Give one or more.")
    if target is not None:
        target = parse_number(target, "the target (a share, such as 0.05)", below=1)
    privacy = Privacy.from_radius(metres[-1])
    rows, usual = hold_given(table, None, privacy, per_user, weights, lat=lat, lon=lon, user=user, time=time)
    return try_radii(rows, Regions.of(regions), metres, target, policy or usual, step, parse_count(draws, "draws"))


def try_radii(
    rows: Counted, regions: Regions, radii: Iterable[float], target: Any, policy: str, step: Any, draws: int = 3
) -> Plan:
    """`plan`, for rows that have been read."""
    if not policy_class(policy).adds_noise:
        raise UsageError(f"--policy {policy} adds no noise, so there is no radius to choose: its counts are exact.")
    (lat, lon), weights = rows.ends[0], rows.weights
    true = regions.tally(lat, lon, weights)

    def try_out(radius: float) -> PlanRow:
        privacy, errors = Privacy.from_radius(radius), []
        law = make_policy(privacy, policy, step=step)
        if law.step and np.isnan(rows.time).all():
            raise UsageError(f"--policy {policy} needs the date and time of each row. Name their column with --time.")
        given: Any = {"user": None if law.follows_rows else rows.users, "time": rows.time if law.step else None}
        for draw in range(draws):
            rng = keys.simulation_rng(_SEED + draw)
            fuzzed = fuzz(lat=lat, lon=lon, privacy=privacy, policy=policy, step=step, rng=rng, **given)
            estimate = Density(Histogram(law, fuzzed.lat, fuzzed.lon, rows.users, weights)).estimates(regions)
            errors.append(abs([estimate, regions.tally(fuzzed.lat, fuzzed.lon, weights)] - true).sum(axis=1))
        error, reported_error = (np.mean(errors, axis=0) / 2 / true.sum()).tolist()
        return PlanRow(radius, error, reported_error, int(too_small(regions, law).sum()))

    return Plan(tuple(map(try_out, sorted(set(radii)))), target, policy, len(weights))
