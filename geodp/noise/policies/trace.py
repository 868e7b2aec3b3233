"""The policy for logs: a line through knots, one for each user and slot of time, each the report of a large cell.

Guarantee: past `Lattice.cells`, only cells and published times are used. So two logs whose positions differ only
within one cell give the same release, however long they are; `lasting` says how likely that is. docs/routes.md has the
proof and the stored format.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geodp.errors import DataError, UsageError
from geodp.noise import geodesy
from geodp.noise.blocks import Floats, for_blocks, in_blocks
from geodp.noise.earliest import Earliest, Keys, rising_order, run_starts, slots
from geodp.noise.keys import Key, Words
from geodp.noise.policies.law import Exposure, Knots, TrueRows, Wording
from geodp.noise.policies.planar_laplace import PlanarLaplace, canonical
from geodp.noise.policies.sentences import Sentences
from geodp.noise.policies.sticky import SMALLEST_CELL, Lattice

CELL_PER_RADIUS = 1.3
EPSILON_TIMES_RADIUS = 8.5  # 8.47 puts 95% within the radius where the cubes stand on a corner, which is the worst
SETTLING_STEPS = 8

_RADIUS_PER_MINUTE = 250.0  # metres: the default step is about the time that a run takes to cross the radius


@dataclass(frozen=True)
class Trace(PlanarLaplace):
    name = "trace"
    has_epsilon = False
    for_tracks = True

    step: int = 0  # 0 asks for the default, which follows from the radius and never from the positions

    def __post_init__(self) -> None:
        if not self.privacy._is_plain_radius:
            raise UsageError(
                "--policy trace has an ε of its own and allows no limit, so it takes only a 95% radius. "
                "Give --radius alone, or use --policy sticky."
            )
        super().__post_init__()
        step = self.step or 60 * max(1, math.floor(self.privacy.radius / _RADIUS_PER_MINUTE + 0.5))
        if step != int(step):
            raise UsageError("--step must be a whole number of seconds, such as 30s or 2min.")
        object.__setattr__(self, "step", int(step))

    @cached_property
    def epsilon(self) -> float:
        return canonical(EPSILON_TIMES_RADIUS / canonical(self.privacy.radius))

    @cached_property
    def cell(self) -> float:
        return canonical(max(CELL_PER_RADIUS * canonical(self.privacy.radius), SMALLEST_CELL))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The step is left out, so that another step gives the same cells and the same reports of them."""
        return "trace 2", f"{self.epsilon:.8e}", f"{self.cell:.8e}"

    def offer(self, rows: TrueRows, earliest: Earliest, part: int) -> None:
        if rows.times is None or rows.published_times is None:
            return
        at = _where(~np.isnan(rows.lat + rows.lon + rows.published_times))
        users, published, numbers = rows.users[at], rows.published_times[at], rows.numbers[at]
        earliest.add(
            slots(rows.user_tags[:, 0].take(users), published, self.step),
            published,
            0 * numbers if rows.row_tags is None else rows.row_tags[at, 0],
            part,
            numbers,
            late=rows.times[at] - published,
            tag_end=rows.user_tags[:, 1].take(users),
            place=geodesy.place_number(rows.lat[at], rows.lon[at]),
        )

    def draw_knots(self, earliest: Earliest, key: Key) -> Knots:
        if not (chosen := earliest.rows()):
            return Knots(np.empty(0, np.int64), np.empty(0), np.empty((2, 0), np.int32))
        slot, times, tag_ends, lattice = chosen["slot"], chosen["time"], chosen["tag_end"], Lattice(self, key)
        del chosen["order"]  # each column is freed as soon as it can be
        cells = np.empty((3, slot.size), np.int32)

        def tags(at: Any) -> Words:
            first = slot[at] - np.floor(times[at] / self.step).astype(np.int64)
            return np.column_stack([first, tag_ends[at]])

        def find_cells(block: slice) -> None:
            place, own = chosen["place"][block], tags(block)
            lat, users = (place + 2**31) >> 32, run_starts(own[:, 0])
            offsets = [_spread(offset, users, lat.size) for offset in lattice.offsets(own[users])]
            cells[:, block] = lattice.cells(lat / 1e7, (place - (lat << 32)) / 1e7, offsets)

        def draw(block: slice) -> None:
            """Once for each run of knots in one cell."""
            starts = np.flatnonzero(np.r_[True, ~_stays(slot[block], cells[:, block])])
            own = tags(starts + block.start)
            reports = lattice.reports(cells[:, block].take(starts, axis=1), lattice.offsets(own), own)
            for axis, degrees in zip(points[:, block], reports, strict=True):
                axis[:] = _spread(np.rint(degrees * 1e7), starts, axis.size)

        for_blocks(slot.size, find_cells)
        chosen.clear()
        settle(slot, cells)
        points = np.empty((2, slot.size), np.int32)
        for_blocks(slot.size, draw)
        return Knots(slot, times, points)

    def reports(self, rows: TrueRows, key: Key) -> tuple[Floats, Floats]:
        """Points on the line through the knots. Of a timed row's position, only whether it is missing is used."""
        assert rows.knots is not None
        published = np.full(rows.lat.size, np.nan) if rows.published_times is None else rows.published_times
        lat, lon = np.full((2, rows.lat.size), np.nan)
        located, untimed = ~np.isnan(rows.lat + rows.lon), np.isnan(published)
        if (alone := np.flatnonzero(located & untimed)).size:
            north, east = (np.rint(degrees[alone] * 1e7) / 1e7 for degrees in (rows.lat, rows.lon))  # as a knot's is
            lat[alone], lon[alone] = Lattice(self, key).fuzz(north, east, rows.user_tags, rows.users[alone])
        at = _where(located & ~untimed)
        times = published[at]
        wanted = slots(rows.user_tags[:, 0].take(rows.users[at]), times, self.step)
        lat[at], lon[at] = _on_line(rows.knots, _find(rows.knots.slots, wanted), times, self.decimals)
        return lat, lon

    @cached_property
    def radius(self) -> float:
        """As it was asked for, unless a coarse grid or the Earth's curve makes the circle wider."""
        return max(self.privacy.radius, float(f"{self.radius_at(0.95):.6g}"))

    def guess_error(self, within: float, reports: int = 1) -> float:
        return float((self.lasting(within) or {})["guess_error"])

    def bounds(self, within: float | None = None) -> dict[str, Any]:
        own = {"derivation": 2, "asked_radius_m": self.privacy.radius, "cell_m": self.cell, "step_s": self.step}
        return super().bounds(within) | own

    def wording(self, worst: Exposure, within: float | None = None) -> Wording:
        return Sentences(self, within).trace(worst)


def settle(slot: Keys, cells: NDArray[np.int32]) -> None:
    """Erase, in place, each short outing from a cell into those that touch it.

    GPS error makes such outings, at a rate that would tell where in its cell a home lies.
    """
    back = np.zeros(slot.size, np.int8)  # for the knot before an outing: how many knots later the user is back

    def find_outings(block: slice) -> None:
        pairs = slice(block.start, block.stop + 1)
        last = block.start + np.flatnonzero(~_stays(slot[pairs], cells[:, pairs]) & _is_near(np.diff(slot[pairs])))
        for ahead in range(1, SETTLING_STEPS + 2):
            last = last[last + ahead < slot.size]
            last = last[_is_near(slot.take(last + ahead) - slot.take(last + 1))]
            apart = np.maximum.reduce([abs(axis.take(last + ahead) - axis.take(last)) for axis in cells])
            back[last[apart == 0]] = ahead
            last = last[apart == 1]

    for_blocks(slot.size, find_outings)

    # An outing that starts inside an erased one is gone with it. So follow the chain from the first, by doubling.
    last = np.flatnonzero(back)
    jump = np.r_[np.searchsorted(last, last + back[last]), last.size]
    chain = np.zeros(1, np.intp)
    while chain[-1] < last.size:
        chain, jump = np.r_[chain, jump.take(chain)], jump.take(jump)
    last = last[chain[chain < last.size]]
    for ahead in range(1, SETTLING_STEPS + 1):
        last = last[back[last] > ahead]
        cells[:, last + ahead] = cells[:, last]


def _is_near(steps: Keys) -> NDArray[np.bool_]:
    """Whether these differences of slots are a few steps of one user. Those between users are huge, or overflow."""
    return steps.view(np.uint64) <= SETTLING_STEPS


def _stays(slot: Keys, cells: NDArray[np.int32]) -> NDArray[np.bool_]:
    """For each knot but the first: whether it soon follows one of the same user in the same cell."""
    return np.asarray(_is_near(slot[1:] - slot[:-1]) & (cells[:, 1:] == cells[:, :-1]).all(axis=0))


def _where(mask: NDArray[np.bool_]) -> Any:
    """An index for the rows in `mask` that copies nothing if they are all."""
    return slice(None) if mask.all() else np.flatnonzero(mask)


def _spread(values: Any, starts: NDArray[np.intp], size: int) -> Any:
    """From one value for each run to one for each of its rows."""
    return values if starts.size == size else np.repeat(values, np.diff(starts, append=size), axis=-1)


def _find(known: Keys, wanted: Keys) -> Any:
    """The index of each wanted slot. Searching in order is several times faster for a long array."""
    starts = run_starts(wanted)
    order = rising_order(wanted.take(starts))
    rising = wanted.take(starts.take(order))
    places = np.searchsorted(known, rising)
    if (places == known.size).any() or (known.take(places) != rising).any():
        raise DataError("the input changed while it was being read. Fuzz a copy that nothing else writes to.")
    found = np.empty(starts.size, np.intp)
    found[order] = places
    return _spread(found, starts, wanted.size)


def _on_line(knots: Knots, own: Any, times: Floats, decimals: int) -> tuple[Floats, Floats]:
    """Each row's knot; or where the next slot's knot lies elsewhere, the point at its time on the chord to that."""
    near = knots.points.take(own, axis=1)
    lat, lon = near / 1e7
    rows = np.flatnonzero((times > knots.times.take(own)) & (own + 1 < knots.slots.size))
    own = own.take(rows)
    moves = knots.slots.take(own + 1) == knots.slots.take(own) + 1
    moves &= (knots.points.take(own + 1, axis=1) != near.take(rows, axis=1)).any(axis=0)
    rows, own = rows[moves], own[moves]

    def between(times: Floats, _: Floats, block: slice) -> tuple[Floats, Floats]:
        first, starts = own[block], run_starts(own[block])
        share = (times - knots.times.take(first)) / (knots.times.take(first + 1) - knots.times.take(first))
        ends = (geodesy.to_ecef(*knots.points.take(first.take(starts) + end, axis=1) / 1e7) for end in (0, 1))
        start, end = (_spread(np.array(xyz), starts, first.size) for xyz in ends)
        return geodesy.to_grid(*geodesy.from_ecef(*(start + share * (end - start))), decimals)

    lat[rows], lon[rows] = in_blocks(times[rows], times[rows], between)
    return lat, lon
