"""A 4-rank training job in miniature, with only the standard library. Rank 2 is a straggler.

Started with no RANK, it launches its ranks as torchrun would. Each step ends in an all-reduce
through the launcher, so the whole job goes at the pace of its slowest rank.
"""

from __future__ import annotations

import hashlib
import os
import socket
import subprocess
import sys
import time

WORLD_SIZE = 4
SLOW_RANK = 2
SECONDS = 4


def decode_record(size: int) -> int:
    return sum(i * i % 7 for i in range(size))


def load_batch(rank: int) -> int:
    return decode_record(600_000 if rank == SLOW_RANK else 20_000)


def forward(batch: int) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", str(batch).encode(), b"forward", 10_000)


def backward(activations: bytes) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", activations, b"backward", 20_000)


def all_reduce(link: socket.socket, gradients: bytes) -> bool:
    """Wait for the other ranks. Return whether there is another step."""
    link.sendall(gradients[:1])
    return link.recv(1) == b"y"


def train(rank: int, link: socket.socket) -> None:
    more = True
    while more:
        activations = forward(load_batch(rank))
        gradients = backward(activations)
        more = all_reduce(link, gradients)


def start_rank(rank: int) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    numbers = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(WORLD_SIZE)}
    with theirs:
        command = [sys.executable, __file__]
        return subprocess.Popen(command, env={**os.environ, **numbers}, stdin=theirs.fileno()), ours


def launch() -> int:
    ranks = [start_rank(rank) for rank in range(WORLD_SIZE)]
    deadline = time.monotonic() + SECONDS
    steps, more = 0, True
    while more:
        arrived = [link.recv(1) for _, link in ranks]
        steps += 1
        more = all(arrived) and time.monotonic() < deadline
        for _, link in ranks:
            link.sendall(b"y" if more else b"n")
    print(f"{WORLD_SIZE} ranks trained for {steps} steps")
    return max(abs(process.wait()) for process, _ in ranks)


if __name__ == "__main__":
    if "RANK" not in os.environ:
        sys.exit(launch())
    train(int(os.environ["RANK"]), socket.socket(fileno=sys.stdin.fileno()))
