"""The one image decoder. Training, prediction and exports all run these TensorFlow ops."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from ca_keras.data import colour, headers
from ca_keras.data.encoded import MAX_BYTES
from ca_keras.data.headers import byte_values, holds, number, only_if, split

MAX_PIXELS, MAX_JPEG_PIXELS = 120_000_000, 250_000_000
FORMATS = "JPEG, PNG, BMP, GIF or still WebP"
SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp"})

# A JPEG is decoded at 1/2, 1/4 or 1/8 of its size while this many times the target remain.
_JPEG_HEADROOM = 1.5
_WEBP_ANIMATION_FLAG = 0x02
_PNG_GREY, _PNG_RGB, _BMP_MASKED = 0, 2, 3
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
END_OF_JPEG = b"\xff\xd9"
# Bytes that a decoder skips after a whole scan, but paints where one is cut, even at a restart.
_SCRIBBLE = b"".join(
    bytes([*(n * 167 % 255 for n in range(64)), 0xFF, 0xD0 + restart]) for restart in range(8)
)
# Colours are converted before the image is shrunk, unless it has sides longer than this.
_SIDE_FOR_COLOURS = 1024
_ROWS_AT_ONCE = 4

Shape = tuple[int, ...]
Decoder = Callable[[tf.Tensor, Shape], tf.Tensor]


def decode_image(data: tf.Tensor, shape: Shape) -> tf.Tensor:
    """Turns an image file's bytes into upright `uint8` pixels of shape `(height, width, 1 or 3)`.

    The whole image is resized, without cropping. Transparency is laid over white, and colours
    become sRGB. An unreadable or too large file raises `tf.errors.InvalidArgumentError`.
    """
    stored, profile, orientation = _read(data, shape)
    size = tf.where(orientation >= 5, shape[1::-1], shape[:2])
    return _finished(headers.upright(_in_srgb(stored, profile, size), orientation), shape)


def decode_boxes(data: tf.Tensor, boxes: tf.Tensor, shape: Shape) -> tuple[tf.Tensor, tf.Tensor]:
    """Cuts `[boxes, 4]` edges, as shares of the upright photo, from it at its full resolution.

    Returns:
        What `decode_image` makes of each as a photo of its own, and its edges in whole pixels.
        One more row of edges is that of the whole photo.
    """
    stored, profile, orientation = _read(data, (MAX_PIXELS, MAX_PIXELS))
    step = tf.cond(
        tf.equal(tf.strings.substr(data, 0, len(_JPEG)), _JPEG),  # A huge one is read at half size.
        lambda: tf.where(tf.image.extract_jpeg_shape(data)[0] > tf.shape(stored)[0], 2, 1),
        lambda: 1,
    )
    stored = tf.cond(orientation > 1, lambda: headers.upright(stored, orientation), lambda: stored)
    size = tf.shape(stored)[1::-1]
    edges = tf.cast(tf.round(boxes * tf.cast(tf.tile(size, [2]), tf.float32)), tf.int32)
    starts = tf.clip_by_value(edges[:, :2], 0, size - 1)
    edges = tf.concat([starts, tf.clip_by_value(edges[:, 2:], starts + 1, size)], axis=1)

    @tf.autograph.experimental.do_not_convert
    def cut(own: tf.Tensor) -> tf.Tensor:
        return _finished(
            _in_srgb(stored[own[1] : own[3], own[0] : own[2]], profile, shape[:2]), shape
        )

    spec = tf.TensorSpec(shape, tf.uint8)
    crops = tf.map_fn(cut, edges, fn_output_signature=spec, parallel_iterations=1)
    return crops, step * tf.concat([edges, [tf.pad(size, [[2, 0]])]], axis=0)


def _read(data: tf.Tensor, shape: Shape) -> tuple[tf.Tensor, colour.Profile, tf.Tensor]:
    """The pixels as they are stored, at a scale that serves `shape`, their profile and turn."""
    head = byte_values(data, 0, 32)

    def starts(magic: bytes, offset: int = 0) -> tf.Tensor:
        return tf.reduce_all(tf.equal(head[offset : offset + len(magic)], list(magic)))

    def unknown() -> tf.Tensor:
        with only_if(tf.strings.length(data) < 0, f"it is not a {FORMATS} image"):
            return tf.identity(tf.zeros([1, 1, 3], tf.uint8))

    matches = [
        starts(_JPEG),
        starts(_PNG) & starts(b"IHDR", 12),
        starts(b"RIFF") & starts(b"WEBPVP8", 8),
        starts(b"BM"),
        starts(b"GIF8"),
        True,
    ]
    with only_if(tf.strings.length(data) <= MAX_BYTES, f"it exceeds {MAX_BYTES >> 20} MiB"):
        reader = tf.cast(tf.where(tf.stack(matches))[0, 0], tf.int32)
    nothing = tf.constant(b"")
    finders: list[Callable[[], tuple[tf.Tensor, ...]]] = [
        lambda: headers.jpeg_segments(data),
        lambda: (headers.chunk_block(data, b"eXIf", 0), headers.png_profile(data), nothing),
        lambda: (headers.chunk_block(data, b"EXIF", 4), headers.webp_profile(data), nothing),
        lambda: (nothing, nothing, nothing),
    ]
    exif, icc, scan = tf.switch_case(tf.minimum(reader, len(finders) - 1), finders)
    orientation = headers.orientation(exif)
    size = tf.where(orientation >= 5, shape[1::-1], shape[:2])
    readers: list[Callable[[], tf.Tensor]] = [
        lambda: read_whole_jpeg(data, size, holds(scan, END_OF_JPEG)),
        lambda: _read_png(data, head),
        lambda: _read_webp(data, head),
        lambda: _read_bmp(data, head),
        lambda: _read_gif(data, head),
        unknown,
    ]
    stored = tf.ensure_shape(tf.switch_case(reader, readers), [None, None, None])
    is_grey_png = tf.equal(reader, 1) & tf.equal(head[25] % 4, _PNG_GREY)
    channels = tf.cond(
        tf.equal(reader, 0),
        lambda: tf.image.extract_jpeg_shape(data)[2],
        lambda: tf.where(is_grey_png, 1, 3),
    )
    profile = colour.read_profile(icc, channels)
    with only_if(~profile.has_tables, "it has a colour profile of tables"):
        return tf.identity(stored), profile, orientation


def _in_srgb(stored: tf.Tensor, profile: colour.Profile, size: tf.Tensor | Shape) -> tf.Tensor:
    roomy = tf.minimum(tf.shape(stored)[:2], tf.maximum(size, _SIDE_FOR_COLOURS))
    flat = _flatten(stored, tf.where(profile.converts, roomy, size))
    return tf.cond(
        profile.converts, lambda: resize(colour.to_srgb(flat, profile), size), lambda: flat
    )


def shortest_decoder(files: Sequence[bytes]) -> Decoder:
    """`decode_image`, or just those of its steps that these files take.

    For small images, its choices between formats and orientations cost more than the decoding.
    """
    if all(map(_is_plain_jpeg, files)):
        return _decode_plain_jpeg
    return _decode_plain_png if all(map(_is_plain_png, files)) else decode_image


def _is_plain_jpeg(data: bytes) -> bool:
    is_whole = data.startswith(_JPEG) and data.endswith(END_OF_JPEG)
    return is_whole and b"Exif\0\0" not in data and b"ICC_PROFILE" not in data


def _is_plain_png(data: bytes) -> bool:
    """Whether it is opaque, upright, without a profile and within the cap."""
    if len(data) < 26 or not data.startswith(_PNG + b"\0\0\0\rIHDR"):
        return False
    pixels = int.from_bytes(data[16:20], "big") * int.from_bytes(data[20:24], "big")
    is_opaque = data[25] in (_PNG_GREY, _PNG_RGB) and b"tRNS" not in data
    return is_opaque and b"eXIf" not in data and b"iCCP" not in data and pixels <= MAX_PIXELS


def _decode_plain_png(data: tf.Tensor, shape: Shape) -> tf.Tensor:
    return _finished(resize(tf.io.decode_png(data, 0), shape[:2]), shape)


def _decode_plain_jpeg(data: tf.Tensor, shape: Shape) -> tf.Tensor:
    return _finished(resize(_read_jpeg(data, tf.constant(shape[:2])), shape[:2]), shape)


def _finished(pixels: tf.Tensor, shape: Shape) -> tf.Tensor:
    pixels = tf.ensure_shape(tf.broadcast_to(pixels, [*shape[:2], 3]), [*shape[:2], 3])
    if shape[2] == 1:
        pixels = tf.reduce_sum(pixels * [0.299, 0.587, 0.114], axis=-1, keepdims=True)
    return tf.cast(tf.round(tf.clip_by_value(pixels, 0, 255)), tf.uint8)


def resize(pixels: tf.Tensor, size: tf.Tensor | Shape) -> tf.Tensor:
    """Resizes as the decoder does. The result is `float32` and may overshoot its range a little."""
    return tf.image.resize(pixels, size, "bicubic", antialias=True)


def each_row(read: Callable[[tf.Tensor], Any], rows: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """Applies `read` to each of a batch of strings, on the CPU. Returns results and `valid` flags.

    A row on which `read` fails gets zeros, and leaves the other rows alone.
    """
    with tf.device("/CPU:0"):
        count = tf.size(rows, tf.int64)
        numbered = tf.data.Dataset.from_tensor_slices((tf.range(count), rows))
        attempt = tf.autograph.experimental.do_not_convert(lambda row, data: (row, read(data)))
        good = numbered.map(attempt, _ROWS_AT_ONCE).ignore_errors()
        zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), good.element_spec[1])
        # One spare row, so that a batch without a good row still yields an element.
        spare = tf.data.Dataset.from_tensors((count, zeros))
        found, values = good.concatenate(spare).batch(count + 1).get_single_element()
        position = tf.searchsorted(found, tf.range(count))
        valid = tf.equal(tf.gather(found, position), tf.range(count))
        position = tf.where(valid, position, tf.size(found) - 1)
        return tf.nest.map_structure(lambda own: tf.gather(own, position), values), valid


def _capped(data: tf.Tensor, *sides: tf.Tensor, most: int = MAX_PIXELS) -> tf.Tensor:
    """The data, usable only once the size in its header has passed the cap."""
    pixels = tf.reduce_prod(tf.cast(tf.stack(sides), tf.float64))
    with only_if(pixels <= most, f"it exceeds {most // 10**6} megapixels"):
        return tf.identity(data)


def read_whole_jpeg(data: tf.Tensor, size: tf.Tensor, has_end: tf.Tensor) -> tf.Tensor:
    """Reads one that lacks its end marker too, if no pixel depends on what would follow."""
    pixels = _read_jpeg(tf.strings.join([data, tf.where(has_end, b"", END_OF_JPEG)]), size)

    def checked() -> tf.Tensor:
        other = _read_jpeg(tf.strings.join([data, _SCRIBBLE + END_OF_JPEG]), size)
        with only_if(tf.reduce_all(tf.equal(pixels, other)), "it is damaged or cut short"):
            return tf.identity(pixels)

    return tf.cond(has_end, lambda: pixels, checked)


def _read_jpeg(data: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    stored = tf.image.extract_jpeg_shape(data)[:2]
    data = _capped(data, stored[0], stored[1], most=MAX_JPEG_PIXELS)
    spare = tf.reduce_min(tf.cast(stored / size, tf.float32)) / _JPEG_HEADROOM
    is_huge = tf.reduce_prod(tf.cast(stored, tf.int64)) > MAX_PIXELS
    spare = tf.maximum(spare, tf.where(is_huge, 2.0, 0.0))
    return tf.switch_case(
        tf.reduce_sum(tf.cast(spare >= [2.0, 4.0, 8.0], tf.int32)),
        [
            functools.partial(tf.io.decode_jpeg, data, 3, ratio, dct_method="INTEGER_ACCURATE")
            for ratio in (1, 2, 4, 8)
        ],
    )


def _read_png(data: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    data = _capped(data, number(head[16:20]), number(head[20:24]))
    # A colour key is a chunk of six bytes in an RGB image, and of two in a grey one.
    chunk = tf.where(tf.equal(head[25], _PNG_RGB), b"\0\0\0\6tRNS", b"\0\0\0\2tRNS")
    has_key = holds(data, chunk)
    # Otherwise its own channels: asked to add alpha to a 1-bit image, TensorFlow makes it 1 of 255.
    return tf.cond(has_key, lambda: tf.io.decode_png(data, 4), lambda: tf.io.decode_png(data, 0))


def _read_bmp(data: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    height = number(head[22:26], True)  # Signed: negative where rows run from the top.
    data = _capped(data, number(head[18:22], True), tf.minimum(height, 2**32 - height))
    # TensorFlow reads palette indices as grey levels, which is right only for the grey ramp.
    header = number(head[14:18], True)
    palette = tf.reshape(byte_values(data, 14 + header, 1024), [256, 4])
    is_grey = tf.reduce_all(tf.equal(palette[:, :3], tf.range(256, dtype=tf.int64)[:, None]))
    # It also takes the bytes for blue, green, red and alpha, whatever the header's masks say.
    masks = number(tf.reshape(byte_values(data, 54, 16), [4, 4]), True)
    depth, is_masked = head[28], tf.equal(head[30], _BMP_MASKED)
    is_plain = (depth >= 24) & (~is_masked | tf.equal(masks[0], 0xFF0000))
    refusal = "it is a BMP with a palette or an unusual layout; use PNG"
    with only_if(is_plain | (tf.equal(depth, 8) & is_grey), refusal):
        has_alpha = is_masked & (header >= 56) & (masks[3] > 0)
    return tf.cond(has_alpha, lambda: tf.io.decode_bmp(data, 4), lambda: tf.io.decode_bmp(data, 3))


def _read_gif(data: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    """TensorFlow's op paints black whatever the first frame leaves open, so it must leave none."""
    data = _capped(data, number(head[6:8], True), number(head[8:10], True))
    pieces = split(data, tf.strings.join([b",\0\0\0\0", tf.strings.substr(data, 6, 4)]))
    controls = split(pieces[0], b"!\xf9\4", 2)[1:]
    is_clear = byte_values(tf.strings.reduce_join(controls), 0, 1)[0] % 2 > 0
    is_covered = (tf.size(pieces) > 1) & (tf.size(controls) < 2) & ~is_clear
    with only_if(is_covered, "it is a GIF with transparency"):
        return tf.io.decode_image(tf.identity(data), channels=3, expand_animations=False)


def _read_webp(data: tf.Tensor, head: tf.Tensor) -> tf.Tensor:
    extended, lossless = tf.equal(head[15], ord("X")), tf.equal(head[15], ord("L"))
    packed = number(head[21:25], True)
    sides = tf.where(
        extended,
        number(tf.reshape(head[24:30], [2, 3]), True) + 1,
        tf.where(
            lossless,
            tf.stack([packed, packed // 2**14]) % 2**14 + 1,
            number(tf.reshape(head[26:30], [2, 2]), True) % 2**14,
        ),
    )
    animated = extended & tf.equal(head[20] // _WEBP_ANIMATION_FLAG % 2, 1)
    with only_if(~animated, "it is an animated WebP"):
        data = _capped(data, sides[0], sides[1])
    return tf.io.decode_image(data, channels=0, expand_animations=False)


def _flatten(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Resizes grey or RGB pixels, and lays those with alpha over a white ground."""

    def over_white() -> tf.Tensor:
        ink = tf.cast(255 - pixels[..., :-1], tf.uint16) * tf.cast(pixels[..., -1:], tf.uint16)
        return 255 - resize(ink, size) / 255

    has_alpha = tf.equal(tf.shape(pixels)[2] % 2, 0)
    return tf.cond(has_alpha, over_white, lambda: resize(pixels, size))
