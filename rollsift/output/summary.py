"""The funnel that ends a run, made from its manifest."""

from collections.abc import Iterator
from typing import Any

from rollsift.data.reasons import Reason, describe
from rollsift.history.figures import history_lines
from rollsift.redaction import printable
from rollsift.report.markup import count, duration
from rollsift.settings.shares import spelled
from rollsift.storage.manifest_file import Manifest

_MOST_SOURCES = 12


def summarise(manifest: Manifest, output: str, seconds: float | None = None) -> str:
    lines = list(_samples(manifest))
    for kind in ("prompt", "rollout"):
        lines += _funnel(manifest, kind)
    lines += _curation(manifest)
    lines += map(_round, manifest["rounds"])
    if manifest["groups"]["total"]:
        lines += _figures(manifest)
    lines += _written(manifest, output.rstrip("/"), seconds)
    if manifest.get("estimate"):
        lines += _estimate(manifest["estimate"], output.rstrip("/"))
    return printable("\n".join(lines))


def _samples(manifest: Manifest) -> Iterator[str]:
    for sample in manifest["samples"]:
        source = f" of {sample['data_source']}" if sample["data_source"] else ""
        yield f"Sample {sample['rollout_id']}{source}: reward {sample['reward']:g}"
        for name in ("prompt", "response", "ground_truth"):
            if sample[name] is not None:
                yield f"  {name}: " + sample[name].replace("\n", "\n    ")
        yield ""


def _funnel(manifest: Manifest, kind: str) -> Iterator[str]:
    files = [file for file in manifest["inputs"] if file["kind"] == kind]
    generated = kind == "rollout" and manifest["config"].get("generator")
    account = manifest[f"{kind}s"]
    if not (files or generated or account["read"]):
        return
    width = len(f"{account['read']:,}") + 3
    origin = f"from {count(len(files), 'file')}" if files else "from the pipeline"
    if files and files[0]["path"].startswith("<"):  # as in <DataFrame of rollouts>
        origin = f"from the {files[0]['path'][1:].partition(' ')[0]}"
    origin = "generated" if generated else origin
    yield f"{kind.capitalize()}s, {origin}"
    yield from _columns(manifest, kind)
    if kind == "rollout" and manifest["split_columns"]:
        yield "  split with the responses: " + ", ".join(manifest["split_columns"])
    yield f"{account['read']:>{width},}  read"
    longest = max([18, *map(len, account["rejected"])])
    for name, lost in account["rejected"].items():
        stage, meaning = describe(name, bool(manifest["config"].get("sample")))
        yield f"{-lost:>{width},}  {stage:6}  {name:{longest}}  {meaning}"
    yield f"{account['kept']:>{width},}  kept"
    yield ""


def _columns(manifest: Manifest, kind: str) -> Iterator[str]:
    """Yields which column was taken for what: in one line, or in one for each named source."""
    sources = manifest.get("fields_by_source", {}).get(f"{kind}s", {})
    lines = {f"columns of {source}": taken for source, taken in sources.items()}
    lines = lines or {"columns": manifest["fields"][f"{kind}s"]}
    for title, taken in list(lines.items())[:_MOST_SOURCES]:
        if said := ", ".join(f"{field} = {' or '.join(names)}" for field, names in taken.items()):
            yield f"  {title}: {said}"
    if (more := len(lines) - _MOST_SOURCES) > 0:
        yield f"  columns of {count(more, 'more source')}: in the manifest"


def _curation(manifest: Manifest) -> list[str]:
    """Returns the lines on percentiles, history, benchmarks, the mix and the split, if any."""
    found = manifest.get("percentiles", {}).items()
    lines = [f"Bound      {flag} is {value:.10g}" for flag, value in found]
    lines += history_lines(manifest["history"]) if manifest.get("history") else ()
    unit = "group" if manifest["groups"]["total"] else "prompt"
    excluded = "prompt" if manifest["prompts"]["read"] else unit  # before any grouping
    for about in manifest.get("benchmarks", ()):
        items = f"{count(about['items'], 'item')} in {about['column']}"
        lines.append(
            f"Benchmark  {about['path']}: {items}, found in {count(about['found_in'], excluded)}"
        )
    if mix := manifest.get("mix"):
        said = [f"{spelled(v['value']):.60} {v['kept']:,} of {v['available']:,}" for v in mix]
        more = [f"{len(mix) - _MOST_SOURCES:,} more in the manifest"] * (len(mix) > _MOST_SOURCES)
        lines.append(f"Mix        {', '.join(said[:_MOST_SOURCES] + more)}")
    if sides := manifest.get("split"):
        lines.append(
            f"Split      {count(sides['train'], unit)} in train, {sides['test']:,} in test"
        )
    return lines + [""] * (bool(lines) and not manifest["groups"]["total"])


def _round(about: dict[str, int]) -> str:
    made = f"{count(about['prompts'], 'prompt')}, {count(about['rollouts'], 'rollout')}"
    return f"Round {about['number']:<4} {made}, {count(about['kept'], 'group')} passed"


def _figures(manifest: Manifest) -> Iterator[str]:
    groups, reward = manifest["groups"], manifest["reward"]
    size = f"{groups['min_size']:,}"
    if groups["min_size"] != groups["max_size"]:
        size += f" to {groups['max_size']:,} (mean {groups['mean_size']:.1f})"
    metric = "" if manifest["filter_metric"] == "reward" else f", by {manifest['filter_metric']}"
    yield from _spending(manifest)
    yield from _stopped(manifest)
    yield f"Groups     {groups['total']:,} of size {size}; {groups['kept']:,} kept{metric}"
    whole = {name: about for name, about in manifest["rewards"].items() if "part_of" not in about}
    parts = [n if len(whole) == 1 else f"{about['weight']:g} x {n}" for n, about in whole.items()]
    if parts:
        yield f"Reward     {' + '.join(parts)}: mean {reward['mean']:.4g}, std {reward['std']:.4g}"
    for name, about in manifest["rewards"].items():
        if about["seconds"] or about["by_data_source"] or len(manifest["rewards"]) > 1:
            yield from _one_reward(name, about)
    if name := manifest.get("pass_metric"):
        yield f"Pass       {name} >= 1"
    if manifest["rollouts"]["kept"]:
        mean = round(manifest["advantage"]["kept_mean"], 2) + 0.0
        estimator = manifest["config"].get("estimator", "as given")
        line = f"Advantage  {estimator}: mean {mean:.2f} over the kept rows"
        cut = Reason.NOT_SELECTED in manifest["rollouts"]["rejected"]
        yield line + (" (0 with --k all)" if cut else "")
        yield f"Device     {manifest['device']}"
    yield ""


def _generated(made: dict[str, Any]) -> str:
    amount = f"{count(made['rollouts'], 'rollout')}, {count(made['tokens'], 'token')}"
    rate = made["tokens"] / max(made["seconds"], 1e-3)
    return f"Generated  {amount} in {duration(made['seconds'])}: {rate:,.0f} tokens a second"


def _spending(manifest: Manifest) -> Iterator[str]:
    if "reused" not in manifest:  # as in 0.1.0
        return
    made, reused = manifest["generation"], manifest["reused"]
    if made and made["rollouts"]:
        yield _generated(made)
    shares = [(reused["rollouts"], made["rollouts"], "rollouts")] if made else []
    for name, calls in manifest["reward_calls"].items():
        shares.append((reused["scores"][name], calls, f"scores of {name}"))
    if manifest["config"].get("reuse") or any(old for old, _, _ in shares):
        said = [f"{old:,} of {old + new:,} {what}" for old, new, what in shares if old + new]
        yield f"Reused     {', '.join(said) or 'nothing, since nothing needed a call'}"


def _stopped(manifest: Manifest) -> Iterator[str]:
    if not (about := manifest.get("early_stop")):
        return
    saved, tokens = about["rollouts_saved"], about["tokens_saved"]
    yield (
        f"Stopped    {count(about['groups'], 'group')} early, saving {saved:,} of "
        f"{saved + manifest['rollouts']['read']:,} rollouts and about {tokens:,} tokens"
    )
    if about["groups"]:
        yield f"  verdicts expected to differ from a full run's: {about['expected_to_differ']:.1f}"
        yield f"  mean rewards are those of each group's first {about['first_wave']} rollouts"


def _estimate(whole: dict[str, Any], output: str) -> Iterator[str]:
    unit = "prompt" if "prompts" in whole else "rollout"
    paid = [f"{count(n, 'call')} of {name}" for name, n in whole["reward_calls"].items() if n]
    if whole["generated"]:
        paid.insert(0, f"{count(whole['generated'], 'rollout')}, {count(whole['tokens'], 'token')}")
    yield ""
    yield f"Estimate for the whole job, of {count(whole[f'{unit}s'], unit)}"
    time = duration(whole["seconds"])
    if whole["most_seconds"] > max(1.25 * whole["seconds"], 10):
        time += f", or {duration(whole['most_seconds'])} if generating stays at the sample's pace"
    yield from (f"  {line}" for line in (time, *paid))
    if paid:
        yield f"Add --reuse {output} to the whole job, to reuse this sample's work."


def _one_reward(name: str, about: dict[str, Any]) -> Iterator[str]:
    mean = (
        "no score" if about["mean"] is None else f"mean {about['mean']:.4g} of {about['scored']:,}"
    )
    if "part_of" in about:
        yield f"    {name}: {mean}; weight {about['weight']:g}"
        return
    failures = ", ".join(f"{n:,} {reason}" for reason, n in about["failures"].items())
    yield f"  {name}: {mean}; {failures or 'no failures'}"
    for note, rollouts in about.get("notes", {}).items():  # which 0.1.0 did not write
        yield f"    {count(rollouts, 'rollout')}: {note}"
    sources = sorted(about["by_data_source"].items(), key=lambda item: -item[1]["scored"])
    for source, figures in sources[:_MOST_SOURCES]:
        yield f"    {source}: mean {figures['mean']:.4g} of {figures['scored']:,}"
    if len(sources) > _MOST_SOURCES:
        yield f"    and {len(sources) - _MOST_SOURCES:,} more data sources in the manifest"
    if time := about["seconds"]:
        slowest = (f"{r['rollout_id']} ({duration(r['seconds'])})" for r in time["slowest"][:3])
        typical = f"median {duration(time['median'])}, 99th percentile {duration(time['p99'])}"
        yield f"    time: {typical}; slowest {', '.join(slowest)}"


def _written(manifest: Manifest, output: str, seconds: float | None) -> Iterator[str]:
    yield f"Wrote {output}" + ("" if seconds is None else f" in {seconds:.1f} s")
    parts = {
        "data": "shards",
        "rejects": "reject_files",
        "groups": "group_files",
        "scores": "score_files",
    }
    folders = {
        f"{part}/": (manifest[key], sum(file["rows"] for file in manifest[key]), "")
        for part, key in parts.items()
        if manifest.get(key)
    }
    for name, about in manifest["exports"].items():
        folders[f"export/{name}/"] = about["files"], about["rows"], _choice(about)
    width = max(9, *(len(folder) + 1 for folder in folders))
    for folder, (files, rows, note) in folders.items():
        yield f"  {folder:{width}} {count(rows, 'row')} in {count(len(files), 'file')}{note}"
    yield from (f"  {manifest[key]}" for key in ("report", "statistics") if manifest.get(key))
    yield "  manifest.json"


def _choice(export: dict[str, Any]) -> str:
    headings = {"labels": "labels", "left_out": f"{export['unit']} left out"}
    return "".join(
        f"; {heading}: " + ", ".join(f"{n:,} {name}" for name, n in export[key].items())
        for key, heading in headings.items()
        if export.get(key)
    )
