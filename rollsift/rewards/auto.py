"""The `auto` reward, which chooses a built-in one for each data source."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from rollsift.data.claims import Claim
from rollsift.errors import UserError
from rollsift.rewards.reward import (
    BuiltIn,
    CalledReward,
    Caller,
    Needs,
    Resources,
    Setup,
    built_in,
    source_of,
)
from rollsift.settings.score import ScoreSettings

if TYPE_CHECKING:
    import pyarrow as pa

# A pattern may begin at any word of the name, so aime* also matches math-ai/aime25.
_FAMILIES = {
    "choice": (
        *("mmlu*", "cmmlu*", "gpqa*", "supergpqa*", "ceval*", "ai2_arc*", "arc[-_][ce]*"),
        *("hellaswag*", "commonsense_qa*", "openbookqa*", "medqa*", "medmcqa*"),
    ),
    "code": (
        *("apps", "codecontests*", "code_contests*", "codeforces*", "taco", "taco[-_]*"),
        *("humaneval*", "mbpp*", "livecodebench*", "live_code_bench*", "lcb", "lcb[v_-]*"),
    ),
    "exact_match": ("searchr1*",),
    "math": (
        *("gsm8k*", "math*", "numina*", "geometry3k*", "aime*", "amc", "amc[0-9_-]*"),
        *("minerva*", "olympiad*", "deepscaler*"),
    ),
}
_FLAGS = (
    "Choose one for all rows with --reward, or for this source with --source_reward SOURCE=BUILT_IN"
)


class UnknownSource(UserError):
    """A data source whose name chooses no built-in reward."""

    def advising(self, remedy: str) -> UserError:
        """Returns the same error for a caller that has no flags."""
        return UserError(str(self).replace(_FLAGS, remedy))


class Auto(CalledReward):
    """Routes as verl does. A built-in is loaded when its first rollout comes."""

    def claim_of_kind(self) -> Claim:
        return Claim.GRADER

    def load(self, setup: Setup) -> Caller:
        grader = functools.cache(lambda name: built_in(name, self.kwargs).load(setup).call)

        @functools.cache
        def grader_for(source: object) -> Callable[[dict[str, Any]], Any]:
            return grader(built_in_for(source, setup.settings.source_reward))

        def prepare(fields: dict[str, list[Any]]) -> None:
            for source in fields["data_source"]:
                with contextlib.suppress(Exception):  # the call raises it again, for its rollout
                    grader_for(source)

        def call(row: dict[str, Any]) -> dict[str, Any]:
            given = grader_for(row["data_source"])(row)
            given = given if isinstance(given, dict) else {"score": given}
            score, signed = given["score"], scores_minus_one(row["data_source"])
            return given | {"score": 2 * score - 1 if signed else score, "acc": score == 1}

        fields = {field for each in self._candidates(setup.settings) for field in each.needs.fields}
        needs = Needs(("data_source", *sorted(fields)), required=("data_source",))
        taken = [each for each in self._candidates(setup.settings) if each.accepted()]
        for each in taken:
            grader(each.name)  # which refuses a bad option
        accepted = tuple(name for each in taken for name in each.accepted())
        return Caller(needs._replace(kwargs=accepted), call, prepare)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        each = {part.name: part.fingerprint(settings, code) for part in self._candidates(settings)}
        return [source_of(self), list(settings.source_reward.items()), sorted(each.items())]

    def skips_reasoning(self, settings: ScoreSettings) -> bool:
        return all(each.skips_reasoning(settings) for each in self._candidates(settings))

    def cut_down(self, batch: "pa.RecordBatch", settings: ScoreSettings) -> "pa.RecordBatch":
        import pyarrow as pa
        import pyarrow.compute as pc

        from rollsift.data import columns
        from rollsift.data.conversion import as_text

        sources, by_grader = as_text(batch[columns.DATA_SOURCE]), defaultdict(list)
        for source in sources.unique().drop_null().to_pylist():
            by_grader[built_in_for(source, settings.source_reward)].append(source)
        for name, own in by_grader.items():
            if (cut := built_in(name, self.kwargs).cut_down(batch, settings)) is not batch:
                is_own = pc.is_in(sources, pa.array(own, sources.type))
                responses = pc.if_else(is_own, cut[columns.RESPONSE], batch[columns.RESPONSE])
                batch = columns.replace(batch, columns.RESPONSE, responses)
        return batch

    def resources(self, settings: ScoreSettings) -> Resources:
        each = (reward.resources(settings).least_memory for reward in self._candidates(settings))
        return Resources(least_memory=max(each))

    def parts(self, settings: ScoreSettings, data_sources: Collection[str]) -> list[CalledReward]:
        """Returns the built-in rewards of these data sources.

        A row without a source is one failed rollout. A source without a reward stops the run.
        """
        names = {built_in_for(source, settings.source_reward) for source in data_sources}
        return [built_in(name, self.kwargs) for name in sorted(names)]

    def _candidates(self, settings: ScoreSettings) -> list[BuiltIn]:
        names = {*_FAMILIES, *settings.source_reward.values()}
        return [built_in(name, self.kwargs) for name in sorted(names)]


def built_in_for(source: object, chosen: Mapping[str, str]) -> str:
    """Returns the name of the built-in reward for a data source.

    `chosen` holds the user's own patterns, which come first and match the whole name.
    """
    for pattern, name in chosen.items() if source is not None else ():
        if pattern == source or fnmatchcase(str(source), pattern):
            return name
    text = str(source).lower()
    endings = [text[word.start() :] for word in re.finditer(r"[a-z0-9]+", text)]
    for name, patterns in _FAMILIES.items():
        if any(fnmatchcase(ending, pattern) for ending in endings for pattern in patterns):
            return name
    known = "; ".join(f"{', '.join(patterns)} ({name})" for name, patterns in _FAMILIES.items())
    raise UnknownSource(
        f"no built-in reward is known for the data source {source!r}. {_FLAGS}. Known: {known}"
    )


def scores_minus_one(source: object) -> bool:
    """Returns whether verl gives a wrong answer -1 for this source, and not 0."""
    return source == "math" or str(source).startswith(("math_dapo", "aime"))
