"""Batches of real rollouts, and what a model says of them one plain row at a time."""

import torch

from envhub.agents import Agent, EnvPool, ModelPlayer, MultiTurn, RolloutEngine
from envhub.integrations.transformers import TransformersSampler
from envhub.lightning_modules.packing.batch import Batch
from tests.support.tiny import plain_scores
from tests.support.toys import SHOP, SMALL_SHOP


def roll_out(policy, suggest_query=True):
    agent = Agent(
        system_prompt="", turn_prompt="{observation}", history=1, constrain=True, temperature=3.0
    )
    envs = EnvPool(SHOP, SMALL_SHOP | {"suggest_query": suggest_query, "max_episode_steps": 4})
    workflow = MultiTurn(envs, ModelPlayer(TransformersSampler(policy), agent))
    return RolloutEngine().run(workflow, envs.sample_tasks(2), group_size=3)


def make_batch(models, groups):
    return Batch(models.packer, [group.trajectories for group in groups], torch.device("cpu"))


@torch.no_grad()
def disturb(weights, size=0.01):
    for weight in weights:
        weight += size * torch.randn_like(weight)


def plain(policy, batch):
    return [
        torch.cat(part)
        for part in zip(*(plain_scores(policy, r) for r in batch.records), strict=True)
    ]


def plain_values(body, head, batch):
    rows = ((body.model(torch.tensor([r.ids]))[0][0], len(r.prompt_ids)) for r in batch.records)
    return head(torch.cat([hidden[start - 1 : -1] for hidden, start in rows]))[:, 0]


def take_gradient(weights):
    flat = torch.cat([w.grad.flatten() for w in weights if w.grad is not None])
    for weight in weights:
        weight.grad = None
    return flat
