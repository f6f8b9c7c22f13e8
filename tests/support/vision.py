"""Small real vision-language models, and a two-colour screen to show them."""

import gymnasium as gym
import numpy as np
import torch
import transformers

from envhub.gui.env import GuiEnv
from envhub.gui.screen import Screen, ViewNode
from envhub.images import Image
from envhub.integrations.transformers import Policy
from envhub.registry.step_limit import JudgedAtLimit
from tests.support.tiny import tiny_tokenizer

KINDS = ("idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n"
    "{% for p in m.content %}{{ p.text if p.type == 'text' else 'PICTURE' }}{% endfor %}"
    "<|end|>\n{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_QWEN_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
_TILE_TOKENS = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]


def save_vision_model(folder, kind="qwen3_vl", width=32):
    is_qwen = kind != "idefics3"
    tokenizer = tiny_tokenizer(
        _TEMPLATE.replace("PICTURE", "".join(_QWEN_TOKENS[:3]) if is_qwen else "<image>")
    )
    own = ["<image>", "<fake_token_around_image>", "<global-img>", *_TILE_TOKENS]
    tokenizer.add_special_tokens({"additional_special_tokens": _QWEN_TOKENS if is_qwen else own})
    text = {"hidden_size": width, "intermediate_size": 64, "num_hidden_layers": 2}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
    text |= {"vocab_size": len(tokenizer) + 8, "max_position_embeddings": 4096}
    text |= {"bos_token_id": None, "pad_token_id": None, "eos_token_id": tokenizer.eos_token_id}
    processor, settings = (_qwen if is_qwen else _idefics)(kind, tokenizer, text)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.2, **settings)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _qwen(kind, tokenizer, text):
    width, half = text["hidden_size"], text["hidden_size"] // 4
    rope = {"rope_type": "default", "rope_theta": 100.0}
    text["rope_parameters"] = rope | {"mrope_section": [half // 2, half // 4, half // 4]}
    text |= {"head_dim": width // 2} if "qwen3" in kind else {}
    text |= (
        {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16}
        if "moe" in kind
        else {}
    )
    vision = {"depth": 2, "num_heads": 2, "patch_size": 8, "initializer_range": 0.2}
    if kind == "qwen2_vl":
        vision |= {"embed_dim": 32, "hidden_size": width}
    else:
        vision |= {"hidden_size": 32, "intermediate_size": 32, "out_hidden_size": width}
        own = {"fullatt_block_indexes": [1], "window_size": 32}
        vision |= {"deepstack_visual_indexes": [0]} if "qwen3" in kind else own
    names = ("vision_start", "image", "vision_end", "video")
    ids = tokenizer.convert_tokens_to_ids(_QWEN_TOKENS)
    settings = {f"{name}_token_id": token for name, token in zip(names, ids, strict=True)}
    processor = transformers.Qwen2VLImageProcessorPil(patch_size=8, min_pixels=256, max_pixels=8192)
    return processor, settings | {"text_config": text, "vision_config": vision}


def _idefics(kind, tokenizer, text):
    sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 32}}
    images = transformers.Idefics3ImageProcessorPil(**sizes)
    processor = transformers.Idefics3Processor(images, tokenizer, image_seq_len=4)
    vision = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
    vision |= {
        "num_attention_heads": 2,
        "image_size": 32,
        "patch_size": 8,
        "initializer_range": 0.2,
    }
    return processor, {
        "text_config": text | {"model_type": "llama"},
        "vision_config": vision,
        "image_token_id": tokenizer.convert_tokens_to_ids("<image>"),
        "scale_factor": 2,
        "pad_token_id": None,
    }


def vision_policy(folder, kind="qwen3_vl"):
    return Policy.load(save_vision_model(folder, kind))


def noise(seed, height=96, width=48):
    return Image.of(
        np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype="uint8")
    )


class Lamps(GuiEnv):
    """Tap the lit half, three times. Only the picture shows which that is."""

    source, simulated, apps = "toy", True, ("Lamps",)

    def __init__(self, split="train", observation_mode="screenshot"):
        super().__init__(split, (48, 96), observation_mode)
        self.tasks = [f"{split}/{number}" for number in range(50)]

    def _start(self, task):
        self.lit, self.hits = self.np_random.integers(2, size=99), 0
        return "Tap what is lit."

    def _look(self):
        halves = tuple(
            ViewNode((0, 48 * n, 48, 48 * n + 48), text="?", clickable=True) for n in (0, 1)
        )
        return Screen("Lamps", ViewNode((0, 0, 48, 96), children=halves))

    def _draw(self):
        pixels = np.zeros((96, 48, 3), np.uint8)
        pixels[48 * self.lit[self.hits] :][:48] = 255 - self.hits
        return pixels

    def _perform(self, action):
        self.hits += action.action_type == "click" and int(action.y // 48 == self.lit[self.hits])
        return {"ask_user": "The lit one.", "mcp": "12"}.get(action.action_type)

    def _functions(self):
        return [{"name": "count", "description": "Count.", "parameters": {"required": ["what"]}}]

    def _judge(self):
        return min(self.hits / 3, 1)

    def expert_action(self):
        y = 24 + 48 * self.lit[self.hits]
        return f'{{"action_type": "{"click" if self.hits < 3 else "finished"}", "x": 24, "y": {y}}}'


gym.register(
    "Lamps-v0", Lamps, max_episode_steps=5, additional_wrappers=(JudgedAtLimit.wrapper_spec(),)
)
