"""Pictures of nothing: a covered lens, a wall, a blur. A photo that is like them is taken again."""

import keras
import numpy as np
from PIL import Image

from ca_keras.data.examples import Examples
from ca_keras.networks import embedding

# Each has a colour, a spread of slow changes around it, and a sensor's noise.
_LOOKS = (
    ((0, 0, 0), 0, 0),
    ((14, 12, 14), 3, 5),
    ((255, 255, 255), 0, 0),
    ((128, 128, 128), 0, 50),
    ((190, 70, 50), 10, 3),
    ((180, 175, 165), 12, 2),
    ((110, 120, 80), 40, 0),
    ((130, 110, 110), 50, 0),
)


def embedded(backbone: keras.Model) -> np.ndarray:
    """What a backbone makes of them."""
    height, width, channels = backbone.input_shape[1:]
    rng, pictures = np.random.RandomState(0), []
    for colour, spread, noise in _LOOKS:
        coarse = colour + spread * (rng.randn(3, 3, 1) + rng.randn(3, 3, 3) / 2)
        smooth = Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize((width, height))
        pictures.append(
            (np.asarray(smooth) + noise * rng.randn(height, width, 3)).clip(0, 255)[..., :channels]
        )
    examples = Examples.from_arrays(np.array(pictures, np.uint8), ["nothing"] * len(pictures))
    return embedding.embed_all(backbone, examples).features
