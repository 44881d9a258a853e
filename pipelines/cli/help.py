"""The text of --help: the flags that most jobs need, and the others by topic."""

import shutil
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rollsift.pipelines.job import AUDIT, PROMPTS, RUN, STAGES, flags_by_stage
from rollsift.settings.flags import Flag, check

ALL = "all"


class Topic(NamedTuple):
    """A set of flags: those of some stages, and single ones that are taken from other stages."""

    about: str
    stages: tuple[str, ...]
    flags: tuple[str, ...] = ()


TOPICS = {
    "inputs": Topic(
        "files, column names, computed columns and prompt templates", ("files", "read")
    ),
    "curation": Topic(
        "filter, deduplicate, decontaminate, mix, order and split",
        ("where", "curate", "encode", "mix", "split", "order"),
        ("min", "max", "history"),
    ),
    "captions": Topic(
        "Koala-36M's clarity and aesthetic scores",
        (),
        ("clarity_field", "aesthetic_field", "min_clarity", "min_aesthetic"),
    ),
    "generation": Topic("sample rollouts from a model or a server", ("generate",)),
    "rewards": Topic("graders, reward functions, timeouts and failures", ("score",)),
    "groups": Topic(
        "grouping, advantages, difficulty filters, top and bottom k",
        ("group", "advantages", "filter", "select"),
    ),
    "output": Topic(
        "shards, rejected rows, and exports", ("write", "export"), ("output", "keep_order")
    ),
    "running": Topic(
        "trial runs, resuming, the cache, the seed and the device",
        ("sample",),
        ("resume", "reuse", "overwrite", "temp_dir", "seed", "device"),
    ),
    "clusters": Topic("Beam's runners, such as Flink and Dataflow", ()),
}
_MOST_JOBS_NEED = {
    RUN: (
        *("rollouts", "prompts", "generator", "num_generations", "reward", "min_pass_rate"),
        *("max_pass_rate", "early_stop", "k", "export", "sample", "reuse", "output", "config"),
    ),
    PROMPTS: (
        *("prompts", "where", "min", "dedupe", "near_dedupe", "exclude", "mix", "num_prompts"),
        *("test_size", "export", "output", "config"),
    ),
    AUDIT: ("rollouts", "reward", "reward_kwargs", "sample", "config"),
}
_REWORDED: dict[tuple[str, str], dict[str, Any]] = {
    (PROMPTS, "export"): {
        "metavar": "verl|flow_grpo",
        "help": "also write DIR/export/FORMAT/ for a trainer; repeatable",
    },
    (PROMPTS, "reuse"): {"help": "take the values of --set's functions from this earlier output"},
    (PROMPTS, "timeout"): {"help": "time limit for one call"},
    (PROMPTS, "num_processes"): {"help": "processes on a machine (default: its cores)"},
    (AUDIT, "reward"): {"help": "a built-in grader, a function, a model or a server; repeatable"},
    (AUDIT, "sample"): {"help": "try the reward on N prompts (default: 30)"},
    (AUDIT, "seed"): {"help": "the seed that chooses those prompts"},
    (AUDIT, "device"): {"help": "where models run"},
}
_ABOUT = {
    (PROMPTS, "rewards"): "limits on the Python functions of --set",
    (AUDIT, "running"): "the sample, the seed and the device",
}
_CONFIG = Flag("FILE", "a YAML file of flags; the command line overrides it")
# These are pipeline options, which Beam parses.
_OF_BEAM = {
    "runner": Flag("NAME", "FlinkRunner, DataflowRunner or PortableRunner (default: this machine)"),
    "direct_num_workers": Flag("N", "the most workers of a local run (default: its cores)"),
    "on_workers": Flag("DIR|localhost", "a folder or a server that every worker has; repeatable"),
    "gpu_type": Flag("TYPE", "the GPU to ask Dataflow for (default: nvidia-tesla-t4)"),
}
_COLUMN = 28


def flags_by_topic(command: str) -> dict[str, dict[str, Flag]]:
    """Returns a command's flags, each under one topic and with its default in its help."""
    topic_of = {name: topic for topic, its in TOPICS.items() for name in its.flags}
    topic_of_stage = {stage: topic for topic, its in TOPICS.items() for stage in its.stages}
    found: dict[str, dict[str, Flag]] = {topic: {} for topic in TOPICS}
    for stage, flags in flags_by_stage(command).items():
        for name, flag in flags.items():
            topic = topic_of.setdefault(name, topic_of_stage[stage])  # stages may share a flag
            flag = replace(flag, **_REWORDED.get((command, name), {}))
            found[topic].setdefault(name, _with_default(flag, getattr(STAGES[stage](), name)))
    found["running"]["config"] = _CONFIG
    found["clusters"] = {} if command == AUDIT else _OF_BEAM
    return {topic: flags for topic, flags in found.items() if flags}


def _with_default(flag: Flag, default: Any) -> Flag:
    is_unsaid = flag.metavar and default not in (None, "", (), {}) and "default" not in flag.help
    return replace(flag, help=f"{flag.help} (default: {default})") if is_unsaid else flag


def spelling(name: str, flag: Flag) -> str:
    """Returns a flag as it is typed, such as `--k N|all`."""
    names = ", ".join(f"--{each}" for each in (name, flag.alias) if each)
    return f"{names} {flag.metavar or ''}".strip()


def overview(command: str) -> str:
    """Returns the flags that most jobs need, and the list of topics."""
    topics = flags_by_topic(command)
    flags = {name: flag for each in topics.values() for name, flag in each.items()}
    listed = [*((topic, _about(command, topic)) for topic in topics), (ALL, "every flag")]
    return "\n\n".join(
        [
            _flags("Most jobs need only these", {n: flags[n] for n in _MOST_JOBS_NEED[command]}),
            _table(f"For the other flags, rollsift {command} --help TOPIC", listed, column=14),
        ]
    )


def on_topic(command: str, asked: str) -> str:
    """Returns the flags of a topic. A flag's name stands for the topic that has it."""
    topics = flags_by_topic(command)
    by_flag = [topic for topic, flags in topics.items() if asked.replace("-", "_") in flags]
    shown = list(topics) if asked == ALL else [asked] if asked in topics else by_flag
    names = ", ".join([*topics, ALL])
    check(shown, f"rollsift {command} has no help on {asked!r}. The topics are {names}")
    parts = [_flags(f"{topic} ({_about(command, topic)})", topics[topic]) for topic in shown]
    return "\n\n".join(parts + ["Beam's other flags go to Beam."] * ("clusters" in shown))


def _about(command: str, topic: str) -> str:
    return _ABOUT.get((command, topic), TOPICS[topic].about)


def _flags(title: str, flags: Mapping[str, Flag]) -> str:
    return _table(title, ((spelling(name, flag), flag.help) for name, flag in flags.items()))


def _table(title: str, rows: Iterable[tuple[str, str]], column: int = _COLUMN) -> str:
    width = min(max(shutil.get_terminal_size().columns - 2, 60), 110) - column
    lines = [f"{title}:"]
    for term, text in rows:
        wrapped = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
        fits = len(term) + 4 <= column
        lines.append(f"  {term:{column - 2}}{wrapped.pop(0)}" if fits else f"  {term}")
        lines += [" " * column + line for line in wrapped]
    return "\n".join(lines)
