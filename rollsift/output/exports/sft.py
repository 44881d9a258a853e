"""The best rollout of each group, as one conversation."""

from rollsift.output.exports.attachments import attachments
from rollsift.output.exports.export import Candidates, Chosen, ExportFormat
from rollsift.output.exports.texts import conversations


class Sft(ExportFormat):
    """TRL's `messages`."""

    def choose(self, candidates: Candidates) -> Chosen:
        best, _ = candidates.ends()
        best = candidates.without(
            best, ~candidates.good("sft_min_reward")[best], "below_min_reward"
        )
        messages = conversations(candidates, best)
        return Chosen(best, {"messages": messages, **attachments(candidates.batch, best)})
