"""Gets a job ready for Dataflow.

Merely constructing a Pipeline looks for credentials and may create a bucket, so this comes first.
"""

import atexit
import base64
import hashlib
import importlib
import importlib.metadata
import importlib.util
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, SetupOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator

from rollsift import installation

_DRIVERS = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs", "abfs": "adlfs", "az": "adlfs"}
_ABOUT = f"rollsift-{installation.VERSION}.dist-info"
_WHEEL = "Wheel-Version: 1.0\nGenerator: rollsift\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def lacks(options: PipelineOptions, urls: Collection[str]) -> Iterator[str]:
    cloud, validator = options.view_as(GoogleCloudOptions), PipelineOptionsValidator(options, None)
    if not cloud.project:
        yield "--project PROJECT"
    if not cloud.region:
        yield "--region REGION"
    # Beam takes either location for both, and checks nothing for an endpoint on this machine.
    locations = [name for name in ("temp_location", "staging_location") if getattr(cloud, name)]
    if not locations:
        yield "--temp_location gs://BUCKET/FOLDER"
    if not urlsplit(cloud.dataflow_endpoint or "").netloc.startswith("localhost"):
        if cloud.project and cloud.region:  # without a region, this would run gcloud
            yield from validator.validate_cloud_options(cloud)
        for name in locations:
            if validator.validate_gcs_path(cloud, name):
                yield f"--{name} as gs://BUCKET/FOLDER, not {getattr(cloud, name)}"
    packages = [name for name in _drivers(urls) if not importlib.util.find_spec(name)]
    try:
        importlib.import_module("apache_beam.runners.dataflow.internal.apiclient")
    except ImportError:
        packages.insert(0, "'apache-beam[gcp]'")
    if packages:
        yield f"pip install {' '.join(packages)}"


def stage(options: PipelineOptions, urls: Collection[str]) -> None:
    """Has each worker install this rollsift, and the drivers for the job's URLs."""
    setup = options.view_as(SetupOptions)
    folder = tempfile.mkdtemp(prefix="rollsift-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    wheel = write_wheel(Path(folder), _drivers(urls))
    # First, because the user's own packages may require it.
    setup.extra_packages = [str(wheel), *(setup.extra_packages or ())]
    if setup.save_main_session is None:
        setup.save_main_session = False


def _drivers(urls: Collection[str]) -> list[str]:
    schemes = {
        part.partition("://")[0] for url in urls for part in url.split("::") if "://" in part
    }
    return sorted({_DRIVERS[scheme] for scheme in schemes & _DRIVERS.keys()})


def write_wheel(folder: Path, also_requires: Iterable[str] = ()) -> Path:
    """Makes a wheel of the running rollsift. An installed copy has no setup.py for a build tool."""
    metadata = [
        "Metadata-Version: 2.1",
        "Name: rollsift",
        f"Version: {installation.VERSION}",
        *(f"Requires-Dist: {name}" for name in (*_requirements(), *also_requires)),
    ]
    # A checkout reaches two of the folders through links, which rglob would not follow.
    tops = [path for path in installation.PACKAGE.iterdir() if not path.name.startswith(".")]
    found = sorted(file for top in tops for file in (top, *top.rglob("*")) if file.is_file())
    files = {
        f"rollsift/{file.relative_to(installation.PACKAGE).as_posix()}": file.read_bytes()
        for file in found
        if file.suffix != ".pyc"
    }
    files[f"{_ABOUT}/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{_ABOUT}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(content)},{len(content)}" for name, content in files.items()]
    files[f"{_ABOUT}/RECORD"] = "\n".join([*record, f"{_ABOUT}/RECORD,,", ""]).encode()
    path = folder / f"rollsift-{installation.VERSION}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return path


def _requirements() -> list[str]:
    if (installation.PACKAGE / "pipelines").is_symlink():  # a checkout, which need not be installed
        return (installation.PACKAGE.parent / "requirements.txt").read_text().splitlines()
    return [
        name for name in importlib.metadata.requires("rollsift") or () if "extra ==" not in name
    ]


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
