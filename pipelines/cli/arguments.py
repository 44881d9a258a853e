"""Reads a job from the command line."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from rollsift import __version__
from rollsift.errors import UserError
from rollsift.pipelines.arguments import ALIASES, Texts, job_of
from rollsift.pipelines.cli.help import on_topic, overview
from rollsift.pipelines.job import AUDIT, PROMPTS, RUN, Job, flags_by_name
from rollsift.settings.flags import Flag, check

_COMMANDS = {
    RUN: (
        "(--rollouts SRC [--prompts SRC] | --prompts SRC --generator SPEC)",
        "generate or read rollouts, then score, filter and export them",
    ),
    PROMPTS: (
        "--prompts SRC",
        "build a prompt set: filter, deduplicate, decontaminate, mix, split",
    ),
    AUDIT: (
        "--rollouts SRC --reward SPEC",
        "test whether a reward can be hacked, on a sample of your rows",
    ),
}
SHOW, VIEW, COMPARE = "show", "view", "compare"


class _Parser(argparse.ArgumentParser):
    """A parser that raises a `UserError` where argparse would exit."""

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help")


class _Help(argparse.Action):
    """Prints the parser's help, or with a topic the flags of that topic, and exits."""

    def __call__(
        self, parser: argparse.ArgumentParser, namespace: Any, topic: Any, option: Any = None
    ) -> NoReturn:
        command = parser.prog.rpartition(" ")[2]
        if topic:
            print(on_topic(command if command in _COMMANDS else RUN, topic))
        else:
            print(parser.format_help(), end="")
            if command in _COMMANDS:
                print(f"\n{overview(command)}")
        parser.exit()


def _add_help(parser: argparse.ArgumentParser) -> None:
    hidden: dict[str, Any] = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
    parser.add_argument("-h", "--help", action=_Help, nargs="?", **hidden)


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="rollsift",
        description="Turns prompts and rollouts into RL training data.",
        epilog="rollsift COMMAND --help shows the flags that most jobs need, and lists topics.",
        add_help=False,
    )
    _add_help(parser)
    parser.add_argument("--version", action="version", version=f"rollsift {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command, (sources, purpose) in _COMMANDS.items():
        sub = commands.add_parser(
            command,
            prog=f"rollsift {command}",
            help=purpose,
            usage=f"%(prog)s {sources}{' --output DIR' * (command != AUDIT)} [flags]",
            description=f"{purpose.capitalize()}."
            + " The exit status is 1 if the audit fails." * (command == AUDIT),
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            add_help=False,
        )
        _add_help(sub)
        for name, flag in flags_by_name(command).items():
            _add_flag(sub, name, flag)
        sub.add_argument("--config", help=argparse.SUPPRESS)
    _add_looking(commands)
    return parser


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
        add_help=False,
    )
    _add_help(view)
    view.add_argument("folder", metavar="DIR", help="a run's output folder, or rollouts")
    purpose = "tell whether one checkpoint beats another, or what a new reward changes"
    compare = commands.add_parser(
        COMPARE,
        help=purpose,
        description=f"{purpose.capitalize()}.",
        epilog=view.epilog,
        allow_abbrev=False,
        add_help=False,
    )
    _add_help(compare)
    about = "a run's output folder, or rollouts; A@STEP takes one step"
    compare.add_argument("a", metavar="A", help=about)
    compare.add_argument("b", metavar="B", help="the same for the other side")
    compare.add_argument("--json", action="store_true", help="print the figures as JSON")
    compare.add_argument("--view", action="store_true", help="open the two side by side")
    for serving in (view, compare):
        about = "on loopback (default: any free one)"
        serving.add_argument("--port", metavar="N", type=int, default=0, help=about)


def parse_looking(argv: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Returns the arguments of show, view or compare, and the flags that are not theirs."""
    return _build_parser().parse_known_args(argv if argv[0] == SHOW else _respell(argv))


def _add_flag(parser: argparse.ArgumentParser, name: str, flag: Flag) -> None:
    """Adds a flag that gathers texts, so that the command line and --config are parsed alike."""
    names = [f"--{spelling}" for spelling in (name, flag.alias) if spelling]
    if flag.metavar:
        parser.add_argument(*names, help=argparse.SUPPRESS, action="append")
    else:
        parser.add_argument(*names, help=argparse.SUPPRESS, action="append_const", const="true")


def parse_job(argv: Sequence[str]) -> Job:
    parsed, beam_flags = _build_parser().parse_known_args(_respell(argv) or ["--help"])
    command = vars(parsed).pop("command")
    given = {name: Texts(v) if isinstance(v, list) else v for name, v in vars(parsed).items()}
    check(argv[0] == command, f"the command comes first: rollsift {command} [flags]")
    return job_of(command, given | {"pipeline_options": beam_flags})


def _respell(argv: Sequence[str]) -> list[str]:
    """Respells flags as --snake_case=value, so that a value such as -1,2 is no flag."""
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
