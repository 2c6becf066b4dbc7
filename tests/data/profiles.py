"""ICC colour profiles, put together from their numbers."""

import struct

import numpy as np


def profile(curve, primaries=(), space=b"RGB ", spare=0):
    """An ICC profile of one curve and three primaries, or of one curve for grey."""
    tags = {
        b"wtpt": b"XYZ \0\0\0\0" + fixed(0.9642, 1, 0.8249),
        b"junk": b"data" + bytes(4 + spare),
    }
    for name, primary in zip(b"rgb", primaries, strict=False):
        tags[b"%cXYZ" % name] = b"XYZ \0\0\0\0" + fixed(*primary)
    names = [b"rTRC", b"gTRC", b"bTRC"] if primaries else [b"kTRC"]
    return assembled(tags | dict.fromkeys(names, curve), space, b"mntr", b"XYZ ")


def assembled(tags, space, kind, connection):
    table, body, start = b"", b"", 132 + 12 * len(tags)
    for name, value in tags.items():
        table += name + struct.pack(">II", start + len(body), len(value))
        body += value + bytes(-len(value) % 4)
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x", start + len(body), 0x2100000, kind, space, connection, b"acsp"
    )
    return (
        header + fixed(0.9642, 1, 0.8249) + bytes(48) + struct.pack(">I", len(tags)) + table + body
    )


def fixed(*values):
    return b"".join(struct.pack(">i", round(value * 2**16)) for value in values)


def parametric(kind, *values):
    return b"para" + struct.pack(">4xH2x", kind) + fixed(*values)


def sampled(*values):
    return b"curv" + struct.pack(f">4xI{len(values)}H", len(values), *map(round, values))


def of_tables(space, channels):
    """A profile with a lookup table to Lab, in which each channel has a colour of its own."""
    corners = np.indices([2] * channels).reshape(channels, -1).T
    lab = [250, 128, 128] + corners @ [[-50, -30, -40], [-60, 50, 0], [-9, 0, 70], [-120, 0, 0]][
        :channels
    ]
    ramp = bytes(range(256))
    table = b"mft1" + struct.pack(">4x3Bx", channels, 3, 2) + fixed(*np.eye(3).ravel())
    table += ramp * channels + lab.astype(np.uint8).tobytes() + ramp * 3
    return assembled({b"A2B0": table}, space, b"prtr", b"Lab ")


SRGB = (0.43607, 0.22249, 0.01392), (0.38515, 0.71687, 0.09708), (0.14307, 0.06061, 0.7141)
P3 = (0.51512, 0.2412, -0.00105), (0.29198, 0.69225, 0.04189), (0.1571, 0.06657, 0.78407)
ADOBE = (0.60974, 0.31111, 0.01947), (0.20528, 0.62567, 0.06087), (0.14919, 0.06322, 0.74457)
SRGB_CURVE = parametric(3, 2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
STEPS = np.linspace(0, 1, 1024)
SRGB_TABLE = sampled(
    *65535 * np.where(STEPS < 0.04045, STEPS / 12.92, ((STEPS + 0.055) / 1.055) ** 2.4)
)
DISPLAY_P3 = profile(SRGB_CURVE, P3)
