"""Dataflow's real job request, built offline: as a template, and in a dry run.

Any other way calls Google. Beam's gcp extra slows every import, so it has its own environment.
"""

import json
import os
import subprocess
import sys
import zipfile

import pytest
import transformers
from apache_beam.portability.api import beam_runner_api_pb2

from tests.support import ROOT, scored, write_jsonl, write_reward

pytestmark = pytest.mark.slow
UV = [sys.executable, "-m", "uv", "--quiet"]
CLOUD = ["--runner=DataflowRunner", "--project=my-project", "--region=us-central1"]
ACCELERATOR, MEMORY = "beam:resources:accelerator:v1", "beam:resources:min_ram_bytes:v1"
SHUFFLE, FLATTEN = "beam:transform:group_by_key:v1", "beam:transform:flatten:v1"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gcp")
    subprocess.run([*UV, "build", "--out-dir", folder, ROOT], check=True)
    subprocess.run([*UV, "venv", "--python", sys.executable, folder / "env"], check=True)
    packages = ["apache-beam[gcp]", *folder.glob("*.whl")]
    subprocess.run([*UV, "pip", "install", "--python", folder / "env", *packages], check=True)
    return folder / "env/bin/python"


def command(python, folder, *flags, checkout=False):
    write_jsonl(folder / "r.jsonl", scored(a=[0, 1]))
    source = [] if "--prompts=p.jsonl" in flags else ["--rollouts=r.jsonl"]
    job = ["run", *source, "--output=out", f"--on_workers={folder}", *CLOUD, *flags]
    env = {**os.environ, "PYTHONPATH": str(ROOT) if checkout else ""}
    done = subprocess.run(
        [python, "-m", "rollsift", *job], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def template(python, folder, *flags, **options):
    """Returns the request, and the graph. Nothing is sent to the endpoint."""
    (folder / "staging").mkdir()
    offline = ["--no_auth", "--dataflow_endpoint=http://localhost:1"]
    offline += [f"--{name}_location={folder / name}" for name in ("template", "temp", "staging")]
    assert "did not run it" in command(python, folder, *offline, *flags, **options)
    graph = beam_runner_api_pb2.Pipeline.FromString((folder / "staging/pipeline.pb").read_bytes())
    return json.loads((folder / "template").read_text()), graph.components


def steps(graph):
    return [step for step in graph.transforms.values() if not step.subtransforms]


def hinted_with(kind, graph):
    hints = {
        s.unique_name: graph.environments[s.environment_id].resource_hints for s in steps(graph)
    }
    return {name: hint[kind].decode() for name, hint in hints.items() if kind in hint}


def accelerators(graph):
    return hinted_with(ACCELERATOR, graph)


def fused_with(graph, name):
    """The steps that no shuffle parts from this one. Only totals are flattened."""
    unshuffled = [step for step in steps(graph) if step.spec.urn not in (SHUFFLE, FLATTEN)]
    edges = {s.unique_name: {*s.inputs.values(), *s.outputs.values()} for s in unshuffled}
    found = {name}
    while more := {n for n in edges.keys() - found if any(edges[n] & edges[f] for f in found)}:
        found |= more
    return found


@pytest.mark.parametrize("checkout", [False, True], ids=["installed", "checkout"])
def test_the_request_stages_a_wheel_that_installs_and_runs(python, tmp_path, checkout):
    request, graph = template(python, tmp_path, checkout=checkout)
    (wheel,) = (tmp_path / "staging").glob("rollsift-*.whl")
    (pool,) = request["environment"]["workerPools"]
    assert wheel.name in [package["name"] for package in pool["packages"]]
    assert (tmp_path / "staging/extra_packages.txt").read_text().split() == [wheel.name]
    assert accelerators(graph) == {}
    sources = {p.relative_to(ROOT).as_posix() for p in ROOT.glob("transforms/**/*.py")}
    assert {f"rollsift/{name}" for name in sources} <= set(zipfile.ZipFile(wheel).namelist())

    subprocess.run([*UV, "venv", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([*UV, "pip", "install", "--python", tmp_path / "env", wheel], check=True)
    job = ["-m", "rollsift", "run", "--rollouts=r.jsonl", "--output=local"]
    subprocess.run([tmp_path / "env/bin/python", "-I", *job], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "local/manifest.json").read_text())["rollouts"]["kept"] == 2


def test_the_selection_gets_a_gpu_and_the_scoring_carries_its_code(python, tmp_path_factory):
    folder, code = tmp_path_factory.mktemp("job"), tmp_path_factory.mktemp("code")
    reward = write_reward(code, "def f(solution_str): return 40 + int(solution_str[1])")
    _, graph = template(python, folder, "--device=cuda", f"--reward={reward}:f")
    select = "SelectTopBottomK/Select/ParDo(_StepFn)"
    assert accelerators(graph) == {
        select: "type:nvidia-tesla-t4;count:1;install-nvidia-driver:latest"
    }
    (scoring,) = (step for step in steps(graph) if step.unique_name.startswith("ScoreRollouts"))
    assert select not in fused_with(graph, scoring.unique_name)
    assert any("DropUniformGroups" in name for name in fused_with(graph, scoring.unique_name))

    reward.unlink()
    worker = """if True:
        import sys, pyarrow as pa
        from apache_beam.internal import pickler
        from apache_beam.portability.api import beam_runner_api_pb2 as protos
        from rollsift.readers.external_batches import take_in
        sent = protos.ParDoPayload.FromString(sys.stdin.buffer.read())
        step, *_ = pickler.loads(sent.do_fn.payload)
        rows = pa.record_batch({"group_id": ["g"], "response": ["a2"]})
        step.start_bundle()
        made = [*step.process(take_in(rows, None, ["group_id"]).kept), *step.finish_bundle()]
        (kept,) = (getattr(m.value, "value", m.value) for m in made if m.tag == "kept")
        print(kept["reward"][0])
    """
    printed = subprocess.check_output([python, "-I", "-c", worker], input=scoring.spec.payload)
    assert printed.split() == [b"42.0"]


def test_a_reward_model_gets_the_gpu_that_was_named(python, tmp_path):
    model = "--reward=model:cross-encoder/ms-marco-MiniLM-L6-v2"
    _, graph = template(python, tmp_path, "--device=cuda", "--gpu_type=nvidia-l4", model, "--k=all")
    ((name, hint),) = accelerators(graph).items()
    assert (name.split("/")[0], hint.split(";")[0]) == ("ScoreRollouts", "type:nvidia-l4")
    assert hinted_with(MEMORY, graph) == {name: str(5 * 10**9)}
    stages = {name.split("/")[0] for name in fused_with(graph, name)}
    assert not stages & {"GroupRolloutsByPrompt", "ComputeAdvantages"}


def test_a_large_model_gets_the_memory_to_load_it_also_without_a_gpu(python, tmp_path):
    transformers.LlamaConfig().save_pretrained(tmp_path / "llama")  # 7B, of 27 GB in float32
    (tmp_path / "p.jsonl").write_text('{"prompt": "1 + 1", "answer": "2"}\n')
    job = ["--prompts=p.jsonl", f"--generator={tmp_path}/llama", "--reward=math"]
    request, graph = template(python, tmp_path, *job, "--tokenizer=distilbert/distilgpt2")
    ((name, size),) = hinted_with(MEMORY, graph).items()
    assert name.startswith("GenerateRollouts")
    assert 27e9 < int(size) < 45e9
    assert accelerators(graph) == {}
    assert "no_use_multiple_sdk_containers" in request["environment"]["experiments"]


def test_every_round_generates_on_a_gpu_and_scores_off_it(python, tmp_path):
    (tmp_path / "p.jsonl").write_text('{"prompt": "1 + 1", "answer": "2"}\n')
    job = ["--prompts=p.jsonl", "--generator=distilbert/distilgpt2", "--reward=math"]
    rounds = ["--target_groups=1", "--max_rounds=2", "--device=cuda", "--k=all"]
    request, graph = template(python, tmp_path, *job, *rounds)
    experiments = request["environment"]["experiments"]
    assert "no_use_multiple_sdk_containers" in experiments  # else a model for each vCPU
    assert "use_multiple_sdk_containers" not in experiments
    hinted = sorted(accelerators(graph))
    assert [name.split("/")[1:3] for name in hinted] == [
        ["Round 1", "Generate"],
        ["Round 2", "Generate"],
    ]
    assert not any("/Score/" in name for name in fused_with(graph, hinted[0]))


def test_a_dry_run_passes_beams_checks_and_writes_nothing(python, tmp_path):
    flags = ("--dry_run=true", "--temp_location=gs://my-bucket/tmp", "--device=cuda")
    assert "submits nothing" in command(python, tmp_path, *flags)
    assert not (tmp_path / "out").exists()
