"""What a training loop imports. None of it needs Beam, and no submodule is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rollsift.trainer.collating import PromptCollator, RolloutCollator
    from rollsift.trainer.datasets import PromptDataset, RolloutDataset
    from rollsift.trainer.looping import endless
    from rollsift.trainer.resampling import Resampler
    from rollsift.trainer.scoring import Scores, ScoringPool
    from rollsift.trainer.selecting import select_top_bottom
    from rollsift.trainer.tracking import PromptTracker

# Imported on first use, because torch takes seconds and not all of them need it.
_MODULES = {
    "PromptCollator": "collating",
    "PromptDataset": "datasets",
    "PromptTracker": "tracking",
    "Resampler": "resampling",
    "RolloutCollator": "collating",
    "RolloutDataset": "datasets",
    "Scores": "scoring",
    "ScoringPool": "scoring",
    "endless": "looping",
    "select_top_bottom": "selecting",
}
__all__ = [
    "PromptCollator",
    "PromptDataset",
    "PromptTracker",
    "Resampler",
    "RolloutCollator",
    "RolloutDataset",
    "Scores",
    "ScoringPool",
    "endless",
    "select_top_bottom",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
