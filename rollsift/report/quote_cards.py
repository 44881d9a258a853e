"""Draws the rollouts that the page quotes."""

from collections.abc import Sequence

import pyarrow as pa

from rollsift.data import columns
from rollsift.media import responses
from rollsift.report import thumbnails
from rollsift.report.excerpts import LONG, SHORT, excerpt, shorten
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, el, group_link, name, number
from rollsift.report.quotes import Rollout, with_text


def are_media(run: FinishedRun, rollout: Rollout) -> bool:
    """Returns whether the responses are pictures or clips."""
    return bool(responses.kinds_marked(with_text(run, [rollout.id]).schema))


def _text(batch: pa.RecordBatch, column: str, row: int, most: int = LONG) -> str:
    return excerpt(columns.optional(batch, column), row, most)


def _prompt(batch: pa.RecordBatch) -> Html:
    return el("div.text.prompt", _text(batch, columns.PROMPT, 0) or el("em", "none"))


def _response(run: FinishedRun, batch: pa.RecordBatch, row: int) -> Html:
    said = _text(batch, columns.RESPONSE, row)
    if not responses.kinds_marked(batch.schema):
        return el("div.text", said or el("em", "empty"))
    (media,) = responses.media_of(batch, [row])
    if not run.may_open(media):
        return thumbnails.picture(f"{media} is on a host that the run did not read from", said)
    return thumbnails.picture(thumbnails.thumbnail(media), said)


def _where(run: FinishedRun, batch: pa.RecordBatch, row: int, rollout: Rollout) -> str:
    """Returns a picture's own file, or else the rollout's place in the input."""
    if responses.kinds_marked(batch.schema) and (path := responses.media_of(batch, [row])[0].path):
        return name(path)
    return run.where(rollout.id)


def gallery(run: FinishedRun, rollouts: Sequence[Rollout]) -> Html:
    """Returns a group's pictures or clips, side by side."""
    batch = with_text(run, [rollout.id for rollout in rollouts])

    def figure(row: int, rollout: Rollout) -> Html:
        scores = (el("span", f"{name(key)} {number(x)}") for key, x, _ in rollout.scores)
        kept = el("small", "kept") if rollout.is_kept else None
        said = el(
            "figcaption",
            el("b", number(rollout.reward)),
            kept,
            scores,
            title=_where(run, batch, row, rollout),
        )
        shown = group_link(_response(run, batch, row), rollout.group_id)
        return el("figure.is-kept" if kept else "figure", shown, said)

    figures = (figure(*each) for each in enumerate(rollouts))
    return el("div.sample", _prompt(batch), el("div.gallery", figures))


def sides(run: FinishedRun, rollouts: Sequence[Rollout], labels: Sequence[str]) -> Html:
    """Returns a prompt, and under it some of its rollouts, each with its label."""
    batch = with_text(run, [rollout.id for rollout in rollouts])
    golds = [_text(batch, columns.GROUND_TRUTH, row, SHORT) for row in range(len(batch))]
    share_a_gold = len(set(golds)) == 1

    def fact(label: str, value: str) -> Content:
        return el("span.fact", f"{label} ", el("b", value)) if value else None

    def side(row: int, label: str, rollout: Rollout) -> Html:
        facts = [
            fact("reward", number(rollout.reward)),
            fact("advantage", number(rollout.advantage and round(rollout.advantage, 3))),
            [
                fact(name(key), f"{number(x)} ({number(round(by, 2), '+')})")
                for key, x, by in rollout.scores
            ],
            None if share_a_gold else fact("gold", golds[row]),
        ]
        return el(
            {"Top": "div.side.top", "Bottom": "div.side.bottom"}.get(label, "div.side"),
            el(
                "h4", el("span", label), facts, el("span.fact", "kept") if rollout.is_kept else None
            ),
            _response(run, batch, row),
            el("p.where", group_link(_where(run, batch, row, rollout), rollout.group_id)),
        )

    source = fact("source", shorten(rollouts[0].source or "", SHORT))
    return el(
        "div.sample",
        el("h4", el("span", "Prompt"), source, fact("gold", golds[0]) if share_a_gold else None),
        _prompt(batch),
        el("div.sides", map(side, range(len(batch)), labels, rollouts)),
    )
