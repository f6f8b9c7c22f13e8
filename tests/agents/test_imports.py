import subprocess
import sys

PROGRAM = """
import sys
from envhub.agents import EnvPool, MultiAgent, RandomPlayer

assert not {"openai", "pydantic"} & sys.modules.keys()
opponent = {"base_url": "http://127.0.0.1:1/v1", "model": "rival"}
MultiAgent(EnvPool("envhub/TicTacToe-v0"), RandomPlayer(), opponent=opponent)
assert "openai" in sys.modules
"""


def test_the_endpoint_client_is_imported_only_for_a_seat_that_needs_it():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
