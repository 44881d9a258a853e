"""Stands in for an image or video model: draws four samples for each caption, the first one right.

python examples/draw_samples.py examples/shapes.csv samples          # sh_1-0.png and sh_1-0.txt
python examples/draw_samples.py examples/shapes.csv clips --clips    # sh_1-0.mp4
"""

import argparse
import csv
from pathlib import Path

import av
from PIL import Image, ImageDraw

SIDES = {"circle": 60, "square": 4, "triangle": 3}


def draw_frame(colour: str, shape: str, step: int = 8) -> Image.Image:
    frame = Image.new("RGB", (256, 192), "white")
    ImageDraw.Draw(frame).regular_polygon((70 + 8 * step, 96, 60), SIDES[shape], fill=colour)
    return frame


def write_clip(path: Path, colour: str, shape: str) -> None:
    with av.open(str(path), "w") as clip:
        stream = clip.add_stream("libx264", rate=8, width=256, height=192)
        for step in range(16):
            clip.mux(stream.encode(av.VideoFrame.from_image(draw_frame(colour, shape, step))))
        clip.mux(stream.encode(None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("captions", type=Path, help="in Koala's columns, such as 'A red circle'")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clips", action="store_true", help="draw clips, and not pictures")
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    for row in csv.DictReader(flags.captions.read_text().splitlines()):
        _, colour, shape, *_ = row["caption"].split()
        other = next(name for name in SIDES if name != shape)
        tries = [(colour, shape), (colour, other), ("orange", shape), ("orange", other)]
        for number, drawn in enumerate(tries):
            stem = flags.folder / f"{row['videoID']}-{number}"
            if flags.clips:
                write_clip(stem.with_suffix(".mp4"), *drawn)
            else:
                draw_frame(*drawn).save(stem.with_suffix(".png"))
                stem.with_suffix(".txt").write_text(row["caption"])


if __name__ == "__main__":
    main()
