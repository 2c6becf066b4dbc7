"""`ca-keras export`."""

from absl import flags

from ca_keras.cli.command import Command, Flags, Result, define_top_k, require
from ca_keras.errors import log
from ca_keras.serving import metadata
from ca_keras.serving.exporting import export, serving_command


def _define(values: Flags) -> None:
    require(values, "model", "A .keras predictor or a catalogue.")
    require(values, "to", "The folder, or bucket path, for the model's versions.")
    define_top_k(values)
    flags.DEFINE_string("image_key", "image", "The feature of a tf.Example with the image.", values)


def _run(values: Flags, _: list[str]) -> Result:
    done = export(values.model, values.to, top_k=values.top_k, image_key=values.image_key)
    described = metadata.read(done["path"])
    for name, what in (("top_k", "gives no classes"), ("image_key", "takes no images")):
        if values[name].present and described[name] is None:
            log.warning("--%s has no effect: the model %s.", name, what)
    command = serving_command(values.to)
    lines = [f"Published version {done['version']} at {done['path']}. To serve it:", command]
    return Result({**done, "command": command}, lines)


EXPORT = Command(_define, _run)
