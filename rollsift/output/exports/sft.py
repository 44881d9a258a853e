"""The best rollout of each group, as one conversation."""

from rollsift.output.exports.attachments import attachments
from rollsift.output.exports.choosing import Candidates, Chosen, Export
from rollsift.output.exports.texts import conversations


def choose(candidates: Candidates) -> Chosen:
    best, _ = candidates.ends()
    best = candidates.without(best, ~candidates.good("sft_min_reward")[best], "below_min_reward")
    messages = conversations(candidates, best)
    return Chosen(best, {"messages": messages, **attachments(candidates.batch, best)})


EXPORT = Export(choose)
