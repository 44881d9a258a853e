"""The settings of the exports."""

from collections.abc import Sequence
from dataclasses import dataclass

from rollsift.transforms.core.options import chained, comma_list, flag


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """Files in the form that a trainer reads."""

    export: Sequence[str] = flag(
        (), "verl|sft|dpo|kto", "repeatable", parse=comma_list(str), collect=chained
    )
