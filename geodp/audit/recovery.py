"""Ways to recover a track. They see reports and times, never positions.

`moving_average` and `kalman` treat every report as a fresh measurement. The others are for reports that repeat, as
those of the sticky policy and a trace's knots do. `smooth_graph` takes equal reports for one node with one error, and
fits the path and the nodes together.

`recover_path` finds each user's secret offset and each report's cube, without the key. Consecutive reports nearly
always come from cubes that share a face, a cube must touch the ground, and no two reports share a cube. Where a user's
tracks cross and loop, few assignments of reports to cubes obey all three, and belief propagation finds them. A wrong
offset fits worse, so the offset can be searched for. Once the cubes are known, every change of report says when the
user passed through a known face.

The numbers here are weights that were tuned on real tracks. They affect only how well the attacks do.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solveh_banded
from scipy.ndimage import uniform_filter1d
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from scipy.special import logsumexp, softmax

from geodp.audit.geometry import Array, group_means, group_rows, length, normals, onto_ellipsoid, run_starts
from geodp.noise.policies import Policy

APART = 1e7  # seconds between two users on the common clock, and more than any gap of one user

_CANDIDATES = 24  # cubes weighed for each report
_NEARBY = np.array([step for step in np.ndindex(7, 7, 7) if sum((axis - 3) ** 2 for axis in step) <= 12]) - 3
# How plausible a step is, by its squared length in cubes: none, through a face, across an edge, and farther.
_STEP = np.array([1e-5, 1, 0.08, 1e-3, 1e-3, 1e-3] + [1e-4] * 22, np.float32)
_CORE = 250  # best-connected reports of each user, on which the offset is searched
_STARTS, _FINALISTS = 16, 2


class SortedReports:
    """Reports sorted by user and time. Users are numbered from 0."""

    def __init__(self, user: Array, time: Array, reports: Array) -> None:
        self.user, self.time, self.reports = user, time, reports
        self.steps = _steps(user, time)
        usual = np.median(self.steps[self.steps < APART]) if (self.steps < APART).any() else 0
        self.breaks = np.r_[True, self.steps > max(120, 10 * usual)]  # the rows that start a recording
        # The mean report of each user: subtracting it keeps the linear systems well conditioned.
        self.origin = group_means(user, reports, np.ones(len(user)), user[-1] + 1)


def _steps(user: Array, time: Array) -> Array:
    """Seconds from each row to the next. Rows that share a rounded time are spread evenly over the period."""
    tied = np.cumsum(run_starts(user, time)) - 1
    gaps, same_user = np.diff(time), np.diff(user) == 0
    forward = gaps[same_user & (gaps > 0)]
    size = np.bincount(tied)[tied]
    share = forward.min() / size if forward.size else np.full(len(size), 5.0)
    spread = time + (np.arange(len(tied)) - np.searchsorted(tied, tied)) * share
    return np.where(same_user, np.clip(np.diff(spread), 0.5, APART / 100), APART)


class KnotLog:
    """A trace's knots as a log of their own, and the way back to its rows, which are only interpolated."""

    def __init__(self, rows: SortedReports, step: float) -> None:
        is_knot = run_starts(rows.user, rows.time // step)
        self.log = log = SortedReports(rows.user[is_knot], rows.time[is_knot], rows.reports[is_knot])
        linked = np.r_[(np.diff(log.user) == 0) & (np.diff(log.time // step) == 1), False]
        self._own = np.cumsum(is_knot) - 1
        self._next = self._own + linked[self._own]
        start, end = log.time[self._own], log.time[self._next]
        self._share = np.divide(rows.time - start, end - start, out=np.zeros(len(start)), where=end > start)

    def at_rows(self, path: Array) -> Array:
        """From an estimate for each knot to one for each row."""
        return np.asarray(path[self._own] + self._share[:, None] * (path[self._next] - path[self._own]))


def moving_average(log: SortedReports, half: int) -> Array:
    """The mean of up to `half` reports on each side, within one recording."""
    rows = np.arange(len(log.user))
    recording = np.cumsum(log.breaks)
    low = np.maximum(rows - half, np.searchsorted(recording, recording))
    high = np.minimum(rows + half + 1, np.searchsorted(recording, recording, "right"))
    origin = log.origin[log.user]
    sums = np.cumsum(np.vstack([np.zeros(3), log.reports - origin]), axis=0)
    return np.asarray(origin + (sums[high] - sums[low]) / (high - low)[:, None])


def motion(steps: Array, drift: Array, turn: Array, weight: float) -> Array:
    """The precision matrix of a path, as its three lower bands.

    Over a second, the position wanders with variance `drift` and the velocity with variance `turn` (one of each for
    every step). `weight` is the precision of a typical measurement; no tie is made so stiff as to drown it in rounding.
    """
    linked = steps < APART
    rate = 1 / steps
    before, after = rate[:-1], rate[1:]
    middle = -before - after
    stay = linked * np.minimum(rate / drift, 1e9 * weight)
    bend = 4 / ((steps[1:] + steps[:-1]) * (turn[1:] + turn[:-1]))
    bend = linked[1:] * linked[:-1] * np.minimum(bend, 1e9 * weight / middle**2)
    bands = np.zeros((3, len(steps) + 1))
    bands[0, :-1] += stay
    bands[0, 1:] += stay
    bands[1, :-1] -= stay
    bands[0, :-2] += bend * before**2
    bands[0, 1:-1] += bend * middle**2
    bands[0, 2:] += bend * after**2
    bands[1, :-2] += bend * before * middle
    bands[1, 1:-1] += bend * middle * after
    bands[2, :-2] += bend * before * after
    return bands


def kalman(log: SortedReports, noise: Policy, agility: float) -> Array:
    """A Kalman smoother, refitted to the Laplace likelihood and to the speed that the last pass found."""
    origin = log.origin[log.user]
    reports, steps = log.reports - origin, log.steps
    typical = 1 / (3 * noise.scale**2)
    weights, pace = np.full(len(reports), typical), np.full(len(steps), agility)
    for _ in range(6):
        bands = motion(steps, 50 * pace * (1 + steps / 60), 0.08 * pace, typical)
        bands[0] += weights
        path = solveh_banded(bands, weights[:, None] * reports, lower=True, check_finite=False)
        weights = 1 / (noise.scale * np.hypot(length(path - reports), 0.4 * noise.scale))
        speed = uniform_filter1d(np.minimum(length(np.diff(path, axis=0)) / steps, 50), 40)
        pace = agility * ((abs(speed) + 0.5) / 2) ** 1.5
    return np.asarray(origin + path)


def pull_together(path: Array, width: float) -> Array:
    """Move each estimate towards the others within about `width`, since people pass the same places again."""
    box, first = group_rows(*np.floor(path / width).T)
    counts = np.bincount(box)
    centres = group_means(box, path, np.ones(len(box)), len(first))
    distance, near = KDTree(centres).query(centres, k=list(range(1, min(24, len(first)) + 1)))
    weights = counts[near] * np.exp(-0.5 * (distance / width) ** 2)
    shift = np.einsum("nk,nki->ni", weights, centres[near]) / weights.sum(axis=1)[:, None] - centres
    return np.asarray(path + shift[box])


class Graph:
    """Nodes are distinct reports, a visit is a run of equal ones, and a crossing leads from one visit to the next.

    The path is estimated at knots: the start, middle and end of each visit.
    """

    def __init__(self, log: SortedReports, noise: Policy) -> None:
        node, first = group_rows(log.user, *log.reports.T)
        self.reports, self.user = log.reports[first], log.user[first]  # of each node
        self.origin = log.origin
        breaks = log.breaks | _jumps(log, node, noise)
        self.row_time = clock = np.r_[0, np.cumsum(np.where(breaks[1:], 2 * APART, np.minimum(log.steps, 3600)))]

        begin = np.flatnonzero(breaks | run_starts(node))
        end = np.r_[begin[1:], len(node)] - 1
        linked = ~breaks[begin[1:]]
        enter, leave = clock[begin] - 0.25, clock[end] + 0.25
        enter[1:][linked] = leave[:-1][linked] = (clock[end[:-1]] + clock[begin[1:]])[linked] / 2
        self.knot_time, knots = np.unique(np.r_[enter, (enter + leave) / 2, leave], return_inverse=True)
        self.visit_node, self.visit_knots = node[begin], knots.reshape(3, -1)
        self.knot_origin = np.empty((len(self.knot_time), 3))
        self.knot_origin[self.visit_knots] = log.origin[log.user[begin]]

        ends = np.sort(np.column_stack([self.visit_node[:-1], self.visit_node[1:]])[linked], axis=1)
        self.crossing_edge, distinct = group_rows(*ends.T)
        self.crossing_knot = self.visit_knots[2, :-1][linked]
        self.edges = ends[distinct]  # the two nodes of each

    def speeds(self, cell: float) -> Array:
        """Metres a second from each knot to the next, judged by how long the visits last."""
        stay = np.diff(self.knot_time[self.visit_knots[::2]], axis=0)[0]
        stay = stay**0.6 * np.maximum(uniform_filter1d(stay, 3), 0.25) ** 0.4
        visit = np.searchsorted(self.visit_knots[0], np.arange(len(self.knot_time) - 1), "right") - 1
        return np.asarray(np.minimum(0.6 * cell / stay[visit], 40))

    def at_rows(self, knots: Array) -> Array:
        return np.column_stack([np.interp(self.row_time, self.knot_time, axis) for axis in knots.T])


def _jumps(log: SortedReports, node: Array, noise: Policy) -> Array:
    """The rows that are probably not next to the one before: far from it, or long after it and not going to and fro."""
    begin = np.flatnonzero(run_starts(node))
    visit = np.pad(node[begin], 2, constant_values=-1)
    one_way = np.zeros(len(node), bool)
    one_way[begin] = (visit[2:-2] != visit[:-4]) & (visit[1:-3] != visit[3:-1])
    late = log.steps > max(120, noise.radius / 5, 5 * (noise.step or 0))
    far = length(np.diff(log.reports, axis=0)) > max(3 * noise.radius, 2.3 * noise.cell)
    return np.asarray(np.r_[True, far | (late & one_way[1:])])


def smooth_graph(graph: Graph, noise: Policy) -> tuple[Array, Array]:
    """Fit a path and the centre of every node's cell at once. Returns the path at each row, and the centres.

    A centre lies near its report, a visit's middle near its centre, a crossing halfway between two centres, and the
    path is as smooth as the speed allows. A place that is visited often is not thereby measured more often.
    """
    cell = noise.cell or 2 * noise.scale
    knots, nodes = len(graph.knot_time), len(graph.user)
    typical = 1 / (3.5 * noise.scale**2)

    def ties(columns: list[Array], factors: list[float], repeats: Array) -> sparse.csr_array:
        rows = np.tile(np.arange(len(repeats)), len(columns))
        values = np.outer(factors, 2 / (cell * np.sqrt(repeats))).ravel()
        matrix = sparse.csr_array((values, (rows, np.concatenate(columns))), shape=(len(repeats), knots + nodes))
        return matrix.T @ matrix

    speed = graph.speeds(cell) / 2
    bands = np.pad(
        motion(np.diff(graph.knot_time), 5000 * speed**0.4, 0.05 * speed**2.3, typical), [(0, 0), (0, nodes)]
    )
    visit, crossing = graph.visit_node, graph.crossing_edge
    prior = (
        sparse.diags_array([*bands, *bands[1:]], offsets=[0, -1, -2, 1, 2], shape=(knots + nodes, knots + nodes))
        + ties([graph.visit_knots[1], knots + visit], [1, -1], np.bincount(visit)[visit])
        + ties(
            [graph.crossing_knot, *(knots + graph.edges[crossing].T)], [1, -0.5, -0.5], np.bincount(crossing)[crossing]
        )
    )
    reports = graph.reports - graph.origin[graph.user]
    weights = np.full(nodes, typical)
    for _ in range(3):
        system = (prior + sparse.diags_array(np.r_[np.zeros(knots), weights])).tocsc()
        solver = splu(system, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        fit = solver.solve(np.vstack([np.zeros((knots, 3)), weights[:, None] * reports]))
        weights = 0.9 / (noise.scale * np.hypot(length(fit[knots:] - reports), 0.85 * noise.scale))
    return graph.at_rows(fit[:knots] + graph.knot_origin), fit[knots:] + graph.origin[graph.user]


class _Nodes(NamedTuple):
    reports: Array
    guess: Array  # of each cube's centre, on the ground
    user: Array
    edges: Array

    def core(self) -> "_Nodes":
        a, b = self.edges.T
        walks: Array = np.ones(len(self.user))
        for _ in range(4):
            walks = np.bincount(a, walks[b], len(walks)) + np.bincount(b, walks[a], len(walks))
        order = np.lexsort((-walks, self.user))
        keep = np.empty(len(order), bool)
        keep[order] = np.arange(len(order)) - np.searchsorted(self.user[order], self.user[order]) < _CORE
        edges = (np.cumsum(keep) - 1)[self.edges[keep[self.edges].all(axis=1)]]
        return _Nodes(self.reports[keep], self.guess[keep], self.user[keep], edges)


class _Decoding(NamedTuple):
    centres: Array  # expected centre of each node's cube
    variance: Array
    score: Array  # of each user's offset: the Bethe approximation to its log likelihood
    correction: Array  # a step from each user's offset towards a better one


def recover_path(graph: Graph, guess: Array, noise: Policy) -> Array:
    """The path at each row, given a first `guess` at the centre of each node's cube."""
    nodes = _Nodes(graph.reports, onto_ellipsoid(guess), graph.user, graph.edges)
    decodings = [_decode(nodes, offsets, noise, 25) for offsets in _search(nodes.core(), noise)]
    paths = [through_faces(graph, found.centres, found.variance, noise.cell) for found in decodings]
    return np.asarray(np.mean(paths, axis=0))


def _search(nodes: _Nodes, noise: Policy) -> Array:
    """The likeliest offsets, of shape (finalists, users, 3)."""
    users = np.arange(nodes.user[-1] + 1)
    offsets = np.repeat(_spread_in_cube(_STARTS)[:, None] * noise.cell, len(users), axis=1)
    for keep in (2 * _FINALISTS, _FINALISTS, _FINALISTS):
        tried = [_decode(nodes, offset, noise, 12) for offset in offsets]
        best = np.argsort([-one.score for one in tried], axis=0)[:keep]
        offsets = (offsets + np.array([one.correction for one in tried]))[best, users]
    return offsets


def _spread_in_cube(n: int) -> Array:
    """Points spread evenly through the unit cube (an additive recurrence)."""
    return np.arange(1, n + 1)[:, None] * 1.2207440846 ** -np.arange(1.0, 4.0) % 1


def _candidates(nodes: _Nodes, offsets: Array, noise: Policy) -> tuple[Array, Array, Array, Array]:
    """For each node's candidate cubes: lattice index, centre less the guess, height of the centre, and log prior."""
    cell, normal, shift = noise.cell, normals(nodes.guess), offsets[nodes.user]
    base = np.floor((nodes.guess - shift) / cell)
    centres = (((base + 0.5) * cell + shift - nodes.guess)[:, None] + _NEARBY * cell).astype(np.float32)
    height = np.einsum("nki,ni->nk", centres, normal.astype(np.float32))
    aside = (length(centres) ** 2 - height**2) / noise.scale**2
    touches = -np.logaddexp(0, (abs(height) / (cell / 2 * abs(normal).sum(axis=1)[:, None]) - 0.9) / 0.08)
    pick = np.argpartition(aside / 6 - touches, _CANDIDATES, axis=1)[:, :_CANDIDATES]
    at = np.arange(len(base))[:, None], pick
    return base.astype(np.int64)[:, None] + _NEARBY[pick], centres[at], height[at], touches[at] - aside[at] / 14


def _decode(nodes: _Nodes, offsets: Array, noise: Policy, rounds: int) -> _Decoding:
    cubes, centres, height, prior = _candidates(nodes, offsets, noise)
    normal = normals(nodes.guess)
    flat = centres - height[..., None] * normal[:, None]
    residual = (nodes.reports - nodes.guess)[:, None] - flat
    distance = length(residual)
    belief, node_score, edge_score = _propagate(nodes, cubes, prior - distance / (0.9 * noise.scale), rounds)

    users, trust = len(offsets), belief.max(axis=1) ** 2
    pull = belief / (distance + 0.4 * noise.scale)
    aside = np.einsum("nk,nki->ni", pull, residual) / pull.sum(axis=1)[:, None]
    above = (belief * height).sum(axis=1)[:, None] * normal
    spread = (belief * length(flat) ** 2).sum(axis=1) - length(np.einsum("nk,nki->ni", belief, flat)) ** 2
    score = np.bincount(nodes.user, node_score, users) - np.bincount(nodes.user[nodes.edges[:, 0]], edge_score, users)
    towards = group_means(nodes.user, aside, trust * pull.sum(axis=1), users)
    correction = 1.5 * (towards - group_means(nodes.user, above, trust, users))
    return _Decoding(nodes.guess + np.einsum("nk,nki->ni", belief, centres), np.maximum(spread, 0), score, correction)


def _plausibility(cubes: Array, edges: Array) -> Array:
    """Of every pair of candidates at the two ends of each edge."""
    one, other = (np.clip(cubes[end] - cubes[edges[:, 0], :1], -50, 50).astype(np.int8) for end in edges.T)
    squares = np.zeros((len(edges), _CANDIDATES, _CANDIDATES), np.int8)
    for axis in range(3):
        apart = np.minimum(abs(one[:, :, None, axis] - other[:, None, :, axis]), 3)
        squares += apart * apart
    return _STEP[squares]


def _propagate(nodes: _Nodes, cubes: Array, evidence: Array, rounds: int) -> tuple[Array, Array, Array]:
    """Loopy belief propagation: the beliefs, and the nodes' and edges' terms of the Bethe free energy."""
    a, b = nodes.edges.T
    count, steps = len(a), _plausibility(cubes, nodes.edges)
    cube = group_rows(np.repeat(nodes.user, _CANDIDATES), *cubes.reshape(-1, 3).T)[0].reshape(evidence.shape)
    inbox = sparse.csr_array(
        (np.ones(2 * count, np.float32), (np.r_[b, a], np.arange(2 * count))), shape=(len(cubes), 2 * count)
    )
    evidence = evidence.astype(np.float32)
    messages, vacant = np.zeros((2 * count, _CANDIDATES), np.float32), np.zeros_like(evidence)
    for _ in range(rounds):
        heard = evidence + inbox @ messages
        belief = softmax(heard + vacant, axis=1)
        claim = np.minimum(belief * np.exp(-vacant) / (1.001 - belief), 1e3)
        claims = np.bincount(cube.ravel(), claim.ravel())[cube]
        vacant = (0.5 * vacant - 0.5 * np.log1p(np.maximum(claims - claim, 0))).astype(np.float32)
        heard += vacant
        said = softmax(np.vstack([heard[a] - messages[count:], heard[b] - messages[:count]]), axis=1) + 1e-12
        fresh = np.vstack([(said[:count, None] @ steps)[:, 0], (steps @ said[count:, :, None])[..., 0]])
        messages = 0.3 * messages + 0.7 * np.log(fresh)
    heard = evidence + inbox @ np.log(fresh) + vacant
    crowding = claim / np.maximum(claims, 1e-30) * np.log1p(claims) - np.log1p(claim * np.exp(vacant))
    node_score = logsumexp(heard, axis=1) + crowding.sum(axis=1)
    return softmax(heard, axis=1), node_score, np.log((fresh[:count] * said[count:]).sum(axis=1))


def _on_ground(centres: Array, half: Array, cell: float) -> Array:
    """The middle of the ground inside each box, given its centre and half sides."""
    normal, inside = normals(centres), 2 * _spread_in_cube(256) - 1
    height = (normal * half) @ inside.T + np.einsum("ni,ni->n", centres - onto_ellipsoid(centres), normal)[:, None]
    return onto_ellipsoid(centres + half * (softmax(-0.5 * (14 * height / cell) ** 2, axis=1) @ inside))


def through_faces(graph: Graph, centres: Array, spread: Array, cell: float) -> Array:
    """The smoothest path that stays in the decoded cubes and passes each face at the time of its crossing."""
    doubt = 0.05 * spread
    target, variance = np.empty((2, len(graph.knot_time), 3))
    target[graph.visit_knots] = _on_ground(centres, np.full(centres.shape, cell / 2), cell)[graph.visit_node]
    variance[graph.visit_knots] = ((cell * np.array([[0.8], [0.55], [0.8]])) ** 2 + doubt[graph.visit_node])[..., None]

    a, b = graph.edges.T
    step = np.minimum(abs(centres[a] - centres[b]) / cell, 1)
    across = step**2 / np.maximum((step**2).sum(axis=1), 1)[:, None]
    faces = _on_ground((centres[a] + centres[b]) / 2, cell / 2 * (1 - step), cell)
    loose = cell**2 * (0.42**2 * (1 - across) + 0.05**2) + (doubt[a] + doubt[b])[:, None] / 2
    target[graph.crossing_knot], variance[graph.crossing_knot] = faces[graph.crossing_edge], loose[graph.crossing_edge]

    normal = normals(target)
    vertical = normal[:, :, None] * normal[:, None]
    level = np.eye(3) - vertical
    weights = level / variance[:, None] @ level + vertical / variance[:, :1, None]
    speed = graph.speeds(cell) / 2
    bands = np.zeros((7, len(target), 3))  # the three coordinates are interleaved
    bands[::3] = motion(np.diff(graph.knot_time), 2000 * speed, 0.1 * speed**1.1, 1 / cell**2)[..., None]
    for row, column in zip(*np.tril_indices(3), strict=True):
        bands[row - column, :, column] += weights[:, row, column]
    shift = graph.knot_origin
    path = solveh_banded(bands.reshape(7, -1), (weights @ (target - shift)[..., None]).ravel(), lower=True)
    return graph.at_rows(path.reshape(-1, 3) + shift)
