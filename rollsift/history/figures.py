"""What a run says of its history: the manifest's entry, the summary's lines, and warnings."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rollsift.data.statistics import Earliest, Statistic, Statistics
from rollsift.redaction import redact

UNSCORED = "unscored"


@dataclass(frozen=True)
class Reading:
    """What some of a source's rows showed."""

    name: str
    rows: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    steps: tuple[int, ...] = ()  # the least and the greatest
    passes: Statistics = field(default_factory=Statistics)  # apart from the run's own
    example: Earliest = field(default_factory=Earliest)  # of its prompts
    malformed: Earliest = field(default_factory=Earliest)
    estimated: int = 0  # groups that were stopped early

    def __add__(self, other: "Reading") -> "Reading":
        steps = sorted(self.steps + other.steps)
        return Reading(
            self.name,
            self.rows + other.rows,
            self.rejected + other.rejected,
            (*steps[:1], *steps[-1:]),
            Statistics().merge(self.passes).merge(other.passes),
            self.example + other.example,
            self.malformed + other.malformed,
            self.estimated + other.estimated,
        )


# The first three go by a source's number.
READ = Statistic[dict[int, Reading]]("rows of the history", dict)
ID_VOTES = Statistic[Counter[int]](
    "signs that the history's ids name prompts, less others", Counter
)
MATCHED = Statistic[Counter[int]]("prompts that the history has", Counter)
TOTALS = Statistic[Counter[tuple[str, str]]]("prompts given a history, by unit and result", Counter)


def has_true_ids(statistics: Statistics, source: int) -> bool:
    """Returns whether a source's ids name the prompts, as opposed to places in a batch."""
    return statistics[ID_VOTES][source] >= 0


def describe_history(statistics: Statistics) -> dict[str, Any] | None:
    """Returns the manifest's `history`."""
    if READ not in statistics:
        return None
    unit = min((unit for unit, _ in statistics[TOTALS]), default="prompt")
    sources = [
        {
            "path": redact(read.name),
            "rows": read.rows,
            "rejected": dict(sorted(read.rejected.items())),
            "estimated": read.estimated,
            "steps": list(read.steps) or None,
            "matched": statistics[MATCHED][number],
        }
        for number, read in sorted(statistics[READ].items())
    ]
    totals = {name: statistics[TOTALS][unit, name] for name in ("seen", "matched", "ambiguous")}
    return {"unit": f"{unit}s", **totals, "sources": sources}


def history_lines(about: dict[str, Any]) -> Iterator[str]:
    """Yields the summary's lines, from the manifest's `history`."""
    yield f"History    {about['matched']:,} of {about['seen']:,} {about['unit']} matched"
    for source in about["sources"]:
        steps = " to ".join(map(str, dict.fromkeys(source["steps"] or ())))
        steps = f"step{'s' * ('to' in steps)} {steps}" if steps else "no step"
        lost = "".join(f", {n:,} {reason}" for reason, n in source["rejected"].items())
        rows = f"{source['rows']:,} rows{lost}"
        if source["estimated"]:
            rows += f", {source['estimated']:,} stopped early and so estimated"
        yield f"  {source['path']}: {rows}; {steps}; {source['matched']:,} matched"


def history_warnings(statistics: Statistics) -> Iterator[str]:
    for number, read in sorted(statistics[READ].items()):
        for _, file, detail in read.malformed.items:
            count = read.rejected["malformed_row"]
            yield f"Malformed rows of --history: {count:,}. The first is in {file}: {detail}"
        if not has_true_ids(statistics, number):
            yield (
                f"The ids in --history {read.name} do not name these prompts, and may be places "
                "in a batch. It was joined by its text."
            )
        if statistics[TOTALS] and not statistics[MATCHED][number]:
            yield f"No prompt is in --history {read.name}."
    if count := sum(n for (_, name), n in statistics[TOTALS].items() if name == "ambiguous"):
        yield (
            f"Prompts without a history, because it does not tell them from others with the same "
            f"question: {count:,}. That takes an id, a gold, or for a system message the "
            "policy's --tokenizer."
        )
