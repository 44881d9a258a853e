"""Reads the files of --exclude."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from rollsift.curation import words
from rollsift.curation.contamination import FLAG, Benchmark, Benchmarks
from rollsift.data import columns, ledger, messages, positions
from rollsift.data.accounts import Accounts
from rollsift.data.reasons import Kind, Reason
from rollsift.errors import UserError
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import read_range
from rollsift.readers.sources import SourceFile, list_files
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings

_OTHER_NAMES = ("prompt_en", "question_content", "query")  # VBench's, LiveCodeBench's, and others'


def plan_benchmarks(
    sources: Sequence[str | os.PathLike[str]], prompt_field: str | None
) -> list[SourcePlan]:
    """One for each file, since benchmarks differ in their columns."""
    try:
        files = [file for source in sources for file in list_files(source, Kind.PROMPT)]
        return [_plan(file, prompt_field) for file in files]
    except UserError as error:
        raise UserError(f"{FLAG}: {error}") from None


def _plan(file: SourceFile, prompt_field: str | None) -> SourcePlan:
    """The run's --prompt_field counts where the file has that column."""
    errors = {}
    for column in dict.fromkeys((prompt_field, None, *_OTHER_NAMES)):
        try:
            return SourcePlan([file], Kind.PROMPT, ReadSettings(prompt_field=column), False)
        except UserError as error:
            errors[column] = str(error)
    raise UserError(errors[None].replace("Name it with --prompt_field", "Rename it to 'prompt'"))


def read_benchmarks(plans: Sequence[SourcePlan]) -> Benchmarks:
    return Benchmarks(map(_items, plans))


def _items(plan: SourcePlan) -> Benchmark:
    name, accounts = str(plan.files[0]), Accounts()
    outcomes = [outcome for part in plan.ranges for outcome in read_range(part)]
    for outcome in outcomes:
        accounts.merge(outcome.accounts)

    def rows_of(batch: pa.RecordBatch) -> np.ndarray:
        settled = accounts.numbering(Kind.PROMPT).settle(batch)[columns.POSITION].to_numpy()
        return positions.file_and_row(settled)[1]

    for lost in (batch for outcome in outcomes for batch in outcome.rejected):
        check(
            lost[ledger.REASON][0].as_py() != Reason.MALFORMED_ROW,
            f"{FLAG}: row {rows_of(lost)[0]:,} of {name} cannot be read: {lost[ledger.DETAIL][0]}",
        )
    kept = [outcome.kept for outcome in outcomes if outcome.kept]
    check(kept, f"{FLAG}: {name} holds no prompt")
    texts = pa.concat_arrays([words.prompts_in(batch, FLAG, messages.USER) for batch in kept])
    column = ".".join(plan.ranges[0].layout.paths[columns.PROMPT])
    return Benchmark(name, column, np.concatenate(list(map(rows_of, kept))), texts)
