"""What was run, and the figures at the top of the page."""

import json
from collections.abc import Iterator
from typing import Any

from rollsift.data.reasons import Kind
from rollsift.redaction import SECRET_NAME
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, card, count, el, name, note, number, share, table
from rollsift.report.passes import pass_at
from rollsift.report.sections import difficulty

_FILES_SHOWN = 12


def tiles(run: FinishedRun) -> Iterator[Html]:
    def tile(label: str, value: str, below: str) -> Html:
        return el("div.tile", el("span", label), el("b", value), el("small", below))

    def kept(label: str, part: int, whole: int) -> Html:
        return tile(f"{label} kept", f"{part:,}", f"{share(part, whole)} of {whole:,}")

    manifest = run.manifest
    for kind in Kind:
        account = manifest[f"{kind}s"]
        if account["read"] or kind == run.kind:
            yield kept(f"{kind.capitalize()}s", account["kept"], account["read"])
    if run.kind == Kind.PROMPT:
        lost = manifest["prompts"]["rejected"]
        most = f"most as {max(lost, key=lost.get)}" if lost else "none"
        yield tile("Rejected", f"{sum(lost.values()):,}", most)
        size = sum(file["bytes"] for file in manifest["inputs"])
        yield tile("Files", f"{len(manifest['inputs']):,}", _size(size))
    if manifest["groups"]["total"]:
        yield kept("Groups", manifest["groups"]["kept"], manifest["groups"]["total"])
    if any(about["scored"] for about in manifest["rewards"].values()):
        reward = manifest["reward"]
        yield tile("Mean reward", number(reward["mean"]), f"std {number(reward['std'])}")
    for key, passes in list(difficulty.verdicts(run).items())[:1]:
        chances = pass_at(passes.whole)
        most = f"pass@{max(chances)} {share(chances[max(chances)])}, " * (len(chances) > 1)
        yield tile("pass@1", share(chances[1]), f"{most}by {name(key)}")


def _size(size: int) -> str:
    scale = min(4, (len(str(size)) - 1) // 3)
    return f"{size / 1000**scale:.4g} {('bytes', 'kB', 'MB', 'GB', 'TB')[scale]}"


def inputs(run: FinishedRun) -> Iterator[Html]:
    manifest = run.manifest
    files = [
        (f["path"], el("span.n", f"{f['kind']}s"), _size(f["bytes"]))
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


def settings(run: FinishedRun) -> Iterator[Html]:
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
