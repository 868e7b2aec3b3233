"""geodp count"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from geodp.atomic_write import check_output
from geodp.cli import options, talk
from geodp.cli.areas import Areas, Counting, area_options, counting_options
from geodp.cli.reading import column_options, read_options
from geodp.columns import Hints
from geodp.errors import UsageError
from geodp.formats.model import ReadOptions
from geodp.noise.policies import Policy
from geodp.noise.privacy import Privacy
from geodp.release.receipt import receipt_path

if TYPE_CHECKING:
    from geodp.counts.table import Table

_MOST_SHOWN = 200  # rows on the terminal, when the counts are saved as well


@click.command("count")
@click.argument("fuzzed")
@click.option("-o", "--output", metavar="OUT", help="Save as .csv, .geojson, .parquet or .gpkg, or - for CSV.")
@area_options
@counting_options
@click.option("--truth", metavar="ORIGINAL", help="Add the true counts and the error. They carry no privacy.")
@options.privacy_options(required=False)
@options.policy_option
@column_options
@read_options
@options.scheduler_option
@options.json_option
@options.force_option
def command(
    fuzzed: str,
    output: str | None,
    areas: Areas,
    counting: Counting,
    truth: str | None,
    privacy: Privacy | None,
    policy: str | None,
    hints: Hints,
    reading: ReadOptions,
    scheduler: str | None,
    as_json: bool,
    force: bool,
) -> None:
    """Estimate how many true positions lay in each region, with 95% intervals, from a fuzzed file or folder.

    The privacy comes from the receipt beside FUZZED, or from --receipt. Counting spends no more of it.

    \b
    Examples:
      geodp count safe.csv --regions districts.geojson -o counts.csv
      geodp count safe.csv --squares 2km --per-user --truth city.csv
      geodp count fixes.csv --receipt app.geodp.json --regions districts.geojson
      geodp count trips.csv --regions districts.geojson --flows --by hour --timezone America/Chicago
    """
    from geodp.counts.table import check_suffix

    if output is not None and output != "-":
        check_suffix(Path(output))
        inputs = [Path(path) for path in (fuzzed, truth) if path is not None and path != "-"]
        read = [*inputs, *map(receipt_path, inputs), *areas.files, *counting.files]
        check_output(Path(output), force=force, inputs=read)
    if as_json and output == "-":
        raise UsageError("--json and -o - both write to standard output. Leave one out.")

    found = counting.run(fuzzed, areas.build(), hints, reading, privacy, policy, truth=truth, scheduler=scheduler)
    if output is not None:
        found.table.write(output, force=force)
    if as_json:
        talk.print_json(_as_json(found.table, found.policy))
    else:
        _report(found.table, output)
    if truth is not None and output is not None:
        talk.warn("the true counts in the output carry no privacy. To publish, count again without --truth.")


def _report(table: "Table", output: str | None) -> None:
    notes = table._footnotes()
    if output is None or (output != "-" and len(table._shown()) <= _MOST_SHOWN):
        talk.show(table._text())
    elif small := table._flags().reshape(len(table.region), -1)[:, 0].sum():  # no table, so no stars to explain
        notes[0] = f"{small:,} of {len(table.regions):,} regions are {notes[0].lstrip('* ')}"
    for note in [*notes, *[f"Wrote {output}."] * (output not in (None, "-"))]:
        talk.say(note)


def _as_json(table: "Table", policy: Policy) -> dict[str, Any]:
    columns = table._columns() | {"too_small": table._flags().tolist()}
    columns.pop("error", None)
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    errors = {} if table.true is None else {"error": table.error, "reported_error": table.reported_error}
    return {"radius_m": policy.radius, "policy": policy.name, "counts": rows, **errors, "notes": table.notes}
