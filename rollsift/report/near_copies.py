"""Finds the groups whose responses are nearly the same: texts by their sketches, or pictures."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import positions, sketches
from rollsift.media import responses
from rollsift.media.files import Media
from rollsift.report.finished_run import FinishedRun
from rollsift.report.steps import SHORT
from rollsift.report.tables import once

_AGREEING, _LENGTHS_APART = 11, 0.15  # hashes of two sketches, and the share of the longer text
_MOST_PICTURES, _MOST_CLIPS = 128, 32  # groups, of which two responses each are decoded
_SIDE, _FRAMES = 32, 2
_LEAST_NOISE, _OF_CONTRAST = 2, 0.2  # by which two pictures may differ; the first is of 255


class NearCopies(NamedTuple):
    """The groups that were compared: a table of `step`, `group_id` and `alike`."""

    table: str
    noun: str  # for the responses
    are_media: bool


@once
def near_copies(run: FinishedRun) -> NearCopies:
    tables = run.tables
    tables.rows("CREATE TABLE compared (step BIGINT, group_id VARCHAR, alike BOOLEAN)")
    first = tables.rows(
        "SELECT response_bytes ISNULL AND response_digest NOTNULL FROM scored LIMIT 1"
    )
    if first == [(True,)] and (kinds := _compare_media(run)):
        return NearCopies("compared", "clips" if responses.CLIP in kinds else "pictures", True)
    if tables.rows("SELECT min(step) < max(step) FROM scores") == [(True,)]:
        _compare_texts(run)
    return NearCopies("compared", "responses", False)


def _compare_texts(run: FinishedRun) -> None:
    """Pairs each response with another at random. A group is alike if half of its pairs are."""
    differing = " | ".join(f"(bits >> {shift})" for shift in range(sketches.BITS))
    one_of_each = sum(1 << at * sketches.BITS for at in range(sketches.HASHES))
    run.tables.rows(
        f"""
        INSERT INTO compared SELECT step, group_id, avg((
            {sketches.HASHES} - bit_count(({differing}) & {one_of_each}::UBIGINT) >= {_AGREEING}
            AND abs(own - other) <= {_LENGTHS_APART} * greatest(own, other)
            AND NOT (passed IS TRUE AND own < {SHORT})
        )::INT) >= 0.5
        FROM (
            SELECT step, group_id, passed, response_bytes AS own,
                lag(response_bytes) OVER w AS other,
                xor(response_sketch, lag(response_sketch) OVER w) AS bits
            FROM scored WHERE response_sketch NOTNULL AND step NOTNULL
            WINDOW w AS (PARTITION BY step, group_id ORDER BY hash(rollout_id))
        ) WHERE bits NOTNULL GROUP BY step, group_id
        """
    )


def _compare_media(run: FinishedRun) -> frozenset[str]:
    """Compares the best and the worst of some groups of each step, and returns their kinds."""
    pairs = run.tables.rows(
        f"""
        SELECT step, group_id, max((reward, rollout_id))[2], min((reward, rollout_id))[2]
        FROM {run.quotable} GROUP BY step, group_id HAVING count(*) > 1
        ORDER BY row_number() OVER (PARTITION BY step ORDER BY hash(group_id)), hash(group_id), step
        LIMIT {_MOST_PICTURES}
        """
    )
    found, kinds = dict[str, Media](), frozenset[str]()
    for batch in run.texts.rows(pa.array([id for pair in pairs for id in pair[2:]], pa.string())):
        if marked := responses.kinds_marked(batch.schema):
            ids, kinds = positions.rollout_ids(batch).to_pylist(), kinds | marked
            found |= zip(ids, responses.media_of(batch, np.arange(len(batch))), strict=True)
    if not kinds:
        return kinds
    from rollsift.media.decoding import prefetch  # which a run of text does without

    def compare(ids: tuple[str, ...]) -> bool | None:
        both = [found[id] for id in ids]
        return _look_alike(*map(_pixels, both)) if all(map(run.may_open, both)) else None

    pairs = pairs[: _MOST_CLIPS if responses.CLIP in kinds else None]
    # One that cannot be read gives an error in its place.
    verdicts = zip(pairs, prefetch(compare, (pair[2:] for pair in pairs), 8), strict=True)
    if rows := [(*pair[:2], alike) for pair, alike in verdicts if isinstance(alike, bool)]:
        given = pa.table(list(map(pa.array, zip(*rows, strict=True))), list("abc"))
        run.tables.rows("INSERT INTO compared FROM given", given=given)
    return kinds


def _pixels(media: Media) -> np.ndarray:
    from PIL import Image

    from rollsift.media.decoding import read_frames

    small = (
        frame.resize((_SIDE, _SIDE), Image.Resampling.BOX) for frame in read_frames(media, _FRAMES)
    )
    return np.array(list(map(np.asarray, small)), float)


def _look_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """Returns whether two pictures differ by little against their own contrast."""
    contrast = np.sqrt(min(each.var(axis=(1, 2)).mean() for each in (one, other)))
    return bool(np.sqrt(((one - other) ** 2).mean()) <= max(_LEAST_NOISE, _OF_CONTRAST * contrast))


def shares_by_step(run: FinishedRun) -> tuple[list[int | None], np.ndarray, np.ndarray]:
    """Returns the steps in order, and for each how many groups were compared and were alike."""
    rows = run.tables.rows(
        f"SELECT step, count(*), count(*) FILTER (alike) FROM {near_copies(run).table} "
        "GROUP BY step ORDER BY step NULLS FIRST"
    )
    compared, alike = np.array([row[1:] for row in rows], float).reshape(-1, 2).T
    return [row[0] for row in rows], compared, alike
