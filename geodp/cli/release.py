"""`geodp release`: private counts from a file of true positions.

Nothing exact about the data is printed or written: no row count, not even as progress.
"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import click
import numpy as np

from geodp.aggregate.budget import Budget, check_epsilon
from geodp.aggregate.totals import TrueChunk, count_chunks
from geodp.atomic_write import check_output
from geodp.cli import talk
from geodp.cli.options import force_option, json_option
from geodp.cli.reading import column_options, read_options
from geodp.columns import Hints
from geodp.counts.reading import Located, read_positions
from geodp.counts.table import check_suffix
from geodp.errors import DataError, GeodpWarning, UsageError
from geodp.formats.model import ReadOptions
from geodp.noise.pseudonyms import MERGED_USERS
from geodp.regions import Regions

_WEAK_EPSILON = 10


def _rows(chunks: Iterable[Located], user: str | None) -> Iterator[TrueChunk]:
    for chunk in chunks:
        if (chunk.columns.user or "").casefold() != (user or "").casefold():
            raise DataError(
                "the files differ in their user column. Give all of them the same one, and name it with --user."
            )
        yield TrueChunk(chunk.lat, chunk.lon, np.zeros(len(chunk.lat), np.int64), chunk.user)


@contextmanager
def _without_figures(reading: ReadOptions) -> Iterator[None]:
    """The readers' warnings count rows and name files, so one line without either stands for them all."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GeodpWarning)
        yield
    messages = {str(warning.message) for warning in caught if issubclass(warning.category, GeodpWarning)}
    if MERGED_USERS in messages:
        talk.warn(MERGED_USERS)
    if reading.drop_invalid or messages - {MERGED_USERS}:
        talk.warn("rows or files may have been left out. The summary of geodp fuzz would count them.")


@click.command("release")
@click.argument("source", metavar="TRUE")
@click.option(
    "--regions", "regions_path", required=True, metavar="FILE", help="Polygons that were not drawn from the data."
)
@click.option("--name", metavar="COL", help="The regions' column that holds their names.")
@click.option("--epsilon", required=True, type=float, metavar="E", help="Epsilon, without a unit; 1 is usual.")
@click.option(
    "--max-rows",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    metavar="N",
    help="Rows that count for each user.",
)
@click.option("-o", "--output", metavar="OUT", help="A .csv or .geojson file, or - for CSV.  [default: print a table]")
@column_options
@read_options
@force_option
@json_option
def command(
    source: str,
    regions_path: str,
    name: str | None,
    epsilon: float,
    max_rows: int,
    output: str | None,
    hints: Hints,
    reading: ReadOptions,
    force: bool,
    as_json: bool,
) -> None:
    """Publish counts per region from true positions, with differential privacy. Needs the opendp extra.

    Every run spends its epsilon again: two runs at 1 give away as much as one at 2.

    \b
    Example:
      geodp release city.csv --regions districts.geojson --epsilon 1 -o totals.csv
    """
    check_epsilon(epsilon)
    if output == "-" and as_json:
        raise UsageError("-o - and --json both want standard output. Choose one.")
    if output is not None and output != "-":
        check_suffix(Path(output))
        check_output(Path(output), force=force, inputs=[Path(source), Path(regions_path)])
    regions = Regions.of(regions_path, name)

    with _without_figures(reading):
        chunks = read_positions(source, hints=hints, options=reading)
        first = next(chunks, None)
        user = first.columns.user if first else hints.user
        true = _rows(chain([first] if first else [], chunks), user)
        counts = count_chunks(regions, true, epsilon, Budget(epsilon), max_rows, user is not None)

    if output is not None:
        counts.write(output, force=force)
    if as_json:
        rows = [{"region": row.region, "estimate": row.estimate, "low": row.low, "high": row.high} for row in counts]
        talk.print_json({"epsilon": epsilon, "user": user, "max_rows": max_rows, "counts": rows, "notes": counts.notes})
    if output is None and not as_json:
        talk.show(counts)
    else:
        talk.say("\n".join(counts.notes))
    if user is None:
        talk.warn("there is no user column, so the unit protected is a row, not a person. Name one with --user.")
    else:
        talk.say(f'Users are told apart by the column "{user}".')
    if epsilon > _WEAK_EPSILON:
        talk.warn(f"ε = {epsilon:g} protects next to nothing. About 1 is usual.")
    talk.say("Another run on the same people adds its ε to this one's.")
