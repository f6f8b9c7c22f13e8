"""A start-up check that a model gives the same log-probs on a prefix tree as on plain rows.

Recurrent layers, convolutions and position biases all see tokens that are not ancestors.
"""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.errors import describe
from envhub.integrations.transformers.inputs.patches import model_inputs
from envhub.integrations.transformers.inputs.vision import Vision

_log = logging.getLogger(__name__)

# Limits on the mean gap over the vocabulary. Rounding alone gives about 1e-6 and 0.03.
_FLOAT32_TOLERANCE = 1e-4
_HALF_TOLERANCE = 0.2


@torch.no_grad()
def works_on_trees(
    model: PreTrainedModel,
    vision: Vision | None,
    next_logits: Callable[[Sequence[tuple[int, ...]]], Tensor],
) -> bool:
    """Whether `next_logits`, from sequences to the logits after each, agrees with `model`."""
    vocab_size = model.config.get_text_config().vocab_size
    tokens = [(7 * index + 3) % vocab_size for index in range(24)]
    image: tuple[int, ...] = ()
    if vision and vision.has_grids:  # an image then changes the positions of what follows
        tokens = [token + 1 if token == vision.token else token for token in tokens]
        image = vision.blank.patches
    trunk = (*tokens[:3], *image, *tokens[3:6])
    sequences = [
        (*trunk, *tokens[6:20]),
        (*trunk, tokens[20]),
        (*trunk, tokens[21], *image, *tokens[22:]),
    ]
    with torch.autocast(model.device.type, enabled=False):
        rows = (model_inputs(model, sequence) for sequence in sequences)
        plain = torch.stack([model(**row, use_cache=False).logits[0, -1] for row in rows])
        try:
            packed = next_logits(sequences)
        except Exception as error:
            cause = describe(error)
        else:
            gaps = (packed.float().log_softmax(-1) - plain.float().log_softmax(-1)).abs()
            gap = float(gaps.mean(-1).max())
            if gap <= (_FLOAT32_TOLERANCE if model.dtype == torch.float32 else _HALF_TOLERANCE):
                return True
            cause = f"log-probs differ by {gap:.2g}"
    _log.warning(
        "%s can't run on a prefix tree (%s), so shared tokens are computed again. "
        "Results are the same, only slower.",
        type(model).__name__,
        cause,
    )
    return False
