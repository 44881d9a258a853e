"""Every rollout, labelled good or bad."""

import numpy as np
import pyarrow as pa

from rollsift.output.exports.attachments import attachments
from rollsift.output.exports.export import FAILED, LABEL, Candidates, Chosen, ExportFormat
from rollsift.output.exports.texts import prompts_and_completions


class Kto(ExportFormat):
    """TRL's `prompt`, `completion` and `label`."""

    of_groups = False

    def choose(self, candidates: Candidates) -> Chosen:
        rows = candidates.without(np.arange(candidates.batch.num_rows), candidates.failed, FAILED)
        label = candidates.good("kto_threshold")[rows]
        candidates.note(LABEL, "true", label)
        candidates.note(LABEL, "false", ~label)
        prompt, completion = prompts_and_completions(candidates, rows)
        made = {"prompt": prompt, "completion": completion, "label": pa.array(label)}
        return Chosen(rows, made | attachments(candidates.batch, rows))
