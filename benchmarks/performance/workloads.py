"""The workloads and the peers of the speed benchmark."""

from collections.abc import Iterator
from typing import NamedTuple

WAYS, META_BATCH, INNER_STEPS, INNER_RATE = 5, 8, 5, 0.001
REPTILE_BATCH, REPTILE_RATE = 10, 1e-3
TEMPORAL_STRIDES = 4, 2, 2, 2
EAGER, COMPILED = ("higher", "func loop", "func vmap"), ("torch.compile", "jax")


class Row(NamedTuple):
    """One workload: a Conv-4, or the trained layers of the temporal network, with a fixed head."""

    title: str
    shape: tuple[int, ...] = (28, 28, 1)
    filters: int = 64
    pool: bool = False
    shots: int = 1
    queries: int = 1
    reptile: bool = False

    @property
    def is_temporal(self) -> bool:
        """Whether the inputs are `[time, channels]`."""
        return len(self.shape) == 2

    def operations(self) -> float:
        """The floating-point operations of one task's convolutions, which no form can avoid."""
        first, *later = self._temporal_layers() if self.is_temporal else self._conv4_layers()
        rest = sum(later)
        backward = 2 * first + 3 * rest  # A pass and its gradient; the images need none.
        if self.reptile:
            return INNER_STEPS * REPTILE_BATCH * backward
        second_order = INNER_STEPS * self.shots * (4 * first + 9 * rest)
        passes = self.queries if self.is_temporal else self.shots + self.queries  # For batch norm.
        return WAYS * (second_order + passes * backward)

    def _conv4_layers(self) -> Iterator[int]:
        size, _, channels = self.shape
        for _ in range(4):
            size = size if self.pool else -(-size // 2)
            yield 2 * size * size * 9 * channels * self.filters
            size, channels = size // 2 if self.pool else size, self.filters

    def _temporal_layers(self) -> Iterator[int]:
        size, channels = self.shape
        for stride in TEMPORAL_STRIDES:
            size = -(-size // stride)
            yield 2 * size * (2 * stride + 1) * channels * (channels := self.filters // 2)


ROWS = (
    Row("MAML, strided, 28×28, 1 shot"),
    Row("MAML, strided, 28×28, 5 shots", shots=5),
    Row("MAML, max-pool, 28×28, 1 shot", pool=True),
    Row("MAML, max-pool, 84×84×3, 1 shot", (84, 84, 3), 32, pool=True),
    Row("Reptile, strided, 28×28", queries=9, reptile=True),
    Row("MAML, temporal, 125×45, 1 shot", (125, 45), queries=3),
)
