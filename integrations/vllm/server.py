"""Middleware that lets a trainer put its weights on vLLM's own server."""

import asyncio
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from envhub.errors import EnvHubError, describe
from envhub.images import Image
from envhub.integrations.vllm import protocol
from envhub.integrations.vllm.internals import engine_of
from envhub.integrations.vllm.protocol import RUN_HEADER, VERSION_HEADER
from envhub.integrations.vllm.settings import check_expansion, image_prompt, sampled_logprobs


class _WeightsId(NamedTuple):
    run: str | None
    version: int


_NO_WEIGHTS = _WeightsId(None, 0)


class WeightSync:
    """ASGI middleware that receives weights in numbered parts (PUT), and then loads them (POST).

    Loading waits for the replies in progress, and new requests wait for the loading. So each reply
    is sampled by one version of the weights.
    """

    def __init__(self, app: Any) -> None:
        self._app = app
        self._loaded = _NO_WEIGHTS
        self._scratch = tempfile.TemporaryDirectory(prefix="envhub-weights-")
        self._folder = Path(self._scratch.name)
        self._uploading: _WeightsId | None = None
        self._gate = asyncio.Lock()
        self._replies = 0
        self._idle = asyncio.Event()
        self._idle.set()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request = Request(scope, receive) if scope["type"] == "http" else None
        if request and (request.method, scope["path"]) == ("GET", protocol.STATUS):
            await JSONResponse(_status(engine_of(request)))(scope, receive, send)
        elif request and RUN_HEADER in request.headers:
            if response := await self._answer(request, send):
                await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _answer(self, request: Request, send: Any) -> Response | None:
        query = request.query_params
        route = (request.method, request.scope["path"])
        try:
            wanted = _WeightsId(request.headers[RUN_HEADER], int(request.headers[VERSION_HEADER]))
            number = int(query.get("part", query.get("parts", 0)))
        except (KeyError, ValueError) as error:
            return _error(400, f"a header or a number is missing or wrong ({describe(error)})")
        if route == ("PUT", protocol.WEIGHTS):
            return await self._receive_part(request, wanted, number)
        if route == ("POST", protocol.WEIGHTS):
            return await self._load(engine_of(request), wanted, number)
        return await self._sample(request, send, wanted)

    async def _receive_part(self, request: Request, wanted: _WeightsId, part: int) -> Response:
        if wanted != self._uploading:
            self._discard_upload()
            self._uploading = wanted
        path = self._folder / f"{part}.safetensors"
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
            safe_open(path, "pt")
        except (OSError, SafetensorError) as error:
            path.unlink(missing_ok=True)
            return _error(400, f"can't keep the weights in {path.parent}: {describe(error)}")
        return Response()

    async def _load(self, engine: Any, wanted: _WeightsId, parts: int) -> Response:
        async with self._gate:
            if wanted != self._uploading and wanted == self._loaded:
                return Response()  # the trainer missed the first answer
            received = len(list(self._folder.iterdir())) if wanted == self._uploading else 0
            if not received or received != parts:
                return _error(409, f"it has {received} of the {parts} parts of these weights")
            await self._idle.wait()
            self._loaded = _NO_WEIGHTS
            try:
                # On a GPU, a reload can borrow the cache's memory only during such a pause.
                await engine.pause_generation(mode="keep", clear_cache=True)
                try:
                    await engine.collective_rpc("envhub_load_folder", args=(str(self._folder),))
                finally:
                    await engine.resume_generation()
                if engine.model_config.is_multimodal_model:
                    await engine.reset_encoder_cache()
                if not await engine.reset_prefix_cache(reset_running_requests=True):
                    return _error(500, "vLLM kept a prefix cache that the old weights computed")
            except Exception as error:
                return _error(500, f"vLLM could not load the weights: {describe(error)}")
            finally:
                self._discard_upload()
            self._loaded = wanted
        return Response()

    async def _sample(self, request: Request, send: Any, wanted: _WeightsId) -> Response | None:
        async def send_with_version(message: Any) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[VERSION_HEADER] = str(self._loaded.version)
            await send(message)

        async with self._gate:
            if self._loaded.run != wanted.run or self._loaded.version < wanted.version:
                return _error(409, "it holds other weights: was it restarted, or is it shared?")
            self._replies += 1
            self._idle.clear()
        try:
            has_images = request.scope["path"] == protocol.IMAGE_COMPLETIONS
            app = await _complete_with_images(request) if has_images else self._app
            await app(request.scope, request.receive, send_with_version)
        finally:
            self._replies -= 1
            if not self._replies:
                self._idle.set()
        return None

    def _discard_upload(self) -> None:
        self._uploading = None
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700)


async def _complete_with_images(request: Request) -> Response:
    from vllm import SamplingParams

    engine = engine_of(request)
    try:
        body = await request.json()
        images = [Image.from_data_url(url) for url in body["images"]]
        raw = image_prompt(body["placeholders"], images, body["settings"])
        [prompt] = await engine.renderer.render_cmpl_async([raw])
        check_expansion(prompt["prompt_token_ids"], body["prompt"])
        parameters = SamplingParams(**body["sampling"], detokenize=False)
        *_, last = [out async for out in engine.generate(prompt, parameters, secrets.token_hex(16))]
    except (EnvHubError, ValueError, LookupError, TypeError) as error:
        return _error(400, describe(error))
    [reply] = last.outputs
    logprobs = {"token_logprobs": sampled_logprobs(reply)}
    return JSONResponse({"choices": [{"token_ids": list(reply.token_ids), "logprobs": logprobs}]})


def _status(engine: Any) -> dict[str, Any]:
    config = engine.model_config
    return {
        "protocol": protocol.VERSION,
        "model": protocol.describe_model(config.hf_config, engine.renderer.tokenizer),
        "dtype": str(config.dtype).removeprefix("torch."),
        "max_model_len": config.max_model_len,
    }


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message}}, status)
