"""What the report keeps of each batch: figures of bounded size that add up in any order."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.histogram import Histogram
from rollsift.data.ledger import Outcome
from rollsift.data.numeric import as_floats
from rollsift.data.reasons import Kind
from rollsift.data.tally import Earliest, Tally
from rollsift.report import samples, texts
from rollsift.report.lengths import record_lengths
from rollsift.report.passes import record_passes
from rollsift.report.repeats import record_repeats
from rollsift.report.scored import Scored

REWARDS, ADVANTAGES, GROUP_MEANS = "rewards", "advantages", "group means"
MEASURE, PROMPT_LENGTHS, FAULT = "measure", "prompt lengths", "fault"


def survey_scored(batch: pa.RecordBatch) -> Outcome:
    return Outcome(batch, tally=_survey(_OF_SCORED, Scored(batch)) if len(batch) else Tally())


def survey_ledger(batch: pa.RecordBatch) -> Tally:
    return (
        _survey({"examples of rejects": samples.record_rejected}, batch) if len(batch) else Tally()
    )


def survey_kept_prompts(batch: pa.RecordBatch) -> Tally:
    """Sees what is written, and passes over grouped rollouts."""
    names = batch.schema.names
    is_rollout = columns.is_ours(batch.schema, columns.GROUP_ID)
    wanted = len(batch) and columns.PROMPT in names and not is_rollout
    return _survey(_OF_PROMPTS, batch) if wanted else Tally()


def _survey(parts: Mapping[str, Callable[[Tally, Any], None]], subject: Any) -> Tally:
    tally = Tally()
    with np.errstate(all="ignore"):
        for name, record in parts.items():
            try:
                record(tally, subject)
            except Exception as error:  # No figure is worth a run. The page says what it lacks.
                tally.figures[FAULT, name] = Earliest(1, [(describe_fault(error),)])
    return tally


def describe_fault(error: Exception) -> str:
    return texts.shorten(f"{type(error).__name__}: {error}", 200)


def _record_distributions(tally: Tally, scored: Scored) -> None:
    total = tally.figures[REWARDS] = Histogram.of(scored.reward)
    tally.figures[ADVANTAGES] = Histogram.of(scored.advantage)
    means = np.add.reduceat(scored.reward, scored.groups.starts) / scored.groups.sizes
    tally.figures[GROUP_MEANS] = Histogram.of(np.clip(means, *scored.ends))
    for name, values in scored.measures.items():
        same = np.array_equal(values, scored.reward)
        tally.figures[MEASURE, name] = total if same else Histogram.of(values)


def _record_repeated_groups(tally: Tally, scored: Scored) -> None:
    record_repeats(tally, scored.batch, Kind.ROLLOUT, scored.groups.starts)


def _record_repeated_prompts(tally: Tally, batch: pa.RecordBatch) -> None:
    record_repeats(tally, batch, Kind.PROMPT)


def _record_prompt_lengths(tally: Tally, batch: pa.RecordBatch) -> None:
    if columns.is_ours(batch.schema, columns.PROMPT_LENGTH):
        unit, lengths = "tokens", as_floats(batch[columns.PROMPT_LENGTH])
    else:
        prompts = batch[columns.PROMPT]
        unit, lengths = texts.unit_of(prompts.type), texts.lengths(prompts)
    tally.figures[PROMPT_LENGTHS, unit] = Histogram.of(lengths)


_OF_SCORED = {
    "distributions": _record_distributions,
    "pass rates": record_passes,
    "reward against length": record_lengths,
    "disagreements": samples.record_disagreements,
    "repeated prompts": _record_repeated_groups,
    "conflicting golds": samples.record_golds,
    "sample groups": samples.record_groups,
}
_OF_PROMPTS = {
    "prompt lengths": _record_prompt_lengths,
    "repeated prompts": _record_repeated_prompts,
    "sample prompts": samples.record_prompts,
}
