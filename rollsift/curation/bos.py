"""Sees that templated text reaches a server's model with one BOS."""

import re
from typing import Any

from rollsift.json_client import JsonClient, ServerError

_USUAL = re.compile(
    r"<s>|<bos>|<BOS_TOKEN>|<\|(begin_of_text|startoftext)\|>"
    "|<\uff5cbegin\u2581of\u2581sentence\uff5c>"
)


class OneBos:
    """Takes off a text's own BOS, if the server's tokenizer puts another before it.

    vLLM and SGLang tell at /tokenize. A server that does not is taken to add one, as verl takes it.
    `known` is the tokenizer's BOS. Without it, the usual spellings are looked for.
    """

    def __init__(
        self, server: JsonClient, v1: str, model: dict[str, Any], known: str | None = None
    ) -> None:
        self._server, self._path, self._model = server, v1.removesuffix("/v1") + "/tokenize", model
        self._pattern = re.compile(re.escape(known)) if known else _USUAL
        self._is_added: dict[str, bool] = {}

    def __call__(self, text: str) -> str:
        if not (found := self._pattern.match(text)):
            return text
        if found[0] not in self._is_added:
            self._is_added[found[0]] = self._ask(found[0])
        return text[found.end() :] if self._is_added[found[0]] else text

    def _ask(self, bos: str) -> bool:
        try:
            tokens = self._server.post({**self._model, "prompt": bos}, self._path)["tokens"]
            return len(tokens) != 1
        except ServerError as error:
            if error.may_pass:  # a guess would hold for the rest of the run
                raise
        except (LookupError, TypeError):
            pass
        return True
