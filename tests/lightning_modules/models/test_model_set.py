"""The reference model, the critic and recomputed layers, against plain rows."""

import pytest
import torch

from envhub import ConfigError
from envhub.integrations.transformers import LoRA, Policy, RandomModel
from envhub.lightning_modules import (
    KL,
    Critic,
)
from envhub.lightning_modules.models.layers import checkpoint_layers
from envhub.lightning_modules.models.model_set import ModelSet
from tests.lightning_modules.batches import (
    disturb,
    make_batch,
    plain,
    plain_values,
    roll_out,
    take_gradient,
)
from tests.support.tiny import tiny_policy


def test_under_lora_the_reference_is_the_model_without_its_adapters(tmp_path):
    policy, base = tiny_policy(), tiny_policy()
    models = ModelSet(policy, 4096, kl=KL(), starts_as_base=True)
    policy.add_adapters(LoRA(rank=2))
    disturb((w for w in policy.model.parameters() if w.requires_grad), 0.05)
    batch = make_batch(models, roll_out(policy))
    policy.save(tmp_path / "model")
    adapted = batch.gather(lambda pack: models.score(pack).logprobs)
    for found, expected in [
        (batch.gather(models.reference_logprobs), plain(base, batch)[0]),
        (adapted, batch.sampler_logprobs),
        (adapted, plain(Policy.load(tmp_path / "model"), batch)[0]),
    ]:
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert (adapted - plain(base, batch)[0]).abs().max() > 0.1
    assert (tmp_path / "model/adapter/adapter_model.safetensors").exists()


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradient():
    gradients, kept = [], []
    for recompute in (False, True):
        policy, saved = tiny_policy(attention_dropout=0.5), []
        if recompute:
            checkpoint_layers(policy.model)
        models = ModelSet(policy, 4096)
        [(pack, _)] = make_batch(models, roll_out(policy)).parts
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, s=saved: s.append(t) or t, lambda t: t
        ):
            logprobs = models.score(pack).logprobs
        logprobs.sum().backward()
        gradients.append(take_gradient([*policy.model.parameters()]))
        kept.append(sum(tensor.numel() for tensor in saved))
    torch.testing.assert_close(*gradients)
    assert kept[1] < kept[0] / 2


def test_a_critic_that_takes_no_trees_sends_all_to_chains_and_needs_the_tokenizer(tmp_path):
    policy = tiny_policy()
    tiny_policy("convolutional").save(tmp_path / "critic")
    models = ModelSet(policy, 4096, Critic(model=str(tmp_path / "critic")))
    disturb(models.critic.head.parameters(), 1)
    batch = make_batch(models, roll_out(policy))
    expected = plain_values(models.critic.body, models.critic.head, batch)
    torch.testing.assert_close(
        batch.gather(lambda p: models.score(p).values), expected, atol=1e-4, rtol=0
    )
    with pytest.raises(ConfigError, match=r"critic.model .* another tokenizer"):
        ModelSet(RandomModel().build(0), 4096, Critic(model=str(tmp_path / "critic")))
