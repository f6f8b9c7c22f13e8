"""A Strands `Model` over one of our samplers."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from strands.models import Model
from strands.tools import convert_pydantic_to_tool_spec
from strands.types.exceptions import ContextWindowOverflowException, StructuredOutputException

from envhub.agents import Parts, Usage
from envhub.agents.hosted.conversation import Conversation, ModelCall
from envhub.agents.hosted.workflow import EpisodeEnded
from envhub.agents.sampling.call_constraint import calls_constraint
from envhub.agents.sampling.event_loops import SharedSampler
from envhub.agents.sampling.sampler import (
    PromptTooLong,
    Request,
    Sampler,
    check_sampling,
    or_default,
)
from envhub.errors import ConfigError, suggestion
from envhub.integrations.strands_format import read_messages, read_tools

_T = TypeVar("_T", bound=BaseModel)
_MAX_TOKENS = 1024

Listener = Callable[[ModelCall], None]


class SamplerModel(Model):
    """A Strands model that samples from an EnvHub sampler, and gives a `Recorder` exact tokens.

    Args:
        sampler: A sampler, or the Hugging Face name or folder of a model to run in this process.
        temperature: 0 takes the likeliest token. By default 1, or an endpoint's own.
        max_tokens: The limit on a reply. By default 1,024, or an endpoint's own.
        constrain: Where there are tools, sample only one well-formed call or one line of text.
        chat_template_kwargs: Options of the model's chat template, such as `enable_thinking`.
        seed: Makes a run repeat. By default, each differs.
    """

    def __init__(
        self,
        sampler: Sampler | str | os.PathLike[str],
        *,
        temperature: float | None = None,
        max_tokens: int | None = None,
        constrain: bool = False,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        seed: int | None = None,
    ) -> None:
        name = os.fspath(sampler) if isinstance(sampler, str | os.PathLike) else "envhub"
        self.config: dict[str, Any] = dict.fromkeys(("context_window_limit", "model_info"))
        self.config.update(model_id=name, max_tokens=max_tokens, constrain=constrain)
        self.config.update(temperature=temperature, chat_template_kwargs=chat_template_kwargs)
        self.update_config()
        if isinstance(sampler, str | os.PathLike):
            from envhub.integrations.transformers import load_sampler

            sampler = load_sampler(name)
        self.config["context_window_limit"] = getattr(sampler, "context_length", None)
        self._sampler = sampler
        root = secrets.randbits(63) if seed is None else seed
        self._conversation = Conversation(SharedSampler(sampler), root)

    def update_config(self, **model_config: Any) -> None:
        """Change settings, such as `temperature`, `max_tokens` or `constrain`."""
        for name in model_config.keys() - self.config.keys():
            hint = suggestion(name, self.config)
            raise ConfigError(f"SamplerModel has no setting {name!r}.{hint}")
        config = self.config | model_config
        check_sampling(config["max_tokens"], config["temperature"])
        self.config.update(config)

    def get_config(self) -> dict[str, Any]:
        return self.config

    async def count_tokens(
        self,
        messages: Any,
        tool_specs: Any = None,
        system_prompt: str | None = None,
        system_prompt_content: Any = None,
    ) -> int:
        request = self._conversation.restore(self._request(messages, tool_specs, system_prompt))
        count = getattr(self._sampler, "count_tokens", None)
        if count and request.messages:
            return int(count(request))
        return await super().count_tokens(messages, tool_specs, system_prompt)

    async def stream(
        self, messages: Any, tool_specs: Any = None, system_prompt: str | None = None, **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        """Sample a reply, and yield its text, reasoning and tool calls as Strands events."""
        request = self._request(messages, tool_specs, system_prompt)
        # A summarizer's call has neither, and stays unconstrained.
        if kwargs.get("tool_choice") or kwargs.get("invocation_state") is not None:
            request = self._constrained(request, kwargs.get("tool_choice") or {})
        started = time.perf_counter()
        events = _Events()
        try:
            async with aclosing(self._conversation.stream(request)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, ModelCall):
                        self._notify(piece, kwargs)
                    for event in events.of(piece, time.perf_counter() - started):
                        yield event
        except PromptTooLong as error:
            raise ContextWindowOverflowException(str(error)) from error
        except EpisodeEnded:
            # Strands turns any other error in a nested agent into a result, and goes on.
            raise asyncio.CancelledError from None

    async def structured_output(
        self, output_model: type[_T], prompt: Any, system_prompt: str | None = None, **kwargs: Any
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Sample a reply that fits `output_model`. The last event has it as `output`."""
        spec = convert_pydantic_to_tool_spec(output_model)
        text = ""
        arguments = ""
        choice = {"tool": {"name": spec["name"]}}
        async for event in self.stream(prompt, [spec], system_prompt, tool_choice=choice):
            delta = event.get("contentBlockDelta", {}).get("delta", {})
            text += delta.get("text", "")
            arguments = arguments or delta.get("toolUse", {}).get("input", "")
            yield event
        try:
            yield {"output": output_model.model_validate_json(arguments or text)}
        except ValidationError as error:
            raise StructuredOutputException(f"invalid {spec['name']} reply: {error}") from error

    def _request(self, messages: Any, tool_specs: Any, system_prompt: str | None) -> Request:
        return Request(
            messages=read_messages(messages, system_prompt),
            tools=read_tools(tool_specs),
            max_tokens=or_default(self.config["max_tokens"], _MAX_TOKENS),
            temperature=self.config["temperature"],
            chat_template_kwargs=self.config["chat_template_kwargs"],
        )

    def _constrained(self, request: Request, choice: Mapping[str, Any]) -> Request:
        """The request under Strands' tool choice. A tool that must be called is the only one."""
        if "tool" in choice:
            named = (tool for tool in request.tools if tool["name"] == choice["tool"]["name"])
            request = replace(request, tools=tuple(named))
        if not self.config["constrain"]:
            return request
        must_call = "tool" in choice or "any" in choice or self._answers_by_call(request)
        constraint = calls_constraint(request.tools, request.max_tokens, or_text=not must_call)
        return replace(request, constraint=constraint)

    def _answers_by_call(self, request: Request) -> bool:
        return False

    def _notify(self, model_call: ModelCall, kwargs: Mapping[str, Any]) -> None:
        for listener in kwargs.get("listeners", {}).values():
            listener(model_call)


class _Events:
    """Strands' stream of events for one reply."""

    _open: str | None = None  # the type of the open block, or None before the message starts

    def of(self, piece: Parts | ModelCall, seconds: float) -> Iterator[dict[str, Any]]:
        if self._open is None:
            self._open = ""
            yield {"messageStart": {"role": "assistant"}}
        if isinstance(piece, ModelCall):
            yield from self._ending(piece, seconds)
            return
        if piece.reasoning:
            yield from self._delta("reasoningContent", {"text": piece.reasoning})
        if piece.text:
            yield from self._delta("text", piece.text)

    def _delta(self, block_type: str, value: Any, **start: Any) -> Iterator[dict[str, Any]]:
        if start or block_type != self._open:
            yield from self._close()
            yield {"contentBlockStart": {"start": start}}
        self._open = block_type
        yield {"contentBlockDelta": {"delta": {block_type: value}}}

    def _close(self) -> Iterator[dict[str, Any]]:
        if self._open:
            yield {"contentBlockStop": {}}

    def _ending(self, model_call: ModelCall, seconds: float) -> Iterator[dict[str, Any]]:
        calls = model_call.parts.calls
        for call in calls:
            start = {"name": call.name, "toolUseId": call.id}
            yield from self._delta("toolUse", {"input": call.arguments}, toolUse=start)
        yield from self._close()
        reason = "max_tokens" if model_call.finish_reason == "length" else "end_turn"
        yield {"messageStop": {"stopReason": "tool_use" if calls else reason}}
        usage = model_call.usage or Usage(0, 0)
        counts = {"inputTokens": usage.input_tokens, "outputTokens": usage.output_tokens}
        counts["totalTokens"] = usage.input_tokens + usage.output_tokens
        yield {"metadata": {"usage": counts, "metrics": {"latencyMs": round(1000 * seconds)}}}
