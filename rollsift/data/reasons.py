"""The two kinds of row, and every reason for which one is not kept, in the order of the stages."""

from collections.abc import Collection
from enum import StrEnum


class Kind(StrEnum):
    """What a row is."""

    PROMPT = "prompt"
    ROLLOUT = "rollout"


class Reason(StrEnum):
    """Why one of our stages did not keep a row. A user's own reason is plain text."""

    stage: str
    meaning: str

    def __new__(cls, value: str, stage: str = "", meaning: str = "") -> "Reason":
        member = str.__new__(cls, value)
        member._value_, member.stage, member.meaning = value, stage, meaning
        return member

    MALFORMED_ROW = "malformed_row", "read", "could not be parsed"
    SET_FAILED = "set_failed", "read", "a function of --set failed on it"
    EMPTY_PROMPT = "empty_prompt", "read", "the prompt is missing or blank"
    COMMENT_OR_HASHTAG = "comment_or_hashtag", "read", "starts with #: a comment, or a prompt"
    NO_RESPONSE = "no_response", "read", "the response is missing"
    BAD_SCORE = "bad_score", "read", "a score with a minimum or maximum is no number"
    SCORE_OUT_OF_RANGE = "score_out_of_range", "read", "outside a quality bound"
    FILTERED_OUT = "filtered_out", "where", "does not match --where"
    DUPLICATE_PROMPT = "duplicate_prompt", "prompt", "duplicate of an earlier prompt"
    CONTAMINATED = "contaminated", "prompt", "overlaps a benchmark in --exclude"
    NEAR_DUPLICATE = "near_duplicate", "prompt", "near-duplicate of an earlier prompt"
    OVER_QUOTA = "over_quota", "prompt", "beyond --max_per or --mix"
    TOO_LONG = "too_long", "prompt", "longer than --max_prompt_length"
    ENCODE_FAILED = "encode_failed", "prompt", "the tokenizer refused it"
    NOT_NEEDED = "not_needed", "prompt", "enough prompts came before it"
    GENERATION_FAILED = "generation_failed", "generate", "the generator gave no response"
    NO_PROMPT = "no_prompt", "group", "its prompt is absent or was not kept"
    AMBIGUOUS_PROMPT = "ambiguous_prompt", "group", "matches several different prompts"
    NO_ROLLOUTS = "no_rollouts", "group", "no rollout belongs to it"
    WRONG_GROUP_SIZE = "wrong_group_size", "group", "its group's size is not --group_size"
    REWARD_TIMEOUT = "reward_timeout", "score", "a reward exceeded --timeout"
    REWARD_ERROR = "reward_error", "score", "a reward raised an exception"
    REWARD_CRASH = "reward_crash", "score", "a reward's process died"
    REWARD_INVALID = "reward_invalid", "score", "no usable score"
    CUT_OFF = "cut_off", "filter", "its whole group hit the length limit"
    UNIFORM_GROUP = "uniform_group", "filter", "no variance in its group"
    MEAN_OUT_OF_RANGE = "mean_out_of_range", "filter", "outside --min_mean or --max_mean"
    PASS_RATE_OUT_OF_RANGE = "pass_rate_out_of_range", "filter", "too hard or too easy"
    OVER_TARGET = "over_target", "filter", "beyond --target_groups"
    NOT_SELECTED = "not_selected", "select", "not in the top or bottom k"


# There can be tens of millions of these, and nothing to say about any of them.
ONLY_COUNTED = (Reason.NOT_NEEDED, Reason.NO_ROLLOUTS)


_OURS = {reason.value: reason for reason in Reason}


def is_ours(reason: str) -> bool:
    return reason in _OURS


def describe(reason: str, in_a_sample: bool = False) -> tuple[str, str]:
    """Returns a reason's stage, and what it means."""
    if in_a_sample and reason == Reason.NOT_NEEDED:
        return "sample", "not in the --sample"
    ours = _OURS.get(reason)
    return (ours.stage, ours.meaning) if ours else ("own", "dropped by a step of your own")


def in_order(reasons: Collection[str]) -> list[str]:
    """Sorts reasons: ours as the stages come, and then a user's by name."""
    return [r for r in _OURS if r in reasons] + sorted(r for r in reasons if r not in _OURS)
