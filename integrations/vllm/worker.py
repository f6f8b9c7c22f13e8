"""Methods that vLLM mixes into each of its workers, for taking new weights."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor


class WeightLoader:
    def envhub_load(self: Any, weights: Iterable[tuple[str, Tensor]]) -> None:
        self.reload_weights(weights_iterator=weights)
        model = self.model_runner.get_model()
        model = model.get_language_model() if self.model_config.is_multimodal_model else model
        if self.device.type == "cpu" and self.model_config.hf_config.tie_word_embeddings:
            # The head computes with a packed copy of the embeddings, which a reload leaves stale.
            model.lm_head.quant_method.process_weights_after_loading(model.lm_head)

    def envhub_load_folder(self, folder: str) -> None:
        self.envhub_load(_read(Path(folder)))


def _read(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for path in sorted(folder.iterdir(), key=lambda path: int(path.stem)):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                yield name, file.get_tensor(name)
