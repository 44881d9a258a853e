"""What the command says before it submits anything, and what it makes of a cluster's answers."""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from rollsift.errors import RunError, UserError
from rollsift.pipelines.runners.failures import explain
from rollsift.pipelines.runners.options import beam_options, prepare_for_cluster
from rollsift.pipelines.runners.submission import Submission, check_ended
from rollsift.storage.paths import StoragePath


@pytest.fixture(autouse=True)
def _no_pipeline(monkeypatch):
    """With Dataflow's runner, merely making one would call Google."""
    monkeypatch.setattr("apache_beam.Pipeline", lambda **_: pytest.fail("a Pipeline was made"))


@pytest.fixture
def flink():
    """Answers two of Flink's REST calls. The slow tests ask a real one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            overview = {"flink-version": "1.20.3", "slots-available": 6}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({**overview, "jobs": server.jobs}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.jobs, server.address = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def stop(server):
    server.shutdown()
    server.server_close()


def refusal(rollsift, flags):
    return rollsift("run", "--rollouts", *flags.split(), status=2).err


def test_all_that_dataflow_lacks_is_named_at_once(rollsift, monkeypatch):
    for module in ("gcsfs", "apache_beam.runners.dataflow.internal.apiclient"):
        monkeypatch.setitem(sys.modules, module, None)
    assert refusal(rollsift, "gs://b/r.jsonl --runner DataflowRunner").splitlines()[1:] == [
        "  --project PROJECT",
        "  --region REGION",
        "  --temp_location gs://BUCKET/FOLDER",
        "  pip install 'apache-beam[gcp]' gcsfs",
    ]
    said = refusal(rollsift, "r.jsonl --runner dataflow --project 12 --region r --temp_location t")
    assert "Invalid Project ID (12)" in said
    assert "--temp_location as gs://BUCKET/FOLDER, not t" in said


def test_all_that_flink_lacks_is_named_at_once(rollsift, flink):
    stop(flink)
    flags = f"--flink_master {flink.address} --flink_job_server_jar no.jar"
    said = refusal(rollsift, f"r.jsonl --runner FlinkRunner {flags} --job_server_java_launcher nil")
    jar, java, master = said.splitlines()[1:]
    assert ("no.jar" in jar, "'nil'" in java, "refused" in master) == (True, True, True)


def test_a_job_service_must_answer_and_is_then_followed_for_days(rollsift, flink, monkeypatch):
    monkeypatch.setattr("rollsift.pipelines.runners.options._TIME_TO_ANSWER", 0.1)
    stop(flink)
    flags = f"--runner PortableRunner --job_endpoint 127.0.0.1:{flink.server_port}"
    assert "a --job_endpoint that answers" in refusal(rollsift, f"r.jsonl {flags}")
    options = beam_options(["--runner=PrismRunner"], ())
    prepare_for_cluster(options, [], ())
    assert options.get_all_options()["job_server_timeout"] > 7 * 24 * 3600


def test_every_local_path_is_named_at_once(rollsift, tmp_path):
    rewards = "--reward model:./rm --reward http://localhost:1/x --tokenizer /models/t"
    cluster = "--runner PortableRunner --job_endpoint embed --device cuda"
    said = refusal(rollsift, f"a.jsonl,s3://b/c.jsonl --prompts p.csv {rewards} {cluster}")
    assert said.splitlines()[1:-1] == [
        "  --prompts p.csv",
        "  --rollouts a.jsonl",
        f"  --output {tmp_path / 'out0'}",
        "  --tokenizer /models/t",
        "  the reward model ./rm",
        "  the reward server http://localhost:1/x",
    ]


@pytest.mark.parametrize("generator", ["./policy", "http://localhost:1"])
def test_a_generator_that_only_this_machine_has_is_refused(rollsift, generator):
    cluster = ["--runner", "PortableRunner", "--job_endpoint", "embed"]
    run = rollsift("run", "--prompts", "s3://b/p.csv", "--generator", generator, *cluster, status=2)
    assert f"  --generator {generator}\n" in run.err


@pytest.mark.parametrize(
    ("given", "expected"), [("", ("1.20", 6)), ("--flink_version=2.0 --parallelism=3", ("2.0", 3))]
)
def test_flinks_version_and_free_slots_are_the_defaults(flink, given, expected):
    flags = f"--runner=FlinkRunner --flink_master={flink.address} --flink_submit_uber_jar {given}"
    flags = [*flags.split(), "--number_of_execution_retries=3"]
    options = beam_options(flags, ())
    prepare_for_cluster(options, flags, ())
    chosen = options.get_all_options()
    assert (chosen["flink_version"], chosen["parallelism"]) == expected


@pytest.mark.parametrize(
    ("state", "known_as", "age", "message"),
    [
        ("RESTARTING", "1", 999, "in use by the Flink job ours"),
        ("RUNNING", "", 0, "in use by the Flink job ours"),
        ("FAILED", "1", 0, None),
        ("forgotten", "1", 0, None),
        ("forgotten", "", 0, r"does not say.*remove .*submitted.json"),
        ("forgotten", "", 999, None),
        ("unreachable", "1", 999, r"does not say.*remove .*submitted.json"),
    ],
)
def test_a_submitted_job_holds_its_folder_until_it_is_known_to_have_ended(
    flink, tmp_path, state, known_as, age, message
):
    work = StoragePath.of(tmp_path)
    Submission("flink", flink.address, "ours", known_as, time.time() - age).note_in(work)
    flink.jobs = [{"name": "theirs", "state": "RUNNING"}]
    flink.jobs += [{"name": "ours", "state": state}] * state.isupper()
    if state == "unreachable":
        stop(flink)
    if message:
        with pytest.raises(UserError, match=message):
            check_ended(work)
    else:
        assert check_ended(work) is None


TRACE = 'Traceback (most recent call last):\n  File "w.py", line 1, in run\n    f()\n    ^^^\n'
FLINK = "Pipeline job_1 failed in state FAILED: java.lang.RuntimeException: "
DATAFLOW = "Dataflow pipeline failed. State: FAILED, Error:\n"


@pytest.mark.parametrize(
    ("report", "kind", "message"),
    [
        (
            f"{FLINK}{TRACE}errors.UserError: [rollsift:bad_input] bad\nrow [while running 'R']",
            UserError,
            "bad\nrow",
        ),
        (
            f"{DATAFLOW}{TRACE}PermissionError: Denied\n",
            RunError,
            "the job failed: PermissionError: Denied (",
        ),
        (f"{DATAFLOW}Quota exceeded.", RunError, "the job failed: Quota exceeded. ("),
        (
            f"{FLINK}a\n\tat b\nCaused by: java.io.IOException: full\n\tat c",
            RunError,
            "the job failed: java.io.IOException: full (",
        ),
        (
            f"{FLINK}{TRACE}ModuleNotFoundError: No module named 'rollsift'",
            RunError,
            "the workers lack rollsift",
        ),
        ("Pipeline j failed in state CANCELLED: unknown error", RunError, "the job was cancelled"),
        (f"{FLINK}flink.JobCancellationException: Job was", RunError, "the job was cancelled"),
    ],
)
def test_a_runners_report_is_cut_down_to_its_cause(report, kind, message):
    explained = explain(RuntimeError(report))
    assert type(explained) is kind
    assert str(explained).startswith(message)


def test_a_jar_that_cannot_be_fetched_names_the_flag(flink, tmp_path):
    from apache_beam.utils.subprocess_server import JavaJarServer

    stop(flink)
    with pytest.raises(RuntimeError) as failure:
        JavaJarServer.local_jar(f"{flink.address}/job-server.jar", str(tmp_path))
    assert "--flink_job_server_jar" in str(explain(failure.value))
