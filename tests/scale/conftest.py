import os

import pytest

from envhub.integrations.vllm.access import VARIABLE
from tests.scale import socket_nccl
from tests.scale.launch import LOOPBACK, Server, small_policy
from tests.support.vision import save_vision_model

os.environ |= LOOPBACK


@pytest.fixture(scope="session", autouse=True)
def _private_token(tmp_path_factory):
    """The first server creates a token file, where trainers find it, as for a new user."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.delenv(VARIABLE, raising=False)
        yield


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A Llama with tied embeddings."""
    folder = tmp_path_factory.mktemp("small") / "model"
    small_policy().save(folder)
    return folder


@pytest.fixture(scope="session")
def seeing(tmp_path_factory):
    """A model of SmolVLM's kind. vLLM's Qwen-VL would need torchvision."""
    return save_vision_model(tmp_path_factory.mktemp("seeing"), "idefics3", width=64)


@pytest.fixture(scope="session")
def servers(model, tmp_path_factory):
    """Two real servers, of which the second is tensor-parallel and can join a `SocketGroup`.

    The last test to use them kills them.
    """
    logs = tmp_path_factory.mktemp("servers")
    flags = ["--tensor-parallel-size=2", socket_nccl.FLAG]
    started = [
        Server(model, logs / "0"),
        Server(model, logs / "1", *flags, **socket_nccl.as_plugin(logs)),
    ]
    try:
        yield [server.wait_until_ready() for server in started]
    finally:
        for server in started:
            server.kill()
