"""`Servable`: what can be served, and the signatures that every model has."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from ca_keras.data import held
from ca_keras.data.examples import Examples
from ca_keras.data.limits import Limits, are_within
from ca_keras.serving import decoders, for_evaluator, samples
from ca_keras.serving.outputs import Outputs, finished, where_valid
from ca_keras.serving.samples import TENSOR_KEY


class Model(Protocol):
    """A network from decoded inputs to outputs."""

    @property
    def class_names(self) -> Sequence[str] | None:
        """None for a regressor."""

    @property
    def example_shape(self) -> tuple[int, ...]:
        """That of one decoded input."""

    takes_images: bool
    columns: tuple[str, ...]

    def answer(self, inputs: tf.Tensor, top_k: int) -> Outputs:
        """Outputs with the batch first. `indices` are served as `labels`, the rest as they are."""


class Endpoint(NamedTuple):
    """A function of some tensors, and a valid request for it, which warm-up and `verify` send.

    Attributes:
        function: Takes the inputs in the order of `sample`.
        sample: One row of each input, by its name: `float32`, or bytes in an array of objects.
            It gives the input's type and shape.
        free_shapes: The shapes of the inputs that have free sizes besides the batch's.
    """

    function: Callable[..., Outputs]
    sample: Mapping[str, np.ndarray]
    free_shapes: Mapping[str, Sequence[int | None]] = {}

    @property
    def specs(self) -> list[tf.TensorSpec]:
        """The inputs' names, shapes and types."""
        return [
            tf.TensorSpec(self.free_shapes.get(name, [None, *row.shape[1:]]), row.dtype, name)
            for name, row in self.sample.items()
        ]

    def __call__(self, **inputs: tf.Tensor) -> Outputs:
        """Takes the inputs by name, as an exported signature does."""
        return self.function(*(inputs[name] for name in self.sample))


class Varying(NamedTuple):
    """The part of a model that edits change.

    Attributes:
        graph: All computation that depends on what is edited, traced.
        tables: Any that the model itself does not hold.
        networks: Stands for the networks that come before it.
        signature: One that reads the tables, and is enough to check them.
        facts: What the metadata says that edits change.
    """

    graph: tf.types.experimental.ConcreteFunction
    tables: Sequence[tf.Variable]
    networks: str
    signature: str
    facts: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Servable(abc.ABC):
    """A model as `predict`, `export` and the gate see it. Each kind of model has a subclass."""

    model: Model

    @property
    @abc.abstractmethod
    def scored_places(self) -> int:
        """How long an answer must be to hold every score above zero."""

    @abc.abstractmethod
    def own_endpoints(self, top_k: int, default: Endpoint) -> dict[str, Endpoint]:
        """The signatures that only this kind has. `default` is `serving_default`."""

    @abc.abstractmethod
    def facts(self) -> dict[str, Any]:
        """What an export's metadata says of this kind: its `source`, and anything else."""

    @abc.abstractmethod
    def holds(self, digests: Iterable[bytes]) -> set[bytes]:
        """Those of these examples that the model has learnt from."""

    @property
    def limits(self) -> Limits | None:
        """The range of inputs that it answers, if it has one."""
        return None

    def seen_scenes(self, files: Iterable[str]) -> set[str]:
        """Those of these photos of which it has learnt from any box."""
        return set()

    def labelled(self, examples: Examples) -> Examples:
        """A user's examples under the labels that the model knows them by."""
        return examples

    @functools.cached_property
    def columns(self) -> for_evaluator.Columns:
        """A classifier's classes, as TFX's Evaluator wants them."""
        return for_evaluator.Columns(self.model.class_names or ())

    def varying(self, top_k: int) -> Varying | None:
        """What a later version may change while it keeps the graph, if this kind allows that."""
        return None

    def through_cache(self, top_k: int) -> Callable[[np.ndarray], Outputs] | None:
        """What `predict` calls for image files, if this kind uses the feature cache."""
        return None

    def endpoints(self, top_k: int, image_key: str = "image") -> dict[str, Endpoint]:
        """The signatures by name. Every input and output has the batch first.

        A row that cannot be read has `valid` false, empty labels and zeros, and fails no other row.
        """
        model, shape = self.model, self.model.example_shape
        key = image_key if model.takes_images else None
        sample = samples.made_up(shape, key, model.columns, self.limits)
        from_examples = decoders.of_examples(shape, key, model.columns)
        # One copy of the graph serves every signature, so its answers are cut afterwards.
        ranked = _answerer(model, self.limits, max(top_k, self.scored_places))

        def answer(inputs: tf.Tensor, valid: tf.Tensor) -> Outputs:
            found = ranked(inputs, valid)
            return {k: v[:, :top_k] if k in ("labels", "scores") else v for k, v in found.items()}

        def serve_tensor(inputs: tf.Tensor) -> Outputs:
            inputs = held.as_unit(inputs) if model.takes_images else inputs
            return answer(inputs, tf.ones(tf.shape(inputs)[:1], tf.bool))

        def serve_examples(examples: tf.Tensor) -> Outputs:
            # TFX's BulkInferrer fails on an output of one bare text for each row.
            return {
                name: value[:, None] if (value.dtype, value.shape.rank) == (tf.string, 1) else value
                for name, value in answer(*from_examples(examples)).items()
            }

        def classify(examples: tf.Tensor) -> Outputs:
            outputs = serve_examples(examples)
            return {"classes": outputs["labels"], "scores": outputs["scores"]}

        default = tensor = Endpoint(serve_tensor, {TENSOR_KEY: sample.tensor})
        if model.takes_images:
            default = Endpoint(
                lambda files: answer(*decoders.of_files(shape)(files)),
                {"image_bytes": sample.default},
            )
        found = {
            "serving_default": default,
            "serve_tensor": tensor,
            "serve_examples": Endpoint(serve_examples, {"examples": sample.examples}),
        }
        if model.class_names:
            columns = self.columns
            found["classify"] = Endpoint(classify, {"inputs": sample.examples})
            found[for_evaluator.SIGNATURE] = Endpoint(
                lambda examples: columns.spread(ranked(*from_examples(examples))),
                {"examples": sample.examples},
            )
        return found | self.own_endpoints(top_k, default)


def _answerer(
    model: Model, limits: Limits | None, top_k: int
) -> Callable[[tf.Tensor, tf.Tensor], Outputs]:
    """A graph from decoded inputs and their `valid` flags to the signatures' outputs."""

    def answer(inputs: tf.Tensor, valid: tf.Tensor) -> Outputs:
        valid &= are_within(limits, inputs)
        found = model.answer(never_empty(where_valid(valid, inputs)), top_k)
        return finished(found, valid, model.class_names)

    specs = [tf.TensorSpec([None, *model.example_shape]), tf.TensorSpec([None], tf.bool)]
    return tf.function(answer, input_signature=specs, autograph=False)


def never_empty(inputs: tf.Tensor) -> tf.Tensor:
    """Some backbones fail on an empty batch, so that gets one row, whose answer is dropped."""
    filler = tf.zeros([tf.maximum(1 - tf.shape(inputs)[0], 0), *inputs.shape[1:]])
    return tf.concat([inputs, filler], axis=0)
