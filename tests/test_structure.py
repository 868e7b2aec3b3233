import ast
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from logs import make_log

import geodp

ROOT = Path(geodp.__file__).parent
SOURCES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.rglob("*.py"))
}
LAYERS = """errors keywords units tables atomic_write noise state formats columns regions synthetic screen ground points
release counts provider aggregate maps audit comparison places cli __main__"""


def imports(module):
    """The modules of geodp that one imports, anywhere in it."""
    nodes = [ast.parse(SOURCES[module].read_text(encoding="utf-8"))]
    for node in nodes:
        nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("geodp"):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


def test_imports_point_down_the_layers_and_form_no_cycle():
    graph = {module: set(imports(module)) - {"geodp"} for module in SOURCES if module != "geodp"}
    layer = {module: LAYERS.split().index(module.split(".")[1].replace("crs", "noise")) for module in graph}
    assert [(module, used) for module in graph for used in graph[module] if layer[used] > layer[module]] == []
    graphlib.TopologicalSorter(graph).prepare()


def listed_under(heading):
    """The modules that a section of the page for auditors names."""
    page = (ROOT.parent / "docs/architecture.md").read_text("utf-8")
    names = re.findall(r"`([\w/]+)\.py`", page.partition(f"## {heading}\n")[2].partition("\n#")[0])
    return {f"geodp.{name.replace('/', '.')}".removesuffix(".__init__") for name in names}


def lines_of(modules):
    return sum(len(SOURCES[name].read_text("utf-8").splitlines()) for name in modules)


@pytest.mark.parametrize(("without", "policy"), [([], "trace"), (["time"], "sticky"), (["user"], "independent")])
def test_a_default_release_loads_no_adviser_and_at_most_8000_lines(tmp_path, without, policy):
    make_log().drop(columns=without).to_csv(tmp_path / "log.csv", index=False)
    code = "import atexit, sys, geodp.cli; atexit.register(lambda: print(*sys.modules)); geodp.cli.main()"
    command = [sys.executable, "-c", code, "fuzz", tmp_path / "log.csv", "-o", tmp_path / "out.csv", "--radius", "500m"]
    loaded = SOURCES.keys() & subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert geodp.Receipt.beside(tmp_path / "out.csv").policy == policy
    assert "geodp.release.gate" in loaded and not [name for name in loaded if name.startswith("geodp.screen")]
    assert lines_of(loaded) <= 8_000


def test_a_release_keeps_to_the_files_that_an_auditor_is_told_of():
    trusted, beside = listed_under("What must be trusted"), listed_under("What stands beside it")
    assert lines_of(trusted) <= 3_500
    core = {name for name in SOURCES if name.startswith(("geodp.noise.", "geodp.release."))}
    assert core - trusted == beside
    # Rows for the output are made, drawn and written nowhere else.
    calls = re.compile(r"(?<!def )\bwrite_pair\(|formats\.write\(|\.assemble\(|policy\.reports\(|Gate\(")
    assert {name for name in core if calls.search(SOURCES[name].read_text("utf-8"))} <= trusted


def test_all_randomness_comes_from_one_module():
    draws = re.compile(r"urandom|^\s*(import|from) (random|secrets|uuid)\b|\brandom\.(?!Generator)\w+\(", re.MULTILINE)
    assert [name for name, path in SOURCES.items() if draws.search(path.read_text("utf-8"))] == ["geodp.noise.keys"]


def public_callables():
    for module in (geodp, geodp.maps, geodp.audit, geodp.aggregate, geodp.synthetic):
        for thing in (getattr(module, name) for name in module.__all__):
            if inspect.isfunction(thing):
                yield thing
            elif inspect.isclass(thing) and not issubclass(thing, BaseException):
                yield thing
                members = inspect.getmembers(thing, lambda m: inspect.isfunction(m) or inspect.ismethod(m))
                yield from (member for name, member in members if not name.startswith("_"))


def test_help_documents_every_public_argument():
    missing = []
    for thing in public_callables():
        text = inspect.getdoc(thing) or ""
        entries = re.split(r"^(?:Parameters|Attributes)\n-+\n", text, maxsplit=1, flags=re.MULTILINE)[1:]
        heads = re.findall(r"^(\S[^:\n]*?)(?: :.*)?$", "".join(entries), re.MULTILINE)
        documented = {name.strip(" *") for head in heads for name in head.split(",")}
        arguments = {name for name in inspect.signature(thing).parameters if name != "self" and name[0] != "_"}
        if not text or arguments - documented:
            missing.append((thing.__qualname__, sorted(arguments - documented)))
    assert missing == []
