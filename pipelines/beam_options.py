"""Checks the flags that go to Beam, and chooses the local runner's defaults."""

import argparse
import difflib
import os
from collections.abc import Collection

from apache_beam.options.pipeline_options import (
    DirectOptions,
    PipelineOptions,
    StandardOptions,
    _BeamArgumentParser,
)

from rollsift.errors import UserError
from rollsift.transforms.core.redaction import redact
from rollsift.transforms.rewards.machine import cores

# DirectRunner first tries to download Prism. This is the same engine without that.
LOCAL_RUNNER = "FnApiRunner"
_LOCAL_NAMES = {"direct", "directrunner", "switchingdirectrunner", "fnapi", "fnapirunner"}


def beam_options(flags: list[str], our_flags: Collection[str]) -> PipelineOptions:
    options = PipelineOptions(_checked(flags, our_flags))
    standard = options.view_as(StandardOptions)
    if (standard.runner or LOCAL_RUNNER).lower() in _LOCAL_NAMES:
        standard.runner = LOCAL_RUNNER
        given = {flag.partition("=")[0] for flag in flags}
        direct = options.view_as(DirectOptions)
        if "--direct_num_workers" not in given:
            direct.direct_num_workers = cores()
        if "--direct_running_mode" not in given:
            # Arrow releases the GIL, and each further process would import Beam again.
            direct.direct_running_mode = "multi_threading"
        # The workers talk to the runner over localhost, which a proxy cannot reach.
        bypass = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy", "")
        os.environ["no_grpc_proxy"] = f"{bypass},localhost".lstrip(",")
    return options


def is_local(options: PipelineOptions) -> bool:
    return options.view_as(StandardOptions).runner == LOCAL_RUNNER


def _checked(flags: list[str], our_flags: Collection[str]) -> list[str]:
    """Beam itself passes over a flag that it does not know, and exits on a bad value."""
    parser = _BeamArgumentParser(
        conflict_handler="resolve", allow_abbrev=False, exit_on_error=False
    )
    for kind in PipelineOptions.__subclasses__():
        kind._add_argparse_args(parser)
    actions = parser._option_string_actions
    checked = []
    for flag in flags:
        name, _, value = flag.partition("=")
        if name.startswith("--") and name not in actions:
            known = [*(f"--{ours}" for ours in our_flags), *actions]
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
            raise UserError(
                f"there is no flag {name}." + "".join(f" Did you mean {n}?" for n in near)
            )
        # A --config file gives a switch as true or false.
        is_switch = name in actions and actions[name].nargs == 0
        if not (is_switch and value == "false"):
            checked.append(name if is_switch and value == "true" else flag)
    try:
        _, stray = parser.parse_known_args(checked)
    except argparse.ArgumentError as error:
        raise UserError(str(error)) from None
    if stray:
        raise UserError(
            f"{redact(stray[0])!r} belongs to no flag. Several sources are joined with commas, "
            "and a glob is put in quotes"
        )
    return checked
