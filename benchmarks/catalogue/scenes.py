"""Finding and naming the products in whole photos: on racks, in a fridge, and among clutter.

Each result is recorded as it comes, and the same command again goes on with the rest.
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image

import ca_keras as ca
from benchmarks import recording
from benchmarks.catalogue import protocols
from ca_keras.data import images

Entries = Iterator[tuple[str, dict[str, Any]]]
_FRAMED_PRODUCTS, _SIDE, _CELLS = 60, 1200, 3

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "Holds racks, fridge, covers and mini_imagenet.", required=True)
flags.DEFINE_enum("half", "report", ["tune", "report"], "Every second rack, from the 1st or 2nd.")
flags.DEFINE_list("protocols", ["boxed", "unboxed", "fridge", "clutter"], "Which to run.")

backbone = functools.cache(lambda: ca.load_backbone("siglip2-base+dinov2-small"))


def built(examples: ca.Examples, folder: Path, **options: Any) -> ca.Catalog:
    return ca.Catalog.build(examples, folder, backbone=backbone(), scenes=True, **options)


def is_done(key: str) -> bool:
    return key in recording.read("scenes")


def of_scenes(catalog: ca.Catalog, examples: ca.Examples) -> dict[str, Any]:
    """For each scene, its counts and its items' scores, which are negative for false boxes."""
    found = catalog.evaluate(examples, scene=True)
    by_scene = {}
    for file, own in found.pop("by_scene").items():
        scores = np.where(own.pop("is_true"), 1, -1) * own.pop("box_scores")
        by_scene[Path(file).stem] = {**own, "scores": " ".join(map(str, scores))}
    return {**found, "by_scene": by_scene}


def boxed(data: Path, scratch: Path) -> Entries:
    """Each rack is asked about, with the boxes of all others enrolled."""
    paths, labels, racks = protocols.racks(data)
    for rack in np.unique(racks)[FLAGS.half == "report" :: 2]:
        if not is_done(key := f"{FLAGS.half}, boxed, {rack}"):
            known, fresh = (
                ca.Examples.from_arrays(paths[own].tolist(), labels[own])
                for own in (racks != rack, racks == rack)
            )
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                yield key, of_scenes(built(known, Path(folder)), fresh)


def unboxed(data: Path, scratch: Path) -> Entries:
    """Two framed photos of some products of the other half of the racks, as files of their own."""
    paths, labels, racks = protocols.racks(data)
    is_asked = np.isin(racks, np.unique(racks)[FLAGS.half == "report" :: 2])
    if not is_done(key := f"{FLAGS.half}, unboxed"):
        products, counts = np.unique(labels[~is_asked], return_counts=True)
        chosen = np.random.default_rng(0).permutation(products[counts > 1])[:_FRAMED_PRODUCTS]
        rows = np.concatenate([np.flatnonzero(~is_asked & (labels == p))[[0, -1]] for p in chosen])
        framed = ca.Examples.from_arrays(
            [images.content(str(p)) for p in paths[rows]], labels[rows]
        )
        fresh = ca.Examples.from_arrays(paths[is_asked].tolist(), labels[is_asked])
        yield key, of_scenes(built(framed, scratch / "unboxed"), fresh)


def fridge(data: Path, scratch: Path) -> Entries:
    """The first five boxes of each item are enrolled."""
    if not is_done("fridge"):
        examples = ca.read_examples(data / "fridge" / "boxes.csv")
        train = examples.take(examples.parts == "train")
        five = [np.flatnonzero(train.labels == label)[:5] for label in np.unique(train.labels)]
        catalog = built(train.take(np.sort(np.concatenate(five))), scratch / "fridge")
        yield "fridge", of_scenes(catalog, examples)


def pasted(photo: Path, clutter: list[Path], to: Path, rng: np.random.Generator) -> Path:
    """The photo at a third of the scene's side, near one of its corners, on a grid of others."""
    scene, cell = Image.new("RGB", (_SIDE, _SIDE)), _SIDE // _CELLS
    for place, row in enumerate(rng.choice(len(clutter), _CELLS**2)):
        scene.paste(
            Image.open(clutter[row]).resize((cell, cell)), [cell * n for n in divmod(place, _CELLS)]
        )
    picture = Image.open(photo)
    picture = picture.resize([cell * side // max(picture.size) for side in picture.size])
    gaps, spare = rng.integers(cell // 4, size=2), _SIDE - np.array(picture.size)
    scene.paste(picture, np.where(rng.random(2) < 0.5, gaps, spare - gaps).tolist())
    scene.save(to, quality=95)
    return to


def clutter(data: Path, scratch: Path) -> Entries:
    """One camera's covers, framed and pasted. Those then calibrate it for photos of no product."""
    if is_done("clutter"):
        return
    stock, others = protocols.listed(data / "covers", "reference")
    catalog, rng = built(protocols.examples(stock), scratch / "covers"), np.random.default_rng(0)
    framed = [photo for photo in others if photo.context == "droid"]
    things = sorted((data / "mini_imagenet" / "images").iterdir())
    scenes = [
        photo._replace(path=pasted(photo.path, things[1::2], scratch / f"{row}.jpg", rng))
        for row, photo in enumerate(framed)
    ]
    right = {
        name: [
            own["accuracy"]
            for own in catalog.evaluate(protocols.examples(photos))["by_product"].values()
        ]
        for name, photos in (("framed", framed), ("whole", scenes))
    }
    by_scene = catalog.evaluate(protocols.examples(scenes), scene=True)["by_scene"]
    by_label = sorted(scenes, key=lambda photo: str(photo.product))
    right["found"] = [by_scene[str(photo.path)]["right"] for photo in by_label]
    yield "clutter", {name: "".join(str(int(x)) for x in own) for name, own in right.items()}
    calibration = catalog.calibrate(protocols.examples(scenes), 0.9, scene=True)
    rows = ca.predict(catalog, things[::100], scene=True)
    items = [item for row in rows for item in row["items"]]
    counts = {"items": len(items), **{k: sum(own[k] for own in items) for k in ("known", "accept")}}
    yield "nothing", {"photos": len(rows), **counts, "calibration": calibration}


def main(_: list[str]) -> None:
    known = {run.__name__: run for run in (boxed, unboxed, fridge, clutter)}
    for name in FLAGS.protocols:
        with tempfile.TemporaryDirectory() as scratch:
            for key, entry in known[name](Path(FLAGS.data), Path(scratch)):
                recording.record("scenes", key, entry)


if __name__ == "__main__":
    app.run(main)
