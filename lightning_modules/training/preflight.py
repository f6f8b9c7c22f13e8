"""A short trial of a config on its own hardware: one real iteration, and checks around it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor

from envhub.agents import Episode
from envhub.errors import ConfigError, ModelError
from envhub.integrations.transformers import Policy
from envhub.integrations.transformers.forward.attention import has_usual_attention
from envhub.integrations.transformers.forward.flex import can_flex
from envhub.lightning_modules.checkpointing.checkpoint_io import SafeCheckpointIO
from envhub.lightning_modules.checkpointing.layout import LAST
from envhub.lightning_modules.init_args import KeepsInitArgs
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.packing.packer import Pack, Packer
from envhub.lightning_modules.rl import RLModule
from envhub.lightning_modules.rollouts.collection import policy_part
from envhub.lightning_modules.rollouts.mismatch import LogProbGap, sample_probes
from envhub.lightning_modules.training.training_cli import TrainingCLI
from envhub.lightning_modules.update.learner import Pass

_SCRATCH = ".envhub-preflight"
_PACKED_EPISODES = 3
_PACKED_TURNS = 4
_LEARNING_RATES = [10 ** (exponent / 2) for exponent in range(-11, 3)]


class PreflightChecks(Callback):
    """Prints a line for each check that passes, and raises at the first that fails."""

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        with trainer.precision_plugin.train_step_context():
            _report(pl_module, "update", *_check_update(pl_module, outputs["episodes"]))
            _report(pl_module, "packing", *_check_packing(pl_module, outputs["episodes"]))
            _report(pl_module, "weight sync", *_check_sync(pl_module))

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        _report(pl_module, "checkpoint", *_check_checkpoint(pl_module))


def _report(module: RLModule, name: str, passed: bool, facts: str) -> None:
    def report() -> None:
        if not passed:
            raise ModelError(f"the check of the {name} failed: {facts}")
        print(f"ok  {name:<12} {facts}", flush=True)

    module.ranks.first(report)


def _check_update(module: RLModule, episodes: Sequence[Episode]) -> tuple[bool, str]:
    metrics = {name: float(value) for name, value in module.trainer.callback_metrics.items()}
    if "train/grad_norm" not in metrics:
        causes = [episode.error for episode in episodes if episode.error]
        cause = f" ({causes[0]})" if causes else ""
        return False, f"no episode was left to train on{cause}"
    facts = (
        f"{len(episodes)} episodes played in {metrics['time/rollout']:.0f} s and trained on in "
        f"{metrics['time/update']:.0f} s, with gradient norm {metrics['train/grad_norm']:.3g}"
    )
    if module.device.type == "cuda":
        peak = max(module.ranks.each(torch.cuda.max_memory_allocated))
        free = min(module.ranks.each(lambda: torch.cuda.mem_get_info()[0]))
        facts += f". Torch's peak on a GPU was {peak / 2**30:.1f} GiB, without vLLM's cache"
        facts += f", and {free / 2**30:.1f} GiB are free with the sampler awake"
    if metrics["train/no_signal"] == 1:
        facts += ". No group had rewards that differ"
    return not metrics["train/skipped_steps"], facts


@torch.no_grad()
def _check_packing(module: RLModule, episodes: Sequence[Episode]) -> tuple[bool, str]:
    models = module.models
    finished = (policy_part(e) for e in episodes if not e.faulted)
    played = [episode for episode in finished if episode.turns]
    group = [
        replace(trajectory, turns=trajectory.turns[:_PACKED_TURNS])
        for episode in played[:_PACKED_EPISODES]
        for trajectory in episode.trajectories
    ]
    batch = Batch(models.packer, [group], module.device)
    rows = Packer(module.policy, 1, trees=False)
    plain = Batch(rows, [group], module.device).gather(
        lambda pack: models.run_pass(lambda: rows.score(pack)[0])
    )
    gap = LogProbGap.between(batch, batch.gather(models.logprobs), plain)
    model = module.policy.model
    longest = max((len(record.ids) for record in batch.records), default=0)
    uses_flex = has_usual_attention(model, longest) and can_flex(model)
    attention = "FlexAttention" if uses_flex else "attention in blocks"
    how = f"trees with {attention}"
    if not models.packer.uses_trees:
        how = "chains, as the model takes no trees,"
    facts = f"{how} differ from plain rows by {gap.mean:.2g}; the limit is {module.gap_limit:.2g}"
    return gap.is_within(module.gap_limit), facts


def _check_sync(module: RLModule) -> tuple[bool, str]:
    """Check that new weights reach the sampler.

    A real update is too small to show in bfloat16, so the weights are moved until one would.
    """
    models = module.models
    learner = module.learner
    limit = module.gap_limit
    sampler = module.rollouts.sampler
    temperature = module.agent.local_temperature
    before = sample_probes(module.rollouts, models, temperature, seed=0)
    packs = [part.pack for part in before.parts]

    def loss_of(pack: Pack) -> Tensor:
        scores = models.score(pack)
        return (scores.logprobs + 0 * scores.values).sum() / len(before)

    sampler.sleep()
    for rate in _LEARNING_RATES:
        for group in module.trainer.optimizers[0].param_groups:
            group["lr"] = rate
        learner.accumulate(lambda: (Pass(len(p.tree), partial(loss_of, p)) for p in packs))
        learner.step(loss_is_finite=True)
        stale = LogProbGap.to_sampler(before, models)
        if stale.mean > 3 * limit or not math.isfinite(stale.mean):
            break
    sampler.update_weights(module.global_step + 1)
    after = sample_probes(module.rollouts, models, temperature, seed=1)
    gap = LogProbGap.to_sampler(after, models)
    return gap.is_within(limit), (
        f"after a change of {stale.mean:.2g} in the trainer's log-probs, the sampler's are within "
        f"{gap.mean:.2g}; the limit is {limit:.2g}"
    )


def _check_checkpoint(module: RLModule) -> tuple[bool, str]:
    folder = Path(module.trainer.default_root_dir)
    saved = dict[str, Any]()
    module.ranks.first(lambda: saved.update(SafeCheckpointIO().load_checkpoint(folder / LAST)))
    wrong = []
    for name, weight in module.policy.weights():
        if module.ranks.is_first and f"model.{name}" not in module.unsaved_weights:
            found = saved["state_dict"].get(f"model.{name}")
            if found is None or not found.to(weight).equal(weight):
                wrong.append(name)
    if wrong := module.ranks.first(lambda: wrong):
        return False, f"{wrong[0]} is not as it was written"
    module.ranks.first(lambda: Policy.load(folder / "model", torch.bfloat16).context_length)
    size = sum(path.stat().st_size for path in (folder / LAST).parent.rglob("*") if path.is_file())
    return True, f"{size / 1e6:,.0f} MB written and read back, and the exported model loads"


class PreflightCLI(TrainingCLI):
    """Cuts a config down to one small iteration in a scratch folder, and adds the checks."""

    def before_instantiate_classes(self) -> None:
        data = self.resolved_config()["data"].get("init_args", {})
        if self.config.ckpt_path:
            raise ConfigError("a preflight starts from the config's policy: leave out --ckpt_path")
        if "groups" not in data:
            raise ConfigError("a preflight is for RL. For SFT or DPO, fit with trainer.max_steps 1")
        super().before_instantiate_classes()
        trainer = self.config.trainer
        trainer.default_root_dir = str(Path(trainer.default_root_dir, _SCRATCH))
        trainer.max_steps = 1
        trainer.limit_val_batches = 0
        trainer.fast_dev_run = False
        trainer.enable_checkpointing = True
        trainer.enable_progress_bar = False
        trainer.logger = False
        trainer.callbacks = None
        self._sources.trainer |= {"callbacks": [PreflightChecks()], "logger": False}

        groups = data["groups"]
        if not data["envs"] and str(trainer.devices).isdecimal():  # several envs need their shares
            groups = min(groups, max(int(trainer.devices) * trainer.num_nodes, 2))
        modules = self._sources.modules
        if "data" in modules:
            modules["data"] = modules["data"].rebuilt(groups=groups)
        else:
            self.config.data.init_args.groups = groups
        if isinstance(modules.get("model"), KeepsInitArgs):  # the checks ruin the weights
            modules["model"] = modules["model"].rebuilt()

    def find_checkpoint(self) -> None:
        """Do nothing: a preflight never resumes, even under SLURM."""
