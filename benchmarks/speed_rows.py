"""The workloads of the speed benchmark."""

from typing import NamedTuple

WAYS, META_BATCH, INNER_STEPS, INNER_RATE = 5, 8, 5, 0.001
REPTILE_BATCH, REPTILE_RATE = 10, 1e-3


class Row(NamedTuple):
    """One workload: a Conv-4 with a fixed 5-way head."""

    title: str
    shape: tuple[int, int, int] = (28, 28, 1)
    filters: int = 64
    pool: bool = False
    shots: int = 1
    queries: int = 1
    reptile: bool = False

    def operations(self) -> float:
        """The floating-point operations of one task's convolutions, which no form can avoid."""
        size, _, channels = self.shape
        layers = []
        for _ in range(4):
            size = size if self.pool else -(-size // 2)
            layers.append(2 * size * size * 9 * channels * self.filters)
            size, channels = size // 2 if self.pool else size, self.filters
        first, rest = layers[0], sum(layers[1:])
        backward = 2 * first + 3 * rest  # A pass and its gradient; the images need none.
        if self.reptile:
            return INNER_STEPS * REPTILE_BATCH * backward
        second_order = INNER_STEPS * self.shots * (4 * first + 9 * rest)
        return WAYS * (second_order + (self.shots + self.queries) * backward)


ROWS = (
    Row("MAML, strided, 28×28, 1 shot"),
    Row("MAML, strided, 28×28, 5 shots", shots=5),
    Row("MAML, max-pool, 28×28, 1 shot", pool=True),
    Row("MAML, max-pool, 84×84×3, 1 shot", (84, 84, 3), 32, pool=True),
    Row("Reptile, strided, 28×28", queries=9, reptile=True),
)
