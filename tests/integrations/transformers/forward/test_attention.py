import torch

from envhub.integrations.transformers.forward.attention import causal_attention, row_logits
from tests.support.tiny import tiny_policy


@torch.no_grad()
def test_the_kernel_scales_the_scores_so_bfloat16_queries_are_rounded_only_once():
    model = tiny_policy("qwen3", head_dim=128).model.bfloat16()  # 128 ** -0.5 is no power of 2
    tokens = range(3, 40)
    places = range(len(tokens))
    found = row_logits(model, tokens, places, places, causal_attention)
    assert found.equal(model(torch.tensor([tokens])).logits[0])
