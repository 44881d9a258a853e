"""Reads a job from the command line."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from rollsift import __version__
from rollsift.errors import UserError
from rollsift.pipelines.arguments import ALIASES, Texts, job_of
from rollsift.pipelines.job import AUDIT, PROMPTS, RUN, STAGES, Job, flags_by_name, flags_by_stage
from rollsift.settings.flags import Flag, check

_COMMANDS = {
    RUN: (
        "(--rollouts SRC [--prompts SRC] | --prompts SRC --generator SPEC)",
        "score, filter and select rollouts, or make them first",
    ),
    PROMPTS: ("--prompts SRC", "filter, sample and encode prompts alone"),
    AUDIT: (
        "--rollouts SRC --reward SPEC",
        "try whether a reward can be fooled, on 30 of your rows",
    ),
}
SHOW, VIEW = "show", "view"
_MOST_JOBS_NEED = {
    RUN: ("rollouts", "prompts", "generator", "reward", "k", "export", "sample", "reuse", "output"),
    PROMPTS: ("prompts", "min", "where", "dedupe", "num_prompts", "export", "output"),
    AUDIT: ("rollouts", "reward", "reward_kwargs"),
}
_LEADING = "what most jobs need"
_REWORDED: dict[tuple[str, str], dict[str, Any]] = {
    (PROMPTS, "export"): {
        "metavar": "verl|flow_grpo",
        "help": "also write DIR/export/FORMAT/; repeatable",
    },
    (PROMPTS, "reuse"): {"help": "take the values of --set's functions from this earlier output"},
    (PROMPTS, "timeout"): {"help": "the limit on one call"},
    (AUDIT, "reward"): {"help": "a built-in, a function, a model or a server; repeatable"},
    (AUDIT, "sample"): {"help": "try the reward on N prompts (default: 30)"},
    (AUDIT, "seed"): {"help": "for choosing them"},
    (AUDIT, "device"): {"help": "where models run"},
}
_BEAM = "Beam's own flags (--runner, --direct_num_workers, ...) go to Beam. Hyphens work too."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="rollsift", description="Turns prompts and rollouts into RL training data."
    )
    parser.add_argument("--version", action="version", version=f"rollsift {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, (sources, purpose) in _COMMANDS.items():
        sub = commands.add_parser(
            command,
            prog=f"rollsift {command}",
            help=purpose,
            usage=f"%(prog)s {sources}{' --output DIR' * (command != AUDIT)} [flags]",
            description=f"{purpose.capitalize()}.",
            epilog=_BEAM if command != AUDIT else "The status is 1 if the audit fails.",
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
        )
        _add_flags(sub, command)
    _add_looking(commands)
    return parser


def _add_flags(parser: argparse.ArgumentParser, command: str) -> None:
    stages, leading = flags_by_stage(command), _MOST_JOBS_NEED[command]
    stage_of: dict[str, str] = {}
    for stage, flags in stages.items():
        stage_of |= {name: stage for name in flags if name not in stage_of}  # several may share one

    @cache
    def section(title: str) -> Any:
        about = STAGES[title].__doc__.partition("\n")[0] if title in STAGES else None
        return parser.add_argument_group(title, about)

    for name in dict.fromkeys([*leading, *stage_of]):
        stage = stage_of[name]
        title = _LEADING if name in leading else "the rest" if command == AUDIT else stage
        title = "the functions of --set" if (command, title) == (PROMPTS, "score") else title
        flag = replace(stages[stage][name], **_REWORDED.get((command, name), {}))
        _add_flag(section(title), name, flag, getattr(STAGES[stage](), name))
    about = "any flags in YAML; the command line wins"
    section(_LEADING).add_argument("--config", metavar="FILE", help=about)


def _add_looking(commands: Any) -> None:
    purpose = "print the groups that match an id, or some words of a prompt"
    show = commands.add_parser(SHOW, help=purpose, description=f"{purpose.capitalize()}.")
    show.add_argument("folder", metavar="DIR", help="a run's output folder")
    about = "a rollout's, a group's or a prompt's id, or words in any order and case"
    show.add_argument("query", metavar="QUERY", nargs="+", help=about)
    purpose = "open a run, or a trainer's dumps, in a browser"
    view = commands.add_parser(
        VIEW,
        help=purpose,
        description=f"{purpose.capitalize()}.",
        epilog="Dumps are run first, with any flags of rollsift run, such as --reward.",
        allow_abbrev=False,
    )
    view.add_argument("folder", metavar="DIR", help="a run's output folder, or rollouts")
    view.add_argument(
        "--port", metavar="N", type=int, default=0, help="on loopback (default: any free one)"
    )


def parse_looking(argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The arguments of show or view, and the flags that are not theirs."""
    return _build_parser().parse_known_args(_respell(argv) if argv[0] == VIEW else argv)


def _add_flag(section: Any, name: str, flag: Flag, default: Any) -> None:
    """Every flag gathers texts, so that the command line and --config are parsed alike."""
    names = [f"--{spelling}" for spelling in (name, flag.alias) if spelling]
    if not flag.metavar:
        section.add_argument(*names, help=flag.help, action="append_const", const="true")
        return
    unsaid = default not in (None, "", (), {}) and "default" not in flag.help
    text = f"{flag.help} (default: {default})" if unsaid else flag.help
    section.add_argument(*names, help=text, action="append", metavar=flag.metavar)


def parse_job(argv: Sequence[str]) -> Job:
    parsed, beam_flags = _build_parser().parse_known_args(_respell(argv) or ["--help"])
    command = vars(parsed).pop("command")
    given = {name: Texts(v) if isinstance(v, list) else v for name, v in vars(parsed).items()}
    check(argv[0] == command, f"the command comes first: rollsift {command} [flags]")
    return job_of(command, given | {"pipeline_options": beam_flags})


def _respell(argv: Sequence[str]) -> list[str]:
    """Underscores for hyphens, and --flag=value, so that a value such as -1,2 is not a flag."""
    valued = {name for name, flag in flags_by_name(RUN).items() if flag.metavar} | ALIASES.keys()
    words: list[str] = []
    for word in argv:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            words.append(f"--{name.replace('-', '_')}{equals}{value}")
        elif words and words[-1].startswith("--") and words[-1][2:] in valued:
            words[-1] += f"={word}"
        else:
            words.append(word)
    return words
