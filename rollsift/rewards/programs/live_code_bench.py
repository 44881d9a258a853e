"""LiveCodeBench's tests: a list of `{input, output, testtype}`."""

import base64
import json
import pickletools
import re
import zlib
from collections.abc import Mapping
from typing import Any

_LARGEST = 1 << 30  # bytes, once unpacked
_METHOD = re.compile(r"^\s*def (?!__)(\w+)\(", re.MULTILINE)


def is_a_list_of_cases(tests: Any) -> bool:
    return isinstance(tests, list | tuple) and all(
        isinstance(case, Mapping) and {"input", "output"} <= case.keys() for case in tests
    )


def cases_in(stored: Any) -> list[Any]:
    """Returns the test cases.

    The private ones are JSON in a pickle, from which the text is read without unpickling it.
    """
    if not isinstance(stored, str) or not stored.strip():
        return list(stored or ())
    if not stored.lstrip().startswith("["):
        pickled = zlib.decompressobj().decompress(base64.b64decode(stored), _LARGEST)
        stored = next(text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str))
    return json.loads(stored)


def function_in(metadata: Any, starter_code: Any) -> str | None:
    """Returns the name that a row gives the function to be called."""
    if (
        isinstance(metadata, str)
        and metadata.lstrip().startswith("{")
        and '"func_name"' in metadata
    ):
        metadata = json.loads(metadata)
    if isinstance(metadata, Mapping) and metadata.get("func_name"):
        return metadata["func_name"]
    code = starter_code.rpartition("class Solution")[2] if isinstance(starter_code, str) else ""
    return next(iter(_METHOD.findall(code)), None)
