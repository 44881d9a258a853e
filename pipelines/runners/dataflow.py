"""Gets a job ready for Dataflow.

Merely constructing a Pipeline looks for credentials and may create a bucket, so this comes first.
"""

import atexit
import importlib
import importlib.util
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, SetupOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator

from rollsift.pipelines.runners.wheel import write_wheel

_DRIVERS = {"gs": "gcsfs", "gcs": "gcsfs", "s3": "s3fs", "abfs": "adlfs", "az": "adlfs"}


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
