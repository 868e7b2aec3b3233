"""What the maps do in a browser. Tests that take `show` run in Chromium and in Firefox."""

# ruff: noqa: F811

import hashlib
import itertools
import math
import re
from importlib.resources import files

import folium
import numpy as np
import pytest
import shapely
from browser import browser, firefox, server, tab, until, visit  # noqa: F401
from pyproj import Geod

import geodp
from geodp import Counts, Flows, GroupCounts, Privacy, Regions, maps
from geodp.maps.reports import places_page

PRIVACY = Privacy.from_radius(500)
HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</script><script>alert(1)</script><!--",
    "{{ 7*7 }} {% raw %} {# `${alert(1)}` \\",
    "朝阳区 & 'a' \"b\"",
]
MAP = "[...geodp.pages.keys()][0]"
PHONE = {"width": 390, "height": 700}


@pytest.fixture
def show(tab, tmp_path):
    def save_and_open(page, **size):
        page.save(tmp_path / "map.html")
        tab.open(tmp_path / "map.html", **size)
        return tab

    return save_and_open


@pytest.fixture
def show_in_chromium(visit, tmp_path):
    def save_and_open(page):
        page.save(tmp_path / "map.html")
        return visit(tmp_path / "map.html")

    return save_and_open


only_chromium = pytest.mark.parametrize("tab", ["chromium"], indirect=True)


def given_density(lat, lon, reported, estimate):
    """A density with known cells of 100 m, to tell where each must be drawn."""
    density, sizes = geodp.estimate_density(lat=0, lon=0, privacy=PRIVACY), np.full(len(lat), 100.0)
    cells = density.cells()._make([lat, lon, sizes, sizes, reported, estimate])
    density.cells = lambda: cells
    return density


def boxes(names):
    return Regions.of({name: shapely.box(x / 100, 0, (x + 1) / 100, 0.01) for x, name in enumerate(names)})


def strips(names, **fields):
    estimate = np.linspace(100, 4000, len(names) + 1)
    given = {"reported": estimate + 7, "estimate": estimate, "low": estimate - 10, "high": estimate + 20}
    return Counts(boxes(names), **given | fields)


def pixel(page, lat, lon):
    return page.js(f"{MAP}.latLngToContainerPoint([{lat}, {lon}])")


def rows(page, selector):
    return [row.strip().replace("\n", "").split("\t") for row in page.texts(f"{selector} tr")]


def tooltip_at(page, lat, lon):
    page.move(**pixel(page, lat, lon))
    until(lambda: page.texts(".geodp-tip"))
    return page.js("document.querySelector('.geodp-tip bdi').textContent"), dict(rows(page, ".geodp-tip"))


def lightness(page, *places):
    until(lambda: page.js("[...document.querySelectorAll('.leaflet-tile')].every((tile) => tile.style.opacity == 1)"))
    picture = page.picture().convert("L")
    return [picture.getpixel((round(at["x"]), round(at["y"]))) for at in (pixel(page, *place) for place in places)]


def drawn_radius(js, selector):
    """Metres on the ground, from the pixels that a circle takes on the screen."""
    width, zoom, lat = js(
        f"[document.querySelector('{selector}').getBBox().width, {MAP}.getZoom(), {MAP}.getCenter().lat]"
    )
    return width / 2 * 40_075_017 * math.cos(math.radians(lat)) / 256 / 2**zoom


def viewport(page):
    return page.js(f"[{MAP}.getZoom(), {MAP}.getCenter().lat, {MAP}.getCenter().lng]")


def is_inside(box, width=1000, height=640):
    return box[0] >= 0 and box[1] >= 0 and box[2] <= width and box[3] <= height


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def middle(box):
    return {"x": (box[0] + box[2]) / 2, "y": (box[1] + box[3]) / 2}


# The radius


def test_the_slider_honours_within_and_a_larger_radius_always_looks_larger(show):
    page = show(maps.slider_map(lat=60, lon=10, privacy=PRIVACY, within=100, tiles=None))
    page.js("document.querySelector('[aria-label=Radius]').focus()")
    page.press(*["ArrowLeft"] * 6)
    widths = []
    for radius in (50, 70, 100, 150, 200, 300, 500, 700, 1000, 1500, 2000, 3000, 5000):
        (box,) = page.boxes(".geodp-accuracy-circle")
        assert is_inside(box)
        widths.append(box[2] - box[0])
        if radius in (500, 5000):
            epsilon = 4.7439 / radius
            assert drawn_radius(page.js, ".geodp-accuracy-circle") == pytest.approx(radius, rel=0.03)
            assert drawn_radius(page.js, ".geodp-protected-circle") == pytest.approx(100, abs=radius / 200)
            _, odds, wrong = next(row for row in rows(page, ".geodp-facts") if row[0] == "100 m")
            assert float(odds.strip("× ")) == pytest.approx(math.exp(100 * epsilon), rel=0.005)
            assert float(wrong.strip("%")) == math.floor(100 / (1 + math.exp(100 * epsilon)))  # a bound rounds down
        page.press("ArrowRight")
    assert all(smaller < larger for smaller, larger in itertools.pairwise(widths))


def test_only_a_distance_that_is_protected_is_called_so(show, cli):
    place = {"lat": 48, "lon": 2, "privacy": PRIVACY}
    drawn = maps.privacy_map(**place, within="2km", tiles=None)
    maps.privacy_map(**place, within=500, onto=drawn)
    for add in (maps.privacy_map, maps.slider_map, maps.report_map):
        add(**place, onto=drawn)
    page, legends = show(drawn), []
    for number in range(1, 6):
        page.click(f"nav button:nth-child({number})")
        legends.append(page.text(".geodp-body"))
    headlines = [re.search(r"(Protected|\w+ protection at).*", legend)[0] for legend in legends[:4]]
    assert headlines == ["No protection at 2 km", "Weak protection at 500 m", *["Protected distance: 100 m"] * 2]
    assert "places 100 m apart" in legends[4]
    assert "places 100 m apart" in " ".join(cli("calc", "--radius", "500m").stdout.split())


@only_chromium
def test_a_limit_is_drawn_with_its_price(show):
    privacy = Privacy.from_radius(500, limit=500)
    page = show(maps.privacy_map(lat=0, lon=0, privacy=privacy, within=100, tiles=None))
    drawn = [drawn_radius(page.js, f".geodp-{name}-circle") for name in ("limit", "accuracy", "protected")]
    assert drawn == pytest.approx([500, 413, 100], rel=0.03)
    price = re.search(r"chance of up to ([\d.]+)%", page.text(".geodp-panel"))
    assert float(price[1]) == pytest.approx(1.94, abs=0.05)
    assert page.boxes("input") == []


# Reports and tracks


@only_chromium
def test_reports_are_circles_and_never_pins(show):
    page = show(maps.report_map(lat=[60, 60.01, 60, np.nan], lon=[10, 10, 10, np.nan], privacy=PRIVACY, tiles=None))
    assert len(page.boxes("path.geodp-report")) == len(page.boxes(".leaflet-overlay-pane path")) == 2
    assert page.boxes(".leaflet-marker-icon") == []
    assert drawn_radius(page.js, ".geodp-report") == pytest.approx(500, rel=0.02)
    assert page.boxes(".leaflet-control-scale")


@only_chromium
def test_reports_of_a_crowd_have_their_own_radii(show):
    page = show(maps.report_map(lat=[60, 60.02], lon=[10, 10], radius_m=[400, 1200], privacy="300m", tiles=None))
    small, large = sorted(right - left for left, _, right, _ in page.boxes(".geodp-report"))
    assert large / small == pytest.approx(3, rel=0.05)
    assert "radius 400 m to 1.2 km" in page.text(".geodp-body")


@only_chromium
def test_true_positions_are_drawn_when_named_and_the_page_says_so(show):
    page = show(maps.report_map(lat=60, lon=10, true_lat=60.002, true_lon=10.001, privacy=PRIVACY, tiles=None))
    assert middle(*page.boxes(".geodp-true")) == pytest.approx(pixel(page, 60.002, 10.001), abs=2)
    assert "holds true positions" in page.text(".geodp-warning")


def test_a_track_is_a_line_with_its_start_end_and_waypoints_told_apart(tab, cli, tmp_path):
    def segment(*places):
        return "<trkseg>" + "".join(f'<trkpt lat="{lat}" lon="{lon}"/>' for lat, lon in places) + "</trkseg>"

    track = segment((10, 20), (10, 20.2), (10.1, 20.2)) + segment((10.3, 20.2), (10.3, 20.4))
    (tmp_path / "run.gpx").write_text(f'<gpx><wpt lat="10.2" lon="20.05"/><trk>{track}</trk></gpx>')
    cli("map", tmp_path / "run.gpx", "-o", tmp_path / "map.html", "--fuzzed", "--radius", "500m", "--offline")
    tab.open(tmp_path / "map.html")
    on_line, in_break, beside = lightness(tab, (10.05, 20.2), (10.2, 20.2), (10.2, 20.3))
    assert on_line < in_break == beside
    looks = set()
    for name, place in {"start": (10, 20), "end": (10.3, 20.4), "waypoint": (10.2, 20.05)}.items():
        assert middle(*tab.boxes(f".geodp-mark.geodp-{name}")) == pytest.approx(pixel(tab, *place), abs=2)
        style = f"getComputedStyle(document.querySelector('.geodp-mark.geodp-{name}'))"
        looks.add(tab.js(f"{style}.borderRadius + {style}.clipPath"))
    assert len(looks) == 3
    tab.move(**pixel(tab, 10.3, 20.4))
    assert until(lambda: tab.text(".geodp-tip")) == "End of track 1"


# Counts and flows


def test_hostile_names_stay_text(show, server):
    counts = strips(HOSTILE, notes=HOSTILE, measure=HOSTILE[0])
    words = {"title": " ".join(HOSTILE), "attribution": " ".join(HOSTILE)}
    drawn = maps.counts_map(counts, tiles=server.address + "/tiles/{z}/{x}/{y}", **words)
    page = show(maps.report_map(lat=0, lon=0, privacy=PRIVACY, regions=counts.regions, onto=drawn))
    assert [tooltip_at(page, 0.002, (x + 0.5) / 100)[0] for x in range(4)] == HOSTILE
    assert page.texts(".geodp-rows bdi") == HOSTILE[::-1]
    assert page.texts(".geodp-note:not(:empty)") == HOSTILE
    assert HOSTILE[0] in page.text(".geodp-what")
    assert page.js("document.title") == page.text("summary") == words["title"]
    assert page.text(".leaflet-control-attribution").endswith(words["attribution"])
    page.click("nav button", "Reports")
    assert page.js("[...document.querySelectorAll('.geodp-label bdi')].map((node) => node.textContent)") == HOSTILE
    assert page.boxes("img:not(.leaflet-tile)") == []


def test_every_figure_follows_the_switches(show):
    counts = strips("abc", reported=[4000, 1400, 100, 55], too_small=[False, True, False, False], measure="people")
    page = show(maps.counts_map(counts.with_truth([9] * 4), tiles=None))
    places = [(0.001, (x + 0.5) / 100) for x in range(3)]
    first, second, third = lightness(page, *places)
    assert first > second > third
    assert page.text(".geodp-what") == "Estimated people in each region"
    assert page.text(".geodp-outside") == "Outside all regions: 4,000 (3,990 to 4,020)."
    facts = {"Estimated": "1,400", "95% interval": "1,390 to 1,420", "Reported": "1,400", "Per km²": "1,137"}
    assert tooltip_at(page, *places[1]) == ("b", facts | {"Area": "1.23 km²"})
    assert "Too small for the noise" in page.text(".geodp-tip")

    page.click(".geodp-choice button", "Reported")
    first, second, third = lightness(page, *places)
    assert first < second < third
    assert page.text(".geodp-outside") == "Outside all regions: 55."
    assert rows(page, ".geodp-rows tbody") == [["a", "4,000"], ["b", "1,400"], ["c", "100"]]

    page.click(".geodp-choice button", "Per km²")
    assert page.text(".geodp-what") == "Reported people per km²"
    assert (
        page.texts(".geodp-label b")
        == [row[1] for row in rows(page, ".geodp-rows tbody")]
        == ["3,249", "1,137", "81.2"]
    )
    facts = {"Reported per km²": "81.2", "Estimated per km²": "2,193", "95% interval": "2,185 to 2,210"}
    assert tooltip_at(page, *places[2]) == ("c", facts | {"Reported in all": "100", "Area": "1.23 km²"})


@only_chromium
def test_means_are_called_means_and_may_be_negative_or_unknown(show):
    figures = {"reported": None, "estimate": [-40, np.nan, -9, -3], "low": [-90, np.nan, -20, -53]}
    counts = strips("abc", **figures, measure="mean value", is_mean=True)
    page = show(maps.counts_map(counts.with_truth([1, 2, 3, 4]), show_true=True, tiles=None))
    facts = {"Estimated": "-40", "95% interval": "-90 to 120", "True": "1", "Area": "1.23 km²"}
    assert tooltip_at(page, 0.001, 0.005) == ("a", facts)
    assert tooltip_at(page, 0.001, 0.015)[1]["Estimated"] == "unknown"
    assert page.text(".geodp-what") == "Estimated mean value in each region"
    assert page.texts(".geodp-choice button") == ["Estimated", "True"]
    page.move(5, 600)
    lowest, highest = lightness(page, (0.009, 0.005), (0.009, 0.025))
    assert lowest > highest + 50


def test_the_list_sorts_and_finds_and_a_focused_region_is_outlined_and_panned_to(show):
    drawn = maps.counts_map(strips(["Zone 10", "Málaga", "Zone 9"]), tiles=None)
    page = show(maps.report_map(lat=0, lon=0, privacy=PRIVACY, onto=drawn))
    assert rows(page, ".geodp-rows tbody")[0] == ["Zone 9", "2,700", "2,690 to 2,720"]
    for heading, order in (("Estimated", ["Zone 10", "Málaga", "Zone 9"]), ("Region", ["Málaga", "Zone 9", "Zone 10"])):
        page.click("th button", heading)
        assert page.texts(".geodp-rows bdi") == order

    def pan_away():
        page.js(f"void {MAP}.setView([0, 1], 14, {{animate: false}})")

    def assert_shown(name):
        (region,), outlines = page.boxes(f"path[aria-label='{name}']"), page.boxes(".geodp-outline")
        assert is_inside(region, width=page.boxes(".geodp-panel")[0][0])
        assert middle(outlines[-1]) == pytest.approx(middle(region), abs=2)
        assert region[2] - region[0] > 100 and page.text(".geodp-tip b") == name

    pan_away()
    page.click("input[type=search]")
    page.press(*"mala")
    assert page.texts(".geodp-rows bdi") == ["Málaga"]
    page.press("Enter")
    assert_shown("Málaga")

    pan_away()
    page.js("document.querySelector('.leaflet-container').focus()")
    stops = []
    while not page.js("document.activeElement.matches('path')"):
        page.press("Tab")
        stops.append(page.js("document.activeElement.textContent"))
        assert len(stops) < 25
    assert {"Counts", "Reports"} <= set(stops)
    assert_shown(page.js("document.activeElement.getAttribute('aria-label')"))


def test_the_busiest_regions_are_labelled_however_small_and_no_labels_overlap(show):
    corners = itertools.product(range(3), range(30))
    shapes = {f"Neighbourhood {x}-{y}": shapely.box(x / 100, y / 100, (x + 1) / 100, (y + 1) / 100) for x, y in corners}
    values = np.random.default_rng(0).permutation(len(shapes) + 1)
    page = show(maps.counts_map(Counts(Regions.of(shapes), None, values, values, values), tiles=None))
    assert list(shapes)[values[:-1].argmax()] in page.texts(".geodp-label bdi")
    labels = page.boxes(".geodp-label > div")
    assert len(labels) >= 6
    assert not any(overlap(a, b) for a, b in itertools.combinations(labels, 2))


def test_on_a_phone_tooltips_stay_in_view_and_the_legend_shows_that_it_scrolls(show):
    names = [f"A district with a very long name, number {number}" for number in range(6)]
    page = show(maps.counts_map(strips(names, notes=["A note. " * 30]), tiles=None), **PHONE)
    for lon in (0.001, 0.03, 0.059):
        tooltip_at(page, 0.005, lon)
        assert is_inside(*page.boxes(".geodp-tip"), **PHONE)
    (legend,) = page.boxes(".geodp-panel")
    assert is_inside(legend, 390, 350) and not any(overlap(legend, box) for box in page.boxes(".geodp-region"))
    assert page.texts(".geodp-more") == ["▾ Scroll for more"]
    for _ in range(5):
        if page.boxes(".geodp-more"):
            page.click(".geodp-more")
            page.js("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert page.boxes(".geodp-more") == []
    assert is_inside(page.boxes(".geodp-note", "A note")[0], 390, legend[3])


def test_flows_are_arrows_as_wide_as_they_are_large(show):
    estimate = np.array([[30.0, 0, 900, 0], [0, 0, 0, 70], [200, 0, 0, 0], [0, 0, 0, 0]])
    page = show(maps.counts_map(Flows(boxes("abc"), estimate.T, estimate, estimate * 0.9, estimate * 1.1), tiles=None))
    listed = [row for row in rows(page, ".geodp-rows tbody") if row[1] != "0"]
    assert [row[0] for row in listed] == ["a → c", "c → a", "b → (outside)", "a → a"]
    assert listed[0][1:] == ["900", "810 to 990"]
    assert len(page.boxes(".geodp-flow")) == 3

    # Each arrow bends to its right, so the eastward one crosses the middle south of the westward one.
    at, picture = pixel(page, 0.005, 0.015), page.picture().convert("RGB")
    is_blue = np.array([picture.getpixel((round(at["x"]), round(at["y"]) + down))[0] < 130 for down in range(-70, 71)])
    assert is_blue[85:].sum() > 3 * is_blue[:55].sum() > 0
    assert tooltip_at(page, 0.005 - 0.0018, 0.015) == (
        "a → c",
        {"Estimated": "900", "95% interval": "810 to 990", "Reported": "200"},
    )
    page.tap(**pixel(page, 0.009, 0.025))
    assert (page.texts(".geodp-rows bdi"), len(page.boxes(".geodp-flow"))) == (["a → c", "c → a"], 2)


@only_chromium
def test_a_click_shows_that_regions_flows_alone_and_the_page_says_which_are_not_drawn(show):
    estimate = np.array([[0, 0, 50, 900.0], [0, 0, 70, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
    regions = boxes(["Harlem", "East Harlem", "Inwood"])
    page = show(maps.counts_map(Flows(regions, estimate, estimate, estimate, estimate), tiles=None))
    assert "The 3 largest flows. Listed but not drawn: 1 of them, to or from outside" in page.text(".geodp-key")
    page.tap(**pixel(page, 0.009, 0.001))
    assert page.texts(".geodp-rows bdi") == ["Harlem → (outside)", "Harlem → Inwood"]
    page.click(".geodp-undo", "Only Harlem")
    assert len(page.texts(".geodp-rows bdi")) == 3


@only_chromium
def test_search_ignores_punctuation_and_accents(show):
    names = {"st johns": "St. John’s", "bedford stuy": "Bedford-Stuyvesant", "lodz": "Łódź", "o'hare": "O Hare"}
    page = show(maps.counts_map(strips(names.values()), tiles=None))
    for typed, name in names.items():
        page.page.fill("input[type=search]", typed)
        assert page.texts(".geodp-rows bdi") == [name]


def bar_heights(page):
    return [bottom - top for _, top, _, bottom in page.boxes(".geodp-bars i")]


def test_groups_have_a_slider_in_their_order_and_a_chart_of_the_chosen_region(show):
    estimate = np.array([[100.0, 400, 200], [300, 400, 0], [0, 0, 0]])
    days = {"groups": ("Monday", "Tuesday", "Friday"), "by": "weekday"}
    page = show(maps.counts_map(GroupCounts(boxes("ab"), estimate, estimate, estimate, estimate, **days), tiles=None))
    assert page.text(".geodp-caption").split() == ["weekday:", "Tuesday", "All:", "800"]
    assert bar_heights(page) == pytest.approx([28, 56, 14], abs=1)
    shades = []
    for key, listed in (("ArrowRight", {"a": "200", "b": "0"}), ("ArrowLeft", {"a": "400", "b": "400"})):
        page.js("document.querySelector('[aria-label=weekday]').focus()")
        page.press(key)
        assert {row[0]: row[1] for row in rows(page, ".geodp-rows tbody")} == listed
        shades += lightness(page, (0.001, 0.005))
    assert shades[0] > shades[1]  # one scale for all groups, on which 200 is paler than 400
    page.tap(**pixel(page, 0.001, 0.005))
    assert bar_heights(page) == pytest.approx([14, 56, 28], abs=1)


@only_chromium
def test_a_page_has_a_language_allows_pinch_zoom_and_explains_its_terms(show):
    page = show(maps.counts_map(strips("ab"), tiles=None))
    assert page.js("document.documentElement.lang") == "en"
    assert not re.search("scalable|maximum", page.js("document.querySelector('[name=viewport]').content"))
    assert [text.split()[0] for text in page.texts(".geodp-terms")] == ["Reported", "Estimated"]


def test_the_page_of_true_places_asks_no_server_and_keeps_its_labels_as_text(visit, tmp_path):
    lat, lon = np.r_[np.linspace(48, 48.01, 30), 52], np.full(31, 2.0)
    labels = [*HOSTILE, *"x" * 27]
    (tmp_path / "places.html").write_text(places_page(lat, lon, labels, 500, (lat, lon + 0.01)), encoding="utf-8")
    page = visit(tmp_path / "places.html")
    assert sorted(page.locator(".leaflet-tooltip").all_text_contents()) == sorted(labels)
    assert page.evaluate(f"{MAP}.getBounds().contains([52, 2])")
    assert "Do not share" in page.inner_text(".geodp-body") and page.requests == []


@only_chromium
def test_holes_overlaps_and_the_antimeridian(show):
    ring = shapely.box(179, -1, 181, 1).difference(shapely.box(179.2, -0.2, 179.6, 0.2))
    regions = Regions.of({"small": shapely.box(-179.6, -0.2, -179.2, 0.2), "ring": ring})
    page = show(maps.counts_map(Counts(regions, None, [0, 900, 0], [0] * 3, [0] * 3), tiles=None))
    assert viewport(page)[0] > 7
    hole, outside = lightness(page, (0, 179.4), (0, 178.98))
    assert hole == outside
    names = [tooltip_at(page, *place)[0] for place in ((0.6, 179.5), (0.6, 180.5), (0.1, 180.5))]
    assert names == ["ring", "ring", "small"]


@only_chromium
def test_thousands_of_cells_keep_their_tooltips_and_can_be_found(show):
    cells = Regions.squares(100, over=Regions.circle(lat=50, lon=8, radius=2500))
    values = np.arange(len(cells) + 1)
    page = show(maps.counts_map(Counts(cells, None, values, values, values), tiles=None))
    centre = shapely.centroid(cells.shapes[900])
    name, facts = tooltip_at(page, centre.y, centre.x)
    assert (name, facts["Estimated"]) == (cells.names[900], "900")
    assert f"And {len(cells) - 100:,} more" in page.text(".geodp-list")
    page.click("input[type=search]")
    page.press(*cells.names[900])
    assert cells.names[900] in page.texts(".geodp-rows bdi")


# Density


@pytest.mark.parametrize(("tab", "lat", "lon"), [("firefox", 40, -74), ("chromium", -70, 179.995)], indirect=["tab"])
def test_density_is_drawn_where_it_is_on_each_side_of_the_divider(show, lat, lon):
    def step(north, east):
        start = np.broadcast_arrays(lon, lat, north)[:2]
        x, y, _ = Geod(ellps="WGS84").fwd(*start, np.degrees(np.arctan2(east, north)), np.hypot(north, east))
        return y, x

    def dark():
        return [value < 120 for value in lightness(page, *corners)]

    def drag_divider(to):
        page.js(f"Object.assign(document.querySelector('.geodp-divider input'), {{value: {to}}}).oninput()")

    north, east = (axis.ravel() * 100.0 for axis in np.mgrid[-10:10, -10:10])
    density = given_density(*step(north, east), np.where(north < 0, 50.0, 0), np.where(north < 0, 0, 50.0))
    page = show(maps.density_map(density, tiles=None))
    lats, lons = step(np.array([500, 500, -500, -500]), np.array([-300, 300, -300, 300]))
    corners = list(zip(lats, lons % 360 if lon > 0 else lons, strict=True))
    assert dark() == [False, True, True, False]
    page.js(f"void {MAP}.panBy([160, 0], {{animate: false}})")  # the eastern two pass under the divider
    assert dark() == [False, False, True, True]
    drag_divider(0)
    assert dark() == [True, True, False, False]
    drag_divider(1000)
    page.click(".geodp-choice button", "Estimated")
    assert dark() == [True, True, False, False]
    page.move(**pixel(page, *corners[2]))
    assert page.texts("td + td") == ["5,000", "0"]


@only_chromium
def test_stray_reports_do_not_shrink_the_city(show):
    lat, lon = np.r_[np.linspace(40.7, 40.8, 98), 0, 0], np.r_[np.linspace(-74, -73.9, 98), 0, 0]
    page = show(maps.density_map(given_density(lat, lon, np.ones(100), np.ones(100)), tiles=None))
    assert viewport(page)[0] > 11
    assert "2% of the total lies far" in page.text(".geodp-body")


@only_chromium
def test_a_million_reports_make_a_page_under_5_mb(show, tmp_path):
    rng = np.random.default_rng(0)  # spread over a continent, each in a cell of its own: the largest page there is
    lat, lon, ones = rng.uniform(30, 50, 10**6), rng.uniform(-120, -70, 10**6), np.ones(10**6)
    drawn = maps.density_map(given_density(lat, lon, ones, ones), tiles=None)
    page = show(maps.report_map(lat=lat, lon=lon, privacy=PRIVACY, onto=drawn))
    assert (tmp_path / "map.html").stat().st_size < 5_000_000
    inside, outside = lightness(page, (40, -105), (52, -105))
    assert inside < outside - 30
    page.click("nav button", "Reports")
    assert len(page.boxes(".geodp-report")) == 300


# The page and its base map


def all_views(**options):
    counts, place = strips("ab"), {"lat": 0.005, "lon": 0.01, "privacy": PRIVACY}
    drawn = maps.counts_map(counts, **options)
    maps.density_map(geodp.estimate_density(**place), regions=counts.regions, onto=drawn)
    for add in (maps.report_map, maps.privacy_map, maps.slider_map):
        add(**place, onto=drawn)
    return drawn


def test_the_page_keeps_its_zoom_between_views_over_a_base_map(show, server):
    server.paths.clear()
    page = show(all_views(tiles=server.address + "/tiles/{z}/{x}/{y}.png"))
    assert until(lambda: page.boxes("img.leaflet-tile-loaded"))
    assert any(re.fullmatch(r"/tiles/15/\d+/\d+\.png", path) for path in server.paths)
    page.js(f"void {MAP}.setView([0.002, 0.017], 16.5, {{animate: false}})")
    chosen = viewport(page)
    for detour in ("Density", "Reports", "Radius"):
        page.click("nav button", detour)
        assert detour == "Radius" or viewport(page) == pytest.approx(chosen, abs=2e-5)
    page.click("nav button", "Counts")
    assert viewport(page) == pytest.approx(chosen, abs=2e-5)
    assert page.text(".geodp-warning") == ""
    assert page.text(".leaflet-control-attribution").endswith("Tiles: 127.0.0.1")


def test_the_page_says_when_the_base_map_failed_and_when_no_report_is_near(show, server):
    far = geodp.estimate_density(lat=[5, 5.001], lon=[5, 5], privacy=PRIVACY).counts(boxes("ab"))
    page = show(maps.counts_map(far, tiles=server.address + "/gone/{z}/{x}/{y}.png"))
    assert until(lambda: page.text("[role=status]")).startswith("The base map failed to load.")
    assert "No report is in or near any region" in page.text(".geodp-warning")
    assert page.js("document.title") == "2 positions, 2 regions"


def test_without_tiles_no_view_makes_a_request(show_in_chromium):
    page = show_in_chromium(all_views(tiles=None))
    for button in page.locator("nav button").all():
        button.click()
        page.get_by_label("Zoom in").click()
    assert page.locator("nav button").count() == 5
    assert page.locator(".geodp-region, .geodp-report, .geodp-squares").count() == 0
    assert page.requests == []


@pytest.mark.parametrize(
    ("choice", "address", "words"),
    [
        ({}, r"https://sgx\.geodatenzentrum\.de/.*/15/\d+/\d+\.png", r"© BKG \(20\d\d\) dl-de/by-2-0, Datenquellen"),
        ({"lat": 40, "lon": -74}, r"https://sgx\.geodatenzentrum\.de/.*/12/\d+/\d+\.png", "© BKG"),
        ({"tiles": "OpenStreetMap"}, r"https://tile\.openstreetmap\.org/.*", "may refuse a page.*© OpenStreetMap"),
        ({"tiles": "Esri.WorldGrayCanvas"}, r"https://server\.arcgisonline\.com/.*", "Powered by Esri"),
        ({"tiles": "https://tiles.example/{z}/{x}/{y}.png?key=a&b='"}, r"https://tiles\.example/.*", "tiles.example"),
    ],
)
def test_with_tiles_only_their_server_is_asked_and_it_is_credited(show_in_chromium, choice, address, words):
    page = show_in_chromium(maps.report_map(**{"lat": 48, "lon": 2, "privacy": "1km"} | choice))
    page.wait_for_selector("img.leaflet-tile-loaded")
    assert page.requests
    assert all(re.fullmatch(address, request) for request in page.requests)
    assert re.search(words, page.inner_text("body"), re.DOTALL)


def test_views_mix_with_folium_both_ways(show_in_chromium):
    theirs = folium.Map(location=[48, 2], zoom_start=11, tiles=None)
    page = show_in_chromium(maps.report_map(lat=48.01, lon=2, privacy=PRIVACY, onto=theirs))
    assert (page.locator(".geodp-report").count(), page.evaluate(f"{MAP}.getZoom()")) == (1, 11)
    ours = maps.report_map(lat=48, lon=2, privacy=PRIVACY, tiles=None)
    ours._repr_html_()  # shown once before the marker is added, as in a notebook
    page = show_in_chromium(ours.add_child(folium.Marker([48, 2])))
    assert page.locator(".leaflet-marker-icon").count() == 1
    assert any("jquery" in address for address in page.requests)


def test_a_map_laid_out_while_hidden_finds_its_place_when_shown(visit, tmp_path):
    drawn = maps.report_map(lat=48, lon=2, privacy=PRIVACY, tiles=None)
    (tmp_path / "cell.html").write_text(f"<main hidden>{drawn._repr_html_()}</main>", encoding="utf-8")
    page = visit(tmp_path / "cell.html")
    page.evaluate("document.querySelector('main').hidden = false")
    until(lambda: page.frames[1].evaluate("document.querySelector('.geodp-report').getBBox().width > 300"))
    assert drawn_radius(page.frames[1].evaluate, ".geodp-report") == pytest.approx(500, rel=0.02)


def test_the_embedded_leaflet_is_its_makers_release():
    code = (files("xstatic.pkg.leaflet") / "data" / "leaflet.js").read_bytes()
    assert hashlib.sha256(code).hexdigest() == "5819285cec137b229c94e1ee5ad73e8b6b84345a4367d60f75fe477fe0fb7b03"


def test_on_a_phone_the_default_credit_covers_neither_the_scale_nor_the_divider(show, server):
    drawn = maps.density_map(geodp.estimate_density(lat=48, lon=2, privacy=PRIVACY))
    next(iter(drawn._children.values())).tiles = server.address + "/tiles/{z}/{x}/{y}.png"
    page = show(drawn, **PHONE)
    (credit,) = page.boxes(".leaflet-control-attribution", "BKG")
    assert not any(overlap(credit, *page.boxes(name)) for name in (".leaflet-control-scale", ".geodp-divider input"))
