"""The public PTransforms and their settings. Nothing else under this package is public."""

from typing import TYPE_CHECKING

from rollsift.registry import on_first_use
from rollsift.settings.curation import CurateSettings, MixSettings, SplitSettings, WhereSettings
from rollsift.settings.groups import (
    AdvantageSettings,
    FilterSettings,
    GroupSettings,
    SelectSettings,
)
from rollsift.settings.output import ExportSettings, OrderSettings, WriteSettings
from rollsift.settings.prompts import GenerateSettings, PromptSettings, SampleSettings
from rollsift.settings.read import ReadSettings
from rollsift.settings.score import ScoreSettings

if TYPE_CHECKING:
    from rollsift.cache.checkpoint import Checkpoint
    from rollsift.transforms.advantages import ComputeAdvantages
    from rollsift.transforms.curate import CuratePrompts
    from rollsift.transforms.drop_rows import DropRows
    from rollsift.transforms.early_stop import SampleWithEarlyStop
    from rollsift.transforms.encode import EncodePrompts
    from rollsift.transforms.engine.rows import Rows
    from rollsift.transforms.export import ExportPrompts, ExportRollouts
    from rollsift.transforms.filter_groups import DropUniformGroups
    from rollsift.transforms.filter_rows import FilterRows
    from rollsift.transforms.generate import GenerateRollouts
    from rollsift.transforms.group import GroupRolloutsByPrompt
    from rollsift.transforms.history import AddHistory
    from rollsift.transforms.mix import MixRows
    from rollsift.transforms.order import OrderRows
    from rollsift.transforms.read import ReadKoalaPrompts, ReadRollouts
    from rollsift.transforms.rounds import SampleInRounds
    from rollsift.transforms.sample import TakeSample
    from rollsift.transforms.score import ScoreRollouts
    from rollsift.transforms.split import SplitRows
    from rollsift.transforms.top_bottom_k import SelectTopBottomK
    from rollsift.transforms.write import WriteShards

__all__ = [
    "AddHistory",
    "AdvantageSettings",
    "Checkpoint",
    "ComputeAdvantages",
    "CuratePrompts",
    "CurateSettings",
    "DropRows",
    "DropUniformGroups",
    "EncodePrompts",
    "ExportPrompts",
    "ExportRollouts",
    "ExportSettings",
    "FilterRows",
    "FilterSettings",
    "GenerateRollouts",
    "GenerateSettings",
    "GroupRolloutsByPrompt",
    "GroupSettings",
    "MixRows",
    "MixSettings",
    "OrderRows",
    "OrderSettings",
    "PromptSettings",
    "ReadKoalaPrompts",
    "ReadRollouts",
    "ReadSettings",
    "Rows",
    "SampleInRounds",
    "SampleSettings",
    "SampleWithEarlyStop",
    "ScoreRollouts",
    "ScoreSettings",
    "SelectSettings",
    "SelectTopBottomK",
    "SplitRows",
    "SplitSettings",
    "TakeSample",
    "WhereSettings",
    "WriteSettings",
    "WriteShards",
]
# So that the settings can be had without Beam.
__getattr__ = on_first_use(
    __name__,
    {
        "AddHistory": "transforms.history",
        "Checkpoint": "cache.checkpoint",
        "ComputeAdvantages": "transforms.advantages",
        "CuratePrompts": "transforms.curate",
        "DropRows": "transforms.drop_rows",
        "DropUniformGroups": "transforms.filter_groups",
        "EncodePrompts": "transforms.encode",
        "ExportPrompts": "transforms.export",
        "ExportRollouts": "transforms.export",
        "FilterRows": "transforms.filter_rows",
        "GenerateRollouts": "transforms.generate",
        "GroupRolloutsByPrompt": "transforms.group",
        "MixRows": "transforms.mix",
        "OrderRows": "transforms.order",
        "ReadKoalaPrompts": "transforms.read",
        "ReadRollouts": "transforms.read",
        "Rows": "transforms.engine.rows",
        "SampleInRounds": "transforms.rounds",
        "SampleWithEarlyStop": "transforms.early_stop",
        "ScoreRollouts": "transforms.score",
        "SelectTopBottomK": "transforms.top_bottom_k",
        "SplitRows": "transforms.split",
        "TakeSample": "transforms.sample",
        "WriteShards": "transforms.write",
    },
)
