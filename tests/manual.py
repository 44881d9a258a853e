"""Runs a page of the manual from top to bottom, in one folder, as its reader would.

| A block of | Is |
|---|---|
| `sh` | run line by line. Each must succeed, unless it ends with `# exits with N`. |
| `python` | run, with the names that the page's earlier blocks made |
| `text`, right after one of those | what that prints, in which `…` stands for anything |
| any language, starting with `# FILE` | written to that file, or compared with it if it exists |
| `sh`, after `<!-- tested in FILE -->` | left to that test; only its flags are checked here |

`http://localhost:8000` is replaced by a test server, which plays the policy and the judge.
"""

import math
import random
import re
import shlex
import signal
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from rollsift.pipelines.cli import main
from rollsift.pipelines.cli.arguments import parse_job
from tests.generation.openai_server import serve
from tests.support import ROOT, datasets_offline

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
SERVER = "http://localhost:8000"
_BLOCK = re.compile(
    r"^(?:<!-- tested in (\S+) -->\n)?```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.S | re.M
)
_OPERATIONS = {"plus": sum, "minus": lambda pair: pair[0] - pair[1], "times": math.prod}


@dataclass
class Example:
    tested_in: str | None
    language: str
    source: str
    shown: str | None

    def matches(self, printed):
        parts = re.split(r"(?m)^ *…\n|…", self.shown)
        return re.fullmatch(".*".join(map(re.escape, parts)), printed, re.S) is not None


def examples_of(page):
    return [Example(*found.groups()) for found in _BLOCK.finditer(page.read_text())]


def run_page(page, read_output):
    """Yields each example with what it printed. The working folder needs `examples`."""
    scope = {"__name__": "__main__"}
    with serve() as server, datasets_offline(Path.cwd()):
        server.say = _play_policy_or_judge
        for example in examples_of(page):
            source = example.source.replace(SERVER, server.address)
            read_output()
            if file := re.match(r"# (\S+\.\w+)\n", source):
                _write_or_compare(Path(file[1]), source[file.end() :])
            elif example.language == "python":
                exec(compile(source, page.name, "exec"), scope)
            elif example.language == "sh":
                for line in source.replace("\\\n", "").splitlines():
                    _check_flags(line, example.tested_in) if example.tested_in else _run(line)
            out, err = read_output()
            printed = out + "".join(re.findall(r"(?m)^rollsift: .*\n", err))
            yield example, printed.replace(f"{Path.cwd()}/", "")


def _play_policy_or_judge(asked, number):
    """Solves each of examples/questions.jsonl at a rate of its own, and as a judge says no."""
    if not (question := re.fullmatch(r"What is (\d+) (\w+) (\d+)\?", asked)):
        return "Verdict: no"
    answer = _OPERATIONS[question[2]]([int(question[1]), int(question[3])])
    rate = random.Random(asked).betavariate(0.4, 0.4)
    is_right = random.Random(f"{asked}{number}").random() < rate
    return f"The answer is {answer if is_right else answer + 1 + number}."


def _write_or_compare(file, text):
    if file.exists():
        assert file.read_text() == text, file
    else:
        file.write_text(text)


def _check_flags(line, test):
    assert (ROOT / test).is_file()
    program, *words = shlex.split(line, comments=True)
    if program == "rollsift":
        parse_job(words)


def _run(line):
    program, *words = shlex.split(line, comments=True)
    if program != "rollsift":
        status = subprocess.call([sys.executable if program == "python" else program, *words])
    elif words[0] == "view" or "--view" in words:
        return _open_viewer(words)
    else:
        status = main(words)
    assert status == int((re.findall(r"# exits with (\d+)", line) or [0])[0]), line


def _open_viewer(words):
    """Starts the command, loads the address that it prints, and stops it."""
    command = [sys.executable, "-m", "rollsift", *words]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as viewer:
        try:
            for line in viewer.stdout:
                print(line, end="")
                if address := re.search(r"http://(127\.0\.0\.1|localhost):\S+", line):
                    with urllib.request.urlopen(address[0]) as reply:
                        assert b"</html>" in reply.read()
                    return
            raise AssertionError(f"{words} printed no address")
        finally:
            viewer.send_signal(signal.SIGTERM)
