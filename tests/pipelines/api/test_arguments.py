"""What `rollsift.run` and `rollsift.prompts` take."""

import inspect
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import rollsift
from rollsift.errors import UserError
from rollsift.pipelines.arguments import job_of
from rollsift.pipelines.cli.arguments import parse_job
from rollsift.pipelines.job import flags_by_name
from rollsift.pipelines.runners.options import beam_options
from tests.support import scored


@pytest.mark.parametrize("command", ["run", "prompts"])
def test_every_flag_is_a_typed_keyword_argument(command):
    parameters = inspect.signature(getattr(rollsift, command)).parameters.values()
    named = {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY}
    assert named.keys() == {*flags_by_name(command), "config", "pipeline_options"}
    assert all(p.default is None and p.annotation is not p.empty for p in named.values())


def test_importing_the_package_and_its_calls_loads_nothing_heavy():
    source = "import sys, rollsift; rollsift.run, rollsift.errors; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", source], text=True).split()
    assert "rollsift.pipelines.api" in loaded
    assert not {"apache_beam", "torch", "pyarrow", "numpy"} & set(loaded)


def test_values_mean_what_their_flags_do(tmp_path):
    line = (
        f"run --rollouts a,{tmp_path} --caption_field c --min x=1 --min y=-2e3 --group_by u,v "
        "--reward math --reward format --reward_weights 1,0.1 --k 3 --keep_order --export sft "
        '--reward_memory 1GB --reward_kwargs {"a":1} --on_failure -1'
    )
    arguments = {
        **{"rollouts": ["a", tmp_path], "caption_field": "c", "min": {"x": 1, "y": -2e3}},
        **{"group_by": ("u", "v"), "reward": ["math", "format"], "k": np.int64(3)},
        **{"reward_weights": np.array([1, 0.1]), "keep_order": True, "export": "sft"},
        **{"reward_memory": 2**30, "reward_kwargs": {"a": 1}, "on_failure": -1, "clip": None},
    }
    assert job_of("run", arguments).config() == parse_job(line.split()).config()


def test_arguments_win_over_a_config_file_even_when_they_are_the_defaults(tmp_path):
    (tmp_path / "job.yaml").write_text("k: 3\nkeep_order: true\nseed: 1\ndirect_num_workers: 5")
    given = {"top_k": 1, "keep_order": False, "pipeline_options": {"direct_num_workers": 1}}
    job = job_of("run", {"config": tmp_path / "job.yaml", **given})
    assert (job.select.ends, job.write.keep_order, job.select.seed) == ((1, 0), False, 1)
    assert (job.beam_flags, job.beam_values) == ([], {"direct_num_workers": 1})


@pytest.mark.parametrize(
    "given",
    [
        {"direct_num_workers": 7, "pipeline_type_check": False},
        ["--direct_num_workers", 7, "--no_pipeline_type_check"],
        "--direct_num_workers=7 --no_pipeline_type_check",
        PipelineOptions(["--no_pipeline_type_check"], direct_num_workers=7),
    ],
)
def test_beams_options_come_in_any_usual_form(given):
    job = job_of("run", {"pipeline_options": given})
    options = beam_options(job.beam_flags, (), job.beam_values).get_all_options()
    assert (options["direct_num_workers"], options["pipeline_type_check"]) == (7, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rewards": "math"}, "no argument rewards. Did you mean reward?"),
        ({"direct_num_workers": 1}, "Beam's go in pipeline_options"),
        ({"k": 1.5}, "--k takes a whole number or 'all', not '1.5'"),
        ({"k": True}, "--k takes a whole number"),
        ({"k": [1, 2]}, r"k takes N\|all, and not a list"),
        ({"min_std": float("nan")}, "takes a finite number"),
        ({"keep_order": "yes"}, "keep_order is true or false"),
        ({"tokenizer": object()}, "tokenizer takes NAME, and not a object"),
        ({"exclude": pa.table({"question": ["q"]})}, "exclude takes SRC, and not a Table"),
        ({"reward": 5}, "a reward is a function, or text"),
        ({"reward_kwargs": [1]}, "is a dict"),
        ({"reward_weights": [1, 2]}, "one weight for each reward"),
        ({"rollouts": None}, "needs --rollouts"),
        ({"rollouts": 5}, "a source is a path, a pandas or polars frame"),
        ({"rollouts": [{"prompt": "p"}, 5]}, "row 2 is a int"),
        ({"rollouts": [{"prompt": "p", "response": object()}]}, "'response' holds <object"),
        ({"rollouts": [{"a": "p", "b": "r"}]}, "<list of rollouts> has no .*a, b"),
        ({"pipeline_options": {"direct_num_worker": 1}}, "Did you mean direct_num_workers?"),
        ({"pipeline_options": {"k": 1}}, "k is an argument of its own"),
        ({"pipeline_options": ["--k=1"]}, "k is an argument of its own"),
        ({"pipeline_options": {"direct_num_workers": "x"}}, "is a number"),
        ({"pipeline_options": "--a '"}, "cannot be split"),
        ({"reward": lambda prompt, completion, answer, info: 1}, "cannot fill"),
        ({"rollouts": pd.DataFrame({"band": pd.cut([1, 2], 2)})}, "'band' is of the type"),
        ({"pipeline_options": 5}, "pipeline_options is a dict"),
        ({"config": {"k": 1}}, "the path of a YAML file"),
    ],
)
def test_a_bad_argument_is_a_user_error_and_leaves_nothing(arguments, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rollsift.run(**{"rollouts": scored(a=[1, 0]), "output": tmp_path / "out", **arguments})
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_keyword_is_also_the_type_error_that_python_would_raise():
    with pytest.raises(TypeError, match=r"k is an argument of rollsift\.run"):
        rollsift.prompts(prompts="p.txt", k=1)
