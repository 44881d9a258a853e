"""Calls a user's function as its trainer would. The style is told by the parameters' names."""

import functools
import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any

from rollsift.errors import UserError
from rollsift.transforms.rewards.loading import import_object
from rollsift.transforms.rewards.protocol import Caller, Needs, Setup, Takes
from rollsift.transforms.rewards.results import NotScores, one_for_each, plain
from rollsift.transforms.rewards.spec import Reward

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
    "solution": "solution",
    "messages": "messages",
    **{name: name for name in ("data_source", "ground_truth", "extra_info")},
}
_TRL_HOOKS = ("trainer_state", "log_extra", "log_metric")


class _Function:
    """The user's callable, with its share of --reward_kwargs, and awaited if need be."""

    def __init__(self, reward: Reward) -> None:
        found = import_object(reward.target)
        offered = reward.kwargs
        self.is_class = inspect.isclass(found)
        made_with = {}
        if self.is_class:
            made_with = {
                k: v for k, v in offered.items() if k in inspect.signature(found).parameters
            }
            found = found(**made_with)
        self.callable = found
        self.signature = inspect.signature(found)
        parameters = self.signature.parameters.values()
        self.takes_any = any(p.kind == Parameter.VAR_KEYWORD for p in parameters)
        by_name = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        self.names = [p.name for p in parameters if p.kind in by_name]
        self._kwargs = {k: v for k, v in offered.items() if self.takes(k) and k not in made_with}
        self.accepted = (*made_with, *self._kwargs)

    def takes(self, name: str) -> bool:
        return self.takes_any or name in self.names

    def fits(self, *arguments: str, **keywords: str) -> bool:
        try:
            self.signature.bind(*arguments, **{**keywords, **self._kwargs})
        except TypeError:
            return False
        return True

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        value = self.callable(*arguments, **{**keywords, **self._kwargs})
        return _event_loop().run_until_complete(value) if hasattr(value, "__await__") else value


@functools.cache
def _event_loop() -> Any:
    """One for all calls, because a client that is made in one call is bound to it."""
    import asyncio  # slow to import, and most rewards do without

    return asyncio.new_event_loop()


def make_caller(reward: Reward, setup: Setup) -> Caller:
    function = _Function(reward)
    styles: list[Callable[[_Function], Caller | None]] = [_verl, _verl_batch, _openrlhf, _trl]
    for style in (*styles, _by_position):
        if caller := style(function):
            return caller._replace(needs=caller.needs._replace(kwargs=function.accepted))
    raise UserError(
        f"the reward {reward} takes {function.signature}, which rollsift cannot fill. It knows "
        f"verl's ({', '.join(_VERL)}) and their plurals, TRL's and ms-swift's (completions, ...), "
        f"and OpenRLHF's ({', '.join(_OPENRLHF)}); --reward_kwargs fills further parameters"
    )


def _by_name(
    function: _Function, style: Mapping[str, str], telling: str, takes: Takes
) -> Caller | None:
    given = {name: field for name, field in style.items() if function.takes(name)}
    if telling not in function.names or not function.fits(**given):
        return None

    def call(values: dict[str, Any]) -> Any:
        return function(**{name: values[field] for name, field in given.items()})

    return Caller(Needs(tuple(dict.fromkeys(given.values())), takes), call)


def _verl(function: _Function) -> Caller | None:
    caller = _by_name(function, _VERL, "solution_str", Takes.ONE_ROLLOUT)
    return caller or _by_name(
        function, {**_VERL, "response": "response"}, "response", Takes.ONE_ROLLOUT
    )


def _verl_batch(function: _Function) -> Caller | None:
    return _by_name(function, _VERL_BATCH, "solution_strs", Takes.WHOLE_GROUPS)


def _by_position(function: _Function) -> Caller | None:
    if not function.fits(*_VERL):
        return None
    return Caller(
        Needs(tuple(_VERL.values())), lambda values: function(*map(values.get, _VERL.values()))
    )


def _openrlhf(function: _Function) -> Caller | None:
    caller = _by_name(function, _OPENRLHF, "queries", Takes.WHOLE_GROUPS)
    if not caller and function.names[:1] == ["queries"] and function.fits(*_OPENRLHF):
        needs = Needs(tuple(_OPENRLHF.values()), Takes.WHOLE_GROUPS)
        caller = Caller(needs, lambda values: function(*map(values.get, needs.fields)))
    if not caller:
        return None
    return caller._replace(call=lambda v: read_openrlhf(caller.call(v), len(v["query"])))


def read_openrlhf(reply: Any, rollouts: int) -> list[Any]:
    """`{rewards, scores, extra_logs}`, or in older functions the rewards alone."""
    if not isinstance(reply, Mapping):
        return one_for_each(reply, rollouts)
    if "rewards" not in reply:
        raise NotScores(f"returned {reply!r}, which has no 'rewards'")

    def listed(value: Any) -> Any:
        value = plain(value)
        return [value] if rollouts == 1 and not isinstance(value, list) else value

    rewards = one_for_each(listed(reply["rewards"]), rollouts)
    # A single figure is a mean over the batch, and says nothing of one rollout.
    logs = {k: v for k, v in plain(reply.get("extra_logs") or {}).items() if isinstance(v, list)}
    if reply.get("scores") is not None:
        logs["metric_for_dapo"] = listed(reply["scores"])  # OpenRLHF filters groups by these
    return _with_entries(rewards, logs)


def _with_entries(scores: list[Any], logs: Mapping[str, Any]) -> list[Any]:
    logs = {k: v for k, v in logs.items() if isinstance(v, list) and len(v) == len(scores)}
    if not logs:
        return scores
    return [{**{k: v[i] for k, v in logs.items()}, "score": s} for i, s in enumerate(scores)]


def _trl(function: _Function) -> Caller | None:
    if "completions" not in function.names:
        return None
    given = {name: field for name, field in _TRL.items() if function.takes(name)}
    known = {"completions", *_TRL, *_TRL_HOOKS, *function.accepted}
    own = [name for name in function.names if name not in known]
    required = [n for n in own if function.signature.parameters[n].default is Parameter.empty]
    columns = ["every column"] if function.takes_any else []
    fields = ("response", "completion", *given.values(), *columns, *(f"column {n}" for n in own))
    wants = _completions_wanted(function)

    def attempt(values: dict[str, Any], completions: list[Any]) -> list[Any]:
        logs: dict[str, Any] = {}
        hooks = (None, lambda name, items: logs.update({name: plain(items)}), lambda *_, **__: None)
        keywords = {
            k.removeprefix("column "): v for k, v in values.items() if k.startswith("column ")
        }
        keywords |= {name: values[field] for name, field in given.items()}
        keywords |= {
            n: hook for n, hook in zip(_TRL_HOOKS, hooks, strict=True) if function.takes(n)
        }
        scores = function(**{**keywords, "completions": completions})
        return _with_entries(one_for_each(scores, len(completions)), logs)

    def call(values: dict[str, Any]) -> list[Any]:
        texts, as_trl_would = values["response"], values["completion"]
        turns = [
            [{"role": "assistant", "content": c}] if isinstance(c, str) else c for c in as_trl_would
        ]
        first = {"text": texts, "turns": turns}.get(wants, as_trl_would)
        try:
            return attempt(values, first)
        except (TypeError, AttributeError) as error:
            # A trainer's dump holds text, even where its rewards were written for chat turns.
            try:
                return attempt(values, turns if isinstance(first[0], str) else texts)
            except Exception:
                raise error from None

    needs = Needs(tuple(dict.fromkeys(fields)), Takes.WHOLE_GROUPS, tuple(required))
    return Caller(needs, call)


def _completions_wanted(function: _Function) -> str:
    """TRL gives turns if the prompt is a chat. ms-swift, whose rewards are classes, gives text."""
    annotation = str(function.signature.parameters["completions"].annotation).lower()
    if "dict" in annotation:
        return "turns"
    bases = {kind.__name__ for kind in type(function.callable).__mro__}
    is_swifts = function.is_class or bases & {"ORM", "AsyncORM"}
    return "text" if is_swifts or "[str]" in annotation else "as the prompt"
