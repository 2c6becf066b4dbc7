"""Mini-ImageNet, on the original split and on the split by superclass."""

import studies
from absl import app, flags

if __name__ == "__main__":
    studies.define_photo_flags(flags, "mini_imagenet")
    app.run(lambda _: studies.photo_study("mini_imagenet", flags.FLAGS))
