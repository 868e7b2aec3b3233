"""Results go to standard output; summaries, warnings and progress go to standard error."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from geodp.errors import GeodpWarning

_CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Text that cannot steer a terminal."""
    return _CONTROLS.sub("\ufffd", str(text))


def _echo(text: object, *, err: bool) -> None:
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    try:
        click.echo(plain(text), err=err)
    except UnicodeEncodeError:  # a Windows pipe, say
        spelt = plain(text).replace("ε", "epsilon").replace("δ", "delta").replace("μ", "mu").replace("σ", "sigma")
        click.echo(spelt.encode(encoding, "replace").decode(encoding), err=err)


def show(text: object) -> None:
    _echo(text, err=False)


def say(text: object) -> None:
    _echo(text, err=True)


def warn(text: object) -> None:
    say(f"Warning: {text}")


class WarningPrinter:
    """Prints each of geodp's warnings once. Those of libraries are dropped, since they may quote the data."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if isinstance(message, GeodpWarning) and (text := message.args[0]) not in self._seen:
            self._seen.add(text)
            warn(text)


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: Any) -> None:
    """One strict JSON value: what is not finite becomes null."""
    click.echo(json.dumps(_finite(value), indent=2))


@contextmanager
def progress(label: str, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Give a function to call with each number of rows done. It draws only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda rows: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    text = TextColumn("{task.description}: {task.completed:,.0f} rows", markup=False)
    columns = (SpinnerColumn(), text, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(plain(label), total=None)
        yield lambda rows: display.advance(task, rows)
