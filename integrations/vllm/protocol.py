"""What a trainer and a server say to each other, beside vLLM's own `/v1/completions`."""

import hashlib
import json
from typing import Any

VERSION = 1
STATUS = "/envhub/status"
WEIGHTS = "/envhub/weights"

PICTURES = "/envhub/completions"
"""For a prompt with pictures, which vLLM's route does not take. It answers as that does."""

RUN_HEADER = "envhub-run"
"""Names the run whose weights are meant. A server that holds others answers 409."""

VERSION_HEADER = "envhub-policy-version"
"""In a request, the oldest weights that will do. In an answer, those that sampled it."""

_SHAPE = (
    *("model_type", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "tie_word_embeddings"),
)


def describe_model(config: Any, tokenizer: Any) -> dict[str, Any]:
    """What must be the same on both sides for weights and token ids to fit."""
    vocabulary = json.dumps(sorted(tokenizer.get_vocab().items())).encode()
    shape = {name: getattr(config.get_text_config(), name, None) for name in _SHAPE}
    return shape | {"tokenizer": hashlib.sha256(vocabulary).hexdigest()[:12]}
