import os

import pytest

from tests.scale.launch import LOOPBACK, Server, small_policy
from tests.support.vision import save_vision_model

os.environ |= LOOPBACK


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
    """Two real servers, the second tensor-parallel. The last test to use them kills them."""
    logs = tmp_path_factory.mktemp("servers")
    started = [Server(model, logs / "0"), Server(model, logs / "1", "--tensor-parallel-size=2")]
    try:
        yield [server.wait_until_ready() for server in started]
    finally:
        for server in started:
            server.kill()
