"""Rewards from an HTTP server, in OpenRLHF's protocol or vLLM's."""

from typing import Any

from rollsift.json_server import JsonServer
from rollsift.rewards.function.styles import read_openrlhf
from rollsift.rewards.pool.protocol import Caller, Needs, Setup, Takes
from rollsift.rewards.results import NotScores
from rollsift.rewards.reward import CalledReward, Named, Resources
from rollsift.settings.score import ScoreSettings

KEY = "ROLLSIFT_REWARD_API_KEY"


class Server(CalledReward):
    """An address. Each request that may run at once has a process."""

    @classmethod
    def parse(cls, spec: str) -> tuple[str, str]:
        return spec, "http"

    def servers(self) -> Named:
        return [("the reward server", self.target)]

    def resources(self, settings: ScoreSettings) -> Resources:
        return Resources(processes=settings.http_concurrency)

    def load(self, setup: Setup) -> Caller:
        return _caller(self, setup)


def _caller(reward: Server, setup: Setup) -> Caller:
    extra, alone = reward.kwargs, len(setup.settings.specs()) == 1
    # --timeout bounds the wait for a reply, by ending this process.
    server = JsonServer(reward.target, "reward", KEY, extra)

    def openrlhf(rows: dict[str, Any]) -> list[Any]:
        body = {
            "query": rows["query"],
            "prompts": rows["prompt_text"],
            "labels": rows["ground_truth"],
        }
        try:
            return read_openrlhf(server.post(body), len(rows["query"]), alone)
        except NotScores as error:
            raise NotScores(server.without_secrets(str(error))) from None

    def vllm(row: dict[str, Any]) -> Any:
        is_chat = isinstance(row["prompt"], list)
        reply = server.post({"messages": row["messages"]} if is_chat else {"input": row["query"]})
        try:
            return reply["data"][-1]["probs"][-1]
        except (LookupError, TypeError):
            shown = server.without_secrets(repr(reply))
            raise NotScores(f"answered {shown}, which has no data[-1].probs[-1]") from None

    if server.path.rstrip("/").endswith("/classify"):
        return Caller(Needs(("prompt", "query", "messages"), kwargs=tuple(extra)), vllm)
    fields = ("query", "prompt_text", "ground_truth")
    return Caller(Needs(fields, Takes.WHOLE_GROUPS, kwargs=tuple(extra)), openrlhf)
