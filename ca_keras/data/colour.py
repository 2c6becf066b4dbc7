"""ICC colour profiles of curves and a matrix, applied with TensorFlow ops so that exports can.

Display P3, Adobe RGB and ProPhoto RGB are of that kind. CMYK profiles hold lookup tables instead.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ca_keras.data.headers import byte_values, holds, number

# From sRGB's linear red, green and blue to the XYZ of profiles, whose white is D50.
_SRGB = np.array(
    [[0.43607, 0.22249, 0.01392], [0.38515, 0.71687, 0.09708], [0.14307, 0.06061, 0.71410]],
    np.float32,
)
# Profiles of sRGB differ this much: in the matrix, and in levels out of 255.
_MATRIX_SLACK, _CURVE_SLACK = 0.003, 2.5
_MOST_TAGS = 128
_LEVELS = np.arange(256, dtype=np.float32)


class Profile(NamedTuple):
    """What a profile asks for. If both flags are false, the pixels count as sRGB.

    Attributes:
        curves: `[3, 256]`, the linear light of each level of each channel.
        matrix: `[3, 3]`, from that light to sRGB's.
        converts: Whether `to_srgb` is needed.
        has_tables: Whether the profile is beyond `to_srgb`.
    """

    curves: tf.Tensor
    matrix: tf.Tensor
    converts: tf.Tensor
    has_tables: tf.Tensor


# A function of its own is traced once, and stored once in an export.
@tf.function(
    input_signature=[tf.TensorSpec([], tf.string), tf.TensorSpec([], tf.int32)], autograph=False
)
def read_profile(icc: tf.Tensor, channels: tf.Tensor) -> Profile:
    """Reads an image's profile. As in viewers, one for other channels than its own is ignored."""
    space = tf.gather([b"GRAY", b"", b"RGB ", b"CMYK"], channels - 1)
    header = tf.strings.join([icc, bytes(40)])
    parts = tf.strings.substr(header, [16, 36], [4, 4])
    no = tf.constant(False)
    return tf.cond(
        tf.reduce_all(tf.equal(parts, tf.stack([space, b"acsp"]))),
        lambda: _parsed(icc),
        lambda: Profile(tf.zeros([3, 256]), tf.zeros([3, 3]), no, no),
    )


def to_srgb(pixels: tf.Tensor, profile: Profile) -> tf.Tensor:
    """Converts `[height, width, 1 or 3]` levels from 0 to 255, clipping what sRGB cannot show."""
    levels = tf.cast(tf.round(tf.clip_by_value(pixels, 0, 255)), tf.int32)
    light = tf.gather(tf.reshape(profile.curves, [-1]), levels + tf.constant([0, 256, 512]))
    converted = tf.matmul(tf.reshape(light, [-1, 3]), profile.matrix)
    return _as_levels(tf.reshape(converted, tf.shape(light)))


def _as_levels(light: tf.Tensor) -> tf.Tensor:
    light = tf.clip_by_value(light, 0, 1)
    return 255 * tf.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _parsed(icc: tf.Tensor) -> Profile:
    start = byte_values(icc, 0, 132 + 12 * _MOST_TAGS)
    tags = number(tf.reshape(start[132:], [_MOST_TAGS, 3, 4]))
    is_grey = tf.equal(start[16], ord("G"))
    codes = np.frombuffer(b"kTRCrTRCgTRCbTRCrXYZgXYZbXYZ", ">u4").astype(np.int64)
    wanted = tf.where(is_grey, codes[:1], codes[1:])
    is_listed = tf.range(_MOST_TAGS, dtype=tf.int64) < number(start[128:132])
    found = tf.equal(tags[:, 0], wanted[:, None]) & is_listed
    offsets = tf.reduce_max(tf.cast(found, tf.int64) * tags[:, 1], axis=1)
    is_inside = (offsets > 0) & (offsets < tf.cast(tf.strings.length(icc), tf.int64))
    has_matrix = tf.reduce_all(is_inside) & tf.equal(start[20], ord("X"))
    offsets *= tf.cast(is_inside, tf.int64)
    curves = tf.map_fn(lambda at: _curve(icc, at), offsets[:3], fn_output_signature=tf.float32)
    primaries = tf.stack([_fixed(icc, offsets[channel] + 8, 3) for channel in range(3, 6)])
    matrix = tf.where(is_grey, tf.eye(3), tf.matmul(primaries, np.linalg.inv(_SRGB)))
    is_srgb = tf.reduce_all(tf.abs(matrix - tf.eye(3)) < _MATRIX_SLACK) & tf.reduce_all(
        tf.abs(_as_levels(curves) - _LEVELS) < _CURVE_SLACK
    )
    # The ICC's own version 4 profiles of sRGB have tables too, and are known by their names.
    is_named_srgb = holds(icc, b"sRGB") | holds(icc, "sRGB".encode("utf-16-be"))
    is_other = tf.equal(start[16], ord("C")) | ~is_named_srgb
    return Profile(curves, matrix, has_matrix & ~is_srgb, ~has_matrix & is_other)


def _curve(icc: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    """The linear light of each level, by a `curv` or a `para` tag (ICC.1:2022, 10.6 and 10.18)."""
    head, x = byte_values(icc, at, 14), tf.constant(_LEVELS / 255)
    count = tf.cast(tf.minimum(number(head[8:12]), 2**16), tf.int32)

    def sampled() -> tf.Tensor:
        data = tf.strings.substr(icc, tf.cast(at, tf.int32) + 12, 2 * count)
        table = tf.cast(tf.io.decode_raw(data, tf.uint16, little_endian=False), tf.float32) / 65535
        place = x * tf.cast(tf.size(table) - 1, tf.float32)
        below, above = (
            tf.gather(table, tf.cast(f(place), tf.int32)) for f in (tf.floor, tf.math.ceil)
        )
        return below + (above - below) * (place % 1)

    def power() -> tf.Tensor:
        return x ** tf.where(count > 0, tf.cast(number(head[12:14]), tf.float32) / 256, 1.0)

    def parametric() -> tf.Tensor:
        g, a, b, c, d, e, f = tf.unstack(_fixed(icc, at + 12, 7))
        bent = tf.maximum(a * x + b, 0) ** g
        joined = tf.where(x >= d, bent, c * x), tf.where(x >= d, bent + e, c * x + f)
        return tf.gather(tf.stack([x**g, bent, bent + c, *joined]), tf.minimum(head[9], 4))

    kind = tf.where(tf.equal(head[0], ord("p")), 0, tf.where(count > 1, 1, 2))
    curve = tf.reshape(tf.switch_case(kind, [parametric, sampled, power]), [256])
    return tf.where(tf.math.is_finite(curve), curve, 0.0)


def _fixed(icc: tf.Tensor, at: tf.Tensor, count: int) -> tf.Tensor:
    """Signed numbers with 16 bits before the point and 16 after."""
    raw = number(tf.reshape(byte_values(icc, at, 4 * count), [count, 4]))
    return tf.cast((raw + 2**31) % 2**32 - 2**31, tf.float32) / 2**16
