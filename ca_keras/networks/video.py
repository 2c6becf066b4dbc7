"""ResNet-18 on each frame of a clip, then a temporal convolutional network."""

from collections.abc import Sequence

import keras
from keras import layers, ops

from ca_keras.errors import InputError

_TCN_BLOCKS, _TCN_CHANNELS, _TCN_DROPOUT = 4, 16, 0.2


def resnet18_tcn(input_shape: Sequence[int], filters: int = 64) -> keras.Model:
    """Maps `(frames, height, width, channels)` clips to the TCN's 16 features at the last frame.

    With 64 filters it has 11.2 million parameters. Frames go through the ResNet as one batch, so
    batch norm sees all frames of all clips. The TCN (Bai, Kolter and Koltun, 2018) sees 31 frames.
    """
    if len(input_shape) != 4:
        raise InputError(f"This network takes clips of frames, not shape {tuple(input_shape)}.")
    clips = keras.Input(input_shape)
    x = _convolve(ops.reshape(clips, (-1, *input_shape[1:])), filters, 7, 2)
    x = layers.MaxPooling2D(3, 2, "same")(layers.ReLU()(x))
    for stage in range(4):
        x = _residual(x, filters << stage, 2 if stage else 1)
        x = _residual(x, filters << stage, 1)
    x = ops.reshape(layers.GlobalAveragePooling2D()(x), (-1, input_shape[0], filters << 3))
    for block in range(_TCN_BLOCKS):
        x = _temporal(x, 2**block)
    return keras.Model(clips, layers.Cropping1D((input_shape[0] - 1, 0))(x), name="resnet18_tcn")


def _convolve(x: keras.KerasTensor, filters: int, size: int, stride: int) -> keras.KerasTensor:
    x = layers.Conv2D(filters, size, stride, "same", use_bias=False)(x)
    return layers.BatchNormalization(epsilon=1e-5)(x)


def _residual(x: keras.KerasTensor, filters: int, stride: int) -> keras.KerasTensor:
    y = _convolve(layers.ReLU()(_convolve(x, filters, 3, stride)), filters, 3, 1)
    shortcut = x if stride == 1 else _convolve(x, filters, 1, stride)
    return layers.ReLU()(layers.Add()([y, shortcut]))


def _temporal(x: keras.KerasTensor, dilation: int) -> keras.KerasTensor:
    y = x
    for _ in range(2):
        # A causal convolution of kernel 2 is a dense layer over now and `dilation` frames ago.
        earlier = layers.Cropping1D((0, dilation))(layers.ZeroPadding1D((dilation, 0))(y))
        y = layers.Dense(_TCN_CHANNELS, activation="relu")(layers.Concatenate()([earlier, y]))
        y = layers.Dropout(_TCN_DROPOUT)(y)
    shortcut = x if x.shape[-1] == _TCN_CHANNELS else layers.Dense(_TCN_CHANNELS)(x)
    return layers.ReLU()(layers.Add()([y, shortcut]))
