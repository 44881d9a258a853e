"""Gets a job ready for Flink, and asks a Flink cluster about its jobs."""

import json
import os
import shutil
import urllib.request
import uuid
from collections.abc import Iterator
from typing import Any

from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    GoogleCloudOptions,
    JobServerOptions,
    PipelineOptions,
    PortableOptions,
)

from rollsift.transforms.engine.cluster import EMBEDDED_FLINK

# Flink's serializers reach into these, which Java 17 forbids unless it is told.
_OPENS = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ("lang", "nio", "util")]
_TIME_TO_ANSWER = 20


def master_of(options: PipelineOptions) -> str | None:
    """Returns the cluster's REST address. None where Flink runs within the job server."""
    master = options.view_as(FlinkRunnerOptions).flink_master.strip().rstrip("/")
    if master in EMBEDDED_FLINK or options.view_as(PortableOptions).job_endpoint:
        return None
    return master if "://" in master else f"http://{master}"


def ask(master: str, what: str) -> Any:
    """Returns the JSON that Flink's REST API gives at a path, or raises OSError.

    Like Flink's own client, it goes through no proxy.
    """
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"{master}/{what}", timeout=_TIME_TO_ANSWER) as reply:
            return json.load(reply)
    except OSError as error:
        raise OSError(str(getattr(error, "reason", error))) from None
    except Exception:
        raise OSError("the answer is not Flink's") from None


def lacks(options: PipelineOptions) -> Iterator[str]:
    if options.view_as(PortableOptions).job_endpoint:  # the job server is someone else's
        return
    flink = options.view_as(FlinkRunnerOptions)
    jar, java = (
        flink.flink_job_server_jar,
        options.view_as(JobServerOptions).job_server_java_launcher,
    )
    if jar and "://" not in jar and not os.path.isfile(jar):
        yield f"a --flink_job_server_jar that exists, not {jar}"
    if not flink.flink_submit_uber_jar and not shutil.which(java):
        yield f"Java, for Beam's job server: there is no program {java!r}"
    if master := master_of(options):
        try:
            ask(master, "overview")
        except OSError as error:
            yield f"a --flink_master that is Flink's REST address, not {master}: {error}"


def choose_defaults(options: PipelineOptions, given: set[str]) -> None:
    flink, server = options.view_as(FlinkRunnerOptions), options.view_as(JobServerOptions)
    server.job_server_jvm_properties = [*_OPENS, *server.job_server_jvm_properties]
    names = options.view_as(GoogleCloudOptions)
    # Beam does not tell Flink's id of a job, so it is found by its name.
    names.job_name = f"{names.job_name or 'rollsift'}-{uuid.uuid4().hex[:8]}"
    if master := master_of(options):
        cluster = ask(master, "overview")
        version = ".".join(cluster.get("flink-version", "").split(".")[:2])
        if "--flink_version" not in given and version in flink.PUBLISHED_FLINK_VERSIONS:
            flink.flink_version = version
        if "--parallelism" not in given and cluster.get("slots-available"):
            flink.parallelism = cluster["slots-available"]
