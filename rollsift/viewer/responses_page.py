"""The search of the responses. The page is sent in pieces, while the search goes on."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from math import inf

from rollsift.data import columns
from rollsift.groups.score_rows import OUTCOME
from rollsift.report import charts
from rollsift.report.markup import (
    Content,
    Html,
    card,
    count,
    el,
    in_full,
    join,
    note,
    number,
    share,
)
from rollsift.viewer.layout import ON_A_PAGE, Asked, Layout, bounds_field, number_in, page_number
from rollsift.viewer.query import Query
from rollsift.viewer.responses import Match, Responses, Search
from rollsift.viewer.run import Run

_FIRST_WAIT, _LATER_WAITS = 0.3, 2.0  # seconds between pieces
_MOST_POINTS, _AROUND, _LONGEST_MARK = 256, 140, 400
_FLAT_BELOW = 0.1  # a share that an axis up to 100% would hide
_GAP = Html("<!--pieces-->")
# Without a script, a piece can only be added. So each tally hides the one before, and stands first.
_STYLE = Html(
    ".found{display:flex;flex-direction:column;gap:8px}.tally{order:-1}"
    ".tally:has(~.tally){display:none}.match h4{margin-top:0}.match p{margin:0}"
)
_LABEL = 'Words of a response, or "a phrase"'


class ResponsesPage(Layout):
    """Shows the share of the responses that match at each step, and lists some of them."""

    def __init__(self, run: Run, token: str, title: str) -> None:
        super().__init__(run, token, title)
        self._responses = Responses(run.every_rollout)

    def responses(self, asked: Asked) -> Html | Iterator[Html]:
        query, first = Query(asked.get("q", "")), page_number(asked) * ON_A_PAGE
        least, most = (
            number_in(asked, key) if asked.get(key) else unbounded
            for key, unbounded in (("step_min", -inf), ("step_max", inf))
        )
        steps = (
            bounds_field(asked, "step", "List the steps") if self._run.groups.has("step") else None
        )
        form = self._form("responses", asked, steps, label=_LABEL)
        if not query:
            said = "Finds what the policy wrote, with its reasoning and its tool calls."
            return self._page("Responses", form, note(said))
        search = Search(query, range(first, first + ON_A_PAGE), (least, most))
        page = self._page("Responses", el("style", _STYLE), form, el("div.found", _GAP))
        return self._pieces(page, search, asked)

    def _pieces(self, page: Html, search: Search, asked: Asked) -> Iterator[Html]:
        top, _, bottom = page.partition(_GAP)
        yield Html(top)
        due, sent = time.monotonic() + _FIRST_WAIT, 0
        for _pause in self._responses.advance(search):
            if time.monotonic() >= due or (search.matches and not sent):
                listed, sent = self._listed(search, sent), len(search.matches)
                yield join([listed, self._tally(search, is_done=False)])
                due = time.monotonic() + _LATER_WAITS
        more = self._more("responses", asked, search.within > search.wanted.stop)
        yield join([self._listed(search, sent), self._tally(search, True), more, Html(bottom)])

    def _tally(self, search: Search, is_done: bool) -> Html:
        searched, matching = search.tally.searched.total(), search.tally.matching.total()
        title = f"{matching:,} of {count(searched, 'response')} match, {share(matching, searched)}"
        listed = f"Of the {search.within:,} at the chosen steps" if search.within < matching else ""
        first = search.wanted.start
        places = f"{first + 1:,} to {first + len(search.matches):,}"
        which = f"{listed or 'Of them'}, {places} are listed." if search.matches else None
        said = (self._chart(search), _gaps(search), note(which) if is_done and which else None)
        return el("div.tally", card(title if is_done else f"Searching. So far {title}", said))

    def _chart(self, search: Search) -> Content:
        steps = sorted(step for step in search.tally.searched if step is not None)
        if len(steps) < 2:
            return None
        width = -(-len(steps) // _MOST_POINTS)
        spans = {steps[at]: steps[at : at + width] for at in range(0, len(steps), width)}

        def total(counts: Counter[int | None], first: int) -> int:
            return sum(counts[step] for step in spans[first])

        def link(first: int) -> Html:
            words, last = search.query.text, spans[first][-1]
            return self._link("responses", q=words, step_min=first, step_max=last)

        points = [
            (s, total(search.tally.matching, s) / total(search.tally.searched, s)) for s in spans
        ]
        chosen = [] if search.takes(None) else list(filter(search.takes, spans))
        title, unit = "The share that match", "share"
        if 0 < max(value for _, value in points) < _FLAT_BELOW:
            title, unit = "The percentage that match", "number"
            points = [(step, 100 * value) for step, value in points]
        chart = charts.trend(f"{title}, against the step", points, unit, chosen, link)
        each = "each step" if width == 1 else f"every {width:,} steps together"
        return chart, note(f"{title} at {each}. A click lists a step's matches.")

    def _listed(self, search: Search, start: int) -> Content:
        matches = search.matches[start:]
        scores = self._run.scores.of_rollouts([match.id for match in matches])

        def one(match: Match) -> Html:
            scored = scores.get(match.id, {})
            reward = scored.get(columns.REWARD)
            facts = {
                "step": None if match.step is None else str(match.step),
                "reward": None if reward is None else number(reward),
                "outcome": scored.get(OUTCOME),
            }
            link = el("a", f"Rollout {match.id}", href=self._link("groups", q=match.id))
            known = (el("span.fact", f"{k} ", el("b", v)) for k, v in facts.items() if v)
            said = el("p", _marked(match.text, search.query), dir="auto")
            return el("div.card.match", el("h4", link, known), said)

        return list(map(one, matches))


def _gaps(search: Search) -> Content:
    """Returns what was not searched, and why."""
    cause = f": {search.unsearched[0]}" if search.unsearched else ""
    if search.is_of_kept_only:
        said = (
            f"Only the kept rollouts were searched, since the others cannot be read again{cause}."
        )
    elif cause:
        said = f"The rollouts of {count(len(search.unsearched), 'file')} were not searched{cause}."
    else:
        return None
    return el("p.warning", f"{said} --rejects full would have kept their text.")


def _marked(text: str, query: Query) -> Iterator[Content]:
    """Yields the text around the first match, with the words marked."""
    words = re.compile("|".join(query.patterns), re.IGNORECASE)
    at, end = first.span() if (first := words.search(text)) else (0, 0)
    start, end = max(0, at - _AROUND), min(end, at + _LONGEST_MARK) + _AROUND
    yield "…" * (start > 0)
    for found in words.finditer(text, at, end):
        yield in_full(text[start : found.start()]), el("mark", found[0])
        start = found.end()
    yield in_full(text[start:end]), "…" * (end < len(text))
