"""Generates the manual's page of flags from the settings: python -m tests.flags_page."""

import re
from pathlib import Path

from rollsift.pipelines.cli.help import TOPICS, flags_by_topic, spelling

PATH = Path(__file__).parents[1] / "docs/reference/flags.md"
_OPENING = """<!-- Generated from the settings by `python -m tests.flags_page`. -->
# Flags

These are the flags of `rollsift run`, as `rollsift run --help TOPIC` prints them. The last column
names the other commands that take a flag. `view` and `compare` take those of `run`, for dumps that
they score first.

Each flag is also a key of a `--config` file and a [keyword in Python](python.md#arguments). Hyphens
work in place of underscores. Beam's own flags go to Beam. `view` also takes `--port N`, and
`compare` takes `--json`, `--view` and `--port N`.
"""
_PAGES = {
    "captions": "curation.md#bounds",
    "groups": "stages.md",
    "running": "generation.md#reuse",
}


def _cell(text):
    return text.replace("|", r"\|")


def _markdown(text):
    return _cell(re.sub(r"--\w+|<\w+>|\*|https?://\w+", r"`\g<0>`", text))


def text():
    others = {
        command: {name for flags in flags_by_topic(command).values() for name in flags}
        for command in ("prompts", "audit")
    }
    lines = [_OPENING]
    for topic, flags in flags_by_topic("run").items():
        about, page = TOPICS[topic].about, _PAGES.get(topic, f"{topic}.md")
        lines += [f"## {topic}\n", f"[{about[0].upper()}{about[1:]}]({page}).\n"]
        lines += ["| Flag | Meaning | Also in |", "|---|---|---|"]
        for name, flag in flags.items():
            also = ", ".join(command for command in others if name in others[command])
            lines.append(f"| `{_cell(spelling(name, flag))}` | {_markdown(flag.help)} | {also} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PATH.write_text(text())
