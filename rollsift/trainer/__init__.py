"""What a training loop imports. None of it needs Beam, and no submodule is public."""

from typing import TYPE_CHECKING

from rollsift.registry import on_first_use

if TYPE_CHECKING:
    from rollsift.trainer.adapters import compute_score, trl_reward
    from rollsift.trainer.collating import PromptCollator, RolloutCollator
    from rollsift.trainer.datasets import PromptDataset, RolloutDataset
    from rollsift.trainer.lists import Scores
    from rollsift.trainer.looping import endless
    from rollsift.trainer.resampling import Resampler
    from rollsift.trainer.scoring import ScoringPool
    from rollsift.trainer.selecting import select_top_bottom
    from rollsift.trainer.tracking import PromptTracker

# Imported on first use, because torch takes seconds and not all of them need it.
_MODULES = {
    "PromptCollator": "trainer.collating",
    "PromptDataset": "trainer.datasets",
    "PromptTracker": "trainer.tracking",
    "Resampler": "trainer.resampling",
    "RolloutCollator": "trainer.collating",
    "RolloutDataset": "trainer.datasets",
    "Scores": "trainer.lists",
    "ScoringPool": "trainer.scoring",
    "compute_score": "trainer.adapters",
    "endless": "trainer.looping",
    "select_top_bottom": "trainer.selecting",
    "trl_reward": "trainer.adapters",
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
    "compute_score",
    "endless",
    "select_top_bottom",
    "trl_reward",
]


__getattr__ = on_first_use(__name__, _MODULES)
