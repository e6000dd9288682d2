"""A small transformer under DDP on gloo. Usage: torchrun ... train.py SECONDS [HANGING_RANK]"""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn


def load_batch(hang):
    if hang:
        print("hanging", flush=True)
        os.read(os.pipe()[0], 1)
    return torch.randint(0, 1000, (8, 64))


def train_step(model, optimizer, tokens):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
    loss.backward()
    optimizer.step()


def main():
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    hangs = sys.argv[2:] == [str(dist.get_rank())]
    layer = nn.TransformerEncoderLayer(128, 4, 256, batch_first=True)
    model = nn.Sequential(
        nn.Embedding(1000, 128), nn.TransformerEncoder(layer, 2), nn.Linear(128, 1000)
    )
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    train_step(model, optimizer, load_batch(False))
    print(f"training {os.getpid()}\n", end="", flush=True)
    deadline = time.monotonic() + float(sys.argv[1])
    done = torch.zeros(1)
    step = 0
    while not done:
        step += 1
        train_step(model, optimizer, load_batch(hangs and step == 3))
        if os.environ.get("PRINT_STEPS") and not dist.get_rank():
            print(f"step at {time.monotonic()}\n", end="", flush=True)
        done[0] = time.monotonic() > deadline
        dist.all_reduce(done)
    dist.barrier()
    os._exit(0)  # DDP's destructor can deadlock with a gloo thread over the GIL.


main()
