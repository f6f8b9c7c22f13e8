"""A stand-in for NCCL's communicator, so that the rest of vLLM's weight transfer runs on a CPU."""

import os
import socket
from contextlib import suppress

import torch

from envhub.integrations.vllm import internals
from envhub.integrations.vllm.remote import nccl

FLAG = '--weight-transfer-config={"backend": "nccl"}'
_ID_BYTES = 128
_listeners = {}
_aborted = []  # groups whose sockets must stay open


def new_id():
    listener = socket.create_server(("127.0.0.1", 0))
    group_id = listener.getsockname()[1].to_bytes(_ID_BYTES)
    _listeners[group_id] = listener
    return group_id


class SocketGroup:
    """Like NCCL, it never notices a lost peer, and an aborted broadcast returns with no error."""

    def __init__(self, group_id, rank, world_size, device):
        self._rank = rank
        if rank == 0:
            with _listeners.pop(group_id) as listener:
                self._peers = [listener.accept()[0] for _ in range(world_size - 1)]
        else:
            self._peers = [socket.create_connection(("127.0.0.1", int.from_bytes(group_id)))]

    def broadcast(self, tensor, src, stream):
        data = tensor.view(-1).view(torch.uint8).numpy()
        for peer in self._peers:
            with suppress(OSError):
                if self._rank == src:
                    peer.sendall(data)
                else:
                    peer.recv_into(data, flags=socket.MSG_WAITALL)

    def destroy(self):
        for peer in self._peers:
            with suppress(OSError):
                peer.shutdown(socket.SHUT_RD)  # which the peer is not told
        _aborted.append(self)


def install_in_trainer(patch):
    _replace_communicator(patch)
    patch(internals, "new_nccl_id", new_id)
    patch(nccl, "can_send_from", lambda device: True)


def _replace_communicator(patch):
    from vllm.distributed.weight_transfer import nccl_common

    patch(nccl_common, "uid_init_process_group", SocketGroup)


def install_in_server():
    _replace_communicator(setattr)
    torch.accelerator.current_device_index = lambda: 0
    torch.accelerator.synchronize = torch.cuda.current_stream = lambda *device: None


def as_plugin(folder):
    """The variables with which vLLM calls `install_in_server` in each of a server's processes."""
    package = folder / "socket_nccl-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: socket_nccl\nVersion: 1\n")
    entry = f"[vllm.general_plugins]\nsocket_nccl = {__name__}:install_in_server\n"
    (package / "entry_points.txt").write_text(entry)
    paths = [str(folder), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}
