"""The receipt of a release: where it lies, how it is read, and what it says."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from geodp.atomic_write import RECEIPT
from geodp.release.claims import Calls, summarise
from geodp.release.facts import Facts

_OF_A_LAKE = ".geodp"  # ends the name of the folder, beside a partitioned table, that holds its receipts


@dataclass(frozen=True, kw_only=True)
class Receipt(Facts):
    """What a release did, and what it promises. ``print(receipt)`` says it in words. It is safe to publish.

    Attributes
    ----------
    privacy : Privacy or None
        As it was asked for. Under "trace" only its radius was used, and under "exact" there is none.
    policy, policy_reason : str
    decimals : int
        Number of decimal places to which the reports are rounded.
    step, every, round_time, timezone
        In seconds: between the knots of "trace", between a user's kept rows, and to which times were rounded down on
        the clock of that zone.
    key_kept, series
        Whether the key outlasts the run; and, for a key that was given, a public name that tells it from others.
    made, period
        The date of the release, and its first and last published time, as ISO 8601 text in UTC.
    releases, files, rows, reports, missing : int
        What was written, and the rows among those that have no report.
    is_folder, file_names_kept, strict, one_user : bool
        Whether a folder was written, whether its files bear their inputs' names, and those two options.
    shuffled, order_leaks : bool
        Whether the rows were shuffled; and whether their order tells of their positions, and was kept on request.
    skipped : mapping
        Why rows or files were left out, and how many.
    pairs, crs, user, user_from, user_kind, time, times, row_id, radius_column
        The roles of the columns, and what a user is, such as "scooter". The last holds each row's own radius in metres.
    input_crs : str or None
        The CRS in which the input was read, where `crs` is that of the output. None is WGS 84.
    kept, pseudonymized, rounded, widened, free_text : tuple of str
        Columns released as they were, replaced, coarsened, raised by the radius, and released as unread text.
    dropped, overruled : mapping
        The columns that were left out, and why; and those that were released on request, with what speaks against it.
    omitted : tuple of str
        Other content that was seen and not carried over.
    zones, crowd, inside : mapping or None
        The sizes in metres and the bounds of those options. They hold no position.
    worst_reports, most_reports, worst_reports_per_day : int or None
        The most that one user has. Under "sticky" the first counts distinct reports, and the second all.
    worst_is_exact : bool
        False where those are upper bounds.

    Examples
    --------
    >>> receipt = Receipt.load({"version": 3, "policy": "sticky", "privacy": {"epsilon": 0.01, "limit_m": None}})
    >>> round(receipt.radius, -1)
    510.0
    """

    _release: Path | None = field(default=None, repr=False, compare=False)  # the file or folder, where it is known
    _starts_at_home: bool = field(default=False, repr=False, compare=False)  # told to the owner, and never stored

    @classmethod
    def load(cls, receipt: "Self | Mapping[str, Any] | str | os.PathLike[str]") -> Self:
        """Read a receipt of any version.

        Parameters
        ----------
        receipt : path, mapping or Receipt
            Its file, or the JSON that the file holds.
        """
        from geodp.release import stored_receipts

        return receipt if isinstance(receipt, cls) else stored_receipts.read(cls, receipt)

    @classmethod
    def beside(cls, output: str | os.PathLike[str]) -> Self | None:
        """Read the receipt of a fuzzed file or folder; None if there is none.

        Parameters
        ----------
        output : path
            The fuzzed file or folder. For a folder that holds several releases, their receipts are merged.
        """
        from geodp.release import stored_receipts

        if str(output) == "-":
            return None
        own = _receipt_of(output := Path(output))
        paths = [own] if own else stored_receipts.within(output, _receipt_of)
        return replace(cls.merge([*map(cls.load, paths)]), _release=output) if paths else None

    @classmethod
    def merge(cls, receipts: Sequence[Self]) -> Self:
        """One receipt for several releases or batches, whose totals are upper bounds for all of them together.

        Parameters
        ----------
        receipts : list of Receipt
            They must have the same noise, as those of one `geodp.Job` do.
        """
        from geodp.release import stored_receipts

        return stored_receipts.merge(receipts)

    def statement(self) -> str:
        """A page of Markdown to publish: what was done, what is proven and of what, and what is not protected."""
        from geodp.release.statement import write_statement

        return write_statement(self, self._release)

    def __str__(self) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # a column's name may not fit a Windows pipe
        text = "\n".join(summarise(self, Calls(find="geodp zone find" if self._starts_at_home else "")))
        return text.encode(encoding, "backslashreplace").decode(encoding)


def _named(path: Path, suffix: str) -> Path:
    named = path if path.name not in ("", "..") else path.resolve()
    return named.with_name(named.name + suffix)


def _outside_its_lake(path: Path) -> Path:
    """The same place in a folder beside the partitioned table that `path` is part of, if it is part of one."""
    parts = path.parts if path.is_dir() or not path.suffix else path.parts[:-1]
    first = next((at for at, part in enumerate(parts) if "=" in part[1:]), None)
    return path if not first else _named(Path(*parts[:first]), _OF_A_LAKE).joinpath(*path.parts[first:])


def receipt_path(output: Path) -> Path:
    """Where the receipt of a file or folder lies: beside it, but outside a lake, whose readers take every file."""
    return _named(_outside_its_lake(output), RECEIPT)


def _receipt_of(output: Path) -> Path | None:
    return next((path for path in (receipt_path(output), _named(output, RECEIPT)) if path.is_file()), None)
