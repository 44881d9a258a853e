"""What passes from one stage to the next."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from rollsift.data.columns import empty_batch
from rollsift.data.deferred import TEXT
from rollsift.data.ledger import LEDGER, Outcome
from rollsift.output.publishing import Publisher
from rollsift.settings.flags import check
from rollsift.transforms.engine.lineage import Lineage
from rollsift.transforms.engine.step import Outputs, Step, each, run_of, run_step
from rollsift.transforms.engine.totals import Totals, gather


class Records(NamedTuple):
    """All that the stages so far gave beside their kept rows.

    They are not flattened on the way, because the local runner would then hold them in memory.
    """

    rejected: tuple[beam.PCollection, ...] = ()
    groups: tuple[beam.PCollection, ...] = ()
    accounts: tuple[beam.PCollection, ...] = ()
    statistics: tuple[beam.PCollection, ...] = ()
    exports: tuple[dict[str, beam.PCollection], ...] = ()  # the rows of each, for the writer

    def plus(self, other: "Records | Outputs") -> "Records":
        theirs = (getattr(other, name, None) for name in self._fields)
        more = (() if t is None else t if isinstance(t, tuple) else (t,) for t in theirs)
        return Records(*(mine + new for mine, new in zip(self, more, strict=True)))


class Rows(beam.pvalue.PValue):
    """What a stage returns: the kept rows, with the account of all the others.

    Pass it whole to the next transform. `kept` is a PCollection of Arrow record batches.

    Example:
        rows = pipeline | ReadRollouts("dump.jsonl")
        rows.kept | beam.Map(lambda batch: print(batch.num_rows))
    """

    def __init__(self, batches: beam.PCollection, accounts: Records, lineage: Lineage) -> None:
        super().__init__(batches.pipeline)
        # For rollsift's own stages, which say what they read: the rest may be deferred.
        self.batches, self.accounts, self.lineage = batches, accounts, lineage

    @property
    def kept(self) -> beam.PCollection:
        """The kept rows, with every column."""
        self.require(TEXT)
        return self.batches

    def require(self, names: frozenset[str]) -> None:
        """Keeps these columns from being deferred."""
        if deferral := self.lineage.deferral:
            run_of(self.pipeline).demands.require(deferral.id, names)

    @property
    def schema(self) -> pa.Schema | None:
        """The columns as far as they are known before the run, or None."""
        return self.lineage.schema

    def rejected(self, label: str = "Rejected") -> beam.PCollection:
        """Returns what the stages so far rejected, as batches with the usual columns of rejects/.

        Args:
            label: the step's name, which must differ if this is called twice in a pipeline.
        """

        def publish(batch: pa.RecordBatch, totals: Totals) -> pa.RecordBatch:
            return Publisher(totals.accounts, totals.statistics).rejects(batch.select(LEDGER.names))

        totals = beam.pvalue.AsSingleton(gather(self.accounts.accounts, f"{label}/Count"))
        batches = self.accounts.rejected | f"{label}/Flatten" >> beam.Flatten()
        return batches | label >> beam.Map(publish, totals)

    def with_kept(self, kept: beam.PCollection) -> "Rows":
        """Returns these rows after a step of your own that adds or changes columns.

        The step must keep every row, in its batch. `DropRows` drops rows.

        Args:
            kept: what your step made of `rows.kept`: record batches, or Arrow tables.

        Example:
            def add_length(batch):
                return batch.append_column("length", pc.utf8_length(batch["response"]))

            rows = rows.with_kept(rows.kept | beam.Map(add_length))
        """
        check(
            isinstance(kept, beam.PCollection),
            "with_kept takes a PCollection, such as rows.kept | beam.Map(f), "
            f"and not {type(kept).__name__}",
        )
        self.require(TEXT)
        unknown = dict.fromkeys(("has_more_columns", "is_unchecked", "met_users_code"), True)
        return Rows(kept, self.accounts, self.lineage.rescored().after(**unknown))

    def __or__(self, transform: Any) -> Any:
        inner = getattr(transform, "transform", transform)  # under its label
        while parts := getattr(inner, "_parts", None):  # of a chain
            inner = parts[0]
        is_beams = type(inner).__module__.startswith("apache_beam") and not hasattr(inner, "_fn")
        check(
            isinstance(transform, beam.PTransform) and not is_beams,
            f"Rows go to one of rollsift's transforms, and not to {type(inner).__name__}. Apply "
            "Beam's to rows.kept, and go on with rows.with_kept(...); DropRows drops rows",
        )
        return super().__or__(transform)


def advance(rows: Rows, outputs: Outputs, schema: pa.Schema | None) -> Rows:
    """Returns the rows after a step. `schema` is that of its kept rows, if it is known exactly."""
    lineage = replace(rows.lineage, schema=schema, has_more_columns=schema is None)
    return Rows(outputs.kept, rows.accounts.plus(outputs), lineage)


def with_lineage(rows: Rows, *settings: Any, **changes: Any) -> Rows:
    """Returns the same rows, with more in their lineage."""
    return Rows(rows.batches, rows.accounts, rows.lineage.after(*settings, **changes))


def without_statistics(rows: Rows, outdated: beam.PCollection) -> Rows:
    """Returns the rows without the statistics of a step that is about to be done again."""
    others = tuple(each for each in rows.accounts.statistics if each is not outdated)
    return Rows(rows.batches, rows.accounts._replace(statistics=others), rows.lineage)


def infer_schema(rows: Rows, function: Callable[[pa.RecordBatch], Outcome]) -> pa.Schema | None:
    """Runs a stage on no rows, so that a missing column is an error before any work."""
    schema = rows.lineage.exact_schema
    return None if schema is None else function(empty_batch(schema)).kept.schema


def map_batches(
    rows: Rows,
    label: str,
    function: Callable[[pa.RecordBatch], Outcome],
    tags: Collection[str],
    make_step: Callable[[], Step] | None = None,
) -> Rows:
    schema = infer_schema(rows, function)
    return advance(rows, run_step(rows.batches, label, make_step or each(function), tags), schema)
