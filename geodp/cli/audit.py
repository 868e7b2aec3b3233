"""`geodp audit`."""

from pathlib import Path
from typing import Any

import click

from geodp.atomic_write import write_text
from geodp.cli import options, talk
from geodp.cli.map import check_page
from geodp.cli.reading import column_options, read_options
from geodp.errors import shown_path
from geodp.noise.keys import Key
from geodp.release.receipt import Receipt

_LEAK_STATUS = 3
_path = click.Path(path_type=Path)
_SHARED: list[options.Decorator] = [
    click.option("-o", "--output", type=_path, metavar="OUT.html", help="Also write a web page."),
    click.option("--key-file", type=_path, help="The release's key, to match shuffled rows."),
    click.option("--zones", type=_path, metavar="FILE", help="The zones that the release was made with."),
    *options.flags_of("population", "population_crs", "population_cell"),
    column_options,
    read_options,
    options.json_option,
    options.force_option,
]


def shared_options(command: options.Command) -> options.Command:
    """The flags that `audit` and `compare` both have."""
    return options.with_flags(command, _SHARED)


def read_flags(paths: list[Path], output: Path | None, force: bool, key_file: Path | None, **flags: Any) -> Any:
    """Check the page's name, and gather what is said of the release, which is the last of the `paths`."""
    from geodp.audit.inputs import Options

    if output:
        check_page(output, force, [*paths, key_file, *map(flags.get, ("population", "zones", "inside"))])
    return Options(receipt=Receipt.beside(paths[-1]), key=Key.load(key_file) if key_file else None, **flags)


def deliver(result: Any, output: Path | None, force: bool, as_json: bool, caution: str) -> None:
    """Write a result's page if one was asked for, and print the result."""
    if output:
        write_text(output, result.to_html(), force=force)
        talk.say(f"Wrote {shown_path(output)}.{caution}")
    if as_json:
        talk.print_json(result.to_dict())
    else:
        talk.show(result)


@click.command("audit")
@click.argument("original", nargs=-1, required=True, type=_path)
@click.argument("fuzzed", type=_path)
@options.privacy_options(required=False)
@options.policy_option
@options.step_option
@click.option("--inside", metavar="AREA", help="The area of a release made with both --crowd and --inside.")
@click.option("--inside-crs", metavar="CRS", help="The area's coordinate system.")
@shared_options
def command(original: list[Path], fuzzed: Path, output: Path | None, as_json: bool, force: bool, **flags: Any) -> int:
    """Attack a release as an outsider would, and say whether to share it and what to change.

    ORIGINAL is the files, folders or zips that FUZZED was made from, by geodp or by another tool. The promise is read
    from the receipt beside FUZZED, or else from the privacy flags. The column and reading flags describe ORIGINAL. The
    exit status is 3 if a true position is left in FUZZED.

    \b
    Example:
      geodp audit log.csv safe.csv -o report.html
    """
    from geodp.audit.run import audit

    report = audit(original, fuzzed, read_flags([*original, fuzzed], output, force, **flags))
    deliver(report, output, force, as_json, "" if report.page_is_safe else " Do not pass it on: it says why.")
    return _LEAK_STATUS if report.leaks else 0
