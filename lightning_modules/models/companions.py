"""Loading the models that read the policy's tokens: a critic, a reference or a teacher."""

import copy
from collections.abc import Mapping

import torch
from transformers import PreTrainedModel

from envhub.errors import ConfigError
from envhub.integrations.transformers import Policy


def load_companion(policy: Policy, name: str, key: str) -> Policy:
    """A copy of the policy, or another model that takes the same inputs. `key` is for errors."""
    if name == "policy":
        return Policy(copy.deepcopy(policy.model), policy.tokenizer, policy.vision)
    check_tokenizer(policy, name, key)
    other = Policy.load(name, policy.model.dtype, weights=policy.model.device.type != "meta")
    if policy.vision and type(other.model) is not type(policy.model):
        raise ConfigError(f"{key} {name} must have the policy's architecture, to read its images")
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
