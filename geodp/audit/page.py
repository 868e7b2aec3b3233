"""The sections of an audit and of a comparison, for the terminal and for a page. None has a script."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from itertools import zip_longest
from typing import NamedTuple

_BULLET = textwrap.TextWrapper(100, " - ", "   ", break_on_hyphens=False, break_long_words=False)
_FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*|geodp (?:release|zone \w+|fuzz)")
_COLOURS = {"true": "#1c242b", "fuzzed": "#d55e00", "band": "#b7dfb9"}
_STYLE = """
.geodp-page{font:15px/1.5 system-ui,sans-serif;color:#1c1c1c;background:#fff;max-width:800px;margin:auto;padding:16px;
  overflow-wrap:anywhere;
  h1{font-size:21px;line-height:1.3;border-left:6px solid;padding-left:12px}
  h2{font-size:17px;margin:28px 0 4px}
  p{margin:6px 0}
  code{background:#f1f1f1;padding:1px 4px;border-radius:3px;display:inline-block}
  .private{background:#fff4dc;padding:8px 12px;border-radius:4px}
  table{border-collapse:collapse;width:100%;table-layout:fixed}
  td,th{padding:5px 0;border-bottom:1px solid #e4e4e4;text-align:right;background:#fff}
  th+th{width:5.7em}
  td:first-child{text-align:left}
  .bar{height:6px;background:#ececec;margin:2px 0}
  .bar div{height:100%;background:#2166ac}
  .plot{display:block;width:100%;height:230px;font-size:12px;fill:#444}
  iframe{width:100%;height:480px;border:1px solid #ddd}}
"""


class Plot(NamedTuple):
    """Lines over evenly spaced ticks, and perhaps a band between a `low` line and a `high` one."""

    caption: str
    ticks: Sequence[str]
    true: Sequence[float]
    fuzzed: Sequence[float]
    low: Sequence[float] = ()
    high: Sequence[float] = ()


class Section(NamedTuple):
    """One result in words, a paragraph to a line. Each row is a name and its figures, and its bar runs from 0 to 1."""

    title: str
    words: str
    heads: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    bars: Sequence[float] = ()
    plot: Plot | None = None

    def text(self) -> str:
        table = [(self.title, self.heads), *((f"   {row[0]}", row[1:]) for row in self.rows)]
        lines = [(f"{name:44}" + "".join(f"{cell:>14}" for cell in cells)).rstrip() for name, cells in table]
        return "\n".join([*lines, *map(_BULLET.fill, self.words.splitlines())])

    def html(self) -> str:
        rows = [f"<tr><th></th>{''.join(f'<th>{head}</th>' for head in self.heads)}</tr>"]
        for (name, *cells), share in zip_longest(self.rows, self.bars):
            bar = "" if share is None else f'<div class="bar"><div style="width:{max(share, 0):.1%}"></div></div>'
            rows.append(f"<tr><td>{escape(name)}{bar}</td>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>")
        words = _FLAG.sub(r"<code>\g<0></code>", escape(self.words)).replace("\n", "</p><p>")
        table = f"<table>{''.join(rows)}</table>" if self.rows else ""
        plot = _svg(self.plot) if self.plot and len(self.plot.ticks) > 1 else ""
        return f"<section><h2>{escape(self.title)}</h2><p>{words}</p>{table}{plot}</section>"


def fragment(parts: Iterable[str]) -> str:
    """Pieces of HTML with their style, as a notebook shows them."""
    return "\n".join([f'<div class="geodp-page" lang="en"><style>{_STYLE}</style>', *parts, "</div>"])


def document(title: str, body: str, *, has_maps: bool = False) -> str:
    """A whole page, whose policy forbids every request."""
    policy = "default-src 'none'; style-src 'unsafe-inline'" + "; script-src 'unsafe-inline'; img-src data:" * has_maps
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<title>{escape(title)}</title></head><body style="margin:0">{body}</body></html>\n'
    )


def _svg(plot: Plot) -> str:
    """Only the lines stretch with the page: the labels are placed in percent, so they keep their size on a phone."""
    left, width, top, height = 14, 78, 10, 196  # percent across, pixels down
    most, last = max(*plot.true, *plot.fuzzed, *plot.high) or 1, len(plot.ticks) - 1

    def points(values: Sequence[float]) -> list[str]:
        return [f"{at / last:.3f},{1 - value / most:.3f}" for at, value in enumerate(values)]

    marks, step = [], float(f"{most / 4:.1g}")
    for level in range(int(most / step) + 1):
        y = round(top + height * (1 - level * step / most))
        marks.append(f'<line x1="{left}%" x2="{left + width}%" y1="{y}" y2="{y}" stroke="#e4e4e4"/>')
        marks.append(f'<text x="{left - 1}%" y="{y + 4}" text-anchor="end">{level * step:,g}</text>')
    for at in range(0, last + 1, (last + 4) // 5):
        marks.append(f'<text x="{left + width * at / last:.1f}%" y="224" text-anchor="middle">{plot.ticks[at]}</text>')
    lines = {name: values for name, values in (("true", plot.true), ("fuzzed", plot.fuzzed)) if values}
    legend = "".join(f' <b style="color:{_COLOURS[name]}">— {name}</b>' for name in lines)
    shapes = f'<polygon points="{" ".join(points(plot.high) + points(plot.low)[::-1])}" fill="{_COLOURS["band"]}"/>'
    for name, values in lines.items():
        stroke = f'fill="none" stroke="{_COLOURS[name]}" stroke-width="2" vector-effect="non-scaling-stroke"'
        shapes += f'<polyline points="{" ".join(points(values))}" {stroke}/>'
    return (
        f'<p>{plot.caption}{legend}</p><svg class="plot" role="img" aria-label="{plot.caption}">{"".join(marks)}'
        f'<svg x="{left}%" y="{top}" width="{width}%" height="{height}" viewBox="0 0 1 1" preserveAspectRatio="none" '
        f'overflow="visible">{shapes}</svg></svg>'
    )
