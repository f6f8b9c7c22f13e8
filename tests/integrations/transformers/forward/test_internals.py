"""The private parts of torch and transformers, and peft's layer names, work as we use them."""

import torch
from torch.testing import assert_close

from envhub.integrations.transformers import LoRA
from envhub.integrations.transformers.forward import torch_internals
from tests.support.tiny import tiny_policy


def test_torchs_private_kernels_agree_with_autograd():
    inputs = [torch.randn(1, 2, 5, 8, requires_grad=True) for _ in range(3)]
    query, key, value = inputs
    scores = query @ key.mT
    weights = scores.softmax(-1)
    expected = weights @ value
    grad_output = torch.randn_like(expected)
    grad_scores, *gradients = torch.autograd.grad(expected, [scores, *inputs], grad_output)
    with torch.no_grad():
        output, lse = torch_internals.flash_attention(*inputs, scale=1.0)
        flash_gradients = torch_internals.flash_attention_backward(
            grad_output, *inputs, output, lse, 0.0, False, scale=1.0
        )
        softmax_gradient = torch_internals.softmax_backward(
            grad_output @ value.mT, weights, -1, torch.float32
        )
    assert_close(
        [output, lse, softmax_gradient, *flash_gradients],
        [expected, scores.logsumexp(-1), grad_scores, *gradients],
        atol=1e-4,
        rtol=1e-4,
    )


def test_torch_counts_a_write_that_changes_no_value():
    tensor = torch.zeros(1)
    before = torch_internals.write_count(tensor)
    assert torch_internals.write_count(tensor.add_(0)) > before


def test_transformers_keeps_the_name_of_the_attention_in_the_config():
    assert tiny_policy().model.config._attn_implementation == "envhub_prefix_tree"


def test_peft_names_an_adapted_layers_weights_as_merging_and_roles_expect():
    policy = tiny_policy()
    policy.add_adapters(LoRA(modules=["q_proj"]))
    layer = policy.model.get_submodule("model.layers.0.self_attn.q_proj")
    expected = {"base_layer.weight", "lora_A.default.weight", "lora_B.default.weight"}
    assert dict(layer.named_parameters()).keys() == expected
