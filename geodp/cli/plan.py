"""geodp plan"""

from pathlib import Path

import click

from geodp.atomic_write import check_output, write_text
from geodp.cli import options, talk
from geodp.cli.areas import Areas, area_options, per_user_option, weight_option
from geodp.cli.reading import column_options, read_options
from geodp.columns import Hints
from geodp.errors import UsageError, shown_path
from geodp.formats.model import ReadOptions
from geodp.noise.privacy import Privacy
from geodp.release.receipt import Receipt
from geodp.units import parse_distance

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>Count error by radius</title>
<style>body{font:16px system-ui;max-width:46em;margin:2em auto;padding:0 1em}td,th{text-align:right;padding:.2em .8em}
svg{max-width:100%;height:auto}</style>
<h1>Count error by radius</h1>
"""


@click.command("plan")
@click.argument("sample")
@click.option("-o", "--output", metavar="OUT", help="Save the plot as .svg, or the table and the plot as .html.")
@area_options
@click.option(
    "--radius", "radii", multiple=True, metavar="D", help="A radius to try; repeat it.  [default: 200m to 5km]"
)
@click.option("--target", default="5%", show_default=True, metavar="SHARE", help="Most that may be misplaced.")
@weight_option
@per_user_option
@options.policy_option
@options.step_option
@column_options
@read_options
@options.json_option
@options.force_option
def command(
    sample: str,
    output: str | None,
    areas: Areas,
    radii: tuple[str, ...],
    target: str,
    weight: str | None,
    per_user: bool,
    policy: str | None,
    step: str | None,
    hints: Hints,
    reading: ReadOptions,
    as_json: bool,
    force: bool,
) -> None:
    """Find the largest radius at which regional counts stay usable, by fuzzing and counting a sample.

    SAMPLE holds true positions like those that you will fuzz, and about as many. The plan shows no position, but it is
    computed from them and carries no guarantee. It measures counts alone: see geodp compare for other results.

    \b
    Example:
      geodp plan city.csv --regions districts.geojson --target 3% -o plan.svg
    """
    from geodp.counts.planning import RADII, try_radii
    from geodp.counts.reading import Reading, hold
    from geodp.regions import Regions

    share, metres = _share(target), [parse_distance(radius, "--radius") for radius in radii] or RADII
    if output is not None:
        if Path(output).suffix.lower() not in (".svg", ".html", ".htm"):
            raise UsageError(f"{output}: a plan is saved as a plot or a page. End the name with .svg or .html.")
        check_output(Path(output), force=force, inputs=[Path(sample), *areas.files])
    if Receipt.beside(sample):
        talk.warn(
            f"{shown_path(sample)} is already fuzzed, so it is smoother than the truth and the errors will be too low."
        )
    regions = areas.build()
    how = Reading(hints, reading, weight=weight, per_user=per_user, times=True)
    rows, usual = hold(sample, how, Privacy.from_radius(max(metres)))
    regions = regions if isinstance(regions, Regions) else Regions._occupied(regions, *rows.ends[0])
    result = try_radii(rows, regions, metres, share, policy or usual, step)
    if rows.note:
        talk.say(rows.note.replace(", or pass --flows", ""))
    if output is not None:
        is_svg = output.lower().endswith(".svg")
        write_text(Path(output), result.svg() if is_svg else f"{_PAGE}{result._repr_html_()}\n</html>\n", force=force)
    if as_json:
        tried = [dict(zip(("radius_m", "error", "reported_error", "too_small"), row, strict=True)) for row in result]
        about = {"radius_m": result.radius, "target": result.target, "policy": result.policy, "rows": result.size}
        talk.print_json(about | {"radii": tried})
    else:
        talk.show(result)
    if output is not None:
        talk.say(f"Wrote {output}.")


def _share(text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (1 if number == text.strip() else 100)
    except ValueError:
        share = 0
    if not 0 < share < 1:
        raise UsageError("--target is the share of rows that may be misplaced. Give it as 5% or 0.05.")
    return share
