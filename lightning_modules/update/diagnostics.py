"""An iteration's metrics, and a plain warning when a run can't learn."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, get_args

from envhub.agents.records.episodes import Episode, Group, Termination, Turn, moves_among
from envhub.agents.scoring.info_means import MAX_INFO_NAMES, warn_of_too_many_names
from envhub.agents.scoring.summaries import EpisodeCounts, by_role, summarise
from envhub.errors import ModelError
from envhub.integrations.ranks import Ranks
from envhub.lightning_modules.packing.batch import Batch
from envhub.lightning_modules.rollouts.collection import CollectedGroups
from envhub.lightning_modules.update.targets import OldScores, Targets

_log = logging.getLogger(__name__)

_MAX_LOST_ITERATIONS = 3
_MAX_SKIPPED_STEPS = 10
_ITERATIONS_WITHOUT_SIGNAL = 5


class ValidationResult(NamedTuple):
    """The episodes that a validation played, and its means over any held-out samples.

    Only the first of the `ranks` has the episodes.
    """

    episodes: list[Episode]
    measured: dict[str, float]
    ranks: Ranks

    def metrics(self, phase: str) -> dict[str, float]:
        """The same metrics on all ranks, which call it together."""
        episodes = self.episodes
        played = self.ranks.first(lambda: episode_metrics(phase, episodes) if episodes else {})
        return played | {f"{phase}/{name}": value for name, value in self.measured.items()}


def episode_metrics(phase: str, episodes: Sequence[Episode]) -> dict[str, float]:
    """The metrics of all episodes, and again of each environment's if there are several."""
    metrics = _episode_metrics(phase, episodes)
    for name, env_episodes in by_environment(episodes).items():
        metrics |= _episode_metrics(f"{phase}/{name}", env_episodes)
    return metrics


def by_environment(episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
    """Each environment's episodes, if there are several. One with only faults is left out."""
    if len({episode.task.env for episode in episodes}) < 2:
        return {}
    names = dict.fromkeys(e.task.env for e in episodes if e.turns and not e.faulted)
    return {name: [e for e in episodes if e.task.env == name] for name in names}


def _episode_metrics(prefix: str, episodes: Sequence[Episode]) -> dict[str, float]:
    summary = summarise(episodes)
    finished = [e for e in episodes if not e.faulted]
    own = [trajectory for episode in finished for trajectory in episode.own]
    counts = [EpisodeCounts.of(episode) for episode in finished]
    metrics = {
        "score": summary.score,
        "success": summary.success,
        "reward": fmean([t.reward for t in own] or [0]),
        "turns": summary.turns,
        "invalid": summary.invalid,
        "repetition": sum(c.repeated for c in counts) / max(sum(c.steps for c in counts), 1),
        "cut_replies": summary.cut_off,
        "failures": summary.failures,
        "faults": summary.faults,
    }
    for name in dict.fromkeys(name for t in own for name in t.reward_terms):
        metrics[f"reward/{name}"] = fmean(t.reward_terms.get(name, 0.0) for t in own)
    for name, figures in summary.info.items():
        metrics |= {f"info/{name}/last": figures.last, f"info/{name}/mean": figures.mean}
    if summary.look_ahead:
        metrics["look_ahead_calls"] = summary.model_calls
    for reason in get_args(Termination):
        metrics[f"ended/{reason}"] = summary.terminations.get(reason, 0) / len(episodes)
    for name, task_type in summary.task_types.items():
        metrics[f"success/{name}"] = task_type.success
    for role, trajectories in by_role(finished).items():
        moves = moves_among(turn for t in trajectories for turn in t.turns)
        result = summary.roles[role]
        metrics |= {
            f"role/{role}/score": result.score,
            f"role/{role}/success": result.success,
            f"role/{role}/reward": fmean(t.reward for t in trajectories),
            f"role/{role}/turns": len(moves) / len(trajectories),
            f"role/{role}/invalid": fmean([not turn.valid for turn in moves] or [0]),
        }
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def step_metrics(steps: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each metric's mean over those of an iteration's optimizer steps that have it."""
    names = dict.fromkeys(name for step in steps for name in step)
    return {f"train/{name}": fmean(s[name] for s in steps if name in s) for name in names}


def batch_metrics(batch: Batch, targets: Targets, old: OldScores) -> dict[str, float]:
    """On the first rank, the token counts, the advantages, and how well any critic predicted."""
    turns = (turn for trajectory in batch.trajectories for turn in trajectory.turns)
    metrics: dict[str, float] = {
        "tokens/in_turns": batch.tokens_in_turns,
        "tokens/sampled": _sampled_tokens(turns),
    }
    if len(batch):
        metrics["train/advantage_mean"] = float(targets.advantages.mean())
        metrics["train/advantage_std"] = float(targets.advantages.std(correction=0))
    if targets.returns is not None and old.values is not None and len(batch) > 1:
        unexplained = (targets.returns - old.values).var() / (targets.returns.var() + 1e-8)
        metrics["train/explained_variance"] = 1 - float(unexplained)
    return metrics


class RunMonitor:
    """Measures each iteration's rollouts, and reports trouble that lasts several iterations.

    Args:
        outcome: What follows if no group has a signal, for the warning. None gives no warning.
    """

    def __init__(self, has_signal: Callable[[Group], bool], outcome: str | None) -> None:
        self._has_signal = has_signal
        self._outcome = outcome
        self._lost = 0  # iterations in a row in which every episode faulted
        self._without_signal = 0  # iterations in a row with nothing to learn from
        self._info_curves = set[str]()

    def observe(self, collected: CollectedGroups, version: int) -> dict[str, float]:
        """The metrics of an iteration's rollouts. `version` is the policy's."""
        episodes = collected.episodes
        self._lost = self._lost + 1 if all(episode.faulted for episode in episodes) else 0
        if 0 < self._lost < _MAX_LOST_ITERATIONS:
            return {"train/faults": len(episodes)} | _cost(collected.played)
        metrics = episode_metrics("train", episodes)  # with only faults, this stops the run
        metrics |= _cost(collected.played)
        no_signal = [not self._has_signal(group) for group in collected.usable]
        learns = not self._outcome or any(map(self._has_signal, collected.kept))
        self._without_signal = 0 if learns else self._without_signal + 1
        if self._without_signal % (10 * _ITERATIONS_WITHOUT_SIGNAL) == _ITERATIONS_WITHOUT_SIGNAL:
            _log.warning(
                "For %d iterations, the episodes of every group have had the same reward, "
                "so %s. %s",
                self._without_signal,
                self._outcome,
                _advice(metrics["train/success"], filtered=not all(no_signal)),
            )
        for name in by_environment(episodes):
            pairs = zip(no_signal, collected.usable, strict=True)
            metrics[f"train/{name}/no_signal"] = fmean(s for s, g in pairs if g.task.env == name)
        versions = (t.tokens.policy_version for e in episodes for t in e.turns if t.tokens)
        return self._without_endless_curves(metrics, 1 + len(by_environment(episodes))) | {
            "train/no_signal": fmean(no_signal),
            "train/anchor_repeats": _anchor_repeats(collected.usable),
            "train/policy_lag": max((version - v for v in versions), default=0),
            "groups/played": len(collected.played),
            "groups/replayed": collected.replayed,
        }

    def _without_endless_curves(self, metrics: dict[str, float], prefixes: int) -> dict[str, float]:
        """The metrics without new `info` curves, once the run has as many as a summary may have."""
        new = [name for name in metrics if "/info/" in name and name not in self._info_curves]
        room = max(2 * prefixes * MAX_INFO_NAMES - len(self._info_curves), 0)
        self._info_curves.update(new[:room])
        if left_out := set(new[room:]):
            warn_of_too_many_names()
        return {name: value for name, value in metrics.items() if name not in left_out}


class SkippedSteps:
    """Counts optimizer steps that were not finite. Too many in a row stop the run."""

    _skipped = 0

    def note(self, finite: bool, iteration: int) -> None:
        self._skipped = 0 if finite else self._skipped + 1
        if self._skipped == _MAX_SKIPPED_STEPS:
            raise ModelError(
                f"{self._skipped} steps in a row had a loss or gradient that is not finite, and "
                "none was applied: check your own estimator or loss, or lower the learning rate"
            )
        if not finite:
            _log.warning("Iteration %d: a step that is not finite was skipped.", iteration)


def _cost(played: Sequence[Group]) -> dict[str, float]:
    """The episodes and tokens of all groups, whether or not they are trained on."""
    turns = ([turn for e in group.episodes for turn in e.own_turns] for group in played)
    return {
        "episodes/played": sum(len(group.episodes) for group in played),
        "tokens/played": sum(map(_sampled_tokens, turns)),
    }


def _sampled_tokens(turns: Iterable[Turn]) -> int:
    """The tokens in the turns' replies. A turn that branches share was sampled only once."""
    distinct = {n if t.node is None else f"node {t.node}": t.tokens for n, t in enumerate(turns)}
    return sum(len(record.response_ids) for record in distinct.values() if record)


def _anchor_repeats(groups: Sequence[Group]) -> float:
    """The share of turns whose state occurs more than once in their group."""
    counts = Counter(
        (number, trajectory.agent, turn.anchor)
        for number, group in enumerate(groups)
        for trajectory in group.trajectories
        for turn in trajectory.turns
    ).values()
    return sum(count for count in counts if count > 1) / max(sum(counts), 1)


def _advice(success: float, filtered: bool) -> str:
    if filtered:
        return "The filters drop the episodes that differ. Try fewer filters, or higher limits."
    if success == 0:
        return (
            "None succeeds. Try easier tasks, more turns, agent.constrain, a larger "
            "data.group_size, a reward for partial progress, or a stronger model."
        )
    if success == 1:
        return "All succeed. Training may be done; or else try harder tasks."
    return (
        "Each task is always or never solved. Try a higher agent.temperature or "
        "loss.entropy_bonus, resample_rounds, or a data.curriculum."
    )
