"""A GIF's first frame over white. TensorFlow's own op paints what is transparent black."""

import tensorflow as tf

from ca_keras.data.exif import byte_values, number

_EXTENSION, _CONTROL = 0x21, 0xF9
_SCREEN_BYTES, _FRAME_BYTES = 13, 10


def first_frame(data: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    """RGB pixels, from a copy of the file in which the transparent colour is an opaque white."""
    start, control = _first_frame(data, _SCREEN_BYTES + 3 * _colours(head[10]))
    frame, settings = byte_values(data, start, _FRAME_BYTES), byte_values(data, control + 3, 4)
    has_own = frame[9] >= 128
    index = settings[3]
    is_transparent = (control > 0) & tf.equal(settings[0] % 2, 1)
    is_listed = index < _colours(tf.where(has_own, frame[9], head[10]))
    entry = tf.where(has_own, start + _FRAME_BYTES, _SCREEN_BYTES) + 3 * index
    opaque = _overwritten(_overwritten(data, entry, b"\xff\xff\xff"), control + 3, b"\0")
    data = tf.where(is_transparent & is_listed, opaque, data)
    # A frame may cover only a part of the picture, and the op misplaces one that has an offset.
    data = _overwritten(data, start + 1, bytes(4))
    pixels = tf.io.decode_image(data, channels=3, expand_animations=False)
    offset, size = tf.unstack(number(tf.reshape(frame[1:9], [2, 2, 2]), True)[:, ::-1])
    spare = tf.maximum(number(tf.reshape(head[6:10], [2, 2]), True)[::-1] - size, 0)
    before = tf.minimum(offset, spare)
    margins = tf.concat([tf.stack([before, spare - before], 1), [[0, 0]]], 0)
    return 255 - tf.pad(255 - pixels[: size[0], : size[1]], margins)


def _colours(flags: tf.Tensor) -> tf.Tensor:
    """The length of the palette that follows a header with these flags."""
    return flags // 128 * tf.gather(tf.constant([2 << n for n in range(8)], tf.int64), flags % 8)


def _first_frame(data: tf.Tensor, start: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Walks the extensions. Returns where the frame starts, and its control block or 0."""

    def step(at: tf.Tensor, control: tf.Tensor, inside: tf.Tensor, pair: tf.Tensor) -> tuple:
        control = tf.where(~inside & tf.equal(pair[1], _CONTROL), at, control)
        at += tf.where(inside, pair[0] + 1, 2)
        return at, control, ~inside | (pair[0] > 0), byte_values(data, at, 2)

    return tf.while_loop(
        lambda at, control, inside, pair: inside | tf.equal(pair[0], _EXTENSION),
        step,
        (start, tf.constant(0, tf.int64), False, byte_values(data, start, 2)),
        maximum_iterations=2**16,
    )[:2]


def _overwritten(data: tf.Tensor, at: tf.Tensor, new: bytes) -> tf.Tensor:
    length = tf.strings.length(data)
    start = tf.cast(at, tf.int32)
    after = tf.strings.substr(data, tf.minimum(start + len(new), length), length)
    return tf.strings.join([tf.strings.substr(data, 0, start), new, after])
