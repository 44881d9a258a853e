"""Chooses prompts, and encodes them."""

from collections.abc import Callable, Iterator
from functools import partial

import apache_beam as beam
import pyarrow as pa

from rollsift.curation import sampling
from rollsift.curation.prompts import check_tokenizer, encode_prompts
from rollsift.data import keys
from rollsift.data.ledger import Outcome
from rollsift.data.positions import Numbering
from rollsift.data.reasons import Kind
from rollsift.data.tally import Tally
from rollsift.settings.prompts import PromptSettings
from rollsift.storage.paths import StoragePath
from rollsift.storage.spill import Spilled, buckets
from rollsift.transforms.engine.barrier import second_pass
from rollsift.transforms.engine.rows import Rows, Stage, advance, apply, as_rows, rehearse
from rollsift.transforms.engine.shuffle import TempDir, gather, park, temp_folder
from rollsift.transforms.engine.step import each, run_step

_LANE = "prompts"


class EncodePrompts(Stage):
    """Dedupes and shuffles prompts, takes so many valid ones, and adds `prompt_ids`.

    With `as_chat`, plain text is encoded as a user's turn, which is how a generator takes it.
    """

    def __init__(
        self,
        settings: PromptSettings | None = None,
        *,
        as_chat: bool = False,
        temp_dir: TempDir = None,
    ) -> None:
        super().__init__()
        self._settings = settings or PromptSettings()
        check_tokenizer(self._settings)
        self._as_chat, self._temp_dir = as_chat, temp_dir

    def expand(self, rows: Rows | beam.PCollection) -> Rows:
        settings, rows = self._settings, as_rows(rows, kind=Kind.PROMPT)
        encode = partial(encode_prompts, settings=settings, as_chat=self._as_chat)
        if settings.dedupe or settings.shuffle:
            rows = rows | ArrangePrompts(
                temp_folder(self._temp_dir),
                sampling.text_keys if settings.dedupe else None,
                settings.seed if settings.shuffle else None,
            )
        if not settings.num_prompts:
            return apply(rows, "Encode", encode) if settings.tokenizer else rows
        new_draw = partial(sampling.Draw, settings.num_prompts, settings.max_resample_rounds)

        def take(tally: Tally) -> Iterator[Outcome]:
            draw = new_draw()
            for (span,) in buckets([Spilled(tally, _LANE)]):
                batch, before = span.load_sorted(), draw.tried
                yield from draw.take(batch, encode)
                yield Outcome(rejected=sampling.not_needed(batch[draw.tried - before :]).rejected)
            draw.check_enough()

        rows = apply(rows, "Shortlist", Outcome, partial(sampling.Shortlist, new_draw().limit))
        parked, _ = park(rows.kept, "Park", temp_folder(self._temp_dir), _LANE, sampling.draw_order)
        taken = run_step(gather([parked], "Wait"), "Take", each(take))
        return advance(rows.accounts, taken, rehearse(rows, encode))


class ArrangePrompts(Stage):
    """Numbers the prompts, keeps the first of those with one key, and shuffles them by a seed."""

    def __init__(
        self,
        folder: StoragePath,
        key: Callable[[pa.RecordBatch], pa.Array] | None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self._key, self._seed, self._folder = key, seed, folder

    def expand(self, rows: Rows) -> Rows:
        key, seed = self._key, self._seed

        def arrange(batch: pa.RecordBatch, numbering: Numbering) -> Outcome:
            batch = numbering.settle(batch)
            batch = batch if seed is None else sampling.shuffled(batch, seed)
            return sampling.drop_duplicates(batch, key(batch)) if key else Outcome(batch)

        return second_pass(
            rows,
            self._folder,
            lambda tally: tally.numbering(Kind.PROMPT),
            arrange,
            (lambda batch: keys.hashes_of(key(batch))) if key else sampling.draw_order,
            rekey=bool(key),
        )
