"""Makes groups of what a generator gave, and accounts for what it did not give."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.curation.prompts import IDS
from rollsift.curation.sampling import draw_order
from rollsift.data import columns, fields
from rollsift.data.accounts import Accounts
from rollsift.data.ledger import Outcome, Sieve
from rollsift.data.reasons import Kind, Reason
from rollsift.data.segments import Groups
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.errors import RunError
from rollsift.generation.backend import LENGTH, Samples
from rollsift.generation.system_prompt import OWN_SYSTEM_PROMPTS
from rollsift.groups.grouping import group_rollouts
from rollsift.groups.metrics import DEFAULT_METRIC
from rollsift.rewards.budget import BUDGET, LEAST_FAILURES, SPARED
from rollsift.rewards.inputs import ID_COLUMNS
from rollsift.settings.groups import GroupSettings
from rollsift.settings.prompts import GenerateSettings

_ERROR = columns.WORKING + "error"
_COLUMNS = {
    columns.RESPONSE: pa.string(),
    columns.RESPONSE_IDS: IDS,
    columns.RESPONSE_LENGTH: pa.int64(),
    columns.FINISH_REASON: pa.string(),
    _ERROR: pa.string(),
}  # in the order of a Sample's fields
# Later stages and the trainer would take these for facts about the new rollout.
_STALE = {
    *(columns.PROMPT_IDS, columns.PROMPT_LENGTH, "attention_mask", "response_mask"),
    *(*ID_COLUMNS, DEFAULT_METRIC, columns.PROMPT_MESSAGES, columns.RESPONSE_MESSAGES),
    columns.STOPPED_EARLY,
}
A_FAILURE = "a generation failed"
BEGAN_AND_ENDED = Statistic[dict[bool, Earliest]]("when generating began, and -ended", dict)
LEFT_OUT = Statistic[set[str]]("sampling settings that a server refused", set)
_FIRST_FAILURE = Statistic("first failed generation", Earliest)
_CUT_OFF = Statistic("responses cut off", int)
_UNCOUNTED = Statistic("responses without a length", int)
_ALIKE = Statistic("groups of one text", int)
_MANY, _NEARLY_ALL = 0.1, 0.9


def as_groups(
    prompts: pa.RecordBatch, samples: Samples, settings: GenerateSettings, group_size: int | None
) -> Outcome:
    """Returns the samples as rollouts in their groups, of which they may be only a part."""
    rows, items = np.array(list(samples), np.int64).reshape(-1, 2).T
    ordered = list(samples.values())
    batch = columns.put(_set_aside(prompts).take(rows), columns.ITEM, items.astype(np.int32))
    for index, (name, kind) in enumerate(_COLUMNS.items()):
        batch = columns.put(batch, name, pa.array([sample[index] for sample in ordered], kind))
    # Failed rollouts are grouped too: a group that they cut down to one did not arrive as one.
    batch = group_rollouts(batch, GroupSettings(), 0).kept
    batch = columns.put(batch, columns.FIRST_POSITION, draw_order(batch))
    batch = columns.put(batch, columns.FIRST_ITEM, np.zeros(len(batch), np.int32))
    batch = columns.put(batch, columns.GROUP_SIZE, np.full(len(batch), settings.num_generations))

    groups, failed = Groups(batch), columns.to_numpy(batch[_ERROR].is_valid())
    sieve = Sieve(columns.without(batch, _ERROR))
    sieve.reject(failed, Reason.GENERATION_FAILED, batch[_ERROR])
    if group_size:
        incomplete = np.bincount(groups.of_row, failed, len(groups)) > 0
        sieve.reject(incomplete[groups.of_row], Reason.WRONG_GROUP_SIZE, A_FAILURE)
    outcome = sieve.outcome(groups)
    outcome.accounts.read[Kind.ROLLOUT] = batch.num_rows
    outcome.accounts.prompts_joined = int((items == 0).sum())
    statistics = outcome.statistics
    statistics.add(_CUT_OFF, sum(sample.finish_reason == LENGTH for sample in ordered))
    statistics.add(_UNCOUNTED, sum(s.length is None and not s.error for s in ordered))
    failures = batch.filter(failed).select([columns.POSITION, columns.ITEM, _ERROR]).to_pylist()
    if failures:
        statistics.add(_FIRST_FAILURE, Earliest(1, [min(tuple(f.values()) for f in failures)]))
    return outcome


def record_alike(statistics: Statistics, samples: Samples, settings: GenerateSettings) -> None:
    """Counts the groups whose responses are all one text."""
    if settings.temperature and settings.num_generations > 1:
        texts = {(row, s.text) for (row, _), s in samples.items() if s.text is not None}
        statistics.add(_ALIKE, list(Counter(row for row, _ in texts).values()).count(1))


def _set_aside(prompts: pa.RecordBatch) -> pa.RecordBatch:
    scores = _earlier_scores(prompts.schema.names)
    for field in prompts.schema:
        stale = field.name in scores or fields.normalise(field.name) in _STALE
        if stale and not columns.marked(field, columns.OURS):
            aside = columns.free_name(field.name, prompts.schema.names)
            prompts = columns.renamed(prompts, {field.name: aside})
    return prompts


def _earlier_scores(names: list[str]) -> list[str]:
    """Returns the columns of an earlier run's scores.

    A run writes them after `reward`, which tells them from an input's `reward_model`.
    """
    if not {columns.ROLLOUT_ID, columns.REWARD} <= set(names):
        return []
    ours = (columns.reward_column(""), columns.ADVANTAGE)
    return [name for name in names[names.index(columns.REWARD) :] if name.startswith(ours)]


def _failures(accounts: Accounts, statistics: Statistics) -> tuple[int, str]:
    failed = accounts.rejected[Kind.ROLLOUT, Reason.GENERATION_FAILED]
    first = statistics[_FIRST_FAILURE].items[0][-1] if failed else ""
    made = accounts.read[Kind.ROLLOUT]
    return failed, f"{failed:,} of {made:,} rollouts could not be generated. The first: {first}"


def seconds_generating(statistics: Statistics) -> float:
    """Returns the seconds from the first request to the last reply."""
    return -sum(end.items[0] for end in statistics[BEGAN_AND_ENDED].values())


def check_generation(accounts: Accounts, statistics: Statistics) -> None:
    failed, what = _failures(accounts, statistics)
    made, rate = accounts.read[Kind.ROLLOUT], min(statistics[BUDGET], default=1)
    if failed > rate * (made + statistics[SPARED]) and failed >= min(LEAST_FAILURES, made):
        raise RunError(f"{what}\nThat is more than --max_failure_rate, which is {rate:g}")


def generation_warnings(
    accounts: Accounts, statistics: Statistics, config: Mapping[str, Any]
) -> Iterator[str]:
    failed, what = _failures(accounts, statistics)
    if failed:
        yield what
    if names := statistics[LEFT_OUT]:
        yield (
            f"The server refused {', '.join(sorted(names))}, so its own defaults applied, "
            "and the rollouts may be off-policy."
        )
    top_k, sampling = config.get("top_k"), config.get("generator_kwargs") or {}
    is_plain = config.get("bottom_k") is not None or "top_k" in sampling
    if config.get("generator") and top_k and not is_plain:
        yield (
            f"--top_k {top_k} selected each group's highest advantages, and left the sampling "
            f"""alone. For the likeliest tokens, give --generator_kwargs '{{"top_k": {top_k}}}'."""
        )
    made = accounts.read[Kind.ROLLOUT] - failed
    if (cut := statistics[_CUT_OFF]) > _MANY * made:
        yield f"{cut:,} of {made:,} responses were cut off. --max_new_tokens allows longer ones."
    if count := statistics[_UNCOUNTED]:
        yield f"The server did not count the tokens of {count:,} responses. --tokenizer does."
    if count := statistics[OWN_SYSTEM_PROMPTS]:
        yield f"Prompts that kept their own system message, in place of --system_prompt: {count:,}."
    prompts = accounts.prompts_joined
    if (alike := statistics[_ALIKE]) > max(1, _NEARLY_ALL * prompts):
        yield (
            f"In {alike:,} of {prompts:,} groups every response is the same text. Does the "
            "generator sample? Some servers do only if the model's generation_config says so."
        )
