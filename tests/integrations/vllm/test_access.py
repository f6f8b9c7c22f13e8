"""The token of `envhub serve-vllm`: where it comes from, and what it guards."""

import asyncio
import stat
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.responses import PlainTextResponse

from envhub import ConfigError
from envhub.integrations.vllm.access import VARIABLE, find_or_create_token, find_token, token_file
from envhub.integrations.vllm.protocol import TOKEN_HEADER
from envhub.integrations.vllm.server.guard import TokenGuard

SECRET = "a-token-for-this-test"


@pytest.fixture(autouse=True)
def _new_user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.delenv(VARIABLE, raising=False)


def test_servers_that_start_together_share_one_private_token_with_the_trainer():
    assert find_token() is None
    with ThreadPoolExecutor(8) as pool:
        tokens = {*pool.map(lambda _: find_or_create_token(), range(8))}
    assert tokens == {find_token()}
    assert [*token_file().parent.iterdir()] == [token_file()]
    assert stat.S_IMODE(token_file().stat().st_mode) == 0o600
    assert find_token().secret not in repr(find_token())


def test_the_variable_comes_first_and_is_not_written_down(monkeypatch):
    monkeypatch.setenv(VARIABLE, f" {SECRET}\n")
    assert find_or_create_token() == (SECRET, f"${VARIABLE}")
    assert not token_file().exists()


def test_a_file_that_another_editor_saved_is_read():
    find_or_create_token()
    token_file().write_bytes(f"\ufeff{SECRET}\r\n".encode())
    assert find_token().secret == SECRET


@pytest.mark.parametrize("secret", ["", "brief", f"{SECRET}\n{SECRET}", f"{SECRET}é"])
def test_a_bad_token_is_refused_and_not_quoted(secret):
    find_or_create_token()
    token_file().write_text(secret, "utf-8")
    with pytest.raises(ConfigError, match="vllm-token must be one line") as error:
        find_or_create_token()
    assert not secret or secret not in str(error.value)


def test_a_file_that_others_can_read_is_refused():
    find_or_create_token()
    token_file().chmod(0o644)
    with pytest.raises(ConfigError, match="chmod 600"):
        find_token()


def test_a_user_without_a_place_for_the_file_is_told_about_the_variable(tmp_path):
    (tmp_path / "config").touch()
    with pytest.raises(ConfigError, match=f"set {VARIABLE}"):
        find_or_create_token()


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/health", {}, 200),
        ("POST", "/health", {}, 401),
        ("GET", "/health/more", {}, 401),
        ("OPTIONS", "/collective_rpc", {}, 401),
        ("POST", "/collective_rpc", {"Authorization": f"Bearer {SECRET}"}, 200),
        ("POST", "/collective_rpc", {"Authorization": f"Basic {SECRET}"}, 401),
        ("POST", "/collective_rpc", {"Authorization": "Bearer"}, 401),
        ("POST", "/collective_rpc", {"Authorization": "Basic abc", TOKEN_HEADER: SECRET}, 200),
        ("POST", "/collective_rpc", {TOKEN_HEADER: SECRET[:-1]}, 401),
        ("POST", "/collective_rpc", {TOKEN_HEADER: b"\xff"}, 401),
    ],
)
def test_the_guard_lets_only_the_token_through(monkeypatch, method, path, headers, status):
    monkeypatch.setenv(VARIABLE, SECRET)
    transport = httpx.ASGITransport(TokenGuard(PlainTextResponse("done")))
    client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
    response = asyncio.run(client.request(method, path, headers=headers))
    assert response.status_code == status
    assert SECRET not in response.text


def test_the_guard_closes_a_websocket_without_the_token():
    sent = []

    async def send(message):
        sent.append(message["type"])

    scope = {"type": "websocket", "path": "/v1/realtime", "headers": []}
    asyncio.run(TokenGuard(app=None)(scope, None, send))
    assert sent == ["websocket.close"]
