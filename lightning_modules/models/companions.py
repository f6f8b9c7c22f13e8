"""Loading the models that read the policy's tokens: a critic, a reference or a teacher."""

import copy
from collections.abc import Mapping

import torch
from transformers import PreTrainedModel

from envhub.errors import ConfigError
from envhub.integrations.transformers import Policy

_IMAGE_LAYOUT = (
    *("patch_size", "temporal_patch_size", "spatial_merge_size", "image_size", "scale_factor"),
    "image_token_id",
)


def load_companion(policy: Policy, name: str, key: str) -> Policy:
    """A copy of the policy, or another model that takes the same inputs. `key` is for errors."""
    if name == "policy":
        return Policy(copy.deepcopy(policy.model), policy.tokenizer, policy.vision)
    check_tokenizer(policy, name, key)
    other = Policy.load(name, policy.model.dtype, weights=policy.model.device.type != "meta")
    if policy.vision and type(other.model) is not type(policy.model):
        raise ConfigError(f"{key} {name} must have the policy's architecture, to read its images")
    if policy.vision and _image_layout(other) != _image_layout(policy):
        raise ConfigError(
            f"{key} {name} cuts images into other tokens than the policy: it has "
            f"{_image_layout(other)}, and the policy has {_image_layout(policy)}"
        )
    return other


def load_frozen(policy: Policy, name: str, key: str) -> Policy:
    """A companion that is not trained, and that can score any id that the policy samples."""
    other = load_companion(policy, name, key)
    _pad_embeddings(other.model, len(policy.model.get_output_embeddings().weight))
    other.model.requires_grad_(False)
    return other


def check_tokenizer(policy: Policy, name: str, key: str) -> None:
    """Refuse a model for which the policy's ids mean other tokens. It reads no weights."""
    theirs = Policy.load_tokenizer(name).get_vocab()
    if difference := vocabulary_difference(policy.tokenizer.get_vocab(), theirs):
        raise ConfigError(
            f"{key} {name} has another tokenizer than the policy: {difference}. It reads the "
            "policy's token ids, so choose a model with the same tokenizer"
        )


def vocabulary_difference(ours: Mapping[str, int], theirs: Mapping[str, int]) -> str | None:
    """How a vocabulary differs from the policy's, which is `ours`."""
    if ours == theirs:
        return None
    ids = {number for _, number in ours.items() ^ theirs.items()}
    first = min(ids)

    def token_in(vocabulary: Mapping[str, int]) -> str:
        return next((repr(t) for t, number in vocabulary.items() if number == first), "unused")

    return (
        f"it has {len(theirs):,} tokens and the policy has {len(ours):,}, and they differ at "
        f"{len(ids):,} of the ids. Id {first} is {token_in(theirs)} for it and {token_in(ours)} "
        "for the policy"
    )


def _image_layout(policy: Policy) -> dict[str, int]:
    """The settings that must fit the pixels and ids from the policy's image processor."""
    config = policy.model.config
    settings = config.to_dict() | config.vision_config.to_dict()
    return {name: settings[name] for name in _IMAGE_LAYOUT if name in settings}


@torch.no_grad()
def _pad_embeddings(model: PreTrainedModel, size: int) -> None:
    """Give the model at least `size` ids, as a policy may sample the padding of its own table.

    A new row is the mean of the others, so its token is no likelier than one in the vocabulary.
    """
    known = len(model.get_output_embeddings().weight)
    if known >= size:
        return
    with torch.random.fork_rng(devices=[]):
        model.resize_token_embeddings(size, mean_resizing=False)
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        for weight in layer.parameters():
            weight[known:] = weight[:known].mean(0)
