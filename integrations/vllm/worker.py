"""Methods that vLLM mixes into each of its workers, for loading new weights."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import Tensor

from envhub.integrations.vllm.internals import refresh_tied_head


class WeightLoader:
    """A `worker_extension_cls`, whose methods are called through `collective_rpc`."""

    def envhub_load(self: Any, weights: Iterable[tuple[str, Tensor]]) -> None:
        self.reload_weights(weights_iterator=weights)
        refresh_tied_head(self)

    def envhub_load_folder(self, folder: str) -> None:
        self.envhub_load(_read(Path(folder)))


def _read(folder: Path) -> Iterator[tuple[str, Tensor]]:
    for path in sorted(folder.iterdir(), key=lambda path: int(path.stem)):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                yield name, file.get_tensor(name)
