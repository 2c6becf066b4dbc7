"""Writes SYNTHETIC recordings in the layout of `--dataset=calories`: stick figures, not people.

They exercise the video pipeline. No figure measured on them says anything about real video.
"""

from pathlib import Path

import numpy as np
from absl import app, flags
from PIL import Image, ImageDraw

# How far the limbs swing, and the kcal/min at a body mass index of 22.
ACTIVITIES = {"stand": (0.05, 1.5), "walk": (0.5, 4.0), "exercise": (1.2, 7.0)}


def write(folder: Path, people: int = 10, frames: int = 50, side: int = 64) -> None:
    """One recording per person, with `frames` frames of each activity."""
    rng = np.random.default_rng(0)
    for person in range(people):
        place = folder / f"synthetic-{person}" / "recording"
        place.mkdir(parents=True, exist_ok=True)
        bmi, economy = rng.uniform(18, 32), rng.uniform(0.8, 1.2)
        lines = ["path,kcal_per_min,activity,bmi"]
        for activity in rng.permutation(list(ACTIVITIES)):
            swing, cost = ACTIVITIES[activity]
            for frame in range(frames):
                angle = swing * np.sin(frame + rng.normal(0, 0.2))
                _figure(side, round(side * bmi / 250), angle).save(place / f"{len(lines)}.png")
                reading = cost * economy * bmi / 22 + rng.normal(0, 0.1)
                lines.append(f"{len(lines)}.png,{reading:.2f},{activity},{bmi:.1f}")
        (place / "readings.csv").write_text("\n".join(lines) + "\n")


def _figure(side: int, width: int, angle: float) -> Image.Image:
    image = Image.new("L", (side, side))
    pen, middle = ImageDraw.Draw(image), side / 2
    pen.line([(middle, 0.1 * side), (middle, 0.6 * side)], 255, width)
    for joint in (0.3 * side, 0.6 * side):
        for turn in (angle + 0.15, -angle - 0.15):
            end = middle + 0.3 * side * np.sin(turn), joint + 0.3 * side * np.cos(turn)
            pen.line([(middle, joint), end], 255, width // 2)
    return image


if __name__ == "__main__":
    out = flags.DEFINE_string("out", "runs/synthetic-silhouettes", "The folder to write.")
    app.run(lambda _: write(Path(out.value)))
