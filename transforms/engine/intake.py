"""Takes in a user's own PCollection, and takes back rows that a user's step has had."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.ledger import Outcome
from rollsift.data.reasons import Kind
from rollsift.groups import regrouping
from rollsift.readers import external_batches
from rollsift.settings.flags import check
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.lineage import Lineage
from rollsift.transforms.engine.passes import with_passes
from rollsift.transforms.engine.repartition import TempDir
from rollsift.transforms.engine.rows import Records, Rows, advance
from rollsift.transforms.engine.step import READER_TAGS, each, run_step


def take_in(
    elements: beam.PCollection,
    kind: Kind | None,
    given: Collection[str],
    temp_dir: TempDir,
    find_fields: bool,
) -> Rows:
    """Makes `Rows` of a user's own PCollection. See `Intake` for `given` and `find_fields`."""
    check(
        elements.is_bounded and elements.windowing.is_default(),
        "rollsift's transforms take a bounded PCollection in the global window",
    )
    intake = partial(external_batches.Intake, kind, given, find_fields)
    lineage = Lineage(is_unchecked=False, kind=kind, kind_is_guessed=find_fields)
    taken = run_step(elements, f"Take in {kind or 'row'}s", intake, READER_TAGS)
    rows = advance(Rows(elements, Records(), lineage), taken, None)
    if not given:
        return rows

    def regroup(batch: pa.RecordBatch, _: None = None) -> Iterator[Outcome]:
        return map(Outcome, regrouping.in_groups(batch))

    if elements.element_type is not pa.RecordBatch:
        key = regrouping.regrouping_keys
        rows = barrier(rows, "Regroup", temp_dir, (), lambda _: None, regroup, ["kept"], key)
    else:
        rows = advance(rows, run_step(rows.batches, "Regroup", each(regroup), ["kept"]), None)
    rows = _in_whole_groups(rows, "Regroup")
    return with_passes(rows, temp_dir) if columns.ADVANTAGE in given else rows


def _in_whole_groups(rows: Rows, label: str) -> Rows:
    """Fails the pipeline, however it ends, if a group is cut. Only the ids are shuffled."""

    def check_share(share: tuple[int, Iterable[pa.RecordBatch]]) -> Outcome:
        regrouping.check_each_is_whole(share[1])
        return Outcome()

    ids = beam.FlatMap(regrouping.ids_in_shares).with_output_types(tuple[int, pa.RecordBatch])
    shares = rows.batches | f"{label}/Ids" >> ids | f"{label}/Meet" >> beam.GroupByKey()
    # The writer waits for every stage's statistics, and so commits nothing before this.
    checked = run_step(shares, f"{label}/Whole", each(check_share), ["statistics"])
    return Rows(rows.batches, rows.accounts.plus(checked), rows.lineage)


def take_back(rows: Rows, kind: Kind | None) -> Rows:
    lineage, records, kept = rows.lineage, rows.accounts, rows.batches
    label = f"Take back {kind or 'row'}s"
    if lineage.is_unchecked:
        schema = lineage.schema  # the lineage holds the user's code, and stays in the launcher

        def checked(element: object) -> Outcome:
            batch = external_batches.take_back(element, schema)
            return Outcome(regrouping.made_adjacent(batch))

        kept = run_step(kept, label, each(checked), ["kept"]).kept
        if not lineage.schema or columns.is_grouped(lineage.schema):
            records = _in_whole_groups(Rows(kept, records, lineage), label).accounts
    if lineage.kind_is_guessed and kind == Kind.PROMPT:
        kept = run_step(kept, f"{label}/Check", each(external_batches.as_prompts), ["kept"]).kept
    guessed = lineage.kind_is_guessed and not kind
    return Rows(kept, records, lineage.after(is_unchecked=False, kind_is_guessed=guessed))
