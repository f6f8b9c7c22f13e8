"""Middleware that adds the trainer's routes to vLLM's own server."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from envhub.errors import EnvHubError, describe
from envhub.images import Image
from envhub.integrations.vllm import protocol
from envhub.integrations.vllm.images import ImagePrompts
from envhub.integrations.vllm.internals import engine_of
from envhub.integrations.vllm.protocol import RUN_HEADER, VERSION_HEADER
from envhub.integrations.vllm.server.guard import TokenGuard
from envhub.integrations.vllm.server.upload import Upload
from envhub.integrations.vllm.server.weights import Refusal, ServedWeights, WeightsId
from envhub.integrations.vllm.settings import sampled_logprobs


class GuardedRoutes(TokenGuard):
    """The ASGI middleware that vLLM is given: our routes and its own, behind the token."""

    def __init__(self, app: Any) -> None:
        super().__init__(_TrainerRoutes(app))


class _TrainerRoutes:
    """ASGI middleware that hands each HTTP request to the `_Router` of the server's engine."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._router: _Router | None = None  # a middleware finds the engine only in a request

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        self._router = self._router or _Router(self._app, engine_of(request))
        try:
            await self._router.answer(request, send)
        except Refusal as refusal:
            response = JSONResponse({"error": {"message": str(refusal)}}, refusal.status)
            await response(scope, receive, send)


class _Router:
    """Answers the routes in `protocol`, and passes the others on to vLLM's `app`."""

    def __init__(self, app: Any, engine: Any) -> None:
        self._app = app
        self._engine = engine
        self._weights = ServedWeights(engine)
        self._upload = Upload(self._weights)
        self._image_prompts = ImagePrompts()

    async def answer(self, request: Request, send: Any) -> None:
        path = request.scope["path"]
        if request.method == "GET":
            app = JSONResponse(self._status()) if path == protocol.STATUS else self._app
            await app(request.scope, request.receive, send)
        elif path == protocol.WEIGHTS or path.startswith(protocol.NCCL):
            with _bad_request_on_error():
                await self._change_weights(request)
            await Response()(request.scope, request.receive, send)
        else:
            await self._sample(request, send)

    def _status(self) -> dict[str, Any]:
        config = self._engine.model_config
        transfer = self._engine.vllm_config.weight_transfer_config
        workers = self._engine.vllm_config.parallel_config.world_size_across_dp
        return {
            "protocol": protocol.VERSION,
            "model": protocol.describe_model(config.hf_config, self._engine.renderer.tokenizer),
            "dtype": str(config.dtype).removeprefix("torch."),
            "max_model_len": config.max_model_len,
            "nccl_workers": workers if transfer and transfer.backend == "nccl" else 0,
        }

    async def _change_weights(self, request: Request) -> None:
        wanted = _wanted(request)
        query = request.query_params
        match request.method, request.scope["path"]:
            case "PUT", protocol.WEIGHTS:
                await self._upload.add(wanted, int(query["part"]), request.stream())
            case "POST", protocol.WEIGHTS:
                await self._upload.load(wanted, int(query["parts"]))
            case "POST", protocol.NCCL_JOIN:
                await self._weights.join(wanted, await request.json(), float(query["seconds"]))
            case "POST", protocol.NCCL_BEGIN:
                await self._weights.begin(wanted)
            case "POST", protocol.NCCL_RECEIVE:
                await self._weights.receive(wanted, await request.json(), float(query["seconds"]))
            case "POST", protocol.NCCL_FINISH:
                await self._weights.finish(wanted)
            case _:
                raise Refusal(404, "there is no such route")

    async def _sample(self, request: Request, send: Any) -> None:
        async def send_with_version(message: Any) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[VERSION_HEADER] = str(version)
            await send(message)

        with _bad_request_on_error():
            wanted = _wanted(request) if RUN_HEADER in request.headers else None
        async with self._weights.sampling(wanted) as version:
            has_images = request.scope["path"] == protocol.IMAGE_COMPLETIONS
            app = await self._complete_with_images(request) if has_images else self._app
            await app(request.scope, request.receive, send_with_version)

    async def _complete_with_images(self, request: Request) -> Response:
        from vllm import SamplingParams

        with _bad_request_on_error():
            body = await request.json()
            images = [Image.from_data_url(url) for url in body["images"]]
            prompt = await self._image_prompts.render(
                self._engine.renderer,
                body["placeholders"],
                body["prompt"],
                images,
                body["settings"],
            )
            parameters = SamplingParams(**body["sampling"], detokenize=False)
            outputs = self._engine.generate(prompt, parameters, secrets.token_hex(16))
            *_, last = [output async for output in outputs]
        [reply] = last.outputs
        logprobs = {"token_logprobs": sampled_logprobs(reply)}
        choice = {"token_ids": list(reply.token_ids), "logprobs": logprobs}
        return JSONResponse({"choices": [choice]})


def _wanted(request: Request) -> WeightsId:
    return WeightsId(request.headers[RUN_HEADER], int(request.headers[VERSION_HEADER]))


@contextmanager
def _bad_request_on_error() -> Iterator[None]:
    try:
        yield
    except (EnvHubError, ValueError, LookupError, TypeError) as error:
        raise Refusal(400, f"the request is not valid: {describe(error)}") from error
