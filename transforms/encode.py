"""Chooses prompts, and encodes them."""

from collections.abc import Callable, Iterator
from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import sampling
from rollsift.curation.prompts import check_tokenizer, encode_prompts
from rollsift.data import columns, identity, keys
from rollsift.data.ledger import Outcome
from rollsift.data.positions import Numbering
from rollsift.data.reasons import Kind
from rollsift.groups.grouping import with_golds_apart
from rollsift.settings.prompts import PromptSettings
from rollsift.storage.key_ranges import KeyRange, buckets
from rollsift.storage.partitions import Key, Loads, Partition, Task
from rollsift.transforms.engine.barrier import barrier
from rollsift.transforms.engine.repartition import TempDir, repartition, spill
from rollsift.transforms.engine.rows import Rows, advance, infer_schema, map_batches, with_lineage
from rollsift.transforms.engine.stage import Stage
from rollsift.transforms.engine.totals import Totals, gather

_STREAM = "prompts"
_TIES = (columns.DRAW_ORDER, columns.POSITION)
_REJECTS = ("kept", "rejected")


class EncodePrompts(Stage):
    """Dedupes and shuffles prompts, takes so many valid ones, and adds `prompt_ids`.

    Args:
        settings: which prompts to take, and the tokenizer.
        as_chat: encode plain text as a user's turn, which is how a generator takes it.
        temp_dir: where the prompts wait while they are deduped, shuffled or counted.

    Example:
        prompts | EncodePrompts(PromptSettings(dedupe=True, num_prompts=1000, tokenizer="gpt2"))
    """

    def __init__(
        self,
        settings: PromptSettings | None = None,
        *,
        as_chat: bool = False,
        temp_dir: TempDir = None,
    ) -> None:
        super().__init__()
        self._settings = self._checked(settings, PromptSettings)
        check_tokenizer(self._settings)
        self._as_chat, self._temp_dir = as_chat, temp_dir

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        settings = self._settings
        rows = with_lineage(self._take(rows, Kind.PROMPT), settings)
        encode = partial(encode_prompts, settings=settings, as_chat=self._as_chat)
        if settings.dedupe or settings.shuffle:
            key = _untemplated_keys if settings.dedupe else None
            seed = settings.seed if settings.shuffle else None
            rows = arrange(rows, "Arrange", self._temp_dir, key, seed, settings.best_by)
        if not settings.num_prompts:
            return map_batches(rows, "Encode", encode, _REJECTS) if settings.tokenizer else rows
        new_draw = partial(sampling.Draw, settings.num_prompts, settings.max_resample_rounds)

        def plan(totals: Totals) -> list[Partition]:
            sides = [KeyRange.of(totals.spill_index, _STREAM)]
            return [Partition(sides, [Task(None, buckets(sides))])]

        def take(_: None, loads: Loads) -> Iterator[Outcome]:
            draw = new_draw()
            for (key_range,) in loads:
                batch, before = key_range.load_sorted(_TIES), draw.tried
                yield from draw.take(batch, encode)
                yield Outcome(rejected=sampling.not_needed(batch[draw.tried - before :]).rejected)
            draw.check_enough()

        rank: Key = sampling.draw_order
        if settings.best_by:
            rank = partial(sampling.choice_ranks, best_by=settings.best_by)
            infer_schema(rows, lambda no_rows: sampling.Shortlist(1, rank).add(no_rows)[0])
        shortlist = partial(sampling.Shortlist, new_draw().limit, rank)
        rows = map_batches(rows, "Shortlist", Outcome, _REJECTS, shortlist)
        spilled = spill(rows.batches, "Spill", self._temp_dir, _STREAM, rank)
        taken = repartition(
            [spilled], gather([spilled.spill_index], "Wait"), "Take", plan, take, _REJECTS
        )
        return advance(rows, taken, infer_schema(rows, encode))


def _untemplated_keys(batch: pa.RecordBatch) -> pa.Array:
    return identity.prompt_keys(identity.untemplated(batch))


def arrange(
    prompts: Rows,
    label: str,
    temp_dir: TempDir,
    key: Callable[[pa.RecordBatch], pa.Array] | None,
    seed: int | None = None,
    best_by: str | None = None,
    by_gold: bool = False,
) -> Rows:
    """Numbers the prompts, keeps the first of those with one key, and shuffles them by a seed.

    With `by_gold`, the key is that of a group, and each of its golds keeps a prompt.
    """

    def settle(batch: pa.RecordBatch, numbering: Numbering) -> Outcome:
        batch = numbering.settle(with_golds_apart(batch) if by_gold else batch)
        batch = batch if seed is None else sampling.shuffled(batch, seed)
        return sampling.drop_duplicates(batch, key(batch), best_by) if key else Outcome(batch)

    return barrier(
        prompts,
        label,
        temp_dir,
        prompts.accounts.accounts,
        lambda totals: totals.accounts.numbering(Kind.PROMPT),
        settle,
        _REJECTS,
        (lambda batch: keys.hashes_of(key(batch))) if key else sampling.draw_order,
        rekey=bool(key),
    )
