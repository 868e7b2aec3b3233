"""Private totals, for someone who is trusted with the true data. docs/aggregate.md derives the sensitivities."""

import math
import threading
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from geodp.aggregate.budget import Budget, check_epsilon
from geodp.counts import Counts
from geodp.errors import DataError, UsageError, import_extra, warn
from geodp.noise import keys
from geodp.noise.arrays import check_positions, factorize
from geodp.noise.blocks import Floats
from geodp.noise.pseudonyms import MERGED_USERS, canonical_id
from geodp.regions import Regions
from geodp.units import parse_count

_SLIVER = 0.01  # of the smaller region: an overlap below this is taken for a badly drawn border
_HELD_ROWS = 1 << 20  # rows read before those over a user's cap are dropped
_STEPS = 2**20  # values are summed as whole numbers from -_STEPS to _STEPS, so no rounding can leak

_switching = threading.Lock()

_Seen = dict[str, tuple[int, object]]  # each canonical id's number and first spelling


class TrueChunk(NamedTuple):
    """Flat arrays. `value` is whole numbers to sum; `user` is ids, or None if each row stands alone."""

    lat: Floats
    lon: Floats
    value: NDArray[np.int64]
    user: Any


class _Noise:
    """OpenDP's exact discrete Laplace noise.

    Guarantee: ε-differential privacy for whole numbers that one unit changes by at most `sensitivity` in all.
    """

    def __init__(self, sensitivity: int, epsilon: float) -> None:
        self.scale = sensitivity / epsilon
        if max(self.scale, sensitivity) > 2**53:
            raise UsageError("the noise would drown any answer. Raise epsilon, or lower the rows for each user.")
        for module in ("domains", "metrics", "measurements"):
            import_extra(f"opendp.{module}", "opendp", "a private total")
        opendp = import_extra("opendp", "opendp", "a private total")
        space = opendp.domains.vector_domain(opendp.domains.atom_domain(T="i64")), opendp.metrics.l1_distance(T="i64")
        with _switching:  # OpenDP offers this mechanism behind a process-wide switch. Leave that as it was found.
            switched = {"contrib"} - set(opendp.mod.GLOBAL_FEATURES)
            opendp.mod.enable_features(*switched)
            try:
                # OpenDP rounds its own figure for ε up. Widen the noise until that figure is within what was asked.
                while (measurement := opendp.measurements.make_laplace(*space, self.scale)).map(sensitivity) > epsilon:
                    self.scale *= 1 + 1e-12
            finally:
                opendp.mod.disable_features(*switched)
        self._measurement = measurement

    def added_to(self, exact: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.array(self._measurement(exact.tolist()), float)

    def margin(self, confidence: float) -> int:
        """The least t with P(|noise| > t) = 2·a^(t+1) / (1 + a) at most 1 - `confidence`, for a = e^(-1/scale)."""
        tail = (1 - confidence) * (1 + math.exp(-1 / self.scale)) / 2
        return max(math.ceil(-self.scale * math.log(tail)) - 1, 0)


def _layers(shapes: NDArray[np.object_]) -> list[NDArray[np.intp]]:
    """The regions, sorted by their shapes alone into layers within which none overlap by more than a sliver."""
    later, earlier = shapely.STRtree(shapes).query(shapes, predicate="intersects")
    later, earlier = later[later > earlier], earlier[later > earlier]
    areas, shared = shapely.area(shapes), shapely.area(shapely.intersection(shapes[later], shapes[earlier]))
    real = shared > _SLIVER * np.minimum(areas[later], areas[earlier])
    layer_of = np.zeros(len(shapes), np.intp)
    for region, pairs in groupby(sorted(zip(later[real], earlier[real], strict=True)), key=lambda pair: pair[0]):
        taken = {int(layer_of[other]) for _, other in pairs}
        layer_of[region] = min(set(range(len(taken) + 1)) - taken)
    return [np.flatnonzero(layer_of == layer) for layer in range(layer_of.max() + 1)]


def _exact_totals(regions: Regions, layers: list[NDArray[np.intp]], chunks: Iterable[TrueChunk]) -> NDArray[np.int64]:
    """The counts and the sums, with a column for each region and one for outside.

    A row is counted in one region of a layer at most, so it adds to one total for each however the shapes lie.
    """
    totals = np.zeros((2, len(regions) + 1), np.int64)
    parts = [Regions([regions.names[number] for number in own], regions.shapes[own]) for own in layers]
    for rows in chunks:
        outside = _is_present(rows)
        for own, layer in zip(layers, parts, strict=True):
            found = layer.locate(rows.lat, rows.lon)
            inside = found < len(layer)
            outside &= ~inside
            totals[0] += np.bincount(own[found[inside]], minlength=len(regions) + 1)
            np.add.at(totals[1], own[found[inside]], rows.value[inside])
        totals[:, -1] += outside.sum(), rows.value[outside].sum()
    return totals


def _is_present(rows: TrueChunk) -> NDArray[np.bool_]:
    return np.asarray(~(np.isnan(rows.lat) | np.isnan(rows.lon)))


def capped(chunks: Iterable[TrueChunk], most: int) -> Iterator[TrueChunk]:
    """At most `most` of each user's rows that have a position, drawn uniformly.

    Each row gets a secret random rank and a user's lowest stay, so the choice depends on nobody else's rows and not on
    their order. Memory grows with the users, not the rows.
    """
    seen: _Seen = {}
    held: list[tuple[NDArray[Any], ...]] = []
    room = _HELD_ROWS
    for rows in chunks:
        present = _is_present(rows)
        users = _number_users(rows.user, present, seen)
        ranks = keys.random_words(len(users))
        held.append((users, ranks, rows.lat[present], rows.lon[present], rows.value[present]))
        if (room := room - len(users)) < 0:
            held = [_lowest(held, most)]
            room = max(_HELD_ROWS, len(held[0][0]))
    if held:
        users, _, lat, lon, value = _lowest(held, most)
        yield TrueChunk(lat, lon, value, users)


def _number_users(ids: Any, present: NDArray[np.bool_], seen: _Seen) -> NDArray[np.int64]:
    codes, spellings = factorize(ids)
    numbers = np.full(len(spellings), -1, np.int64)
    for code, spelling in enumerate(spellings):
        if name := canonical_id(spelling):
            numbers[code], first_spelling = seen.setdefault(name, (len(seen), spelling))
            if spelling != first_spelling:
                warn(MERGED_USERS)
    users = numbers[codes[present]]
    if (users < 0).any():
        raise DataError("a row with a position has no user, so it cannot be capped. Give it an id, or remove it.")
    return users


def _lowest(held: list[tuple[NDArray[Any], ...]], most: int) -> tuple[NDArray[Any], ...]:
    columns = [np.concatenate(parts) for parts in zip(*held, strict=True)]
    order = np.lexsort((columns[1], columns[0]))
    users = columns[0][order]
    kept = order[np.arange(len(users)) - np.searchsorted(users, users) < most]
    return tuple(column[kept] for column in columns)


def private_counts(
    regions: Any, *, lat: ArrayLike, lon: ArrayLike, epsilon: float, budget: Budget, user: Any = None, max_rows: int = 1
) -> Counts:
    """Count true positions by region, with noise on every region, empty or not. Needs the ``opendp`` extra.

    Guarantee: adding or removing one user with all their rows changes the chance of any result by at most e^ε.
    Without `user`, that holds for one row only.

    Parameters
    ----------
    regions
        Anything that `Regions.of` takes. They are published, so they must not be derived from the positions.
    lat, lon : array_like
        Degrees. A row where either is NaN is not counted.
    epsilon : float
        Without a unit.
    budget : Budget
        Is charged `epsilon` before any noise is drawn, or refuses with `RefusedError`.
    user : array_like of ids, optional
        Whose each row is.
    max_rows : int
        The most rows of one user that count, drawn at random. The noise grows in proportion. Choose it without
        looking at the data.

    Returns
    -------
    Counts
        Unbiased for the capped counts, and so at times negative. It holds nothing exact.

    Examples
    --------
    >>> park = Regions.circle(lat=40.78, lon=-73.97, radius="2km")
    >>> counts = private_counts(park, lat=[40.78] * 500, lon=[-73.97] * 500, epsilon=1, budget=Budget(1))
    >>> round(counts["within 2 km"].estimate, -2)
    500.0
    """
    lats, lons = _positions(lat, lon, user)
    rows = TrueChunk(lats.ravel(), lons.ravel(), np.zeros(lats.size, np.int64), user)
    return count_chunks(Regions.of(regions), [rows], epsilon, budget, max_rows, user is not None)


def count_chunks(
    regions: Regions, chunks: Iterable[TrueChunk], epsilon: float, budget: Budget, max_rows: int, has_users: bool
) -> Counts:
    """`private_counts`, for rows that come a chunk at a time."""
    [counts], [margin], notes = _noisy_totals(regions, chunks, epsilon, budget, max_rows, has_users, sizes=[1])
    notes += ("The noise is unbiased, so a count can be negative.",)
    return Counts(regions, None, counts, counts - margin, counts + margin, notes=notes)


def private_means(
    regions: Any,
    *,
    lat: ArrayLike,
    lon: ArrayLike,
    value: ArrayLike,
    bounds: tuple[float, float],
    epsilon: float,
    budget: Budget,
    user: Any = None,
    max_rows: int = 1,
) -> Counts:
    """The mean of a bounded value by region. The guarantee is that of `private_counts`.

    Parameters
    ----------
    regions, lat, lon, epsilon, budget, user, max_rows
        As for `private_counts`.
    value : array_like
        A number for each row. A row where it is NaN is not used.
    bounds : (float, float)
        The least and the most that a value can be; one beyond is moved to the bound. Take them from what is publicly
        known, never from the data.

    Returns
    -------
    Counts
        Its `estimate`, `low` and `high` are means, within the bounds. The interval is the whole range for a region that
        may be empty.

    Examples
    --------
    >>> park = Regions.circle(lat=40.78, lon=-73.97, radius="2km")
    >>> walkers = {"lat": [40.78] * 5000, "lon": [-73.97] * 5000, "value": [40] * 5000}
    >>> round(private_means(park, **walkers, bounds=(0, 100), epsilon=1, budget=Budget(1))["within 2 km"].estimate)
    40
    """
    lats, lons = _positions(lat, lon, user)
    regions, (least, most) = Regions.of(regions), _check_bounds(bounds)
    values = _values(value, lats.shape)
    share = (np.clip(np.nan_to_num(values), least, most) - least) / (most - least)
    steps = np.clip(np.rint((2 * share - 1) * _STEPS), -_STEPS, _STEPS).astype(np.int64)
    rows = TrueChunk(np.where(np.isnan(values), np.nan, lats).ravel(), lons.ravel(), steps.ravel(), user)
    (counts, sums), (count_margin, sum_margin), notes = _noisy_totals(
        regions, [rows], epsilon, budget, max_rows, user is not None, sizes=[1, _STEPS]
    )
    ends = np.maximum([counts - count_margin, counts + count_margin], 1)
    # Rounding adds half a step.
    low, high = ((sums - sum_margin) / ends).min(axis=0) - 0.5, ((sums + sum_margin) / ends).max(axis=0) + 0.5
    may_be_empty = counts <= count_margin
    low[may_be_empty], high[may_be_empty] = -_STEPS, _STEPS

    shares = (np.array([sums / np.maximum(counts, 1), low, high]) / _STEPS + 1) / 2
    mean, low, high = np.clip(least + shares * (most - least), least, most)
    note = f"These are means of values from {least:g} to {most:g}, not counts."
    if may_be_empty.any():
        note += " Where the interval is that whole range, the region may be empty and its mean says nothing."
    return Counts(regions, None, mean, low, high, notes=(*notes, note))


def _noisy_totals(
    regions: Regions,
    chunks: Iterable[TrueChunk],
    epsilon: float,
    budget: Budget,
    max_rows: int,
    has_users: bool,
    sizes: list[int],
) -> tuple[list[Floats], list[int], tuple[str, ...]]:
    """The noisy counts and perhaps sums, to which a row adds at most `sizes`; their margins; and notes on them.

    They share ε evenly. Their noises are independent, so all are within their margins 95% of the time.
    """
    epsilon, max_rows = check_epsilon(epsilon), parse_count(max_rows, "max_rows")
    if not isinstance(budget, Budget):
        raise UsageError("budget must be a geodp.aggregate.Budget, shared by all queries on the same people.")
    if max_rows > 1 and not has_users:
        raise UsageError("a cap on each user's rows needs their ids. Name them with --user, or leave the cap out.")
    # The noise is settled before any row is read. Bad data fails before the charge, and none is drawn until after it.
    layers = _layers(regions.shapes)
    noises = [_Noise(max_rows * len(layers) * size, epsilon / len(sizes)) for size in sizes]
    exact = _exact_totals(regions, layers, capped(chunks, max_rows) if has_users else chunks)
    budget._charge(epsilon)
    totals = [noise.added_to(own) for noise, own in zip(noises, exact, strict=False)]

    if has_users:
        unit = f"each user, of whose rows at most {max_rows:,} counted, drawn at random."
    else:
        unit = "each row, not each person: no users were named. Someone with n rows is protected only at n·ε."
    notes = [f"ε = {epsilon:g} protects {unit}"]
    if len(layers) > 1:
        notes.append(f"The regions overlap in {len(layers)} layers, which multiplies the noise.")
    return totals, [noise.margin(0.95 ** (1 / len(sizes))) for noise in noises], tuple(notes)


def _positions(lat: ArrayLike, lon: ArrayLike, user: Any) -> tuple[Floats, Floats]:
    lats, lons = check_positions(lat, lon)
    if user is not None and np.shape(user) != lats.shape:
        raise UsageError("user must hold one id for each position, in the shape of lat and lon.")
    return lats, lons


def _check_bounds(bounds: Any) -> tuple[float, float]:
    try:
        least, most = (float(bound) for bound in bounds)
        if 0 < most - least < math.inf and not isinstance(bounds, str | bytes):
            return least, most
    except (TypeError, ValueError):
        pass
    raise UsageError("bounds must be two finite numbers, the lower first, chosen without looking at the data.")


def _values(value: ArrayLike, shape: tuple[int, ...]) -> Floats:
    try:
        values: Any = np.ma.filled(np.ma.asarray(value, dtype=float), np.nan)
        if values.shape == shape:
            return np.asarray(values)
    except (TypeError, ValueError, OverflowError):
        pass  # NumPy's message quotes the value
    raise DataError("value must hold one number for each position, with NaN where it is missing.")
