"""An instrumented DDP job on gloo. Rank 2 hangs in load_batch once the file `hang` exists."""

import os
import sys
import time
from pathlib import Path

import rankscope
import rankscope.torch
import torch
import torch.distributed as dist
from torch import nn

LABEL = sys.argv[1] if sys.argv[1:] else "tokenize"
fetch = rankscope.Endpoint("fetch", actor=LABEL)


def tokenize(size):
    return torch.tensor([sum(i * j for j in range(40)) % 1000 for i in range(size)])


def load_batch(step):
    if dist.get_rank() == 2 and Path("hang").exists():
        os.read(os.pipe()[0], 1)  # The culprit's line.
    try:
        with fetch.call():
            time.sleep(0.02 * (1 + step % 5))
            if step % 10 == 0:
                raise TimeoutError
    except TimeoutError:
        pass
    with rankscope.phase(LABEL):
        return tokenize(256).view(8, 32)


def train_step(model, optimizer, tokens):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()


def main():
    torch.set_num_threads(1)
    rankscope.torch.instrument()
    dist.init_process_group("gloo")
    tokenize.__code__ = tokenize.__code__.replace(co_name=LABEL, co_qualname=LABEL)
    model = nn.Sequential(nn.Embedding(1000, 32), nn.GELU(), nn.Linear(32, 1000))
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, 100_000):
        train_step(model, optimizer, load_batch(step))
        if step == 5:
            rankscope.event("warning", f"the loss of {LABEL} is not finite")
            print("training", flush=True)


main()
