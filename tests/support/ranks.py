"""Several ranks as threads of one process, which pass the real messages without a network."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from envhub.integrations.ranks import Ranks


class ThreadRank(Ranks):
    def __init__(self, index, shares, barrier, board):
        super().__init__(index, len(shares), shares=shares)
        self._barrier = barrier
        self._board = board
        self.received = []

    def _from_all(self, value):
        self._board[self.index] = value
        self._barrier.wait()
        values = list(self._board)
        self._barrier.wait()
        return values

    def swap_bytes(self, messages):
        received = [sent[self.index] for sent in self._from_all(messages)]
        self.received += received[: self.index] + received[self.index + 1 :]
        return received

    def sum(self, tensor):
        return tensor.copy_(torch.stack(self._from_all(tensor.clone())).sum(0))

    def broadcast(self, tensor):
        return tensor.copy_(self._from_all(tensor.clone())[0])


def on_ranks(shares, work):
    """Every rank's result of `work(ranks)`. `shares` gives each rank's share."""
    barrier = threading.Barrier(len(shares), timeout=120)
    board = [None] * len(shares)

    def run(index):
        try:
            return work(ThreadRank(index, shares, barrier, board))
        except BaseException:
            barrier.abort()
            raise

    with ThreadPoolExecutor(len(shares)) as pool:
        runs = [pool.submit(run, index) for index in range(len(shares))]
    for done in sorted(runs, key=lambda r: isinstance(r.exception(), threading.BrokenBarrierError)):
        done.result()  # the cause of a failure comes before the other ranks' errors
    return [done.result() for done in runs]
