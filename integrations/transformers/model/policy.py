"""A language model with its tokenizer."""

import copy
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from envhub.agents.prompting.play_settings import FILE_NAME, PlaySettings
from envhub.errors import ConfigError, ModelError, describe
from envhub.images import Image
from envhub.integrations.ranks import Ranks
from envhub.integrations.transformers.forward import attention
from envhub.integrations.transformers.inputs.renderer import Renderer
from envhub.integrations.transformers.inputs.vision import MODEL_TYPES, Vision
from envhub.integrations.transformers.model import roles
from envhub.integrations.transformers.model.lora import LoRA
from envhub.integrations.transformers.model.model_folder import keep_other_files
from envhub.integrations.transformers.model.weights import (
    Gather,
    merged_weights,
    named_weights,
    with_weights,
)
from envhub.integrations.transformers.templates.guided_grammar import GuidedGrammar
from envhub.io.files import staged

_NO_LIMIT = 1 << 30


class Policy:
    """A language model with all that its sampler and its trainer must agree on.

    Attributes:
        renderer: Turns messages into token ids by the chat template.
        grammar: Finds the tokens that a constraint allows.
        context_length: The most tokens that a prompt and its reply may have.
        full_attention_length: Up to this length, every layer attends to all earlier tokens.
        architecture: The name of the model's class, which sharding replaces with a subclass.
        ranks: The processes that train it together.
        vision: The image processor, if the model takes images.
        play_settings: The agent and environment settings to save with it. A trainer sets them.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        vision: Vision | None = None,
    ) -> None:
        self.model = model
        self.architecture = type(model).__name__
        self.tokenizer = tokenizer
        self.vision = vision
        self._adapters: Any = None  # peft's wrapper around `model`
        self.ranks = Ranks()
        self.play_settings: PlaySettings | None = None
        self._gather: Gather | None = None  # set only if the weights are sharded, like the next
        self._skeleton: nn.Module | None = None  # a copy without weights or sharding hooks
        attention.enable_tree_attention(model)
        stop = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
        self.renderer = Renderer(tokenizer, [stop] if isinstance(stop, int) else stop or (), vision)
        self.grammar = GuidedGrammar(self.renderer)
        config = model.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", None) or _NO_LIMIT
        self.full_attention_length: int = min(
            getattr(config, name, None) or _NO_LIMIT
            for name in ("sliding_window", "attention_chunk_size", "window_size")
        )

    @staticmethod
    def why_not_a_model(name: str | os.PathLike[str]) -> str | None:
        """Why `name` can't be a model, if that is plain without loading it or asking the Hub."""
        folder = Path(name).expanduser()
        if folder.exists() and not (folder / "config.json").is_file():
            hint = f". Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
            return f"{folder} is not a model folder: it has no config.json{hint}"
        if not folder.exists() and _is_a_path(os.fspath(name)):
            return f"the model folder {folder} does not exist"
        return None

    @staticmethod
    def load_config(name: str | os.PathLike[str]) -> PreTrainedConfig:
        """The config of the model that `load` would load."""
        source = _source(name)
        try:
            return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)  # type: ignore[no-any-return]
        except Exception as error:
            raise ModelError(f"can't load the model {source}: {describe(error)}") from error

    @staticmethod
    def load_tokenizer(name: str | os.PathLike[str]) -> PreTrainedTokenizerBase:
        """The tokenizer of the model that `load` would load."""
        source = _source(name)
        try:
            return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except Exception as error:
            raise ModelError(f"can't load the model {source}: {describe(error)}") from error

    @classmethod
    def load(
        cls,
        name: str | os.PathLike[str],
        dtype: torch.dtype = torch.float32,
        images: Mapping[str, Any] | None = None,
        *,
        weights: bool = True,
    ) -> Self:
        """Load a model from safetensors files. No code that comes with the model is run.

        Args:
            name: A folder, or an id on the Hugging Face Hub.
            dtype: The precision of the weights.
            images: Settings of a vision model's image processor, such as `max_pixels`.
            weights: If false, the model's tensors are on the meta device, and have only shapes.
        """
        if problem := cls.why_not_a_model(name):
            raise ModelError(problem)
        folder = Path(name).expanduser()
        source = _source(name)
        tokenizer = cls.load_tokenizer(name)
        try:
            config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
            vision = None
            auto: Any = transformers.AutoModelForCausalLM
            if config.model_type in MODEL_TYPES:
                vision = Vision.load(source, config, images or {})
                auto = transformers.AutoModelForImageTextToText
            elif images:
                raise ConfigError(f"images: {source} can't take images, so leave the setting out")
            model, report = auto.from_pretrained(
                source,
                dtype=dtype,
                device_map=None if weights else "meta",
                use_safetensors=True,
                use_kernels=False,  # it would fetch code from the Hub, chosen for inference only
                trust_remote_code=False,
                output_loading_info=True,
            )
        except ConfigError:
            raise
        except Exception as error:
            raise ModelError(f"can't load the model {source}: {describe(error)}") from error
        if missing := sorted(report["missing_keys"]):  # transformers would make them up
            raise ModelError(f"{source} lacks {len(missing)} weights, such as {missing[0]}")
        if not tokenizer.encode("text", add_special_tokens=False):
            raise ModelError(f"{source} has no tokenizer files")
        policy = cls(model, tokenizer, vision)
        if roles.are_saved(folder / roles.FOLDER):
            settings, adapters = roles.read_saved(folder / roles.FOLDER)
            policy.add_adapters(LoRA(**settings))
            if weights and (extra := model.load_state_dict(adapters, False).unexpected_keys):
                raise ModelError(f"the adapters in {source} don't fit its model, as in {extra[0]}")
        return policy

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles that have an adapter of their own."""
        return roles.roles_of(self.model)

    @property
    def is_sharded(self) -> bool:
        return self._gather is not None

    def keyed(self, ids: tuple[int, ...], images: Sequence[Image]) -> tuple[int, ...]:
        """`ids` with each image token as a `Patch`, so that caches and trees tell images apart."""
        return self.vision.keyed(ids, images) if self.vision and images else ids

    def add_adapters(self, lora: LoRA) -> None:
        """Freeze the model's own weights, and give it adapters that change nothing yet."""
        if not self._adapters:
            self._adapters = lora.attach(self.model)
            self._lora = lora
        elif replace(lora, modules=None) != replace(self._lora, modules=None):
            raise ConfigError(
                "the model has adapters, which go on training: lora must have their rank "
                f"{self._lora.rank}, alpha {self._lora.alpha:g} and roles {self._lora.roles}"
            )

    @contextmanager
    def without_adapters(self) -> Iterator[None]:
        """A context in which the model runs with its adapters disabled."""
        trained = [(weight, weight.requires_grad) for weight in self.model.parameters()]
        with self._adapters.disable_adapter():
            yield
        for weight, flag in trained:  # peft would unfreeze the adapters of frozen layers
            weight.requires_grad_(flag)

    def expect_sharding(self, gather: Gather) -> None:
        """Prepare for sharded weights. Call it before the sharding adds its hooks to the model."""
        model = self._adapters or self.model
        self._gather = gather
        self._skeleton = with_weights(model, [weight.to("meta") for weight in model.parameters()])

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Each parameter by its name, gathered if sharded. All ranks must iterate together."""
        return named_weights(self.model, self._gather)

    def merged_weights(self, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
        """Like `weights`, but with any adapters merged in, as an inference engine loads them."""
        return merged_weights(self.model, self._gather, dtype)

    def whole_model(self, dtype: torch.dtype) -> PreTrainedModel:
        """The model itself or, if its weights are sharded, a gathered copy in that precision."""
        if self._skeleton is None:
            return self.model
        whole: Any = with_weights(self._skeleton, [w.to(dtype) for _, w in self.weights()])
        whole.to(self.model.device)
        return whole.get_base_model() if self._adapters else whole  # type: ignore[no-any-return]

    def with_weights(self, weights: Mapping[str, Tensor]) -> Self:
        """A frozen copy of the policy that has these unsharded `weights` as its parameters."""
        twin = copy.copy(self)
        names = (name for name, _ in self.model.named_parameters())
        source = self._skeleton or self._adapters or self.model
        model: Any = with_weights(source, [weights[name] for name in names]).to(self.model.device)
        twin.model = model.get_base_model() if self._adapters else model
        twin._adapters = twin._gather = twin._skeleton = None
        return twin

    def save(self, folder: str | os.PathLike[str], *, any_folder: bool = False) -> None:
        """Write a folder that `from_pretrained` loads, whole or not at all.

        The folder gets the `play_settings` too. An earlier model there is replaced, and all other
        files are kept. A folder that has files but no model is refused, unless `any_folder` is set.

        Adapters are merged into the weights, and also saved alone in `adapter/`. The adapters of
        roles can't be merged, so they go into `roles/`, where `load` finds them.
        """
        device = "cpu" if self.ranks.is_first else "meta"
        # Copies, since safetensors refuses views of one buffer, which DeepSpeed makes them.
        weights = [weight.to(device, copy=True) for _, weight in self.weights()]
        self.ranks.first(lambda: self._write(Path(folder).expanduser(), weights, any_folder))

    def _write(self, folder: Path, weights: Sequence[Tensor], any_folder: bool) -> None:
        is_model = (folder / "config.json").is_file() and any(folder.glob("*.safetensors"))
        if folder.is_dir() and any(folder.iterdir()) and not (is_model or any_folder):
            raise ConfigError(f"{folder} holds other files than a model: choose a new folder")
        model: Any = with_weights(self._skeleton or self._adapters or self.model, weights).cpu()
        with staged(folder.resolve()) as draft, _as_os_errors():
            if self._adapters:
                model.save_pretrained(draft / "adapter", save_embedding_layers=False)
                model = model.unload() if self.roles else model.merge_and_unload()
            if self.roles:
                roles.split_saved(draft / "adapter", draft / roles.FOLDER, self.roles)
                shutil.rmtree(draft / "adapter")
            model.save_pretrained(draft)
            for file in draft.rglob("*.safetensors"):  # that library makes them private
                shutil.copymode(draft / "config.json", file)
            self.save_processors(draft)
            if self.play_settings:
                (draft / FILE_NAME).write_text(self.play_settings.to_json(indent=2) + "\n", "utf-8")
            if folder.is_dir():
                keep_other_files(folder, draft)

    def save_processors(self, folder: str | os.PathLike[str]) -> None:
        """Save the tokenizer and any image processor."""
        if self.vision:
            self.vision.save(folder)
        self.tokenizer.save_pretrained(folder)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Raise `OSError` where safetensors or tokenizers report, say, a full disk their own way."""
    try:
        yield
    except Exception as error:
        if found := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


def _source(name: str | os.PathLike[str]) -> str:
    """The model's folder, if there is one of that name, and otherwise its id on the Hub."""
    folder = Path(name).expanduser()
    return str(folder) if folder.exists() else os.fspath(name)


def _is_a_path(name: str) -> bool:
    """Whether `name` can't be a Hub id, or starts with a folder that is here."""
    owner, *rest = name.split("/")
    return name[:1] in "./~" or len(rest) > 1 or (bool(rest) and Path(owner).is_dir())
