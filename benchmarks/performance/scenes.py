"""What a scene costs: the finder beside PyTorch, a scene beside its parts, and a huge photo.

The catalogue and its export stay in --out, so that the same command again only times them.
"""

import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from PIL import Image

import ca_keras as ca
from benchmarks import recording
from benchmarks.performance.turns import Rival, Work, apart, use_onednn

_SIDE, _HUGE = 768, (8000, 6000)

FLAGS = flags.FLAGS
flags.DEFINE_string("data", None, "The fridge folder.", required=True)
flags.DEFINE_string("out", "runs/scenes", "The folder for the catalogue and its export.")
flags.DEFINE_integer("rounds", 7, "Turns for each form.")


def publish(data: Path, out: Path) -> None:
    if not (out / "served" / "1").exists():
        examples = ca.read_examples(data / "boxes.csv").take(np.arange(45))
        ca.export(ca.Catalog.build(examples, out / "catalog", scenes=True), out / "served")


def ramps() -> np.ndarray:
    y, x = np.mgrid[:_SIDE, :_SIDE] / _SIDE
    return np.float32(np.stack([y, x, (np.sin(40 * x * y) + 1) / 2], axis=-1))[None]


def ours(out: Path, photo: bytes) -> tuple[Any, Work]:
    """The network alone, the whole scene, and just its finder and the answers for its crops."""
    import tensorflow as tf

    from ca_keras.data import decoding
    from ca_keras.recognition import scenes

    recogniser = ca.Catalog(out / "catalog").recogniser()
    finder, read = recogniser.finder, recogniser.scene_reader(5)
    network, pixels = tf.function(finder.network), decoding.decode_image(photo, finder.shape)
    # They take arguments, since TensorFlow would try to fold a graph of constants.
    find = tf.function(lambda own: finder(own, scenes.MOST_ITEMS)[0])
    answer, given = tf.function(lambda own: recogniser.answer(own, 5)), tf.constant(ramps())
    crops = decoding.decode_boxes(photo, find(pixels), recogniser.example_shape)[0]
    crops, file = tf.cast(crops, tf.float32) / 255, tf.constant(photo)
    work = {
        "network": lambda: network(given),
        "scene": lambda: read(file),
        "parts": lambda: (find(pixels), answer(crops)),
    }
    return (network(given)[0][0].numpy(), len(crops)), work


def pytorch() -> tuple[Any, Work]:
    """The same without the text tower, on pixels that are normalised already."""
    import torch
    import transformers

    name = "google/owlvit-base-patch32"
    model = transformers.OwlViTForObjectDetection.from_pretrained(name).eval()
    mean, deviation = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
    pixels = torch.tensor((ramps() - mean) / deviation).float().permute(0, 3, 1, 2).contiguous()
    prompts = torch.rand(1, 18, 512)

    def forward() -> np.ndarray:
        with torch.inference_mode():
            grid = model.image_embedder(pixels)[0]
            model.class_predictor(grid.flatten(1, 2), prompts)
            return model.box_predictor(grid.flatten(1, 2), grid)[0].numpy()

    middle, size = np.hsplit(forward(), 2)
    return np.hstack([middle - size / 2, middle + size / 2]), {"network": forward}


def peaks(out: Path, photos: list[bytes]) -> list[int]:
    """The export's peak megabytes after each photo."""
    import tensorflow as tf

    loaded, found = tf.saved_model.load(str(out / "served" / "1")), []
    for photo in photos:
        assert loaded.signatures["serve_scene"](tf.constant([photo]))["items"][0] > 0
        found.append(recording.megabytes("VmHWM"))
    return found


def main(_: list[str]) -> None:
    use_onednn()
    data, out, huge = Path(FLAGS.data), Path(FLAGS.out), io.BytesIO()
    apart(publish, data, out)
    photo = min((data / "test").iterdir())
    sideways = Image.Exif()
    sideways[0x0112] = 6
    Image.open(photo).rotate(90, expand=True).resize(_HUGE).save(huge, "JPEG", exif=sideways)
    megabytes = apart(peaks, out, [photo.read_bytes(), huge.getvalue()])
    rivals = Rival(ours, out, photo.read_bytes()), Rival(pytorch)
    for _, rival in itertools.product(range(FLAGS.rounds), rivals):
        rival.take_turn(3.0)
    for rival in rivals:
        rival.end()
    (boxes, crops), rates = (
        rivals[0].report,
        rivals[0].rates | {"pytorch": rivals[1].rates["network"]},
    )
    entry = {
        "seconds": {name: [round(1 / rate, 3) for rate in own] for name, own in rates.items()},
        "crops": crops,
        "largest_difference": float(np.abs(boxes - rivals[1].report).max()),
        "megabytes": megabytes,
    }
    recording.record("scene_cost", "fridge", entry)


if __name__ == "__main__":
    app.run(main)
