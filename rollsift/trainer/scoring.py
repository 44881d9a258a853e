"""The pipeline's reward processes, on lists."""

import os
from typing import Any, Self

from rollsift.data import columns
from rollsift.rewards.auto import UnknownSource
from rollsift.rewards.plan import ScorePlan
from rollsift.settings.flags import check, check_choice
from rollsift.settings.groups import DEVICES
from rollsift.settings.score import Rewards, ScoreSettings
from rollsift.trainer.lists import Scores
from rollsift.trainer.serving import ScoringService


class ScoringPool:
    """Reward processes for a training loop, which score lists under the pipeline's hard limits.

    They stay from one call to the next, until `close()`, and serve any number of threads at once.
    A copy in another process, by a fork or by pickle, starts processes of its own.

    Args:
        reward: a function, a text such as "math", a list of them, or a dict of them by name.
        device: where reward models run: "auto", "cpu" or "cuda".
        settings: the other fields of `ScoreSettings`, such as `timeout`.

    Example:
        with ScoringPool("math", timeout=5) as pool:
            pool.score(["A: 4"], ground_truths=["4"]).rewards
    """

    _HOW_TO_CHOOSE = (
        'Name one for all rows in place of "auto", such as "math", or for this source add '
        'source_reward={"SOURCE": "math"}'
    )

    def __init__(self, reward: Rewards, *, device: str = "auto", **settings: Any) -> None:
        check_choice("device", device, DEVICES)
        scoring = ScoreSettings(reward=reward, **settings)
        check(scoring.specs(), "a ScoringPool needs a reward")
        self._plan = ScorePlan(scoring, device)
        self._by_pid: dict[int, ScoringService] = {}  # a fork has none of its parent's threads

    def score(
        self,
        responses: Any,
        *,
        prompts: Any = None,
        ground_truths: Any = None,
        data_sources: Any = None,
        extra_infos: Any = None,
        **more: Any,
    ) -> Scores:
        """Scores the responses. `more` are further columns, each with a value for every response.

        A picture or a clip is a path, bytes, a PIL image, an array, a tensor or a list of frames.
        """
        named = {
            columns.RESPONSE: responses,
            columns.PROMPT: prompts,
            "ground_truth": ground_truths,
            "data_source": data_sources,
            "extra_info": extra_infos,
        }
        given = {name: values for name, values in named.items() if values is not None}
        check(not given.keys() & more.keys(), f"{', '.join(given.keys() & more)} is given twice")
        return self._score(given | more)

    def close(self) -> None:
        """Ends the processes, once no thread waits for them. A later call would start new ones."""
        self._service().close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_by_pid": {}}

    def _score(self, lists: dict[str, Any]) -> Scores:
        try:
            return self._service().score(lists)
        except UnknownSource as unknown:
            raise unknown.advising(self._HOW_TO_CHOOSE) from None

    def _service(self) -> ScoringService:
        pid = os.getpid()
        return self._by_pid.get(pid) or self._by_pid.setdefault(pid, ScoringService(self._plan))
