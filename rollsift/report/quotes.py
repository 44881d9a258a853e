"""The few rollouts that the page quotes. Their places in the input alone choose them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rollsift.data import columns
from rollsift.data.reasons import Kind
from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.media import responses
from rollsift.media.files import Media, may_open
from rollsift.report import thumbnails
from rollsift.report.excerpts import excerpt
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, el, name, number
from rollsift.report.scored import Scored
from rollsift.rewards.figures import HOSTS_REACHED

LONG, SHORT = 1400, 200  # characters


class Shown(NamedTuple):
    """A picture or a clip. One in a file is decoded only once the page has chosen it."""

    media: Media = Media()
    thumbnail: bytes = b""
    fault: str = ""


_QUOTED = Statistic[dict[tuple[str, ...], Earliest]]("samples to quote", dict)
_TEXTS = Statistic[set[tuple[tuple[int, ...], tuple[str, str, Shown]]]]("fetched texts", set)


class Rollout(NamedTuple):
    """A rollout as the page quotes it."""

    position: int
    item: int
    response: str
    gold: str
    reward: float
    advantage: float
    scores: tuple[tuple[str, float, float], ...]  # of several rewards: name, score and advantage
    shown: tuple[Shown, ...] = ()  # one, if the response is a picture or a clip


class QuotedGroup(NamedTuple):
    """Rollouts of one group."""

    prompt: str
    source: str
    size: int
    mean: float
    rollouts: tuple[Rollout, ...]


def sample(scored: Scored, *rows: int) -> QuotedGroup:
    batch, groups = scored.batch, scored.groups
    names = batch.schema.names

    def text(name: str, row: int, most: int) -> str:
        return excerpt(batch[name], row, most) if name in names else ""

    def rollout(row: int) -> Rollout:
        scores = [
            (name, float(values[row]), batch[columns.advantage_column(name)][row].as_py())
            for name, values in scored.rewards.items()
            if columns.is_ours(batch.schema, columns.advantage_column(name))
            and not np.isnan(values[row])
        ]
        return Rollout(
            batch[columns.POSITION][row].as_py(),
            batch[columns.ITEM][row].as_py(),
            text(columns.RESPONSE, row, LONG),
            text(columns.GROUND_TRUTH, row, SHORT),
            float(scored.reward[row]),
            float(scored.advantage[row]),
            tuple(scores),
            (_shown(batch, row),) if responses.kinds_marked(batch.schema) else (),
        )

    group = groups.of_row[rows[0]]
    start, size = groups.starts[group], int(groups.sizes[group])
    return QuotedGroup(
        text(columns.PROMPT, rows[0], LONG),
        text(columns.DATA_SOURCE, rows[0], SHORT),
        size,
        float(scored.reward[start : start + size].mean()),
        tuple(rollout(int(row)) for row in rows),
    )


def _shown(batch: pa.RecordBatch, row: int) -> Shown:
    (media,) = responses.media_of(batch, [row])
    if not media.content:
        return Shown(media)
    made = thumbnails.thumbnail(media)
    return Shown(thumbnail=made) if isinstance(made, bytes) else Shown(fault=made)


def keep(statistics: Statistics, purpose: tuple[str, ...], found: Earliest) -> None:
    """Offers samples to quote. An item begins with its rank, and ends with a `QuotedGroup`."""
    statistics.add(_QUOTED, {purpose: found})


def kept(run: FinishedRun, purpose: tuple[str, ...]) -> list[QuotedGroup]:
    return [item[-1] for item in run.statistics[_QUOTED].get(purpose, Earliest()).items]


def positions_shown(statistics: Statistics) -> np.ndarray:
    """The positions of the rollouts in the samples so far."""
    found = (item[-1] for chosen in statistics[_QUOTED].values() for item in chosen.items)
    return np.array([each.position for sample in found for each in sample.rollouts], np.uint64)


def record_texts(batch: pa.RecordBatch, shown: np.ndarray) -> Statistics:
    """The texts of the `shown` rows, for samples that were taken without them."""
    statistics = Statistics()
    for row in np.flatnonzero(np.isin(batch[columns.POSITION].to_numpy(), shown)).tolist():
        place = tuple(batch[name][row].as_py() for name in (columns.POSITION, columns.ITEM))
        prompt, response = (
            excerpt(batch[n], row, LONG) for n in (columns.PROMPT, columns.RESPONSE)
        )
        seen = _shown(batch, row) if responses.kinds_marked(batch.schema) else Shown()
        statistics.add(_TEXTS, {(place, (prompt, response, seen))})
    return statistics


def _with_texts(sample: QuotedGroup, statistics: Statistics) -> QuotedGroup:
    if not (fetched := dict(statistics[_TEXTS])):
        return sample
    texts = [fetched[each.position, each.item] for each in sample.rollouts]
    pairs = zip(sample.rollouts, texts, strict=True)
    rollouts = tuple(
        each._replace(
            response=response,
            shown=tuple(
                seen._replace(media=was.media._replace(path=seen.media.path)) for was in each.shown
            ),
        )
        for each, (_, response, seen) in pairs
    )
    return sample._replace(prompt=texts[0][0], rollouts=rollouts)


def _picture(run: FinishedRun, rollout: Rollout) -> Html:
    ((media, made, fault),) = rollout.shown
    sources = [*(file.path for file in run.accounts.inputs), *run.statistics[HOSTS_REACHED]]
    if not (made or fault) and not may_open(media, sources):
        fault = f"{media} is on a host that the run did not read from"
    return thumbnails.picture(made or fault or thumbnails.thumbnail(media), rollout.response)


def draw_gallery(run: FinishedRun, sample: QuotedGroup) -> Html:
    """A group's pictures or clips, side by side."""
    sample = _with_texts(sample, run.statistics)

    def figure(rollout: Rollout) -> Html:
        scores = (el("span", f"{name(key)} {number(x)}") for key, x, _ in rollout.scores)
        where = run.place(Kind.ROLLOUT, rollout.position, rollout.item)
        said = el("figcaption", el("b", number(rollout.reward)), scores, title=where)
        return el("figure", _picture(run, rollout), said)

    prompt = el("div.text.prompt", sample.prompt or el("em", "none"))
    return el("div.sample", prompt, el("div.gallery", map(figure, sample.rollouts)))


def draw(run: FinishedRun, sample: QuotedGroup, labels: Sequence[str]) -> Html:
    sample = _with_texts(sample, run.statistics)
    golds = {rollout.gold for rollout in sample.rollouts}

    def fact(label: str, value: str) -> Content:
        return el("span.fact", f"{label} ", el("b", value)) if value else None

    def side(label: str, rollout: Rollout) -> Html:
        facts = [
            fact("reward", number(rollout.reward)),
            fact("advantage", number(round(rollout.advantage, 3))),
            [
                fact(name(key), f"{number(x)} ({number(round(by, 2), '+')})")
                for key, x, by in rollout.scores
            ],
            fact("gold", rollout.gold) if len(golds) > 1 else None,
        ]
        return el(
            {"Top": "div.side.top", "Bottom": "div.side.bottom"}.get(label, "div.side"),
            el("h4", el("span", label), facts),
            _picture(run, rollout)
            if rollout.shown
            else el("div.text", rollout.response or el("em", "empty")),
            el("p.where", run.place(Kind.ROLLOUT, rollout.position, rollout.item)),
        )

    about = fact("source", sample.source), fact("gold", min(golds)) if len(golds) == 1 else None
    return el(
        "div.sample",
        el("h4", el("span", "Prompt"), about),
        el("div.text.prompt", sample.prompt or el("em", "none")),
        el("div.sides", map(side, labels, sample.rollouts)),
    )
