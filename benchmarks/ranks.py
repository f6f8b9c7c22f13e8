"""The bytes that each rank receives, and the CPU time that it spends, before the update.

Every run trains a tiny Qwen3-VL on the same number of episodes of the simulated phone. The bytes
are the kernel's counts for a rank's TCP sockets, so the script needs Linux.
"""

import argparse
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness import make_parser, report

ROOT = Path(__file__).parents[1]
_TCP_INFO = struct.Struct("128xQ")  # up to tcpi_bytes_received
_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


class Reading(NamedTuple):
    received: int
    cpu_seconds: float


def read_meters() -> Reading:
    received = 0
    for path in Path("/proc/self/fd").iterdir():
        with (
            suppress(OSError),  # it is closed, or is no TCP socket
            socket.fromfd(int(path.name), socket.AF_INET, socket.SOCK_STREAM) as connection,
        ):
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            received += _TCP_INFO.unpack(info)[0]
    return Reading(received, time.process_time())


def config(folder: Path, args: argparse.Namespace) -> dict[str, Any]:
    phone = {"width": 720, "start": "app", "max_episode_steps": args.turns}
    data = {"env": "envhub/Mobile-v0", "env_kwargs": phone, "groups": args.groups}
    agent = {"system_prompt": "You operate a phone.", "reply_format": "MobileUse"}
    model = {
        "policy": str(folder / "model"),
        "agent": agent | {"screenshots": 3, "constrain": True, "max_tokens": 120},
        "loss": {"class_path": "ClippedLoss", "init_args": {"entropy_bonus": 0.01}},  # no skipping
    }
    return {
        "seed_everything": 0,
        "trainer": {"accelerator": "cpu", "precision": "32-true", "max_steps": args.iterations}
        | {"limit_val_batches": 0, "enable_progress_bar": False},
        "data": {
            "class_path": "envhub.lightning_modules.TaskDataModule",
            "init_args": data | {"group_size": args.group_size},
        },
        "model": {"class_path": "envhub.lightning_modules.RLModule", "init_args": model},
    }


def run_rank(folder: Path) -> None:
    """One rank's `fit`. It writes the figures of its last iteration into `folder`."""
    from lightning.pytorch import Callback

    from envhub.lightning_modules import fit

    marks = dict[str, Reading]()

    def mark(name: str) -> None:
        if name not in marks:
            marks[name] = read_meters()

    class Meter(Callback):
        def on_train_start(self, trainer: Any, module: Any) -> None:
            def run_pass(forward: Any) -> Any:
                mark("update")
                return forward()

            def after_step(*_: Any) -> None:
                mark("stepped")

            _ = module.models.packer, module.rollouts  # their start-up is no part of an iteration
            module.models.run_pass = run_pass
            trainer.optimizers[0].register_step_post_hook(after_step)

        def on_train_batch_start(self, *_: Any) -> None:
            marks.clear()
            mark("start")

        def on_train_batch_end(self, *_: Any) -> None:
            mark("end")

    count = int(os.environ["WORLD_SIZE"])
    trainer = {"devices": count, "default_root_dir": str(folder / f"run-{count}")}
    settings = json.loads((folder / "config.json").read_text())
    fit(settings, trainer=trainer | {"callbacks": [Meter()]})
    figures = {
        "kilobytes_before_update": (marks["update"].received - marks["start"].received) / 1e3,
        "cpu_seconds_before_update": marks["update"].cpu_seconds - marks["start"].cpu_seconds,
        "kilobytes_after_update": (marks["end"].received - marks["stepped"].received) / 1e3,
    }
    (folder / f"{count}-{os.environ['RANK']}.json").write_text(json.dumps(figures))


def measure(folder: Path, count: int) -> dict[str, dict[str, float]]:
    """Each figure of each of `count` ranks."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    command += [__file__, f"--as-rank={folder}"]
    done = subprocess.run(command, env=os.environ | _LOOPBACK, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    ranks = [json.loads((folder / f"{count}-{rank}.json").read_text()) for rank in range(count)]
    return {name: {f"rank_{n}": each[name] for n, each in enumerate(ranks)} for name in ranks[0]}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 4], help="a run for each")
    parser.add_argument("--groups", type=int, default=32)
    parser.add_argument("--group-size", type=int, default=4)
    parser.add_argument("--turns", type=int, default=4, help="the most in an episode")
    parser.add_argument("--iterations", type=int, default=1, help="the last one is measured")
    parser.add_argument("--as-rank", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank:
        run_rank(args.as_rank)
        return
    if min(*args.ranks, args.iterations) < 1:
        parser.error("--ranks and --iterations must be at least 1")
    if sys.platform != "linux":
        parser.error("it reads the byte counts of Linux's sockets")

    sys.path.append(str(ROOT))
    from tests.support.vision import save_vision_model

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_vision_model(folder / "model")
        (folder / "config.json").write_text(json.dumps(config(folder, args)))
        report({f"{count}_ranks": measure(folder, count) for count in args.ranks}, args.json)


if __name__ == "__main__":
    main()
