"""CUB's birds, on the usual split and on the split by primary colour or another attribute."""

import studies
from absl import app, flags

# Table 3 of Perrett et al., without and with their adversary.
PAPER = {
    ("maml", "class", 1): "42.5/42.6",
    ("maml", "class", 5): "56.1/55.9",
    ("maml", "context", 1): "37.7/40.3",
    ("maml", "context", 5): "54.7/57.5",
    ("maml++", "class", 1): "38.7/38.0",
    ("maml++", "class", 5): "57.2/58.4",
    ("maml++", "context", 1): "42.2/43.3",
    ("maml++", "context", 5): "56.7/57.9",
}

if __name__ == "__main__":
    studies.define_photo_flags(flags, "cub")
    flags.DEFINE_string("context", None, "An attribute group. By default primary_color.")
    app.run(lambda _: studies.photo_study("cub", flags.FLAGS, PAPER))
