"""Where a pipeline's workers are, and what they can reach from there."""

import argparse
import ipaddress
import os
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    FlinkRunnerOptions,
    PipelineOptions,
    PortableOptions,
    SparkRunnerOptions,
    StandardOptions,
)

from rollsift.errors import UserError
from rollsift.redaction import redact
from rollsift.storage.paths import StoragePath

DATAFLOW, FLINK = "dataflow", "flink"
EMBEDDED_FLINK = ("[auto]", "[local]")
_IN_PROCESS = ("direct", "fnapi", "interactive", "render")


class ClusterOptions(PipelineOptions):
    """Our flags for a cluster, as Beam options so that they also reach a user's own pipeline."""

    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--on_workers",
            action="append",
            help="a folder that every worker has under the same path, or localhost; repeatable",
        )
        parser.add_argument("--gpu_type", help="the accelerator to ask Dataflow for")


def runner_name(options: PipelineOptions, runner: str | None = None) -> str:
    """Returns one name, such as "flink", for all of Beam's spellings of a runner."""
    name = runner or options.view_as(StandardOptions).runner or "direct"
    return name.rpartition(".")[2].lower().removesuffix("runner").removeprefix("test")


@dataclass(frozen=True)
class Workers:
    """A runner's workers, and the folders and servers that --on_workers says they have."""

    runner: str
    are_remote: bool
    _theirs: tuple[str, ...]
    have_a_shuffle: bool = False  # that is not held in this machine's memory
    hold_a_keys_values: bool = False  # in one record, after a GroupByKey

    @classmethod
    def of(cls, source: beam.Pipeline | PipelineOptions) -> "Workers":
        if isinstance(source, PipelineOptions):
            options, runner = source, runner_name(source)
        else:
            options = source.options
            runner = runner_name(options, type(source.runner).__name__)
        if any(word in runner for word in _IN_PROCESS):
            return cls(runner, False, ())
        theirs = options.view_as(ClusterOptions).on_workers or ()
        theirs = [theirs] if isinstance(theirs, str) else theirs
        are_remote = not _is_loopback(runner, options)
        version = options.view_as(FlinkRunnerOptions).flink_version if runner == FLINK else ""
        have_a_shuffle = are_remote or runner != "prism"
        return cls(runner, are_remote, tuple(theirs), have_a_shuffle, version.startswith("1."))

    def have(self, path: str) -> bool:
        """Returns whether --on_workers covers this absolute path."""
        named = (entry.removeprefix("file://") for entry in self._theirs if entry != "localhost")
        folders = (os.path.abspath(os.path.expanduser(entry)) for entry in named)
        return any(os.path.commonpath([path, folder]) == folder for folder in folders)

    def check_reach(
        self,
        files: Iterable[tuple[str, str | StoragePath]] = (),
        models: Iterable[tuple[str, str]] = (),
        servers: Iterable[tuple[str, str]] = (),
    ) -> None:
        """Raises if remote workers cannot reach one of these files, models or servers.

        Each comes with what the user calls it. A model is a hub's name, or a folder.
        """
        if not self.are_remote:
            return
        paths = [f"{what} {file}" for what, file in files if not self._reach_file(str(file))]
        paths += [f"{what} {name}" for what, name in models if not self._reach_model(name)]
        addresses = [f"{what} {url}" for what, url in servers if not self._reach_server(url)]
        advice = [
            "Use an object store's URL, or a model's name on a hub. If every worker has a folder "
            "under the same absolute path, say so with --on_workers FOLDER."
        ] * bool(paths) + [
            "Give an address that they can reach. If each runs a server of its own, say so with "
            "--on_workers localhost."
        ] * bool(addresses)
        if advice:
            listed = "".join(f"\n  {redact(item)}" for item in (*paths[:10], *addresses))
            raise UserError(
                f"the cluster's workers cannot reach what is only on this machine:{listed}\n"
                + " ".join(advice)
            )

    def _reach_file(self, url: str) -> bool:
        innermost = url.rpartition("::")[2] if "://" in url else url  # of zip://a.csv::/data.zip
        scheme, separator, _ = innermost.partition("://")
        if not separator or scheme in ("file", "local"):
            return self.have(StoragePath.of(innermost).path)
        return scheme != "memory" and self._reach_server(innermost)

    def _reach_model(self, name: str) -> bool:
        if "://" in name:
            return self._reach_file(name)
        if os.path.isabs(name):
            return self.have(os.path.normpath(name))
        # A worker has another working folder, and another home.
        return not (name.startswith((".", "~")) or os.path.isdir(name))

    def _reach_server(self, url: str) -> bool:
        if "localhost" in self._theirs:
            return True
        host = ""
        try:
            host = urlsplit(url).hostname or ""
            address = ipaddress.ip_address(host)
        except ValueError:
            return host.rpartition(".")[2] != "localhost"
        return not (address.is_loopback or address.is_unspecified)


def are_threads(pipeline: beam.Pipeline) -> bool:
    """Returns whether all the workers are in the launcher's process."""
    mode = pipeline.options.view_as(DirectOptions).direct_running_mode
    return not Workers.of(pipeline).have_a_shuffle and mode != "multi_processing"


def _is_loopback(runner: str, options: PipelineOptions) -> bool:
    """Returns whether the workers are the launcher's threads, by choice or by default."""
    if runner == DATAFLOW:
        return False
    portable = options.view_as(PortableOptions)
    if portable.environment_type or portable.output_executable_path:
        return portable.environment_type == "LOOPBACK"
    if runner == FLINK:
        return options.view_as(FlinkRunnerOptions).flink_master in EMBEDDED_FLINK
    if runner == "spark":
        return options.view_as(SparkRunnerOptions).spark_master_url.partition("[")[0] == "local"
    return runner == "prism"
