"""What was run?"""

import json
from collections.abc import Iterator
from typing import Any

from rollsift.redaction import SECRET_NAME
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, count, el, name, note, size, table
from rollsift.report.section import Section

_FILES_SHOWN = 12


class RunSection(Section):
    """The inputs and the settings, from the manifest."""

    question = "What was run?"

    def draw(self, run: FinishedRun) -> Iterator[Html]:
        yield from _inputs(run)
        yield from _settings(run)


def _inputs(run: FinishedRun) -> Iterator[Html]:
    manifest = run.manifest
    files = [
        (f["path"], el("span.n", f"{f['kind']}s"), size(f["bytes"]))
        for f in manifest["inputs"][:_FILES_SHOWN]
    ]
    taken = [
        (f"{kind}: {field}", " or ".join(map(name, names[:_FILES_SHOWN])))
        for kind, found in manifest["fields"].items()
        for field, names in found.items()
    ]
    more = len(manifest["inputs"]) - _FILES_SHOWN
    if files:
        yield card(
            "Inputs",
            table(("File", "Holds", "Size#"), files),
            note(f"manifest.json lists {count(more, 'more file')}.") if more > 0 else None,
            table(("Field", "Column"), taken) if taken else None,
        )


def _settings(run: FinishedRun) -> Iterator[Html]:
    manifest = run.manifest
    flags = [
        (el("code", f"--{flag}"), _setting(flag, value))
        for flag, value in manifest["config"].items()
        if value is not None and value is not False and value not in ("", [], (), {})
    ]
    if flags:
        listed = el(
            "details", el("summary", "Flags, with defaults"), table(("Flag", "Value"), flags)
        )
        rewards = [
            (name(key), of["spec"], f"{of['weight']:g}") for key, of in manifest["rewards"].items()
        ]
        yield card(
            "Settings", table(("Reward", "Spec", "Weight#"), rewards) if rewards else None, listed
        )


def _setting(flag: str, value: Any) -> str:
    # A page is passed round more freely than a manifest, and a reward's arguments may be anything.
    if flag == "reward_kwargs" or (SECRET_NAME.search(flag) and isinstance(value, str)):
        return "***"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
