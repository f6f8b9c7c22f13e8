"""The sizes of the models that the GPU configs name, as in each model's `config.json`."""

import transformers

_QWEN_2_5 = {"model_type": "qwen2", "num_hidden_layers": 28, "max_position_embeddings": 32_768}
SIZES = {
    "Qwen/Qwen2.5-1.5B-Instruct": _QWEN_2_5
    | {"hidden_size": 1536, "intermediate_size": 8960, "vocab_size": 151_936}
    | {"num_attention_heads": 12, "num_key_value_heads": 2, "tie_word_embeddings": True},
    "Qwen/Qwen2.5-7B-Instruct": _QWEN_2_5
    | {"hidden_size": 3584, "intermediate_size": 18_944, "vocab_size": 152_064}
    | {"num_attention_heads": 28, "num_key_value_heads": 4, "tie_word_embeddings": False},
    "Qwen/Qwen3-VL-8B-Instruct": {
        "model_type": "qwen3_vl",
        "tie_word_embeddings": False,
        "text_config": {"hidden_size": 4096, "intermediate_size": 12_288, "vocab_size": 151_936}
        | {"num_hidden_layers": 36, "num_attention_heads": 32, "num_key_value_heads": 8}
        | {"head_dim": 128, "max_position_embeddings": 262_144},
        "vision_config": {"hidden_size": 1152, "intermediate_size": 4304, "out_hidden_size": 4096}
        | {"depth": 27, "num_heads": 16, "patch_size": 16, "num_position_embeddings": 2304}
        | {"deepstack_visual_indexes": [8, 16, 24]},
    },
}
WEIGHTS = dict(zip(SIZES, (1_543_714_304, 7_615_616_512, 8_767_123_696), strict=True))


def config_folder(name, parent):
    """A folder that holds only the model's `config.json`."""
    folder = parent / name
    transformers.AutoConfig.for_model(**SIZES[name]).save_pretrained(folder)
    return folder
