"""The settings of the stages that come before there are rollouts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rollsift.settings.flags import (
    check,
    check_at_least,
    check_choice,
    documented,
    flag,
    integer,
    json_object,
    merged,
    number,
    same_as,
)
from rollsift.settings.groups import DEVICES, SelectSettings
from rollsift.settings.score import ScoreSettings

TRUNCATIONS = ("delete", "left", "right")
_MOST_ROUNDS = 50  # each is a part of the graph


@documented
@dataclass(frozen=True, kw_only=True)
class PromptSettings:
    """Which prompts to take, in which order, and how to encode them.

    Example:
        PromptSettings(dedupe=True, tokenizer="gpt2", max_prompt_length=512)
    """

    dedupe: bool = flag(False, None, "drop exact duplicates: the same words, options and media")
    shuffle: bool = flag(False, None, "shuffle the prompts, by --seed")
    seed: int = same_as(SelectSettings, "seed")
    num_prompts: int | None = flag(None, "N", "take exactly N valid prompts", parse=integer)
    best_by: str | None = flag(
        None,
        "FIELD",
        "prefer the highest FIELD among duplicates, and for --max_per, --mix and --num_prompts",
    )
    tokenizer: str | None = same_as(ScoreSettings, "tokenizer")
    max_prompt_length: int | None = flag(
        None, "N", "the prompt length limit, in tokens", parse=integer
    )
    truncation: str = flag(
        "delete", "|".join(TRUNCATIONS), "reject a longer prompt, or cut tokens off that side"
    )
    keep_response: bool = flag(False, None, "encode a trailing assistant turn too")
    max_resample_rounds: int = flag(
        10, "N", "for --num_prompts, try up to N replacements per prompt", parse=integer
    )

    def __post_init__(self) -> None:
        check_at_least(1, num_prompts=self.num_prompts, max_prompt_length=self.max_prompt_length)
        check_at_least(0, max_resample_rounds=self.max_resample_rounds)
        check_choice("truncation", self.truncation, TRUNCATIONS)
        check(
            self.max_prompt_length or self.truncation == "delete",
            "--truncation needs --max_prompt_length",
        )


@documented
@dataclass(frozen=True, kw_only=True)
class SampleSettings:
    """A trial of a job on a part of its input.

    Example:
        SampleSettings(sample=100, seed=1)
    """

    sample: int | None = flag(
        None,
        "N",
        "a trial run on N groups or prompts, with an estimate of the whole job's cost",
        parse=integer,
    )
    seed: int = same_as(SelectSettings, "seed")

    def __post_init__(self) -> None:
        check_at_least(1, sample=self.sample)


@documented
@dataclass(frozen=True, kw_only=True)
class GenerateSettings:
    """How rollouts are made from the prompts.

    Example:
        GenerateSettings(generator="http://localhost:8000", num_generations=16)
    """

    generator: str | None = flag(
        None,
        "MODEL|URL",
        "sample rollouts from a transformers model or an OpenAI-compatible server",
    )
    generator_model: str | None = flag(
        None, "NAME", "the model to ask a server for (default: its only one)"
    )
    generator_kwargs: Mapping[str, Any] = flag(
        {},
        "JSON",
        "further sampling settings, such as top_p, top_k and stop",
        parse=json_object,
        collect=merged,
        secret=True,
    )
    system_prompt: str | None = flag(
        None, "TEXT", "the system message of each prompt that has none of its own"
    )
    num_generations: int = flag(8, "N", "rollouts per prompt", parse=integer)
    early_stop: float | None = flag(
        None,
        "RISK",
        "stop sampling a prompt once the chance that more rollouts change whether it is kept is "
        "under RISK; 0 keeps exactly the same prompts",
        parse=number,
    )
    max_new_tokens: int = flag(1024, "N", "the response length limit, in tokens", parse=integer)
    temperature: float = flag(1.0, "X", "the sampling temperature; 0 is greedy", parse=number)
    raw_prompts: bool = flag(
        False,
        None,
        "for base models: continue and export plain text without a chat template",
        run_only=True,
    )
    max_rounds: int = flag(
        10, "N", "the most rounds of dynamic sampling, to reach --target_groups", parse=integer
    )
    seed: int = same_as(SelectSettings, "seed")
    tokenizer: str | None = same_as(ScoreSettings, "tokenizer")
    device: str = same_as(SelectSettings, "device")
    http_concurrency: int = same_as(ScoreSettings, "http_concurrency")

    def __post_init__(self) -> None:
        check_at_least(1, num_generations=self.num_generations, max_new_tokens=self.max_new_tokens)
        check_at_least(1, max_rounds=self.max_rounds, http_concurrency=self.http_concurrency)
        check_at_least(0, temperature=self.temperature)
        risk = self.early_stop
        check(
            risk is None or (not isinstance(risk, str | bool) and 0 <= risk < 0.5),
            f"--early_stop is a chance from 0 to under 0.5, not {risk!r}",
        )
        check(self.max_rounds <= _MOST_ROUNDS, f"--max_rounds is at most {_MOST_ROUNDS}")
        check_choice("device", self.device, DEVICES)
        check(isinstance(self.system_prompt, str | None), "--system_prompt is text")
        check(
            not (self.system_prompt and self.raw_prompts),
            "--system_prompt begins a chat, and --raw_prompts continues plain text. Give one",
        )
        check(
            not self.generator_model or self.is_server,
            "--generator_model names a server's model, and needs --generator URL",
        )

    @property
    def is_server(self) -> bool:
        return (self.generator or "").startswith(("http://", "https://"))

    @property
    def policy_tokenizer(self) -> str | None:
        return self.tokenizer or (None if self.is_server else self.generator)
