import pytest

from rollsift.errors import UserError
from rollsift.pipelines.cli.arguments import parse_job
from rollsift.pipelines.runners.options import beam_options


def test_hyphens_aliases_and_negative_values_are_understood():
    line = (
        "run --caption-field=a-b --reward column:a --reward column:b --reward-weights -1,2.5 "
        "--on_failure -1 --min x=1 --min y=-2e3 --reward_memory 1.5GB --direct-num-workers 3"
    )
    job = parse_job(line.split())
    assert (job.read.prompt_field, job.read.min) == ("a-b", {"x": 1, "y": -2000})
    assert (job.score.reward_weights, job.score.on_failure) == ((-1, 2.5), -1)
    assert job.score.reward_memory == 3 * 2**29
    assert job.beam_flags == ["--direct_num_workers", "3"]


def test_the_command_line_wins_over_the_config_file(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "rollouts: [a.jsonl, b.jsonl]\nreward: [column:a, column:b]\nk: 3\nkeep-order: true\n"
        "global_std: false\nmin: {motion_score: 2}\ngroup_by: [uid, step]\nseed: 1\nclip: 5\n"
        "direct_num_workers: 5\nruntime_type_check: true\n"
    )
    line = "--reward column:c --top_k 1 --seed 0 --direct_num_workers 1"
    job = parse_job(["run", "--config", str(tmp_path / "job.yaml"), *line.split()])
    assert (job.files.rollouts, job.group.group_by) == ("a.jsonl,b.jsonl", ("uid", "step"))
    assert (job.write.keep_order, job.advantages.global_std, job.advantages.clip) == (
        True,
        False,
        5,
    )
    assert (job.read.min, job.score.reward) == ({"motion_score": 2}, ("column:c",))
    assert (job.select.ends, job.select.seed) == ((1, 0), 0)
    options = beam_options(job.beam_flags, ()).get_all_options()
    assert (options["direct_num_workers"], options["runtime_type_check"]) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --k two", "--k takes a whole number or 'all', not 'two'"),
        ("run --min_clarity nan", "--min_clarity takes a finite number"),
        ("run --min motion_score", "--min takes FIELD=NUMBER"),
        ("run --estimator grpo", "--estimator is one of flow_grpo, verl"),
        ("run --reward_memory 4", "such as 512MB"),
        ("run --encoding klingon", "not a known text encoding"),
        ("run --on_failure 1e300", "--on_failure must be between"),
        ("run --reward_weights -1e300", "--reward_weights must be between"),
        ("run --timeout", "expected one argument"),
        ("run --config absent.yaml", "cannot read --config absent.yaml"),
        ("prompts --k 2", "--k is a flag of rollsift run"),
        ("sift", "invalid choice"),
    ],
)
def test_a_bad_argument_is_named(line, message):
    with pytest.raises(UserError, match=message):
        parse_job(line.split())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--min_claritty", "1"], "no flag --min_claritty. Did you mean --min_clarity?"),
        (["--direct_num_worker=2"], "Did you mean --direct_num_workers?"),
        (["--direct_num_workers=many"], "invalid int value"),
        (["b.jsonl"], "'b.jsonl' belongs to no flag"),
    ],
)
def test_a_flag_that_beam_does_not_know_either_is_an_error(flags, message):
    with pytest.raises(UserError, match=message):
        beam_options(flags, ["min_clarity", "k"])


def test_the_direct_runner_is_the_one_that_downloads_nothing():
    assert (
        beam_options(["--runner", "DirectRunner"], ()).get_all_options()["runner"] == "FnApiRunner"
    )


def test_a_repeated_list_or_object_adds_up():
    line = (
        "run --group_by uid --group_by step,rank --reward math --reward_weights 1 --reward format "
        '--reward_weights 0.1 --reward_kwargs {"a":1} --reward_kwargs {"b":2}'
    )
    job = parse_job(line.split())
    assert (job.group.group_by, job.score.reward_weights) == (("uid", "step", "rank"), (1, 0.1))
    assert job.score.reward_kwargs == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reward: math\nreward: format", "sets reward twice"),
        ("top-k: 1\ntop_k: 2", "sets top_k twice"),
        ("output: 2024-13-01", "is not YAML"),
        ("reward_kwargs: {api_key: s3cret", "is not YAML.*line 1"),
        ("reward_kwargs: '{api_key: s3cret}'", "takes a JSON object.*character 2"),
    ],
)
def test_a_mistake_in_the_config_file_is_named_without_any_secret(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(UserError, match=message) as refusal:
        parse_job(["run", "--config", str(tmp_path / "job.yaml")])
    assert "s3cret" not in str(refusal.value)


def test_a_flag_before_the_command_is_told_where_to_go():
    with pytest.raises(UserError, match="the command comes first: rollsift prompts"):
        parse_job(["--output=out", "prompts", "--prompts=p.csv"])
