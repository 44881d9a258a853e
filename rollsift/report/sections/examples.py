"""The parts that show rollouts: disagreements, repeats and golds, and sample groups."""

from collections.abc import Iterator, Sequence

from rollsift.data.reasons import Kind
from rollsift.data.tally import Count
from rollsift.report import samples
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Content, Html, card, count, el, name, note, number, share, table
from rollsift.report.repeats import REPEATS, Repeats, usual_size
from rollsift.report.samples import Rollout, Sample
from rollsift.report.sections.difficulty import verdicts

_REPEATS_SHOWN = 5


def disagreements(run: FinishedRun) -> Iterator[Html]:
    graded = {key for key, passes in verdicts(run).items() if passes.full_marks == 1}
    for pair, counts in run.tally.figures_of(samples.AGREEMENT).items():
        both, alike, opposed, first, second = counts.tolist()
        if not both:
            continue
        a, b = map(name, pair)
        said = (
            f"Both scored {count(both, 'rollout')}. They put {alike:,} on the same side of the "
            f"group's mean, and {opposed:,} on opposite sides. "
        )
        shown = run.samples((samples.OPPOSED, *pair))
        if graded >= set(pair):
            same = share(both - first - second, both)
            said = f"They give the same verdict on {same} of {count(both, 'rollout')}. "
            if first or second:
                said += f"{first:,} pass only with {a}, and {second:,} only with {b}. "
                shown = run.samples((samples.SPLIT, *pair))
        worst = (_sample(run, item[-1], ["Response"]) for item in shown)
        if shown:
            said += "They disagree most on these; each reward's own advantage is in brackets."
        yield card(f"{a} against {b}", note(said), worst, wide=True)


def repeats(run: FinishedRun) -> Iterator[Html]:
    found: Repeats | None = run.tally.figures.get((REPEATS, run.kind))
    if found:
        yield card("Repeated prompts", _repeated(run, found))
    within = run.tally.counts[Count.GROUPS_WITH_SEVERAL_GOLDS]
    if within or (found and any(field == "ground_truth" for _, field, _ in run.tally.taken)):
        yield card("Conflicting golds", _conflicts(run, found, within), wide=bool(within))


def _where(run: FinishedRun, position: int) -> str:
    return run.place(run.kind, int(position))


def _repeated(run: FinishedRun, found: Repeats) -> Content:
    repeated, grouped = found.repeated(), run.kind == Kind.ROLLOUT
    how = "in more than one group" if grouped else "kept more than once"
    yield note(f"Prompts {how}: ", el("b", f"{len(repeated):,}"), f" of {found.describe()}.")
    if len(repeated):
        shown = repeated[:_REPEATS_SHOWN]
        rows = ((_where(run, found.low_at[n]), f"{found.copies[n]:,}") for n in shown)
        yield table(("The prompt at", "Groups#" if grouped else "Copies#"), rows)
    sizes = run.tally.group_sizes
    if sizes and not run.manifest["config"].get("generator"):  # which drops the copies
        yield note(
            "Without ids, copies make one large group. "
            f"The commonest size is {usual_size(run.tally):,}, and the largest {max(sizes):,}."
        )


def _conflicts(run: FinishedRun, found: Repeats | None, within: int) -> Content:
    if found and (len(found.repeated()) or run.kind == Kind.PROMPT):
        differ = found.conflicting()
        said = el("b", f"{len(differ):,}"), f" of {found.describe()}."
        yield note("Prompts whose copies have different golds: ", said)
        places = ((found.low_at[n], found.high_at[n]) for n in differ[:_REPEATS_SHOWN])
        if rows := [[_where(run, position) for position in sorted(pair)] for pair in places]:
            yield table(("One gold at", "Another at"), rows)
    if run.kind == Kind.ROLLOUT:
        yield note("Groups whose rollouts have different golds: ", el("b", f"{within:,}"), ".")
        yield (_sample(run, s, ["One gold", "Another"]) for _, s in run.samples(samples.GOLDS))


def prompts(run: FinishedRun) -> Iterator[Html]:
    if first := run.samples(samples.PROMPTS):
        shown = ((el("p.where", _where(run, at)), el("div.text", text)) for at, text in first)
        yield card("The first prompts that were kept", shown, wide=True)


def groups(run: FinishedRun) -> Iterator[Html]:
    if samples.MIXED in run.tally.figures:
        yield el(
            "p.note.wide",
            "Groups drawn at random. A long text opens at its end; scroll up for the rest.",
        )
    for key, title, labels in (
        (samples.MIXED, "Mixed", ["Top", "Bottom"]),
        (samples.UNIFORM, "Uniform", ["First"]),
    ):
        for _, sample in run.samples(key):
            head = f"{title} group of {sample.size:,}, mean reward {number(sample.mean)}"
            yield card(head, _sample(run, sample, labels), wide=True)


def _sample(run: FinishedRun, sample: Sample, labels: Sequence[str]) -> Html:
    sample = samples.with_texts(sample, run.tally)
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
            el("div.text", rollout.response or el("em", "empty")),
            el("p.where", run.place(Kind.ROLLOUT, rollout.position, rollout.item)),
        )

    about = fact("source", sample.source), fact("gold", min(golds)) if len(golds) == 1 else None
    return el(
        "div.sample",
        el("h4", el("span", "Prompt"), about),
        el("div.text.prompt", sample.prompt or el("em", "none")),
        el("div.sides", map(side, labels, sample.rollouts)),
    )
