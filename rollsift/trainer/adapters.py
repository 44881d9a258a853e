"""rollsift's rewards as the functions that TRL and verl call."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import fields as fields_of
from typing import Any

from rollsift import machine
from rollsift.data import columns, fields, messages
from rollsift.data.claims import Claim
from rollsift.data.final_words import THINK
from rollsift.output.exports.golds import PROMPT_IN_INFO
from rollsift.rewards.answers import PRED
from rollsift.rewards.auto import Auto, scores_minus_one
from rollsift.rewards.inputs import ID_COLUMNS
from rollsift.rewards.maths.majority import Majority
from rollsift.settings.flags import check
from rollsift.settings.score import Rewards, ScoreSettings
from rollsift.trainer.lists import Scores
from rollsift.trainer.scoring import ScoringPool

# In a row of a run's data/, these describe the stored response, and not the trainer's new one.
_OF_A_STORED_RESPONSE = (
    *ID_COLUMNS,
    *(columns.RESPONSE_MESSAGES, columns.FINISH_REASON, "response_mask", "attention_mask"),
)
_FROM_VERL = ("reward_router_address", "reward_model_tokenizer")  # if it runs a reward model
_PROCESSES_FOR_VERL = 8  # it starts eight reward workers by default, each of which has a pool
_POOLS: dict[str, ScoringPool] = {}
_STARTING = threading.Lock()


class TrlReward(ScoringPool):
    """A pool that TRL can call, name and pickle."""

    def __init__(self, reward: Rewards, ground_truth_field: str | None, **settings: Any) -> None:
        super().__init__(reward, **settings)
        self._gold = ground_truth_field
        self.__name__ = "_".join(each.name for each in self._plan.known() if not each.is_penalty)

    def __call__(
        self, prompts: Any, completions: Any, completion_ids: Any = None, **given: Any
    ) -> list[float | None]:
        # Beside the dataset's columns, TRL passes its state, hooks and live environments.
        lists: dict[str, Any] = {
            name: values
            for name, values in given.items()
            if isinstance(values, list) and name not in (*_OF_A_STORED_RESPONSE, "environments")
        }
        if self._gold:
            name, *path = (self._gold,) if self._gold in lists else self._gold.split(".")
            check(name in lists, f"ground_truth_field {name!r} is none of: {', '.join(lists)}")
            golds = [fields.dig(value, tuple(path)) for value in lists[name]]
            lists = lists | {"ground_truth": golds}
        if completion_ids is not None:
            lists[columns.RESPONSE_LENGTH] = list(map(len, completion_ids))
            if self._plan.asks_for("response_ids"):
                lists["completion_ids"] = completion_ids
        lists |= {columns.PROMPT: prompts, columns.RESPONSE: _as_generated(completions)}
        scores = self._score(lists)
        if log_extra := given.get("log_extra"):
            log_extra(f"{self.__name__}_status", scores.statuses)
        if (log_metric := given.get("log_metric")) and scores.statuses:
            failed = sum(status != "ok" for status in scores.statuses) / len(scores.statuses)
            log_metric(f"rewards/{self.__name__}/failed", failed)
        return scores.rewards


def trl_reward(
    spec: Rewards = "auto", *, ground_truth_field: str | None = None, **settings: Any
) -> TrlReward:
    """Returns a function for TRL's `reward_funcs`, which gives None where a reward failed.

    Args:
        spec: one or more rewards, as `ScoringPool` takes them. Their names make its `__name__`.
        ground_truth_field: the dataset's column of golds, unless it has a usual name.
        settings: the other arguments of `ScoringPool`, such as `timeout`.

    Example:
        GRPOTrainer(model, reward_funcs=trl_reward("math", timeout=5), train_dataset=dataset)
    """
    return TrlReward(spec, ground_truth_field, **settings)


def _as_generated(completions: Sequence[Any]) -> Sequence[Any]:
    """Returns single turns as a run's generator writes them: text, with any thought at its head."""
    if not all(messages.is_chat(each) and len(each) == 1 for each in completions):
        return completions
    if any(turn.get("tool_calls") for (turn,) in completions):
        return completions
    texts = []
    for (turn,) in completions:
        thought = turn.get("reasoning_content") or turn.get("thinking")
        head = f"{THINK.opening}{thought}{THINK.closing}" if thought else ""
        texts.append(head + messages.words_of(turn.get("content")))
    return texts


class _VerlPool(ScoringPool):
    """A pool whose settings come from verl's command."""

    _HOW_TO_CHOOSE = (
        "Choose one in verl's command: for all rows with "
        "+reward.custom_reward_function.reward_kwargs.reward=math, or for this source with "
        "+reward.custom_reward_function.reward_kwargs.source_reward={SOURCE:math}"
    )


def compute_score(
    data_source: Any,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    reward: Rewards = "auto",
    **settings: Any,
) -> dict[str, Any]:
    """Scores one response, as verl's `custom_reward_function`.

    A failed reward scores as a wrong answer does. Returns `score`, `failed` and each `reward_NAME`;
    with a built-in grader, also `acc` and `pred`.

    Args:
        data_source: by which `auto` chooses its grader.
        solution_str: the response.
        ground_truth: the gold, or a program's tests.
        extra_info: of the row, where an export has put its prompt, options and entry point.
        reward: one or more rewards, as `ScoringPool` takes them, from verl's `reward_kwargs`.
        settings: the other arguments of `ScoringPool`, such as `timeout`, from there too.

    Example:
        compute_score("openai/gsm8k", "#### 18", "18")["score"]
    """
    own = {name: value for name, value in settings.items() if name not in _FROM_VERL}
    pool, info = _pool_for(_built_in({"reward": reward, **own})), dict(extra_info or {})
    prompt = info.pop(PROMPT_IN_INFO, None)
    if prompt is None and isinstance(info.get("question"), str):  # as verl's own scripts store it
        prompt = info["question"]
    scores = pool.score(
        [solution_str],
        prompts=None if prompt is None else [prompt],
        ground_truths=[ground_truth],
        data_sources=[data_source],
        extra_infos=[info],
    )
    return _for_verl(scores, pool, data_source)


def _built_in(value: Any) -> Any:
    """Replaces OmegaConf's containers, in which verl's arguments come."""
    if isinstance(value, Mapping):
        return {key: _built_in(item) for key, item in value.items()}
    is_list = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    return list(map(_built_in, value)) if is_list else value


def _pool_for(arguments: dict[str, Any]) -> ScoringPool:
    """Returns this process's pool for these arguments, which lasts as long as the process."""
    if (key := repr(arguments)) in _POOLS:
        return _POOLS[key]
    known = ["device", *(field.name for field in fields_of(ScoreSettings))]
    for name in arguments:
        check(name in known, f"{name!r} in verl's reward_kwargs is none of: {', '.join(known)}")
    with _STARTING:
        if key not in _POOLS:
            usual: dict[str, Any] = {"num_processes": min(machine.cores(), _PROCESSES_FOR_VERL)}
            pool = _VerlPool(**usual | arguments)
            check(
                not any(isinstance(each, Majority) for each in pool._plan.known()),
                "majority needs a whole group, and verl scores one rollout at a time",
            )
            _POOLS[key] = pool
    return _POOLS[key]


def _for_verl(scores: Scores, pool: ScoringPool, source: Any) -> dict[str, Any]:
    """Returns keys that depend only on the rewards, and no None: verl stacks and averages them."""
    rewards, given = pool._plan.known(), {n: values[0] for n, values in scores.columns.items()}
    # A failure must not beat a wrong answer where that scores -1.
    wrong = {r: -1.0 if isinstance(r, Auto) and scores_minus_one(source) else 0.0 for r in rewards}
    (total,), (status,) = scores.rewards, scores.statuses
    made: dict[str, Any] = {
        "score": sum(r.weight * wrong[r] for r in rewards) if total is None else total,
        "failed": float(status != "ok"),
    }
    for each in rewards:
        value = given.get(name := columns.reward_column(each.name))
        made[name] = wrong[each] if value is None else value
    if grader := next((each for each in rewards if each.claim == Claim.GRADER), None):
        made["acc"] = float(status == "ok" and made[columns.reward_column(grader.name)] == 1)
        made[PRED] = given.get(f"{grader.name}_{PRED}") or given.get(PRED) or ""
    return made
