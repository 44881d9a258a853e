"""`rollsift show` and `rollsift view`, which look inside a run."""

import argparse
import contextlib
import html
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
from rollsift.pipelines.job import RUN, Job
from rollsift.redaction import redact
from rollsift.settings.flags import check

if TYPE_CHECKING:
    from rollsift.pipelines.result import Result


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
        viewer = Viewer(result._inside(), listening, redact(place.name))
        with contextlib.suppress(KeyboardInterrupt), contextlib.closing(viewer):
            say(f"The viewer is at {viewer.address}\nCtrl-C stops it.")
            if sys.stdout.isatty() and (sys.platform == "darwin" or "DISPLAY" in os.environ):
                _open_in_browser(viewer.address, Path(work, "open.html"))
            threading.Event().wait()


def _keeping_everything(dumps: str, flags: Sequence[str], output: str) -> Job:
    """What the flags say comes first."""
    job = parse_job([RUN, "--rollouts", dumps, "--rejects", "full", *flags])
    has_ends = (job.select.k, job.select.top_k, job.select.bottom_k) != (None, None, None)
    files = replace(job.files, output=job.files.output or output)
    select = job.select if has_ends else replace(job.select, k="all")
    keeping = job.filter if job.filter.min_std else replace(job.filter, keep_uniform=True)
    return replace(job, files=files, select=select, filter=keeping)


def _open_in_browser(address: str, page: Path) -> None:
    """By way of a file, since other users can read a command's arguments."""
    page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(address)}">')
    webbrowser.open(page.as_uri())
