"""Checks that the installed Beam has the private parts that `workarounds.py` replaces or reads.

Setting an attribute that Beam no longer reads would fail silently, and one of them prevents a loss
of rows.
"""

import pkgutil

import apache_beam

from rollsift.errors import RunError

TESTED_WITH = "2.79"
_LOCAL = "runners.portability.fn_api_runner"
# Each object, and the names of the attributes that it must set or use if it is a function.
_PARTS = {
    f"{_LOCAL}.worker_handlers:DATA_BUFFER_TIME_LIMIT_MS": (),
    f"{_LOCAL}.worker_handlers:EmbeddedGrpcWorkerHandler": (),
    f"{_LOCAL}.worker_handlers:SubprocessSdkWorkerHandler.stop_worker": ("worker_thread",),
    f"{_LOCAL}.fn_runner:FnApiRunner.__init__": ("_provision_info",),
    f"{_LOCAL}.fn_runner:FnApiRunner._get_bundle_manager": (),
    f"{_LOCAL}.fn_runner:ParallelBundleManager.process_bundle": ("_num_workers", "partition"),
    "runners.portability.job_server:StopOnExitJobServer.__init__": ("_job_server",),
    "runners.portability.job_server:SubprocessJobServer.__init__": ("_server",),
    "runners.portability.local_job_service:SubprocessSdkWorker.run": (),
    "runners.worker.opcounters:random": (),
    "options.pipeline_options:PipelineOptions.view_as": ("_all_options",),
    "pipeline:alter_label_if_ipython": (),
    "pipeline:is_in_ipython": (),
    "transforms.core:CallableWrapperDoFn": (),
    "utils.subprocess_server:SubprocessServer.__init__": ("_cmd",),
}


def check_beam() -> None:
    """Raises an error that names the first part that is gone, and the version to install."""
    for path, attributes in _PARTS.items():
        try:
            part = pkgutil.resolve_name(f"apache_beam.{path}")
            lacking = [name for name in attributes if name not in part.__code__.co_names]
        except (ImportError, AttributeError):
            lacking = [path.partition(":")[2]]
        if lacking:
            raise RunError(
                f"rollsift needs {lacking[0]} in apache_beam.{path.partition(':')[0]}, which Beam "
                f"{apache_beam.__version__} does not have. Install a version that has it: "
                f"pip install 'apache-beam=={TESTED_WITH}.*'"
            )
