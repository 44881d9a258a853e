"""The best picture or clip of each group against its worst."""

from itertools import compress

import numpy as np
import pyarrow as pa

from rollsift.data import arrow_types, columns
from rollsift.media import responses
from rollsift.media.decoding import prefetch, read_frames
from rollsift.media.files import Media
from rollsift.output.exports import video_align
from rollsift.output.exports.dpo import pairs_by_score
from rollsift.output.exports.export import WARNING, Candidates, Chosen, ExportFormat
from rollsift.rewards.inputs import Inputs
from rollsift.settings.flags import check

_PASSED_OVER = (
    "samples that were passed over, since they cannot be decoded or are clips among pictures: {}"
)
_AHEAD = 16


class DiffusionDpo(ExportFormat):
    """Exports Pick-a-Pic's columns for pictures, and VideoAlign's for clips.

    The first is the better.
    """

    groups_at_once = 16

    def choose(self, candidates: Candidates) -> Chosen:
        batch = candidates.batch
        stored = batch[columns.RESPONSE]
        kinds = responses.kinds_marked(batch.schema) or responses.kinds_in(stored)
        check(
            kinds
            or stored.type == pa.null()
            or (not len(stored) and responses.is_inline(stored.type)),
            f"--export diffusion_dpo needs pictures or clips, and the responses are "
            f"{arrow_types.describe(stored.type)}. Name the column of their paths or bytes with "
            "--response_field, or use --export dpo",
        )
        of_clips = kinds == {responses.CLIP}
        contents = _usable_ends(candidates, of_clips)
        pairs = pairs_by_score(candidates)
        is_same = [contents[best] == contents[worst] for best, worst in pairs.tolist()]
        pairs = candidates.without(pairs, np.array(is_same, bool), "same_response")
        # A group that is made by an id or by --group_by may hold samples of different prompts.
        prompts, others = (
            Inputs(batch, rows, candidates.context.tokenizer)["prompt_text"] for rows in pairs.T
        )
        differ = np.array([one != other for one, other in zip(prompts, others, strict=True)], bool)
        pairs = candidates.without(pairs, differ, "different_prompts")
        prompts = list(compress(prompts, ~differ))
        made = {"prompt" if of_clips else "caption": pa.array(prompts, pa.string())}
        sides = dict(zip("AB" if of_clips else "01", pairs.T, strict=True))
        if of_clips:
            made |= video_align.pair_columns(batch, pairs, contents)
        else:
            for side, rows in sides.items():
                made[f"jpg_{side}"] = pa.array([contents[r] for r in rows.tolist()], pa.binary())
            made |= {f"label_{n}": pa.array(np.full(len(pairs), 1.0 - n)) for n in (0, 1)}
        names = columns.reward_weights(batch.schema)
        scores = {"score": columns.REWARD} | {
            n: n for n in map(columns.reward_column, names) if len(names) > 1
        }
        for name, column in scores.items():
            made |= {f"{name}_{side}": batch[column].take(rows) for side, rows in sides.items()}
        return Chosen(pairs[:, 0], made)


def _usable_ends(candidates: Candidates, of_clips: bool) -> dict[int, bytes]:
    """Returns the bytes of each group's best and worst.

    One that cannot be used gives way to the next.
    """

    def content(media: Media) -> bytes:
        found = Media(media.read())
        read_frames(found, 1)
        if not of_clips and responses.kind_of(found) == responses.CLIP:
            raise ValueError
        return found.content

    contents: dict[int, bytes] = {}
    while rows := sorted(set(np.concatenate(candidates.extremes()).tolist()) - contents.keys()):
        found = prefetch(content, responses.media_of(candidates.batch, rows), _AHEAD)
        for row, each in zip(rows, found, strict=True):
            if isinstance(each, Exception):
                candidates.score[row] = np.nan
                candidates.notes[WARNING, _PASSED_OVER] += 1
            else:
                contents[row] = each
    return contents
