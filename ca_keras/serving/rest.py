"""TF Serving's REST bodies for `predict` and `metadata`, from and to a signature's arrays."""

import base64
import binascii
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ca_keras.errors import InputError, some
from ca_keras.serving.served import Served

MOST_ROWS = 64
_TYPES = {"string": "DT_STRING", "float32": "DT_FLOAT", "bool": "DT_BOOL"}


def predict(model: Served, body: Any) -> dict[str, Any]:
    """The answer in rows to `instances`, or in columns to `inputs`."""
    if not isinstance(body, dict) or ("instances" in body) == ("inputs" in body):
        raise InputError('The body must be a JSON object with either "instances" or "inputs".')
    name = str(body.get("signature_name") or "serving_default")
    if name not in model.signatures:
        raise InputError(f"There is no signature {name!r}, only {some(model.signatures, 12)}.")
    specs = _inputs_of(model.signatures[name])
    columns = _columns(body.get("instances", body.get("inputs")), "instances" in body, list(specs))
    arrays = {key: _array(key, columns[key], spec) for key, spec in specs.items()}
    if len(counts := {len(own) for own in arrays.values()}) > 1 or max(counts) > MOST_ROWS:
        raise InputError(f"All inputs must have one number of rows, of at most {MOST_ROWS}.")
    try:
        found = {key: _plain(own.tolist()) for key, own in model(name, **arrays).items()}
    except tf.errors.InvalidArgumentError as error:
        raise InputError(error.message.strip().splitlines()[-1]) from error
    if "inputs" in body:
        return {"outputs": found}
    rows = zip(*found.values(), strict=True)
    return {"predictions": [dict(zip(found, row, strict=True)) for row in rows]}


def signatures(model: Served) -> dict[str, Any]:
    """Each signature's inputs and outputs, as `metadata` lists them."""

    def described(tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: {
                "dtype": _TYPES[own.dtype.name],
                "tensor_shape": {"dim": [{"size": str(-1 if n is None else n)} for n in own.shape]},
            }
            for name, own in tensors.items()
        }

    return {
        name: {"inputs": described(_inputs_of(own)), "outputs": described(own.structured_outputs)}
        for name, own in model.signatures.items()
    }


def _inputs_of(signature: Any) -> dict[str, tf.TensorSpec]:
    return signature.structured_input_signature[1]


def _columns(given: Any, are_rows: bool, names: list[str]) -> dict[str, Any]:
    """A signature's only input need not be named."""
    if are_rows and isinstance(given, list) and given and all(map(_is_named, given)):
        given = {key: [row.get(key) for row in given] for key in set().union(*given)}
    columns = given if _is_named(given) else dict.fromkeys(names[:1], given)
    if sorted(columns) != sorted(names):
        raise InputError(f"This signature takes {some(sorted(names))}. Name each, and no other.")
    return columns


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and list(value) != ["b64"]


def _array(name: str, values: Any, spec: tf.TensorSpec) -> np.ndarray:
    def content(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(content, value))
        if isinstance(value, str):
            return value.encode()
        return base64.b64decode(value["b64"].translate({45: 43, 95: 47}), validate=True)

    try:
        is_text = spec.dtype == tf.string
        found = np.array(content(values), object) if is_text else np.array(values, np.float32)
        if spec.shape.is_compatible_with(found.shape) and not any(
            isinstance(x, list) for x in found.flat
        ):
            return found
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError, binascii.Error):
        pass
    kind = 'texts or {"b64": ...}' if spec.dtype == tf.string else "numbers"
    raise InputError(f"{name} must be {kind}, of the shape {spec.shape}.")


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value
