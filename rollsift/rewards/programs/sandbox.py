"""Starts fork servers inside bubblewrap, and runs a judge or a host in a fork of one."""

import atexit
import contextlib
import functools
import json
import os
import selectors
import shutil
import signal
import site
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, cast

from rollsift.rewards.stopwatch import TICK, Stopwatch

from . import harness, limits

_START_SECONDS = 30.0
_STOP_SECONDS = 5.0
_PACKAGE = Path(__file__).resolve().parent
_BOOT = "import sys; sys.path.append(sys.argv[1]); from programs.harness import main; main()"
# Not the whole of /usr: container images often keep the project in /usr/src.
_SYSTEM_PATHS = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
    "/etc/alternatives",
)
_ENVIRONMENT = {
    "LC_ALL": "C.UTF-8",
    "PYTHONUTF8": "1",
    "PYTHONHASHSEED": "0",
    # Each thread of a numerical library, or arena of malloc, reserves address space.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
}


class HarnessError(RuntimeError):
    """The tests could not be run, through no fault of the program."""


class SandboxError(HarnessError):
    """The sandbox would not start."""


class Server:
    """A sandbox with its fork server, as the worker sees it."""

    def __init__(self, role: str, bubblewrap: Sequence[str]) -> None:
        sandboxed, options, inherited = bool(bubblewrap), list(bubblewrap), []
        become_nobody = sandboxed and _is_root()
        settings = {"role": role, "sandboxed": sandboxed, "become_nobody": become_nobody}
        told = json.dumps(settings | {"site_packages": _site_packages()})
        self.control, theirs = socket.socketpair()
        self.control.settimeout(_STOP_SECONDS)
        with theirs, pipe() as info, pipe() as gate:
            if become_nobody:
                # With the read end too, bubblewrap survives writing to a worker that was killed.
                inherited += [*info, gate[0]]
                options += ["--info-fd", str(info[1]), "--userns-block-fd", str(gate[0])]
                options += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
            root = "/harness" if sandboxed else str(_PACKAGE.parent)
            try:
                self.process = subprocess.Popen(
                    [*options, _interpreter(), "-SPB", "-c", _BOOT, root, told],
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=inherited,
                    env=_environment(),
                    cwd="/",
                    start_new_session=True,
                )
            except OSError as error:
                self.control.close()
                raise SandboxError(str(error)) from error
            if become_nobody:
                _map_users(info[0], _fd(self.process.stdout), self.process.pid)

    def end_fork(self) -> bool:
        """Returns once the fork's processes are gone, and tells whether it can serve again."""
        try:
            self.control.send(harness.STOP)
            return self.control.recv(1) == harness.IDLE
        except OSError:
            return False

    def close(self) -> str:
        """Returns once every process in the sandbox has ended, with its last complaint."""
        self.control.close()
        if self.process.stderr and self.process.stderr.closed:
            return ""
        try:
            complaint = self.process.communicate(timeout=_STOP_SECONDS)[1]
        except subprocess.TimeoutExpired:
            with self.process:
                os.killpg(self.process.pid, signal.SIGKILL)
            return ""
        return complaint.decode(errors="replace").strip().rpartition("\n")[2]


class Fork:
    """A running judge or host, as the worker sees it."""

    def __init__(self, server: Server, report: socket.socket) -> None:
        self._server, self._report = server, report

    def send(self, job: dict[str, Any]) -> None:
        # A server that has died is reported, with its own words, by `wait_until_ready`.
        with contextlib.suppress(ConnectionError):
            self._report.sendall(json.dumps(job).encode() + b"\n")

    def wait_until_ready(self) -> None:
        try:
            self.receive(_START_SECONDS)
        except TimeoutError:
            raise SandboxError(f"it did not start within {_START_SECONDS:g} s") from None
        except (EOFError, ConnectionError):
            raise SandboxError(self._server.close() or "it exited") from None

    def receive(self, seconds: float, *peers: "Fork") -> Any:
        """Returns the fork's next report, within a time limit.

        The time is what it and its peers take, without their waits for the machine.
        """
        pids = [fork._server.process.pid for fork in (self, *peers)]
        return json.loads(_read_until(b"\n", self._report.fileno(), seconds, pids))


# The servers that await a request, by their role and bubblewrap's command.
_idle: dict[tuple[str, ...], list[Server]] = {}
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def close_servers() -> None:
    for servers in list(_idle.values()):
        while servers:
            servers.pop().close()


@contextlib.contextmanager
def start(
    role: str, channel: tuple[int, int], sandboxed: bool, with_pytest: bool = False
) -> Iterator[Fork]:
    """Runs a judge or a host, which talks to its peer on the descriptors in `channel`."""
    bubblewrap = _bubblewrap() if sandboxed else []
    idle = _idle.setdefault((role, *bubblewrap), [])
    server = _take(idle) or Server(role, bubblewrap)
    report, theirs = socket.socketpair()
    try:
        with theirs, contextlib.suppress(ConnectionError):
            request = harness.RUN_WITH_PYTEST if with_pytest else harness.RUN
            socket.send_fds(server.control, [request], [*channel, theirs.fileno()])
        yield Fork(server, report)
    finally:
        if server.end_fork():
            idle.append(server)
        else:
            server.close()
        report.close()


def _take(idle: list[Server]) -> Server | None:
    with contextlib.suppress(IndexError):
        while (server := idle.pop()).process.poll() is not None:
            server.close()
        return server
    return None


@contextlib.contextmanager
def pipe() -> Iterator[tuple[int, int]]:
    ends = os.pipe()
    try:
        yield ends
    finally:
        for end in ends:
            os.close(end)


def _bubblewrap() -> list[str]:
    executable = shutil.which("bwrap")
    if executable is None:
        raise SandboxError("bubblewrap (bwrap) is not on PATH")
    if sys.platform != "linux" or os.uname().machine not in limits.MACHINES:
        raise SandboxError(f"it needs Linux on {' or '.join(limits.MACHINES)}")
    return _command(executable, _can_size_tmpfs(executable))


@functools.cache
def _command(executable: str, can_size_tmpfs: bool) -> list[str]:
    command = [executable, "--unshare-all", "--unshare-user", "--as-pid-1", "--cap-drop", "ALL"]
    command += ["--hostname", "sandbox"]
    if can_size_tmpfs:
        command += ["--perms", "1777", "--size", str(limits.SCRATCH_BYTES), "--tmpfs", "/tmp"]
    else:
        command += ["--dir", "/tmp"]
    for path in _visible_paths():
        # Made one by one, since bubblewrap would make a mount's parents private to root.
        for parent in reversed(Path(path).parents[:-1]):
            command += ["--dir", str(parent)]
        command += ["--ro-bind", path, path]
    command += ["--dir", "/harness", "--ro-bind", str(_PACKAGE), "/harness/programs"]
    command += ["--dir", "/dev"]
    for device in ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"):
        command += ["--dev-bind", device, device]
    # All that is needed of /proc: the loader finds a relocatable Python's libraries by it.
    command += ["--dir", "/proc", "--dir", "/proc/self"]
    command += ["--symlink", _interpreter(), "/proc/self/exe"]
    return [*command, "--remount-ro", "/", "--chdir", "/tmp"]


@functools.cache
def _can_size_tmpfs(executable: str) -> bool:
    """Returns whether bubblewrap can limit the size of a tmpfs.

    Older versions cannot, and a writable /tmp would then be memory without a limit.
    """
    try:
        usage = subprocess.run([executable, "--help"], capture_output=True, check=False)
    except OSError as error:
        raise SandboxError(str(error)) from error
    return b"--size" in usage.stdout


def _interpreter() -> str:
    """Returns the interpreter behind a virtual environment, whose folder may be the project."""
    return os.path.realpath(getattr(sys, "_base_executable", sys.executable))


def _environment() -> dict[str, str]:
    prefixes = dict.fromkeys(map(os.path.realpath, (sys.base_prefix, sys.base_exec_prefix)))
    return {**_ENVIRONMENT, "PYTHONHOME": ":".join(prefixes)}


def _site_packages() -> list[str]:
    return [os.path.realpath(path) for path in site.getsitepackages() if os.path.isdir(path)]


def _visible_paths() -> list[str]:
    python = [
        os.path.join(os.path.realpath(prefix), folder)
        for prefix in (sys.base_prefix, sys.base_exec_prefix)
        for folder in ("lib", sys.platlibdir)
    ]
    python += [os.path.realpath(sysconfig.get_path("stdlib")), _interpreter(), *_site_packages()]
    paths: list[str] = []
    for path in sorted({*_SYSTEM_PATHS, *python}):
        if os.path.exists(path) and not any(Path(path).is_relative_to(seen) for seen in paths):
            paths.append(path)
    return paths


def _is_root() -> bool:
    """Returns whether this is a root with other users to become, and no user's alias."""
    if sys.platform != "linux" or os.getuid() != 0:
        return False
    ranges = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return any(0 <= limits.NOBODY - int(first) < int(count) for first, _, count in ranges)


def _map_users(info: int, stdout: int, pid: int) -> None:
    """Adds `nobody` to the new user namespace, where bubblewrap would map root alone."""
    with selectors.DefaultSelector() as selector:
        selector.register(info, selectors.EVENT_READ)
        selector.register(stdout, selectors.EVENT_READ)
        if info not in [key.fd for key, _ in selector.select(_START_SECONDS)]:
            return  # bubblewrap has failed, and `wait_until_ready` will say why.
    try:
        child = json.loads(_read_until(b"}\n", info, _START_SECONDS, [pid]))["child-pid"]
        for table in ("uid_map", "gid_map"):
            Path(f"/proc/{child}/{table}").write_text(f"0 0 1\n{limits.NOBODY} {limits.NOBODY} 1\n")
    except OSError as error:
        raise SandboxError(f"root could not hand it to the user nobody: {error}") from error


def _read_until(end: bytes, fd: int, seconds: float, pids: Sequence[int]) -> bytes:
    stopwatch, data = None, b""
    with selectors.PollSelector() as selector:
        selector.register(fd, selectors.EVENT_READ)
        while not data.endswith(end):
            while not selector.select(TICK):
                # Started late, since most replies come sooner than it could be read.
                stopwatch = stopwatch or Stopwatch(pids, counts_disk=False)
                if TICK + stopwatch.read() > seconds:
                    raise TimeoutError
            # Messages are short, and a byte at a time never reads into the next one.
            if not (byte := os.read(fd, 1)):
                raise EOFError
            data += byte
    return data


def _fd(stream: IO[bytes] | None) -> int:
    return cast(IO[bytes], stream).fileno()
