"""`rollsift show`, `view` and `compare`, which look inside runs."""

import argparse
import contextlib
import html
import json
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rollsift.pipelines.api import load
from rollsift.pipelines.cli.arguments import parse_job
from rollsift.pipelines.compare import comparison_of, keeping_everything
from rollsift.pipelines.job import RUN, Job
from rollsift.redaction import redact
from rollsift.settings.flags import check

if TYPE_CHECKING:
    from rollsift.pipelines.result import Result
    from rollsift.viewer.server import Viewer


def show(asked: argparse.Namespace, flags: Sequence[str]) -> str:
    from rollsift.viewer import terminal

    check(not flags, f"rollsift show has no flag {next(iter(flags), '')}. Words may follow --")
    return terminal.show(load(asked.folder)._inside(), " ".join(asked.query))


def view(
    asked: argparse.Namespace,
    flags: Sequence[str],
    execute: Callable[[Job], "Result"],
    say: Callable[[str], None],
) -> None:
    """Returns at Ctrl-C."""
    from rollsift.storage.manifest_file import read_manifest
    from rollsift.storage.paths import StoragePath
    from rollsift.viewer.server import Viewer, listen

    with listen(asked.port) as listening, tempfile.TemporaryDirectory(prefix="rollsift-") as work:
        if read_manifest(place := StoragePath.of(asked.folder)):
            first = next(iter(flags), "").partition("=")[0]
            check(not flags, f"{place} is a finished run, and takes no {first}")
            result = load(asked.folder)
        else:
            result = execute(_keeping_everything(asked.folder, flags, os.path.join(work, "run")))
        _serve(Viewer.of_run(result._inside(), listening, redact(place.name)), work, say)


def compare(
    asked: argparse.Namespace,
    flags: Sequence[str],
    execute: Callable[[Job], "Result"],
    say: Callable[[str], None],
) -> None:
    """Prints the comparison that the flags ask for. With --view, serves it until Ctrl-C."""
    check(asked.view or not asked.port, "--port is that of --view")
    with contextlib.ExitStack() as stack:
        work = stack.enter_context(tempfile.TemporaryDirectory(prefix="rollsift-"))
        if asked.view:
            from rollsift.viewer.server import listen

            listening = stack.enter_context(listen(asked.port))

        def run(dumps: str, folder: str) -> "Result":
            job = _keeping_everything(dumps, flags, work)
            output = os.path.join(job.files.output, folder)
            return execute(replace(job, files=replace(job.files, output=output)))

        first = next(iter(flags), "").partition("=")[0]
        found = comparison_of(asked.a, asked.b, run, first, stays_open=asked.view)
        stack.push(found._open_files or contextlib.nullcontext())
        say(json.dumps(found.figures, indent=2) if asked.json else repr(found))
        if asked.view:
            _serve(found._serve(listening), work, say)


def _serve(viewer: "Viewer", work: str, say: Callable[[str], None]) -> None:
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(viewer):
        say(f"The viewer is at {viewer.address}\nCtrl-C stops it.")
        if sys.stdout.isatty() and (sys.platform == "darwin" or "DISPLAY" in os.environ):
            _open_in_browser(viewer.address, Path(work, "open.html"))
        threading.Event().wait()


def _keeping_everything(dumps: str, flags: Sequence[str], output: str) -> Job:
    """Returns a job that reads dumps and keeps every group, unless the flags say otherwise."""
    words = [RUN, "--rollouts", dumps, "--rejects", "full", *flags]
    added = keeping_everything(parse_job(words)).items()
    job = parse_job([*words, *(f"--{k}" if v is True else f"--{k}={v}" for k, v in added)])
    return replace(job, files=replace(job.files, output=job.files.output or output))


def _open_in_browser(address: str, page: Path) -> None:
    """Opens an address by way of a file, since other users can read a command's arguments."""
    page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(address)}">')
    webbrowser.open(page.as_uri())
