"""Bodies to meta-train, and pretrained backbones."""
