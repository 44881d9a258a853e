"""Reads a job from the command line and from a --config file."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from rollsift import __version__
from rollsift.errors import UserError
from rollsift.pipelines.config_file import read_config
from rollsift.pipelines.job import PROMPTS, RUN, STAGES, Job, flags_of
from rollsift.settings.flags import Flag, check

_COMMANDS = {
    RUN: (
        "(--rollouts SRC [--prompts SRC] | --prompts SRC --generator SPEC)",
        "score, filter and select rollouts, or make them first",
    ),
    PROMPTS: ("--prompts SRC", "filter, sample and encode prompts alone"),
}
_BEAM = "Beam's own flags (--runner, --direct_num_workers, ...) go to Beam. Hyphens work too."
_ENDS = {"top_k", "bottom_k"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="rollsift", description="Turns prompts and rollouts into RL training data."
    )
    parser.add_argument("--version", action="version", version=f"rollsift {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{run,prompts}")
    for command, (sources, purpose) in _COMMANDS.items():
        sub = commands.add_parser(
            command,
            prog=f"rollsift {command}",
            help=purpose,
            usage=f"%(prog)s {sources} --output DIR [flags]",
            description=f"{purpose.capitalize()}.",
            epilog=_BEAM,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32),
        )
        sub.add_argument(
            "--config", metavar="FILE", help="these flags in YAML; the command line wins"
        )
        added = set()
        for stage, flags in flags_of(command).items():
            section = sub.add_argument_group(stage, STAGES[stage].__doc__)
            defaults = STAGES[stage]()
            for name, flag in flags.items():
                if name not in added:  # several stages may share a flag
                    added.add(name)
                    _add_flag(section, name, flag, getattr(defaults, name))
    return parser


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
    every = {name: flag for flags in flags_of(RUN).values() for name, flag in flags.items()}
    aliases = {flag.alias: name for name, flag in every.items() if flag.alias}
    valued = {name for name, flag in every.items() if flag.metavar} | aliases.keys()
    parsed, beam_flags = _build_parser().parse_known_args(_respell(argv, valued) or ["--help"])
    given = vars(parsed)
    command = given.pop("command")
    check(argv[0] == command, f"the command comes first: rollsift {command} [flags]")
    stages = flags_of(command)
    known = {name for flags in stages.values() for name in flags}

    if "config" in given:
        stored = {
            aliases.get(name, name): v for name, v in read_config(given.pop("config")).items()
        }
        # --k and the two ends are one choice, which the command line makes whole.
        replaced = _ENDS if "k" in given else {"k"} if _ENDS & given.keys() else set()
        on_line = {flag.partition("=")[0][2:] for flag in beam_flags}
        for name, values in stored.items():
            if name in known and name not in replaced:
                given.setdefault(name, values if every[name].collect else [",".join(values)])
            elif name not in known | on_line:
                beam_flags += [f"--{name}={value}" for value in values]
    for flag in beam_flags:
        name = flag.partition("=")[0][2:]
        check(name not in every, f"--{name} is a flag of rollsift run, not of rollsift {command}")

    settings = {
        stage: kind(
            **{n: _value(n, f, given[n]) for n, f in stages.get(stage, {}).items() if n in given}
        )
        for stage, kind in STAGES.items()
    }
    return Job(command, beam_flags, **settings)


def _respell(argv: Sequence[str], valued: set[str]) -> list[str]:
    """Underscores for hyphens, and --flag=value, so that a value such as -1,2 is not a flag."""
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


def _value(name: str, flag: Flag, texts: list[str]) -> Any:
    if not flag.metavar:
        check(texts[-1] in ("true", "false"), f"{name} is true or false, not {texts[-1]!r}")
        return texts[-1] == "true"
    values = []
    for text in texts:
        try:
            values.append(flag.parse(text))
        except ValueError as wanted:
            shown = "" if flag.secret else f", not {text!r}"
            raise UserError(f"--{name} takes {wanted}{shown}") from None
    return flag.collect(values) if flag.collect else values[-1]
