"""The settings of the rewards."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

from rollsift.errors import UserError
from rollsift.registry import REWARDS
from rollsift.settings.flags import (
    byte_size,
    chained,
    check,
    check_at_least,
    check_choice,
    comma_list,
    documented,
    field_and,
    flag,
    freeze,
    integer,
    json_object,
    key_and_value,
    merged,
    number,
    word_or,
)

RewardSpec = str | Callable[..., Any]
Rewards = RewardSpec | Sequence[RewardSpec] | Mapping[str, RewardSpec]
REWARD_FORMS = f"{', '.join(REWARDS)}, file.py:function or package.module:function"
# The settings that hold for the functions of --set too.
LIMITS = ("timeout", "num_processes", "reward_memory", "max_failure_rate", "http_concurrency")
_LARGEST_FACTOR = 1e20  # the squares of weighted scores are summed, and must stay finite


def _weight(text: str) -> float | tuple[str, float]:
    return field_and("W", number)(text) if "=" in text else number(text)


def _weights(lists: list[tuple[Any, ...]]) -> Any:
    named = [each for each in chained(lists) if isinstance(each, tuple)]
    check(
        len(dict(named)) in (0, len(chained(lists))),
        "--reward_weights names each weight once, or none",
    )
    return dict(named) or chained(lists)


@documented
@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    """The rewards, and the limits under which they run.

    Example:
        ScoreSettings(reward=["math", "format"], reward_weights=[1, 0.1], timeout=30)
    """

    reward: Rewards = flag(
        (),
        "[NAME=]SPEC",
        f"{REWARD_FORMS}; repeatable "
        "(default: a stored rm_scores, reward or score column of the rollouts, else auto)",
        collect=tuple,
        takes_objects=True,
    )
    reward_weights: Sequence[float] | Mapping[str, float] = flag(
        (),
        "[NAME=]W[,...]",
        "the rewards' weights, in order or by name; a name may also be a key that a reward "
        "returns (default: 1 each)",
        parse=comma_list(_weight),
        collect=_weights,
    )
    reward_kwargs: Mapping[str, Any] = flag(
        {},
        "JSON",
        "keyword arguments for the rewards; nest them under a reward's name for that one alone",
        parse=json_object,
        collect=merged,
        secret=True,
        takes_objects=True,
    )
    source_reward: Mapping[str, str] = flag(
        {},
        "SOURCE=BUILT_IN",
        "the grader that --reward auto uses for a data source; * is a wildcard; repeatable",
        parse=key_and_value,
        collect=dict,
    )
    tokenizer: str | None = flag(
        None, "NAME", "the policy's tokenizer, to encode prompts and to decode and count responses"
    )
    format_pattern: str = flag(
        r"<think>(?!.*<think>)(?:(?!</think>).)*</think>(?!.*</think>)\s*\S.*",
        "REGEX",
        "the pattern that a whole response must match for the format reward "
        "(default: one <think> block, then an answer)",
    )
    code_timeout: float | None = flag(
        None,
        "SECONDS",
        "time limit for a program, per test input or per Python test suite "
        "(default: 6 for LiveCodeBench, else 10)",
        parse=number,
    )
    unsafe_no_sandbox: bool = flag(False, None, "run generated code with your own permissions")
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
        8,
        "N",
        "concurrent requests to a server, or calls of an async reward: per machine for a reward, "
        "and per process for a generator",
        parse=integer,
    )
    timeout: float = flag(300, "SECONDS", "time limit for one reward call", parse=number)
    num_processes: int | None = flag(
        None,
        "N",
        "reward processes on a machine (default: its cores)",
        parse=integer,
    )
    reward_memory: int | None = flag(
        None,
        "SIZE",
        "memory limit for one reward process and its children, such as 4GB "
        "(default: half of the machine's, shared between the processes)",
        parse=byte_size,
        takes_objects=True,
    )
    on_failure: float | Literal["reject"] = flag(
        "reject",
        "reject|NUMBER",
        "reject a rollout whose reward failed, or give that reward this score",
        parse=word_or("reject", number),
    )
    max_failure_rate: float = flag(
        0.25,
        "X",
        "fail the run if more than this fraction of the calls fail",
        parse=number,
    )
    num_examine: int = flag(0, "N", "print N scored samples of each data source", parse=integer)

    def __post_init__(self) -> None:
        if not isinstance(self.reward, Mapping):
            given: Any = self.reward
            one = isinstance(given, str) or callable(given) or not isinstance(given, Iterable)
            object.__setattr__(self, "reward", (given,) if one else tuple(given))
        for name, spec in self.specs():
            check(
                isinstance(spec, str) or callable(spec),
                f"a reward is a function, or text such as 'math', and not {spec!r}",
            )
            check(
                name is None or (isinstance(name, str) and re.fullmatch(r"[\w-]+", name)),
                f"a reward's name is made of letters, digits, _ and -, unlike {name!r}",
            )
        check(isinstance(self.reward_kwargs, Mapping), "--reward_kwargs is a dict of arguments")
        if not (by_name := self.named_weights()):
            freeze(self, "reward_weights")
        rewards, weights = max(1, len(self.specs())), len(self.reward_weights)
        check(
            by_name or weights in (0, rewards),
            f"--reward_weights needs one weight for each reward: {rewards}, not {weights}",
        )
        is_time = not isinstance(self.timeout, str) and self.timeout > 0
        check(is_time, f"--timeout must be above 0, not {self.timeout!r}")
        check(0 <= self.max_failure_rate <= 1, "--max_failure_rate is a share, from 0 to 1")
        check(
            self.on_failure == "reject" or not isinstance(self.on_failure, str),
            f"--on_failure is a number or 'reject', not {self.on_failure!r}",
        )
        for name, values in (
            ("reward_weights", cast(Any, by_name.values() or self.reward_weights)),
            ("on_failure", [] if isinstance(self.on_failure, str) else [self.on_failure]),
            ("overlong_factor", [self.overlong_factor]),
        ):
            fits = all(abs(value) <= _LARGEST_FACTOR for value in values)
            check(fits, f"--{name} must be between -{_LARGEST_FACTOR:g} and {_LARGEST_FACTOR:g}")
        check_at_least(1, num_processes=self.num_processes, reward_memory=self.reward_memory)
        check_at_least(1, http_concurrency=self.http_concurrency)
        check_at_least(0, num_examine=self.num_examine)
        self._check_built_ins()

    def specs(self) -> list[tuple[str | None, RewardSpec]]:
        """Returns each reward, with its name if it was given in a dict."""
        if isinstance(self.reward, Mapping):
            return list(self.reward.items())
        return [(None, spec) for spec in cast(Sequence[RewardSpec], self.reward)]

    def named_weights(self) -> Mapping[str, float]:
        return self.reward_weights if isinstance(self.reward_weights, Mapping) else {}

    def _check_built_ins(self) -> None:
        check(
            self.code_timeout is None or self.code_timeout > 0,
            f"--code_timeout must be above 0, not {self.code_timeout}",
        )
        for name in self.source_reward.values():
            check_choice(
                "source_reward",
                name,
                [n for n in REWARDS if ":" not in n and n not in ("auto", "majority")],
            )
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
