"""Draw the example's pictures: sealing rings on a belt, half of them cracked or chipped.

python examples/rings/draw.py examples/rings/data/train.parquet --pictures 96 --seed 0
python examples/rings/draw.py examples/rings/data/val.parquet --pictures 40 --seed 1
"""

import argparse
import io
import math
import random

import pandas as pd
from PIL import Image, ImageDraw

SIDE = 256
QUESTION = "<image>Is this ring broken?"


def draw_ring(rng: random.Random, damaged: bool) -> bytes:
    """A PNG whose colours, sizes and scratches say nothing about the answer."""
    belt = tuple(rng.randint(30, 90) for _ in range(3))
    metal = rng.choice([(200, 200, 205), (215, 180, 90), (205, 140, 100), (165, 175, 185)])
    picture = Image.new("RGB", (SIDE, SIDE), belt)
    pen = ImageDraw.Draw(picture)
    for _ in range(rng.randint(0, 3)):
        pen.line([rng.uniform(0, SIDE) for _ in range(4)], tuple(shade + 25 for shade in belt), 2)
    radius = rng.uniform(70, 105)
    hole = radius * rng.uniform(0.3, 0.5)
    x, y = (rng.uniform(radius + 8, SIDE - radius - 8) for _ in range(2))

    def at(distance: float, angle: float) -> tuple[float, float]:
        return x + distance * math.cos(angle), y + distance * math.sin(angle)

    pen.circle((x, y), radius, metal)
    pen.circle((x, y), hole, belt)
    angle = rng.uniform(0, math.tau)
    if damaged and rng.random() < 0.5:
        crack = [at(hole - 2 + (radius - hole + 4) * n / 5, angle + rng.uniform(-0.12, 0.12)) for n in range(6)]
        pen.line(crack, belt, rng.randint(4, 7))
    elif damaged:
        width = rng.uniform(0.25, 0.45)
        tip = at(radius - (radius - hole) * rng.uniform(0.5, 0.8), angle)
        pen.polygon([tip, at(radius + 2, angle - width), at(radius + 12, angle), at(radius + 2, angle + width)], belt)
    png = io.BytesIO()
    picture.quantize().save(png, "PNG", optimize=True)
    return png.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("--pictures", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    rows = [
        {"problem": QUESTION, "images": [{"bytes": draw_ring(rng, answer == "yes"), "path": None}], "answer": answer}
        for answer in (("yes", "no")[index % 2] for index in range(arguments.pictures))
    ]
    pd.DataFrame(rows).to_parquet(arguments.out)


if __name__ == "__main__":
    main()
