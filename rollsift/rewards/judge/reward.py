"""The `judge:URL` reward."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollsift.data.claims import Claim
from rollsift.errors import UserError
from rollsift.rewards import media_options
from rollsift.rewards.judge import questions
from rollsift.rewards.reward import (
    BuiltIn,
    CalledReward,
    Caller,
    Named,
    Resources,
    Setup,
    built_in,
    source_of,
)
from rollsift.settings.flags import check, check_choice
from rollsift.settings.score import ScoreSettings

if TYPE_CHECKING:
    import pyarrow as pa

    from rollsift.rewards.judge.asking import JudgeSettings
    from rollsift.rewards.reward import PlainScores

_RULES = ("math", "choice", "exact_match")


@dataclass(frozen=True)
class Judge(CalledReward):
    """A chat model on an OpenAI-compatible server. Each request in flight has a process."""

    template: str = ""  # the text of the user's file, which thus reaches every worker

    @classmethod
    def parse(cls, spec: str) -> tuple[str, str]:
        address = spec.removeprefix(cls.prefix())
        check(address.startswith(("http://", "https://")), "judge: takes an http(s) address")
        return address, "judge"

    def with_kwargs(self, kwargs: dict[str, Any]) -> "Judge":
        for name in ("template", "rubric", "after", "model"):
            check(
                isinstance(kwargs.get(name, ""), str | os.PathLike),
                f"{name} in --reward_kwargs is text",
            )
        if "after" in kwargs:
            check_choice("reward_kwargs' after", kwargs["after"], _RULES)
        if not (file := kwargs.get("template")):
            return replace(self, kwargs=kwargs)
        try:
            text = Path(file).expanduser().read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise UserError(
                f"the judge's template {str(file)[:200]} cannot be read: {cause}"
            ) from None
        names = questions.Template(text).names
        check(names, f"the judge's template {file} names no column, as {{response}} would")
        check(
            ("criterion" in names) or not kwargs.get("rubric"),
            f"with a rubric, the judge's template {file} needs a place for the {{criterion}}",
        )
        check(
            ("criterion" not in names) or kwargs.get("rubric"),
            f"the judge's template {file} has a {{criterion}}: name its column as rubric, "
            "in --reward_kwargs",
        )
        return replace(self, kwargs=kwargs, template=text)

    @property
    def rule(self) -> BuiltIn | None:
        """The built-in reward that comes first. Where it gives 1, the judge is not asked."""
        return built_in(self.kwargs["after"], self.kwargs) if "after" in self.kwargs else None

    def servers(self) -> Named:
        return [("the judge", self.target)]

    def models(self) -> Named:
        return media_options.roots_to_reach(self.kwargs)

    def resources(self, settings: ScoreSettings) -> Resources:
        return Resources(processes=settings.http_concurrency)

    def plain_scores(self, batch: "pa.RecordBatch") -> "PlainScores | None":
        from rollsift.rewards.shortening import without_reasoning

        if not (plain := self.rule and self.rule.plain_scores(without_reasoning(batch))):
            return None
        scores = plain[0]
        scores[scores != 1] = float("nan")
        return scores, None

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        """Returns what the scores depend on. Unless its model is named, the server is asked."""
        from rollsift.rewards.judge.asking import connect

        served = None if self.kwargs.get("model") else connect(self._settings()).model
        rule = self.rule and self.rule.fingerprint(settings, code)
        return [self.target, served, self.template, rule, source_of(self)]

    def claim_of_kind(self) -> Claim:
        is_own = self.template or self.kwargs.get("rubric")
        return super().claim_of_kind() if is_own else Claim.GRADER

    def load(self, setup: Setup) -> Caller:
        from rollsift.rewards.judge.asking import make_caller

        return make_caller(self._settings(), setup)

    def _settings(self) -> "JudgeSettings":
        from rollsift.rewards.judge.asking import JudgeSettings

        return JudgeSettings(self.target, self.kwargs, self.template, self.rule)
