"""One side of a comparison: a run, or one step of it, and whether it is fit to be compared."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rollsift.groups.trimmed import is_of_trimmed_groups
from rollsift.report.markup import count, name
from rollsift.report.pooling import POOLING
from rollsift.report.tables import Tables
from rollsift.settings.flags import check
from rollsift.storage.manifest_file import Manifest
from rollsift.storage.paths import StoragePath

_STEPS_NAMED = 8


class Choice(NamedTuple):
    """A finished run as the user named it, and the step that they asked for."""

    given: str
    folder: StoragePath
    manifest: Manifest
    step: int | None = None
    is_dump: bool = False  # of which the comparison made the run, and kept every rollout

    @property
    def title(self) -> str:
        return self.given if self.step is None else f"{self.given}@{self.step}"


@dataclass
class Side:
    """A choice that is open for SQL. Its `letter` ends the names of the tables made for it."""

    letter: str
    choice: Choice
    tables: Tables

    @property
    def scores(self) -> str:
        """SQL for its rollouts. Of a run that stopped early, those that are a fair sample."""
        step = "" if self.choice.step is None else f"WHERE step = {self.choice.step}"
        return f"(FROM {self.tables.schema}.fair_scores {step})"

    @property
    def groups(self) -> str:
        """SQL for its groups. One of --group_by may span steps, so its rollouts must say."""
        groups = f"{self.tables.schema}.groups"
        if self.choice.step is None:
            return groups
        if self.choice.manifest["config"].get("group_by"):
            return f"(FROM {groups} SEMI JOIN {self.scores} USING (group_id))"
        return f"(FROM {groups} WHERE step = {self.choice.step})"

    @property
    def pass_metric(self) -> str | None:
        return self.choice.manifest.get("pass_metric")

    @property
    def has_several_steps(self) -> bool:
        return self.choice.step is None and len(self._steps) > 1

    @cached_property
    def _steps(self) -> list[int | None]:
        return [step for (step,) in self.tables.rows("SELECT DISTINCT step FROM scores ORDER BY 1")]

    def _describe_steps(self) -> str:
        steps = ["none" if step is None else str(step) for step in self._steps]
        listed = steps if len(steps) <= _STEPS_NAMED else [*steps[:3], "…", *steps[-3:]]
        return f"{count(len(steps), 'step')} ({', '.join(listed)})"

    def check_has_rollouts(self) -> None:
        given, _, manifest, step, _ = self.choice
        check(manifest["groups"]["total"], f"{given} has no scored rollouts to compare")
        check(
            manifest.get("score_files"),
            f"{given} has no scores/, which rollsift 0.2.0 and earlier did not write. Give its "
            f"rollouts in its place, with the same --reward and with --reuse {given}",
        )
        if step is not None:
            has = "no steps" if self._steps == [None] else self._describe_steps()
            check(step in self._steps, f"{given} has no step {step}: it has {has}")

    def check_is_one_checkpoint(self) -> None:
        """Raises if its pass rates would be those of no model."""
        given = self.choice.given
        last = max((step for step in self._steps if step is not None), default=0)
        check(
            not self.has_several_steps,
            f"{given} has {self._describe_steps()}, and together they are no one checkpoint. "
            f"Name one, as in {given}@{last}",
        )
        check(
            not is_of_trimmed_groups(self.choice.manifest),
            f"{given} holds only the rollouts that an earlier run chose by their scores, so its "
            "means are biased. Give that run's own folder",
        )
        for text in self.choice.manifest["warnings"]:
            check(not text.startswith(POOLING), f"{given} is no one checkpoint. {text[:-1]}")

    def describe_rewards(self) -> str:
        rewards = self.choice.manifest["rewards"].values()
        return " + ".join(
            sorted(
                f"{about['weight']:g} * " * (about["weight"] != 1) + name(about["spec"])
                for about in rewards
                if about["weight"] and "part_of" not in about
            )
        )


@contextlib.contextmanager
def opened(a: Choice, b: Choice) -> Iterator[tuple[Side, Side]]:
    """Opens both sides in one database, which the tables of either can query."""
    with Tables.of_run(a.folder, a.manifest) as ours:
        (first := Side("a", a, ours)).check_has_rollouts()
        with Tables.of_run(b.folder, b.manifest, ours) as theirs:
            (second := Side("b", b, theirs)).check_has_rollouts()
            yield first, second
