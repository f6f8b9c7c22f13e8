"""Tiny models whose layers are not all full attention, by the keys of their configs."""

import pytest

_HEADS = {"head_dim": 8}
_WINDOWS = _HEADS | {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_DELTA_RULE = _HEADS | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_SHARED_EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_d_state": 8, "mamba_chunk_size": 16}

WINDOWED = {
    "mistral": {"sliding_window": 24},
    "gemma2": _WINDOWS | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gemma3_text": _WINDOWS | {"query_pre_attn_scalar": 8},
    "gemma4_text": _WINDOWS
    | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "global_head_dim": 16,
        "hidden_size_per_layer_input": 8,
        "vocab_size_per_layer_input": 1024,
        "initializer_range": 0.1,
    },
    "gpt_oss": _WINDOWS | _EXPERTS | {"max_position_embeddings": 131_072},
    "llama4_text": _HEADS
    | _EXPERTS
    | {
        "attention_chunk_size": 24,
        "no_rope_layers": [1, 0],
        "floor_scale": 16,
        "intermediate_size_mlp": 64,
    },
}
RECURRENT = {
    "qwen3_5_text": _DELTA_RULE,
    "qwen3_5_moe_text": _DELTA_RULE | _SHARED_EXPERTS,
    "qwen3_next": _DELTA_RULE | _SHARED_EXPERTS,
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "bamba": _MAMBA2 | {"attn_layer_indices": [1]},
    "falcon_h1": _MAMBA2 | _HEADS | {"mamba_d_ssm": 64},
    "granitemoehybrid": _MAMBA2
    | _EXPERTS
    | {"layer_types": ["mamba", "attention"], "shared_intermediate_size": 32},
    "nemotron_h": _HEADS
    | {
        "layers_block_type": ["mamba", "attention"],
        "mamba_num_heads": 4,
        "mamba_head_dim": 16,
        "ssm_state_size": 8,
        "n_groups": 1,
        "chunk_size": 16,
    },
    "mamba2": {"num_heads": 4, "head_dim": 16, "state_size": 8, "n_groups": 1, "chunk_size": 16},
}
STEPWISE = {  # their states continue by only one token at a time
    "mamba": {"state_size": 8},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
}
HYBRIDS = WINDOWED | RECURRENT | STEPWISE

_QUICK = {"gemma2", "gemma3_text", "gemma4_text", "gpt_oss", "llama4_text", "qwen3_5_text"}
_QUICK |= {"bamba", "jamba"}


def quick_or_thorough(names):
    """The names as test parameters. Those that add no new kind of layer are marked `thorough`."""
    return [pytest.param(n, marks=[] if n in _QUICK else pytest.mark.thorough) for n in names]
