"""The routes of the chat APIs, under each form of the base URL."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple

import fastapi
from fastapi import APIRouter, Depends, Path
from fastapi.responses import Response

from envhub.integrations.server.apis.anthropic_messages import MessagesRequest
from envhub.integrations.server.apis.openai_chat import ChatRequest
from envhub.integrations.server.apis.openai_responses import ResponsesRequest
from envhub.integrations.server.apis.protocol import ApiRequest

Name = Annotated[str, Path(pattern=r"^[\w.:@-]{1,128}$")]


class Place(NamedTuple):
    """The episode and the agent that a base URL names."""

    name: str | None = None
    agent: str = "agent"


async def _of_agent(name: Name, agent: Name) -> Place:
    return Place(name, agent)


async def _in_episode(name: Name) -> Place:
    return Place(name)


async def _unnamed() -> Place:
    return Place()


_BASES: dict[str, Callable[..., Awaitable[Place]]] = {
    "/chats/{name}/v1": _in_episode,
    "/chats/{name}/agents/{agent}/v1": _of_agent,
    "/v1": _unnamed,
}
# Anthropic's clients add `/v1` themselves. It may be there twice, so one URL serves every client.
_AGAIN = "/v1"


def api_routes(
    reply: Callable[[Place, ApiRequest, fastapi.Request], Awaitable[Response]],
    count: Callable[[Place, ApiRequest], Awaitable[int]],
    with_unnamed: bool,
) -> APIRouter:
    """The routes that hand any API's requests to `reply`, or to `count` for the prompt's length."""
    router = APIRouter(tags=["chat"])

    def add_routes(base: str, place_of: Callable[..., Awaitable[Place]]) -> None:
        at = Depends(place_of)

        @router.post(f"{base}/chat/completions")
        async def chat(body: ChatRequest, http: fastapi.Request, place: Place = at) -> Response:
            """A turn, through OpenAI's chat completions."""
            return await reply(place, body, http)

        @router.post(f"{base}/responses")
        async def response(
            body: ResponsesRequest, http: fastapi.Request, place: Place = at
        ) -> Response:
            """A turn, through OpenAI's Responses API."""
            return await reply(place, body, http)

        @router.post(f"{base}/messages")
        @router.post(f"{base}{_AGAIN}/messages", include_in_schema=False)
        async def message(
            body: MessagesRequest, http: fastapi.Request, place: Place = at
        ) -> Response:
            """A turn, through Anthropic's Messages API."""
            return await reply(place, body, http)

        @router.post(f"{base}/responses/input_tokens")
        async def input_tokens(body: ResponsesRequest, place: Place = at) -> dict[str, Any]:
            return {"object": "response.input_tokens", "input_tokens": await count(place, body)}

        @router.post(f"{base}/messages/count_tokens")
        @router.post(f"{base}{_AGAIN}/messages/count_tokens", include_in_schema=False)
        async def count_tokens(body: MessagesRequest, place: Place = at) -> dict[str, int]:
            return {"input_tokens": await count(place, body)}

    for base, place_of in _BASES.items():
        if with_unnamed or place_of is not _unnamed:
            add_routes(base, place_of)
    return router


def model_routes(name: str) -> APIRouter:
    """The list of models, with the fields of both OpenAI's and Anthropic's."""
    model = {"id": name, "object": "model", "created": 0, "owned_by": "envhub"}
    model |= {"type": "model", "display_name": name, "created_at": "1970-01-01T00:00:00Z"}

    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [model], "has_more": False}

    router = APIRouter(tags=["chat"])
    for base in _BASES:
        router.get(f"{base}/models", include_in_schema=base == "/v1")(models)
        router.get(f"{base}{_AGAIN}/models", include_in_schema=False)(models)
    return router
