"""Stands in for a video model: draws four clips for each caption, of which the first is right.

python examples/draw_clips.py examples/recipes/shapes.csv out/clips
"""

import argparse
import csv
from pathlib import Path

import av
from PIL import Image, ImageDraw

SIDES = {"circle": 60, "square": 4, "triangle": 3}


def draw(path: Path, colour: str, shape: str) -> None:
    with av.open(str(path), "w") as clip:
        stream = clip.add_stream("libx264", rate=8, width=256, height=192)
        for step in range(16):
            frame = Image.new("RGB", (256, 192), "white")
            ImageDraw.Draw(frame).regular_polygon(
                (70 + 8 * step, 96, 60), SIDES[shape], fill=colour
            )
            clip.mux(stream.encode(av.VideoFrame.from_image(frame)))
        clip.mux(stream.encode(None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("captions", type=Path, help="in Koala's columns, such as 'A red circle'")
    parser.add_argument("folder", type=Path)
    flags = parser.parse_args()
    flags.folder.mkdir(parents=True, exist_ok=True)
    for row in csv.DictReader(flags.captions.read_text().splitlines()):
        _, colour, shape, *_ = row["caption"].split()
        other = next(name for name in SIDES if name != shape)
        tries = [(colour, shape), (colour, other), ("orange", shape), ("orange", other)]
        for number, drawn in enumerate(tries):
            draw(flags.folder / f"{row['videoID']}-{number}.mp4", *drawn)


if __name__ == "__main__":
    main()
