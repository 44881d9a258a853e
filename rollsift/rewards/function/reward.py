"""A user's function as a reward: one that is imported, or one that is sent whole."""

import os
import pickle
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from rollsift.errors import UserError
from rollsift.redaction import redact
from rollsift.rewards import media_options
from rollsift.rewards.function import pickling
from rollsift.rewards.function.importing import import_object, is_importable
from rollsift.rewards.function.shipping import homes_of_imports
from rollsift.rewards.function.versions import own_code, wherever_it_lies
from rollsift.rewards.reward import CalledReward, Caller, Named, Setup
from rollsift.settings.config import name_of
from rollsift.settings.score import REWARD_FORMS, ScoreSettings

_LARGE = 1 << 16  # bytes


class Function(CalledReward):
    """A reward named as `file.py:function`, with the file's absolute path, or `module:function`."""

    is_users_code = True

    @classmethod
    def parse(cls, spec: str) -> tuple[str, str]:
        module, _, name = spec.rpartition(":")
        usual_name = super().parse(name)[1]
        if module.endswith(".py") and name:
            path = os.path.abspath(os.path.expanduser(module))
            if not os.path.isfile(path):
                raise UserError(f"the reward file {module} does not exist")
            return f"{path}:{name}", usual_name
        if re.fullmatch(r"[\w.]+", module) and name:
            return spec, usual_name
        hint = f" Add the function's name, as in {spec}:compute_score" * spec.endswith(".py")
        if spec == "overlong":
            hint = " The overlong penalty is set by --overlong_limit"
        raise UserError(f"--reward {redact(spec)!r} is none of {REWARD_FORMS}.{hint}")

    def file(self) -> str | None:
        where = self.target.rpartition(":")[0]
        return where if where.endswith(".py") else None

    def load(self, setup: Setup) -> Caller:
        from rollsift.rewards.function.styles import make_caller

        here = replace(self, target=setup.shipped.target(self.target)) if setup.shipped else self
        caller = make_caller(here.find(), here, setup.own_device)
        homes = homes_of_imports(self.target) if setup.check_only else ()
        return caller._replace(needs=caller.needs._replace(homes=homes))

    def models(self) -> Named:
        return media_options.roots_to_reach(self.kwargs)

    def find(self) -> Any:
        return import_object(self.target)

    def users_code(self) -> dict[str, str]:
        return own_code(self.target)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        where, _, name = self.target.rpartition(":")
        module = os.path.basename(where).removesuffix(".py").rpartition(".")[2]
        return [module, name, wherever_it_lies(code)]


class _Pickle:
    """A pickled function. Beam compresses each step over and over, so a large one is in a file."""

    def __init__(self, content: bytes) -> None:
        self._content, self._path, self._file = content, "", None
        if len(content) > _LARGE:
            self._file = tempfile.NamedTemporaryFile(prefix="rollsift-reward-")  # noqa: SIM115
            self._file.write(content)
            self._file.flush()
            self._content, self._path = b"", self._file.name

    def read(self) -> bytes:
        return Path(self._path).read_bytes() if self._path else self._content

    def take_along(self) -> None:
        self._content, self._path = self.read(), ""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None}  # which goes with the original alone


@dataclass(frozen=True)
class PickledFunction(Function):
    """A lambda, a closure, an object, or a function from a notebook or the main script."""

    pickled: _Pickle = field(default=_Pickle(b""), repr=False, compare=False)
    digest: str = ""

    def find(self) -> Any:
        return pickle.loads(self.pickled.read())

    def pack_for_other_machines(self) -> None:
        self.pickled.take_along()

    def users_code(self) -> dict[str, str]:
        return own_code(self.target, pickling.MAY_IMPORT)

    def fingerprint(self, settings: ScoreSettings, code: Mapping[str, str]) -> Any:
        return [self.digest, wherever_it_lies(code)]


def of_callable(function: Any) -> Function:
    """Makes a reward of a callable, which is sent whole unless another process can import it."""
    name = re.sub(r"\W+", "_", name_of(function))
    if (module := _module_that_names(function)) and is_importable(module):
        return Function(name, f"{module.__name__}:{function.__qualname__}")
    try:
        pickled, digest = pickling.dumps(function), pickling.digest(function)
    except Exception as error:
        if spec := _spec_in_script(function):  # it can still be had by running the script again
            return Function(name, spec)
        raise UserError(
            f"the reward {name} runs in another process, and cannot be sent there: {error}. "
            "Make connections, locks and open files inside the function, on its first call"
        ) from None
    return PickledFunction(name, f"<{name}>", pickled=_Pickle(pickled), digest=digest)


def _module_that_names(function: Any) -> ModuleType | None:
    module = sys.modules.get(getattr(function, "__module__", None) or "")
    path = getattr(function, "__qualname__", "").split(".")
    return (
        module
        if reduce(lambda at, part: getattr(at, part, None), path, module) == function
        else None
    )


def _spec_in_script(function: Any) -> str | None:
    if not (module := _module_that_names(function)) or module.__name__ != "__main__":
        return None
    script = getattr(module.__spec__, "name", getattr(module, "__file__", ""))
    return None if script in ("", "<stdin>") else f"{script}:{function.__qualname__}"
