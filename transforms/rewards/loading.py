"""Makes a reward ready to be called. This runs in a reward process."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import site
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from rollsift.errors import UserError
from rollsift.transforms.rewards.protocol import Caller, Setup
from rollsift.transforms.rewards.results import failure_of
from rollsift.transforms.rewards.spec import Form, Reward

# Each has `make_caller`, and is imported only for a reward of its form.
_MODULES = {
    Form.FUNCTION: "styles",
    Form.BUILT_IN: "built_in",
    Form.MODEL: "models.caller",
    Form.SERVER: "server",
}


def load(reward: Reward, setup: Setup) -> Caller:
    try:
        module = importlib.import_module(f"{__package__}.{_MODULES[reward.form]}")
        caller = module.make_caller(reward, setup)
        if reward.form != Form.FUNCTION or not setup.check_only:
            return caller
        return caller._replace(needs=caller.needs._replace(code=_own_code(reward)))
    except UserError:
        raise
    except BaseException as error:
        raise cannot_load([reward], failure_of(error).detail) from None


def _own_code(reward: Reward) -> tuple[tuple[str, str], ...]:
    """The reward's own file, and whatever it has imported that is not an installed library."""
    where = reward.target.rpartition(":")[0]
    libraries = (
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
    )
    paths = {where} if where.endswith(".py") else set()
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and name.partition(".")[0] != "rollsift":
            paths.update([path] if name == where or not path.startswith(libraries) else [])
    files = sorted(Path(path).absolute() for path in paths if os.path.isfile(path))
    return tuple((str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files)


def cannot_load(rewards: Sequence[Reward], cause: str) -> UserError:
    verb = "imported" if rewards[0].form == Form.FUNCTION else "loaded"
    which = " or ".join(map(str, rewards))
    return UserError(f"the reward {which} cannot be {verb}: {' '.join(cause.split())}")


def import_object(target: str) -> Any:
    where, _, name = target.rpartition(":")
    module = _import_file(where) if where.endswith(".py") else importlib.import_module(where)
    found: Any = module
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        defined = inspect.getmembers(module, callable)
        own = [n for n, value in defined if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"{where} has no function {name!r}. It defines: {', '.join(own) or 'none'}")
    return found


def _import_file(path: str) -> ModuleType:
    """Its neighbours can be imported by name, and in a package also relatively."""
    folder, name = os.path.split(path.removesuffix(".py"))
    if folder not in sys.path:
        sys.path.append(folder)
    packages: list[str] = []
    while os.path.isfile(os.path.join(folder, "__init__.py")) and folder != os.path.dirname(folder):
        folder, package = os.path.split(folder)
        packages.insert(0, package)
    if packages and all(part.isidentifier() for part in (*packages, name)):
        sys.path.append(folder)
        found = importlib.util.find_spec(packages[0])
        if found and found.origin == os.path.join(folder, packages[0], "__init__.py"):
            return importlib.import_module(".".join([*packages, name]))
    # A file called math.py must not take the place of that module.
    while name in sys.modules or name in sys.stdlib_module_names:
        if getattr(sys.modules.get(name), "__file__", None) == path:
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
