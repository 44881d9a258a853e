"""The limits that a process puts on itself, for good, before it runs anyone else's code."""

import contextlib
import ctypes
import errno
import os
import resource
import struct

MEMORY_BYTES = 2 << 30
OUTPUT_BYTES = 16 << 20
SCRATCH_BYTES = 64 << 20
THREADS = 32
OPEN_FILES = 64
NOBODY = 65534
LIBC = ctypes.CDLL(None, use_errno=True)

# For each machine: its audit architecture, and its column in the tables of system calls.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
_CLONE = (56, 220)
_CLONE3 = 435
_REFUSED = {
    # The memory limit is per process, so it is a total only while there is one process...
    "fork": (57, None),
    "vfork": (58, None),
    # ...and while nothing holds memory outside its address space.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "io_uring_setup": (425, 425),
    # A new user namespace could mount a file system of any size.
    "unshare": (272, 97),
    "setns": (308, 268),
    # Key rings and vsock addresses are shared across namespaces.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "socket": (41, 198),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    # These could slow the fork server, which is the same user, and so the next program.
    "setpriority": (141, 140),
    "ioprio_set": (251, 30),
}
# For the same reason, these may name only the caller, as process 0.
_ONLY_FOR_ITSELF = {
    "prlimit64": (302, 261),
    "sched_setaffinity": (203, 122),
    "sched_setattr": (314, 274),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
}
_CLONE_THREAD = 0x10000
_X32_CALLS = 0x40000000
_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS = 4, 22, 38
_SECCOMP_MODE_FILTER = 2


def drop_privileges(become_nobody: bool) -> None:
    """Leaves root, whom the limit on threads does not bind, and bars debuggers."""
    if become_nobody:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    _prctl(_PR_SET_DUMPABLE, 0)


def confine(sandboxed: bool, memory: int) -> None:
    _lower(resource.RLIMIT_CORE, 0)
    _lower(resource.RLIMIT_FSIZE, OUTPUT_BYTES)
    _lower(resource.RLIMIT_NOFILE, OPEN_FILES)
    if not sandboxed:
        # macOS has no limit on address space to set.
        with contextlib.suppress(ValueError, OSError):
            _lower(resource.RLIMIT_AS, memory)
        return
    _lower(resource.RLIMIT_AS, memory)
    _lower(resource.RLIMIT_NPROC, THREADS)
    code = _FILTERS[os.uname().machine]
    instructions = ctypes.create_string_buffer(code)
    program = ctypes.create_string_buffer(
        struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    )
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _lower(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    if hard != resource.RLIM_INFINITY:
        value = min(value, hard)
    resource.setrlimit(limit, (value, value))


def _prctl(option: int, first: int, second: int = 0) -> None:
    arguments = map(ctypes.c_ulong, (first, second, 0, 0))
    if LIBC.prctl(option, *arguments):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def _system_call_filter(machine: str) -> bytes:
    """Returns a seccomp filter in classic BPF.

    Its rows are an operation, the skips if true and if false, and an operand.
    """
    architecture, column = MACHINES[machine]
    load, if_equal, if_at_least, if_has_bit, answer = 0x20, 0x15, 0x35, 0x45, 0x06
    number_at, architecture_at, first_argument_at = 0, 4, 16
    allow = (answer, 0, 0, 0x7FFF0000)
    refuse = (answer, 0, 0, 0x50000 | errno.EPERM)
    unknown = (answer, 0, 0, 0x50000 | errno.ENOSYS)

    rows = [(load, 0, 0, architecture_at), (if_equal, 1, 0, architecture), refuse]
    rows += [(load, 0, 0, number_at), (if_at_least, 0, 1, _X32_CALLS), refuse]
    # A filter cannot read clone3's flags. Told that it does not exist, libc uses clone.
    rows += [(if_equal, 0, 1, _CLONE3), unknown]
    for numbers in _REFUSED.values():
        if (number := numbers[column]) is not None:
            rows += [(if_equal, 0, 1, number), refuse]
    for numbers in _ONLY_FOR_ITSELF.values():
        rows += [(if_equal, 0, 4, numbers[column]), (load, 0, 0, first_argument_at)]
        rows += [(if_equal, 0, 1, 0), allow, refuse]
    rows += [(if_equal, 1, 0, _CLONE[column]), allow]
    rows += [(load, 0, 0, first_argument_at), (if_has_bit, 0, 1, _CLONE_THREAD), allow, refuse]
    return b"".join(struct.pack("HBBI", *row) for row in rows)


# Built once, in the fork server.
_FILTERS = {machine: _system_call_filter(machine) for machine in MACHINES}
