"""Keeps Beam from printing and from configuring the process, while any run is under way."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator

_NOISY = tuple(f"{os.sep}{package}{os.sep}" for package in ("apache_beam", "grpc"))
_BYPASS = "no_grpc_proxy"
_LOCK, _UNDO = threading.Lock(), contextlib.ExitStack()
_RUNS: list[object] = []


def is_debugging() -> bool:
    return bool(os.environ.get("ROLLSIFT_DEBUG"))


@contextlib.contextmanager
def quiet_beam() -> Iterator[None]:
    """Keeps Beam from printing, and from configuring the process.

    The first run to begin makes the changes, and the last to end takes them back.
    """
    with _LOCK:
        if not _RUNS:
            for change in (_logging_unconfigured(), _threads_silent(), _localhost_unproxied()):
                _UNDO.enter_context(change)
        _RUNS.append(run := object())
    try:
        yield
    finally:
        with _LOCK:
            _RUNS.remove(run)
            if not _RUNS:
                _UNDO.close()


class _LastResort(logging.Handler):
    """What Python prints where logging is not configured, less Beam's own records."""

    def emit(self, record: logging.LogRecord) -> None:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger and logger.handlers in ([], [self]):
            logger = logger.parent
        is_noise = any(package in record.pathname for package in _NOISY) and not is_debugging()
        if not logger and not is_noise and logging.lastResort:
            logging.lastResort.handle(record)


@contextlib.contextmanager
def _logging_unconfigured() -> Iterator[None]:
    """Adds a log handler, so that Beam's call of `basicConfig` cannot disable the user's own."""
    logging.root.addHandler(handler := _LastResort(logging.WARNING))
    yield
    logging.root.removeHandler(handler)


@contextlib.contextmanager
def _threads_silent() -> Iterator[None]:
    """Hides the gRPC error that each of Beam's threads prints when a run fails."""
    usual = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if is_debugging() or not failure.exc_type.__module__.startswith("grpc"):
            usual(failure)

    threading.excepthook = hook
    yield
    if threading.excepthook is hook:
        threading.excepthook = usual


@contextlib.contextmanager
def _localhost_unproxied() -> Iterator[None]:
    """Exempts localhost from the proxy, since the workers talk to the runner there."""
    before = os.environ.get(_BYPASS)
    os.environ[_BYPASS] = f"{before or os.environ.get('no_proxy', '')},localhost".lstrip(",")
    yield
    os.environ.pop(_BYPASS, None)
    os.environ.update({} if before is None else {_BYPASS: before})
