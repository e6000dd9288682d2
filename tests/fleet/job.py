"""The job that the fleet replays: a deep transformer under DDP, with steps of about a second.

Usage: torchrun --nproc-per-node 2 job.py healthy|slow|hang. Only the last rank is slow or hangs.
"""

import os
import sys
import time

import rankscope
import rankscope.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

WORDS, WIDTH, LAYERS, LENGTH, BATCH = 1000, 64, 24, 32, 32
WARM_STEPS = 2


def decode_record(seconds):
    deadline = time.thread_time() + seconds
    while time.thread_time() < deadline:
        sum(range(1000))


def read_shard():
    print("ready", flush=True)
    os.read(os.pipe()[0], 1)


class Tokens(IterableDataset):
    def __init__(self, trouble):
        self.trouble = trouble

    def __iter__(self):
        for step in range(sys.maxsize):
            if self.trouble == "slow":
                decode_record(1)
            if self.trouble == "hang" and step == WARM_STEPS:
                read_shard()
            yield from torch.randint(0, WORDS, (BATCH, LENGTH))


def main():
    torch.set_num_threads(1)
    rankscope.torch.instrument()
    dist.init_process_group("gloo")
    last = dist.get_rank() == dist.get_world_size() - 1
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(
            nn.Embedding(WORDS, WIDTH),
            nn.TransformerEncoder(layer, LAYERS),
            nn.Linear(WIDTH, WORDS),
        )
    )
    optimizer = torch.optim.AdamW(model.parameters())
    for step, tokens in enumerate(DataLoader(Tokens(sys.argv[1] if last else ""), BATCH)):
        if last and step == WARM_STEPS:
            print("ready", flush=True)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        dist.all_reduce(loss.detach())
        rankscope.counter("tokens").add(tokens.numel())
        rankscope.histogram("loss").record(loss.item())


main()
