"""The routes and headers that `envhub serve-vllm` adds to vLLM's server."""

import hashlib
import json
from typing import Any

VERSION = 2
STATUS = "/envhub/status"

WEIGHTS = "/envhub/weights"
"""PUT stores a numbered part of the weights, and POST loads all parts."""

NCCL = "/envhub/nccl/"
"""The steps of a transfer by NCCL. A run joins once, and each transfer receives several times."""
NCCL_JOIN = f"{NCCL}join"
NCCL_BEGIN = f"{NCCL}begin"
NCCL_RECEIVE = f"{NCCL}receive"
NCCL_FINISH = f"{NCCL}finish"

IMAGE_COMPLETIONS = "/envhub/completions"
"""Like vLLM's `/v1/completions`, but for a prompt with images."""

TOKEN_HEADER = "envhub-token"
"""The trainer sends the token here, which leaves `Authorization` to the login of a proxy."""

RUN_HEADER = "envhub-run"
"""Names the run whose weights are meant. A server that holds others answers 409."""

VERSION_HEADER = "envhub-policy-version"
"""In a request, the oldest acceptable policy version. In a response, the one that sampled it."""

_SHAPE = (
    *("model_type", "vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"),
    *("num_attention_heads", "num_key_value_heads", "tie_word_embeddings"),
)


def describe_model(config: Any, tokenizer: Any) -> dict[str, Any]:
    """The facts of a model on which a trainer and a server must agree."""
    vocabulary = json.dumps(sorted(tokenizer.get_vocab().items())).encode()
    shape = {name: getattr(config.get_text_config(), name, None) for name in _SHAPE}
    return shape | {"tokenizer": hashlib.sha256(vocabulary).hexdigest()[:12]}
