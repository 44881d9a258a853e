"""Each stage's settings. The flags and their help are derived from these classes."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rollsift.errors import UserError
from rollsift.settings.estimators import ESTIMATORS
from rollsift.settings.flags import (
    byte_size,
    chained,
    check,
    check_at_least,
    check_choice,
    comma_list,
    field_and_number,
    flag,
    integer,
    json_object,
    key_and_value,
    merged,
    number,
    word_or,
)

DEFAULT_K = 2
_LARGEST_FACTOR = 1e20  # the squares of weighted scores are summed, and must stay finite
DEVICES = ("auto", "cpu", "cuda")
BUILT_IN_REWARDS = ("math", "code", "exact_match", "format", "auto")
REWARD_FORMS = (
    f"{', '.join(BUILT_IN_REWARDS)}, column:FIELD, vector:FIELD, file.py:function, "
    "package.module:function, model:NAME or an http(s):// address"
)


def _column_of(what: str, **how: Any) -> Any:
    return flag(None, "FIELD", f"the column of {what}", **how)


def _bounds(side: str) -> Any:
    help = f"keep rows whose FIELD is {side} X; repeatable"
    return flag({}, "FIELD=X", help, parse=field_and_number, collect=dict)


def _freeze(settings: object, name: str) -> None:
    """Lets one string stand for a sequence of one, which would else be read letter by letter."""
    value = getattr(settings, name)
    object.__setattr__(settings, name, (value,) if isinstance(value, str) else tuple(value))


@dataclass(frozen=True, kw_only=True)
class ReadSettings:
    """Which columns to take, and the quality bounds. Fields are found by their usual names."""

    prompt_field: str | None = _column_of("the prompt", alias="caption_field")
    response_field: str | None = _column_of("the response", run_only=True)
    prompt_id_field: str | None = _column_of("the prompt's id")
    ground_truth_field: str | None = _column_of("the ground truth")
    data_source_field: str | None = _column_of("the data source")
    extra_info_field: str | None = _column_of("the extra info")
    clarity_field: str | None = _column_of("the clarity score")
    aesthetic_field: str | None = _column_of("the aesthetic score")
    min_clarity: float | None = flag(None, "X", "the least clarity score to keep", parse=number)
    min_aesthetic: float | None = flag(None, "X", "the least aesthetic score to keep", parse=number)
    min: Mapping[str, float] = _bounds("at least")
    max: Mapping[str, float] = _bounds("at most")
    encoding: str = flag("utf-8", "NAME", "the encoding of text files")
    pad_token_id: int | None = flag(
        None, "N", "the padding in prompts and responses of token ids", parse=integer, run_only=True
    )

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
            "".encode(self.encoding)
        except LookupError:
            raise UserError(f"--encoding {self.encoding!r} is not a known text encoding") from None
        for name in self.min.keys() & self.max.keys():
            check(self.min[name] <= self.max[name], f"--min is above --max for {name!r}")


@dataclass(frozen=True, kw_only=True)
class GroupSettings:
    """Which rollouts belong together."""

    group_by: Sequence[str] = flag(
        (),
        "FIELD[,FIELD...]",
        "the key of a group (default: the prompt id, else the prompt and its images; and the step)",
        parse=comma_list(str),
        collect=chained,
    )
    group_size: int | None = flag(None, "N", "reject groups of any other size", parse=integer)

    def __post_init__(self) -> None:
        _freeze(self, "group_by")
        check_at_least(1, group_size=self.group_size)


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """The rewards, and the limits under which they run."""

    reward: Sequence[str] = flag(
        (),
        "[NAME=]SPEC",
        f"{REWARD_FORMS}; repeatable "
        "(default: a stored rm_scores, reward or score column of the rollouts, else auto)",
        collect=tuple,
    )
    reward_weights: Sequence[float] = flag(
        (),
        "W[,W...]",
        "one weight for each reward (default: 1 each)",
        parse=comma_list(number),
        collect=chained,
    )
    reward_kwargs: Mapping[str, Any] = flag(
        {},
        "JSON",
        "further arguments for the rewards that take them; under a reward's name, for it alone",
        parse=json_object,
        collect=merged,
        secret=True,
    )
    source_reward: Mapping[str, str] = flag(
        {},
        "SOURCE=BUILT_IN",
        "what auto chooses for a data source, which may hold *; repeatable",
        parse=key_and_value,
        collect=dict,
    )
    tokenizer: str | None = flag(
        None, "NAME", "the policy's: encodes prompts, and decodes and counts responses"
    )
    format_pattern: str = flag(
        r"<think>(?!.*<think>)(?:(?!</think>).)*</think>(?!.*</think>)\s*\S.*",
        "REGEX",
        "what the format reward matches a whole response against "
        "(default: one <think> block, then an answer)",
    )
    code_timeout: float = flag(
        10, "SECONDS", "the limit on a program, for all its tests", parse=number
    )
    unsafe_no_sandbox: bool = flag(False, None, "run the model's programs with your own access")
    overlong_limit: int | None = flag(
        None, "TOKENS", "add DAPO's penalty for responses near or over this length", parse=integer
    )
    overlong_buffer: int | None = flag(
        None,
        "TOKENS",
        "how far before the limit the penalty starts (default: a fifth of it)",
        parse=integer,
    )
    overlong_factor: float = flag(1, "X", "the size of the penalty at the limit", parse=number)
    http_concurrency: int = flag(
        8, "N", "requests at once from a machine to a server", parse=integer
    )
    timeout: float = flag(300, "SECONDS", "the limit on one reward call", parse=number)
    num_processes: int | None = flag(
        None, "N", "reward processes on a machine (default: its cores)", parse=integer
    )
    reward_memory: int | None = flag(
        None,
        "SIZE",
        "resident memory of one reward process and its children, such as 4GB "
        "(default: half of the machine's, shared between the processes)",
        parse=byte_size,
    )
    on_failure: float | Literal["reject"] = flag(
        "reject",
        "reject|NUMBER",
        "reject a rollout whose reward failed, or give that reward this score",
        parse=word_or("reject", number),
    )
    max_failure_rate: float = flag(
        0.25, "X", "fail the run when a larger share of the calls fails", parse=number
    )
    num_examine: int = flag(0, "N", "show N scored samples of each data source", parse=integer)

    def __post_init__(self) -> None:
        _freeze(self, "reward")
        _freeze(self, "reward_weights")
        rewards, weights = max(1, len(self.reward)), len(self.reward_weights)
        check(
            weights in (0, rewards),
            f"--reward_weights needs one weight for each reward: {rewards}, not {weights}",
        )
        check(self.timeout > 0, f"--timeout must be above 0, not {self.timeout}")
        check(0 <= self.max_failure_rate <= 1, "--max_failure_rate is a share, from 0 to 1")
        check(
            self.on_failure == "reject" or not isinstance(self.on_failure, str),
            f"--on_failure is a number or 'reject', not {self.on_failure!r}",
        )
        for name, values in (
            ("reward_weights", self.reward_weights),
            ("on_failure", [] if isinstance(self.on_failure, str) else [self.on_failure]),
            ("overlong_factor", [self.overlong_factor]),
        ):
            fits = all(abs(value) <= _LARGEST_FACTOR for value in values)
            check(fits, f"--{name} must be between -{_LARGEST_FACTOR:g} and {_LARGEST_FACTOR:g}")
        check_at_least(1, num_processes=self.num_processes, reward_memory=self.reward_memory)
        check_at_least(1, http_concurrency=self.http_concurrency)
        check_at_least(0, num_examine=self.num_examine)
        self._check_built_ins()

    def _check_built_ins(self) -> None:
        check(self.code_timeout > 0, f"--code_timeout must be above 0, not {self.code_timeout}")
        for name in self.source_reward.values():
            check_choice("source_reward", name, [n for n in BUILT_IN_REWARDS if n != "auto"])
        try:
            re.compile(self.format_pattern)
        except re.error as error:
            raise UserError(f"--format_pattern is not a regular expression: {error}") from None
        limit, buffer = self.overlong_limit, self.overlong_buffer
        check_at_least(1, overlong_limit=limit, overlong_buffer=buffer)
        check_at_least(0, overlong_factor=self.overlong_factor)
        check(
            limit is not None or (buffer is None and self.overlong_factor == 1),
            "--overlong_buffer and --overlong_factor need --overlong_limit",
        )
        check((buffer or 0) <= (limit or 0), "--overlong_buffer is above --overlong_limit")


@dataclass(frozen=True, kw_only=True)
class AdvantageSettings:
    """How rewards become advantages."""

    estimator: str = flag("flow_grpo", "NAME", f"one of {', '.join(ESTIMATORS)}")
    global_std: bool = flag(False, None, "divide by the std of the whole run, not the group's")
    clip: float | None = flag(None, "X", "clamp the written advantages to -X..X", parse=number)

    def __post_init__(self) -> None:
        check_choice("estimator", self.estimator, ESTIMATORS)
        able = [name for name, e in ESTIMATORS.items() if e.epsilon and not e.decoupled]
        check(
            not self.global_std or self.estimator in able,
            f"--global_std does not go with --estimator {self.estimator}; "
            f"it needs one of {', '.join(able)}",
        )
        check(self.clip is None or self.clip > 0, f"--clip must be above 0, not {self.clip}")


@dataclass(frozen=True, kw_only=True)
class FilterSettings:
    """Which groups are worth training on."""

    filter_metric: str | None = flag(
        None,
        "NAME",
        "what the filters look at: a reward, an entry that one returned, or a column "
        "(default: a metric_for_dapo column, else the reward)",
    )
    min_std: float | None = flag(None, "X", "drop groups whose metric varies less", parse=number)
    keep_uniform: bool = flag(False, None, "keep groups whose metric does not vary")
    min_mean: float | None = flag(None, "X", "the least group mean to keep", parse=number)
    max_mean: float | None = flag(None, "X", "the greatest group mean to keep", parse=number)
    target_groups: int | None = flag(None, "N", "keep the first N groups that pass", parse=integer)

    def __post_init__(self) -> None:
        check_at_least(0, min_std=self.min_std)
        check_at_least(1, target_groups=self.target_groups)
        check(
            not (self.keep_uniform and self.min_std),
            "--keep_uniform keeps the groups that --min_std drops; give one of them",
        )
        if self.min_mean is not None and self.max_mean is not None:
            check(self.min_mean <= self.max_mean, "--min_mean is above --max_mean")


@dataclass(frozen=True, kw_only=True)
class SelectSettings:
    """Which rollouts of a group to keep."""

    k: int | Literal["all"] | None = flag(
        None,
        "N|all",
        f"keep the N highest and the N lowest advantages of a group (default: {DEFAULT_K})",
        parse=word_or("all", integer),
    )
    top_k: int | None = flag(None, "N", "keep the N highest, in place of --k", parse=integer)
    bottom_k: int | None = flag(None, "N", "keep the N lowest, in place of --k", parse=integer)
    device: str = flag("auto", "auto|cpu|cuda", "where the selection and models run")
    seed: int = flag(42, "N", "for shuffling, sampling, and ties between advantages", parse=integer)

    def __post_init__(self) -> None:
        check_choice("device", self.device, DEVICES)
        check(
            self.k is None or (self.top_k is None and self.bottom_k is None),
            "--k sets both ends; give it, or --top_k and --bottom_k",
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


@dataclass(frozen=True, kw_only=True)
class WriteSettings:
    """The form of the output."""

    num_shards: int | None = flag(None, "N", "files in data/ (default: by size)", parse=integer)
    output_format: str = flag("parquet", "parquet|jsonl", "the format of the files in data/")
    keep_order: bool = flag(False, None, "order the groups by their first row in the input")
    rejects: str = flag("rows", "rows|counts", "list every rejected row, or only count them")
    overwrite: bool = flag(False, None, "replace a finished run in the output folder")

    def __post_init__(self) -> None:
        check_at_least(1, num_shards=self.num_shards)
        check_choice("output_format", self.output_format, ("parquet", "jsonl"))
        check_choice("rejects", self.rejects, ("rows", "counts"))
