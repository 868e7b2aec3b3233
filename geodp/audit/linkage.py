"""Singling out: a user by a few known points, a report by the lack of others near it, a row by its other columns."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from geodp.audit.geometry import Array, MatchedRows, group_rows, run_starts, scores
from geodp.noise.keys import simulation_rng

HOUR = 3600.0
MOST_POINTS = 4
WITH_POSITION = "all together, with the position"
_WORK = 8e6  # distances that one measurement may compute
_FEWEST_TRIALS, _MOST_TRIALS = 40, 1000
_AT_ONCE = 2_000_000
_REACH = 4  # radii: a report from farther away is no evidence for its user


class Linker:
    """Someone who knows some true positions, and for each its values in `columns`, or without those, its hour."""

    def __init__(self, rows: MatchedRows, *columns: Array) -> None:
        hours = np.nan_to_num(np.floor(rows.time / max(HOUR, rows.period)), nan=np.inf)  # rows without a time share one
        self.rows, self.slot = rows, group_rows(*columns or [hours])[0]
        # The reports are sorted by slot and user, so that everyone present in a slot is one slice.
        order = np.lexsort((rows.user, self.slot))
        self._user, self._slot, self._reports = rows.user[order], self.slot[order], rows.reports[order]
        visit = np.cumsum(run_starts(self._slot, self._user))
        self._weight = 1 / np.bincount(visit)[visit]  # of each report among its user's in the slot

    def known_rows(self) -> Array:
        """For each trial, four random rows of one user, or fewer and then -1. Users take turns, in random order."""
        rng, order, sizes = simulation_rng(0), np.argsort(self.rows.user, kind="stable"), np.bincount(self.rows.user)
        targets = np.resize(rng.permutation(len(sizes)), self._trials(min(MOST_POINTS, int(sizes.max()))))
        known = np.full((len(targets), MOST_POINTS), -1)
        for rows, first, size in zip(known, (np.cumsum(sizes) - sizes)[targets], sizes[targets], strict=True):
            rows[:size] = order[first + rng.choice(size, min(MOST_POINTS, size), replace=False)]
        return known

    def singled_out(self, known: Array) -> dict[int, float]:
        """For 1 to 4 known points, the share of trials in which the right user is likelier than all others together."""
        user, noise, wins = self.rows.user, self.rows.noise, np.zeros(MOST_POINTS)
        for batch in self._batches(known):
            evidence: Any = 1  # for each trial and user, the likelihood of the points so far
            for count, rows in enumerate(batch.T[(batch >= 0).any(axis=0)]):
                trials = np.flatnonzero(rows >= 0)
                places, slots = self.rows.truth[rows[trials]], self.slot[rows[trials]]
                query, near, distance = self._around(places, slots, _REACH * noise.radius)
                likelihoods = noise.pdf(distance) * self._weight[near], (trials[query], self._user[near])
                evidence = csr_array(likelihoods, (len(batch), user.max() + 1)) * evidence
                right = evidence[np.arange(len(batch)), user[batch[:, 0]]]
                wins[count] += np.sum(right > (0.5 + 1e-9) * evidence.sum(axis=1))
        return {count + 1: float(wins[count] / tried) for count, tried in enumerate((known >= 0).sum(axis=0)) if tried}

    def singled_out_share(self) -> float:
        """The share of the users who are singled out by the most known points, in a shorter run of trials."""
        known = self.known_rows()
        shares = self.singled_out(known[: max(_FEWEST_TRIALS, 2 * len(known) // 5)])
        return shares[max(shares)]

    def anonymity(self) -> dict[str, Any]:
        """Figures of k, over a sample of reports: the users with a report inside its accuracy circle in its slot."""
        sample, sizes = simulation_rng(0).choice(len(self.rows), min(len(self.rows), self._trials(1)), False), []
        for rows in self._batches(sample):
            query, near, _ = self._around(self._reports[rows], self._slot[rows], self.rows.noise.radius)
            sizes.append(np.bincount(query, run_starts(query, self._user[near])))
        k = np.concatenate(sizes)
        return {"median_k": np.median(k), "alone": np.mean(k == 1), "under_5": np.mean(k < 5)}

    def _around(self, places: Array, slots: Array, reach: float) -> tuple[Array, ...]:
        """Each query with each report within reach in its slot: the query, the report, and their distance."""
        parts = []
        for slot in np.unique(slots):
            queries, (start, end) = np.flatnonzero(slots == slot), np.searchsorted(self._slot, [slot, slot + 1])
            squares = cdist(places[queries], self._reports[start:end], "sqeuclidean").ravel()
            near = np.flatnonzero(squares <= reach**2)
            parts.append((queries[near // (end - start)], start + near % (end - start), np.sqrt(squares[near])))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _batches(self, queries: Array) -> list[Array]:
        """As many queries at a time as fit in memory."""
        size = max(1, _AT_ONCE // int(np.bincount(self.slot).max()))
        return [queries[start : start + size] for start in range(0, len(queries), size)]

    def _trials(self, queries: int) -> int:
        crowding = np.bincount(self.slot)[self.slot].mean()
        return int(np.clip(_WORK / (queries * crowding), _FEWEST_TRIALS, _MOST_TRIALS))


def attack_identities(rows: MatchedRows) -> dict[str, Any]:
    if rows.user.max() == 0:
        return {}
    release, unfuzzed = Linker(rows), Linker(replace(rows.unfuzzed, time=rows.true_time, period=0))
    known = release.known_rows()
    return {
        "linkage": scores(release.singled_out(known), unfuzzed.singled_out(known)),
        "linkage_of": "row" if rows.has_one_row_each else "user",
        "linkage_trials": len(known),
        "anonymity": scores(release.anonymity(), unfuzzed.anonymity()),
    }


def unique_share(*columns: Array) -> float:
    """The share of rows whose combination of values no other row has."""
    return float(np.mean(np.bincount(number := group_rows(*columns)[0])[number] == 1))


def column_shares(rows: MatchedRows, columns: Mapping[str, Array], time: str | None) -> dict[str, float]:
    """The share of the rows that each column singles out, and all of them together.

    Where each row is a person, a few plain facts such as age and sex tell neighbours apart, so the position counts.
    """
    shares = {name: unique_share(values) for name, values in columns.items()}
    if len(shares) > 1:
        shares["all together"] = unique_share(*columns.values())
    if rows.has_one_row_each and set(columns) - {time}:
        shares[WITH_POSITION] = Linker(rows, *columns.values()).singled_out_share()
    return shares
