"""An image file's EXIF orientation and colour profile, found with ops that an export can hold."""

import tensorflow as tf

# This bounds what a PNG's profile can unpack to. Only one of lookup tables is larger.
MOST_PACKED_BYTES = 2**16
_MOST_SEGMENTS = 256
_MOST_ENTRIES = 512
_MOST_NAMESAKES = 16
_APP1, _APP2, _START_OF_SCAN, _ORIENTATION_TAG = 0xE1, 0xE2, 0xDA, 0x0112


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


def only_if(condition: tf.Tensor, otherwise: str) -> tf.control_dependencies:
    """Ops made inside fail with this reason unless the condition holds."""
    # The raw op, because tf.Assert wraps itself in a branch that costs more than the check.
    return tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[otherwise])])


def split(data: tf.Tensor, at: tf.Tensor | bytes, most: int = 1) -> tf.Tensor:
    """The pieces around the first `most` places where some bytes occur."""
    return tf.raw_ops.StringSplitV2(input=[data], sep=at, maxsplit=most).values


def holds(data: tf.Tensor, part: bytes) -> tf.Tensor:
    """Whether some bytes occur in the data."""
    return tf.size(split(data, part)) > 1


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
    pieces = tf.strings.join([split(data, name, _MOST_NAMESAKES)[1:], b"\0" * 16])
    # Some programs put JPEG's six-byte label before the block.
    blocks = tf.concat([tf.strings.substr(pieces, at, 2**30) for at in (gap, gap + 6)], 0)
    starts = tf.strings.substr(blocks, 0, 4)
    found = tf.where(tf.equal(starts, b"II*\0") | tf.equal(starts, b"MM\0*"))[:, 0]
    return tf.concat([tf.gather(blocks, found), [b""]], 0)[0]


def png_profile(data: tf.Tensor) -> tf.Tensor:
    """The colour profile in a PNG's chunk, or nothing."""
    pieces = split(data, b"iCCP")
    before = tf.strings.length(pieces[0])
    length = tf.cast(number(byte_values(data, tf.maximum(before - 4, 0), 4)) % 2**31, tf.int32)

    def unpacked() -> tf.Tensor:
        packed = split(tf.strings.substr(pieces[-1], 0, length), b"\0\0")[-1]  # After its name.
        with only_if(length <= MOST_PACKED_BYTES, "it has a colour profile of tables"):
            return tf.io.decode_compressed(tf.identity(packed), "ZLIB")

    is_chunk = (tf.size(pieces) > 1) & ~holds(pieces[0], b"IDAT")
    return tf.cond(is_chunk, unpacked, lambda: tf.constant(b""))


def webp_profile(data: tf.Tensor) -> tf.Tensor:
    """The colour profile in a WebP's second chunk, which is its only place, or nothing."""
    head = byte_values(data, 30, 8)
    is_there = tf.reduce_all(tf.equal(head[:4], list(b"ICCP")))
    length = tf.cast(number(head[4:], True) % 2**31, tf.int32) * tf.cast(is_there, tf.int32)
    return tf.strings.substr(data, tf.minimum(38, tf.strings.length(data)), length)


def jpeg_segments(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Walks to a JPEG's scan. Returns its EXIF block, its colour profile and the rest of it."""
    size = tf.strings.length(data)

    def step(at: tf.Tensor, head: tf.Tensor, exif: tf.Tensor, profile: tf.Tensor) -> tuple:
        length = tf.cast(number(head[2:4]), tf.int32)

        def body(marker: int, label: bytes, skipped: int) -> tf.Tensor:
            is_it = tf.equal(head[1], marker) & tf.reduce_all(
                tf.equal(head[4 : 4 + len(label)], list(label))
            )
            count = tf.where(is_it, tf.maximum(length - 2 - skipped, 0), 0)
            return tf.strings.substr(data, tf.minimum(at + 4 + skipped, size), count)

        exif = tf.where(tf.equal(exif, b""), body(_APP1, b"Exif\0\0", 6), exif)
        profile = tf.strings.join([profile, body(_APP2, b"ICC_PROFILE\0", 14)])
        is_fill_byte = tf.equal(head[1], 0xFF)
        after = at + tf.where(is_fill_byte, 1, 2 + length)
        return after, byte_values(data, after, 16), exif, profile

    at, _, exif, profile = tf.while_loop(
        lambda _, head, *found: tf.equal(head[0], 0xFF) & tf.not_equal(head[1], _START_OF_SCAN),
        step,
        (tf.constant(2), byte_values(data, 2, 16), tf.constant(b""), tf.constant(b"")),
        maximum_iterations=_MOST_SEGMENTS,
    )
    return exif, profile, tf.strings.substr(data, tf.minimum(at, size), size)
