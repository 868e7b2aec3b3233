"""What a receipt records, and its stored form. It is published, so it holds no key, path, position or id."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from geodp.noise.policies import Exposure, Policy, make_policy
from geodp.noise.privacy import Privacy

VERSION = 3
ASKED = "you asked for it"


@dataclass(frozen=True, kw_only=True)
class Facts:
    """The fields of a `geodp.Receipt`, which describes each."""

    privacy: Privacy | None
    policy: str
    policy_reason: str = ASKED
    decimals: int = 5
    step: int | None = None
    key_kept: bool = False
    series: str | None = None
    made: str | None = None
    period: tuple[str, str] | None = None
    releases: int = 1
    files: int = 1
    is_folder: bool = False
    file_names_kept: bool = False
    rows: int = 0
    reports: int = 0
    missing: int = 0
    skipped: Mapping[str, int] = field(default_factory=dict)
    shuffled: bool = False
    order_leaks: bool = False
    pairs: tuple[tuple[str, str], ...] = ()
    crs: str | None = None
    input_crs: str | None = None
    user: str | None = None
    user_from: str | None = None
    user_kind: str = "person"
    one_user: bool = False
    time: str | None = None
    times: tuple[str, ...] = ()
    row_id: str | None = None
    radius_column: str | None = None
    every: float | None = None
    round_time: float | None = None
    timezone: str | None = None
    strict: bool = False
    kept: tuple[str, ...] = ()
    pseudonymized: tuple[str, ...] = ()
    rounded: tuple[str, ...] = ()
    widened: tuple[str, ...] = ()
    free_text: tuple[str, ...] = ()
    dropped: Mapping[str, str] = field(default_factory=dict)
    overruled: Mapping[str, str] = field(default_factory=dict)
    omitted: tuple[str, ...] = ()
    zones: Mapping[str, float] | None = None
    crowd: dict[str, Any] | None = None
    inside: dict[str, Any] | None = None
    most_reports: int | None = None
    worst_reports: int = 0
    worst_reports_per_day: int | None = None
    worst_is_exact: bool = True
    _stored_law: Policy | None = field(default=None, repr=False, compare=False)

    @cached_property
    def _policy(self) -> Policy:
        return self._stored_law or make_policy(self.privacy, self.policy, self.decimals, self.step)

    @property
    def _worst(self) -> Exposure:
        return Exposure(
            draws=self.worst_reports,
            reports=self.most_reports,
            per_day=self.worst_reports_per_day,
            is_exact=self.worst_is_exact,
            is_named=bool(self.user or self.user_from or self.one_user),
            # The files of a folder may each name their one pair differently.
            per_row=max(len(self.pairs), 1) if not self.rows or self.reports > self.rows - self.missing else 1,
            who=self.user_kind,
        )

    @property
    def _released_columns(self) -> list[str]:
        others = (*self.pseudonymized, *self.rounded, *self.kept, *self.widened)
        return list(dict.fromkeys([*(name for pair in self.pairs for name in pair), *others]))

    @property
    def radius(self) -> float:
        """The circle that holds 95% of these reports, snapping and rounding included, in metres."""
        return self._policy.radius

    @property
    def total_epsilon(self) -> float | None:
        """ε per metre for the user with the most reports. None under a policy that proves no such total."""
        return self._policy.total(self._worst).get("total_epsilon")

    def to_dict(self) -> dict[str, Any]:
        """The receipt as it is stored."""
        stored = {
            "version": VERSION,
            "privacy": self._policy.bounds(),
            "lasting": self._policy.lasting(),
            **{name: getattr(self, name) for name in PLAIN},
            "worst_user": {**self._policy.total(self._worst), "exact": self.worst_is_exact},
        }
        return dict(json.loads(json.dumps(stored)))

    def to_json(self) -> str:
        """The text of the receipt's file."""
        return json.dumps(self.to_dict(), indent=2, ensure_ascii=False) + "\n"


PLAIN = [item.name for item in fields(Facts) if not item.name.startswith(("privacy", "worst_", "_"))]
