"""Reads a trainer's dumps and earlier runs into visits, each of one prompt at one step."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollsift.data import columns, fields, identity, keys, ledger, verdicts
from rollsift.data.group_facts import STEP, prompts_as_text, steps_of
from rollsift.data.ledger import Outcome
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest, Statistics
from rollsift.errors import UserError
from rollsift.groups import passing
from rollsift.groups.grouping import has_ids_of_requests, parts_beside_prompt
from rollsift.groups.pass_scores import ACCURACIES, PassRule
from rollsift.history import keying
from rollsift.history.figures import READ, UNSCORED, Reading
from rollsift.readers import frames
from rollsift.readers.plan import SourcePlan
from rollsift.readers.ranges import FIRST_MALFORMED, WARNINGS, FileRange, read_range
from rollsift.readers.reader import SourceFile
from rollsift.readers.sources import list_files, reader_for
from rollsift.rewards.column import USUAL_COLUMNS, from_column
from rollsift.rewards.combining import combine
from rollsift.rewards.parsing import parse_rewards
from rollsift.settings.flags import check
from rollsift.settings.read import ReadSettings, Source, is_paths
from rollsift.settings.score import ScoreSettings
from rollsift.settings.sources import as_text
from rollsift.storage.manifest_file import Manifest, output_of, runs_that_wrote
from rollsift.storage.paths import StoragePath

SOURCE, SCORED, PASSED, ANSWERED = "source", "scored", "passed", "answered"
COUNTS = (SCORED, PASSED, ANSWERED)  # the last are those that were not cut off before a pass
VISITS = pa.schema(
    [*keying.KEYED, (SOURCE, pa.int32()), *((name, pa.float64()) for name in (STEP, *COUNTS))]
)
SCORE_IT = (
    "Score it with rollsift run, where --reward or --filter_metric says what is right, and give "
    "that output as --history"
)
_OF_GROUPS = {columns.GROUP_ID, ledger.SIZE, SCORED, ledger.KEPT}
_DIGEST = "prompt_digest"
_SHOWN = 200  # characters


class Run(NamedTuple):
    """What it takes, beside an earlier run's groups, to read them."""

    system_prompt: str = ""  # that its generator put before the prompts
    scores: tuple[StoragePath, ...] = ()  # the files of scores/


class History(NamedTuple):
    """One source, and how it is read."""

    name: str
    plan: SourcePlan
    score: str | None  # the column; a run's groups have their pass rates instead
    run: Run = Run()


def plan_history(
    sources: Sequence[Source], settings: ReadSettings, folder: StoragePath
) -> list[History]:
    """Makes a source of each finished run, and of the other files of each entry."""
    plans = []
    try:
        for source in sources:
            if is_paths(source):
                files = list_files(source, Kind.ROLLOUT)
            else:
                files = [frames.stage(source, Kind.ROLLOUT, folder)]
            runs = dict(runs_that_wrote(file.location for file in files))
            plans += [_of_run(run, manifest) for run, manifest in runs.items()]
            if rest := [file for file in files if output_of(file.location) not in runs]:
                plans.append(_of_files(as_text(source), rest, settings))
    except UserError as error:
        raise UserError(f"--history: {error}") from None
    return plans


def _of_run(folder: StoragePath, manifest: Manifest) -> History:
    """Returns the history of a finished run.

    Its data/ lacks the groups and the rollouts that it dropped, so groups/ is read.
    """
    check(manifest["groups"]["total"], f"{folder} has no groups of rollouts, and so no pass rates")
    files = list_files(
        [str(folder / each["path"]) for each in manifest["group_files"]], Kind.PROMPT
    )
    scores = tuple(folder / each["path"] for each in manifest.get("score_files", ()))
    run = Run(manifest["config"].get("system_prompt") or "", scores)
    return _of_files(str(folder), files, ReadSettings())._replace(run=run)


def _of_files(name: str, files: list[SourceFile], given: ReadSettings) -> History:
    names = _names_in(files[0])
    if _OF_GROUPS.issubset(names):
        check(
            ledger.PASS_RATE in names,
            f"{name} is of rollsift 0.1.0, which kept no prompts for its groups. Give its input",
        )
        return History(name, SourcePlan(files, Kind.PROMPT, ReadSettings(), False), None)
    shared = ("prompt_field", "prompt_id_field", "ground_truth_field", "encoding", "pad_token_id")
    settings = ReadSettings(**{flag: getattr(given, flag) for flag in shared})
    try:
        plan = SourcePlan(files, Kind.ROLLOUT, settings, joined=True)
    except UserError as error:
        if "no response column" not in str(error):
            raise
        # A log of scores will do, since no response is looked at.
        plan = SourcePlan(files, Kind.ROLLOUT, replace(settings, set="response=''"), joined=True)
    check(plan.ranges, f"{name} has no rows")
    scores = (*USUAL_COLUMNS, *ACCURACIES)
    if not (path := fields.find_any(plan.schema, scores)):
        raise UserError(f"{name} has none of the columns {', '.join(scores)}. {SCORE_IT}")
    history = History(name, plan, path[0])
    _marked(columns.empty_batch(plan.schema), path[0])  # which refuses a column of words
    return history


def _names_in(file: SourceFile) -> list[str]:
    is_ours = file.format == ".parquet" or isinstance(file, frames.StagedFile)
    return reader_for(file.format)(file, ReadSettings()).sample(1).schema.names if is_ours else []


class HistoryRange(NamedTuple):
    """A part of a source, with all that a worker needs to read it."""

    part: FileRange
    source: int
    name: str
    score: str | None
    run: Run


def ranges_of(plans: Sequence[History]) -> list[HistoryRange]:
    """Returns the largest first, so that no worker is dealt all of those."""
    ranges = [
        HistoryRange(part, number, each.name, each.score, each.run)
        for number, each in enumerate(plans)
        for part in each.plan.ranges
    ]
    return sorted(ranges, key=lambda each: -each.part.bytes)


def read_visits(task: HistoryRange, tokenizer: str | None) -> Iterator[Outcome]:
    """Keeps `VISITS`. The rows are counted apart from those of the run itself."""
    for outcome in read_range(task.part):
        rejected = Counter(
            reason for lost in outcome.rejected for reason in lost[ledger.REASON].to_pylist()
        )
        malformed = [
            (position, str(task.part.reader.file), detail[:_SHOWN])
            for first in outcome.statistics[FIRST_MALFORMED].values()
            for position, detail in first.items
        ]
        rows = outcome.accounts.read.total()
        read = Reading(task.name, rows, rejected, malformed=Earliest(1, malformed))
        if outcome.kept:
            visits, found = _visits(outcome.kept, task, tokenizer)
            yield from map(Outcome, visits)
            read += found
        statistics = Statistics().add(WARNINGS, outcome.statistics[WARNINGS])
        yield Outcome(statistics=statistics.add(READ, {task.source: read}))


def _visits(
    batch: pa.RecordBatch, task: HistoryRange, tokenizer: str | None
) -> tuple[list[pa.RecordBatch], Reading]:
    stopped = ledger.stopped_early(batch)
    check(
        task.run.scores or not stopped.any(),
        f"--history {task.name} has groups that were stopped early, whose share of passes is "
        "biased. Give the folder of the run that made them",
    )
    rows, digests = len(batch), None
    if task.score:
        batch, counts, passes = _count_rollouts(batch, task.score)
    else:
        batch, counts, passes = _count_groups(batch, task.run)
    is_scored = counts[0] > 0
    if not is_scored.all():
        batch, counts = batch.filter(is_scored), counts[:, is_scored]
    read = Reading(task.name, 0, +Counter({UNSCORED: rows - len(batch)}), passes=passes)
    read = replace(read, estimated=int(stopped.sum()))
    if not batch.num_rows:
        return [], read
    if task.score:
        batch, counts = _pooled(batch, counts)
    elif _DIGEST in batch.schema.names and not batch[_DIGEST].null_count:
        digests = pa.array(map(bytes.fromhex, batch[_DIGEST].to_pylist()), keys.DIGEST)
    steps = steps_of(batch, np.arange(len(batch)))
    numbers = [as_floats(steps.cast(pa.float64())), *counts]
    visits = [
        pa.record_batch(
            [*keyed.columns, np.full(len(at), task.source, np.int32), *(n[at] for n in numbers)],
            schema=VISITS,
        )
        for keyed, at in keying.key_visits(batch, tokenizer, digests)
    ]
    ends = tuple(end for end in pc.min_max(steps).as_py().values() if end is not None)
    first = (batch[columns.POSITION][0].as_py(), example_of(batch))
    return visits, replace(read, steps=ends, example=Earliest(1, [first]))


def example_of(batch: pa.RecordBatch) -> str:
    """Returns the first row's question, or its id, for a message."""
    if columns.optional(batch, columns.PROMPT)[:1].null_count:
        return f"the id {columns.optional(batch, columns.PROMPT_ID)[0].as_py()!r}"
    return repr(prompts_as_text(identity.questions(batch[:1]))[0].as_py()[:_SHOWN])


def _marked(batch: pa.RecordBatch, score: str) -> Outcome:
    """Scores and judges rollouts as a run does by default, each as a group of its own."""
    settings, alone = ScoreSettings(), pa.array(np.arange(len(batch))).cast(pa.string())
    batch = columns.put(columns.without(batch, columns.RESPONSE), columns.GROUP_ID, alone)
    (reward,) = parse_rewards([(None, f"column:{score}")], settings)
    scored = combine(batch, [(reward, from_column(batch, reward))], settings)
    return passing.mark_passes(scored.kept, PassRule())


def _count_rollouts(
    batch: pa.RecordBatch, score: str
) -> tuple[pa.RecordBatch, np.ndarray, Statistics]:
    if has_ids_of_requests(batch.schema) and columns.PROMPT in batch.schema.names:
        batch = columns.without(batch, columns.PROMPT_ID)
    marked = _marked(batch, score)
    passed = verdicts.passed(marked.kept)
    answered = ~np.isnan(passed)
    scored = answered | verdicts.in_cut_off_group(marked.kept)
    return marked.kept, np.array([scored, passed == 1, answered], float), marked.statistics


def _count_groups(
    groups: pa.RecordBatch, run: Run
) -> tuple[pa.RecordBatch, np.ndarray, Statistics]:
    scored, rate = np.nan_to_num(as_floats(groups[SCORED])), as_floats(groups[ledger.PASS_RATE])
    if (stopped := ledger.stopped_early(groups)).any():
        rate = rate.copy()
        rate[stopped] = _estimated_rates(groups[columns.GROUP_ID].filter(stopped), run.scores)
    if run.system_prompt:
        opening, texts = f"{run.system_prompt}\n", groups[columns.PROMPT]
        bare = pc.utf8_slice_codeunits(texts, len(opening))
        texts = pc.if_else(pc.starts_with(texts, opening), bare, texts)
        groups = columns.replace(groups, columns.PROMPT, texts)
    counts = np.array([scored, scored * np.nan_to_num(rate), scored * ~np.isnan(rate)])
    return groups, counts, Statistics()


def _estimated_rates(ids: pa.Array, scores: Sequence[StoragePath]) -> np.ndarray:
    """Returns posterior means under Jeffreys' prior, which no rule for stopping can bias."""
    passed, judged = np.zeros((2, len(ids)))
    for path in scores:
        with path.open() as file:
            for rows in pq.ParquetFile(file).iter_batches(columns=[columns.GROUP_ID, PASSED]):
                group = pc.index_in(rows[columns.GROUP_ID], ids)
                own = pa.record_batch({"group": group, PASSED: rows[PASSED]}).drop_null()
                judged += np.bincount(own["group"], minlength=len(ids))
                passed += np.bincount(own["group"], columns.to_mask(own[PASSED]), len(ids))
    prior = verdicts.PRIOR_COUNT
    return np.where(judged > 0, (passed + prior) / (judged + 2 * prior), np.nan)


def _pooled(batch: pa.RecordBatch, counts: np.ndarray) -> tuple[pa.RecordBatch, np.ndarray]:
    """Adds up the rollouts of a visit, so that only one of them has to be keyed."""
    written = keys.codes_of(keys.key_of(columns.optional(batch, columns.PROMPT)))[0]
    parts = [("prompt", pa.array(written)), ("gold", identity.gold_keys(batch))]
    parts += [*parts_beside_prompt(batch), *identity.parts_of(batch)]
    codes = keys.codes_of(keys.composite(len(batch), parts))[0]
    firsts = np.unique(codes, return_index=True)[1]
    return batch.take(firsts), np.array([np.bincount(codes, each) for each in counts])
