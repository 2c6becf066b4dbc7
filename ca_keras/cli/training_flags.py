"""The flags of `Settings` and of distribution, which `train` and `compare` share."""

from __future__ import annotations

import dataclasses
import os
import typing
from typing import TYPE_CHECKING, Any

from absl import flags

from ca_keras.cli import data_flags
from ca_keras.cli.command import Flags, require
from ca_keras.errors import InputError
from ca_keras.training.settings import Settings

if TYPE_CHECKING:
    import tensorflow as tf

_DEFINERS: dict[Any, Any] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_bool,
    str: flags.DEFINE_string,
    tuple[str, ...]: flags.DEFINE_list,
}
_FOR_ALL_DATA = {"preset", "seed", "head", "inner_batch", "nocontext"}
_FOR_ALL_DATA |= {"context_weight", "context_steps", "context_batch"}


def define(values: Flags) -> None:
    """Defines the flags of data, settings and distribution."""
    data_flags.define(values)
    require(values, "run", "The folder for the run.")
    define_settings(values)
    define_strategy(values)


def define_strategy(values: Flags, work: str = "tasks") -> None:
    """Defines the flag that `strategy` reads."""
    kinds = ["default", "mirrored", "multi_worker"]
    text = f"Splits {work} over this machine's GPUs, or over the workers in TF_CONFIG."
    flags.DEFINE_enum("strategy", "default", kinds, text, values)


def define_settings(values: Flags) -> None:
    """Defines one flag per setting. One that is not given is left to the preset."""
    for field in dataclasses.fields(Settings):
        kind = field.type if field.type in _DEFINERS else typing.get_args(field.type)[0]
        among = field.metadata["among"]
        choices = f" Choices: {', '.join(map(str, among))}." if among else ""
        text = field.metadata["help"] + choices + _default(field)
        _DEFINERS[kind](field.name, None, text, flag_values=values)


def _default(field: dataclasses.Field) -> str:
    """A sentence on the default, unless the setting's own help has one."""
    if field.default is None or "By default" in field.metadata["help"]:
        return ""
    shown = "off" if field.default is False else "none" if field.default == () else field.default
    is_fixed = field.name in _FOR_ALL_DATA
    return f" Default: {shown}{'' if is_fixed else ', or what suits the data and the learner'}."


def settings(values: Flags) -> dict[str, Any]:
    """The settings that were given."""
    given = {field.name: values[field.name].value for field in dataclasses.fields(Settings)}
    return {name: value for name, value in given.items() if value is not None}


def strategy(values: Flags) -> tf.distribute.Strategy:
    """The chosen strategy. Call this before any other use of TensorFlow."""
    import tensorflow as tf

    if values.strategy == "mirrored":
        return tf.distribute.MirroredStrategy()
    if values.strategy == "default":
        return tf.distribute.get_strategy()
    if not os.environ.get("TF_CONFIG"):
        raise InputError("--strategy=multi_worker needs the cluster in the variable TF_CONFIG.")
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except ValueError as error:
        raise InputError(f"TF_CONFIG does not describe a cluster: {error}") from error
