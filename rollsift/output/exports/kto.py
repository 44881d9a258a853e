"""Every rollout, labelled good or bad."""

import numpy as np
import pyarrow as pa

from rollsift.output.exports.attachments import attachments
from rollsift.output.exports.export import CUT_OFF, FAILED, LABEL, Candidates, Chosen, ExportFormat
from rollsift.output.exports.texts import prompts_and_completions
from rollsift.settings.output import ExportSettings


class Kto(ExportFormat):
    """Exports TRL's `prompt`, `completion` and `label`."""

    threshold = "kto_threshold"

    def is_of_groups(self, settings: ExportSettings) -> bool:
        return False

    def choose(self, candidates: Candidates) -> Chosen:
        rows = candidates.without(np.arange(candidates.batch.num_rows), candidates.failed, FAILED)
        good = candidates.good(self.threshold)
        rows = candidates.without(rows, (good & candidates.is_cut_off)[rows], CUT_OFF)
        label = good[rows]
        candidates.note(LABEL, "true", label)
        candidates.note(LABEL, "false", ~label)
        made = prompts_and_completions(candidates, completion=rows) | {"label": pa.array(label)}
        return Chosen(rows, made | attachments(candidates, rows))
