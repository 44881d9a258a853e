"""The best rollouts of each group, each as one conversation."""

import numpy as np

from rollsift.data import columns, keys
from rollsift.data.numeric import as_floats
from rollsift.output.exports.attachments import attachments
from rollsift.output.exports.export import CUT_OFF, FAILED, Candidates, Chosen, ExportFormat
from rollsift.output.exports.texts import conversations, holds_chats, prompts_and_completions
from rollsift.settings.output import ExportSettings


class Sft(ExportFormat):
    """Exports TRL's `messages`, or `prompt` and `completion` for text that is only continued."""

    threshold = "sft_min_reward"

    def is_of_groups(self, settings: ExportSettings) -> bool:
        return settings.sft_per_prompt == 1

    def choose(self, candidates: Candidates) -> Chosen:
        good, settings = candidates.good(self.threshold), candidates.context.settings
        if self.is_of_groups(settings):
            best = _usable(candidates, candidates.ends(~candidates.is_cut_off, good)[0], good)
        else:
            best = _several(candidates, good, settings.sft_per_prompt)
        if candidates.context.is_raw and not holds_chats(candidates):
            made = prompts_and_completions(candidates, completion=best)
        else:
            made = {"messages": conversations(candidates, best)}
        return Chosen(best, made | attachments(candidates, best))


def _usable(candidates: Candidates, rows: np.ndarray, good: np.ndarray) -> np.ndarray:
    rows = candidates.without(rows, ~good[rows], "below_min_reward")
    return candidates.without(rows, candidates.is_cut_off[rows], CUT_OFF)


def _several(candidates: Candidates, good: np.ndarray, most: int) -> np.ndarray:
    """Returns up to so many different rollouts of each group, from the best on."""
    standing, ties, groups = candidates.standing(), candidates.ties(), candidates.groups
    rows = groups.order_by(~ties, -as_floats(candidates.batch[columns.REWARD]), -standing)
    rows = _usable(candidates, candidates.without(rows, np.isnan(standing[rows]), FAILED), good)
    rows = candidates.without(rows, keys.earlier_equals(ties[rows]) > 0, "same_response")
    return candidates.without(rows, keys.earlier_equals(groups.of_row[rows]) >= most, "over_quota")
