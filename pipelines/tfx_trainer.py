"""The module file for TFX's Trainer component. It does not import tfx.

Keys of `custom_config`:
    method: "maml" (the default), "maml++", "reptile" or "catalog".
    image_key, label_key, context: The features' keys. By default "image", "label" and "context".
    support: Labelled examples in any form that `read_examples` takes. A learner is adapted to
        them, and needs them. A catalogue enrols them besides the training examples.
    settings: Keywords for `train`, or for `Catalog.build`.
    top_k: How many classes an answer lists. By default 5.
"""

import posixpath
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf

import ca_keras as ca


def run_fn(fn_args: Any) -> None:
    """Learns from ExampleGen's training split, and writes the SavedModel that Pusher copies."""
    config = fn_args.custom_config or {}
    method, settings = config.get("method", "maml"), config.get("settings", {})
    keys = {name: config[name] for name in ("image_key", "label_key") if name in config}
    if method != "catalog" and "support" not in config:
        raise ca.InputError("A learner needs custom_config['support']: a few examples per class.")
    examples = ca.read_examples(fn_args.train_files, context=config.get("context", ()), **keys)
    support = [ca.read_examples(config["support"], **keys)] if "support" in config else []
    model: ca.Catalog | ca.Predictor
    with tempfile.TemporaryDirectory() as scratch:  # Runs and catalogues need a local folder.
        if method == "catalog":
            model = ca.Catalog.build(examples, scratch, **settings)
            for more in support:
                model.add(more)
        else:
            given = {"iterations": fn_args.train_steps or None, **settings}
            model = ca.train(examples, scratch, learner=method, **given).adapt(*support)
            tf.io.gfile.makedirs(fn_args.model_run_dir)
            for log in Path(scratch, "logs").iterdir():
                tf.io.gfile.copy(log, posixpath.join(fn_args.model_run_dir, log.name), True)
        options = {"top_k": config.get("top_k", 5), "image_key": keys.get("image_key", "image")}
        ca.export(model, fn_args.serving_model_dir, versioned=False, **options)
