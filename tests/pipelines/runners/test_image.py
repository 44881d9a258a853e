"""deploy/build.sh, with programs that only print their arguments in place of uv and docker."""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.support import ROOT


def test_the_image_gets_the_launchers_beam_and_python_and_has_no_others(tmp_path):
    for name in ("uv", "docker"):
        (tmp_path / name).write_text('#!/bin/sh\necho "$@"\n')
        (tmp_path / name).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [ROOT / "deploy/build.sh", "image"]
    words = subprocess.check_output(command, env={"PATH": path}, text=True).split()
    assert {f"BEAM={version('apache-beam')}", f"PYTHON=3.{sys.version_info.minor}"} <= set(words)
    assert not re.search(r"ARG (BEAM|PYTHON)=", (ROOT / "deploy/Dockerfile").read_text())
