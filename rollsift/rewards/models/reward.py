"""The `model:NAME` reward."""

import os
from collections.abc import Mapping
from typing import Any

from rollsift.data.claims import Claim
from rollsift.rewards import media_options
from rollsift.rewards.reward import CalledReward, Caller, Named, Resources, Setup
from rollsift.settings.score import ScoreSettings


class Model(CalledReward):
    """A transformers model, by its name on a hub or its folder."""

    @classmethod
    def parse(cls, spec: str) -> tuple[str, str]:
        # After the prefix, no shell expands a ~.
        return os.path.expanduser(spec.removeprefix(cls.prefix())), "rm"

    def models(self) -> Named:
        return [("the reward model", self.target), *media_options.roots_to_reach(self.kwargs)]

    def resources(self, settings: ScoreSettings) -> Resources:
        return Resources(model=True)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        from rollsift.cache.fingerprints import model_version  # with Arrow

        return [self.target, model_version(self.target)]

    def claim_of_kind(self) -> Claim:
        return Claim.NONE

    def load(self, setup: Setup) -> Caller:
        from rollsift.rewards.models.caller import make_caller  # which imports torch

        return make_caller(self, setup)
