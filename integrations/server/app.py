"""Putting the server together, and listening."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import uvicorn
from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from envhub import __version__
from envhub.agents.hosted.workflow import EpisodeEnded
from envhub.errors import ConfigError, EnvHubError
from envhub.integrations.server.apis.exchange import as_request_error
from envhub.integrations.server.catalogue import ServedEnvs
from envhub.integrations.server.chats import Chats
from envhub.integrations.server.guard import Guard
from envhub.integrations.server.limits import Limits
from envhub.integrations.server.openenv import env_routes
from envhub.integrations.server.responses import RequestError, one_line_errors

_SECONDS_TO_STOP = 5


def make_app(
    routers: Iterable[APIRouter],
    limits: Limits,
    token: str | None = None,
    envs: ServedEnvs | None = None,
    chats: Chats | None = None,
) -> FastAPI:
    """The application, with `routers` and the routes of `envs` and `chats` behind a `Guard`."""

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        expiring = asyncio.create_task(chats.expire() if chats else asyncio.sleep(0))
        yield
        expiring.cancel()
        with suppress(asyncio.CancelledError):
            await expiring

    app = FastAPI(title="EnvHub", version=__version__, lifespan=lifespan, redoc_url=None)
    app.add_middleware(Guard, token=token, limits=limits)
    for error in (RequestError, EnvHubError, EpisodeEnded, RequestValidationError, HTTPException):
        app.add_exception_handler(error, _error_response)
    # The guard checks the token. This gives the OpenAPI page a field for it.
    auth = [Depends(HTTPBearer(auto_error=False))] if token else []
    for router in routers:
        app.include_router(router, dependencies=auth)
    if chats:
        app.include_router(chats.routes(), dependencies=auth)
    if envs:
        router = env_routes(envs, limits)
        app.include_router(router, prefix="/envs/{env}")
        app.include_router(router, include_in_schema=False)
        route = app.get("/envs", name="environments", tags=["environments"], dependencies=auth)
        route(lambda: envs.ids)
    return app


def listen(host: str, port: int) -> socket.socket:
    """A socket that listens at this address. Port 0 stands for any free port."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listening = socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, OverflowError, UnicodeError) as error:
        raise ConfigError(f"can't listen on {host}, port {port}: {error}") from error
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which connections inherit
    return listening


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_of(app: FastAPI, limits: Limits, keeps_alive: bool = True) -> uvicorn.Server:
    """A server for `app`. Pass the socket from `listen` to its `run`."""
    config = uvicorn.Config(
        app,
        loop="asyncio",
        log_config=None,
        access_log=False,
        headers=[] if keeps_alive else [("connection", "close")],
        proxy_headers=False,
        ws_max_size=limits.max_body_bytes,
        ws_ping_interval=None,  # a client that is busy can't answer, and idle ones expire
        timeout_graceful_shutdown=_SECONDS_TO_STOP,
    )
    return uvicorn.Server(config)


async def _error_response(request: Any, error: Any) -> Any:
    if isinstance(error, RequestValidationError):
        error = RequestError(400, one_line_errors(error.errors()))
    elif isinstance(error, HTTPException):
        error = RequestError(error.status_code, f"{error.detail}: /docs lists this server's routes")
    return as_request_error(error).response(request.scope)
