"""`ca-keras embed`."""

from absl import flags

import ca_keras as ca
from ca_keras import choices
from ca_keras.cli import data_flags, training_flags
from ca_keras.cli.command import Command, Flags, Result
from ca_keras.errors import InputError


def _define(values: Flags) -> None:
    data_flags.define(values)
    flags.DEFINE_string("backbone", choices.CATALOGUE_BACKBONE, choices.BACKBONE_HELP, values)
    text = "The side to which photos are resized."
    flags.DEFINE_integer("image_size", 224, text, 4, flag_values=values)
    training_flags.define_strategy(values, "photos")


def _run(values: Flags, _: list[str]) -> Result:
    strategy = training_flags.strategy(values)
    examples = data_flags.read(values, values.data)
    if not examples.are_images:
        raise InputError("Only photos can be embedded, and these inputs are numbers.")
    with strategy.scope():
        backbone = ca.load_backbone(values.backbone, values.image_size)
        done = ca.embed(backbone, examples, skip_unreadable=values.skip_unreadable)
    data = {"photos": len(done), "features": done.input_shape[0]}
    line = (
        f"The cache holds the features of these {len(done)} photos, for commands with "
        f"--backbone={values.backbone} --image_size={values.image_size}."
    )
    return Result(data, [line])


EMBED = Command(_define, _run)
