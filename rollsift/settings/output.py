"""The settings of the writer, and of the exports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rollsift.registry import EXPORTS
from rollsift.settings.flags import (
    chained,
    check,
    check_at_least,
    check_choice,
    comma_list,
    documented,
    flag,
    freeze,
    integer,
    number,
    same_as,
)
from rollsift.settings.groups import SelectSettings
from rollsift.settings.prompts import GenerateSettings

_A_PASS = "(default: a pass; required where the scores are not right or wrong)"


class _Unchosen(str):
    """A default, as against the same word from the user."""


@documented
@dataclass(frozen=True, kw_only=True)
class WriteSettings:
    """The form of the output.

    Example:
        WriteSettings(num_shards=8, overwrite=True)
    """

    num_shards: int | None = flag(
        None, "N", "the number of files in data/ (default: by size)", parse=integer
    )
    output_format: str = flag("parquet", "parquet|jsonl", "the format of the files in data/")
    keep_order: bool = flag(False, None, "order the groups by their first row in the input")
    rejects: str = flag(
        _Unchosen("rows"),
        "rows|counts|full",
        "list the rejected rows, only count them, or write them with all their columns "
        "(default: full with --generator, else rows)",
    )
    overwrite: bool = flag(
        False,
        None,
        "replace a finished run in the output; without --resume, discard a stopped run's work",
    )

    def __post_init__(self) -> None:
        check_at_least(1, num_shards=self.num_shards)
        check_choice("output_format", self.output_format, ("parquet", "jsonl"))
        check_choice("rejects", self.rejects, ("rows", "counts", "full"))

    def after_generation(self) -> "WriteSettings":
        """Keeps rejects in full by default, since no input file holds a generated rollout."""
        return replace(self, rejects="full") if isinstance(self.rejects, _Unchosen) else self


@documented
@dataclass(frozen=True, kw_only=True)
class OrderSettings:
    """The order of the prompts or groups, as in SQL's ORDER BY.

    Example:
        OrderSettings(order_by="pass_rate desc, length(prompt)")
    """

    order_by: Sequence[str] = flag(
        (),
        "SQL",
        "sort data/ and the prompt exports, as in 'pass_rate desc' for easy to hard",
        collect=tuple,
    )
    seed: int = same_as(SelectSettings, "seed")
    keep_order: bool = same_as(WriteSettings, "keep_order")

    def __post_init__(self) -> None:
        freeze(self, "order_by")
        check(all(isinstance(each, str) for each in self.order_by), "--order_by is SQL, as text")


def _used_by(setting: str) -> list[str]:
    """Returns the exports that a setting is for, if it is not for all."""
    return [name for name in EXPORTS if name.rpartition("_")[2] == setting.partition("_")[0]]


def _threshold(default: float | None, help: str) -> Any:
    return flag(default, "X", help, parse=number, run_only=True)


@documented
@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """Files in the form that a trainer reads, chosen from all the scored rollouts.

    Example:
        ExportSettings(export=["sft", "dpo"], dpo_min_margin=0.5)
    """

    export: Sequence[str] = flag(
        (),
        "|".join(EXPORTS),
        "also write DIR/export/FORMAT/ for a trainer; --k does not affect it; repeatable",
        parse=comma_list(str),
        collect=chained,
    )
    sft_min_reward: float | None = _threshold(None, f"the minimum reward for sft {_A_PASS}")
    sft_per_prompt: int = flag(
        1, "N", "up to N distinct rollouts per prompt in sft", parse=integer, run_only=True
    )
    dpo_min_margin: float = _threshold(0, "the minimum reward gap in a dpo pair")
    kto_threshold: float | None = _threshold(
        None, f"the minimum reward that kto labels true {_A_PASS}"
    )
    raw_prompts: bool = same_as(GenerateSettings, "raw_prompts")
    seed: int = same_as(SelectSettings, "seed")
    keep_order: bool = same_as(WriteSettings, "keep_order")

    def __post_init__(self) -> None:
        named = [self.export] if isinstance(self.export, str) else self.export
        for name in named:
            check_choice("export", name, EXPORTS)
        object.__setattr__(self, "export", tuple(name for name in EXPORTS if name in named))
        check_at_least(1, sft_per_prompt=self.sft_per_prompt)
        check_at_least(0, dpo_min_margin=self.dpo_min_margin)
        for setting, value in vars(self).items():
            if (users := _used_by(setting)) and value != getattr(ExportSettings, setting):
                check(set(users) & set(named), f"--{setting} needs --export {' or '.join(users)}")

    def only(self, names: Sequence[str]) -> "ExportSettings":
        """Returns these settings for some of their exports."""
        others = [
            name for name in vars(self) if _used_by(name) and set(names).isdisjoint(_used_by(name))
        ]
        return replace(self, export=names, **{n: getattr(ExportSettings, n) for n in others})
