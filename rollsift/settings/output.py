"""The settings of the exports."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollsift.settings.flags import (
    chained,
    check,
    check_at_least,
    check_choice,
    comma_list,
    flag,
    number,
)

EXPORTS = ("verl", "sft", "dpo", "kto")  # each is the file of its name in transforms/exports/
_ABOVE_ZERO = "(default: above 0, for rewards of 0/1 or -1/1; required for others)"


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """Files in the form that a trainer reads, chosen from all the scored rollouts."""

    export: Sequence[str] = flag(
        (),
        "|".join(EXPORTS),
        "also write DIR/export/FORMAT/, whatever --k is; repeatable",
        parse=comma_list(str),
        collect=chained,
    )
    sft_min_reward: float | None = flag(
        None, "X", f"the least reward of a rollout in sft {_ABOVE_ZERO}", parse=number
    )
    dpo_min_margin: float = flag(
        0, "X", "the least difference between the rewards of a dpo pair", parse=number
    )
    kto_threshold: float | None = flag(
        None, "X", f"the least reward that kto labels true {_ABOVE_ZERO}", parse=number
    )

    def __post_init__(self) -> None:
        named = [self.export] if isinstance(self.export, str) else self.export
        for name in named:
            check_choice("export", name, EXPORTS)
        object.__setattr__(self, "export", tuple(name for name in EXPORTS if name in named))
        check_at_least(0, dpo_min_margin=self.dpo_min_margin)
        for setting, value in vars(self).items():
            name = setting.partition("_")[0]
            if name in EXPORTS and value != getattr(ExportSettings, setting):
                check(name in named, f"--{setting} needs --export {name}")
