"""EXIF orientation, read and applied with TensorFlow ops so that it works inside an export."""

import tensorflow as tf

_MOST_SEGMENTS = 256
_MOST_ENTRIES = 512
_MOST_NAMESAKES = 16
_APP1, _START_OF_SCAN, _ORIENTATION_TAG = 0xE1, 0xDA, 0x0112


def byte_values(data: tf.Tensor, start: tf.Tensor | int, count: int) -> tf.Tensor:
    """`count` bytes from `start` as int64, with zeros past the end of the data."""
    start = tf.minimum(tf.cast(start, tf.int32), tf.strings.length(data))
    piece = tf.strings.join([tf.strings.substr(data, start, count), b"\0" * count])
    values = tf.io.decode_raw(tf.strings.substr(piece, 0, count), tf.uint8)
    return tf.cast(tf.reshape(values, [count]), tf.int64)


def number(values: tf.Tensor, little_endian: tf.Tensor | bool = False) -> tf.Tensor:
    """The unsigned integers whose bytes lie along the last axis."""
    places = [256**place for place in range(values.shape[-1])]
    # Reversed here, since TensorFlow's graph optimiser fails on a small constant's reversed slice.
    rising, falling = (tf.constant(order, tf.int64) for order in (places, places[::-1]))
    return tf.reduce_sum(values * tf.where(little_endian, rising, falling), axis=-1)


def orientation(tiff: tf.Tensor) -> tf.Tensor:
    """The orientation, 1 to 8, in an EXIF block. It is 1 where the tag is absent or malformed."""
    header = byte_values(tiff, 0, 8)
    little = tf.equal(header[0], ord("I"))
    directory = tf.minimum(number(header[4:], little), 2**30)
    table = byte_values(tiff, directory, 2 + 12 * _MOST_ENTRIES)
    entries = tf.reshape(table[2:], [_MOST_ENTRIES, 12])
    listed = tf.range(_MOST_ENTRIES, dtype=tf.int64) < number(table[:2], little)
    tagged = listed & tf.equal(number(entries[:, :2], little), _ORIENTATION_TAG)
    value = tf.reduce_max(tf.where(tagged, number(entries[:, 8:10], little), 0))
    return tf.where((value >= 1) & (value <= 8), tf.cast(value, tf.int32), 1)


def upright(image: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
    """Turns and mirrors a `[height, width, channels]` image as its orientation asks."""
    image = tf.transpose(image, tf.where(turn >= 5, [1, 0, 2], [0, 1, 2]))
    # One row per orientation: whether to reverse the rows, and whether the columns.
    flips = tf.constant([[0, 0], [0, 1], [1, 1], [1, 0]] * 2)[turn - 1]
    return tf.reverse(image, tf.where(flips > 0)[:, 0])


def chunk_block(data: tf.Tensor, name: bytes, gap: int) -> tf.Tensor:
    """The EXIF block that starts `gap` bytes after the name of a PNG's or WebP's chunk, or nothing.

    The chunk may lie behind thousands of others, so it is searched for and told by its signature.
    """
    pieces = tf.raw_ops.StringSplitV2(input=[data], sep=name, maxsplit=_MOST_NAMESAKES).values[1:]
    pieces = tf.strings.join([pieces, b"\0" * 16])
    # Some programs put JPEG's six-byte label before the block.
    blocks = tf.concat([tf.strings.substr(pieces, at, 2**30) for at in (gap, gap + 6)], 0)
    starts = tf.strings.substr(blocks, 0, 4)
    found = tf.where(tf.equal(starts, b"II*\0") | tf.equal(starts, b"MM\0*"))[:, 0]
    return tf.concat([tf.gather(blocks, found), [b""]], 0)[0]


def jpeg_block(data: tf.Tensor) -> tf.Tensor:
    """Walks the JPEG's segments to the Exif one and returns its TIFF block, or nothing."""

    def is_exif(head: tf.Tensor) -> tf.Tensor:
        return tf.equal(head[1], _APP1) & tf.reduce_all(tf.equal(head[4:], list(b"Exif\0\0")))

    def before_exif(_: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
        return tf.equal(head[0], 0xFF) & tf.not_equal(head[1], _START_OF_SCAN) & ~is_exif(head)

    def skip(position: tf.Tensor, head: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        is_fill_byte = tf.equal(head[1], 0xFF)
        position += tf.where(is_fill_byte, 1, 2 + tf.cast(number(head[2:4]), tf.int32))
        return position, byte_values(data, position, 10)

    position, head = tf.while_loop(
        before_exif,
        skip,
        (tf.constant(2), byte_values(data, 2, 10)),
        maximum_iterations=_MOST_SEGMENTS,
    )
    length = tf.where(is_exif(head), tf.cast(number(head[2:4]), tf.int32) - 8, 0)
    start = tf.minimum(position + 10, tf.strings.length(data))
    return tf.strings.substr(data, start, tf.maximum(length, 0))
