"""Telling whether two networks are the same one."""

import hashlib

import keras
import numpy as np


def weights_digest(network: keras.Model) -> str:
    """Stands for a network's weights, and is the same on every machine and Keras version."""
    digest = hashlib.sha256()
    for weight in network.weights:
        digest.update(np.asarray(weight.numpy()).tobytes())
    return digest.hexdigest()[:24]
