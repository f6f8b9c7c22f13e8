"""Start-up checks that a prefix tree, or a model's own cache, gives the log-probs of plain rows.

Position biases, and any layer that mixes tokens in an unknown way, would see the wrong tokens.
"""

import logging
import sys
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from envhub.errors import describe
from envhub.integrations.transformers.forward.layers import pass_layout
from envhub.integrations.transformers.forward.windows import windows_narrowed, windows_of
from envhub.integrations.transformers.inputs.patches import model_inputs
from envhub.integrations.transformers.inputs.vision import Vision

_log = logging.getLogger(__name__)

# Limits on the mean gap over the vocabulary. Rounding alone gives about 1e-6 and 0.03.
_FLOAT32_TOLERANCE = 1e-4
_HALF_TOLERANCE = 0.2
_HALF_CACHE_TOLERANCE = 1.0  # doing without a cache is too slow to risk for mere rounding
_NARROW_WINDOW = 5  # a real window has thousands of tokens, too many to run at every start

_NextLogits = Callable[[Sequence[tuple[int, ...]]], Tensor]


def deepest_tree(
    model: PreTrainedModel,
    vision: Vision | None,
    full_attention_length: int,
    next_logits: _NextLogits,
) -> int:
    """The length up to which sequences can run on a tree; 0 if the model takes no trees.

    `next_logits` goes from sequences to the logits after each, by way of a tree.
    """
    name = type(model).__name__
    advice = "so shared tokens are computed again. Results are the same, only slower."
    if cause := _disagreement(model, vision, next_logits):
        _log.warning("%s can't run on a prefix tree (%s), %s", name, cause, advice)
        return 0
    if not windows_of(model):
        return full_attention_length
    with windows_narrowed(model, _NARROW_WINDOW):
        cause = _disagreement(model, vision, next_logits)
    if cause:
        limit = f"past {full_attention_length} tokens"
        _log.warning("%s can't run on a prefix tree %s (%s), %s", name, limit, cause, advice)
        return full_attention_length
    return sys.maxsize


def has_sound_cache(
    model: PreTrainedModel, vision: Vision | None, next_logits: _NextLogits
) -> bool:
    """Whether `next_logits`, which goes by way of the model's own cache, agrees with `model`."""
    with windows_narrowed(model, _NARROW_WINDOW):
        cause = _disagreement(model, vision, next_logits, _HALF_CACHE_TOLERANCE)
    if cause:
        _log.warning(
            "%s can't use its cache (%s), so each token needs a pass over all earlier tokens. "
            "Results are the same, only much slower.",
            type(model).__name__,
            cause,
        )
    return cause is None


@torch.no_grad()
def _disagreement(
    model: PreTrainedModel,
    vision: Vision | None,
    next_logits: _NextLogits,
    half_tolerance: float = _HALF_TOLERANCE,
) -> str | None:
    """How `next_logits` disagrees with `model`, if it does."""
    vocab_size = model.config.get_text_config().vocab_size
    tokens = [(7 * index + 3) % vocab_size for index in range(24)]
    image: tuple[int, ...] = ()
    if vision and vision.has_grids:  # an image then changes the positions of what follows
        tokens = [token + 1 if token == vision.token else token for token in tokens]
        image = vision.blank.patches
    trunk = (*tokens[:3], *image, *tokens[3:6])
    sequences = [
        (*trunk, *tokens[6:20]),
        (*trunk, tokens[19]),
        (*trunk, tokens[20]),
        (*trunk, tokens[21], *image, *tokens[22:]),
    ]
    with torch.autocast(model.device.type, enabled=False):
        rows = (model_inputs(model, sequence) for sequence in sequences)
        plain = torch.stack([model(**row, use_cache=False).logits[0, -1] for row in rows])
        try:
            packed = next_logits(sequences)
        except Exception as error:
            return describe(error)
    gaps = (packed.float().log_softmax(-1) - plain.float().log_softmax(-1)).abs()
    gap = float(gaps.mean(-1).max())
    is_half = pass_layout(model).dtype != torch.float32
    tolerance = half_tolerance if is_half else _FLOAT32_TOLERANCE
    return None if gap <= tolerance else f"log-probs differ by {gap:.2g}"
