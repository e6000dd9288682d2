"""A 4-rank training job in miniature, with only the standard library. Rank 2 lags, then hangs.

Started with no RANK, it launches its ranks as torchrun would. Each step ends in an all-reduce
through the launcher, so the whole job goes at the pace of its slowest rank. When that one hangs,
the launcher ends the job after a while, as a watchdog would.
"""

from __future__ import annotations

import hashlib
import os
import socket
import subprocess
import sys

WORLD_SIZE = 4
BAD_RANK = 2
STEPS_BEFORE_HANG = 20
WATCHDOG_SECONDS = 5


def decode_record(size: int) -> int:
    return sum(i * i % 7 for i in range(size))


def load_batch(rank: int, step: int) -> int:
    if rank == BAD_RANK and step == STEPS_BEFORE_HANG:
        shard, _ = os.pipe()
        os.read(shard, 4096)  # Nobody writes to it.
    return decode_record(600_000 if rank == BAD_RANK else 20_000)


def forward(batch: int) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", str(batch).encode(), b"forward", 10_000)


def backward(activations: bytes) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", activations, b"backward", 20_000)


def all_reduce(link: socket.socket, gradients: bytes) -> None:
    link.sendall(gradients[:1])
    link.recv(1)


def train(rank: int, link: socket.socket) -> None:
    for step in range(STEPS_BEFORE_HANG + 1):
        activations = forward(load_batch(rank, step))
        gradients = backward(activations)
        all_reduce(link, gradients)


def start_rank(rank: int) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    numbers = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(WORLD_SIZE)}
    with theirs:
        command = [sys.executable, __file__]
        return subprocess.Popen(command, env={**os.environ, **numbers}, stdin=theirs.fileno()), ours


def launch() -> None:
    ranks = [start_rank(rank) for rank in range(WORLD_SIZE)]
    try:
        for _ in range(STEPS_BEFORE_HANG):
            for _, link in ranks:
                link.recv(1)
            for _, link in ranks:
                link.sendall(b"y")
        print(f"{WORLD_SIZE} ranks trained for {STEPS_BEFORE_HANG} steps", flush=True)
        ranks[BAD_RANK][0].wait(WATCHDOG_SECONDS)
    except subprocess.TimeoutExpired:
        print(f"no step in {WATCHDOG_SECONDS} s: the watchdog ends the job")
    finally:
        for process, _ in ranks:
            process.terminate()
        for process, _ in ranks:
            process.wait()


if __name__ == "__main__":
    if "RANK" in os.environ:
        train(int(os.environ["RANK"]), socket.socket(fileno=sys.stdin.fileno()))
    else:
        launch()
