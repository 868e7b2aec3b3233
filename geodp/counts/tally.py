"""`count`: from a release and its receipt to a table of counts, in passes over the rows that each take flat memory.

The first pass bins the reports, and the estimate needs no more. Groups and flows take a few more.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

import numpy as np
import pyarrow as pa
from scipy import sparse

from geodp import ground
from geodp.columns import Hints, Names, read_pair
from geodp.counts.crossing import Margin, Origins, cross, estimate_table, lifts, paired, sum_rows
from geodp.counts.density import CrowdDensity, Density, missing_notes
from geodp.counts.histogram import NOT_INDEPENDENT, NOTHING, Array, Histogram, KeyedSums, belie, shares_noise, signs
from geodp.counts.intervals import Z95
from geodp.counts.reading import (
    Counted,
    Passes,
    Reading,
    Watch,
    check_count,
    in_order,
    most_shared,
    policy_for,
    receipt_of,
)
from geodp.counts.table import Counts, Flows, GroupCounts, GroupFlows, Table
from geodp.errors import DataError, GeodpWarning, UsageError, for_python, warn
from geodp.formats.model import ReadOptions
from geodp.keywords import shows
from geodp.noise.policies import Policy, make_policy
from geodp.regions import Regions
from geodp.regions.grids import H3Grid, SquareGrid, check_cells
from geodp.regions.layers import Population
from geodp.release.receipt import Receipt
from geodp.release.workers import Progress, runner
from geodp.units import parse_distance, plural

Grid = SquareGrid | H3Grid

MOST_ROWS = 1_000_000  # in a table with several axes
_SLIVERS = 0.05  # share of the rows that may count twice, as where borders were drawn carelessly
_SAME_TOTAL = 0.01  # share by which the true total may differ from the reports' without a note
_PRIOR = ("prior", "prior_crs", "prior_cell")
_CROWD = ("population", "population_crs", "population_cell", "inside", "inside_crs")


class Answer(NamedTuple):
    """All that a count found. An exact release has no density, and without regions there are no tables."""

    policy: Policy
    density: Density | None  # of the origins, for flows
    counts: Counts | None = None
    groups: GroupCounts | None = None
    flows: Flows | None = None
    group_flows: GroupFlows | None = None

    @property
    def table(self) -> Table:
        """The one that was asked for."""
        return next(table for table in (self.group_flows, self.flows, self.groups, self.counts) if table is not None)


@overload
def count(table: Any, receipt: Any = ..., *, by: str, flows: Literal[True], **options: Any) -> GroupFlows: ...
@overload
def count(table: Any, receipt: Any = ..., *, by: str, **options: Any) -> GroupCounts: ...
@overload
def count(table: Any, receipt: Any = ..., *, flows: Literal[True], **options: Any) -> Flows: ...
@overload
def count(table: Any, receipt: Any = ..., **options: Any) -> Counts: ...
@shows(**dict.fromkeys(_PRIOR + _CROWD))
def count(
    table: Any,
    receipt: Any = None,
    *,
    regions: Any = None,
    name: str | None = None,
    regions_crs: Any = None,
    squares: float | str | None = None,
    h3: int | None = None,
    by: str | None = None,
    timezone: str | None = None,
    flows: bool = False,
    weight: str | None = None,
    per_user: bool = False,
    truth: Any = None,
    lat: Names | None = None,
    lon: Names | None = None,
    crs: Any = None,
    user: str | None = None,
    time: str | None = None,
    on_invalid: str = "error",
    scheduler: str | None = None,
    **layers: Any,
) -> Table:
    """Estimate how many true positions lay in each region, with 95% intervals. This spends no further privacy.

    Parameters
    ----------
    table, receipt
        What `fuzz_table` returned: a pandas, GeoPandas, Polars, Arrow or Dask table, or any that speaks the Arrow
        stream interface, and its `Receipt`. Or the path of a fuzzed file or folder, whose receipt lies beside it.
        The receipt may also be a path or parsed JSON, such as a provider's or a device's for a log of fixes.
    regions, name, regions_crs
        Anything that `Regions.of` takes, its column of names, and its CRS.
    squares : float or str, optional
        Count in squares with this side, in metres or like "1km": over `regions`, or else those that hold a report.
    h3 : int, optional
        The same with H3 cells of this resolution.
    by : str, optional
        Split each region's count by this column, or by "hour", "weekday", "day" or "month".
    timezone : str, optional
        The zone of those periods, such as "America/Chicago". By default the receipt's, or else the times' own.
    flows : bool
        Count the rows from each region to each other. The first pair of coordinates is the origin.
    weight : str, optional
        The column that says how much each row counts.
    per_user : bool
        Weigh each user as one, shared among their rows, to count people and not fixes.
    truth : table or path, optional
        The original, to add the true counts and the error. They carry no privacy.
    lat, lon, crs, user, time : optional
        As for `fuzz_table`, where the receipt's columns are not the ones to use.
    on_invalid : {"error", "drop"}
        What to do with a row whose position or weight cannot be read.
    scheduler : str, optional
        The address of a Dask cluster on which to read a folder, a file to a task.
    prior, prior_crs, prior_cell : optional
        A public layer of where such positions usually are, read as a `Population` is. It is used only if it helps to
        predict the reports, and a note says whether it did.
    population, population_crs, population_cell, inside, inside_crs : optional
        For a release made with `crowd`, the same layer and area as then.

    Returns
    -------
    Counts
        Or `GroupCounts` with `by`, `Flows` with `flows`, or `GroupFlows` with both.

    Examples
    --------
    >>> import geodp, pyarrow as pa
    >>> true = pa.table({"lat": [48.85] * 3000, "lon": [2.35] * 3000})
    >>> safe, receipt = geodp.fuzz_table(true, privacy="1km")
    >>> counts = count(safe, receipt, regions=geodp.Regions.circle(lat=48.85, lon=2.35, radius="20km"))
    >>> counts.estimate.round().tolist()
    [3000.0, 0.0]
    """
    known = receipt_of(table, receipt)
    if known is None:
        raise UsageError(
            "count needs the receipt that came with the reports, as in count(*fuzz_table(...), regions=...). "
            "For reports without one, use estimate_density."
        )
    if on_invalid not in ("error", "drop"):
        raise UsageError(f'on_invalid must be "error" or "drop", not {on_invalid!r}.')
    hints = Hints.of(lat=lat, lon=lon, user=user, time=time, crs=crs)
    options = ReadOptions(drop_invalid=on_invalid == "drop")
    how = Reading(hints, options, known, by=by, timezone=timezone, flows=flows, weight=weight, per_user=per_user)
    areas = choose_areas(None if regions is None else Regions.of(regions, name, regions_crs), squares, h3)
    result = answer(table, how, known._policy, areas, truth=truth, scheduler=scheduler, **layers).table
    return replace(result, notes=tuple(map(for_python, result.notes)))


def choose_areas(outline: Regions | None, squares: float | str | None, h3: int | None) -> Regions | Grid:
    """The regions, or cells over them, or a grid whose occupied cells are to be the regions."""
    if squares is not None and h3 is not None:
        raise UsageError("--squares and --h3 exclude each other. Leave one out.")
    if squares is not None:
        size = parse_distance(squares, "--squares")
        return SquareGrid(size) if outline is None else Regions.squares(size, over=outline)
    if h3 is not None:
        return H3Grid(h3) if outline is None else Regions.h3(h3, over=outline)
    if outline is None:
        raise UsageError("the regions are missing. Give polygons with --regions, or cells with --squares 1km.")
    return outline


def answer(
    source: Any,
    how: Reading,
    policy: Policy,
    areas: Regions | Grid | None,
    *,
    may_be_log: bool = False,
    truth: Any = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
    watch: Watch | None = None,
    **layers: Any,
) -> Answer:
    """Count a file, a folder, "-" or a table. `watch` sees each chunk of rows once, and not on a cluster.

    With `may_be_log`, nobody named the policy, and only its privacy is known.
    """
    paths = [Path(path).resolve() for path in (source, truth) if isinstance(path, str | os.PathLike)]
    if source is truth or len(set(paths)) < len(paths):
        raise UsageError("--truth is the fuzzed input itself. Give what it was made from.")
    if scheduler:
        if not isinstance(source, str | os.PathLike) or str(source) == "-":
            raise UsageError("a cluster reads only files and folders. Give one, or leave out --scheduler.")
        source, progress, watch = Path(source).absolute(), None, None
    if isinstance(areas, Regions) and how.flows:
        _check_size(areas, len(areas) + 1)
    prior, cells = _layers(policy, how.receipt, [each for each in (source, truth) if each is not None], layers)
    how = replace(how, users=how.per_user or may_be_log or shares_noise(policy))
    # The original may be in another format, so it is left to say which.
    of_truth = replace(how, options=replace(how.options, format=None), is_original=True)
    original = None if truth is None else Passes(truth, of_truth)
    with runner(scheduler) as run:
        passes = Passes(source, how, run, progress, watch)
        if how.receipt is None and policy.privacy:
            policy = _likely_policy(passes, policy, may_be_log)
        found = _answer(passes, policy, areas, prior, cells)
    if original is None:
        return found
    asked, checked = found.table, _with_truth(found.table, original)
    return Answer._make(checked if each is asked else each for each in found)


def _layers(policy: Policy, receipt: Receipt | None, inputs: list[Any], given: dict[str, Any]) -> tuple[Any, Any]:
    """The prior and the crowd cells, each None where there is none."""
    crowd, (prior, *about) = receipt and receipt.crowd, [given.pop(name, None) for name in _PRIOR]
    if unknown := given.keys() - _CROWD:
        raise TypeError(f"count() got an unexpected keyword argument {min(unknown)!r}")
    if prior is None and any(each is not None for each in about):
        raise UsageError("--prior-crs and --prior-cell describe a layer. Give one with --prior.")
    if prior is not None and (crowd or not policy.adds_noise):
        why = "crowd cells are counted with their own layer" if crowd else "this release has no noise to undo"
        raise UsageError(f"--prior is of no use here, since {why}. Leave it out.")
    if crowd:
        return None, ground.rebuild_cells(policy, crowd, **given)
    if given.get("population") is not None:
        raise UsageError("--population is for a release made with --crowd. To guide other counts, give it as --prior.")
    if prior is not None:
        prior = Population._of(prior, *about, option="prior")
        prior._refuse_inputs(inputs)
    return prior, None


def _likely_policy(passes: Passes, policy: Policy, may_be_log: bool) -> Policy:
    """The noise that `fuzz` gives such rows by default. A policy that was named is kept, with a warning if belied."""
    assert policy.privacy
    names = {policy.name}
    for found in passes.first_rows():
        is_belied = belie(policy, *read_pair(found.sample, found.columns.pairs[0])[:2])
        if may_be_log:
            names |= {policy_for(found, policy.privacy), "sticky" if is_belied else policy.name}
        elif is_belied:
            warn(NOT_INDEPENDENT, GeodpWarning)
    return make_policy(policy.privacy, most_shared(names)) if may_be_log else policy


@dataclass
class FirstPass:
    """What the first pass finds."""

    histograms: list[Histogram]  # one for each end, if there is noise
    reported: Any  # in each region, or the `KeyedSums` of a grid's occupied cells
    groups: frozenset[Any]
    counted: int
    missing: int
    note: str | None

    def __post_init__(self) -> None:
        check_count(len(self.groups))
        if isinstance(self.reported, KeyedSums):
            check_cells(len(self.reported))

    def __add__(self, other: "FirstPass") -> "FirstPass":
        return FirstPass(
            [own + theirs for own, theirs in zip(self.histograms, other.histograms, strict=True)],
            self.reported + other.reported,
            self.groups | other.groups,
            self.counted + other.counted,
            self.missing + other.missing,
            self.note or other.note,
        )


def _survey(policy: Policy, in_cells: bool, areas: Regions | Grid | None, rows: Counted) -> FirstPass:
    ends = list(rows.ends) if policy.adds_noise else []
    histograms = [Histogram(policy, lat, lon, rows.users, rows.weights, in_cells) for lat, lon in ends]
    groups = frozenset(compress(rows.groups, np.bincount(rows.codes)))
    return FirstPass(histograms, _reported(areas, rows), groups, len(rows.weights), rows.missing, rows.note)


def _reported(areas: Regions | Grid | None, rows: Counted) -> Any:
    """The weight of the origins in each region; or cells with weights, where a destination's is listed too."""
    if not isinstance(areas, Grid):
        return 0 if areas is None else areas.tally(rows.ends[0, 0], rows.ends[0, 1], rows.weights)
    lat, lon = np.hstack(list(rows.ends))
    cells = pa.array(areas.holding(lat, np.where(lon == 180, -180, lon))).dictionary_encode()
    weights = np.bincount(cells.indices[: len(rows.weights)], rows.weights, len(cells.dictionary))
    return KeyedSums(cells.dictionary.to_numpy(), weights)


class Axes(NamedTuple):
    """The table that the later passes fill: the region of each end, and then the group."""

    ends: list[Origins]
    groups: tuple[Any, ...] | None
    lift: Array | None = None  # between the two ends, where there are groups too

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(end.regions) + 1 for end in self.ends), *([] if self.groups is None else [len(self.groups)]))

    def chances(self, rows: Counted) -> list[Any]:
        """Each row's chances along the last axis, after those along the others as one."""
        found = [origins.of(*end) for origins, end in zip(self.ends, rows.ends, strict=False)]
        if self.groups is None:
            return found
        numbers = {group: number for number, group in enumerate(self.groups)}
        column = np.array([numbers.get(group, -1) for group in rows.groups])[rows.codes]
        row = np.flatnonzero(column >= 0)
        if len(found) > 1:
            found = [paired(found[0], found[1], np.ones(self.shape[:2]) if self.lift is None else self.lift)]
        return [*found, sparse.csr_array((np.ones(len(row)), (row, column[row])), (len(column), len(numbers)))]


def _plain_counts(axes: Axes, rows: Counted) -> Array:
    if not len(rows.weights):
        return np.zeros(axes.shape)
    first, *last = axes.chances(rows)
    return np.reshape(cross(first, last[0], rows.weights) if last else rows.weights @ first, axes.shape)


def _sweep(axes: Axes, policy: Policy, lift: Array | None, rows: Counted) -> Array | None:
    """What some rows add to one update of a table."""
    if not len(rows.weights):
        return None
    first, last = axes.chances(rows)
    lift = np.ones((first.shape[1], last.shape[1])) if lift is None else lift
    return sum_rows(first, last, rows.weights, signs(policy, rows.users, *rows.ends[0]), lift)


def _answer(passes: Passes, policy: Policy, areas: Regions | Grid | None, prior: Any, cells: Any) -> Answer:
    how, receipt = passes.how, passes.how.receipt
    survey: FirstPass = passes(_survey, policy, cells is not None, areas)
    if not survey.counted:
        raise DataError(NOTHING)
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse what the reader has freed

    regions, plain = areas, survey.reported
    if isinstance(regions, Grid):
        occupied, weights = plain.read()
        regions, plain = Regions(*regions.named(occupied)), np.append(weights, 0)
    groups = None if how.by is None else in_order(survey.groups, how.by)
    if regions is not None and (how.flows or groups):
        _check_size(regions, (len(regions) + 1) ** how.flows * len(groups or [None]))
    densities = [Density(each, prior) if cells is None else CrowdDensity(each, cells) for each in survey.histograms]
    for density in densities:
        density.measure, density.receipt = how.measure, receipt
    found = Answer(policy, densities[0] if densities else None)
    if regions is None:
        return found

    counts = densities[0].counts(regions, plain) if densities else Counts(regions, plain, plain, plain, plain)
    notes = (
        *filter(None, [survey.note]),
        *missing_notes(survey.missing),
        *counts.notes,
        *_release_notes(receipt, policy),
    )
    found = found._replace(counts=replace(counts, notes=notes, measure=how.measure, receipt=receipt))
    if how.flows:
        found = found._replace(flows=Flows(**_split(passes, found, densities, None)))
    if groups is None:
        return found
    table = {**_split(passes, found, densities, groups), "groups": groups, "by": how.by}
    if how.flows:
        return found._replace(group_flows=GroupFlows(**table))
    is_small = None if counts.too_small is None else np.repeat(counts.too_small[:, None], len(groups), axis=1)
    return found._replace(groups=GroupCounts(**table, too_small=is_small))


def _split(
    passes: Passes, found: Answer, densities: Sequence[Density], groups: tuple[Any, ...] | None
) -> dict[str, Any]:
    """The fields of a table that splits the one found so far: by `groups`, or else by destination."""
    whole, has_two_ends = found.table, groups is None or found.flows is not None
    regions, notes = whole.regions, whole.notes
    reported = estimate = low = high = passes(_plain_counts, Axes([Origins(regions)] * (1 + has_two_ends), groups))
    if densities:
        assert found.counts and found.counts.reported is not None
        overlap = found.counts.reported.sum() > (1 + _SLIVERS) * densities[0].total
        if has_two_ends and overlap:
            raise UsageError(
                "the regions overlap, and --flows needs each end of a row in one. Use regions that do not."
            )
        margins = [_margin(whole, 0 if found.flows else densities[0]._loose_variance(regions))]
        most = whole.high[..., None]
        if groups is None:
            arrivals = densities[1].counts(regions, reported.sum(axis=0))
            margins.append(_margin(arrivals, densities[1]._loose_variance(regions)))
            most = np.minimum(most, arrivals.high)
            notes += tuple(f"For the destinations: {note}" for note in arrivals.notes if note not in notes)
        lift = lifts(whole.estimate) if found.flows else None
        axes = Axes([each._origins(regions) for each in densities], groups, lift)
        arrays = estimate_table(partial(passes, _sweep, axes, found.policy), *margins, overlap=overlap)
        estimate, low, high = (array.reshape(axes.shape) for array in arrays)
        high = np.maximum(np.minimum(high, most), estimate)
    numbers = {"reported": reported, "estimate": estimate, "low": low, "high": high}
    return {"regions": regions, **numbers, "notes": notes, "measure": whole.measure, "receipt": whole.receipt}


def _margin(table: Table, scattered: Any) -> Margin:
    reach = np.maximum(table.high - table.estimate, table.estimate - table.low).ravel()
    return Margin(table.estimate.ravel(), (reach / Z95) ** 2, np.broadcast_to(scattered, reach.shape))


def _check_size(regions: Regions, across: int) -> None:
    if (len(regions) + 1) * across > MOST_ROWS:
        raise UsageError(
            f"{plural(len(regions), 'region')} make a table of {(len(regions) + 1) * across:,} rows, and the limit "
            f"is {MOST_ROWS:,}. Count in fewer, larger regions."
        )


def _release_notes(receipt: Receipt | None, policy: Policy) -> Iterator[str]:
    """What the counts mean, where the release did more or less than add noise."""
    if not policy.adds_noise:
        yield "This release has no noise, so these are its exact counts. They carry no privacy."
    if receipt and receipt.zones:
        yield "The rows in privacy zones were never released. They are in no count, and no interval allows for them."
    for flag, facts in (("--crowd", receipt and receipt.crowd), ("--inside", receipt and receipt.inside)):
        if facts and facts["left_empty"]:
            yield f"{plural(facts['left_empty'], 'report')} left empty by {flag} are in no count."


def _with_truth(table: Table, passes: Passes) -> Table:
    """Count the original positions in the same table."""
    ends = [Origins(table.regions)] * (1 + isinstance(table, Flows))
    true, notes = passes(_plain_counts, Axes(ends, getattr(table, "groups", None))), table.notes
    if table.reported is not None and abs(true.sum() - table.reported.sum()) > _SAME_TOTAL * max(true.sum(), 1):
        notes += (
            f"The original counts {true.sum():,.0f} and the reports {table.reported.sum():,.0f}, so the error "
            "includes rows that were thinned or dropped. Check that it is the file that was fuzzed.",
        )
    return replace(table.with_truth(true), notes=notes)
