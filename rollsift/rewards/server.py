"""Rewards from an HTTP server, in OpenRLHF's protocol, vLLM's or SGLang's."""

import re
from collections.abc import Mapping
from typing import Any

from rollsift.curation.bos import OneBos
from rollsift.curation.encoding import templated
from rollsift.curation.tokenizer import load_tokenizer
from rollsift.json_client import JsonClient, ServerError
from rollsift.rewards.function.styles import read_openrlhf
from rollsift.rewards.queries import end_of_turn
from rollsift.rewards.results import NotScores
from rollsift.rewards.reward import CalledReward, Caller, Named, Needs, Resources, Setup, Takes
from rollsift.settings.score import ScoreSettings

KEY = "ROLLSIFT_REWARD_API_KEY"
_LOGITS = {"use_activation": False, "activation": False}  # vLLM before 0.11.2 knows the second
_UNSTEADY = "answered once with one label, and once with several"


class Server(CalledReward):
    """A reward server, by its address. Each request that may run at once has a process."""

    @classmethod
    def parse(cls, spec: str) -> tuple[str, str]:
        return spec, "http"

    def servers(self) -> Named:
        return [("the reward server", self.target)]

    def resources(self, settings: ScoreSettings) -> Resources:
        return Resources(processes=settings.http_concurrency)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        return [self.target, "/classify" in self.target and settings.tokenizer]

    def load(self, setup: Setup) -> Caller:
        return _caller(self, setup)


def _caller(reward: Server, setup: Setup) -> Caller:
    extra = reward.kwargs
    # --timeout bounds the wait for a reply, by ending this process.
    server = JsonClient(reward.target, "reward", KEY, extra)

    def openrlhf(rows: dict[str, Any]) -> list[Any]:
        body = {
            "query": rows["query"],
            "prompts": rows["prompt_text"],
            "labels": ["" if gold is None else gold for gold in rows["ground_truth"]],
        }
        try:
            return read_openrlhf(server.post(body), len(rows["query"]))
        except NotScores as error:
            raise NotScores(server.without_secrets(str(error))) from None

    if server.path.rstrip("/").endswith("/classify"):
        needs = Needs(("prompt", "response", "query", "messages"), kwargs=tuple(extra))
        return Caller(needs, _Classifier(server, extra, setup.settings.tokenizer))
    fields = ("query", "prompt_text", "ground_truth")
    return Caller(Needs(fields, Takes.WHOLE_GROUPS, kwargs=tuple(extra)), openrlhf)


class _Classifier:
    """Scores as a `model:` reward does: one label by its logit, several by the last's probability.

    Left to themselves, vLLM gives a sigmoid of one logit, and SGLang a softmax, which is always 1.
    """

    def __init__(self, server: JsonClient, extra: dict[str, Any], tokenizer: str | None) -> None:
        self._server, self._tokenizer = server, tokenizer
        self._v1 = re.sub(r"(/v1)?/classify/*$", "/v1", server.path)
        self._one_bos = OneBos(server, self._v1, {})
        self._is_chosen = "use_activation" in extra or extra.get("activation")
        self._has_one_label = True
        self._owner: str | None = None

    def __call__(self, row: dict[str, Any]) -> Any:
        self._owner = self._owner or self._ask_owner()
        if self._owner == "sglang":
            return self._sglang(row)
        score = self._vllm(row)
        # A router hides the owner. The path is SGLang's, and so is the symptom.
        if score == 1 and self._owner != "vllm" and self._server.path.startswith(self._v1 + "/"):
            return self._sglang(row)
        return score

    def _vllm(self, row: dict[str, Any]) -> Any:
        is_chat = isinstance(row["prompt"], list)
        body = {"messages": row["messages"]} if is_chat else {"input": self._text(row)}
        if self._is_chosen:
            return self._scores(body, None, "probs")[-1]
        for _ in range(2):  # only a reply tells how many labels there are
            scores = self._scores(
                {**body, **_LOGITS} if self._has_one_label else body, None, "probs"
            )
            if self._has_one_label == (len(scores) == 1):
                return scores[-1]
            self._has_one_label = len(scores) == 1
        raise NotScores(_UNSTEADY)

    def _sglang(self, row: dict[str, Any]) -> Any:
        body = {"input": self._text(row)}
        scores = self._scores(body, f"{self._v1}/embeddings", "embedding")
        if len(scores) > 1:
            scores = self._scores(body, f"{self._v1}/classify", "probs")
            if len(scores) == 1:
                raise NotScores(_UNSTEADY)
        return scores[-1]

    def _ask_owner(self) -> str:
        try:
            return str(self._server.get(f"{self._v1}/models")["data"][0]["owned_by"])
        except ServerError as error:
            if error.may_pass:
                raise
        except (LookupError, TypeError):
            pass
        return "unknown"

    def _text(self, row: dict[str, Any]) -> str:
        prompt = row["prompt"]
        if not isinstance(prompt, list):  # only a turn of a chat has an end token
            text = row["query"] if end_of_turn(prompt) else (prompt or "") + row["response"]
        elif self._tokenizer:
            text = templated(load_tokenizer(self._tokenizer), row["messages"], None, asking=False)
        else:
            raise ServerError("SGLang scores text, not messages. Give the model's --tokenizer")
        return self._one_bos(text)

    def _scores(self, body: dict[str, Any], path: str | None, name: str) -> list[Any]:
        reply = self._server.post(body, path)
        try:
            scores = reply["data"][-1][name]
        except (LookupError, TypeError):
            scores = None
        if not (
            scores and isinstance(scores, list) and all(type(s) in (int, float) for s in scores)
        ):
            shown = self._server.without_secrets(repr(reply))
            raise NotScores(f"answered {shown}, which has no numbers in data[-1].{name}")
        return scores
