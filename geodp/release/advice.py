"""What the adviser says of a release. A default release never comes here.

Only `--no-strict` lets it add a column. Otherwise it takes columns away, or speaks.
"""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from geodp.columns import Found, label, read_pair
from geodp.noise.privacy import Privacy
from geodp.release.facts import Facts
from geodp.release.gate import NOT_NAMED, Gate, Named, make_gate
from geodp.release.settings import Settings
from geodp.release.statement import details
from geodp.screen import advise, reasons
from geodp.units import listed

HARMLESS = f"{NOT_NAMED}, and looks harmless"


def advised_gate(
    found: Found, named: Named, job: Settings, privacy: Privacy, unreadable: Sequence[str]
) -> tuple[Gate, dict[str, str], tuple[str, ...], list[str]]:
    """The gate; what speaks against the named columns; the columns of free text; and warnings."""
    names, positions = found.sample.column_names, [read_pair(found.sample, pair) for pair in found.columns.pairs]
    advice = advise(found.sample, positions, found.columns, privacy)
    unsafe = advice.unsafe | dict.fromkeys(unreadable, "holds objects that cannot be read")
    harmless = [name for name in names if name not in unsafe]
    # The adviser judges a column against the noise. It knows nothing of a crowd's cells, or of what a zone hid.
    doubt = "can split a crowd" if job.crowd else "" if job.zones is None else "may tell of what a zone hides"
    gate = make_gate(found, named, job, () if job.strict or doubt else harmless)

    listed_only = {name: unsafe[name] for name in named.only if name in unsafe and name in gate.unchanged}
    listed_only = {name: why for name, why in listed_only.items() if name not in named.keep}
    views = {name: unsafe.get(name, doubt or HARMLESS) for name, why in gate.dropped.items() if why == NOT_NAMED}
    gate = replace(gate, dropped={**gate.dropped, **views}, advice=advice if gate.on_trust else None)
    gate = gate.without(listed_only)

    overruled = {name: unsafe[name] for name in gate.unchanged if name in unsafe}
    warnings = [f"{label(names, name)} is kept as you asked, but it {why}." for name, why in overruled.items()]
    warnings += [
        f"{label(names, name)} is dropped although --only lists it: it {why}. To release it, add --keep."
        for name, why in listed_only.items()
    ]
    for name in named.pseudonymize:
        if name in gate.columns and unsafe.get(name) not in (None, reasons.IDENTIFIES, reasons.NAMES_SOMETHING):
            overruled[name] = "groups the rows by place"
            warnings.append(
                f"{label(names, name)} is pseudonymised, but it {unsafe[name]}: rows of one place keep one pseudonym, "
                "and the mean of their reports undoes the noise. Leave it out."
            )
    if keys := [label(names, name) for name in gate.unchanged if name in advice.joinable]:
        warnings.append(
            f"anyone with another copy of the data can join on {listed(keys, 4)}, being unique per row. "
            "--pseudonymize replaces such a column."
        )
    return gate, overruled, tuple(name for name in gate.unchanged if name in advice.free_text), warnings


def dry_run_lines(receipt: Facts) -> Iterator[str]:
    """The plan, with the adviser's view of each column and a line to copy."""
    noise, *_, columns = details(receipt)
    files = f" in {receipt.files:,} files" if receipt.files > 1 else ""
    yield from (f"Nothing was released. The plan, from the first rows{files}:", noise, columns)
    if receipt.shuffled:
        yield "The rows will be shuffled, since their order tells where they are."
    if harmless := [name for name, why in receipt.dropped.items() if why == HARMLESS]:
        keep = shlex.join(word for name in harmless for word in ("--keep", name))
        yield f"To release those that look harmless, check them yourself, and add:\n  {keep}"
