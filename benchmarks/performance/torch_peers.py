"""The same meta-gradients in PyTorch: by `higher`, or `torch.func` looped, mapped or compiled."""

from collections.abc import Callable
from typing import Any

import higher
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from benchmarks.performance.workloads import (
    INNER_RATE,
    INNER_STEPS,
    REPTILE_BATCH,
    REPTILE_RATE,
    Row,
)

Tensors = dict[str, torch.Tensor]


class Conv4(nn.Module):
    """The benchmark's network. Queries are normalised with the support set's statistics."""

    def __init__(self, weights: list[np.ndarray], pool: bool) -> None:
        super().__init__()
        self.pool = pool
        *blocks, kernel, bias = (torch.tensor(array) for array in weights)
        self.kernels = nn.ParameterList(k.permute(3, 2, 0, 1).contiguous() for k in blocks[::3])
        self.scales, self.offsets = nn.ParameterList(blocks[1::3]), nn.ParameterList(blocks[2::3])
        self.kernel, self.bias = nn.Parameter(kernel), nn.Parameter(bias)

    def forward(self, support: torch.Tensor, queries: torch.Tensor | None = None) -> torch.Tensor:
        """The logits of the queries if there are any, and otherwise of the support set."""
        count = len(support)
        x = (support if queries is None else torch.cat([support, queries])).permute(0, 3, 1, 2)
        for kernel, scale, offset in zip(self.kernels, self.scales, self.offsets, strict=True):
            if self.pool or x.shape[-1] % 2:
                x = functional.conv2d(x, kernel, stride=1 if self.pool else 2, padding=1)
            else:  # TensorFlow pads an even size on one side only.
                x = functional.conv2d(functional.pad(x, (0, 1, 0, 1)), kernel, stride=2)
            if queries is None:
                x = functional.batch_norm(x, None, None, scale, offset, training=True)
            else:
                variance, mean = torch.var_mean(x[:count], (0, 2, 3), correction=0)
                factor = scale * torch.rsqrt(variance + 1e-5)
                x = x * factor[:, None, None] + (offset - mean * factor)[:, None, None]
            x = torch.relu(functional.max_pool2d(x, 2) if self.pool else x)
        features = x.permute(0, 2, 3, 1).flatten(1)
        return (features if queries is None else features[count:]) @ self.kernel + self.bias

    def in_keras_order(self, values: Tensors) -> list[np.ndarray]:
        """One array per parameter, laid out as the constructor takes them."""
        names = [f"{kind}.{i}" for i in range(4) for kind in ("kernels", "scales", "offsets")]
        found = (values[name].detach() for name in [*names, "kernel", "bias"])
        return [(t.permute(2, 3, 1, 0) if t.ndim == 4 else t).numpy() for t in found]


class Temporal(nn.Module):
    """Strided convolutions over time, their mean, and two dense layers. It acts as `Conv4` does."""

    def __init__(self, weights: list[np.ndarray]) -> None:
        super().__init__()
        kernels = (torch.tensor(array) for array in weights[::2])
        self.kernels = nn.ParameterList(
            k[:, 0].permute(2, 1, 0).contiguous() if k.ndim == 4 else k for k in kernels
        )
        self.biases = nn.ParameterList(torch.tensor(array) for array in weights[1::2])

    def forward(self, support: torch.Tensor, queries: torch.Tensor | None = None) -> torch.Tensor:
        """See `Conv4`."""
        x = (support if queries is None else queries).transpose(1, 2)
        *convolutions, first, second, head = zip(self.kernels, self.biases, strict=True)
        for kernel, bias in convolutions:
            stride = kernel.shape[2] // 2
            padding = stride + 1 + (-x.shape[2]) % stride
            x = functional.pad(x, (padding // 2, padding - padding // 2))
            x = torch.relu(functional.conv1d(x, kernel, bias, stride))
        x = x.mean(2)
        for kernel, bias in (first, second):
            x = torch.relu(x @ kernel + bias)
        return x @ head[0] + head[1]

    def in_keras_order(self, values: Tensors) -> list[np.ndarray]:
        """See `Conv4`."""
        names = [f"{kind}.{i}" for i in range(len(self.biases)) for kind in ("kernels", "biases")]
        found = (values[name].detach() for name in names)
        return [(t.permute(2, 1, 0) if t.ndim == 3 else t).numpy() for t in found]


def contender(form: str, row: Row, job: dict[str, Any]) -> tuple[Callable, Callable]:
    """Returns a function for the meta-gradient, and one for a whole outer step."""
    net = Temporal(job["weights"]) if row.is_temporal else Conv4(job["weights"], row.pool)
    fields = ("support_inputs", "support_targets", "query_inputs", "query_targets")
    batch = [torch.tensor(job["batch"][name]) for name in fields]
    batch[1], batch[3] = batch[1].argmax(-1), batch[3].argmax(-1)
    if row.reptile:
        rows = torch.tensor(job["mini_batches"]).long()
        tasks = torch.arange(len(rows))[:, None, None]
        batch = [torch.cat(batch[i::2], 1)[tasks, rows] for i in (0, 1)]
    parameters = dict(net.named_parameters())
    optimiser = (torch.optim.SGD if row.reptile else torch.optim.Adam)(net.parameters(), 1e-3)
    if form == "higher":
        one_task = _reptile_plain if row.reptile else _maml_higher
    else:
        one_task = _reptile_func if row.reptile else _maml_func
    if form == "torch.compile":
        one_task = torch.compile(one_task, fullgraph=True)

    def gradient() -> Tensors:
        if form == "func vmap":
            each = torch.func.vmap(lambda *task: one_task(net, *task))(*batch)
            return {name: values.mean(0) for name, values in each.items()}
        found = [one_task(net, *task) for task in zip(*batch, strict=True)]
        return {name: sum(task[name] for task in found) / len(found) for name in parameters}

    def step() -> None:
        for name, value in gradient().items():
            parameters[name].grad = value
        optimiser.step()

    return lambda: net.in_keras_order(gradient()), step


def _is_adapted(name: str) -> bool:
    return not name.startswith(("scales", "offsets"))


def _maml_higher(net: nn.Module, *task: torch.Tensor) -> Tensors:
    x, y, query_x, query_y = task
    named = dict(net.named_parameters())
    inner = torch.optim.SGD([p for name, p in named.items() if _is_adapted(name)], INNER_RATE)
    with higher.innerloop_ctx(net, inner, copy_initial_weights=False) as (copy, optimiser):
        for _ in range(INNER_STEPS):
            optimiser.step(functional.cross_entropy(copy(x), y))
        loss = functional.cross_entropy(copy(x, query_x), query_y)
        return dict(zip(named, torch.autograd.grad(loss, list(named.values())), strict=True))


def _loss(net: nn.Module, weights: Tensors, y: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(torch.func.functional_call(net, weights, inputs), y)


def _maml_func(net: nn.Module, *task: torch.Tensor) -> Tensors:
    x, y, query_x, query_y = task

    def query_loss(start: Tensors) -> torch.Tensor:
        fast = {name: value for name, value in start.items() if _is_adapted(name)}
        for _ in range(INNER_STEPS):
            slopes = torch.func.grad(lambda w: _loss(net, {**start, **w}, y, x))(fast)
            fast = {name: fast[name] - INNER_RATE * slopes[name] for name in fast}
        return _loss(net, {**start, **fast}, query_y, x, query_x)

    return torch.func.grad(query_loss)({n: p.detach() for n, p in net.named_parameters()})


def _balanced(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Cross-entropy in which each class of a mini-batch counts the same."""
    shares = 1 / (labels[:, None] == labels).sum(1).to(logits.dtype)
    return functional.cross_entropy(logits, labels, reduction="none") @ shares / shares.sum()


def _reptile_plain(net: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> Tensors:
    """Reptile needs no derivative through its steps, so `higher`'s place goes to plain PyTorch."""
    start = {name: value.detach().clone() for name, value in net.named_parameters()}
    optimiser = torch.optim.Adam(net.parameters(), REPTILE_RATE, (0.0, 0.999), fused=True)
    for x, y in zip(inputs, labels, strict=True):
        optimiser.zero_grad()
        _balanced(net(x), y).backward()
        optimiser.step()
    difference = {name: start[name] - value.detach() for name, value in net.named_parameters()}
    net.load_state_dict(start)
    return difference


def _reptile_func(net: nn.Module, inputs: torch.Tensor, labels: torch.Tensor) -> Tensors:
    assert inputs.shape[1] == REPTILE_BATCH
    start = {name: value.detach() for name, value in net.named_parameters()}
    weights, second = dict(start), dict.fromkeys(start, 0.0)

    def loss(weights: Tensors, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return _balanced(torch.func.functional_call(net, weights, (x,)), y)

    for step in range(INNER_STEPS):
        slopes = torch.func.grad(loss)(weights, inputs[step], labels[step])
        for name, slope in slopes.items():
            second[name] = 0.999 * second[name] + 0.001 * slope * slope
            size = (second[name] / (1 - 0.999 ** (step + 1))).sqrt() + 1e-8
            weights[name] = weights[name] - REPTILE_RATE * slope / size
    return {name: start[name] - weights[name] for name in start}
