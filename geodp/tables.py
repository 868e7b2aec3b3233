"""Users' text in aligned tables, for a terminal and for a notebook. It stays text in both."""

import html
import io
import re
from collections.abc import Iterable, Sequence

_NEVER_WRAP = 100_000  # terminal columns
_STEERING = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    r"""Spell out the characters that would move a terminal's cursor, colour it, or reorder the line.

    >>> print(printable("a\x1b[2J"))
    a\x1b[2J
    """
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


def html_table(headers: Sequence[str], rows: Sequence[Sequence[str]], notes: Sequence[str], names: int = 1) -> str:
    """A table for a notebook, aligned as by `text_table`, and its notes."""

    def line(tag: str, cells: Sequence[str]) -> str:
        left = (f'<{tag} style="text-align:left"><bdi>{html.escape(cell)}</bdi></{tag}>' for cell in cells[:names])
        right = (f'<{tag} style="text-align:right">{html.escape(cell)}</{tag}>' for cell in cells[names:])
        return f"<tr>{''.join((*left, *right))}</tr>"

    table = (
        f"<table><thead>{line('th', headers)}</thead><tbody>{''.join(line('td', row) for row in rows)}</tbody></table>"
    )
    below = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{below}</div>'  # or "$" in a name would start TeX


def text_table(headers: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1) -> str:
    """Plain text in aligned columns: the first `names` to the left, the others to the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(header, justify="left" if at < names else "right") for at, header in enumerate(headers))
    table = Table(*columns, box=None, pad_edge=False)
    cells = ([printable(str(cell)) for cell in column] for column in zip(*rows, strict=True))
    table.add_row(*(Text("\n".join(column)) for column in cells))  # one tall row is far faster
    text = io.StringIO()
    Console(file=text, width=_NEVER_WRAP, color_system=None, force_jupyter=False, legacy_windows=False).print(table)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))
