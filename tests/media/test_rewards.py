"""Functions with the signatures of flow_grpo's, URSA's and VideoAlign's."""

import av
import numpy as np
import pytest
import torch

import rollsift as package
from rollsift.errors import UserError
from rollsift.trainer import ScoringPool
from tests.media.drawing import grey, png, write_files, write_tar, write_video
from tests.support import DEVICES, column, write_reward

THEIRS = """
    import time

    import torch

    def darkness(device):
        def fn(images, prompts, metadata):
            assert (images.dtype, images.shape[1], images.device) == (torch.float32, 3, device)
            assert [about["prompt"] for about in metadata] == prompts
            if "hang" in prompts:
                time.sleep(60)
            return 255 - 255 * images.mean((1, 2, 3)), {}
        return fn

    def wanted():
        def fn(images, prompts, metadata):
            return [float("colour" in about) + images.shape[3] for about in metadata], {}
        return fn

    def multi_score(device, score_dict):
        every = {"darkness": darkness(device), "wanted": wanted()}

        def fn(images, prompts, metadata, only_strict=True):
            found = {name: every[name](images, prompts, metadata)[0] for name in score_dict}
            total = sum(w * torch.as_tensor(found[n]).cpu() for n, w in score_dict.items())
            return {**found, "seen": [1] * len(images), "by_task": [], "avg": total}, {}
        return fn

    class Scorer:
        device = None

        def to(self, device):
            self.device = device

        def __call__(self, images, prompts, metadatas=None):
            assert images.device == self.device
            raw = images.mul(255).round().mean((1, 2, 3))
            return (raw / 10).tolist(), raw.tolist()
"""
VIDEO_ALIGN = """
    import av

    class Inference:
        def __init__(self, load_from_pretrained, step=-1):
            assert load_from_pretrained == "weights"

        def reward(self, video_paths, prompts, fps=None, use_norm=True):
            frames = [next(av.open(path).decode(video=0)) for path in video_paths]
            levels = [frame.to_image().getpixel((0, 0))[0] for frame in frames]
            return [{"VQ": n, "MQ": n % 4, "TA": 1, "Overall": n + n % 4 + 1} for n in levels]
"""


@pytest.fixture
def theirs(tmp_path):
    return write_reward(tmp_path, THEIRS)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_multi_score_gives_a_reward_for_each_name_whatever_the_sizes(theirs, device):
    weights = {"score_dict": {"darkness": 0.5, "wanted": 2}, "mean_over_frames": True}
    responses = [grey(55), np.full((8, 20, 3), 155, np.uint8), b"broken", [grey(5), grey(25)], None]
    with ScoringPool(f"{theirs}:multi_score", reward_kwargs=weights, device=device) as pool:
        found = pool.score(responses, prompts=list("abcde"))
        assert found.statuses == ["ok", "ok", "reward_error", "ok", "no_response"]
        assert found.rewards == pytest.approx([164, 90, None, 184, None], abs=1e-3)
        assert found.columns["reward_darkness"] == pytest.approx(
            [200, 100, None, 240, None], abs=1e-3
        )
        assert found.columns.keys() == {
            "reward_multi_score",
            "reward_darkness",
            "reward_wanted",
            "seen",
        }
        batch, about = torch.ones(2, 3, 4, 6), [{"prompt": "a", "colour": None}, {"prompt": "a"}]
        assert pool.score(batch, prompts=["a"] * 2, metadata=about).rewards == [14, 12]
        with pytest.raises(UserError, match="NCHW"):
            pool.score(batch[0])


@pytest.mark.slow
def test_the_import_of_torch_for_a_functions_tensors_is_no_part_of_a_call(tmp_path):
    source = """
        def bright(images, prompts, metadata):
            return images.mean((1, 2, 3)).tolist()
    """
    with ScoringPool(f"{write_reward(tmp_path, source)}:bright", timeout=0.5) as pool:
        assert pool.score([grey(255)], prompts=["a"]).rewards == [1]


@pytest.mark.slow
def test_a_call_that_hangs_costs_only_its_own_picture(theirs):
    with ScoringPool(f"{theirs}:darkness", timeout=1) as pool:
        found = pool.score([grey(0)] * 3, prompts=["a", "b", "hang"])
    assert found.statuses == ["ok", "ok", "reward_timeout"]


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_an_object_is_moved_to_the_device_and_its_raw_rewards_are_kept(theirs, device):
    with ScoringPool(f"{theirs}:Scorer", device=device) as pool:
        found = pool.score([grey(10), grey(30)], prompts=["a", "a"])
    assert (found.rewards, found.columns["raw_reward"]) == ([1, 3], [10, 30])


@pytest.mark.parametrize(
    ("function", "kwargs", "scores"),
    [
        (lambda frames: len(frames), {}, [1, 8]),
        (lambda frames: len(frames), {"frames": 3}, [1, 3]),
        (lambda prompt, image, bonus: image.width + len(prompt) + bonus, {}, [34, 36]),
        (lambda image, scale: {"w": image.width * scale, "n": 1}, {"scale": 2}, [65, 65]),
        # As in 0.1.0, these are no rewards of pictures.
        (lambda frames: lambda response: frames, {"frames": 3}, [3, 3]),
        (lambda image: lambda response: len(image), {"image": "python:3"}, [8, 8]),
    ],
)
def test_a_function_that_names_image_or_frames_gets_them_decoded(function, kwargs, scores):
    with ScoringPool(function, reward_kwargs=kwargs, num_processes=1) as pool:
        found = pool.score([grey(0), [grey(0)] * 20], prompts=["a", "bb"], bonus=[1, 2])
    assert found.rewards == scores


@pytest.mark.slow
def test_named_scores_are_weighted_and_normalised_apart_without_another_call(rollsift, tmp_path):
    levels = np.array([0, 101, 202, 43])
    files = {}
    for n, level in enumerate(levels.tolist()):
        files |= {
            f"{n}.mkv": write_video(tmp_path / "v.mkv", [grey(level)]).read_bytes(),
            f"{n}.txt": "a",
        }
    source = write_tar(tmp_path / "0.tar", files | {"x.mkv": png(0)[:30], "x.txt": "a"})
    reward = f"{write_reward(tmp_path, VIDEO_ALIGN)}:Inference"
    job = ("run", "--rollouts", source, "--reward", reward)
    job += ("--reward_kwargs", '{"load_from_pretrained": "weights"}')
    first = rollsift(*job)
    assert column(first.data, "reward") == (levels + levels % 4 + 1).tolist()
    assert "x.mkv" in first.rejects[0]["detail"]
    assert "    MQ: mean 1.5 of 4; weight 1\n" in first.out
    job += ("--reuse", first.folder)
    run = rollsift(*job, "--reward_weights", "VQ=1,MQ=3", "--estimator", "gdpo")
    assert run.manifest["reused"]["scores"] == {"Inference": 4}
    assert column(run.data, "reward") == (levels + 3 * (levels % 4)).tolist()
    quality, motion = ((x - x.mean()) / x.std(ddof=1) for x in (levels, levels % 4))
    both = quality + 3 * motion
    assert column(run.data, "advantage_MQ") == pytest.approx(motion, abs=1e-3)
    assert column(run.data, "advantage") == pytest.approx(both / both.std(ddof=1), abs=1e-3)
    run = rollsift(*job, "--estimator", "gdpo", "--on_failure", -500, "--k", "all")
    assert min(run.data, key=lambda row: row["advantage"])["reward_status"] == "reward_error"
    assert "are: Inference, MQ, TA, VQ" in rollsift(*job, "--reward_weights", "QV=1", status=2).err


def test_a_clip_in_memory_reaches_a_file_whole_and_a_nan_costs_only_its_row():
    def frames_in(video_paths, prompts):
        import av

        return [len(list(av.open(path).decode(video=0))) for path in video_paths]

    clips = torch.rand(2, 6, 3, 15, 17)
    clips[1, 2, 0, 0, 0] = torch.nan
    with ScoringPool(frames_in, num_processes=1) as pool:
        found = pool.score(clips, prompts=["a", "b"])
    assert (found.rewards, "not all finite" in found.details[1]) == ([6, None], True)


@pytest.mark.slow
def test_weights_by_name_take_rewards_and_the_entries_of_any():
    def graded(response):
        return {"score": 1, "style": len(response), "note": "x"}

    rows = [{"prompt": "p", "response": text, "stored": 10} for text in ("a", "bb")]
    rewards = {"f": graded, "stored": "column:stored"}
    result = package.run(rollouts=rows, reward=rewards, reward_weights={"stored": 2, "style": 0.5})
    assert result.manifest["reward"]["mean"] == 20.75
    assert result.manifest["rewards"]["f_style"]["part_of"] == "f"
    for weights in ("1,f=2", "f=1,f=2"):
        with pytest.raises(UserError, match="each weight once"):
            package.run(rollouts=rows, reward=rewards, reward_weights=weights)
    with pytest.raises(UserError, match="names stord"):
        package.run(rollouts=rows, reward="column:stored", reward_weights={"stord": 2})


@pytest.mark.slow
def test_media_root_serves_a_function_the_report_and_the_export(run, tmp_path):
    root = write_files(tmp_path / "root", {"a.png": png(1), "b.png": png(2)})
    rows = [{"prompt": "p", "image": name} for name in ("a.png", "b.png")]
    flags = ["--reward", "tests.media.drawing:brightness", "--export", "diffusion_dpo"]
    done = run(rows, *flags, "--reward_kwargs", f'{{"media_root": "{root}"}}')
    assert column(done.rows("export/diffusion_dpo"), "jpg_0") == [png(2)]
    assert (done.folder / "report.html").read_text().count("data:image/jpeg") == 2


@pytest.mark.slow
def test_clips_reach_a_function_of_tensors_whole_with_their_rate(tmp_path):
    def motion(images, prompts, metadata):
        if images.ndim == 4:
            return [-1] * len(images), {}
        about = {
            "fps": [m["fps"] for m in metadata],
            "shape": [str(images.shape[1:])] * len(images),
        }
        return images.diff(dim=1).abs().mean((1, 2, 3, 4)) * 255, about

    still, moving = [grey(100, (32, 16))] * 20, [grey(10 * n, (32, 16)) for n in range(20)]
    files = [
        write_video(tmp_path / f"{n}.mkv", c).read_bytes() for n, c in enumerate((still, moving))
    ]
    with ScoringPool(motion, num_processes=1) as pool:
        found = pool.score([*files, grey(0), moving[:5], b"broken"], prompts=list("abcde"))
        assert pool.score([moving], prompts=["a"], fps=[24]).columns["fps"] == [24]
    assert found.rewards == pytest.approx([0, 10, -1, 10, None], abs=1e-3)
    assert found.columns["fps"] == [8, 8, None, 16, None]
    assert found.columns["shape"][:2] == ["torch.Size([20, 3, 16, 32])"] * 2


@pytest.mark.slow
def test_a_reward_of_pictures_that_is_given_a_clip_names_the_option():
    def of_pictures(images, prompts):
        return images.permute(0, 2, 3, 1) if prompts == ["raises"] else images.mean((1, 2, 3))

    with ScoringPool(of_pictures, num_processes=1, max_failure_rate=1) as pool:
        for prompt in ("raises", "returns rows"):
            found = pool.score([[grey(0), grey(9)]], prompts=[prompt])
            assert (found.rewards, "mean_over_frames" in found.details[0]) == ([None], True)


@pytest.mark.slow
def test_animated_webps_are_clips_for_a_reward_of_files_and_for_the_pairs(rollsift, tmp_path):
    source = """
        import av

        def seconds(video_paths, prompts):
            return [av.open(path).duration / 1e6 for path in video_paths]
    """
    folder = write_files(tmp_path / "in", {"2.txt": "a", "4.txt": "a"})
    for n in (2, 4):
        rest = [grey(50 * level) for level in range(1, n)]
        grey(0).save(folder / f"{n}.webp", save_all=True, append_images=rest, duration=250)
    reward = f"{write_reward(tmp_path, source)}:seconds"
    run = rollsift("run", "--rollouts", folder, "--reward", reward, "--export", "diffusion_dpo")
    assert column(run.data, "reward") == [0.5, 1]
    clips = sorted((run.folder / "export").rglob("*.mp4"))
    assert [av.open(str(clip)).streams.video[0].frames for clip in clips] == [4, 2]
