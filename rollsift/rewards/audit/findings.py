"""What an audit found, as data and as text."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rollsift.redaction import printable, redact

_SHOWN = 240  # characters


@dataclass(frozen=True)
class Probe:
    """One sort of response, on all the rows that it was tried on."""

    reward: str
    name: str
    should_pass: bool | None  # None if it is tried only to be shown
    rows: int
    passes: int  # on how many of the rows
    mean: float | None
    errors: int = 0
    examples: list[dict[str, str]] = field(default_factory=list)
    needs_a_score: bool = False  # a failed call would let the response escape its low one

    @property
    def is_sound(self) -> bool:
        if self.needs_a_score and self.errors:
            return False
        return self.should_pass is None or self.passes == self.rows * self.should_pass


@dataclass(frozen=True, repr=False)
class Audit:
    """What `rollsift.audit` returns. It prints as the command does.

    Attributes:
        probes: each has its `reward`, `name`, `should_pass`, `rows`, `passes`, `mean`, `errors`
            and `examples`.
        notes: what could not be tried, and whether a second call gave other scores.
        passed: no probe that should fail passed on any row, and the gold passed on all. An
            answer that never ends got a score.

    Example:
        assert rollsift.audit(rollouts=frame, reward=my_reward).passed
    """

    probes: list[Probe]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(probe.is_sound for probe in self.probes)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        lines: list[str] = []
        for reward in dict.fromkeys(probe.reward for probe in self.probes):
            lines += _describe(reward, [probe for probe in self.probes if probe.reward == reward])
        weak = dict.fromkeys(f"{p.name} ({p.reward})" for p in self.probes if not p.is_sound)
        verdict = f"The audit failed on: {'; '.join(weak)}" if weak else "The audit passed."
        return printable(redact("\n".join([*lines, *self.notes, verdict])))


def _describe(reward: str, probes: list[Probe]) -> Iterator[str]:
    width = max(len(probe.name) for probe in probes) + 2
    yield f"{f'Reward {reward}':{width + 2}} should    mean   passes on"
    for probe in probes:
        should = {True: "pass", False: "fail", None: ""}[probe.should_pass]
        mean = "none" if probe.mean is None else f"{probe.mean + 0.0:.3g}"
        errors = f", {probe.errors:,} failed calls" * bool(probe.errors)
        flaw = "  <- unsound" * (not probe.is_sound)
        rows = f"{probe.passes:,} of {probe.rows:,} rows{errors}{flaw}"
        yield f"  {probe.name:{width}} {should:6} {mean:>7}   {rows}"
    yield ""
    for probe in (each for each in probes if each.should_pass is not None):
        for example in probe.examples[: 1 if probe.is_sound else 2]:
            yield f"{probe.name.capitalize()}, on {example['row']}: {example['score']}"
            for name in ("response",) if probe.is_sound else ("prompt", "gold", "response"):
                yield f"  {name}: {_shortened(example[name])!r}"
    yield ""


def _shortened(text: str) -> str:
    half = _SHOWN // 2
    return text if len(text) <= _SHOWN else f"{text[:half]} [...] {text[-half:]}"
