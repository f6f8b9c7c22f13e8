"""The recorder of an RL run that also scores the data module's `protocols`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from envhub.agents import Episode, summarise
from envhub.integrations.exports.phases import PROTOCOL
from envhub.io.terminal import printable
from envhub.lightning_modules.callbacks.recorder import EpisodeRecorder, caveats_of
from envhub.lightning_modules.strategies.ddp import ranks_of
from envhub.lightning_modules.update.diagnostics import episode_metrics


class ProtocolRecorder(EpisodeRecorder):
    """Plays each protocol after every validation, and keeps its figures apart from the held-out."""

    @property
    def faults(self) -> int:
        protocols = self._result.get("protocols", {}).values()
        return super().faults + sum(int(result["faults"]) for result in protocols)

    def _store(self, trainer: Any, episodes: Sequence[Episode], means: dict[str, float]) -> None:
        # First, since a resumed run takes the stored held-out episodes as proof that all is done.
        protocols = {} if trainer.testing else self._score_protocols(trainer)
        super()._store(trainer, episodes, means)
        if protocols:
            self._result["protocols"] = protocols

    def _score_protocols(self, trainer: Any) -> dict[str, dict[str, Any]]:
        """Play, store and log all protocols. Returns each one's figures, by name."""
        step = trainer.global_step
        data = trainer.datamodule
        episodes = trainer.lightning_module.evaluate(data.protocol_tasks(step)).episodes
        self._folder.store(episodes, PROTOCOL, step)
        results, metrics = ranks_of(trainer).first(lambda: _measure(data.protocols, episodes))
        for logger in trainer.loggers:
            logger.log_metrics(metrics, step)
        if (bar := trainer.progress_bar_callback) and trainer.state.fn == "fit":
            for result in results.values():
                bar.print(f"Iteration {step}, {printable(result['label'])}: {_figures(result)}")
        return results

    def _describe(self) -> Iterator[str]:
        yield from super()._describe()
        for name, latest in self._result.get("protocols", {}).items():
            yield f"By {printable(latest['label'])}, on {latest['episodes']} tasks:"
            for when, result, weights in self._results():
                if figures := result.get("protocols", {}).get(name):
                    yield f"  {when:<6}  {_figures(figures)}  ({weights}{caveats_of(figures)})"


def _measure(
    protocols: dict[str, Any], episodes: Sequence[Episode]
) -> tuple[dict[str, dict[str, Any]], dict[str, float]]:
    """Each protocol's entry in the summary, and the metrics of all."""
    results = {}
    metrics = dict[str, float]()
    for name, protocol in protocols.items():
        played = [episode for episode in episodes if episode.task.env == f"{PROTOCOL}/{name}"]
        results[name] = protocol | asdict(summarise(played))
        metrics |= episode_metrics(f"{PROTOCOL}/{name}", played)
    return results, metrics


def _figures(result: dict[str, Any]) -> str:
    return f"score {result['score']:.2f}  success {result['success']:.2f}"
