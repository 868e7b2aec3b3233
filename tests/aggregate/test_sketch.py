import hashlib
import math
import pickle
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely
from scipy import stats

import geodp
from geodp.aggregate import SketchClient, SketchServer

SMALL = {"epsilon": 4, "m": 20, "k": 8}
NOISELESS = {"epsilon": 100, "m": 1024, "k": 512}  # a bit flips once in 2^32


def bucket(value, row, m):
    """The hash family as docs/aggregate.md states it, in plain integers."""
    z = (int.from_bytes(hashlib.sha256(value.encode()).digest()[:8]) + (row + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return (z ^ z >> 31) % m


def fields(report):
    return int.from_bytes(report[5:7]), np.unpackbits(np.frombuffer(report[7:], np.uint8))


def filled(values, **parameters):
    server = SketchServer(**parameters)
    server.add(SketchClient(**parameters).report(values, rng=np.random.default_rng(0)))
    return server


@pytest.mark.parametrize(
    ("value", "expected"),
    [("park", [914, 1001, 767]), ("东城区", [710, 785, 896]), ("", [131, 305, 693]), (7, [611, 494, 468])],
)
def test_the_hash_family_is_pinned(value, expected):
    rows, rng = [0, 1, 65_535], np.random.default_rng(0)
    assert [bucket(str(value), row, 1024) for row in rows] == expected
    for row, bits in map(fields, SketchClient(epsilon=100, m=1024, k=65_536).report([value] * 200, rng=rng)):
        assert np.flatnonzero(bits).tolist() == [bucket(str(value), row, 1024)]


def test_the_byte_forms_are_pinned():
    assert SketchClient(epsilon=4).report("x")[:5].hex() == "01160abcef"
    server = SketchServer(**SMALL)
    server.add(bytes.fromhex("0187d2b6e00005004000"))  # hash function 5, with only the bit of "park" set
    stored = SketchServer.from_bytes(
        bytes.fromhex(
            "67656f647020736b65746368014010000000000000000000140000000800000001"
            "780163601805432d0418879a83f1b81700034c00021f37693d"
        )
    )
    flip = 1 / (1 + math.e**2)
    expected = [20 / 19 * ((bit - flip) / (1 - 2 * flip) - 1 / 20) for bit in (1, 0)]
    for sketch in (server, stored):
        assert sketch.estimate(["park", "station"]).estimate == pytest.approx(expected)


def test_a_report_is_a_shared_prefix_a_hash_function_and_bits():
    reports = SketchClient(**NOISELESS).report(["东城区"] * 50) + SketchClient(**NOISELESS).report(["东城区"] * 50)
    assert {(report[:5], len(report)) for report in reports} == {(reports[0][:5], 135)}
    for row, bits in map(fields, reports):
        assert np.flatnonzero(bits).tolist() == [bucket("东城区", row, 1024)]


def test_secure_reports_flip_each_bit_at_half_of_epsilon():
    """False alarms: 3e-7. Flipping at the whole ε, or at 10% more, is rejected."""
    rows, bits = zip(*map(fields, SketchClient(epsilon=2, m=16, k=5).report(["park"] * 60_000)), strict=True)
    bits, own = np.array(bits), np.eye(16, dtype=bool)[[bucket("park", row, 16) for row in range(5)]][list(rows)]
    assert stats.chisquare(np.bincount(rows, minlength=5)).pvalue > 1e-7
    for flipped in (1 - bits[own], bits[~own]):
        right, *wrong = (
            stats.binomtest(int(flipped.sum()), flipped.size, 1 / (1 + math.exp(each))).pvalue for each in (1, 1.1, 2)
        )
        assert right > 1e-7 > max(wrong)


@pytest.mark.parametrize(("epsilon", "m", "k"), [(2, 64, 64), (6, 8, 16)], ids=["mostly flips", "mostly collisions"])
def test_bias_and_variance_match_the_closed_form(epsilon, m, k):
    """Seeded. New names in each trial draw new hash functions. A variance that is 30% off would fail."""
    true, trials, rng = np.array([250, 100, 50, 0]), 1200, np.random.default_rng(2)
    client, results = SketchClient(epsilon=epsilon, m=m, k=k), []
    for trial in range(trials):
        names, server = [f"{trial} {name}" for name in "abcd"], SketchServer(epsilon=epsilon, m=m, k=k)
        server.add(client.report(np.repeat(names, true).tolist(), rng=rng))
        results.append(server.estimate(names))
    estimate, stderr = (np.array([getattr(result, name) for result in results]) for name in ("estimate", "stderr"))

    n, e = true.sum(), math.exp(epsilon / 2)
    collisions = (1 - 1 / m) / m * ((n - true) * (1 - 1 / k) + ((true**2).sum() - true**2) / k)
    variance = (m / (m - 1)) ** 2 * (n * e / (e - 1) ** 2 + collisions)
    tolerance = 4 * np.sqrt(variance / trials)
    assert (abs(estimate.mean(axis=0) - true) < tolerance).all()
    assert tolerance[3] < n / m  # the bias of an estimator that ignores collisions
    assert estimate.var(axis=0) == pytest.approx(variance, rel=0.15)
    assert np.sqrt((stderr**2).mean(axis=0)) == pytest.approx(np.sqrt(variance), rel=0.12)
    assert 0.93 < (abs(estimate - true) <= 1.96 * stderr).mean() < 0.98


def test_batches_merges_threads_and_copies_give_the_same_sketch():
    parameters = {"epsilon": 4, "m": 1024, "k": 3}  # a row then spans several of the server's chunks
    reports = SketchClient(**parameters).report(range(3000))
    whole, first, second, shared = (SketchServer(**parameters) for _ in range(4))
    whole.add(iter(reports))
    first.add(reports[0])
    first.add([])
    stale = first.estimate([1]).stderr
    second.add([memoryview(reports[1]), bytearray(reports[2]), *reports[3:]])
    first.merge(pickle.loads(pickle.dumps(second)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shared.add, (reports[start::30] for start in range(30))))
    assert whole.to_bytes() == first.to_bytes() == shared.to_bytes()
    assert first.estimate([1]).stderr == whole.estimate(["1"]).stderr != stale
    assert (whole.reports, second.reports) == (3000, 2999)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda report: report[:-1],
        lambda report: report + b"\0",
        lambda report: b"",
        lambda report: b"\2" + report[1:],
        lambda report: report[:5] + b"\0\x08" + report[7:],
        lambda report: report[:-1] + b"\1",
        lambda report: report.hex(),
        lambda report: None,
        lambda report: SketchClient(**SMALL | {"epsilon": 4.1}).report("a"),
        lambda report: SketchClient(**SMALL | {"m": 19}).report("a"),
        lambda report: SketchClient(**SMALL | {"k": 4}).report("a"),
    ],
)
def test_one_malformed_report_leaves_the_totals_unchanged(spoil):
    server, good = filled(["a"] * 10, **SMALL), SketchClient(**SMALL).report("a")
    before = server.to_bytes()
    with pytest.raises(
        geodp.DataError, match="index 2 is not the 10 bytes of format version 1 that a client with ε = 4,"
    ):
        server.add([good, good, spoil(good), good])
    assert server.to_bytes() == before


def test_a_bad_merge_leaves_the_totals_unchanged():
    server = filled(["a"] * 10, **SMALL)
    before = server.to_bytes()
    for change in ({"epsilon": 2}, {"m": 16}, {"k": 1}):
        with pytest.raises(geodp.DataError, match="cannot be merged"):
            server.merge(filled(["a"], **SMALL | change))
    for other in (server, before):
        with pytest.raises(geodp.UsageError):
            server.merge(other)
    with pytest.raises(geodp.DataError, match="at most"):
        server.merge(SketchServer.from_bytes(sealed(before[:29] + b"\xff" * 4 + before[33:-4])))
    assert server.to_bytes() == before


def sealed(content):
    return content + zlib.crc32(content).to_bytes(4)


def test_a_damaged_saved_sketch_is_refused():
    data = filled(["a"] * 10, **SMALL).to_bytes()
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    resealed = [data[:-9], data[:29] + bytes(4) + data[33:-4], data[:21] + b"\xff" * 8 + data[29:-4]]
    for damaged in (*flipped, *(data[:end] for end in range(len(data))), *map(sealed, resealed), "text"):
        with pytest.raises(geodp.DataError):
            SketchServer.from_bytes(damaged)


@pytest.mark.parametrize("change", [{"m": 1}, {"m": 2.5}, {"k": 0}, {"k": 65_537}, {"m": 65_536, "k": 65_536}])
def test_bad_sizes(change):
    for kind in (SketchClient, SketchServer):
        with pytest.raises(geodp.UsageError):
            kind(**SMALL | change)


@pytest.mark.parametrize("value", [None, 39.904211, (39.904211, 116.4), b"park", True])
def test_a_value_is_text_or_a_whole_number(value):
    with pytest.raises(geodp.UsageError, match=r"^a value must be a text or a whole number, not a \w+\.$"):
        SketchClient(**SMALL).report(value)


def test_regions_are_counted_by_name():
    halves = {"west": shapely.box(0, 0, 1, 1), "east": shapely.box(1, 0, 2, 1)}
    client, server, rng = SketchClient(**NOISELESS), SketchServer(**NOISELESS), np.random.default_rng(3)
    assert server.counts(halves).high.tolist() == [0, 0, 0]
    server.add(client.report_position(halves, lat=[0.5] * 5 + [np.nan], lon=[0.5, 0.5, 0.5, 0.5, 9, 9], rng=rng))
    server.add(client.report_position(halves, lat=0.5, lon=1.5, rng=rng))
    assert {row.region: round(row.estimate) for row in server.counts(halves)} == {"west": 4, "east": 1, "(outside)": 2}
