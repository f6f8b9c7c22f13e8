"""Linear layers and embeddings that add to their weights' gradients in place.

In every backward pass, autograd allocates a tensor for a weight's gradient, and then adds it to
`weight.grad`. Over many short passes that costs time, and for the vocabulary much memory. Hooks on
the weights don't see gradients that are added in place, so this is only for unsharded weights.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from envhub.integrations.transformers.forward.layers import forward_replaced
from envhub.integrations.transformers.forward.torch_internals import write_count


@contextmanager
def gradients_in_place(model: nn.Module) -> Iterator[None]:
    """A context in which the model's plain linear layers and embeddings accumulate in place."""
    with _gradients_reserved(model), ExitStack() as replaced:
        for layer in model.modules():
            if type(layer) is nn.Linear:
                forward = partial(linear, weight=layer.weight, bias=layer.bias)
            elif type(layer) is nn.Embedding and not (layer.max_norm or layer.scale_grad_by_freq):
                forward = partial(embedding, weight=layer.weight, padding=layer.padding_idx)
            else:
                continue
            replaced.enter_context(forward_replaced([layer], forward))
        yield


@contextmanager
def _gradients_reserved(model: nn.Module) -> Iterator[None]:
    """Allocate the gradients up front. Allocated among activations, they fragment the heap."""
    new = [weight for weight in model.parameters() if weight.requires_grad and weight.grad is None]
    writes = [write_count(_gradient_of(weight)) for weight in new]
    yield
    for weight, before in zip(new, writes, strict=True):
        if write_count(_gradient_of(weight)) == before:  # no token reached it, so it takes no step
            weight.grad = None


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not (weight.requires_grad and weight.is_leaf):
        return nn.functional.linear(inputs, weight, bias)
    return _Linear.apply(inputs, weight, bias)  # type: ignore[no-any-return, no-untyped-call]


def embedding(ids: Tensor, weight: Tensor, padding: int | None = None) -> Tensor:
    """The rows `ids` of `weight`. The row `padding` gets no gradient."""
    return _Embedding.apply(ids, weight, padding)  # type: ignore[no-any-return, no-untyped-call]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(inputs)
        ctx.weight = weight
        return nn.functional.linear(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        grad_rows = grad_output.flatten(0, -2)
        rows = ctx.saved_tensors[0].flatten(0, -2).to(grad_rows.dtype)
        gradient = _gradient_of(ctx.weight)
        if gradient.dtype == rows.dtype:
            gradient.addmm_(grad_rows.T, rows)
        else:  # mixed precision
            gradient.add_(grad_rows.T @ rows)
        needs_inputs, _, needs_bias = ctx.needs_input_grad
        grad_inputs = grad_output @ ctx.weight.to(rows.dtype) if needs_inputs else None
        return grad_inputs, None, grad_rows.sum(0) if needs_bias else None


class _Embedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, weight: Tensor, padding: int | None) -> Tensor:
        ctx.ids = ids.flatten()
        ctx.weight = weight
        ctx.padding = padding
        return nn.functional.embedding(ids, weight)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[None, None, None]:
        is_trained = ctx.ids != (-1 if ctx.padding is None else ctx.padding)
        grad_rows = grad_output.flatten(0, -2)[is_trained]
        _gradient_of(ctx.weight).index_add_(0, ctx.ids[is_trained], grad_rows)
        return None, None, None


def _gradient_of(weight: Tensor) -> Tensor:
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    return weight.grad
