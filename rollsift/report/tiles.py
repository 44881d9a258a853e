"""The figures at the top of the page."""

from collections.abc import Iterator

from rollsift.data.reasons import Kind
from rollsift.report.finished_run import FinishedRun
from rollsift.report.markup import Html, el, name, number, share, size
from rollsift.report.passes import pass_at, passes_by_measure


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
        total = sum(file["bytes"] for file in manifest["inputs"])
        yield tile("Files", f"{len(manifest['inputs']):,}", size(total))
    if manifest["groups"]["total"]:
        yield kept("Groups", manifest["groups"]["kept"], manifest["groups"]["total"])
    if any(about["scored"] for about in manifest["rewards"].values()):
        reward = manifest["reward"]
        yield tile("Mean reward", number(reward["mean"]), f"std {number(reward['std'])}")
    if passes := passes_by_measure(run).get(key := manifest["pass_metric"]):
        chances = pass_at(passes.whole)
        most = f"pass@{max(chances)} {share(chances[max(chances)])}, " * (len(chances) > 1)
        yield tile("pass@1", share(chances[1]), f"{most}by {name(key)}")
