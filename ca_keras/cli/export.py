"""`ca-keras export`."""

from absl import flags

import ca_keras as ca
from ca_keras.cli import data_flags
from ca_keras.cli.command import Command, Flags, Result, define_top_k, require
from ca_keras.cli.predict import UNCALIBRATED, UNCALIBRATED_SCENES
from ca_keras.errors import log


def _define(values: Flags) -> None:
    require(values, "model", "A .keras predictor or a catalogue.")
    require(values, "to", "The folder, or bucket path, for the model's versions.")
    define_top_k(values)
    text = "Lets any caller read the paths of a catalogue's photos, which --explain shows."
    flags.DEFINE_bool("with_paths", False, text, values)
    text = "Labelled examples, on which it must be no worse than the last five versions in --to."
    flags.DEFINE_string("gate", None, f"{text} {data_flags.FORMS}", values)
    text = "The share by which its accuracy and accept may get worse, or else its absolute error."
    flags.DEFINE_float("gate_tolerance", 0.0, text, flag_values=values)
    data_flags.define_columns(values)
    values["image_key"].help = "The feature of a tf.Example with the image, and of the gate's."
    del values.skip_unreadable  # Two versions are compared on the whole gate, or not at all.


def _run(values: Flags, _: list[str]) -> Result:
    from ca_keras.serving import gating, metadata
    from ca_keras.serving.exporting import serving_command

    gate = None if values.gate is None else data_flags.read(values, values.gate)
    if gate is None:
        reading = {*data_flags.NAMING, "same_classes"} - {"image_key"}
        data_flags.name_unused(values, "an export without --gate", sorted(reading))
    names = "top_k", "image_key", "with_paths", "gate_tolerance"
    options = {name: getattr(values, name) for name in names}
    done = ca.export(values.model, values.to, gate=gate, **options)
    described = metadata.read(done["path"])
    for name, what in (("top_k", "gives no classes"), ("image_key", "takes no images")):
        if values[name].present and described[name] is None:
            log.warning("--%s has no effect: the model %s.", name, what)
    if "scenes" in described and not metadata.is_calibrated(described["scenes"]):
        log.warning(UNCALIBRATED_SCENES)
    if "calibration" in described and not metadata.is_calibrated(described):
        log.warning(UNCALIBRATED)
    command = serving_command(values.to)
    lines = [f"Published version {done['version']} at {done['path']}. To serve it:", command]
    if "scene_gate" in done:
        lines.insert(0, f"It passed on whole scenes too. {gating.summary(done['scene_gate'])}")
    if gate is not None:
        lines.insert(0, f"It passed the gate. {gating.summary(done['gate'])}")
    return Result({**done, "command": command}, lines)


EXPORT = Command(_define, _run)
