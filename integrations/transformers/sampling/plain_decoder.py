"""Next-token logits from a model that can't run on a prefix tree."""

import inspect

from torch import Tensor
from transformers import PreTrainedModel

from envhub.integrations.transformers.forward.recurrence import cache_argument
from envhub.integrations.transformers.inputs.patches import model_inputs
from envhub.integrations.transformers.sampling.decoders import Cursor


class PlainDecoder:
    """Decodes one sequence at a time. Without the model's own cache, it works for any model."""

    def __init__(self, model: PreTrainedModel, uses_cache: bool = True) -> None:
        self._model = model
        parameters = inspect.signature(model.forward).parameters
        self._cache_name = cache_argument(model) if uses_cache else ""
        self._takes_positions = "position_ids" in parameters
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self.tokens_computed = 0

    def next_logits(self, cursor: Cursor) -> Tensor:
        """The logits after the cursor's last token."""
        ids = cursor.ids
        positions = None
        options = self._options
        # Some recurrent caches advance by one token only. After a longer jump, prefill again.
        if cursor.cache is not None and cursor.cached == len(ids) - 1:
            ids = ids[-1:]
            options = options | {self._cache_name: cursor.cache}
            # Left alone, Bamba would count from 0, and Qwen-VL from its latest sequence.
            if self._takes_positions:
                positions = cursor.positions(cursor.cached, cursor.cached + 1)
        inputs = model_inputs(self._model, ids, positions)
        output = self._model(**inputs, use_cache=bool(self._cache_name), **options)
        cursor.cache = output.get(self._cache_name)
        cursor.cached = len(cursor.ids)
        self.tokens_computed += len(ids)
        logits: Tensor = output.logits[0, -1]
        return logits
