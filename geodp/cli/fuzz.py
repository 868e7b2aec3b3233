"""``geodp fuzz``."""

import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from geodp.cli import options, talk
from geodp.errors import UsageError, flag, shown_path
from geodp.release import claims
from geodp.release.job import Job
from geodp.release.receipt import Receipt, receipt_path
from geodp.release.settings import FLAGS

_PATH = click.Path(path_type=Path)
_READING = (*options.OF_COLUMNS, *options.OF_A_FILE)
_FOR_THE_AUDIT = ("key_file", "zones", "population", "population_crs", "population_cell", "inside", "inside_crs")


@click.command("fuzz")
@click.argument("inputs", nargs=-1, required=True, metavar="IN...", type=click.Path(path_type=Path, allow_dash=True))
@click.option("-o", "--output", type=_PATH, metavar="OUT", help="A file, a folder, or -.")
@options.privacy_options(required=False)
@partial(options.with_flags, flags=options.flags_of(*FLAGS))
@click.option("--save-job", type=_PATH, metavar="FILE", help="Write these settings, and a key, for later releases.")
@click.option("--job", "job_file", type=_PATH, metavar="FILE", help="Repeat saved settings.")
@click.option("--dry-run", is_flag=True, help="Show the plan and the adviser's view of each column; release nothing.")
@click.option("-v", "--verbose", is_flag=True, help="Also print every bound, risk and column.")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
@options.force_option
@options.scheduler_option
@options.json_option
def command(
    inputs: tuple[Path, ...],
    output: Path | None,
    save_job: Path | None,
    job_file: Path | None,
    dry_run: bool,
    verbose: bool,
    quiet: bool,
    force: bool,
    scheduler: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Replace the positions in files with fuzzed reports.

    Only the positions, their times, a pseudonym for the user and the columns that you name are released. The receipt,
    OUT.geodp.json, says what was done and what is promised. For several files, a folder or a zip, OUT is a folder.

    \b
    Examples:
      geodp fuzz addresses.csv -o safe.csv --radius 500m --keep age
      geodp fuzz export.zip -o safe --radius 500m --zones zones.json
    """
    if output is None and not dry_run:
        raise UsageError("the output is missing. Name it with -o, or pass -o - for standard output.")
    if as_json and str(output) == "-" and not dry_run:
        raise UsageError("--json and -o - would both use standard output. Write the output to a file.")
    if (verbose and quiet) or (job_file and save_job):
        both = "--job and --save-job" if job_file and save_job else "--verbose and --quiet"
        raise UsageError(f"{both} contradict each other. Give one of them.")
    if output and any(one and one.resolve().is_relative_to(output.resolve()) for one in (job_file, save_job)):
        raise UsageError("the output would replace the job. Choose another output.")
    job = _make_job(settings, job_file)
    if save_job:
        job = job.save(save_job, inputs)
        talk.say(
            f"Saved {shown_path(save_job)}. Its key, {shown_path(job.key_file)}, is as secret as the data: back it up."
        )
    with _tidy_on_terminate(), talk.progress("Fuzzing", shown=not quiet) as advance:
        receipt = job.fuzz_file(
            inputs, output or "-", force=force, dry_run=dry_run, scheduler=scheduler, _progress=advance
        )
    if as_json:
        talk.print_json(receipt.to_dict())
    elif dry_run:
        from geodp.release.advice import dry_run_lines

        talk.show("\n".join(dry_run_lines(receipt)))
    elif not quiet and output:
        talk.say("\n".join(claims.summarise(receipt, _calls(job, inputs, output, receipt))))
        if verbose:
            from geodp.release.statement import details

            talk.say("\n".join(["", *details(receipt)]))
        if str(output) != "-":
            talk.say(f"Wrote {shown_path(output)} and {shown_path(receipt_path(output))}.")


def _make_job(settings: dict[str, Any], saved: Path | None) -> Job:
    source = click.get_current_context().get_parameter_source
    given = {name: value for name, value in settings.items() if source(name) == ParameterSource.COMMANDLINE}
    given |= {} if settings["privacy"] is None else {"privacy": settings["privacy"]}
    if saved is None:
        if "privacy" not in given and given.get("policy") != "exact":
            raise UsageError(
                "say how much noise to add, as in --radius 500m. To remove only zones, pass --policy exact."
            )
        return Job(**given)
    job = Job.load(saved)
    for name, value in given.items():
        own = getattr(job, name)
        is_same = value.resolve() == Path(own or "").resolve() if isinstance(value, Path) else value == own
        if not (is_same or (name in FLAGS and FLAGS[name].metadata["free"])):
            what = "the radius or other privacy" if name == "privacy" else flag(name)
            raise UsageError(
                f"{what} differs from {shown_path(saved)}, and other settings would give old rows a second report. "
                "Leave it out, or save a new job for data that was never released."
            )
    return replace(job, **given)


def _calls(job: Job, inputs: tuple[Path, ...], output: Path, receipt: Receipt) -> claims.Calls:
    """The next commands, each as it can be run."""

    def line(words: list[object], *settings: str) -> str:
        for name in (name for name in settings if getattr(job, name) != FLAGS[name].default):
            value = getattr(job, name)
            words += [word for one in (value if isinstance(value, tuple) else [value]) for word in (flag(name), one)]
        return shlex.join(["geodp", *map(str, words)])

    paths = [f"./{path}" if str(path).startswith("-") else str(path) for path in (*inputs, output)]
    can_run = all(path != "./-" and shown_path(path) == path and path.isprintable() for path in paths)
    find = line(["zone", "find", *paths[:-1], "zones.json"], *_READING, "user_from")
    return claims.Calls(
        audit=line(["audit", *paths], *_FOR_THE_AUDIT, *_READING) if can_run else "geodp audit --help",
        statement="",
        find=(find if can_run else "geodp zone find --help") if receipt._starts_at_home else "",
        keep="--keep COL; --dry-run advises",
        independent="--policy independent",
    )


@contextmanager
def _tidy_on_terminate() -> Iterator[None]:
    """Let a plain `kill` or a closed terminal unwind, so that the partial output is removed."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in numbers if is_main and signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    previous = {number: signal.signal(number, lambda number, frame: sys.exit(128 + number)) for number in ours}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
