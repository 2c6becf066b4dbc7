"""Mini-ImageNet, on the original split and on the split by superclass."""

import studies
from absl import app, flags

# Table 3 of Perrett et al., without and with their adversary.
PAPER = {
    ("maml", "class", 1): "48.3/48.3",
    ("maml", "class", 5): "64.3/64.2",
    ("maml", "context", 1): "41.1/43.3",
    ("maml", "context", 5): "56.5/59.5",
    ("maml++", "class", 1): "52.0/51.8",
    ("maml++", "class", 5): "68.1/68.1",
    ("maml++", "context", 1): "40.1/44.4",
    ("maml++", "context", 5): "60.1/61.5",
}

if __name__ == "__main__":
    studies.define_photo_flags(flags, "mini_imagenet")
    app.run(lambda _: studies.photo_study("mini_imagenet", flags.FLAGS, PAPER))
