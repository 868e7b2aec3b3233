"""Find the original row behind each released row, or say that it cannot be done."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.spatial.distance import cdist

from geodp.audit.geometry import Array, group_means, group_rows, length, to_xyz
from geodp.audit.inputs import Dataset, Options, read_original
from geodp.audit.text import as_floats
from geodp.audit.zones import of_rows, rows_inside
from geodp.errors import DataError
from geodp.formats.folders import split_name
from geodp.noise import pseudonyms
from geodp.noise.arrays import factorize
from geodp.noise.keys import Key
from geodp.release.order import sort_keys

_JUDGED_ROWS = 100_000  # on which a match is judged
_PROBES = 16  # rows by which a file is compared with others
_MOST_ALIKE = 5000  # files that only their rows' nearness can tell apart
_Both = tuple[Array, Array]  # a value for each original row, and for each released row


class Sides:
    """An original and its release, with what is said of how the one became the other."""

    def __init__(self, original: Any, release: Dataset, options: Options) -> None:
        """Read the `original`, which is a table or paths."""
        self.original, self.release, self.options = read_original(original, options, release.labels), release, options
        self.zones = of_rows(options.zones, self.original)
        self.in_zones = rows_inside(self.zones, self.original.positions)  # the original's rows that should be gone
        self.pairs = _matched_pairs(self.original.pair_names, release.pair_names)
        ids = set(release.people[1]) - {""}
        self.ids_kept = bool(self.original.users and ids and ids <= set(self.original.users[1]))

    @cached_property
    def match(self) -> _Both:
        """Rows of the original, and the released rows that they became. Raises a `DataError` if they cannot be told.

        Rows are matched by order where that agrees with all that the two sides share, and else by what they share.
        """
        done = self.options.done
        placed = np.flatnonzero(~np.isnan(self.release.positions[list(self.pairs), 0]).all(axis=0))
        if not len(placed):
            raise DataError("the release has no row with a position, so there is nothing to attack. Check its columns.")
        for source, target in self._attempts(placed):
            if self._users_agree(source, target) and not self._is_shuffled(source, target):
                return source, target
        advice = "Give the original that it was made from, and keep the rows in order or keep a unique column in both"
        if done.zones and not self.in_zones.any():
            advice = "Pass the --zones that it was made with"
        elif done.shuffled:
            advice = (
                "Its rows were shuffled, and only its key undoes that. Audit it on the machine that made it, from the "
                "same original, or pass the --key-file that it was made with. After --new-key, that key is gone"
            )
        elif done.pseudonymized and self.options.key is None:
            advice = "Pass the --key-file that it was made with"
        raise DataError(
            f"the rows of the release ({len(self.release):,}) cannot be matched with those of the original "
            f"({len(self.original):,}), so there is no verdict. {advice}."
        )

    @cached_property
    def matched(self) -> Array:
        """Degrees of shape (pairs, 4, matched rows): each position and then its report, or NaN if either is missing."""
        truth = self.original.positions[list(self.pairs.values())][..., self.match[0]]
        both = np.concatenate([truth, self.release.positions[list(self.pairs)][..., self.match[1]]], axis=1)
        return np.where(np.isnan(both).any(axis=1, keepdims=True), np.nan, both)

    def _attempts(self, placed: Array) -> Iterator[_Both]:
        original, done, users, shared = self.original, self.options.done, self._known_users(), self._shared_columns()
        evidence = [*shared, users] if users else shared
        located = ~np.isnan(original.positions[list(self.pairs.values()), 0]).all(axis=0)
        counted = located & ~original.invalid & ~self.in_zones
        pools = [np.flatnonzero(counted)] * bool(self.in_zones.any())
        pools += [np.flatnonzero(located & ~original.invalid), np.flatnonzero(located)]
        if done.every:
            pools.insert(0, _thinned(original, pools[0], done.every))
        turn, file = np.arange(len(original)), original.files
        if done.shuffled and (key := self.options.noise_key):
            turn = self._turns(key, counted if done.zones else np.ones_like(counted))
            file = self._merged_files(pools[0])
        everything = np.arange(len(original)), np.arange(len(self.release))
        for source, target in [*((pool, placed) for pool in pools), everything]:
            if len(source) == len(target):
                source = self._file_by_file(source[np.lexsort((turn[source], file[source]))], target, file, evidence)
                differing = np.logical_or.reduce([ours[source] != theirs[target] for ours, theirs in evidence])
                if np.sum(differing) <= min(max(2, len(target) // 200), len(target) // 4):  # a few edited cells
                    yield source, target
        joins: list[_Both] = []
        for pool in pools if evidence else ():
            if users is None and (learnt := self._learn_users(pool, placed, shared)):
                joins += _join(pool, placed, [*shared, learnt], done.shuffled)
            joins += _join(pool, placed, evidence, done.shuffled)
        yield from sorted(joins, key=lambda join: -len(join[1]))  # so that a row left in a zone is matched, and seen

    def _known_users(self) -> _Both | None:
        """Users in one numbering, where they kept their ids or the key tells their pseudonyms."""
        if not (self.original.users and self.release.users and (self.ids_kept or self.options.key)):
            return None
        (codes, names), (released_codes, released_names) = self.original.users, self.release.users
        if self.options.key and not self.ids_kept:
            names = pseudonyms.pseudonyms(self.options.key, names)
            if self.options.receipt and not set(released_names) & set(names):
                raise DataError(
                    "the key does not give the release's pseudonyms for the original's users. "
                    "Pass the key and the original that the release was made from."
                )
        number = {name: code for code, name in enumerate(names)}
        known = np.array([number.get(name, -1) for name in released_names])[released_codes]
        return (codes, known) if (known >= 0).any() else None

    def _learn_users(self, pool: Array, placed: Array, shared: list[_Both]) -> _Both | None:
        """Who is behind each pseudonym, from the rows whose shared values only one user has."""
        if not (self.original.users and self.release.users):
            return None
        ours, theirs, have, _ = _signatures(pool, placed, shared)
        user, owner = self.original.users[0][pool], np.zeros(len(have), np.intp)
        owner[ours] = user
        sure = ((have > 0) & (np.bincount(ours, user != owner[ours], len(have)) == 0))[theirs]
        behind = np.full(len(self.release.users[1]), -1)
        behind[self.release.users[0][placed[sure]]] = owner[theirs[sure]]
        return self.original.users[0], behind[self.release.users[0]]

    def _shared_columns(self) -> list[_Both]:
        """The time and the other columns, where the release has kept the original's values."""
        original, release, done = self.original, self.release, self.options.done
        time = original.time
        if done.round_time:
            time = np.concatenate([part.seconds(done.round_time, done.timezone) for part in original.parts])
        ours, theirs = (np.nan_to_num(seconds.round(3), nan=np.inf) for seconds in (time, release.time))
        candidates = [(ours, theirs)] if np.isfinite(ours).any() and np.isfinite(theirs).any() else []
        for name in (name for name in release.others if name in original.others):
            key = self.options.key if name in done.pseudonymized else None
            candidates.append(_comparable(original.text(name), release.text(name), key))
        return [both for both in candidates if np.isin(both[1], both[0]).mean() >= 0.9]

    def _turns(self, key: Key, counted: Array) -> Array:
        """The numbers by which geodp shuffled the rows. Only the `counted` rows have a place in their file."""
        original, before = self.original, np.r_[0, np.cumsum(counted)]
        numbers = before[:-1] - before[original.starts[original.files]]
        lat, lon = original.positions[self.pairs[0]]
        return np.where(original.lines >= 0, numbers, sort_keys(key, lat, lon, numbers))

    def _merged_files(self, rows: Array) -> Array:
        """For each row, the first of the files that were shuffled into one with its own."""
        parts, files = self.original.parts, self.original.files
        shown = {key for part in self.release.parts for key, _ in part.entry.partitions}
        folders = [(part.entry.user, *(one for one in part.entry.partitions if one[0] in shown)) for part in parts]
        kinds = [(split_name(part.entry.inside.name)[1], *part.rows.column_names) for part in parts]
        # Files that go to one folder are merged, unless they differ in kind.
        for labels in (folders, list(zip(folders, kinds, strict=True))):
            first: dict[object, int] = {}
            merged = np.array([first.setdefault(label, number) for number, label in enumerate(labels)])[files]
            if len(np.unique(merged[rows])) == len(self.release.parts):
                return np.asarray(merged)
        return files

    def _file_by_file(self, source: Array, target: Array, file: Array, evidence: list[_Both]) -> Array:
        """The `source` rows, which stand `file` by file, in the order of the released files that they became.

        A name may tell nothing. Files go together if they have as many rows and begin with the same shared values;
        among those, by the shared values of some more rows, then by name, and then by nearness.
        """
        if len(self.release.parts) == 1:
            return source
        marks = _signatures(source, target, evidence)[:2] if evidence else np.zeros((2, len(source)), np.intp)
        ours = _Files.of(self.original, source, file, marks[0], self.pairs[0])
        theirs = _Files.of(self.release, target, self.release.files, marks[1], 0)
        kind = group_rows(np.r_[ours.size, theirs.size], np.r_[ours.marks[:, 0], theirs.marks[:, 0]])[0]
        own_kind, their_kind = np.split(kind, [len(ours.size)])
        if sorted(own_kind) != sorted(their_kind) or np.bincount(own_kind).max() > _MOST_ALIKE:
            return source
        became = np.empty(len(ours.size), np.intp)
        for number in np.unique(kind):
            own, other = np.flatnonzero(own_kind == number), np.flatnonzero(their_kind == number)
            cost = cdist(ours.points[own], theirs.points[other]) + 1e8 * (ours.stem[own, None] != theirs.stem[other])
            cost += 1e10 * cdist(ours.marks[own], theirs.marks[other], "hamming")
            became[own] = other[linear_sum_assignment(cost)[1]]
        return source[np.argsort(np.repeat(became, ours.size), kind="stable")]

    def _users_agree(self, source: Array, target: Array) -> bool:
        """Whether each pseudonym stands for one user. Hashed ids may collide, so a few rows may differ."""
        if not self.original.users or len(self.release.people[1]) == 1:
            return True
        ours, theirs = self.original.users[0][source], self.release.people[0][target]
        return bool(coo_array((np.ones(len(ours)), (theirs, ours))).tocsr().max(axis=1).sum() >= 0.995 * len(ours))

    def _is_shuffled(self, source: Array, target: Array) -> bool:
        """Whether the reports are spread like the positions and yet do not follow them, overall or within users."""
        (theirs, ours), receipt = next(iter(self.pairs.items())), self.options.receipt
        source, target = (rows[:: len(rows) // _JUDGED_ROWS + 1] for rows in (source, target))
        truth = to_xyz(*self.original.positions[ours][:, source])
        reports = to_xyz(*self.release.positions[theirs][:, target])
        usable = np.flatnonzero(~np.isnan(truth + reports).any(axis=1))
        rows = usable[group_rows(*reports[usable].T)[1]]
        truth, reports, user = truth[rows], reports[rows], self.original.people[0][source[rows]]
        reach = 2 * receipt.radius + (receipt.crowd or {}).get("largest_radius", 20) if receipt else None
        far = np.mean(length(reports - truth) > reach) if reach and len(rows) else 1
        if self.options.done.shuffled and far > 0.25:
            return True
        return len(rows) >= 8 and far >= 0.02 and any(_unrelated(truth, reports, group) for group in (0 * user, user))


class _Files(NamedTuple):
    """For each file that has some of the rows: how many, its name, and the shared values and places of a few."""

    size: Array
    stem: Array
    marks: Array
    points: Array

    @classmethod
    def of(cls, side: Dataset, rows: Array, file: Array, marks: Array, pair: int) -> "_Files":
        files, first, size = np.unique(file[rows], return_index=True, return_counts=True)
        probes = first[:, None] + (size[:, None] - 1) * np.arange(_PROBES) // (_PROBES - 1)
        points = np.nan_to_num(to_xyz(*side.positions[pair][:, rows[probes.ravel()]])).reshape(len(files), -1)
        paths = (side.parts[number].entry.inside for number in files)
        stems = [hash((path.parent, split_name(path.name)[0])) for path in paths]
        return cls(size, np.array(stems), marks[probes], points)


def _matched_pairs(ours: list[tuple[str, str]], theirs: list[tuple[str, str]]) -> dict[int, int]:
    """For each released pair of columns the original's: by name, then by order."""
    pairs = {number: ours.index(names) for number, names in enumerate(theirs) if names in ours}
    free = [number for number in range(len(ours)) if number not in pairs.values()]
    pairs |= zip((number for number in range(len(theirs)) if number not in pairs), free, strict=False)
    return dict(sorted(pairs.items()))


def _comparable(ours: pa.Array, theirs: pa.Array, key: Key | None) -> _Both:
    if key is not None:
        codes, values = factorize(ours)
        ours = pa.array(
            pseudonyms.pseudonyms(key, list(map(pseudonyms.canonical_id, values)), "value"), theirs.type
        ).take(codes)
    encoded = pa.concat_arrays([ours, theirs]).dictionary_encode()
    numbers = as_floats(encoded.dictionary)  # so that 7 and 7.0 are one value
    is_text = np.isnan(numbers) | (abs(numbers) >= 2**53)
    same = group_rows(np.where(is_text, np.arange(len(numbers)), -1), np.nan_to_num(numbers))[0]
    values = same[encoded.indices.to_numpy()]
    return values[: len(ours)], values[len(ours) :]


def _thinned(original: Dataset, rows: Array, period: float) -> Array:
    rows = rows[~np.isnan(original.time[rows])]
    rows = rows[np.argsort(original.time[rows], kind="stable")]
    return np.sort(rows[group_rows(original.people[0][rows], np.floor(original.time[rows] / period))[1]])


def _signatures(pool: Array, placed: Array, evidence: list[_Both]) -> tuple[Array, Array, Array, Array]:
    """A number for each combination of shared values, on both sides, and how often each side has it."""
    number = group_rows(*(np.r_[ours[pool], theirs[placed]] for ours, theirs in evidence))[0]
    ours, theirs, size = number[: len(pool)], number[len(pool) :], number.max() + 1
    return ours, theirs, np.bincount(ours, minlength=size), np.bincount(theirs, minlength=size)


def _join(pool: Array, placed: Array, evidence: list[_Both], shuffled: bool) -> Iterator[_Both]:
    """Rows with equal shared values go together in order, unless that was lost. A few may stay unmatched."""
    ours, theirs, have, want = _signatures(pool, placed, evidence)
    order = np.argsort(theirs, kind="stable")
    turn = np.empty(len(theirs), np.intp)
    turn[order] = np.arange(len(order)) - np.searchsorted(theirs[order], theirs[order])
    sure = ((have == want) & ((have == 1) | (not shuffled)))[theirs]
    if np.sum(~sure) <= len(placed) // 100:
        yield pool[np.argsort(ours, kind="stable")[(np.cumsum(have) - have)[theirs[sure]] + turn[sure]]], placed[sure]


def _unrelated(truth: Array, reports: Array, group: Array) -> bool:
    """Added noise leaves the slope of report on position at 1; a wrong order takes it to 0."""
    x, y = (xyz - group_means(group, xyz, np.ones(len(xyz)), group.max() + 1)[group] for xyz in (truth, reports))
    xx, yy = np.sum(x * x), np.sum(y * y)
    if xx < 100**2 * len(x) or not 0.25 < yy / xx < 4:
        return False
    slope = np.sum(x * y) / xx
    error = np.sqrt(np.sum((y - slope * x) ** 2) / (2 * len(x) * xx))
    return bool(slope < 0.8 and slope + 5 * error < 1)
