"""The best rollout of each group against its worst."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rollsift.data import columns, identity, keys
from rollsift.data.conversion import from_python
from rollsift.data.messages import Chat
from rollsift.groups.metrics import reaches
from rollsift.output.exports.attachments import attachments
from rollsift.output.exports.export import CUT_OFF, Candidates, Chosen, ExportFormat
from rollsift.output.exports.texts import dialogues, holds_chats, prompts_and_completions


class Dpo(ExportFormat):
    """Exports TRL's `prompt`, `chosen` and `rejected`."""

    def choose(self, candidates: Candidates) -> Chosen:
        pairs = pairs_by_score(candidates)
        # A group that is made by an id or by --group_by may hold answers to different questions.
        same_prompt, same_response = _alike(candidates, pairs)
        pairs = candidates.without(pairs, ~same_prompt, "different_prompts")
        pairs = candidates.without(pairs, same_response[same_prompt], "same_response")
        made = prompts_and_completions(candidates, chosen=pairs[:, 0], rejected=pairs[:, 1])
        return Chosen(pairs[:, 0], made | attachments(candidates, pairs[:, 0]))


def pairs_by_score(candidates: Candidates) -> np.ndarray:
    """Returns the best whole response and the worst of each group, if they are far enough apart."""
    standing, margin = candidates.standing(), candidates.context.settings.dpo_min_margin
    pairs = np.stack(candidates.ends(~candidates.is_cut_off), axis=1)
    highest = candidates.groups.stats(standing).max[candidates.groups.of_row]
    pairs = candidates.without(pairs, reaches(standing, highest)[pairs[:, 1]], "tie")
    best, worst = pairs.T
    is_lost = candidates.is_cut_off[best] | reaches(standing[worst], standing[best])
    pairs = candidates.without(pairs, is_lost, CUT_OFF)
    best, worst = standing[pairs.T]
    return candidates.without(pairs, ~reaches(best - worst, margin), "below_min_margin")


def _alike(candidates: Candidates, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns which pairs have one prompt, and which one response."""
    batch = candidates.batch
    prompts = [identity.prompt_keys(batch.take(rows)) for rows in pairs.T]
    same_prompt = columns.to_mask(pc.equal(*prompts))
    if not holds_chats(candidates):
        return same_prompt, _same(batch[columns.RESPONSE], pairs)
    both = zip(*(dialogues(candidates, rows) for rows in pairs.T), strict=True)
    found = [
        (_same_words(one.history, other.history), one.reply == other.reply) for one, other in both
    ]
    same = np.array(found, bool).reshape(-1, 2)
    return same[:, 0], same[:, 1]


def _same_words(one: Chat, other: Chat) -> bool:
    return one == other or len(identity.word_keys(from_python([one, other])).unique()) == 1


def _same(values: pa.Array, pairs: np.ndarray) -> np.ndarray:
    return columns.to_mask(pc.equal(*(keys.key_of(values.take(rows)) for rows in pairs.T)))
