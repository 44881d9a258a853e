"""The settings of the stages that curate a set of prompts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from rollsift.settings.flags import (
    check,
    documented,
    field_and,
    flag,
    freeze,
    integer,
    number,
    same_as,
)
from rollsift.settings.groups import SelectSettings
from rollsift.settings.prompts import PromptSettings


@documented
@dataclass(frozen=True, kw_only=True)
class WhereSettings:
    """Conditions on a row, in DuckDB's SQL.

    Example:
        WhereSettings(where="duration between 3 and 20 and prompt_words >= 30")
    """

    where: Sequence[str] = flag(
        (), "SQL", "keep the rows for which this is true; repeatable", collect=tuple
    )

    def __post_init__(self) -> None:
        freeze(self, "where")
        check(all(isinstance(each, str) for each in self.where), "--where is SQL, as text")


@documented
@dataclass(frozen=True, kw_only=True)
class CurateSettings:
    """Which prompts to drop for being in a benchmark, like another, or one too many.

    Example:
        CurateSettings(exclude="vbench.txt", near_dedupe=0.8, max_per={"url": 1})
    """

    exclude: Sequence[str | os.PathLike[str]] = flag(
        (), "SRC", "drop a prompt that holds an item of this benchmark; repeatable", collect=tuple
    )
    near_dedupe: float | None = flag(
        None, "X", "drop a prompt if an earlier one is so alike, such as 0.8", parse=number
    )
    max_per: Mapping[str, int] = flag(
        {},
        "FIELD=N",
        "keep the first N rows for each value of FIELD; repeatable",
        parse=field_and("N", integer),
        collect=dict,
    )
    best_by: str | None = same_as(PromptSettings, "best_by")

    def __post_init__(self) -> None:
        freeze(self, "exclude")
        similarity = self.near_dedupe
        check(
            similarity is None or (isinstance(similarity, Real) and 0 < similarity <= 1),
            f"--near_dedupe is above 0 and at most 1, not {similarity!r}",
        )
        for field, most in self.max_per.items():
            fits = isinstance(most, Integral) and most >= 1
            check(fits, f"--max_per {field} is a whole number, at least 1, not {most!r}")

    @property
    def drops_rows(self) -> bool:
        return bool(self.exclude or self.near_dedupe or self.max_per)


@documented
@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    """A test set, in the column `split`.

    Example:
        SplitSettings(test_size=1000, split_by="url")
    """

    test_size: float | None = flag(
        None, "N|SHARE", "mark so many prompts or groups, or this share, as test", parse=number
    )
    split_by: str | None = flag(
        None, "FIELD", "keep each value of FIELD on one side, as each question and id is"
    )
    seed: int = same_as(SelectSettings, "seed")

    def __post_init__(self) -> None:
        size = self.test_size
        check(
            size is None or (isinstance(size, Real) and size > 0 and (size < 1 or size % 1 == 0)),
            f"--test_size is a whole number, or a share between 0 and 1, not {size!r}",
        )
        check(size or not self.split_by, "--split_by needs --test_size")
