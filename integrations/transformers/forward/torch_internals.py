"""The private parts of torch that EnvHub uses. pyproject.toml bounds torch's version for them."""

import torch

# The public `scaled_dot_product_attention` does not return the log-sum-exp of each query's scores.
# That is needed to merge two sets of keys, and to run the backward pass without the forward graph.
flash_attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
flash_attention_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward

# One fused kernel, which public functions reach only through autograd.
softmax_backward = torch.ops.aten._softmax_backward_data


def write_count(tensor: torch.Tensor) -> int:
    """How often `tensor` was changed in place. Its values can't show that zeros were added."""
    return tensor._version
