"""Calls a user's function as its trainer would. The style is told by the parameters' names."""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from rollsift.errors import UserError
from rollsift.rewards.function.calling import UsersFunction
from rollsift.rewards.results import FILTER_SCORE, NOTES, NotScores, left_out, one_for_each, show
from rollsift.rewards.reward import COLUMN, EVERY_COLUMN, Caller, Needs, Reward, Takes

# For each style: a parameter's name, and the field that it receives.
_VERL = {
    "data_source": "data_source",
    "solution_str": "response",
    "ground_truth": "ground_truth",
    "extra_info": "extra_info",
}
_VERL_BATCH = {f"{name}s": field for name, field in _VERL.items()}
_OPENRLHF = {"queries": "query", "prompts": "prompt_text", "labels": "ground_truth"}
_TRL = {
    "prompts": "prompt",
    "completion_ids": "response_ids",
    "response_token_ids": "response_ids",
    "solution": "solution",
    "messages": "messages",
    **{name: name for name in ("data_source", "ground_truth", "extra_info")},
}
_TRL_HOOKS = ("trainer_state", "log_extra", "log_metric")
_COMPLETIONS = ("completions", "infer_requests")  # the second in ms-swift's older rewards
_EVERY_NAME = {*_VERL, *_VERL_BATCH, *_OPENRLHF, *_TRL, *_COMPLETIONS, "response"}
# What Python says when text is taken for chat turns, and when turns are taken for text.
_NOT_TURNS = re.compile(r"string ind(ices|ex)|'str' object has no attribute '(get|items|keys)'")
_NOT_TEXT = re.compile(r"\blist\b(?! ind)|expected string")


def make_caller(found: Any, reward: Reward, device: str = "cpu") -> Caller:
    function = UsersFunction(found, reward, device, _EVERY_NAME)
    styles: list[Callable[[UsersFunction], Caller | None]] = [_verl, _verl_batch, _openrlhf, _trl]
    for style in (*styles, _of_media, _beside_the_gold, _by_position):
        if caller := style(function):
            needs = caller.needs._replace(
                kwargs=function.accepted,
                awaits=function.awaits,
                names_gold=function.names_gold,
                on_device=bool(function.device),
            )
            return caller._replace(needs=needs)
    raise UserError(
        f"the reward {reward} takes {function.signature}, which rollsift cannot fill. It knows "
        "(prompt, response, ground_truth), or any of these with the response, "
        f"verl's ({', '.join(_VERL)}) and their plurals, TRL's and ms-swift's (completions, ...), "
        f"OpenRLHF's ({', '.join(_OPENRLHF)}), flow_grpo's (images, prompts, metadata), "
        "VideoAlign's (video_paths, prompts), and (image, ...) or (frames, ...); "
        "--reward_kwargs fills further parameters"
    )


def _of_media(function: UsersFunction) -> Caller | None:
    if not function.media:
        return None
    from rollsift.rewards.function.media_styles import media_caller  # which imports the decoders

    return media_caller(function)


def _by_name(
    function: UsersFunction, style: Mapping[str, str], telling: str, takes: Takes
) -> Caller | None:
    given = {name: field for name, field in style.items() if function.takes(name)}
    if telling not in function.names or not function.fits(**given):
        return None

    def call(values: dict[str, Any]) -> Any:
        values = _with_extra_info(values, takes)
        return function(**{name: values[field] for name, field in given.items()})

    return Caller(Needs(tuple(dict.fromkeys(given.values())), takes), call)


def _with_extra_info(values: dict[str, Any], takes: Takes) -> dict[str, Any]:
    """Gives a row without `extra_info` an empty dict, as verl does."""
    if "extra_info" not in values:
        return values
    given = values["extra_info"]
    if takes == Takes.ONE_ROLLOUT:
        return values if given is not None else values | {"extra_info": {}}
    return values | {"extra_info": [{} if info is None else info for info in given]}


def _verl(function: UsersFunction) -> Caller | None:
    # verl gives no prompt, so a parameter of that name with a text of its own is an option.
    prompt = function.signature.parameters.get("prompt")
    wants_prompt = prompt and any(prompt.default is usual for usual in (None, "", prompt.empty))
    style = {**_VERL, "prompt": "prompt"} if wants_prompt else _VERL
    caller = _by_name(function, style, "solution_str", Takes.ONE_ROLLOUT)
    return caller or _by_name(
        function, {**style, "response": "response"}, "response", Takes.ONE_ROLLOUT
    )


def _verl_batch(function: UsersFunction) -> Caller | None:
    return _by_name(function, _VERL_BATCH, "solution_strs", Takes.WHOLE_GROUPS)


def _beside_the_gold(function: UsersFunction) -> Caller | None:
    """Returns a caller for verl's graders that name the response `predict_str` or the like."""
    first, *others = function.names or [""]
    if others[:1] != ["ground_truth"] or first in _EVERY_NAME:
        return None
    style = {name: field for name, field in _VERL.items() if field != "response"}
    return _by_name(function, {**style, first: "response"}, first, Takes.ONE_ROLLOUT)


def _by_position(function: UsersFunction) -> Caller | None:
    if function.media or not function.fits(*_VERL):
        return None
    # A name that belongs elsewhere, or an option's default, shows that the order is another.
    for name, (ours, field) in zip(function.names, _VERL.items(), strict=False):
        is_option = isinstance(function.signature.parameters[name].default, int | float)
        if is_option or (name in {*_VERL, "response", "prompt"} and name not in (ours, field)):
            return None
    needs = Needs(tuple(_VERL.values()))
    return Caller(
        needs, lambda row: function(*map(_with_extra_info(row, needs.takes).get, needs.fields))
    )


def _openrlhf(function: UsersFunction) -> Caller | None:
    caller = _by_name(function, _OPENRLHF, "queries", Takes.WHOLE_GROUPS)
    if not caller and function.names[:1] == ["queries"] and function.fits(*_OPENRLHF):
        needs = Needs(tuple(_OPENRLHF.values()), Takes.WHOLE_GROUPS)
        caller = Caller(needs, lambda values: function(*map(values.get, needs.fields)))
    if not caller:
        return None
    return caller._replace(call=lambda v: read_openrlhf(caller.call(v), len(v["query"])))


def read_openrlhf(reply: Any, rollouts: int) -> list[Any]:
    """Reads `{rewards, scores, extra_logs}`, or from older functions only the rewards."""
    if not isinstance(reply, Mapping):
        return one_for_each(reply, rollouts)
    if "rewards" not in reply:
        raise NotScores(f"returned {show(reply)}, which has no 'rewards'")

    def each(value: Any) -> list[Any]:
        """Refuses a single figure for a batch, whose rollouts are then tried one by one."""
        return one_for_each([value] if _listed(value) is None else value, rollouts)

    rewards = each(reply["rewards"])
    # A single figure is a mean over the batch, and says nothing of one rollout.
    listed = {key: _listed(value) for key, value in (reply.get("extra_logs") or {}).items()}
    logs = {key: items for key, items in listed.items() if items is not None}
    if reply.get("scores") is not None:
        # A model's output has the shape (rollouts, 1).
        scores = [s[0] if len(_listed(s) or ()) == 1 else s for s in each(reply["scores"])]
        logs[FILTER_SCORE] = scores
    return _with_entries(rewards, logs)


def _listed(value: Any) -> list[Any] | None:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple) else None


def _with_entries(results: list[Any], logs: Mapping[str, list[Any]]) -> list[Any]:
    if not logs:
        return results
    fitting = {key: items for key, items in logs.items() if len(items) == len(results)}
    notes = [left_out(k, "it has not one value for each rollout") for k in logs if k not in fitting]
    return [
        {key: items[row] for key, items in fitting.items()}
        | {NOTES: notes, **(result if isinstance(result, Mapping) else {"score": result})}
        for row, result in enumerate(results)
    ]


def _trl(function: UsersFunction) -> Caller | None:
    taken_as = next((name for name in _COMPLETIONS if name in function.names), None)
    if not taken_as and "completion_ids" not in function.names:
        return None
    given = {name: field for name, field in _TRL.items() if function.takes(name)}
    known = {*_COMPLETIONS, *_TRL, *_TRL_HOOKS, *function.accepted}
    own = [name for name in function.names if name not in known]
    required = [n for n in own if function.signature.parameters[n].default is Parameter.empty]
    columns = [EVERY_COLUMN] if function.takes_any else []
    forms = ["response", "completion"] if taken_as else []
    fields = (*forms, *given.values(), *columns, *(COLUMN + n for n in own))
    wants = _completions_wanted(function, taken_as) if taken_as else None

    def attempt(values: dict[str, Any], completions: list[Any]) -> list[Any]:
        logs: dict[str, list[Any]] = {}

        def log_extra(name: str, items: Any) -> None:
            logs.setdefault(name, []).extend(_listed(items) or ())

        hooks = (None, log_extra, lambda *_, **__: None)
        keywords = {k.removeprefix(COLUMN): v for k, v in values.items() if k.startswith(COLUMN)}
        keywords |= {name: values[field] for name, field in given.items()}
        keywords |= {
            n: hook for n, hook in zip(_TRL_HOOKS, hooks, strict=True) if function.takes(n)
        }
        scores = function(**keywords | ({taken_as: completions} if taken_as else {}))
        return _with_entries(one_for_each(scores, len(completions)), logs)

    def call(values: dict[str, Any]) -> list[Any]:
        if not wants:
            return attempt(values, values["response_ids"])
        texts, as_trl_would = values["response"], values["completion"]
        turns = [
            [{"role": "assistant", "content": c}] if isinstance(c, str) else c for c in as_trl_would
        ]
        first = {"text": texts, "turns": turns}.get(wants, as_trl_would)
        try:
            return attempt(values, first)
        except Exception as error:
            # A trainer's dump holds text, even where its rewards were written for chat turns.
            # After any other error, the wrong form might pass and give everyone a wrong score.
            if not _is_about_the_form(error, first):
                raise
            first_error = error
        second = turns if isinstance(first[0], str) else texts
        try:
            return attempt(values, second)
        except Exception as error:
            raise (first_error if _is_about_the_form(error, second) else error) from None

    needs = Needs(tuple(dict.fromkeys(fields)), Takes.WHOLE_GROUPS, tuple(required))
    return Caller(needs, call)


def _is_about_the_form(error: Exception, completions: list[Any]) -> bool:
    complaint = _NOT_TURNS if isinstance(completions[0], str) else _NOT_TEXT
    is_misuse = isinstance(error, TypeError | AttributeError | IndexError)
    return is_misuse and bool(complaint.search(str(error)))


def _completions_wanted(function: UsersFunction, parameter: str) -> str:
    """Returns the form in which a function wants its completions.

    TRL gives turns if the prompt is a chat. ms-swift, whose rewards are classes, gives text.
    """
    annotation = str(function.signature.parameters[parameter].annotation).lower()
    if "dict" in annotation and parameter == "completions":
        return "turns"
    bases = {kind.__name__ for kind in type(function.callable).__mro__}
    is_swifts = function.is_class or bases & {"ORM", "AsyncORM"}
    return "text" if is_swifts or "[str]" in annotation else "as the prompt"
