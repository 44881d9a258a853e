"""What every generator takes and gives."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

STOP, LENGTH = "stop", "length"


class Request(NamedTuple):
    """The rollouts that one prompt still lacks."""

    row: int  # any number by which the samples know the prompt
    prompt: Any  # text, messages or token ids
    tools: Any
    seeds: dict[int, int]  # for each rollout, by its place in the group
    response_format: Any = None  # asks a server for structured output, if it has that


class Sample(NamedTuple):
    """A response, or else why there is none."""

    text: str | None = None
    ids: list[int] | None = None
    length: int | None = None
    finish_reason: str | None = None
    error: str | None = None


Samples = dict[tuple[int, int], Sample]  # by row, and place in the group


class Backend(Protocol):
    """What makes the rollouts: a loaded model, or the connections to a server."""

    slots: int  # how many calls of `generate` it works on at once
    model: Any  # plain values that tell it from other models; None if that cannot be found out

    def left_out(self) -> set[str]:
        """Returns the sampling settings that some rollouts had to be made without."""

    def generate(self, requests: list[Request]) -> Iterator[Samples]:
        """Gives every rollout once, as soon as it is made."""
