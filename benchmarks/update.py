"""The update on the prefix tree against a row per episode and per turn, on the quickstart's groups.

All compute the same loss, with the same precision and optimizer, and take turns. Rows go through
the stock model in padded batches of similar length, with the LM head only where a token was chosen.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from harness import make_parser, report
from torch.nn.utils.rnn import pad_sequence

from envhub.agents import Episode, ModelPlayer, MultiTurn, TokenRecord
from envhub.integrations.transformers import Policy, TransformersSampler, hardware
from envhub.lightning_modules import Loss, LossInputs
from envhub.lightning_modules.config.sources import Sources
from envhub.lightning_modules.models.model_set import ModelSet
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.training.process import run_context
from envhub.lightning_modules.training.training_cli import TrainingCLI
from envhub.lightning_modules.update.gradient import accumulate_gradient
from envhub.lightning_modules.update.objective import Objective
from envhub.lightning_modules.update.targets import OldScores, Targets

CONFIG = Path(__file__).parents[1] / "configs" / "webshop.yaml"
ROWS = 16  # in a batch


class Row(NamedTuple):
    records: Sequence[TokenRecord]
    advantage: float


def backward(loss: torch.Tensor) -> None:
    with torch.autocast("cpu", enabled=False):
        loss.backward()


def on_the_tree(models: ModelSet, loss: Loss, episodes: Sequence[Episode]) -> int:
    """Add the gradient, and return the number of tokens computed."""
    batch = Batch(models.packer, [e.trajectories for e in episodes], torch.device("cpu"))
    targets = Targets(batch.per_token([e.score for e in episodes for _ in e.turns]))
    step = accumulate_gradient(Objective(loss), models, batch, batch.turns, targets, OldScores())
    return step.tokens_computed


def on_rows(policy: Policy, loss: Loss, by_turn: bool, episodes: Sequence[Episode]) -> int:
    rows = [
        Row([turn.tokens for turn in turns], episode.score)
        for episode in episodes
        for turns in (zip(episode.turns) if by_turn else [episode.turns])
    ]
    rows.sort(key=lambda row: len(row.records[-1].ids))
    sampled = sum(len(record.response_ids) for row in rows for record in row.records)
    batches = (rows[start : start + ROWS] for start in range(0, len(rows), ROWS))
    return sum(on_batch(policy, loss, batch, sampled) for batch in batches)


def on_batch(policy: Policy, loss: Loss, rows: Sequence[Row], sampled: int) -> int:
    padded = pad_sequence([torch.tensor(row.records[-1].ids) for row in rows], batch_first=True)
    choices = []
    size = policy.model.config.vocab_size
    for row, (records, score) in enumerate(rows):
        for record in records:
            start = len(record.prompt_ids) - 1
            for index, token in enumerate(record.response_ids):
                allowed = policy.grammar.allowed(record.constraint, record.response_ids[:index])
                if not allowed.forced:
                    mask = torch.from_numpy(policy.grammar.mask(allowed, size))
                    choices.append((row, start + index, token, score, mask))
    if not choices:
        return 0
    row, position, token, advantages, masks = map(list, zip(*choices, strict=True))
    hidden = policy.model.model(input_ids=padded, use_cache=False).last_hidden_state
    logits = policy.model.lm_head(hidden[row, position]).float()
    table = logits.masked_fill(~torch.stack(masks), -1e9).log_softmax(-1)
    logprobs = table[range(len(token)), token]
    entropies = -(table.exp() * table).sum(-1)
    inputs = LossInputs(logprobs, logprobs.detach(), torch.tensor(advantages), entropies)
    backward(loss(inputs).losses.sum() / sampled)
    return padded.numel()


@run_context()
def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--iterations", type=int, default=5, help="default: %(default)s")
    parser.add_argument(
        "--policy", help="a model that plays the groups (default: the untrained one)"
    )
    args = parser.parse_args()
    hardware.prepare_process()
    overrides = [f"--model.policy={args.policy}"] if args.policy else []
    cli = TrainingCLI(Sources.of(CONFIG, ["--trainer.accelerator=cpu", *overrides], {}))
    module = cli.model
    dtype = hardware.fast_dtype(torch.device("cpu"))
    module.configure_model()
    player = ModelPlayer(TransformersSampler(module.policy, dtype), module.agent)
    optimizer = module.configure_optimizers()
    optimizer.param_groups[0]["lr"] = 0.0  # the whole step is timed, but the policy stays as it is
    sides = {
        "tree": partial(on_the_tree, module.models, module.loss),
        "row_per_episode": partial(on_rows, module.policy, module.loss, False),
        "row_per_turn": partial(on_rows, module.policy, module.loss, True),
    }

    feed = cli.datamodule.train_dataloader()
    [(env, stream)] = feed.streams.items()
    seconds = defaultdict(list)
    tokens = defaultdict(list)
    norms = defaultdict(list)
    for iteration in range(args.iterations + 1):
        tasks = feed.draw(env, iteration)
        groups = module.engine.run(
            MultiTurn(stream.envs, player), tasks, group_size=feed.group_size
        )
        episodes = [episode for group in groups for episode in group.episodes]
        for name, update in sides.items():
            started = time.perf_counter()
            with torch.autocast("cpu", dtype, enabled=dtype != torch.float32, cache_enabled=False):
                computed = update(episodes)
            norm = torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            if iteration:  # the first warms up
                seconds[name].append(time.perf_counter() - started)
                tokens[name].append(computed)
                norms[name].append(float(norm))

    results = {}
    for name in sides:
        gains = [side / tree for side, tree in zip(seconds[name], seconds["tree"], strict=True)]
        results[name] = {
            "seconds": statistics.median(seconds[name]),
            "tokens": statistics.median(tokens[name]),
            "gradient_norm": statistics.median(norms[name]),
            "gain_of_the_tree": statistics.median(gains),
            "lowest_gain": min(gains),
            "highest_gain": max(gains),
        }
    report({"precision": str(dtype), **results}, args.json)


if __name__ == "__main__":
    main()
