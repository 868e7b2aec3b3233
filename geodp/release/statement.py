"""All that a receipt says: as a privacy statement in Markdown, and as lines for a terminal."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from geodp.atomic_write import RECEIPT
from geodp.release.claims import SHUFFLED, claims, sentence, skipped_rows
from geodp.release.facts import Facts
from geodp.tables import text_table
from geodp.units import format_distance, format_period, plural, round_up

_SPENT = "**Total privacy spent:**"


def write_statement(receipt: Facts, release: Path | None) -> str:
    """`release` is the file or folder, where it is known, whose hashes are then listed."""
    sections = {
        "What was done": _done(receipt),
        "What is proven": _proven(receipt),
        "What is not protected": _not_protected(receipt),
        "How to count from the file": _counting(receipt),
    }
    if release and release.exists():
        sections["The files"] = _files(release)
    pages = (f"## {title}\n\n" + "\n\n".join(paragraphs) for title, paragraphs in sections.items())
    return "\n\n".join(["# Privacy statement", *pages]) + "\n"


def details(receipt: Facts) -> Iterator[str]:
    """All that the short summary leaves out."""
    wording = claims(receipt)
    yield f"Noise: {receipt.policy}, because {receipt.policy_reason}. {wording.method}"
    yield from (f"For {unit}: {text}" for unit, text in wording.proven.items())
    yield from (f"Risk: {text}" for text in wording.risks)
    if skipped := skipped_rows(receipt, len(receipt.skipped)):
        yield skipped
    if receipt.omitted:
        yield f"Not carried over: {', '.join(receipt.omitted)}."
    yield from ("", text_table(("column", "treatment"), column_fates(receipt).items(), names=2))


def column_fates(receipt: Facts) -> dict[str, str]:
    """Every column, and what becomes of it."""
    fates = {name: "fuzzed" if receipt._policy.adds_noise else "exact" for pair in receipt.pairs for name in pair}
    fates |= dict.fromkeys(receipt.kept, "released as it is")
    fates |= dict.fromkeys(receipt.free_text, "released as it is: free text that nobody read")
    fates |= dict.fromkeys(receipt.rounded, f"rounded down to {format_period(receipt.round_time or 1)}")
    fates |= dict.fromkeys(receipt.widened, "widened to cover the noise")
    fates |= dict.fromkeys(receipt.pseudonymized, "replaced by pseudonyms")
    return fates | {name: f"left out: {why}" for name, why in receipt.dropped.items()}


def _text(text: object) -> str:
    """Text from the receipt, such as a column's name, that Markdown shows and does not obey."""
    return re.sub(r"[\\`*\[\]<>|&#!~$@]|:(?! )|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(text).split()))


def _texts(texts: Iterable[str]) -> str:
    return ", ".join(map(_text, texts))


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _done(receipt: Facts) -> Iterator[str]:
    files = f" in {receipt.files:,} files" if receipt.files > 1 else ""
    what = "This release has" if receipt.releases == 1 else f"These {receipt.releases:,} releases together have"
    yield (
        f'{what} {plural(receipt.rows, "row")}{files}, made with geodp under its "{receipt.policy}" policy. '
        "A *position* is where someone was, and a *report* is what the file says. "
        f"{claims(receipt, _texts).method}"
    )
    steps = [f"Date of the {'release' if receipt.releases == 1 else 'last release'}: {_text(receipt.made)}."] * bool(
        receipt.made
    )
    if receipt.period:
        first, last = (_text(time.replace("T", " ")).replace("\\:", ":") for time in receipt.period)
        steps.append(f"Period covered: {first} to {last}. A time without a zone is taken as UTC.")
    steps += [SHUFFLED] * receipt.shuffled
    if zones := receipt.zones:
        whose = "The positions of its own users" if zones.get("by_user") else "All positions"
        steps.append(
            f"A zone, a circle with a radius of {format_distance(zones['radius_m'])} or more, lies around each private "
            f"place, off-centre at random. {whose} in it were removed first, along with the distances, durations and "
            "counters that were found to tell of them."
        )
    if period := receipt.every and format_period(receipt.every):
        steps.append(f"Only each {_text(receipt.user_kind)}'s earliest position in every {period} was kept.")
    if crowd := receipt.crowd:
        point = "a point, drawn at random from where people live, in" if crowd.get("spread") else "the point of"
        steps.append(
            f"Each report then became {point} one of {plural(crowd['cells'], 'public cell')}, made from a "
            f"population layer whose SHA-256 is {_text(crowd['layer_sha256'])}. That moves it further than the noise "
            f"did: its own 95% radius, in metres, is in the column {_text(receipt.radius_column)}."
            + " Each further position of a row has a like column."
            * (receipt._worst.per_row > 1)
        )
    if receipt.inside:
        steps.append(
            "Reports that fell outside a public area were then moved to its edge, which can take them further from "
            "their positions, or left empty if far from it."
        )
    steps += [f"Left out: {_text(why)} ({count:,})." for why, count in receipt.skipped.items()]
    steps += [f"Not carried over: {_texts(receipt.omitted)}."] * bool(receipt.omitted)
    if steps:
        yield _bullets(steps)
    rows = (f"| {_text(name)} | {_text(fate)} |" for name, fate in column_fates(receipt).items())
    yield "\n".join(["| column | treatment |", "|---|---|", *rows])


def _proven(receipt: Facts) -> Iterator[str]:
    secrets = "the secret key and the true data" if receipt._policy.adds_noise else "the true data"
    yield f"Each bound is about the reports alone, and holds against anyone who lacks {secrets}."
    yield _bullets([f"**For {unit}.** {text}" for unit, text in claims(receipt, _texts).proven.items()])
    if receipt.releases > 1 and (total := receipt.total_epsilon):
        yield f"{_SPENT} ε = {round_up(total):g} per metre at most, for the worst-off user over all the releases."
    elif receipt.releases > 1 and receipt.series:
        yield f"{_SPENT} the releases share one key, so each bound holds for all of them together."
    if receipt._policy.follows_rows and not receipt._worst.is_named:
        yield (
            "If each row is a different person's, the bound for a row is that person's whole guarantee. For a person "
            "with several rows, each row's ε adds up."
        )


def _not_protected(receipt: Facts) -> Iterator[str]:
    lines = list(map(sentence, claims(receipt, _texts).risks))
    lines += [
        f"The number of rows{'' if receipt.shuffled else ', their order,'} and which of them lack a position show."
    ]
    if not receipt.strict:
        lines += ["The other columns were screened for the position, but that is best effort and no part of the proof."]
    if receipt.pseudonymized:
        lines.append("Pseudonyms hide names, and still link the rows that share one.")
    yield _bullets(lines)


def _counting(receipt: Facts) -> Iterator[str]:
    if not receipt._policy.adds_noise:
        yield "The positions are exact, so count them as they are. Counts near a zone are too low."
        return
    yield (
        "Noise carries reports over borders, so plain counts are too low for busy areas and too high for quiet ones. "
        "Keep the receipt (the file ending in `.geodp.json`) beside the data, and run:"
    )
    layer = " --population LAYER" + " --inside AREA" * bool(receipt.inside) if receipt.crowd else ""
    radius = receipt.crowd["median_radius"] if receipt.crowd else receipt.radius
    yield f"    geodp count RELEASE --regions REGIONS.geojson{layer}"
    yield (
        "It gives an estimate and a 95% interval for each region. Regions much narrower than "
        f"{format_distance(float(f'{2 * radius:.1g}'))} cannot be counted well."
        + " Counts near a zone are too low."
        * bool(receipt.zones)
    )


def _files(release: Path) -> Iterator[str]:
    root = release if release.is_dir() else release.parent
    paths = sorted(release.rglob("*")) if release.is_dir() else [release]
    rows = []
    for path in paths:
        name = path.relative_to(root).as_posix()
        if path.is_file() and not name.endswith(RECEIPT) and (path == release or "/." not in f"/{name}"):
            with path.open("rb") as file:
                rows.append(f"| {_text(name)} | {hashlib.file_digest(file, 'sha256').hexdigest()} |")
    yield "\n".join(["| file | SHA-256 |", "|---|---|", *rows])
