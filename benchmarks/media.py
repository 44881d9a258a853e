"""Scoring pictures and clips with SigLIP, beside a plain DataLoader loop on the same cores."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.measure import measure, rollsift, scratch

MODEL = "google/siglip-base-patch16-224"
_GROUP, _FRAMES, _IN_A_BATCH = 8, 8, 16


def write_samples(folder: Path, count: int, of_clips: bool) -> None:
    """Pictures of 1,024 by 1,024, or clips of 81 frames at 832 by 480, as Wan 2.1 makes them."""
    folder.mkdir()
    chance = np.random.default_rng(0)
    for number in range(count):
        blotches = Image.fromarray(chance.integers(0, 255, (48, 48, 3), np.uint8))
        picture, path = (
            blotches.resize((1024, 1024), Image.Resampling.BICUBIC),
            folder / f"{number:05}",
        )
        path.with_suffix(".txt").write_text(f"blotches of colour, of the sort {number // _GROUP}")
        if not of_clips:
            picture.save(path.with_suffix(".png"), compress_level=1)
            continue
        with av.open(str(path.with_suffix(".mp4")), "w") as clip:
            stream = clip.add_stream("libx264", 16, {"preset": "veryfast"}, width=832, height=480)
            for step in range(81):
                frame = picture.crop((2 * step, step, 2 * step + 832, step + 480))
                clip.mux(stream.encode(av.VideoFrame.from_image(frame)))
            clip.mux(stream.encode(None))


class Samples:
    """As a user would write it."""

    def __init__(self, folder: Path, processor: Any) -> None:
        self.paths = sorted(path for path in folder.iterdir() if path.suffix != ".txt")
        self._processor = processor

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path = self.paths[index]
        if path.suffix == ".png":
            frames = [Image.open(path).convert("RGB")]
        else:
            with av.open(str(path)) as clip:
                total = clip.streams.video[0].frames
                wanted = {(2 * part + 1) * total // (2 * _FRAMES) for part in range(_FRAMES)}
                frames = [f.to_image() for n, f in enumerate(clip.decode(video=0)) if n in wanted]
        text = [path.with_suffix(".txt").read_text()]
        made = self._processor(text=text, images=frames, padding="max_length", return_tensors="pt")
        return made["input_ids"][0], made["pixel_values"]


def plain_loop(folder: Path, scores: Path) -> None:
    import torch
    import transformers

    from rollsift.machine import choose_device, cores

    device = choose_device("auto")
    model = transformers.AutoModel.from_pretrained(MODEL).to(device).eval()
    samples: Any = Samples(folder, transformers.AutoProcessor.from_pretrained(MODEL))
    size = _IN_A_BATCH // (_FRAMES if samples.paths[0].suffix == ".mp4" else 1)
    found = []
    with torch.inference_mode():
        for ids, pixels in torch.utils.data.DataLoader(samples, size, num_workers=cores()):
            output = model(input_ids=ids.to(device), pixel_values=pixels.flatten(0, 1).to(device))
            found += output.logits_per_image.view(len(ids), -1, len(ids)).mean(1).diag().tolist()
    scores.write_text(json.dumps(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=1024)
    parser.add_argument("--clips", type=int, default=128)
    parser.add_argument("--plain", nargs=2, type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain:
        return plain_loop(*arguments.plain)
    from huggingface_hub import snapshot_download

    snapshot_download(MODEL, allow_patterns=["*.json", "*.model", "*.safetensors"])
    print("| Samples | rollsift, s | The loop, s | Ratio | rollsift, GB | The loop, GB |")
    print("|---|---|---|---|---|---|")
    for name, count in (("pictures", arguments.pictures), ("clips", arguments.clips)):
        with scratch() as work:
            folder, out, scores = (work / each for each in (name, "out", "scores"))
            write_samples(folder, count, name == "clips")
            theirs = measure(
                [sys.executable, "-m", "benchmarks.media", "--plain", str(folder), str(scores)]
            )
            job = ("run", "--rollouts", folder, "--reward", f"model:{MODEL}", "--k", "all")
            ours = measure(rollsift(*job, "--output", out))
            found = pq.read_table(out / "data").sort_by("response")["reward"].to_numpy()
            if not np.allclose(found, json.loads(scores.read_text()), atol=1e-2):
                raise SystemExit(f"the scores of the {name} differ")
        times = f"{ours.seconds:.1f} | {theirs.seconds:.1f} | {ours.seconds / theirs.seconds:.2f}"
        peaks = f"{ours.peak_bytes / 1e9:.2f} | {theirs.peak_bytes / 1e9:.2f}"
        print(f"| {count:,} {name} | {times} | {peaks} |")


if __name__ == "__main__":
    main()
