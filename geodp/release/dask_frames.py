"""`fuzz_table` for a Dask DataFrame: each partition takes the same path as a pandas frame."""

import hashlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.utils import clear_known_categories

from geodp.columns import SAMPLE_ROWS
from geodp.errors import DataError, GeodpError, UsageError, warn
from geodp.formats.dataframes import counts_rows, open_table
from geodp.release.accounting import make_receipt
from geodp.release.cluster import Sealed
from geodp.release.dataframes import fuzz_rows
from geodp.release.fuzzer import Prepared, Survey, prepare
from geodp.release.inputs import Input
from geodp.release.order import SORT_KEY
from geodp.release.plan import Plan
from geodp.release.receipt import Receipt
from geodp.release.run import Run, make_run, zones_of
from geodp.release.second_look import reconsider
from geodp.release.settings import Settings
from geodp.release.totals import Totals

_FAN_IN = 8
_UNEVEN = "the lengths of the partitions tell how many rows the zones hid. Write them as one file."
_SETTLE = "Call persist() on the frame first, or save it and read it back."


def release_partitions(job: Settings, table: Any) -> tuple[Any, Receipt, Totals]:
    """A lazy frame and its receipt, which takes one pass over the data now.

    All noise comes from the key, the partition's number and the row, so a task that runs again gives the same reports.
    """
    partitions = table.to_delayed()
    sample = _sample(partitions)
    reader = _Reader(job, counts_rows(sample.index), zones := zones_of(job))
    if zones:
        reader = replace(reader, zones=zones.for_all_like(reader.open(sample).table.source()))
        zones.check_use(lambda typo: (_checked(_task(reader.zone_use, part, typo).compute()) for part in partitions))
        sample = _sample([_task(reader.outside_zones, part) for part in partitions])
        warn(_UNEVEN)
    run, (plan,) = make_run([reader.open(sample).plan()], job, [sample])
    plan = replace(plan, is_recording=False, is_long=True)
    if job._every or (run.policy.follows_rows and plan.row_id is None):
        partitions = _in_fixed_order(table, partitions, run, plan, reader)

    def attempt(run: Run, plan: Plan) -> tuple[Any, Totals]:
        surveys = [_task(reader.survey, part, run, plan, index) for index, part in enumerate(partitions)]
        surveys = list(dask.compute(*surveys)) if run.has_first_pass else []
        prepared = prepare(run, [plan] * len(partitions), map(_checked, surveys), apart=True)
        results = [_task(reader.fuzz, part, run, plan, at, prepared[at]) for at, part in enumerate(partitions)]
        totals = _checked(_merged([dask.delayed(_totals)(result) for result in results]).compute())
        meta = clear_known_categories(reader.fuzz(run, plan, 0, prepared[0], sample.iloc[:0])[0])
        return dd.from_delayed([dask.delayed(_rows)(one) for one in results], meta=meta, verify_meta=False), totals

    safe, totals = attempt(run, plan)
    while better := reconsider(run, [plan], [totals], totals):
        run, (plan,) = better
        safe, totals = attempt(run, plan)
    if run.order_key:
        safe = safe.sort_values(SORT_KEY).map_partitions(_without_sort_key)
    return safe, make_receipt(run, [plan], totals, zones), totals


def _without_sort_key(partition: Any) -> Any:
    rows = partition.drop(columns=SORT_KEY)
    return rows.reset_index(drop=True) if rows.index.names == [None] else rows


@dataclass(frozen=True)
class _Reader:
    """What the workers do to a partition, with all that was decided for the whole frame."""

    job: Settings
    numbered: bool  # the index is row numbers
    zones: Any

    def open(self, partition: Any, index: int | None = None) -> Input:
        scope = "" if index is None else f"partition {index}"
        return Input(self.job, self.zones, table=open_table(partition, self.numbered), scope=scope)

    def zone_use(self, mistyped: bool, partition: Any) -> Any:
        return self.open(partition).zone_use(mistyped)

    def outside_zones(self, partition: Any) -> Any:
        return partition[self.zones.kept_in(self.open(partition).table.source())]

    def digest(self, run: Run, plan: Plan, partition: Any) -> bytes:
        """Of the positions and users, in their order."""
        names = [*(name for pair in plan.gate.pairs for name in pair.columns), *filter(None, [plan.user])]
        digest = hashlib.blake2b(key=run.key._derive("partition"))
        for chunk in self.open(partition).table.source().chunks:
            digest.update(
                pd.util.hash_pandas_object(chunk.rows.select(names).to_pandas(), index=False).to_numpy().tobytes()
            )
        return digest.digest()

    def unchanged(self, run: Run, plan: Plan, digest: bytes, partition: Any) -> Any:
        if self.digest(run, plan, partition) != digest:
            raise DataError(
                f"the rows of this Dask frame change between runs, and would get a second report. {_SETTLE}"
            )
        return partition

    def survey(self, run: Run, plan: Plan, index: int, partition: Any) -> Survey:
        return self.open(partition, index).survey(run, plan, index)

    def fuzz(self, run: Run, plan: Plan, index: int, prepared: Prepared, partition: Any) -> tuple[Any, Totals]:
        return fuzz_rows(self.open(partition, index), run, plan, prepared, keep_keys=True)


def _in_fixed_order(table: Any, partitions: list[Any], run: Run, plan: Plan, reader: _Reader) -> list[Any]:
    """The same partitions, each of which fails if it is ever computed with other rows, or in another order.

    A row that changed its number would get a second draw of noise.
    """
    steps = {type(step).__name__ for step in table.optimize(fuse=False).expr.walk()}
    if any("Disk" in step or "P2P" in step for step in steps):  # the shuffles that give rows in their order of arrival
        advice = "" if run.job._every else " Or pass key= and row_id=."
        raise UsageError(
            "this Dask frame is shuffled (as by merge or set_index), so its rows come in another order on each "
            f"compute() and would get a second report. {_SETTLE}{advice}"
        )
    digests = map(_checked, dask.compute(*(_task(reader.digest, part, run, plan) for part in partitions)))
    return [_task(reader.unchanged, part, run, plan, digest) for part, digest in zip(partitions, digests, strict=True)]


def _sample(partitions: list[Any]) -> Any:
    heads: list[Any] = []
    for part in partitions:
        heads.append(part.head(SAMPLE_ROWS).compute())
        if sum(map(len, heads)) >= SAMPLE_ROWS:
            break
    return pd.concat(heads)


def _task(function: Any, partition: Any, *settled: Any) -> Any:
    return dask.delayed(
        partial(_attempt, Sealed(partial(function, *settled))), name=f"geodp-{function.__name__}", pure=False
    )(partition)


def _attempt(function: Sealed, partition: Any) -> Any:
    """The result, or else the error as a value: a worker logs the true rows of a task that raises."""
    try:
        return function(_checked(partition))
    except GeodpError as error:
        return error.with_traceback(None)


def _checked(result: Any) -> Any:
    if isinstance(result, GeodpError):
        raise result
    return result


def _rows(result: Any) -> Any:
    return _checked(result)[0]


def _totals(result: Any) -> Any:
    return result if isinstance(result, GeodpError) else result[1]


def _merge(*items: Any) -> Any:
    if errors := [item for item in items if isinstance(item, GeodpError)]:
        return errors[0]
    merged = Totals()  # a task must not change its inputs, which Dask may use again
    for item in items:
        merged.merge(item)
    return merged


def _merged(items: list[Any]) -> Any:
    while len(items) > 1:
        items = [dask.delayed(_merge)(*items[start : start + _FAN_IN]) for start in range(0, len(items), _FAN_IN)]
    return items[0]
