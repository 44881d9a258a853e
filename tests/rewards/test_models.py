"""Reward models against calling the model directly. The slow tests download trained models."""

from types import SimpleNamespace

import pytest
import torch
import transformers

from rollsift.errors import UserError
from rollsift.media.files import Media, UnreadableFile
from rollsift.rewards.models.caller import _Batcher, with_float32_head
from rollsift.rewards.pool.dispatch import _Feeder
from rollsift.rewards.pool.worker import load
from rollsift.rewards.results import NOTES
from tests.media.drawing import drawing, write_video
from tests.rewards.calls import setup_for
from tests.support import by_response, column, write_jsonl

SIGLIP, MINILM = "google/siglip-base-patch16-224", "cross-encoder/ms-marco-MiniLM-L6-v2"
TINY = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def save_decoder(folder, tokenizer, kind=transformers.LlamaForSequenceClassification):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=9, num_labels=1, max_position_embeddings=32, initializer_range=0.5, **TINY
    )
    model = kind(config).eval()
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(tokenizer).save_pretrained(folder)
    return model


@pytest.mark.slow
def test_a_decoder_scores_a_padded_batch_as_it_scores_each_chat_alone(
    rollsift, tmp_path, tokenizer
):
    model = save_decoder(tmp_path / "rm", tokenizer)
    ids = {
        "one": [3],
        "two two three four": [4, 4, 5, 6],
        "four one": [6, 3],
        "two " * 40: [4] * 40,
    }
    rows = [{"prompt": "three", "response": response} for response in ids]
    run = rollsift(
        "run",
        "--rollouts",
        write_jsonl(tmp_path / "r.jsonl", rows),
        "--reward",
        f"model:{tmp_path / 'rm'}",
    )
    direct = {
        r: model(torch.tensor([[7, 5, 1, 8, *own, 1][:32]])).logits.item() for r, own in ids.items()
    }
    assert by_response(run.data, "reward_rm") == pytest.approx(direct, abs=1e-5)
    assert column(run.data, "truncated") == [False, False, False, True]
    assert "1 rollout: cut at the model's length" in run.out


@pytest.mark.parametrize("family", ["Llama", "Bert", "Roberta", "DistilBert", "CLIP", "Siglip"])
def test_a_bfloat16_models_scores_have_the_precision_of_float32(family):
    torch.manual_seed(0)
    text, inputs = {**TINY, "vocab_size": 9}, {"input_ids": torch.randint(3, 9, (8, 5))}
    config = getattr(transformers, f"{family}Config")
    if family in ("CLIP", "Siglip"):
        vision = {**TINY, "image_size": 16, "patch_size": 16}
        model = transformers.AutoModel.from_config(config(text_config=text, vision_config=vision))
        inputs["pixel_values"] = torch.rand(1, 3, 16, 16).bfloat16()
    else:
        config = config(**text, num_labels=1, pad_token_id=0)
        model = transformers.AutoModelForSequenceClassification.from_config(config)
    model = model.bfloat16().eval()
    coarse = model(**inputs)[0].float()
    fine = with_float32_head(model)(**inputs)[0]
    assert fine.dtype == torch.float32
    assert (fine != fine.bfloat16()).all()
    assert torch.allclose(fine, coarse, atol=0.05)


def test_a_model_that_is_saved_anew_in_its_folder_is_another_version(tmp_path):
    (reward,) = setup_for(f"model:{tmp_path}").rewards
    (tmp_path / "model.safetensors").write_text("a")
    before = reward.fingerprint(None, {})
    (tmp_path / "model.safetensors").write_text("bb")
    assert reward.fingerprint(None, {}) != before


def test_clip_scores_images_and_videos_and_loses_only_unreadable_rows(tmp_path, tokenizer):
    torch.manual_seed(0)
    text = {
        **TINY,
        "vocab_size": 9,
        "max_position_embeddings": 8,
        "eos_token_id": 1,
        "bos_token_id": 2,
    }
    config = transformers.CLIPConfig(
        text_config=text, vision_config={**TINY, "image_size": 32, "patch_size": 16}
    )
    model = transformers.CLIPModel(config).eval()
    pictures = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    processor = transformers.CLIPProcessor(
        pictures, transformers.AutoTokenizer.from_pretrained(tokenizer)
    )
    for part in (model, processor):
        part.save_pretrained(tmp_path / "clip")
    frames = [drawing(colour) for colour in ("red", "green", "blue")]
    frames[0].save(tmp_path / "a.png")
    write_video(tmp_path / "b.mkv", frames)
    (tmp_path / "c.mp4").write_text("no video")

    def direct(prompt, images):
        inputs = processor(text=[prompt], images=images, return_tensors="pt")
        return pytest.approx(model(**inputs).logits_per_image.mean().item(), abs=1e-4)

    setup = setup_for(f"model:{tmp_path / 'clip'}", reward_kwargs={"media_root": str(tmp_path)})
    prompts, files = (
        ["one <eos>", "one <eos>", "two three <eos>", "one <eos>"],
        ["a.png", "c.mp4", "b.mkv", "gone.png"],
    )
    call = load(setup.rewards[0], setup).call
    image, broken, video, gone = call(
        {"prompt_text": prompts, "media": [Media(path=name, root=str(tmp_path)) for name in files]}
    )
    (cut,) = call({"prompt_text": ["one " * 20], "media": [Media(path=str(tmp_path / "a.png"))]})
    assert NOTES not in image
    assert cut[NOTES] == ["its caption was cut to the model's 8 tokens (the column truncated)"]
    assert (image["score"], video["score"]) == (
        direct(prompts[0], frames[:1]),
        direct(prompts[2], frames),
    )
    assert isinstance(broken, UnreadableFile)
    assert "gone.png': No such file" in str(gone)


def test_a_batch_is_halved_until_it_fits_and_stays_that_size():
    batches = []

    def score(items):
        batches.append(len(items))
        if sum(item.size for item in items) > 20:
            torch.empty(1 << 60, dtype=torch.uint8)  # the allocator's own error
        return [item.size for item in items]

    scorer = SimpleNamespace(TAKES=None, prepare=lambda row: SimpleNamespace(**row), score=score)
    batcher = _Batcher(scorer, 80)
    assert batcher({"size": [10] * 8}) == [10] * 8
    assert batches == [8, 4, 2, 2, 2, 2]
    small, huge = batcher({"size": [1, 30]})
    assert (small, type(huge)) == (1, RuntimeError)


def test_a_model_that_gives_no_score_is_refused(tmp_path, tokenizer):
    save_decoder(tmp_path, tokenizer, transformers.LlamaForCausalLM)
    setup = setup_for(f"model:{tmp_path}")
    with pytest.raises(UserError, match="is a LlamaForCausalLM"):
        load(setup.rewards[0], setup)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("ForCausalLM", "ForSequenceClassification"))
    with pytest.raises(UserError, match=r"lacks the weights score\.weight"):
        load(setup.rewards[0], setup)


@pytest.mark.slow
def test_a_trained_classifier_is_loaded_once_and_agrees_with_a_direct_call(rollsift, tmp_path):
    answers = ["Paris is the capital of France.", "Bananas are yellow.", "It rains a lot. " * 30]
    rows = [
        {
            "prompt": f"What is the capital of France? ({n})",
            "response": answer,
            "filler": f"{n}" * 9000,
        }
        for n in range(40)
        for answer in answers
    ]
    loads = tmp_path / "loads"
    with pytest.MonkeyPatch.context() as patch:
        start = _Feeder._start_process
        patch.setattr(_Feeder, "_start_process", lambda feeder: loads.mkdir() or start(feeder))
        run = rollsift(
            "run",
            "--rollouts",
            write_jsonl(tmp_path / "r.jsonl", rows),
            "--reward",
            f"model:{MINILM}",
            "--device",
            "cpu",
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MINILM)
    direct = [
        model(**tokenizer(r["prompt"], r["response"], return_tensors="pt")).logits.item()
        for r in run.data
    ]
    assert column(run.data, "reward") == pytest.approx(direct, abs=1e-4)
    assert [row["advantage"] > 0 for row in run.data] == [True, False, False] * 40


@pytest.mark.slow
def test_a_trained_clip_style_model_ranks_rollouts_of_koala_captions(rollsift, tmp_path):
    (tmp_path / "koala.csv").write_text("videoID,caption\nv_1,a red circle on a white background\n")
    frames = {
        "red.png": [drawing("red")],
        "blue.png": [drawing("blue")],
        "both.mkv": [drawing("red"), drawing("blue")],
    }
    for name, images in frames.items():
        write_video(tmp_path / name, images) if len(images) > 1 else images[0].save(tmp_path / name)
    rows = [{"videoID": "v_1", "response": str(tmp_path / name)} for name in (*frames, "gone.mp4")]
    sources = (
        "--prompts",
        tmp_path / "koala.csv",
        "--rollouts",
        write_jsonl(tmp_path / "r.jsonl", rows),
    )
    run = rollsift("run", *sources, "--reward", f"model:{SIGLIP}")
    processor, model = (
        transformers.AutoProcessor.from_pretrained(SIGLIP),
        transformers.AutoModel.from_pretrained(SIGLIP),
    )
    how = {"text": [run.data[0]["prompt"]], "padding": "max_length", "return_tensors": "pt"}
    direct = [
        model(**processor(images=images, **how)).logits_per_image.mean().item()
        for images in frames.values()
    ]
    red, blue, both = column(run.data, "reward")
    assert [red, blue, both] == pytest.approx(direct, abs=1e-3)
    assert red > both > blue
    assert [(row["reason"], row["source_row"]) for row in run.rejects] == [("reward_error", 4)]


def test_a_folder_that_is_missing_is_not_looked_for_on_the_hub(tmp_path):
    setup = setup_for(f"model:{tmp_path / 'gone'}")
    with pytest.raises(UserError, match="gone does not exist"):
        load(setup.rewards[0], setup)


def test_a_models_folder_may_be_named_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert setup_for("model:~/rm").rewards[0].target == str(tmp_path / "rm")
