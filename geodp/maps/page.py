"""The folium map that holds the views, with Leaflet inside it, and what every view says of its release."""

import html
import json
import re
from functools import cache
from importlib.resources import files
from typing import Any, TypedDict

import folium
import numpy as np
from branca.element import Element, Figure, MacroElement

from geodp.counts.reading import Located, receipt_of
from geodp.errors import DataError, UsageError
from geodp.keywords import shows
from geodp.maps.base_map import DEEPEST_ZOOM, TILES, asset, tile_layer, use_detail_at
from geodp.maps.drawing import outlines
from geodp.noise.policies import Policy
from geodp.regions import Regions
from geodp.release.claims import claims, main_risk, sentence
from geodp.release.receipt import Receipt

NOT_PROTECTED = "The route is not protected: these are the true positions. Only those inside the zones were removed."
ON_TRUST = (
    "No receipt came with these points. That they are fuzzed is the word of whoever made this page. If they are "
    "true positions, nothing is protected."
)
_OFF_GRID = 0.2  # of a step of the public grid; a format that rounds in its own way moves a report by less
_ZONES = "The positions in privacy zones were removed, so some places are missing here. A gap shows where a zone lies."

_NO_REQUESTS = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:\">"
)


class _Raw(Element):  # type: ignore[misc]
    """Text that goes into the page as it is. Folium's own elements would run it as a Jinja template."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text

    def render(self, **_: Any) -> str:
        return self.text


class _Document(Figure):  # type: ignore[misc]
    """Folium's page, with a language, and without its ban on pinch zoom."""

    def render(self, **options: Any) -> str:
        text: str = super().render(**options)
        return text.replace("<html>", '<html lang="en">', 1).replace(", maximum-scale=1.0, user-scalable=no", "")


@cache
def _leaflet(name: str) -> str:
    text = (files("xstatic.pkg.leaflet") / "data" / name).read_text(encoding="utf-8")
    return re.sub(r"//# sourceMappingURL=\S+", "", text)


class View(MacroElement):  # type: ignore[misc]
    """One thing to look at: `data` for the function that assets/`kind`.js adds to ``geodp.kinds``."""

    def __init__(self, kind: str, data: dict[str, Any]) -> None:
        super().__init__()
        self._name = "View"
        self.kind = kind
        self.data = data

    def render(self, **_: Any) -> None:
        figure, page = self.get_root(), self._parent
        figure.header.add_child(_Raw(f"<style>{asset('page.css')}</style>"), name="geodp_css")
        for name in ("page", self.kind):
            figure.script.add_child(_Raw(asset(f"{name}.js")), name=f"geodp_{name}")
        data = {**self.data, "kind": self.kind, "title": page.title, "keepView": list(page.location) != [0, 0]}
        literal = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", r"\u003c")
        figure.script.add_child(_Raw(f"geodp.add({page.get_name()}, {literal});"), name=self.get_name())


class Page(folium.Map):  # type: ignore[misc]
    """A map that carries its own scripts, until it is given one of folium's layers, which need folium's usual links."""

    def __init__(self, tiles: str | None, attribution: str | None = None, **size: str) -> None:
        super().__init__(tiles=None, font_size="13px", zoom_snap=0.25, **size)
        self.options["max_zoom"] = DEEPEST_ZOOM
        _Document().add_child(self)
        self.title: str | None = None
        self.default_js: list[tuple[str, str]] = []
        self.default_css: list[tuple[str, str]] = []
        self.glyphicons_css = ""
        if tiles is not None:
            self.add_child(tile_layer(tiles, attribution))
        elif attribution is not None:
            raise UsageError("an attribution is the credit for a base map, and this page has none. Leave it out.")

    def render(self, **options: Any) -> None:
        header = self.get_root().header
        layers = [child for child in self._children.values() if not isinstance(child, View)]
        is_offline = not (layers or self.default_js or self.default_css)
        header.add_child(_Raw(_NO_REQUESTS if is_offline else ""), name="geodp_policy")
        title = f"<title>{html.escape(self.title or '')}</title>"
        header.add_child(_Raw(f'{title}<link rel="icon" href="data:,">'), name="geodp_title")
        if all(type(layer) is folium.TileLayer for layer in layers):
            header.add_child(_Raw(f"<script>{_leaflet('leaflet.js')}</script>"), name="leaflet")
            header.add_child(_Raw(f"<style>{_leaflet('leaflet.css')}</style>"), name="leaflet_css")
        else:
            self.default_js = list((dict(folium.Map.default_js) | dict(self.default_js)).items())
            self.default_css = list((dict(folium.Map.default_css) | dict(self.default_css)).items())
            self.glyphicons_css = folium.Map.glyphicons_css
        super().render(**options)


class PageOptions(TypedDict, total=False):
    """What every map takes; `report_map` describes it."""

    tiles: str | None
    attribution: str | None
    title: str | None
    onto: Any


takes_page_options = shows(tiles=TILES, attribution=None, title=None, onto=None)


class Sheet:
    """A page to add views to, `onto` or a new one, with the release that they show and the borders behind them.

    `noise` is the release's receipt, or a policy where no run wrote one. If that is only the caller's word for
    some reports, they are drawn `on_trust`.
    """

    def __init__(
        self,
        noise: Receipt | Policy | None = None,
        regions: Any = None,
        *,
        on_trust: bool = False,
        tiles: str | None = TILES,
        attribution: str | None = None,
        title: str | None = None,
        onto: Any = None,
    ) -> None:
        if noise is not None and not isinstance(noise, Receipt):
            privacy = noise.privacy if noise.adds_noise else None
            noise = Receipt(privacy=privacy, policy=noise.name, decimals=noise.decimals, step=noise.step)
        self.receipt, self.on_trust = noise, on_trust
        self.regions = None if regions is None else Regions.of(regions)
        if not isinstance(onto, folium.Map | None):
            raise UsageError("onto must be a folium.Map, such as one that another function of geodp.maps returned.")
        self.page: Any = Page(tiles, attribution) if onto is None else onto
        self.page.control_scale = True
        if title is not None:
            self.page.title = str(title)

    @property
    def policy(self) -> Policy:
        assert self.receipt is not None
        return self.receipt._policy

    def check(self, chunk: Located) -> None:
        """Refuse what cannot be the receipt's reports, since it has more decimals than they do."""
        if self.on_trust or chunk.pair.crs or chunk.pair.packed or chunk.pair.lat_parts:
            return
        places = np.column_stack([chunk.lat, chunk.lon])[~np.isnan(chunk.lat + chunk.lon)]
        steps = places * 10.0**self.policy.decimals
        is_off = ((abs(steps - steps.round()) > _OFF_GRID) & (places != places.astype(np.float32))).any(axis=1)
        if is_off.sum() > len(places) / 2:
            raise DataError(
                f"{chunk.source.name}: these are not the receipt's reports, which have {self.policy.decimals} "
                "decimals. They may be true positions. Map what geodp wrote."
            )

    def add(self, kind: str, data: dict[str, Any]) -> Any:
        """Add a view, and return the page. The first gives the page its title, unless it has one."""
        page, receipt = self.page, self.receipt
        if not any(isinstance(child, View) for child in page._children.values()):
            page.title = getattr(page, "title", None) or data["title"] + " (no receipt)" * self.on_trust
            use_detail_at(page, data["bounds"])
        if "regions" not in data and self.regions is not None:
            data["regions"] = outlines(page, self.regions.names, self.regions.shapes)
        if receipt is not None:
            data["cautions"] = [ON_TRUST] * self.on_trust + [_ZONES] * bool(receipt.zones)
            data["claims"] = _claims(receipt)
        return page.add_child(View(kind, {"warnings": [], "notes": []} | data))


def needed_receipt(table: Any, receipt: Any) -> Receipt:
    if (found := receipt_of(table, receipt)) is None:
        raise UsageError("with no receipt these may be true positions. Give both results of geodp.fuzz_table.")
    return found


def _claims(receipt: Receipt) -> dict[str, Any]:
    method, promise, proven, risks = claims(receipt)
    sections = {
        "What was done": [method],
        "What is proven": [f"For {unit}: {text}" for unit, text in proven.items()],
        "What is not protected": list(map(sentence, risks)),
    }
    return {"promise": promise, "risk": main_risk(receipt), "sections": list(sections.items())}
