"""CUB's birds, on the usual split and on the split by primary colour or another attribute."""

import studies
from absl import app, flags

if __name__ == "__main__":
    studies.define_photo_flags(flags, "cub")
    flags.DEFINE_string("context", None, "An attribute group. By default primary_color.")
    app.run(lambda _: studies.photo_study("cub", flags.FLAGS))
