"""The settings of the stages that work on groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rollsift.settings.estimators import ESTIMATORS
from rollsift.settings.flags import (
    chained,
    check,
    check_at_least,
    check_choice,
    comma_list,
    documented,
    flag,
    freeze,
    integer,
    number,
    word_or,
)

DEFAULT_K = 2
DEVICES = ("auto", "cpu", "cuda")


@documented
@dataclass(frozen=True, kw_only=True)
class GroupSettings:
    """Which rollouts belong together.

    Example:
        GroupSettings(group_by="uid", group_size=8)
    """

    group_by: Sequence[str] = flag(
        (),
        "FIELD[,FIELD...]",
        "group by these columns (default: the prompt or its id, the ground truth and the step)",
        parse=comma_list(str),
        collect=chained,
    )
    group_size: int | None = flag(None, "N", "reject groups of any other size", parse=integer)

    def __post_init__(self) -> None:
        freeze(self, "group_by")
        check_at_least(1, group_size=self.group_size)


@documented
@dataclass(frozen=True, kw_only=True)
class AdvantageSettings:
    """How rewards become advantages.

    Example:
        AdvantageSettings(estimator="verl", clip=5)
    """

    estimator: str = flag("flow_grpo", "NAME", f"the advantage estimator: {', '.join(ESTIMATORS)}")
    global_std: bool = flag(False, None, "divide by the std of the whole run, not the group's")
    clip: float | None = flag(None, "X", "clip the written advantages to -X..X", parse=number)

    def __post_init__(self) -> None:
        check_choice("estimator", self.estimator, ESTIMATORS)
        able = [name for name, e in ESTIMATORS.items() if e.epsilon and not e.decoupled]
        check(
            not self.global_std or self.estimator in able,
            f"--global_std does not go with --estimator {self.estimator}; "
            f"it needs one of {', '.join(able)}",
        )
        check(self.clip is None or self.clip > 0, f"--clip must be above 0, not {self.clip}")


@documented
@dataclass(frozen=True, kw_only=True)
class FilterSettings:
    """Which groups are worth training on.

    Example:
        FilterSettings(max_pass_rate=0.5, target_groups=512)
    """

    filter_metric: str | None = flag(
        None,
        "NAME",
        "the score that the filters use and that decides a pass: a reward, a key that one "
        "returned, or a column (default: a metric_for_dapo column, else the reward)",
    )
    min_std: float | None = flag(None, "X", "drop groups whose std is below X", parse=number)
    keep_uniform: bool = flag(False, None, "keep groups with no reward variance")
    min_mean: float | None = flag(None, "X", "drop groups whose mean is below X", parse=number)
    max_mean: float | None = flag(None, "X", "drop groups whose mean is above X", parse=number)
    min_pass_rate: float | None = flag(
        None, "X", "drop hard prompts, whose pass rate (0 to 1) is below X", parse=number
    )
    max_pass_rate: float | None = flag(
        None, "X", "drop easy prompts, whose pass rate is above X", parse=number
    )
    target_groups: int | None = flag(
        None,
        "N",
        "keep the first N groups that pass the filters; with --generator, sample more prompts "
        "until there are N (dynamic sampling)",
        parse=integer,
        run_only=True,
    )

    def __post_init__(self) -> None:
        check_at_least(0, min_std=self.min_std)
        check_at_least(1, target_groups=self.target_groups)
        check(
            not (self.keep_uniform and self.min_std),
            "--keep_uniform keeps the groups that --min_std drops; give one of them",
        )
        for name in ("min_pass_rate", "max_pass_rate"):
            rate = getattr(self, name)
            fits = rate is None or (not isinstance(rate, str) and 0 <= rate <= 1)
            check(fits, f"--{name} is a share from 0 to 1, not {rate!r}")
        for name in ("mean", "pass_rate"):
            low, high = getattr(self, f"min_{name}"), getattr(self, f"max_{name}")
            check(None in (low, high) or low <= high, f"--min_{name} is above --max_{name}")

    @property
    def bounds_pass_rate(self) -> bool:
        return self.min_pass_rate is not None or self.max_pass_rate is not None


@documented
@dataclass(frozen=True, kw_only=True)
class SelectSettings:
    """Which rollouts of a group to keep.

    Example:
        SelectSettings(top_k=1, bottom_k=3)
    """

    k: int | Literal["all"] | None = flag(
        None,
        "N|all",
        f"keep each group's N best and N worst rollouts in data/ (default: {DEFAULT_K})",
        parse=word_or("all", integer),
    )
    top_k: int | None = flag(None, "N", "keep the N best, instead of --k", parse=integer)
    bottom_k: int | None = flag(None, "N", "keep the N worst, instead of --k", parse=integer)
    device: str = flag("auto", "auto|cpu|cuda", "where the selection and models run")
    seed: int = flag(42, "N", "the seed for shuffling, sampling and breaking ties", parse=integer)

    def __post_init__(self) -> None:
        check_choice("device", self.device, DEVICES)
        check(
            self.k is None or (self.top_k is None and self.bottom_k is None),
            "--k sets both ends; give it, or --top_k and --bottom_k",
        )
        check(
            self.k == "all" or not isinstance(self.k, str),
            f"--k is a number or 'all', not {self.k!r}",
        )
        check_at_least(0, top_k=self.top_k, bottom_k=self.bottom_k)
        check(
            self.ends is None or sum(self.ends) > 0,
            "--k, or --top_k or --bottom_k, must be at least 1; --k all keeps every rollout",
        )

    @property
    def ends(self) -> tuple[int, int] | None:
        """How many to keep from the top and from the bottom; None keeps every rollout."""
        if self.k == "all":
            return None
        if self.top_k is not None or self.bottom_k is not None:
            return self.top_k or 0, self.bottom_k or 0
        k = DEFAULT_K if self.k is None else self.k
        return k, k
