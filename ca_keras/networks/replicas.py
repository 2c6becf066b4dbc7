"""Running a network on the devices and workers of the `tf.distribute` strategy in scope."""

import io
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from ca_keras.errors import InputError
from ca_keras.networks import parts

Arrays = Mapping[str, np.ndarray]
_TRACED: "weakref.WeakKeyDictionary[keras.Model, dict]" = weakref.WeakKeyDictionary()


class Replicas:
    """This process's place in the strategy. Without one, it is the only worker and has one device.

    Attributes:
        worker: This process's number, from 0.
        workers: How many processes there are.
    """

    def __init__(self) -> None:
        self._strategy = strategy = tf.distribute.get_strategy()
        own = strategy.experimental_local_results(
            strategy.experimental_distribute_values_from_function(
                lambda context: context.replica_id_in_sync_group
            )
        )
        self._devices = len(own)
        self.worker, self.workers = own[0] // len(own), strategy.num_replicas_in_sync // len(own)

    def describe(
        self, network: keras.Model, batches: Sequence[np.ndarray]
    ) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        """`parts.describe` of each batch, with this worker's devices taking one each at a time."""
        for start in range(0, len(batches), self._devices):
            some = batches[start : start + self._devices]
            # Some backbones fail on an empty batch, so an idle device gets one photo.
            fillers = [some[0][:1]] * (self._devices - len(some))
            yield from self._traced(network)(*some, *fillers)[: len(some)]

    def gather(self, arrays: Arrays) -> list[Arrays]:
        """Every worker's arrays, in the workers' order. All of them must call this in step."""
        if self.workers == 1:
            return [arrays]
        file = io.BytesIO()
        np.savez(file, **arrays)  # type: ignore[arg-type]
        content = file.getvalue()
        # Collectives carry no bytes, and take a value from each device, which here is the same.
        words = np.frombuffer(content + bytes(-len(content) % 4), np.int32)
        try:
            lengths, joined = (
                self._strategy.gather(self._each([tf.constant(sent)] * self._devices), 0).numpy()
                for sent in ([len(words)], words)
            )
        except tf.errors.OpError as error:
            raise InputError(
                "Another worker has stopped, or cannot be reached. Run the same command again on "
                "every worker. The photos that are embedded so far stay in the cache."
            ) from error
        pieces = np.split(joined, np.cumsum(lengths)[:-1])[:: self._devices]
        return [dict(np.load(io.BytesIO(piece.tobytes()))) for piece in pieces]

    def _each(self, values: Sequence[tf.Tensor]) -> tf.distribute.DistributedValues:
        return self._strategy.experimental_distribute_values_from_function(
            lambda context: values[context.replica_id_in_sync_group % self._devices]
        )

    def _traced(self, network: keras.Model) -> Callable[..., list[tuple[tf.Tensor, tf.Tensor]]]:
        strategy, model, known = (
            self._strategy,
            weakref.proxy(network),
            _TRACED.setdefault(network, {}),
        )

        def run(*batches: tf.Tensor) -> Sequence[tuple[tf.Tensor, tf.Tensor]]:
            found = strategy.run(
                lambda pixels: parts.describe_in_halves(model, pixels), [self._each(batches)]
            )
            return strategy.experimental_local_results(found)

        if strategy not in known:
            specs = [tf.TensorSpec(network.input_shape)] * self._devices
            known[strategy] = tf.function(run, input_signature=specs, autograph=False)
        return known[strategy]
