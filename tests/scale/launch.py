"""Starting real processes on loopback, each under a deadline."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx

from envhub.integrations.vllm.access import find_token
from tests.support.runs import ROOT
from tests.support.tiny import tiny_policy

DEADLINE = 1800
LOOPBACK = {
    **dict.fromkeys(["VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY"], "1"),
    **dict.fromkeys(["VLLM_HOST_IP", "MASTER_ADDR"], "127.0.0.1"),
    "GLOO_SOCKET_IFNAME": "lo",
}
# Several processes share the cores, and the models are too small to gain from threads.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}


def small_policy(architecture="llama", **settings):
    """The smallest heads that vLLM's attention takes."""
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "initializer_range": 0.1}
    sizes["max_position_embeddings"] = 8192
    return tiny_policy(architecture, **sizes | settings)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def torchrun(port, *, ranks=2, nodes=1, node=0):
    layout = [f"--nnodes={nodes}", f"--nproc-per-node={ranks // nodes}", f"--node-rank={node}"]
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", *layout, *address]


def bearer():
    return {"Authorization": f"Bearer {find_token().secret}"}


class Process:
    """Python with these arguments, in a process group of its own."""

    def __init__(self, log, *args, **variables):
        self._log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                [sys.executable, *map(str, args)],
                cwd=ROOT,
                env=os.environ | LOOPBACK | _ONE_THREAD | variables,
                stdout=file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def finish(self, status=0):
        try:
            self.popen.wait(DEADLINE)
        except subprocess.TimeoutExpired:
            self.popen.terminate()  # torchrun passes it on to its workers
            time.sleep(5)
        finally:
            self.kill()
        assert self.popen.returncode == status, self.output[-6000:]
        return self.output

    def wait_for(self, condition):
        end = time.monotonic() + DEADLINE
        while not condition():
            assert self.popen.poll() is None, self.output[-6000:]
            assert time.monotonic() < end, self.output[-6000:]
            time.sleep(0.05)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()


class Server(Process):
    def __init__(self, model, log, *flags, port=None, **variables):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = ["-m", "envhub", "serve-vllm", model, f"--port={self.port}", "--dtype=float32"]
        super().__init__(log, *command, *flags, **variables)

    def call(self, method, path, **options):
        url = f"{self.url}{path}"
        return httpx.request(method, url, headers=bearer(), trust_env=False, timeout=60, **options)

    def wait_until_ready(self):
        def answers():
            with suppress(httpx.HTTPError):
                return httpx.get(f"{self.url}/health", trust_env=False).is_success

        self.wait_for(answers)
        return self
