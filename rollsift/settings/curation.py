"""The settings of the stages that curate a set of prompts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from rollsift.settings.flags import (
    check,
    check_at_least,
    documented,
    field_and,
    flag,
    freeze,
    integer,
    number,
    same_as,
)
from rollsift.settings.groups import FilterSettings, SelectSettings
from rollsift.settings.prompts import PromptSettings
from rollsift.settings.shares import mix_as_text, parse_mix


@documented
@dataclass(frozen=True, kw_only=True)
class WhereSettings:
    """Conditions on a row, in DuckDB's SQL.

    Example:
        WhereSettings(where="duration between 3 and 20 and prompt_words >= 30")
    """

    where: Sequence[str] = flag(
        (), "SQL", "keep the rows that match this DuckDB condition; repeatable", collect=tuple
    )

    def __post_init__(self) -> None:
        freeze(self, "where")
        check(all(isinstance(each, str) for each in self.where), "--where is SQL, as text")


@documented
@dataclass(frozen=True, kw_only=True)
class CurateSettings:
    """Decontamination, near-duplicate removal and quotas.

    Example:
        CurateSettings(exclude="vbench.txt", near_dedupe=0.8, max_per={"url": 1})
    """

    exclude: Sequence[str | os.PathLike[str]] = flag(
        (),
        "SRC",
        "decontaminate: drop prompts that overlap this benchmark; repeatable",
        collect=tuple,
    )
    near_dedupe: float | None = flag(
        None, "X", "drop near-duplicates at this Jaccard similarity, such as 0.8", parse=number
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
class MixSettings:
    """The shares that a field's values have among the prompts or groups, and how many to keep.

    Example:
        MixSettings(mix={"data_source": {"gsm8k": 0.7, "mmlu": 0.3}}, num_prompts=1000)
    """

    mix: str | Mapping[str, Mapping[Any, float]] | None = flag(
        None,
        "FIELD[=VALUE:SHARE,...]",
        "mix FIELD's values in these proportions, or equally, without repeating a row",
        takes_objects=True,
    )
    num_prompts: int | None = same_as(PromptSettings, "num_prompts")
    target_groups: int | None = same_as(FilterSettings, "target_groups")
    best_by: str | None = same_as(PromptSettings, "best_by")
    seed: int = same_as(SelectSettings, "seed")

    def __post_init__(self) -> None:
        check_at_least(1, num_prompts=self.num_prompts, target_groups=self.target_groups)
        if self.mix is not None:
            object.__setattr__(self, "mix", text := mix_as_text(self.mix))
            parse_mix(text)
            check(
                not (self.num_prompts and self.target_groups),
                "--num_prompts and --target_groups both set the size of --mix; give one of them",
            )


@documented
@dataclass(frozen=True, kw_only=True)
class SplitSettings:
    """A test set, in the column `split`.

    Example:
        SplitSettings(test_size=1000, split_by="url")
    """

    test_size: float | None = flag(
        None,
        "N|SHARE",
        "hold out N prompts or groups, or this fraction, as a test set",
        parse=number,
    )
    split_by: str | None = flag(
        None, "FIELD", "keep rows with the same FIELD on the same side of the split"
    )
    seed: int = same_as(SelectSettings, "seed")

    def __post_init__(self) -> None:
        size = self.test_size
        check(
            size is None or (isinstance(size, Real) and size > 0 and (size < 1 or size % 1 == 0)),
            f"--test_size is a whole number, or a share between 0 and 1, not {size!r}",
        )
        check(size or not self.split_by, "--split_by needs --test_size")
