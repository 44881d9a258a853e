"""Turns prompts and model rollouts into RL training data.

`run`, `prompts`, `audit` and `compare` do what those commands do, and `load` opens a finished run.
`rollsift.transforms` is for your own Beam pipeline, and `rollsift.trainer` for a training loop.
"""

from typing import TYPE_CHECKING

from rollsift import errors, installation
from rollsift.registry import on_first_use

if TYPE_CHECKING:
    from rollsift.pipelines.api import load, prompts, run
    from rollsift.pipelines.audit import audit
    from rollsift.pipelines.compare import Comparison, compare
    from rollsift.pipelines.result import Result
    from rollsift.rewards.audit.findings import Audit

__version__ = installation.VERSION
__all__ = ["Audit", "Comparison", "Result", "audit", "compare", "errors", "load", "prompts", "run"]
__getattr__ = on_first_use(
    __name__,
    {
        "Audit": "rewards.audit.findings",
        "Result": "pipelines.result",
        "audit": "pipelines.audit",
        **dict.fromkeys(("Comparison", "compare"), "pipelines.compare"),
        **dict.fromkeys(("load", "prompts", "run"), "pipelines.api"),
    },
)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
