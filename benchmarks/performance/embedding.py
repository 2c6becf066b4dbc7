"""Photos per second: enrolling and serving, beside the bare backbone in PyTorch and ONNX Runtime.

The catalogues and their exports stay in --out, so that the same command again only times them.
"""

import functools
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from absl import app, flags

import ca_keras as ca
from benchmarks import recording
from benchmarks.performance import embedding_peers
from benchmarks.performance.turns import Rival, Work, apart, use_onednn
from ca_keras import choices

BATCHES = [1, 16]
_PRODUCTS, _PHOTOS = 8, 4

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The grocery folder.", required=True)
flags.DEFINE_string("out", "runs/embedding", "The folder for the catalogues and the exports.")
flags.DEFINE_list("backbones", ["dinov2-small", choices.CATALOGUE_BACKBONE], "Which to time.")
flags.DEFINE_integer("rounds", 5, "Turns for each form.")
flags.DEFINE_float("seconds", 1.0, "The least length of a turn.")


def publish(backbone: str, folder: Path, photos: list[bytes]) -> None:
    """Builds and exports a small catalogue, unless that is done."""
    if not (folder / "served" / "1").exists():
        shutil.rmtree(folder, ignore_errors=True)
        examples = ca.Examples.from_arrays(photos, np.arange(len(photos)) // _PHOTOS)
        catalog = ca.Catalog.build(examples, folder / "catalog", backbone=backbone)
        ca.export(catalog, folder / "served")


def enrolling(folder: Path, scratch: Path, photos: list[bytes]) -> tuple[None, Work]:
    """`Catalog.add`, from files' bytes to the disk. A new ending keeps each out of the cache."""
    catalog = ca.Catalog(shutil.copytree(folder / "catalog", scratch / folder.name))
    endings = (str(number).encode() for number in itertools.count())

    def add(size: int) -> None:
        catalog.add(ca.Examples.from_arrays([p + next(endings) for p in photos[:size]], [0] * size))

    return None, {size: functools.partial(add, size) for size in BATCHES}


def serving(folder: Path, photos: list[bytes]) -> tuple[None, Work]:
    """The export's `serving_default`, from files' bytes to products, without a server."""
    import tensorflow as tf

    loaded = tf.saved_model.load(str(folder / "served" / "1"))

    def serve(size: int) -> None:
        answers = loaded.signatures["serving_default"](tf.constant(photos[:size]))
        assert answers["valid"].numpy().all()

    return None, {size: functools.partial(serve, size) for size in BATCHES}


def measure(backbone: str, photos: list[bytes], scratch: Path) -> dict[str, dict[int, list[float]]]:
    """Each form's photos per second, for each batch size, turn by turn."""
    exact, fast = (Path(FLAGS.out, backbone, form) for form in ("exact", "fast"))
    os.environ["CA_KERAS_CACHE"] = str(scratch / "cache")
    apart(publish, backbone, exact, photos)
    apart(publish, f"{backbone}:fast", fast, photos)
    rivals = {
        "enrolling": Rival(enrolling, exact, scratch, photos),
        "serving": Rival(serving, exact, photos),
        "pytorch": Rival(embedding_peers.pytorch, backbone, BATCHES),
        "fast enrolling": Rival(enrolling, fast, scratch, photos),
        "fast serving": Rival(serving, fast, photos),
        "onnx": Rival(embedding_peers.onnx_runtime, backbone, BATCHES, Path(FLAGS.out)),
    }
    for _, rival in itertools.product(range(FLAGS.rounds), rivals.values()):
        rival.take_turn(FLAGS.seconds)
    for rival in rivals.values():
        rival.end()
    return {
        name: {size: [round(size * r, 2) for r in rates] for size, rates in rival.rates.items()}
        for name, rival in rivals.items()
    }


def main(_: list[str]) -> None:
    use_onednn()
    folders = sorted({path.parent for path in Path(FLAGS.data, "train").rglob("*.jpg")})
    paths = (path for own in folders[:_PRODUCTS] for path in sorted(own.glob("*.jpg"))[:_PHOTOS])
    photos = [path.read_bytes() for path in paths]
    for backbone in FLAGS.backbones:
        with tempfile.TemporaryDirectory() as scratch:
            recording.record("embedding", backbone, measure(backbone, photos, Path(scratch)))


if __name__ == "__main__":
    app.run(main)
