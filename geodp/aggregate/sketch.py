"""A count-mean sketch (Apple's "Learning with Privacy at Scale"): its stored format, its client and its server.

docs/aggregate.md lays out the bytes, and gives the estimator and its variance.
"""

import hashlib
import math
import struct
import threading
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geodp.aggregate.budget import check_epsilon
from geodp.aggregate.response import Z95, Estimates, as_counts, region_of
from geodp.counts import Counts
from geodp.errors import DataError, UsageError
from geodp.noise import keys
from geodp.noise.blocks import Floats
from geodp.regions import OUTSIDE, Regions
from geodp.units import parse_count

VERSION = 1
HEADER_SIZE = 7  # the version, four bytes of tag and two of row
_MOST_COUNTERS = 2**28  # 1 GiB
_MAGIC = b"geodp sketch"
_SAVED = struct.Struct(f">{len(_MAGIC)}sBdIII")  # magic, version, ε, m, k, reports
_MOST_REPORTS = 2**32 - 1  # so that no counter overflows
_AT_ONCE = 1 << 20  # counters
_BITS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class Parameters:
    """What the clients and the server of one sketch agree on."""

    epsilon: float
    m: int
    k: int

    @classmethod
    def checked(cls, epsilon: float, m: int, k: int) -> Self:
        epsilon, m, k = float(f"{check_epsilon(epsilon):.9g}"), parse_count(m, "m"), parse_count(k, "k")
        if not 2 <= m <= 65_536 or k > 65_536 or m * k > _MOST_COUNTERS:
            raise UsageError("m must be from 2 to 65,536 and k at most 65,536, with m × k at most 2^28 (1 GiB).")
        return cls(epsilon, m, k)

    def __str__(self) -> str:
        return f"ε = {self.epsilon:.9g}, m = {self.m:,}, k = {self.k:,}"

    @property
    def flip(self) -> float:
        """The chance that a bit is flipped. Two values differ in two bits, so each bit gets ε/2."""
        return math.exp(-self.epsilon / 2) / (1 + math.exp(-self.epsilon / 2))

    @property
    def report_size(self) -> int:
        return HEADER_SIZE + (self.m + 7) // 8

    @cached_property
    def prefix(self) -> bytes:
        """The version and a tag of the parameters: the same in every client's reports."""
        return bytes([VERSION]) + hashlib.sha256(struct.pack(">dII", self.epsilon, self.m, self.k)).digest()[:4]

    def buckets(self, seeds: NDArray[np.uint64], rows: NDArray[Any]) -> NDArray[np.intp]:
        """Hash function j of a value is output j + 1 of SplitMix64 from the value's seed, modulo m."""
        state = seeds + (rows.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
        state = (state ^ (state >> 30)) * 0xBF58476D1CE4E5B9
        state = (state ^ (state >> 27)) * 0x94D049BB133111EB
        return ((state ^ (state >> 31)) % self.m).astype(np.intp)


def is_one_value(value: object) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable)


def seeds_of(values: Any) -> NDArray[np.uint64]:
    """The first 64 bits of the SHA-256 of each value's text."""
    digests = bytearray()
    for value in [values] if is_one_value(values) else values:
        if isinstance(value, bool) or not isinstance(value, str | int | np.integer):
            raise UsageError(f"a value must be a text or a whole number, not a {type(value).__name__}.")
        digests += hashlib.sha256(str(value).encode("utf-8", "surrogatepass")).digest()[:8]
    return np.frombuffer(digests, ">u8").astype(np.uint64)


class SketchClient:
    """Turns a value out of any set, however large, into a noisy report of a fixed length.

    Guarantee: one report changes the odds between any two values by at most e^ε, whoever sees it and whatever the
    hash functions are. Each further report of the same user adds ε; `geodp.Provider.charge` can cap them.

    Parameters
    ----------
    epsilon : float
        Without a unit.
    m : int
        The bits in a report.
    k : int
        The number of hash functions, of which each report uses one at random.

    Examples
    --------
    >>> len(SketchClient(epsilon=4).report("Central Station"))
    135
    """

    def __init__(self, *, epsilon: float, m: int = 1024, k: int = 65_536) -> None:
        self._parameters = Parameters.checked(epsilon, m, k)

    def __repr__(self) -> str:
        return f"<SketchClient: {self._parameters}>"

    def report(self, value: Any, *, rng: "np.random.Generator | None" = None) -> Any:
        """The bytes to send for a text or a whole number; for a sequence of them, a list. They hold no id or time.

        Parameters
        ----------
        value : str or int, or a sequence of them
            The true value.
        rng : numpy.random.Generator, optional
            For simulations only: whoever knows its seed can undo the noise.
        """
        seeds, step = seeds_of(value), _BITS_AT_ONCE // self._parameters.m
        reports = [
            report for start in range(0, len(seeds), step) for report in self._noisy(seeds[start : start + step], rng)
        ]
        return reports[0] if is_one_value(value) else reports

    def report_position(
        self, regions: Any, *, lat: ArrayLike, lon: ArrayLike, rng: "np.random.Generator | None" = None
    ) -> Any:
        """`report` for the name of the first region that holds a position. A missing position is outside.

        Parameters
        ----------
        regions
            Anything that `Regions.of` takes.
        lat, lon : array_like
            Degrees.
        rng : numpy.random.Generator, optional
            For simulations only: whoever knows its seed can undo the noise.
        """
        regions = Regions.of(regions)
        names, found = (*regions.names, OUTSIDE), region_of(regions, lat, lon)
        return self.report([names[index] for index in found.flat] if found.ndim else names[found], rng=rng)

    def _noisy(self, seeds: NDArray[np.uint64], rng: "np.random.Generator | None") -> list[bytes]:
        n, parameters = len(seeds), self._parameters
        rows = keys.random_integers(parameters.k, n, rng)
        draws = np.frombuffer(keys.random_bytes(4 * n * parameters.m, rng), "<u4").reshape(n, -1)
        bits = draws <= int(parameters.flip * 2**32)  # rounds the chance up, to the private side
        bits[np.arange(n), parameters.buckets(seeds, rows)] ^= True
        bodies = np.hstack([rows.astype(">u2")[:, None].view(np.uint8), np.packbits(bits, axis=1)])
        return [parameters.prefix + body.tobytes() for body in bodies]


class SketchServer:
    """Adds up the reports of clients with the same arguments, and estimates how often any value was reported.

    It takes up to 4·m·k bytes, however many reports it holds. Threads can share it.

    Parameters
    ----------
    epsilon, m, k
        Those of the clients: see `SketchClient`.

    Examples
    --------
    >>> server = SketchServer(epsilon=4, m=256, k=256)
    >>> server.add(SketchClient(epsilon=4, m=256, k=256).report(["station"] * 3000 + ["park"] * 1000))
    >>> server.estimate(["station", "park"]).estimate.round(-3)
    array([3000., 1000.])
    """

    def __init__(self, *, epsilon: float, m: int = 1024, k: int = 65_536) -> None:
        self._parameters = Parameters.checked(epsilon, m, k)
        self._ones = np.zeros((self._parameters.k, self._parameters.m), "<u4")  # set bits, by hash function and bucket
        self._reports = 0
        self._spread: float | None = None
        self._lock = threading.Lock()

    @property
    def reports(self) -> int:
        """How many reports it holds."""
        return self._reports

    def __repr__(self) -> str:
        return f"<SketchServer: {self._parameters}, {self._reports:,} reports>"

    def add(self, reports: bytes | Iterable[bytes]) -> None:
        """Add one report or a batch. If any is malformed, a `DataError` names it and none is added.

        Parameters
        ----------
        reports : bytes, or an iterable of bytes
            What `SketchClient.report` gave.
        """
        rows, table = _parse(reports, self._parameters)
        order, step = np.argsort(rows), _AT_ONCE // self._parameters.m
        with self._lock:
            self._count(len(table))
            for start in range(0, len(order), step):
                chosen = order[start : start + step]
                bits = np.unpackbits(table[chosen, HEADER_SIZE:], axis=1, count=self._parameters.m)
                distinct, starts = np.unique(rows[chosen], return_index=True)
                for row, group in zip(distinct, np.split(bits, starts[1:]), strict=True):
                    self._ones[row] += group.sum(axis=0, dtype=np.uint32)

    def merge(self, other: "SketchServer") -> None:
        """Add the reports of a partial sketch, which is left as it is.

        Parameters
        ----------
        other : SketchServer
            With the same epsilon, m and k.
        """
        if not isinstance(other, SketchServer) or other is self:
            raise UsageError("only another SketchServer can be merged. For bytes, use SketchServer.from_bytes().")
        if other._parameters != self._parameters:
            raise DataError(f"a sketch with {other._parameters} cannot be merged into one with {self._parameters}.")
        first, second = sorted((self._lock, other._lock), key=id)
        with first, second:
            self._count(other._reports)
            self._ones += other._ones

    def _count(self, more: int) -> None:
        if self._reports + more > _MOST_REPORTS:
            raise DataError(f"a sketch holds at most {_MOST_REPORTS:,} reports. Start another, and add the estimates.")
        self._reports += more
        self._spread = None

    def estimate(self, values: Any) -> Estimates:
        """How many reports came from each of `values`. A sketch cannot list its values: ask for the candidates.

        Parameters
        ----------
        values : str or int, or a sequence of them
            The candidates.
        """
        parameters, seeds = self._parameters, seeds_of(values)
        m, flip, rows = parameters.m, parameters.flip, np.arange(parameters.k)
        with self._lock:
            n = self._reports
            ones = np.array([self._ones[rows, parameters.buckets(seed, rows)].sum() for seed in seeds], float)
            estimate = m / (m - 1) * ((ones - n * flip) / (1 - 2 * flip) - n / m)
            stderr = np.sqrt(self._variance(np.clip(estimate, 0, n)))
        return Estimates(estimate, stderr, estimate - Z95 * stderr, estimate + Z95 * stderr, n)

    def counts(self, regions: Any) -> Counts:
        """`estimate` as a table of regions, for reports made by `SketchClient.report_position`.

        Parameters
        ----------
        regions
            Anything that `Regions.of` takes.
        """
        regions = Regions.of(regions)
        method = f"a count-mean sketch with {self._parameters}"
        return as_counts(self.estimate((*regions.names, OUTSIDE)), regions, None, method)

    def _variance(self, count: Floats) -> Floats:
        """The variance of an estimate. The other values' squared counts are estimated from the counters' spread."""
        n, m, k, flip = self._reports, self._parameters.m, self._parameters.k, self._parameters.flip
        if self._spread is None:
            blocks = np.array_split(self._ones, -(-m * k // _AT_ONCE))
            self._spread = sum(float(block.var(axis=1).sum()) for block in blocks) / (1 - 2 * flip) ** 2
        flips, hit = n * flip * (1 - flip) / (1 - 2 * flip) ** 2, (1 - 1 / m) / m
        all_squares = k * ((self._spread - (1 - 1 / m) * flips) / hit - n * (1 - 1 / k))
        others = n - count
        squares = np.clip(all_squares - count**2, others, others**2 + others)
        return np.asarray((m / (m - 1)) ** 2 * (flips + hit * (others * (1 - 1 / k) + squares / k)))

    def to_bytes(self) -> bytes:
        """The sketch in a versioned, compressed form, to store or to send for merging."""
        parameters, packer = self._parameters, zlib.compressobj(1)
        with self._lock:
            header = _SAVED.pack(_MAGIC, VERSION, parameters.epsilon, parameters.m, parameters.k, self._reports)
            content = header + packer.compress(self._ones.data) + packer.flush()
        return content + zlib.crc32(content).to_bytes(4, "big")

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `to_bytes` gave.

        Parameters
        ----------
        data : bytes
            A saved sketch. A damaged one gives a `DataError`.
        """
        if not isinstance(data, bytes | bytearray) or len(data) < _SAVED.size or not data.startswith(_MAGIC):
            raise DataError("this is not a saved sketch. Pass what SketchServer.to_bytes() gave.")
        _, version, epsilon, m, k, reports = _SAVED.unpack_from(data)
        if version != VERSION:
            raise DataError(f"this sketch has the format version {version}, which is not known here. Upgrade geodp.")
        damaged = DataError("this saved sketch is damaged or cut short. Save it again.")
        if zlib.crc32(data[:-4]).to_bytes(4, "big") != data[-4:]:
            raise damaged
        try:
            server, unpacker = cls(epsilon=epsilon, m=m, k=k), zlib.decompressobj()
            counters = unpacker.decompress(data[_SAVED.size : -4], 4 * m * k + 1)
            server._ones[:] = np.frombuffer(counters, "<u4").reshape(k, m)
        except (ValueError, zlib.error):
            raise damaged from None
        if not unpacker.eof or server._ones.max() > reports:
            raise damaged
        server._reports = reports
        return server

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)


def _parse(reports: Any, parameters: Parameters) -> tuple[NDArray[np.intp], NDArray[np.uint8]]:
    """Each report's hash function and bytes, all of them sound."""
    is_batch = isinstance(reports, Iterable) and not isinstance(reports, bytes | bytearray | memoryview | str)
    size, prefix, joined = parameters.report_size, parameters.prefix, bytearray()
    for index, report in enumerate(reports if is_batch else [reports]):
        report = bytes(report) if isinstance(report, memoryview) else report
        if not (isinstance(report, bytes | bytearray) and len(report) == size and report.startswith(prefix)):
            raise _malformed(index, parameters)
        joined += report
    table = np.frombuffer(joined, np.uint8).reshape(-1, size)
    rows = table[:, HEADER_SIZE - 2].astype(np.intp) * 256 + table[:, HEADER_SIZE - 1]
    padding = (1 << -parameters.m % 8) - 1
    if (beyond := np.flatnonzero((rows >= parameters.k) | (table[:, -1] & padding > 0))).size:
        raise _malformed(beyond[0], parameters)  # it names a hash function or a bit that the sketch lacks
    return rows, table


def _malformed(index: int, parameters: Parameters) -> DataError:
    return DataError(
        f"the report at index {index:,} is not the {parameters.report_size:,} bytes of format version {VERSION} that a "
        f"client with {parameters} gives. Nothing was added; add the batch again without it."
    )
