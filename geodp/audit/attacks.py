"""Run every attack on a release, and gather the results for a `Report`."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from geodp.audit import columns, displacement, homes, inputs, layout, leaks, linkage, population, text, tracks, zones
from geodp.audit.geometry import Array, MatchedRows, grid_keys, group_rows, is_one_track, laplace, present, scores
from geodp.audit.inputs import Dataset, Options
from geodp.audit.leaks import Leak
from geodp.audit.matching import Sides
from geodp.audit.report import PRIVATE
from geodp.errors import DataError
from geodp.ground import rebuild_cells
from geodp.noise.keys import simulation_rng
from geodp.noise.policies import make_policy
from geodp.points import fuzz
from geodp.units import plural

_STICKY_REPEATS = 0.7  # with fewer distinct reports than this share of the rows, the noise is taken to be sticky


class Promise:
    """What the reports should be: by the receipt, or else by the caller's word and their looks."""

    def __init__(self, options: Options, release: Dataset) -> None:
        receipt, done, reports = options.receipt, options.done, present(release.positions[:1])
        self.decimals = leaks.grid_of(reports) if reports.size and not receipt else done.decimals
        self.policy = receipt._policy if receipt else None
        if not receipt and (options.privacy or options.policy):
            likely = "sticky" if len(group_rows(*reports)[1]) < _STICKY_REPEATS * reports.shape[1] else "independent"
            self.policy = make_policy(options.privacy, options.policy or likely, min(self.decimals, 7), options.step)
        self.law = None if options.is_exact or done.crowd else self.policy  # if nothing has replaced its reports
        self.pushed = int(done.inside.get("moved", done.reports)) if done.inside else 0  # reports, into an area
        self.cells = None
        if self.policy and done.crowd and options.layer is not None:
            area = {"inside": options.inside, "inside_crs": options.inside_crs}
            self.cells = rebuild_cells(self.policy, done.crowd, population=options.layer, **area)


def search_unmatched(fuzzed: Any, sides: Sides, promise: Promise) -> list[Leak]:
    """The true positions that are found without matching the rows."""
    original, release = sides.original, sides.release
    secret = sides.in_zones if sides.options.is_exact else slice(None)
    secrets = [present(pair[None, :, secret]) for pair in (*original.positions, *original.written)]
    search = text.PositionSearch(secrets, present(np.concatenate([release.positions, release.written])))
    return [*_stray_positions(sides, promise), *text.search_release(fuzzed, release, search)]


def is_found_again(leak: Leak, known: list[Leak]) -> bool:
    """Whether a search without matching came upon a report or a column that is known to leak."""
    if leak.kind == "text":
        return any(one.place.startswith(f"{leak.place}, ") for one in known)
    return any(one.kind in ("report", "zone") for one in known)


def _stray_positions(sides: Sides, promise: Promise) -> Iterator[Leak]:
    """The reports that are any row's position or, where positions are exact, one that only a hidden row has."""
    decimals, cells, truth = min(promise.decimals, 7), promise.cells, sides.original.positions
    is_exact, crowd = sides.options.is_exact, sides.options.done.crowd
    for reports in sides.release.positions:
        rows = np.flatnonzero(~np.isnan(reports[0]))
        if is_exact:
            keys = [grid_keys(present(truth[..., some]), decimals) for some in (sides.in_zones, ~sides.in_zones)]
            rows = rows[np.isin(grid_keys(reports[:, rows], decimals), np.setdiff1d(keys[0], keys[1]))]
        else:
            if crowd and not crowd.get("spread"):  # a cell's point is a public place, and says nothing of the row
                shown = reports[:, rows]
                rows = rows[~(cells.index(*shown) >= 0 if cells else leaks.on_grid(shown, decimals))]
            rows = rows[leaks.other_positions(present(truth), reports[:, rows], decimals)]
        if len(rows):
            yield Leak("zone" if is_exact else "other_row", len(rows), sides.release.place(rows[0]))


class Case:
    """A release under attack; a `DataError` if its rows cannot be matched. The remedies are tried on it too."""

    def __init__(self, sides: Sides, promise: Promise) -> None:
        self.sides, self.promise, self.done = sides, promise, sides.options.done
        self.original, self.release = original, release = sides.original, sides.release
        self.has_users = bool(original.users or release.users or original.one_user)
        self.pairs = dict(self._matched_rows())  # by their number in the release
        if not self.pairs:
            raise DataError("no row has a position in both the original and the release. Check --lat and --lon.")
        number, first = next(iter(self.pairs.items()))
        self.moves = () if sides.options.is_exact else tuple(map(self._displacement, self.pairs))
        self.rows = rows = self._with_noise(first)

        has_lines = original.has_lines or release.has_lines
        pairs = map(self._with_noise, self.pairs.values()) if self.moves else ()
        orders = (layout.order_attack(pair, has_lines=has_lines, has_users=self.has_users) for pair in pairs)
        self.order = next(filter(None, orders), None)

        # An outsider can link rows by an id, by a track's line, or by the steps of a lone track.
        is_route = not (self.has_users or self.order) and is_one_track(rows.truth, max(rows.noise.radius, 500))
        is_linked = release.users or has_lines or original.one_user or is_route
        self.linked = rows if is_linked else replace(rows, user=np.arange(len(rows)))

        time = release.parts[0].columns.time
        self.clock = release.labels.get(time.columns[0]) if time else None  # the label of the released time
        self.kept = self._values(release, rows.target)

        reports = self._by_source(rows.degrees[1])
        track = original.files + len(original.parts) * original.people[0]
        radius = promise.policy.radius if promise.policy else 0
        self.routes = zones.Routes(original.positions[sides.pairs[number]], reports, track, original.time, radius)

    def _matched_rows(self) -> Iterator[tuple[int, MatchedRows]]:
        original, release, (source, target) = self.original, self.release, self.sides.match
        is_named = len(release.people[1]) > 1 and not original.one_user
        user = release.people[0][target] if is_named else original.people[0][source]
        user, times = np.unique(user, return_inverse=True)[1], (original.time[source], release.time[target])
        for (released, own), degrees in zip(self.sides.pairs.items(), self.sides.matched, strict=True):
            if (filled := ~np.isnan(degrees[0])).any():
                stops = homes.stop_rows(original.people[0], original.time, original.positions[own])[source]
                rows = MatchedRows(source, target, user, degrees.reshape(2, 2, -1), *times, stops)
                yield released, replace(rows if filled.all() else rows.take(filled), period=self.done.round_time or 0)

    def _displacement(self, number: int) -> displacement.Displacement:
        rows, promise = self.pairs[number], self.promise
        found = displacement.measure(self.release.pair_label(number), rows, promise.law, promise.pushed)
        if promise.cells is None or promise.policy is None:
            return found
        problems = displacement.crowd_problems(promise.cells, rows, promise.policy)
        return replace(found, problems=(*found.problems, *problems), false_alarm=displacement.FALSE_ALARM)

    def _with_noise(self, rows: MatchedRows) -> MatchedRows:
        """With the promised noise if it holds, or else the measured one. Rows of no user and no track stand alone."""
        if not self.moves:
            return rows
        law = None if self.moves[0].problems else self.promise.law
        noise = law or laplace(self.moves[0].radius_m)
        is_grouped = self.has_users or noise.cell or noise.step or is_one_track(rows.truth, noise.radius)
        return replace(rows, noise=noise, user=rows.user if is_grouped else np.arange(len(rows)))

    def _values(self, side: Dataset, rows: Array) -> dict[str, Array]:
        """By the label of each column that both sides have: a number for each row's value on one side."""
        values = {self.clock: np.nan_to_num(side.time[rows])} if self.clock else {}
        for name in self.release.others:
            is_kept = name in self.original.others and name not in self.done.pseudonymized
            if is_kept and np.any(pc.not_equal(self.release.text(name), "")):
                values[self.release.labels[name]] = side.text(name).dictionary_encode().indices.to_numpy()[rows]
        return values

    def _by_source(self, values: Array) -> Array:
        """From values for the matched rows to those for the original's, with NaN where a row was not released."""
        spread = np.full((*values.shape[:-1], len(self.original)), np.nan)
        spread[..., self.rows.source] = values
        return spread

    def measurements(self) -> dict[str, Any]:
        """The results of all the attacks, as fields of a `Report`."""
        sides, policy, rows, linked = self.sides, self.promise.policy, self.rows, self.linked
        inside = sides.match[1][sides.in_zones[sides.match[0]]]
        values = (linked, self.kept), (linked.unfuzzed, self._values(self.original, rows.source))
        found: dict[str, Any] = {
            "matched_rows": len(sides.match[1]),
            "users": int((rows if self.has_users else linked).user.max()) + 1,
            "policy": policy.name if policy else None,
            "radius_m": policy.privacy.radius if policy and self.moves else None,
            "empty_zones": tuple(zone.number for zone in sides.zones if not len(zone.held(self.original.positions))),
            "has_zones": bool(sides.zones or self.done.zones),
            "leaks": [Leak("zone", len(inside), self.release.place(inside.min()))] if len(inside) else [],
            "order": self.order,
            "displacement": self.moves,
            "zones": self._attack_zones(),
            "population": self._among_residents(),
            "columns": scores(*(linkage.column_shares(*side, self.clock) for side in values)),
            **linkage.attack_identities(linked),
        }
        coincidences: list[str] = []
        if self.moves:
            in_reports, coincidences = self._own_positions()
            in_columns, found["suspect_columns"], found["narrowing"] = self._attack_columns()
            found["leaks"] += in_reports + in_columns
            if self.has_users or not self.order:  # a sorted list is nobody's track
                found |= tracks.attack_places(rows)
        return found | {"notes": (*self._notes(found), *coincidences)}

    def _attack_zones(self) -> zones.ZoneAttack | None:
        if not (found := zones.attack(self.sides.zones, self.routes)):
            return None
        numbers = {
            label: self._by_source(text.as_floats(self.release.text(name))[self.rows.target])
            for name, label in self.release.labels.items()
        }
        return replace(found, counters=tuple(zones.counters(self.sides.zones, self.routes, numbers)))

    def _among_residents(self) -> dict[str, population.AmongResidents]:
        if (layer := self.sides.options.layer) is None:
            return {}
        law, problems = self.promise.law, self.moves[0].problems if self.moves else ()
        cells = None if "off_cells" in problems else self.promise.cells
        return population.hiding(layer, self.rows.degrees, law.pdf if law and not problems else None, cells)

    def _own_positions(self) -> tuple[list[Leak], list[str]]:
        """The reports that are their own position: as leaks, or as notes where chance explains them."""
        found, notes, promise = [], [], self.promise
        for pair in self.pairs.values():
            truth, reports = pair.degrees
            rows, expected, is_leak = leaks.own_positions(pair.user, truth, reports, promise.decimals, promise.law)
            # A crowd's reports gather at addresses, so chance puts far more on their own than smooth noise would.
            if not len(rows) or (self.done.crowd and expected):
                continue
            if len(sure := rows if is_leak else self._not_from_key(pair, rows)):
                found.append(Leak("report", len(sure), self.release.place(pair.target[sure[0]])))
            else:
                where = f"{plural(len(rows), 'row')} (first at {self.release.place(pair.target[rows[0]])})"
                chance = f"Noise does that by chance, up to about {expected:.2g} times in this much data."
                notes.append(f"{PRIVATE} the report is its own position, rounded, in {where}. {chance}")
        return found, notes

    def _not_from_key(self, pair: MatchedRows, rows: Array) -> Array:
        """Those of `rows` whose report is not the one that the key gives, if it does give the others'."""
        law, key, (codes, names) = self.promise.law, self.sides.options.noise_key, self.original.people
        if not (key and law and law.cell):
            return rows[:0]
        ((lat, lon), reports), time = pair.degrees, pair.true_time if law.step else None
        given: Any = {"policy": law.name, "step": law.step, "decimals": law.decimals, "time": time, "key": key}
        with warnings.catch_warnings(action="ignore"):
            again = fuzz(lat=lat, lon=lon, privacy=law.privacy, user=np.array(names)[codes[pair.source]], **given)
        same = abs(reports - [again.lat, again.lon]).max(axis=0) < 10.0**-law.decimals / 2
        return rows[~same[rows]] if np.delete(same, rows).sum() > 0.99 * (len(pair) - len(rows)) else rows[:0]

    def _attack_columns(self) -> tuple[list[Leak], dict[str, str], dict[str, columns.Narrowing]]:
        """The columns that copy the position, the adviser's view of the others, and how well those place a row."""
        original, release, (source, target) = self.original, self.release, self.sides.match
        noise, added, labels = self.rows.noise, self.done.radius_column, release.labels
        truth = np.full((len(original.positions) + len(original.written), 2, len(release)), np.nan)
        truth[..., target] = np.concatenate([original.positions, original.written])[..., source]
        reports = np.concatenate([release.positions[list(self.sides.pairs)], release.written])
        cells = {name: release.text(name) for name in labels}
        copies = {name: columns.own_coordinates(cells[name], truth, reports) for name in cells}
        clocks = {part.columns.time.columns[0] for part in release.parts if part.columns.time}
        narrowing: dict[str, columns.Narrowing] = {}
        for pair in self.pairs.values():
            rows = pair.take(np.sort(simulation_rng(0).permutation(len(pair))[: columns.SAMPLE_ROWS]))
            rows, others = replace(rows, noise=noise), {}
            for name in (name for name in cells if not len(copies[name])):
                values = columns.ColumnValues(cells[name].take(rows.target), rows.time if name in clocks else None)
                if columns.is_copy(values, rows):
                    copies[name] = np.flatnonzero(pc.not_equal(cells[name], ""))
                elif name != added or not columns.follows_report(values, rows):
                    others[labels[name]] = values
            for name, found in columns.line_up(others, rows).items():
                narrowing[name] = max(found, narrowing.get(name, found), key=lambda one: (one.narrows, one.gain))
        suspect = inputs.unsafe_columns(original, release, truth[: len(original.positions)], noise.radius)
        found_in = {labels[name]: rows for name, rows in copies.items() if len(rows)}
        return (
            [Leak("column", len(rows), f"{release.place(rows[0])}, {name}") for name, rows in found_in.items()],
            {labels[name]: why for name, why in suspect.items() if not len(copies[name]) and name != added},
            narrowing,
        )

    def _notes(self, found: dict[str, Any]) -> Iterator[str]:
        """What was assumed, or left out."""
        sides, release, promise = self.sides, self.release, self.promise
        if len(self.original.people[1]) > 1 and not release.users:
            yield "The release has no user column. The attacks on homes and tracks assume that its rows can be grouped."
        if self.done.zones and not sides.zones:
            yield "The release was made with zones, which were not checked. Pass the same --zones to check them."
        if self.done.crowd and promise.cells is None:
            yield "The release was made with --crowd. Pass the same --population to test its noise and its odds."
        if promise.law and promise.law.step and promise.pushed:
            yield "A trace whose reports were moved by --inside has no law to test. Audit one made without it."
        if len(sides.pairs) > 1:
            yield "Every pair of columns is checked for leaks, noise and order; the other attacks use the first."
        if unmatched := int(np.delete(np.isfinite(release.positions[:, 0]).any(axis=0), sides.match[1]).sum()):
            yield f"Not matched, and only searched for true positions: {plural(unmatched, 'row')}."
        if unread := sum(part.source.skipped.total() for part in release.parts) + int(release.invalid.sum()):
            yield f"Not readable as rows, and only searched as text: {plural(unread, 'record')}."
        if len(sides.zones) > len(found["empty_zones"]) and not found["zones"]:
            yield "The original has no row near the centre of a zone, so there was no hidden place to look for."
        if self.moves and release.others and not (found["narrowing"] or found["leaks"]):
            yield "Too few rows lie close together to test whether the other columns help to place a row."
