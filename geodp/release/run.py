"""What all inputs of a release share: the policy, the keys, the zones, and whether rows are shuffled."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from geodp import state
from geodp.errors import DataError, warn
from geodp.noise.keys import Key
from geodp.noise.policies import Policy, make_policy
from geodp.noise.privacy import Privacy
from geodp.release.default_policy import Look
from geodp.release.facts import ASKED
from geodp.release.order import are_close
from geodp.release.plan import Plan, Planned
from geodp.release.settings import Settings
from geodp.release.totals import Samples
from geodp.units import plural

ONE_MORE_USER = "These count as one more user, so if they are someone else's, that user's total is higher."


@dataclass(frozen=True)
class Run:
    """What all inputs of a release share. It is as secret as the keys that it holds."""

    job: Settings
    policy: Policy
    reason: str  # for the policy
    key: Key  # of the noise
    names_key: Key  # of the pseudonyms
    order_leaks: bool
    steps: tuple[Any, ...]  # what is done to the reports, in order
    starts_at_home: bool
    order_key: Key | None = None  # if the rows are shuffled

    @property
    def has_first_pass(self) -> bool:
        return bool(self.job._every or self.policy.step)

    def with_leaking_order(self) -> "Run":
        key = self.key
        if not (self.job._key or self.job.new_key or self.job.keep_order):
            with suppress(DataError):  # the kept key only lets the audit find the rows again
                key = state.kept_key()
        return replace(self, order_leaks=True, order_key=None if self.job.keep_order else key)


def noise_key(job: Settings, policy: Policy, own: Key) -> Key:
    """The kept key if a place must keep its report and the job has no key; otherwise the run's `own`."""
    return state.kept_key() if policy.adds_noise and not (policy.follows_rows or job._key or job.new_key) else own


def make_run(
    planned: Iterable[Planned], job: Settings, inputs: Iterable[Any], *, is_dry: bool = False
) -> tuple[Run, list[Plan]]:
    """Decide what all inputs share, and give the warnings. `inputs` are the paths or the table: no layer may be one."""
    plans, looks, close, cautions, sampled = [], Look(), Samples(), dict[str, None](), []
    for one in planned:
        plans.append(one.plan)
        looks.add(one.look)
        close.merge(one.neighbours)
        cautions |= dict.fromkeys(one.warnings)
        sampled = [one.sampled[:2]] if len(plans) == 1 else []
    if job._rounding and not any(plan.columns.clocks for plan in plans):
        raise DataError("--round-time found no time column. Name it with --time.")

    policy, reason = job._asked, ASKED
    if policy is None:
        assert isinstance(job.privacy, Privacy)
        name, reason = looks.policy(job.privacy, may_trace=job.crowd is None)
        policy = make_policy(job.privacy, name, job.decimals)
    steps: tuple[Any, ...] = ()
    if job._ground:
        from geodp.ground import make_steps

        steps = make_steps(policy, **job._ground, inputs=[*inputs, *sampled])
    plans = _agreed(plans, job)
    if job._columns is not None:
        from geodp.release.job_file import check_columns

        check_columns([plan.gate for plan in plans], job._columns)
    if 0 < (nameless := sum(plan.user is None for plan in plans)) < len(plans):
        cautions[f"no user is named in {plural(nameless, 'file')}. {ONE_MORE_USER}"] = None
    for text in cautions:
        warn(text)

    fresh = job._key or Key.generate()
    at_home = job.zones is None and looks.start_at_one_spot()
    run = Run(job, policy, reason, fresh if is_dry else noise_key(job, policy, fresh), fresh, False, steps, at_home)
    if any(are_close(sample, job._is_batch) for sample in close):
        run = replace(run, order_leaks=True) if is_dry else run.with_leaking_order()
    return run, plans


def _agreed(plans: list[Plan], job: Settings) -> list[Plan]:
    """A column that one input does not trust, none does; and a column that is one input's user is every input's."""
    doubted = {name: why for plan in plans for name, why in plan.gate.dropped.items()}
    users = {plan.columns.user for plan in plans}

    def agreed(plan: Plan) -> Plan:
        gate = plan.gate.without({name: doubted[name] for name in plan.gate.on_trust if name in doubted})
        user = plan.columns.user or next((name for name in gate.names if name in users), None)
        if user and user != plan.columns.user and not job.one_user:
            if any(user in other.gate.pseudonymized for other in plans):
                columns = tuple(name for name in gate.names if name in gate.columns or name == user)
                gate = replace(gate, columns=columns, pseudonymized=(*gate.pseudonymized, user))
            plan = replace(plan, user=user, is_log=True)
        return replace(plan, gate=gate)

    return list(map(agreed, plans))


def zones_of(job: Settings) -> Any:
    """The filter of a job's zones, as their file is now; None without zones."""
    if job.zones is None:
        return None
    from geodp.noise.zones import check_zones
    from geodp.release.outside_zones import ZoneFilter

    return ZoneFilter(check_zones(job.zones), job)
