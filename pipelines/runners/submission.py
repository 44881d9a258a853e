"""A job on a cluster, which goes on without the process that launched it.

A lease dies with its launcher. So a note in the job's work folder says where the job is, and a
later run asks the cluster whether it has ended.
"""

import contextlib
import json
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    PortableOptions,
)
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc
from apache_beam.runners.portability.portable_runner import TERMINAL_STATES

from rollsift.errors import UserError
from rollsift.pipelines.runners import flink
from rollsift.storage.paths import StoragePath
from rollsift.transforms.engine.cluster import DATAFLOW, FLINK, Workers

_NOTE, _SERVICE = "submitted.json", "service"
_TIME_TO_ARRIVE, _TIME_TO_ANSWER = 120, 20


@dataclass(frozen=True)
class Submission:
    """Where a job was sent, and how the cluster knows it."""

    kind: str
    address: str  # Flink's, a job service's, or Dataflow's REGION/PROJECT
    name: str = ""
    id: str = ""  # once the cluster is known to have it
    began: float = 0.0

    @classmethod
    def planned(cls, options: PipelineOptions) -> "Submission | None":
        """Returns where the job will be sent, or None if it will end with this process."""
        workers, cloud = Workers.of(options), options.view_as(GoogleCloudOptions)
        if not workers.are_remote:
            return None
        if workers.runner == DATAFLOW:
            return cls(DATAFLOW, f"{cloud.region}/{cloud.project}", began=time.time())
        if endpoint := options.view_as(PortableOptions).job_endpoint:
            return None if endpoint == "embed" else cls(_SERVICE, endpoint, began=time.time())
        if workers.runner == FLINK and (master := flink.master_of(options)):
            return cls(FLINK, master, cloud.job_name, began=time.time())
        return None

    def __str__(self) -> str:
        if self.kind == FLINK:
            page = f"/#/job/running/{self.id}/overview" if self.id else ""
            return f"the Flink job {self.name} ({self.address}{page})"
        if self.kind == _SERVICE:
            return f"the job {self.id or 'sent'} at {self.address}"
        region, _, project = self.address.partition("/")
        page = (
            f"https://console.cloud.google.com/dataflow/jobs/{region}/{self.id}?project={project}"
        )
        return f"the Dataflow job {self.id or 'sent'} ({page})"

    def note_in(self, work: StoragePath) -> None:
        with (work / _NOTE).create() as file:
            file.write(json.dumps(asdict(self)).encode())

    def identified(self, result: Any) -> "Submission":
        """Returns the submission with its id, if it has one by now.

        Beam's job server takes a while to reach Flink.
        """
        if self.kind == FLINK:
            with contextlib.suppress(OSError):
                return replace(self, id=self._on_flink().get("jid", ""))
            return self
        return replace(self, id=result.job_id() if self.kind == DATAFLOW else result._job_id)

    def is_running(self) -> bool | None:
        """Returns whether the job still runs, or None if the cluster does not say."""
        try:
            if self.kind == FLINK and (found := self._on_flink()):
                return found["state"] not in ("FINISHED", "FAILED", "CANCELED")
            if not self.id:
                lost = self.kind == FLINK and time.time() > self.began + _TIME_TO_ARRIVE
                return False if lost else None
            if self.kind == FLINK:  # which has forgotten it
                return False
            return self._runs_on_dataflow() if self.kind == DATAFLOW else self._runs_on_service()
        except Exception:
            return None

    def first_failure(self) -> str | None:
        """Returns the stack trace of a Flink job's first failure.

        Flink reports its last restart's failure, which may only follow from the first.
        """
        if self.kind == FLINK and self.id:
            with contextlib.suppress(OSError, LookupError):
                failures = flink.ask(self.address, f"jobs/{self.id}/exceptions")
                return failures["exceptionHistory"]["entries"][-1]["stacktrace"]
        return None

    def _on_flink(self) -> dict[str, Any]:
        jobs = flink.ask(self.address, "jobs/overview")["jobs"]
        return next((job for job in jobs if job["name"] == self.name), {})

    def _runs_on_service(self) -> bool:
        request = beam_job_api_pb2.GetJobStateRequest(job_id=self.id)
        with grpc.insecure_channel(self.address) as channel:
            service = beam_job_api_pb2_grpc.JobServiceStub(channel)
            try:
                state = service.GetState(request, timeout=_TIME_TO_ANSWER).state
            except grpc.RpcError as error:
                # Prism gives no status for a job that it does not know.
                if error.code() == grpc.StatusCode.NOT_FOUND or "not found" in error.details():
                    return False
                raise
        return state not in TERMINAL_STATES

    def _runs_on_dataflow(self) -> bool:
        from apache_beam.runners.dataflow.dataflow_runner import DataflowPipelineResult
        from apache_beam.runners.dataflow.internal.apiclient import DataflowApplicationClient

        region, _, project = self.address.partition("/")
        client = DataflowApplicationClient(PipelineOptions([], region=region, project=project))
        return not DataflowPipelineResult(client.get_job(self.id), None).is_in_terminal_state()


def check_ended(work: StoragePath) -> None:
    """Raises if the job to which this work folder belongs may still be running on a cluster."""
    try:
        job = Submission(**json.loads((work / _NOTE).read()))
    except (FileNotFoundError, NotADirectoryError):
        return
    running = job.is_running()
    if running:
        raise UserError(f"the output is in use by {job}. Wait for it, or cancel it there")
    if running is None:
        raise UserError(
            f"the output was left to {job}, and the cluster does not say whether that has ended. "
            f"If it has, remove {work / _NOTE}"
        )
