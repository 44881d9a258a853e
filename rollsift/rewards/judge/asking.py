"""Asks a judge about one rollout. This runs in a reward process."""

import base64
import io
import os
from typing import Any, NamedTuple

from rollsift.data.final_words import final_words, own_words
from rollsift.data.messages import ASSISTANT, USER, Chat, turn
from rollsift.generation.backend import LENGTH, Request
from rollsift.generation.chat_server import KEY, ChatServer
from rollsift.json_client import ServerError
from rollsift.media.files import Media
from rollsift.rewards import media_options, server
from rollsift.rewards.judge import questions
from rollsift.rewards.judge.questions import Template
from rollsift.rewards.judge.verdicts import verdict_in
from rollsift.rewards.results import OF_THE_REWARD, NotScores
from rollsift.rewards.reward import COLUMN, BuiltIn, Caller, Needs, Setup
from rollsift.settings.flags import check
from rollsift.settings.prompts import GenerateSettings

_OPTIONS = ("model", "template", "rubric", "after", "max_tokens", "temperature", "request")
_OURS = ("prompt", "response", "ground_truth", "criterion")
_LARGEST_SIDE = 1024
_REASONING, _MET = f"{OF_THE_REWARD}reasoning", f"{OF_THE_REWARD}met"


class JudgeSettings(NamedTuple):
    """Which server judges, and how it is asked."""

    address: str
    kwargs: dict[str, Any]
    template: str  # the user's own, if there is one
    rule: BuiltIn | None  # where that gives 1, the judge is not asked


def connect(judge: JudgeSettings) -> ChatServer:
    given = judge.kwargs
    most, temperature = given.get("max_tokens", 2048), given.get("temperature", 0)
    check(type(most) is int and most > 0, f"the judge's max_tokens is from 1 up, not {most!r}")
    check(isinstance(temperature, int | float), "the judge's temperature is a number")
    check(isinstance(given.get("request", {}), dict), "the judge's request is an object")
    settings = GenerateSettings(
        generator=judge.address,
        generator_model=given.get("model"),
        generator_kwargs=given.get("request", {}),
        max_new_tokens=most,
        temperature=temperature,
    )
    # OpenAI's reasoning models take only their own temperature.
    optional = {"response_format", "temperature"} - given.keys()
    key = server.KEY if os.environ.get(server.KEY) else KEY
    return ChatServer(settings, lambda: None, "judge", key, optional)


def make_caller(judge: JudgeSettings, setup: Setup) -> Caller:
    asker, rule = _Asker(judge), judge.rule
    by_rule, rubric = rule.grader(setup) if rule else None, judge.kwargs.get("rubric")
    names = Template(judge.template).names if judge.template else ["ground_truth"] * (not rubric)
    columns = [*(name for name in names if name not in _OURS), *filter(None, [rubric])]
    fields = ["response", "question", "pictures", *(COLUMN + name for name in columns)]
    required = [*columns, *(["ground_truth"] if rule or "ground_truth" in names else [])]
    fields += [*(rule.needs.fields if rule else ()), *["ground_truth"] * ("ground_truth" in names)]
    taken = [*_OPTIONS, *media_options.OPTIONS, *(rule.options if rule else ())]
    accepted = tuple(name for name in taken if name in judge.kwargs)

    def call(row: dict[str, Any]) -> Any:
        return 1.0 if by_rule and by_rule(row)["score"] == 1 else asker(row)

    return Caller(
        Needs(tuple(dict.fromkeys(fields)), required=tuple(required), kwargs=accepted), call
    )


class _Asker:
    """Asks the judge about one rollout after another, over one client."""

    def __init__(self, judge: JudgeSettings) -> None:
        self._judge, self._rubric = judge, judge.kwargs.get("rubric")
        self._frames = media_options.frames_wanted(judge.kwargs)
        self._client: ChatServer | None = None
        own = judge.template
        self._of_text = Template(own or (questions.MEETS if self._rubric else questions.MATCHES))
        self._of_media = Template(own or (questions.MEETS if self._rubric else questions.SHOWS))

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        values = {
            key.removeprefix(COLUMN): value for key, value in row.items() if key.startswith(COLUMN)
        }
        values |= {"prompt": row["question"], "ground_truth": row.get("ground_truth")}
        media, is_ours = row["pictures"], not self._judge.template
        parts = _as_parts(media, self._frames) if media else []
        template = self._of_media if media else self._of_text
        if (
            is_ours
            and "ground_truth" in template.names
            and values["ground_truth"] in (None, "", [])
        ):
            raise ValueError("the gold answer is missing or empty")
        criteria = questions.criteria_in(values[self._rubric]) if self._rubric else []
        # Ours judge the answer. A template may be about the reasoning too.
        said = (
            "(the attached picture or frames)"
            if media
            else own_words(row["response"], row["question"])
            if is_ours
            else row["response"]
        )
        values["response"] = said
        if is_ours and not criteria and not said.strip():
            return {
                "score": 0.0,
                _REASONING: "The response gives no answer, so the judge was not asked.",
            }
        if not criteria:
            score, reply = self._ask(template.fill(values), parts, said, yes_or_no=is_ours)
            return {"score": score, _REASONING: reply}
        asked = (template.fill(values | {"criterion": each.text}) for each in criteria)
        met, replies = zip(*(self._ask(text, parts, said, True) for text in asked), strict=True)
        points = sum(each.points * is_met for each, is_met in zip(criteria, met, strict=True))
        return {
            "score": points / sum(max(0.0, each.points) for each in criteria),
            _REASONING: "\n\n".join(f"{n}. {reply}" for n, reply in enumerate(replies, 1)),
            _MET: list(map(bool, met)),
        }

    def _ask(self, text: str, parts: list[Any], judged: str, yes_or_no: bool) -> tuple[float, str]:
        content = [*parts, {"type": "text", "text": text}] if parts else text
        chat: Chat = [{"role": USER, "content": content}]
        reply = self._reply_to(chat)
        verdict = verdict_in(reply, judged, self._judge.template)
        # Not at first, since a schema keeps a model from thinking on some servers.
        if yes_or_no and verdict not in (0, 1) and (said := final_words(reply).strip()):
            chat += [turn(ASSISTANT, said), turn(USER, questions.YES_OR_NO)]
            again = self._reply_to(chat, questions.VERDICT_FORMAT)
            verdict, reply = verdict_in(again, judged, ""), f"{reply}\n\n{again}"
        if verdict is None or (yes_or_no and verdict not in (0, 1)):
            raise NotScores(f"the judge gave no verdict. Its reply ends {reply[-300:]!r}")
        return verdict, reply

    def _reply_to(self, chat: Chat, response_format: Any = None) -> str:
        if not self._client or self._client.model is None:  # a server that was away may be back
            self._client = connect(self._judge)
        request = Request(0, chat, None, {0: 0}, response_format)
        (sample,) = next(self._client.generate([request])).values()
        if sample.error:
            raise ServerError(sample.error)
        reply = sample.text or ""
        if sample.finish_reason == LENGTH:
            raise NotScores(f"the judge was cut off at its max_tokens, after {reply[-200:]!r}")
        return reply


def _as_parts(media: Media, count: int) -> list[dict[str, Any]]:
    from rollsift.media.decoding import read_frames

    parts = []
    for frame in read_frames(media, count):
        frame.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
        frame.save(file := io.BytesIO(), "JPEG", quality=95)
        url = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
        parts.append({"type": "image_url", "image_url": {"url": url}})
    return parts
