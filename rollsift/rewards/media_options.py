"""The entries of --reward_kwargs that every reward of pictures and clips takes."""

from collections.abc import Mapping
from typing import Any

from rollsift.errors import UserError

ROOT = "media_root"
OPTIONS = ("frames", ROOT)
MEAN = "mean_over_frames"  # for a function of tensors, which is otherwise given whole clips


def frames_wanted(offered: Mapping[str, Any]) -> int:
    """Returns how many frames of a clip are scored."""
    frames = offered.get("frames", 8)
    if not isinstance(frames, int) or frames < 1:
        raise UserError(f"frames in --reward_kwargs is a number from 1 up, not {frames!r}")
    return frames


def wants_mean(offered: Mapping[str, Any]) -> bool:
    """Tells whether a clip's frames are to be scored as pictures."""
    if not isinstance(wanted := offered.get(MEAN, False), bool):
        raise UserError(f"{MEAN} in --reward_kwargs is true or false, not {wanted!r}")
    return wanted


def root_of(offered: Mapping[str, Any]) -> str:
    return str(offered.get(ROOT) or "")


def roots_to_reach(offered: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(f"the {ROOT}", root)] if (root := root_of(offered)) else []
