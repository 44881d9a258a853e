"""Makes a wheel of the very rollsift that is running, be that a checkout or an installed one."""

import base64
import hashlib
import importlib.metadata
import zipfile
from collections.abc import Iterable
from pathlib import Path

import rollsift

_PACKAGE = Path(rollsift.__file__).parent
_ABOUT = f"rollsift-{rollsift.__version__}.dist-info"
_WHEEL = "Wheel-Version: 1.0\nGenerator: rollsift\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path, also_requires: Iterable[str] = ()) -> Path:
    """An installed copy has no setup.py, so no build tool can do this."""
    metadata = [
        "Metadata-Version: 2.1",
        "Name: rollsift",
        f"Version: {rollsift.__version__}",
        *(f"Requires-Dist: {name}" for name in (*_requirements(), *also_requires)),
    ]
    # A checkout reaches two of the folders through links, which rglob would not follow.
    tops = [path for path in _PACKAGE.iterdir() if not path.name.startswith(".")]
    found = sorted(file for top in tops for file in (top, *top.rglob("*")) if file.is_file())
    files = {
        f"rollsift/{file.relative_to(_PACKAGE).as_posix()}": file.read_bytes()
        for file in found
        if file.suffix != ".pyc"
    }
    files[f"{_ABOUT}/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{_ABOUT}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(content)},{len(content)}" for name, content in files.items()]
    files[f"{_ABOUT}/RECORD"] = "\n".join([*record, f"{_ABOUT}/RECORD,,", ""]).encode()
    path = folder / f"rollsift-{rollsift.__version__}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path


def _requirements() -> list[str]:
    if (_PACKAGE / "pipelines").is_symlink():  # a checkout, which need not be installed
        return (_PACKAGE.parent / "requirements.txt").read_text().splitlines()
    return [
        name for name in importlib.metadata.requires("rollsift") or () if "extra ==" not in name
    ]


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
