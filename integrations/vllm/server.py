"""Middleware that lets a trainer put its weights on vLLM's own server."""

import asyncio
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from envhub.errors import EnvHubError, describe
from envhub.images import Image
from envhub.integrations.vllm import protocol
from envhub.integrations.vllm.protocol import RUN_HEADER, VERSION_HEADER
from envhub.integrations.vllm.settings import check_expansion, picture_prompt


class WeightSync:
    """New weights come in numbered parts (PUT), and then take effect at once (POST).

    They wait for the replies under way, and new requests wait for them, so that one version of
    the weights samples each reply.
    """

    def __init__(self, app: Any) -> None:
        self._app = app
        self._run: str | None = None
        self._version = 0
        self._uploads = tempfile.TemporaryDirectory(prefix="envhub-weights-")
        self._upload: tuple[str, int] | None = None
        self._gate = asyncio.Lock()
        self._replies = 0
        self._idle = asyncio.Event()
        self._idle.set()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        request = Request(scope, receive) if scope["type"] == "http" else None
        if request and (request.method, scope["path"]) == ("GET", protocol.STATUS):
            await JSONResponse(_status(request.app.state.engine_client))(scope, receive, send)
        elif request and RUN_HEADER in request.headers:
            if response := await self._answer(request, send):
                await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def _answer(self, request: Request, send: Any) -> Response | None:
        query = request.query_params
        route = (request.method, request.scope["path"])
        try:
            wanted = request.headers[RUN_HEADER], int(request.headers[VERSION_HEADER])
            number = int(query.get("part", query.get("parts", 0)))
        except (KeyError, ValueError) as error:
            return _refusal(400, f"a header or a number is missing or wrong ({describe(error)})")
        if route == ("PUT", protocol.WEIGHTS):
            return await self._receive_part(request, wanted, number)
        if route == ("POST", protocol.WEIGHTS):
            return await self._load(request.app.state.engine_client, wanted, number)
        return await self._sample(request, send, wanted)

    async def _receive_part(self, request: Request, wanted: tuple[str, int], part: int) -> Response:
        if wanted != self._upload:
            self._discard_upload()
            self._upload = wanted
        path = Path(self._uploads.name, f"{part}.safetensors")
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
            safe_open(path, "pt")
        except (OSError, SafetensorError) as error:
            path.unlink(missing_ok=True)
            return _refusal(400, f"can't keep the weights in {path.parent}: {describe(error)}")
        return Response()

    async def _load(self, engine: Any, wanted: tuple[str, int], parts: int) -> Response:
        async with self._gate:
            if wanted != self._upload and wanted == (self._run, self._version):
                return Response()  # the trainer missed the first answer
            found = len([*Path(self._uploads.name).iterdir()]) if wanted == self._upload else 0
            if not found or found != parts:
                return _refusal(409, f"it has {found} of the {parts} parts of these weights")
            await self._idle.wait()
            self._run = None
            try:
                # On a GPU, a reload can borrow the cache's memory only during such a pause.
                await engine.pause_generation(mode="keep", clear_cache=True)
                try:
                    await engine.collective_rpc("envhub_load_folder", args=(self._uploads.name,))
                finally:
                    await engine.resume_generation()
                if engine.model_config.is_multimodal_model:
                    await engine.reset_encoder_cache()
                if not await engine.reset_prefix_cache(reset_running_requests=True):
                    return _refusal(500, "vLLM kept a prefix cache that the old weights computed")
            except Exception as error:
                return _refusal(500, f"vLLM could not load the weights: {describe(error)}")
            finally:
                self._discard_upload()
            self._run, self._version = wanted
        return Response()

    async def _sample(
        self, request: Request, send: Any, wanted: tuple[str, int]
    ) -> Response | None:
        async def send_with_version(message: Any) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[VERSION_HEADER] = str(self._version)
            await send(message)

        async with self._gate:
            if self._run != wanted[0] or self._version < wanted[1]:
                return _refusal(409, "it holds other weights: was it restarted, or is it shared?")
            self._replies += 1
            self._idle.clear()
        try:
            app = (
                await _with_pictures(request)
                if request.scope["path"] == protocol.PICTURES
                else self._app
            )
            await app(request.scope, request.receive, send_with_version)
        finally:
            self._replies -= 1
            if not self._replies:
                self._idle.set()
        return None

    def _discard_upload(self) -> None:
        self._upload = None
        shutil.rmtree(self._uploads.name, ignore_errors=True)
        Path(self._uploads.name).mkdir(mode=0o700)


async def _with_pictures(request: Request) -> Response:
    from vllm import SamplingParams

    engine = request.app.state.engine_client
    try:
        body = await request.json()
        images = [*map(Image.from_data_url, body["images"])]
        shown = picture_prompt(body["placeholders"], images, body["settings"])
        [prompt] = await engine.renderer.render_cmpl_async([shown])
        check_expansion(prompt["prompt_token_ids"], body["prompt"])
        parameters = SamplingParams(**body["sampling"], detokenize=False)
        *_, last = [out async for out in engine.generate(prompt, parameters, secrets.token_hex(16))]
    except (EnvHubError, ValueError, LookupError, TypeError) as error:
        return _refusal(400, describe(error))
    [reply] = last.outputs
    pairs = zip(reply.token_ids, reply.logprobs, strict=True)
    logprobs = {"token_logprobs": [found[token].logprob for token, found in pairs]}
    return JSONResponse({"choices": [{"token_ids": [*reply.token_ids], "logprobs": logprobs}]})


def _status(engine: Any) -> dict[str, Any]:
    config = engine.model_config
    return {
        "protocol": protocol.VERSION,
        "model": protocol.describe_model(config.hf_config, engine.renderer.tokenizer),
        "dtype": str(config.dtype).removeprefix("torch."),
        "max_model_len": config.max_model_len,
    }


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message}}, status)
