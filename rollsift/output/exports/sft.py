"""The best rollout of each group, as one conversation."""

from rollsift.output.exports.attachments import attachments
from rollsift.output.exports.export import CUT_OFF, Candidates, Chosen, ExportFormat
from rollsift.output.exports.texts import conversations, holds_chats, prompts_and_completions


class Sft(ExportFormat):
    """TRL's `messages`, or its `prompt` and `completion` for text that is continued as it is."""

    threshold = "sft_min_reward"

    def choose(self, candidates: Candidates) -> Chosen:
        good = candidates.good(self.threshold)
        best, _ = candidates.ends(~candidates.is_cut_off, good)
        best = candidates.without(best, ~good[best], "below_min_reward")
        best = candidates.without(best, candidates.is_cut_off[best], CUT_OFF)
        if candidates.context.is_raw and not holds_chats(candidates):
            made = prompts_and_completions(candidates, completion=best)
        else:
            made = {"messages": conversations(candidates, best)}
        return Chosen(best, made | attachments(candidates, best))
