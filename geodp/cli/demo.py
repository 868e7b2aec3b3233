"""geodp demo"""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from geodp import atomic_write
from geodp.cli import talk
from geodp.errors import UsageError

if TYPE_CHECKING:
    from geodp.counts import Counts

_RADIUS = "1km"
_FILES = {
    "city.csv": "true positions (synthetic)",
    "districts.geojson": "the districts (synthetic)",
    "export.zip": "a runner's recordings (synthetic), to try `geodp zone find` on",
    "safe.csv": "the fuzzed reports",
    "safe.csv.geodp.json": "their receipt",
    "counts.csv": "counts per district, from the reports alone",
    "map.html": "the map: open it in a browser",
}
_RECORD = ".geodp-demo"  # the digests of the files that a demo wrote here, which the next one may replace
_RECORD_VERSION = "geodp demo 1"


@click.command("demo")
@click.option(
    "-o",
    "--output",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="geodp-demo",
    show_default=True,
    metavar="FOLDER",
    help="Where to write the files.",
)
def command(folder: Path) -> None:
    """Make a synthetic city, fuzz it, estimate its district counts from the reports, and map them.

    Running it again replaces the files that it wrote, unless they were changed. It touches no others.

    \b
    Example:
      geodp demo -o my-first-run
    """
    own = _own_digests(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with atomic_write.staged(folder / "map.html") as page:
        counts = _run(page.parent)
        # Old and new are recorded before any file moves, so that an interrupted run can be run again.
        digests = [*own, *(_digest(page.parent / name) for name in _FILES)]
        atomic_write.write_text(folder / _RECORD, "\n".join([_RECORD_VERSION, *digests]) + "\n")

    talk.show(counts)
    width = max(len(str(folder / name)) for name in _FILES)
    talk.say("\n" + "\n".join(f"{folder / name!s:{width}}  {what}" for name, what in _FILES.items()))
    talk.say(f"\nOn your own data: geodp fuzz log.csv -o safe.csv --radius {_RADIUS}")


def _run(folder: Path) -> "Counts":
    """Write every file into an empty folder, and return the counts with the truth."""
    from geodp import synthetic
    from geodp.columns import Hints
    from geodp.counts.reading import Reading
    from geodp.counts.tally import answer
    from geodp.formats.model import ReadOptions
    from geodp.maps.overview import Overview
    from geodp.maps.page import Sheet
    from geodp.release.claims import claims
    from geodp.release.functions import fuzz_file
    from geodp.units import format_distance

    city, districts = synthetic.city(), synthetic.districts()
    talk.say(f"A synthetic city: {len(city.lat):,} generated positions of {len(set(city.user)):,} users. None is real.")
    (folder / "city.csv").write_text(city.to_csv(), encoding="utf-8", newline="")
    outlines = {"name": "Districts of a synthetic city", **districts.__geo_interface__}
    (folder / "districts.geojson").write_text(json.dumps(outlines) + "\n", encoding="utf-8")
    with zipfile.ZipFile(folder / "export.zip", "w") as export:
        for number, run in enumerate(synthetic.runs(), 1):
            export.writestr(f"activities/{number}.gpx", run.to_gpx())

    # The defaults, but for the key: a demo leaves the user's own alone.
    receipt = fuzz_file(folder / "city.csv", folder / "safe.csv", privacy=_RADIUS, new_key=True)
    radius = format_distance(receipt.radius)
    talk.say(f"Each became a report, a random point nearby ({receipt.policy} noise). 95% lie within {radius}.")
    talk.say(f"Promise: {claims(receipt).promise}")
    talk.say("Counting the reports blurs the districts. The estimates of positions, with 95% intervals, undo that:\n")

    overview = Overview(Sheet(receipt, districts, tiles=None, title="A synthetic city"))
    reading = Reading(Hints(), ReadOptions(), receipt)
    found = answer(folder / "safe.csv", reading, receipt._policy, districts, watch=overview.add)
    assert found.counts is not None
    found.counts.write(folder / "counts.csv")
    overview.draw(found).save(folder / "map.html")
    return found.counts.with_truth(districts.tally(city.lat, city.lon))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _own_digests(folder: Path) -> list[str]:
    """The digests of an earlier demo's files in `folder`. Any other file under one of their names is refused."""
    record = folder / _RECORD
    known = record.read_text(encoding="utf-8", errors="replace").splitlines() if record.is_file() else []
    if record.exists() and known[:1] != [_RECORD_VERSION]:
        raise _in_the_way(record)
    own = []
    for path in (folder / name for name in _FILES):
        if path.is_symlink() or path.exists():
            if path.is_symlink() or not path.is_file() or (digest := _digest(path)) not in known:
                raise _in_the_way(path)
            own.append(digest)
    return own


def _in_the_way(path: Path) -> UsageError:
    return UsageError(f"{path} is not as the demo wrote it, so it stays. Move it, or pass -o with another folder.")
