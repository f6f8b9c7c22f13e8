"""A small transformer with random weights, for trying out algorithms in minutes."""

from dataclasses import dataclass

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from envhub.errors import ConfigError
from envhub.integrations.transformers.model.policy import Policy
from envhub.validation import PositiveInt, validated

_REPLY = "<|reply|>"
_END = "<|end|>"
_TEMPLATE = (
    "{% for m in messages %}"
    f"{{{{ '{_REPLY}' + m.content + '{_END}' if m.role == 'assistant' else m.content }}}}"
    "{{ '\n' if m.role == 'system' }}"
    f"{{% endfor %}}{{{{ '{_REPLY}' if add_generation_prompt }}}}"
)


@dataclass(frozen=True, kw_only=True)
@validated
class RandomModel:
    """A Llama that knows no language. It needs no download, and learns only with `constrain`.

    Attributes:
        words: Words, separated by spaces, that each get a token. Other text is split into bytes.
        layers: The number of decoder layers.
        width: The hidden size, a multiple of twice `heads`.
        heads: The number of attention heads in a layer.
    """

    words: str = ""
    layers: PositiveInt = 2
    width: PositiveInt = 64
    heads: PositiveInt = 4

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise ConfigError(f"policy.width must be a multiple of {2 * self.heads}, twice heads")

    def config(self) -> LlamaConfig:
        """The config of the model that `build` makes."""
        tokenizer = self._tokenizer()
        return LlamaConfig(
            vocab_size=len(tokenizer),
            hidden_size=self.width,
            intermediate_size=2 * self.width,
            num_hidden_layers=self.layers,
            num_attention_heads=self.heads,
            max_position_embeddings=8192,
            initializer_range=self.width**-0.5,
            bos_token_id=None,
            eos_token_id=tokenizer.eos_token_id,
        )

    def build(self, seed: int) -> Policy:
        """A new policy, whose weights depend only on `seed`."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            model = LlamaForCausalLM(self.config()).eval()
        model.lm_head.weight.data *= 0.1  # so that it starts out with no favorite action
        return Policy(model, self._tokenizer())

    def _tokenizer(self) -> PreTrainedTokenizerFast:
        splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
        forms = (form for word in self.words.split() for form in (word, f" {word}"))
        pieces = [piece for form in forms for piece, _ in splitter.pre_tokenize_str(form)]
        tokens = dict.fromkeys([*sorted(pre_tokenizers.ByteLevel.alphabet()), *pieces])
        vocabulary = {token: number for number, token in enumerate(tokens)}
        backend = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
        backend.pre_tokenizer = splitter
        backend.decoder = decoders.ByteLevel()
        backend.add_special_tokens([_REPLY, _END])
        return PreTrainedTokenizerFast(
            tokenizer_object=backend, eos_token=_END, chat_template=_TEMPLATE
        )
