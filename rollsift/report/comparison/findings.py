"""What a comparison found, as figures and in plain words."""

from collections.abc import Callable, Iterator, Sequence
from textwrap import wrap
from typing import Any

from rollsift.data import columns
from rollsift.redaction import printable
from rollsift.report.comparison.changes import (
    GAINED,
    LOST,
    OUTCOME_CHANGED,
    REORDERED,
    Changes,
    Listed,
)
from rollsift.report.comparison.metrics import PASS_AT, Metric, Metrics, measure
from rollsift.report.comparison.pairing import LENGTH
from rollsift.report.markup import count, name, number, share

HEADS = ("A#", "B#", "B - A#", "95% interval#", "")
TOO_FEW = "There are too few rollouts of each prompt to say which ones moved beyond chance."
_MOST_LISTED, _MOST_PRINTED, _SOURCES_PRINTED = 100, 3, 20


class Findings:
    """A comparison's figures and first prompts, which outlast its database."""

    def __init__(self, changes: Changes) -> None:
        pairing = changes.pairing
        self.titles = [side.choice.title for side in pairing.sides]
        self.same_responses, self.has_passes = pairing.same_responses, pairing.has_passes
        self.prompts, self.notes, self._unit = pairing.prompts, list(pairing.notes()), pairing.unit
        (self.metrics, self.by_source), self.counts = measure(pairing), changes.counts
        self.ways, self._same_rewards = changes.ways, pairing.same_rewards
        self.can_move = changes.can_move
        self.lead = next(iter(self.metrics))  # pass@1, or else the reward
        self._lists = {
            kind: changes.find(kind, _MOST_LISTED)[0] if total else []
            for kind, total in self.counts.items()
        }
        listed = [each for found in self._lists.values() for each in found]
        self._twins = changes.twins(listed) if listed and self.same_responses else []

    def figures(self) -> dict[str, Any]:
        """Returns what --json prints."""

        def plain(metrics: Metrics) -> dict[str, Any]:
            return {n: m._asdict() | {"beyond_chance": m.beyond_chance} for n, m in metrics.items()}

        def described(each: Listed) -> dict[str, Any]:
            ours, theirs = (groups[0] for groups in each.groups)
            found = {"prompt": ours["prompt"], "group_id_a": ours["group_id"]}
            found |= {"group_id_b": theirs["group_id"], "step": each.step}
            found |= {"a": each.means[0], "b": each.means[1]}
            return found | ({"rollouts": self._changed(each)} if self.same_responses else {})

        return {
            "a": self.titles[0],
            "b": self.titles[1],
            "same_responses": self.same_responses,
            "verdict": self.verdict(),
            "prompts": self.prompts,
            "metrics": plain(self.metrics),
            "length_unit": self._unit,
            "by_data_source": {source: plain(each) for source, each in self.by_source.items()},
            "by_prompt": dict(self.ways),
            "flips": {kind: self.counts[kind] for kind in (GAINED, LOST)},
            "groups": {k: self.counts[k] for k in (REORDERED, OUTCOME_CHANGED) if k in self.counts},
            "listed": {kind: list(map(described, found)) for kind, found in self._lists.items()},
            "notes": self.notes,
        }

    def _changed(self, group: Listed) -> list[dict[str, Any]]:
        """Returns a group's rollouts whose reward, pass or outcome is not the same."""
        return [
            {f"reward_{k}" if k in "ab" else k: v for k, v in twin.items() if k not in _PLACE}
            for twin in self._twins
            if (twin["prompt"], twin["step"] or 0) == (group.key, group.step or 0)
            if has_changed(twin)
        ]

    def verdict(self) -> str:
        """Returns the answer in a sentence or two."""
        lead = self.metrics[self.lead]
        a, b, _, interval, _ = self.cells(self.lead, lead)
        goes = f"{self.lead} goes from {a} to {b}" if lead.difference else f"{self.lead} stays {a}"
        if self.same_responses:
            flips = (
                f"{count(self.counts[GAINED], 'rollout')} went from a fail to a pass, and "
                f"{self.counts[LOST]:,} from a pass to a fail. "
            )
            order = f"The order changed in {count(self.counts[REORDERED], 'group')}, and {goes}."
            return f"The same responses, scored twice. {flips * self.has_passes}{order}"
        if lead.low is None:
            return f"One prompt cannot tell A from B. On it, {goes}."
        if not lead.beyond_chance:
            return (
                f"These prompts do not tell A from B: {goes}, which is within chance. "
                f"The true difference may be anything from {interval}."
            )
        rose = lead.difference > 0
        words = (
            ("is worse", "is better") if self._same_rewards else ("scores lower", "scores higher")
        )
        said = f"B {words[rose]} than A, beyond chance: {goes}."
        against = [
            name(key)
            for key, each in self.shown().items()
            if key != LENGTH and each.beyond_chance and (each.difference > 0) != rose
        ]
        but = f" But it is {'lower' if rose else 'higher'} in {' and '.join(against)}."
        return said + but * bool(against)

    def coverage(self) -> str:
        """Returns which prompts the figures are of."""
        both, only_a, only_b = self.prompts.values()
        said = f"Paired on {count(both, 'prompt')}"
        if not (only_a or only_b):
            return f"{said}, which is all that either has."
        return f"{said}. Left out: {only_a:,} that only A has, and {only_b:,} that only B has."

    def list_titles(self) -> dict[str, str]:
        """Returns what each list holds, with its count."""
        if not self.same_responses:
            ways = {GAINED: "rose", LOST: "fell"}
            return {k: f"{count(self.counts[k], 'prompt')} {ways[k]} beyond chance" for k in ways}
        ways = {GAINED: "now passing", LOST: "now failing"} if self.has_passes else {}
        said = {
            REORDERED: "in another order",
            OUTCOME_CHANGED: "with other rollouts kept or dropped",
        }
        flips = {k: f"{count(self.counts[k], 'rollout')} {ways[k]}" for k in ways}
        counted = (kind for kind in said if kind in self.counts)
        return flips | {k: f"{count(self.counts[k], 'group')} {said[k]}" for k in counted}

    def shown(self) -> dict[str, Metric]:
        """Returns the metrics without those that repeat another, such as the only reward."""
        total = self.metrics[columns.REWARD]
        own = [key for key in self.metrics if key.startswith(columns.reward_column(""))]
        hidden = own if len(own) == 1 and self.metrics[own[0]][:2] == total[:2] else []
        return {
            k: m
            for k, m in self.metrics.items()
            if k not in hidden and (k != LENGTH or not self.same_responses)
        }

    def label(self, key: str) -> str:
        return f"{key}, {self._unit}" if key == LENGTH else name(key)

    def cells(self, key: str, metric: Metric) -> list[str]:
        """Returns a metric's texts under `HEADS`."""
        is_rate = key.startswith(PASS_AT)
        digits = 1 + (metric.low is not None and (metric.high or 0) - metric.low < 0.005)

        def signed(value: float | None) -> str:
            return (
                f"{100 * (value or 0):+.{digits}f}"
                if is_rate
                else number(float(f"{value:.3g}"), "+")
            )

        unit, way = " points" * is_rate, "higher" if metric.difference > 0 else "lower"
        levels = [(share if is_rate else number)(value) for value in (metric.a, metric.b)]
        if metric.low is None:
            return [*levels, signed(metric.difference) + unit, "none", "only one prompt"]
        interval = f"{signed(metric.low)} to {signed(metric.high)}{unit}"
        said = f"{way}, beyond chance" if metric.beyond_chance else "within chance"
        return [*levels, signed(metric.difference) + unit, interval, said]

    def levels(self, listed: Listed) -> list[str]:
        """Returns a prompt's passes on each side, or else its mean rewards."""
        if not self.has_passes:
            return list(map(number, listed.means))
        pairs = zip(listed.means, listed.judged, strict=True)
        return [f"{round((mean or 0) * judged)}/{judged}" for mean, judged in pairs]

    def sources(self) -> dict[str, Metric]:
        """Returns the leading metric of each data source, if there are several."""
        found = {s: each[self.lead] for s, each in self.by_source.items() if self.lead in each}
        return found if len(found) > 1 else {}

    def text(self, gists: "Gists") -> str:
        """Returns what the command prints. `gists` puts each group's prompt in a line."""
        lines = [f"A: {self.titles[0]}", f"B: {self.titles[1]}", "", *wrap(self.verdict(), 100)]
        lines += [self.coverage(), *self.notes, ""]
        rows = [[self.label(key), *self.cells(key, each)] for key, each in self.shown().items()]
        lines += _aligned(["", *HEADS], rows)
        if sources := list(self.sources().items()):
            rows = [
                [name(source) or "(none)", f"{each.prompts:,}", *self.cells(self.lead, each)]
                for source, each in sources[:_SOURCES_PRINTED]
            ]
            lines += ["", *_aligned([f"{self.lead} by source", "prompts#", *HEADS], rows)]
            lines += _more(len(sources) - len(rows), "--json")
        lines.append("")
        if not self.same_responses:
            higher, lower = self.ways.values()
            lines.append(f"B is higher on {count(higher, 'prompt')} and lower on {lower:,}.")
        lines += [] if self.can_move else [TOO_FEW, "--view lists the higher and the lower ones."]
        for kind, title in self.list_titles().items() if self.can_move else ():
            listed = self._lists[kind][:_MOST_PRINTED]
            lines.append(title + ":" * bool(listed))
            for each, gist in zip(listed, gists([e.groups[0][0] for e in listed], 70), strict=True):
                step = "" if each.step is None else f"step {each.step}: "
                lines.append(f"  {' -> '.join(self.levels(each))}  {step}{gist}")
                lines += map(_describe_twin, self._changed(each)[:_MOST_PRINTED])
            lines += _more(len(self._lists[kind]) > len(listed), "--view")
        return "\n".join(printable(line.replace("\n", " ")) for line in lines)


Gists = Callable[[list[dict[str, Any]], int], list[str]]
_PLACE = ("prompt", "step")


def has_changed(twin: dict[str, Any]) -> bool:
    return twin["a"] != twin["b"] or any(
        twin[f"{n}_a"] != twin[f"{n}_b"] for n in ("passed", "outcome")
    )


def _describe_twin(twin: dict[str, Any]) -> str:
    outcomes = dict.fromkeys([twin["outcome_a"], twin["outcome_b"]])
    rewards = f"{number(twin['reward_a'])} -> {number(twin['reward_b'])}"
    said = ", ".join(filter(None, [rewards, " -> ".join(outcomes)]))
    return f"      rollout {twin['rollout_id_a']}: reward {said}"


def _more(has_more: int, flag: str) -> list[str]:
    return [f"  … {flag} has more"] if has_more else []


def _aligned(heads: Sequence[str], rows: list[list[str]]) -> Iterator[str]:
    """Yields a table's lines. A head that ends in # is that of a column of numbers."""
    table = [[head.removesuffix("#") for head in heads], *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = zip(row, widths, heads, strict=True)
        yield "  ".join(c.rjust(w) if h.endswith("#") else c.ljust(w) for c, w, h in cells).rstrip()
