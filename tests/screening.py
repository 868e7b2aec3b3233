"""Synthetic positions, and short ways to ask the adviser about columns beside them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from geodp import Privacy
from geodp.columns import Hints, Pair, find_columns, read_pair
from geodp.formats.model import Source
from geodp.screen import ColumnViews, advise


def city(rows, seed=0, spread=0.03):
    """Unrelated events in a city."""
    rng = np.random.default_rng([seed, 1])
    return np.round(rng.normal(40.74, spread, rows), 6), np.round(rng.normal(-73.97, spread, rows), 6)


def journey(rows, seed=0):
    """One winding track."""
    rng = np.random.default_rng([seed, 2])
    course, step = np.cumsum(rng.normal(0, 0.2, rows)), rng.uniform(1e-4, 4e-4, rows)
    return np.round(40.74 + np.cumsum(step * np.cos(course)), 6), np.round(-73.97 + np.cumsum(step * np.sin(course)), 6)


def commute(rows, seed=0):
    """One route, there and back again and again."""
    route = np.abs(np.arange(rows) % 598 - 299)
    jitter = np.random.default_rng([seed, 3]).normal(0, 2e-5, (2, rows))
    return tuple(np.round(axis[route] + noise, 6) for axis, noise in zip(journey(300, seed), jitter, strict=True))


def text(values, decimals):
    return [f"{value:.{decimals}f}" for value in values]


def geohash(lat, lon, length):
    y, x = int((lat + 90) / 180 * 2**30), int((lon + 180) / 360 * 2**30)
    bits = "".join(a + b for a, b in zip(f"{x:030b}", f"{y:030b}", strict=True))
    return "".join("0123456789bcdefghjkmnpqrstuvwxyz"[int(bits[at : at + 5], 2)] for at in range(0, 5 * length, 5))


class Ruling(NamedTuple):
    harmless: tuple
    unsafe: dict
    advice: ColumnViews


def ruling(lat, lon, *, radius=500, **others):
    """The adviser's view of the columns. One called `user` is the user; times are found as in any table."""
    table = pa.table({"lat": lat, "lon": lon, **others})
    hints = Hints.of(lat="lat", lon="lon", user="user" if "user" in others else None)
    columns = find_columns(Source("a", "csv", table.schema, iter(())), table, hints)
    advice = advise(table, [read_pair(table, columns.pairs[0])], columns, Privacy.from_radius(radius))
    return Ruling(tuple(name for name in others if name not in advice.unsafe), advice.unsafe, advice)


def leaks(lat, lon, *, below=None, **others):
    """The rows in which a harmless column leaks. With `below`, the adviser has seen only a sample of those columns."""
    found = ruling(lat, lon, **others) if below is None else ruling(*city(pa.table(below).num_rows), **below)
    rows = pa.record_batch({"lat": lat, "lon": lon, **others})
    return np.flatnonzero(found.advice.leaking(rows, [read_pair(rows, Pair("lat", "lon"))], found.harmless)[0]).tolist()
