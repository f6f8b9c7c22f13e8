"""Small real models with a real tokenizer, made on the spot."""

import functools

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from envhub.envs.webshop.content.generator import GeneratedProducts
from envhub.integrations.transformers import Policy
from tests.support.hybrids import HYBRIDS

CHAT_TEMPLATE = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\n' + m.content + '<|end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
)
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,  # so that context matters, and a leak between branches would show
}
ARCHITECTURES = {
    "llama": ("llama", _SIZES | {"tie_word_embeddings": True}),
    "qwen2": ("qwen2", _SIZES),
    "qwen3": ("qwen3", _SIZES | {"head_dim": 16}),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}),
    "scaled": ("granite", _SIZES | {"logits_scaling": 2.0}),
    "sliding": ("mistral", _SIZES | {"sliding_window": 100}),
    "convolutional": ("lfm2", _SIZES | HYBRIDS["lfm2"]),
    "alibi": ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}),
    **{kind: (kind, _SIZES | settings) for kind, settings in HYBRIDS.items()},
}


@functools.cache
def _trained_bpe():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    texts = [e.product.searchable_text().lower() for e in GeneratedProducts(200).entries()]
    texts += ["search[ click[buy now] back to search < prev system user assistant Choose a"] * 50
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    bpe.train_from_iterator(
        texts,
        trainers.BpeTrainer(
            vocab_size=700,
            special_tokens=["<|start|>", "<|end|>"],
            initial_alphabet=alphabet,
            show_progress=False,
        ),
    )
    return bpe.to_str()


def tiny_tokenizer(chat_template=CHAT_TEMPLATE):
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained_bpe()),
        eos_token="<|end|>",
        chat_template=chat_template,
    )


def tiny_policy(architecture="llama", *, seed=0, chat_template=CHAT_TEMPLATE, **settings):
    tokenizer = tiny_tokenizer(chat_template)
    kind, sizes = ARCHITECTURES[architecture]
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer) + 4,  # padded, as real models' vocabularies often are
        eos_token_id=tokenizer.eos_token_id,
        bos_token_id=None,
        pad_token_id=None,
        **sizes | settings,
    )
    torch.manual_seed(seed)
    return Policy(transformers.AutoModelForCausalLM.from_config(config).eval(), tokenizer)


def plain_scores(policy, record):
    """A turn's log-probs and entropies from one ordinary row: no tree, cache or shortcut."""
    prompt, logprobs, entropies = record.prompt_ids, [], []
    logits = policy.model(input_ids=torch.tensor([record.ids]), use_cache=False).logits[0]
    for index, token in enumerate(record.response_ids):
        row = logits[len(prompt) + index - 1] / record.temperature
        candidates = list(range(len(row)))
        if record.constraint:
            allowed = policy.grammar.allowed(record.constraint, record.response_ids[:index])
            candidates = policy.grammar.mask(allowed, len(row)).nonzero()[0].tolist()
        distribution = torch.distributions.Categorical(logits=row[candidates])
        logprobs.append(distribution.logits[candidates.index(token)])
        entropies.append(distribution.entropy())
    return torch.stack(logprobs), torch.stack(entropies)
