"""Speed and memory, each as a ratio to a baseline measured beside it. The data is synthetic.

python benchmarks/speed.py [GROUP ...] [--repeats N] [--folder FOLDER]
"""

import argparse
import compileall
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pyproj import Geod

import geodp

BASELINES = Path(__file__).with_name("baselines.py")
PRIVACY = geodp.Privacy.from_radius(500)
TRIM = "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_"
Timed = Callable[[], float]


def report(work: str, baseline: str, mine: float, theirs: float, unit: str = "s") -> None:
    print(f"| {work} | {mine:.3g} {unit} | {baseline} | {theirs:.3g} {unit} | {mine / theirs:.2f}× |", flush=True)


def side_by_side(repeats: int, *runs: Timed) -> list[float]:
    """The median of each run, taken in turns so that a busy spell hits them all."""
    return [statistics.median(times) for times in zip(*([run() for run in runs] for _ in range(repeats)), strict=True)]


def timed(function: Callable[[], object], calls: int = 1) -> Timed:
    def run() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    return run


def process(*arguments: object) -> tuple[float, float]:
    """The seconds and the peak megabytes of a whole Python process, as a small parent process sees them."""
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", measure, sys.executable, *map(str, arguments)]
    seconds, peak = map(float, subprocess.run(command, check=True, capture_output=True).stdout.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def python(*arguments: object) -> Timed:
    return lambda: process(*arguments)[0]


def made(path: Path, maker: str, *sizes: int) -> Path:
    if not path.exists():
        process(BASELINES, maker, path, *sizes)
    return path


def log_file(folder: Path, rows: int, suffix: str) -> Path:
    return made(folder / f"{rows}.{suffix}", "generate", rows)


def fuzzing(source: Path, policy: str = "trace") -> tuple[object, ...]:
    """`trace` is left to the default, as its users leave it."""
    output = source.with_stem(f"{source.stem}-{policy}")
    return (
        "-m",
        "geodp",
        "fuzz",
        source,
        "-o",
        output,
        "--radius",
        "500m",
        "--force",
        *["--policy", policy] * (policy != "trace"),
    )


def arrays(folder: Path, repeats: int) -> None:
    n, rng, geod, key = 2_000_000, np.random.default_rng(0), Geod(ellps="WGS84"), geodp.Key.generate()
    lat, lon, users = rng.normal(40, 0.1, n), rng.normal(116, 0.1, n), rng.integers(0, 5000, n)
    fuzz = partial(geodp.fuzz, lat=lat, lon=lon, privacy=PRIVACY)
    plain, independent, sticky = side_by_side(
        repeats,
        timed(lambda: geod.fwd(lon, lat, rng.uniform(0, 360, n), rng.gamma(2, 1 / PRIVACY.epsilon, n))),
        timed(fuzz),
        timed(partial(fuzz, user=users, key=key)),
    )
    report("`fuzz`, 2 M points", "NumPy and `Geod.fwd`", independent, plain)
    report("`sticky`, 2 M points", "`independent`", sticky, independent)
    plain, one = side_by_side(
        repeats,
        timed(lambda: geod.fwd(116.0, 40.0, rng.uniform(0, 360), rng.gamma(2, 1 / PRIVACY.epsilon)), 5000),
        timed(partial(geodp.fuzz, lat=40.0, lon=116.0, privacy=PRIVACY), 5000),
    )
    report("one point", "the same on scalars", one * 1e6, plain * 1e6, "µs")


def start(folder: Path, repeats: int) -> None:
    locate = ("locate", "--app", "weather", "--lat", 40, "--lon", 116, "--state", folder / "state")
    runs = {
        "`import geodp`": python("-c", "import geodp"),
        "`geodp calc`": python("-m", "geodp", "calc", "--radius", 500),
        "`geodp locate`": python("-m", "geodp", *locate),
    }
    plain, *times = side_by_side(3 * repeats, python("-c", "import numpy"), *runs.values())
    for work, seconds in zip(runs, times, strict=True):
        report(work, "`import numpy`", seconds, plain)


def processes(repeats: int, *commands: tuple[object, ...]) -> list[list[float]]:
    """The median seconds and peak megabytes of each command, taken in turns."""
    return np.median([[process(*command) for command in commands] for _ in range(repeats)], axis=0).tolist()


def csv(folder: Path, repeats: int) -> None:
    for name, source in (
        ("log", log_file(folder, 3_000_000, "csv")),
        ("dense log", made(folder / "dense.csv", "dense", 3_000_000)),
    ):
        policies = ("trace", "independent", "sticky") if name == "log" else ("trace",)
        copy = (BASELINES, "polars", source, source.with_stem("copy"))
        polars, *own = processes(repeats, copy, *(fuzzing(source, policy) for policy in policies))
        for policy, (seconds, megabytes) in zip(policies, own, strict=True):
            report(f"CSV {name}, 3 M rows, `{policy}` ({megabytes:.0f} MB)", "a Polars copy", seconds, polars[0])


def counting(folder: Path, repeats: int) -> None:
    source = log_file(folder, 3_000_000, "csv")
    for policy in ("trace", "independent"):
        count = ("-m", "geodp", "count", source.with_stem(f"{source.stem}-{policy}"), "--squares", "2km", "-o", "-")
        fuzzed, counted = processes(repeats, fuzzing(source, policy), count)
        report(f"`count --squares 2km`, 3 M rows, `{policy}`", "`fuzz`", counted[0], fuzzed[0])


def audit(folder: Path, repeats: int) -> None:
    source = made(folder / "commutes.csv", "commutes", 500)
    for policy in ("trace", "independent"):
        process(*fuzzing(source, policy))
        before = os.times()
        process("-m", "geodp", "audit", source, source.with_stem(f"{source.stem}-{policy}"))
        seconds = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"| `audit`, 1 M rows, `{policy}` | {seconds:.1f} CPU s | | | |", flush=True)


def gpx(folder: Path, repeats: int) -> None:
    source = made(folder / "run.gpx", "track", 300_000)
    mine, tree = side_by_side(
        repeats, python(*fuzzing(source)), python(BASELINES, "tree", source, source.with_stem("copy"))
    )
    report("GPX, 300,000 points", "an ElementTree copy", mine, tree)


def files(folder: Path, repeats: int) -> None:
    one, many = processes(repeats, *(fuzzing(made(folder / f"{n}x", "folder", n, 20_000 // n)) for n in (1, 1000)))
    report("1,000 files of 20 rows", "one file of the same rows", many[0], one[0])


def parquet(folder: Path, repeats: int) -> None:
    source = log_file(folder, 10_000_000, "parquet")
    mine, copy = processes(
        repeats, fuzzing(source, "independent"), (BASELINES, "copy", source, source.with_stem("copy"))
    )
    report("Parquet, 10 M rows, `independent`", "a pyarrow copy", mine[0], copy[0])


def scale(folder: Path, repeats: int) -> None:
    for name, maker, policy in (
        ("log", "generate", "independent"),
        ("log", "generate", "trace"),
        ("dense log", "dense", "trace"),
    ):
        sources = [made(folder / f"{maker}{rows}.csv", maker, rows) for rows in (3_000_000, 30_000_000)]
        small, large = (process(*fuzzing(source, policy)) for source in sources)
        sources[1].with_stem(f"{sources[1].stem}-{policy}").unlink()
        report(f"{name}, 30 M rows, `{policy}`", "3 M rows", large[0], small[0])
        report("its peak memory", "3 M rows", large[1], small[1], "MB")


def cluster(folder: Path, repeats: int) -> None:
    import dask
    from distributed import LocalCluster

    parts = folder / "parts"
    parts.mkdir(exist_ok=True)
    for path in (parts / f"{number}.csv" for number in range(10)):
        if not path.exists():
            path.hardlink_to(log_file(folder, 3_000_000, "csv"))
    # First, because a cluster changes this process's environment in ways that slow its children.
    alone = {policy: process(*fuzzing(parts, policy))[0] for policy in ("independent",)}
    for trimming, note in (({TRIM: None}, ", with trimming off"), ({}, "")):
        with (
            dask.config.set(trimming),
            LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as workers,
        ):
            for policy, seconds in alone.items():
                shared = process(*fuzzing(parts, policy), "--scheduler", workers.scheduler_address)[0]
                report(f"`{policy}`, 30 M rows in 10 files, 2 Dask workers{note}", "one process", shared, seconds)


def main() -> None:
    groups = {
        group.__name__: group for group in (csv, files, counting, audit, arrays, start, parquet, gpx, scale, cluster)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups), help=", ".join(groups))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--folder", help="keep the synthetic files here, for the next run")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(geodp.__file__).parent, quiet=1)  # as an install does
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, NumPy {np.__version__}\n")
    print("| work | measured | baseline | measured | ratio |\n|---|--:|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GEODP_STATE"] = f"{folder}/state"
        files_in = Path(arguments.folder or folder)
        files_in.mkdir(parents=True, exist_ok=True)
        for name in arguments.groups:
            groups[name](files_in, arguments.repeats)


if __name__ == "__main__":
    main()
