"""The public PTransforms and their settings. Nothing else under this package is public."""

import importlib
from typing import TYPE_CHECKING, Any

from rollsift.settings.prompts import GenerateSettings, PromptSettings
from rollsift.settings.stages import (
    AdvantageSettings,
    FilterSettings,
    GroupSettings,
    ReadSettings,
    ScoreSettings,
    SelectSettings,
    WriteSettings,
)

if TYPE_CHECKING:
    from rollsift.transforms.advantages import ComputeAdvantages
    from rollsift.transforms.encode import EncodePrompts
    from rollsift.transforms.engine.rows import Rows
    from rollsift.transforms.filter_groups import DropUniformGroups
    from rollsift.transforms.generate import GenerateRollouts
    from rollsift.transforms.group import GroupRolloutsByPrompt
    from rollsift.transforms.read import ReadKoalaPrompts, ReadRollouts
    from rollsift.transforms.score import ScoreRollouts
    from rollsift.transforms.top_bottom_k import SelectTopBottomK
    from rollsift.transforms.write import WriteShards

# Imported on first use, so that --help and the reward processes start without Beam.
_MODULES = {
    "ComputeAdvantages": "advantages",
    "DropUniformGroups": "filter_groups",
    "EncodePrompts": "encode",
    "GenerateRollouts": "generate",
    "GroupRolloutsByPrompt": "group",
    "ReadKoalaPrompts": "read",
    "ReadRollouts": "read",
    "Rows": "engine.rows",
    "ScoreRollouts": "score",
    "SelectTopBottomK": "top_bottom_k",
    "WriteShards": "write",
}
__all__ = [
    "AdvantageSettings",
    "ComputeAdvantages",
    "DropUniformGroups",
    "EncodePrompts",
    "FilterSettings",
    "GenerateRollouts",
    "GenerateSettings",
    "GroupRolloutsByPrompt",
    "GroupSettings",
    "PromptSettings",
    "ReadKoalaPrompts",
    "ReadRollouts",
    "ReadSettings",
    "Rows",
    "ScoreRollouts",
    "ScoreSettings",
    "SelectSettings",
    "SelectTopBottomK",
    "WriteSettings",
    "WriteShards",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
