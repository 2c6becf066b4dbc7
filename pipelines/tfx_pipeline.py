"""A TFX pipeline from labelled photos to a pushed model, run on this machine. See docs/tfx.md.

    python pipelines/tfx_pipeline.py --train=photos --eval=held_back --root=pipeline

Each run trains a model, and pushes it to ROOT/served unless it is worse than the last blessed one.
"""

import json
import logging
import os
from pathlib import Path
from typing import Any

from absl import app, flags
from tfx import v1 as tfx

import ca_keras as ca

FLAGS: Any = flags.FLAGS
SPLITS = "train", "eval"
# Beam's default runner would download a program of its own.
BEAM = ["--runner=FnApiRunner"]


def create(
    records: Path,
    root: Path,
    custom_config: dict[str, Any],
    eval_config: Any,
    *,
    train_steps: int = 0,
    warm_start: bool = False,
) -> tfx.dsl.Pipeline:
    """The pipeline over the gzipped TFRecords in `records/train` and `records/eval`."""
    splits = [tfx.proto.Input.Split(name=name, pattern=f"{name}/*.gz") for name in SPLITS]
    example_gen = tfx.components.ImportExampleGen(
        input_base=str(records), input_config=tfx.proto.Input(splits=splits)
    )
    examples = example_gen.outputs["examples"]
    last_blessed = tfx.dsl.Resolver(
        strategy_class=tfx.dsl.experimental.LatestBlessedModelStrategy,
        model=tfx.dsl.Channel(type=tfx.types.standard_artifacts.Model),
        model_blessing=tfx.dsl.Channel(type=tfx.types.standard_artifacts.ModelBlessing),
    ).with_id("LastBlessed")
    trainer = tfx.components.Trainer(
        run_fn="ca_keras.tfx_run_fn",
        examples=examples,
        base_model=last_blessed.outputs["model"] if warm_start else None,
        train_args=tfx.proto.TrainArgs(num_steps=train_steps),
        custom_config=custom_config,
    )
    evaluator = tfx.components.Evaluator(
        examples=examples,
        model=trainer.outputs["model"],
        baseline_model=last_blessed.outputs["model"],
        eval_config=eval_config,
    )
    blessed = {"model": trainer.outputs["model"], "model_blessing": evaluator.outputs["blessing"]}
    served = tfx.proto.PushDestination.Filesystem(base_directory=str(root / "served"))
    pusher = tfx.components.Pusher(
        push_destination=tfx.proto.PushDestination(filesystem=served), **blessed
    )
    bulk_inferrer = tfx.components.BulkInferrer(
        examples=examples,
        data_spec=tfx.proto.DataSpec(example_splits=["eval"]),
        model_spec=tfx.proto.ModelSpec(model_signature_name=["serve_examples"]),
        **blessed,
    )
    database = str(root / "metadata.sqlite")
    return tfx.dsl.Pipeline(
        pipeline_name="ca_keras",
        pipeline_root=str(root / "artifacts"),
        components=[example_gen, last_blessed, trainer, evaluator, pusher, bulk_inferrer],
        metadata_connection_config=tfx.orchestration.metadata.sqlite_metadata_connection_config(
            database
        ),
        beam_pipeline_args=BEAM,
    )


def newest(root: Path, output: str) -> Path:
    """The folder of a component's latest output, such as "Evaluator/blessing"."""
    return max((root / "artifacts" / output).iterdir(), key=lambda path: int(path.name))


def define_flags() -> None:
    """The flags of this script."""
    flags.DEFINE_string("train", None, "The photos to learn from.", required=True)
    flags.DEFINE_string("eval", None, "The photos that decide on the blessing.", required=True)
    flags.DEFINE_string(
        "root", None, "The folder of the pipeline, for all its runs.", required=True
    )
    flags.DEFINE_list("context", [], "The columns of a manifest that hold the contexts.")
    flags.DEFINE_bool("same_classes", False, "A class keeps its name across contexts.")
    flags.DEFINE_string("method", "catalog", "catalog, or the name of a learner.")
    flags.DEFINE_string("settings", "{}", "Keywords for Catalog.build or train, as JSON.")
    flags.DEFINE_integer("train_steps", 0, "A learner's iterations. By default the preset's.")
    flags.DEFINE_bool("warm_start", False, "Starts from the last blessed model.")
    flags.DEFINE_float("least_accuracy", 0.5, "No model below this share is blessed.")
    flags.DEFINE_bool("many_classes", False, "Evaluates with work that does not grow with them.")
    flags.register_validator("settings", _is_object, "It must be a JSON object.")


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def main(_: list[str]) -> None:
    # The Trainer's export is verified by a second process, which needs room on the same GPU.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if not FLAGS["verbosity"].present:  # TFX would log thousands of lines.
        FLAGS.verbosity = -2
        logging.getLogger("ca_keras").setLevel(logging.INFO)
    root = Path(FLAGS.root).resolve()
    reading = {"context": FLAGS.context, "same_classes": FLAGS.same_classes}
    try:
        given = {split: ca.read_examples(FLAGS[split].value, **reading) for split in SPLITS}
        config = {
            "method": FLAGS.method,
            "settings": json.loads(FLAGS.settings),
            "context": [context.name for context in given["train"].contexts],
        }
        gate = ca.tfx_eval_config(
            context=[context.name for context in given["eval"].contexts if context.levels],
            least_accuracy=FLAGS.least_accuracy,
            many_classes=FLAGS.many_classes,
        )
        for split, examples in given.items():
            ca.write_records(examples, root / "records" / split / "photos.tfrecord.gz")
        options = {"train_steps": FLAGS.train_steps, "warm_start": FLAGS.warm_start}
        pipeline = create(root / "records", root, config, gate, **options)
        tfx.orchestration.LocalDagRunner().run(pipeline)
    except ca.InputError as error:
        raise SystemExit(f"Error: {error}") from error
    if (newest(root, "Evaluator/blessing") / "BLESSED").exists():
        print(f"The model was blessed, and pushed to {root / 'served'}.")
    else:
        print("The model was not blessed, so nothing was pushed.")
    print(f"Its metrics are in {newest(root, 'Evaluator/evaluation')}.")


if __name__ == "__main__":
    define_flags()
    app.run(main)
